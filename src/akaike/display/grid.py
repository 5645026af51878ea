"""Column layout of a section for the terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

lazy from rich.style import Style

from akaike.display.sections import Section
from akaike.display.text import (
    LINE_WIDTH,
    make_encodable,
    measure_width,
    pad_text,
    truncate_text,
    wrap_text,
)

COLUMN_GAP = "  "
_MIN_TEXT_WIDTH = 24
_MAX_CELL_LINES = 3
_STYLES = {"bold": "bold", "dim": "dim", "accent": "cyan", "warning": "bold yellow"}


@dataclass(frozen=True)
class AnsiStyler:
    colour: bool = False

    def __call__(self, style: str, line: str) -> str:
        return Style.parse(_STYLES[style]).render(line) if self.colour else line

    def format_paragraph(self, style: str, text: str, indent: str = "") -> list[str]:
        if not text:
            return []
        return [self(style, line) for line in wrap_text(text, LINE_WIDTH, indent, indent)]


class _GridColumn(NamedTuple):
    #: The first cell is the header.
    cells: list[str]
    numeric: bool

    @property
    def content_width(self) -> int:
        return max(map(measure_width, self.cells))

    @property
    def min_width(self) -> int:
        width = self.content_width if self.numeric else min(self.content_width, _MIN_TEXT_WIDTH)
        return len(COLUMN_GAP) + width


def _align_decimal_points(numbers: Sequence[str]) -> list[str]:
    fraction_widths = [len(text) - text.index(".") if "." in text else 0 for text in numbers]
    max_width = max(fraction_widths, default=0)
    return [
        text if text == "-" else text + " " * (max_width - fraction_width)
        for text, fraction_width in zip(numbers, fraction_widths, strict=True)
    ]


def _build_columns(section: Section) -> list[_GridColumn]:
    rows = section.cells
    columns = []
    for j, (name, numeric) in enumerate(zip(section.header, section.numeric, strict=True)):
        cells = [make_encodable(row[j]) for row in rows]
        if numeric:
            cells = _align_decimal_points(cells)
        columns.append(_GridColumn([name, *cells], numeric))
    return columns


def get_available_text_width(section: Section) -> int:
    """Return the width that the other columns leave for the first text column of `section`."""
    columns = _build_columns(section)
    text_column = next((column for column in columns if not column.numeric), None)
    other_width = sum(column.min_width for column in columns if column is not text_column)
    return LINE_WIDTH - len(COLUMN_GAP) - other_width


def _split_into_blocks(columns: list[_GridColumn]) -> Iterator[list[_GridColumn]]:
    """Yield blocks of `columns` that fit the line width, each repeating the first column."""
    block = columns[:1]
    for column in columns[1:]:
        if len(block) > 1 and sum(item.min_width for item in [*block, column]) > LINE_WIDTH:
            yield block
            block = columns[:1]
        block.append(column)
    yield block


def _wrap_cell(text: str, max_width: int) -> list[str]:
    if measure_width(text) <= max_width:
        return [text]
    lines = wrap_text(text, max_width, next_prefix="  ")
    head = lines[: _MAX_CELL_LINES - 1]
    overflow = "".join(line[1:] for line in lines[_MAX_CELL_LINES - 1 :])
    return [*head, truncate_text(f" {overflow}", max_width)] if overflow else head


def _iter_row_lines(block: list[_GridColumn]) -> Iterator[list[str]]:
    """Yield the lines of the header, and then the lines of each row."""
    spare_width = LINE_WIDTH - sum(column.min_width for column in block)
    widths = [
        min(column.content_width, column.min_width - len(COLUMN_GAP) + max(spare_width, 0))
        for column in block
    ]
    for row in zip(*(column.cells for column in block), strict=True):
        cells = [_wrap_cell(text, cell_width) for text, cell_width in zip(row, widths, strict=True)]
        yield [
            "".join(
                COLUMN_GAP
                + pad_text(lines[i] if i < len(lines) else "", cell_width, column.numeric)
                for lines, cell_width, column in zip(cells, widths, block, strict=True)
            )
            for i in range(max(map(len, cells)))
        ]


def _format_bar(fraction: float, max_width: int) -> str:
    half_cell_count = round(2 * max_width * fraction)
    return make_encodable("━" * (half_cell_count // 2) + "╸" * (half_cell_count % 2))


def format_grid(section: Section, styler: AnsiStyler) -> list[str]:
    """Return the header and row lines. A final weight column gets bars if they fit."""
    lines: list[str] = []
    for block in _split_into_blocks(_build_columns(section)):
        header, *rows = _iter_row_lines(block)
        last_column = block[-1].cells[0]
        bar_width = min(LINE_WIDTH - measure_width(header[0]) - 1, 12)
        # A user column with the same name has no entry in `decimals`.
        is_fraction = last_column in ("weight", "frequency") and last_column in section.decimals
        if is_fraction and bar_width >= 4:
            for row, fraction in zip(rows, section.frame[last_column], strict=True):
                row[0] += f" {styler('accent', _format_bar(fraction, bar_width))}"
        lines += [""] * bool(lines) + [styler("dim", line.rstrip()) for line in header]
        lines += [line.rstrip() for row in rows for line in row]
    return lines
