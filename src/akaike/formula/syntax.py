"""Parse formula text into a syntax tree."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NoReturn

from akaike.runtime.errors import InputError, format_suggestion

MAX_CHARACTERS = 100_000
MAX_NESTING = 50

FUNCTIONS = (
    *("C", "factor", "I", "offset", "cbind", "log", "log2", "log10", "log1p", "exp", "sqrt"),
    *("logit", "asin", "abs", "scale", "poly", "bs", "ns", "cr"),
    *("zero", "hurdle", "dispersion", "strata", "cluster", "Surv", "Interval"),
)
_BOOLEANS = {"TRUE": 1.0, "True": 1.0, "T": 1.0, "FALSE": 0.0, "False": 0.0, "F": 0.0}
# A name may contain letters of any script, with their combining marks.
_LETTER = r"(?:[A-Za-z_]|[^\x00-\x7f\s～＋])"
_NAME = rf"\.*{_LETTER}(?:{_LETTER}|[0-9.])*"
_TOKEN = re.compile(
    rf"""\s*(?:(?P<name>{_NAME})|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"""
    r"""|`(?P<quoted>(?:[^`]|``)+)`|(?P<text>"[^"]*"|'[^']*')|(?P<symbol>\*\*|\|\||[<>=!]=|\S))"""
)
_PLAIN_NAME = re.compile(_NAME)
_OPERATOR_ALIASES = {"**": "^", "～": "~", "＋": "+"}
_GROUPING_OPERATORS = ("|", "||")
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
# In order of increasing precedence.
_OPERATORS_BY_PRECEDENCE = (_GROUPING_OPERATORS, _COMPARISONS, ("+", "-"), ("*", "/"), (":",))
_PRECEDENCE = {
    operator: level
    for level, operators in enumerate(_OPERATORS_BY_PRECEDENCE)
    for operator in operators
}


@dataclass(slots=True)
class Node:
    """A syntax tree node. Equality ignores the source `text`.

    `kind` is number, text, name, dot, list, call, negate, power or chain. A chain has one operator
    in `value` between each two `children`, so that a long sum is not a deep tree. Nodes are never
    mutated, but the class is not frozen, which would make construction three times slower.
    """

    kind: str
    value: str | float | tuple[str, ...] = ""
    children: tuple[Node, ...] = ()
    options: tuple[tuple[str, Node], ...] = ()
    text: str = field(default="", compare=False)

    def __hash__(self) -> int:
        return hash((self.value, self.children)) if self.children else hash(self.value)

    @property
    def operators(self) -> tuple[str, ...]:
        return self.value if isinstance(self.value, tuple) else ()

    @property
    def is_comparison(self) -> bool:
        return self.kind == "chain" and self.operators[0] in _COMPARISONS

    @property
    def is_random(self) -> bool:
        return self.kind == "chain" and self.operators[0] in _GROUPING_OPERATORS

    def is_call(self, *names: str) -> bool:
        return self.kind == "call" and self.value in names

    def iter_columns(self) -> Iterator[str]:
        """Yield the name of each column that the expression reads, once per occurrence."""
        if self.kind == "name":
            yield str(self.value)
        for child in self.children:
            yield from child.iter_columns()


class _Token(NamedTuple):
    kind: str
    value: str
    start: int
    end: int


def quote_name(name: str) -> str:
    """Return the column `name`, in back quotes if a formula requires them."""
    return name if _PLAIN_NAME.fullmatch(name) else "`" + name.replace("`", "``") + "`"


def _tokenise(text: str) -> list[_Token]:
    if not isinstance(text, str):
        raise InputError(f"A formula is a string such as 'y ~ x', not a {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"The formula has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}. "
            "Use '.' for all the other columns."
        )
    tokens = []
    for match in _TOKEN.finditer(text.rstrip()):
        kind = str(match.lastgroup)
        value, start = match[kind], match.start(kind)
        if kind == "symbol":
            kind = _OPERATOR_ALIASES.get(value, value)
        elif kind == "quoted":
            value, start = value.replace("``", "`"), start - 1
        tokens.append(_Token(kind, value, start, match.end()))
    return [*tokens, _Token("end", "", len(text), len(text))]


def find_column_names(text: str) -> list[str]:
    """Return the names in the formula `text` that refer to columns."""
    tokens = _tokenise(text)
    return [
        token.value
        for i, token in enumerate(tokens)
        if token.kind in ("name", "quoted")
        and tokens[i + 1].kind not in ("(", "=")
        and tokens[i - 1].kind != "="
    ]


class _FormulaParser:
    def __init__(self, text: str, resolve_name: Callable[[str], str]) -> None:
        self.tokens = _tokenise(text)
        self.text = text
        self.resolve_name = resolve_name
        self.token_index = 0
        self.depth = 0

    @property
    def current_token(self) -> _Token:
        return self.tokens[self.token_index]

    def accept_token(self, kind: str) -> bool:
        is_match = self.current_token.kind == kind
        self.token_index += is_match
        return is_match

    def expect_token(self, kind: str) -> None:
        if not self.accept_token(kind):
            self.raise_syntax_error("the end" if kind == "end" else repr(kind))

    def raise_syntax_error(self, expected: str) -> NoReturn:
        token = self.current_token
        actual = "it ends" if token.kind == "end" else f"it has {token.value[:40]!r}"
        preceding_text = self.text[max(0, token.start - 30) : token.start].strip()
        hint = "Put a column name with spaces or symbols in back quotes, as in `body mass`."
        location = f"after {preceding_text!r}" if preceding_text else "first"
        raise InputError(
            f"The formula cannot be read: {actual} {location}, where {expected} should be. {hint}"
        )

    def get_text_from(self, start_index: int) -> str:
        return self.text[self.tokens[start_index].start : self.tokens[self.token_index - 1].end]

    def parse_expression(self, min_precedence: int = 0) -> Node:
        start_index = self.token_index
        node = self.parse_operand()
        while (precedence := _PRECEDENCE.get(self.current_token.kind, -1)) >= min_precedence:
            children, operators = [node], []
            while _PRECEDENCE.get(operator := self.current_token.kind) == precedence:
                self.token_index += 1
                operators.append(operator)
                children.append(self.parse_expression(precedence + 1))
            text = self.get_text_from(start_index)
            node = Node("chain", tuple(operators), tuple(children), text=text)
        return node

    def parse_operand(self) -> Node:
        if self.depth > MAX_NESTING:
            raise InputError(f"The formula nests over {MAX_NESTING} levels deep. Simplify it.")
        self.depth += 1
        start_index = self.token_index
        if self.accept_token("-"):
            node = Node("negate", "", (self.parse_operand(),), text=self.get_text_from(start_index))
        elif self.accept_token("+"):
            node = self.parse_operand()
        else:
            node = self.parse_atom()
            if self.accept_token("^"):
                exponent = self.parse_operand()
                node = Node("power", "", (node, exponent), text=self.get_text_from(start_index))
        self.depth -= 1
        return node

    def parse_atom(self) -> Node:
        start_index = self.token_index
        kind, value, _, _ = self.tokens[start_index]
        if kind not in ("name", "quoted", "number", "text", ".", "(", "["):
            self.raise_syntax_error("a column")
        self.token_index += 1
        if kind == "name" and self.accept_token("("):
            return self.parse_call(value, start_index)
        follows_equality = self.tokens[start_index - 1].kind in ("==", "!=")
        if kind == "name" and follows_equality and len(value) > 1 and value in _BOOLEANS:
            return Node("number", _BOOLEANS[value], text=value)
        if kind in ("name", "quoted"):
            return Node("name", self.resolve_name(value), text=self.get_text_from(start_index))
        if kind == "number":
            return Node("number", float(value), text=value)
        if kind == "text":
            return Node("text", value[1:-1], text=value)
        if kind == "[":
            elements, _ = self.parse_arguments("]")
            return Node("list", "", elements, text=self.get_text_from(start_index))
        if kind == "(":
            node = self.parse_expression()
            self.expect_token(")")
            return replace(node, text=self.get_text_from(start_index)) if node.is_random else node
        return Node("dot", text=".")

    def parse_call(self, name: str, start_index: int) -> Node:
        if name != "c" and name not in FUNCTIONS:
            hint = format_suggestion(name.removeprefix("np."), FUNCTIONS)
            raise InputError(
                f"A formula cannot call {name}().{hint} Its functions are: {', '.join(FUNCTIONS)}. "
                "Compute anything else as a column first."
            )
        arguments, options = self.parse_arguments(")")
        text = self.get_text_from(start_index)
        if options and name in ("Surv", "Interval", "cbind", "strata", "cluster"):
            raise InputError(
                f"{text} cannot be read: {name}() takes only columns, in order. "
                f"Leave out {options[0][0]}= and any other such name."
            )
        return Node("list" if name == "c" else "call", name, arguments, options, text)

    def parse_arguments(
        self, closing_token: str
    ) -> tuple[tuple[Node, ...], tuple[tuple[str, Node], ...]]:
        arguments, options = [], []
        while True:
            token = self.current_token
            if token.kind == "name" and self.tokens[self.token_index + 1].kind == "=":
                self.token_index += 2
                options.append((token.value, self.parse_option_value()))
            else:
                arguments.append(self.parse_expression())
            if not self.accept_token(","):
                self.expect_token(closing_token)
                return tuple(arguments), tuple(options)

    def parse_option_value(self) -> Node:
        token = self.current_token
        if token.value in _BOOLEANS and self.accept_token("name"):
            return Node("number", _BOOLEANS[token.value], text=token.value)
        return self.parse_expression()


def parse_sides(text: str, resolve_name: Callable[[str], str]) -> tuple[Node, Node]:
    """Parse the two sides of `~`. `resolve_name` maps each name to its column name."""
    parser = _FormulaParser(text, resolve_name)
    if parser.tokens[0].kind == "~" or all(token.kind != "~" for token in parser.tokens):
        raise InputError(
            f"The formula {text[:60]!r} has no response. Write it as 'response ~ predictors'."
        )
    left = parser.parse_expression()
    parser.expect_token("~")
    right = parser.parse_expression()
    parser.expect_token("end")
    return left, right


def parse_expression(text: str, resolve_name: Callable[[str], str]) -> Node:
    parser = _FormulaParser(text, resolve_name)
    node = parser.parse_expression()
    parser.expect_token("end")
    return node
