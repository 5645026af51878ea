"""Factorisation, solves and selected inversion for the Hessian in the random effects.

The effects of the factors with the most groups come first. Their columns are sparse, and
eliminating one causes no fill-in: each column lists the remaining effects of its group and then
later ones, so that a later column's list is a suffix of its own. Any effects that cross those form
one dense block at the end, which LAPACK handles.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from akaike.numerics.kernels.algebra import add_scaled, dot
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inlined, inner
from akaike.runtime.linking import call_c, get_pointer


class SparsityPattern(NamedTuple):
    #: The start index of each sparse column (diagonal entry first), and the effect of each entry.
    starts: Ints
    effects: Ints
    #: The number of dense effects, whose square block follows the sparse entries.
    dense_count: int
    #: The addresses of LAPACK's dpotrf and dpotri, and their arguments uplo, n and info.
    lapack: Ints
    arguments: NDArray[np.int32]


@inlined
def _get_entry_index(pattern: SparsityPattern, first: int, a: int, b: int) -> int:
    """Return the entry index for the `a`-th and `b`-th effects of a column, with a ≤ b."""
    sparse_count = len(pattern.starts) - 1
    low = pattern.effects[first + a]
    if low < sparse_count:
        return pattern.starts[low] + b - a  # type: ignore[no-any-return]
    row: int = pattern.effects[first + b] - sparse_count
    return pattern.starts[sparse_count] + row * pattern.dense_count + low - sparse_count  # type: ignore[no-any-return]


@inlined
def get_diagonal_index(pattern: SparsityPattern, effect: int) -> int:
    sparse_count = len(pattern.starts) - 1
    dense_offset = max(effect - sparse_count, 0) * (pattern.dense_count + 1)
    index: int = pattern.starts[min(effect, sparse_count)] + dense_offset
    return index


@inner
def _call_lapack(pattern: SparsityPattern, routine: int, values: Floats) -> bool:
    arguments = pattern.arguments
    block = get_pointer(values, pattern.starts[-1])
    size = get_pointer(arguments, 1)
    call_c(
        pattern.lapack[routine],
        (get_pointer(arguments, 0), size, block, size, get_pointer(arguments, 2)),
    )
    return arguments[2] == 0  # type: ignore[no-any-return]


@inner
def factor_ldl(pattern: SparsityPattern, values: Floats, pivots: Floats) -> bool:
    """Factor `values` in place, as L D Lᵀ for the sparse columns, with D in `pivots`.

    Return False if the matrix is not positive definite.
    """
    sparse_count = len(pattern.starts) - 1
    for j in range(sparse_count):
        first = pattern.starts[j]
        length = pattern.starts[j + 1] - pattern.starts[j]
        pivots[j] = values[first]
        if not pivots[j] > 0.0:
            return False
        for a in range(1, length):
            multiplier = values[first + a] / pivots[j]
            for b in range(a, length):
                values[_get_entry_index(pattern, first, a, b)] -= multiplier * values[first + b]
            values[first + a] = multiplier
    if pattern.dense_count and not _call_lapack(pattern, 0, values):
        return False
    for j in range(sparse_count, sparse_count + pattern.dense_count):
        pivots[j] = values[get_diagonal_index(pattern, j)] ** 2
    return math.isfinite(pivots[-1])


@inner
def solve_ldl(pattern: SparsityPattern, values: Floats, x: Floats) -> None:
    """Solve for `x` in place, using the factor in `values`."""
    starts = pattern.starts
    effects = pattern.effects
    sparse_count = len(pattern.starts) - 1
    dense_count = pattern.dense_count
    for j in range(sparse_count):
        for index in range(starts[j] + 1, starts[j + 1]):
            x[effects[index]] -= values[index] * x[j]
    tail, block = x[sparse_count:], values[starts[sparse_count] :]
    for r in range(dense_count):
        tail[r] = (tail[r] - dot(block[r * dense_count :], tail, r)) / block[r * dense_count + r]
    for r in range(dense_count - 1, -1, -1):
        tail[r] /= block[r * dense_count + r]
        add_scaled(-tail[r], block[r * dense_count :], tail, r)
    for j in range(sparse_count - 1, -1, -1):
        x[j] /= values[starts[j]]
        for index in range(starts[j] + 1, starts[j + 1]):
            x[j] -= values[index] * x[effects[index]]


@inner
def invert_pattern(pattern: SparsityPattern, values: Floats, out: Floats) -> None:
    """Write the inverse's entries in `pattern` to `out`, by Takahashi's recurrence."""
    for index in range(pattern.starts[-1], len(values)):
        out[index] = values[index]
    if pattern.dense_count:
        _call_lapack(pattern, 1, out)
    for j in range(len(pattern.starts) - 2, -1, -1):
        first = pattern.starts[j]
        length = pattern.starts[j + 1] - pattern.starts[j]
        for a in range(length):
            out[first + a] = 0.0 if a else 1.0 / values[first]
        for a in range(1, length):
            for b in range(a, length):
                inverse_entry = out[_get_entry_index(pattern, first, a, b)]
                out[first + b] -= inverse_entry * values[first + a]
                out[first + a] -= inverse_entry * values[first + b] if b > a else 0.0
        for a in range(1, length):
            out[first] -= values[first + a] * out[first + a]
