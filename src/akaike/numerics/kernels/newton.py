"""Newton's method for any objective, reusing the inverse Hessian while that is cheaper."""

import functools
import math

import numpy as np

from akaike.numerics.codes import (
    ABANDONED,
    AUXILIARY,
    BOUNDARY,
    COLD_START,
    CONVERGED,
    DUALITY_GAP,
    FAILED,
    GRADIENT,
    HESSIAN,
    HOT_START,
    MEAN,
    PERFECT_FIT,
    SCALE,
)
from akaike.numerics.kernels.algebra import copy_square_matrix, copy_vector, dot, invert_in_place
from akaike.numerics.kernels.solver import (
    BEST_INVERSE_LAYER,
    BEST_ROW,
    BFGS_INVERSE_LAYER,
    DIRECTION_ROW,
    EXAMPLE_INDICES,
    EXAMPLE_MATRIX,
    EXAMPLE_VECTOR,
    GRADIENT_ROW,
    LOWER,
    SCRATCH_ROW,
    UPPER,
    Solver,
    evaluate_objective,
)
from akaike.numerics.kernels.steps import (
    accept_step,
    apply_step,
    compute_max_variance,
    compute_newton_step,
    get_divergence_status,
    invert_hessian,
    is_on_boundary,
    run_line_search,
)
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inner, kernel
from akaike.runtime.linking import build_caller, get_kernel_address

NO_LIMITS = (math.inf, math.inf)
_MAX_ITERATIONS = 300
# Newton decrements below which convergence is tested, and below which a fit that is needed only as
# a bound is accurate enough to initialise others.
_CONVERGENCE_DECREMENT, _APPROXIMATE_DECREMENT = 1e-7, 0.05
# Variances above which a coefficient may be diverging, which only an exact Hessian reveals, and
# above which an auxiliary parameter may have several local optima.
MEAN_VARIANCE_THRESHOLD, _AUXILIARY_VARIANCE_THRESHOLD = 4.0, 0.25


@inner
def _bound_remaining_decrease(
    solver: Solver, columns: Ints, inverse: Floats, memory: Floats, decrement: float
) -> float:
    """Bound the remaining decrease in the loss, by duality or else with a wide margin."""
    if not solver.has_dual_bound:
        return 10.0 * decrement + math.sqrt(decrement) if decrement < 1.0 else math.inf
    step = solver.vectors[SCRATCH_ROW]
    for j in range(len(columns)):
        step[j] = dot(inverse[j], solver.vectors[GRADIENT_ROW], len(columns))
    return evaluate_objective(
        solver, columns, step, DUALITY_GAP, solver.vectors[GRADIENT_ROW], memory
    )


@inner
def _is_perfect_fit(solver: Solver, columns: Ints, coef: Floats) -> bool:
    for j in range(len(columns)):
        at_lower_bound = (
            solver.roles[columns[j]] == SCALE and coef[j] == solver.bounds[LOWER, columns[j]]
        )
        if at_lower_bound and solver.vectors[GRADIENT_ROW, j] > 0.0:
            return True
    return False


@inner
def _get_termination_status(
    solver: Solver, columns: Ints, decrement: float, stalled: bool, tolerance: float
) -> int:
    """Return the status if this iteration is the last, otherwise -1."""
    status = get_divergence_status(solver, columns)
    if status:
        return status if decrement <= 1e-11 + 1e-15 * solver.n else -1
    return CONVERGED if decrement <= tolerance or stalled else -1


@inner
def _is_stale(solver: Solver, columns: Ints, loss_decrease: float) -> bool:
    """Return whether the BFGS inverse is too stale to verify convergence."""
    max_variance = compute_max_variance(solver, columns, solver.matrices[BFGS_INVERSE_LAYER], MEAN)
    return max_variance > MEAN_VARIANCE_THRESHOLD or loss_decrease > 0.1 * solver.n


@inner
def _run_descent(
    solver: Solver,
    columns: Ints,
    coef: Floats,
    inverse: Floats,
    memory: Floats,
    refresh: bool,
    limits: tuple[float, float],
    tolerance: float,
) -> tuple[int, float]:
    """Minimise from `coef` to the nearest local minimum."""
    k = len(columns)
    gradient = solver.vectors[GRADIENT_ROW]
    bfgs_inverse = solver.matrices[BFGS_INVERSE_LAYER]
    cost = solver.hessian_cost + k / 8.0
    loss = previous_decrement = hessian_loss = math.inf
    copy_square_matrix(inverse, bfgs_inverse, 0 if refresh else k)
    for iteration in range(_MAX_ITERATIONS):
        is_exact_hessian = refresh
        if is_exact_hessian or not iteration:
            request = HESSIAN if is_exact_hessian else GRADIENT
            loss = evaluate_objective(solver, columns, coef, request, gradient, memory)
            solver.evaluation_cost[0] += cost * is_exact_hessian
            hessian_loss = loss
        if _is_perfect_fit(solver, columns, coef):
            return PERFECT_FIT, loss
        if not math.isfinite(loss):
            break
        if is_exact_hessian and not invert_hessian(solver, columns, coef, inverse):
            break
        decrement = compute_newton_step(solver, columns, coef, bfgs_inverse)
        limit = limits[1] if decrement < _APPROXIMATE_DECREMENT else limits[0]
        if solver.is_convex and loss - 0.5 * decrement > limit:
            max_decrease = _bound_remaining_decrease(solver, columns, inverse, memory, decrement)
            lower_bound = loss - max_decrease
            if lower_bound > limit:
                apply_step(solver, columns, coef, 1.0, coef)
                return ABANDONED if lower_bound > limits[0] else CONVERGED, lower_bound
        if -1e-18 < decrement <= _CONVERGENCE_DECREMENT:
            # If an exact Newton step stops improving, rounding error limits the accuracy.
            stalled = is_exact_hessian and decrement > 0.5 * previous_decrement
            status = _get_termination_status(solver, columns, decrement, stalled, tolerance)
            if (
                status == CONVERGED
                and not is_exact_hessian
                and _is_stale(solver, columns, hessian_loss - loss)
            ):
                refresh, previous_decrement = True, math.inf
                continue
            if status == CONVERGED or (status > 0 and is_exact_hessian):
                apply_step(solver, columns, coef, 1.0, coef)
                return status, loss - 0.5 * decrement
        length = 0.0
        if decrement > 0.0:
            length, loss = run_line_search(solver, columns, coef, memory, loss, decrement)
        if length == 0.0:
            if is_exact_hessian:
                return CONVERGED if 0.0 < decrement < 1e-4 else FAILED, loss
            refresh = True
            continue
        accept_step(solver, coef, k)
        # Recompute the Hessian if that saves iterations at the current convergence rate.
        rate = decrement / previous_decrement
        steps_left = math.log(tolerance / decrement) / math.log(rate) - 1.0
        is_slow = rate >= 0.05 * solver.hessian_cost or (not is_exact_hessian and steps_left > cost)
        refresh, previous_decrement = is_slow or not 0.3 < length <= 1.0, decrement
    return FAILED, loss


@inner
def _initialise_coefficients(
    solver: Solver, columns: Ints, target: Floats, coef: Floats, inverse: Floats
) -> None:
    """Set `coef` to the coefficients whose predictors are nearest to those of a start."""
    k, scratch = len(columns), solver.vectors[SCRATCH_ROW]
    for r in range(k):
        for c in range(r + 1):
            inverse[r, c] = solver.metric[columns[r], columns[c]]
    invert_in_place(inverse, k, scratch)
    for j in range(k):
        scratch[j] = target[columns[j]]
    for j in range(k):
        solver.vectors[DIRECTION_ROW, j], coef[j] = dot(inverse[j], scratch, k), 0.0
    apply_step(solver, columns, coef, 1.0, coef)


@kernel
def minimise(
    solver: Solver,
    columns: Ints,
    coef: Floats,
    inverse: Floats,
    memory: Floats,
    start: np.int64,
    limits: tuple[float, float],
    tolerance: float,
) -> tuple[int, float]:
    """Fit linearly independent `columns` in place, and return the status and the loss.

    On return, `inverse` is the inverse of the last Hessian computed. The fit has converged when a
    step would improve the loss by less than `tolerance`. It is abandoned once the loss must stay
    above `limits[0]`, and solved only approximately if above `limits[1]`; the returned loss is then
    a lower bound.
    """
    k = len(columns)
    best_status = FAILED
    best_loss = math.inf
    needs_multistart = solver.n < solver.multistart_threshold * (len(columns) + 1.5)
    for attempt in range(0 if start == COLD_START else -1, len(solver.starts)):
        if attempt >= 0:
            _initialise_coefficients(solver, columns, solver.starts[attempt], coef, inverse)
        for j in range(k if attempt < 0 else 0):
            bounds = solver.bounds[LOWER, columns[j]], solver.bounds[UPPER, columns[j]]
            coef[j] = min(max(coef[j], bounds[0]), bounds[1])
        refresh = attempt >= 0 or start != HOT_START
        status, loss = _run_descent(
            solver, columns, coef, inverse, memory, refresh, limits, tolerance
        )
        if status == FAILED:
            continue
        if status < PERFECT_FIT and is_on_boundary(solver, columns, coef, inverse):
            status |= BOUNDARY
        if solver.multistart_threshold > 0.0 and status < PERFECT_FIT:
            max_variance = compute_max_variance(solver, columns, inverse, AUXILIARY)
            has_large_variance = max_variance > _AUXILIARY_VARIANCE_THRESHOLD
            needs_multistart = needs_multistart or status != CONVERGED or has_large_variance
        if status >= PERFECT_FIT or not needs_multistart:
            return status, loss
        if loss < best_loss - 1e-9:
            best_status, best_loss = status, loss
            copy_vector(coef, solver.vectors[BEST_ROW], k)
            copy_square_matrix(inverse, solver.matrices[BEST_INVERSE_LAYER], k)
    if best_status != FAILED:
        copy_vector(solver.vectors[BEST_ROW], coef, k)
        copy_square_matrix(solver.matrices[BEST_INVERSE_LAYER], inverse, k)
    return best_status, best_loss


EXAMPLE_SOLVER = Solver(
    objective=0,
    context=0,
    minimiser=0,
    metric=EXAMPLE_MATRIX,
    starts=EXAMPLE_MATRIX,
    bounds=EXAMPLE_MATRIX,
    roles=EXAMPLE_INDICES,
    n=0.0,
    multistart_threshold=0.0,
    has_dual_bound=False,
    is_convex=False,
    hessian_cost=0.0,
    vectors=EXAMPLE_MATRIX,
    matrices=np.empty((1, 1, 1)),
    evaluation_cost=EXAMPLE_VECTOR,
)
_ARGUMENTS = (
    EXAMPLE_SOLVER,
    EXAMPLE_INDICES,
    EXAMPLE_VECTOR,
    EXAMPLE_MATRIX,
    EXAMPLE_VECTOR,
    COLD_START,
    NO_LIMITS,
    0.0,
)
#: `call_minimise(solver.minimiser, (arguments...))`, for other kernels.
call_minimise = build_caller((0, 0.0), *_ARGUMENTS)


@functools.cache
def get_minimiser_address() -> int:
    return get_kernel_address(minimise, *_ARGUMENTS)
