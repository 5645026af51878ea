"""Columns of text or mixed objects, and their unambiguous interpretations."""

import datetime as dt
import re
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from akaike.data.cells import dates, numerals
from akaike.data.cells.normalisation import clean_text, is_missing_marker
from akaike.data.cells.numerals import CellValue
from akaike.data.columns import LabelColumn
from akaike.runtime.arrays import Bools, Floats, Ints

_BOOLEANS = {"false": False, "true": True}
# A label is numeric only in canonical form: 007 and 1.10 may be codes.
_INTEGER = re.compile(r"(0|-?[1-9]\d{0,99})(?:\.0+)?", re.A)
_FRACTION = re.compile(r"-?(?:0|[1-9]\d*)\.\d*[1-9]", re.A)
_NUMERAL = re.compile(r"[+-]?(?:\d{1,100}+(?:\.\d*+)?|\.\d++)(?:[eE][+-]?\d{1,3})?", re.A)
_DAY = np.timedelta64(1, "D")
_MAX_FLOAT = int(np.finfo(np.float64).max)


class CellError(Exception):
    """A cell that is neither a number nor a label."""


def normalise_cell(cell: Any) -> CellValue:
    """Return `cell` as a number or as cleaned text, which is empty for a missing cell."""
    if isinstance(cell, str):
        return clean_text(cell)
    if isinstance(cell, bool | np.bool_):
        return str(cell)
    if isinstance(cell, bytes):
        return clean_text(cell.decode(errors="backslashreplace"))
    if isinstance(cell, Collection):
        raise CellError(f"a {type(cell).__name__}")
    if cell.is_nan() if isinstance(cell, Decimal) else pd.isna(cell):
        return ""
    if isinstance(cell, dt.time):  # Workbooks store a duration such as mm:ss as a time.
        cell = dt.datetime.combine(dt.date.min, cell, None) - dt.datetime.min
    if isinstance(cell, dt.timedelta | np.timedelta64):
        return float(cell / (dt.timedelta(1) if isinstance(cell, dt.timedelta) else _DAY))
    if isinstance(cell, Real | Decimal):
        if isinstance(cell, Integral) and abs(int(cell)) > _MAX_FLOAT:
            raise CellError("a number too large for floating point")
        if isinstance(cell, Decimal) and abs(cell) < _MAX_FLOAT and cell == int(cell):
            return int(cell)
        return int(cell) if isinstance(cell, Integral) else float(cell)
    if isinstance(cell, complex | np.complexfloating):
        raise CellError("a complex number")
    if isinstance(cell, dt.datetime | np.datetime64):
        return pd.Timestamp(cell).isoformat(" ").removesuffix(" 00:00:00")
    return str(cell)


def to_level(value: CellValue) -> CellValue:
    """Return the canonical form of a label, so that new data match however it is stored."""
    if not isinstance(value, str):
        return int(value) if float(value).is_integer() else value
    if match := _INTEGER.fullmatch(value):
        return int(match[1])
    if _FRACTION.fullmatch(value) and repr(float(value)) == value:
        return float(value)
    return value


def parse_label(label: Any) -> float | None:
    """Return the numeric value of a label such as 3.1, "3.10" or "007", or None."""
    if not isinstance(label, str):
        return None if isinstance(label, bool) else label
    if not _NUMERAL.fullmatch(label):
        return None
    return int(label) if label.lstrip("+-").isdecimal() else float(label)


def _get_sort_key(label: Hashable) -> tuple[bool, float, str]:
    value = parse_label(label)
    return value is None, value or 0, str(label)


@dataclass(frozen=True)
class FactorisedCells:
    """Distinct cell values and each row's index among them, or -1 for missing.

    Parsing is done once per distinct value.
    """

    codes: Ints
    values: list[CellValue]

    @classmethod
    def from_series(cls, series: pd.Series[Any], in_file: bool = False) -> Self:
        if series.dtype.kind in "OV" and pd.api.types.infer_dtype(series) != "string":
            # Not factorised first, because True equals 1 and lists are unhashable.
            values = map(normalise_cell, series.tolist())
            return cls.from_codes(np.arange(len(series)), values, in_file)
        codes, distinct = pd.factorize(series)
        return cls.from_codes(codes, map(normalise_cell, distinct.tolist()), in_file)

    @classmethod
    def from_codes(cls, codes: Ints, values: Iterable[CellValue], in_file: bool = False) -> Self:
        """Build from `values` that may repeat or be missing, in order of first appearance."""
        code_by_value: dict[CellValue, int] = {}
        renumbered = [
            -1
            if isinstance(value, str) and (not value or (in_file and is_missing_marker(value)))
            else code_by_value.setdefault(value, len(code_by_value))
            for value in values
        ]
        return cls(np.array([*renumbered, -1])[codes], list(code_by_value))

    def count_values(self) -> Ints:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def find_first(self, value_mask: Bools) -> tuple[int, CellValue]:
        """Return the index and value of the first row whose value is in `value_mask`."""
        row_index = int(np.argmax(self.expand_to_rows(value_mask, False)))
        return row_index, self.values[self.codes[row_index]]

    def expand_to_rows[T: np.generic](
        self, per_value: NDArray[T], fill_value: object
    ) -> NDArray[T]:
        return np.append(per_value, np.array([fill_value], dtype=per_value.dtype))[self.codes]

    def parse_booleans(self) -> Bools | None:
        """Return a boolean per value if all are "true" or "false" in any case, otherwise None."""
        if self.values and all(str(value).lower() in _BOOLEANS for value in self.values):
            return np.array([_BOOLEANS[str(value).lower()] for value in self.values])
        return None

    def parse_numbers(self, decimal: str | None = None) -> Floats | None:
        """Return a number per value if all are numeric. `decimal` resolves ambiguous values."""
        if self.values and not numerals.is_number(self.values[0]):
            return None
        preferred_mark = decimal or "."
        parsed = numerals.parse_numbers(self.values, preferred_mark)
        if not np.isnan(parsed).any():
            return None if decimal is None and self._has_ambiguous_commas() else parsed
        parsed = numerals.parse_numbers(self.values, numerals.OTHER_MARK[preferred_mark])
        return None if np.isnan(parsed).any() else parsed

    def _has_ambiguous_commas(self) -> bool:
        """Return whether values also parse with a decimal comma. A lone point is decimal."""
        if not any(isinstance(value, str) and {",", "，"} & set(value) for value in self.values):
            return False
        return not np.isnan(numerals.parse_numbers(self.values, ",")).any()

    def parse_dates(self, dayfirst: bool | None = None) -> dates.Datetimes | None:
        """Return a datetime per value if all are unambiguous dates, otherwise None."""
        if not self.values or not dates.is_date(self.values[0]):
            return None
        parsed, *alternatives = dates.parse_date_candidates(self.values, dayfirst)
        return None if alternatives or np.isnat(parsed).any() else parsed

    def to_labels(self, keep_order: bool = False) -> LabelColumn:
        """Return the cells as labels. Numbers in any notation sort by value, before other text."""
        booleans = self.parse_booleans()
        if booleans is not None and not keep_order:
            return LabelColumn(self.expand_to_rows(booleans.astype(np.intp), -1), (False, True))
        value_levels = (
            [to_level(value) for value in self.values] if booleans is None else booleans.tolist()
        )
        levels = list(dict.fromkeys(value_levels))
        if not keep_order:
            levels.sort(key=_get_sort_key)
        code_by_level = {label: i for i, label in enumerate(levels)}
        codes = np.array([code_by_level[label] for label in value_levels], dtype=np.intp)
        has_text = any(isinstance(value, str) for value in self.values)
        return LabelColumn(
            self.expand_to_rows(codes, -1), tuple(levels), False, "either" if has_text else "value"
        )
