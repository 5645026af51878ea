"""Score the sub-models of any objective in batches, using the compiled Newton solver."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from akaike.core.designs import PredictorDesigns
from akaike.core.fit import FittedModel
from akaike.core.flags import MIN_OVERDISPERSION
from akaike.core.nesting import LOGLIK_TOLERANCE, FittedPoint
from akaike.core.parameters import ParameterLayout
from akaike.criteria.catalogue import AIC
from akaike.criteria.criterion import Criterion, Statistic
from akaike.models.engine.objective import Objective
from akaike.models.factory import build_objective
from akaike.models.regression.batch import RegressionBatch, get_padded_indices
from akaike.models.regression.solution import get_saturating_rank
from akaike.numerics import codes
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.search import held_out
from akaike.search.estimates import Estimates
from akaike.search.kernels.fits import fit_models
from akaike.search.maxima import RecordedMaxima, get_model_key
from akaike.search.newton_fits import NewtonFits, allocate_scratch
from akaike.search.regression import RegressionProblem
from akaike.search.space import UNDEFINED, ModelSpace, unpack_models
from akaike.search.subproblem import FullModelExpansion, Subproblem
from akaike.search.top_k import ScoredModels, encode_flags
lazy from akaike.models.cox.batch import CoxBatch
lazy from akaike.models.mixed.batch import MixedBatch

# If pruning cannot be proven correct, every model is fitted when the estimated time is within this
# limit.
_MAX_EXHAUSTIVE_SECONDS = 120.0
_MAX_CACHED_VALUES, _MAX_CACHED_BATCHES = 5_000_000, 256
# Up to this many parameters, full covariances cost no more than selected variances.
_MAX_DENSE_PARAMETERS = 32


class LikelihoodProblem(RegressionProblem):
    design: PredictorDesigns
    layout: ParameterLayout

    @property
    def objective(self) -> Objective:
        if "objective" not in self.cache:
            objective = build_objective(self.response.get_rows(), self.design, self.scoring.workers)
            self.cache["objective"] = objective.prepare_for_search()
        return self.cache["objective"]  # type: ignore[no-any-return]

    @property
    def may_miss_maximum(self) -> bool:  # type: ignore[override]
        return not (self.response.unsupported_reason or self.objective.solver_config.is_convex)

    @cached_property
    def records_maxima(self) -> bool:  # type: ignore[override]
        return self.may_miss_maximum and self.objective.has_several_maxima

    @property
    def recorded_maxima(self) -> RecordedMaxima:
        return self.cache.setdefault("maxima", RecordedMaxima())  # type: ignore[no-any-return]

    def set_restart_point(self, terms: Sequence[int], point: FittedPoint) -> None:
        self.recorded_maxima.restart_points[get_model_key(terms)] = point
        self.cache.pop("fits", None)

    def restore_maximum[FitType: FittedModel](self, fit: FitType, terms: Sequence[int]) -> FitType:
        key = get_model_key(terms)
        if (point := self.recorded_maxima.restart_points.get(key)) is not None:
            return fit.restart_from(point)
        maximum = self.recorded_maxima.batch_fits.get(key)
        if maximum is None or maximum.status >= codes.PERFECT_FIT or "undefined" in fit.flags:
            return fit
        loglik = self.response.total_jacobian - maximum.loss
        # On a ridge, a restart moves beyond the recorded point, so it is then used unchanged.
        for status in (None, maximum.status):
            error = np.nan_to_num(abs(loglik - fit.loglik), nan=np.inf)
            if error > LOGLIK_TOLERANCE:
                point = self.objective.get_point(maximum.theta)._replace(status=status)
                restored = fit.restart_from(point)
                fit = restored if abs(loglik - restored.loglik) < error / 2 else fit
        return fit

    def prepare(self) -> None:
        super().prepare()
        _ = self.objective.solver_config

    def with_response(self, y: Floats) -> Self:
        if self._can_share_start(other := super().with_response(y)):
            other.cache["qr"], other.objective.solver_config = self.qr, self.objective.solver_config
        return other

    def with_frequencies(self, counts: Floats, copies_grouped: bool = False) -> Self:
        if self._can_share_start(other := super().with_frequencies(counts, copies_grouped)):
            other.objective.initial_values = self.objective.initial_values
        return other

    def _can_share_start(self, other: Self) -> bool:
        """Return whether any initial values suit `other`: one maximum and no scale parameter."""
        has_one_predictor = (
            other.design is self.design and len(self.response.family.predictors) == 1
        )
        return (
            has_one_predictor
            and self.response.link.is_unbounded
            and self.objective.solver_config.is_convex
        )

    def compute_expansion(self, subproblem: Subproblem) -> FullModelExpansion:
        m = len(subproblem.free_columns)
        columns = np.r_[subproblem.free_columns, subproblem.forced_columns]
        solution = self.objective.make_minimiser(len(columns)).minimise(columns)
        return FullModelExpansion(solution.inverse[:m, :m], solution.coef[:m], 2 * solution.loss)

    def fit_batch(
        self, column_mask: Bools, tolerance: float, targets: Floats, *outputs: Floats
    ) -> None:
        """Fit a batch of models. See `fit_models` for the arguments."""
        minimiser = self.objective.make_minimiser(outputs[-1].shape[-1])
        scratch = allocate_scratch(minimiser, column_mask)
        fit_models(minimiser.solver, column_mask, tolerance, targets, scratch, *outputs)
        minimiser.raise_pending_error()

    def _compute_r_factor(self) -> Floats:
        return np.pad(self.objective.root, ((0, 0), (0, 1)))

    def configure_pruning(self, space: ModelSpace) -> Self:
        if not self.objective.finds_global_maximum:
            seconds = space.estimated_size * self.estimate_seconds_per_bound()
            self.can_prune = seconds > _MAX_EXHAUSTIVE_SECONDS
            self.proves_optimality = not self.can_prune
        return self

    @property
    def is_bounded(self) -> bool:
        # If entire clusters are held out, the same bound applies as for rows.
        return super().is_bounded and (self.can_prune or self.is_closed_form)

    def compute_thresholds(self) -> Floats:
        k, scoring = np.arange(len(self.layout) + 1), self.scoring
        shift = np.zeros(len(k))
        if self.is_closed_form:
            shift = scoring.criterion.compute_penalty(k, self.sample.effective_n, scoring.chat)
            shift = shift * scoring.criterion.get_inflation(scoring.chat)
        return np.array([np.ones(len(k)), np.nan_to_num(shift, nan=np.inf)])

    def to_tree_key(self, value: Floats) -> Floats:
        scale = self.scoring.criterion.get_inflation(self.scoring.chat)
        scaled = np.minimum(value, UNDEFINED / 1e100) * scale + 2 * self.response.total_jacobian
        return np.where(self.can_prune, np.where(value < UNDEFINED, scaled, value), np.inf)

    def _score_from_fits(
        self, models: Ints, loss: Floats, rank: Floats, status: Ints, criterion: Criterion
    ) -> tuple[ScoredModels, Bools]:
        """Return the scored models and the mask of those that need an individual fit."""
        loglik = self.response.total_jacobian - loss
        scored = self._build_scored_models(models, loglik, rank, criterion)
        scored.flags[status & codes.BOUNDARY > 0] |= encode_flags(["boundary"])
        scored.flags[status & codes.SEPARATED > 0] |= encode_flags(["separation"])
        unreliable = (status >= codes.PERFECT_FIT) | (rank > get_saturating_rank(self.sample))
        return scored, unreliable | self.recorded_maxima.has_restart_point(models)

    def score_tree_results(self, models: Ints, results: Floats) -> ScoredModels:
        (misfit, rank, status), criterion = results.T, self.scoring.criterion
        scored, unreliable = self._score_from_fits(
            models, misfit / 2, rank, status.astype(np.intp), criterion
        )
        return self._rescore_unreliable(scored, unreliable, criterion)

    def compute_lower_bounds(self, models: Ints) -> Floats | None:
        if self.is_closed_form or not self.is_bounded:
            return None
        fits = NewtonFits(self, models, loss_only=True)
        bounds = 2 * (fits.loss - self.response.total_jacobian)
        return np.where(fits.status >= codes.PERFECT_FIT, -np.inf, bounds)

    def to_lower_bounds(self, results: Floats) -> Floats:
        return results[:, 0] - 2 * self.response.total_jacobian

    def _has_compiled_path(self, criterion: Criterion) -> bool:
        """Return whether `criterion` is scored in batches.

        Held-out rows are scored in batches if they are independent and have an untransformed mean.
        """
        sample, resolved = self.sample, self.scoring.resolve_criterion(criterion)
        independent = (
            not sample.is_grouped and self.objective.make_outer_product_minimiser is not None
        )
        is_numeric = not (sample.is_grouped or sample.levels or sample.is_censored)
        has_plain_mean = is_numeric and self.response.transform is None
        if resolved.requires is Statistic.TRACE:
            return independent and sample.count_unit == 1
        if resolved.is_leave_one_out:
            min_training_count = sample.n - 2
            if sample.levels:
                labels = self.response.get_rows().values.astype(np.intp)
                training_counts = sample.get_rows().counts - sample.get_rows().loo_counts
                min_training_count = int(np.bincount(labels, training_counts).min())
            is_supported = has_plain_mean or not resolved.is_loss
            return independent and min_training_count > 0 and is_supported
        if resolved.requires is Statistic.BOOTSTRAP:
            return is_numeric
        return resolved.is_penalised or (has_plain_mean and resolved.uses_folds)

    @property
    def min_batch_size(self) -> int:
        criterion = self.scoring.criterion
        is_leave_one_out = self.scoring.resolve_criterion(criterion).is_leave_one_out
        if is_leave_one_out and len(self.sample) < 10_000 and self._has_compiled_path(criterion):
            return 32
        return super().min_batch_size

    def estimate_seconds_per_model(self) -> float:
        if not self._has_compiled_path(self.scoring.criterion):
            return super().estimate_seconds_per_model()
        if self.scoring.criterion.requires is Statistic.BOOTSTRAP:
            return self.scoring.bootstrap * self.estimate_seconds_per_bound()
        if self.scoring.resolve_criterion(self.scoring.criterion).is_leave_one_out:
            return 30 * self.estimate_seconds_per_bound()
        uses_folds = self.scoring.criterion.uses_folds
        fit_count = 1 + (len(self.scoring.splits or []) if uses_folds else 0)
        return fit_count * self.estimate_seconds_per_bound()

    def estimate_seconds_per_bound(self) -> float:
        return self.objective.estimate_seconds_per_pass() * (5 + len(self.layout) / 8)

    def score(self, models: Ints, criterion: Criterion) -> ScoredModels:
        if not self._has_compiled_path(criterion):
            return super().score(models, criterion)
        is_leave_one_out = self.scoring.resolve_criterion(criterion).is_leave_one_out
        loss_only = not (is_leave_one_out or criterion.requires is Statistic.TRACE)
        fits = NewtonFits(self, models, loss_only=loss_only)
        scored, unreliable = self._score_from_fits(
            models, fits.loss, fits.rank, fits.status, criterion
        )
        if criterion.is_penalised:
            return self._rescore_unreliable(scored, unreliable, criterion)
        if criterion.requires is Statistic.BOOTSTRAP:
            scored.loglik[unreliable] = np.nan
            return self._score_eic(scored, held_out.build_optimism_estimator(self, models, fits))
        if criterion.requires is Statistic.TRACE:
            assert self.objective.make_outer_product_minimiser is not None
            max_rank = int(fits.rank.max(initial=1))
            minimiser = self.objective.make_outer_product_minimiser(max_rank)
            trace = fits.compute_tic_penalties(minimiser)
            scored.value[:] = 2 * (trace - scored.loglik)
            unreliable |= fits.status != codes.CONVERGED
        elif is_leave_one_out:
            regular = ~unreliable & (fits.status == codes.CONVERGED)
            scored.value[:] = held_out.score_leave_one_out(self, fits, regular, criterion)
        else:
            scored.value[:] = held_out.cross_validate(self, models, fits.rank, criterion)
        return self._rescore_unreliable(scored, unreliable | ~np.isfinite(scored.value), criterion)

    def compute_maxima(self, models: Ints) -> tuple[ScoredModels, Bools, Floats, Bools]:
        """Return the scores, independent parameter masks, estimates and mask of regular fits."""
        fits = NewtonFits(self, models)
        scored, unreliable = self._score_from_fits(models, fits.loss, fits.rank, fits.status, AIC)
        return scored, fits.column_mask, fits.coefs, (fits.status == codes.CONVERGED) & ~unreliable

    def compute_row_etas(self, models: Ints, rows: Ints) -> tuple[list[Value], Bools]:
        fits = NewtonFits(self, models)
        is_full_rank = fits.rank == self.compute_nominal_ranks(models)
        return fits.compute_etas(rows), fits.predicts_normally & is_full_rank

    def build_training_problem(self, counts: Floats) -> LikelihoodProblem:
        """Return a minimal version of `with_frequencies` that only supports fitting."""
        response = self.response.get_rows().with_frequencies(counts)
        problem = LikelihoodProblem(self.model_frame, response, self.design, self.scoring)
        problem.records_maxima = False
        return problem

    def _fit_with_covariances(self, models: Ints) -> NewtonFits:
        """Fit `models` with covariances, cached up to a size limit because reports reuse them."""
        cached_fits, key = self.cache.setdefault("fits", {}), (models.shape[1], models.tobytes())
        if (fits := cached_fits.get(key)) is None:
            fits = NewtonFits(self, models, covariances=True)
            sizes = [
                batch_fits.covariances.size + batch_fits.coefs.size
                for batch_fits in (*cached_fits.values(), fits)
            ]
            if len(sizes) < _MAX_CACHED_BATCHES and sum(sizes) < _MAX_CACHED_VALUES:
                cached_fits[key] = fits
        return fits  # type: ignore[no-any-return]

    def may_be_overdispersed(self, model: Ints) -> bool:
        if not (
            self.can_show_overdispersion
            and self.is_classical
            and self.objective.make_outer_product_minimiser
        ):
            return self.can_show_overdispersion
        columns = self.layout.get_column_indices(*unpack_models(model[None]))
        if len(columns) >= self.sample.n:
            return False
        solution = (minimiser := self.objective.make_minimiser(len(columns))).minimise(columns)
        pearson = minimiser.evaluate(columns, solution.coef, codes.INFORMATION).loss
        dispersion = np.exp(solution.coef[self.layout.predictor_indices[columns] > 0].sum())
        residual_df = self.sample.n - len(columns)
        within_dispersion = pearson < MIN_OVERDISPERSION * dispersion * residual_df
        return not (solution.status == codes.CONVERGED and within_dispersion)

    def _compute_linear_estimates(
        self, models: Ints, targets: Floats
    ) -> tuple[Estimates, Floats, Bools]:
        if max(targets.shape) > _MAX_DENSE_PARAMETERS:
            fits = NewtonFits(self, models, targets=targets)
            variances = fits.variances
        else:
            fits = self._fit_with_covariances(models)
            model_targets = targets[get_padded_indices(fits.column_mask)]
            variances = np.sum(fits.covariances @ model_targets * model_targets, axis=1)
            variances[np.isnan(fits.pearson)] = np.nan
        # The QR estimates are NaN for targets that aliasing leaves unidentified, else zero.
        values = fits.coefs @ targets + self.qr.estimate_targets(models, targets)[1]
        df, scale, dispersion = fits.compute_dispersions()
        se = np.sqrt(np.abs(variances * scale[:, None]))
        return Estimates(values, se, df), dispersion, ~fits.is_reliable

    @property
    def batch_type(self) -> type[RegressionBatch]:
        if self.design.random:
            return MixedBatch
        return CoxBatch if self.response.family.measure == "partial" else RegressionBatch

    def build_batch(self, models: Ints) -> tuple[RegressionBatch, Bools]:
        fits = self._fit_with_covariances(models)
        # If a single parameter is at its limit, no prediction depends on it or on its error.
        predicts_normally = fits.predicts_normally & ~np.isnan(fits.pearson)
        is_full_rank = fits.rank == self.compute_nominal_ranks(models)
        reliable = (fits.is_reliable | predicts_normally) & is_full_rank
        df, scale, _ = fits.compute_dispersions()
        indices = get_padded_indices(fits.column_mask[reliable])
        k, df = indices.shape[1], df[reliable]
        coefs = np.where(fits.column_mask, fits.coefs, 0.0)[reliable]
        covariances = fits.covariances[reliable, :k, :k] * scale[reliable, None, None]
        if self.is_classical:  # An estimated dispersion has the variance of a χ² variable.
            rows, dispersion_indices = np.nonzero(self.layout.predictor_indices[indices] > 0)
            covariances[rows, dispersion_indices, dispersion_indices] = 2 / df[rows]
        loglik, batch_type = self.response.total_jacobian - fits.loss[reliable], self.batch_type
        # Mixed and Cox batches need the objective, for their modes and their baselines.
        extra = () if batch_type is RegressionBatch else (self.objective,)
        estimates = coefs, indices, covariances, df, scale[reliable], loglik, fits.rank[reliable]
        return batch_type(self.response, self.design, *estimates, *extra), reliable
