"""Vectorised root finding for non-decreasing functions."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.optimize.elementwise import bracket_root, find_root

from akaike.runtime.arrays import Floats

# A bracket that grows fourfold in each iteration spans the range of float64 within this count.
_MAX_BRACKET_ITERATIONS = 520
_TINY = float(np.finfo(np.float64).tiny)


@np.errstate(all="ignore")
def find_least_root(
    function: Callable[..., Floats],
    args: Sequence[ArrayLike],
    start: ArrayLike,
    bounds: tuple[ArrayLike, ArrayLike],
    width: ArrayLike = 0.0,
    integer: bool = False,
    value_tolerance: float = 0.0,
) -> Floats:
    """Return the least x within `bounds` at which `function(x, *args)` is not negative.

    `function` is elementwise and non-decreasing. If `integer`, it is constant between integers.
    The initial bracket is `start` ± `width`, where a `width` of 0 selects one from `start`. The
    result is NaN where there is no root.
    """

    def evaluate(x: Floats, *values: Floats) -> Floats:
        # An exact zero would end the search anywhere on a plateau.
        result = function(x, *values)
        return np.where(result == 0, _TINY, result) if integer else result

    arrays = np.broadcast_arrays(start, width, *bounds, *args)
    centre, radius, low, high, *values = (array.ravel() for array in arrays)
    roots = np.full(len(centre), np.nan)
    if (bounded := low > -np.inf).any():
        at_bound = function(1.0 * low[bounded], *(value[bounded] for value in values)) >= 0
        roots[bounded] = np.where(at_bound, low[bounded], np.nan)
    if (pending := np.isnan(roots)).any():
        centre, radius = np.clip(np.nan_to_num(centre), low, high)[pending], radius[pending]
        radius = np.select([radius > 0, centre != 0], [radius, np.abs(centre) / 8], 1.0)
        # A bracket approaches its bound without reaching it, so that lies past the last integer.
        low, high = low[pending], high[pending] + 0.5 * integer
        pending_args = tuple(value[pending] for value in values)
        bracket = bracket_root(
            evaluate,
            np.maximum(centre - radius, low),
            np.minimum(centre + radius, high),
            xmin=low,
            xmax=high,
            factor=4,
            args=pending_args,
            maxiter=_MAX_BRACKET_ITERATIONS,
        )
        root = find_root(
            evaluate,
            bracket.bracket,
            args=pending_args,
            tolerances={
                "xatol": 0.5 * integer,
                "xrtol": 1e-15,
                "fatol": 0.0 if integer else value_tolerance,
            },
        )
        x = np.floor(root.bracket[1] + 1e-9) if integer else root.x
        roots[pending] = np.where(bracket.success & root.success, x, np.nan)
    return roots.reshape(arrays[0].shape)
