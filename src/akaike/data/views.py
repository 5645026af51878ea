"""Table views, including one that fills missing values from donor rows."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from akaike.data.columns import Column, LabelColumn
from akaike.data.table import Table
from akaike.runtime.arrays import Ints, RowIndexer


class TableView(Table):
    """A table that delegates column access to a source table."""

    def __init__(self, source: Table) -> None:
        super().__init__(source.names, source.notation)
        self._source = source

    def retain_columns(self, names: Iterable[str]) -> None:
        self._source.retain_columns(names)

    def resolve_name(self, name: str) -> str:
        return self._source.resolve_name(name)

    def has_column(self, name: str) -> bool:
        return self._source.has_column(name)

    def is_identifier(self, name: str) -> bool:
        return self._source.is_identifier(name)

    def count_missing(self, name: str) -> int:
        return int(self.get_labels(name).is_missing().sum())

    def is_mostly_missing(self, name: str) -> bool:
        return self._source.is_mostly_missing(name)

    def is_duration(self, name: str) -> bool:
        return self._source.is_duration(name)

    def take(self, rows: RowIndexer) -> Table:
        return self if isinstance(rows, slice) else FilledTable(self, rows, {})


class FilledTable(TableView):
    """A row subset of a table. A column in `donors` takes its values from its donor rows."""

    def __init__(self, source: Table, rows: Ints, donors: Mapping[str, Ints]) -> None:
        super().__init__(source)
        self._rows, self._donors = rows, donors
        self._column_cache: dict[tuple[str, bool], Any] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_column_cache": {}}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.names = self._source.names

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def index(self) -> pd.Index:  # type: ignore[override]
        return self._source.index[self._rows]

    @property
    def frame(self) -> pd.DataFrame:  # type: ignore[override]
        source_frame = self._source.frame
        frame = source_frame.iloc[self._rows].copy()
        for name, rows in self._donors.items():
            column_index = self.names.index(name)
            column = source_frame.iloc[rows, column_index].set_axis(frame.index)
            frame.isetitem(column_index, column)  # type: ignore[arg-type]
        return frame

    def format_row(self, row_index: int) -> str:
        return self._source.format_row(int(self._rows[row_index]))

    def iter_unused_label_columns(
        self, excluded: Iterable[str], max_columns: int
    ) -> Iterator[tuple[str, LabelColumn]]:
        for name, labels in self._source.iter_unused_label_columns(excluded, max_columns):
            yield name, labels.take(self._donors.get(name, self._rows))

    def _get_cached_column(self, name: str, as_labels: bool) -> Any:
        if (name, as_labels) not in self._column_cache:
            get_source_column = self._source.get_labels if as_labels else self._source.get_column
            source_column = get_source_column(name)
            rows = self._donors.get(self.resolve_name(name), self._rows)
            self._column_cache[name, as_labels] = source_column.take(rows)
        return self._column_cache[name, as_labels]

    def get_column(self, name: str) -> Column:
        return self._get_cached_column(name, False)  # type: ignore[no-any-return]

    def get_labels(self, name: str) -> LabelColumn:
        return self._get_cached_column(name, True)  # type: ignore[no-any-return]
