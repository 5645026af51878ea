"""Row sums of a linear model's residuals and leverages, from which criteria are computed."""

import math

import numpy as np

from akaike.runtime.arrays import Floats
from akaike.runtime.jit import inner, scalar

STORE, TIC, LOO, LOO_MSE, LOO_MAE, SQUARES, ABSOLUTES = range(7)
# The rows of `row_data`: each row's weight in the sum, the number of copies held out with it, and
# the number of rows that then remain.
ROW_WEIGHT, HELD_OUT_COUNT, REMAINING_COUNT = range(3)
_SQRT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))


@scalar
def _log(x: float) -> float:
    """Compute log(x) without a library call, which would prevent loop vectorisation."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    f = (mantissa - 1.0) / (mantissa + 1.0)
    s, t = f * f, (f * f) ** 2
    low_terms = 2 / 3 + s * (2 / 5) + t * (2 / 7 + s * (2 / 9))
    high_terms = 2 / 11 + s * (2 / 13) + t * (2 / 15 + s * (2 / 17) + t * (2 / 19))
    log_mantissa = 2.0 * f + f * s * (low_terms + t * t * high_terms)
    value = float(np.int32(exponent)) * math.log(2) + log_mantissa
    return value if (x > 0.0) & (x < math.inf) else math.nan


@inner
def compute_row_sums(
    task: int, residuals: Floats, leverages: Floats, rss: float, row_data: Floats
) -> tuple[float, float]:
    """Compute the two row sums that `task` requires.

    For leave-one-out, the second sum is large where the leverage formula loses precision.
    """
    weights = row_data[ROW_WEIGHT]
    held_out_counts = row_data[HELD_OUT_COUNT]
    remaining_counts = row_data[REMAINING_COUNT]
    first_sum = second_sum = 0.0
    if task == TIC:
        for i in range(len(residuals)):
            square = residuals[i] * residuals[i]
            first_sum += weights[i] * square * leverages[i]
            second_sum += weights[i] * square * square
    elif task == LOO:
        for i in range(len(residuals)):
            inflation = 1.0 / (1.0 - held_out_counts[i] * leverages[i])
            loo_residual = residuals[i] * inflation
            loo_rss = rss - held_out_counts[i] * residuals[i] * loo_residual
            variance = loo_rss / remaining_counts[i]
            precision = 1.0 / variance
            first_sum += weights[i] * (_log(variance) + loo_residual * loo_residual * precision)
            second_sum += abs(inflation) + min(abs(rss * precision) / remaining_counts[i], 1e8)
    elif task <= LOO_MAE:
        for i in range(len(residuals)):
            inflation = 1.0 / (1.0 - held_out_counts[i] * leverages[i])
            loo_residual = abs(residuals[i] * inflation)
            loss = loo_residual * loo_residual if task == LOO_MSE else loo_residual
            first_sum += weights[i] * loss
            second_sum += abs(inflation)
    else:
        for i in range(len(residuals)):
            loss = residuals[i] * residuals[i] if task == SQUARES else abs(residuals[i])
            first_sum += weights[i] * loss
    return first_sum, second_sum
