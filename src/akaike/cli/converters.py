"""Conversion of command-line argument strings to values."""

import re
from argparse import ArgumentTypeError
from typing import NamedTuple

from akaike.runtime.errors import MAX_COUNTS

_FAMILY_PREFIX = re.compile(r"\s*([A-Za-z_]\w*)(?:\s+([A-Za-z_]\w*))?\s*:(.*~.*)", re.DOTALL)
# A name ends at a single = that precedes the ~, outside parentheses and backticks.
_NAME_PREFIX = re.compile(r"((?:[^=~`()]|\([^()]*\))*)(?<![<>!])=(?!=)(.*~.*)", re.DOTALL)
_SELECT_PREFIX = re.compile(r"([^=~]*=)?\s*select\s*:(.*~.*)", re.DOTALL)
_KEYWORD_ARGUMENT = re.compile(
    r"(?<= )(criterion|family|link|kind|event|censored|groups|missing)=['\"](\w+)['\"]"
)
_TOKEN = re.compile(r"`[^`]*`|.", re.DOTALL)


def parse_list(text: str) -> list[str]:
    """Split `text` at commas outside parentheses and backticks: `poly(x, 2)` is one item."""
    parts = [""]
    depth = 0
    for token in _TOKEN.findall(text):
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]


def parse_pair(text: str) -> tuple[str, str]:
    if len(parts := parse_list(text)) != 2:
        raise ArgumentTypeError(f"expected two terms with a comma between them, not {text!r}")
    return parts[0], parts[1]


def parse_int(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ArgumentTypeError(f"expected a whole number, not {text!r}") from None


def parse_positive_int(text: str) -> int:
    if (value := parse_int(text)) < 1:
        raise ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return value


def parse_count(parameter: str, text: str) -> int:
    """Parse a count used after the search, so that its maximum is checked beforehand."""
    if (value := parse_positive_int(text)) > MAX_COUNTS[parameter]:
        raise ArgumentTypeError(f"{parameter} is limited to {MAX_COUNTS[parameter]:,}, not {text}")
    return value


def parse_float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ArgumentTypeError(f"expected a number, not {text!r}") from None


def parse_probability(text: str) -> float:
    if not 0 < (value := parse_float(text)) < 1:
        raise ArgumentTypeError(f"expected a number between 0 and 1, not {text!r}")
    return value


def parse_floats(text: str) -> list[float]:
    return [parse_float(part) for part in text.split(",")]


def parse_probabilities(text: str) -> list[float]:
    return [parse_probability(part) for part in text.split(",")]


def parse_positive_int_or_all(text: str) -> int | None:
    return None if text.lower() in ("all", "none") else parse_positive_int(text)


def parse_int_or_name(text: str) -> int | str:
    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else text


def parse_sheet(text: str) -> int | str:
    """Parse 0 to 99 as a sheet index, and other text as a name, which is often a year."""
    return int(text) if re.fullmatch(r"[0-9]|[1-9][0-9]", text) else text


def parse_assignments(text: str) -> list[tuple[str, float]]:
    """Parse parameter assignments such as `mean=0,sd=1`."""
    parts = [part.partition("=") for part in text.split(",")]
    if not all(separator for _, separator, _ in parts):
        raise ArgumentTypeError(f"expected a parameter and its value, such as sd=1, not {text!r}")
    return [(name.strip(), parse_float(value)) for name, _, value in parts]


def parse_distribution_argument(text: str) -> str | list[float]:
    """Parse probabilities such as `0.2,0.8`, or return `text` as a distribution name."""
    try:
        return [float(part) for part in text.strip("[] ").split(",")]
    except ValueError:
        return text


class CandidateArgument(NamedTuple):
    name: str
    formula: str
    family: str | None
    link: str | None
    #: Whether the candidate represents a selection among the formula's sub-models.
    is_selection: bool = False


def _split_family_prefix(text: str) -> tuple[str, str | None, str | None]:
    """Split `binomial probit: y ~ x` into the remaining text, the family and the link.

    This is unambiguous because a response cannot contain a colon.
    """
    match = _FAMILY_PREFIX.fullmatch(text)
    if match is None:
        return text.strip(), None, None
    return match[3].strip(), match[1].lower(), match[2] and match[2].lower()


def parse_candidate(text: str) -> CandidateArgument:
    """Parse a model, or a selection such as `select: y ~ a + b`.

    A selection can have a name and a family, as in `search=select: gamma: y ~ a + b`.
    """
    if (match := _SELECT_PREFIX.fullmatch(text)) is None:
        return _parse_model(text)
    model = _parse_model(f"{match[1] or ''}{match[2]}")
    return model._replace(name=model.name if match[1] else text.strip(), is_selection=True)


def _parse_model(text: str) -> CandidateArgument:
    """Parse `y ~ x`, `full=y ~ x`, `full=gamma: y ~ x` or `gamma: full=y ~ x`."""
    remainder, family, link = _split_family_prefix(text)
    name_match = _NAME_PREFIX.fullmatch(remainder)
    if name_match is None:
        return CandidateArgument(text.strip(), remainder, family, link)
    if not (name := name_match[1].strip()):
        raise ArgumentTypeError(f"expected a name before the =, as in 'full=y ~ x', not {text!r}")
    if family is None:
        return CandidateArgument(name, *_split_family_prefix(name_match[2]))
    return CandidateArgument(name, name_match[2].strip(), family, link)


def parse_validation(text: str) -> dict[str, int | None]:
    """Parse the keyword arguments of `Ranking.validate`. An unspecified count is None."""
    method, _, count_text = text.partition("=")
    if method == "bootstrap":
        return {"bootstrap": parse_count("bootstrap", count_text) if count_text else None}
    if method in ("folds", "cv"):
        return {"cv": parse_positive_int(count_text)} if count_text else {}
    if text.isdecimal():
        return {"cv": parse_positive_int(text)}
    raise ArgumentTypeError(f"expected folds, a number, bootstrap or bootstrap=N, not {text!r}")


def convert_keywords_to_flags(message: str) -> str:
    """Rewrite the Python keyword arguments in `message` as command-line flags.

    For example, `criterion='qaicc'` becomes `--criterion qaicc`.
    """
    message = message.replace("with time= or quantile=", "with --survival T or --quantile P")
    message = message.replace("Give time= ", "Give --survival T ")
    message = message.replace("exact_baseline=True", "--exact-baseline")
    return _KEYWORD_ARGUMENT.sub(r"--\1 \2", message).replace("top=None", "--top all")
