"""Prediction from the coefficients and the baseline hazards of Cox models."""

import numpy as np

from akaike.core.baseline import concatenate_baselines
from akaike.core.designs import ModelDesign, PredictorDesigns, get_stratum_codes
from akaike.core.predictive import PredictiveDistribution
from akaike.core.predictor import Prediction, PredictionTarget
from akaike.core.result import FitResult, ModelSpec
from akaike.formula.reference_grid import GridBlock
from akaike.numerics.tracing import Value
from akaike.prediction.distribution import RowDistribution
from akaike.prediction.regression import RegressionPredictor
from akaike.prediction.wald import compute_critical_value
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.errors import UnavailableError

#: A log hazard ratio above this between two rows of one risk set is treated as diverging.
DIVERGENT_LOG_HAZARD_RATIO = 14.0
NO_MEAN_MESSAGE = (
    "Cox's model has no mean. Predict with time= or quantile=, and for a loss give a horizon"
)


class CoxRowDistribution(RowDistribution):
    """The distribution of a Cox model, which also depends on the baseline hazard."""

    def compute_mean(self, precision: Value, *etas: Value) -> Floats:
        raise UnavailableError(NO_MEAN_MESSAGE)


class CoxPredictor(RegressionPredictor):
    """A predictor that treats the baselines of a stack of models as further strata."""

    distribution_class = CoxRowDistribution

    def __init__(self, spec: ModelSpec, result: FitResult) -> None:
        super().__init__(spec, result)
        self.baseline = concatenate_baselines(result.baselines)
        self.survival_cutoff_time = float(np.fmax.reduce(self.baseline.times))

    def _get_strata(self, design: ModelDesign) -> Ints:
        """Return the stratum of `baseline` that each stacked row belongs to."""
        assert isinstance(design, PredictorDesigns)
        stratum_count = (len(self.baseline.starts) - 1) // self.model_count
        first_strata = stratum_count * np.arange(self.model_count)[:, None]
        return np.asarray(get_stratum_codes(design) + first_strata).ravel()

    def _compute_log_risk(self, design: ModelDesign) -> Floats:
        """Return the log hazard ratio of each row of `design` relative to the baseline."""
        return np.asarray(self.compute_etas(design)[0] - self.baseline.centre)

    def predict_design_target(
        self, design: ModelDesign, target: PredictionTarget, level: float
    ) -> Prediction:
        predict = self._predict_survival if target.kind == "time" else self._predict_quantile
        strata, eta = self._get_strata(design), self._compute_log_risk(design)
        loadings = self.compute_loadings(design)[0]
        critical_value = float(compute_critical_value(level, self.result.error_df[0]))
        return predict(strata, eta, loadings, target.at, critical_value)

    def compute_block_totals(
        self, design: ModelDesign, block: GridBlock, target: PredictionTarget | None
    ) -> tuple[Floats, Floats]:
        """Return the totals and their errors. The rows of a stratum share its baseline error."""
        if target is None:
            raise UnavailableError(
                "Cox's model has no mean. Give time= for the survival probability"
            )
        baseline = self.baseline
        strata = self._get_strata(design)
        time_indices = self.baseline.find_last_event_indices(target.at)
        eta, baseline_hazard = self._compute_log_risk(design), baseline.hazard[time_indices][strata]
        with np.errstate(all="ignore"):
            log_hazard = eta + np.log(baseline_hazard)
            hazard = np.exp(log_hazard)
            # The negative derivative of the survival probability in the baseline hazard.
            rate = np.where(np.isfinite(log_hazard), np.exp(eta - hazard), 0.0)
        point_count = block.points.stop - block.points.start
        cells = strata * point_count + np.arange(point_count).repeat(len(block.row_weights))
        weighted_rate = rate * np.tile(block.row_weights, point_count)
        sums = np.bincount(cells, weighted_rate, len(time_indices) * point_count)
        rates = sums.reshape(len(time_indices), point_count)
        column_sums = block.sum_products(design.matrix, rate * baseline_hazard)
        shift = self.compute_column_loadings(column_sums)[0]
        baseline_errors = np.sqrt(baseline.variance[time_indices])[:, None] * rates
        errors = np.vstack([shift - baseline.slopes[:, time_indices] @ rates, baseline_errors])
        return block.sum_rows(np.exp(-hazard)), errors

    def get_design_distribution(self, design: ModelDesign) -> PredictiveDistribution:
        strata, eta = self._get_strata(design), self._compute_log_risk(design)
        return self.baseline.build_predictive(strata, eta, self.compute_loadings(design)[0])

    def _predict_survival(
        self, strata: Ints, eta: Floats, loadings: Floats, time: float, critical_value: float
    ) -> Prediction:
        time_indices = self.baseline.find_last_event_indices(time)[strata]
        (log_hazard,), (error,) = self.baseline.compute_log_hazard(
            eta, loadings, time_indices[None]
        )
        with np.errstate(over="ignore"):
            probability, *bounds = (
                np.exp(-np.exp(log_hazard + sign * critical_value * error)) for sign in (0, 1, -1)
            )
        hazard = np.exp(np.minimum(log_hazard, 700))
        se = np.where(error > 0, probability * hazard * error, 0 * probability)
        return Prediction(probability, se, *bounds)

    def _predict_quantile(
        self, strata: Ints, eta: Floats, loadings: Floats, p: float, critical_value: float
    ) -> Prediction:
        """Return the first times at which the CDF and its confidence limits reach `p`."""
        threshold, signs = np.log(-np.log1p(-p)) - 1e-12, np.array([[0], [1], [-1]])

        def exceeds_threshold(time_indices: Ints) -> Bools:
            log_hazard, error = self.baseline.compute_log_hazard(eta, loadings, time_indices)
            return np.asarray(log_hazard + signs * critical_value * error >= threshold)

        times = self.baseline.find_first_time(exceeds_threshold, np.tile(strata, (3, 1)))
        estimate, lower, upper = times
        return Prediction(estimate, (upper - lower) / (2 * critical_value), lower, upper)
