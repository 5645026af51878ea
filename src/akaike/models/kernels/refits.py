"""Refits of a model, each omitting one row or one group."""

import math

from akaike.numerics.codes import GRADIENT, HOT_START
from akaike.numerics.kernels.algebra import copy_square_matrix, copy_vector
from akaike.numerics.kernels.newton import NO_LIMITS, call_minimise
from akaike.numerics.kernels.solver import GRADIENT_ROW, Solver, evaluate_objective
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import kernel

# The last step is also applied, which makes the held-out prediction accurate to 1e-7.
_TOLERANCE = 1e-12
# The columns of `results`: the fit's status, and the loss that the omitted rows add.
STATUS, HELD_OUT_LOSS = range(2)


@kernel
def refit_without_units(
    solver: Solver,
    columns: Ints,
    full_inverse: Floats,
    counts: Floats,
    units: tuple[Ints, Ints, Floats],
    scratch: tuple[Floats, Floats, Floats],
    coefs: Floats,
    results: Floats,
    with_loss: bool,
) -> None:
    """Refit in place from each row of `coefs`, starting with the inverse Hessian `full_inverse`.

    `counts` is the array that the objective reads. `units` holds the start index of each unit's
    rows, those rows, and the count removed from each. HELD_OUT_LOSS is computed only if `with_loss`
    is true.
    """
    starts, rows, removed_counts = units
    inverse, memory, full_memory = scratch
    for unit in range(len(coefs)):
        for j in range(starts[unit], starts[unit + 1]):
            counts[rows[j]] -= removed_counts[j]
        copy_square_matrix(full_inverse, inverse, len(columns))
        copy_vector(full_memory, memory, len(memory))
        status, loss = call_minimise(
            solver.minimiser,
            (solver, columns, coefs[unit], inverse, memory, HOT_START, NO_LIMITS, _TOLERANCE),
        )
        for j in range(starts[unit], starts[unit + 1]):
            counts[rows[j]] += removed_counts[j]
        results[unit, STATUS], results[unit, HELD_OUT_LOSS] = status, math.nan
        if with_loss:
            full_loss = evaluate_objective(
                solver, columns, coefs[unit], GRADIENT, solver.vectors[GRADIENT_ROW], memory
            )
            results[unit, HELD_OUT_LOSS] = full_loss - loss
