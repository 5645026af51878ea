"""Batched Newton's method, in which the caller evaluates many losses together."""

import numpy as np

from akaike.numerics import codes
from akaike.numerics.kernels.replay import (
    EVALUATION_COUNT,
    PENDING,
    EvaluationRecord,
    look_up_loss,
    replay_fits,
)
from akaike.numerics.minimiser import Minimiser, SolverConfig
from akaike.runtime.arrays import Bools, Floats

# The cost of replaying is quadratic in this limit.
_MAX_EVALUATIONS = 20
# The tolerance on twice the predicted decrease of a step, limited by finite-difference error.
_TOLERANCE = 1e-10
# Limits the first step to half a unit, so that it stays near the maximum closest to its start.
_METRIC_SCALE = 36.0


class BatchedNewton:
    """A batch of minimisations that start at 0.

    While any are `pending`, evaluate `requested_points` and call `submit_evaluations`.
    """

    def __init__(self, bounds: Floats) -> None:
        """`bounds` stacks the lower and upper bounds, with one row per fit."""
        self._bounds, self._evaluation_count = np.ascontiguousarray(bounds), 0
        _, count, k = bounds.shape
        shape = _MAX_EVALUATIONS + 1, count, k
        arrays = np.zeros(shape), np.full(shape[:2], np.inf), np.empty(shape), np.empty((*shape, k))
        self._record = EvaluationRecord(*arrays, np.zeros(3, np.intp))
        roles = np.full(k, codes.AUXILIARY)
        config = SolverConfig(
            _METRIC_SCALE * np.eye(k), np.empty((0, k)), np.empty((2, k)), roles, 1.0
        )
        # Every evaluation includes the Hessian.
        self._newton = Minimiser(config._replace(hessian_cost=0.0), look_up_loss, self._record, k)
        self._scratch = np.arange(k), np.empty((k + 1, k))
        self._status, self._last_evaluation = np.empty(count, np.intp), np.empty(count, np.intp)
        self.pending = np.arange(count)

    @property
    def requested_points(self) -> Floats:
        return np.asarray(self._record.points[self._evaluation_count, self.pending])

    def submit_evaluations(self, losses: Floats, gradients: Floats, hessians: Floats) -> None:
        record, active = self._record, self.pending
        index = self._evaluation_count, active
        record.losses[index] = losses
        record.gradients[index] = gradients
        record.hessians[index] = hessians
        self._evaluation_count += 1
        self._last_evaluation[active] = record.cursor[EVALUATION_COUNT] = self._evaluation_count
        replay_fits(
            self._newton.solver, *self._scratch, _TOLERANCE, active, self._bounds, self._status
        )
        is_pending = self._status[active] == PENDING
        self.pending = active[is_pending & (self._evaluation_count < _MAX_EVALUATIONS)]

    @property
    def unfinished_mask(self) -> Bools:
        return np.asarray(self._status == PENDING)

    @property
    def diverged_mask(self) -> Bools:
        return np.asarray(self._status == codes.BOUNDARY)

    @property
    def finished_mask(self) -> Bools:
        return np.asarray((self._status == codes.CONVERGED) | self.diverged_mask)

    def get_results(self) -> tuple[Floats, Floats, Floats]:
        """Return each fit's point, its loss, and the Hessian at the lowest loss.

        The point is the final one if the fit finished, otherwise the one with the lowest loss.
        """
        record, problems = self._record, np.arange(len(self._last_evaluation))
        is_evaluated = np.arange(self._evaluation_count)[:, None] < self._last_evaluation
        losses = np.where(is_evaluated, record.losses[: self._evaluation_count], np.inf)
        lowest = losses.argmin(axis=0)
        index = np.where(self.finished_mask, self._last_evaluation, lowest), problems
        return record.points[index], record.losses[index], record.hessians[lowest, problems]
