"""Families with a shape parameter that controls the tail weight."""

from typing import Any

import numpy as np
from scipy import special

from akaike.families import gev, student
from akaike.families.links import LINKS
from akaike.numerics.special import log1mexp, log1p_ratio
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats
from akaike.univariate.estimation import SMALL_SAMPLE_SIZE
from akaike.univariate.families.location_scale import (
    LOCATION_SCALE_PARAMETERS,
    UnivariateGumbel,
    UnivariateLocationScale,
)
from akaike.univariate.family import DistributionParameter, Theta, UnivariateFamily, log_reciprocal
from akaike.univariate.parameter_transforms import LOG, REAL, RECIPROCAL
from akaike.univariate.weighted_statistics import (
    compute_mean_and_sd,
    compute_median_and_spread,
    weighted_mean,
)


class UnivariateStudentT(UnivariateLocationScale):
    """The third coordinate is τ = 1 / df: 0 is the normal, and 1 the Cauchy."""

    name = scipy_name = "t"
    special_cases = ("normal", "cauchy")
    parameters = (*LOCATION_SCALE_PARAMETERS, DistributionParameter("df", RECIPROCAL, 0.0, 1.0))
    regression_family = student.StudentT(LINKS["identity"])
    is_multimodal = True

    def standard_log_density(self, z: Value, *shape: Value) -> Value:
        return self.regression_family.standard_log_density(z, log_reciprocal(*shape))

    def standard_quantile(self, p: Floats | float, *shape: Floats) -> Value:
        return self.regression_family.standard_quantile(p, log_reciprocal(*shape))

    def log_tails(self, x: Floats, theta: Theta) -> tuple[Floats, Floats]:
        return self.regression_family.array_log_tails(
            x, 1.0, theta[0], theta[1], log_reciprocal(theta[2])
        )

    def get_initial_values(self, x: Floats, w: Floats) -> list[Theta]:
        median, spread = compute_median_and_spread(x, w)
        mean, sd = compute_mean_and_sd(x, w)
        zero = np.zeros_like(mean)
        # The likelihood can have a minimum between the bounds of τ, and a maximum at a cluster of a
        # few values.
        is_small_sample = x.shape[-1] <= SMALL_SAMPLE_SIZE
        narrow_starts = [[median, np.log(spread / 4), zero + 1]] if is_small_sample else []
        return [[median, np.log(spread), zero + 1], [mean, np.log(sd), zero], *narrow_starts]

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        name, arguments = super().to_scipy(theta)
        return name, {"df": 1 / theta[2], **arguments}


class UnivariateGev(UnivariateLocationScale):
    """y = log(1 + ξz) / ξ follows the Gumbel distribution."""

    name = "gev"
    scipy_name = "genextreme"
    regression_family = gev.Gev(LINKS["identity"])
    parameters = (*LOCATION_SCALE_PARAMETERS, DistributionParameter("shape", REAL, -1.0))
    is_multimodal = True
    has_moving_support = True
    boundary_shape = -1.0

    def get_initial_values(self, x: Floats, w: Floats) -> list[Theta]:
        median, spread = compute_median_and_spread(x, w)
        zero = np.zeros_like(median)
        # With ξ = ½ the support starts two scales below the location.
        location = np.minimum(median - 0.4 * spread, x[..., :1] + 1.2 * spread)
        return [
            [*UnivariateGumbel().get_initial_values(x, w)[0], zero],
            [location, np.log(spread), zero + 0.5],
        ]

    def solve_on_boundary(self, x: Floats, w: Floats) -> Theta:
        """Return the estimate at ξ = −1: a reflected exponential ending just above max(x)."""
        mean = weighted_mean(x, w)
        return [mean, np.log(x[..., -1:] - mean) + 1e-12, np.full_like(mean, -1.0)]

    def get_member_support(self, theta: Theta) -> tuple[Any, Any]:
        endpoint = theta[0] - np.exp(theta[1]) / theta[2]
        return np.where(theta[2] > 0, endpoint, -np.inf), np.where(theta[2] < 0, endpoint, np.inf)

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        name, arguments = super().to_scipy(theta)
        return name, {"c": -theta[2], **arguments}


class GeneralizedPareto(UnivariateFamily):
    """Excesses over a threshold: y = log(1 + ξz) / ξ follows the exponential distribution."""

    name = "generalized_pareto"
    special_cases = ("exponential",)
    # The values alone do not show whether they are excesses over a threshold.
    is_default_candidate = False
    parameters = (DistributionParameter("scale", LOG), DistributionParameter("shape", REAL, -1.0))
    support = (0.0, np.inf)
    has_closed_support = True
    is_multimodal = True
    has_moving_support = True
    boundary_shape = -1.0

    def log_density(self, x: Value, theta: Theta) -> Value:
        z, xi = x * np.exp(-theta[0]), theta[1]
        return np.where(xi * z <= -1, -np.inf, -(1 + xi) * z * log1p_ratio(xi * z) - theta[0])

    def log_tails(self, x: Floats, theta: Theta) -> tuple[Floats, Floats]:
        z, xi = x * np.exp(-theta[0]), theta[1]
        log_sf = np.where(xi * z <= -1, -np.inf, -z * log1p_ratio(xi * z))
        return log1mexp(log_sf), log_sf

    def get_initial_values(self, x: Floats, w: Floats) -> list[Theta]:
        mean, median = weighted_mean(x, w), compute_median_and_spread(x, w)[0]
        zero = np.zeros_like(mean)
        # From a distant start, a step can overshoot a maximum near the boundary.
        short_tail_start = [np.log(0.8 * x[..., -1:]) + zero, zero - 0.75]
        return [[np.log(mean), zero], [np.log(median), zero + 1], short_tail_start]

    def solve_on_boundary(self, x: Floats, w: Floats) -> Theta:
        """Return the estimate at ξ = −1: a uniform distribution ending just above max(x)."""
        return [np.log(x[..., -1:]) + 1e-12, np.full_like(weighted_mean(x, w), -1.0)]

    def quantile(self, p: Floats | float, theta: Theta) -> Floats:
        y = -np.log1p(-np.asarray(p))
        return np.asarray(np.exp(theta[0]) * y * special.exprel(theta[1] * y))

    def get_member_support(self, theta: Theta) -> tuple[Any, Any]:
        return 0.0, np.where(theta[1] < 0, -np.exp(theta[0]) / theta[1], np.inf)

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        return "genpareto", {"c": theta[1], "scale": np.exp(theta[0])}
