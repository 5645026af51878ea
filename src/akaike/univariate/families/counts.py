"""Families on 0, 1, 2, ... The first coordinate is the log of the mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from akaike.families import negbin, zeros
from akaike.families.catalogue import build_family
from akaike.families.links import LINKS
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats
from akaike.univariate.families.positive import MeanParameterFamily
from akaike.univariate.family import (
    DistributionParameter,
    RegressionBackedFamily,
    Theta,
    log_reciprocal,
)
from akaike.univariate.parameter_transforms import (
    LOG,
    PROPORTION,
    RECIPROCAL,
    build_interval_transform,
)
from akaike.univariate.weighted_statistics import compute_mean_and_sd, weighted_mean
lazy from akaike.univariate.families.zero_inflated import get_zero_inflated_family

# SciPy's nbinom takes p = 1 / (1 + excess), which cannot represent a smaller excess variance.
_MIN_EXCESS_VARIANCE = 1e-8


class _CountFamily(RegressionBackedFamily):
    discrete = True
    support = (0.0, np.inf)
    has_closed_support = True

    def log_density(self, x: Value, theta: Theta) -> Value:
        """Return the log probability. A mean of 0 (an all-zero sample) is a point mass at 0."""
        point_mass = np.where(x == 0, 0.0, -np.inf)
        return np.where(theta[0] == -np.inf, point_mass, super().log_density(x, theta))


class UnivariatePoisson(_CountFamily, MeanParameterFamily):
    name = "poisson"
    regression_family = build_family("poisson")
    parameters = (DistributionParameter("mean", LOG),)

    def get_units(self, theta: Theta) -> Floats:
        return np.array([1 / np.sqrt(1 + np.exp(theta[0]))])

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        return "poisson", {"mu": np.exp(theta[0])}


class UnivariateGeometric(_CountFamily, MeanParameterFamily):
    name = "geometric"
    regression_family = negbin.Geometric(LINKS["log"])
    parameters = (DistributionParameter("p", build_interval_transform(0, 1)._replace(sign=-1)),)

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        return "geom", {"p": special.expit(-theta[0]), "loc": -1}


class UnivariateNegativeBinomial(_CountFamily):
    """The second coordinate is α = 1 / shape, so the variance is μ + αμ², and 0 is Poisson."""

    name = "negbin"
    regression_family = build_family("negbin")
    parameters = (
        DistributionParameter("mean", LOG),
        DistributionParameter("shape", RECIPROCAL, 0.0),
    )

    def to_predictors(self, *theta: Value) -> Sequence[Value]:
        return theta[0], log_reciprocal(theta[1])

    def get_units(self, theta: Theta) -> Floats:
        variation = theta[1] + np.exp(-theta[0])
        return np.array([np.sqrt(np.minimum(variation, 1)), variation])

    def get_initial_values(self, x: Floats, w: Floats) -> list[Theta]:
        mean, sd = compute_mean_and_sd(x, w)
        # All zeros: the maximiser decreases the mean from 0.01.
        mean = np.where(mean > 0, mean, 0.01)
        return [[np.log(mean), np.maximum(sd * sd - mean, 0) / mean**2]]

    def mean(self, theta: Theta) -> Floats:
        return np.exp(theta[0])

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        excess = theta[1] * np.exp(theta[0])
        if np.all(excess < _MIN_EXCESS_VARIANCE):
            return UnivariatePoisson().to_scipy(theta[:1])
        return "nbinom", {"n": 1 / theta[1], "p": 1 / (1 + excess)}


class UnivariateZeroInflated(_CountFamily):
    """`base` with excess zeros. The last coordinate is −log(1 − their probability)."""

    def __init__(self, base: RegressionBackedFamily) -> None:
        self.base = base
        self.regression_family = zeros.ZeroInflated(base.regression_family)
        self.name = f"zero_inflated_{base.name}"
        base_special_cases = base.regression_family.special_cases
        self.special_cases = (
            base.name,
            *base_special_cases,
            *(f"zero_inflated_{name}" for name in base_special_cases),
        )
        self.parameters = (*base.parameters, DistributionParameter("zero", PROPORTION, 0.0))
        self.is_multimodal = len(base.parameters) > 1

    def to_predictors(self, *theta: Value) -> Sequence[Value]:
        return *self.base.to_predictors(*theta[:-1]), np.log(np.expm1(theta[-1]))

    def get_units(self, theta: Theta) -> Floats:
        return np.array([*self.base.get_units(theta[:-1]), np.minimum(theta[-1] + 0.1, 1)])

    def get_initial_values(self, x: Floats, w: Floats) -> list[Theta]:
        positive = (x > 0).astype(float)
        all_excess_start = [
            *self.base.get_initial_values(x, w * positive)[0],
            -np.log(weighted_mean(positive, w)),
        ]
        no_excess_start = [
            *self.base.get_initial_values(x, w)[0],
            np.zeros_like(all_excess_start[0]),
        ]
        return [all_excess_start, no_excess_start]

    def mean(self, theta: Theta) -> Floats:
        return np.exp(theta[0] - theta[-1])

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        name, arguments = self.base.to_scipy(theta[:-1])
        zero_probability = PROPORTION.to_parameter(theta[-1])
        return get_zero_inflated_family(name), {**arguments, "zero": zero_probability}
