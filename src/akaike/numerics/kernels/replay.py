"""Newton's method for many losses that NumPy evaluates together.

A kernel cannot be suspended while Python evaluates. Each fit is therefore replayed from its start
on a record of evaluated points, until it requests a new point. With few parameters the cost is
negligible.
"""

import math
from typing import NamedTuple

import numpy as np

from akaike.numerics.codes import WARM_START
from akaike.numerics.kernels.algebra import copy_square_matrix, copy_vector, fill_vector
from akaike.numerics.kernels.newton import NO_LIMITS, call_minimise
from akaike.numerics.kernels.solver import EXAMPLE_INDICES, EXAMPLE_MATRIX, LOWER, UPPER, Solver
from akaike.numerics.kernels.steps import get_divergence_status
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inner, kernel
from akaike.runtime.linking import build_unpacker

# Indices into `EvaluationRecord.cursor`.
CURRENT_PROBLEM, EVALUATION_COUNT, POINT_REQUESTED = range(3)
#: The status of a fit that has requested a point.
PENDING = -1


class EvaluationRecord(NamedTuple):
    """Evaluated points, whose first two axes are the evaluation and the problem."""

    points: Floats
    losses: Floats
    gradients: Floats
    hessians: Floats
    #: The current problem, its number of evaluated points, and whether it requested another.
    cursor: Ints


_EXAMPLE_3D_ARRAY = np.empty((1, 1, 1))
_unpack = build_unpacker(
    EvaluationRecord(
        _EXAMPLE_3D_ARRAY,
        EXAMPLE_MATRIX,
        _EXAMPLE_3D_ARRAY,
        _EXAMPLE_3D_ARRAY[None],
        EXAMPLE_INDICES,
    )
)


@inner
def _are_equal(a: Floats, b: Floats) -> bool:
    differences = 0
    for j in range(len(a)):
        differences += a[j] != b[j]
    return differences == 0


@kernel
def look_up_loss(
    context: int,
    columns: Ints,
    coef: Floats,
    request: int,
    gradient: Floats,
    hessian: Floats,
    memory: Floats,
) -> float:
    """Return the recorded loss at `coef`.

    A new point is appended to the record with a loss of -∞, which stops the fit immediately.
    """
    record, k = _unpack(context), len(columns)
    problem, evaluation_count = record.cursor[CURRENT_PROBLEM], record.cursor[EVALUATION_COUNT]
    for index in range(evaluation_count):
        if _are_equal(record.points[index, problem], coef):
            copy_vector(record.gradients[index, problem], gradient, k)
            copy_square_matrix(record.hessians[index, problem], hessian, k)
            return record.losses[index, problem]  # type: ignore[no-any-return]
    record.cursor[POINT_REQUESTED] = 1
    copy_vector(coef, record.points[evaluation_count, problem], k)
    fill_vector(0.0, gradient, k)
    return -math.inf


@kernel
def replay_fits(
    solver: Solver,
    columns: Ints,
    inverse: Floats,
    tolerance: float,
    problems: Ints,
    bounds: Floats,
    statuses: Ints,
) -> None:
    """Run `problems` from 0, each within its `bounds`, and append to the record.

    A finished fit appends its final point and loss. Its status is BOUNDARY only if it diverged.
    `inverse` has an extra row for the coefficients.
    """
    record, k = _unpack(solver.context), len(columns)
    evaluation_count, coef = record.cursor[EVALUATION_COUNT], inverse[k]
    for problem in problems:
        record.cursor[CURRENT_PROBLEM], record.cursor[POINT_REQUESTED] = problem, 0
        copy_vector(bounds[LOWER, problem], solver.bounds[LOWER], k)
        copy_vector(bounds[UPPER, problem], solver.bounds[UPPER], k)
        fill_vector(0.0, coef, k)
        arguments = solver, columns, coef, inverse, coef, WARM_START, NO_LIMITS, tolerance
        status, loss = call_minimise(solver.minimiser, arguments)
        if record.cursor[POINT_REQUESTED]:
            statuses[problem] = PENDING
        elif math.isfinite(loss):
            statuses[problem] = get_divergence_status(solver, columns)
            record.losses[evaluation_count, problem] = loss
            copy_vector(coef, record.points[evaluation_count, problem], k)
        else:
            statuses[problem] = status
