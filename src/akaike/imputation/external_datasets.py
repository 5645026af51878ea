"""Imputed datasets supplied by the user."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from akaike.data.columns import LabelColumn
from akaike.data.table import FrameTable, Table, to_table
from akaike.runtime.errors import InputError, format_count, format_list


class ConcatenatedDatasets(FrameTable):
    """User-supplied imputed datasets, concatenated by row."""

    def __init__(self, parts: Sequence[Table]) -> None:
        names, self._parts = parts[0].names, parts
        frames = [part.frame.set_axis(part.names, axis=1) for part in parts]
        super().__init__(pd.concat(f if list(f.columns) == names else f[names] for f in frames))
        self.notes, self.notation = self._parts[0].notes, self._parts[0].notation
        self.dataset_indices = np.repeat(np.arange(len(parts)), len(self._parts[0]))

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {
            "_parts": self._parts,
            "dataset_indices": self.dataset_indices,
        }

    def format_row(self, row_index: int) -> str:
        table_index, row = divmod(row_index, len(self._parts[0]))
        return f"{self._parts[table_index].format_row(row)} of table {table_index + 1}"

    def get_label_cells(self, name: str) -> pd.Series[Any]:
        cells: pd.Series[Any] = pd.concat([part.get_label_cells(name) for part in self._parts])
        return cells

    def is_identifier(self, name: str) -> bool:
        return self._parts[0].is_identifier(name)


def _check_same_shape(first: Table, other: Table, table_number: int) -> None:
    remedy = "Completed tables must be versions of the same data."
    if len(other) != len(first):
        raise InputError(
            f"Table {table_number} has {format_count(len(other), 'row')}, and table 1 has "
            f"{len(first):,}. {remedy} Each must have the same rows, in the same order."
        )
    if sorted(other.names) != sorted(first.names):
        mismatched_names = sorted(set(first.names) ^ set(other.names)) or other.names
        raise InputError(
            f"Tables 1 and {table_number} differ in their columns: "
            f"{format_list(map(repr, mismatched_names))}. {remedy} Each must have the same columns."
        )


def _check_column_types(parts: Sequence[Table], names: Sequence[str]) -> None:
    for name in names:
        is_categorical = [isinstance(part.get_column(name), LabelColumn) for part in parts]
        if len(set(is_categorical)) > 1:
            raise InputError(
                f"Column {name!r} holds labels in table {is_categorical.index(True) + 1}, and "
                f"numbers in table {is_categorical.index(False) + 1}. "
                "Use the same type in every table."
            )


def concatenate_datasets(data: Sequence[Any], expected_columns: Sequence[str]) -> Table:
    """Concatenate imputed datasets into one table, whose `dataset_indices` indexes the datasets."""
    if not data:
        raise InputError("data is an empty list. Pass a table, or a list of completed tables.")
    parts = [to_table(dataset, expected_columns) for dataset in data]
    for table_number, other in enumerate(parts[1:], 2):
        _check_same_shape(parts[0], other, table_number)
    _check_column_types(parts, [name for name in expected_columns if parts[0].has_column(name)])
    return parts[0] if len(parts) == 1 else ConcatenatedDatasets(parts)


def split_datasets(table: Table, column_name: str) -> list[Table]:
    """Split the long-format `table` into one dataset for each value of `column_name`."""
    labels = table.get_labels(column_name).drop_unused_levels()
    if (is_missing := labels.is_missing()).any():
        raise InputError(
            f"Column {column_name!r} is missing in {table.format_row(int(is_missing.argmax()))}. "
            "It must identify the completed table of every row."
        )
    parts = [table.take(np.flatnonzero(labels.codes == i)) for i in range(len(labels.levels))]
    resolved_name = table.resolve_name(column_name)
    other_indices = [j for j, name in enumerate(table.names) if name != resolved_name]
    return [part.with_frame(part.frame.iloc[:, other_indices]) for part in parts]
