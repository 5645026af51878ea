"""Find the column pairs that may bring the RSS of a small base model below a threshold.

Two columns with partial correlation r, which individually reduce the RSS by g and h, jointly reduce
it by at most (g + h) / (1 - |r|). Bounds on |r| and h over all later columns can therefore exclude
every pair that starts with a given column. The columns have unit norm and are sorted by decreasing
strength, which makes h small.

Rounding in the Gram matrix changes an RSS by at most ε κ², where κ is 1 plus the sum of the error
amplifications of the remainders of the model's columns. A model is excluded only beyond that
margin.
"""

import math

from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inner, kernel
from akaike.search.space import NO_TERM

# The rows of the scratch space. For each column, after projecting out the base model: its squared
# norm, its product with the response, a bound on its product with any later column, and a bound on
# the L1 norm of its coefficients. Then, over the later columns: the maximum gain, the minimum
# squared norm and the maximum error amplification.
SQUARED_NORM, PRODUCT, OVERLAP, COEF_BOUND, LATER_GAIN, LATER_SQUARED_NORM, LATER_AMPLIFICATION = (
    range(7)
)
SCRATCH_ROWS = 7
# ε, and the largest ε κ² for which the first-order bound holds.
_EPSILON, _MAX_ERROR = 1e-14, 1e-2


@inner
def _compute_cholesky_row(
    gram: Floats, factor: Floats, level: int, column: int, squared_norm: float
) -> None:
    """Compute row `level` of the Cholesky factor for the columns after `column`."""
    row, source, scale = factor[level, column + 1 :], gram[column, column + 1 :], squared_norm**-0.5
    for k in range(len(row)):
        row[k] = scale * source[k]
    for earlier in range(level):
        multiplier, source = scale * factor[earlier, column], factor[earlier, column + 1 :]
        for k in range(len(row)):
            row[k] -= multiplier * source[k]


@inner
def _project_base_model(
    gram: Floats, initial_scratch: Floats, base_model: Ints, factor: Floats, scratch: Floats
) -> tuple[int, float, float]:
    """Fill `scratch` for `base_model` and return the model's size, RSS and κ."""
    m, size, rss, kappa = len(gram), 0, 1.0, 1.0
    for r in range(LATER_GAIN):
        for k in range(m):
            scratch[r, k] = initial_scratch[r, k]
    while size < len(base_model) and base_model[size] != NO_TERM:
        column, max_entry = base_model[size], 0.0
        squared_norm = max(scratch[SQUARED_NORM, column], 1e-300)
        effect = scratch[PRODUCT, column] / math.sqrt(squared_norm)
        amplification = scratch[COEF_BOUND, column] / math.sqrt(squared_norm)
        _compute_cholesky_row(gram, factor, size, column, squared_norm)
        for k in range(m - 1, column, -1):
            entry = factor[size, k]
            scratch[SQUARED_NORM, k] -= entry * entry
            scratch[PRODUCT, k] -= entry * effect
            scratch[OVERLAP, k] += abs(entry) * max_entry
            scratch[COEF_BOUND, k] += abs(entry) * amplification
            max_entry = max(max_entry, abs(entry))
        size, rss, kappa = size + 1, rss - effect * effect, kappa + amplification
    gain, min_squared_norm, amplification = 0.0, 1.0, 0.0
    for k in range(m - 1, base_model[size - 1] if size else -1, -1):
        scratch[LATER_GAIN, k] = gain
        scratch[LATER_SQUARED_NORM, k] = min_squared_norm
        scratch[LATER_AMPLIFICATION, k] = amplification
        squared_norm = max(scratch[SQUARED_NORM, k], 1e-300)
        gain = max(gain, scratch[PRODUCT, k] ** 2 / squared_norm)
        min_squared_norm = min(min_squared_norm, squared_norm)
        amplification = max(amplification, scratch[COEF_BOUND, k] / math.sqrt(squared_norm))
    return size, rss, kappa


@inner
def _can_exclude_pairs(scratch: Floats, j: int, required_gain: float, kappa: float) -> bool:
    """Return whether no pair that starts with column `j` can reach `required_gain`."""
    norm_product = scratch[SQUARED_NORM, j] * scratch[LATER_SQUARED_NORM, j]
    correlation = scratch[OVERLAP, j] / math.sqrt(norm_product)
    marginal_gains = scratch[PRODUCT, j] ** 2 / scratch[SQUARED_NORM, j] + scratch[LATER_GAIN, j]
    amplification = (
        2.0 * scratch[COEF_BOUND, j] / math.sqrt(scratch[SQUARED_NORM, j])
        + scratch[LATER_AMPLIFICATION, j]
    )
    error = _EPSILON * (kappa + amplification / math.sqrt(1.0 - correlation)) ** 2
    return error < _MAX_ERROR and marginal_gains < (required_gain - error) * (1.0 - correlation)  # type: ignore[no-any-return]


@kernel
def find_candidate_pairs(
    gram: Floats,
    initial_scratch: Floats,
    base_models: Ints,
    resume_column: int,
    thresholds: Floats,
    factor: Floats,
    scratch: Floats,
    out: Ints,
) -> tuple[int, int, int]:
    """Write to `out` each base model extended by the later column pairs that may qualify.

    `thresholds` is indexed by the number of columns, for a response of unit norm. Stop when `out`
    is nearly full. Return the number of base models completed, the column at which to resume the
    next one, and the number of models written.
    """
    m, model_count = len(gram), 0
    for base_index in range(len(base_models)):
        base_model = base_models[base_index]
        size, rss, kappa = _project_base_model(gram, initial_scratch, base_model, factor, scratch)
        required_gain = rss - thresholds[size + 2]
        for j in range(max(base_model[size - 1] + 1 if size else 0, resume_column), m - 1):
            if _can_exclude_pairs(scratch, j, required_gain, kappa):
                continue
            if model_count + m > len(out):
                return base_index, j, model_count
            squared_norm = max(scratch[SQUARED_NORM, j], 1e-300)
            _compute_cholesky_row(gram, factor, size, j, squared_norm)
            effect = scratch[PRODUCT, j] / math.sqrt(squared_norm)
            amplification = scratch[COEF_BOUND, j] / math.sqrt(squared_norm)
            error = 2.0 * _EPSILON * (kappa + amplification) ** 2
            remaining_gain = required_gain - effect * effect - error if error < _MAX_ERROR else 0.0
            for k in range(j + 1, m):
                entry = factor[size, k]
                remainder = scratch[SQUARED_NORM, k] - entry**2
                product = scratch[PRODUCT, k] - entry * effect
                column_error = (
                    2.0 * _EPSILON * (scratch[COEF_BOUND, k] + abs(entry) * amplification) ** 2
                )
                if (
                    column_error < _MAX_ERROR * remainder
                    and product**2 + column_error < remaining_gain * remainder
                ):
                    continue
                for i in range(out.shape[1]):
                    out[model_count, i] = base_model[i] if i < size else NO_TERM
                out[model_count, size], out[model_count, size + 1] = j, k
                model_count += 1
        resume_column = 0
    return len(base_models), 0, model_count
