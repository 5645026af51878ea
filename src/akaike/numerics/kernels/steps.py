"""The components of one iteration of Newton's method."""

import math

from akaike.numerics.codes import BOUNDARY, DEVIATION, GRADIENT, MEAN, SEPARATED
from akaike.numerics.kernels.algebra import (
    add_scaled,
    copy_square_matrix,
    copy_vector,
    dot,
    invert_in_place,
)
from akaike.numerics.kernels.solver import (
    BFGS_INVERSE_LAYER,
    DIRECTION_ROW,
    GRADIENT_ROW,
    HESSIAN_LAYER,
    LOWER,
    SCRATCH_ROW,
    TRIAL_GRADIENT_ROW,
    TRIAL_ROW,
    UPPER,
    Solver,
    evaluate_objective,
)
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inner

# At a minimum, the step size tends to 0 with the decrease in the loss. For a diverging parameter it
# stays near 1 (logit) or 0.04 (cloglog) per affected row, while the decrease tends to 0.
_DIVERGENCE_THRESHOLD = 1e-4
_MAX_INVERSION_ATTEMPTS = 7


@inner
def _make_diagonally_dominant(solver: Solver, columns: Ints, matrix: Floats) -> None:
    """Make `matrix` definite by adding each row's scaled off-diagonal sum to its diagonal."""
    for r in range(len(columns)):
        for c in range(r):
            ratio = solver.metric[columns[r], columns[r]] / solver.metric[columns[c], columns[c]]
            matrix[r, r] += abs(matrix[r, c]) * math.sqrt(ratio)
            matrix[c, c] += abs(matrix[r, c]) / math.sqrt(ratio)


@inner
def invert_hessian(solver: Solver, columns: Ints, coef: Floats, inverse: Floats) -> bool:
    """Invert the Hessian into `inverse`, and return whether it succeeded.

    On failure, first decouple the mean from the other parameters or floor the diagonal of a convex
    loss, then apply increasing damping.
    """
    hessian, k, damping = solver.matrices[HESSIAN_LAYER], len(columns), 2e-15 * len(columns)
    for j in range(k):  # Decouple a parameter at an active bound from the others.
        side = LOWER if solver.vectors[GRADIENT_ROW, j] > 0.0 else UPPER
        if coef[j] == solver.bounds[side, columns[j]]:
            for other in range(k):
                hessian[max(j, other), min(j, other)] *= other == j
    for attempt in range(_MAX_INVERSION_ATTEMPTS):
        for r in range(k):
            for c in range(r):
                is_mean_row = solver.roles[columns[r]] == MEAN
                same_block = is_mean_row == (solver.roles[columns[c]] == MEAN)
                inverse[r, c] = hessian[r, c] if same_block or not attempt else 0.0
            # Separation makes the curvature 0 in some directions, where rounding must not dominate.
            inverse[r, r] = abs(hessian[r, r]) * (1.0 + damping) + 1e-200
            use_floor = attempt > (0 if solver.is_convex else 2)
            inverse[r, r] += 1e-15 * solver.metric[columns[r], columns[r]] * use_floor
        if attempt == _MAX_INVERSION_ATTEMPTS - 1:
            _make_diagonally_dominant(solver, columns, inverse)
        if invert_in_place(inverse, k, solver.vectors[SCRATCH_ROW]):
            copy_square_matrix(inverse, solver.matrices[BFGS_INVERSE_LAYER], k)
            return True
        damping = max(10.0 * damping, 1e-2) if attempt else damping
    return False


@inner
def compute_newton_step(solver: Solver, columns: Ints, coef: Floats, inverse: Floats) -> float:
    """Set a direction that respects active bounds. Return twice the predicted decrease."""
    gradient = solver.vectors[GRADIENT_ROW]
    direction = solver.vectors[DIRECTION_ROW]
    k = len(columns)
    for j in range(k):
        direction[j] = -dot(inverse[j], gradient, k)
    for j in range(k):
        bound = solver.bounds[LOWER if direction[j] < 0.0 else UPPER, columns[j]]
        if coef[j] == bound:
            add_scaled(-direction[j] / inverse[j, j], inverse[j], direction, k)
            direction[j] = 0.0
    return -dot(gradient, direction, k)


@inner
def compute_predictor_change(solver: Solver, columns: Ints, step: Floats, for_mean: bool) -> float:
    """Compute the sum of squared changes in the mean (or other) predictors for `step`."""
    total = 0.0
    for r in range(len(columns)):
        if (solver.roles[columns[r]] == MEAN) == for_mean:
            row = solver.metric[columns[r]]
            for c in range(len(columns)):
                total += step[r] * row[columns[c]] * step[c]
    return total


@inner
def get_divergence_status(solver: Solver, columns: Ints) -> int:
    """Return the status bits for the parameter roles that the direction still changes."""
    status = 0
    direction = solver.vectors[DIRECTION_ROW]
    for flag in (SEPARATED, BOUNDARY):
        change = compute_predictor_change(solver, columns, direction, flag == SEPARATED)
        if change > _DIVERGENCE_THRESHOLD:
            status |= flag
    return status


@inner
def is_on_boundary(solver: Solver, columns: Ints, coef: Floats, inverse: Floats) -> bool:
    for j in range(len(columns)):
        if not solver.bounds[LOWER, columns[j]] < coef[j] < solver.bounds[UPPER, columns[j]]:
            return True
        if solver.roles[columns[j]] == DEVIATION:
            unit = solver.n / solver.metric[columns[j], columns[j]]
            if coef[j] ** 2 < 1e-7 * min(inverse[j, j], unit):
                return True
    return False


@inner
def compute_max_variance(solver: Solver, columns: Ints, inverse: Floats, role: int) -> float:
    """Compute the largest variance among parameters with `role`, in predictor units."""
    max_variance = 0.0
    for j in range(len(columns)):
        if solver.roles[columns[j]] == role:
            max_variance = max(max_variance, inverse[j, j] * solver.metric[columns[j], columns[j]])
    return max_variance / solver.n


@inner
def _estimate_predictor_rms(solver: Solver, columns: Ints, coef: Floats) -> float:
    """Return the approximate root mean square of the predictors."""
    total = 0.0
    for j in range(len(columns)):
        total += coef[j] ** 2 * solver.metric[columns[j], columns[j]]
    return math.sqrt(total / solver.n)


@inner
def apply_step(solver: Solver, columns: Ints, coef: Floats, length: float, out: Floats) -> None:
    for j in range(len(columns)):
        updated = coef[j] + length * solver.vectors[DIRECTION_ROW, j]
        lower, upper = solver.bounds[LOWER, columns[j]], solver.bounds[UPPER, columns[j]]
        out[j] = min(max(updated, lower), upper)


@inner
def _scale_mean_direction(solver: Solver, columns: Ints, factor: float) -> None:
    for j in range(len(columns)):
        solver.vectors[DIRECTION_ROW, j] *= factor if solver.roles[columns[j]] == MEAN else 1.0


@inner
def run_line_search(
    solver: Solver, columns: Ints, coef: Floats, memory: Floats, loss: float, decrement: float
) -> tuple[float, float]:
    """Write a point with no higher loss to TRIAL_ROW. Return the step length and loss.

    The length is 0 if no point is found. On an exponential tail, where Newton's method converges
    slowly, the step is doubled. If the tail belongs to an auxiliary parameter, the step of the mean
    is not doubled, because it reaches its limit in one step.
    """
    vectors, k = solver.vectors, len(columns)
    # A long step could overshoot the minimum onto the plateau where a parameter has diverged.
    auxiliary_squares = compute_predictor_change(solver, columns, coef, False)
    max_length = 3.0 + 0.5 * math.sqrt(auxiliary_squares / solver.n)
    auxiliary_change = compute_predictor_change(solver, columns, vectors[DIRECTION_ROW], False)
    max_length = min(max_length, 8.0) / math.sqrt(auxiliary_change / solver.n)
    mean_change = compute_predictor_change(solver, columns, vectors[DIRECTION_ROW], True)
    is_auxiliary_step = auxiliary_change > 25.0 * mean_change
    # Separated rows allow a step so long that rounding error would dominate the other rows.
    step_rms = _estimate_predictor_rms(solver, columns, vectors[DIRECTION_ROW])
    rounding_limit = (100.0 + _estimate_predictor_rms(solver, columns, coef)) / step_rms
    max_length = max_length if max_length < rounding_limit else rounding_limit
    length = max_length if max_length < 1.0 else 1.0
    max_loss, slope, may_extend = loss + 1e-10 + 1e-13 * abs(loss), -decrement, True
    for _ in range(40):
        apply_step(solver, columns, coef, length, vectors[TRIAL_ROW])
        trial_loss = evaluate_objective(
            solver, columns, vectors[TRIAL_ROW], GRADIENT, vectors[TRIAL_GRADIENT_ROW], memory
        )
        trial_slope = dot(vectors[TRIAL_GRADIENT_ROW], vectors[DIRECTION_ROW], k)
        if not (
            trial_loss <= max_loss
            and math.isfinite(trial_slope)
            and (length <= 1.0 or trial_slope <= 0.0)
        ):
            # After a doubling, the previous step length is known to be acceptable.
            mean_factor = 2.0 if is_auxiliary_step and length > 1.0 else 1.0
            _scale_mean_direction(solver, columns, mean_factor)
            max_loss, may_extend = math.inf if length > 1.0 else max_loss, False
            length *= 0.5 if length > 1.0 or trial_loss < loss + 10.0 * decrement else 0.2
            continue
        is_steep = trial_slope < 0.3 * slope if length == 1.0 else length < 16.0
        if not (may_extend and is_steep and 1.0 <= length <= 0.5 * max_length):
            return length, trial_loss
        # Beyond this point, rounding error would mask the divergence.
        if trial_slope * trial_slope < (1e-12 if is_auxiliary_step else 1e-9) * decrement:
            return length, trial_loss
        _scale_mean_direction(solver, columns, 0.5 if is_auxiliary_step else 1.0)
        max_loss, length = trial_loss, 2.0 * length
    return 0.0, loss


@inner
def accept_step(solver: Solver, coef: Floats, k: int) -> None:
    """Move `coef` to TRIAL_ROW, and apply the BFGS update to the inverse Hessian."""
    vectors, inverse = solver.vectors, solver.matrices[BFGS_INVERSE_LAYER]
    step = vectors[DIRECTION_ROW]
    gradient_change = vectors[GRADIENT_ROW]
    predicted_step = vectors[SCRATCH_ROW]
    for j in range(k):
        step[j] = vectors[TRIAL_ROW, j] - coef[j]
        gradient_change[j] = vectors[TRIAL_GRADIENT_ROW, j] - gradient_change[j]
    for j in range(k):
        predicted_step[j] = dot(inverse[j], gradient_change, k)
    curvature, expected = dot(step, gradient_change, k), dot(predicted_step, gradient_change, k)
    if 0.0 < 1e-3 * expected < curvature:
        inverse_curvature = 1.0 / curvature
        for r in range(k):
            row, scaled_step = inverse[r], step[r] * inverse_curvature
            step_coefficient = (
                scaled_step * (1.0 + expected * inverse_curvature)
                - predicted_step[r] * inverse_curvature
            )
            for c in range(k):
                row[c] += step_coefficient * step[c] - scaled_step * predicted_step[c]
    copy_vector(vectors[TRIAL_ROW], coef, k)
    copy_vector(vectors[TRIAL_GRADIENT_ROW], vectors[GRADIENT_ROW], k)
