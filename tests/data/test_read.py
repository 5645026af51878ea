"""Tests of reading delimited text, Excel and Parquet files in common layouts."""

import datetime as dt
import io

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from akaike.data.files.read import read
from akaike.data.table import open_table, to_table
from akaike.runtime.errors import InputError

COLUMN_NAMES = ["mass", "temp", "site", "day"]
PLAIN_CSV = """mass,temp,site,day
2160,14.3,None,2024-03-02
2198,16.13,café,2024-03-11
2044,-4.5,None,2024-03-27
"""
EUROPEAN_CSV = PLAIN_CSV.replace(",", ";").replace(".", ",")
ROWS = [
    COLUMN_NAMES,
    [2160, 14.3, "None", dt.date(2024, 3, 2)],
    [2198, "16.13", "café ", "2024-03-11"],
    [2044, -4.5, "None", dt.datetime(2024, 3, 27)],
]


@pytest.fixture
def write_file(tmp_path):
    def write_content(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


def build_workbook(merged_range=None, **sheets):
    excel_workbook = openpyxl.Workbook()
    excel_workbook.remove(excel_workbook.active)
    for name, rows in sheets.items():
        sheet = excel_workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if merged_range:
            sheet.merge_cells(merged_range)
    stream = io.BytesIO()
    excel_workbook.save(stream)
    return stream.getvalue()


def assert_matches_plain_csv(table):
    assert_array_equal(table.get_column("mass").values, [2160, 2198, 2044])
    assert_array_equal(table.get_column("temp").values, [14.3, 16.13, -4.5])
    assert_array_equal(table.get_column("day").values, [19784, 19793, 19809])
    assert table.get_column("site").levels == ("None", "café")
    assert_array_equal(table.get_column("site").codes, [0, 1, 0])


def with_date_format(date_format):
    text = PLAIN_CSV
    for day in (2, 11, 27):
        text = text.replace(f"2024-03-{day:02}", date_format.format(day))
    return text


EQUIVALENT_FILES = {
    "plain": PLAIN_CSV,
    "byte order mark": "\ufeff" + PLAIN_CSV,
    "CRLF": PLAIN_CSV.replace("\n", "\r\n"),
    "CR": PLAIN_CSV.replace("\n", "\r"),
    "no last line end": PLAIN_CSV.strip(),
    "tabs": PLAIN_CSV.replace(",", "\t"),
    "bars": PLAIN_CSV.replace(",", "|"),
    "aligned with spaces": PLAIN_CSV.replace(",", "   "),
    "decimal comma": EUROPEAN_CSV,
    "thousands points": EUROPEAN_CSV.replace("\n2", "\n2."),
    "thousands spaces": EUROPEAN_CSV.replace("\n2", "\n2\u202f"),
    "thousands commas": PLAIN_CSV.replace(",", "\t").replace("\n2", "\n2,"),
    "Excel's hint": "sep=;\n" + EUROPEAN_CSV,
    "quotes after spaces": '"' + PLAIN_CSV.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
    "spaces": PLAIN_CSV.replace(",", " , "),
    "trailing separators": PLAIN_CSV.replace("\n", ",\n"),
    "trailing separators in rows": PLAIN_CSV.replace("\n", ",\n").replace("day,", "day"),
    "empty rows": PLAIN_CSV.replace("\n2198", "\n\n  \n,,,\n2198") + ",,,\n",
    "a row of spaces": PLAIN_CSV + " , , , \n",
    "double spacing": PLAIN_CSV.replace("\n", "\r\r\n"),
    "title": "Survey; spring, 2024\n\n" + PLAIN_CSV,
    "details": "Exported by,LabBook,,\nVersion,3,,\n,,,\n" + PLAIN_CSV,
    "group names": "Animal,,Visit,\n" + PLAIN_CSV,
    "capitals": PLAIN_CSV.replace("mass,temp", "MASS,Temp "),
    "full width and minus": PLAIN_CSV.replace("16.13", "１６．１３").replace("-4", "−4"),
    "separate accent": PLAIN_CSV.replace("é", "e\u0301"),
    "totals": PLAIN_CSV + "6402,25.93,Total,\n",
    **{
        date_format: with_date_format(date_format)
        for date_format in (
            "{:02}.03.2024",
            "3/{}/2024",
            "3/{}/24",
            "2024/3/{} 12:00 AM",
            "{}-Mar-24",
            '"March {}, 2024"',
            "{}. März 2024",
            "2024年3月{}日",
            "2024-03-{:02}T09:00+09:00",
        )
    },
    "workbook": build_workbook(data=ROWS),
    "workbook with a title": build_workbook(data=[["Survey"], [], *[[None, *row] for row in ROWS]]),
    "second sheet": build_workbook(notes=[["About"], ["Version", 3]], data=ROWS),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_file_variant_matches_plain_csv(write_file, name):
    path = write_file(EQUIVALENT_FILES[name])
    tables = [to_table(path, COLUMN_NAMES), to_table(path, ["mass"]), to_table(read(path))]
    for table in tables:
        assert_matches_plain_csv(table)
        assert len(table.names) == 4
        assert table.notes == tables[0].notes


def test_parquet_and_stdin_match_csv(write_file, monkeypatch):
    frame = read(write_file(PLAIN_CSV))
    assert_frame_equal(read(write_file(frame.to_parquet())), frame)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(PLAIN_CSV.encode())))
    assert_frame_equal(read("-"), frame)


@pytest.mark.parametrize("marker", ["", "NA", " n/a ", "nAn", "Null", ".", "#DIV/0!", "ＮＡ"])
def test_missing_value_markers(write_file, marker):
    table = to_table(write_file(f"x,g\n1,a\n{marker},b\n3,{marker}\n"))
    assert_array_equal(table.get_column("x").values, [1, np.nan, 3])
    assert_array_equal(table.get_column("g").codes, [0, 1, -1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n,\n", "no rows"),
        ("1.5\n2.5\n", "no column names"),
        ("1,5,2\n3,4,1\n", "no column names"),
        ("x,y\n1,2,3\n4,5\n", "line 2 has 3"),
        ("x,y\n1,2\n\n3\n4,5,6\n", "line 4 has 1"),
        ('x,y,z\n1,2,3\n"4,5",6\n7,8,9\n', "line 3 has 2"),
        ('x,y\n1,a\n2,"b\n3,c\n', "quote in line 3 is not closed"),
        ('x,y\n1,"a\n2,b\n3,"c\n4,d\n', "quote in line 2 is not closed"),
        ('x,y\n1,"a\nb"\n\n2,c\nfew,d\n', "'few' in line 6"),
        ("x,y\nkg,m\n1,2\n3,4\n", "Delete line 2 if it is a row of units"),
        ("x,y,x\n1,2,3\n", "'x' is repeated"),
        ("Title\nxs,y\n1,2\n", "no column 'x'. Did you mean 'xs'"),
        ('x\n"1,234"\n12\n', "thousands="),
        ("x\né\n".encode("cp1252"), "line 2.*--encoding.*cp932.*cp1252.*utf-16"),
        ("x,y\n1,2\n".encode("utf-16-le"), "--encoding"),
        (b"PK\x03\x04 broken", "cannot be opened as a workbook"),
        (b"PAR1\x15 broken", "Parquet file cannot be read"),
        (build_workbook(a=[[], ["x"], [1], [], [2], ["few"]]), "'few' in row 6"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_malformed_file_error_identifies_cause(write_file, content, message):
    with pytest.raises(InputError, match=message):
        to_table(write_file(content), ["x"]).get_column("x")


def test_invalid_unused_columns_raise_no_error(write_file):
    table = to_table(
        write_file("x,a,a,day,n\n1,u,U,01/02/2024,1\n2,U,u,02/01/2024,2\n3,u,u,,few\n")
    )
    assert_array_equal(table.get_column("x").values, [1, 2, 3])


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x;y\n1,234;1\n", {"decimal": ","}, 1.234),
        ("x;y\n1,234;1\n", {"thousands": ","}, 1234),
        ("x;y\n1.234;1\n", {"thousands": "."}, 1234),
        ("x;y\n1.234;1\n", {"decimal": "."}, 1.234),
        ("x\n1,5\n2\n", {}, 1.5),
        ("x:y\n1:2\n", {"sep": ":"}, 1),
        ("x\n01/02/1970\n", {"dayfirst": True}, 31),
        ("x\n01/02/1970\n", {"dayfirst": False}, 1),
        ("x,気温\n1,2\n".encode("cp932"), {"encoding": "cp932"}, 1),
        ("x\ty\n1\t2\n".encode("utf-16"), {"encoding": "utf-16"}, 1),
        (build_workbook(a=[["x"], [1.234], ["1,5"]]), {"decimal": ","}, 1.234),
        (build_workbook(a=[["x"], [1]], b=[["x"], [2]]), {"sheet": "B"}, 2),
        (build_workbook(a=[["x"], [1]], b=[["x"], [2]]), {"sheet": 1}, 2),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_reader_options(write_file, content, options, expected):
    assert to_table(read(write_file(content), **options)).get_column("x").values[0] == expected
    assert open_table(write_file(content), ["x"], **options).get_column("x").values[0] == expected


@pytest.mark.parametrize(
    "options",
    [{"encoding": "zip"}, {"sep": ";;"}, {"decimal": "x"}, {"thousands": 1}, {"dayfirst": "no"}],
)
def test_invalid_options_are_rejected(write_file, options):
    with pytest.raises(InputError, match=next(iter(options))):
        read(write_file(PLAIN_CSV), **options)


def test_invalid_paths_are_rejected(write_file):
    path = write_file(PLAIN_CSV)
    with pytest.raises(InputError, match=r"Did you mean 'table\.csv'"):
        read(path.with_name("tabel.csv"))
    with pytest.raises(InputError, match="is a directory"):
        read(path.parent)


@pytest.mark.parametrize(
    ("text", "names", "row_count"),
    [
        ("Exported by,LabBook\nVersion,3\n\nx,y\n1,2\n3,4\n5,6\n", ["x", "y"], 3),
        ("Title\n\nx\n1\n2\n", ["x"], 2),
        ("body mass\n1\n2\n", ["body mass"], 2),
        ("country,2019,2020\na,1,2\nb,3,4\n", ["country", "2019", "2020"], 2),
        ("x,\n1,2\n3,5\n", ["x", "Unnamed: 1"], 2),
        ("Title\ny,note\n1,\n2,\n3,a\n4,\n", ["y", "note"], 4),
        ("g,x\na,1\n\nb,NA\nc,3\nd,4\ne,5\n", ["g", "x"], 5),
        (",x\n0,5\n1,7\n", ["x"], 2),
        ("p,,q\na,b,c\na,d,e\nf,b,e\n", ["p", "Unnamed: 1", "q"], 3),
        ("x,y\n1,\n2,\n3,4\n5,6\n", ["x", "y"], 4),
        ("x,y\n1,2\nNA,NA\n", ["x", "y"], 2),
    ],
)
def test_header_detection_without_expected_names(write_file, text, names, row_count):
    frame = read(write_file(text))
    assert (list(frame), len(frame)) == (names, row_count)


def test_expected_names_locate_header_and_sheet(write_file):
    table = to_table(write_file("Size,Place\nx,y\n1,2\n"), ["x"])
    assert table.names == ["x", "y"]
    assert "from line 2" in table.notes[0]
    table = to_table(write_file(build_workbook(first=ROWS, second=[["x"], [5]])), ["x"])
    assert table.names == ["x"]
    assert "'second' was read, not 'first'" in table.notes[0]


def test_inferred_conventions_are_noted(write_file):
    def read_notes(text):
        return " ".join(to_table(write_file(text)).notes)

    with pytest.raises(InputError, match=r"'1\.234' in line 2 may be decimal"):
        read_notes("x;y\n1.234;1\n")
    assert "'1.234' was read as 1234" in read_notes("x;y\n1.234;1,5\n")
    assert "left out" in read_notes("g,x\na,1\nb,2\nTotal,3\n")
    assert "left out" in read_notes("g,x\na,1\nb,2\nTotal,7\n")
    assert "read as data" in read_notes("g,x\npoor,1\ngood,2\naverage,7\n")
    assert read_notes("x;y\n1.234;1\n1.234.567;2\n") == read_notes(PLAIN_CSV) == ""


def test_merged_cell_label_fills_all_merged_rows(write_file):
    rows = [["g", "x"], ["a", 1], [None, 2], ["b", 3]]
    assert read(write_file(build_workbook(merged_range="A2:A3", data=rows)))["g"].tolist() == [
        "a",
        "a",
        "b",
    ]


def test_large_file(write_file):
    """The file is large enough to be read in place and in chunks."""
    row_count = 70_000
    rows = [
        f'{i},"a, {"b" * 50}",p{i} ,{"007" if i < row_count - 1 else "x"}\n'
        for i in range(row_count)
    ]
    text = "\ufeffTitle\ni,note,id,code\n" + "".join(rows)
    table = to_table(write_file(text), ["i"])
    assert_array_equal(table.get_column("i").values, np.arange(row_count))
    assert table.get_labels("code").levels == ("007", "x")
    assert table.frame["id"][5] == "p5"
    assert table.format_row(row_count - 1) == f"line {row_count + 2}"
    with pytest.raises(InputError, match="line 60003 has 1"):
        read(write_file(text.replace(rows[60_000], "1\n")))
    with pytest.raises(InputError, match="--encoding"):
        read(write_file(text.encode() + b"1,\xe9,p,x\n"))
