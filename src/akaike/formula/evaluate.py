"""Evaluate the expressions of a formula on rows of a table."""

from collections.abc import Callable
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from akaike.data.cells.dates import to_days
from akaike.data.cells.text import FactorisedCells
from akaike.data.columns import LabelColumn, NumericColumn
from akaike.data.label_matching import find_level_indices
from akaike.data.table import Table
from akaike.formula import bases, levels
from akaike.formula.syntax import Node
from akaike.runtime.arrays import ALL, Floats, RowIndexer
from akaike.runtime.errors import InputError, check_limit, format_list

MAX_COLUMNS = 10_000
MAX_DEGREE = 100
MAX_SPLINE_DF = 1_000

FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "logit": lambda p: np.log(p) - np.log1p(-p),
    "asin": np.arcsin,
    "abs": np.abs,
    "I": np.positive,
    "offset": np.positive,
}
OPERATORS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
SPLINES = ("bs", "ns", "cr")
# The options that follow a function's first argument, in order.
_CALL_OPTIONS = {
    "C": ("reference", "levels"),
    "factor": ("reference", "levels"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree"),
    "ns": ("df", "knots"),
    "cr": ("df", "knots", "constraints"),
}


def parse_call_options(call: Node) -> dict[str, Node]:
    """Return the options of `call` by name, validated against the function's signature."""
    accepted = _CALL_OPTIONS.get(str(call.value), ())
    arguments = dict(zip(accepted, call.children[1:], strict=False)) | dict(call.options)
    if (
        not call.children
        or len(arguments) != len(call.children) - 1 + len(call.options)
        or arguments.keys() - accepted
    ):
        signature = f"one column, then {format_list(accepted)}" if accepted else "one argument"
        raise InputError(f"{call.text} cannot be read: {call.value}() takes {signature}.")
    for name, node in arguments.items():
        if any(node.iter_columns()):
            raise InputError(f"In {call.text}, {name} must be a constant, not a column.")
    return arguments


def parse_integer_option(call: Node, name: str, default: int, minimum: int) -> int:
    node = parse_call_options(call).get(name)
    value = float(default) if node is None else node.value
    maximum = MAX_SPLINE_DF if name == "df" else MAX_DEGREE
    if not isinstance(value, float) or not value.is_integer() or not minimum <= value <= maximum:
        raise InputError(
            f"In {call.text}, {name} must be a whole number from {minimum} to {maximum:,}."
        )
    return int(value)


def is_comparison(node: Node) -> bool:
    """Return whether `node` is a comparison such as `I(x > 0)`, which is a factor."""
    return (
        node.is_call("I")
        and not parse_call_options(node)
        and (node.children[0].is_comparison or is_comparison(node.children[0]))
    )


def build_linear_first_node(spline: Node) -> Node:
    """Return a node for `spline` with a linear first column and nonlinear other columns."""
    return Node("line first", "", (spline,), text=spline.text)


#: What the calls of a formula estimated from the training rows, by call or by (kind, column).
FittedState = dict[Any, Any]


class Evaluator:
    """Evaluates expressions on `rows` of a table.

    With `counts`, these are training rows, and their levels, centres and knots are stored in
    `fitted_state`. Without `counts`, they are new rows, and `fitted_state` is applied.
    """

    def __init__(
        self, table: Table, rows: RowIndexer, counts: Floats | None, fitted_state: FittedState
    ) -> None:
        self.table = table
        self.rows = rows
        self.counts = counts
        self.fitted_state = fitted_state
        self.row_count = len(table) if isinstance(rows, slice) else len(rows)

    @cached_property
    def _training_rows(self) -> RowIndexer:
        """The rows with a nonzero count, from which `fitted_state` is estimated."""
        return ALL if self.counts is None or self.counts.all() else np.flatnonzero(self.counts)

    def format_row(self, row: int) -> str:
        return self.table.format_row(int(np.arange(len(self.table))[self.rows][row]))

    def is_categorical(self, node: Node) -> bool:
        if node.kind == "name":
            return isinstance(self.table.get_column(str(node.value)), LabelColumn)
        return node.is_call("C", "factor") or is_comparison(node)

    def evaluate(self, node: Node) -> Floats:
        """Return the values of `node`, which may be NaN or infinite."""
        if node.kind == "name":
            return self._get_numeric_column(str(node.value))
        with np.errstate(all="ignore"):
            return np.broadcast_to(self._evaluate_node(node), self.row_count)

    def evaluate_finite(self, node: Node) -> Floats:
        values = self.evaluate(node)
        if node.kind != "name" and not np.isfinite(values).all():
            row = int(np.argmin(np.isfinite(values)))
            names = (
                n
                for n in set(node.iter_columns())
                if isinstance(self.table.get_column(n), NumericColumn)
            )
            inputs = [f"{name} is {self._get_numeric_column(name)[row]:g}" for name in names]
            raise InputError(
                f"{node.text} is not a finite number in {self.format_row(row)}"
                f"{', where ' * bool(inputs)}{format_list(sorted(inputs))}. "
                "Change the expression, or remove such rows."
            )
        return values

    def _get_numeric_column(self, name: str) -> Floats:
        column = self.table.get_column(name)
        if isinstance(column, NumericColumn):
            self._check_date_type(name, column.is_date)
            return column.values[self.rows]
        if all(isinstance(level, bool | int | float | np.number) for level in column.levels):
            self._check_date_type(name, False)
            return np.array([*column.levels, np.nan], dtype=np.float64)[column.codes[self.rows]]
        raise InputError(
            f"Column {name!r} holds labels such as {column.levels[0]!r}, where numbers are needed."
        )

    def _check_date_type(self, name: str, is_date: bool) -> None:
        """Reject dates for fitted numbers or the reverse, since both are stored as floats."""
        if self.counts is not None:
            self.fitted_state["dates", name] = is_date
        elif self.fitted_state.get(("dates", name), is_date) != is_date:
            new_type, fitted_type = ("dates", "numbers") if is_date else ("numbers", "dates")
            example = "" if is_date else ", such as 2024-03-27"
            raise InputError(
                f"Column {name!r} holds {new_type} in the new rows, but {fitted_type} in the "
                f"fitted data. Write it as {fitted_type}{example}."
            )

    def _evaluate_node(self, node: Node) -> Any:
        if node.kind == "number":
            return np.float64(str(node.value))
        if node.kind == "name":
            return self._get_numeric_column(str(node.value))
        if node.kind == "negate":
            return -self._evaluate_node(node.children[0])
        if node.kind == "power":
            return self._evaluate_node(node.children[0]) ** self._evaluate_node(node.children[1])
        if node.is_comparison:
            return self._evaluate_comparison(node)
        if node.kind == "chain" and ":" not in node.operators:
            value = self._evaluate_node(node.children[0])
            for operator, child in zip(node.operators, node.children[1:], strict=True):
                value = OPERATORS[operator](value, self._evaluate_node(child))
            return value
        if node.is_call("scale"):
            mean, sd = self.get_standardisation(node)
            return (self._evaluate_node(node.children[0]) - mean) / sd
        if node.is_call(*FUNCTIONS):
            parse_call_options(node)
            return FUNCTIONS[str(node.value)](self._evaluate_node(node.children[0]))
        raise InputError(
            f"{node.text[:60]} cannot be used in arithmetic: it is not one number per row."
        )

    def _evaluate_comparison(self, chain: Node) -> Any:
        """Return 1 where every comparison in `chain` holds and 0 elsewhere, propagating NaN."""
        comparisons = []
        for operator, (left, right) in zip(chain.operators, pairwise(chain.children), strict=True):
            if right.kind == "text":
                a, b = self._encode_label_comparison(left, right, operator)
            elif left.kind == "text":
                b, a = self._encode_label_comparison(right, left, operator)
            else:
                a, b = self._evaluate_node(left), self._evaluate_node(right)
            is_missing = np.isnan(a) | np.isnan(b)
            comparisons.append(np.where(is_missing, np.nan, OPERATORS[operator](a, b)))
        return reduce(np.multiply, comparisons)

    def _encode_label_comparison(self, source: Node, label: Node, operator: str) -> tuple[Any, Any]:
        """Encode a column and a quoted label or date as numbers with the same ordering."""
        if source.kind != "name":
            raise InputError(f"{label.text} can be compared with a column, not with {source.text}.")
        name = str(source.value)
        target = (levels.parse_literal(label),)
        if isinstance(column := self.table.get_column(name), NumericColumn) and column.is_date:
            cells = FactorisedCells(np.zeros(1, np.intp), [str(label.value)])
            if (datetimes := cells.parse_dates()) is None:
                raise InputError(f"{name!r} holds dates, so write {label.text} like '2024-03-27'.")
            return self._get_numeric_column(name), to_days(datetimes)[0]
        row_labels = self.table.get_labels(name).take(self.rows)
        is_training = self.counts is not None
        # A numeric label may be absent, because these rows may be a single partition.
        must_exist = isinstance(column, LabelColumn) or isinstance(target[0], str)
        if is_training and must_exist and find_level_indices(target, row_labels.levels)[0] < 0:
            raise InputError(
                f"Column {name!r} has no label {label.text}. "
                f"Its labels are {format_list(map(repr, row_labels.levels))}."
            )
        if operator not in ("==", "!="):
            if is_training and not row_labels.ordered:
                raise InputError(
                    f"Column {name!r} has no order to compare with {label.text} by {operator}. "
                    "Use == or !=, write a number without quotes, or make it an ordered "
                    "categorical."
                )
            order = self.fitted_state.setdefault(("order", name), row_labels.levels)
            row_labels = levels.recode_labels(row_labels.drop_unused_levels(), order, source)
        codes = np.where(row_labels.is_missing(), np.nan, row_labels.codes)
        return codes, find_level_indices(target, row_labels.levels)[0]

    def get_standardisation(self, call: Node) -> tuple[float, float]:
        if call not in self.fitted_state and self.counts is not None:
            parse_call_options(call)
            values = self.evaluate_finite(call.children[0])
            mean, sd = bases.compute_mean_and_sd(values, self.counts)
            self.fitted_state[call] = mean, sd or 1.0
        mean, sd = self.fitted_state[call]
        return mean, sd

    def evaluate_basis(self, call: Node) -> Floats:
        """Return the basis of `poly` or a spline, with one row per basis function."""
        basis_call = call if call.kind == "call" else call.children[0]
        parse_call_options(basis_call)
        x = self.evaluate_finite(basis_call.children[0])
        if call not in self.fitted_state and self.counts is not None:
            training_x, counts = x[self._training_rows], self.counts[self._training_rows]
            fitted_basis = self._fit_basis(basis_call, training_x, counts)
            if basis_call is not call:
                fitted_basis = bases.LinearFirstBasis.fit(fitted_basis, training_x, counts)
            self.fitted_state[call] = fitted_basis
        basis: bases.Basis = self.fitted_state[call]
        return basis(x)

    def _fit_basis(self, call: Node, x: Floats, counts: Floats) -> bases.Basis:
        degree = parse_integer_option(call, "degree", 1 if call.is_call("poly") else 3, 1)
        natural = call.is_call("ns")
        min_df = 1 if natural else degree
        df = degree if call.is_call("poly") else parse_integer_option(call, "df", min_df, 1)
        if (distinct_count := len(np.unique(x))) <= max(df, 1):
            raise InputError(
                f"{call.text} needs over {df} distinct values, and there are {distinct_count}. "
                "Lower its degree or df."
            )
        if call.is_call("poly"):
            return bases.OrthonormalPolynomials.fit(x, counts, degree)
        knots = self._parse_knots(call, x)
        if call.is_call("cr"):
            return bases.NaturalSplines.fit(x, counts, df, knots)
        if df < min_df:
            raise InputError(f"In {call.text}, df must be at least the degree, {degree}.")
        interior_knots = np.empty(0) if knots is None else knots
        splines = bases.BSplines(np.array([x.min(), x.max()]), interior_knots, degree, natural)
        return splines.with_quantile_knots(x, counts, df - min_df) if knots is None else splines

    def _parse_knots(self, call: Node, x: Floats) -> Floats | None:
        node = parse_call_options(call).get("knots")
        if node is None:
            return None
        knot_nodes = node.children if node.kind == "list" else (node,)
        check_limit(f"The number of knots in {call.value}()", len(knot_nodes), MAX_SPLINE_DF)
        knots = np.array([self.evaluate_finite(knot_node)[0] for knot_node in knot_nodes])
        if not np.all((knots > x.min()) & (knots < x.max())):
            raise InputError(
                f"The knots of {call.text} must be inside the data, from {x.min():g} to "
                f"{x.max():g}."
            )
        return knots

    def evaluate_factor(self, node: Node) -> LabelColumn:
        """Return the values of the factor `node`, coded by the levels of the training rows."""
        if is_comparison(node):
            self.fitted_state[node] = (False, True)
            return LabelColumn(self.evaluate_finite(node).astype(np.intp), (False, True))
        call_options = parse_call_options(node) if node.kind == "call" else {}
        source = node.children[0] if node.kind == "call" else node
        if source.kind == "name":
            labels = self.table.get_labels(str(source.value))
            row_labels = labels.take(self.rows).drop_unused_levels()
        else:
            values, codes = np.unique(self.evaluate_finite(source), return_inverse=True)
            value_levels = tuple(int(v) if v.is_integer() else v for v in values.tolist())
            row_labels = LabelColumn(codes, value_levels)
        if node not in self.fitted_state and self.counts is not None:
            training_rows = self._training_rows
            training_levels = row_labels.levels
            if not isinstance(training_rows, slice):
                training_levels = row_labels.take(training_rows).drop_unused_levels().levels
            if "levels" in call_options:
                training_levels = levels.order_levels(
                    training_levels, call_options["levels"], source
                )
            if "reference" in call_options:
                reference = levels.parse_literal(call_options["reference"])
                index = levels.require_level_indices((reference,), training_levels, source)[0]
                training_levels = tuple(dict.fromkeys([training_levels[index], *training_levels]))
            self.fitted_state[node] = training_levels
        fitted_levels = self.fitted_state[node]
        if fitted_levels is row_labels.levels:
            return row_labels
        return levels.recode_labels(row_labels, fitted_levels, source)
