"""The kernel context of a mixed model, and the modes of its random effects.

The effects are standard normal. A row has one effect in each slot, and its mean predictor gains
Σ v u over the slots, where v is its design times the factor Λ of the effects' covariance.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from akaike.models.kernels.effects import SparsityPattern, factor_ldl, get_diagonal_index, solve_ldl
from akaike.models.kernels.predictors import PredictorState, run_program
from akaike.numerics.kernels.algebra import add_scaled, copy_vector, dot, fill_vector, sum_vector
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inner

EntryIndices = NDArray[np.uint32]
# Indices of the programs, of the rows of `by_row` and of the rows of `by_effect`.
LAPLACE, WITH_HESSIAN, GRADIENT_ONLY = range(3)
FIXED, SCRATCH, HALF_VARIANCE, MEAN_SCORE = range(4)
PRIOR, PIVOT, STEP, ADJOINT, SCALE_WEIGHT, EFFECT_LOSS, MASS, NODE, SUMS = range(9)


class MixedContext(NamedTuple):
    model: PredictorState
    programs: Ints
    data: Floats
    #: The predictors, the loss, the scores, the mean's third derivatives, and the curvatures.
    work: Floats
    pattern: SparsityPattern
    #: By slot and row: the effect index, the design, v, and the derivative of the loss in v.
    effect_indices: EntryIndices
    z: Floats
    v: Floats
    by_slot: Floats
    #: For each pair of slots a ≤ b and each row, the entry of the Hessian.
    pair_entries: EntryIndices
    #: The row and column in Λ of each of its parameters.
    factor_entries: Ints
    #: The Hessian's factor, and its inverse.
    matrices: Floats
    by_row: Floats
    #: Its PRIOR row is the number of independent copies of each effect's group.
    by_effect: Floats
    #: For quadrature: the nodes and weights (one node for Laplace's method), a work array, and each
    #: predictor's scores averaged over the nodes.
    quadrature_rule: Floats
    node_work: Floats
    scores: Floats
    #: The finite-difference step of each parameter, and scratch vectors.
    difference_steps: Floats
    vectors: Floats
    #: Whether the loss is quadratic in the effects, and whether Hessians must be exact.
    quadratic: bool
    exact: bool


@inner
def scatter_products(indices: EntryIndices, a: Floats, b: Floats, out: Floats) -> None:
    """Add `a[i] * b[i]` to `out[indices[i]]` for each row i."""
    for i in range(len(indices)):
        out[indices[i]] += a[i] * b[i]


@inner
def gather_effects(mixed: MixedContext, effects: Floats, out: Floats) -> None:
    """Add each row's Σ v u to `out`."""
    for slot in range(len(mixed.effect_indices)):
        index, v = mixed.effect_indices[slot], mixed.v[slot]
        for i in range(len(index)):
            out[i] += v[i] * effects[index[i]]


@inner
def compute_loadings(mixed: MixedContext) -> None:
    """Compute v for the current parameters."""
    model, row_count = mixed.model, mixed.effect_indices.shape[1]
    for slot in range(len(mixed.v)):
        fill_vector(0.0, mixed.v[slot], row_count)
    for j in range(len(mixed.factor_entries)):
        value = model.coef[model.predictor_starts[-2] + j]
        add_scaled(
            value,
            mixed.z[mixed.factor_entries[j, 0]],
            mixed.v[mixed.factor_entries[j, 1]],
            row_count,
        )


@inner
def _factor_hessian(mixed: MixedContext, curvature: Floats) -> bool:
    values = mixed.matrices[0]
    weighted = mixed.by_row[SCRATCH]
    pair = 0
    fill_vector(0.0, values, len(values))
    for effect in range(mixed.by_effect.shape[1]):
        values[get_diagonal_index(mixed.pattern, effect)] = mixed.by_effect[PRIOR, effect]
    for a in range(len(mixed.v)):
        v = mixed.v[a]
        for i in range(len(v)):
            weighted[i] = curvature[i] * v[i]
        for b in range(a, len(mixed.v)):
            scatter_products(mixed.pair_entries[pair], weighted, mixed.v[b], values)
            pair += 1
    return factor_ldl(mixed.pattern, values, mixed.by_effect[PIVOT])


@inner
def _compute_joint_loss(mixed: MixedContext, program: int, u: Floats) -> float:
    row_count = mixed.effect_indices.shape[1]
    work = mixed.work
    predictor_count = len(mixed.model.scalars)
    copy_vector(mixed.by_row[FIXED], work[0], row_count)
    gather_effects(mixed, u, work[0])
    run_program(mixed.programs[program], row_count, mixed.data, 0, work, mixed.model.scalars)
    loss = sum_vector(work[predictor_count], row_count)
    for effect in range(len(u)):
        loss += 0.5 * mixed.by_effect[PRIOR, effect] * u[effect] ** 2
    return loss


@inner
def find_modes(mixed: MixedContext, program: int, u: Floats) -> float:
    """Move `u` to within STEP of the modes, factor the Hessian, and return the joint loss."""
    row_count = mixed.effect_indices.shape[1]
    predictor_count = len(mixed.model.scalars)
    score, curvature = mixed.work[predictor_count + 1], mixed.work[3 * predictor_count + 1]
    step, gradient = mixed.by_effect[STEP], mixed.by_effect[ADJOINT]
    previous_decrement = math.inf
    loss_bound = math.inf
    tolerance = 1e-20 if mixed.exact else 1e-11
    fill_vector(0.0, step, len(u))
    for iteration in range(100):
        loss = _compute_joint_loss(mixed, program, u)
        if not loss <= loss_bound:
            # Another model's modes may be a bad start.
            if iteration < 2 and loss_bound == math.inf:
                fill_vector(0.0, u, len(u))
                continue
            if loss_bound == math.inf:
                break
            for effect in range(len(u)):
                step[effect] *= 0.5
                u[effect] += step[effect]
            continue
        is_factored = mixed.quadratic and previous_decrement < math.inf
        convex = is_factored or _factor_hessian(mixed, curvature)
        if not convex:
            for i in range(row_count):
                mixed.by_row[HALF_VARIANCE, i] = abs(curvature[i])
            if not _factor_hessian(mixed, mixed.by_row[HALF_VARIANCE]):
                break
        for effect in range(len(u)):
            gradient[effect] = mixed.by_effect[PRIOR, effect] * u[effect]
        for slot in range(len(mixed.v)):
            scatter_products(mixed.effect_indices[slot], score, mixed.v[slot], gradient)
        copy_vector(gradient, step, len(u))
        solve_ldl(mixed.pattern, mixed.matrices[0], step)
        decrement = dot(gradient, step, len(u))
        if decrement < tolerance or 1e-7 > decrement > 0.5 * previous_decrement:
            return loss - 0.5 * decrement if convex else math.nan
        add_scaled(-1.0, step, u, len(u))
        previous_decrement = decrement
        loss_bound = loss + 1e-9 + 1e-12 * abs(loss)
    fill_vector(0.0, u, len(u))
    return math.nan
