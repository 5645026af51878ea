"""User options that describe the format of a data file."""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

from akaike.data.cells.normalisation import clean_text, normalise_width
from akaike.data.cells.numerals import GROUPING_MARKS, OTHER_MARK
from akaike.runtime.errors import InputError

# Tabs and spaces are awkward to type on a command line.
_SEPARATOR_ALIASES = {"tab": "\t", "\\t": "\t", "space": " ", "\\s+": " "}


@dataclass(frozen=True)
class ReadOptions:
    """Validated read options. `thousands` is not stored, as it only determines `decimal`."""

    encoding: str
    sheet: str | int | None
    sep: str | None
    decimal: str | None
    dayfirst: bool | None
    #: Additional missing value codes.
    na: tuple[str, ...] = ()
    #: Whether the rows are for prediction, so that their positions must be preserved.
    for_prediction: bool = False
    #: The decimal mark of the fitted data, used if none can be inferred from the file.
    fitted_decimal: str | None = None

    @classmethod
    def from_arguments(
        cls,
        encoding: str = "utf-8",
        sheet: str | int | None = None,
        sep: str | None = None,
        decimal: str | None = None,
        thousands: str | None = None,
        dayfirst: bool | None = None,
        na: object = (),
    ) -> Self:
        if not (sheet is None or isinstance(sheet, str | Integral)):
            raise InputError(f"sheet must be a name, or a position from 0, not {sheet!r}.")
        if dayfirst not in (None, True, False):
            raise InputError(f"dayfirst must be True, False or None, not {dayfirst!r}.")
        decimal_mark = _resolve_decimal(decimal, thousands)
        return cls(
            _check_encoding(encoding),
            sheet,
            _check_separator(sep),
            decimal_mark,
            dayfirst,
            _check_missing_codes(na),
        )

    def get_notation(self, detected_decimal: str | None) -> dict[str, Any]:
        """Return the value format of a file with `detected_decimal`, as options for later files."""
        notation = {
            "decimal": self.decimal,
            "dayfirst": self.dayfirst,
            "na": list(self.na) or None,
            "fitted_decimal": detected_decimal,
        }
        return {option: value for option, value in notation.items() if value is not None}


def _check_missing_codes(na: object) -> tuple[str, ...]:
    codes = list(na) if isinstance(na, Iterable) and not isinstance(na, str | dict) else [na]
    if not all(isinstance(code, str | Real) for code in codes):
        raise InputError(f"na must list numbers or text, such as [-999, '--'], not {na!r}.")
    return tuple(clean_text(str(code)) for code in codes)


def _check_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)  # Rejects non-text codecs, such as "zip".
        return codecs.lookup(encoding).name
    except LookupError, TypeError, ValueError:
        raise InputError(
            f"Unknown encoding {encoding!r}. Examples are utf-8, cp932, cp1252 and utf-16."
        ) from None


def _check_separator(sep: str | None) -> str | None:
    if sep is None:
        return None
    if isinstance(sep, str):
        sep = _SEPARATOR_ALIASES.get(sep, sep)
        if len(sep) == 1 and sep.isascii() and sep not in '"\r\n\0':
            return sep
    raise InputError(f"sep must be one ASCII character such as ';', or 'tab', not {sep!r}.")


def _resolve_decimal(decimal: str | None, thousands: str | None) -> str | None:
    if decimal not in (None, *OTHER_MARK):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    if thousands is None:
        return decimal
    if normalise_width(str(thousands)) not in (*OTHER_MARK, *GROUPING_MARKS):
        raise InputError(
            f"thousands must be a comma, a point, a space or an apostrophe, not {thousands!r}."
        )
    if thousands == decimal:
        raise InputError(f"decimal and thousands are both {decimal!r}. They must differ.")
    return decimal or OTHER_MARK.get(thousands)
