"""Read Excel and OpenDocument workbooks."""

import io
from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
lazy from python_calamine import (
    CalamineWorkbook,
    MergedCellsNotSupported,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from akaike.data.cells.normalisation import UNCALCULATED, fold_text
from akaike.data.cells.numerals import detect_decimal_marks
from akaike.data.cells.text import normalise_cell, to_level
from akaike.data.files.contents import FileContents, build_empty_table_error, finalise_contents
from akaike.data.files.header import (
    SAMPLE_ROWS,
    TextRow,
    build_header_notes,
    check_header,
    find_header,
)
from akaike.data.files.labels import select_cells
from akaike.data.files.options import ReadOptions
from akaike.data.files.xlsx import compact_sheet, find_uncalculated_cells, read_sheet_xml
from akaike.runtime.errors import InputError, format_list, format_suggestion


@dataclass(frozen=True)
class Sheet:
    """The non-empty rows of a sheet, their row numbers, and a sample of the first rows as text."""

    name: str
    cells: list[list[object]]
    line_numbers: list[int]
    sample: list[TextRow]
    header_index: int

    @property
    def header(self) -> TextRow:
        return self.sample[self.header_index]

    @property
    def cell_count(self) -> int:
        return (len(self.cells) - self.header_index - 1) * len(self.header.get_filled_indices())


def read_workbook(raw: bytes, expected: Sequence[str], options: ReadOptions) -> FileContents:
    sheets = [
        _build_sheet(name, rows, expected)
        for name, rows in _read_sheets(raw, options.sheet)
        if rows
    ]
    if not sheets:
        source_name = "workbook" if options.sheet is None else f"sheet {options.sheet!r}"
        raise InputError(f"The {source_name} is empty. Check that it is the intended one.")
    sheet = _select_sheet(sheets, expected)
    check_header(sheet.header, expected, "row")
    notes = [
        *_build_sheet_notes(sheet, sheets),
        *build_header_notes(sheet.sample, sheet.header_index, "row"),
    ]
    sheet, skip_notes = _drop_outside_cells(sheet)
    first_row = sheet.header_index + 1
    body = sheet.cells[first_row:]
    if not body:
        raise build_empty_table_error(sheet.header, "row")
    frame = pd.DataFrame(body, dtype=object)
    marks = detect_decimal_marks(c for row in body[:SAMPLE_ROWS] for c in row if isinstance(c, str))
    line_numbers = np.array(sheet.line_numbers[first_row:])
    contents = FileContents(
        frame, "row", line_numbers, notes + skip_notes, read_cells=partial(select_cells, frame)
    )
    detected_decimal = marks.pop() if len(marks) == 1 else None
    return finalise_contents(contents, sheet.header, options, detected_decimal)


def _read_sheets(
    raw: bytes, requested_sheet: str | int | None
) -> list[tuple[str, dict[int, list[object]]]]:
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        names = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
        if requested_sheet is not None:
            names = [_resolve_sheet_name(requested_sheet, workbook.sheet_names)]
        return [(name, _read_sheet_rows(workbook, name, raw)) for name in names]
    except InputError, KeyboardInterrupt, SystemExit:
        raise
    except PasswordError:
        raise InputError("The workbook has a password. Save a copy without one.") from None
    except BaseException as error:  # A Rust panic is not an Exception.
        raise InputError(
            f"The file cannot be opened as a workbook ({error}). Open it in Excel or LibreOffice "
            "and save it again as .xlsx or CSV. If it is a zip archive, unpack it."
        ) from None


def _resolve_sheet_name(requested_sheet: str | int, names: list[str]) -> str:
    if isinstance(requested_sheet, str):
        matches = [name for name in names if fold_text(name) == fold_text(requested_sheet)]
        if matches:
            return requested_sheet if requested_sheet in matches else matches[0]
    elif 0 <= requested_sheet < len(names):
        return names[requested_sheet]
    raise InputError(
        f"There is no sheet {requested_sheet!r}.{format_suggestion(str(requested_sheet), names)} "
        f"The sheets are {format_list(map(repr, names))}."
    )


def _read_sheet_rows(workbook: Any, name: str, raw: bytes) -> dict[int, list[object]]:
    """Return the rows by row number. Calamine returns "" for empty cells and error cells."""
    xml = read_sheet_xml(raw, name)
    if compact := compact_sheet(raw, xml):
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(compact.workbook))
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # OpenDocument
        sheet, merged = workbook.get_sheet_by_name(name, load_merged_cells=False), []
    if sheet.start is None:
        return {}
    (top, left), width = sheet.start, sheet.width
    columns = (compact.column_indices if compact else range(left + width))[left : left + width]
    offsets = {column: offset for offset, column in enumerate(columns)}
    rows = {
        compact.row_indices[index] if compact else index: row
        for index, row in enumerate(sheet.iter_rows())
        if row.count("") < len(row)
    }
    first_row = compact.row_indices[top] if compact else top
    for index, column in find_uncalculated_cells(xml.content):
        if index >= first_row and column in offsets:
            rows.setdefault(index, [""] * width)[offsets[column]] = UNCALCULATED
    indices = sorted(rows)
    # A vertically merged label is stored only in its first row, but applies to all its rows.
    for (first, column), (last, _) in merged:
        if first in rows and column in offsets:
            for index in indices[bisect(indices, first) : bisect(indices, last)]:
                rows[index][offsets[column]] = rows[first][offsets[column]]
    return {index + 1: rows[index] for index in indices if _has_content(rows[index])}


def _has_content(cells: Iterable[object]) -> bool:
    return any(not isinstance(cell, str) or normalise_cell(cell) for cell in cells)


def _drop_outside_cells(sheet: Sheet) -> tuple[Sheet, list[str]]:
    """Drop the unnamed columns that an empty column separates from the table, with a note."""
    body = sheet.cells[sheet.header_index + 1 :]
    unnamed = range(max(sheet.header.get_filled_indices()) + 1, len(sheet.header.cells))
    width = next((j for j in unnamed if not _has_content(row[j] for row in body)), None)
    if width is None:
        return sheet, []
    rows = list(zip(sheet.line_numbers, sheet.cells, strict=True))[sheet.header_index :]
    outside_line = next((line for line, row in rows if _has_content(row[width:])), None)
    if outside_line is None:
        return sheet, []
    trimmed_rows = {line: row[:width] for line, row in rows if _has_content(row[:width])}
    header = TextRow(sheet.header.line, sheet.header.cells[:width])
    note = f"Cells to the right of the table were skipped; the first is in row {outside_line}."
    return Sheet(sheet.name, list(trimmed_rows.values()), list(trimmed_rows), [header], 0), [note]


def _build_sheet(name: str, rows: dict[int, list[object]], expected: Sequence[str]) -> Sheet:
    line_numbers, cells = list(rows), list(rows.values())
    sample = [
        TextRow(line, [_cell_to_text(cell) for cell in rows[line]])
        for line in line_numbers[:SAMPLE_ROWS]
    ]
    return Sheet(name, cells, line_numbers, sample, find_header(sample, expected))


def _cell_to_text(cell: object) -> str:
    value = normalise_cell(cell)
    return value if isinstance(value, str) else str(to_level(value))


def _select_sheet(sheets: list[Sheet], expected: Sequence[str]) -> Sheet:
    """Return the first sheet with the most `expected` names, skipping small sheets of notes."""
    max_matches = max(sheet.header.count_matches(expected) for sheet in sheets)
    matching = [sheet for sheet in sheets if sheet.header.count_matches(expected) == max_matches]
    largest = max(matching, key=lambda sheet: sheet.cell_count)
    return next(
        sheet
        for sheet in matching
        if 2 * sheet.cell_count >= largest.cell_count
        or (sheet.cell_count > 0 and sheet.header.cells == largest.header.cells)
    )


def _build_sheet_notes(selected: Sheet, sheets: list[Sheet]) -> list[str]:
    other_names = [repr(sheet.name) for sheet in sheets if sheet is not selected]
    if not other_names:
        return []
    return [
        f"The sheet {selected.name!r} was read, not {format_list(other_names)}. "
        "Choose another with sheet= in ak.read (--sheet)."
    ]
