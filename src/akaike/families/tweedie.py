"""The Tweedie (compound Poisson-gamma) family, with exact zeros and variance φ μᵖ."""

import numpy as np
lazy from scipy.special import gammainc

from akaike.families.family import (
    LOCATION,
    LOG_DISPERSION,
    Family,
    FamilyPredictor,
    InitialisationData,
)
from akaike.numerics.codes import AUXILIARY
from akaike.numerics.special import (
    HALF_LOG_2PI,
    expit,
    log_gamma,
    safe_log,
    softplus,
    stirling_remainder_from_one,
)
from akaike.numerics.tracing import Value, primitive, stop_gradient, sum_series
from akaike.runtime.arrays import Bools, Floats


def _compute_power(eta: Value) -> Value:
    return 1 + expit(eta)


# For a power closer to 1, the density has narrow modes that coincide with rounded data.
_POWER = FamilyPredictor(None, AUXILIARY, "power", -4.6, 7.0, _compute_power)


@primitive
def _log_factorial(x: Value) -> Value:
    return (x + 0.5) * np.log(x + 1) - x + (HALF_LOG_2PI - 1) + stirling_remainder_from_one(x + 1)


def _sum_log_series(log_z: Value, shape: Value, mode: Value) -> Value:
    """Compute log Σ zʲ / (j! Γ(j × shape)) over the significant terms around `mode`.

    If there are many, they vary smoothly, so a strided subset gives the same sum.
    """

    def log_term(j: Value) -> Value:
        """Return the log term minus log(j × shape).

        This keeps the arguments of Γ above 1 and saves a logarithm.
        """
        return j * log_z - _log_factorial(j) - _log_factorial(j * shape)

    def compute_term(index: Value) -> Value:
        j = first + index * step
        return j * np.exp(log_term(j) - max_log_term)

    width = stop_gradient(np.sqrt(mode / (1 + shape)))
    step, first = np.where(width > 6, 0.7 * width, 1.0), np.maximum(np.floor(mode - 9 * width), 1)
    term_count = np.minimum(
        (mode + 9 * width + 14 / (1 + stop_gradient(shape)) + 2 - first) / step, 200
    )
    nearest = np.maximum(np.floor(mode), 1)
    max_log_term = stop_gradient(np.maximum(log_term(nearest), log_term(nearest + 1)))
    return max_log_term + np.log(step * shape * sum_series(compute_term, term_count, log_z, shape))


class Tweedie(Family):
    name = "tweedie"
    support = "numbers of at least 0"
    links = ("log",)
    measure = "mixed"
    weight_option = "weights"
    predictors: tuple[FamilyPredictor, ...] = (LOCATION, LOG_DISPERSION, _POWER)
    quasi_likelihood = True

    def get_fitted_variance(self, w: Value, *eta: Value) -> Value:
        return np.exp(eta[1]) * self.mean(w, *eta) ** _compute_power(eta[2]) / w

    def compute_compound_parameters(self, w: Value, *eta: Value) -> tuple[Value, Value, Value]:
        """Compute the log Poisson rate, the gamma shape and the log gamma scale.

        `eta[0]` is the log of the mean, regardless of the link.
        """
        log_phi, p_minus_one, two_minus_p = eta[1] - np.log(w), expit(eta[2]), expit(-eta[2])
        log_rate = two_minus_p * eta[0] - log_phi + softplus(eta[2])
        return log_rate, np.exp(-eta[2]), p_minus_one * eta[0] + log_phi - softplus(-eta[2])

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        log_rate, shape, log_scale = self.compute_compound_parameters(
            w, self.link.log_mean(eta[0]), *eta[1:]
        )
        log_y = safe_log(y)
        # The series does not depend on the mean, so evaluate it at a mean of y.
        log_mode, _, log_scale_at_y = self.compute_compound_parameters(w, log_y, *eta[1:])
        mode = stop_gradient(np.where(y > 0, np.exp(log_mode), 0.0))
        series = _sum_log_series(log_mode + shape * (log_y - log_scale_at_y), shape, mode)
        return np.where(y > 0, series - log_y - y * np.exp(-log_scale), 0.0) - np.exp(log_rate)

    def cdf(self, y: Floats, w: Value, *eta: Value) -> Value:
        log_rate, shape, log_scale = self.compute_compound_parameters(
            w, self.link.log_mean(eta[0]), *eta[1:]
        )
        rate, x = np.exp(log_rate), y * np.exp(-log_scale)
        first = np.maximum(np.floor(rate - 9 * np.sqrt(rate)), 1)
        step = np.maximum(np.floor(np.sqrt(rate * np.minimum(1, 1 / shape)) / 10), 1)

        def compute_term(index: Value) -> Value:
            j = first + index * step
            return np.exp(j * log_rate - rate - log_gamma(j + 1)) * gammainc(j * shape, x)

        return np.exp(-rate) + step * sum_series(compute_term, (18 * np.sqrt(rate) + 20) / step)

    def draw_response(self, rng: np.random.Generator, w: Floats, *eta: Value) -> Value:
        log_rate, shape, log_scale = self.compute_compound_parameters(
            w, self.link.log_mean(eta[0]), *eta[1:]
        )
        return rng.gamma(rng.poisson(np.exp(log_rate)) * shape, np.exp(log_scale))

    def is_in_support(self, y: Floats, w: Floats) -> Bools:
        return np.asarray(y >= 0)

    def get_initial_means(self, data: InitialisationData) -> Floats:
        return np.maximum(data.y, (data.weighted_mean(data.y) or 1.0) / 4)

    def get_initial_auxiliary(self, data: InitialisationData, mean: Floats) -> list[list[float]]:
        return [[data.log_mean_square((data.y - mean) / mean**0.75), 0.0]]
