"""A fitted Cox model: its held-out likelihoods and its baseline hazard."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from akaike.core.baseline import BaselineHazard
from akaike.core.designs import PredictorDesigns, get_stratum_codes
from akaike.core.held_out import MAX_LOG_HAZARD, Horizon, PointwiseValues, Quantity, Split
from akaike.core.pit_values import CheckResult
from akaike.core.result import FitResult
from akaike.models.censoring import censor_values
from akaike.models.cox import hazards
from akaike.models.cox.row_contributions import compute_row_contributions
from akaike.models.cox.solution import CoxSolution
from akaike.models.kernels.refits import HELD_OUT_LOSS, STATUS
from akaike.models.regression.fit import InMemoryFit
from akaike.numerics import codes
from akaike.numerics.tracing import Value
from akaike.prediction.cox import NO_MEAN_MESSAGE, CoxRowDistribution
from akaike.runtime.arrays import ALL, Floats, RowIndexer
from akaike.runtime.copying import copy_without_caches
from akaike.runtime.errors import UnavailableError
from akaike.runtime.parallel import Workers


def _combine_log_hazard(log_risk: Floats, baseline: Floats) -> Floats:
    """Return the log cumulative hazard. Where `baseline` is 0, it preserves the order of risks."""
    with np.errstate(divide="ignore"):
        log_hazard = np.clip(log_risk + np.log(baseline), -MAX_LOG_HAZARD, MAX_LOG_HAZARD)
    return np.where(baseline > 0, log_hazard, log_risk - 3 * MAX_LOG_HAZARD)


class CoxFit(InMemoryFit):
    """A fit by partial likelihood."""

    design: PredictorDesigns
    solution: CoxSolution
    distribution_class = CoxRowDistribution
    supported_quantities = ("log_density",)
    _scores_new_strata = False

    def with_unseen_groups(self) -> Self:
        """Return a copy that gives unseen strata a baseline hazard of 0, preserving row order."""
        other = copy_without_caches(self)
        other._scores_new_strata = True
        return other

    @property
    def description(self) -> str:
        return "Cox's proportional hazards, Efron's ties"

    @property
    def has_fast_loo(self) -> bool:
        return (
            not self.solution.needs_penalty
            and len(self.sample) * self.solution.objective.estimate_seconds_per_pass() < 0.1
        )

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        return self.solution.objective.compute_log_likelihoods(self.solution.theta)[rows]

    def compute_held_out_by_refit(
        self, splits: Sequence[Split], quantities: Collection[Quantity], workers: Workers
    ) -> list[PointwiseValues]:
        """Return each fold's increment to the training partial likelihood, split over its rows."""
        if "mean" in quantities:
            raise UnavailableError(NO_MEAN_MESSAGE)

        def score_split(split: Split) -> PointwiseValues:
            training = split.get_training_counts(self.sample.counts)
            fit, combined = self.refit(training), training.copy()
            combined[split.test] += split.test_counts
            values = fit.compute_pointwise(set(quantities) - {"log_density"}, split.test)
            increment = np.nan
            if "log_density" not in quantities:
                return values
            if fit.k == self.k and (fit := fit.for_prediction).is_usable:
                training_loss = fit.solution.compute_loss(training)
                increment = training_loss - fit.solution.compute_loss(combined)
            values["log_density"] = np.full(len(split.test), increment / split.test_counts.sum())
            return values

        return workers.map(score_split, splits, "Refitting")

    def compute_leave_one_out(
        self, quantities: Collection[Quantity], workers: Workers
    ) -> PointwiseValues:
        if "mean" in quantities or self.sample.is_grouped or self.solution.needs_penalty:
            return super().compute_leave_one_out(quantities, workers)
        rows = np.flatnonzero(self.sample.counts)
        root = self.solution.get_observed_root()
        scores = self.solution.objective.compute_scores(self.solution.theta)[:, rows]
        scores = scores * self.sample.loo_counts[rows]
        starts = self.solution.theta - scores.T @ root @ root.T
        units = list(rows[:, None])
        with_loss = "log_density" in quantities
        thetas, results = self.solution.get_maximum().refit_omitting(
            units, starts, workers, 0.0, with_loss
        )
        values = {quantity: self.sample.build_nan_array(quantity) for quantity in quantities}
        for quantity, column in values.items():
            if isinstance(quantity, Horizon):
                column[rows] = _combine_log_hazard(
                    *self.solution.objective.predict_left_out(rows, thetas, quantity.time)
                )
            else:
                column[rows] = -results[:, HELD_OUT_LOSS] / self.sample.loo_counts[rows]
        is_nonzero = self.design.matrix != 0
        singleton_columns = is_nonzero[is_nonzero @ self.sample.counts == 1]
        is_sole_support = singleton_columns[:, rows].any(axis=0)
        unreliable = (results[:, STATUS] != codes.CONVERGED) | is_sole_support
        self.refit_unreliable_rows(rows[unreliable], values, workers)
        return values

    def compute_in_sample_log_density(self) -> Floats:
        if not self.sample.is_grouped:
            return compute_row_contributions(self.solution.objective, self.solution.theta)
        values = self.sample.build_nan_array("log_density")
        for split in self.build_cluster_splits():
            training_counts = split.get_training_counts(self.sample.counts)
            increment = self.loglik + self.solution.compute_loss(training_counts)
            values[split.test] = increment / split.test_counts.sum()
        return values

    @cached_property
    def baseline(self) -> BaselineHazard:
        return self.solution.compute_baseline(self.error_root)

    def build_result(self) -> FitResult:
        return replace(super().build_result(), baselines=[self.baseline])

    def _compute_log_risk(self) -> Floats:
        """Return the log hazard ratio of each row relative to the baseline."""
        return np.asarray(self.etas[0] - self.baseline.centre)

    def log_hazard(self, time: float, rows: RowIndexer = ALL) -> Floats:
        strata = get_stratum_codes(self.design)
        log_risk = self._compute_log_risk()
        if not self._scores_new_strata:
            log_risk[np.bincount(strata, self.sample.counts)[strata] == 0] = np.nan
        event_indices = self.baseline.find_last_event_indices(time)[strata]
        return _combine_log_hazard(log_risk, self.baseline.hazard[event_indices])[rows]

    def draw_response(self, rng: np.random.Generator) -> Floats:
        """Draw from the fitted survival curves, and therefore at the observed event times."""
        baseline, log_risk = self.baseline, self._compute_log_risk()
        thresholds = rng.exponential(size=len(log_risk)) * np.exp(-log_risk)
        times = baseline.find_first_time(
            lambda index: baseline.hazard[index] >= thresholds, get_stratum_codes(self.design)
        )
        return censor_values(np.where(np.isnan(times), np.inf, times), self.sample, rng)

    def compute_cdf_bounds(self, etas: list[Value]) -> tuple[Floats, Floats]:
        return hazards.compute_cdf_bounds(self.solution)

    def get_model_specific_checks(self) -> dict[str, Callable[[], CheckResult]]:
        if not len(self.solution.free) or self.solution.is_monotone:
            return {}
        return {"proportional_hazards": partial(hazards.check_proportional_hazards, self.solution)}
