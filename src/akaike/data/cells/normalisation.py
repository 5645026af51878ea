"""Normalise insignificant differences in text, and recognise missing value markers."""

import re
import unicodedata
from itertools import product

_SPREADSHEET_ERRORS = (
    "#N/A #DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL! #SPILL! #CALC! #ERROR! #GETTING_DATA "
    "#NV #WERT! #BEZUG! #ZAHL! #VALEUR! #NOM? #NOMBRE! #N/D #¡DIV/0! #¡VALOR! #VALOR! "
    "Err:502 Err:503"
)
_CASE_VARIANTS = [
    "".join(letters)
    for word in ("na", "n/a", "nan", "null")
    for letters in product(*zip(word, word.upper(), strict=True))
]
MISSING_MARKERS = sorted({"", ".", "-nan", "<NA>", *_CASE_VARIANTS, *_SPREADSHEET_ERRORS.split()})
_FOLDED_MARKERS = frozenset(mark.casefold() for mark in MISSING_MARKERS)
_MAX_MARKER_LENGTH = max(map(len, MISSING_MARKERS))

#: The placeholder for a workbook formula that has no stored value.
UNCALCULATED = "#UNCALCULATED!"

_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")
_SPECIAL_SPACE = re.compile("[\u00a0\u2007\u2009\u202f]")
_WIDTH_VARIANTS = re.compile("[\u00a0\u2007\u2009\u202f\u3000\uff00-\uffef]+")


def clean_text(text: str) -> str:
    """Strip `text`, remove invisible characters, normalise spaces and apply NFC."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", _SPECIAL_SPACE.sub(" ", _INVISIBLE.sub("", text))).strip()


def normalise_width(text: str) -> str:
    """Normalise character widths. Applying NFKC to all of `text` would turn 10² into 102."""
    if text.isascii():
        return text
    normalised = _WIDTH_VARIANTS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return normalised.replace("\u2212", "-")


def fold_text(text: str) -> str:
    """Return a comparison key for `text` that ignores case, width and spacing."""
    return " ".join(normalise_width(clean_text(text)).casefold().split())


def is_missing_marker(text: str) -> bool:
    """Return whether the cleaned `text` of a file represents a missing value."""
    return len(text) <= _MAX_MARKER_LENGTH and normalise_width(text).casefold() in _FOLDED_MARKERS


def format_cell(value: object, max_length: int = 60) -> str:
    """Return `value` quoted for a message, truncated to `max_length` characters."""
    text = str(value)
    return repr(text if len(text) <= max_length else text[:max_length] + "...")
