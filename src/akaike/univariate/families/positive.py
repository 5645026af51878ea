"""Exponential families on the positive numbers, and the beta family."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from akaike.families.catalogue import build_family
from akaike.numerics.jets import compile_derivatives
from akaike.numerics.special import logaddexp, stirling_remainder
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats
from akaike.univariate.family import (
    DistributionParameter,
    RegressionBackedFamily,
    SufficientStatisticFamily,
    Theta,
    UnivariateFamily,
)
from akaike.univariate.parameter_transforms import LOG, MINUS_LOG
from akaike.univariate.weighted_statistics import compute_mean_and_sd, weighted_mean


class MeanParameterFamily(RegressionBackedFamily, SufficientStatisticFamily):
    """A family whose only coordinate is the log mean, estimated from the sample mean."""

    support = (0.0, np.inf)
    has_closed_support = True

    def compute_statistics(self, x: Floats, median: Floats, span: Floats) -> list[Floats]:
        return [x]

    def solve_from_means(self, means: list[Floats], median: Floats, span: Floats) -> Theta:
        return [np.log(means[0])]


class UnivariateExponential(MeanParameterFamily):
    name = "exponential"
    regression_family = build_family("exponential")
    parameters = (DistributionParameter("rate", MINUS_LOG),)

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        return "expon", {"scale": np.exp(theta[0])}


class UnivariateGamma(RegressionBackedFamily, SufficientStatisticFamily):
    """The gamma family in shape and mean, which are uncorrelated at any shape."""

    name = "gamma"
    regression_family = build_family("gamma")
    parameters = (DistributionParameter("shape", LOG), DistributionParameter("mean", LOG))
    support = (0.0, np.inf)

    def to_predictors(self, *theta: Value) -> Sequence[Value]:
        return theta[1], -theta[0]

    def get_units(self, theta: Theta) -> Floats:
        return np.array([np.ones_like(theta[0]), np.minimum(np.exp(-theta[0] / 2), 1)])

    def compute_statistics(self, x: Floats, median: Floats, span: Floats) -> list[Floats]:
        ratio = x / median
        return [ratio - 1, np.log(ratio)]

    def solve_from_means(self, means: list[Floats], median: Floats, span: Floats) -> Theta:
        log_mean = np.log1p(means[0])
        gap = log_mean - means[1]
        # Newton's method on log a − ψ(a) = gap in r = 1 / a, from Minka's initial value (accurate
        # to 1.5%).
        r = 12 * gap / (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap))
        for _ in range(3):
            _, first, second = compile_derivatives(stirling_remainder)(1 / r)
            r = r - (r / 2 - first - gap) / (0.5 + second / (r * r))
        return [-np.log(r), np.log(median) + log_mean]

    def to_separable(self) -> UnivariateFamily:
        return ShapeScaleGamma()

    def to_params(self, theta: Floats) -> dict[str, float]:
        return self.to_separable().to_params(np.array([theta[0], theta[1] - theta[0]]))

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        return "gamma", {"a": np.exp(theta[0]), "scale": np.exp(theta[1] - theta[0])}


class ShapeScaleGamma(RegressionBackedFamily):
    """The gamma family in shape and scale, so that the scale can be fixed."""

    name = UnivariateGamma.name
    regression_family = UnivariateGamma.regression_family
    support = UnivariateGamma.support
    parameters = (DistributionParameter("shape", LOG), DistributionParameter("scale", LOG))
    shape_mean_family = UnivariateGamma()

    def to_predictors(self, *theta: Value) -> Sequence[Value]:
        return theta[0] + theta[1], -theta[0]

    def solve(self, x: Floats, w: Floats) -> Theta:
        log_shape, log_mean = self.shape_mean_family.solve(x, w)
        return [log_shape, log_mean - log_shape]

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        return self.shape_mean_family.to_scipy([theta[0], theta[0] + theta[1]])


class UnivariateInverseGaussian(RegressionBackedFamily, SufficientStatisticFamily):
    name = "inverse_gaussian"
    regression_family = build_family("inverse_gaussian")
    parameters = (DistributionParameter("mean", LOG), DistributionParameter("shape", LOG))
    support = (0.0, np.inf)

    def to_predictors(self, *theta: Value) -> Sequence[Value]:
        return theta[0], -theta[1]

    def get_units(self, theta: Theta) -> Floats:
        variation = np.exp((theta[0] - theta[1]) / 2)
        return np.array([np.minimum(variation, 1), np.ones_like(variation)])

    def compute_statistics(self, x: Floats, median: Floats, span: Floats) -> list[Floats]:
        ratio = x / median
        return [ratio - 1, (1 - ratio) / ratio]

    def solve_from_means(self, means: list[Floats], median: Floats, span: Floats) -> Theta:
        excess, inverse_excess = means
        log_median = np.log(median)
        dispersion = inverse_excess + excess / (1 + excess)
        return [log_median + np.log1p(excess), log_median - np.log(dispersion)]

    def quantile(self, p: Floats | float, theta: Theta) -> Floats:
        """Solve by Newton's method on the log odds, as SciPy fails when the mean is large."""
        log_x: Floats = np.minimum(theta[0], theta[1]) + np.zeros_like(p)
        for _ in range(100):
            x = np.exp(log_x)
            log_cdf, log_sf = self.log_tails(x, theta)
            slope = np.exp(self.log_density(x, theta) + log_x - log_cdf - log_sf)
            step = np.clip((special.logit(p) - log_cdf + log_sf) / slope, -1, 1)
            log_x = log_x + step
            if not (np.abs(step) > 1e-9 * self.get_units(theta)[0]).any():
                break
        return np.exp(log_x)

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        return "invgauss", {"mu": np.exp(theta[0] - theta[1]), "scale": np.exp(theta[1])}


class UnivariateBeta(RegressionBackedFamily):
    name = "beta"
    regression_family = build_family("beta")
    parameters = (DistributionParameter("a", LOG), DistributionParameter("b", LOG))
    support = (0.0, 1.0)

    def to_predictors(self, *theta: Value) -> Sequence[Value]:
        return theta[0] - theta[1], logaddexp(*theta)

    def get_initial_values(self, x: Floats, w: Floats) -> list[Theta]:
        mean, sd = compute_mean_and_sd(x, w)
        precision = np.maximum(weighted_mean(x * (1 - x), w) / sd**2, 0.1)
        return [[np.log(mean * precision), np.log((1 - mean) * precision)]]

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        return "beta", {"a": np.exp(theta[0]), "b": np.exp(theta[1])}
