"""Tests of the input file of `--predict`."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("command", ["fit", "select", "compare"])
@pytest.mark.parametrize(
    "new_csv", ["x;z\n1.000;a\n2.000;b\n", "x\n1.000\n2.000\n", "x\n1000.0\n2000.0\n"]
)
def test_ambiguous_numbers_use_decimal_mark_of_training_data(run_cli, command, new_csv):
    Path("old.csv").write_text("y;x\n1;1000,5\n3;2000,5\n2;3000,5\n5;4000,5\n4;5000,5\n")
    Path("new.csv").write_text(new_csv)
    Path("plain.csv").write_text("x\n1000\n2000\n")
    actual, expected = (
        run_cli(f"{command} old.csv y~x --predict {name}.csv --format json").json
        for name in ("new", "plain")
    )
    assert actual["predictions"] == expected["predictions"]
    assert any("read as 1000" in note for note in actual["notes"]) == ("1.000" in new_csv)


def test_empty_line_retains_its_row_position(run_cli):
    Path("new.csv").write_text("x\n1\n\n3\n")
    rows = run_cli("fit line.csv y~x --predict new.csv --format json").json["predictions"]
    assert [row["mean"] for row in rows] == [pytest.approx(1.4), None, pytest.approx(3)]


@pytest.mark.parametrize("flags", ["--na -999,--", "--na=-- --na -999", "--na -- --na=-999"])
def test_missing_value_codes_apply_to_both_files(run_cli, flags):
    Path("old.csv").write_text("y,x\n1,1\n3,2\n2,3\n5,4\n4,5\n7,--\n-999,6\n")
    Path("new.csv").write_text("x\n-999\n3\n")
    rows = run_cli(f"fit old.csv y~x {flags} --predict new.csv --format json").json["predictions"]
    assert [row["mean"] for row in rows] == [None, pytest.approx(3)]


def test_interval_flag_selects_interval_type(run_cli):
    Path("new.csv").write_text("x\n1\n")
    command = "select line.csv y~x --criterion aic --average --predict new.csv --format json"
    default, unconditional = (
        run_cli(command + flag).json for flag in ("", " --interval unconditional")
    )
    # The slope is 0.8, with a standard error of √0.12 on 3 degrees of freedom.
    assert default["average"][1]["upper"] == pytest.approx(0.8 + 3.182446 * 0.12**0.5)
    assert unconditional["average"][1]["upper"] != default["average"][1]["upper"]
    assert unconditional["predictions"][0]["upper"] != default["predictions"][0]["upper"]
