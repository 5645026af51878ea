"""Parse numbers from text with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from akaike.data.cells.normalisation import normalise_width
from akaike.runtime.arrays import Floats

# A cell is text, or a number stored as such by its source, which no notation reinterprets.
CellValue = str | float

OTHER_MARK = {".": ",", ",": "."}
GROUPING_MARKS = " '’"
#: From this magnitude on, float64 does not represent every integer.
MAX_EXACT_INTEGER = 2**53

_DIGIT_SHAPE_TABLE = str.maketrans("23456789", "11111111")
_AMOUNT = r"[+-]?\d[\d.,' ]*+"
_SYMBOL = r"(?:%|‰|[A-Z]{0,2}[$€£¥₹₩]|円)"
_NEGATIVE = rf"\({_AMOUNT}\)|{_AMOUNT}-|[–▲△]{_AMOUNT}"
_WITH_SYMBOL = re.compile(rf"[(+-]?{_SYMBOL} ?{_AMOUNT}\)?|{_AMOUNT}{_SYMBOL}|{_NEGATIVE}")
_WITH_UNIT = re.compile(rf"{_AMOUNT}((?:°|[^\W\d])\D{{0,9}})")
_LIMIT = re.compile(r"(?:[<>]=?|[≤≥≦≧]) ?(.+)|(.+?) ?(?:未満|以下|以上)")
_LIMIT_NAME = re.compile(r"[LU]?LO[DQ]|M?DL|RL", re.I)
_RANGE = re.compile(r"\d[\d.,]*+ ?(?:[-–~〜]|to) ?\d[\d.,]*+")


@cache
def _compile_number_pattern(decimal: str) -> re.Pattern[str]:
    mark = re.escape(OTHER_MARK[decimal])
    grouped = rf"[1-9]\d{{0,2}}([{mark}{GROUPING_MARKS}])\d{{3}}(?:\1\d{{3}})*"
    if decimal == ".":
        grouped += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # lakhs and crores
    point = re.escape(decimal)
    digits = rf"(?:\d++|{grouped})(?:{point}\d*+)?|{point}\d++"
    return re.compile(rf"[+-]?(?:(?:{digits})(?:e[+-]?\d++)?|inf|infinity)", re.I | re.A)


@cache
def _build_translation_table(decimal: str) -> dict[int, int | None]:
    return str.maketrans(decimal, ".", OTHER_MARK[decimal] + GROUPING_MARKS)


def parse_number(value: CellValue, decimal: str) -> float:
    """Parse `value` with the mark `decimal`. Return NaN if it is not a number."""
    if not isinstance(value, str):
        return float(value)
    text = normalise_width(value)
    if not _compile_number_pattern(decimal).fullmatch(text):
        return np.nan
    return float(text.translate(_build_translation_table(decimal)))


def normalise_number(text: str, decimal: str) -> str:
    """Return `text` with a decimal point and no grouping, keeping leading and trailing zeros."""
    text = normalise_width(text)
    mark = decimal if _compile_number_pattern(decimal).fullmatch(text) else OTHER_MARK[decimal]
    return text.translate(_build_translation_table(mark))


def parse_numbers(values: Sequence[CellValue], decimal: str) -> Floats:
    return np.array([parse_number(value, decimal) for value in values], dtype=np.float64)


def is_number(value: CellValue) -> bool:
    return any(not np.isnan(parse_number(value, decimal)) for decimal in OTHER_MARK)


def is_ambiguous_number(value: CellValue) -> bool:
    """Return whether the mark may be decimal or group thousands, as in 1,234 and 1.234."""
    return abs(parse_number(value, ".") - parse_number(value, ",")) > 0


def detect_decimal_marks(texts: Iterable[str]) -> set[str]:
    """Return the decimal marks of the numbers in `texts` that parse unambiguously."""
    marks = set()
    # Deduplicate by digit pattern, since many numbers share a few. Only leading zeros matter.
    shapes = set("\n".join(texts).translate(_DIGIT_SHAPE_TABLE).replace("10", "11").split("\n"))
    for text in shapes:
        if "." in text or "," in text:
            valid_marks = [mark for mark in OTHER_MARK if not np.isnan(parse_number(text, mark))]
            # 1.234.567 has no decimal mark, and may be a code rather than a number.
            if len(valid_marks) == 1 and valid_marks[0] in text:
                marks.add(valid_marks[0])
    return marks


def has_symbol(value: CellValue) -> bool:
    """Return whether `value` is a percentage, a currency amount or a negative like (12) or 12-."""
    return isinstance(value, str) and _WITH_SYMBOL.fullmatch(normalise_width(value)) is not None


def is_limit(value: CellValue) -> bool:
    """Return whether `value` is a censored reading such as <0.1, ≥ 200 or <LOD."""
    match = _LIMIT.fullmatch(normalise_width(value)) if isinstance(value, str) else None
    if match is None:
        return False
    bound = match[1] or match[2]
    return is_number(bound) or _LIMIT_NAME.fullmatch(bound) is not None


def is_range(value: CellValue) -> bool:
    """Return whether `value` is a range such as 5-10."""
    return isinstance(value, str) and _RANGE.fullmatch(normalise_width(value)) is not None


def parse_unit(value: CellValue) -> str | None:
    """Return the unit of `value`, such as "kg" for "12.5 kg", or None."""
    match = _WITH_UNIT.fullmatch(normalise_width(value)) if isinstance(value, str) else None
    return match[1] if match else None
