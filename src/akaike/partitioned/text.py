"""Parse text columns consistently across partitions.

The interpretation of a cell depends on its entire column: "01" is a number if the column contains
"2" and a label if it contains "b", and a 13/2/2020 in another row disambiguates 1/2/2020. So each
column's distinct values are parsed once, together, and partitions look up their cells.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from akaike.data.cells.identifiers import is_identifier_name
from akaike.data.cells.series import count_missing
from akaike.data.columns import Column, LabelColumn
from akaike.data.table import FrameTable, Table
from akaike.formula.evaluate import MAX_COLUMNS
from akaike.partitioned.passes import concatenate_frames, map_reduce_partitions
from akaike.runtime.arrays import Ints
from akaike.runtime.errors import InputError


@dataclass(frozen=True)
class DistinctValues:
    """The distinct cells of a column, each indexed by the row label of its first occurrence."""

    cells: pd.Series[Any]
    #: Whether `cells` was truncated to the first `MAX_COLUMNS` values.
    is_truncated: bool
    #: Whether any non-missing value occurs more than once.
    has_duplicates: bool

    @classmethod
    def from_series(
        cls, series: pd.Series[Any], is_truncated: bool = False, has_duplicates: bool = False
    ) -> Self:
        try:
            is_duplicate = series.duplicated().to_numpy()
        except TypeError, NotImplementedError:
            raise InputError(
                f"Each cell of column {series.name!r} must hold one real number, date or label."
            ) from None
        distinct = series[~is_duplicate]
        has_duplicates = has_duplicates or bool(series[is_duplicate].notna().any())
        return cls(
            distinct.iloc[:MAX_COLUMNS].copy(),
            is_truncated or len(distinct) > MAX_COLUMNS,
            has_duplicates,
        )

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        cells = concatenate_frames([part.cells for part in parts])
        return cls.from_series(
            cells,
            any(part.is_truncated for part in parts),
            any(part.has_duplicates for part in parts),
        )


def _is_text(dtype: Any) -> bool:
    return dtype.kind not in "fiumM" and not isinstance(dtype, pd.PeriodDtype)


def collect_distinct_values(frame: Any) -> dict[str, DistinctValues]:
    """Collect the distinct values of each text column and each possible identifier column."""
    names = [n for n, dtype in frame.dtypes.items() if _is_text(dtype) or is_identifier_name(n)]
    if not names:
        return {}
    distinct_values = map_reduce_partitions(
        frame[names].to_delayed(),
        lambda partition: {name: DistinctValues.from_series(partition[name]) for name in names},
        lambda parts: {
            name: DistinctValues.merge([part[name] for part in parts]) for name in names
        },
    )
    return distinct_values or {}


def find_mostly_missing(frame: Any) -> set[str]:
    """Return the columns of the Dask `frame` in which more than half the values are missing."""
    names = list(frame.columns)
    counts = map_reduce_partitions(
        frame.to_delayed(),
        lambda partition: np.array(
            [len(partition), *(count_missing(partition[name]) for name in names)]
        ),
        lambda parts: np.sum(parts, axis=0),
    )
    if counts is None:
        return set()
    return {name for name, count in zip(names, counts[1:], strict=True) if 2 * count > counts[0]}


class _IndexLabelledTable(FrameTable):
    def format_row(self, row_index: int) -> str:
        """Name a row by its index label, as its position in a partition is not user-visible."""
        return FrameTable(pd.DataFrame(index=self.index[[row_index]])).format_row(0)


class PartitionTable(_IndexLabelledTable):
    """A table of a subset of the rows of a Dask frame."""

    def __init__(
        self,
        frame: pd.DataFrame,
        distinct_values: Mapping[str, DistinctValues],
        get_mostly_missing: Callable[[], Collection[str]] = tuple,
    ) -> None:
        """Wrap the partition `frame`.

        `get_mostly_missing` lists columns of the full Dask frame. Only `.` requires that pass.
        """
        super().__init__(frame)
        self._get_mostly_missing = get_mostly_missing
        self._distinct_values = distinct_values
        self._text_values = {
            name: values for name, values in distinct_values.items() if _is_text(values.cells.dtype)
        }
        self._lookup_cache: dict[str, tuple[Table, Ints]] = {}

    def __getstate__(self) -> dict[str, object]:
        """Drop the row labels of the distinct values. The frame has only the columns in use."""
        self.retain_columns(self.names)
        text_values = {
            name: replace(values, cells=values.cells.reset_index(drop=True))
            for name, values in self._text_values.items()
        }
        state = {
            "_distinct_values": {},
            "_text_values": text_values,
            "_lookup_cache": {},
            "_get_mostly_missing": tuple,
        }
        return super().__getstate__() | state

    def _get_lookup_table(self, name: str) -> tuple[Table, Ints]:
        """Return a table of the distinct values of column `name`, and each row's index in it."""
        if name not in self._lookup_cache:
            distinct = self._text_values[name]
            if distinct.is_truncated:
                raise InputError(
                    f"Column {name!r} has over {MAX_COLUMNS:,} different values that are not "
                    "stored as numbers, which is the limit in a Dask frame. Convert it with "
                    "astype(float) or dask.dataframe.to_datetime, or leave it out."
                )
            cells = concatenate_frames([distinct.cells, self.frame[name]])
            codes = pd.factorize(cells, use_na_sentinel=False)[0]
            distinct_codes = codes[: len(distinct.cells)]
            if codes.max() > distinct_codes.max():
                raise InputError(f"Column {name!r} changed between two readings of the Dask frame.")
            # Different missing-value markers may share a code, so a code is not always an index.
            first_indices = (~pd.Index(distinct_codes).duplicated()).nonzero()[0]
            self._lookup_cache[name] = (
                _IndexLabelledTable(distinct.cells.to_frame()),
                first_indices[codes[len(distinct_codes) :]],
            )
        return self._lookup_cache[name]

    def get_column(self, name: str) -> Column:
        if (name := self.resolve_name(name)) not in self._text_values:
            return super().get_column(name)
        table, indices = self._get_lookup_table(name)
        return table.get_column(name).take(indices)

    def get_labels(self, name: str) -> LabelColumn:
        if (name := self.resolve_name(name)) not in self._text_values:
            return super().get_labels(name)
        table, indices = self._get_lookup_table(name)
        self._record_text_labels(name, labels := table.get_labels(name))
        return labels.take(indices)

    def is_mostly_missing(self, name: str) -> bool:
        return name in self._get_mostly_missing()

    def is_identifier(self, name: str) -> bool:
        distinct = self._distinct_values.get(name)
        if distinct is None or distinct.has_duplicates:
            return False
        return _IndexLabelledTable(distinct.cells.to_frame()).is_identifier(name)
