"""Derivative-free profile likelihood, for cases in which Newton's method fails.

These are a non-differentiable density and a maximum at the boundary of the support. The quantile
constraint determines the location, or else the scale, which leaves a search in one or two
dimensions.
"""

from collections.abc import Callable

import numpy as np

from akaike.runtime.arrays import Floats
from akaike.univariate.cells import CellData
from akaike.univariate.family import UnivariateFamily
from akaike.univariate.likelihood import compute_log_likelihood

_GRID = np.linspace(-1, 1, 9)
_GOLDEN_FRACTION, _GOLDEN_ITERATIONS = (5**0.5 - 1) / 2, 42
# The maximum distance of the log scale from its estimate.
_MAX_LOG_SCALE_OFFSET = 24.0
# The GEV likelihood is unbounded in the shape, so the shape is limited to twice its estimate plus
# this offset.
_MAX_SHAPE_OFFSET = 3.0


def maximise_at_shape(
    family: UnivariateFamily, data: CellData, theta: Floats, x: Floats, p: Floats, *shape: Floats
) -> Floats:
    """Return the maximum log-likelihood at `shape` such that quantile `p` equals `x`.

    `x`, `p` and `shape` have one row per problem.
    """
    z = family.quantile(p, [*np.zeros((len(theta) - len(shape), 1)), *shape])

    def compute_logliks(*coordinates: Floats) -> Floats:
        thetas = np.stack(np.broadcast_arrays(*coordinates, *shape), axis=-1)
        logliks = compute_log_likelihood(family, data, thetas.reshape(-1, len(theta)))
        return np.where(np.isnan(logliks), -np.inf, logliks).reshape(z.shape)

    if family.support[0] == 0:
        return compute_logliks(np.log(x / z))
    low = np.full(z.shape, theta[1] - _MAX_LOG_SCALE_OFFSET)
    return _maximise_golden_section(
        lambda log_scale: compute_logliks(x - z * np.exp(log_scale), log_scale),
        low,
        low + 2 * _MAX_LOG_SCALE_OFFSET,
    )


def maximise_over_shapes(
    family: UnivariateFamily, data: CellData, theta: Floats, x: Floats, p: Floats
) -> Floats:
    """Maximise over shapes from −1, on successively finer grids of log(shape + 2)."""
    has_location = family.support[0] < 0
    grid_max = np.log(2 * max(theta[-1], 0) + 2 + _MAX_SHAPE_OFFSET) if has_location else 10.0
    best = np.full_like(x, grid_max / 2)
    for refinement in range(6 if has_location else 18):
        grid = np.clip(best + grid_max / 2 * _GRID / 4**refinement, 0, grid_max)
        logliks = maximise_at_shape(family, data, theta, x, p, np.exp(grid) - 2)
        best = np.take_along_axis(grid, logliks.argmax(1, keepdims=True), 1)
    return np.asarray(logliks.max(1, keepdims=True))


def _maximise_golden_section(
    function: Callable[[Floats], Floats], low: Floats, high: Floats
) -> Floats:
    """Return the maxima of unimodal functions, which may be −∞ left of the maximum."""
    x = low + _GOLDEN_FRACTION * (high - low)
    value = function(x)
    for _ in range(_GOLDEN_ITERATIONS):
        is_right_larger = high - x > x - low
        trial = x + (1 - _GOLDEN_FRACTION) * (np.where(is_right_larger, high, low) - x)
        trial_value = function(trial)
        is_better = np.where(is_right_larger, trial_value >= value, trial_value > value)
        discarded = np.where(is_better, x, trial)
        low, high = np.where(is_better == is_right_larger, [discarded, high], [low, discarded])
        x = np.where(is_better, trial, x)
        value = np.maximum(trial_value, value)
    return value
