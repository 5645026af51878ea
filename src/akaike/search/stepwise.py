"""Stepwise selection, which gives an early cutoff and a result if the search stops early."""

import numpy as np

from akaike.runtime.arrays import Bools
from akaike.runtime.parallel import split_into_blocks
from akaike.search.enumeration import ModelEnumerator
from akaike.search.incremental_qr import sort_by_shared_prefix
from akaike.search.jobs import SearchContext, get_time
from akaike.search.space import ModelSpace, from_membership, mask_to_terms, to_membership
from akaike.search.top_k import TopK

# The number of steps without improvement after which a descent stops.
_MAX_STALLED_STEPS = 3


def _get_neighbours(space: ModelSpace, included: Bools) -> Bools:
    free = mask_to_terms(space.free)
    flipped = np.tile(included, (len(free), 1))
    flipped[np.arange(len(free)), free] ^= True
    return flipped[space.is_valid(flipped)]


def _run_descent(
    context: SearchContext,
    space: ModelSpace,
    start: Bools,
    incumbents: TopK,
    seen: set[bytes],
    deadline: float,
) -> None:
    """Score the neighbours of the best unexpanded model until the score stops improving."""
    problem, candidates = context.problem, np.vstack([start, _get_neighbours(space, start)])
    frontier: list[tuple[float, bytes]] = []
    best, stalled_count = np.inf, 0
    while stalled_count < _MAX_STALLED_STEPS and get_time() < deadline and not context.cancelled:
        unseen = candidates[[row.tobytes() not in seen for row in candidates]]
        seen.update(row.tobytes() for row in unseen)
        models = sort_by_shared_prefix(from_membership(unseen, space.max_terms))[0]
        for batch_slice in split_into_blocks(len(models), max(context.batch_size // 4, 1)):
            if get_time() < deadline and not context.cancelled:
                scored = problem.score(models[batch_slice], problem.scoring.criterion)
                incumbents.add(scored)
                defined = scored.take(~np.isnan(scored.value))
                frontier += zip(defined.value.tolist(), map(bytes, defined.models), strict=True)
        if not frontier:
            return
        (value, row), *frontier = sorted(frontier)[: _MAX_STALLED_STEPS + 1]
        best, stalled_count = min(best, value), 0 if value < best else stalled_count + 1
        included = to_membership(np.frombuffer(row, np.int16)[None], len(space))[0]
        candidates = _get_neighbours(space, included)


def run_stepwise(
    context: SearchContext, space: ModelSpace, incumbents: TopK, deadline: float
) -> None:
    """Fill `incumbents` with distinct models by descents from the smallest and best known ones."""
    candidates, seen = context.top_k.candidates, set[bytes]()
    smallest = ModelEnumerator(space).next_batch(1)
    best = candidates.models[np.argsort(candidates.value)[:1]]
    starts = np.vstack([smallest, best])
    for start in to_membership(starts, len(space)):
        _run_descent(context, space, start, incumbents, seen, deadline)
