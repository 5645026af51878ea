"""Tail behaviour of a distribution and an integrand towards one end of the support.

A power law decays at a constant rate in the log of the distance. A grid that is uniform in log
distance therefore shows whether an expectation diverges, where its remainder is negligible, and how
much lies beyond the floating-point range.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from akaike.runtime.arrays import Floats
from akaike.theory.distribution import Distribution

#: Maps m values to one row of m results per quantity.
type Integrand = Callable[[Floats], Floats]

_LOG_STEP = 0.25
_MAX_LOG_DISTANCE = 690.0
# exp(−46) is 1e-20.
_NEGLIGIBLE_LOG_RATIO = 46.0
# No density has a term with so large an exponent, so a steeper function is exponential.
_MAX_POWER_EXPONENT = 100.0
_LOG_MAX_TERMS = 20 * np.log(2)
# Below this distance relative to a nonzero endpoint, too few significant digits remain.
_MIN_RELATIVE_DISTANCE = 2.0**-33


class DivergentExpectationError(Exception):
    """The expectation is infinite or undefined."""


class UnreliableExpectationError(Exception):
    """The expectation cannot be computed reliably. The message is a clause with the reason."""


@dataclass(frozen=True)
class TailRule:
    #: Points from the median outward. The last is the limit of the integral or sum.
    breakpoints: Floats
    #: Nodes and weights that represent the tail beyond the last breakpoint, and their error.
    x: Floats
    weights: Floats
    error: Floats | float
    #: Correction to the integrand's expectation, from a more accurate extrapolation than the nodes
    #: give.
    correction: Floats | float = 0.0


def analyse_tail(
    distribution: Distribution, integrand: Integrand, median: float, width: float, side: int
) -> TailRule:
    """Analyse the tail below `median` if `side` is −1, or above it if `side` is 1."""
    endpoint = distribution.support[side > 0]
    x, distance = _build_log_grid(distribution, median, width, endpoint, side)
    if len(x) < 2:
        return _build_empty_tail(np.array([median, endpoint]))
    log_weight = distribution.log_density(x) + np.log(distance)
    if (cutoff := _find_density_cutoff(distribution, x, log_weight)) is not None:
        if distribution.discrete:
            return _build_empty_tail(np.array([median, cutoff]))
        endpoint = cutoff
        x, distance = _build_log_grid(distribution, median, width, endpoint, side)
        log_weight = distribution.log_density(x) + np.log(distance)
    values = integrand(x)
    # Far beyond this magnitude, a log density is dominated by cancellation error.
    is_valid = np.abs(log_weight) < 1e14
    usable = np.flatnonzero(is_valid & np.isfinite(values).all(axis=0))
    if len(usable) < 4:
        if distribution.discrete and np.isfinite(endpoint) and abs(endpoint - median) < 1e6:
            return _build_empty_tail(np.array([median, endpoint]))
        if len(usable) == is_valid.sum() > 0 and log_weight[usable[-1]] < -_NEGLIGIBLE_LOG_RATIO:
            return _build_empty_tail(x[: usable[-1] + 1])
        raise UnreliableExpectationError(
            "a density cannot be evaluated where the true distribution has mass"
        )
    log_magnitude = np.log(1 + np.abs(values[:, usable]).max(axis=0))
    log_term = log_weight[usable] + log_magnitude
    log_distance = np.abs(np.log(distance[usable] / distance[0]))
    if not (distribution.discrete and np.isfinite(endpoint)):
        overflowed = bool(is_valid[usable[-1] + 1 :].any())
        _check_decay(log_distance, log_term, log_magnitude, overflowed, np.isfinite(endpoint))
    significant = np.flatnonzero(log_term > log_term.max() - _NEGLIGIBLE_LOG_RATIO)
    last = min(significant[-1] + 1, len(usable) - 1)
    if distribution.discrete:
        last = min(last, _find_last_summable_index(x[usable], median))
        if x[usable[last]] == endpoint:
            return _build_empty_tail(x[: usable[last] + 1])
    breakpoints = x[: usable[last] + 1]
    if log_term[last:].max() <= log_term.max() - _NEGLIGIBLE_LOG_RATIO:
        return _build_empty_tail(breakpoints)
    if last < 12:
        raise UnreliableExpectationError("its tail is too long to sum")
    indices = usable[[last, last - 4, last - 8, last - 12]]
    return _extrapolate_tail(
        breakpoints,
        x[indices],
        distance[indices],
        log_weight[indices],
        values[:, indices],
        distribution,
    )


def _find_density_cutoff(distribution: Distribution, x: Floats, log_weight: Floats) -> float | None:
    """Find where a non-negligible density drops to 0 inside the support that SciPy declares."""
    finite_indices = np.flatnonzero(np.isfinite(log_weight))
    if (
        not len(finite_indices)
        or finite_indices[-1] == len(x) - 1
        or log_weight[finite_indices[-1]] < -_NEGLIGIBLE_LOG_RATIO
    ):
        return None
    # At this distance, the cause is overflow in the density formula.
    if finite_indices[-1] * _LOG_STEP > 50:
        return None
    inside, outside = x[finite_indices[-1] : finite_indices[-1] + 2]
    if distribution.discrete:
        return float(outside) if abs(outside - x[0]) <= np.exp(_LOG_MAX_TERMS) else None
    for _ in range(10):
        grid = np.linspace(inside, outside, 65)
        last = min(np.flatnonzero(np.isfinite(distribution.log_density(grid)))[-1], 63)
        inside, outside = grid[last : last + 2]
    return float(inside)


def _build_empty_tail(breakpoints: Floats) -> TailRule:
    return TailRule(breakpoints, np.empty(0), np.empty(0), 0.0)


def _find_last_summable_index(x: Floats, median: float) -> int:
    return int(np.flatnonzero(np.abs(x - median) <= np.exp(_LOG_MAX_TERMS))[-1])


def _build_log_grid(
    distribution: Distribution, median: float, width: float, endpoint: float, side: int
) -> tuple[Floats, Floats]:
    """Return log-spaced points towards `endpoint`, and their distances.

    Distances are measured from `endpoint` if it is finite and the distribution is continuous, and
    otherwise outward from the centre.
    """
    if np.isfinite(endpoint) and not distribution.discrete:
        min_distance = max(abs(endpoint) * _MIN_RELATIVE_DISTANCE, 1e-300)
        if abs(median - endpoint) < 1e3 * min_distance:
            raise UnreliableExpectationError(
                "its mass is within floating-point resolution of a support endpoint"
            )
        log_distances = np.arange(np.log(abs(median - endpoint)), np.log(min_distance), -_LOG_STEP)
        x = endpoint - side * np.exp(log_distances)
        return np.append(median, x[1:]), np.abs(x - endpoint)
    max_log_distance = np.log(2.0**52) if distribution.discrete else _MAX_LOG_DISTANCE
    steps = np.exp(np.arange(np.log(width), max_log_distance, _LOG_STEP)) - width
    if distribution.discrete:
        steps = np.unique(np.minimum(np.round(steps), abs(endpoint - median)))
    return median + side * np.abs(steps), steps + width


def _check_decay(
    log_distance: Floats, log_term: Floats, log_magnitude: Floats, overflowed: bool, bounded: bool
) -> None:
    steps = np.diff(log_distance[-4:])
    slopes = np.diff(log_term[-4:]) / steps
    growth = np.diff(log_magnitude[-4:]) / steps
    decay = growth - slopes
    # Near a nonzero endpoint the grid ends early, so its slopes are less accurate.
    tolerance = 1e-6 if bounded else 1e-9
    if (slopes > -tolerance).all() and (decay > tolerance).all():
        if (
            slopes[-1] > slopes[0] - tolerance
            or _estimate_limiting_slope(log_distance, log_term) > -1e-6
        ):
            raise DivergentExpectationError
        raise UnreliableExpectationError(
            "its tail still grows at the floating-point limit, so it may be infinite"
        )
    is_accelerating = growth[-1] * decay[-2] > 1.05 * growth[-2] * decay[-1]
    if overflowed and growth[-1] > _MAX_POWER_EXPONENT and is_accelerating:
        raise UnreliableExpectationError("its tail overflows before convergence can be determined")


def _estimate_limiting_slope(log_distance: Floats, log_term: Floats) -> float:
    """Estimate the limit of a decreasing slope of the form a + b / (t + c).

    A factor log x in the integrand produces this form.
    """
    slopes, stride = np.diff(log_term) / np.diff(log_distance), len(log_distance) // 10
    first, second, third = slopes[[-1 - 2 * stride, -1 - stride, -1]]
    curvature = first - 2 * second + third
    if curvature > 1e-9:
        return float((2 * first * third - second * (first + third)) / curvature)
    return -np.inf


def _extrapolate_tail(
    breakpoints: Floats,
    x: Floats,
    distance: Floats,
    log_weight: Floats,
    values: Floats,
    distribution: Distribution,
) -> TailRule:
    """Extrapolate the tail beyond x[0].

    The weight decays at its last rate, and the integrand continues as a quadratic.
    """
    offsets = -np.abs(np.log(distance / distance[0]))
    rates = np.diff(log_weight) / -np.diff(offsets)
    if not (rates > 1e-6).all():
        raise UnreliableExpectationError("a density cannot be evaluated far enough into the tail")

    def compute_weights(node_count: int, rate: float) -> Floats:
        moments = np.array([1, 1, 2, 6])[:node_count] / rate ** np.arange(1, node_count + 1)
        powers = np.vander(offsets[:node_count], increasing=True).T
        return np.asarray(np.exp(log_weight[0]) * np.linalg.solve(powers, moments))

    weights = compute_weights(3, rates[0])
    value = values[:, :3] @ weights
    # Allow for the rate to keep drifting over the decay length of the weight.
    drifted_rate = rates[0] + abs(rates[0] - rates[1]) * (1 + 1 / rates[0])
    error = np.abs(values @ compute_weights(4, rates[0]) - value)
    error += np.abs(values[:, :3] @ compute_weights(3, drifted_rate) - value)
    # An integrand that is a power of the distance is extrapolated more accurately together with the
    # weight.
    terms = values * np.exp(log_weight - log_weight[0])
    term_rates = np.log(terms[:, 1:3] / terms[:, :2]) / -np.diff(offsets[:3])
    power_value = values[:, 0] * np.exp(log_weight[0]) / term_rates[:, 0]
    power_error = (
        np.abs(power_value * (term_rates[:, 0] - term_rates[:, 1]))
        * (1 + 1 / term_rates[:, 0])
        / term_rates[:, 0]
    )
    use_power = (term_rates[:, 0] > 1e-6) & (power_error < error)
    error = np.where(use_power, power_error, error)
    correction = np.where(use_power, power_value - value, 0.0)
    # The sum already includes the last term, and the integral counts half of it.
    if distribution.discrete:
        weights[0] -= np.exp(log_weight[0]) / distance[0] / 2
    return TailRule(breakpoints, x[:3], weights, 2 * error, correction)
