"""Parse dates from text, and convert dates to numbers of days."""

import functools
import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from akaike.data.cells.normalisation import normalise_width
from akaike.data.cells.numerals import CellValue
from akaike.runtime.arrays import Floats

Datetimes = NDArray[np.datetime64]
DateOrder = Literal["dmy", "mdy", "ymd"]

# English, German, French and Spanish. A month may be abbreviated to any unique prefix.
_MONTH_NAMES = (
    "january januar janvier enero",
    "february februar février febrero",
    "march märz mrz mars marzo",
    "april avril abril",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet julio",
    "august août agosto",
    "september septembre septiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember décembre diciembre",
)
_MONTHS = {
    name[:length]: str(month)
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"
}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_WEEKDAY_NAME = (
    r"(?:[月火水木金土日](?:曜日?)?|[월화수목금토일](?:요일)?"
    r"|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*)"
)
_WEEKDAY_AFTER = rf"(?: ?(?:\({_WEEKDAY_NAME}(?:[・･]?祝)?\)|{_WEEKDAY_NAME}))?"
# The year before the first year of each Japanese era.
_ERAS = {"明治": 1867, "大正": 1911, "昭和": 1925, "平成": 1988, "令和": 2018}
_ERA = rf"(?P<era>{'|'.join(_ERAS)}) ?(?P<y>\d\d?|元)"
_MONTH_NAME = r"(?P<name>[^\W\d_]{3,10})\.?"
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<y>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minutes>\d\d(?::\d\d(?:\.\d+)?)?) ?(?P<meridiem>[ap]m)?"
    r" ?(?:Z|UTC|GMT)?(?P<zone>[+-]\d\d(?::?\d\d)?)?)?"
)
_DATE_PATTERNS = [
    _WEEKDAY + date_pattern + _WEEKDAY_AFTER + _TIME
    for date_pattern in (
        r"(?P<y>[12]\d{3})(?P<mark>[-/.])(?P<m>\d\d?)(?P=mark)(?P<d>\d\d?)",
        r"(?P<a>\d\d?)(?P<mark>[-/])(?P<b>\d\d?)(?P=mark)(?P<y>[12]\d{3}|\d\d)",
        r"(?P<a>\d\d?)\. ?(?P<b>\d\d?)\. ?(?P<y>[12]\d{3})",
        r"(?P<a>\d\d)\.(?P<b>\d\d)\.(?P<y>\d\d)",  # 1.2.10 is more likely a version
        r"(?P<y>\d{4})[年년] ?(?P<m>\d\d?)[月월] ?(?P<d>\d\d?)[日일]",
        rf"{_ERA}[-/.年] ?(?P<m>\d\d?)[-/.月] ?(?P<d>\d\d?)日?",
        rf"{_DAY}[-/ ]?{_MONTH_NAME},?[-/ ]?{_YEAR}",
        rf"{_MONTH_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
        rf"(?P<y>\d{{4}})[-/ ]{_MONTH_NAME}[-/ ]{_DAY}",
    )
]
_ERA_INITIAL = re.compile(
    r"[RHSTM令平昭大明]\.? ?(?:\d\d?|元)[-/.年] ?(?:0?[1-9]|1[0-2])"
    r"[-/.月] ?(?:0?[1-9]|[12]\d|3[01])日?" + _WEEKDAY_AFTER + _TIME
)
_DIGIT = re.compile(r"\d")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.Z+-]*)?", re.A)


@functools.cache
def _compile_date_patterns() -> list[re.Pattern[str]]:
    """Compile the date patterns lazily, since that is slow and most tables need none."""
    return [re.compile(pattern, re.I) for pattern in _DATE_PATTERNS]


def _match_date_fields(value: CellValue) -> dict[str, Any] | None:
    if not isinstance(value, str):
        return None
    text = normalise_width(value)
    for pattern in _compile_date_patterns() if _DIGIT.search(text) else ():
        if match := pattern.fullmatch(text):
            fields = match.groupdict()
            if "name" not in fields:
                return fields
            if month := _MONTHS.get(fields["name"].lower()):
                return fields | {"m": month}
    return None


def is_date(value: CellValue) -> bool:
    """Return whether `value` has a date format, even if it is not a valid calendar date."""
    return _is_iso(value) or _match_date_fields(value) is not None


def has_era_initial(value: CellValue) -> bool:
    """Return whether `value` is like R6.3.1, which is not parsed as it may be a sample name."""
    return isinstance(value, str) and _ERA_INITIAL.fullmatch(normalise_width(value)) is not None


def _is_iso(value: CellValue) -> bool:
    return isinstance(value, str) and _ISO.fullmatch(value) is not None


def _to_iso(value: CellValue, order: DateOrder) -> str | None:
    fields = _match_date_fields(value)
    if fields is None:
        return None
    if "era" in fields:
        fields["y"] = str(_ERAS[fields["era"]] + int(fields["y"].replace("元", "1")))
    if "a" in fields:
        fields |= dict(zip(order, (fields["a"], fields["b"], fields["y"]), strict=True))
    year, month, day = (int(fields[part]) for part in "ymd")
    if len(fields["y"]) <= 2:
        year += 1900 if year >= 69 else 2000  # the POSIX rule
    date = f"{year:04}-{month:02}-{day:02}"
    if fields["hour"] is None:
        return date
    hour = int(fields["hour"])
    if fields["meridiem"]:
        hour = hour % 12 + 12 * (fields["meridiem"].lower() == "pm")
    return f"{date}T{hour:02}:{fields['minutes']}{fields['zone'] or ''}"


def _parse_iso(texts: Sequence[object]) -> Datetimes:
    index = pd.Index(np.array(texts, dtype=object))
    datetimes = pd.to_datetime(index, format="ISO8601", utc=True, errors="coerce")
    return pd.DatetimeIndex(datetimes).tz_localize(None).as_unit("us").to_numpy()


def parse_date_candidates(
    values: Sequence[CellValue], dayfirst: bool | None = None
) -> list[Datetimes]:
    """Return the distinct parses that accept the most `values`, with NaT for the others."""
    if all(map(_is_iso, values)):
        return [_parse_iso(values)]

    def parse_in_order(order: DateOrder) -> Datetimes:
        return _parse_iso([_to_iso(value, order) for value in values])

    if dayfirst is not None:
        return [parse_in_order("dmy" if dayfirst else "mdy")]
    candidates = [parse_in_order("dmy"), parse_in_order("mdy")]
    min_failures = min(np.isnat(datetimes).sum() for datetimes in candidates)
    best = [datetimes for datetimes in candidates if np.isnat(datetimes).sum() == min_failures]
    if min_failures > 0 or np.array_equal(candidates[0], candidates[1]):
        return best[:1]
    # 24/03/27 could start with the year. That parse is a candidate if its span is shorter.
    year_first = parse_in_order("ymd")
    if not np.isnat(year_first).any() and _compute_span(year_first) < _compute_span(best[0]):
        best.append(year_first)
    return best


def _compute_span(datetimes: Datetimes) -> float:
    return float(np.ptp(to_days(datetimes)))


def to_days(times: NDArray[Any]) -> Floats:
    """Convert dates to days since 1970, or durations to days, with NaN for NaT."""
    if times.dtype.kind == "M":
        times = times - np.datetime64(0, "D")
    result: Floats = times / np.timedelta64(1, "D")
    return result
