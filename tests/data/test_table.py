"""Tests of converting each supported frame type to validated columns."""

import datetime as dt
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import akaike as ak
from akaike.data.columns import LabelColumn, NumericColumn
from akaike.data.stacked import StackedTable
from akaike.data.table import to_table
from akaike.runtime import parallel
from akaike.runtime.errors import InputError

DATES = [dt.date(1970, 1, 2), None, dt.date(1970, 1, 4)]
TIMESTAMPS = pd.to_datetime(pd.Series(DATES))


def build_column(values):
    return to_table({"x": values}).get_column("x")


def decode_labels(labels):
    assert isinstance(labels, LabelColumn)
    return [None if code < 0 else labels.levels[code] for code in labels.codes]


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 3],
        np.array([1, np.nan, 3], dtype=np.float32),
        np.array([1, np.nan, 3], dtype=">f8"),
        np.ma.masked_array([1, 2, 3], [0, 1, 0]),
        pd.array([1, None, 3], dtype="Int8"),
        pd.array([1, None, 3], dtype="Float64"),
        pd.array([1, None, 3], dtype="int64[pyarrow]"),
        pd.arrays.SparseArray([1, np.nan, 3]),
        pd.Series([1, pd.NA, 3.0], dtype=object),
        [Decimal(1), Decimal("NaN"), Decimal("3.0")],
        pd.array([Decimal(1), None, Decimal(3)], dtype=pd.ArrowDtype(pa.decimal128(5, 2))),
        ["1", " ", "３"],
        [1, None, "3"],
        DATES,
        TIMESTAMPS,
        TIMESTAMPS.astype("datetime64[ns]"),
        TIMESTAMPS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        TIMESTAMPS.dt.to_period("D"),
        TIMESTAMPS.astype("timestamp[s][pyarrow]"),
        pd.array(DATES, dtype="date32[pyarrow]"),
        ["1970-01-02", None, "4 Jan 1970"],
        pd.to_timedelta([1, None, 3], unit="D"),
        pd.Series([dt.timedelta(1), None, dt.timedelta(3)], dtype=object),
        pl.Series([1, None, 3]),
        pl.Series(DATES),
        pl.Series([Decimal(1), None, Decimal(3)]),
        pl.Series([dt.timedelta(1), None, dt.timedelta(3)]),
    ],
)
def test_numeric_storage_types_convert_to_float64(values):
    actual = build_column(values)
    assert isinstance(actual, NumericColumn)
    assert actual.values.dtype == np.float64
    assert_array_equal(actual.values, [1, np.nan, 3])


@pytest.mark.parametrize(
    "values",
    [
        ["é", None, "NA", "e\u0301 "],
        pd.array(["é", None, "NA", "é"], dtype="string"),
        pd.array(["é", None, "NA", "é"], dtype=pd.ArrowDtype(pa.string())),
        pd.arrays.ArrowExtensionArray(pa.array(pd.Categorical(["é", None, "NA", "é"]))),
        pd.arrays.ArrowExtensionArray(pa.array(["é", None, "NA", "é"], pa.string_view())),
        pa.array(["é", None, "NA", "é"], pa.string_view()),
        pd.Categorical(["é", None, "NA", "é"]),
        ["é".encode(), None, b"NA", "é"],
        pl.Series(["é", None, "NA", "é"]),
        pl.Series(["é", None, "NA", "é"], dtype=pl.Categorical),
    ],
)
def test_text_storage_types_convert_to_labels(values):
    assert build_column(values).levels == ("NA", "é")
    assert decode_labels(build_column(values)) == ["é", None, "NA", "é"]


@pytest.mark.parametrize(
    "values", [[True, True], pd.array([True, None], dtype="boolean"), ["TRUE", "true"]]
)
def test_booleans_have_both_levels(values):
    assert build_column(values).levels == (False, True)
    assert build_column(values).codes[0] == 1


def test_category_order_is_preserved():
    order = ["low", "Low", "high"]
    assert build_column(pd.Categorical(["high", "Low"], order)).levels == tuple(order)
    assert build_column(pl.Series(["high", "Low"], dtype=pl.Enum(order))).levels == tuple(order)


@pytest.mark.parametrize(
    "values", [[10, 4], [10.0, 4.0], ["10", "4.0"], pd.Categorical([10.0, 4.0]), [Decimal(10), 4]]
)
def test_integer_valued_levels_are_ints(values):
    labels = to_table({"x": values}).get_labels("x")
    assert repr(labels.levels) == "(4, 10)"
    assert decode_labels(labels) == [10, 4]


def test_numerically_equal_labels_remain_distinct():
    assert len(to_table({"x": ["1.1", "1.10", "01", "1"]}).get_labels("x").levels) == 4


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1", "about 3", "2"], "mostly numbers, but has 'about 3' in row 1"),
        (["ND"] * 20 + [f"0.{i}" for i in range(1, 10)], "has 'ND' in row 0"),
        (["1,234", "12"], "'1,234' in row 0, where the comma may group"),
        (["1,5", "2.5"], "mixes decimal marks"),
        (["12%", "7%"], "unit or symbol"),
        (["(1.5)", "(2.5)", "3"], "unit or symbol"),
        ([f"{i}.5 kg" for i in range(10)], "unit or symbol"),
        (["01/02/2024", "03/04/2024"], "may be 2024-02-01 or 2024-01-02"),
        (["24/03/02", "24/04/27"], "read both ways"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "'01/15/2024' in row 2, which is not a date"),
        (["2024-01-01", "2024-01-02", "soon"], "mostly dates, but has 'soon'"),
        (["low", "high", "Low"], "'low' in row 0 and 'Low' in row 2"),
        (["low", "low."], "final period"),
        (["low", "ｌｏｗ"], "width"),
    ],
)
def test_ambiguous_text_is_rejected_except_as_labels(values, message):
    table = to_table({"x": values})
    with pytest.raises(InputError, match="Column 'x'") as error:
        table.get_column("x")
    assert message in str(error.value)
    assert len(table.get_labels("x").levels) == len(set(values))


@pytest.mark.parametrize("values", [["5mg", "10mg"], ["<5", "5-10", ">10"], ["1.2.3", "1.2.10"]])
def test_labels_can_contain_digits(values):
    assert decode_labels(build_column(values)) == values


@pytest.mark.parametrize("cell", [[1], {"a": 1}, 1j, 10**400])
def test_unsupported_cell_values_are_rejected(cell):
    with pytest.raises(InputError, match=r"'x' has a .* in row"):
        build_column([1, cell])


def test_integers_beyond_64_bits():
    assert_array_equal(build_column([-(2**70), 1]).values, [-(2.0**70), 1])


def test_text_column_with_unique_values_is_identifier():
    table = to_table(
        {
            "id": ["p1", "P1", "p3"],
            "group": ["a", "b", "a"],
            "slip": ["1", "2", "about 3"],
            "day": ["01/02/2024", "02/02/2024", "03/02/2024"],
            "x": [1, 2, 3],
        }
    )
    assert [name for name in table.names if table.is_identifier(name)] == ["id"]


def test_column_name_resolution():
    names = [" Mass", "t", "T", "ab", "AB", "z", "z", 7, ("a", "b")]
    table = to_table(pd.DataFrame([range(len(names))], columns=names))
    assert [table.resolve_name(name) for name in ("mass", "T", "7", "a_b")] == [
        " Mass",
        "T",
        "7",
        "a_b",
    ]
    for name, message in [
        ("Ab", "'ab' and 'AB'"),
        ("z", "columns 6 and 7"),
        ("mas", "mean ' Mass'"),
    ]:
        with pytest.raises(InputError, match=message):
            table.get_column(name)


def test_format_row_uses_index_label():
    def format_second_row(index):
        return to_table(pd.DataFrame({"x": [1, 2]}, index=index)).format_row(1)

    assert format_second_row(["a", "b"]) == "row 'b'"
    assert format_second_row([7, 7]) == "row 7 (position 1)"
    assert format_second_row(pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])) == "row ('a', 2)"


@pytest.mark.parametrize("row_count", [10, 10_000])
def test_floats_are_not_copied(row_count):
    frame = pd.DataFrame(np.ones((row_count, 3)), columns=list("abc"))
    assert np.shares_memory(to_table(frame).get_column("b").values, frame["b"].to_numpy())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": [1, 2, 3], "x": [1, 2]}, "'x' has 2 values, but 'y' has 3"),
        ({"y": np.ones((2, 2))}, "one-dimensional"),
        ({"y": pd.Series([1, 2]), "x": pd.Series([1, 2], [1, 0])}, "different row labels"),
        ({}, "no columns"),
        ({"y": []}, "no rows"),
        (None, "not None"),
        (np.ones((2, 2)), "ndarray"),
    ],
)
def test_non_tabular_input_is_rejected(data, message):
    with pytest.raises(InputError, match=message):
        to_table(data)


def test_scalars_are_broadcast():
    assert decode_labels(to_table({"x": [1, 2], "g": "a"}).get_column("g")) == ["a", "a"]
    assert len(to_table({"x": 1})) == 1


def test_dask_frame_is_rejected():
    import dask.dataframe as dd

    with pytest.raises(InputError, match="compute"):
        to_table(dd.from_pandas(pd.DataFrame({"x": [1]}), npartitions=1))


def test_without_pyarrow(tmp_path):
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "x.parquet")
    script = """
import sys
sys.modules["pyarrow"] = None
import polars as pl
from akaike.data.table import to_table
print(to_table(pl.DataFrame({"g": ["b", None, "a"]})).get_column("g").codes)
try:
    to_table("x.parquet")
except ValueError as error:
    print(error)
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert b"[ 1 -1  0]" in process.stdout, process.stderr
    assert b"pip install pyarrow" in process.stdout


def test_stacked_table_supports_take_and_pickling():
    stacked = StackedTable(to_table({"x": [1.0, 2.0]}), to_table({"x": [3.0]}))
    subset = stacked.take(np.array([2, 0]))
    assert subset.get_column("x").values.tolist() == [3, 1]
    assert pickle.loads(pickle.dumps(subset)).get_column("x").values.tolist() == [3, 1]


def test_predict_respects_n_jobs_of_fit(monkeypatch):
    fit = ak.fit("y ~ x", {"y": [1.0, 3.0, 2.0, 5.0], "x": [1.0, 2.0, 3.0, 4.0]}, n_jobs=1)
    monkeypatch.setattr(parallel, "_count_cores", lambda: 4)
    monkeypatch.setattr(
        parallel, "start_worker_threads", lambda *_: pytest.fail("Threads started with n_jobs=1.")
    )
    assert fit.predict({"x": np.zeros(300_000)})["mean"].to_numpy() == pytest.approx(0, abs=1e-12)
