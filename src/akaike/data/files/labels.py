"""The source text of columns that a reader converted to numbers, for use as labels."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from akaike.data.cells.numerals import MAX_EXACT_INTEGER, CellValue, normalise_number
from akaike.data.cells.text import FactorisedCells
from akaike.runtime.arrays import Ints

#: Maps column indices in a file, and a row count, to the unconverted cells of the first rows.
CellReader = Callable[[list[int], int], pd.DataFrame]

# In a longer table, `restore_merged_labels` screens columns by their first rows.
_MAX_SHORT_ROWS = 20_000
_SAMPLE_ROWS = 2_000
_MAX_UNSCREENED_VALUES = 100
_TRAILING_ZERO = re.compile(r"\.\d+0$")


def select_cells(cells: pd.DataFrame, column_indices: list[int], row_count: int) -> pd.DataFrame:
    """Select from in-memory `cells`. With `cells` bound, this is a `CellReader`."""
    return cells[column_indices].iloc[:row_count]


@dataclass(frozen=True)
class SourceText:
    """Reads a column's text on demand, since most numeric columns are never used as labels."""

    read_cells: CellReader
    #: The file's column index of each converted column, by name.
    column_indices: Mapping[str, int]
    #: For each table row, its index in the output of `read_cells`.
    row_indices: Ints
    decimal: str

    def take(self, rows: Ints) -> Self:
        return replace(self, row_indices=self.row_indices[rows])

    def read_columns(self, columns: Mapping[str, pd.Series[Any]]) -> dict[str, FactorisedCells]:
        """Return the source text of each of `columns` that has any, preserving its missing rows."""
        indices = {n: self.column_indices[n] for n in columns if n in self.column_indices}
        if not indices:
            return {}
        row_count = int(self.row_indices.max(initial=0)) + 1
        cells = self.read_cells(sorted(indices.values()), row_count)
        texts = {}
        for name, index in indices.items():
            text = FactorisedCells.from_series(cells[index])
            codes = np.where(columns[name].isna(), -1, text.codes[self.row_indices])
            row_codes, used_codes = pd.factorize(codes[codes >= 0])
            codes[codes >= 0] = row_codes
            values = [text.values[code] for code in used_codes.tolist()]
            if any(isinstance(value, str) for value in values):
                texts[name] = FactorisedCells.from_codes(codes, self._normalise_values(values))
        return texts

    def _normalise_values(self, values: Sequence[CellValue]) -> list[CellValue]:
        return [normalise_number(v, self.decimal) if isinstance(v, str) else v for v in values]


def _may_merge_labels(sample: FactorisedCells) -> bool:
    """Return False for many distinct numbers with a fixed count of decimals or no padding."""
    cells = [value for value in sample.values if isinstance(value, str)]
    if len(cells) <= _MAX_UNSCREENED_VALUES:
        return True
    widths = {len(cell.partition(".")[2]) for cell in cells}
    return len(widths) > 1 and any(_TRAILING_ZERO.search(cell) for cell in cells)


def _find_label_candidates(frame: pd.DataFrame, source: SourceText) -> dict[str, pd.Series[Any]]:
    """Return the numeric columns whose source text should be parsed again."""
    is_short = len(frame) <= _MAX_SHORT_ROWS
    kinds = "fiu" if is_short else "f"
    columns = {str(name): series for name, series in frame.items() if series.dtype.kind in kinds}
    large_integers = {
        name: series for name, series in columns.items() if _has_large_integers(series)
    }
    if not is_short:
        head = {name: series.iloc[:_SAMPLE_ROWS] for name, series in columns.items()}
        samples = source.take(np.arange(_SAMPLE_ROWS)).read_columns(head)
        columns = {name: columns[name] for name in samples if _may_merge_labels(samples[name])}
    return large_integers | {n: s for n, s in columns.items() if 2 * s.nunique() <= len(frame)}


def _has_large_integers(series: pd.Series[Any]) -> bool:
    return series.dtype.kind == "f" and bool(series.abs().max() >= MAX_EXACT_INTEGER)


def restore_merged_labels(frame: pd.DataFrame, source: SourceText | None) -> pd.DataFrame:
    """Restore text in columns where numeric conversion merges labels or rounds integers."""
    if source is None:
        return frame
    columns = _find_label_candidates(frame, source)
    frame = frame.copy(deep=False)
    for name, text in source.read_columns(columns).items():
        levels = text.to_labels().levels
        is_rounded = _has_large_integers(columns[name]) and any(
            isinstance(value, str) and len(value) > 15 and value.lstrip("-").isdecimal()
            for value in text.values
        )
        if is_rounded or len(levels) > columns[name].nunique():
            frame[name] = text.expand_to_rows(np.array(text.values, dtype=object), None)
    return frame
