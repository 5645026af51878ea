"""The user-facing exception, parameter validators and message formatting helpers."""

import difflib
from collections.abc import Collection, Iterable
from math import inf
from numbers import Integral, Real

#: The maximum value that `check_integer` accepts, by parameter name.
MAX_COUNTS = {
    "imputations": 1_000,
    "repeats": 1_000,
    "bootstrap": 100_000,
    "reps": 10_000_000,
    "n": 100_000_000,
}


class InputError(ValueError):
    """Invalid input. The message states the problem, its location and the remedy."""

    __module__ = "akaike"


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `choices` to `word`, or "" if none."""
    by_casefold = {name.casefold(): name for name in choices}
    matches = difflib.get_close_matches(word.casefold(), by_casefold, n=1)
    return f" Did you mean {by_casefold[matches[0]]!r}?" if matches else ""


def format_list(values: Iterable[object], max_items: int = 8) -> str:
    """Join `values` with commas and "and", truncated after `max_items`."""
    items = [str(value) for value in values]
    if len(items) > max_items:
        items = [*items[:max_items], f"{len(items) - max_items:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_count(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def add_notes(notes: list[str], *sentences: str) -> None:
    """Append the `sentences` that are not already in `notes`."""
    notes += [sentence for sentence in dict.fromkeys(sentences) if sentence not in notes]


def check_choice(option: str, value: object, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise InputError(
        f"Unknown {option} {value!r}.{format_suggestion(str(value), choices)} "
        f"Choose from: {', '.join(choices)}."
    )


def check_limit(parameter: str, value: float, limit: float) -> None:
    if value > limit:
        raise InputError(f"{parameter} is {value:,}, and the limit is {limit:,}.")


def check_integer(option: str, value: object, minimum: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{option} must be a whole number of at least {minimum}, not {value!r}.")
    check_limit(option, int(value), MAX_COUNTS.get(option, inf))
    return int(value)


def check_non_negative(option: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= 0:
        raise InputError(f"{option} must be a number of at least 0, not {value!r}.")
    return float(value)


def check_probability(option: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{option} must be between 0 and 1, not {value!r}.")
    return float(value)


class UnavailableError(Exception):
    """The model cannot supply a requested quantity. The message is a clause giving the reason."""
