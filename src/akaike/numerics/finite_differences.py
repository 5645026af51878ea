"""Finite-difference derivatives of functions with no closed form, such as gamma tails."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from akaike.runtime.arrays import Floats, Ints

# With fourth-order formulas, truncation (step⁴) and rounding (1e-15 / step²) both stay near 1e-9.
_STEP = 1e-3
#: The offsets at which a function is evaluated along a direction, in steps.
STENCIL_OFFSETS = np.array([-2.0, -1.0, 1.0, 2.0])


class Jet(NamedTuple):
    """Values with their derivatives. The Hessian is its upper triangle, row by row."""

    value: Floats
    score: list[Floats]
    hessian: list[Floats]


@functools.cache
def get_triangle_indices(k: int) -> list[tuple[int, int]]:
    """Return the (row, column) index of each entry of `Jet.hessian`."""
    return [(i, j) for i in range(k) for j in range(i, k)]


@functools.cache
def get_packed_indices(k: int) -> Ints:
    """Return the index in `Jet.hessian` of each entry of a symmetric k × k matrix."""
    indices = np.empty((k, k), np.intp)
    i, j = np.triu_indices(k)
    indices[i, j] = indices[j, i] = np.arange(len(i))
    return indices


@functools.cache
def get_stencil_directions(k: int) -> Floats:
    """Return the direction for each entry of `Jet.hessian`: an axis or a sum of two axes."""
    return np.array([np.maximum(*np.eye(k)[[i, j]]) for i, j in get_triangle_indices(k)])


def compute_directional_derivatives(differences: Floats, step: float) -> tuple[Floats, Floats]:
    """Compute two derivatives along a direction from `differences` at `STENCIL_OFFSETS`."""
    left2, left, right, right2 = differences
    slope = (8 * (right - left) - (right2 - left2)) / (12 * step)
    return slope, (16 * (left + right) - (left2 + right2)) / (12 * step * step)


def assemble_hessian(curvatures: Floats, k: int) -> list[Floats]:
    """Return the upper triangle of the Hessian from directional second derivatives."""
    by_index = dict(zip(get_triangle_indices(k), curvatures, strict=True))
    return [
        curvature if i == j else (curvature - by_index[i, i] - by_index[j, j]) / 2
        for (i, j), curvature in by_index.items()
    ]


def compute_numerical_jet(
    function: Callable[[Floats], Floats], theta: Floats, unit: Floats, lower: Floats, upper: Floats
) -> Jet:
    """Differentiate a broadcasting `function` at `theta`, scaled by `unit`.

    The stencil is shifted to lie within `lower` and `upper`.
    """
    k = len(theta)
    points = get_stencil_directions(k).T[:, None] * STENCIL_OFFSETS[:, None]
    padding = (1,) * (theta.ndim - 1)
    step = _STEP * unit
    lower, upper = lower.reshape(k, *padding), upper.reshape(k, *padding)
    centre = np.clip(theta, lower + 2.001 * step, upper - 2.001 * step)
    stencil_points = centre[:, None] + step[:, None] * points.reshape(k, -1, *padding)
    values = function(np.concatenate([theta[:, None], centre[:, None], stencil_points], axis=1))
    differences = (values[2:] - values[1]).reshape(4, -1, *values.shape[1:])
    slopes, curvatures = compute_directional_derivatives(differences, _STEP)
    score = [slope for (i, j), slope in zip(get_triangle_indices(k), slopes, strict=True) if i == j]
    hessian = assemble_hessian(curvatures, k)
    if (centre != theta).any():
        score = extrapolate_jet(Jet(values[1], score, hessian), (theta - centre) / unit).score
    return Jet(values[0], score, hessian)


def extrapolate_jet(jet: Jet, step: Floats) -> Jet:
    """Extrapolate `jet` by a short `step`."""
    value, score = jet.value, list(jet.score)
    for j in (j for j in range(len(score)) if step[j].any()):
        previous_score = score[j]
        for i, index in enumerate(get_packed_indices(len(score))[j]):
            score[i] = score[i] + jet.hessian[index] * step[j]
        value = value + (previous_score + score[j]) * (step[j] / 2)
    return Jet(value, score, jet.hessian)
