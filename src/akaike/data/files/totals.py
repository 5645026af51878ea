"""Detect total and subtotal rows, which would otherwise be fitted as observations."""

import math
import re
from typing import Any

import numpy as np
import pandas as pd

from akaike.data.cells.normalisation import fold_text, format_cell
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.errors import format_list

_TOTAL_LABELS = frozenset(["total", "totals", "grand total", "summe", "gesamt", "合計"])
# These may also be data labels, as in poor, average and good.
_SUMMARY_LABELS = _TOTAL_LABELS | {"sum", "mean", "average", "平均"}
_SUBTOTAL = re.compile(r"\bsub[- ]?totals?\b|sous-total|zwischensumme|小計")
# Spreadsheets also label a group's sum "North Total".
_SUM_LABEL = re.compile(rf"{_SUBTOTAL.pattern}|\b(?:totals?|sum|summe|gesamt)\b|計$")
_LABEL_COLUMN_COUNT = 3
_RELATIVE_TOLERANCE = 1e-4  # A sheet may show a rounded sum or mean.


def drop_totals(
    frame: pd.DataFrame, line_numbers: Ints, row_noun: str
) -> tuple[pd.DataFrame, Ints, list[str]]:
    """Return `frame` without total rows, the remaining line numbers, and notes."""
    notes: list[str] = []
    capitalised_noun = row_noun.capitalize()
    if len(frame) < 3:
        return frame, line_numbers, notes
    # The last subtotal is near the end, so this test avoids a full search of other tables.
    if _match_row_labels(frame.iloc[-3:], _SUM_LABEL).any():
        if (is_subtotal := _find_subtotals(frame)).any():
            line_list = format_list(line_numbers[is_subtotal].tolist())
            plural_suffix = "s" * int(is_subtotal.sum() > 1)
            notes.append(f"Left out the subtotals in {row_noun}{plural_suffix} {line_list}.")
            frame = frame[~is_subtotal].reset_index(drop=True)
            line_numbers = line_numbers[~is_subtotal]
        elif (is_subtotal := _match_row_labels(frame, _SUBTOTAL)).any():
            notes.append(
                f"{capitalised_noun} {line_numbers[is_subtotal][0]} is labelled as a subtotal but "
                "was read as data, since the numbers do not add up. Delete any rows that sum up "
                "others."
            )
    if len(frame) < 3:
        return frame, line_numbers, notes
    if label := _get_total_label(frame):
        prefix = f"{capitalised_noun} {line_numbers[-1]} is labelled {format_cell(label)}"
        numbers = (_to_finite_floats(s) for _, s in frame.items() if s.dtype.kind in "fi")
        is_total_label = fold_text(label).rstrip(":") in _TOTAL_LABELS
        if not is_total_label and not any(map(_ends_with_sum_or_mean, numbers)):
            notes.append(f"{prefix} but was read as data. Delete it if it sums up the other rows.")
            return frame, line_numbers, notes
        notes.append(f"{prefix}, so it was left out. If it is data, move it up.")
    elif _has_unlabelled_total(frame):
        notes.append(
            f"{capitalised_noun} {line_numbers[-1]} is the sum of the other rows in every column "
            "of numbers, so it was left out. If it is data, move it up."
        )
    else:
        return frame, line_numbers, notes
    return frame.iloc[:-1], line_numbers[:-1], notes


def _to_finite_floats(series: pd.Series[Any]) -> Floats:
    """Return `series` as floats, with NaN for infinities, which make any two sums equal."""
    values = series.to_numpy(dtype=np.float64)
    return np.where(np.isinf(values), np.nan, values)


def _sum_ignoring_nan(values: Floats) -> float:
    with np.errstate(all="ignore"):
        return float(np.nansum(values))


def _match_row_labels(frame: pd.DataFrame, pattern: re.Pattern[str]) -> Bools:
    is_match = np.zeros(len(frame), dtype=bool)
    for _, series in frame.iloc[:, :_LABEL_COLUMN_COUNT].items():
        if series.dtype.kind == "O":
            labels = [
                v for v in series.unique() if isinstance(v, str) and pattern.search(fold_text(v))
            ]
            is_match |= series.isin(labels).to_numpy()
    return is_match


def _find_subtotals(frame: pd.DataFrame) -> Bools:
    """Return the mask of rows labelled as sums, if in some column each sums the group above it."""
    rows = np.flatnonzero(_match_row_labels(frame, _SUM_LABEL))
    is_subtotal = np.zeros(len(frame), dtype=bool)
    starts = np.r_[0, rows[:-1] + 1]
    includes_last_row = rows[-1] == len(frame) - 1
    if (includes_last_row and len(rows) == 1) or (rows - starts).max() < 2:
        return is_subtotal
    for _, series in frame.items():
        if series.dtype.kind not in "fi":
            continue
        values = _to_finite_floats(series)
        with np.errstate(all="ignore"):
            cumulative = np.r_[0, np.nancumsum(values)]
            sums = cumulative[rows] - cumulative[starts]
            matches_sum = np.isclose(values[rows], sums, rtol=_RELATIVE_TOLERANCE, atol=0)
            matches_sum &= rows > starts
        # The last row may be the grand total, which is checked after subtotals are removed.
        if matches_sum[: len(rows) - includes_last_row].all() and sums[matches_sum].any():
            is_subtotal[rows[matches_sum]] = True
            break
    return is_subtotal


def _get_total_label(frame: pd.DataFrame) -> str | None:
    for _, series in frame.iloc[:, :_LABEL_COLUMN_COUNT].items():
        cell = series.iloc[-1]
        if isinstance(cell, str) and fold_text(cell).rstrip(":") in _SUMMARY_LABELS:
            return cell if (series == cell).sum() == 1 else None
    return None


def _ends_with_sum_or_mean(column: Floats) -> bool:
    values = column[:-1][~np.isnan(column[:-1])]
    if len(values) == 0 or values.min() == values.max():
        return False
    total = _sum_ignoring_nan(values)
    return any(
        math.isclose(column[-1], total / n, rel_tol=_RELATIVE_TOLERANCE) for n in (1, len(values))
    )


def _has_unlabelled_total(frame: pd.DataFrame) -> bool:
    """Return whether the last row sums every numeric column and coincidence is unlikely."""
    addend_counts, is_largest = [], True
    for _, series in frame.items():
        if series.dtype.kind not in "fi" or pd.isna(series.iloc[-1]):
            continue
        column = _to_finite_floats(series)
        above, last = column[:-1], column[-1]
        if not math.isclose(last, _sum_ignoring_nan(above), rel_tol=_RELATIVE_TOLERANCE):
            return False
        magnitudes = np.abs(above[np.abs(above) > 0])
        if last != 0 and len(magnitudes) > 1:
            addend_counts.append(len(magnitudes))
            is_largest &= bool(abs(last) > magnitudes.max())
    if not addend_counts:
        return False
    # Small counts can sum by coincidence, so a row with no empty label needs more evidence.
    blank = frame.iloc[:, :_LABEL_COLUMN_COUNT].isna()
    if (blank.iloc[-1] & ~blank.iloc[:-1].any()).any():
        return sum(addend_counts) >= 3
    return is_largest and len(addend_counts) > 1 and sum(addend_counts) >= 8
