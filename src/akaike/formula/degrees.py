"""Expand each `poly(x, d)` of a search's formula into one term per degree from 1 to d.

Term `poly(x, j)` requires `poly(x, j - 1)`, and adds only the column of degree j to it. A model's
label shows only its highest degrees, and spans the same columns.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import prod

from akaike.formula.bases import OrthonormalPolynomials
from akaike.formula.coding import split_power
from akaike.formula.evaluate import parse_call_options, parse_integer_option
from akaike.formula.formula import Formula, Term
from akaike.formula.syntax import Node
from akaike.formula.terms import MAX_TERMS
from akaike.runtime.errors import InputError
lazy from akaike.formula.evaluate import FittedState

#: Identifies a term by its part and its factors, independent of their order and notation.
_TermKey = tuple[str, frozenset[object]]


def get_degree(call: Node) -> int:
    return parse_integer_option(call, "degree", 1, 1)


def replace_degree(call: Node, degree: int) -> Node:
    """Return the `poly` call with a new `degree`, equal to the node that its text parses to."""
    if degree == get_degree(call):
        return call
    old_node = parse_call_options(call)["degree"]
    new_node = Node("number", float(degree), text=str(degree))
    children = tuple(new_node if child is old_node else child for child in call.children)
    keywords = tuple((name, new_node if node is old_node else node) for name, node in call.options)
    arguments = [
        *(child.text for child in children),
        *(f"{key}={node.text}" for key, node in keywords),
    ]
    return replace(call, children=children, options=keywords, text=f"poly({', '.join(arguments)})")


def _get_factor_key(factor: Node) -> object:
    if not factor.is_call("poly"):
        return split_power(factor)
    return get_degree(factor), parse_integer_option(factor, "raw", 0, 0), factor.children[0]


def _get_term_key(part: str, term: Term) -> _TermKey:
    return part, frozenset(map(_get_factor_key, term))


def _list_degrees(term: Term) -> list[list[Node]]:
    """Return each factor's alternatives. A product of two bases of one variable is kept as is."""
    degrees = {factor: get_degree(factor) for factor in term if factor.is_call("poly")}
    argument_counts = Counter(call.children[0] for call in degrees)
    degrees = {call: d for call, d in degrees.items() if argument_counts[call.children[0]] == 1}
    _check_term_count(prod(degrees.values()))
    return [
        [replace_degree(factor, degree + 1) for degree in range(degrees[factor])]
        if factor in degrees
        else [factor]
        for factor in term
    ]


def _check_term_count(term_count: int) -> None:
    if term_count > MAX_TERMS:
        raise InputError(
            f"With one term per degree of poly(), the formula has over {MAX_TERMS:,} terms, which "
            "is the limit. Lower the degrees or the order of interaction."
        )


def _generate_linear_forms(term: Term) -> Iterator[Term]:
    """Yield `term` with one or more of its `poly(x, 1)` factors replaced by `x`."""
    alternatives = [
        [factor, factor.children[0]]
        if factor.is_call("poly") and get_degree(factor) == 1
        else [factor]
        for factor in term
    ]
    return (form for form in product(*alternatives) if form != term)


def _generate_predecessors(term: Term) -> Iterator[Term]:
    """Yield `term` with the degree of one factor lowered by 1."""
    for index, factor in enumerate(term):
        if factor.is_call("poly") and (degree := get_degree(factor)) > 1:
            yield (*term[:index], replace_degree(factor, degree - 1), *term[index + 1 :])


def expand_degrees(formula: Formula) -> Formula:
    """Return `formula` with each lower degree as a term, omitting `poly(x, 1)` if it has `x`."""
    if not any(factor.is_call("poly") for term in formula.terms for factor in term):
        return formula
    terms: dict[object, tuple[str, Term]] = {}
    source_terms = [
        (formula.get_part_name(index), term) for index, term in enumerate(formula.terms)
    ]
    source_by_key = {_get_term_key(*entry): entry for entry in source_terms}
    for part, source_term in source_terms:
        if not any(factor.is_call("poly") for factor in source_term):
            terms[part, source_term] = part, source_term
            continue
        for term in product(*_list_degrees(source_term)):
            key = _get_term_key(part, term)
            terms.setdefault(key, source_by_key.get(key, (part, term)))
        _check_term_count(len(terms))
    keys = {_get_term_key(*entry) for entry in terms.values()}
    entries = [
        (part, term)
        for part, term in terms.values()
        if keys.isdisjoint(_get_term_key(part, form) for form in _generate_linear_forms(term))
    ]
    expanded = replace(
        formula,
        terms=tuple(term for _, term in entries),
        term_parts=tuple(part for part, _ in entries) if formula.term_parts else (),
    )
    labels = dict(zip((_get_term_key(*entry) for entry in entries), expanded.labels, strict=True))
    lower_degrees = {}
    for (part, term), label in zip(entries, expanded.labels, strict=True):
        lower_keys = (_get_term_key(part, lower) for lower in _generate_predecessors(term))
        if lower_labels := tuple(labels[key] for key in lower_keys if key in labels):
            lower_degrees[label] = lower_labels
    return replace(expanded, lower_degrees=lower_degrees)


def add_lower_degree_bases(fitted_state: FittedState) -> None:
    """Add each lower degree of the polynomials in `fitted_state`, by truncating the recurrence."""
    for call, basis in list(fitted_state.items()):
        if isinstance(basis, OrthonormalPolynomials):
            for degree in range(1, len(basis.recurrence)):
                truncated = replace(basis, recurrence=basis.recurrence[:degree])
                fitted_state[replace_degree(call, degree)] = truncated


def find_lowest_degree(formula: Formula, term: int) -> int:
    """Return the index of the lowest degree if `term` is a highest degree, otherwise `term`."""
    label = formula.labels[term]
    if label in formula.omit_lower_degrees(formula.labels):
        while label in formula.lower_degrees:
            label = formula.lower_degrees[label][0]
    return formula.labels.index(label)
