"""The negative binomial with variance μ + μ² / θ. The dispersion is θ; ∞ gives the Poisson."""

import numpy as np
lazy from scipy.special import betainc, betaincc

from akaike.families.family import (
    LOCATION,
    LOG_DISPERSION,
    Family,
    FamilyPredictor,
    InitialisationData,
)
from akaike.families.links import POSITIVE_LINKS
from akaike.numerics.elementary import log_near_one
from akaike.numerics.special import (
    log_poisson_at_mean,
    stirling_remainder,
    stirling_remainder_from_one,
)
from akaike.numerics.tracing import Value, with_derivatives
from akaike.runtime.arrays import Floats


class Negbin(Family):
    name = "negbin"
    support = "whole numbers of at least 0"
    links: tuple[str, ...] = POSITIVE_LINKS
    concave_links = ("log",)
    measure = "probability"
    zero_parts = ("zero", "hurdle")
    predictors: tuple[FamilyPredictor, ...] = (LOCATION, LOG_DISPERSION)
    special_cases: tuple[str, ...] = ("poisson", "geometric")
    dispersion_description = "theta: the variance is mean + mean^2 / theta"

    def compute_theta(self, *eta: Value) -> Value:
        return np.exp(eta[1])

    def variance(self, mu: Value, *auxiliary: Value) -> Value:
        return mu + mu * mu * np.exp(-auxiliary[0])

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        log_mu = self.link.log_mean(eta[0])
        mu = self.link.mean(eta[0])
        theta = self.compute_theta(*eta)
        inverse_total = 1 / (mu + theta)
        excess = (y - mu) * inverse_total
        log_ratio = log_near_one((y + theta) * inverse_total, excess)
        # Use logs of two ratios near 1: a large count would amplify rounding error in other forms.
        inverse_count = 1 / np.where(y > 0, y, 1.0)
        log_count_ratio = log_near_one(
            mu * inverse_total * (y + theta) * inverse_count, -theta * excess * inverse_count
        )
        log_kernel = with_derivatives(
            np.where(y > 0, y * log_count_ratio, 0.0) + theta * log_ratio,
            [log_mu, theta],
            lambda: [theta * excess, log_ratio - excess],
        )
        stirling_terms = (
            stirling_remainder_from_one(y + theta)
            - stirling_remainder(theta)
            - 0.5 * np.log1p(y * (1 / theta))
        )
        return log_poisson_at_mean(y) + log_kernel + np.where(y > 0.5, stirling_terms, 0.0)

    def _compute_tails(self, y: Floats, *eta: Value) -> tuple[Floats, Floats]:
        mu, theta = self.link.mean(eta[0]), self.compute_theta(*eta)
        # Use the smaller of μ / (μ + θ) and θ / (μ + θ), as the larger may round to 1.
        flip, fraction = mu > theta, np.minimum(mu, theta) / (mu + theta)
        arguments = np.broadcast_arrays(
            np.where(flip, theta, y + 1), np.where(flip, y + 1, theta), fraction
        )
        direct_tail = betainc(*arguments)
        # betaincc is accurate for a small tail, but ten times slower.
        complement_tail = np.array(1 - direct_tail)
        is_small = complement_tail < 1e-4
        complement_tail[is_small] = betaincc(*(argument[is_small] for argument in arguments))
        lower_tail = np.where(flip, direct_tail, complement_tail)
        upper_tail = np.where(flip, complement_tail, direct_tail)
        return lower_tail, upper_tail

    def array_log_tails(self, y: Floats, w: Value, *eta: Value) -> tuple[Value, Value]:
        lower_tail, upper_tail = self._compute_tails(y, *eta)
        return np.log(lower_tail), np.log(upper_tail)

    def cdf(self, y: Floats, w: Value, *eta: Value) -> Value:
        return self._compute_tails(y, *eta)[0]

    def draw_response(self, rng: np.random.Generator, w: Floats, *eta: Value) -> Value:
        mu, theta = self.link.mean(eta[0]), self.compute_theta(*eta)
        return rng.poisson(rng.gamma(theta, mu / theta, len(w)))

    def get_initial_auxiliary(self, data: InitialisationData, mean: Floats) -> list[list[float]]:
        excess_variance = data.weighted_mean((data.y - mean) ** 2 - data.y)
        inverse_theta = excess_variance / data.weighted_mean(mean**2)
        # If the model can fit individual rows, the Poisson limit competes with an interior maximum.
        return [
            [-np.log(np.clip(inverse_theta, 0.05, 10))],
            [np.log(1e3 * (1 + data.weighted_mean(data.y)))],
        ]


class Geometric(Negbin):
    """The negative binomial with θ = 1, used only by `distributions` and statsmodels models."""

    name = "geometric"
    predictors = (LOCATION,)

    def compute_theta(self, *eta: Value) -> Value:
        return 1.0

    def variance(self, mu: Value, *auxiliary: Value) -> Value:
        return super().variance(mu, 0.0)

    def get_initial_auxiliary(self, data: InitialisationData, mean: Floats) -> list[list[float]]:
        return [[]]
