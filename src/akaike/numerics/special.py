"""Numerically stable special functions of arrays or traced values."""

import math
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev
lazy from scipy import special
lazy from scipy.special import erfcx

from akaike.numerics.elementary import evaluate_polynomial, exp_series, log_near_one
from akaike.numerics.tracing import Value, is_traced, primitive, with_derivatives
from akaike.runtime.arrays import Floats

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_LOG_UNDERFLOW, _CONTINUED_FRACTION_TERMS = -600.0, 10


def exp_remainder(t: Value) -> Value:
    """Return exp(t) - 1 - t."""
    if not is_traced(t):  # In NumPy, a long series costs more than expm1.
        series = t * t * evaluate_polynomial([1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720], t)
        return np.where(np.abs(t) < 0.003, series, np.expm1(t) - t)
    value = np.where(np.abs(t) < 0.25, exp_series(t), np.exp(t) - 1 - t)
    return with_derivatives(value, [t], lambda: [np.expm1(t)])


def expit(x: Value) -> Value:
    exp_neg_abs = np.exp(-np.abs(x))
    larger_probability = 1 / (1 + exp_neg_abs)
    value = np.where(x > 0, larger_probability, exp_neg_abs * larger_probability)
    return with_derivatives(value, [x], lambda: [expit(x) * expit(-x)])


@cache
def _get_atanh_coefficients() -> list[float]:
    """Return economised coefficients of (2 atanh(f) - 2 f) / f³ in f², for f ≤ 1/3."""
    series = Polynomial([2 / power for power in range(3, 45, 2)])
    truncated = series.convert([0, 1 / 9], Chebyshev).truncate(10)
    return [float(coefficient) for coefficient in truncated.convert(kind=Polynomial).coef]


def _softplus_excess(x: Value) -> Value:
    """Return log(1 + exp(-|x|)), whose narrow range needs no general traced log."""
    exp_neg_abs = np.exp(-np.abs(x))
    if not is_traced(x):
        return np.log1p(exp_neg_abs)
    f = exp_neg_abs / (2 + exp_neg_abs)
    return f * (2 + f * f * evaluate_polynomial(_get_atanh_coefficients(), f * f))


def softplus(x: Value) -> Value:
    """Return log(1 + exp(x))."""
    return with_derivatives(np.maximum(x, 0) + _softplus_excess(x), [x], lambda: [expit(x)])


def logaddexp(a: Value, b: Value) -> Value:
    difference = a - b
    value = np.maximum(a, b) + _softplus_excess(difference)
    return with_derivatives(value, [a, b], lambda: [expit(difference), expit(-difference)])


def log_inverse_cloglog(x: Value) -> Value:
    """Return log(1 - exp(-exp(x))), avoiding 0 × ∞ in its derivatives at extreme `x`."""
    return np.where(x < -40, x, log1mexp(-np.exp(np.minimum(x, 6.5))))


def log1mexp(x: Value) -> Value:
    """Return log(1 - exp(x)) for negative `x`."""
    return log_near_one(-np.expm1(x), -np.exp(x))


def safe_log(x: Value) -> Value:
    """Return log(x), or 0 at 0, for use in a product with `x`."""
    return np.log(np.where(x > 0, x, 1.0))


@primitive
def log1p_ratio(u: Value) -> Value:
    """Return log(1 + u) / u."""
    if not is_traced(u):  # Only the derivatives suffer cancellation.
        return np.where(u == 0, 1.0, np.log1p(u) / u)
    series = evaluate_polynomial([(-1) ** power / (power + 1) for power in range(16)], u)
    return np.where(np.abs(u) < 0.05, series, np.log1p(u) / u)


def _fit_polynomial(function: Value, degree: int) -> list[float]:
    """Return polynomial coefficients that match `function` on [-1, 1] to rounding error."""
    return list(chebyshev.cheb2poly(Chebyshev.interpolate(function, degree).coef).tolist())


@cache
def _get_stirling_coefficients() -> list[float]:
    def scaled_remainder(t: Floats) -> Floats:
        x = 4 / (t + 1) - 1
        # Each step of the recurrence uses a series, as its closed form suffers cancellation.
        f = 1 / (2 * (x[:, None] + np.arange(30)) + 1) ** 2
        steps = f * evaluate_polynomial([1 / power for power in range(3, 41, 2)], f)
        r = 1 / (x + 30)
        coefficients = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188]
        asymptotic = r * evaluate_polynomial(coefficients, r * r)
        return np.asarray((steps.sum(axis=1) + asymptotic) * (x + 1))

    return _fit_polynomial(scaled_remainder, 22)


@primitive
def stirling_remainder_from_one(x: Value) -> Value:
    """Return `stirling_remainder` for `x` ≥ 1."""
    r = 1 / (x + 1)
    return r * evaluate_polynomial(_get_stirling_coefficients(), 4 * r - 1)


@primitive
def stirling_remainder(x: Value) -> Value:
    """Return log Γ(x) minus Stirling's approximation, whose terms cancel in densities."""
    step = np.where(x < 1, (x + 0.5) * np.log1p(1 / x) - 1, 0.0)
    return stirling_remainder_from_one(np.where(x < 1, x + 1, x)) + step


def log_gamma(x: Value) -> Value:
    return (x - 0.5) * np.log(x) - x + HALF_LOG_2PI + stirling_remainder(x)


def log_scaled_rising_factorial(x: Value, steps: Value) -> Value:
    """Return log Γ(x + steps) - log Γ(x) - steps × log x.

    Requires `x + steps` ≥ 1 unless `steps` is 0.
    """
    value = (x + steps - 0.5) * np.log1p(steps / x) - steps
    value = value + stirling_remainder_from_one(x + steps) - stirling_remainder(x)
    return np.where(steps > 0, value, 0.0)


def log_poisson_at_mean(y: Value) -> Value:
    """Return the log Poisson probability of `y` at a mean of `y`."""
    clipped = np.maximum(y, 1)
    value = -0.5 * np.log(clipped) - HALF_LOG_2PI - stirling_remainder_from_one(clipped)
    return np.where(y > 0.5, value, 0.0)


@cache
def _get_erfcx_coefficients() -> list[float]:
    return _fit_polynomial(lambda t: erfcx(8 / (t + 1) - 4) * 4 / (t + 1), 24)


def scaled_normal_tail(x: Value) -> Value:
    """Return the normal tail probability beyond |x|, multiplied by exp(x² / 2)."""
    if not is_traced(x):
        return erfcx(np.abs(x) * 0.5**0.5) / 2
    r = 1 / (np.abs(x) * 0.5**0.5 + 4)
    return r * evaluate_polynomial(_get_erfcx_coefficients(), 8 * r - 1)


def ndtr(x: Value) -> Value:
    if not is_traced(x):
        return special.ndtr(x)
    gaussian_kernel = np.exp(-0.5 * (x * x))
    tail = scaled_normal_tail(x) * gaussian_kernel
    value = np.where(x > 0, 1 - tail, tail)
    return with_derivatives(value, [x], lambda: [gaussian_kernel * math.exp(-HALF_LOG_2PI)])


def log_ndtr(x: Value) -> Value:
    if not is_traced(x):
        return special.log_ndtr(x)
    gaussian_kernel, mills = np.exp(-0.5 * (x * x)), scaled_normal_tail(x)
    tail = mills * gaussian_kernel
    value = np.where(x > 0, np.log1p(-tail), np.log(mills) - 0.5 * (x * x))
    ratio = np.where(x > 0, gaussian_kernel / (1 - tail), 1 / mills) * math.exp(-HALF_LOG_2PI)
    slope = with_derivatives(ratio, [x], lambda: [-slope * (slope + x)])
    return with_derivatives(value, [x], lambda: [slope])


def log_gamma_tails(a: Floats, z: Floats) -> tuple[Floats, Floats]:
    """Return the logs of both regularised incomplete gamma functions, without underflow."""
    log_lower, log_upper = np.log(special.gammainc(a, z)), np.log(special.gammaincc(a, z))
    if not (np.minimum(log_lower, log_upper) < _LOG_UNDERFLOW).any():
        return log_lower, log_upper
    # Continued fractions, which converge in a few terms this far into the tails.
    lower_fraction = a + _CONTINUED_FRACTION_TERMS
    upper_fraction = z + _CONTINUED_FRACTION_TERMS - a
    for i in range(_CONTINUED_FRACTION_TERMS, 0, -1):
        lower_fraction = a + 2 * i - 2 - (a + i - 1) * z / (a + 2 * i - 1 + i * z / lower_fraction)
        upper_fraction = z + 2 * i - 1 - a - i * (i - a) / upper_fraction
    log_prefactor = a * np.log(z) - z - special.gammaln(a)
    upper_underflows = (log_upper < _LOG_UNDERFLOW) & np.isfinite(z)
    return (
        np.where(log_lower < _LOG_UNDERFLOW, log_prefactor - np.log(lower_fraction), log_lower),
        np.where(upper_underflows, log_prefactor - np.log(upper_fraction), log_upper),
    )
