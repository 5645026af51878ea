"""Fit `scale()` and `poly()` exactly from all partitions.

Both depend on a variable only through its low-order moments. A Gauss quadrature rule of m points
matches the moments up to order 2m - 1, so a few weighted points represent a partition.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from akaike.formula.evaluate import (
    SPLINES,
    Evaluator,
    parse_call_options,
    parse_integer_option,
)
from akaike.formula.formula import Formula
from akaike.formula.syntax import Node
from akaike.numerics.approximation import compute_gauss_rule
from akaike.partitioned.passes import tabulate_values
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError

# A Gauss rule loses precision when it has nearly as many points as there are distinct values.
_MIN_EXCESS_POINTS = 200


def _iter_stateful_calls(node: Node) -> Iterator[Node]:
    if node.is_call(*SPLINES):
        raise InputError(
            f"{node.text} needs all rows in memory to compute its knots, but the data are a Dask "
            "frame. Use poly(), or compute the spline's columns beforehand."
        )
    if node.is_call("scale") or (
        node.is_call("poly") and not parse_integer_option(node, "raw", 0, 0)
    ):
        parse_call_options(node)
        yield node
    for child in node.children:
        yield from _iter_stateful_calls(child)


def find_pending_calls(formulas: Sequence[Formula], fitted_state: Collection[Node]) -> list[Node]:
    """Return the calls that are not in `fitted_state` but whose arguments can be evaluated."""
    roots = [n for f in formulas for nodes in (*f.terms, f.offsets, [f.response]) for n in nodes]
    calls = dict.fromkeys(
        call for root in roots for call in _iter_stateful_calls(root) if call not in fitted_state
    )
    return [
        call
        for call in calls
        if not any(c in calls for c in _iter_stateful_calls(call.children[0]))
    ]


def compress_points(call: Node, x: Floats, counts: Floats) -> Floats:
    """Return a few points and their weights (two rows) that give `call` the same fit as `x`."""
    point_count = 1 + (parse_integer_option(call, "degree", 1, 1) if call.is_call("poly") else 1)
    points = tabulate_values(x, counts)
    if points.shape[1] <= point_count + _MIN_EXCESS_POINTS:
        return points
    centre = np.average(points[0], weights=points[1])
    nodes, weights = compute_gauss_rule(points[0] - centre, points[1], point_count)
    return np.array([nodes + centre, counts.sum() * weights])


class _QuadratureEvaluator(Evaluator):
    """An evaluator for which every expression has the values `x`."""

    x: Floats

    def evaluate_finite(self, node: Node) -> Floats:
        return self.x


def fit_basis(call: Node, points: Floats, template: Evaluator) -> object:
    evaluator = _QuadratureEvaluator(template.table, template.rows, points[1], {})
    evaluator.x = points[0]
    (evaluator.evaluate_basis if call.is_call("poly") else evaluator.get_standardisation)(call)
    return evaluator.fitted_state[call]
