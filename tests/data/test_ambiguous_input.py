"""Tests of tables that would silently give wrong results if parsed literally."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import akaike as ak
from akaike.data.table import open_table, to_table
from akaike.runtime.errors import InputError

Y = [1.0, 3, 2, 5, 4, 7]
LINEAR_DATA = {"y": Y, "x": [1, 2, 3, 4, 5, 6]}
parametrize_entry_points = pytest.mark.parametrize("entry_point", [ak.fit, ak.select])


@pytest.fixture
def write_csv(tmp_path):
    def write_content(text):
        path = tmp_path / "table.csv"
        path.write_text(text.replace(" / ", "\n") + "\n", encoding="utf-8")
        return path

    return write_content


def build_column(values):
    return to_table({"x": values}).get_column("x")


@parametrize_entry_points
def test_prediction_file_notes_are_added_to_result_once(entry_point, write_csv):
    result = entry_point("y ~ x", LINEAR_DATA)
    for _ in range(2):
        result.predict(write_csv("x;z / 1.000;0,5 / 2.000;2"))
    assert sum("'1.000' was read as 1000" in note for note in result.notes) == 1


@parametrize_entry_points
def test_dates_and_numbers_are_not_interchangeable(entry_point):
    date_result = entry_point("y ~ x", {"y": Y, "x": pd.date_range("2024-01-01", periods=6)})
    numeric_result = entry_point("y ~ x", LINEAR_DATA)
    assert_allclose(date_result.predict({"x": "2024-01-03"}), numeric_result.predict({"x": 3}))
    with pytest.raises(InputError, match="holds numbers in the new rows, but dates"):
        date_result.predict({"x": 45323})
    with pytest.raises(InputError, match="holds dates in the new rows, but numbers"):
        numeric_result.predict({"x": "2024-01-01"})


def test_empty_line_in_prediction_file_retains_its_row_position(write_csv, tmp_path):
    fit = ak.fit("y ~ x", LINEAR_DATA)
    expected = fit.predict({"x": [np.nan, 1, np.nan, 3]})
    assert_allclose(fit.predict(write_csv("x\n\n1\n\n3\n")), expected)
    workbook = openpyxl.Workbook()
    for cell in ("x", None, 1, None, 3):
        workbook.active.append([cell])
    workbook.save(tmp_path / "new.xlsx")
    assert_allclose(fit.predict(tmp_path / "new.xlsx"), expected)
    assert len(fit.predict(write_csv("x,z / 1,a / , / 3,b"))) == 2
    assert "above line 4" in fit.notes[-1]


@pytest.mark.parametrize("limit", ["<0.1", "< 0,1", "＜0.1", ">=9", "≤1", "<LOD"])
def test_detection_limits_in_numeric_column_are_rejected(limit):
    values = [limit, limit, limit, "0,4", "0,5", limit, "0,7"]
    with pytest.raises(InputError, match="limits among its numbers"):
        build_column(values)
    assert len(build_column(pd.Categorical(values)).levels) == 4


@pytest.mark.parametrize("categories", [["<5", "5-10", ">10"], ["<5", ">=5"], ["0", "1-5", ">5"]])
def test_range_categories_are_labels(categories):
    assert len(build_column(categories * 2).levels) == len(categories)


@pytest.mark.parametrize(
    "date_text", ["2024/3/1(金)", "2024年3月1日（金） 0:00", "2024年3月1日 金曜日", "令和6年3月1日"]
)
def test_japanese_dates(date_text):
    assert build_column([date_text, "令和元年5月1日"]).values.tolist() == [19783, 18017]


def test_japanese_era_initials_are_rejected():
    with pytest.raises(InputError, match="Japanese era"):
        build_column(["R6.3.1", "H31.4.30"])


@pytest.mark.parametrize(
    "text",
    [
        "id,y,x / a,1,2 / b,2,3 / c,4,7 / d,5,8 / ,12,20",
        "id,y,x / 1,1,2 / 2,2,3 / 3,4,7 / 4,5,8 / ,12,20",
        "y,x / 1,2 / 2,3 / 4,7 / 5,8 / 12,20",
        "g,y / a,1 / a,2 / Subtotal,3 / b,4 / b,5 / Subtotal,9 / Total,12",
        "g,y / a,1 / a,2 / a Total,3 / b,4 / b,5 / b Total,9 / Grand Total,12",
        "g,y / a,1 / a,2 / Total,3 / b,4 / b,5 / Total,9",
        "g,y / a,1 / a,2 / 小計,3 / b,4 / b,5 / 小計,9 / ,12",
    ],
)
def test_total_rows_are_excluded(text, write_csv):
    table = open_table(write_csv(text))
    assert table.get_column("y").values.tolist() == [1, 2, 4, 5]
    assert "left out" in table.notes[-1].lower()


@pytest.mark.parametrize(
    "text",
    [
        "y,x / 1,2 / 2,3 / 3,5",
        "y / 1 / 2 / 3 / 4 / 10",
        "y,x / -1,-1 / 1,-1 / -1,1 / 1,1 / 0,0",
        "id,y,x / a,1,2 / b,2,3 / c,4,7 / ,7,9",
        "g,y / free,1 / bound,2 / total,4 / free,4 / bound,5 / total,7",
    ],
)
def test_non_total_rows_are_retained(text, write_csv):
    table = open_table(write_csv(text))
    assert (len(table), table.notes) == (text.count("/"), [])
