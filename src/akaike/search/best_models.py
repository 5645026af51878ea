"""Find the best model under several penalties from one enumeration of a small space."""

from collections.abc import Sequence
from functools import lru_cache
from typing import cast

import numpy as np

from akaike.criteria.catalogue import AIC
from akaike.criteria.criterion import Criterion
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.search.enumeration import ModelEnumerator
from akaike.search.problem import SubsetProblem
from akaike.search.regression import RegressionProblem
from akaike.search.space import ModelSpace, count_terms, to_membership
from akaike.search.top_k import compute_rank_order

# Above these limits, one search per penalty is faster, unless it would also fit every model.
_MAX_MODELS, _MAX_SECONDS = 4096, 0.005
# The largest amount by which a fit may stop below its maximum.
_FIT_TOLERANCE = 1e-4


@lru_cache(maxsize=16)
def _enumerate_space(space: ModelSpace, hint: tuple[int, ...]) -> tuple[Ints, Bools, Bools]:
    """Return the models, the mask of those fitted first as bounds, and a containment matrix.

    The matrix indicates which models each bounding model contains.
    """
    models = ModelEnumerator(space).next_batch(space.size_upper_bound)
    included, sizes = to_membership(models, len(space)), count_terms(models)
    is_bounding = sizes >= sizes.max() - 1
    is_bounding &= np.cumsum(is_bounding) <= len(space) + 1
    is_bounding |= (included == np.isin(np.arange(len(space)), hint)).all(axis=1)
    return models, is_bounding, ~(~included[is_bounding] @ included.T)


def can_share_enumeration(
    problem: SubsetProblem, space: ModelSpace, criteria: Sequence[Criterion]
) -> bool:
    if not (problem.is_closed_form and all(c.is_penalised for c in criteria)):
        return False
    if any(c.has_size_penalty for c in criteria):
        return False
    if not 0 < (size := space.size_upper_bound) <= _MAX_MODELS or space.size == 0:
        return False
    return size * problem.estimate_seconds_per_bound() <= _MAX_SECONDS or not problem.can_prune


def find_best_models(
    problem: SubsetProblem, space: ModelSpace, criteria: Sequence[Criterion], hint: Ints
) -> list[Ints | None]:
    """Return the best model for each of `criteria`, or None where no model has a score.

    Requires `can_share_enumeration`.
    """
    models, is_bounding, contains = _enumerate_space(space, tuple(hint.tolist()))
    loglik, k = np.full((2, len(models)), np.nan)

    def compute_criteria(loglik: Floats, k: Floats) -> Floats:
        n, chat = problem.sample.effective_n, problem.scoring.chat
        return np.array(
            [criterion.compute_from_loglik(loglik, k, n, chat) for criterion in criteria]
        )

    def fit_rows(rows: Bools) -> Bools:
        """Fit the models in `rows` and return which have regular maxima."""
        scored = problem.score(models[rows], AIC)
        loglik[rows], k[rows] = np.where(np.isnan(scored.value), np.nan, scored.loglik), scored.k
        return np.asarray((scored.flags == 0) & ~np.isnan(scored.value))

    pending = np.ones(len(models), dtype=bool)
    if problem.is_bounded and problem.can_prune and not problem.is_least_squares:
        # A model's likelihood cannot exceed that of a model that contains it.
        is_regular = fit_rows(is_bounding)
        parent_logliks = np.where(
            contains[is_regular], loglik[is_bounding][is_regular, None], np.inf
        )
        max_loglik = parent_logliks.min(axis=0, initial=np.inf) + _FIT_TOLERANCE
        ranks = cast(RegressionProblem, problem).compute_ranks(models)
        lower_bounds = compute_criteria(
            np.where(is_bounding, loglik, max_loglik), np.where(is_bounding, k, ranks)
        )
        best = np.fmin.reduce(lower_bounds[:, is_bounding], axis=1, initial=np.inf, keepdims=True)
        pending = ~is_bounding & (lower_bounds <= best).any(axis=0)
    if pending.any():
        fit_rows(pending)
    return [
        _select_best(models, criterion_values, k)
        for criterion_values in compute_criteria(loglik, k)
    ]


def _select_best(models: Ints, values: Floats, k: Floats) -> Ints | None:
    near_best = np.flatnonzero(values <= np.fmin.reduce(values) + _FIT_TOLERANCE)
    if len(near_best) > 1:
        order, _ = compute_rank_order(values[near_best], k[near_best], models[near_best], False)
        near_best = near_best[order]
    return models[near_best[0]] if len(near_best) else None
