"""Read delimited text such as CSV and TSV: decode it and detect the separator and header."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

from akaike.data.cells.normalisation import clean_text, format_cell
from akaike.data.cells.numerals import detect_decimal_marks, is_ambiguous_number, is_number
from akaike.data.files.body import DelimitedBody
from akaike.data.files.contents import FileContents, finalise_contents
from akaike.data.files.header import (
    SAMPLE_CELLS,
    SAMPLE_ROWS,
    TextRow,
    build_header_notes,
    check_header,
    find_header,
)
from akaike.data.files.options import ReadOptions
from akaike.data.files.records import RecordReader
from akaike.runtime.errors import InputError

_SEPARATORS = ",;\t|"
_SEPARATOR_DIRECTIVE = re.compile(rb'"?sep=([,;\t| :^~])"?[,;\t]*(?:\r\n|\r|\n)', re.I)


@dataclass(frozen=True)
class DelimitedLayout:
    """The first rows parsed with one separator, and the end byte and line of each."""

    sep: str
    rows: list[TextRow]
    row_ends: list[tuple[int, int]]
    header_index: int
    error: InputError | None

    @property
    def header(self) -> TextRow:
        return self.rows[self.header_index]

    @property
    def body(self) -> list[TextRow]:
        return self.rows[self.header_index + 1 :]

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark, if the sampled rows show exactly one."""
        marks = detect_decimal_marks(cell for row in self.body for cell in row.cells)
        # In a comma-separated file, "1,2" may be a list, and is no evidence about other columns.
        return marks.pop() if len(marks) == 1 and self.sep not in marks else None

    def locate_body(self, data: bytes, options: ReadOptions) -> DelimitedBody:
        """Return the part of `data` that follows the header."""
        offset, line = self.row_ends[self.header_index]
        decimal = options.decimal or self.decimal or options.fitted_decimal or "."
        return DelimitedBody(data, offset, line, self.header, self.sep, decimal)

    def compute_score(self, expected: Sequence[str]) -> tuple[float, ...]:
        header, body = self.header, self.body[:20]
        width = len(header.cells)
        cells = [cell for row in body for cell in row.cells[:20]]
        full_width_fraction = sum(len(row.cells) == width for row in body) / max(len(body), 1)
        numeric_fraction = sum(map(is_number, cells)) / max(len(cells), 1)
        splits_header = header.has_names() and width > 1
        if self.sep == " ":  # Spaces are common within cells, so require more evidence.
            splits_header = (
                splits_header
                and full_width_fraction == 1
                and numeric_fraction > 0
                and header.is_all_text()
            )
            if not splits_header:
                return (-1,)
        return (
            header.count_matches(expected),
            splits_header,
            header.has_names(),
            header.is_all_text(),
            full_width_fraction,
            numeric_fraction,
        )


def read_delimited(raw: bytes, expected: Sequence[str], options: ReadOptions) -> FileContents:
    """Parse delimited text. `expected` names columns that identify the separator and header."""
    data = _to_utf8(raw, options.encoding)
    layout = _detect_layout(data, expected, options.sep)
    contents = layout.locate_body(data, options).read()
    contents.notes[:0] = build_header_notes(layout.rows, layout.header_index, "line")
    if layout.sep == ";" and not (options.decimal or layout.decimal or options.fitted_decimal):
        _check_ambiguous_points(layout, contents)
    return finalise_contents(contents, layout.header, options, layout.decimal)


def _to_utf8(raw: bytes, encoding: str) -> bytes:
    data = raw
    if encoding != "utf-8" or not raw.isascii():
        try:
            data = raw.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
        except UnicodeError as error:
            raise _build_encoding_error(raw, getattr(error, "start", 0), encoding) from None
    if b"\0" in data:
        raise _build_encoding_error(data, data.index(b"\0"), encoding)
    return data


def _build_encoding_error(data: bytes, offset: int, encoding: str) -> InputError:
    line = data.count(b"\n", 0, offset) + 1
    return InputError(
        f"The file is not {encoding} text (see line {line}). Name its encoding with encoding= in "
        "ak.read (--encoding): for example cp932 for Japanese Windows, cp1252 for Western "
        "Windows, or utf-16 for Excel's Unicode text."
    )


def _detect_layout(data: bytes, expected: Sequence[str], sep: str | None) -> DelimitedLayout:
    start = (0, 0)
    if directive := _SEPARATOR_DIRECTIVE.match(data):
        sep, start = sep or directive[1].decode(), (directive.end(), 1)
    candidates = sep or _list_separators(data)
    layouts = [_sample_layout(data, separator, start, expected) for separator in candidates]
    usable = [layout for layout in layouts if layout.rows]
    if not usable:
        raise layouts[0].error or InputError("The file is empty. Check how it was exported.")
    best = max(usable, key=lambda layout: layout.compute_score(expected))
    check_header(best.header, expected, "line")
    return best


def _list_separators(data: bytes) -> list[str]:
    """Return the separators that occur, and an absent one, which yields a single column."""
    head = data[: 1 << 18]
    present = [sep for sep in _SEPARATORS if sep.encode() in head]
    absent = [sep for sep in ",\t|;" if sep not in present]
    return [*present, *absent[:1], *([" "] if b" " in head else [])]


def _sample_layout(
    data: bytes, sep: str, start: tuple[int, int], expected: Sequence[str]
) -> DelimitedLayout:
    records = RecordReader(data, sep, *start)
    rows: list[TextRow] = []
    row_ends: list[tuple[int, int]] = []
    cell_count = 0
    parse_error = None
    try:
        for line, cells in records:
            row = TextRow(line, [clean_text(cell) for cell in cells])
            if any(row.cells):
                rows.append(row)
                row_ends.append((records.offset, records.line))
                cell_count += len(cells)
            if len(rows) == SAMPLE_ROWS or (cell_count > SAMPLE_CELLS and len(rows) >= 20):
                break
    # May be specific to this separator; if not, it is raised again later.
    except InputError as error:
        parse_error = error
    header_index = find_header(rows, expected) if rows else 0
    return DelimitedLayout(sep, rows, row_ends, header_index, parse_error)


def _check_ambiguous_points(layout: DelimitedLayout, contents: FileContents) -> None:
    """Reject values like 1.234: semicolons suggest a locale where points group thousands."""
    is_float = [dtype.kind == "f" for dtype in contents.frame.dtypes]
    for row in layout.body:
        if example := next(filter(is_ambiguous_number, compress(row.cells, is_float)), None):
            raise InputError(
                f"The point in {format_cell(example)} in line {row.line} may be decimal or, in a "
                "file with semicolons, may group thousands. Specify it with decimal='.' or "
                "thousands='.' in ak.read (--decimal, --thousands)."
            )
