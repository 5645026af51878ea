"""Separated models in version 1 files, which predict at the limit of the likelihood.

Their non-estimable space has rays, so a linear predictor can be infinite. Such a prediction has no
interval.
"""

from collections.abc import Container

import numpy as np

from akaike.core.designs import ModelDesign, PredictorDesigns
from akaike.core.linear_predictors import compute_fixed_etas
from akaike.core.predictor import Prediction, PredictionTarget
from akaike.core.result import FitResult, ModelSpec
from akaike.numerics.tracing import Value
from akaike.prediction.classical import ClassicalPredictor
from akaike.prediction.cox import DIVERGENT_LOG_HAZARD_RATIO, CoxPredictor
from akaike.prediction.distribution import RowFunction
from akaike.prediction.mixed import MixedPredictor
from akaike.prediction.regression import RegressionPredictor
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.serialization.document import Record

# The fit is close enough to its limit that a larger probability cannot be tending to 0.
_MAX_VANISHING_PROBABILITY = 0.01


def _remove_errors(prediction: Prediction, at_limit: Bools) -> Prediction:
    return Prediction(prediction.mean, *np.where(at_limit, np.nan, prediction[1:]))


class _LimitPredictor(RegressionPredictor):
    #: The indices of the predictors that the file stores at their limit.
    unmasked: Container[int] = ()

    def _get_margin_limits(self, design: ModelDesign, labels: Floats | Ints, rows: Ints) -> Floats:
        """Return the limits of the family's contrasts for `labels` in `rows`; 0 if finite."""
        assert isinstance(design, PredictorDesigns)
        layout = design.layout
        contrasts = self.response.family.build_contrasts(labels[rows].astype(float))
        assert contrasts is not None
        # No contrast depends on a variance.
        contrasts = np.pad(contrasts, ((0, 0), (0, 0), (0, 1)))
        columns = layout.get_parameter_columns(design.matrix[:, rows])
        vectors = (
            columns * weights[:, layout.predictor_indices].T
            for weights in contrasts.transpose(1, 0, 2)
        )
        mask_non_estimable = self.result.non_estimable.mask_non_estimable
        return np.array([mask_non_estimable(vector, np.zeros(len(rows))) for vector in vectors])

    def compute_fixed_etas(self, design: ModelDesign) -> list[Value]:
        etas = compute_fixed_etas(
            design, self.result.coefs, self.result.non_estimable, self.unmasked
        )
        if self.response.family.is_categorical:
            # Labels depend on differences of predictors, which must be defined for the modal label.
            with np.errstate(all="ignore"):
                modal_labels = np.argmax(self.response.family.mean(1.0, *etas), axis=-1)
            rows = np.flatnonzero(np.isfinite(etas[0]))
            undefined = np.isnan(self._get_margin_limits(design, modal_labels, rows)).any(axis=0)
            etas[0][rows[undefined]] = np.nan
        return etas

    def get_mean_function(self, design: ModelDesign) -> RowFunction:
        function = super().get_mean_function(design)
        if not self.response.family.is_categorical:
            return function
        probabilities = function(1.0, *self.compute_etas(design))
        is_impossible = np.zeros(probabilities.shape, dtype=bool)
        for label, column in enumerate(probabilities.T):
            if len(rows := np.flatnonzero(column < _MAX_VANISHING_PROBABILITY)):
                limits = self._get_margin_limits(design, np.full(len(column), label), rows)
                is_impossible[rows, label] = (limits == -np.inf).any(axis=0)
        is_certain = ~is_impossible & ((~is_impossible).sum(axis=1, keepdims=True) == 1)
        return lambda *row: np.where(is_impossible | is_certain, is_certain, function(*row))

    def _predict_wald(
        self,
        function: RowFunction,
        design: ModelDesign,
        level: float,
        target: PredictionTarget | None = None,
    ) -> Prediction:
        prediction = super()._predict_wald(function, design, level, target)
        at_limit = ~(prediction.se > 0)
        if not self.response.family.levels:
            at_limit |= np.isinf(self.compute_etas(design)[0])
        return _remove_errors(prediction, at_limit)


class _LimitCoxPredictor(CoxPredictor):
    def _compute_log_risk(self, design: ModelDesign) -> Floats:
        """Return the log risk, using its finite part where it diverges.

        The risk and the baseline both diverge, and only their sum has a limit.
        """
        risk = super()._compute_log_risk(design)
        offset = 0.0 if design.offset is None else design.offset
        finite = self.result.coefs[0] @ design.matrix[1:] + offset
        return np.where(np.isinf(risk), finite - self.baseline.centre, risk)

    def _predict_survival(
        self, strata: Ints, eta: Floats, loadings: Floats, time: float, critical: float
    ) -> Prediction:
        prediction = super()._predict_survival(strata, eta, loadings, time, critical)
        last_indices = self.baseline.find_last_event_indices(time)[strata]
        log_hazard = self.baseline.compute_log_hazard(eta, loadings, last_indices[None])[0][0]
        at_limit = (last_indices >= 0) & (np.abs(log_hazard) > DIVERGENT_LOG_HAZARD_RATIO)
        survival = np.where(at_limit, prediction.mean.round(), prediction.mean)
        return _remove_errors(prediction._replace(mean=survival), at_limit)


class _LimitClassicalPredictor(_LimitPredictor, ClassicalPredictor):
    pass


class _LimitMixedPredictor(_LimitPredictor, MixedPredictor):
    pass


def build_limit_predictor(
    spec: ModelSpec, result: FitResult, record: Record
) -> RegressionPredictor:
    """Return the predictor of a version 1 `record` whose estimates diverge."""
    if result.baselines:
        return _LimitCoxPredictor(spec, result)
    predictor_class = _LimitClassicalPredictor if "classical" in record else _LimitPredictor
    predictor = (_LimitMixedPredictor if spec.formula.random else predictor_class)(spec, result)
    predictor.unmasked = [
        index
        for index, item in enumerate(record["predictors"])
        if spec.response.family.is_categorical or item.get("at_limit")
    ]
    return predictor
