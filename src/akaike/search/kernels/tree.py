"""Branch and bound over sub-models.

A node's free terms are sorted by increasing drop cost. Child j drops term j, forces the costlier
terms and leaves the cheaper terms free, so the large subtrees lack a strong term.
"""

import math

import numpy as np

from akaike.numerics.codes import (
    ABANDONED,
    COLD_START,
    CONVERGED,
    FAILED,
    HOT_START,
    MEAN,
    PERFECT_FIT,
)
from akaike.numerics.kernels.algebra import copy_vector
from akaike.numerics.kernels.newton import call_minimise
from akaike.numerics.kernels.solver import Solver
from akaike.numerics.kernels.steps import compute_max_variance
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inlined, kernel
from akaike.search.kernels.branching import branch_node
from akaike.search.kernels.children import build_child, is_valid_model
from akaike.search.kernels.fits import TOLERANCE, can_warm_start
from akaike.search.kernels.nodes import (
    FREE_COLUMNS,
    FREE_TERMS,
    MISFIT,
    NEW_SLOT,
    RANK,
    STATUS,
    STORED_COLUMNS,
    TERMS,
    UNVISITED,
    TreeNodes,
)
from akaike.search.kernels.pruning import (
    POSITIONS,
    SHIFT,
    SLOPE,
    PruningConfig,
    TreeScratch,
    compute_threshold,
)
from akaike.search.space import NO_TERM, UNDEFINED

# The columns of `results`.
RESULT_MISFIT, RESULT_RANK, RESULT_STATUS = range(3)
#: The depth before the root is visited, and after the last node.
UNSTARTED, FINISHED = -2, -1
# Above this variance, rounding can hide a small final improvement, so the model is fitted
# individually.
_ILL_CONDITIONED_VARIANCE = 1e5
# With fewer free columns, fitting the children costs less than bounding them.
_MIN_DUAL_COLUMNS = 13


@inlined
def _replace_heap_max(heap: Floats, key: float) -> None:
    index = 0
    while 2 * index + 1 < len(heap):
        child = 2 * index + 1
        child += child + 1 < len(heap) and heap[child + 1] > heap[child]
        if heap[child] <= key:
            break
        heap[index], index = heap[child], child
    heap[index] = key


@inlined
def _fit_node(
    nodes: TreeNodes, solver: Solver, memory: Floats, parent: int, limits: tuple[float, float]
) -> None:
    """Fit the new node. If the fit fails, the parent's misfit remains as a lower bound."""
    # A fit may stop early only if its parent is known to have a finite maximum.
    counts, start, loss_limits = nodes.counts[NEW_SLOT], COLD_START, (limits[0] / 2, math.inf)
    if parent >= 0:
        status, stored_count = nodes.counts[parent, STATUS], nodes.counts[parent, STORED_COLUMNS]
        if can_warm_start(
            solver, status, nodes.columns[parent][:stored_count], nodes.inverse[parent]
        ):
            start, loss_limits = HOT_START, (limits[0] / 2, limits[1] / 2)
            copy_vector(memory[parent], memory[NEW_SLOT], memory.shape[1])
    columns = nodes.columns[NEW_SLOT][: counts[STORED_COLUMNS]]
    coef = nodes.coef[NEW_SLOT]
    inverse = nodes.inverse[NEW_SLOT]
    status, loss = call_minimise(
        solver.minimiser,
        (solver, columns, coef, inverse, memory[NEW_SLOT], start, loss_limits, TOLERANCE),
    )
    counts[STATUS] = FAILED if status == PERFECT_FIT else status
    if counts[STATUS] != FAILED:
        nodes.values[NEW_SLOT, MISFIT] = 2.0 * loss
    if (
        status == CONVERGED
        and compute_max_variance(solver, columns, inverse, MEAN) > _ILL_CONDITIONED_VARIANCE
    ):
        counts[STATUS], nodes.values[NEW_SLOT, MISFIT] = FAILED, 2.0 * loss - 0.01


@inlined
def _record_model(nodes: TreeNodes, model: Ints, result: Floats) -> None:
    counts = nodes.counts[NEW_SLOT]
    for j in range(len(model)):
        model[j] = nodes.terms[NEW_SLOT, j] if j < counts[TERMS] else NO_TERM
    result[RESULT_MISFIT], result[RESULT_RANK] = nodes.values[NEW_SLOT, MISFIT], counts[RANK]
    result[RESULT_STATUS] = counts[STATUS]


@kernel
def traverse_tree(
    nodes: TreeNodes,
    config: PruningConfig,
    scratch: TreeScratch,
    overlap: Floats | None,
    solver: Solver | None,
    memory: Floats,
    depth: int,
    max_cutoff: float,
    heap: Floats,
    node_budget: int,
    models: Ints,
    results: Floats,
) -> tuple[int, int, int]:
    """Visit up to `node_budget` nodes and record the models that meet the cutoff.

    The cutoff is the minimum of `max_cutoff` and the largest key in `heap`, which holds the best
    keys so far. A linear model passes `overlap`, the workspace for its bound, and any other model
    passes `solver`; Numba compiles no code for the argument that is None. Return the depth to
    resume from, the number of models recorded and the number of nodes visited.
    """
    stores_forced, model_count, visited_count = np.bool_(solver is not None), 0, 0
    counts, values = nodes.counts[NEW_SLOT], nodes.values[NEW_SLOT]
    while depth != FINISHED and visited_count < node_budget and model_count < len(models):
        cutoff = min(max_cutoff, heap[0] if len(heap) else math.inf)
        cutoff = cutoff * config.cutoff_scale + config.cutoff_offset
        if depth == UNSTARTED:
            depth = FINISHED
        elif nodes.counts[depth, UNVISITED] == 0:
            depth -= 1
            continue
        else:
            nodes.counts[depth, UNVISITED] -= 1
            child = nodes.children[depth, nodes.counts[depth, UNVISITED]]
            cost = build_child(nodes, config, depth, child, scratch.index_buffers, stores_forced)
            if cost < 0.0:
                continue
            values[MISFIT] = nodes.values[depth, MISFIT] + (0.0 if stores_forced else cost)
        visited_count += 1
        droppable_count = min(
            counts[FREE_COLUMNS], (counts[TERMS] - config.min_terms) * config.max_term_width
        )
        if counts[TERMS] < config.min_terms:
            continue
        limit = compute_threshold(config, cutoff, counts[RANK] - droppable_count)
        if max(values[MISFIT], config.min_misfit) > limit:
            continue
        if solver is not None:
            initial_work = solver.evaluation_cost[0]
            limits = limit, compute_threshold(config, cutoff, counts[RANK])
            _fit_node(nodes, solver, memory, depth, limits)
            # A slow fit counts as several nodes.
            visited_count += int(solver.evaluation_cost[0] - initial_work) // 4
            if counts[STATUS] == ABANDONED or values[MISFIT] > limit:
                continue
        misfit, rank = max(values[MISFIT], config.min_misfit), counts[RANK]
        meets_cutoff = not misfit > compute_threshold(config, cutoff, rank)
        if meets_cutoff and is_valid_model(nodes, config, scratch.index_buffers[POSITIONS]):
            _record_model(nodes, models[model_count], results[model_count])
            model_count += 1
            key = (misfit + config.thresholds[SHIFT, rank]) / config.thresholds[SLOPE, rank]
            key = min(key, UNDEFINED)
            if len(heap) and counts[STATUS] != FAILED and key < heap[0]:
                _replace_heap_max(heap, key)
        if not (counts[FREE_TERMS] and counts[TERMS] > config.min_terms):
            continue
        use_dual_bound: np.bool_ = np.bool_(False)
        if solver is not None and scratch.dual[0] and counts[FREE_COLUMNS] >= _MIN_DUAL_COLUMNS:
            columns = nodes.columns[NEW_SLOT][: counts[STORED_COLUMNS]]
            use_dual_bound = np.bool_(
                can_warm_start(solver, counts[STATUS], columns, nodes.inverse[NEW_SLOT])
            )
            visited_count += 2
        if branch_node(nodes, config, depth + 1, cutoff, scratch, overlap, use_dual_bound):
            depth += 1
            if solver is not None:
                copy_vector(memory[NEW_SLOT], memory[depth], memory.shape[1])
    return depth, model_count, visited_count
