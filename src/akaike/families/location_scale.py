"""Location-scale families of the response or of its log."""

from abc import abstractmethod

import numpy as np

from akaike.families.family import (
    LOCATION,
    LOG_SCALE,
    Family,
    FamilyPredictor,
    InitialisationData,
    WeightOption,
)
from akaike.numerics.tracing import Value


class LocationScale(Family):
    """A family whose first predictor is the location and whose dispersion is the scale."""

    links: tuple[str, ...] = ("identity",)
    support = "finite numbers"
    mean_range = (-np.inf, np.inf)
    predictors: tuple[FamilyPredictor, ...] = (LOCATION, LOG_SCALE)
    weight_option: WeightOption = "weights"
    scale_power = 1
    #: The approximate mean and standard deviation of the standard density, for initial values.
    standard_moments = (0.0, 1.0)

    @abstractmethod
    def standard_log_density(self, z: Value, *shapes: Value) -> Value:
        """Return the log density at location 0 and scale 1."""

    @abstractmethod
    def standard_log_tails(self, z: Value, *shapes: Value) -> tuple[Value, Value]: ...

    @abstractmethod
    def standard_quantile(self, p: Value, *shapes: Value) -> Value: ...

    @property
    def coefficient_scale(self) -> str:
        return f"{self.name} location"

    def log_scale(self, w: Value, *eta: Value) -> Value:
        return eta[1] - 0.5 * np.log(w)

    def _standardise(self, y: Value, w: Value, *eta: Value) -> Value:
        return (self.link.apply(y) - eta[0]) * np.exp(-self.log_scale(w, *eta))

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        z = self._standardise(y, w, *eta)
        return self.standard_log_density(z, *eta[2:]) - self.log_scale(w, *eta)

    def log_tails(self, y: Value, w: Value, *eta: Value) -> tuple[Value, Value]:
        return self.standard_log_tails(self._standardise(y, w, *eta), *eta[2:])

    def quantile(self, p: Value, w: Value, *eta: Value) -> Value:
        scale = np.exp(self.log_scale(w, *eta))
        return self.link.mean(eta[0] + scale * self.standard_quantile(p, *eta[2:]))

    def get_predictor_unit(self, *eta: Value) -> float:
        return float(np.exp(np.mean(self.log_scale(1.0, *eta))))

    def get_initial_predictors(self, data: InitialisationData) -> list[list[Value]]:
        x = self.link.apply(data.y)
        fitted = data.project(x)
        mean, sd = self.standard_moments
        # Bound the scale below, so that no outlier starts far into a light tail.
        min_log_scale = np.log(np.abs(x - fitted).max() / 10)
        log_scale = max(data.log_mean_square(x - fitted) / 2 - np.log(sd), min_log_scale)
        return [[fitted - mean * np.exp(log_scale), log_scale]]


class LogLocationScale(LocationScale):
    """A family whose first predictor is the location of log y."""

    links = ("log",)
    support = "positive numbers"
    mean_range = (0.0, np.inf)
    zero_parts = ("hurdle",)

    @property
    def coefficient_scale(self) -> str:
        """The scale shared by these families: each slope is a log ratio of every quantile."""
        return "location of the log"

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        return super().log_density(y, w, *eta) - np.log(y)

    def mean(self, w: Value, *eta: Value) -> Value:
        return np.exp(eta[0] + self.log_moment(np.exp(self.log_scale(w, *eta))))

    @abstractmethod
    def log_moment(self, scale: Value) -> Value:
        """Return log E[exp(`scale` × z)], or NaN where it is infinite."""
