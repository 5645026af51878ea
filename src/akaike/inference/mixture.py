"""Optimise the weights of a mixture of models over the probability simplex."""

from collections.abc import Callable

import numpy as np
lazy from scipy.optimize import LinearConstraint, linprog, minimize

from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError

#: Maps the mixture's value in each row to that row's loss and the derivative of the loss.
LossWithGradient = Callable[[Floats], tuple[Floats, Floats]]

_ENTERING_MODEL_COUNT, _MAX_ITERATIONS, _TOLERANCE = 8, 200, 1e-7


def _solve_active_set(
    values: Floats,
    row_weights: Floats,
    loss: LossWithGradient,
    initial_weights: Floats,
    loss_scale: float,
) -> Floats:
    def objective(weights: Floats) -> tuple[float, Floats]:
        losses, derivatives = loss(weights @ values)
        gradient = values @ (row_weights * derivatives) / loss_scale
        return float(row_weights @ losses) / loss_scale, gradient - gradient.mean()

    result = minimize(
        objective,
        initial_weights,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(initial_weights),
        constraints=LinearConstraint(np.ones((1, len(initial_weights))), 1, 1),
        options={"ftol": 1e-15, "maxiter": 500},
    )
    weights = np.where(result.x > 1e-10, result.x, 0.0)
    weights /= weights.sum()
    return weights if objective(weights)[0] < objective(initial_weights)[0] else initial_weights


def minimise_loss(
    values: Floats, row_weights: Floats, loss: LossWithGradient, loss_scale: float = 0.0
) -> Floats:
    """Return the mixture weights that minimise `loss`, by an active-set method.

    `values` has one row per model. The solution is sparse, so only a few models enter per
    iteration. `loss_scale` defaults to the best model's loss.
    """
    single_model_losses = np.array([row_weights @ loss(row)[0] for row in values])
    weights = np.zeros(len(values))
    loss_scale = loss_scale or abs(np.nanmin(single_model_losses)) or 1.0
    weights[np.nanargmin(single_model_losses)] = 1.0
    for _ in range(_MAX_ITERATIONS):
        gradient = values @ (row_weights * loss(weights @ values)[1]) / loss_scale
        entering = np.argsort(gradient, kind="stable")[:_ENTERING_MODEL_COUNT]
        # For a convex loss, this duality gap bounds the remaining improvement.
        if gradient @ weights - gradient[entering[0]] < _TOLERANCE:
            break
        active = np.union1d(np.flatnonzero(weights), entering)
        updated = _solve_active_set(values[active], row_weights, loss, weights[active], loss_scale)
        if np.array_equal(updated, weights[active]):
            break
        weights[active] = updated
    return weights


def maximise_log_density(log_densities: Floats, row_weights: Floats) -> Floats:
    """Return the mixture weights that maximise the weighted log-density.

    At the optimum, each row's density is at least its row weight times that row's highest density.
    Below that, the logarithm can therefore be replaced by a quadratic, which is finite at 0.
    """

    def loss(density: Floats) -> tuple[Floats, Floats]:
        clipped = np.maximum(density, row_weights / 2)
        shortfall = 1 - density / clipped
        return shortfall + shortfall**2 / 2 - np.log(clipped), -(1 + shortfall) / clipped

    densities = np.exp(log_densities - log_densities.max(axis=0))
    return minimise_loss(densities, row_weights, loss, 1.0)


def minimise_squared_error(errors: Floats, row_weights: Floats) -> Floats:
    return minimise_loss(errors, row_weights, lambda error: (error**2, 2 * error))


def minimise_absolute_error(errors: Floats, row_weights: Floats) -> Floats:
    """Minimise the absolute error; the weights are the dual linear program's multipliers."""
    loss_scale, row_count = (np.abs(errors) @ row_weights).min() or 1.0, len(row_weights)
    lower_bounds = np.append(-row_weights * row_count, -np.inf)
    upper_bounds = np.append(row_weights * row_count, np.inf)
    result = linprog(
        np.append(np.zeros(row_count), -1.0),
        np.c_[-errors / loss_scale, np.ones(len(errors))],
        np.zeros(len(errors)),
        bounds=np.c_[lower_bounds, upper_bounds],
    )
    if not result.success:
        raise InputError(f"No stacking weights were found: {result.message} Try cv_mse.")
    weights = np.maximum(-result.ineqlin.marginals, 0.0)
    return np.asarray(weights / weights.sum())


def minimise_custom_loss(
    means: Floats, row_weights: Floats, compute_losses: Callable[[Floats], Floats]
) -> Floats:
    """Minimise a loss with no analytic derivative, using finite differences.

    The steps stay within the range of `means`, where the loss is defined. For a categorical
    response, `means` has a last axis of levels, which share their row's loss equally.
    """
    means, shape = np.atleast_3d(means), means.shape[1:]
    level_count = means.shape[2]
    low, high = means.min(axis=0), means.max(axis=0)

    def loss(mean: Floats) -> tuple[Floats, Floats]:
        mean, derivatives = mean.reshape(low.shape), np.empty(low.shape)
        for j, step in enumerate(1e-5 * np.eye(level_count)):
            below, above = (
                np.clip(mean + sign * step * (high - low), low, high) for sign in (-1, 1)
            )
            loss_change = compute_losses(above.reshape(shape)) - compute_losses(
                below.reshape(shape)
            )
            mean_change = (above - below)[:, j]
            derivatives[:, j] = loss_change / np.where(mean_change > 0, mean_change, 1.0)
        level_losses = compute_losses(mean.reshape(shape)).repeat(level_count) / level_count
        return level_losses, derivatives.ravel()

    return minimise_loss(means.reshape(len(means), -1), row_weights.repeat(level_count), loss)
