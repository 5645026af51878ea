"""A bound on the excess of the logistic or Poisson dual over its quadratic expansion.

A dual point moves each row's mean by c u, where c is the row's curvature and u is its design times
a step. The cost is the row's divergence. With s the third derivative divided by c, it is at most

    c (u² / 2 - s u³ / 6 + h u⁴)

while the mean stays in range. The step is a base step plus any subset of other steps, so each u
lies within a radius of a midpoint. With v its distance from the midpoint, the terms beyond the
quadratic are at most a constant, plus a linear term in v, plus ε c v² / 2.
"""

import math
from typing import Any

from akaike.models.kernels.predictors import (
    add_projection,
    compute_predictors,
    load_parameters,
    run_program,
    write_gradient,
)
from akaike.models.kernels.rows import BLOCK_ROWS, RowsContext
from akaike.numerics.kernels.algebra import add_design_product
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inlined, inner
from akaike.runtime.simd import (
    LANES,
    add_vectors,
    load_vector,
    multiply_vectors,
    positive_part,
    splat,
    store_vector,
)

# The rows of `by_row`.
CURVATURE, SKEW, BASE, MIDPOINT, RADIUS = range(5)
ROW_FIELD_COUNT = 5
#: The other steps are padded with zeros to a multiple of this number.
STEP_BLOCK_SIZE = 4
# The rows per SIMD block, and thus the minimum row count of a design.
_ROW_BLOCK_SIZE = 2 * LANES
# The maximum fraction of the distance to the end of its range that a mean may move.
_MAX_RANGE_FRACTION = 0.95
# Rows whose ε is more than this many standard deviations above the mean add to the constant.
_EPSILON_SD_COUNT = 1.3


@inlined
def _accumulate_shifts(
    positive_sum: Any, total: Any, a: Any, b: Any, c: Any, d: Any
) -> tuple[Any, Any]:
    positive_ab = add_vectors(positive_part(a), positive_part(b))
    positive_cd = add_vectors(positive_part(c), positive_part(d))
    positive_shift = add_vectors(positive_ab, positive_cd)
    signed_shift = add_vectors(add_vectors(a, b), add_vectors(c, d))
    return add_vectors(positive_sum, positive_shift), add_vectors(total, signed_shift)


@inlined
def _compute_intervals(
    design: Floats, active_rows: Ints, steps: Floats, row: int, by_row: Floats
) -> None:
    """Compute the midpoints and radii of `_ROW_BLOCK_SIZE` rows.

    Processing four steps at a time keeps their sums in registers.
    """
    positive_sum = total = next_positive_sum = next_total = splat(0.0)
    for j in range(0, len(steps), STEP_BLOCK_SIZE):
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0.0)
        for c in range(len(active_rows)):
            x = load_vector(design[active_rows[c]], row)
            y = load_vector(design[active_rows[c]], row + LANES)
            s0, s1 = splat(steps[j, c]), splat(steps[j + 1, c])
            s2, s3 = splat(steps[j + 2, c]), splat(steps[j + 3, c])
            a0 = add_vectors(a0, multiply_vectors(s0, x))
            b0 = add_vectors(b0, multiply_vectors(s0, y))
            a1 = add_vectors(a1, multiply_vectors(s1, x))
            b1 = add_vectors(b1, multiply_vectors(s1, y))
            a2 = add_vectors(a2, multiply_vectors(s2, x))
            b2 = add_vectors(b2, multiply_vectors(s2, y))
            a3 = add_vectors(a3, multiply_vectors(s3, x))
            b3 = add_vectors(b3, multiply_vectors(s3, y))
        positive_sum, total = _accumulate_shifts(positive_sum, total, a0, a1, a2, a3)
        next_positive_sum, next_total = _accumulate_shifts(
            next_positive_sum, next_total, b0, b1, b2, b3
        )
    for start, positive, signed in (
        (row, positive_sum, total),
        (row + LANES, next_positive_sum, next_total),
    ):
        store_vector(by_row[MIDPOINT], start, multiply_vectors(splat(0.5), signed))
        store_vector(
            by_row[RADIUS], start, add_vectors(positive, multiply_vectors(splat(-0.5), signed))
        )


@inner
def compute_step_ranges(
    rows: RowsContext, program: int, columns: Ints, coef: Floats, steps: Floats, by_row: Floats
) -> float:
    """Fill `by_row` for the base step in the first row of `steps` and the other steps after it.

    Return the fraction of the other steps that keeps every mean in range. `program` is the address
    of the "laplace" program.
    """
    model = rows.model
    work = rows.work
    active_rows = rows.model.active_rows[: len(columns)]
    n = rows.row_range[1]
    load_parameters(model, columns, coef)
    for start in range(0, n, BLOCK_ROWS):
        row_count = min(BLOCK_ROWS, n - start)
        compute_predictors(model, start, row_count, work)
        run_program(program, row_count, rows.data, start, work, model.scalars)
        for i in range(row_count):
            by_row[CURVATURE, start + i] = work[4, i]
            by_row[BASE, start + i] = 0.0
            by_row[SKEW, start + i] = work[3, i] / work[4, i] if work[4, i] > 0.0 else 0.0
        add_design_product(
            model.design, active_rows, steps[0], start, by_row[BASE][start : start + row_count]
        )
    for start in range(0, n, _ROW_BLOCK_SIZE):
        _compute_intervals(
            model.design, active_rows, steps[1:], min(start, n - _ROW_BLOCK_SIZE), by_row
        )
    step_fraction = 1.0
    for i in range(n):
        if by_row[CURVATURE, i] > 0.0:
            base = _compute_range_fraction(by_row[SKEW, i], by_row[BASE, i], 0.0)
            others = _compute_range_fraction(
                by_row[SKEW, i], by_row[MIDPOINT, i], by_row[RADIUS, i]
            )
            if not base + step_fraction * others <= _MAX_RANGE_FRACTION:
                step_fraction = (_MAX_RANGE_FRACTION - base) / others
    return step_fraction


@inner
def _compute_range_fraction(skew: float, midpoint: float, radius: float) -> float:
    """Return the largest fraction of the distance to an end of its range that the mean moves."""
    return 0.5 * max((1.0 + skew) * (radius - midpoint), (1.0 - skew) * (radius + midpoint))


@inner
def compute_excess_bound(
    rows: RowsContext, step_fraction: float, by_row: Floats, gradient: Floats
) -> tuple[float, float]:
    """Return ε and the constant for `step_fraction`; write the linear term to `gradient`."""
    n = rows.row_range[1]
    constant = 0.0
    total_weight = 1e-300
    first_moment = 0.0
    second_moment = 0.0
    curvature, skew = by_row[CURVATURE], by_row[SKEW]
    base, midpoint, radius = by_row[BASE], by_row[MIDPOINT], by_row[RADIUS]
    # The outputs overwrite the inputs, row by row.
    linear_terms, row_epsilons, weights = base, midpoint, radius
    for i in range(n):
        c = curvature[i]
        s = skew[i]
        u = base[i] + step_fraction * midpoint[i]
        r = step_fraction * radius[i]
        range_fraction = min(_compute_range_fraction(s, u, r), 1.0)
        # The series continues with 1/12, 1/20, ..., which sum to 1/3.
        h = 0.25 * (1.0 + 3.0 * s * s) * (1 / 12 + range_fraction * (1 / 20 + range_fraction / 5))
        constant += c * u * u * u * (h * u - s / 6)
        linear_terms[i] = c * u * u * (4.0 * h * u - s / 2)
        row_epsilons[i] = 2.0 * (u * (6.0 * h * u - s / 2) + r * (abs(4.0 * h * u - s / 6) + h * r))
        weights[i] = c * r * r
        total_weight += weights[i]
        first_moment += weights[i] * row_epsilons[i]
        second_moment += weights[i] * row_epsilons[i] * row_epsilons[i]
    mean = first_moment / total_weight
    epsilon = max(
        mean + _EPSILON_SD_COUNT * math.sqrt(abs(second_moment / total_weight - mean * mean)), 0.0
    )
    for i in range(n):
        constant += 0.5 * weights[i] * max(row_epsilons[i] - epsilon, 0.0)
    add_projection(rows.model, 0, 0, linear_terms[:n], rows.model.gradient)
    write_gradient(rows.model, gradient)
    return epsilon, constant
