"""Detect text columns that would silently become a factor, or a factor with wrong levels."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from akaike.data.cells import dates, numerals
from akaike.data.cells.normalisation import fold_text, format_cell
from akaike.data.cells.text import FactorisedCells
from akaike.runtime.arrays import Bools
from akaike.runtime.errors import InputError

# Up to this many distinct values, such as the doses 5mg, 10mg and 20mg, are plausible labels.
_MAX_PLAUSIBLE_LEVELS = 8
# Text that contains neither a digit nor "inf".
_WORDS = re.compile(r"(?!.*inf)[a-z _-]+", re.I | re.A)
_CLOCK_TIME = re.compile(r"\d{1,3}(?::[0-5]\d){1,2}(?:[.,]\d+)?")


@dataclass(frozen=True)
class ColumnLocator:
    """The column name and row formatter used in error messages."""

    column: str
    format_row: Callable[[int], str]

    def format_first(self, text: FactorisedCells, value_mask: Bools) -> str:
        row_index, value = text.find_first(value_mask)
        return f"{format_cell(value)} in {self.format_row(row_index)}"

    def build_error(
        self, problem: str, remedy: str, condition: str = "if these are labels"
    ) -> InputError:
        name = self.column if self.column.isidentifier() else f"`{self.column}`"
        return InputError(
            f"Column {self.column!r} {problem}. {remedy}, or write C({name}) {condition}."
        )


def find_quantity_error(text: FactorisedCells, locator: ColumnLocator) -> InputError | None:
    """Return an error if `text`, which parses as neither numbers nor dates, is not labels."""
    if all(_WORDS.fullmatch(str(value)) for value in text.values):
        return None
    checks = (
        _find_limit_error,
        _find_number_error,
        _find_date_error,
        _find_era_error,
        _find_time_error,
        _find_unit_error,
    )
    return next(filter(None, (check(text, locator) for check in checks)), None)


def _is_majority(text: FactorisedCells, value_mask: Bools) -> bool:
    """Return whether `value_mask` covers most rows, or most of many distinct values.

    The second case arises when most readings are a single marker such as "ND".
    """
    counts = text.count_values()
    return bool(
        2 * counts[value_mask].sum() > counts.sum()
        or value_mask.sum() > max(_MAX_PLAUSIBLE_LEVELS, len(value_mask) / 2)
    )


def _build_value_mask(
    text: FactorisedCells, predicate: Callable[[numerals.CellValue], bool]
) -> Bools:
    return np.array([predicate(value) for value in text.values], dtype=bool)


def _find_limit_error(text: FactorisedCells, locator: ColumnLocator) -> InputError | None:
    """Detect bounds among numbers, which are censored readings. Among ranges they are bins."""
    is_limit = _build_value_mask(text, numerals.is_limit)
    if not is_limit.any():
        return None
    is_number = _build_value_mask(text, numerals.is_number)
    other_count = np.count_nonzero(~(is_limit | is_number))
    if (
        not is_number.any()
        or 2 * other_count > len(is_number)
        or _build_value_mask(text, numerals.is_range).any()
    ):
        return None
    return locator.build_error(
        f"has limits among its numbers, such as {locator.format_first(text, is_limit)}",
        "Replace each with a number, leave it empty if it is missing",
    )


def _find_number_error(text: FactorisedCells, locator: ColumnLocator) -> InputError | None:
    parses_with_point, parses_with_comma = (
        ~np.isnan(numerals.parse_numbers(text.values, mark)) for mark in ".,"
    )
    is_number = parses_with_point | parses_with_comma
    if not _is_majority(text, is_number):
        return None
    if parses_with_point.all() and parses_with_comma.all():
        is_ambiguous = _build_value_mask(text, numerals.is_ambiguous_number)
        return locator.build_error(
            f"has {locator.format_first(text, is_ambiguous)}, where the comma "
            "may group thousands or be the decimal mark",
            "Specify it with thousands=',' or decimal=',' in ak.read (--thousands, --decimal)",
        )
    if is_number.all():
        return locator.build_error(
            f"mixes decimal marks: it has {locator.format_first(text, ~parses_with_comma)} and "
            f"{locator.format_first(text, ~parses_with_point)}",
            "Write all its numbers with the same decimal mark",
        )
    return _build_invalid_value_error(text, locator, ~is_number, "numbers")


def _build_invalid_value_error(
    text: FactorisedCells, locator: ColumnLocator, is_invalid: Bools, kind: str
) -> InputError:
    remedy = "Correct that value, list it in na= of ak.read (--na) if it is missing"
    if text.find_first(is_invalid)[0] == 0:
        remedy = f"Delete {locator.format_row(0)} if it is a row of units. If not, {remedy.lower()}"
    return locator.build_error(
        f"is mostly {kind}, but has {locator.format_first(text, is_invalid)}", remedy
    )


def _find_date_error(text: FactorisedCells, locator: ColumnLocator) -> InputError | None:
    has_date_format = _build_value_mask(text, dates.is_date)
    if not _is_majority(text, has_date_format):
        return None
    if not has_date_format.all():
        return _build_invalid_value_error(text, locator, ~has_date_format, "dates")
    parsed, *alternatives = dates.parse_date_candidates(text.values)
    if not alternatives:
        return locator.build_error(
            f"has {locator.format_first(text, np.isnat(parsed))}, which is not a date when read "
            "like the others",
            "Correct it, check the dayfirst option if you gave it",
        )
    differs = parsed != alternatives[0]
    value_index = text.codes[text.find_first(differs)[0]]
    first_date, second_date = (
        np.datetime_as_string(candidate[value_index], unit="D")
        for candidate in (parsed, alternatives[0])
    )
    return locator.build_error(
        f"has dates that read both ways: {locator.format_first(text, differs)} may be "
        f"{first_date} or {second_date}",
        "Specify the order with dayfirst=True or dayfirst=False in ak.read (--dayfirst), write "
        "them as year-month-day with the year in full",
    )


def _find_era_error(text: FactorisedCells, locator: ColumnLocator) -> InputError | None:
    has_era_format = _build_value_mask(text, dates.has_era_initial)
    if not has_era_format.any():
        return None
    if not _is_majority(text, has_era_format | _build_value_mask(text, dates.is_date)):
        return None
    return locator.build_error(
        f"has {locator.format_first(text, has_era_format)}, which may be a date in a Japanese era "
        "or a code",
        "Write dates like 2024-03-01 or 令和6年3月1日",
    )


def _find_time_error(text: FactorisedCells, locator: ColumnLocator) -> InputError | None:
    has_time_format = _build_value_mask(
        text, lambda value: isinstance(value, str) and bool(_CLOCK_TIME.fullmatch(value))
    )
    if has_time_format.sum() <= _MAX_PLAUSIBLE_LEVELS or not _is_majority(text, has_time_format):
        return None
    return locator.build_error(
        f"has times written as text, such as {locator.format_first(text, has_time_format)}",
        "Write them as numbers of seconds, minutes or hours",
    )


def _find_unit_error(text: FactorisedCells, locator: ColumnLocator) -> InputError | None:
    has_unit = _build_value_mask(text, numerals.has_symbol)
    units = [numerals.parse_unit(value) for value in text.values]
    for most_common_unit, count in Counter(filter(None, units)).most_common(1):
        if count > _MAX_PLAUSIBLE_LEVELS:
            has_unit |= np.array([unit == most_common_unit for unit in units])
    if not has_unit.any():
        return None
    if not _is_majority(text, has_unit | _build_value_mask(text, numerals.is_number)):
        return None
    return locator.build_error(
        f"has numbers with a unit or symbol, such as {locator.format_first(text, has_unit)}",
        "Write them as plain numbers",
    )


def find_label_variant_error(text: FactorisedCells, locator: ColumnLocator) -> InputError | None:
    """Return an error if two labels differ only in case, width, spacing or a final period."""
    index_by_key: dict[str, int] = {}
    for index, value in enumerate(text.values):
        earlier_index = index_by_key.setdefault(fold_text(str(value)).rstrip(".。"), index)
        if earlier_index != index:
            first_label, second_label = (
                locator.format_first(text, np.arange(len(text.values)) == i)
                for i in (earlier_index, index)
            )
            return locator.build_error(
                "has labels that differ only in case, width, spacing or a final period: "
                f"{first_label} and {second_label}",
                "Spell them alike",
                "if they are different",
            )
    return None
