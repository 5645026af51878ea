"""The normal distribution, with any link. Its dispersion is the variance."""

import numpy as np

from akaike.families.family import LOCATION, LOG_SCALE, Family, InitialisationData
from akaike.families.links import LINKS
from akaike.numerics.special import HALF_LOG_2PI, log_ndtr
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats


class Gaussian(Family):
    name = "gaussian"
    support = "finite numbers"
    has_normal_errors = True
    links = ("identity", "log", "inverse", "sqrt")
    concave_links = ("identity",)
    mean_range = (-np.inf, np.inf)
    predictors = (LOCATION, LOG_SCALE)
    weight_option = "weights"
    dispersion_description = "the residual variance, whose sd is {sd:.4g}"

    @property
    def is_least_squares(self) -> bool:
        return self.link.name == "identity"

    def variance(self, mu: Value, *auxiliary: Value) -> Value:
        return 1.0

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        squares = w * (y - self.link.mean(eta[0])) ** 2
        return 0.5 * (np.log(w) - eta[1] - squares * np.exp(-eta[1])) - HALF_LOG_2PI

    def log_tails(self, y: Value, w: Value, *eta: Value) -> tuple[Value, Value]:
        z = (y - self.link.mean(eta[0])) * np.sqrt(w) * np.exp(-0.5 * eta[1])
        return log_ndtr(z), log_ndtr(-z)

    def quantile(self, p: Value, w: Value, *eta: Value) -> Value:
        return self.link.mean(eta[0]) + np.sqrt(np.exp(eta[1]) / w) * LINKS["probit"].apply(p)

    def draw_response(self, rng: np.random.Generator, w: Floats, *eta: Value) -> Value:
        return self.link.mean(eta[0]) + np.sqrt(np.exp(eta[1]) / w) * rng.standard_normal(len(w))

    def get_predictor_unit(self, *eta: Value) -> float:
        if self.is_least_squares:
            return float(np.exp(np.mean(eta[1]) / 2))
        return super().get_predictor_unit(*eta)

    def get_initial_means(self, data: InitialisationData) -> Floats:
        if self.is_least_squares:
            return data.y
        sign = -1.0 if data.weighted_mean(data.y) < 0 and self.link.name == "inverse" else 1.0
        if (sign * data.y > 0).all():
            return data.y
        return sign * np.maximum(sign * data.y, (data.weighted_mean(np.abs(data.y)) or 1.0) / 10)

    def get_initial_auxiliary(self, data: InitialisationData, mean: Floats) -> list[list[float]]:
        return [[data.log_mean_square(data.y - mean)]]
