"""Score linear sub-models in batches from one triangular factor."""

from copy import copy
from functools import cached_property, partial
from itertools import permutations

import numpy as np

from akaike.criteria.bootstrap import draw_resample
from akaike.criteria.catalogue import compute_gcv
from akaike.criteria.criterion import Criterion, RowLoss, Statistic
from akaike.criteria.options import ScoringOptions
from akaike.criteria.scorer import Scorer
from akaike.formula.design import Design, DesignLayout
from akaike.models.regression.batch import LinearBatch, RegressionBatch, get_padded_indices
from akaike.models.regression.least_squares import (
    compute_centred_target,
    compute_normal_loglik,
    compute_training_roots,
)
from akaike.models.regression.linear import MIN_LOO_REMAINDER
from akaike.models.regression.solution import get_saturating_rank
from akaike.numerics.qr import compute_r_factor
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.parallel import SERIAL, split_into_blocks
from akaike.search.estimates import Estimates
from akaike.search.incremental_qr import EXTRA_ROW_BLOCK_SIZE, IncrementalQR
from akaike.search.kernels import row_sums
from akaike.search.kernels.gram_schmidt import (
    FIRST_SUM,
    MIN_PIVOT,
    RANK,
    RESULT_COLUMN_COUNT,
    RSS,
    SECOND_SUM,
)
from akaike.search.regression import RegressionProblem
from akaike.search.space import UNDEFINED, pack_models
from akaike.search.top_k import ScoredModels, encode_flags

_LEAVE_ONE_OUT_TASKS = {
    RowLoss.DEVIANCE: row_sums.LOO,
    RowLoss.SQUARED: row_sums.LOO_MSE,
    RowLoss.ABSOLUTE: row_sums.LOO_MAE,
}
# The power of a row's precision that converts its weighted loss to an unweighted one.
_PRECISION_POWERS = {RowLoss.DEVIANCE: 0.0, RowLoss.SQUARED: 1.0, RowLoss.ABSOLUTE: 0.5}
# 1 / (1 - h) exceeds this only if the leverage h is 1 up to rounding.
_MAX_LEVERAGE_INFLATION = 1e11
# A Gram matrix is precise enough if each column retains this fraction of its norm after projecting
# out the others.
_MIN_GRAM_PIVOT = 1e-4
_SATURATED_FLAG, _PERFECT_FIT_FLAG = encode_flags(["undefined"]), encode_flags(["perfect_fit"])


class LinearProblem(RegressionProblem):
    design: Design
    layout: DesignLayout
    is_least_squares, batch_type = True, LinearBatch

    @property
    def has_fast_summation(self) -> bool:
        return self.is_closed_form and len(self.layout) < 100

    @cached_property
    def _working_response(self) -> Floats:
        return compute_centred_target(self.response.get_rows(), self.design)[0]

    @cached_property
    def _response_shift(self) -> float:
        return compute_centred_target(self.response.get_rows(), self.design)[1]

    def get_reference_scorers(self, scoring: ScoringOptions, criterion: Criterion) -> list[Scorer]:
        """Return no scorers if the shared factors show that the full model can score every row."""
        # `self.scoring` may not be bound to the sample, so it cannot provide the folds.
        probe = copy(self)
        probe.scoring = scoring
        if probe._has_compiled_path(criterion) and len(self.layout) < min(100, self.sample.n - 1):
            terms = range(len(self.formula.terms))
            if np.isfinite(probe.score(pack_models([terms], len(terms)), criterion).value[0]):
                return []
        return super().get_reference_scorers(scoring, criterion)

    def _compute_r_factor(self) -> Floats:
        return compute_r_factor(
            self.design.matrix,
            self.response.get_rows().weights,
            self.scoring.workers,
            self._working_response,
        )

    def compute_r_factors(self, row_sets: list[Ints], scale: float) -> Floats:
        """Compute the triangular factor of each of `row_sets`, with `scale` times the weights."""
        weights, width = scale * self.response.get_rows().weights, len(self.layout) + 1
        roots = np.zeros((len(row_sets), width, width))
        for root, rows in zip(roots, row_sets, strict=True):
            subset_root = compute_r_factor(
                self.design.matrix, weights[rows], SERIAL, self._working_response, rows
            )
            root[: len(subset_root)] = subset_root
        return roots

    def _compute_loglik(self, rss: Floats) -> Floats:
        floored = np.maximum(rss, self.response.deviance_floor)
        return compute_normal_loglik(floored, self.sample.n, self.response.total_log_constant)

    def compute_thresholds(self) -> Floats:
        rank, n, criterion = np.arange(len(self.layout) + 1), self.sample.n, self.scoring.criterion
        slope = np.ones(len(rank))
        if criterion.requires is Statistic.RSS:
            slope = 1 / compute_gcv(n, rank, n)
        elif self.is_closed_form:
            slope = np.maximum(np.exp(-criterion.compute_penalty(rank + 1, n) / n), 1e-200)
        if self.is_closed_form:
            slope[rank >= get_saturating_rank(self.sample)] = np.nan
        return np.where(np.isnan(slope), [[1.0], [np.inf]], [slope, np.zeros(len(rank))])

    def to_tree_key(self, value: Floats) -> Floats:
        n = self.sample.n
        with np.errstate(over="ignore"):
            if self.is_loss:
                key = n * value + (0 if self.is_closed_form else self.response.deviance_floor)
            else:
                unit_rss_loglik = compute_normal_loglik(1.0, n, self.response.total_log_constant)
                key = np.exp((value + 2 * unit_rss_loglik) / n)
        return np.where(value < UNDEFINED, key, value)

    def _zero_saturated_rss(self, rss: Floats, rank: Floats) -> Floats:
        """Set `rss` to zero where `rank` reaches the row count, regardless of rounding error."""
        return rss * (rank < self.sample.active_row_count)

    def _score_from_rss(
        self, models: Ints, rss: Floats, rank: Floats, criterion: Criterion
    ) -> ScoredModels:
        min_rss, rss = self.response.deviance_floor, self._zero_saturated_rss(rss, rank)
        scored = self._build_scored_models(models, self._compute_loglik(rss), rank, criterion)
        scored.flags[rss <= min_rss] = _PERFECT_FIT_FLAG
        if criterion.requires is Statistic.RSS and self.response.transform is None:
            scored.value[:] = compute_gcv(np.maximum(rss, min_rss), rank, self.sample.n)
        saturated = rank >= get_saturating_rank(self.sample)
        scored.value[saturated] = scored.loglik[saturated] = np.nan
        scored.flags[saturated] = _SATURATED_FLAG
        return scored

    def score_tree_results(self, models: Ints, results: Floats) -> ScoredModels:
        return self._score_from_rss(
            models, results[:, RSS], results[:, RANK], self.scoring.criterion
        )

    def compute_lower_bounds(self, models: Ints) -> Floats | None:
        if self.is_closed_form or not self.is_bounded:
            return None
        return self.to_lower_bounds(self.qr.fit(models))

    def to_lower_bounds(self, results: Floats) -> Floats:
        rss = self._zero_saturated_rss(results[:, RSS], results[:, RANK])
        if self.is_loss:
            return (rss - self.response.deviance_floor) / self.sample.n
        return -2 * self._compute_loglik(rss)

    def _has_compiled_path(self, criterion: Criterion) -> bool:
        if criterion.is_closed_form:
            return True
        if criterion.requires is Statistic.FIT or criterion.row_loss is RowLoss.CUSTOM:
            return False
        if criterion.is_loss and self.response.transform is not None:
            return False
        if not self.sample.is_grouped:
            return True
        # The kernels treat rows as independent, which only a loss over folds does not require.
        return criterion.is_loss and self.scoring.resolve_criterion(criterion).uses_folds

    def estimate_seconds_per_model(self) -> float:
        if not self._has_compiled_path(self.scoring.criterion):
            return super().estimate_seconds_per_model()
        if self.scoring.criterion.requires is Statistic.BOOTSTRAP:
            return 4 * self.scoring.bootstrap * self.estimate_seconds_per_bound()
        row_count = 0 if self.is_closed_form else len(self.sample)
        return self.estimate_seconds_per_bound() * (1 + row_count / (len(self.layout) + 50))

    def estimate_seconds_per_bound(self) -> float:
        widths = self.layout.starts[1:] - self.layout.starts[:-1]
        mean_squared_width = int(widths @ widths) / len(widths) if len(widths) else 1
        return 2e-9 * (min(len(self.layout), len(self.sample)) + 50) * mean_squared_width

    def score(self, models: Ints, criterion: Criterion) -> ScoredModels:
        criterion = self.scoring.resolve_criterion(criterion)
        if not self._has_compiled_path(criterion):
            return super().score(models, criterion)
        if criterion.requires in (Statistic.TRACE, Statistic.LEAVE_ONE_OUT):
            results = self._compute_row_sums(models, criterion)
        else:
            results = self.qr.fit(models)
        scored = self._score_from_rss(models, results[:, RSS], results[:, RANK], criterion)
        if criterion.is_closed_form:
            return scored
        if criterion.requires is Statistic.BOOTSTRAP:
            return self._score_eic(scored, partial(self._compute_optimism, models))
        with np.errstate(all="ignore"):
            if criterion.requires is Statistic.TRACE:
                return self._score_tic(scored, results)
            if criterion.is_leave_one_out:
                unreliable = self._score_leave_one_out(scored, results, criterion)
            else:
                unreliable = self._cross_validate(scored, criterion)
        saturated = scored.flags == _SATURATED_FLAG
        scored.value[saturated] = np.nan
        return self._rescore_unreliable(scored, unreliable & ~saturated, criterion)

    def _compute_optimism(self, models: Ints, task: int) -> Floats:
        """Compute A + C from the errors of the original and resampled fits on each other's rows."""
        seed, n = self.scoring.seed, self.sample.n
        if (key := ("resample", seed, task)) not in self.cache:
            counts = draw_resample(self.sample.get_rows(), seed, task)
            weights = counts * self.response.get_rows().precision
            root = compute_r_factor(self.design.matrix, weights, SERIAL, self._working_response)
            self.cache[key] = IncrementalQR(self.layout, root)
        total = np.full(len(models), -float(n))
        for fitted, other in permutations([self.qr, self.cache[key]]):
            results = np.zeros((len(models), RESULT_COLUMN_COUNT))
            row_data = np.ones((3, len(other.root)))
            fitted.add_row_sums(models, other.root.T, row_sums.SQUARES, row_data, results)
            rss = np.where(results[:, RSS] > self.response.deviance_floor, results[:, RSS], np.nan)
            total += n * results[:, FIRST_SUM] / (2 * rss)
        return total

    def _get_augmented_rows(self, rows: Ints) -> Floats:
        return np.vstack([self.design.matrix.take(rows, axis=1), self._working_response[rows]])

    def _compute_row_sums(self, models: Ints, criterion: Criterion) -> Floats:
        sample, precision = self.sample, self.response.get_rows().precision
        results = np.zeros((len(models), RESULT_COLUMN_COUNT))
        scored_counts = self.excluded_rows.get_scored_counts(criterion, sample.get_rows())
        scored_rows = np.flatnonzero(scored_counts)
        power = _PRECISION_POWERS[criterion.row_loss]
        task = _LEAVE_ONE_OUT_TASKS[criterion.row_loss] if criterion.is_held_out else row_sums.TIC
        held_out_counts = sample.get_rows().loo_counts
        block_size = max(EXTRA_ROW_BLOCK_SIZE, 2 * len(self.layout))
        for block in split_into_blocks(len(scored_rows), block_size):
            rows = scored_rows[block]
            weights = sample.get_rows().counts[rows] / precision[rows] ** power
            row_data = np.array([weights, held_out_counts[rows], sample.n - held_out_counts[rows]])
            extra_rows = self._get_augmented_rows(rows) * np.sqrt(precision[rows])
            self.qr.add_row_sums(models, extra_rows, task, row_data, results)
        return results

    def _score_tic(self, scored: ScoredModels, results: Floats) -> ScoredModels:
        variance = results[:, RSS] / self.sample.n
        kurtosis = results[:, SECOND_SUM] / variance**2 / self.sample.n
        trace = np.where(
            scored.flags, scored.k, results[:, FIRST_SUM] / variance + (kurtosis - 1) / 2
        )
        return scored._replace(value=2 * (trace - scored.loglik))

    def _score_leave_one_out(
        self, scored: ScoredModels, results: Floats, criterion: Criterion
    ) -> Bools:
        n, total, inflation_sum = self.sample.n, results[:, FIRST_SUM], results[:, SECOND_SUM]
        perfect, excluded = scored.flags != 0, list(self.excluded_rows.get_causes(criterion))
        scored_count, constant = float(n), self.response.total_log_constant
        if excluded:
            excluded_counts = self.sample.get_rows().counts[excluded]
            scored_count -= excluded_counts.sum()
            constant -= float(excluded_counts @ self.response.get_rows().log_constant[excluded])
        baseline = (self.sample.active_row_count - len(excluded)) * (1 if criterion.is_loss else 2)
        unreliable = inflation_sum > baseline + 1 / MIN_LOO_REMAINDER
        if not criterion.is_loss:
            scored.value[:] = n * ((total - 2 * constant) / scored_count + np.log(2 * np.pi))
            unreliable |= perfect
        else:
            scored.value[:] = np.where(perfect, 0.0, total / scored_count)
        is_perfect_likelihood = perfect & (not criterion.is_loss)
        undefined = ~(inflation_sum < _MAX_LEVERAGE_INFLATION) & ~is_perfect_likelihood
        if not criterion.is_loss:  # No variance can be estimated once a row is held out.
            undefined |= scored.k >= get_saturating_rank(self.sample)
        scored.value[undefined] = np.nan
        return np.asarray((unreliable & ~undefined) | (n < 3))

    def _get_fold_factors(
        self, criterion: Criterion
    ) -> list[tuple[IncrementalQR, list[tuple[Floats, Floats]]]]:
        """Return each fold's training factor and its test rows (or their factor) with weights."""
        cache, splits, workers = self.cache, self.scoring.splits or [], self.scoring.workers
        fold_key = repr(self.scoring.cv), self.scoring.seed
        if (key := (criterion, fold_key, *self.excluded_rows.get_causes(criterion))) not in cache:
            fold_factors = []
            roots = compute_training_roots(self.response.get_rows(), self.design, splits, workers)
            for split, root in zip(splits, roots, strict=True):
                counts = self.excluded_rows.get_test_counts(criterion, split)
                rows, weights = split.test[counts > 0], counts[counts > 0]
                if not criterion.is_loss:
                    weights *= self.response.get_rows().precision[rows]
                if criterion.row_loss is RowLoss.ABSOLUTE or not len(rows):
                    chunks = split_into_blocks(len(weights), EXTRA_ROW_BLOCK_SIZE)
                    test_blocks = [
                        (self._get_augmented_rows(rows[chunk]), weights[chunk]) for chunk in chunks
                    ]
                else:
                    factor = compute_r_factor(
                        self.design.matrix, weights, workers, self._working_response, rows
                    )
                    test_blocks = [(factor.T, np.ones(len(factor)))]
                fold_factors.append((IncrementalQR(self.layout, root), test_blocks))
            cache[key] = fold_factors
        return cache[key]  # type: ignore[no-any-return]

    def _cross_validate(self, scored: ScoredModels, criterion: Criterion) -> Bools:
        total, scored_count, unreliable = np.zeros(len(scored.k)), 0.0, scored.flags != 0
        task = row_sums.ABSOLUTES if criterion.row_loss is RowLoss.ABSOLUTE else row_sums.SQUARES
        splits = self.scoring.splits or []
        for split, (qr, test_blocks) in zip(splits, self._get_fold_factors(criterion), strict=True):
            counts = self.excluded_rows.get_test_counts(criterion, split)
            if not (test_count := counts.sum()):
                continue
            results = np.zeros((len(total), RESULT_COLUMN_COUNT))
            for extra_rows, weights in test_blocks:
                qr.add_row_sums(scored.models, extra_rows, task, np.tile(weights, (3, 1)), results)
            losses = results[:, FIRST_SUM]
            if not criterion.is_loss:
                variance = results[:, RSS] / split.get_training_size(self.sample.n)
                constant = counts @ self.response.get_rows().log_constant[split.test]
                log_normaliser = test_count * np.log(2 * np.pi * variance)
                losses = losses / variance + log_normaliser - 2 * constant
                near_perfect = results[:, RSS] < 1e3 * self.response.deviance_floor
                unreliable |= near_perfect & ~np.isnan(results[:, FIRST_SUM])
            total, scored_count = total + losses, scored_count + test_count
        scored.value[:] = total / scored_count * criterion.get_scale(self.sample.n)
        return np.asarray(unreliable)

    def compute_row_etas(self, models: Ints, rows: Ints) -> tuple[list[Value], Bools]:
        estimates, variance, _ = self._compute_linear_estimates(models, np.eye(len(self.layout)))
        eta, offset = estimates.estimate @ self.design.matrix[:, rows], self.design.offset
        reliable = ~np.isnan(estimates.estimate).any(axis=1)
        reliable &= variance * self.sample.n > 1e3 * self.response.deviance_floor
        log_variance = np.log(np.where(reliable, variance, 1.0))[:, None]
        return [eta if offset is None else eta + offset[rows], log_variance], reliable

    def _compute_linear_estimates(
        self, models: Ints, targets: Floats
    ) -> tuple[Estimates, Floats, Bools]:
        results, values, variances = self.qr.estimate_targets(models, targets)
        rss, df = results[:, RSS], self.sample.n - results[:, RANK]
        if self._response_shift:
            values += self._response_shift * targets[0]
        variances *= (rss / np.where(df > 0, df, np.nan))[:, None]
        estimates = Estimates(values, np.sqrt(variances, out=variances), df)
        return estimates, rss / self.sample.n, np.zeros(len(models), dtype=bool)

    def build_batch(self, models: Ints) -> tuple[RegressionBatch, Bools]:
        width, n = len(self.layout), self.sample.n
        column_mask = np.zeros((len(models), width), dtype=bool)
        results = self.qr.fit(models, column_mask)
        reliable = (results[:, MIN_PIVOT] > _MIN_GRAM_PIVOT) & (results[:, RANK] < n)
        reliable &= results[:, RANK] == self.compute_nominal_ranks(models)
        reliable &= results[:, RSS] > 1e3 * self.response.deviance_floor
        used_columns = np.flatnonzero(column_mask.any(axis=0))
        column_mask, root = column_mask[reliable], self.qr.root
        coefs, indices = np.zeros((len(column_mask), width + 1)), get_padded_indices(column_mask)
        targets = np.eye(width)[:, used_columns]
        coef_estimates, variance, _ = self._compute_linear_estimates(models[reliable], targets)
        is_included = column_mask[:, used_columns]
        coefs[:, used_columns] = np.where(is_included, coef_estimates.estimate, 0.0)
        coefs[:, -1] = np.log(variance)
        is_active, k = np.take_along_axis(column_mask, indices, axis=1), indices.shape[1]
        active_cells, columns = is_active[:, None] & is_active[:, :, None], root.T[indices]
        grams = np.where(active_cells, columns @ columns.mT, np.eye(k))
        inverses = np.linalg.inv(grams) * active_cells
        covariances = np.zeros((len(column_mask), k + 1, k + 1))
        scales = variance * n / coef_estimates.df
        covariances[:, :k, :k] = inverses * scales[:, None, None]
        covariances[:, k, k] = 2 / coef_estimates.df
        indices = np.c_[indices, np.full(len(column_mask), width)]
        estimates = coefs, indices, covariances, coef_estimates.df, scales
        loglik, parameter_counts = self._compute_loglik(variance * n), results[reliable, RANK] + 1
        batch = LinearBatch(self.response, self.design, *estimates, loglik, parameter_counts)
        return batch, reliable
