"""Approximate a search's average by a few reweighted models with equal predictions.

An average depends on its models only through a few moments, so few models suffice to match them
(Carathéodory's theorem). The moments are the mean and variance of the averaged prediction at some
test points, and the weight of each term. They cover all models that `predict` averages over, listed
or not.
"""

from collections.abc import Callable, Sequence
from threading import Lock
from typing import NamedTuple, cast

import numpy as np
lazy from scipy.optimize import nnls

from akaike.data.table import Table
from akaike.formula.coefficient_aliases import build_alias_map
from akaike.models.regression.base import RegressionFit
from akaike.runtime.arrays import Floats, Ints
from akaike.search.estimates import collect_coefficients
from akaike.search.space import NO_TERM
from akaike.selection.ranking_result import RankingResult
from akaike.serialization.members import BatchMember, get_model_key

_MAX_MODELS = 400
_CANDIDATE_COUNT, _TEST_POINT_COUNT = 2048, 200
# The loss weights of a relative variance error and of an error in a term's weight, relative to an
# error of one standard error in a mean.
_VARIANCE_WEIGHT, _TERM_WEIGHT = 0.01, 0.02
# In standard errors. Selection stops below the first, and ignores `capacity` above the second.
_NEGLIGIBLE_ERROR, _MAX_ERROR = 1e-8, 0.01

#: Maps models to their estimates and variances, by model and test point.
_ModelEvaluator = Callable[[Ints], tuple[Floats, Floats]]


def _select_test_tables(
    ranking: RankingResult, fit: RegressionFit, group_effects: bool
) -> list[Table]:
    """Return tables of evenly spaced fitted rows and the extremes of each design column."""
    sample, matrix = ranking.sample, fit.get_design().matrix
    spaced_rows = np.linspace(0, len(sample) - 1, _TEST_POINT_COUNT).astype(np.intp)
    extreme_rows = np.r_[matrix.argmin(axis=1), matrix.argmax(axis=1)]
    stride = 1 + len(extreme_rows) // _TEST_POINT_COUNT
    rows = np.unique(np.r_[spaced_rows, extreme_rows[::stride]])
    table = sample.table.take(np.arange(len(sample.table))[sample.get_rows().positions][rows])
    if not fit.formula.random:
        return [table]
    predictors = {name for node in fit.formula.iter_nodes() for name in node.iter_columns()}
    groups = {
        name for term in fit.formula.random for node in term.group for name in node.iter_columns()
    }
    column_mask = [name not in groups - predictors for name in table.names]
    return [table.with_frame(table.frame.loc[:, column_mask]), *[table] * group_effects]


def _build_row_evaluator(ranking: RankingResult, tables: Sequence[Table]) -> _ModelEvaluator:
    estimators = list(map(ranking.ensemble.get_estimator().build_mean_estimator, tables))

    def evaluate(models: Ints) -> tuple[Floats, Floats]:
        means, errors, _ = zip(*(estimate(models) for estimate in estimators), strict=True)
        return np.hstack(means), np.hstack(errors) ** 2

    return evaluate


def _build_contrast_evaluator(ranking: RankingResult, fit: RegressionFit) -> _ModelEvaluator:
    """Build an evaluator of the coefficients and random contrasts of them.

    It is used for a model that has no mean or no rows.
    """
    ensemble = ranking.ensemble
    aliases = build_alias_map(ensemble.get_coefficient_name_lists(), ensemble.predictors)
    names = list(dict.fromkeys(aliases.values()))
    errors = collect_coefficients([fit], names, aliases).se[0]
    directions = np.random.default_rng(0).normal(size=(len(names), _TEST_POINT_COUNT))
    scales = np.where(errors > 0, errors, np.inf)
    contrasts = np.c_[np.eye(len(names)), directions] / scales[:, None]

    def evaluate(models: Ints) -> tuple[Floats, Floats]:
        estimates, errors, _ = ensemble.get_estimator().compute_coefficients(models, names, aliases)
        return _zero_non_finite(estimates) @ contrasts, _zero_non_finite(errors**2) @ contrasts**2

    return evaluate


def _zero_non_finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0.0)


class _SampledModel(NamedTuple):
    priority: float
    member: BatchMember
    moments: Floats


class _PrioritySample:
    """A priority sample of the models by weight, independent of their order."""

    def __init__(self) -> None:
        self._candidates: dict[frozenset[int], _SampledModel] = {}
        self._threshold, self._lock = 0.0, Lock()
        self._term_hashes = np.random.default_rng(0).integers(2**31, size=2**15)

    def add_batch(self, models: Ints, weights: Floats, moments: Floats) -> None:
        hashes = np.sum(self._term_hashes[models] * (models != NO_TERM), axis=1) % 2**31
        priorities = weights / (hashes + 1)
        with self._lock:
            for row in np.flatnonzero(priorities > self._threshold).tolist():
                member = BatchMember(models, row)
                candidate = _SampledModel(priorities[row], member, moments[row].copy())
                previous = self._candidates.get(key := get_model_key(models[row]))
                if previous is None or previous.priority <= candidate.priority:
                    self._candidates[key] = candidate
            if len(self._candidates) > 2 * _CANDIDATE_COUNT:
                self._threshold = self.get_candidates()[-1].priority
                items = self._candidates.items()
                self._candidates = {k: v for k, v in items if v.priority >= self._threshold}

    def get_candidates(self) -> list[_SampledModel]:
        ordered = sorted(self._candidates.values(), key=lambda candidate: -candidate.priority)
        return ordered[:_CANDIDATE_COUNT]


class EnsembleReduction:
    """The moments of a sample of a search's models, as deviations from those of its average."""

    def __init__(self, ranking: RankingResult, group_effects: bool) -> None:
        ensemble, full_fit = ranking.ensemble, ranking.ensemble.get_full_fit()
        reference_fit = full_fit if full_fit and full_fit.is_usable else ranking.get_fit(0)
        fit = cast(RegressionFit, reference_fit.explicit_fit)
        if fit.measure == "partial" or not len(ranking.sample.table):
            evaluate = _build_contrast_evaluator(ranking, fit)
        else:
            tables = _select_test_tables(ranking, fit, group_effects)
            evaluate = _build_row_evaluator(ranking, tables)
        origin, sample = evaluate(ranking.scored.models[:1])[0], _PrioritySample()

        @np.errstate(all="ignore")
        def sum_moments(models: Ints, weights: Floats) -> Floats:
            estimates, variances = evaluate(models)
            shifts = _zero_non_finite(estimates - origin)
            undefined = ~np.isfinite(estimates + variances).all(axis=1)
            squares = shifts**2 + _zero_non_finite(variances)
            moments = np.c_[shifts, squares, ensemble.get_term_mask(models), undefined]
            sample.add_batch(models, weights, moments)
            return np.append(weights @ moments, weights.sum())

        sums = ensemble.compute_sums(sum_moments, origin.size, include_negligible=False)
        totals = np.sum(sums, axis=0)
        candidates, expected = sample.get_candidates(), totals[:-1] / totals[-1]
        deviations = np.array([candidate.moments for candidate in candidates]) - expected
        boundaries = [origin.size, 2 * origin.size]
        mean, square, _ = np.split(expected, boundaries)
        shifts, squares, terms = np.split(deviations, boundaries, axis=1)
        variance = np.where(square > mean**2, square - mean**2, np.inf)
        self._members = [candidate.member for candidate in candidates]
        self._mean_errors = (shifts / np.sqrt(variance)).T
        variance_errors = (squares - 2 * mean * shifts) / variance
        self._errors = np.vstack(
            [self._mean_errors, _VARIANCE_WEIGHT * variance_errors.T, _TERM_WEIGHT * terms.T]
        )

    def select_members(self, capacity: int) -> tuple[list[BatchMember], Floats, bool]:
        """Choose models greedily, with weights by non-negative least squares.

        Return the models in descending order of weight, their weights, and whether every mean is
        within `_MAX_ERROR`. Their number exceeds `capacity` only if that accuracy requires it.
        """
        # With a row for the total, the solution is proportional to that on the simplex.
        matrix = np.vstack([self._errors, np.ones(len(self._members))])
        target, norms = np.arange(len(matrix)) == len(matrix) - 1, np.sum(matrix**2, axis=0)
        active, previous_loss = np.array([norms.argmin()]), np.inf
        while True:
            basis, triangle = np.linalg.qr(matrix[:, active])
            weights = nnls(triangle, basis[-1], maxiter=50 * len(active))[0]
            residual = target - matrix[:, active] @ weights
            active, weights = active[weights > 0], weights[weights > 0] / weights.sum()
            error = float(abs(self._mean_errors[:, active] @ weights).max(initial=0))
            max_count = _MAX_MODELS if error > _MAX_ERROR else min(capacity, _MAX_MODELS)
            free_slots = max_count - len(active)
            loss = np.linalg.norm(residual)
            if free_slots <= 0 or not _NEGLIGIBLE_ERROR < loss < previous_loss * (1 - 1e-4):
                break
            unexplained = norms - np.sum((basis.T @ matrix) ** 2, axis=0)
            gains = residual @ matrix / np.sqrt(np.maximum(unexplained, 1e-12 * norms))
            gains[active] = -np.inf
            entering = np.argsort(-gains, kind="stable")[: min(free_slots, 1 + len(active) // 4)]
            active, previous_loss = np.union1d(active, entering), loss
        order = np.argsort(-weights, kind="stable")
        members = [self._members[index] for index in active[order]]
        return members, weights[order], error <= _MAX_ERROR
