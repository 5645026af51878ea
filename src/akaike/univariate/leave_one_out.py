"""Leave-one-out estimates for each cell, much faster than refitting for every cell."""

import numpy as np

from akaike.numerics.maximiser import BatchDerivatives, MaximiserStatus, maximise_batch
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.parallel import Workers, split_into_blocks
from akaike.univariate.cells import CellData, Cells, count_cells, get_exact_cells
from akaike.univariate.estimation import SMALL_SAMPLE_SIZE, estimate_parameters, get_full_space
from akaike.univariate.family import UnivariateFamily
from akaike.univariate.likelihood import (
    broadcast_coordinates,
    compute_cell_logliks,
    compute_loglik_derivatives,
)

# A tenth of the guaranteed agreement with exact refits, in log density and in coordinates.
_TOLERANCE = 1e-7
_INITIAL_BATCH_SIZE = 8
_MAX_BLOCK_VALUES = 500_000
_STEP = 1e-4


def compute_leave_one_out_estimates(
    family: UnivariateFamily, data: CellData, theta: Floats, workers: Workers
) -> list[Floats]:
    """Compute one row of coordinates per cell for each part of `data`.

    A row is NaN if there is no estimate.
    """
    with np.errstate(all="ignore"):
        if not len(theta):
            return [np.empty((len(cells), 0)) for cells in data]
        if (exact := get_exact_cells(data)) is not None:
            solution = family.solve_leave_one_out(exact.lower, exact.weights)
            if solution is not None:
                return [np.concatenate(solution).T]
        cubic = None
        if family.is_smooth and count_cells(data) > SMALL_SAMPLE_SIZE:
            cubic = _CubicApproximation(family, data, theta)
        return [
            _estimate_part(family, data, part, theta, cubic, workers) for part in range(len(data))
        ]


def compute_held_out_logliks(family: UnivariateFamily, cells: Cells, estimates: Floats) -> Floats:
    """Compute each cell's log-likelihood at the corresponding row of `estimates`."""
    with np.errstate(all="ignore"):
        single_cells = cells.to_single_cell_samples()
        values = compute_cell_logliks(family, single_cells, broadcast_coordinates(estimates))[:, 0]
    return np.where(np.isnan(estimates).any(axis=1), np.nan, values)


def _estimate_part(
    family: UnivariateFamily,
    data: CellData,
    part_index: int,
    theta: Floats,
    cubic: _CubicApproximation | None,
    workers: Workers,
) -> Floats:
    """Refit the most influential cells until the cubic approximation matches the refits."""
    cells = data[part_index]
    if cubic is None:
        start = np.tile(theta, (len(cells), 1))
        return _refit_without_cells(family, data, part_index, np.arange(len(cells)), start, workers)
    estimates = cubic.estimate_leave_one_out(cells)
    unit = family.get_units(theta)
    approximate_logliks = compute_held_out_logliks(family, cells, estimates)
    shift = np.abs((estimates - theta) / unit).max(axis=1)
    in_sample_logliks = compute_cell_logliks(family, cells, broadcast_coordinates(theta[None]))[0]
    loglik_change = np.abs(approximate_logliks - in_sample_logliks)
    order = np.argsort(-np.nan_to_num(shift * shift * (loglik_change + shift), nan=np.inf))
    refitted_count, batch_size = 0, _INITIAL_BATCH_SIZE
    while refitted_count < len(order):
        batch = order[refitted_count : refitted_count + batch_size]
        start = np.where(np.isnan(estimates[batch]), theta, estimates[batch])
        refitted = _refit_without_cells(family, data, part_index, batch, start, workers)
        estimates[batch] = refitted
        exact_logliks = compute_held_out_logliks(family, cells.select_cells(batch), refitted)
        logliks_agree = (np.abs(exact_logliks - approximate_logliks[batch]) < _TOLERANCE).all()
        if logliks_agree and (np.abs(refitted - start) < _TOLERANCE * unit).all():
            break
        refitted_count, batch_size = refitted_count + batch_size, 2 * batch_size
    return estimates


def _refit_without_cells(
    family: UnivariateFamily,
    data: CellData,
    part_index: int,
    dropped: Ints,
    start: Floats,
    workers: Workers,
) -> Floats:
    def refit_block(block: slice) -> Floats:
        remaining = [
            *data[:part_index],
            data[part_index].leave_out(dropped[block]),
            *data[part_index + 1 :],
        ]
        training_data = tuple(cells for cells in remaining if cells.weights.any())
        maxima = estimate_parameters(family, training_data, start[block])
        return np.where((maxima.status == MaximiserStatus.FAILED)[:, None], np.nan, maxima.theta)

    if sum(cells.weights.sum() for cells in data) < 2:
        return np.full_like(start, np.nan)
    slices = split_into_blocks(len(dropped), _MAX_BLOCK_VALUES // count_cells(data))
    return np.concatenate(workers.map(refit_block, slices, "Refitting"))


class _CubicApproximation:
    """A third-order expansion of the full log-likelihood around its maximum.

    Evaluating it needs no pass over the data.
    """

    def __init__(self, family: UnivariateFamily, data: CellData, theta: Floats) -> None:
        self.family = family
        self.theta = theta
        self.unit = family.get_units(theta)
        self.space = get_full_space(family)
        steps = _STEP * np.diag(self.unit)
        points = np.vstack([theta, theta + steps, theta - steps])
        points = np.clip(points, self.space.lower, self.space.upper)
        derivatives = compute_loglik_derivatives(family, data, points)
        ratio = self.unit / family.get_units(points.T).T
        hessians = derivatives.hessian * ratio[:, :, None] * ratio[:, None]
        self.gradient, self.hessian = derivatives.gradient[0], hessians[0]
        forward_points, backward_points = np.split(points[1:], 2)
        forward_hessians, backward_hessians = np.split(hessians[1:], 2)
        widths = np.diag(forward_points - backward_points) / self.unit
        self.third_derivatives = (forward_hessians - backward_hessians) / widths[:, None, None]

    def estimate_leave_one_out(self, cells: Cells) -> Floats:
        single_cells = cells.to_single_cell_samples()

        def objective(theta: Floats, indices: Ints) -> BatchDerivatives:
            cell_derivatives = compute_loglik_derivatives(
                self.family, (single_cells.select_samples(indices),), theta
            )
            return BatchDerivatives(
                *(a - b for a, b in zip(self._evaluate(theta), cell_derivatives, strict=True))
            )

        maxima = maximise_batch(objective, np.tile(self.theta, (len(cells), 1)), self.space)
        return np.where((maxima.status == MaximiserStatus.CONVERGED)[:, None], maxima.theta, np.nan)

    def _evaluate(self, theta: Floats) -> BatchDerivatives:
        step = (theta - self.theta) / self.unit
        curvature = np.tensordot(step, self.third_derivatives, axes=1)
        linear = step @ self.hessian
        quadratic = np.einsum("bij,bj->bi", curvature, step)
        ratio = self.family.get_units(theta.T).T / self.unit
        return BatchDerivatives(
            np.einsum("bi,bi->b", step, self.gradient + linear / 2 + quadratic / 6),
            (self.gradient + linear + quadratic / 2) * ratio,
            (self.hessian + curvature) * ratio[:, :, None] * ratio[:, None],
        )
