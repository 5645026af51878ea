"""Convert the rows below the header of delimited text with pandas."""

import csv
import io
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from akaike.data.cells.normalisation import MISSING_MARKERS
from akaike.data.files.contents import FileContents, build_empty_table_error
from akaike.data.files.header import TextRow
from akaike.data.files.records import RecordReader, normalise_records
from akaike.runtime.errors import InputError
from akaike.runtime.warning_filters import ignore_warnings


@dataclass(frozen=True)
class DelimitedBody:
    """The UTF-8 text in `data` from byte `offset`, which follows line `line`."""

    data: bytes
    offset: int
    line: int
    header: TextRow
    sep: str
    decimal: str

    @property
    def width(self) -> int:
        return len(self.header.cells)

    def read(self) -> FileContents:
        """Parse the body. Irregular text is first normalised to one line for each record."""
        frame = None if self.sep == " " else self._read_frame()
        if frame is not None and self._is_regular(frame):
            lines = self.line + 1 + np.arange(len(frame))
            return FileContents(frame, "line", lines, [], read_cells=self._read_cells)
        records = RecordReader(self.data, self.sep, self.offset, self.line)
        data, lines, notes = normalise_records(records, self.header.cells, self.sep)
        if len(lines) == 0:
            raise build_empty_table_error(self.header, "line")
        body = replace(self, data=data, offset=0)
        frame = body._read_frame()
        if frame is None or len(frame) != len(lines):
            raise InputError("The file cannot be read as a table. Save it again as CSV.")
        return FileContents(frame, "line", lines, notes, read_cells=body._read_cells)

    def _is_regular(self, frame: pd.DataFrame) -> bool:
        """Return whether each line is one complete row of `frame`."""
        end = len(self.data)
        while end > self.offset and self.data[end - 1] in b"\r\n":
            end -= 1
        if len(frame) != self.data.count(b"\n", self.offset, end) + 1 or _may_have_empty_row(frame):
            return False
        # pandas pads a short line with missing values, so only such rows need counting.
        if not (padded := frame[self.width - 1].isna().to_numpy()).any():
            return True
        lines = map(bytes.decode, compress(self._open_stream(), padded.tolist()))
        with suppress(csv.Error):
            records = csv.reader(lines, delimiter=self.sep, skipinitialspace=True)
            return set(map(len, records)) == {self.width}
        return False

    def _read_cells(self, column_indices: list[int], row_count: int) -> pd.DataFrame:
        return self._read_csv(usecols=column_indices, nrows=row_count, dtype=object)

    def _read_frame(self) -> pd.DataFrame | None:
        with ignore_warnings(pd.errors.DtypeWarning):
            warnings.simplefilter("error", pd.errors.ParserWarning)
            try:
                frame = self._read_csv()
                # pandas infers types per chunk in a long file, so 007 may be 7 in one chunk and
                # text in the next.
                mixed_columns = [j for j in range(self.width) if _is_mixed(frame[j])]
                if mixed_columns:
                    frame[mixed_columns] = self._read_csv(usecols=mixed_columns, dtype=str)
            except OverflowError:  # An integer with hundreds of digits.
                return self._read_csv(dtype=str)
            except ValueError, pd.errors.ParserWarning:  # `normalise_records` reports the cause.
                return None
        return frame

    def _read_csv(self, **read_options: Any) -> pd.DataFrame:
        frame: pd.DataFrame = pd.read_csv(
            self._open_stream(),
            skipinitialspace=True,
            sep=self.sep,
            header=None,
            names=list(range(self.width)),
            index_col=False,
            decimal=self.decimal,
            keep_default_na=False,
            na_values=MISSING_MARKERS,
            **read_options,
        )
        return frame

    def _open_stream(self) -> io.BytesIO:
        stream = io.BytesIO(self.data)
        stream.seek(self.offset)
        return stream


def _is_mixed(series: pd.Series[Any]) -> bool:
    return series.dtype == object and pd.api.types.infer_dtype(series) not in ("string", "boolean")


def _may_have_empty_row(frame: pd.DataFrame) -> bool:
    """Return whether any row of `frame` is entirely blank or missing.

    A line of only separators is not a row, but a line of NA is. The frame cannot distinguish them.
    """
    empty = np.ones(len(frame), dtype=bool)
    for _, series in frame.items():
        blank = series.isna()
        if pd.api.types.infer_dtype(series) == "string":
            blank |= series.str.isspace().eq(True)
        empty &= blank.to_numpy()
        if not empty.any():
            return False
    return True
