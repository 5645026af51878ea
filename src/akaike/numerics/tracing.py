"""Trace a scalar NumPy function into an expression graph, and differentiate the graph.

A density is written once, in NumPy. Called with arrays it returns numbers. Called with `Expr` nodes
it returns a graph, from which `codegen` compiles a loop over rows for any of its derivatives.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

#: A number, an array or an `Expr`.
type Value = Any


class Expr(NDArrayOperatorsMixin):
    """A node of an expression graph. Nodes are interned, so subexpressions are shared."""

    __hash__ = object.__hash__

    def __init__(self, op: str, args: tuple[Expr, ...], label: Any) -> None:
        self.op, self.args, self.label = op, args, label
        self.derivatives: dict[Expr, Expr] = {}
        #: For a node from `with_derivatives`: returns the partial derivative for each argument
        #: after the first.
        self.get_partials: Callable[[], Sequence[Value]] = tuple

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Value, **_: object) -> Value:
        return UFUNCS[ufunc.__name__](*map(as_expr, args))

    def __array_function__(
        self, function: object, types: object, args: Sequence[Value], options: object
    ) -> Value:
        return _where(*map(as_expr, args)) if function is np.where else NotImplemented

    def __bool__(self) -> bool:
        raise TypeError("A traced function cannot branch on a value: use np.where.")


_NODE_CACHE: dict[tuple[object, ...], Expr] = {}


def get_node(op: str, *args: Expr, label: Any = None) -> Expr:
    key = (op, repr(label), *map(id, args))
    if key in _NODE_CACHE:
        return _NODE_CACHE[key]
    return _NODE_CACHE.setdefault(key, Expr(op, args, label))


def make_variable(name: str) -> Expr:
    return get_node("input", label=name)


def as_expr(value: Value) -> Expr:
    return value if isinstance(value, Expr) else get_node("constant", label=float(value) + 0.0)


def is_traced(*values: Value) -> bool:
    return any(isinstance(value, Expr) for value in values)


ZERO, ONE = as_expr(0), as_expr(1)


def _make_folding_op(op: str, fold: Callable[..., Value]) -> Callable[..., Expr]:
    def apply_op(*args: Expr) -> Expr:
        if all(arg.op == "constant" for arg in args):
            with np.errstate(all="ignore"):
                return as_expr(fold(*(np.float64(arg.label) for arg in args)))
        return get_node(op, *args)

    return apply_op


def _negative(a: Expr) -> Expr:
    return a.args[0] if a.op == "neg" else _make_folding_op("neg", operator.neg)(a)


def _add(a: Expr, b: Expr) -> Expr:
    return b if a is ZERO else a if b is ZERO else _make_folding_op("add", operator.add)(a, b)


def _subtract(a: Expr, b: Expr) -> Expr:
    if a is ZERO:
        return _negative(b)
    return a if b is ZERO else _make_folding_op("sub", operator.sub)(a, b)


def _multiply(a: Expr, b: Expr) -> Expr:
    if a is ZERO or b is ZERO:
        return ZERO
    return b if a is ONE else a if b is ONE else _make_folding_op("mul", operator.mul)(a, b)


def _divide(a: Expr, b: Expr) -> Expr:
    return a if a is ZERO or b is ONE else _make_folding_op("div", operator.truediv)(a, b)


def _where(condition: Expr, a: Expr, b: Expr) -> Expr:
    if condition.op == "constant":
        return a if condition.label else b
    return a if a is b else get_node("where", condition, a, b)


def _power(a: Expr, b: Expr) -> Expr:
    if not (b.op == "constant" and b.label >= 1 and b.label.is_integer()):
        raise TypeError("A traced exponent must be a positive integer: use exp and log.")
    return a if b is ONE else _multiply(a, _power(a, _subtract(b, ONE)))


_less, _less_equal = _make_folding_op("lt", operator.lt), _make_folding_op("le", operator.le)
#: The tracing rule for each NumPy ufunc. `elementary` adds the transcendental ones.
UFUNCS: dict[str, Callable[..., Value]] = {
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "divide": _divide,
    "negative": _negative,
    "positive": lambda a: a,
    "power": _power,
    "sqrt": _make_folding_op("sqrt", np.sqrt),
    "floor": _make_folding_op("floor", np.floor),
    "absolute": lambda a: _make_folding_op("fabs", abs)(a.args[0] if a.op == "neg" else a),
    "less": _less,
    "less_equal": _less_equal,
    "greater": lambda a, b: _less(b, a),
    "greater_equal": lambda a, b: _less_equal(b, a),
    "equal": _make_folding_op("eq", operator.eq),
    "bitwise_and": lambda a, b: _where(a, b, a) if a.op == "constant" else get_node("and", a, b),
    # These two propagate a NaN in their first argument.
    "maximum": lambda a, b: _where(_less(a, b), b, a),
    "minimum": lambda a, b: _where(_less(b, a), b, a),
}


def with_derivatives(
    value: Value, args: Sequence[Value], get_partials: Callable[[], Sequence[Value]]
) -> Value:
    """Return `value` with custom derivatives with respect to `args`, for speed or accuracy."""
    if not is_traced(value) or value.op == "constant":
        return value
    result = get_node("curve", value, *map(as_expr, args))
    result.get_partials = cache(get_partials)
    return result


def stop_gradient(value: Value) -> Value:
    """Return `value` as a constant for the purpose of differentiation."""
    return with_derivatives(value, (), tuple)


def primitive(function: Callable[..., Value]) -> Callable[..., Value]:
    """Decorate `function` to be differentiated once per argument, not once per variable."""

    def wrap(body: Expr, placeholders: Sequence[Expr], args: Sequence[Expr]) -> Value:
        return with_derivatives(
            body,
            args,
            lambda: [
                wrap(differentiate_expr(body, placeholder), placeholders, args)
                for placeholder in placeholders
            ],
        )

    @wraps(function)
    def traced(*args: Value, **options: object) -> Value:
        if not is_traced(*args):
            return function(*args, **options)
        expressions = [as_expr(arg) for arg in args]
        placeholders = [
            a if a.op == "constant" else get_node("identity", a, label=i)
            for i, a in enumerate(expressions)
        ]
        return wrap(as_expr(function(*placeholders, **options)), placeholders, expressions)

    return traced


def sum_series(term: Callable[[Value], Value], count: Value, *args: Value) -> Value:
    """Sum `term(j)` for 0 ≤ j < `count`, where `term` depends on `args`. Sums cannot nest."""
    if not is_traced(count, *args):
        steps = range(int(np.nanmax(count, initial=1)))
        return sum(np.where(j < count, term(np.float64(j)), 0.0) for j in steps)
    index = get_node("index", as_expr(count))
    return get_node("total", as_expr(np.where(index < count, term(index), 0.0)), index)


def differentiate_expr(expression: Value, with_respect_to: Expr) -> Expr:
    value = as_expr(expression)
    if value.op == "constant":
        return ZERO
    if value is with_respect_to:
        return ONE
    if with_respect_to not in value.derivatives:
        value.derivatives[with_respect_to] = as_expr(_apply_chain_rule(value, with_respect_to))
    return value.derivatives[with_respect_to]


def _apply_chain_rule(value: Expr, with_respect_to: Expr) -> Value:
    op, args = value.op, value.args
    if op in ("input", "index", "floor"):
        return ZERO
    if op == "where":
        return _where(
            args[0],
            differentiate_expr(args[1], with_respect_to),
            differentiate_expr(args[2], with_respect_to),
        )
    arg_derivatives = [differentiate_expr(arg, with_respect_to) for arg in args[op == "curve" :]]
    if all(arg_derivative is ZERO for arg_derivative in arg_derivatives):
        return ZERO
    if op == "curve":
        return sum(
            partial * arg_derivative
            for partial, arg_derivative in zip(value.get_partials(), arg_derivatives, strict=True)
        )
    return _DERIVATIVE_RULES[op](value, *args, *arg_derivatives)


_DERIVATIVE_RULES: dict[str, Callable[..., Value]] = {
    "identity": lambda _, a, da: da,
    "neg": lambda _, a, da: -da,
    "add": lambda _, a, b, da, db: da + db,
    "sub": lambda _, a, b, da, db: da - db,
    "mul": lambda _, a, b, da, db: 2 * (a * da) if a is b else da * b + a * db,
    "div": lambda ratio, a, b, da, db: (da - ratio * db) * (1 / b),
    "sqrt": lambda root, a, da: da * (0.5 / root),
    "fabs": lambda _, a, da: np.where(a < 0, -da, da),
    "total": lambda _, term, index, slope, __: get_node("total", slope, index),
}
