"""Batched, bounded maximisation of many small functions that NumPy evaluates together."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from akaike.runtime.arrays import Bools, Floats, Ints
lazy from akaike.numerics.batched_newton import BatchedNewton

#: Each round of Newton's method has a limited number of evaluations and recomputes its units.
MAX_NEWTON_ROUNDS = 10
# Below this curvature per unit, a function is flat, even if noise masks its divergence.
_FLAT_CURVATURE = 1e-4
# The finite-difference error of any curvature, as a fraction of the largest.
_RELATIVE_CURVATURE_ERROR = 1e-8


class MaximiserStatus(IntEnum):
    CONVERGED = 0
    #: The function is asymptotically flat: its supremum is known, but not its location.
    FLAT = 1
    FAILED = 2
    #: The maximum is at a non-differentiable point or a discontinuity, so derivatives do not apply.
    NON_SMOOTH = 3


class BatchDerivatives(NamedTuple):
    """Values, gradients and Hessians, with one row per problem."""

    value: Floats
    gradient: Floats
    hessian: Floats

    def is_finite(self) -> Bools:
        total: Floats = self.value + self.gradient.sum(1) + self.hessian.sum((1, 2))
        return np.isfinite(total)


class ParameterSpace(NamedTuple):
    """The bounds and units of the coordinates. Equal bounds fix a coordinate."""

    lower: Floats
    upper: Floats
    #: Takes and returns one row per coordinate.
    get_units: Callable[[Floats], Floats]

    @classmethod
    def unbounded(cls, k: int) -> ParameterSpace:
        return cls(np.full(k, -np.inf), np.full(k, np.inf), np.ones_like)


class BatchMaxima(NamedTuple):
    theta: Floats
    value: Floats
    status: Ints

    def update_rows(
        self, rows: Ints, other: BatchMaxima, selection: Bools | slice = slice(None)
    ) -> None:
        for target, source in zip(self, other, strict=True):
            target[rows[selection]] = source[selection]


#: Takes coordinates and their problem indices.
type BatchedFunction = Callable[[Floats, Ints], BatchDerivatives]


def maximise_batch(
    objective: BatchedFunction,
    start: Floats,
    space: ParameterSpace,
    max_rounds: int = MAX_NEWTON_ROUNDS,
) -> BatchMaxima:
    """Maximise from each row of `start`. Derivatives are scaled by `space.get_units`."""
    active, theta = np.arange(len(start)), np.clip(start, space.lower, space.upper)
    maxima = BatchMaxima(
        theta, np.full(len(active), -np.inf), np.full(len(active), MaximiserStatus.FAILED)
    )
    for _ in range(max_rounds):
        if len(active):
            round_maxima, unfinished = _run_round(objective, theta[active], active, space)
            unfinished &= round_maxima.value > maxima.value[active]
            maxima.update_rows(active, round_maxima)
            active = active[unfinished]
    return maxima


def _run_round(
    objective: BatchedFunction, start: Floats, indices: Ints, space: ParameterSpace
) -> tuple[BatchMaxima, Bools]:
    """Run Newton's method in the units at `start`. Also return the unfinished mask."""
    unit = space.get_units(start.T).T

    def to_coordinates(points: Floats, active: Ints | slice) -> tuple[Floats, Floats]:
        """Return the coordinates, and the ratio of the units at `start` to theirs."""
        unclipped = start[active] + points * unit[active]
        theta = np.minimum(np.maximum(unclipped, space.lower), space.upper)
        return theta, unit[active] / space.get_units(theta.T).T

    # Widen the bounds slightly, so that rounding cannot prevent a point from reaching them.
    batch = BatchedNewton((np.array(space[:2])[:, None] - start) / unit * (1 + 1e-15))
    while len(active := batch.pending):
        theta, ratio = to_coordinates(batch.requested_points, active)
        derivatives = objective(theta, indices[active])
        hessian = derivatives.hessian * ratio[:, None] * ratio[:, :, None]
        batch.submit_evaluations(
            np.where(derivatives.is_finite(), -derivatives.value, np.inf),
            -ratio * derivatives.gradient,
            -hessian,
        )
    points, losses, hessians = batch.get_results()
    theta, ratio = to_coordinates(points, slice(None))
    free = batch.finished_mask[:, None] & (space.lower < theta) & (theta < space.upper)
    curvatures = hessians / (ratio[:, None] * ratio[:, :, None])
    status = _classify_stationary_points(curvatures, free, batch.diverged_mask)
    status = np.where(batch.finished_mask, status, MaximiserStatus.FAILED)
    return BatchMaxima(theta, -losses, status), batch.unfinished_mask


def _classify_stationary_points(curvatures: Floats, free: Bools, diverged: Bools) -> Ints:
    """Classify each final point as a maximum, a plateau or a saddle point."""
    free_curvatures = np.where(free[:, None] & free[:, :, None], curvatures, np.eye(free.shape[1]))
    eigenvalues = np.linalg.eigvalsh(np.nan_to_num(free_curvatures))
    min_eigenvalue, max_eigenvalue = eigenvalues[:, 0], eigenvalues[:, -1]
    is_flat = diverged | (min_eigenvalue < _FLAT_CURVATURE)
    is_saddle = min_eigenvalue < -10 * _FLAT_CURVATURE - _RELATIVE_CURVATURE_ERROR * max_eigenvalue
    status = np.where(is_flat, MaximiserStatus.FLAT, MaximiserStatus.CONVERGED)
    return np.where(is_saddle, MaximiserStatus.FAILED, status)
