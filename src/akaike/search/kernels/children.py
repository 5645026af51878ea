"""Construct a child node subject to the term constraints."""

import numpy as np

from akaike.runtime.arrays import Ints
from akaike.runtime.jit import inlined
from akaike.search.kernels.nodes import (
    FREE_COLUMNS,
    FREE_TERMS,
    NEW_SLOT,
    RANK,
    STORED_COLUMNS,
    TEMP_SLOT,
    TERMS,
    TreeNodes,
    eliminate_column,
    gather_columns,
)
from akaike.search.kernels.pruning import DROPPED, ORDER, POSITIONS, SELECTED, PruningConfig


@inlined
def locate_terms(nodes: TreeNodes, slot: int, positions: Ints) -> None:
    """Fill `positions` with each term's index in the node at `slot`, or -1 if it is absent."""
    for term in range(len(nodes.widths)):
        positions[term] = -1
    for j in range(nodes.counts[slot, TERMS]):
        positions[nodes.terms[slot, j]] = j


@inlined
def _mark_dependent_terms(
    nodes: TreeNodes, config: PruningConfig, parent: int, child: int, index_buffers: Ints
) -> int:
    """Mark the free terms that must be dropped with term `child`.

    Return their number, or -1 if the child is invalid.
    """
    positions, dropped, marked_count = index_buffers[POSITIONS], index_buffers[DROPPED], 0
    locate_terms(nodes, parent, positions)
    for pair in range(len(config.conflicts)):
        a, b = positions[config.conflicts[pair, 0]], positions[config.conflicts[pair, 1]]
        if a > child and b > child:
            return -1
        if a > child and 0 <= b < child and not dropped[b]:
            dropped[b], marked_count = 1, marked_count + 1
    for pair in range(len(config.prerequisites)):
        term = positions[config.prerequisites[pair, 0]]
        required = positions[config.prerequisites[pair, 1]]
        if term >= 0 and 0 <= required <= child and dropped[required] and not dropped[term]:
            dropped[term], marked_count = 1, marked_count + 1
    return marked_count


@inlined
def build_child(
    nodes: TreeNodes,
    config: PruningConfig,
    parent: int,
    child: int,
    index_buffers: Ints,
    stores_forced: np.bool_,
) -> float:
    """Build a child in `NEW_SLOT` and return its increase in RSS, or -1 if it is invalid.

    If `stores_forced` is true, V also retains the forced columns.
    """
    parent_counts = nodes.counts[parent]
    child_counts = nodes.counts[NEW_SLOT]
    dropped = index_buffers[DROPPED]
    selected = index_buffers[SELECTED]
    for j in range(parent_counts[TERMS]):
        dropped[j] = j == child
    dependent_count = 0
    if len(config.prerequisites) + len(config.conflicts):
        dependent_count = _mark_dependent_terms(nodes, config, parent, child, index_buffers)
    if dependent_count < 0:
        return -1.0
    term_count = retained_count = dropped_count = offset = 0
    for j in range(parent_counts[TERMS]):
        term = nodes.terms[parent, j]
        if not dropped[j]:
            nodes.terms[NEW_SLOT, term_count], term_count = term, term_count + 1
        for _ in range(nodes.widths[term] if j <= child else 0):
            if dropped[j]:
                index_buffers[ORDER, dropped_count], dropped_count = offset, dropped_count + 1
            else:
                selected[retained_count], retained_count = offset, retained_count + 1
            offset += 1
    child_counts[FREE_TERMS] = child - dependent_count
    child_counts[FREE_COLUMNS] = retained_count
    child_counts[TERMS] = term_count
    child_counts[RANK] = parent_counts[RANK] - dropped_count
    for column in range(offset, parent_counts[STORED_COLUMNS] if stores_forced else 0):
        selected[retained_count], retained_count = column, retained_count + 1
    child_counts[STORED_COLUMNS], source, cost = retained_count, parent, 0.0
    if stores_forced or dependent_count or not dropped_count:
        for j in range(dropped_count):
            selected[retained_count + j] = index_buffers[ORDER, j]
        source = NEW_SLOT - dropped_count % 2
        gather_columns(nodes, parent, source, selected, retained_count + dropped_count)
        for j in range(retained_count):
            nodes.columns[NEW_SLOT, j] = nodes.columns[source, j]
    # The two slots alternate so that no update reads its own output and the last writes `NEW_SLOT`.
    for remaining in range(dropped_count - 1, -1, -1):
        target = TEMP_SLOT if remaining % 2 else NEW_SLOT
        pivot = retained_count + remaining
        cost += eliminate_column(nodes, source, target, pivot, pivot)
        source = target
    return abs(cost)


@inlined
def is_valid_model(nodes: TreeNodes, config: PruningConfig, positions: Ints) -> bool:
    if not config.min_terms <= nodes.counts[NEW_SLOT, TERMS] <= config.max_terms:
        return False
    if len(config.conflicts):
        locate_terms(nodes, NEW_SLOT, positions)
    for pair in range(len(config.conflicts)):
        if positions[config.conflicts[pair, 0]] >= 0 and positions[config.conflicts[pair, 1]] >= 0:
            return False
    return True
