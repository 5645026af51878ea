"""Property tests: valid tables round-trip, and malformed input raises `InputError`."""

import csv
import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import akaike as ak
from akaike.data.table import to_table
from akaike.runtime.errors import InputError

LABELS = ["a", "b c", "d,e", "f;g", 'h"i', "j\nk", "l\tm", "None", "市街"]
ROW = st.tuples(
    st.integers(-(10**6), 10**6),
    st.none() | st.floats(-1e9, 1e9, allow_subnormal=False),
    st.sampled_from(LABELS),
)
TOKENS = [*',,;\t|" \r\n\n\n\0.-xy1é\ufeff', "NA", "2.5", "1/2/2024", "2024-01-01", "True", "1e999"]


@pytest.fixture(scope="module")
def csv_path(tmp_path_factory):
    return tmp_path_factory.mktemp("generated") / "table.csv"


def access_all_columns(data, expected_names=()):
    with suppress(InputError):
        table = to_table(data, expected_names)
        for name in table.names:
            for accessor in (table.get_column, table.get_labels):
                with suppress(InputError):
                    assert len(accessor(name).is_missing()) == len(table)
            with suppress(InputError):
                table.is_identifier(name)


@settings(max_examples=100)
@given(
    rows=st.lists(ROW, min_size=1, max_size=8),
    sep=st.sampled_from(",;\t|"),
    line_terminator=st.sampled_from(["\n", "\r\n"]),
    title=st.sampled_from(["", "A title\n", "\n\n"]),
    expected_names=st.sampled_from([(), ("x",), ("i", "x", "g", "misspelt")]),
)
def test_generated_tables_round_trip(csv_path, rows, sep, line_terminator, title, expected_names):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=sep, lineterminator=line_terminator).writerows(
        [("i", "x", "g"), *rows]
    )
    csv_path.write_bytes((title + buffer.getvalue()).encode())
    table = to_table(csv_path, expected_names)
    i, x, g = zip(*rows, strict=True)
    assert table.get_column("i").values.tolist() == list(i)
    assert_allclose(table.get_column("x").values, np.array(x, dtype=float), rtol=1e-12)
    labels = table.get_column("g")
    assert [labels.levels[code] for code in labels.codes] == list(g)
    last_line_number = title.count("\n") + 1 + len(rows) + g[:-1].count("j\nk")
    assert table.format_row(len(rows) - 1) == f"line {last_line_number}"


@given(st.lists(st.lists(st.text('a,"', max_size=90), min_size=2, max_size=3), min_size=1))
def test_ragged_line_detection_matches_csv_module(csv_path, rows):
    buffer = io.StringIO()
    csv.writer(buffer).writerows([["x", "y", "z"], *(["id", *row[1:]] for row in rows)])
    csv_path.write_text(buffer.getvalue(), newline="")
    if all(len(row) == 3 for row in rows):
        assert ak.read(csv_path, sep=",").shape == (len(rows), 3)
    else:
        with pytest.raises(ak.InputError, match="The header has 3 cells"):
            ak.read(csv_path, sep=",")


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(TOKENS), max_size=30).map(lambda p: "".join(p).encode()) | st.binary(),
    st.sampled_from([b"", b"x,y\n", b"x\n"]),
)
def test_arbitrary_file_is_parsed_or_raises_input_error(csv_path, content, header):
    csv_path.write_bytes(header + content)
    access_all_columns(csv_path, ["x"])


CELLS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.decimals(),
    st.text(),
    st.sampled_from(TOKENS),
    st.binary(),
    st.dates(),
    st.datetimes(),
    st.timedeltas(),
    st.times(),
    st.lists(st.none()),
)


@settings(max_examples=200)
@given(st.lists(CELLS, max_size=4))
def test_arbitrary_cells_are_parsed_or_raise_input_error(cells):
    access_all_columns({"x": cells})
