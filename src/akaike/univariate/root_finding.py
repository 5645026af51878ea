"""Batched root finding for increasing functions, with few evaluations."""

from collections.abc import Callable
from enum import Enum, auto

import numpy as np

from akaike.runtime.arrays import Floats, Ints

_MAX_ITERATIONS = 100
_TOLERANCE = 1e-6
# The offset below an integer at which a function's left limit is evaluated.
_LEFT_LIMIT_OFFSET = 1e-6


class Discontinuity(Enum):
    NONE = auto()
    #: Jumps at integers, and increases between them.
    MIXED = auto()
    #: Jumps at integers, and is constant between them.
    STEP = auto()


# The bracket width at convergence: relative to `step` if continuous, otherwise absolute.
_BRACKET_TOLERANCE = {
    Discontinuity.NONE: 1e-7,
    Discontinuity.MIXED: 2 * _LEFT_LIMIT_OFFSET,
    Discontinuity.STEP: 1.0,
}


def find_crossings(
    function: Callable[[Floats, Ints], Floats],
    target: Floats,
    origin: Floats,
    step: Floats,
    max_abs: float,
    discontinuity: Discontinuity = Discontinuity.NONE,
) -> Floats:
    """Find the smallest point at which each function reaches `target`.

    Uses a safeguarded secant method. `function` takes points and their problem indices. Each
    function is approximately 0 at `origin` and 1 at `origin + step`. The result is infinite for a
    crossing beyond ±`max_abs`, and NaN if an evaluation is NaN.
    """
    roots, active = np.full(len(target), np.nan), np.arange(len(target))
    low, high = np.full(len(active), -np.inf), np.full(len(active), np.inf)
    previous_x, previous_residual = origin, -target
    x = np.clip(origin + step * target, -max_abs, max_abs)
    may_jump = np.zeros(len(active), dtype=bool)
    for _ in range(_MAX_ITERATIONS):
        if discontinuity is not Discontinuity.NONE:
            should_snap = may_jump | (discontinuity is Discontinuity.STEP)
            x = np.where(should_snap, _snap_to_integers(x, low, high), x)
        residual = function(x, active) - target[active]
        low, high = np.where(residual < 0, x, low), np.where(residual < 0, high, x)
        secant = x - residual * (x - previous_x) / (residual - previous_residual)
        inside = (low < secant) & (secant < high)
        is_converged = (np.abs(residual) < _TOLERANCE) & (discontinuity is not Discontinuity.STEP)
        tolerance_unit = step if discontinuity is Discontinuity.NONE else 1
        width_tolerance = _BRACKET_TOLERANCE[discontinuity] * tolerance_unit
        is_bracket_closed = high - low <= np.maximum(width_tolerance, 2 * np.spacing(np.abs(x)))
        stop_conditions = [
            np.isnan(residual),
            is_converged,
            is_bracket_closed,
            low >= max_abs,
            high <= -max_abs,
        ]
        roots[active] = np.select(stop_conditions, [np.nan, x, high, np.inf, -np.inf], np.nan)
        # Until the root is bracketed, the distance from `origin` may triple at each iteration.
        max_step = np.maximum(2 * np.abs(x - origin), step)
        expanded_x = np.where(
            inside, np.clip(secant, x - max_step, x + max_step), x - np.sign(residual) * max_step
        )
        is_slow = np.abs(residual) > np.abs(previous_residual) / 2
        bracketed_x = np.where(inside & ~is_slow, secant, (low + high) / 2)
        is_bracketed = np.isfinite(high - low)
        next_x = np.where(is_bracketed, bracketed_x, np.clip(expanded_x, -max_abs, max_abs))
        # Slow secant convergence suggests a discontinuity.
        may_jump |= np.abs(residual) > np.abs(previous_residual) / 3
        is_active = ~np.logical_or.reduce(stop_conditions)
        if not len(active := active[is_active]):
            break
        previous_x, previous_residual, x, low, high, origin, step, may_jump = (
            array[is_active] for array in (x, residual, next_x, low, high, origin, step, may_jump)
        )
    return roots


def _snap_to_integers(x: Floats, low: Floats, high: Floats) -> Floats:
    """Return the next trial point in the bracket (`low`, `high`).

    Integers come first, then the left limit at the last jump, and only then `x`.
    """
    first, last = np.floor(low) + 1, np.ceil(high) - 1
    fallback = np.where(high == np.floor(high), high - _LEFT_LIMIT_OFFSET, x)
    return np.where(first <= last, np.clip(np.round(x), first, last), fallback)
