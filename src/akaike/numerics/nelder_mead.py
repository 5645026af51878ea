"""Derivative-free maximisation of non-differentiable or discontinuous functions."""

from collections.abc import Callable

import numpy as np
lazy from scipy import optimize

from akaike.numerics.maximiser import MaximiserStatus, ParameterSpace
from akaike.runtime.arrays import Floats

_MAX_RESTARTS = 8


def maximise_nelder_mead(
    function: Callable[[Floats], float], start: Floats, space: ParameterSpace
) -> tuple[Floats, float, MaximiserStatus]:
    """Maximise `function` by Nelder-Mead, restarting until there is no improvement.

    Restarts are needed because the method can stall on a ridge.
    """
    free = np.eye(len(start))[space.lower < space.upper]
    theta, value = start, function(start)
    if not np.isfinite(value):
        return theta, value, MaximiserStatus.FAILED

    def to_coordinates(step: Floats) -> Floats:
        return np.clip(theta + step @ axes, space.lower, space.upper)

    def loss(step: Floats) -> float:
        trial_value = function(to_coordinates(step))
        return -trial_value if np.isfinite(trial_value) else np.inf

    origin = np.zeros(len(free))
    for restart in range(_MAX_RESTARTS):
        axes = free * space.get_units(theta)
        vertices = np.vstack([origin, np.eye(len(free)) * 0.2 * (-0.3) ** (restart % 3)])
        options = {"initial_simplex": vertices, "xatol": 1e-9, "fatol": 1e-10 * (1 + abs(value))}
        options["maxfev"] = 400 * len(free)
        result = optimize.minimize(loss, origin, method="Nelder-Mead", options=options)  # type: ignore[call-overload]
        improvement = -result.fun - value
        theta, value = to_coordinates(result.x), -float(result.fun)
        if restart and improvement < 1e-8:
            return theta, value, MaximiserStatus.NON_SMOOTH
    return theta, value, MaximiserStatus.FAILED
