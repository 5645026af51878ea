"""The loss of independent rows, computed in blocks so that the design is read once."""

import math
from typing import NamedTuple

import numpy as np

from akaike.models.kernels.predictors import (
    EXAMPLE_STATE,
    PredictorState,
    add_gradient,
    add_hessian,
    clear_hessian,
    compute_predictors,
    load_parameters,
    run_program,
    write_gradient,
    write_hessian,
)
from akaike.numerics.codes import DUALITY_GAP, GRADIENT, HESSIAN
from akaike.numerics.kernels.algebra import add_design_product, copy_vector, fill_vector, sum_vector
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inner, kernel
from akaike.runtime.linking import build_unpacker

#: The work array for this many rows fits in the L1 cache.
BLOCK_ROWS = 512


class RowsContext(NamedTuple):
    model: PredictorState
    #: The address of the row program for each request.
    programs: Ints
    data: Floats
    work: Floats
    #: The start and stop row indices.
    row_range: Ints
    #: Each row's curvature at the last point if there is a dual bound; otherwise empty.
    curvature: Floats


_INTS, _MATRIX = np.zeros(1, np.intp), np.empty((1, 1))
unpack_rows = build_unpacker(
    RowsContext(EXAMPLE_STATE, _INTS, _MATRIX, _MATRIX, _INTS, np.empty(0))
)


@inner
def _compute_duality_gap(rows: RowsContext, weights: Floats) -> float:
    """Return a rigorous bound on the remaining decrease of the loss, under a canonical link.

    The current step is the Newton step for the Hessian built from `weights`. Moving each mean by
    weight × step makes the gradient exactly zero, and so gives a feasible point of the dual. Its
    divergence from the current means is at most c t² (1 + |t|) / 2 per row, where c is the
    curvature and t is the shift divided by c, provided that |t| < 1 keeps the mean in range. Such a
    point also proves that there is no separation.
    """
    model, gap, infeasible_count = rows.model, 0.0, 0.0
    for start in range(0, len(weights), BLOCK_ROWS):
        step = rows.work[0][: min(BLOCK_ROWS, len(weights) - start)]
        block_weights = weights[start:]
        curvature = rows.curvature[start:]
        fill_vector(0.0, step, len(step))
        add_design_product(
            model.design, model.active_rows[: model.predictor_starts[1]], model.coef, start, step
        )
        for i in range(len(step)):
            mean_shift = abs(block_weights[i] * step[i])
            t = mean_shift / curvature[i] if mean_shift > 0.0 else 0.0
            gap += mean_shift * t * (1.0 + t)
            infeasible_count += 0.0 if t <= 0.99 else 1.0
    return 0.5 * gap if infeasible_count == 0.0 else math.inf


@kernel
def compute_rows_loss(
    context: int,
    columns: Ints,
    coef: Floats,
    request: int,
    gradient: Floats,
    hessian: Floats,
    memory: Floats,
) -> float:
    """Return the loss. With a dual bound, `memory` holds the row curvatures of the last Hessian."""
    rows = unpack_rows(context)
    model = rows.model
    work = rows.work
    predictor_count = len(rows.model.scalars)
    loss = 0.0
    load_parameters(model, columns, coef)
    if request == DUALITY_GAP:
        return _compute_duality_gap(rows, memory)
    if request != GRADIENT:
        clear_hessian(model)
    for start in range(rows.row_range[0], rows.row_range[1], BLOCK_ROWS):
        row_count = min(BLOCK_ROWS, rows.row_range[1] - start)
        compute_predictors(model, start, row_count, work)
        run_program(rows.programs[request], row_count, rows.data, start, work, model.scalars)
        loss += sum_vector(work[predictor_count], row_count)
        add_gradient(model, start, row_count, work[predictor_count + 1 :])
        if request != GRADIENT:
            add_hessian(model, start, row_count, work[2 * predictor_count + 1 :])
        if len(rows.curvature):
            copy_vector(work[3], rows.curvature[start:], row_count)
    if request == HESSIAN:
        copy_vector(rows.curvature, memory, len(rows.curvature))
    write_gradient(model, gradient)
    if request != GRADIENT:
        write_hessian(model, hessian)
    return loss
