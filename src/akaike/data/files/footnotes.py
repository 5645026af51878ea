"""Detect footnotes below a table, which would otherwise be read as its last rows."""

import re

import pandas as pd

from akaike.data.cells.dates import is_date
from akaike.data.cells.normalisation import format_cell, is_missing_marker
from akaike.data.cells.text import normalise_cell
from akaike.data.files.header import is_numeric_text
from akaike.runtime.arrays import Ints

_MAX_FOOTNOTE_ROWS = 100
_FOOTNOTE_PREFIX = re.compile(
    r"[*†‡§※#¹²³]|(?:notes?|sources?|quelle|注|出典|備考)\b|\(?\w\) ", re.I
)
_SENTENCE = re.compile(r"\w+\W+\w+\W+\w.*\.$|。$")


def drop_footnotes(
    frame: pd.DataFrame, line_numbers: Ints, row_noun: str
) -> tuple[pd.DataFrame, Ints, list[str]]:
    """Return `frame` without footnotes, the remaining line numbers, and notes.

    Footnotes are trailing text-only rows that follow an empty row or match a footnote pattern.
    """
    first_footnote, example = len(frame), ""
    for row in range(len(frame) - 1, max(0, len(frame) - _MAX_FOOTNOTE_ROWS), -1):
        text = _get_footnote_text(frame, row)
        if not text:
            break
        follows_empty_row = line_numbers[row] > line_numbers[row - 1] + 1
        has_prefix = " " in text and _FOOTNOTE_PREFIX.match(text)
        if has_prefix or (frame.shape[1] > 1 and (follows_empty_row or _SENTENCE.search(text))):
            first_footnote, example = row, text
    if first_footnote == len(frame):
        return frame, line_numbers, []
    note = (
        f"The table was taken to end in {row_noun} {line_numbers[first_footnote - 1]}; "
        f"what is below it ({format_cell(example, 40)}) was skipped."
    )
    return frame.iloc[:first_footnote], line_numbers[:first_footnote], [note]


def _get_footnote_text(frame: pd.DataFrame, row: int) -> str:
    """Return the text of `row` if it has one or two text cells that are not column labels."""
    cells: dict[int, str] = {}
    for column in range(frame.shape[1]):
        cell = normalise_cell(frame.iat[row, column])
        if not isinstance(cell, str) or is_numeric_text(cell) or is_date(cell) or len(cells) > 2:
            return ""
        if not is_missing_marker(cell):
            cells[column] = cell
    if not cells or len(cells) > min(2, max(1, frame.shape[1] // 2)):
        return ""
    if any(frame.iloc[:row, column].isin([cell]).any() for column, cell in cells.items()):
        return ""
    return " ".join(cells.values())
