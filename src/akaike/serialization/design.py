"""Encode and decode design columns and their data-dependent state.

A file defines every column explicitly, so it does not depend on how a release codes a formula.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np

from akaike.formula import bases
from akaike.formula.coding import DesignVariable
from akaike.formula.design import Design, DesignLayout
from akaike.formula.evaluate import FittedState, build_linear_first_node
from akaike.formula.formula import Formula
from akaike.formula.layouts import PartLayouts
from akaike.formula.syntax import Node, parse_expression
from akaike.serialization.document import Record, to_floats

#: A variable with its centre, scale and power.
_Factor = tuple[DesignVariable, float, float, int]


def _encode_expression(node: Node) -> Record:
    return {"expression": node.text, **({"line_first": True} if node.kind == "line first" else {})}


def decode_expression(record: Record, resolve: Callable[[str], str]) -> Node:
    node = parse_expression(record["expression"], resolve)
    return build_linear_first_node(node) if record.get("line_first") else node


def _encode_basis(basis: bases.Basis) -> Record:
    match basis:
        case bases.OrthonormalPolynomials(centre, constant, recurrence):
            return {
                "kind": "poly",
                "centre": centre,
                "constant": constant,
                "recurrence": recurrence,
            }
        case bases.BSplines(boundary_knots, inner_knots, degree, natural):
            kind = "ns" if natural else "bs"
            return {
                "kind": kind,
                "boundary_knots": boundary_knots,
                "knots": inner_knots,
                "degree": degree,
            }
        case bases.NaturalSplines(knots, means):
            return {"kind": "cr", "knots": knots, "means": np.ravel(means)}
    assert isinstance(basis, bases.LinearFirstBasis)
    spline, line = _encode_basis(basis.spline), _encode_basis(basis.linear_basis)
    trend = {"means": basis.means.ravel(), "slopes": basis.slopes}
    return {"kind": "detrended", "spline": spline, "line": line, **trend}


def _decode_polynomials(record: Record) -> bases.OrthonormalPolynomials:
    return bases.OrthonormalPolynomials(record["centre"], record["constant"], record["recurrence"])


def _decode_basis(record: Record) -> bases.Basis:
    kind = record["kind"]
    if kind == "poly":
        return _decode_polynomials(record)
    if kind in ("bs", "ns"):
        knots = to_floats(record["boundary_knots"]), to_floats(record["knots"])
        return bases.BSplines(*knots, record["degree"], kind == "ns")
    means = to_floats(record["means"])[:, None]
    if kind == "cr":
        return bases.NaturalSplines(to_floats(record["knots"]), means)
    parts = _decode_basis(record["spline"]), _decode_polynomials(record["line"])
    return bases.LinearFirstBasis(*parts, means, to_floats(record["slopes"]))


def _walk_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from _walk_nodes(node.children)


def encode_fitted_state(nodes: Iterable[Node], fitted_state: FittedState) -> Iterator[Record]:
    """Yield records of the data-dependent state of `nodes` and their descendants only."""
    for node in dict.fromkeys(_walk_nodes(nodes)):
        if node.kind == "name" and fitted_state.get(("dates", node.value)):
            yield {"column": node.value, "dates": True}
        if node.kind == "name" and ("order", node.value) in fitted_state:
            yield {"column": node.value, "order": fitted_state["order", node.value]}
        if (state := fitted_state.get(node)) is None:
            continue
        if node.is_call("scale"):
            yield _encode_expression(node) | {"mean": state[0], "sd": state[1]}
        elif isinstance(state, tuple):
            yield _encode_expression(node) | {"levels": state}
        else:
            yield _encode_expression(node) | {"basis": _encode_basis(state)}


def decode_fitted_state(record: Record, node: Node | None) -> tuple[Hashable, object]:
    """Return the key and value of `record`, as an `Evaluator` stores them."""
    if "dates" in record:
        return ("dates", record["column"]), True
    if "order" in record:
        return ("order", record["column"]), tuple(record["order"])
    if "levels" in record:
        return node, tuple(record["levels"])
    if "basis" in record:
        return node, _decode_basis(record["basis"])
    return node, (record["mean"], record["sd"])


def encode_columns(layout: DesignLayout) -> Iterator[Record]:
    for name, monomial, centred in zip(
        layout.names, layout.monomials, layout.centred_variables, strict=True
    ):
        product = []
        for variable_index, power in monomial:
            node, kind, position = layout.variables[variable_index]
            if kind == "level":
                factor_fields = {"level": layout.fitted_state[node][position]}
            elif kind == "basis":
                factor_fields = {"function": position}
            else:
                factor_fields = {
                    "centre": layout.centre[variable_index] if variable_index in centred else 0,
                    "scale": layout.scale[variable_index],
                }
            power_field = {"power": power} if power > 1 else {}
            product.append(_encode_expression(node) | factor_fields | power_field)
        yield {"name": name, "product": product}


def decode_factor(record: Record, node: Node, fitted_state: FittedState) -> _Factor:
    variable = DesignVariable(node, "number")
    if "level" in record:
        variable = DesignVariable(node, "level", fitted_state[node].index(record["level"]))
    elif "function" in record:
        variable = DesignVariable(node, "basis", record["function"])
    return variable, record.get("centre", 0.0), record.get("scale", 1.0), record.get("power", 1)


class SavedLayout(DesignLayout):
    """A layout with explicit columns, which belong to no removable term."""

    def __init__(
        self,
        formula: Formula,
        columns: Sequence[tuple[str, list[_Factor]]],
        fitted_state: FittedState,
    ) -> None:
        self.formula = formula
        self.fitted_state = fitted_state
        self.names = [name for name, _ in columns]
        self.required_terms, self.is_regular, self.starts = [], True, np.array([len(columns)])
        self.tolerance, variable_indices = 0.0, dict[tuple[DesignVariable, float, float], int]()
        self.monomials = [
            tuple(
                (variable_indices.setdefault(factor[:3], len(variable_indices)), factor[3])
                for factor in product
            )
            for _, product in columns
        ]
        self.centred_variables = [[v for v, _ in monomial] for monomial in self.monomials]
        self.variables = [variable for variable, _, _ in variable_indices]
        self.centre = [factor[1] for factor in variable_indices]
        self.scale = [factor[2] for factor in variable_indices]

    def build_empty_design(self) -> Design:
        return Design(self, np.empty((len(self), 0)), None)


class SavedLayouts(PartLayouts):
    def __init__(self, formula: Formula, parts: dict[str, DesignLayout]) -> None:
        self.formula, self.parts, self.separable = formula, parts, False
        self.first_term, self.required_terms = dict.fromkeys(parts, 0), []
