"""Read the records of delimited text with their starting line numbers.

pandas pads short lines, may truncate long ones, and does not report the line of each row. The
structure of a file is therefore validated here, and pandas only converts the values.
"""

import csv
import io
from collections.abc import Iterator

import numpy as np

from akaike.data.cells.normalisation import format_cell
from akaike.runtime.arrays import Ints
from akaike.runtime.errors import InputError, format_count


class RecordReader:
    """An iterator of (line number, cells), from byte `offset`, which follows line `line`."""

    def __init__(self, data: bytes, sep: str, offset: int = 0, line: int = 0) -> None:
        self.offset = offset
        self.line = line
        self.source_lines: list[str] = []  # The lines of the most recent record.
        self._data = data
        self._sep = sep
        self._is_exhausted = False

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        try:
            for cells in csv.reader(self._iter_lines(), delimiter=self._sep, skipinitialspace=True):
                is_multiline = len(self.source_lines) > 1
                if self._is_exhausted or (is_multiline and not self._has_valid_quoting()):
                    raise self._build_unclosed_quote_error()
                yield self._get_start_line(), cells
                self.source_lines = []
        except csv.Error:
            if len(self.source_lines) > 1:
                raise self._build_unclosed_quote_error() from None
            raise InputError(
                f"A cell in line {self.line} has over {csv.field_size_limit():,} characters. "
                "Check that the file is a table, and name its separator with sep= (--sep)."
            ) from None

    def _get_start_line(self) -> int:
        return self.line - len(self.source_lines) + 1

    def _iter_lines(self) -> Iterator[str]:
        stream = io.BytesIO(self._data)
        stream.seek(self.offset)
        for text in io.TextIOWrapper(stream, encoding="utf-8", newline=""):
            self.offset += len(text.encode())
            self.line += 1
            self.source_lines.append(text)
            yield text
        self._is_exhausted = True

    def _has_valid_quoting(self) -> bool:
        """Return False if text follows a closing quote: two unpaired quotes would merge rows."""
        lines = [text.replace('" ', '"') for text in self.source_lines]
        try:
            next(csv.reader(lines, delimiter=self._sep, skipinitialspace=True, strict=True))
        except csv.Error:
            return self._sep == " "
        return True

    def _build_unclosed_quote_error(self) -> InputError:
        first_line = format_cell(self.source_lines[0].strip())
        return InputError(
            f"A quote in line {self._get_start_line()} is not closed: {first_line}. "
            'Close it or delete it. Inside a quoted cell, a quote is written as "".'
        )


def normalise_records(
    records: RecordReader, header: list[str], sep: str
) -> tuple[bytes, Ints, list[str]]:
    """Return the records rewritten with one cell per column, their line numbers and notes."""
    named_width = max(j for j, name in enumerate(header) if name) + 1
    text = io.StringIO()
    writer = csv.writer(text, delimiter=sep, quoting=csv.QUOTE_ALL)
    line_numbers: list[int] = []
    notes: list[str] = []
    for line, cells in records:
        if not "".join(cells).strip():
            continue
        has_extra_values = len(cells) > len(header) and "".join(cells[named_width:]).strip()
        if len(cells) < named_width or has_extra_values:
            raise _build_cell_count_error(
                line, records.source_lines[0], len(cells), len(header), sep
            )
        if (
            not notes
            and len(records.source_lines) > 1
            and _resembles_rows(records.source_lines, sep, named_width)
        ):
            notes.append(
                f"Lines {line} to {records.line} were read as one row, since quotes enclose them."
            )
        writer.writerow((cells + [""] * len(header))[: len(header)])
        line_numbers.append(line)
    return text.getvalue().encode(), np.array(line_numbers, dtype=np.intp), notes


def _resembles_rows(source_lines: list[str], sep: str, width: int) -> bool:
    return all(text.count(sep) >= width - 1 for text in source_lines)


def _build_cell_count_error(
    line: int, text: str, cell_count: int, width: int, sep: str
) -> InputError:
    remedy = (
        f"Quote any value that contains {sep!r}, or give every column a name"
        if cell_count > width
        else f"Add a {sep!r} for each missing value, or delete the line if it is not data"
    )
    return InputError(
        f"The header has {format_count(width, 'cell')}, but line {line} has {cell_count}: "
        f"{format_cell(text.strip())}. {remedy}. If {sep!r} is not the separator, name the right "
        "one with sep= (--sep)."
    )
