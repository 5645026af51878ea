"""Parse coefficient names into keys that are independent of formula or library syntax."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from akaike.formula.formula import PART_NAMES
from akaike.formula.syntax import parse_expression, quote_name
from akaike.runtime.errors import InputError

_TOKEN_PATTERN = re.compile(r"""`(?:[^`]|``)*`|'[^']*'|"[^"]*"|.""", re.DOTALL)
# A label can contain any character, so it extends to the first bracket that ends a factor.
_LEVEL_PATTERN = re.compile(r"\[(.*?)\](?=:|$)", re.DOTALL)
# The variable that represents the response level of a multinomial coefficient.
_RESPONSE_VARIABLE = ("response",)


class ColumnFactor(NamedTuple):
    """One factor of a design column."""

    #: The same for `g` and `C(g)`, and for `poly(x, 2)` and `poly(x, 3)`.
    variable: object
    #: The bracketed text: `T.b` for a contrast, `b` for an indicator, `2` in a basis.
    level: str
    #: `poly` or `spline` for a column of such a basis, and otherwise empty.
    basis: str


#: A product of factors. The intercept has none.
CoefficientKey = frozenset[ColumnFactor]


class TermColumns(NamedTuple):
    label: str
    columns: frozenset[CoefficientKey]


def _split_factors(name: str) -> Iterator[tuple[str, str]]:
    """Yield the expression text and the level of each factor in `name`."""
    start = depth = 0
    for token in _TOKEN_PATTERN.finditer(name):
        if (position := token.start()) < start:
            continue
        depth += (token[0] == "(") - (token[0] == ")")
        if not depth and (level := _LEVEL_PATTERN.match(name, position)):
            yield name[start:position], level[1]
            start = level.end() + 1
        elif not depth and token[0] == ":":
            yield name[start:position], ""
            start = position + 1
    if start < len(name):
        yield name[start:], ""


@lru_cache(maxsize=4096)
def _parse_variable(text: str) -> tuple[object, str]:
    try:
        node = parse_expression(text, str)
    except InputError:  # Python syntax, from statsmodels.
        factor_match = re.match(r"C\((\w+),", text)
        return _parse_variable(factor_match[1]) if factor_match else (text, "")
    if node.is_call("C", "factor", "I") and node.children:
        return node.children[0], ""
    if node.is_call("poly") and node.children:
        return (node.children[0], dict(node.options).get("raw")), "poly"
    return node, "spline" * node.is_call("bs", "cr", "ns")


def _quote_predictors(names: Sequence[str], predictors: Sequence[str]) -> Sequence[str]:
    """Quote `predictors` in `names`, so that a column `N:P` is not read as an interaction."""
    needs_quoting = sorted(
        (predictor for predictor in predictors if quote_name(predictor) != predictor),
        key=len,
        reverse=True,
    )
    if not needs_quoting:
        return names
    pattern = re.compile(rf"(?<![^:])(?:{'|'.join(map(re.escape, needs_quoting))})(?![^:\[])")
    return [pattern.sub(lambda match: quote_name(match[0]), name) for name in names]


def _parse_name(name: str) -> CoefficientKey:
    factors = [] if name == "Intercept" else _split_factors(name)
    variables = ((_parse_variable(text), level) for text, level in factors)
    # statsmodels appends the level `T.True` to the coefficient of a comparison.
    return frozenset(
        ColumnFactor(variable, level * (level != "T.True"), basis)
        for (variable, basis), level in variables
    )


def _split_prefixes(names: Sequence[str], predictors: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Split each of `names` into its prefix and its inner name.

    `zero(x)` is `x` in a formula part, and `b(x)` is `x` for response level `b`. Prefixes are
    recognised by their intercepts.
    """
    suffix = "(Intercept)"
    known_prefixes = [name.removesuffix(suffix) for name in names if name.endswith(suffix)]
    known_prefixes.sort(key=len, reverse=True)
    prefixes = [
        next((candidate for candidate in known_prefixes if name.startswith(f"{candidate}(")), "")
        for name in names
    ]
    inner_names = [
        name[len(prefix) + 1 : -1] if prefix else name
        for prefix, name in zip(prefixes, names, strict=True)
    ]
    return zip(prefixes, _quote_predictors(inner_names, predictors), strict=True)


def _parse_prefixed_name(prefix: str, name: str) -> CoefficientKey:
    key = _parse_name(name)
    if prefix in PART_NAMES:
        prefixed_factors = (factor._replace(variable=(prefix, factor.variable)) for factor in key)
        return frozenset([ColumnFactor((prefix,), "", ""), *prefixed_factors])
    return key | {ColumnFactor(_RESPONSE_VARIABLE, f"T.{prefix}", "")} if prefix else key


def parse_coefficient_keys(names: Sequence[str], predictors: Sequence[str]) -> list[CoefficientKey]:
    return [_parse_prefixed_name(*pair) for pair in _split_prefixes(names, predictors)]


def group_by_term(
    names: Sequence[str], predictors: Sequence[str]
) -> dict[frozenset[object], TermColumns]:
    """Group design columns by their variables. The intercept's key is the empty set."""
    groups: dict[frozenset[object], tuple[str, list[CoefficientKey]]] = {}
    for prefix, name in _split_prefixes(names, predictors):
        coefficient_key = _parse_prefixed_name(prefix, name)
        term_key = frozenset(factor.variable for factor in coefficient_key) - {_RESPONSE_VARIABLE}
        label = ":".join(text for text, _ in _split_factors(name))
        label = f"{prefix}({label})" if prefix in PART_NAMES else label
        groups.setdefault(term_key, (label, []))[1].append(coefficient_key)
    return {
        term_key: TermColumns(label, frozenset(columns))
        for term_key, (label, columns) in groups.items()
    }
