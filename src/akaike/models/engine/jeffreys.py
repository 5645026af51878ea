"""Firth's penalty: the loss minus half the log-determinant of its Hessian."""

import numpy as np

from akaike.numerics.codes import GRADIENT, HESSIAN
from akaike.numerics.minimiser import Minimiser
from akaike.numerics.qr import compute_inverse_root
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.parallel import split_into_blocks
lazy from akaike.models.engine.rows import RowDerivatives, RowsObjective

# Finite-difference steps: in a linear predictor, and in standard errors of the coefficients.
_ETA_STEP, _COEFFICIENT_STEP = 1e-4, 5e-3
_MAX_BATCH_VALUES, _MAX_BATCH_ITERATIONS = 2**21, 30
_DECREMENT_TOLERANCE = 1e-14


def get_log_det_gradient(minimiser: Minimiser, columns: Ints, coef: Floats, root: Floats) -> Floats:
    """Return the gradient of log det H for any objective, where `root` whitens H.

    It is the sum of the second derivatives of the loss gradient along the columns of `root`.
    """
    total = -2 * len(columns) * minimiser.evaluate(columns, coef, GRADIENT).gradient
    for step in _COEFFICIENT_STEP * np.vstack([root.T, -root.T]):
        total += minimiser.evaluate(columns, coef + step, GRADIENT).gradient
    return np.asarray(total / _COEFFICIENT_STEP**2)


def get_eta_derivatives(derivatives: RowDerivatives, eta: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the first three derivatives of each row's loss in its only predictor."""
    _, (slope_below,), ((curvature_below,),) = derivatives([eta - _ETA_STEP])
    _, (slope_above,), ((curvature_above,),) = derivatives([eta + _ETA_STEP])
    third = (curvature_above - curvature_below) / (2 * _ETA_STEP)
    slope = (slope_above + slope_below) / 2 - third * _ETA_STEP**2 / 2
    return slope, (curvature_above + curvature_below) / 2, third


def get_row_log_det_gradient(
    objective: RowsObjective, columns: Ints, coef: Floats, root: Floats
) -> Floats:
    """Return `get_log_det_gradient` in closed form, for independent rows with one predictor."""
    matrix = objective.matrix[objective.layout.design_rows[columns]]
    eta = coef @ matrix + (0.0 if objective.design.offset is None else objective.design.offset)
    third = get_eta_derivatives(objective.compute_derivatives, eta)[2]
    return np.asarray(matrix @ (objective.counts * third * np.sum((root.T @ matrix) ** 2, axis=0)))


class _BatchObjective:
    """The penalised objectives of several vectors of counts, for rows with one predictor."""

    def __init__(self, objective: RowsObjective, columns: Ints) -> None:
        self.objective = objective
        self.matrix = objective.matrix[objective.layout.design_rows[columns]]
        self.offset = 0.0 if objective.design.offset is None else objective.design.offset

    def evaluate(self, coefs: Floats, counts: Floats) -> tuple[Floats, Floats]:
        """Return the penalised gradient and unpenalised Hessian per row of `coefs` and `counts`."""
        matrix = self.matrix
        derivatives = self.objective.make_row_derivatives(slice(0, matrix.shape[1]), len(coefs))
        slope, curvature, third = get_eta_derivatives(derivatives, coefs @ matrix + self.offset)
        hessians = (counts * curvature)[:, None] * matrix @ matrix.T
        variances = np.einsum("bji,ji->bi", np.linalg.inv(hessians) @ matrix, matrix)
        return (counts * (slope - third * variances / 2)) @ matrix.T, hessians

    def get_penalty_hessian(self, coef: Floats, root: Floats) -> Floats:
        """Return the penalty's Hessian at `coef` on all rows, by differences along `root`."""
        steps = _COEFFICIENT_STEP * root.T
        gradients, hessians = self.evaluate(np.vstack([coef, coef + steps]), self.objective.counts)
        hessian = np.linalg.solve(steps, gradients[1:] - gradients[0])
        return np.asarray((hessian + hessian.T) / 2 - hessians[0])

    def minimise(self, start: Floats, counts: Floats, penalty_hessian: Floats) -> Floats:
        """Run undamped quasi-Newton steps per row of `counts`; NaN where they do not converge."""
        coefs = np.tile(start, (len(counts), 1))
        active = np.arange(len(counts))
        previous_decrement = np.full(len(counts), np.inf)
        for _ in range(_MAX_BATCH_ITERATIONS):
            gradients, hessians = self.evaluate(coefs[active], counts[active])
            steps = np.linalg.solve(hessians + penalty_hessian, gradients[..., None])[..., 0]
            decrement = np.einsum("bi,bij,bj->b", steps, hessians, steps)
            coefs[active] -= steps
            diverging = ~(decrement < previous_decrement[active])
            coefs[active[diverging]], previous_decrement[active] = np.nan, decrement
            if not len(active := active[~diverging & (decrement > _DECREMENT_TOLERANCE)]):
                break
        coefs[active] = np.nan
        return coefs


@np.errstate(all="ignore")
def get_leave_one_out_etas(objective: RowsObjective, columns: Ints, coef: Floats) -> Floats:
    """Return each row's predictor under the Firth estimate that omits it.

    `coef`, the estimate on all rows, is the initial value. The result is NaN for a row that needs a
    separate refit.
    """
    batch = _BatchObjective(objective, columns)
    sample = objective.response.sample
    root = compute_inverse_root(
        objective.make_minimiser(len(columns)).evaluate(columns, coef, HESSIAN).hessian
    )
    etas, matrix = np.full(len(sample), np.nan), batch.matrix
    curvature = get_eta_derivatives(objective.compute_derivatives, coef @ matrix + batch.offset)[1]
    leverage = sample.loo_counts * curvature * np.sum((root.T @ matrix) ** 2, axis=0)
    rows = np.flatnonzero((sample.counts > 0) & (leverage < 0.99))
    penalty_hessian = batch.get_penalty_hessian(coef, root)
    for block in split_into_blocks(len(rows), max(_MAX_BATCH_VALUES // matrix.size, 1)):
        left_out = rows[block]
        counts = np.tile(sample.counts, (len(left_out), 1))
        counts[np.arange(len(left_out)), left_out] -= sample.loo_counts[left_out]
        try:
            coefs = batch.minimise(coef, counts, penalty_hessian)
        except np.linalg.LinAlgError:
            continue
        etas[left_out] = np.einsum("bj,jb->b", coefs, matrix[:, left_out])
    return np.asarray(etas + batch.offset)
