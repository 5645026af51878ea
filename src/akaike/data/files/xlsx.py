"""Operations on the XML of an .xlsx sheet that calamine does not provide."""

import io
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

_WORKBOOK_MEMBER = "xl/workbook.xml"
_FORMULA = re.compile(rb"[<:]f[ />]")
_FORMULA_CELL = re.compile(
    rb"<(?:\w+:)?c ([^>]*+)>\s*+<(?:\w+:)?f\b[^>]*+>(?:[^<]*+</(?:\w+:)?f>)?\s*+"
    rb"(<(?:\w+:)?v\s*+(?:/>|></(?:\w+:)?v>))?\s*+</"
)
_REFERENCE = re.compile(rb'\br="([A-Z]+)(\d+)"')
# The reference of a cell element that is not self-closing.
_FILLED_REFERENCE = re.compile(rb' r="([A-Z]+)(\d+)"(?=[^>]*+(?<!/)>)')
_EMPTY_CELL = re.compile(rb"<(?:\w+:)?c [^>]*+(?<=/)>")
# A sheet is compacted if its bounding box has this many more cells than twice the filled ones.
_MAX_EMPTY_CELLS = 100_000


class SheetXml(NamedTuple):
    member_name: str
    content: bytes


class CompactSheet(NamedTuple):
    """A workbook in which one sheet has no run of empty rows or columns."""

    workbook: bytes
    #: The original index, from 0, of each row and each column of the compacted sheet.
    row_indices: Sequence[int]
    column_indices: Sequence[int]


def read_sheet_xml(raw: bytes, sheet: str) -> SheetXml:
    """Return the XML of `sheet`. The content is empty for other workbook formats."""
    if not raw.startswith(b"PK"):
        return SheetXml("", b"")
    with ZipFile(io.BytesIO(raw)) as archive:
        members = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
        if _WORKBOOK_MEMBER not in members:
            return SheetXml("", b"")
        workbook, relationships = (
            ElementTree.fromstring(archive.read(members[name]))
            for name in (_WORKBOOK_MEMBER, "xl/_rels/workbook.xml.rels")
        )
        entry = next(
            element for element in workbook.iterfind(".//{*}sheet") if element.get("name") == sheet
        )
        relationship_id = next(value for name, value in entry.items() if name.endswith("}id"))
        target = next(
            element.attrib["Target"]
            for element in relationships
            if element.get("Id") == relationship_id
        )
        member_name = members["xl/" + target.lower().removeprefix("/").removeprefix("xl/")]
        return SheetXml(member_name, archive.read(member_name))


def _parse_column(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - 64, letters, 0) - 1


def _format_column(index: int) -> bytes:
    prefix = _format_column(index // 26 - 1) if index >= 26 else b""
    return prefix + bytes([65 + index % 26])


def find_uncalculated_cells(xml: bytes) -> Iterator[tuple[int, int]]:
    """Yield the zero-based row and column of each formula that has no stored value."""
    for attributes, empty_value in _FORMULA_CELL.findall(xml) if _FORMULA.search(xml) else ():
        is_empty_text = empty_value and b't="str"' in attributes
        if not is_empty_text and (reference := _REFERENCE.search(attributes)):
            yield int(reference[2]) - 1, _parse_column(reference[1])


def compact_sheet(raw: bytes, sheet: SheetXml) -> CompactSheet | None:
    """Remove runs of empty rows and columns, or return None for a dense sheet.

    Calamine allocates every cell of a sheet's bounding box.
    """
    references = _FILLED_REFERENCE.findall(sheet.content)
    columns = {letters: _parse_column(letters) for letters in {pair[0] for pair in references}}
    rows = sorted(int(digits) - 1 for digits in {pair[1] for pair in references})
    if not rows:
        return None
    box_size = (rows[-1] - rows[0] + 1) * (max(columns.values()) - min(columns.values()) + 1)
    if box_size <= 2 * len(references) + _MAX_EMPTY_CELLS:
        return None
    # One empty column of each run remains, as it separates a table from other cells.
    column_indices = sorted({index + step for index in columns.values() for step in (0, 1)})
    new_columns = {index: _format_column(j) for j, index in enumerate(column_indices)}
    new_rows = {index + 1: row for row, index in enumerate(rows, 1)}
    content = _FILLED_REFERENCE.sub(
        lambda match: b' r="%s%d"' % (new_columns[columns[match[1]]], new_rows[int(match[2])]),
        _EMPTY_CELL.sub(b"", sheet.content),
    )
    output = io.BytesIO()
    with ZipFile(io.BytesIO(raw)) as source, ZipFile(output, "w") as target:
        for name in dict.fromkeys(source.namelist()):
            target.writestr(name, content if name == sheet.member_name else source.read(name))
    return CompactSheet(output.getvalue(), rows, column_indices)
