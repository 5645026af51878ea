"""Select and order the children of a node that cannot be pruned."""

import math

import numpy as np

from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inlined
from akaike.runtime.linking import build_caller
from akaike.search.kernels.bound import (
    GAINS,
    KEYS,
    MULTIPLIERS,
    compute_gain_bound,
    compute_overlaps,
)
from akaike.search.kernels.children import locate_terms
from akaike.search.kernels.nodes import (
    CHILDREN,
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
    argsort_keys,
    compute_drop_costs,
    gather_columns,
)
from akaike.search.kernels.pruning import (
    ORDER,
    POSITIONS,
    SELECTED,
    SHIFT,
    SLOPE,
    STARTS,
    PruningConfig,
    TreeScratch,
    compute_slack,
)
from akaike.search.space import UNDEFINED

_call_dual = build_caller((0.0, 0.0), 0, 0.0)


@inlined
def _order_terms(
    nodes: TreeNodes, config: PruningConfig, slack: float, scratch: TreeScratch
) -> int:
    """Sort the free terms, each before its prerequisites, and return how many can be dropped."""
    m = nodes.counts[NEW_SLOT, FREE_TERMS]
    keys = scratch.vectors[KEYS]
    positions = scratch.index_buffers[POSITIONS]
    for j in range(m):
        width, cost = nodes.widths[nodes.terms[NEW_SLOT, j]], nodes.costs[NEW_SLOT, j]
        keys[j] = min(cost / max(width, 1), 1e290) if cost > 0.0 else 0.0
        if scratch.vectors[GAINS, j] > slack:
            keys[j] = math.inf
    if len(config.prerequisites):
        locate_terms(nodes, NEW_SLOT, positions)
    for pair in range(len(config.prerequisites)):
        term = positions[config.prerequisites[pair, 0]]
        required = positions[config.prerequisites[pair, 1]]
        if 0 <= term < m and 0 <= required < m:
            keys[required] = max(keys[required], keys[term] * (1.0 + 1e-15) + 1e-300)
    argsort_keys(keys, scratch.index_buffers[ORDER], m)
    while m > 0 and keys[scratch.index_buffers[ORDER, m - 1]] == math.inf:
        m -= 1
    return m  # type: ignore[no-any-return]


@inlined
def _order_children(
    nodes: TreeNodes, config: PruningConfig, depth: int, stores_forced: np.bool_
) -> None:
    """Order the children for traversal.

    Terms whose cost is within their penalty come first, by decreasing cost. The others follow by
    increasing cost.
    """
    children = nodes.children[depth]
    child_count = nodes.counts[depth, CHILDREN]
    rank = nodes.counts[depth, RANK]
    column_penalty = config.thresholds[SHIFT, rank] - config.thresholds[SHIFT, max(rank - 1, 0)]
    if not stores_forced:
        slope_ratio = config.thresholds[SLOPE, max(rank - 1, 0)] / config.thresholds[SLOPE, rank]
        column_penalty += nodes.values[depth, MISFIT] * (slope_ratio - 1.0)
    cheap_count = 0
    while cheap_count < child_count:
        j = children[cheap_count]
        if nodes.costs[depth, j] > column_penalty * nodes.widths[nodes.terms[depth, j]]:
            break
        cheap_count += 1
    for stop in (cheap_count, child_count):
        for i in range(stop // 2):
            children[i], children[stop - 1 - i] = children[stop - 1 - i], children[i]


@inlined
def _list_children(
    nodes: TreeNodes,
    config: PruningConfig,
    depth: int,
    free_count: int,
    slack: float,
    scratch: TreeScratch,
) -> int:
    """Store the children that cannot be pruned and return their number.

    Child j drops term j and possibly cheaper terms, so their gains bound its entire subtree.
    """
    child_count, prefix_gain = 0, 0.0
    for j in range(free_count):
        gain = scratch.vectors[GAINS, scratch.index_buffers[ORDER, j]]
        min_term_count = nodes.counts[NEW_SLOT, TERMS] - j - 1
        if not prefix_gain + gain > slack and min_term_count <= config.max_terms:
            nodes.children[depth, child_count], child_count = j, child_count + 1
        prefix_gain += min(gain, 0.0)
    return child_count


@inlined
def _push_node(
    nodes: TreeNodes, depth: int, free_count: int, index_buffers: Ints, stores_forced: np.bool_
) -> None:
    """Move the new node to `depth` in sorted order, leaving its first `free_count` terms free."""
    source_counts = nodes.counts[NEW_SLOT]
    target_counts = nodes.counts[depth]
    starts = index_buffers[STARTS]
    selected = index_buffers[SELECTED]
    stored_count = target_counts[FREE_COLUMNS] = 0
    for j in range(source_counts[TERMS]):
        source_index = index_buffers[ORDER, j] if j < source_counts[FREE_TERMS] else j
        nodes.terms[depth, j] = nodes.terms[NEW_SLOT, source_index]
        nodes.costs[depth, j] = nodes.costs[NEW_SLOT, source_index]
        if j < (source_counts[FREE_TERMS] if stores_forced else free_count):
            for column in range(starts[source_index], starts[source_index + 1]):
                selected[stored_count], stored_count = column, stored_count + 1
        if j < free_count:
            target_counts[FREE_COLUMNS] = stored_count
    for column in range(stored_count, source_counts[STORED_COLUMNS] if stores_forced else 0):
        selected[stored_count], stored_count = column, stored_count + 1
    target_counts[FREE_TERMS] = free_count
    target_counts[STORED_COLUMNS] = stored_count
    target_counts[TERMS] = source_counts[TERMS]
    target_counts[RANK], target_counts[STATUS] = source_counts[RANK], source_counts[STATUS]
    nodes.values[depth, MISFIT] = nodes.values[NEW_SLOT, MISFIT]
    gather_columns(nodes, NEW_SLOT, depth, selected, target_counts[STORED_COLUMNS])


@inlined
def branch_node(
    nodes: TreeNodes,
    config: PruningConfig,
    depth: int,
    cutoff: float,
    scratch: TreeScratch,
    overlap: Floats | None,
    use_dual_bound: np.bool_,
) -> bool:
    """Move the new node to `depth` and list its unpruned children. Return False if it has none.

    If `use_dual_bound` is true, a node of a nonlinear model is bounded by `compute_dual_bound`.
    """
    vectors = scratch.vectors
    starts = scratch.index_buffers[STARTS]
    m = nodes.counts[NEW_SLOT, FREE_TERMS]
    stores_forced, slack, total = np.bool_(overlap is None), math.inf, 0.0
    if overlap is None and use_dual_bound and cutoff < UNDEFINED:
        total, slack = _call_dual(scratch.dual[0], (scratch.dual[1], cutoff))
    else:
        all_single = compute_drop_costs(
            nodes, NEW_SLOT, starts, vectors[MULTIPLIERS], scratch.block
        )
        for j in range(m):
            vectors[GAINS, j] = 0.0
        if overlap is not None and cutoff < UNDEFINED:
            slack = compute_slack(nodes, config, cutoff, scratch)
            compute_overlaps(
                nodes.inverse[NEW_SLOT],
                vectors[MULTIPLIERS],
                starts,
                m,
                all_single,
                vectors[KEYS],
                overlap,
            )
            total, slack = compute_gain_bound(overlap, nodes.costs[NEW_SLOT], m, slack, vectors)
    if total > slack:
        return False
    free_count = _order_terms(nodes, config, slack - total, scratch)
    child_count = _list_children(nodes, config, depth, free_count, slack, scratch)
    if child_count:
        _push_node(nodes, depth, free_count, scratch.index_buffers, stores_forced)
        nodes.counts[depth, UNVISITED] = nodes.counts[depth, CHILDREN] = child_count
        _order_children(nodes, config, depth, stores_forced)
    return child_count > 0
