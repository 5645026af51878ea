"""The range of a quantity over the Wald ellipsoid of each row's predictors.

This needs no scale on which the quantity is linear. No such scale exists if the support depends on
the parameters or the distribution has a point mass at 0.
"""

from collections.abc import Callable

import numpy as np

from akaike.families.family import Family
from akaike.numerics.codes import AUXILIARY
from akaike.numerics.tracing import Value
from akaike.prediction.new_values import cap_loadings
from akaike.runtime.arrays import Floats

_ITERATION_COUNT = 6
#: Maps predictors, their loadings and the quantity's value to the direction of steepest ascent.
type AscentFunction = Callable[[list[Value], list[Floats], Floats], Floats]


def _normalise_columns(vectors: Floats) -> Floats:
    lengths = np.linalg.norm(vectors, axis=0)
    return np.asarray(vectors / np.where(lengths > 0, lengths, np.inf))


@np.errstate(all="ignore")
def find_extrema(
    family: Family,
    quantity: Callable[..., Floats],
    ascent: AscentFunction,
    etas: list[Value],
    loadings: list[Floats],
    radius: float,
) -> list[Floats]:
    """Return the minimum and maximum of `quantity`, at which its gradient is radial."""
    errors, bounds = np.array(np.broadcast_arrays(*loadings)), np.full((len(etas), 2), np.inf)
    bounds[:, 0] = -np.inf
    for p, predictor in enumerate(family.predictors):
        if predictor.role == AUXILIARY:
            errors, bounds[p] = cap_loadings(errors, p), (predictor.lower, predictor.upper)
    centre, extrema = quantity(1.0, *etas), []
    for sign, select_extreme in (-1, np.fmin), (1, np.fmax):
        point, value, best, direction = etas, centre, centre, np.zeros(())
        for _ in range(_ITERATION_COUNT):
            gradient = _normalise_columns(ascent(point, [*errors], value))
            direction = _normalise_columns(direction / 2 + sign * gradient)
            shifts = radius * np.sum(errors * direction, axis=1)
            point = [
                np.clip(eta + shift, *eta_bounds)
                for eta, shift, eta_bounds in zip(etas, shifts, bounds, strict=True)
            ]
            best = select_extreme(best, value := quantity(1.0, *point))
        extrema.append(best)
    return extrema
