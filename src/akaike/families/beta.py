"""The beta family, for proportions in (0, 1). The dispersion is the precision a + b."""

import numpy as np
lazy from scipy.special import betainc, betaincc, betaincinv

from akaike.families.family import LOCATION, LOG_DISPERSION, Family, InitialisationData
from akaike.families.links import PROBABILITY_LINKS
from akaike.families.tail_quadrature import integrate_log_tails
from akaike.numerics.special import HALF_LOG_2PI, softplus, stirling_remainder
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats


class Beta(Family):
    name = "beta"
    support = "numbers strictly between 0 and 1"
    links = PROBABILITY_LINKS
    mean_range = (0.0, 1.0)
    predictors = (LOCATION, LOG_DISPERSION)
    weight_option = "weights"
    zero_parts = ("hurdle",)
    dispersion_description = "a precision: the larger, the less spread"

    def _compute_shapes(self, w: Value, *eta: Value) -> tuple[Value, Value]:
        precision = w * np.exp(eta[1])
        return self.link.mean(eta[0]) * precision, self.link.complement(eta[0]) * precision

    def _logit_log_density(
        self, log_y: Value, log_complement: Value, w: Value, *eta: Value
    ) -> Value:
        """Return the log density of logit(y), given log y and log(1 - y)."""
        a, b = self._compute_shapes(w, *eta)
        log_p, log_q = self.link.log_probabilities(eta[0])
        stirling_terms = (
            stirling_remainder(w * np.exp(eta[1])) - stirling_remainder(a) - stirling_remainder(b)
        )
        constant = 0.5 * (np.log(w) + eta[1] + log_p + log_q) - HALF_LOG_2PI + stirling_terms
        return constant + a * (log_y - log_p) + b * (log_complement - log_q)

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        log_y, log_complement = np.log(y), np.log1p(-y)
        return self._logit_log_density(log_y, log_complement, w, *eta) - (log_y + log_complement)

    def log_tails(self, y: Value, w: Value, *eta: Value) -> tuple[Value, Value]:
        a, b = self._compute_shapes(w, *eta)
        return integrate_log_tails(
            lambda x: self._logit_log_density(-softplus(-x), -softplus(x), w, *eta),
            np.log(y / (1 - y)),
            np.log(a / b),
            np.sqrt(1 / a + 1 / b),
        )

    def array_log_tails(self, y: Floats, w: Value, *eta: Value) -> tuple[Value, Value]:
        a, b = self._compute_shapes(w, *eta)
        return np.log(betainc(a, b, y)), np.log(betaincc(a, b, y))

    def cdf(self, y: Floats, w: Value, *eta: Value) -> Value:
        return betainc(*self._compute_shapes(w, *eta), y)

    def quantile(self, p: Value, w: Value, *eta: Value) -> Value:
        return betaincinv(*self._compute_shapes(w, *eta), p)

    def draw_response(self, rng: np.random.Generator, w: Floats, *eta: Value) -> Value:
        return np.clip(rng.beta(*self._compute_shapes(w, *eta)), 1e-300, 1 - 2**-53)

    def get_initial_means(self, data: InitialisationData) -> Floats:
        return np.clip(data.y, min(0.01, data.weighted_mean(data.y) / 10), 0.999)

    def get_initial_auxiliary(self, data: InitialisationData, mean: Floats) -> list[list[float]]:
        log_variance_ratio = data.log_mean_square((data.y - mean) / np.sqrt(mean * (1 - mean)))
        return [[float(np.clip(-log_variance_ratio, 0, 25))]]
