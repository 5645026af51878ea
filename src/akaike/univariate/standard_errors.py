"""Standard errors and Wald intervals for a distribution's conventional parameters."""

import numpy as np

from akaike.runtime.arrays import Floats
from akaike.univariate.family import UnivariateFamily

_STEP = 1e-5


@np.errstate(all="ignore")
def compute_parameter_jacobian(family: UnivariateFamily, theta: Floats) -> Floats:
    """Compute the derivative of each parameter (row) per unit of each coordinate (column)."""
    jacobian = np.empty((len(theta), len(theta)))
    for j, step in enumerate(np.diag(family.get_units(theta))):
        low, high = (
            family.to_separable().to_coordinates(family.to_params(theta + side * _STEP * step))
            for side in (-1, 1)
        )
        jacobian[:, j] = (high - low) / (2 * _STEP)
    pairs = zip(family.to_separable().parameters, family.to_params(theta).values(), strict=True)
    slopes = [parameter.transform.compute_derivative(value) for parameter, value in pairs]
    return np.asarray(jacobian / np.reshape(slopes, (-1, 1)))


@np.errstate(all="ignore")
def compute_wald_limits(family: UnivariateFamily, estimates: Floats, half_widths: Floats) -> Floats:
    """Compute Wald limits on the coordinate scale, so that they stay within range."""
    limits = np.empty((2, len(estimates)))
    for j, parameter in enumerate(family.to_separable().parameters):
        transform, value = parameter.transform, estimates[j]
        offsets = np.array([-1, 1]) * half_widths[j] * transform.compute_derivative(value)
        endpoints = transform.to_coordinate(value) + offsets
        limits[:, j] = transform.to_parameter(np.clip(endpoints, parameter.lower, parameter.upper))
    return limits
