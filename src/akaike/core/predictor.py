"""The interface through which every model predicts new rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol, Self

import numpy as np

from akaike.core.predictive import PredictiveDistribution
from akaike.data.table import Table
from akaike.families.family import Measure
from akaike.formula.reference_grid import ReferenceGrid
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import UnavailableError


class Prediction(NamedTuple):
    """Means on the response scale, their standard errors, and a confidence interval."""

    mean: Floats
    se: Floats
    lower: Floats
    upper: Floats


class PredictionTarget(NamedTuple):
    """A quantity to predict instead of the mean: a quantile or a survival probability."""

    kind: Literal["quantile", "time"]
    at: float


def get_target_range(
    mean_range: tuple[float, float], target: PredictionTarget | None
) -> tuple[float, float]:
    """Return the range of `target`, or of the mean if it is None."""
    return (0.0, 1.0) if target is not None and target.kind == "time" else mean_range


def cap_inflated_df(
    df: Floats | float, overdispersion_df: float, inflation: float
) -> Floats | float:
    """Return `df`, capped at `overdispersion_df` if `inflation` exceeds 1."""
    return np.minimum(df, overdispersion_df) if inflation > 1 else df


class Predictor(ABC):
    """Predictions of `model_count` models, without access to the fitted rows.

    Results have the new rows of each model in turn, and within a row each response level.
    """

    model_count = 1
    #: The number of predictions for each row: more than 1 for a categorical response.
    level_count = 1
    #: The degrees of freedom of the standard errors, common or by model.
    error_df: Floats | float = np.inf
    #: The degrees of freedom of c-hat; infinite if intervals treat it as known.
    overdispersion_df: float = np.inf
    #: The time after which survival probabilities are carried forward unchanged.
    survival_cutoff_time: float = np.inf

    @abstractmethod
    def predict(self, new_table: Table, level: float, inflation: float = 1.0) -> Prediction:
        """Predict the means, NaN at missing values. `inflation` multiplies the variances."""

    def predict_target(
        self, new_table: Table, target: PredictionTarget, level: float
    ) -> Prediction:
        raise UnavailableError("it predicts only a mean, not a survival probability or a quantile")

    def get_predictive_distribution(self, new_table: Table) -> PredictiveDistribution:
        """Return the distribution of a new value by row, including estimation uncertainty."""
        raise UnavailableError("it has no predictive distribution")

    def compute_effect(
        self, grid: ReferenceGrid, target: PredictionTarget | None = None
    ) -> tuple[Floats, Floats]:
        """Compute the mean prediction and its standard error by setting and response level.

        Per-row standard errors do not determine that of their mean, so this default returns NaN.
        """
        means = np.zeros((len(grid), self.level_count))
        for block, new_table in grid.map_blocks(lambda table: table, Table):
            prediction = (
                self.predict_target(new_table, target, 0.95)
                if target
                else self.predict(new_table, 0.95)
            )
            means[block.points] += block.sum_rows(prediction.mean.reshape(len(new_table), -1))
        return means.ravel(), np.full(means.size, np.nan)

    def get_prediction_df(self, new_table: Table) -> Floats | float:
        """Return the degrees of freedom of each value of `predict`, or a common scalar."""
        return self.error_df

    def get_effect_df(self, grid: ReferenceGrid) -> Floats | float:
        """Return the degrees of freedom of each value of `compute_effect`, or a common scalar."""
        return self.error_df

    def with_inflation(self, inflation: float) -> Self:
        """Return the predictor to use when the caller multiplies its variances by `inflation`."""
        return self


class FunctionPredictor(Predictor):
    """The predictor of an external model, whose library computes the means and their intervals."""

    def __init__(self, predict: Callable[[Table, float], Prediction]) -> None:
        self._predict = predict

    def predict(self, new_table: Table, level: float, inflation: float = 1.0) -> Prediction:
        return self._predict(new_table, level)


class AveragedModel(Protocol):
    """What an average of predictions needs from each model, whether fitted or loaded."""

    @property
    def is_usable(self) -> bool: ...

    @property
    def measure(self) -> Measure | None: ...

    @property
    def mean_range(self) -> tuple[float, float]: ...

    @property
    def has_corrected_errors(self) -> bool: ...

    def get_predictor(self) -> Predictor: ...

    def get_uncorrected(self) -> Self: ...

    def with_inflation(self, inflation: float) -> Self: ...
