"""Select the predictor of a regression."""

from akaike.core.response_spec import is_classical
from akaike.core.result import FitResult, ModelSpec
from akaike.prediction.classical import ClassicalPredictor
from akaike.prediction.cox import CoxPredictor
from akaike.prediction.mixed import MixedPredictor
from akaike.prediction.regression import RegressionPredictor


def get_predictor_class(spec: ModelSpec) -> type[RegressionPredictor]:
    if spec.formula.random:
        return MixedPredictor
    if spec.response.family.measure == "partial":
        return CoxPredictor
    return ClassicalPredictor if is_classical(spec.formula, spec.response) else RegressionPredictor


def build_predictor(spec: ModelSpec, result: FitResult) -> RegressionPredictor:
    return get_predictor_class(spec)(spec, result)
