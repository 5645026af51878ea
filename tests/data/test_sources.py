"""Tests that the data types and conventions of a source file or frame are preserved."""

import datetime as dt
import zipfile

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from cases import make_table

import akaike as ak
from akaike.data.table import to_table

ROWS = [["y", "x", "site"], [1, 2.5, "low"], [3, 1.5, "high"], [2, 4.5, "low"], [6, 3.5, "high"]]


def write_workbook(path, rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(path := path / "t.xlsx")
    return path


def write_csv(directory, text, filename="t.csv"):
    (directory / filename).write_text(text, encoding="utf-8")
    return directory / filename


@pytest.mark.parametrize(
    "name", ["id", "Subject_ID", "patientId", "USERID", "no", "No.", "index", "rownames", "患者ID"]
)
@pytest.mark.parametrize("dtype", [int, float, str, "category", "Int64"])
def test_serial_numbers_are_identifiers(name, dtype):
    assert to_table({name: pd.Series([3, 1, 2]).astype(dtype)}).is_identifier(name)


@pytest.mark.parametrize(
    ("name", "values"),
    [(name, [3, 1, 2]) for name in ("year", "lipid", "price_index", "no_of_rooms", "number")]
    + [("id", [1, 1, 2]), ("index", [1.5, 2, 3])],
)
def test_other_numeric_columns_are_not_identifiers(name, values):
    assert not to_table({name: values}).is_identifier(name)


@pytest.mark.parametrize("load", [lambda data: data, lambda data: dd.from_pandas(data, 2)])
def test_dot_omits_numeric_identifier(load):
    row_count = 24_000
    data = make_table(n=row_count)[["y", "a"]].assign(
        id=range(row_count), year=range(row_count), site_id=np.arange(row_count) % 12_000
    )
    fit = ak.fit("y ~ .", load(data))
    assert list(fit.coef.index) == ["Intercept", "a", "year", "site_id"]
    assert "leaves out id" in fit.notes[0]
    assert ak.fit("y ~ id + I(a > 0)", load(data)).k == 4


def test_parquet_preserves_types_labels_and_order(tmp_path):
    data = pd.DataFrame(
        {
            "site": pd.Categorical([3, 1, 2]),
            "grade": pd.Categorical([3, 1, 2], ordered=True),
            "size": pd.Categorical(["S", "L", "M"], ["S", "M", "L"], ordered=True),
            "land": ["NA", "EU", None],
            "code": ["007", "7", "08"],
        }
    )
    data.to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(ak.read(tmp_path / "t.parquet"), data)
    assert ak.read(tmp_path / "t.parquet", na="NA")["land"].count() == 1


SIZES = pd.Categorical(["S", "L", None, "M"], ["S", "M", "L"], ordered=True)
ENUM_FRAME = pl.DataFrame({"x": pl.Series(["S", "L", None, "M"], dtype=pl.Enum(["S", "M", "L"]))})


@pytest.mark.parametrize(
    "data",
    [
        {"x": SIZES},
        {"x": pa.array(SIZES)},
        {"x": pd.arrays.ArrowExtensionArray(pa.array(SIZES))},
        pa.table({"x": pa.array(SIZES)}),
        ENUM_FRAME,
        ENUM_FRAME.to_arrow(compat_level=pl.CompatLevel.newest()),
    ],
)
def test_level_order_is_preserved(data):
    labels = to_table(data).get_column("x")
    assert (labels.levels, labels.codes.tolist()) == (("S", "M", "L"), [0, 2, -1, 1])
    assert labels.take(np.array([0, 1])).drop_unused_levels().ordered


def test_non_breaking_spaces_in_labels_are_normalized():
    data_table = to_table({"x": ["a b", "a\u00a0b", "a\u202fb"]})
    assert data_table.get_labels("x").levels == ("a b",)


@pytest.mark.parametrize(
    "trailing_rows",
    [
        [[], ["In grams"], [None, "Logger replaced"]],
        [["* estimated value"]],
        [["Masses are in grams."]],
        [[], [None, None, "provisional"]],
    ],
)
def test_footnotes_are_not_read_as_rows(tmp_path, trailing_rows):
    rows = [*ROWS, *trailing_rows]
    text = "\n".join(
        ",".join(str(cell or "") for cell in [*row, None, None, None][:3]) for row in rows
    )
    for path in (write_workbook(tmp_path, rows), write_csv(tmp_path, text)):
        frame = ak.read(path)
        assert frame.to_numpy().tolist() == ROWS[1:]
        assert "5; what is below it" in ak.fit("y ~ x", path).notes[0]


@pytest.mark.parametrize(
    "trailing_rows", [[[None, None, "new site"]], [[], [None, None, "low"]], [[], [4]]]
)
def test_sparse_last_row_is_read_as_data(tmp_path, trailing_rows):
    assert len(ak.read(write_workbook(tmp_path, [*ROWS, *trailing_rows]))) == 5


@pytest.mark.parametrize("rhs", ["x", "C(x)", "."])
def test_excel_formula_without_cached_value_is_rejected_if_used(tmp_path, rhs):
    path = write_workbook(
        tmp_path, [ROWS[0], *([y, f"=A{i}+1", site] for i, (y, _, site) in enumerate(ROWS[1:]))]
    )
    with pytest.raises(ak.InputError, match="'x' has a formula with no stored value in row 2"):
        ak.fit(f"y ~ {rhs}", path)
    assert ak.fit("y ~ site", path).n == 4


def replace_in_workbook(path, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {
            member_name: archive.read(member_name).replace(b"<v></v>", b"<v />")
            for member_name in archive.namelist()
        }
    assert any(old in part for part in parts.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(old, new))
    return path


@pytest.mark.parametrize(
    ("old", "new", "row_count"),
    [(b"<v />", b"<v>7</v>", 5), (b'"B6"><f', b'"B6" t="str"><f', 4)],
)
def test_excel_formula_with_cached_value_is_read_as_that_value(tmp_path, old, new, row_count):
    path = replace_in_workbook(write_workbook(tmp_path, [*ROWS, [4, "=1+6", "low"]]), old, new)
    assert ak.fit("y ~ x", path).n == row_count


def test_corrupt_workbook_error_suggests_saving_again(tmp_path):
    path = replace_in_workbook(write_workbook(tmp_path, ROWS), b"</sheetData>", b"</sheet")
    with pytest.raises(ak.InputError, match="save it again") as exc_info:
        ak.read(path)
    assert "password" not in str(exc_info.value).rpartition(".xlsx:")[2]


def test_minutes_and_seconds_are_durations(tmp_path):
    path = write_workbook(tmp_path, [["lap"], *([dt.time(0, 4, seconds)] for seconds in (5, 20))])
    assert (ak.read(path)["lap"] * 86_400).tolist() == pytest.approx([245, 260])
    with pytest.raises(ak.InputError, match="times written as text, such as '4:10' in row 0"):
        ak.fit("y ~ .", {"y": range(20), "lap": [f"4:{seconds}" for seconds in range(10, 30)]})


def test_missing_value_codes(tmp_path):
    path = write_csv(tmp_path, "a;b;g\n-999;--;x\n1,5;-999,0;?\n-999,00;2;y\n")
    missing = ak.read(path, na=[-999, "--", "?"]).isna()
    assert missing.to_numpy().tolist() == [[1, 1, 0], [0, 1, 1], [1, 0, 0]]
    assert ak.read(write_workbook(tmp_path, ROWS), na="2.5")["x"].count() == 3
    with pytest.raises(ak.InputError, match="na must list"):
        ak.read(path, na=[None])


@pytest.mark.parametrize("load", [lambda path: path, ak.read])
@pytest.mark.parametrize("entry_point", [ak.fit, ak.select])
def test_prediction_file_uses_number_format_of_training_data(tmp_path, load, entry_point):
    text = "y;x\n" + "".join(f"{i + i % 3},5;{i}.000\n" for i in range(1, 12))
    result = entry_point("y ~ x", load(write_csv(tmp_path, text)))
    actual = result.predict(write_csv(tmp_path, "x\n1.000\n", "new.csv"))
    pd.testing.assert_frame_equal(actual, result.predict({"x": [1000]}))


def test_missing_value_codes_apply_to_prediction_file(tmp_path):
    fit = ak.fit("y ~ x", ak.read(write_workbook(tmp_path, ROWS), na=-999))
    assert fit.predict(write_csv(tmp_path, "x\n-999\n2\n"))["mean"].isna().tolist() == [True, False]


@pytest.mark.parametrize(
    "edit",
    [
        lambda frame: frame.sort_values("a", inplace=True),
        lambda frame: frame.drop(index=[1, 2], inplace=True),
        lambda frame: frame.insert(0, "first", 1.0),
        lambda frame: frame.pop("b"),
    ],
)
def test_fit_is_unaffected_by_in_place_frame_edits(edit):
    frame = make_table().assign(site=np.arange(80) // 8, last=1)
    expected = ak.fit("y ~ a", frame.copy()).summary(robust=True, groups="site")
    fit = ak.fit("y ~ a", frame)
    edit(frame)
    pd.testing.assert_frame_equal(fit.summary(robust=True, groups="site"), expected)


@pytest.mark.parametrize("container_type", [pd.DataFrame, dict])
def test_fit_is_unaffected_by_overwritten_values(container_type):
    rng = np.random.default_rng(0)
    data = container_type({"y": rng.normal(size=6000), "a": rng.normal(size=6000)})
    expected, fit = ak.fit("y ~ a", data).score("loo_mse"), ak.fit("y ~ a", data)
    if container_type is dict:
        data["y"][:3000] = 5.0
    else:
        data.loc[:3000, "y"] = 5.0
    assert fit.score("loo_mse") == expected


def test_polars_dataframe_subclass_is_accepted():
    class Survey(pl.DataFrame):
        pass

    assert to_table(Survey({"a": [1.0, 2.0]})).get_column("a").values.tolist() == [1, 2]
