"""The generalised extreme value family, for maxima. A shape ξ > 0 gives a heavy tail."""

import numpy as np

from akaike.families.family import FamilyPredictor, InitialisationData
from akaike.families.gumbel import Gumbel
from akaike.numerics.codes import AUXILIARY
from akaike.numerics.special import log1p_ratio, log_gamma
from akaike.numerics.tracing import Value


class Gev(Gumbel):
    """log(1 + ξz) / ξ follows the Gumbel distribution."""

    name = "gev"
    concave_links = ()
    special_cases = ("gumbel",)
    has_moving_support = True
    # For a shape of -1 or less, the likelihood is unbounded.
    predictors = (
        *Gumbel.predictors,
        FamilyPredictor(None, AUXILIARY, "shape", -0.999, to_natural_scale=float),
    )

    def standard_log_density(self, z: Value, *shapes: Value) -> Value:
        u = shapes[0] * z
        gumbel = z * log1p_ratio(u)
        return np.where(u <= -1, -np.inf, super().standard_log_density(gumbel) - shapes[0] * gumbel)

    def standard_log_tails(self, z: Value, *shapes: Value) -> tuple[Value, Value]:
        u = shapes[0] * z
        log_cdf, log_sf = super().standard_log_tails(z * log1p_ratio(u))
        return (
            np.where(u <= -1, np.where(z < 0, -np.inf, 0.0), log_cdf),
            np.where(u <= -1, np.where(z < 0, 0.0, -np.inf), log_sf),
        )

    def standard_quantile(self, p: Value, *shapes: Value) -> Value:
        gumbel, xi = super().standard_quantile(p), shapes[0]
        return np.where(xi == 0, gumbel, np.expm1(xi * gumbel) / xi)

    def mean(self, w: Value, *eta: Value) -> Value:
        xi = eta[2]
        series = np.euler_gamma + xi * (0.9890559953279725 + xi * 0.9074790760808863)
        standard_mean = np.where(np.abs(xi) < 1e-3, series, np.expm1(log_gamma(1 - xi)) / xi)
        return eta[0] + np.where(xi < 1, standard_mean, np.nan) * np.exp(self.log_scale(w, *eta))

    def get_initial_predictors(self, data: InitialisationData) -> list[list[Value]]:
        ((location, log_scale),) = super().get_initial_predictors(data)
        z = (data.y - location) * np.exp(-log_scale) * np.sqrt(data.w)
        # Each shape keeps every row inside the support.
        shapes = 0.0, 0.8 / max(-z.min(), 1.6), -0.8 / max(z.max(), 2.0)
        return [[location, log_scale, shape] for shape in shapes]
