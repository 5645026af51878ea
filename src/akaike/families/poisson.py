"""The Poisson family: counts whose variance equals their mean."""

import numpy as np
lazy from scipy.special import betainc, gammainc, gammaincc

from akaike.families.family import Family
from akaike.families.links import POSITIVE_LINKS
from akaike.numerics.elementary import exp_series
from akaike.numerics.special import log_poisson_at_mean, safe_log
from akaike.numerics.tracing import Value, with_derivatives
from akaike.runtime.arrays import Floats


class Poisson(Family):
    name = "poisson"
    support = "whole numbers of at least 0"
    links = POSITIVE_LINKS
    dual_link = "log"
    measure = "probability"
    zero_parts = ("zero", "hurdle")
    quasi_likelihood = uses_firth = True

    def variance(self, mu: Value, *auxiliary: Value) -> Value:
        return mu

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        log_mu, mu = self.link.log_mean(eta[0]), self.link.mean(eta[0])
        t = log_mu - safe_log(y)
        # Use a series near the mean, to avoid cancellation for large counts.
        loss = np.where(np.abs(t) < 0.25 * np.minimum(y, 1), y * exp_series(t), mu - y - y * t)
        return log_poisson_at_mean(y) - with_derivatives(loss, [log_mu], lambda: [mu - y])

    def array_log_tails(self, y: Floats, w: Value, *eta: Value) -> tuple[Value, Value]:
        return np.log(self.cdf(y, w, *eta)), np.log(gammainc(y + 1, self.link.mean(eta[0])))

    def cdf(self, y: Floats, w: Value, *eta: Value) -> Value:
        return gammaincc(y + 1, self.link.mean(eta[0]))

    def get_overdispersed_cdf(self, y: Floats, inflation: float, *eta: Value) -> Value:
        """Return the CDF of the negative binomial with variance `inflation` × mean."""
        return betainc(self.link.mean(eta[0]) / (inflation - 1), y + 1, 1 / inflation)

    def draw_response(self, rng: np.random.Generator, w: Floats, *eta: Value) -> Value:
        return rng.poisson(self.link.mean(eta[0]), len(w))
