"""The value of any criterion for one model, and the per-row values that it aggregates."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from akaike.core.fit import FittedModel
from akaike.core.held_out import PointwiseValues, Quantity, Split
from akaike.criteria.bootstrap import compute_mean_optimism, draw_optimism, format_resample_failures
from akaike.criteria.catalogue import LOO
from akaike.criteria.criterion import Criterion, sum_levels
from akaike.criteria.excluded_rows import ExcludedRows, FoldValues
from akaike.criteria.options import ScoringOptions
from akaike.criteria.units import (
    SPLIT_UNITS_REASON,
    aggregate_by_unit,
    compute_fold_mean_se,
    compute_mean_se,
    compute_sum_se,
)
from akaike.models.censoring import compute_event_probability
from akaike.runtime.arrays import ALL, Floats, Ints, RowIndexer
from akaike.runtime.errors import UnavailableError


def require_finite_estimates(fit: FittedModel) -> None:
    """Raise `UnavailableError` for a separated fit, which has no TIC because its scores vanish."""
    if "separation" in fit.flags:
        raise UnavailableError(
            "it is separated, so its scores vanish and say nothing of its optimism"
        )


def _get_scorers(scorers: list[Scorer], criterion: Criterion) -> list[Scorer]:
    return scorers


def build_excluded_rows(scorers: list[Scorer]) -> ExcludedRows:
    return ExcludedRows(partial(_get_scorers, scorers))


class Scorer:
    """A scorer of one fit under one set of options, which caches its refits."""

    #: The number of candidate terms in the table and the number of terms in the model.
    term_counts: tuple[int, int] | None = None

    def __init__(self, fit: FittedModel, scoring: ScoringOptions) -> None:
        self.fit, self.scoring = fit, scoring
        #: Clauses that describe problems which did not make a score undefined.
        self.remarks: list[str] = []
        self._loo_cache: PointwiseValues = {}
        self._fold_cache: dict[Quantity, list[Floats]] = {}

    def with_options(self, scoring: ScoringOptions) -> Self:
        """Return a copy that uses `scoring` and shares the refits. The folds must be the same."""
        other = copy(self)
        other.scoring = scoring
        other.__dict__.pop("excluded_rows", None)
        return other

    @property
    def error_inflation(self) -> float:
        """The factor on the variances of the fit's intervals."""
        return self.fit.selected_fit.get_error_inflation(self.scoring.chat)

    @property
    def se_inflation(self) -> float:
        """The factor on `se` squared and `covariance`: 1 unless the user asked for a c-hat."""
        scoring = self.scoring
        automatic = scoring.chat is None or (
            scoring.is_default_criterion and scoring.chat_estimated
        )
        return 1.0 if automatic else self.error_inflation

    @cached_property
    def excluded_rows(self) -> ExcludedRows:
        return self.scoring.excluded_rows or build_excluded_rows([copy(self)])

    def iter_failed_folds(self, criterion: Criterion) -> Iterator[FoldValues]:
        """Yield the folds that have a non-finite held-out value."""
        sample = self.fit.sample
        try:
            if (splits := self.get_splits(criterion)) is not None:
                folds = zip(splits, map(sum_levels, self._get_fold_values(criterion)), strict=True)
                yield from (fold for fold in folds if not np.isfinite(fold[1]).all())
            elif sample.is_grouped:
                values = sum_levels(self._get_loo_values(criterion))
                units = ((split, values[split.test]) for split in self.fit.build_cluster_splits())
                yield from (unit for unit in units if not np.isfinite(unit[1]).all())
            elif sample.active_row_count > 1:
                values = sum_levels(self._get_loo_values(criterion))
                failed = ~np.isfinite(values) & (sample.get_rows().counts > 0)
                for row in np.flatnonzero(failed)[:, None]:
                    yield Split(row, sample.get_rows().loo_counts[row]), values[row]
        except UnavailableError:
            return

    def compute_loo_optimism(self) -> float:
        """Compute the decrease in log-likelihood under leave-one-out, from the scored rows."""
        fit, scorer = self.fit, self
        if not self.scoring.includes_loo:
            scorer = self.with_options(replace(self.scoring, excluded_rows=None))
        negative_loglik = scorer.compute_value(LOO) / 2
        if np.isnan(negative_loglik):
            return negative_loglik
        counts = scorer.excluded_rows.get_scored_counts(LOO, fit.sample.get_rows())
        mean_log_density = _compute_weighted_mean(fit.compute_in_sample_log_density(), counts)
        return negative_loglik + fit.sample.n * mean_log_density

    def compute_value(self, criterion: Criterion) -> float:
        """Return the value of `criterion`, or NaN if it is undefined for this model."""
        return self.compute_value_with_reason(criterion)[0]

    def compute_value_with_reason(self, criterion: Criterion) -> tuple[float, str]:
        """Return the value of `criterion` and, if it is undefined, a clause with the reason."""
        if not self.fit.is_usable or "undefined" in self.fit.flags:
            return np.nan, self.fit.flags.get("undefined", "")
        try:
            return criterion.evaluate(self), ""
        except UnavailableError as reason:
            return np.nan, str(reason)

    def compute_held_out_value(self, criterion: Criterion) -> float:
        """Compute the value of the cross-validation `criterion`."""
        sample = self.fit.sample
        if sample.n < 2 or (sample.copies_grouped and sample.active_row_count < 2):
            raise UnavailableError("no row is left to fit once one is held out")
        if self.get_splits(criterion) is None:
            counts = self.excluded_rows.get_scored_counts(criterion, sample.get_rows())
            mean = _compute_weighted_mean(self._compute_finite_row_scores(criterion), counts)
        else:
            mean = _compute_weighted_mean(*self._compute_fold_means(criterion))
        return max(criterion.get_scale(sample.n) * mean, self._get_held_out_lower_bound(criterion))

    def compute_trace(self) -> float:
        """Compute the optimism of the log-likelihood as TIC estimates it."""
        return self.fit.sample.get_rows().compute_total(self._influence)

    def compute_bootstrap_optimism(self) -> float:
        if self.fit.sample.imputed_datasets is not None:
            raise UnavailableError("it is not defined for imputed tables. Use aicc, tic or cv")
        mean, remark = self._bootstrap_estimate
        if np.isnan(mean):
            raise UnavailableError(remark)
        return mean

    def compute_apparent_loglik(self) -> float:
        """Return the predictions' log-likelihood, which a penalty keeps below the supremum."""
        fit = self.fit
        if not fit.flags:
            return fit.loglik
        sample = fit.sample.get_rows()
        return sample.compute_total(fit.compute_pointwise(["log_density"])["log_density"])

    def _get_held_out_lower_bound(self, criterion: Criterion) -> float:
        """Return the deviance if a search uses it as a lower bound on `loo` or `cv`, else -inf.

        The bound is guaranteed for maximum-likelihood refits, but not for the regularised refits of
        separated folds.
        """
        fit, sample = self.fit, self.fit.sample
        if (
            criterion.is_loss
            or not fit.is_maximum_likelihood
            or not fit.formulas
            or sample.imputed_datasets
            or not self.scoring.has_uniform_coverage
        ):
            return -np.inf
        if not self.excluded_rows.get_causes(criterion):
            return -2 * fit.loglik
        if self.get_splits(criterion) is not None:
            return -np.inf
        counts = self.excluded_rows.get_scored_counts(criterion, sample.get_rows())
        return -2 * sample.n * _compute_weighted_mean(fit.log_density(), counts)

    @cached_property
    def _influence(self) -> Floats:
        require_finite_estimates(self.fit)
        return self.fit.compute_influence()

    def compute_trace_se(self) -> float:
        """Compute the standard error of the TIC penalty."""
        sample = self.fit.sample.get_rows()
        return compute_sum_se(sample, np.arange(len(sample)), self._influence, sample.counts)

    @cached_property
    def _bootstrap_estimate(self) -> tuple[float, str]:
        """The mean optimism over the resamples, and a clause on those that failed."""
        scoring = self.scoring
        draws = draw_optimism(self.fit, scoring.bootstrap, scoring.seed, scoring.workers)
        mean, failure_count = compute_mean_optimism(draws)
        remark = format_resample_failures(int(failure_count), scoring.bootstrap)
        if failure_count and not np.isnan(mean):
            self.remarks.append(f"{remark}, and eic is the mean over the rest")
        return float(mean), remark

    def get_splits(self, criterion: Criterion) -> list[Split] | None:
        return self.scoring.splits if criterion.uses_folds else None

    def _get_quantity(self, criterion: Criterion) -> Quantity:
        return self.scoring.predicted_quantity if criterion.is_loss else "log_density"

    def _get_missing_quantities(
        self, criterion: Criterion, cached: Iterable[Quantity]
    ) -> list[Quantity]:
        """Return the quantities that one round of refits must compute for all related criteria."""
        related = [other for other in self.scoring.criteria if other.requires is criterion.requires]
        if self.get_splits(criterion) is not None and self.scoring.has_split_units:
            related = [other for other in related if other.is_loss]
        supported = (
            quantity
            for quantity in map(self._get_quantity, related)
            if quantity in self.fit.supported_quantities
        )
        required = [self._get_quantity(criterion), *supported]
        return [quantity for quantity in dict.fromkeys(required) if quantity not in cached]

    def _compute_contributions(
        self, criterion: Criterion, values: Floats, rows: RowIndexer
    ) -> Floats:
        sample = self.fit.sample
        if sample.y is None and criterion.is_loss:
            raise UnavailableError("it has no response to compare with a prediction")
        if self.scoring.horizon is not None and criterion.is_loss:
            y, weights = (column[rows] for column in self.scoring.horizon_outcomes)
            probabilities = compute_event_probability(values)
            return weights * criterion.compute_losses(y, probabilities, self.scoring.loss)
        y = sample.get_rows().get_observed(rows) if criterion.is_loss else values
        return criterion.compute_losses(y, values, self.scoring.loss)

    def compute_held_out_row_scores(self, criterion: Criterion) -> Floats:
        """Return each row's held-out -2 log f or loss."""
        fit = self.fit
        if (splits := self.get_splits(criterion)) is not None:
            totals, test_counts = np.zeros((2, len(fit.sample)))
            for split, values in zip(splits, self._compute_fold_scores(criterion), strict=True):
                counts = self.excluded_rows.get_test_counts(criterion, split)
                totals[split.test] += counts * np.where(counts > 0, values, 0.0)
                test_counts[split.test] += counts
            return np.asarray(totals / np.where(test_counts > 0, test_counts, np.nan))
        values = self._compute_contributions(criterion, self._get_loo_values(criterion), ALL)
        values[list(self.excluded_rows.get_causes(criterion))] = np.nan
        return values

    def get_held_out_values(self, criterion: Criterion) -> tuple[Ints, Floats, Floats]:
        """Return the row index, the mean or log-density, and the count of each held-out prediction.

        A log-density belongs to an entire unit, which is identified by its first row.
        """
        sample = self.fit.sample
        if (splits := self.get_splits(criterion)) is None:
            values = self._get_loo_values(criterion)
            counts = self.excluded_rows.get_scored_counts(criterion, sample.get_rows())
            folds = [(np.arange(len(values)), values, counts)]
        else:
            pairs = zip(splits, self._get_fold_values(criterion), strict=True)
            folds = [
                (split.test, fold_values, self.excluded_rows.get_test_counts(criterion, split))
                for split, fold_values in pairs
            ]
        if not criterion.is_loss:
            folds = [aggregate_by_unit(sample.get_rows(), *fold) for fold in folds]
        rows, values, counts = map(np.concatenate, zip(*folds, strict=True))
        return rows[counts > 0], values[counts > 0], counts[counts > 0]

    def _get_loo_values(self, criterion: Criterion) -> Floats:
        fit, quantity = self.fit, self._get_quantity(criterion)
        if quantity not in self._loo_cache:
            use_generic = fit.sample.copies_grouped and not fit.loo_groups_copies
            fit_type = FittedModel if use_generic else type(fit)
            quantities = self._get_missing_quantities(criterion, self._loo_cache)
            self._loo_cache |= fit_type.compute_leave_one_out(fit, quantities, self.scoring.workers)
        return self._loo_cache[quantity]

    def _check_finite(self, values: Floats, rows: Ints) -> None:
        if not np.isfinite(values).all():
            first_invalid = int(np.argmin(np.isfinite(values)))
            name = self.fit.sample.get_rows().get_row_name(int(rows[first_invalid]))
            if np.isinf(values[first_invalid]):
                raise UnavailableError(f"without {name}, the model's score on that row is infinite")
            raise UnavailableError(
                f"{name} cannot be predicted once it is held out "
                "(a level that only it has, a leverage of 1, a refit that fails, "
                "or a mean that the response's transformation cannot be undone for)"
            )

    def _compute_finite_row_scores(self, criterion: Criterion) -> Floats:
        values = criterion.compute_row_scores(self)
        counts = self.excluded_rows.get_scored_counts(criterion, self.fit.sample.get_rows())
        rows = np.flatnonzero(counts)
        self._check_finite(values[rows], rows)
        return values

    def _get_fold_values(self, criterion: Criterion) -> list[Floats]:
        splits, quantity = self.scoring.splits, self._get_quantity(criterion)
        assert splits is not None
        if quantity == "log_density" and self.scoring.has_split_units:
            raise UnavailableError(SPLIT_UNITS_REASON)
        if quantity not in self._fold_cache:
            quantities = self._get_missing_quantities(criterion, self._fold_cache)
            fold_results = self.fit.compute_held_out(splits, quantities, self.scoring.workers)
            self._fold_cache |= {name: [fold[name] for fold in fold_results] for name in quantities}
        return self._fold_cache[quantity]

    def _compute_fold_scores(self, criterion: Criterion) -> list[Floats]:
        pairs = zip(self._get_fold_values(criterion), self.scoring.splits or (), strict=True)
        return [
            self._compute_contributions(criterion, values, split.test) for values, split in pairs
        ]

    def _compute_fold_means(self, criterion: Criterion) -> tuple[Floats, Floats]:
        """Return each fold's mean over its scored rows, and the number of those rows."""
        means, sizes = [], []
        fold_scores = self._compute_fold_scores(criterion)
        for split, values in zip(self.scoring.splits or (), fold_scores, strict=True):
            counts = self.excluded_rows.get_test_counts(criterion, split)
            self._check_finite(values[counts > 0], split.test[counts > 0])
            means.append(_compute_weighted_mean(values, counts) if counts.any() else np.nan)
            sizes.append(counts.sum())
        return np.array(means), np.array(sizes)

    def compute_delta_se(self, best: Scorer, criterion: Criterion) -> float:
        """Compute the standard error of the difference from `best`, or raise `UnavailableError`."""
        sample, scale = self.fit.sample, criterion.get_scale(self.fit.sample.n)
        if (splits := self.get_splits(criterion)) is not None:
            means, sizes = self._compute_fold_means(criterion)
            differences = means - best._compute_fold_means(criterion)[0]
            used = np.flatnonzero(sizes)
            used_splits = [splits[i] for i in used]
            return scale * compute_fold_mean_se(differences[used], used_splits, sample.n)
        row_scores = criterion.compute_row_scores(self)
        best_scores = criterion.compute_row_scores(best)
        counts = self.excluded_rows.get_scored_counts(criterion, sample.get_rows())
        used = np.flatnonzero(counts > 0)
        compute_se = compute_mean_se if criterion.is_loss else compute_sum_se
        selection = used if len(used) < len(counts) else slice(None)  # A slice avoids a copy.
        differences = row_scores[selection] - best_scores[selection]
        return compute_se(sample.get_rows(), used, differences, counts[selection])


def _compute_weighted_mean(values: Floats, counts: Floats) -> float:
    """Compute the mean of `values` weighted by `counts`, ignoring rows with a zero count."""
    return float(np.einsum("i,i", counts, np.where(counts > 0, values, 0.0)) / counts.sum())
