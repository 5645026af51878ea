"""The state of Newton's method: the address of an objective, and workspace arrays."""

from typing import NamedTuple

import numpy as np

from akaike.numerics.codes import GRADIENT
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inner, kernel
from akaike.runtime.linking import build_caller, call_c, get_pointer

# The rows of `vectors`, and the layers of `matrices`.
GRADIENT_ROW, DIRECTION_ROW, TRIAL_ROW, TRIAL_GRADIENT_ROW, SCRATCH_ROW, BEST_ROW = range(6)
HESSIAN_LAYER, BFGS_INVERSE_LAYER, BEST_INVERSE_LAYER = range(3)
# The rows of `bounds`.
LOWER, UPPER = range(2)


class Solver(NamedTuple):
    """An objective, the properties of its parameters, and one thread's workspace.

    A model is a subset of the parameters, its `columns`. Vectors and matrices follow their order.
    """

    #: The address of a kernel that takes `OBJECTIVE_ARGUMENTS`, and its first argument.
    objective: int
    context: int
    #: The address of `minimise`.
    minimiser: int
    #: dᵀ metric d is the sum of squared changes in the predictors, in their units, for a step d.
    metric: Floats
    #: The product of `metric` and each set of initial parameters.
    starts: Floats
    bounds: Floats
    roles: Ints
    n: float
    #: With fewer rows per parameter than this, every start is tried. 0 if the minimum is unique.
    multistart_threshold: float
    #: Whether the objective supports DUALITY_GAP, and whether it is convex.
    has_dual_bound: bool
    is_convex: bool
    #: The cost of a Hessian in gradient evaluations, in addition to k / 8.
    hessian_cost: float
    vectors: Floats
    matrices: Floats
    #: The accumulated cost, in gradient evaluations.
    evaluation_cost: Floats


EXAMPLE_VECTOR = np.empty(1)
EXAMPLE_MATRIX = np.empty((1, 1))
EXAMPLE_INDICES = np.empty(1, np.intp)
#: An objective takes its context, the columns, their values and a request. It writes the gradient
#: and the lower triangle of the Hessian, and returns the loss. It may cache state for similar
#: models in the last argument.
OBJECTIVE_ARGUMENTS = (
    0,
    EXAMPLE_INDICES,
    EXAMPLE_VECTOR,
    GRADIENT,
    EXAMPLE_VECTOR,
    EXAMPLE_MATRIX,
    EXAMPLE_VECTOR,
)
_call_objective = build_caller(0.0, *OBJECTIVE_ARGUMENTS)


@inner
def evaluate_objective(
    solver: Solver, columns: Ints, coef: Floats, request: int, gradient: Floats, memory: Floats
) -> float:
    solver.evaluation_cost[0] += 1.0
    arguments = (
        solver.context,
        columns,
        coef,
        request,
        gradient,
        solver.matrices[HESSIAN_LAYER],
        memory,
    )
    return _call_objective(solver.objective, arguments)  # type: ignore[no-any-return]


@kernel
def evaluate_objective_once(
    solver: Solver, columns: Ints, coef: Floats, request: int, memory: Floats
) -> float:
    return evaluate_objective(solver, columns, coef, request, solver.vectors[GRADIENT_ROW], memory)


@kernel
def call_python_objective(
    context: int,
    columns: Ints,
    coef: Floats,
    request: int,
    gradient: Floats,
    hessian: Floats,
    memory: Floats,
) -> float:
    """Call the C function at address `context`, which writes the loss to `memory`."""
    pointers = (
        get_pointer(columns, 0),
        get_pointer(coef, 0),
        get_pointer(gradient, 0),
        get_pointer(hessian, 0),
    )
    call_c(context, (request, len(columns), hessian.shape[1], get_pointer(memory, 0), *pointers))
    return memory[0]  # type: ignore[no-any-return]
