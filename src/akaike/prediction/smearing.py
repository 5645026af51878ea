"""Duan's smearing estimate for many models, each as a Chebyshev series in its mean.

The inverse transformation is evaluated once, on a grid of means by residuals. The series of each
model then follows from the Chebyshev moments of its residuals.
"""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.polynomial import chebyshev

from akaike.numerics.tracing import Value, stop_gradient
from akaike.runtime.arrays import Floats

_NODE_COUNT, _TOLERANCE = 64, 1e-11


def evaluate_series(mean: Value, *parameters: Value) -> Value:
    """Evaluate a series at `mean` by Clenshaw's recurrence, with the residuals held constant."""
    midpoint, scale, constant, *coefficients = map(stop_gradient, parameters)
    x, current, previous = (mean - midpoint) * scale, 0.0, 0.0
    for coefficient in coefficients[::-1]:
        current, previous = 2 * x * current + (coefficient - previous), current
    return x * current + (constant - previous)


def _compute_midrange(arrays: Iterable[Floats]) -> tuple[float, float]:
    """Return the midpoint and half-width of the range of `arrays`."""
    extrema = np.array(
        [[np.fmin.reduce(array, None), np.fmax.reduce(array, None)] for array in arrays]
    )
    return (extrema.max() + extrema.min()) / 2, np.ptp(extrema) / 2 + 1e-6 * np.abs(extrema).max()


def compute_smearing_series(
    inverse: Callable[[Floats], Floats],
    means: Iterable[Floats],
    residuals: Callable[[], Iterable[Floats]],
    weights: Floats,
) -> Floats | None:
    """Compute the `parameters` of `evaluate_series` by model; None if not converged.

    `residuals` yields chunks of a few models each.
    """
    mean_centre, mean_radius = _compute_midrange(means)
    residual_centre, residual_radius = _compute_midrange(residuals())
    nodes = chebyshev.chebpts1(_NODE_COUNT)
    to_series = np.linalg.inv(chebyshev.chebvander(nodes, _NODE_COUNT - 1))
    grid = inverse(
        mean_centre + mean_radius * nodes[:, None] + residual_centre + residual_radius * nodes
    )
    coefficients = to_series @ grid @ to_series.T
    is_significant = ~(np.abs(coefficients) < _TOLERANCE * np.abs(grid).mean())
    # Round lengths up to a multiple of 8, because each length is compiled separately.
    size, order = (
        -(-(1 + np.flatnonzero(is_significant.any(axis=axis))[-1]) // 8) * 8 for axis in (1, 0)
    )
    if max(size, order) >= _NODE_COUNT:
        return None
    scaled_chunks = ((chunk - residual_centre) / residual_radius for chunk in residuals())
    moments = [
        np.moveaxis(chebyshev.chebvander(chunk, order - 1), 2, 0) @ weights
        for chunk in scaled_chunks
    ]
    series = (coefficients[:size, :order] @ np.hstack(moments)).T
    return np.asarray(np.c_[np.tile([mean_centre, 1 / mean_radius], (len(series), 1)), series])
