"""Restart each model whose likelihood is below that of a nested model, from the nested fit."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from akaike.core.fit import FittedModel
from akaike.core.nesting import LOGLIK_TOLERANCE, FittedPoint
from akaike.criteria.catalogue import AIC
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.search.enumeration import ModelEnumerator
from akaike.search.maxima import MAX_RECORDED_MODELS
from akaike.search.problem import SubsetProblem
from akaike.search.space import ModelSpace, from_membership, to_membership, unpack_models
from akaike.search.top_k import ScoredModels, SearchOutcome, TopK
from akaike.selection.redundancy import find_redundant_subsets
from akaike.selection.search_limits import SearchLimits


class SearchResult(NamedTuple):
    problem: SubsetProblem
    space: ModelSpace
    outcome: SearchOutcome
    #: The index in the whole formula of each of the problem's terms.
    term_indices: Ints


def restart_candidates(fits: Sequence[FittedModel]) -> list[FittedModel]:
    """Restart `fits`, which share their rows, until none is below a fit nested in it."""
    restarted = list(fits)
    for index in np.argsort([fit.k for fit in fits], kind="stable").tolist():
        if not (fit := restarted[index]).may_miss_maximum:
            continue
        higher = [other for other in restarted if other.loglik > fit.loglik + LOGLIK_TOLERANCE]
        higher.sort(key=lambda other: -other.loglik)
        nested = (other.get_point() for other in higher if other.is_nested_in(fit))
        if (point := next(filter(None, nested), None)) is not None:
            candidate = fit.restart_from(point)
            restarted[index] = candidate if candidate.loglik > fit.loglik else fit
    return restarted


def _get_fitted_models(result: SearchResult) -> ScoredModels:
    """Return all models if the search recorded all their fits, otherwise those listed."""
    problem, space, outcome, _ = result
    scored = outcome.scored
    is_recorded = (
        outcome.exact and not problem.can_prune and space.estimated_size <= MAX_RECORDED_MODELS
    )
    if is_recorded and problem.records_maxima and len(scored.value) != space.size:
        scored = problem.score(ModelEnumerator(space).next_batch(space.estimated_size), AIC)
    return scored.take(np.isfinite(scored.loglik))


def _restart_until_monotone(
    features: Bools, loglik: Floats, restart: Callable[[int, int], None]
) -> None:
    """Restart rows until none is below one whose `features` are a subset of its own.

    `restart(row, nested_row)` updates `loglik` in place.
    """
    sizes = features.sum(axis=1)
    models = from_membership(features, int(sizes.max(initial=0)))
    attempted = np.full(len(loglik), -np.inf)
    while True:
        order = np.argsort(-(loglik + LOGLIK_TOLERANCE * sizes), kind="stable")
        rows = order[find_redundant_subsets(models[order], features.shape[1])]
        previous = loglik.copy()
        for row in rows[np.argsort(sizes[rows], kind="stable")].tolist():
            subsets = np.flatnonzero(~features[:, ~features[row]].any(axis=1))
            nested_row = int(subsets[loglik[subsets].argmax()])
            if loglik[nested_row] > max(loglik[row], attempted[row]) + LOGLIK_TOLERANCE:
                attempted[row] = loglik[nested_row]
                restart(row, nested_row)
        if np.array_equal(loglik, previous, equal_nan=True):
            return


def _merge_rescored(result: SearchResult, models: Ints, limits: SearchLimits) -> SearchOutcome:
    problem, space, outcome, _ = result
    if not len(models):
        return outcome
    problem.flag_aliased(rescored := problem.score(models, problem.scoring.criterion))
    # `drop_duplicates` keeps the first row of each model, which is the rescored one.
    scored = ScoredModels.concatenate([rescored, outcome.scored]).drop_duplicates()
    top_k = TopK(limits.top, limits.within, problem.is_loss, space.max_terms)
    return outcome._replace(scored=top_k.select_top(scored))


def restart_searches(
    results: Sequence[SearchResult], contains: Bools, limits: SearchLimits
) -> list[SearchOutcome]:
    """Return the outcomes after restarting every model that is below a nested one.

    `contains[i, j]` is whether a model of search j is nested in each model of search i that has its
    terms.
    """
    outcomes = [result.outcome for result in results]
    # A search that timed out with one model may not have built its objective.
    has_models = any(outcome.exact or len(outcome.scored.k) > 1 for outcome in outcomes)
    if not has_models or any(outcome.interrupted for outcome in outcomes):
        return outcomes
    if not any(result.problem.may_miss_maximum for result in results):
        return outcomes
    fitted = list(map(_get_fitted_models, results))
    search_indices = np.repeat(np.arange(len(results)), [len(scored.k) for scored in fitted])
    offsets = np.searchsorted(search_indices, np.arange(len(results)))
    term_count = max(result.term_indices.max(initial=0) for result in results) + 1
    features = np.zeros((len(search_indices), term_count), dtype=bool)
    for index, (result, scored) in enumerate(zip(results, fitted, strict=True)):
        cells = np.ix_(search_indices == index, result.term_indices)
        features[cells] = to_membership(scored.models, len(result.space))
    loglik = np.concatenate([scored.loglik for scored in fitted])
    is_restarted = np.zeros(len(loglik), dtype=bool)

    def get_model(row: int) -> tuple[SubsetProblem, list[int]]:
        index = search_indices[row]
        (terms,) = unpack_models(fitted[index].models[[row - offsets[index]]])
        return results[index].problem, sorted(terms)

    def record_restart(row: int, fit: FittedModel, point: FittedPoint) -> None:
        problem, terms = get_model(row)
        problem.set_restart_point(terms, point)
        loglik[row], is_restarted[row] = fit.loglik, True

    @lru_cache(maxsize=256)
    def get_point(row: int, table_loglik: float) -> FittedPoint | None:
        problem, terms = get_model(row)
        point = (fit := problem.fit(terms)).get_point()
        # A batch shares one quadrature rule, which can overstate one model's likelihood.
        if point and problem.may_miss_maximum and fit.loglik < table_loglik - LOGLIK_TOLERANCE:
            record_restart(row, fit.restart_from(point), point)
        return point

    def restart(row: int, nested_row: int) -> None:
        problem, terms = get_model(row)
        if problem.may_miss_maximum and (point := get_point(nested_row, loglik[nested_row])):
            restarted = problem.fit(terms).restart_from(point)
            if restarted.loglik > loglik[row]:
                record_restart(row, restarted, point)

    if len(results) > 1:
        features = np.hstack([features, contains[search_indices]])
    try:
        _restart_until_monotone(features, loglik, restart)
    except KeyboardInterrupt:
        stopped = (outcome._replace(exact=False, interrupted=True) for outcome in outcomes)
        results = [r._replace(outcome=outcome) for r, outcome in zip(results, stopped, strict=True)]
    return [
        _merge_rescored(result, scored.models[is_restarted[search_indices == index]], limits)
        for index, (result, scored) in enumerate(zip(results, fitted, strict=True))
    ]
