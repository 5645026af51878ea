"""Wrap the `data` argument as a table of named, validated columns."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from akaike.data.cells import arrow, series
from akaike.data.cells.checks import ColumnLocator
from akaike.data.cells.identifiers import is_identifier_name
from akaike.data.cells.normalisation import fold_text, format_cell
from akaike.data.cells.text import parse_label
from akaike.data.columns import Column, LabelColumn, NumericColumn
from akaike.data.files.labels import SourceText, restore_merged_labels
from akaike.data.files.options import ReadOptions
from akaike.data.files.read import NOTATION_KEY, NOTES_KEY, load_contents
from akaike.data.frames import to_frame
from akaike.runtime.arrays import Floats, Ints, RowIndexer
from akaike.runtime.errors import InputError, add_notes, format_list, format_suggestion

# Accessing one pandas column costs as much as copying this many values. The numeric columns of a
# smaller frame are extracted as one block, which is a view unless pandas stores them separately.
_MAX_BLOCK_ROWS = 5_000
_MAX_BLOCK_CELLS = 500_000
_FLOAT, _INT = np.dtype(np.float64), np.dtype(np.int64)
# The key of `notation` that lists the columns whose numeric labels were read from text.
_TEXT_LABELS_KEY = "text_labels"


class Table(ABC):
    """A table whose columns are validated on first access, so unused ones raise no errors."""

    frame: pd.DataFrame
    index: pd.Index
    #: The rows that a fit scores but is not trained on.
    held_out: RowIndexer = slice(0)
    #: For stacked imputed datasets, the dataset index of each row.
    dataset_indices: Ints | None = None
    _row_noun = "row"
    #: The line number of each row in its file.
    _line_numbers: Ints | None = None
    _source_text: SourceText | None = None
    #: For rows to predict, the columns whose fitted labels were read from text.
    _fitted_text_labels: Collection[str] = ()

    def __init__(self, names: list[str], notation: dict[str, Any]) -> None:
        """`notation` has the value format of the source file, also applied to rows to predict."""
        self.names = names
        self.notation = notation
        self.notes: list[str] = []

    def __len__(self) -> int:
        return len(self.index)

    @abstractmethod
    def get_column(self, name: str) -> Column:
        """Return a column in its inferred type. Booleans are labels with levels False and True."""

    @abstractmethod
    def get_labels(self, name: str) -> LabelColumn:
        """Return a column of any type as labels, for `C()`, groups and folds."""

    @abstractmethod
    def format_row(self, row_index: int) -> str:
        """Return a row's name for messages: "line 12" of a file, "row 'b'" of a frame."""

    @abstractmethod
    def resolve_name(self, name: str) -> str:
        """Return the entry of `names` that `name` matches."""

    @abstractmethod
    def has_column(self, name: str) -> bool: ...

    @abstractmethod
    def retain_columns(self, names: Iterable[str]) -> None:
        """Include the existing columns among `names` in a pickle, even if they are unread."""

    @abstractmethod
    def is_identifier(self, name: str) -> bool:
        """Return whether a column is unique text, or unique integers with a name like `id`."""

    @abstractmethod
    def count_missing(self, name: str) -> int:
        """Count the missing values in a column, without validating its other cells."""

    def is_mostly_missing(self, name: str) -> bool:
        return 2 * self.count_missing(name) > len(self)

    @abstractmethod
    def is_duration(self, name: str) -> bool:
        """Return whether a column holds durations, which are converted to days."""

    def get_label_cells(self, name: str) -> pd.Series[Any]:
        """Return a column of `frame`, as text if a file reader converted it to numbers."""
        name = self.resolve_name(name)
        cells = self.frame.iloc[:, self.names.index(name)]
        texts = self._source_text.read_columns({name: cells}) if self._source_text else {}
        if name not in texts:
            return cells
        values = texts[name].expand_to_rows(np.array(texts[name].values, dtype=object), None)
        return pd.Series(values, cells.index, dtype=object)

    def get_user_frame(self) -> pd.DataFrame:
        """Return `frame` as `ak.read` would return it, for a user-supplied function."""
        return restore_merged_labels(self.frame, self._source_text)

    @abstractmethod
    def take(self, rows: RowIndexer) -> Table:
        """Return the subset `rows`, preserving the row names."""

    def iter_unused_label_columns(
        self, excluded: Iterable[str], max_columns: int
    ) -> Iterator[tuple[str, LabelColumn]]:
        """Yield up to `max_columns` label columns not in `excluded`, without marking them used."""
        return iter(())

    def with_frame(self, frame: pd.DataFrame) -> Table:
        """Return a table of the same rows with the columns of `frame`."""
        table = FrameTable(frame, self._row_noun, self._line_numbers)
        table.notes = self.notes
        table.notation = self.notation
        table._source_text = self._source_text
        table._fitted_text_labels = self._fitted_text_labels
        return table

    @property
    def file_format(self) -> str:
        """The format of the source file: text, workbook or parquet."""
        if self._line_numbers is None:
            return "parquet"
        return "text" if self._row_noun == "line" else "workbook"


class FrameTable(Table):
    """A table backed by a pandas frame.

    A pickle holds only the accessed columns and no text row labels, since other columns and row
    labels may identify people.
    """

    def __init__(
        self, frame: pd.DataFrame, row_noun: str = "row", line_numbers: Ints | None = None
    ) -> None:
        names = [_format_column_name(label) for label in frame.columns.tolist()]
        super().__init__(names, dict(frame.attrs.get(NOTATION_KEY, {})))
        self.notes += frame.attrs.get(NOTES_KEY, ())
        self._dtypes = frame.dtypes.tolist()
        self.frame = arrow.decode_frame(frame, self._dtypes)
        self.index = frame.index
        self._row_noun, self._line_numbers = row_noun, line_numbers
        self._indices_by_name = _index_by_name(self.names)
        self._columns: dict[int, Column] = {}
        self._columns_by_name: dict[str, Column] = {}
        self._labels: dict[int, LabelColumn] = {}
        self._used_indices: set[int] = set()
        self._is_unpickled = False

    @classmethod
    def from_columns(cls, columns: dict[str, Column], index: Ints) -> Table:
        """Build a table from `columns` that are already parsed."""
        cells = {
            name: column.values
            if isinstance(column, NumericColumn)
            else pd.Categorical.from_codes(column.codes, pd.Index(column.levels, dtype=object))
            for name, column in columns.items()
        }
        table = cls(pd.DataFrame(cells, index, copy=False), "the fitted row at position")
        table._columns = dict(enumerate(columns.values()))
        return table

    def retain_columns(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(InputError):
                self._used_indices.add(self._get_column_index(name))

    def __getstate__(self) -> dict[str, Any]:
        used_indices = sorted(self._used_indices)
        frame = self.frame.take(used_indices, axis=1)
        frame.columns = pd.Index([self.names[j] for j in used_indices])
        frame.attrs = {}
        row_noun = self._row_noun
        if getattr(self.index.dtype, "kind", "O") not in "iufmM":
            frame.index = pd.RangeIndex(len(frame))
            row_noun = "the row at position"
        stripped = FrameTable(frame, row_noun, self._line_numbers)
        stripped.notes = self.notes
        stripped.notation = self.notation
        stripped._is_unpickled = True
        stripped.retain_columns(stripped.names)
        # The source text has every column, so pickle only the labels that were read from it.
        for index, source_index in enumerate(used_indices):
            is_unread = self._source_text is not None and source_index not in self._columns
            if source_index in self._labels or is_unread:
                with suppress(InputError):
                    stripped._labels[index] = self._parse_labels(source_index)
        return vars(stripped)

    def take(self, rows: RowIndexer) -> Table:
        if isinstance(rows, slice):
            return self
        line_numbers = None if self._line_numbers is None else self._line_numbers[rows]
        subset = FrameTable(self.frame.iloc[rows], self._row_noun, line_numbers)
        subset.notation = self.notation
        # Keep the parsed columns, so that each column has the same type in both tables.
        subset._columns = {j: column.take(rows) for j, column in self._columns.items()}
        subset._labels = {j: labels.take(rows) for j, labels in self._labels.items()}
        subset._source_text = self._source_text and self._source_text.take(rows)
        return subset

    def format_row(self, row_index: int) -> str:
        if self._line_numbers is not None:
            return f"{self._row_noun} {self._line_numbers[row_index]}"
        label = self.index[[row_index]].tolist()[0]
        name = f"{self._row_noun} {repr(label) if isinstance(label, str) else label}"
        return name if self.index.is_unique else f"{name} (position {row_index})"

    def resolve_name(self, name: str) -> str:
        return self.names[self._get_column_index(name)]

    def has_column(self, name: str) -> bool:
        return name in self._indices_by_name or fold_text(name) in self._indices_by_folded_name

    def get_column(self, name: str) -> Column:
        if name not in self._columns_by_name:
            self._used_indices.add(column_index := self._get_column_index(name))
            self._columns_by_name[name] = self._parse_column(column_index)
        return self._columns_by_name[name]

    def _parse_column(self, column_index: int) -> Column:
        if column_index not in self._columns:
            floats = self._float_columns.get(column_index)
            self._columns[column_index] = (
                series.to_column(*self._get_series(column_index))
                if floats is None
                else NumericColumn(floats)
            )
        return self._columns[column_index]

    def get_labels(self, name: str) -> LabelColumn:
        self._used_indices.add(column_index := self._get_column_index(name))
        labels = self._parse_labels(column_index)
        if labels.match_by == "either" and name in self._fitted_text_labels:
            return replace(labels, match_by="spelling")
        return labels

    def _parse_labels(self, column_index: int) -> LabelColumn:
        if column_index not in self._labels:
            name, labels = self.names[column_index], self._columns.get(column_index)
            if not isinstance(labels, LabelColumn):
                locator = ColumnLocator(name, self.format_row)
                labels = series.to_labels(self.get_label_cells(name), locator)
            self._record_text_labels(name, labels)
            self._labels[column_index] = labels
        return self._labels[column_index]

    def _record_text_labels(self, name: str, labels: LabelColumn) -> None:
        if labels.match_by != "value" and any(parse_label(v) is not None for v in labels.levels):
            recorded_names = self.notation.get(_TEXT_LABELS_KEY, ())
            self.notation[_TEXT_LABELS_KEY] = sorted({name, *recorded_names})

    def count_missing(self, name: str) -> int:
        column_index = self._get_column_index(name)
        if (floats := self._float_columns.get(column_index)) is not None:
            return int(np.count_nonzero(np.isnan(floats)))
        if (column := self._columns.get(column_index)) is not None:
            return int(np.count_nonzero(column.is_missing()))
        return series.count_missing(self.frame.iloc[:, column_index])

    def is_mostly_missing(self, name: str) -> bool:
        column_index = self._get_column_index(name)
        if column_index not in self._float_columns and self._dtypes[column_index] is _FLOAT:
            first_half = self.frame.iloc[:, column_index].to_numpy()[: (len(self) + 1) // 2]
            if not np.isnan(first_half).any():
                return False
        return self._dtypes[column_index] is not _INT and super().is_mostly_missing(name)

    def is_duration(self, name: str) -> bool:
        column_index = self._get_column_index(name)
        if self._dtypes[column_index].kind not in "mO" or column_index in self._labels:
            return False
        is_labels = isinstance(self._columns.get(column_index), LabelColumn)
        return not is_labels and series.is_duration(self.frame.iloc[:, column_index])

    def iter_unused_label_columns(
        self, excluded: Iterable[str], max_columns: int
    ) -> Iterator[tuple[str, LabelColumn]]:
        excluded_indices = {
            self._get_column_index(name) for name in excluded if self.has_column(name)
        }
        text_indices = [
            j
            for j, dtype in enumerate(self._dtypes)
            if dtype.kind in "OU" and j not in excluded_indices
        ]
        for column_index in text_indices[:max_columns]:
            with suppress(InputError):
                if isinstance(column := self._parse_column(column_index), LabelColumn):
                    yield self.names[column_index], column

    def is_identifier(self, name: str) -> bool:
        column_index = self._get_column_index(name)
        if is_identifier_name(name):
            return series.is_identifier(*self._get_series(column_index))
        if column_index in self._float_columns:
            return False
        # Most columns are valid and about to be used, and parsing them decides the result.
        with suppress(InputError):
            column = self._parse_column(column_index)
            if isinstance(column, NumericColumn) or len(column.levels) < (column.codes >= 0).sum():
                return False
        return series.is_identifier(*self._get_series(column_index))

    def _get_series(self, column_index: int) -> tuple[pd.Series[Any], ColumnLocator]:
        locator = ColumnLocator(self.names[column_index], self.format_row)
        return self.frame.iloc[:, column_index], locator

    @cached_property
    def _float_columns(self) -> dict[int, Floats]:
        if len(self) > _MAX_BLOCK_ROWS or len(self) * len(self.names) > _MAX_BLOCK_CELLS:
            return {}
        indices = [j for j, dtype in enumerate(self._dtypes) if dtype is _FLOAT or dtype is _INT]
        is_all_numeric = len(indices) == len(self.names)
        numeric_frame = self.frame if is_all_numeric else self.frame.take(indices, axis=1)
        return dict(zip(indices, numeric_frame.to_numpy(_FLOAT).T, strict=True))

    @cached_property
    def _indices_by_folded_name(self) -> dict[str, list[int]]:
        return _index_by_name([fold_text(name) for name in self.names])

    def _get_column_index(self, name: str) -> int:
        name = str(name)
        indices = self._indices_by_name.get(name)
        if not indices:
            indices = self._indices_by_folded_name.get(fold_text(name))
        if not indices:
            raise self._build_unknown_column_error(name)
        if len(indices) == 1:
            return indices[0]
        matching_names = dict.fromkeys(repr(self.names[j]) for j in indices)
        if len(matching_names) > 1:
            raise InputError(
                f"{name!r} could be any of the columns {format_list(matching_names)}. "
                "Write it exactly."
            )
        column_numbers = format_list(j + 1 for j in indices)
        raise InputError(
            f"The column name {name!r} is repeated, in columns {column_numbers}. "
            "Rename or delete all but one."
        )

    def _build_unknown_column_error(self, name: str) -> InputError:
        available = format_list(map(format_cell, self.names), max_items=12) or "none"
        message = f"There is no column {name!r}.{format_suggestion(name, self.names)}"
        if name in self.index.names:
            message += " It is the frame's index: pass data.reset_index()."
        if self._is_unpickled:
            message += " A pickled result holds only the columns that it used: fit it again."
        return InputError(" ".join([message, f"The columns are {available}.", *self.notes]))


def _format_column_name(label: object) -> str:
    if isinstance(label, tuple):
        return "_".join(filter(None, map(str, label)))
    return str(label)


def _index_by_name(names: Sequence[str]) -> dict[str, list[int]]:
    indices: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        indices.setdefault(name, []).append(index)
    return indices


def to_table(data: Any, expected: Sequence[str] = ()) -> Table:
    """Convert `data` to a table. The `expected` column names help to locate a file's header."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        return open_table(data, expected)
    frame = to_frame(data)
    if len(frame.index) == 0:
        raise InputError("The data have no rows. Check any filter that produced them.")
    return FrameTable(frame)


def to_prediction_table(
    data: Any, expected: Sequence[str], fitted: Table, notes: list[str]
) -> Table:
    """Convert `data` to a table of rows to predict, and append the reader's notes to `notes`."""
    if isinstance(data, str | os.PathLike):
        data = open_table(data, expected, fitted=fitted)
    table = to_table(data, expected)
    table._fitted_text_labels = fitted.notation.get(_TEXT_LABELS_KEY, ())
    reader_notes = [f"In the rows to predict: {note}" for note in table.notes]
    add_notes(notes, *reader_notes)
    return table


def open_table(
    path: str | os.PathLike[str],
    expected: Sequence[str] = (),
    *,
    fitted: Table | None = None,
    **read_options: Any,
) -> Table:
    """Read the table at `path`, with rows named by line. `read_options` are as in `read`.

    With `fitted`, the rows are for prediction and are parsed with the notation of `fitted`.
    """
    options = ReadOptions.from_arguments(**read_options)
    if fitted is not None:
        inherited = {k: v for k, v in fitted.notation.items() if k != _TEXT_LABELS_KEY}
        defaults = {k: v for k, v in inherited.items() if getattr(options, k) in (None, ())}
        options = replace(options, for_prediction=True, **defaults)
    contents = load_contents(path, expected, options)
    table = FrameTable(contents.frame, contents.row_noun, contents.line_numbers)
    table.notes = contents.notes
    table.notation = options.get_notation(contents.decimal)
    table._source_text = contents.source_text
    return table
