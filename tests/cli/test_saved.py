"""Tests of `--save` and the `predict` command."""

import csv
import io
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from saved_cases import make_table

V1_DIRECTORY = Path(__file__).parents[1] / "saved" / "v1"


@pytest.mark.parametrize("command", ["fit", "select", "compare"])
def test_predict_command_matches_predict_flag(run_cli, command):
    arguments = "line.csv 'y ~ x' --predict line.csv --level 0.9 --format json --save m.json"
    original = run_cli(f"{command} {arguments}")
    assert "Wrote 'm.json'" in original.err
    reloaded = run_cli("predict m.json line.csv --level 0.9 --format json")
    frames = (pd.DataFrame(result.json["predictions"]) for result in (original, reloaded))
    pd.testing.assert_frame_equal(*frames)


def test_predict_reuses_saved_reader_options_unless_overridden(run_cli):
    Path("d.csv").write_text("x;y\n1,5;1\n2,5;3\n-9;4\n3,5;2\n4,5;5\n")
    run_cli("fit d.csv 'y ~ x' --decimal , --na -9 --save m.json")
    Path("a.csv").write_text("id;x\na;2,500\nb;-9\n")
    Path("b.csv").write_text("id;x\na;2.500\n")
    first_row, missing_row = run_cli("predict m.json a.csv --format json").json["predictions"]
    assert first_row["mean"] == pytest.approx(2.2) and missing_row["mean"] is None
    assert run_cli("predict m.json b.csv --decimal . --format json").json["predictions"] == [
        first_row
    ]


def test_csv_output_escapes_labels(run_cli):
    result = run_cli(
        [
            "predict",
            str(V1_DIRECTORY / "ordinal.json"),
            str(V1_DIRECTORY / "new.csv"),
            "--format",
            "csv",
        ]
    )
    assert [row["level"] for row in csv.DictReader(io.StringIO(result.out))][:2] == ["'=low", "mid"]


def test_saved_distribution_gives_same_quantiles(run_cli):
    flags = "--quantile 0.1,0.9 --format json"
    original = run_cli(
        f"dist penguins.csv body_mass_g --candidates gamma,normal --save m.json {flags}"
    )
    frames = (
        pd.DataFrame(result.json["quantiles"])
        for result in (original, run_cli(f"predict m.json {flags}"))
    )
    pd.testing.assert_frame_equal(*frames, rtol=1e-4)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit line.csv 'y ~ x' --save line.csv", "would overwrite an input"),
        ("select line.csv 'y ~ x' --save a --report ./a", "the same file"),
        ("predict line.csv line.csv", "not an akaike model file"),
        (f"predict '{V1_DIRECTORY}/linear.json'", "Name a file of the rows"),
        (f"predict '{V1_DIRECTORY}/gamma.json' line.csv", "no column 'z'"),
        (f"predict '{V1_DIRECTORY}/distribution.json' line.csv", "holds a distribution"),
        ("fit line.csv 'y ~ x' --exact-baseline", "--exact-baseline has no effect"),
        ("select line.csv 'y ~ x' --no-group-effects", "Add --save"),
    ],
    ids=range(8),
)
def test_invalid_arguments_are_rejected(run_cli, command, message):
    result = run_cli(command)
    assert result.status == 2 and message in result.err


@pytest.mark.parametrize("command", ["fit", "select", "compare"])
def test_mixed_model_save_is_rejected_before_reading_data(run_cli, command):
    result = run_cli(f"{command} absent.csv 'y ~ x + (x | school/pupil)' --save m.json")
    assert result.status == 2 and "school" in result.err and "pupil" in result.err
    assert "--group-effects" in result.err and "--no-group-effects" in result.err


@pytest.mark.slow(cases=1)
@pytest.mark.parametrize("command", ["fit", "select"])
def test_flags_control_disclosure_in_saved_file(run_cli, command):
    (data := make_table()).to_csv("d.csv")
    last_event_time = f"{data['t'][data['died']].max():.12f}"[:-2]
    for arguments, sensitive_text, is_disclosed in [
        ("'y ~ x + (1 | site)' --group-effects", '"s3"', True),
        ("'y ~ x + (1 | site)' --no-group-effects", '"s3"', False),
        ("'Surv(t, died) ~ x' --exact-baseline", last_event_time, True),
        ("'Surv(t, died) ~ x'", last_event_time, False),
    ]:
        assert run_cli(f"{command} d.csv {arguments} --save m.json").status == 0
        assert (sensitive_text in Path("m.json").read_text()) == is_disclosed


def test_saving_with_few_events_requires_exact_baseline_flag(run_cli):
    make_table(9).to_csv("d.csv")
    result = run_cli("fit d.csv 'Surv(t, died) ~ x' --save m.json")
    assert result.status == 2 and "give --exact-baseline" in result.err


def test_predict_does_not_import_numba():
    script = f"""
import sys
from akaike.cli.main import main
for name, more in [("mixed", []), ("cox", ["--survival", "1"]), ("families", [])]:
    model_path = {str(V1_DIRECTORY)!r} + f"/{{name}}.json"
    assert main(["predict", model_path, {str(V1_DIRECTORY / "new.csv")!r}, *more]) == 0
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
