"""Compress the rows of a linear mixed model to fewer rows with the same likelihood.

If the groups are nested, a rotation of each innermost group's rows leaves one row for each of its
effects. The remaining rows involve no effect, and a second rotation reduces them to one row for
each column.
"""

from typing import NamedTuple

import numpy as np

from akaike.core.response import Response
from akaike.models.kernels.modes import EntryIndices
from akaike.models.mixed.structure import EffectStructure
from akaike.numerics.qr import compute_r_factor
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.parallel import Workers


class MixedRows(NamedTuple):
    """The per-row arrays that the kernel reads."""

    matrix: Floats
    offsets: Floats
    counts: Floats
    row_data: list[Floats]
    z: Floats
    effect_indices: Ints
    pair_entries: EntryIndices


def project_within_groups(columns: Floats, slot_count: int, group_codes: Ints) -> Floats:
    """Project the first `slot_count` columns out of the others in place, within each group.

    Return the coefficients of the projections.
    """
    group_count = int(group_codes.max()) + 1
    coefficients = np.zeros((len(columns), slot_count, group_count))
    squared_norms = [np.bincount(group_codes, z * z, group_count) for z in columns[:slot_count]]
    for slot, z in enumerate(columns[:slot_count]):
        residual_squares = np.bincount(group_codes, z * z, group_count)
        is_independent = residual_squares > 1e-20 * squared_norms[slot]
        coefficients[slot, slot] = np.sqrt(residual_squares) * is_independent
        z /= np.where(coefficients[slot, slot] > 0, coefficients[slot, slot], np.inf)[group_codes]
        for column, coefficient in zip(
            columns[slot + 1 :], coefficients[slot + 1 :, slot], strict=True
        ):
            coefficient[:] = np.bincount(group_codes, z * column, group_count)
            column -= coefficient[group_codes] * z
    return coefficients.reshape(len(columns), -1)


def compress_rows(
    rows: MixedRows, response: Response, structure: EffectStructure, workers: Workers
) -> MixedRows:
    """Return the compressed rows, or `rows` if compression would remove too few."""
    slot_count = len(rows.z)
    group_codes = structure.innermost_codes
    if group_codes is None:
        return rows
    compressed_count = slot_count * (group_codes.max() + 1) + len(rows.matrix)
    if 2 * compressed_count > len(group_codes):
        return rows
    y = response.values - (rows.offsets[0] if rows.offsets.size else 0)
    columns = np.vstack([rows.z, rows.matrix, y])
    if response.is_weighted or (rows.counts != 1).any():
        columns *= np.sqrt(rows.counts * response.precision)
    between = project_within_groups(columns, slot_count, group_codes)
    within = compute_r_factor(columns[slot_count:], np.ones(len(y)), workers).T
    columns = np.hstack([between, np.pad(within, ((slot_count, 0), (0, 0)))])
    # Equal counts and precisions preserve the sums of the counts and of the log precisions.
    n, row_count = rows.counts.sum(), columns.shape[1]
    precision = np.exp(rows.counts @ np.log(response.precision) / n)
    columns /= np.sqrt(n / row_count * precision)
    group_rows = np.zeros(group_codes.max() + 1, np.intp)
    group_rows[group_codes] = np.arange(len(group_codes))
    template_rows = np.r_[np.tile(group_rows, slot_count), np.zeros(within.shape[1], np.intp)]
    return MixedRows(
        columns[slot_count:-1],
        rows.offsets[:, :0].copy(),
        np.full(row_count, n / row_count),
        [columns[-1], np.full(row_count, precision)],
        columns[:slot_count],
        rows.effect_indices[:, template_rows].copy(),
        rows.pair_entries[:, template_rows].copy(),
    )
