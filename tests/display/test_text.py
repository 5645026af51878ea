import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from akaike.display.escaping import escape_latex, escape_markdown, escape_spreadsheet
from akaike.display.numbers import format_large_count, format_rounded
from akaike.display.text import measure_width, sanitize_text, truncate_text, wrap_text


def test_measure_width_counts_terminal_cells():
    assert [measure_width(text) for text in ("abc", "気温", "ｶﾅ", "e\u0301")] == [3, 4, 2, 1]


def test_control_characters_are_escaped():
    assert sanitize_text("a\x1b[2J\n\x9b\u202eb") == r"a\x1b[2J\n\x9b\u202eb"


@given(st.text(), st.integers(12, 80))
def test_wrapping_respects_width_and_preserves_text(text, max_width):
    lines = wrap_text(text, max_width)
    assert max(map(measure_width, lines)) <= max_width
    assert "".join(lines).replace(" ", "") == sanitize_text(text).replace(" ", "")
    assert measure_width(truncate_text(sanitize_text(text), max_width)) <= max_width


@pytest.mark.parametrize(
    ("value", "decimals", "expected"),
    [
        (0.8, None, "0.8000"),
        (123456.7, None, "123457"),
        (1.5e-7, None, "1.500e-07"),
        (-1e-9, 2, "0.00"),
        (3e15, 2, "3.000e+15"),
        (math.nan, 2, "-"),
        (-math.inf, None, "-inf"),
    ],
)
def test_format_rounded(value, decimals, expected):
    assert format_rounded(value, decimals) == expected


def test_format_large_count_beyond_float_range():
    assert [format_large_count(n) for n in (4096, 2**80, 2**5000, 999 * 10**18)] == [
        "4,096", "1.2e24", "1.4e1505", "1.0e21",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("escape", "text", "expected"),
    [
        (escape_markdown, "y ~ a * b_c", "y ~ a * b_c"),
        (escape_markdown, "*a* _b_ <i>|[x](http://y)", r"\*a\* \_b\_ \<i\>\|\[x\](http\://y)"),
        (escape_markdown, "1. # one", r"1\. \# one"),
        (escape_latex, r"[a_b] \input{x} 5%", r"{[}a\_b{]} \textbackslash{}input\{x\} 5\%"),
        (escape_latex, "y ~ σ", r"y $\sim$ $\sigma$"),
        (escape_spreadsheet, " =1+1", "' =1+1"),
        (escape_spreadsheet, "＠SUM(A1)", "'＠SUM(A1)"),
        (escape_spreadsheet, "a + b", "a + b"),
    ],
)
def test_escaping(escape, text, expected):
    assert escape(text) == expected
