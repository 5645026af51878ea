"""The beta-binomial family, whose success probability varies between rows.

The dispersion is the precision a + b.
"""

import numpy as np

from akaike.families.binomial import Binomial
from akaike.families.family import LOCATION, LOG_DISPERSION, InitialisationData
from akaike.families.links import PROBABILITY_LINKS
from akaike.numerics.special import log_scaled_rising_factorial
from akaike.numerics.tracing import Value, sum_series
from akaike.runtime.arrays import Floats


class BetaBinomial(Binomial):
    name = "betabinomial"
    links = PROBABILITY_LINKS
    dual_link = ""
    support = "whole numbers of successes with their trials"
    predictors = (LOCATION, LOG_DISPERSION)
    special_cases = ("binomial",)
    quasi_likelihood = uses_firth = False
    dispersion_description = "a precision: the larger, the less spread"
    variance = None  # type: ignore[assignment]

    def _compute_shapes(self, *eta: Value) -> tuple[Value, Value]:
        precision = np.exp(eta[1])
        return self.link.mean(eta[0]) * precision, self.link.complement(eta[0]) * precision

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        a, b = self._compute_shapes(*eta)
        rising = (
            log_scaled_rising_factorial(a, y * w)
            + log_scaled_rising_factorial(b, (1 - y) * w)
            - log_scaled_rising_factorial(np.exp(eta[1]), w)
        )
        return super().log_density(y, w, *eta) + rising

    def cdf(self, y: Floats, w: Value, *eta: Value) -> Value:
        return sum_series(lambda j: np.exp(self.log_density(j / w, w, *eta)), np.round(y * w) + 1)

    def array_log_tails(self, y: Floats, w: Value, *eta: Value) -> tuple[Value, Value]:
        upper_tail = sum_series(
            lambda j: np.exp(self.log_density(1 - j / w, w, *eta)), np.round(w - y * w)
        )
        return np.log(self.cdf(y, w, *eta)), np.log(upper_tail)

    def draw_response(self, rng: np.random.Generator, w: Floats, *eta: Value) -> Value:
        return rng.binomial(w.astype(np.int64), rng.beta(*self._compute_shapes(*eta), len(w))) / w

    def get_initial_auxiliary(self, data: InitialisationData, mean: Floats) -> list[list[float]]:
        return [[np.log(5.0)], [np.log(1e3 * data.w.max())]]
