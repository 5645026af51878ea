"""Convert between akaike formulas and statsmodels formulas, whose terms are Python code."""

import ast
import keyword
import re
from itertools import pairwise
from typing import NoReturn

from akaike.data.cells.dates import is_date
from akaike.formula.evaluate import (
    FUNCTIONS,
    SPLINES,
    is_comparison,
    parse_call_options,
    parse_integer_option,
)
from akaike.formula.formula import Formula, Term
from akaike.formula.levels import parse_literal
from akaike.formula.syntax import Node, quote_name
from akaike.runtime.errors import InputError

# Names are resolved in the scope of the user's fitter, which may not have imported NumPy.
_NUMPY_PREFIX = "__import__('numpy')."
# Integer columns would overflow, and booleans would add as `or`.
_FLOAT_CAST = ".astype(float)"
_QUOTED_NAME_PATTERN = re.compile(r"""\bQ\(('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\)""")
_NUMPY_MODULE_PATTERN = re.compile(r"(?<![\w.])(?:np|numpy)\.(?=\w+\()")
_FORMULA_SIDES_PATTERN = re.compile(r"""((?:'[^']*'|"[^"]*"|`[^`]*`|[^~'"`])*)~(.*)""", re.DOTALL)


def format_formula(formula: Formula) -> str:
    """Format `formula` in the syntax of the statsmodels formula interface."""
    if formula.offsets:
        _raise_unsupported(formula.offsets[0], "Pass it as offset= inside the fitter.")
    response = formula.response
    left = response.children if response.is_call("cbind") else (response,)
    terms = [
        ":".join(_format_predictor(node, term, formula) for node in term) for term in formula.terms
    ]
    right = " + ".join(terms if formula.intercept else ["0", *terms]) or "1"
    text = f"{' + '.join(map(_format_factor, left))} ~ {right}"
    for name in formula.columns:
        if name.isidentifier() and re.search(rf"(?<![\w.]){name}\(", text):
            raise InputError(f"The column {name!r} hides statsmodels' {name}(). Rename the column.")
    return text


def _raise_unsupported(node: Node, remedy: str) -> NoReturn:
    raise InputError(f"A statsmodels formula cannot express {node.text}. {remedy}")


def _format_column(name: str) -> str:
    is_identifier = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return name if is_identifier and name != "Intercept" else f"Q({name!r})"


def _format_predictor(node: Node, term: Term, formula: Formula) -> str:
    if is_comparison(node):
        return f"I({_format_comparison(node)})"
    if node.is_call("poly", *SPLINES) and node.children:
        linear_term = {node.children[0] if other is node else other for other in term}
        if linear_term in map(set, formula.terms):
            if node.is_call("poly"):
                return _format_polynomial(node, 2)
            return _format_spline(node, nonlinear_only=True)
    return _format_factor(node)


def _format_comparison(node: Node) -> str:
    if node.is_call("I"):
        return _format_comparison(node.children[0])
    comparisons = []
    for operator, pair in zip(node.operators, pairwise(node.children), strict=True):
        has_label = any(part.kind == "text" for part in pair)
        format_side = _format_label_operand if has_label else _format_operand
        comparisons.append(f" {operator} ".join(map(format_side, pair)))
    if len(comparisons) == 1:
        return comparisons[0]
    return " & ".join(f"({comparison})" for comparison in comparisons)


def _format_label_operand(node: Node) -> str:
    if node.kind == "name":
        return _format_column(str(node.value))
    label = parse_literal(node)
    if is_date(label) or label in ("True", "False"):
        _raise_unsupported(node, "Compute the comparison as a column.")
    return repr(label)


def _format_factor(node: Node) -> str:
    if node.kind == "name":
        return _format_column(str(node.value))
    if node.is_call("C", "factor"):
        if "levels" in parse_call_options(node):
            _raise_unsupported(
                node, "Choose the baseline with reference=, which fits the same model."
            )
        reference = parse_call_options(node).get("reference")
        coding = "" if reference is None else f", Treatment({reference.value!r})"
        return f"C({_format_factor(node.children[0])}{coding})"
    if node.is_call("poly"):
        return _format_polynomial(node)
    if node.is_call(*SPLINES):
        return _format_spline(node)
    return _format_arithmetic(node) if node.kind == "call" else f"I({_format_arithmetic(node)})"


def _format_polynomial(call: Node, min_power: int = 1) -> str:
    if not parse_integer_option(call, "raw", 0, 0):
        _raise_unsupported(call, "Add raw=True, which fits the same curve.")
    degree = parse_integer_option(call, "degree", 1, 1)
    powers = range(min(min_power, degree), degree + 1)
    terms = (f"I({_format_operand(call.children[0])} ** {power})" for power in powers)
    return f"({' + '.join(terms)})"


def _format_spline(call: Node, nonlinear_only: bool = False) -> str:
    if call.is_call("ns"):
        _raise_unsupported(call, "Use cr(), which is a natural spline too.")
    degree = parse_integer_option(call, "degree", 3, 1)
    knots = parse_call_options(call).get("knots")
    if knots is None:
        extra_df = nonlinear_only and call.is_call("cr")
        size_argument = f"df={parse_integer_option(call, 'df', degree, 1) + extra_df}"
    else:
        parts = knots.children if knots.kind == "list" else (knots,)
        size_argument = f"knots=[{', '.join(map(_format_arithmetic, parts))}]"
    x = _format_arithmetic(call.children[0])
    call_prefix = f"{call.value}({f'({x}).values' if nonlinear_only else x}, {size_argument}"
    # The basis functions of the two boundary knots are redundant given a constant and a linear
    # term.
    if call.is_call("bs"):
        return f"{call_prefix}, degree={degree}){'[:, :-1]' * nonlinear_only}"
    return f"{call_prefix})[:, 1:-1]" if nonlinear_only else f"{call_prefix}, constraints='center')"


def _format_operand(node: Node) -> str:
    text = _format_arithmetic(node)
    return f"({text})" if node.kind in ("chain", "power", "negate") else text


def _format_arithmetic(node: Node) -> str:
    if node.kind == "name":
        return _format_column(str(node.value)) + _FLOAT_CAST
    if node.kind == "number":
        return repr(node.value).removesuffix(".0")
    if node.kind == "negate":
        return f"-{_format_operand(node.children[0])}"
    if node.kind == "power":
        return " ** ".join(map(_format_operand, node.children))
    if node.is_comparison:
        return f"({_format_comparison(node)}){_FLOAT_CAST}"
    if node.kind == "chain" and ":" not in node.operators:
        text = _format_operand(node.children[0])
        for operator, part in zip(node.operators, node.children[1:], strict=True):
            text = f"{text} {operator} {_format_operand(part)}"
        return text
    if not node.is_call("scale", *FUNCTIONS) or node.is_call("offset") or parse_call_options(node):
        _raise_unsupported(node, "Compute it as a column.")
    argument = _format_arithmetic(node.children[0])
    if node.is_call("scale"):
        return f"standardize({argument}, ddof=1)"
    if node.is_call("logit"):
        return f"{_NUMPY_PREFIX}log(({argument}) / (1 - ({argument})))"
    return f"{'' if node.is_call('I') else _NUMPY_PREFIX}{node.value}({argument})"


def strip_generated_code(text: str) -> str:
    """Remove the NumPy prefixes and casts of `format_formula` from a formula or name."""
    return text.replace(_NUMPY_PREFIX, "").replace(_FLOAT_CAST, "")


def to_native_syntax(text: str) -> str:
    """Convert a statsmodels expression to akaike syntax, where an equivalent exists."""
    text = _NUMPY_MODULE_PATTERN.sub("", strip_generated_code(text))
    text = re.sub(r"\barcsin\(", "asin(", text)
    text = re.sub(r"\bstandardize\((.*), ddof=1\)", r"scale(\1)", text)
    return _QUOTED_NAME_PATTERN.sub(lambda match: quote_name(ast.literal_eval(match[1])), text)


def split_formula(formula: str) -> tuple[str, str]:
    """Return the text before and after the first unquoted `~` in `formula`."""
    match = _FORMULA_SIDES_PATTERN.match(formula)
    left, right = match.groups() if match else ("", formula)
    return left.strip(), right.strip()
