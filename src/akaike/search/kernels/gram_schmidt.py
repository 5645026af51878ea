"""Least squares for a batch of models, by Gram-Schmidt steps that consecutive models share.

Each column consists of `factor_rows` entries of the triangular factor, which determine the
projections, followed by extra rows to which the projections are only applied. Each extra row yields
its residual and leverage, so one kernel computes coefficients, predictions and held-out errors.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from akaike.numerics.kernels.algebra import copy_vector, dot, write_scaled_sum
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.jit import inner, kernel
from akaike.search.kernels.row_sums import STORE, compute_row_sums
from akaike.search.space import NO_TERM

# The columns of the results.
RSS, RANK, MIN_PIVOT, FIRST_SUM, SECOND_SUM = range(5)
RESULT_COLUMN_COUNT = 5


class GramSchmidtState(NamedTuple):
    """The data shared by all models and one thread's workspace. A level is a number of terms."""

    factor_rows: int
    #: The start and stop column of each term. The last pair is for the fixed columns.
    spans: Ints
    #: The norm of each column's factor rows, and the relative norm below which a remainder is
    #: aliased.
    norms: Floats
    tolerance: float
    #: The remainder of each column at each level. Level 0 holds the data, with the response last.
    remainders: Floats
    #: The version of its level at which each remainder was computed.
    versions: Ints
    #: The version and cumulative rank of each level.
    levels: Ints
    basis: Floats
    basis_columns: Ints
    leverage: Floats
    min_pivot: Floats


@inner
def _project_out(
    state: GramSchmidtState, source: Floats, start: int, stop: int, target: Floats
) -> None:
    """Set `target` to `source` minus its projection on basis vectors `start` to `stop`."""
    if start == stop:
        copy_vector(source, target, len(target))
    for j in range(start, stop):
        q, current = state.basis[j], source if j == start else target
        projection = dot(q, current, state.factor_rows)
        if j == start:
            write_scaled_sum(source, -projection, q, target, len(target))
        else:
            for i in range(len(target)):
                target[i] -= projection * q[i]


@inner
def _update_remainder(state: GramSchmidtState, column: int, level: int) -> None:
    """Recompute the remainder of `column` at `level` if it is stale."""
    valid_level = level
    while valid_level > 0 and state.versions[valid_level, column] != state.levels[valid_level, 0]:
        valid_level -= 1
    for step in range(valid_level, level):
        source, target = state.remainders[step, column], state.remainders[step + 1, column]
        _project_out(state, source, state.levels[step, 1], state.levels[step + 1, 1], target)
        state.versions[step + 1, column] = state.levels[step + 1, 0]


@inner
def _initialise_level(
    state: GramSchmidtState, level: int, source: Floats, scale: float, projection: float
) -> None:
    """Propagate the response and leverages to the next level, adding a column in the same pass."""
    q = state.basis[state.levels[level, 1]]
    previous_residual = state.remainders[level, -1]
    previous_leverage = state.leverage[level]
    residual, leverage = state.remainders[level + 1, -1], state.leverage[level + 1]
    for i in range(len(q)):
        q[i] = basis_entry = source[i] * scale
        residual[i] = previous_residual[i] - projection * basis_entry
        leverage[i] = previous_leverage[i] + basis_entry * basis_entry


@inner
def _add_term(state: GramSchmidtState, term: int, level: int) -> None:
    """Build level `level + 1` by adding `term` to `level`."""
    factor_rows = state.factor_rows
    initial_rank = state.levels[level, 1]
    start = state.spans[term, 0]
    residual, leverage = state.remainders[level + 1, -1], state.leverage[level + 1]
    rank, min_pivot = initial_rank, state.min_pivot[level]
    if start == state.spans[term, 1]:
        copy_vector(state.remainders[level, -1], residual, len(residual))
        copy_vector(state.leverage[level], leverage, len(leverage))
    for column in range(start, state.spans[term, 1]):
        _update_remainder(state, column, level)
        q, previous_residual = state.remainders[level, column], state.remainders[level, -1]
        if column > start:
            _project_out(state, q, initial_rank, rank, state.basis[rank])
            q, previous_residual = state.basis[rank], residual
        norm = math.sqrt(dot(q, q, factor_rows))
        is_independent = norm > state.tolerance * state.norms[column] and rank < factor_rows
        scale = 1.0 / norm if is_independent else 0.0
        projection = dot(q, previous_residual, factor_rows) * scale
        if column == start:
            _initialise_level(state, level, q, scale, projection)
        for i in range(len(q) if is_independent and column > start else 0):
            q[i] *= scale
            residual[i] -= projection * q[i]
            leverage[i] += q[i] * q[i]
        if is_independent:
            state.basis_columns[rank] = column
            rank, min_pivot = rank + 1, min(min_pivot, norm / state.norms[column])
        else:
            # An extra row that violates the aliasing relation has no prediction.
            for i in range(factor_rows, len(q)):
                if abs(q[i]) > max(1e-8, state.tolerance):
                    residual[i] = math.nan
    state.levels[level + 1, 0] += 1
    state.levels[level + 1, 1], state.min_pivot[level + 1] = rank, min_pivot


@kernel
def fit_linear_models(
    state: GramSchmidtState,
    models: Ints,
    task: int,
    row_data: Floats,
    results: Floats,
    column_mask: Bools,
    stored: Floats,
) -> None:
    """Fill `results` and, unless it is empty, `column_mask` (the independent columns).

    The residuals and leverages of the extra rows are stored, or added to the sums for `task`.
    """
    factor_rows = state.factor_rows
    level: Any = np.intp(0)  # A plain 0 would compile `_add_term` twice.
    _add_term(state, len(state.spans) - 1, level)
    for m in range(len(models)):
        prefix_length = 0
        while prefix_length < level and models[m, prefix_length] == models[m - 1, prefix_length]:
            prefix_length += 1
        level = prefix_length
        while level < models.shape[1] and models[m, level] != NO_TERM:
            _add_term(state, models[m, level], level + 1)
            level += 1
        residual, leverage = state.remainders[level + 1, -1], state.leverage[level + 1]
        rss, rank = dot(residual, residual, factor_rows), state.levels[level + 1, 1]
        results[m, RSS], results[m, RANK] = rss, rank
        results[m, MIN_PIVOT] = state.min_pivot[level + 1]
        for j in range(rank if len(column_mask) else 0):
            column_mask[m, state.basis_columns[j]] = True
        if task == STORE:
            copy_vector(residual[factor_rows:], stored[0, m], stored.shape[2])
            copy_vector(leverage[factor_rows:], stored[1, m], stored.shape[2])
        elif len(residual) > factor_rows:
            first_sum, second_sum = compute_row_sums(
                task, residual[factor_rows:], leverage[factor_rows:], rss, row_data
            )
            results[m, FIRST_SUM] += first_sum
            results[m, SECOND_SUM] += second_sum
