"""Fit a batch of models by Newton's method."""

import math

from akaike.numerics.codes import (
    COLD_START,
    CONVERGED,
    HESSIAN,
    INFORMATION,
    MEAN,
    PERFECT_FIT,
    WARM_START,
)
from akaike.numerics.kernels.algebra import copy_square_matrix, dot, invert_in_place
from akaike.numerics.kernels.newton import MEAN_VARIANCE_THRESHOLD, NO_LIMITS, call_minimise
from akaike.numerics.kernels.solver import GRADIENT_ROW, HESSIAN_LAYER, Solver, evaluate_objective
from akaike.numerics.kernels.steps import compute_max_variance
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.jit import inner, kernel

#: The log-likelihood deficit that a search fit may have before its last step.
TOLERANCE = 1e-8
# The columns of the results.
STATUS, LOSS, PEARSON = range(3)
#: Buffers for a model's columns, coefficients and inverse Hessian, and the objective's memory.
NewtonScratch = tuple[Ints, Floats, Floats, Floats]


@inner
def _select_columns(column_mask: Bools, values: Floats, indices: Ints, coef: Floats) -> int:
    k = 0
    for column in range(len(column_mask)):
        if column_mask[column]:
            indices[k], coef[k], k = column, values[column], k + 1
    return k


@inner
def _compute_variances(
    inverse: Floats, columns: Ints, targets: Floats, buffer: Floats, out: Floats
) -> None:
    k = len(columns)
    for t in range(len(out)):
        for j in range(k):
            buffer[j] = targets[columns[j], t]
        out[t] = 0.0
        for j in range(k):
            if buffer[j] != 0.0:
                out[t] += buffer[j] * dot(inverse[j], buffer, k)


@inner
def can_warm_start(solver: Solver, status: int, columns: Ints, inverse: Floats) -> bool:
    """Return whether this fit can provide initial values for other fits.

    With multiple maxima, the result must not depend on the order of the fits. Near a limit, the
    coefficients are so large that rounding would prevent convergence back to a finite maximum.
    """
    if status != CONVERGED or solver.multistart_threshold == math.inf:
        return False
    return compute_max_variance(solver, columns, inverse, MEAN) <= MEAN_VARIANCE_THRESHOLD


@kernel
def compute_traces(
    solver: Solver, column_mask: Bools, coefs: Floats, scratch: NewtonScratch, out: Floats
) -> None:
    """Compute the trace of information times inverse Hessian for each fitted model."""
    (indices, coef, inverse, memory), gradient = scratch, solver.vectors[GRADIENT_ROW]
    for m in range(len(column_mask)):
        k = _select_columns(column_mask[m], coefs[m], indices, coef)
        evaluate_objective(solver, indices[:k], coef, HESSIAN, gradient, memory)
        copy_square_matrix(solver.matrices[HESSIAN_LAYER], inverse, k)
        evaluate_objective(solver, indices[:k], coef, INFORMATION, gradient, memory)
        out[m] = 0.0 if invert_in_place(inverse, k, coef) else math.nan
        for r in range(k):
            row = solver.matrices[HESSIAN_LAYER, r]
            out[m] += 2.0 * dot(row, inverse[r], r) + row[r] * inverse[r, r]


@kernel
def fit_models(
    solver: Solver,
    column_mask: Bools,
    tolerance: float,
    targets: Floats,
    scratch: NewtonScratch,
    results: Floats,
    coefs: Floats,
    variances: Floats,
    covariances: Floats,
) -> None:
    """Fit the parameters in each row of `column_mask`, warm-starting from the previous model.

    Also compute the variances of `targets`, which are linear functions of the parameters, and, if
    `covariances` is not empty, the covariance of each model's parameters.
    """
    (indices, coef, inverse, memory), start = scratch, COLD_START
    for m in range(len(column_mask)):
        k = _select_columns(column_mask[m], coefs[m - 1], indices, coef)
        columns = indices[:k]
        status, loss = call_minimise(
            solver.minimiser, (solver, columns, coef, inverse, memory, start, NO_LIMITS, tolerance)
        )
        results[m, STATUS] = status
        start = WARM_START if can_warm_start(solver, status, columns, inverse) else COLD_START
        if status >= PERFECT_FIT:
            continue
        results[m, LOSS] = loss
        for j in range(k):
            coefs[m, columns[j]] = coef[j]
        if targets.shape[1] or len(covariances):
            gradient = solver.vectors[GRADIENT_ROW]
            results[m, PEARSON] = evaluate_objective(
                solver, columns, coef, INFORMATION, gradient, memory
            )
            copy_square_matrix(solver.matrices[HESSIAN_LAYER], inverse, k)
            if not invert_in_place(inverse, k, coef):
                results[m, PEARSON] = math.nan
                continue
            _compute_variances(inverse, columns, targets, coef, variances[m])
            if len(covariances):
                copy_square_matrix(inverse, covariances[m], k)
