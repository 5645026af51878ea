"""The inverse Gaussian family: positive values with variance φ μ³."""

import numpy as np

from akaike.families.family import LOCATION, LOG_SCALE, Family, InitialisationData
from akaike.families.links import POSITIVE_LINKS
from akaike.numerics.special import HALF_LOG_2PI, log1mexp, log_ndtr, logaddexp, scaled_normal_tail
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats


class InverseGaussian(Family):
    name = "inverse_gaussian"
    support = "positive numbers"
    links = POSITIVE_LINKS
    concave_links = ("inverse",)
    predictors = (LOCATION, LOG_SCALE)
    weight_option = "weights"
    zero_parts = ("hurdle",)
    quasi_likelihood = True

    def variance(self, mu: Value, *auxiliary: Value) -> Value:
        return mu**3

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        mu = self.link.mean(eta[0])
        squares = np.where(mu > 0, (y / mu - 1) ** 2 * (w / y), np.nan)
        constant = 0.5 * np.log(w) - 1.5 * np.log(y) - HALF_LOG_2PI
        return constant - 0.5 * (eta[1] + squares * np.exp(-eta[1]))

    def log_tails(self, y: Value, w: Value, *eta: Value) -> tuple[Value, Value]:
        mu, shape = self.link.mean(eta[0]), w * np.exp(-eta[1])
        z, root = y / mu - 1, np.sqrt(shape / y)
        # exp(2 shape / mean) Φ(−root (z + 2)), whose factors would separately overflow and
        # underflow.
        reflected_term = np.log(scaled_normal_tail(root * (z + 2))) - 0.5 * (root * z) ** 2
        log_upper_term = log_ndtr(-root * z)
        log_cdf = logaddexp(log_ndtr(root * z), reflected_term)
        return log_cdf, log_upper_term + log1mexp(reflected_term - log_upper_term)

    def draw_response(self, rng: np.random.Generator, w: Floats, *eta: Value) -> Value:
        return rng.wald(self.link.mean(eta[0]), w * np.exp(-eta[1]))

    def get_initial_auxiliary(self, data: InitialisationData, mean: Floats) -> list[list[float]]:
        return [[data.log_mean_square((data.y / mean - 1) / np.sqrt(data.y))]]
