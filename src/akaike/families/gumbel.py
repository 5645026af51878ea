"""The Gumbel family: maxima with an exponential upper tail."""

import numpy as np

from akaike.families.links import LINKS
from akaike.families.location_scale import LocationScale
from akaike.numerics.tracing import Value


class Gumbel(LocationScale):
    name = "gumbel"
    standard_moments = (0.58, 1.28)

    def standard_log_density(self, z: Value, *shapes: Value) -> Value:
        return -z - np.exp(-z)

    def standard_log_tails(self, z: Value, *shapes: Value) -> tuple[Value, Value]:
        log_sf, log_cdf = LINKS["cloglog"].log_probabilities(-z)
        return log_cdf, log_sf

    def standard_quantile(self, p: Value, *shapes: Value) -> Value:
        return -np.log(-np.log(p))

    def mean(self, w: Value, *eta: Value) -> Value:
        return eta[0] + np.euler_gamma * np.exp(self.log_scale(w, *eta))
