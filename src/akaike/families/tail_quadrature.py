"""Traceable quadrature for tail probabilities that have no closed form."""

from collections.abc import Callable

import numpy as np

from akaike.numerics.special import log1mexp
from akaike.numerics.tracing import Value, stop_gradient, sum_series

# The exp-sinh rule, accurate to about 1e-12 even if the scale is wrong by a factor of 100.
_STEP, _NODE_COUNT = 1 / 16, 129


def integrate_log_tails(
    log_density: Callable[[Value], Value], x: Value, centre: Value, spread: Value
) -> tuple[Value, Value]:
    """Compute both log tails at `x` of a density on the real line.

    The tail that does not contain `centre` is integrated, and the other is its complement.
    """
    offset = stop_gradient(x - centre)
    signed_spread = stop_gradient(np.where(offset > 0, spread, -spread))
    log_density_at_x = stop_gradient(log_density(x))

    def compute_term(j: Value) -> Value:
        growth = np.exp((j - _NODE_COUNT // 2) * _STEP)
        distance = np.exp(np.pi / 4 * (growth - 1 / growth))
        log_ratio = log_density(x + signed_spread * distance) - log_density_at_x
        # Far into the tail the density underflows, and its derivatives are NaN.
        term = np.exp(log_ratio) * (distance * (growth + 1 / growth))
        return np.where(log_ratio > -200, term, 0.0)

    total = sum_series(compute_term, _NODE_COUNT, x, offset)
    outer_tail = log_density_at_x + np.log(total * np.abs(signed_spread) * (np.pi / 4 * _STEP))
    inner_tail = log1mexp(outer_tail)
    log_cdf = np.where(offset > 0, inner_tail, outer_tail)
    log_sf = np.where(offset > 0, outer_tail, inner_tail)
    return log_cdf, log_sf
