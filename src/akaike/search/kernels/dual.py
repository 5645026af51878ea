"""The bound of `bound.py` on dropping any set of terms, for logistic and Poisson losses.

Its z defines a point of the dual of the loss, whose value is that of the quadratic expansion minus
an excess. The `excess` kernel bounds the excess in a form that can be absorbed into the gains, so
the bound is proven.
"""

import math
from typing import NamedTuple

from akaike.models.kernels.excess import STEP_BLOCK_SIZE, compute_excess_bound, compute_step_ranges
from akaike.models.kernels.rows import unpack_rows
from akaike.numerics.codes import FAILED, HESSIAN
from akaike.numerics.kernels.algebra import (
    add_scaled,
    copy_square_matrix,
    copy_vector,
    dot,
    fill_vector,
    invert_in_place,
)
from akaike.numerics.kernels.newton import EXAMPLE_SOLVER
from akaike.numerics.kernels.solver import (
    EXAMPLE_INDICES,
    EXAMPLE_MATRIX,
    EXAMPLE_VECTOR,
    GRADIENT_ROW,
    HESSIAN_LAYER,
    SCRATCH_ROW,
    Solver,
    evaluate_objective,
)
from akaike.runtime.arrays import Floats
from akaike.runtime.jit import inner, kernel
from akaike.runtime.linking import build_unpacker
from akaike.search.kernels.bound import (
    FRACTIONS,
    GAINS,
    KEYS,
    MULTIPLIERS,
    REWARDS,
    compute_gain_bound,
    compute_overlaps,
)
from akaike.search.kernels.nodes import (
    FREE_TERMS,
    MISFIT,
    NEW_SLOT,
    STATUS,
    STORED_COLUMNS,
    TreeNodes,
    compute_drop_costs,
)
from akaike.search.kernels.pruning import STARTS, PruningConfig, TreeScratch, compute_slack

# The sweeps stop early only if this margin remains for the excess.
_EXCESS_MARGIN = 3.0


class DualBoundContext(NamedTuple):
    nodes: TreeNodes
    config: PruningConfig
    scratch: TreeScratch
    solver: Solver
    #: The solver memory of the new node.
    memory: Floats
    #: The arguments of `compute_step_ranges`.
    program: int
    steps: Floats
    row_buffers: Floats


_INT_MATRIX = EXAMPLE_INDICES[None]
_unpack = build_unpacker(
    DualBoundContext(
        TreeNodes(
            _INT_MATRIX,
            EXAMPLE_MATRIX,
            _INT_MATRIX,
            _INT_MATRIX,
            EXAMPLE_MATRIX,
            EXAMPLE_MATRIX[None].copy(),
            _INT_MATRIX,
            EXAMPLE_MATRIX,
            EXAMPLE_INDICES,
        ),
        PruningConfig(EXAMPLE_MATRIX, 0.0, 0.0, 0.0, 0, 0, 0, _INT_MATRIX, _INT_MATRIX),
        TreeScratch(EXAMPLE_MATRIX, EXAMPLE_MATRIX, _INT_MATRIX, EXAMPLE_INDICES),
        *(EXAMPLE_SOLVER, EXAMPLE_VECTOR, 0, EXAMPLE_MATRIX, EXAMPLE_MATRIX),
    )
)


@inner
def _compute_expansion(dual: DualBoundContext) -> float:
    """Take a Newton step at the new node and return the quadratic expansion's minimum misfit.

    The step is stored in the first row of `steps` and its starting point in the last.
    """
    nodes, solver, k = dual.nodes, dual.solver, dual.nodes.counts[NEW_SLOT, STORED_COLUMNS]
    coef = nodes.coef[NEW_SLOT]
    inverse = nodes.inverse[NEW_SLOT]
    gradient = solver.vectors[GRADIENT_ROW]
    loss = evaluate_objective(
        solver, nodes.columns[NEW_SLOT][:k], coef, HESSIAN, gradient, dual.memory
    )
    copy_square_matrix(solver.matrices[HESSIAN_LAYER], inverse, k)
    if not invert_in_place(inverse, k, solver.vectors[SCRATCH_ROW]):
        nodes.counts[NEW_SLOT, STATUS] = FAILED
        return -math.inf
    copy_vector(coef, dual.steps[-1], k)
    for j in range(k):
        dual.steps[0, j] = -dot(inverse[j], gradient, k)
    add_scaled(1.0, dual.steps[0], coef, k)
    return 2.0 * loss + dot(dual.steps[0], gradient, k)


@inner
def _subtract_excess(dual: DualBoundContext, m: int, constant: float) -> float:
    """Subtract the excess from the gains and return their updated constant."""
    nodes, vectors, steps = dual.nodes, dual.scratch.vectors, dual.steps
    k = nodes.counts[NEW_SLOT, STORED_COLUMNS]
    starts = dual.scratch.index_buffers[STARTS]
    fractions = vectors[FRACTIONS]
    step_count = 1 + (m + STEP_BLOCK_SIZE - 1) // STEP_BLOCK_SIZE * STEP_BLOCK_SIZE
    for j in range(1, step_count):
        fill_vector(0.0, steps[j], k)
    for j in range(m):
        for column in range(starts[j], starts[j + 1]):
            multiplier = -fractions[j] * vectors[MULTIPLIERS, column]
            add_scaled(multiplier, nodes.inverse[NEW_SLOT, column], steps[j + 1], k)
    rows, gradient = unpack_rows(dual.solver.context), dual.solver.vectors[GRADIENT_ROW]
    columns = nodes.columns[NEW_SLOT][:k]
    step_scale = compute_step_ranges(
        rows, dual.program, columns, steps[-1], steps[:step_count], dual.row_buffers
    )
    if not step_scale > 0.0:
        return math.inf
    epsilon, fixed_excess = compute_excess_bound(rows, step_scale, dual.row_buffers, gradient)
    quadratic_scale = step_scale * step_scale * (1.0 + epsilon)
    constant = quadratic_scale * constant + 2.0 * fixed_excess
    for j in range(m):
        linear, reward = 2.0 * fractions[j] * nodes.costs[NEW_SLOT, j], vectors[REWARDS, j]
        quadratic = linear - reward - vectors[GAINS, j]
        # The square is centred at the midpoint, where every term is half dropped.
        overlap = dot(dual.scratch.block[j], fractions, m)
        centring = epsilon * step_scale * step_scale * fractions[j] * overlap
        linear_excess = step_scale * dot(steps[j + 1], gradient, k)
        vectors[GAINS, j] = (
            step_scale * linear
            - quadratic_scale * quadratic
            + centring
            - 2.0 * linear_excess
            - reward
        )
        constant += 0.25 * centring - linear_excess
    return constant


@kernel
def compute_dual_bound(context: int, cutoff: float) -> tuple[float, float]:
    """Return the values of `compute_gain_bound` for the new node.

    The node's inverse is recomputed and its coefficients are refined.
    """
    dual = _unpack(context)
    nodes, scratch, m = dual.nodes, dual.scratch, dual.nodes.counts[NEW_SLOT, FREE_TERMS]
    vectors = scratch.vectors
    starts = scratch.index_buffers[STARTS]
    min_misfit = _compute_expansion(dual)
    all_single = compute_drop_costs(nodes, NEW_SLOT, starts, vectors[MULTIPLIERS], scratch.block)
    slack = compute_slack(nodes, dual.config, cutoff, scratch)
    slack = slack + nodes.values[NEW_SLOT, MISFIT] - min_misfit
    compute_overlaps(
        nodes.inverse[NEW_SLOT],
        vectors[MULTIPLIERS],
        starts,
        m,
        all_single,
        vectors[KEYS],
        scratch.block,
    )
    _, constant = compute_gain_bound(
        scratch.block, nodes.costs[NEW_SLOT], m, slack + _EXCESS_MARGIN, vectors
    )
    slack, total = slack + _subtract_excess(dual, m, constant - slack - _EXCESS_MARGIN), 0.0
    for j in range(m):
        total += min(vectors[GAINS, j], 0.0)
    return total, slack
