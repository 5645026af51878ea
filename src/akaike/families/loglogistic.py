"""The log-logistic family: positive values whose log is logistic."""

import numpy as np

from akaike.families.links import LINKS
from akaike.families.location_scale import LogLocationScale
from akaike.numerics.special import log_gamma, softplus
from akaike.numerics.tracing import Value


class Loglogistic(LogLocationScale):
    name = "loglogistic"
    standard_moments = (0.0, 1.8)

    def standard_log_density(self, z: Value, *shapes: Value) -> Value:
        return z - 2 * softplus(z)

    def standard_log_tails(self, z: Value, *shapes: Value) -> tuple[Value, Value]:
        return -softplus(-z), -softplus(z)

    def standard_quantile(self, p: Value, *shapes: Value) -> Value:
        return LINKS["logit"].apply(p)

    def log_moment(self, scale: Value) -> Value:
        return np.where(scale < 1, log_gamma(1 + scale) + log_gamma(1 - scale), np.nan)
