"""The Weibull family, whose hazard is a power of time. The scale of log y is 1 / shape."""

import numpy as np

from akaike.families.links import LINKS
from akaike.families.location_scale import LogLocationScale
from akaike.numerics.special import log_gamma
from akaike.numerics.tracing import Value


class Weibull(LogLocationScale):
    name = "weibull"
    standard_moments = (-0.58, 1.28)
    special_cases = ("exponential",)

    def standard_log_density(self, z: Value, *shapes: Value) -> Value:
        return z - np.exp(z)

    def standard_log_tails(self, z: Value, *shapes: Value) -> tuple[Value, Value]:
        log_cdf, log_sf = LINKS["cloglog"].log_probabilities(z)
        return log_cdf, log_sf

    def standard_quantile(self, p: Value, *shapes: Value) -> Value:
        return LINKS["cloglog"].apply(p)

    def log_moment(self, scale: Value) -> Value:
        return log_gamma(1 + scale)
