"""Location-scale families of the values or of their logs."""

from typing import Any

import numpy as np

from akaike.families import gumbel, location_scale, loglogistic, lognormal, student, weibull
from akaike.families.links import LINKS
from akaike.numerics.special import log1mexp
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Bools, Floats
from akaike.univariate.family import (
    DistributionParameter,
    SufficientStatisticFamily,
    Theta,
    UnivariateFamily,
)
from akaike.univariate.parameter_transforms import LOG, MINUS_LOG, REAL
from akaike.univariate.weighted_statistics import (
    compute_leave_one_out_sums,
    compute_mean_and_sd,
    compute_median_and_spread,
    weighted_mean,
    weighted_quantile,
)

LOCATION_SCALE_PARAMETERS = (
    DistributionParameter("location", REAL),
    DistributionParameter("scale", LOG),
)


class UnivariateLocationScale(UnivariateFamily):
    """A family whose coordinates are the location, the log scale and optionally a shape."""

    parameters: tuple[DistributionParameter, ...] = LOCATION_SCALE_PARAMETERS
    scipy_name: str
    #: The regression family with the same standard density.
    regression_family: location_scale.LocationScale

    def standard_log_density(self, z: Value, *shape: Value) -> Value:
        """Return the log density at location 0 and scale 1, using traceable operations."""
        return self.regression_family.standard_log_density(z, *shape)

    def standard_log_tails(self, z: Floats, *shape: Floats) -> tuple[Floats, Floats]:
        return self.regression_family.standard_log_tails(z, *shape)

    def standard_quantile(self, p: Floats | float, *shape: Floats) -> Value:
        return self.regression_family.standard_quantile(p, *shape)

    def quantile(self, p: Floats | float, theta: Theta) -> Floats:
        return np.asarray(theta[0] + np.exp(theta[1]) * self.standard_quantile(p, *theta[2:]))

    def log_density(self, x: Floats, theta: Theta) -> Value:
        return self.standard_log_density(_standardise(x, theta), *theta[2:]) - theta[1]

    def log_tails(self, x: Floats, theta: Theta) -> tuple[Floats, Floats]:
        return self.standard_log_tails(_standardise(x, theta), *theta[2:])

    @property
    def location_mask(self) -> Bools:
        return np.asarray(np.arange(len(self.parameters)) == 0)

    def get_units(self, theta: Theta) -> Floats:
        unit = np.ones_like(theta)
        unit[0] = np.exp(theta[1])
        return unit

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        return self.scipy_name, {"loc": theta[0], "scale": np.exp(theta[1])}


def _standardise(x: Floats, theta: Theta) -> Floats:
    z: Floats = (x - theta[0]) * np.exp(-theta[1])
    return z


class UnivariateNormal(UnivariateLocationScale, SufficientStatisticFamily):
    name = "normal"
    scipy_name = "norm"
    parameters = (DistributionParameter("mean", REAL), DistributionParameter("sd", LOG))
    is_quadratic = True
    regression_family = lognormal.Lognormal(LINKS["log"])

    def compute_statistics(self, x: Floats, median: Floats, span: Floats) -> list[Floats]:
        deviation = (x - median) / span
        return [deviation, deviation * deviation]

    def solve_from_means(self, means: list[Floats], median: Floats, span: Floats) -> Theta:
        first_moment, second_moment = means
        return [
            median + span * first_moment,
            np.log(span) + 0.5 * np.log(second_moment - first_moment * first_moment),
        ]


class UnivariateLogistic(UnivariateLocationScale):
    name = scipy_name = "logistic"
    regression_family = loglogistic.Loglogistic(LINKS["log"])

    def get_initial_values(self, x: Floats, w: Floats) -> list[Theta]:
        median = weighted_quantile(x, w, 0.5)
        return [[median, np.log(weighted_mean(np.abs(x - median), w) / np.log(4))]]


class UnivariateGumbel(UnivariateLocationScale):
    """The Gumbel distribution of maxima if `sign` is 1, and of minima if it is −1."""

    scipy_name = "gumbel_r"

    def __init__(self, sign: int = 1) -> None:
        self.sign = sign
        self.name = "gumbel" if sign > 0 else "gumbel of minima"
        self.regression_family = (
            gumbel.Gumbel(LINKS["identity"]) if sign > 0 else weibull.Weibull(LINKS["log"])
        )

    def get_initial_values(self, x: Floats, w: Floats) -> list[Theta]:
        mean, sd = compute_mean_and_sd(x, w)
        short_tail_distance = self.sign * (mean - x)
        # An outlier in the short tail adds exp(distance / scale) to the loss, so bound the scale
        # below.
        weight_fraction = np.where(w > 0, w, np.inf) / w.sum(-1, keepdims=True)
        min_scale = np.max(
            short_tail_distance / (2 - np.log(np.minimum(weight_fraction, 1))), -1, keepdims=True
        )
        scale = np.maximum(0.78 * sd, min_scale)
        shift = scale * np.log(weighted_mean(np.exp(short_tail_distance / scale), w))
        return [[mean - self.sign * shift, np.log(scale)]]


class UnivariateCauchy(UnivariateLocationScale):
    name = scipy_name = "cauchy"
    regression_family = student.StudentT(LINKS["identity"])

    def standard_log_density(self, z: Value, *shape: Value) -> Value:
        return self.regression_family.standard_log_density(z, 0.0)

    def standard_log_tails(self, z: Floats, *shape: Floats) -> tuple[Floats, Floats]:
        return np.log(np.arctan2(1, -z) / np.pi), np.log(np.arctan2(1, z) / np.pi)

    def standard_quantile(self, p: Floats | float, *shape: Floats) -> Value:
        return self.regression_family.standard_quantile(p, 0.0)

    def get_initial_values(self, x: Floats, w: Floats) -> list[Theta]:
        median, spread = compute_median_and_spread(x, w)
        return [[median, np.log(spread)]]


class UnivariateLaplace(UnivariateLocationScale):
    """The Laplace family. If the median is not unique, the location is the midpoint."""

    name = scipy_name = "laplace"
    is_smooth = False

    def standard_log_density(self, z: Value, *shape: Value) -> Value:
        return -np.abs(z) - np.log(2)

    def standard_log_tails(self, z: Floats, *shape: Floats) -> tuple[Floats, Floats]:
        smaller_tail: Floats = self.standard_log_density(z)
        larger_tail: Floats = log1mexp(smaller_tail)
        log_cdf = np.where(z < 0, smaller_tail, larger_tail)
        log_sf = np.where(z < 0, larger_tail, smaller_tail)
        return log_cdf, log_sf

    def standard_quantile(self, p: Floats | float, *shape: Floats) -> Value:
        return np.where(p < 0.5, np.log(2 * p), -np.log(2 - 2 * p))

    def solve(self, x: Floats, w: Floats) -> Theta:
        return self.solve_bounded(x, w, *self.get_bounds())

    def solve_bounded(self, x: Floats, w: Floats, lower: Floats, upper: Floats) -> Theta:
        """Return the median and the mean absolute deviation, clipped to the bounds.

        The median is optimal at any scale, and the mean absolute deviation at any location.
        """
        lower_median = weighted_quantile(x, w, 0.5)
        upper_median = weighted_quantile(x[..., ::-1], w[..., ::-1], 0.5)
        median = (lower_median + upper_median) / 2
        location = np.clip(median, lower[0], upper[0])
        log_scale = np.log(weighted_mean(np.abs(x - location), w))
        return [location, np.clip(log_scale, lower[1], upper[1])]

    def solve_leave_one_out(self, x: Floats, w: Floats) -> Theta:
        cumulative_weight = np.cumsum(w, -1)
        remaining_weight = cumulative_weight[..., -1:] - 1

        def get_order_statistic(rank: Floats) -> Floats:
            """Return the value at `rank` after removing one copy of each value in turn."""
            current, following = (
                np.take_along_axis(
                    x, np.argmax(cumulative_weight >= target_rank, -1, keepdims=True), -1
                )
                for target_rank in (rank, rank + 1)
            )
            return np.where(cumulative_weight <= rank, following, current)

        lower_median = get_order_statistic(np.ceil(remaining_weight / 2))
        upper_median = get_order_statistic(np.floor(remaining_weight / 2) + 1)
        median = (lower_median + upper_median) / 2
        # The medians decrease as the removed value increases, and take at most three values.
        total = np.zeros_like(median)
        middle_index = np.argmax(cumulative_weight > remaining_weight / 2, -1, keepdims=True)
        middle_median = np.take_along_axis(median, middle_index, -1)
        for candidate in (median[..., :1], middle_median, median[..., -1:]):
            deviation_sums = compute_leave_one_out_sums(np.abs(x - candidate), w)
            total = np.where(median == candidate, deviation_sums, total)
        return [median, np.log(total / remaining_weight)]


class UnivariateLogLocationScale(UnivariateFamily):
    """The family of positive values whose logs follow `base`."""

    support = (0.0, np.inf)
    parameters: tuple[DistributionParameter, ...] = (
        DistributionParameter("scale", LOG),
        DistributionParameter("shape", MINUS_LOG),
    )

    def __init__(self, name: str, scipy_name: str, base: UnivariateLocationScale) -> None:
        self.name, self.scipy_name, self.base = name, scipy_name, base

    def log_density(self, x: Floats, theta: Theta) -> Value:
        y = np.log(x)
        return self.base.log_density(y, theta) - y

    def log_tails(self, x: Floats, theta: Theta) -> tuple[Floats, Floats]:
        return self.base.log_tails(np.log(x), theta)

    def quantile(self, p: Floats | float, theta: Theta) -> Floats:
        return np.exp(self.base.quantile(p, theta))

    def get_units(self, theta: Theta) -> Floats:
        return self.base.get_units(theta)

    def get_initial_values(self, x: Floats, w: Floats) -> list[Theta]:
        return self.base.get_initial_values(np.log(x), w)

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        return self.scipy_name, {"c": np.exp(-theta[1]), "scale": np.exp(theta[0])}


class UnivariateLognormal(UnivariateLogLocationScale):
    parameters = (DistributionParameter("meanlog", REAL), DistributionParameter("sdlog", LOG))

    def __init__(self) -> None:
        super().__init__("lognormal", "lognorm", UnivariateNormal())

    def solve(self, x: Floats, w: Floats) -> Theta | None:
        return self.base.solve(np.log(x), w)

    def solve_leave_one_out(self, x: Floats, w: Floats) -> Theta | None:
        return self.base.solve_leave_one_out(np.log(x), w)

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        return self.scipy_name, {"s": np.exp(theta[1]), "scale": np.exp(theta[0])}
