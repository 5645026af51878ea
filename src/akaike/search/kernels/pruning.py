"""Pruning thresholds: every criterion is expressed as a misfit threshold for each rank."""

import math
from typing import NamedTuple

from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inlined
from akaike.search.kernels.bound import KEYS, REWARDS
from akaike.search.kernels.nodes import (
    FREE_COLUMNS,
    FREE_TERMS,
    MISFIT,
    NEW_SLOT,
    RANK,
    TERMS,
    TreeNodes,
    argsort_keys,
)

# The rows of `thresholds`.
SLOPE, SHIFT = range(2)
# The rows of `index_buffers`.
STARTS, ORDER, SELECTED, POSITIONS, DROPPED = range(5)


class PruningConfig(NamedTuple):
    """The thresholds and term constraints of the search, for one tree."""

    #: A model meets the cutoff if its misfit is at most cutoff × slope[rank] - shift[rank].
    thresholds: Floats
    #: The smallest misfit that exceeds rounding error.
    min_misfit: float
    #: To allow for rounding, the cutoff is relaxed to cutoff × cutoff_scale + cutoff_offset.
    cutoff_scale: float
    cutoff_offset: float
    min_terms: int
    max_terms: int
    #: The maximum number of columns in a free term.
    max_term_width: int
    #: (term, prerequisite) pairs, starting with the terms that have the most prerequisites.
    prerequisites: Ints
    conflicts: Ints


class TreeScratch(NamedTuple):
    vectors: Floats
    block: Floats
    index_buffers: Ints
    #: The address of `compute_dual_bound` and of its context, or zeros.
    dual: Ints


@inlined
def compute_threshold(config: PruningConfig, cutoff: float, rank: int) -> float:
    """Return the misfit threshold for `rank`.

    It is NaN, which prunes nothing, if the criterion is undefined and the table is not yet full.
    """
    return cutoff * config.thresholds[SLOPE, rank] - config.thresholds[SHIFT, rank]  # type: ignore[no-any-return]


@inlined
def compute_slack(
    nodes: TreeNodes, config: PruningConfig, cutoff: float, scratch: TreeScratch
) -> float:
    """Store the reward for dropping each free term and return the slack below the threshold.

    The thresholds of smaller models are bounded above by a linear function of the number of dropped
    columns. A limit on the number of terms enters as a Lagrange multiplier, which is added to the
    reward of each dropped term.
    """
    counts, rewards = nodes.counts[NEW_SLOT], scratch.vectors[REWARDS]
    rank = counts[RANK]
    free_column_count = counts[FREE_COLUMNS]
    min_drop_count = counts[TERMS] - config.max_terms
    first_defined, max_drop_count = 0, counts[TERMS] - config.min_terms
    while (
        first_defined < free_column_count
        and config.thresholds[SHIFT, rank - first_defined] == math.inf
    ):
        first_defined += 1
    last_threshold = compute_threshold(config, cutoff, rank - free_column_count)
    rise = last_threshold - compute_threshold(config, cutoff, rank - first_defined)
    slope, intercept, multiplier = rise / max(free_column_count - first_defined, 1), -math.inf, 0.0
    for dropped_count in range(first_defined, free_column_count + 1):
        threshold = compute_threshold(config, cutoff, rank - dropped_count)
        intercept = max(intercept, threshold - slope * dropped_count)
    for j in range(counts[FREE_TERMS]):
        rewards[j] = slope * nodes.widths[nodes.terms[NEW_SLOT, j]]
    if min_drop_count > 0 or max_drop_count < counts[FREE_TERMS]:
        keys, order = scratch.vectors[KEYS], scratch.index_buffers[ORDER]
        for j in range(counts[FREE_TERMS]):
            keys[j] = 0.6 * nodes.costs[NEW_SLOT, j] - rewards[j]
        argsort_keys(keys, order, counts[FREE_TERMS])
        if min_drop_count > 0 and keys[order[min_drop_count - 1]] > 0.0:
            multiplier = keys[order[min_drop_count - 1]]
        elif max_drop_count < counts[FREE_TERMS] and keys[order[max_drop_count]] < 0.0:
            multiplier = keys[order[max_drop_count]]
        for j in range(counts[FREE_TERMS]):
            rewards[j] += multiplier
    misfit: float = nodes.values[NEW_SLOT, MISFIT]
    multiplier_offset: float = multiplier * (min_drop_count if multiplier > 0.0 else max_drop_count)
    return intercept - misfit - multiplier_offset
