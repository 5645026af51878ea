"""Small dense linear algebra. A design is stored transposed, one column per row."""

import math

from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inner

# A pivot below this fraction of its diagonal entry is rounding error.
_MIN_RELATIVE_PIVOT = 1e-15


@inner
def dot(a: Floats, b: Floats, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += a[i] * b[i]
    return total


@inner
def copy_vector(source: Floats, target: Floats, length: int) -> None:
    for i in range(length):
        target[i] = source[i]


@inner
def fill_vector(value: float, target: Floats, length: int) -> None:
    for i in range(length):
        target[i] = value


@inner
def copy_square_matrix(source: Floats, target: Floats, k: int) -> None:
    for r in range(k):
        copy_vector(source[r], target[r], k)


@inner
def write_scaled_sum(base: Floats, factor: float, step: Floats, out: Floats, length: int) -> None:
    """Compute `out = base + factor * step`."""
    for i in range(length):
        out[i] = base[i] + factor * step[i]


@inner
def add_scaled(factor: float, step: Floats, out: Floats, length: int) -> None:
    """Compute `out += factor * step`."""
    for i in range(length):
        out[i] += factor * step[i]


@inner
def sum_vector(values: Floats, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += values[i]
    return total


@inner
def add_design_product(
    design: Floats, columns: Ints, coef: Floats, start: int, out: Floats
) -> None:
    """Add X `coef` to `out`, for the rows from `start`, four columns at a time."""
    last = len(columns) - 1
    for j in range(0, last + 1, 4):
        x0, x1 = design[columns[j]][start:], design[columns[min(j + 1, last)]][start:]
        x2 = design[columns[min(j + 2, last)]][start:]
        x3 = design[columns[min(j + 3, last)]][start:]
        b0, b1 = coef[j], coef[j + 1] if j + 1 <= last else 0.0
        b2, b3 = coef[j + 2] if j + 2 <= last else 0.0, coef[j + 3] if j + 3 <= last else 0.0
        for i in range(len(out)):
            out[i] += b0 * x0[i] + b1 * x1[i] + b2 * x2[i] + b3 * x3[i]


@inner
def add_transposed_product(
    design: Floats, columns: Ints, start: int, vector: Floats, out: Floats
) -> None:
    """Add Xᵀ `vector` to `out`, for the rows from `start`, four columns at a time.

    An incomplete group repeats the last column and discards the extra results.
    """
    last = len(columns) - 1
    for j in range(0, last + 1, 4):
        x0, x1 = design[columns[j]][start:], design[columns[min(j + 1, last)]][start:]
        x2 = design[columns[min(j + 2, last)]][start:]
        x3 = design[columns[min(j + 3, last)]][start:]
        s0 = s1 = s2 = s3 = 0.0
        for i in range(len(vector)):
            v = vector[i]
            s0, s1, s2, s3 = s0 + v * x0[i], s1 + v * x1[i], s2 + v * x2[i], s3 + v * x3[i]
        sums = s0, s1, s2, s3
        for c in range(min(4, last + 1 - j)):
            out[j + c] += sums[c]


@inner
def add_gram_block(
    design: Floats,
    columns: Ints,
    block: tuple[int, int, int, int],
    start: int,
    w: Floats,
    out: Floats,
) -> None:
    """Add a block of XᵀWX, up to the diagonal, to `out`.

    `block` is (first row, end row, first column, end column), with exclusive ends. Each 4 by 2 tile
    keeps its eight sums in registers and its four rows in the L1 cache.
    """
    top, bottom, left, right = block
    for r in range(top, bottom, 4):
        a0, a1 = design[columns[r]][start:], design[columns[min(r + 1, bottom - 1)]][start:]
        a2 = design[columns[min(r + 2, bottom - 1)]][start:]
        a3 = design[columns[min(r + 3, bottom - 1)]][start:]
        for c in range(left, min(right, r + 4, bottom), 2):
            x0, x1 = design[columns[c]][start:], design[columns[min(c + 1, right - 1)]][start:]
            s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = 0.0
            for i in range(len(w)):
                u, v = w[i] * x0[i], w[i] * x1[i]
                s0, s1, s2, s3 = s0 + u * a0[i], s1 + u * a1[i], s2 + u * a2[i], s3 + u * a3[i]
                t0, t1, t2, t3 = t0 + v * a0[i], t1 + v * a1[i], t2 + v * a2[i], t3 + v * a3[i]
            first, second = (s0, s1, s2, s3), (t0, t1, t2, t3)
            for j in range(min(4, bottom - r)):
                out[r + j, c] += first[j]
                if c + 1 < right:
                    out[r + j, c + 1] += second[j]


@inner
def cholesky(matrix: Floats, k: int) -> bool:
    """Factor a lower triangle in place. Return False if clearly not positive definite."""
    for r in range(k):
        row = matrix[r]
        for c in range(r):
            row[c] = (row[c] - dot(row, matrix[c], c)) / matrix[c, c]
        pivot = row[r] - dot(row, row, r)
        if not (pivot > -1e-8 * row[r] and row[r] > 0.0):
            return False
        row[r] = math.sqrt(max(pivot, _MIN_RELATIVE_PIVOT * row[r]))
    return True


@inner
def invert_in_place(matrix: Floats, k: int, scratch: Floats) -> bool:
    """Replace the lower triangle of a positive definite `matrix` with its full inverse."""
    if not cholesky(matrix, k):
        return False
    for r in range(k):  # L⁻¹, a row at a time
        for c in range(r):
            scratch[c] = 0.0
        for c in range(r):
            add_scaled(matrix[r, c], matrix[c], scratch, c + 1)
        matrix[r, r] = 1.0 / matrix[r, r]
        for c in range(r):
            matrix[r, c] = -scratch[c] * matrix[r, r]
    for r in range(k):  # L⁻ᵀ L⁻¹, whose row r needs only the rows from r on
        for c in range(r + 1):
            scratch[c] = 0.0
        for lower_row in range(r, k):
            add_scaled(matrix[lower_row, r], matrix[lower_row], scratch, r + 1)
        for c in range(r + 1):
            matrix[r, c] = matrix[c, r] = scratch[c]
    return True
