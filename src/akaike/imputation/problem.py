"""Subset search over imputed datasets, pruned by bounds from the stacked data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from akaike.core.held_out import Split
from akaike.core.nesting import FittedPoint
from akaike.core.sample import Sample
from akaike.criteria.catalogue import AIC
from akaike.criteria.criterion import Criterion, Statistic
from akaike.criteria.excluded_rows import ExcludedRows
from akaike.criteria.options import ScoringOptions
from akaike.formula.layouts import PartLayouts
from akaike.imputation.estimates import PooledEstimator
from akaike.imputation.penalty import compute_least_squares_penalties, compute_likelihood_penalties
from akaike.imputation.pooled import PooledFit
from akaike.imputation.stack import ResponseStack
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.parallel import split_into_blocks
from akaike.search.estimates import FitEstimator
from akaike.search.problem import SubsetProblem
from akaike.search.regression import RegressionProblem
from akaike.search.space import NO_TERM, unpack_models
from akaike.search.top_k import ScoredModels, encode_flags
lazy from akaike.search.likelihood import LikelihoodProblem
lazy from akaike.search.linear import LinearProblem

_MAX_CACHED_MODELS = 100_000
_MAX_CACHED_VALUES, _BATCH_VALUES = 2**25, 2**18


@dataclass
class _SharedCache:
    """Values that do not depend on the scoring options, which copies of a problem share."""

    dataset_problems: list[RegressionProblem] | None = None
    #: The R factor of each dataset, for least squares.
    dataset_roots: Floats | None = None
    #: The stacked problem of each fold, by its training counts.
    fold_problems: dict[bytes, RegressionProblem] = field(default_factory=dict)


class PooledProblem(SubsetProblem):
    sample: Sample

    def __init__(
        self, stack: ResponseStack, stacked: RegressionProblem, layouts: PartLayouts
    ) -> None:
        super().__init__()
        self.stack, self.stacked, self._layouts = stack, stacked, layouts
        self.formula = stacked.formula
        self.prerequisites = stacked.prerequisites
        self.scoring = stacked.scoring
        self.sample = stack.representative_response.sample
        self.can_prune, self.proves_optimality = stacked.can_prune, stacked.proves_optimality
        self._cache = _SharedCache()
        #: By model: the log-likelihood, k, the flags and the missing-information penalty.
        self._statistics_cache: dict[bytes, Floats] = {}

    def get_term_width(self, term: int) -> float:
        return self.stacked.get_term_width(term)

    def prepare(self) -> None:
        self.stacked.prepare()

    @property
    def has_long_steps(self) -> bool:
        return self.stacked.has_long_steps

    @property
    def may_miss_maximum(self) -> bool:  # type: ignore[override]
        return self.stacked.may_miss_maximum

    @property
    def records_maxima(self) -> bool:  # type: ignore[override]
        return self.stacked.records_maxima

    def estimate_seconds_per_bound(self) -> float:
        return self.stacked.estimate_seconds_per_bound()

    def get_max_scorable_terms(self) -> int | None:
        return self.stacked.get_max_scorable_terms()

    def flag_aliased(self, scored: ScoredModels) -> None:
        self.stacked.flag_aliased(scored)

    def may_be_overdispersed(self, model: Ints) -> bool:
        return self.stacked.can_show_overdispersion

    def _bind_scoring(self, problem: RegressionProblem) -> RegressionProblem:
        scoring = replace(
            self.scoring, sample=problem.sample, excluded_rows=ExcludedRows(), chat_estimated=True
        )
        return problem.with_options(scoring)

    def with_options(self, scoring: ScoringOptions) -> Self:
        clone = super().with_options(scoring)
        clone.stacked = clone._bind_scoring(self.stacked)
        return clone

    @property
    def dataset_problems(self) -> list[RegressionProblem]:
        """The same search problem for each individual dataset."""
        if self._cache.dataset_problems is None:
            stack, stacked = self.stack, self.stacked
            self._cache.dataset_problems = [
                type(stacked)(
                    frame,
                    stack.get_response(m),
                    stack.get_dataset_design(stacked.design, m),
                    stacked.scoring,
                )
                for m, frame in enumerate(stack.data.frames)
            ]
        return self._cache.dataset_problems

    def fit(self, terms: Sequence[int]) -> PooledFit:
        formula = self.formula.build_submodel(terms)
        layouts = self.stack.build_layouts(formula, separable=False)
        fit = PooledFit(formula.text, self.stack, layouts, self.scoring.workers)
        return self.stacked.restore_maximum(fit, terms)

    def set_restart_point(self, terms: Sequence[int], point: FittedPoint) -> None:
        self.stacked.set_restart_point(terms, point)
        self._statistics_cache.clear()

    def _with_stack(self, stack: ResponseStack, nested: bool) -> Self:
        scoring = replace(self.scoring, nested=nested or self.scoring.nested).unbind_sample()
        problem = type(self)(stack, self._build_stacked_problem(stack), self._layouts)
        return problem.with_options(scoring)

    def _build_stacked_problem(self, stack: ResponseStack) -> RegressionProblem:
        design = stack.build_design(self._layouts, self.scoring.workers)
        stacked = type(self.stacked)(
            stack.data.stacked_frame, stack.stacked_response, design, self.stacked.scoring
        )
        stacked.can_prune, stacked.proves_optimality = self.can_prune, self.proves_optimality
        return stacked

    def with_frequencies(self, counts: Floats, copies_grouped: bool = False) -> Self:
        return self._with_stack(self.stack.with_frequencies(counts, copies_grouped), True)

    def with_response(self, y: Floats) -> Self:
        return self._with_stack(self.stack.with_response(y), False)

    def get_relaxation(self) -> tuple[SubsetProblem, float]:
        return self.stacked if self.is_bounded else self, 1.0

    @property
    def is_bounded(self) -> bool:
        """Whether the stacked problem bounds the criterion.

        It does not bound a held-out score, because held-out rows are imputed again.
        """
        return (
            self.scoring.criterion.requires in (Statistic.LOGLIK, Statistic.RSS, Statistic.TRACE)
            and self.stacked.is_bounded
        )

    def estimate_seconds_per_model(self) -> float:
        fit_seconds, dataset_count = self.stacked.estimate_seconds_per_bound(), len(self.stack.data)
        if self._can_batch_folds(self.scoring.criterion):
            return fit_seconds * 4 * dataset_count * len(self.scoring.splits or [])
        if not self.scoring.criterion.is_penalised:
            return super().estimate_seconds_per_model()
        return fit_seconds * (dataset_count * 4 if self.stacked.is_least_squares else 3)

    def _fit_batch(self, models: Ints) -> tuple[ScoredModels, Floats]:
        """Return the stacked fits and their missing-information penalties.

        The penalty is NaN for a model that must be fitted individually.
        """
        stacked = self.stacked
        penalties, dataset_count = np.full(len(models), np.nan), len(self.stack.data)
        if not stacked.is_least_squares:
            stacked = cast(LikelihoodProblem, stacked)
            scored, column_masks, coefs, is_regular = stacked.compute_maxima(models)
            penalties[is_regular] = compute_likelihood_penalties(
                stacked.objective, column_masks[is_regular], coefs[is_regular], dataset_count
            )
            return scored, penalties
        stacked = cast(LinearProblem, stacked)
        column_masks = np.zeros((len(models), len(stacked.layout)), dtype=bool)
        scored = stacked.score(models, AIC)
        stacked.qr.fit(models, column_masks)
        if self._cache.dataset_roots is None:
            dataset_rows = [self.stack.data.get_dataset_rows(m) for m in range(dataset_count)]
            self._cache.dataset_roots = stacked.compute_r_factors(dataset_rows, dataset_count)
        is_regular, roots = scored.flags == 0, self._cache.dataset_roots
        penalties[is_regular] = compute_least_squares_penalties(
            stacked.qr.root, roots, column_masks[is_regular], self.sample.n
        )
        return scored, penalties

    def _compute_statistics(self, models: Ints) -> Floats:
        scored, penalties = self._fit_batch(models)
        for row in np.flatnonzero(np.isnan(penalties)):
            fit = self.fit(unpack_models(models[row : row + 1])[0])
            scored.loglik[row], scored.k[row] = fit.loglik, fit.k
            scored.flags[row], penalties[row] = encode_flags(fit.flags), fit.missing_data_penalty
        return np.column_stack([scored.loglik, scored.k, scored.flags, penalties])

    def _get_statistics(self, models: Ints) -> Floats:
        """Return `_compute_statistics(models)`, cached for reuse by the other criteria."""
        keys = [bytes(row[row != NO_TERM]) for row in np.sort(models, axis=1)]
        uncached_rows = [row for row, key in enumerate(keys) if key not in self._statistics_cache]
        statistics = self._compute_statistics(models[uncached_rows]) if uncached_rows else ()
        computed = dict(zip((keys[row] for row in uncached_rows), statistics, strict=True))
        if len(self._statistics_cache) < _MAX_CACHED_MODELS:
            self._statistics_cache |= computed
        rows = [computed.get(key, self._statistics_cache.get(key)) for key in keys]
        return np.array(rows).reshape(-1, 4)

    def score(self, models: Ints, criterion: Criterion) -> ScoredModels:
        if self._can_batch_folds(criterion):
            return self._cross_validate(models, criterion)
        if not criterion.is_penalised:
            return super().score(models, criterion)
        loglik, k, flags, penalties = self._get_statistics(models).T.copy()
        penalties /= criterion.get_inflation(self.scoring.chat)
        value = self.compute_penalised_criterion(criterion, models, loglik, k + penalties)
        return ScoredModels(models, value, loglik, k, flags.astype(np.int16))

    def _can_batch_folds(self, criterion: Criterion) -> bool:
        """Return whether folds can be batched, which needs independent rows and a plain mean."""
        sample, stack = self.sample, self.stack
        has_independent_rows = not (sample.is_grouped or sample.levels or sample.is_censored)
        has_plain_mean = (
            has_independent_rows
            and stack.has_shared_response
            and stack.representative_response.transform is None
        )
        return has_plain_mean and criterion.uses_folds and self.scoring.splits is not None

    def _get_fold_problem(self, split: Split) -> RegressionProblem:
        """Return the stacked problem on the training set of `split`.

        It is cached if the designs of all folds have fewer than `_MAX_CACHED_VALUES` values.
        """
        train_counts = split.get_training_counts(self.sample.counts)
        if (fold := self._cache.fold_problems.get(key := train_counts.tobytes())) is None:
            fold = self._build_stacked_problem(self.stack.with_frequencies(train_counts))
            if fold.design.matrix.size * len(self.scoring.splits or []) < _MAX_CACHED_VALUES:
                self._cache.fold_problems[key] = fold
        return fold

    def _compute_fold_losses(
        self, fold: Any, models: Ints, rows: Ints, criterion: Criterion
    ) -> Floats:
        """Return the held-out losses by model and row; NaN for unreliable fits."""
        data, response = self.stack.data, fold.response
        stacked_rows = data.to_stacked_rows(rows)
        etas, is_reliable = fold.compute_row_etas(models, stacked_rows)
        shape = (len(models), len(data), len(rows))
        with np.errstate(all="ignore"):
            if not criterion.is_loss:
                log_densities = response.log_density(etas, stacked_rows).reshape(shape)
                values = data.pool_log_densities(log_densities, axis=1)
            else:
                means = response.family.mean(response.precision[stacked_rows], *etas)
                values = np.reshape(means, shape).mean(axis=1)
        y = np.tile(response.values[rows], len(models))
        row_losses = criterion.compute_losses(y, values.ravel(), self.scoring.loss)
        return np.where(is_reliable[:, None], row_losses.reshape(values.shape), np.nan)

    def _cross_validate(self, models: Ints, criterion: Criterion) -> ScoredModels:
        scored, total, test_count = self.score(models, AIC), np.zeros(len(models)), 0.0
        for split in self.scoring.splits or []:
            counts = self.excluded_rows.get_test_counts(criterion, split)
            fold = self._get_fold_problem(split)
            rows, counts = split.test[counts > 0], counts[counts > 0]
            batch_size = _BATCH_VALUES // max(len(rows) * len(self.stack.data), 1)
            for batch in split_into_blocks(len(models), batch_size) if len(rows) else ():
                losses = self._compute_fold_losses(fold, models[batch], rows, criterion)
                total[batch] += losses @ counts
            test_count += counts.sum()
        scored.value[:] = total / test_count * criterion.get_scale(self.sample.n)
        if (needs_refit := ~np.isfinite(total) | np.isnan(scored.loglik)).any():
            scored.put(needs_refit, SubsetProblem.score(self, models[needs_refit], criterion))
        return scored

    def get_coefficient_names(self) -> list[str]:
        if self.stacked.layout.is_regular:
            return self.stacked.get_coefficient_names()
        return super().get_coefficient_names()

    def get_estimator(self) -> FitEstimator:
        return PooledEstimator(self, self.dataset_problems)
