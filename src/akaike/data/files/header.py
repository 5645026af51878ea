"""Locate the header among the first rows of a file or sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from akaike.data.cells.dates import is_date
from akaike.data.cells.normalisation import fold_text, format_cell, is_missing_marker
from akaike.runtime.errors import InputError

# Instruments write up to a few hundred lines of settings above their data.
SAMPLE_ROWS = 1_000
SAMPLE_CELLS = 8_000

# Permissive, because with a wrong separator one cell holds several numbers.
_NUMERIC_TEXT = re.compile(r"[-+.,]*+\d(?:[-+.,;:/|\s\d]|[eE][-+]?\d)*+")


@dataclass(frozen=True)
class TextRow:
    """A non-empty row of cleaned cells, with its line number in the file."""

    line: int
    cells: list[str]

    def get_filled_indices(self) -> set[int]:
        return {j for j, cell in enumerate(self.cells) if cell}

    def is_all_text(self) -> bool:
        return not any(map(is_numeric_text, self.cells))

    def has_names(self) -> bool:
        """Return False for a data row. Consecutive integers, such as years, count as names."""
        cells = [cell for cell in self.cells if cell]
        if not all(map(is_numeric_text, cells)):
            return True
        is_small_integers = all(cell.isdecimal() and len(cell) < 5 for cell in cells)
        return (
            is_small_integers
            and len(cells) > 1
            and all(int(b) - int(a) == 1 for a, b in pairwise(cells))
        )

    def count_matches(self, expected: Sequence[str]) -> int:
        if not expected:
            return 0
        return len(set(map(fold_text, expected)) & set(map(fold_text, self.cells)))


def is_numeric_text(cell: str) -> bool:
    return _NUMERIC_TEXT.fullmatch(cell) is not None or (cell[-1:].isdigit() and is_date(cell))


def find_header(rows: Sequence[TextRow], expected: Sequence[str]) -> int:
    """Return the header index, from the table's shape unless `expected` names match elsewhere."""
    header_index = _find_header_by_shape(rows)
    best_count = rows[header_index].count_matches(expected)
    expected_names = set(map(fold_text, expected))
    for index, row in enumerate(rows):
        if best_count == len(expected_names):
            break
        match_count = len(expected_names.intersection(map(fold_text, row.cells)))
        # A single match in a row with numbers is a label that coincides with a column name.
        if match_count > best_count and (match_count > 1 or row.is_all_text()):
            header_index, best_count = index, match_count
    return header_index


def _find_header_by_shape(rows: Sequence[TextRow]) -> int:
    """Find the first row as wide as the data. Titles, metadata and group names are narrower."""
    body = rows[len(rows) // 2 :][-50:]
    counts = Counter(j for row in body for j in row.get_filled_indices())
    used_columns = sorted(j for j, count in counts.items() if 2 * count > len(body))
    # R and pandas do not name the index column.
    required_columns = set(used_columns[1:] or used_columns)
    min_width = min(2, *(len(row.cells) for row in body))
    full_row_indices = (
        i
        for i, row in enumerate(rows)
        if len(row.cells) >= min_width and required_columns <= row.get_filled_indices()
    )
    first_full_index = next(full_row_indices, 0)
    if first_full_index > 0 and _is_data_row(rows, first_full_index):
        above = rows[first_full_index - 1]
        is_nearly_full = len(above.get_filled_indices()) >= max(2, len(used_columns) / 2)
        is_wide_enough = len(above.cells) >= len(used_columns)
        precedes_numeric_row = is_wide_enough and _is_numeric_row(rows[first_full_index])
        if above.is_all_text() and (is_nearly_full or precedes_numeric_row):
            return first_full_index - 1
    return _skip_preamble(rows, first_full_index, required_columns)


def _is_data_row(rows: Sequence[TextRow], index: int) -> bool:
    """Return whether row `index` has numbers, or labels that recur below it."""
    row = rows[index]
    return not row.is_all_text() or any(
        cell and cell == other
        for below in rows[index + 1 : index + 20]
        for cell, other in zip(row.cells, below.cells, strict=False)
    )


def _skip_preamble(rows: Sequence[TextRow], first_index: int, required_columns: set[int]) -> int:
    """Skip metadata as wide as a narrow table, which an empty row or "#" separates from it."""
    for i in range(first_index + 1, len(rows) // 2 + 1):
        if i + 1 == len(rows) or _is_numeric_row(rows[i - 1]):
            break
        above, row, below = rows[i - 1 : i + 2]
        is_separated = row.line > above.line + 1 or above.cells[0].startswith("#")
        has_missing = any(is_missing_marker(cell) for cell in row.cells if cell)
        if has_missing or not (
            is_separated and required_columns <= row.get_filled_indices() and row.is_all_text()
        ):
            continue
        # In a double-spaced file, every row follows an empty row.
        if (
            not below.is_all_text()
            and below.line == row.line + 1
            and not _has_same_numeric_pattern(above, below)
        ):
            return i
    return first_index


def _is_numeric_row(row: TextRow) -> bool:
    return all(is_numeric_text(cell) for cell in row.cells if cell)


def _has_same_numeric_pattern(row: TextRow, other_row: TextRow) -> bool:
    """Return whether both rows have numbers in the same columns, and in more than one."""
    is_numeric = [is_numeric_text(cell) for cell in row.cells]
    return sum(is_numeric) > 1 and is_numeric == [is_numeric_text(cell) for cell in other_row.cells]


def check_header(header: TextRow, expected: Sequence[str], row_noun: str) -> None:
    if not header.has_names() and not header.count_matches(expected):
        first_cell = next(cell for cell in header.cells if cell)
        raise InputError(
            f"The table has no column names: it starts in {row_noun} {header.line} with numbers "
            f"such as {format_cell(first_cell)}. Add a {row_noun} of names above that."
        )


def build_header_notes(rows: Sequence[TextRow], header_index: int, row_noun: str) -> list[str]:
    header = rows[header_index]
    prefix = f"The column names were taken from {row_noun} {header.line}"
    if header_index > 0:
        first_cell = next(cell for cell in rows[0].cells if cell)
        return [f"{prefix}; what is above it ({format_cell(first_cell, 40)}) was skipped."]
    return [] if header.is_all_text() else [f"{prefix}, though some are numbers or dates."]
