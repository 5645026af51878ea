"""Expand a syntax tree into a list of terms by Wilkinson's algebra."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from math import comb
from typing import NoReturn

from akaike.data.cells.identifiers import is_identifier_name
from akaike.data.table import Table
from akaike.formula.formula import PART_NAMES, Formula, RandomTerm, Term
from akaike.formula.syntax import Node, parse_expression, parse_sides, quote_name
from akaike.runtime.errors import InputError, format_list, format_suggestion

MAX_TERMS = 10_000
# Crossing this many pairs of terms takes a second, and more pairs mostly yield duplicates.
_MAX_PAIRS = 1_000_000

_RESPONSE_CALLS = ("cbind", "Surv", "Interval")
_NON_TERM_CALLS = ("offset", "strata", "cluster", *PART_NAMES, *_RESPONSE_CALLS)

_TermSet = dict[frozenset[Node], Term]


def _raise_too_many_terms() -> NoReturn:
    raise InputError(
        f"The formula expands to over {MAX_TERMS:,} terms, which is the limit. "
        "Use fewer columns or a lower order of interaction."
    )


def _cross_terms(left: _TermSet, right: _TermSet) -> _TermSet:
    if len(left) * len(right) > _MAX_PAIRS:
        _raise_too_many_terms()
    product: _TermSet = {}
    for a_key, a in left.items():
        for b_key, b in right.items():
            if (key := a_key | b_key) not in product:
                product[key] = (*a, *(factor for factor in b if factor not in a_key))
        if len(product) > MAX_TERMS:
            _raise_too_many_terms()
    return product


def _add_terms(terms: _TermSet, new_terms: _TermSet) -> None:
    for key, term in new_terms.items():
        terms.setdefault(key, term)
    if len(terms) > MAX_TERMS:
        _raise_too_many_terms()


class _TermExpander:
    """Expands a right-hand side, collecting the intercept and special terms separately."""

    def __init__(self, get_dot_columns: Callable[[], list[str]]) -> None:
        self.get_dot_columns = get_dot_columns
        self.intercept = True
        self.offsets: dict[Node, None] = {}
        #: The unexpanded nodes of parts, strata and random terms.
        self.special_nodes: list[Node] = []

    def expand(self, node: Node, is_added: bool = True) -> _TermSet:
        if node.kind == "number" and node.value in (0, 1):
            self.intercept = (node.value == 1) == is_added
            return {}
        if node.is_call("offset") and is_added:
            self.offsets[node] = None
            return {}
        if (node.is_random or node.is_call(*PART_NAMES, "strata", "cluster")) and is_added:
            self.special_nodes.append(node)
            return {}
        if node.kind == "negate":
            self.expand(node.children[0], not is_added)
            return {}
        if node.kind == "chain" and node.operators[0] in "+-":
            return self.expand_sum(node, is_added)
        return self.expand_operand(node)

    def expand_sum(self, node: Node, is_added: bool) -> _TermSet:
        terms: _TermSet = {}
        for operator, child in zip(("+", *node.operators), node.children, strict=True):
            if operator == "+":
                _add_terms(terms, self.expand(child, is_added))
            else:
                for key in self.expand(child, not is_added):
                    terms.pop(key, None)
        return terms

    def expand_operand(self, node: Node) -> _TermSet:
        if node.kind == "name" or (node.kind == "call" and not node.is_call(*_NON_TERM_CALLS)):
            return {frozenset([node]): (node,)}
        if node.kind == "dot":
            names = [Node("name", name, text=quote_name(name)) for name in self.get_dot_columns()]
            if len(names) > MAX_TERMS:
                _raise_too_many_terms()
            return {frozenset([name]): (name,) for name in names}
        if node.kind == "power":
            return self.expand_power(node)
        if node.kind == "chain" and node.operators[0] in "+-":
            return self.expand_sum(node, True)
        if node.kind == "chain" and node.operators[0] in "*/:":
            return self.expand_product(node)
        if node.is_random:
            raise InputError(f"{node.text[:60]} must be added on its own, to the mean.")
        role = "a response" if node.is_call(*_RESPONSE_CALLS) else "added on its own"
        hints = {
            "call": f"{node.value}() is {role}.",
            "text": "Put a column's name in back quotes.",
        }
        default_hint = "Put arithmetic inside I(), and a column's name in back quotes."
        hint = hints.get(node.kind, default_hint)
        raise InputError(f"{node.text[:60]} cannot be a term here. {hint}")

    def expand_product(self, node: Node) -> _TermSet:
        terms = self.expand_operand(node.children[0])
        for operator, child in zip(node.operators, node.children[1:], strict=True):
            right = self.expand_operand(child)
            if operator == ":":
                terms = _cross_terms(terms, right)
            elif operator == "*":
                crossed = _cross_terms(terms, right)
                _add_terms(terms, right)
                _add_terms(terms, crossed)
            else:
                outer = tuple(dict.fromkeys(factor for term in terms.values() for factor in term))
                _add_terms(terms, _cross_terms({frozenset(outer): outer}, right))
        return terms

    def expand_power(self, node: Node) -> _TermSet:
        base, exponent = node.children
        if base.kind in ("name", "call"):
            raise InputError(
                f"In a formula, {node.text} crosses {base.text} with itself and adds nothing. "
                f"For a power, write I({node.text})."
            )
        order = exponent.value
        if not isinstance(order, float) or order < 1 or not order.is_integer():
            raise InputError(
                f"The order of {node.text[:60]} must be a whole number of at least 1. "
                "For a power, use I()."
            )
        base_terms = self.expand_operand(base)
        order = int(min(order, len(base_terms)))
        main_effect_count = sum(len(key) == 1 for key in base_terms)
        if sum(comb(main_effect_count, i + 1) for i in range(min(order, 20))) > MAX_TERMS:
            _raise_too_many_terms()
        terms, new_terms = dict(base_terms), base_terms
        for _ in range(order - 1):
            new_terms = {
                key: term
                for key, term in _cross_terms(new_terms, base_terms).items()
                if key not in terms
            }
            _add_terms(terms, new_terms)
        return terms


def _find_reserved_columns(node: Node) -> set[str]:
    """Return the columns used by offsets, strata and groups."""
    if node.is_call("offset", "strata", "cluster") or node.is_random:
        return set((node.children[-1] if node.is_random else node).iter_columns())
    return {name for child in node.children for name in _find_reserved_columns(child)}


def _expand_simple_formula(
    response: Node, node: Node, get_dot_columns: Callable[[], list[str]], context: str
) -> Formula:
    """Expand a right-hand side that must contain no part, strata or random term."""
    expander = _TermExpander(get_dot_columns)
    terms = tuple(sorted(expander.expand(node).values(), key=len))
    if expander.special_nodes:
        special_node = expander.special_nodes[0]
        remedy = "Only the mean takes random effects." if special_node.is_random else "Move it out."
        raise InputError(f"{special_node.text} cannot be inside {context}. {remedy}")
    return Formula(response, terms, expander.intercept, tuple(expander.offsets))


def _parse_random_terms(response: Node, node: Node) -> list[RandomTerm]:
    effects = _expand_simple_formula(response, node.children[0], list, node.text)
    groups = _expand_simple_formula(response, node.children[-1], list, node.text).terms
    has_column_groups = all(
        n.kind == "name" or n.is_call("C", "factor") for group in groups for n in group
    )
    is_malformed = (
        len(node.children) > 2 or effects.offsets or not (effects.terms or effects.intercept)
    )
    if is_malformed or not (groups and has_column_groups and node.text.startswith("(")):
        raise InputError(
            f"{node.text[:60]} cannot be read as a random term. Write it in parentheses, with "
            "columns after the bar, as in (1 | site), (x | site) or (1 | region/site)."
        )
    correlated = node.operators[0] == "|" or not effects.terms
    return [RandomTerm(effects, group, correlated) for group in groups]


def _add_parts(
    mean: Formula, calls: Sequence[Node], get_dot_columns: Callable[[], list[str]]
) -> Formula:
    terms = list(mean.terms)
    term_parts = [""] * len(mean.terms)
    parts = {}
    for name in (name for name in PART_NAMES if any(call.value == name for call in calls)):
        part_calls = [call for call in calls if call.value == name]
        if any(len(call.children) != 1 or call.options for call in part_calls):
            raise InputError(f"{name}() takes terms joined by +, as in {name}(a + b) or {name}(1).")
        operands = (Node("number", 1.0), *(call.children[0] for call in part_calls))
        sum_node = Node("chain", ("+",) * len(part_calls), operands)
        part = _expand_simple_formula(mean.response, sum_node, get_dot_columns, f"{name}()")
        if not part.intercept:
            raise InputError(f"{name}() always has an intercept. Remove the 0 or the -1 from it.")
        terms += part.terms
        term_parts += [name] * len(part.terms)
        parts[name] = part.offsets
    if "zero" in parts and "hurdle" in parts:
        raise InputError(
            "A model has zero() or hurdle(), not both. To choose between them, give compare two "
            "candidates, as in compare(['y ~ x + zero(x)', 'y ~ x + hurdle(x)'], data, "
            "family='poisson'). Each may also be an ak.Model, or a ranking from select."
        )
    return replace(mean, terms=tuple(terms), term_parts=tuple(term_parts), parts=parts)


def parse_formula(text: str, table: Table, role_columns: Collection[str] = ()) -> Formula:
    """Parse the formula `text` against `table`. `.` excludes `role_columns`."""
    response, right = parse_sides(text, table.resolve_name)
    if not any(response.iter_columns()):
        raise InputError(f"The response {response.text} names no column. Put it in back quotes.")
    notes: list[str] = []

    def get_dot_columns() -> list[str]:
        reserved = {
            *response.iter_columns(),
            *_find_reserved_columns(right),
            *map(table.resolve_name, role_columns),
        }
        names = [name for name in table.names if name not in reserved]
        identifiers = [name for name in names if table.is_identifier(name)]
        if response.is_call("Surv") and len(response.children) == 3:  # A subject has several rows.
            identifiers = [
                name for name in names if name in identifiers or is_identifier_name(name)
            ]
        mostly_missing = [name for name in names if table.is_mostly_missing(name)]
        reasons = {
            "text, or a serial number, that differs in every row or subject is an identifier": [
                name for name in identifiers if name not in mostly_missing
            ],
            "more than half of the values are missing. Name a column to use it": mostly_missing,
        }
        notes[:] = [
            f"'.' leaves out {format_list(unnamed)}: {reason}."
            for reason, omitted in reasons.items()
            if (unnamed := [name for name in omitted if name not in right.iter_columns()])
        ]
        return [name for name in names if name not in identifiers and name not in mostly_missing]

    expander = _TermExpander(get_dot_columns)
    terms = tuple(sorted(expander.expand(right).values(), key=len))
    formula = Formula(response, terms, expander.intercept, tuple(expander.offsets))
    if special_nodes := expander.special_nodes:
        random = {
            t.key: t for n in special_nodes if n.is_random for t in _parse_random_terms(response, n)
        }
        strata = dict.fromkeys(
            child for n in special_nodes if n.is_call("strata") for child in n.children
        )
        cluster = dict.fromkeys(
            child for n in special_nodes if n.is_call("cluster") for child in n.children
        )
        if cluster and random:
            raise InputError(
                "A formula takes cluster() or random terms, not both: the errors of a mixed model "
                "already allow for its groups."
            )
        formula = replace(
            formula, random=tuple(random.values()), strata=tuple(strata), cluster=tuple(cluster)
        )
    if calls := [node for node in special_nodes if node.is_call(*PART_NAMES)]:
        formula = _add_parts(formula, calls, get_dot_columns)
    if response in formula.iter_nodes():
        raise InputError(f"{response.text} is both the response and a predictor. Remove one.")
    return replace(formula, notes=tuple(notes)) if notes else formula


def find_terms(formula: Formula, text: str, table: Table, option: str) -> list[int]:
    """Return the indices of the terms of `formula` that `text` specifies."""
    if text in formula.labels:
        return [formula.labels.index(text)]
    index_by_key = {
        (formula.get_part_name(i), frozenset(term)): i for i, term in enumerate(formula.terms)
    }
    node, part_name = parse_expression(text, table.resolve_name), ""
    if node.is_call(*PART_NAMES) and len(node.children) == 1:
        node, part_name = node.children[0], str(node.value)
    keys = [(part_name, key) for key in _TermExpander(list).expand(node)]
    if not keys or any(key not in index_by_key for key in keys):
        raise InputError(
            f"{option} names {text!r}, which is not a term of the formula."
            f"{format_suggestion(text, formula.labels)} "
            f"Its terms are {format_list(formula.labels)}."
        )
    return [index_by_key[key] for key in keys]
