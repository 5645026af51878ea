"""The gamma family, with constant coefficient of variation. The dispersion is 1 / shape."""

import numpy as np
lazy from scipy.special import gammainc, gammaincinv

from akaike.families.family import LOCATION, LOG_SCALE, Family, InitialisationData
from akaike.families.links import POSITIVE_LINKS
from akaike.families.tail_quadrature import integrate_log_tails
from akaike.numerics.special import HALF_LOG_2PI, exp_remainder, log_gamma_tails, stirling_remainder
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats


class Gamma(Family):
    name = "gamma"
    support = "positive numbers"
    special_cases = ("exponential",)
    links = POSITIVE_LINKS
    concave_links = ("log", "inverse")
    predictors = (LOCATION, LOG_SCALE)
    weight_option = "weights"
    zero_parts = ("hurdle",)
    quasi_likelihood = True

    def variance(self, mu: Value, *auxiliary: Value) -> Value:
        return mu * mu

    def _log_density_of_log(self, x: Value, w: Value, *eta: Value) -> Value:
        """Return the log density of `x` = log y."""
        shape = w * np.exp(-eta[1])
        constant = 0.5 * (np.log(w) - eta[1]) - HALF_LOG_2PI - stirling_remainder(shape)
        return constant - shape * exp_remainder(x - self.link.log_mean(eta[0]))

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        return self._log_density_of_log(np.log(y), w, *eta) - np.log(y)

    def log_tails(self, y: Value, w: Value, *eta: Value) -> tuple[Value, Value]:
        centre, spread = self.link.log_mean(eta[0]), np.sqrt(np.exp(eta[1]) / w)
        return integrate_log_tails(
            lambda x: self._log_density_of_log(x, w, *eta), np.log(y), centre, spread
        )

    def array_log_tails(self, y: Floats, w: Value, *eta: Value) -> tuple[Value, Value]:
        shape = w * np.exp(-eta[1])
        return log_gamma_tails(shape, y * (shape / self.link.mean(eta[0])))

    def cdf(self, y: Floats, w: Value, *eta: Value) -> Value:
        shape = w * np.exp(-eta[1])
        return gammainc(shape, shape * y / self.link.mean(eta[0]))

    def quantile(self, p: Value, w: Value, *eta: Value) -> Value:
        shape = w * np.exp(-eta[1])
        return gammaincinv(shape, p) / shape * self.link.mean(eta[0])

    def draw_response(self, rng: np.random.Generator, w: Floats, *eta: Value) -> Value:
        shape = w * np.exp(-eta[1])
        return rng.gamma(shape, self.link.mean(eta[0]) / shape)

    def get_initial_auxiliary(self, data: InitialisationData, mean: Floats) -> list[list[float]]:
        return [[data.log_mean_square(np.log(data.y / mean))]]
