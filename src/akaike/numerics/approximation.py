"""Approximate weighted sums and bulk evaluations of a smooth function with few calls."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from akaike.runtime.arrays import Floats

_MAX_UNCOMPRESSED_VALUES, _GAUSS_NODE_COUNT, _CHEBYSHEV_NODE_COUNT = 512, 12, 16


def compute_gauss_rule(values: Floats, weights: Floats, node_count: int) -> tuple[Floats, Floats]:
    """Compute nodes and weights that match the first 2 × `node_count` - 1 moments.

    Uses the Golub-Welsch algorithm. The returned weights sum to 1.
    """
    basis = np.zeros((node_count, len(values)))
    basis[0] = np.sqrt(weights / weights.sum())
    for j in range(1, node_count):
        vector = values * basis[j - 1]
        for _ in range(2):
            vector -= basis @ vector @ basis
        basis[j] = vector / np.linalg.norm(vector)
    nodes, eigenvectors = np.linalg.eigh(basis * values @ basis.T)
    return nodes, eigenvectors[0] ** 2


def compress_weighted_values(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return a few hundred weighted points over which a smooth function has the same sum.

    Each segment of the range uses a Gauss rule. The segments halve in width towards each endpoint,
    beyond which the function may have a pole, and the outermost values are retained.
    """
    if len(values) <= _MAX_UNCOMPRESSED_VALUES or not np.isfinite(values).all():
        return values, weights
    values, indices = np.unique(values, return_inverse=True)
    totals, steps = np.bincount(indices, weights), np.ptp(values) * 0.5 ** np.arange(1, 50)
    cuts = np.unique(np.searchsorted(values, np.r_[values[0] + steps, values[-1] - steps]))
    segments = []
    for x, w in zip(np.split(values, cuts), np.split(totals * 1.0, cuts), strict=True):
        if len(x) > 2 * _GAUSS_NODE_COUNT:
            nodes, node_weights = compute_gauss_rule(x - x[0], w, _GAUSS_NODE_COUNT)
            x, w = nodes + x[0], node_weights * w.sum()
        segments.append([x, w])
    points, weights = np.hstack(segments)
    return points, weights


def interpolate_function(function: Callable[[Floats], Floats], x: Floats) -> Floats:
    """Evaluate `function` at `x` to about ten digits by piecewise Chebyshev interpolation.

    Segments are bisected until their series converge.
    """
    result, nodes = np.empty(len(x)), chebyshev.chebpts2(_CHEBYSHEV_NODE_COUNT)
    to_series = np.linalg.inv(chebyshev.chebvander(nodes, _CHEBYSHEV_NODE_COUNT - 1))
    segments = [np.arange(len(x))]
    while segments:
        segment_x = x[rows := segments.pop()]
        if len(rows) <= 3 * _CHEBYSHEV_NODE_COUNT or not (segment_x > segment_x.min()).any():
            distinct, indices = np.unique(segment_x, return_inverse=True)
            result[rows] = function(distinct)[indices]
            continue
        low, half_width = segment_x.min(), np.ptp(segment_x) / 2
        values = function(low + half_width * (nodes + 1))
        series, magnitudes = to_series @ values, np.abs(values)
        if np.abs(series[-2:]).max() <= 1e-10 * magnitudes.min() + 1e-12 * magnitudes.max():
            result[rows] = chebyshev.chebval((segment_x - low) / half_width - 1, series)
        elif np.isnan(values).all():  # The domain is assumed to be an interval.
            result[rows] = np.nan
        else:
            left = (segment_x < low + half_width) | (segment_x == low)
            segments += [rows[left], rows[~left]]
    return result
