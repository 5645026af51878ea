"""Branch-free and call-free exp and log, so that compiled loops can be vectorised."""

from collections.abc import Sequence
from math import factorial

import numpy as np

from akaike.numerics.tracing import UFUNCS, Expr, Value, get_node, is_traced, with_derivatives

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds a float to an integer, which is stored in the low bits.
_ROUNDING_CONSTANT = 1.5 * 2.0**52
# Up to this many values, computing all powers is cheaper than one NumPy call per term.
_MAX_DIRECT_POWER_SIZE = 8
_EXP_SERIES = [1 / factorial(power) for power in range(2, 14)]
_ATANH_SERIES = [2 / power for power in range(3, 20, 2)]


def evaluate_polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """Evaluate the polynomial with `coefficients` in increasing order at `x`.

    When traced, odd and even powers are evaluated independently to halve the latency.
    """

    def horner(terms: Sequence[float]) -> Value:
        value = 0.0
        for coefficient in reversed(terms):
            value = value * x_squared + coefficient
        return value

    if not is_traced(x) and np.size(x) <= _MAX_DIRECT_POWER_SIZE:
        return np.power.outer(x, np.arange(len(coefficients))) @ coefficients
    if not is_traced(x):  # In-place operations are faster on arrays.
        result = coefficients[-1] + 0.0 * x
        for coefficient in coefficients[-2::-1]:
            result *= x
            result += coefficient
        return result
    x_squared = x * x
    derivative_coefficients = [power * c for power, c in enumerate(coefficients)][1:]
    value = horner(coefficients[::2]) + x * horner(coefficients[1::2])
    return with_derivatives(value, [x], lambda: [evaluate_polynomial(derivative_coefficients, x)])


def exp_series(r: Value) -> Value:
    """Return exp(r) - 1 - r, for |r| ≤ log(2) / 2."""
    return r * r * evaluate_polynomial(_EXP_SERIES, r)


def _decompose_exp(x: Expr) -> tuple[Expr, Expr]:
    """Return a power of two and e with exp(x) = power × (1 + e), clipping `x` to ±700."""
    x = np.minimum(np.maximum(x, -700), 700)  # type: ignore[call-overload]
    shifted = x * 1.4426950408889634 + _ROUNDING_CONSTANT
    exponent = shifted - _ROUNDING_CONSTANT
    r = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    return get_node("pow2", shifted), r + exp_series(r)


_KNOWN_LOGS: dict[Expr, Expr] = {}


def _exp(x: Expr) -> Value:
    if x.op == "constant":
        return np.exp(x.label)
    power, remainder = _decompose_exp(x)
    value = with_derivatives(power * remainder + power, [x], lambda: [value])
    _KNOWN_LOGS[value] = x
    return value


def _expm1(x: Expr) -> Value:
    power, remainder = _decompose_exp(x)
    return with_derivatives(power * remainder + (power - 1), [x], lambda: [np.exp(x)])


def log_near_one(x: Value, excess: Value) -> Value:
    """Return log(x), where `excess` is x - 1, possibly with higher precision."""
    if not is_traced(x, excess):
        return np.where(np.abs(excess) < 0.5, np.log1p(excess), np.log(x))
    if x.op == "constant":
        return np.log(x.label)
    exponent, mantissa = get_node("exponent", x), get_node("mantissa", x)
    f = np.where(exponent == 0, excess, mantissa - 1) / (mantissa + 1)
    remainder = f * (f * f) * evaluate_polynomial(_ATANH_SERIES, f * f) + exponent * _LN2_LOW
    value = exponent * _LN2_HIGH + (2 * f + remainder)
    special_value = np.where(x == 0, -np.inf, np.where(x > 0, x, np.nan))
    value = np.where((x > 0) & (x < np.inf), value, special_value)
    return with_derivatives(value, [excess], lambda: [1 / x])


def _log(x: Expr) -> Value:
    return _KNOWN_LOGS[x] if x in _KNOWN_LOGS else log_near_one(x, x - 1)


def _log1p(x: Expr) -> Value:
    return log_near_one(1 + x, x)


UFUNCS.update(exp=_exp, expm1=_expm1, log=_log, log1p=_log1p)
