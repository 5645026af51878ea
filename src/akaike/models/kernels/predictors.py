"""Compute linear predictors from parameters, and map their derivatives back to parameters.

A `work` array has a row for each predictor, then the loss, the scores and higher derivatives.
"""

from typing import NamedTuple

import numpy as np

from akaike.numerics.kernels.algebra import (
    add_design_product,
    add_gram_block,
    add_transposed_product,
    copy_vector,
    fill_vector,
    sum_vector,
)
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inner
from akaike.runtime.linking import call_c, get_pointer


class PredictorState(NamedTuple):
    design: Floats
    #: One row for each predictor, of length 0 if there are no offsets.
    offsets: Floats
    #: For each parameter: its predictor (one past the last for none), and its row of `design`.
    predictor_indices: Ints
    design_rows: Ints
    #: Whether each predictor is a single parameter that is constant across rows, and its value.
    is_constant: Ints
    scalars: Floats
    #: The current model, sorted by predictor: the start index of each predictor; then for each
    #: parameter its index in the model, its row of `design`, its value and its derivatives.
    predictor_starts: Ints
    order: Ints
    active_rows: Ints
    coef: Floats
    gradient: Floats
    hessian: Floats


def build_predictor_state(
    design: Floats,
    offsets: Floats,
    predictor_indices: Ints,
    design_rows: Ints,
    is_constant: Ints,
    width: int,
) -> PredictorState:
    predictor_count, width = len(is_constant), max(width, 1)
    predictor_starts, order, active_rows = (
        np.zeros(size, np.intp) for size in (predictor_count + 2, width, width)
    )
    scratch = (
        predictor_starts,
        order,
        active_rows,
        np.zeros(width),
        np.zeros(width),
        np.zeros((width, width)),
    )
    return PredictorState(
        design,
        offsets,
        predictor_indices,
        design_rows,
        is_constant,
        np.zeros(predictor_count),
        *scratch,
    )


_INTS = np.zeros(1, np.intp)
EXAMPLE_STATE = build_predictor_state(np.empty((1, 1)), np.empty((1, 0)), _INTS, _INTS, _INTS, 1)


@inner
def load_parameters(model: PredictorState, columns: Ints, coef: Floats) -> None:
    index = 0
    for p in range(len(model.scalars) + 1):
        model.predictor_starts[p] = index
        for j in range(len(columns)):
            if model.predictor_indices[columns[j]] == p:
                model.order[index] = j
                model.active_rows[index] = model.design_rows[columns[j]]
                model.coef[index] = coef[j]
                model.gradient[index] = 0.0
                index = index + 1
        if p < len(model.scalars) and model.is_constant[p]:
            model.scalars[p] = model.coef[model.predictor_starts[p]]
    model.predictor_starts[len(model.scalars) + 1] = index


@inner
def compute_predictors(model: PredictorState, start: int, row_count: int, work: Floats) -> None:
    for p in range(len(model.scalars)):
        if not model.is_constant[p]:
            first = model.predictor_starts[p]
            last = model.predictor_starts[p + 1]
            eta = work[p][:row_count]
            if model.offsets.shape[1]:
                copy_vector(model.offsets[p][start:], eta, row_count)
            else:
                fill_vector(0.0, eta, row_count)
            add_design_product(
                model.design, model.active_rows[first:last], model.coef[first:], start, eta
            )


@inner
def run_program(
    program: int, row_count: int, data: Floats, start: int, work: Floats, scalars: Floats
) -> None:
    """Call a `CompiledProgram` on `row_count` rows of `data`, beginning at `start`."""
    inputs = get_pointer(data, start), data.shape[1], get_pointer(work, 0), work.shape[1]
    call_c(program, (row_count, *inputs, get_pointer(scalars, 0)))


@inner
def add_projection(model: PredictorState, p: int, start: int, values: Floats, out: Floats) -> None:
    """Add to `out` the inner product of `values` with each column of predictor `p`."""
    first, last = model.predictor_starts[p], model.predictor_starts[p + 1]
    if model.is_constant[p]:
        out[first] += sum_vector(values, len(values))
    else:
        add_transposed_product(
            model.design, model.active_rows[first:last], start, values, out[first:]
        )


@inner
def add_gradient(model: PredictorState, start: int, row_count: int, scores: Floats) -> None:
    for p in range(len(model.scalars)):
        add_projection(model, p, start, scores[p][:row_count], model.gradient)


@inner
def clear_hessian(model: PredictorState) -> None:
    k = model.predictor_starts[-1]
    for r in range(k):
        fill_vector(0.0, model.hessian[r], k)


@inner
def add_hessian(model: PredictorState, start: int, row_count: int, curvatures: Floats) -> None:
    """Add a block's Hessian. `curvatures` is the predictors' lower triangle, by column."""
    starts, pair = model.predictor_starts, 0
    for q in range(len(model.scalars)):
        for p in range(q, len(model.scalars)):
            values, pair = curvatures[pair][:row_count], pair + 1
            if model.is_constant[p]:
                add_projection(model, q, start, values, model.hessian[starts[p]])
            elif model.is_constant[q]:
                add_projection(model, p, start, values, model.hessian[starts[q]])
            else:
                block = starts[p], starts[p + 1], starts[q], starts[q + 1]
                add_gram_block(model.design, model.active_rows, block, start, values, model.hessian)


@inner
def write_gradient(model: PredictorState, gradient: Floats) -> None:
    for j in range(model.predictor_starts[-1]):
        gradient[model.order[j]] = model.gradient[j]


@inner
def write_hessian(model: PredictorState, hessian: Floats) -> None:
    """Copy the Hessian to `hessian`, in the parameter order of the model.

    The sums of a constant predictor are stored in its own row, which may be above the diagonal.
    """
    for r in range(model.predictor_starts[-1]):
        for c in range(r + 1):
            is_transposed = model.active_rows[c] < 0 <= model.active_rows[r]
            value = model.hessian[c, r] if is_transposed else model.hessian[r, c]
            hessian[model.order[r], model.order[c]] = value
            hessian[model.order[c], model.order[r]] = value
