"""Exact search by EBIC, which equals BIC plus a constant for each number of terms."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from akaike.search.enumeration import ModelEnumerator
from akaike.search.jobs import SearchContext, get_time
from akaike.search.problem import SubsetProblem
from akaike.search.space import ModelSpace, count_terms
from akaike.search.stepwise import run_stepwise
from akaike.search.top_k import ScoredModels, SearchOutcome, TopK

_STEPWISE_SECONDS = 1.0


def _find_incumbents(
    context: SearchContext, space: ModelSpace, incumbents: TopK, deadline: float
) -> None:
    """Find incumbent models, which provide a cutoff and the model size to search first."""
    if space.size_upper_bound > 20 * incumbents.top and not context.problem.has_long_steps:
        now = get_time()
        seconds = _STEPWISE_SECONDS if deadline == np.inf else (deadline - now) / 2
        run_stepwise(context, space, incumbents, now + seconds)


def _add_outcome(top_k: TopK, outcome: SearchOutcome, size_penalty: float) -> None:
    for scored in (outcome.scored.take(~outcome.scored.failed), outcome.failed):
        top_k.add(scored._replace(value=scored.value + size_penalty))


def search_by_size(
    search_layer: Callable[..., SearchOutcome],
    problem: SubsetProblem,
    space: ModelSpace,
    top: int,
    within: float,
    deadline: float,
    cutoff: float,
) -> SearchOutcome:
    """Search by a criterion with a size penalty.

    `search_layer` searches one model size for the models below a cutoff.
    """
    criterion, top_k = problem.scoring.criterion, TopK(top, within, False, space.max_terms)
    top_k.cutoff = cutoff
    layer_criterion = criterion.without_size_penalty()
    layer_problem = problem.with_options(replace(problem.scoring, criterion=layer_criterion))
    incumbents, exact, interrupted = top_k.empty_like(), True, False
    try:
        _find_incumbents(SearchContext(problem, top_k), space, incumbents, deadline)
        candidates, top_k.cutoff = incumbents.candidates, incumbents.cutoff
        initial_size = count_terms(candidates.models[np.argsort(candidates.value)[:1]]).sum()
        layers = sorted(space.iter_layers(), key=lambda layer: abs(layer.max_terms - initial_size))
        for layer in layers:
            size_penalty = float(
                criterion.compute_size_penalty(problem.candidate_term_count, layer.max_terms)
            )
            outcome = search_layer(
                layer_problem, layer, top, within, deadline, top_k.cutoff - size_penalty
            )
            _add_outcome(top_k, outcome, size_penalty)
            if not (exact := outcome.exact):
                interrupted = outcome.interrupted
                break
    except KeyboardInterrupt:
        exact, interrupted = False, True
    scored = top_k.candidates
    if not exact:
        smallest = SubsetProblem.score(problem, ModelEnumerator(space).next_batch(1), criterion)
        parts = [scored, incumbents.candidates, smallest]
        scored = ScoredModels.concatenate(parts).drop_duplicates()
        problem.flag_aliased(scored)
    lower_bound = -np.inf
    if not (exact or interrupted or problem.has_long_steps):
        lower_bound = problem.compute_global_lower_bound()
    return SearchOutcome(
        top_k.select_top(scored), exact, interrupted, scored.take(scored.failed), lower_bound
    )
