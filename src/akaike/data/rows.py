"""Select the rows that are complete in every column that a set of models uses."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from akaike.data.columns import Column, NumericColumn
from akaike.data.table import Table
from akaike.runtime.arrays import ALL, Bools, Floats, RowIndexer
from akaike.runtime.errors import InputError, format_count, format_list
from akaike.runtime.parallel import SERIAL, Workers, map_on_threads, split_into_blocks


def split_into_cache_blocks(columns: Iterable[Floats], row_count: int) -> list[slice]:
    """Split the rows into blocks. Row-major frames need short blocks to stay in cache."""
    block_size = 131_072 if all(column.flags.contiguous for column in columns) else 16_384
    return split_into_blocks(row_count, block_size)


def _find_suspect_columns(
    columns: dict[str, Column], row_count: int, workers: Workers
) -> list[str]:
    """Return the columns that may have missing or infinite values.

    A finite sum proves in one pass that a numeric column has neither.
    """
    numeric = {name: c.values for name, c in columns.items() if isinstance(c, NumericColumn)}

    def has_finite_sums(rows: slice) -> Bools:
        with np.errstate(all="ignore"):
            return np.isfinite([np.add.reduce(values[rows]) for values in numeric.values()])

    blocks = split_into_cache_blocks(numeric.values(), max(row_count, 1))
    block_results = map_on_threads(has_finite_sums, blocks, workers)
    finite_names = set(compress(numeric, np.all(block_results, axis=0).tolist()))
    return [name for name in columns if name not in finite_names]


def find_missing_masks(
    table: Table,
    names: Collection[str],
    label_columns: Collection[str],
    ignored: Bools | None = None,
    workers: Workers = SERIAL,
) -> dict[str, Bools]:
    """Return each incomplete column's missing mask. Raise for infinity in a complete row."""
    columns = {n: table.get_labels(n) if n in label_columns else table.get_column(n) for n in names}
    suspects = {name: columns[name] for name in _find_suspect_columns(columns, len(table), workers)}
    missing_masks = {name: mask for name, c in suspects.items() if (mask := c.is_missing()).any()}
    for name, column in suspects.items():
        if isinstance(column, NumericColumn):
            infinite = np.isinf(column.values)
            for mask in [*missing_masks.values(), *([] if ignored is None else [ignored])]:
                infinite &= ~mask
            if infinite.any():
                raise InputError(
                    f"Column {name!r} is infinite in {table.format_row(int(infinite.argmax()))}. "
                    "Correct the value, or mark it as missing."
                )
    return missing_masks


def read_weight_column(table: Table, name: str, option: str, integer_only: bool) -> Floats:
    """Return a column of weights, trials or frequencies, with NaN where it is missing."""
    if not isinstance(name, str):
        raise InputError(f"{option} must be the name of a column, not a {type(name).__name__}.")
    column = table.get_column(name)
    if not isinstance(column, NumericColumn):
        raise InputError(f"{option} must be numbers, and column {name!r} holds labels.")
    values = column.values
    is_invalid = (values < 0) | np.isinf(values) | (integer_only & (values > np.floor(values)))
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise InputError(
            f"{option} must be {'whole ' * integer_only}numbers of at least 0, and column {name!r} "
            f"has {values[row]:g} in {table.format_row(row)}."
        )
    return values


class RowCounts(NamedTuple):
    """The numbers of total, complete and retained rows."""

    total: int
    complete: int
    retained: int
    #: The number of missing values in each column.
    missing_counts: Counter[str]

    def build_notes(self) -> list[str]:
        """Return notes on the excluded rows. Raise InputError if every row is excluded."""
        if not self.total:
            raise InputError("The data have no rows.")
        notes = []
        causes = format_list(
            f"{name} ({count:,})" for name, count in self.missing_counts.items() if count
        )
        if self.complete < self.total:
            dropped = format_count(self.total - self.complete, "row")
            notes.append(f"Dropped {dropped} of {self.total:,} for missing values in {causes}.")
        if not self.complete:
            raise InputError(
                f"No row is complete: there are missing values in {causes}. "
                "Remove the columns with the most missing values from the formula."
            )
        if count := self.complete - self.retained:
            notes.append(
                f"Left out {format_count(count, 'row')} with a weight, frequency or trials of 0."
            )
        if not self.retained:
            raise InputError("Every row has a weight, frequency or number of trials of 0.")
        return notes


def select_complete_rows(
    table: Table,
    names: Collection[str],
    label_columns: Collection[str],
    zero_weight_mask: Bools | None,
    extra_missing_masks: Mapping[str, Bools | None],
    workers: Workers,
) -> tuple[RowIndexer, RowCounts]:
    """Return the rows to fit and their `RowCounts`."""
    missing_masks = (
        find_missing_masks(table, names, label_columns, zero_weight_mask, workers)
        if len(table)
        else {}
    )
    missing_masks |= {name: mask for name, mask in extra_missing_masks.items() if mask is not None}
    is_retained = np.ones(len(table), dtype=bool)
    for mask in missing_masks.values():
        is_retained &= ~mask
    complete_count = int(np.count_nonzero(is_retained))
    if zero_weight_mask is not None:
        is_retained &= ~zero_weight_mask
    missing_counts = Counter(
        {
            name: int(missing_masks[name].sum()) if name in missing_masks else 0
            for name in (*names, *missing_masks)
        }
    )
    retained_count = int(np.count_nonzero(is_retained))
    row_counts = RowCounts(len(table), complete_count, retained_count, missing_counts)
    return (ALL if is_retained.all() else np.flatnonzero(is_retained)), row_counts
