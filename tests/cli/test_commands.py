import html
import inspect
import io
import json
import re
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

import akaike as ak
from akaike.cli.converters import parse_candidate
from akaike.cli.parser import COMMANDS, build_command_parser
from akaike.families.catalogue import FAMILIES

FORMULA = "body_mass_g ~ sex + poly(bill_length_mm, 2) + bill_depth_mm + flipper_length_mm"
SELECT = f"select penguins.csv '{FORMULA}'"


def to_records(table, index_name):
    return table.reset_index(names=index_name).to_dict("records")


def test_demo_data_flag_prints_dataset(run_cli, tmp_path):
    assert run_cli("demo --data") == (0, (tmp_path / "penguins.csv").read_text(), "")


def test_demo(run_cli):
    status, out, _ = run_cli("demo")
    assert status == 0
    assert "160 models of body_mass_g, ranked by AICc\n333 rows" in out
    assert "Palmer penguins (CC0)" in out
    assert max(map(len, out.splitlines())) <= 80


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (
            "--criterion bic --top 3 --also tic,loo",
            {"criterion": "bic", "top": 3, "also": ["tic", "loo"]},
        ),
        ("--top all --min-terms 1 --max-terms 2", {"top": None, "min_terms": 1, "max_terms": 2}),
        (
            "--keep 'poly(bill_length_mm, 2)' --exclude sex,bill_depth_mm --within 500",
            {
                "keep": "poly(bill_length_mm, 2)",
                "exclude": [("sex", "bill_depth_mm")],
                "within": 500,
            },
        ),
        (
            "--criterion cv --cv 3 --repeats 2 --seed 4",
            {"criterion": "cv", "cv": ak.Folds(3, 2), "seed": 4},
        ),
        ("--criterion cv --cv island", {"criterion": "cv", "cv": "island"}),
        ("--also cv --cv 2 --groups island", {"also": "cv", "cv": ak.Folds(2, groups="island")}),
        ("--also cv --cv 2 --time year", {"also": "cv", "cv": ak.Folds(2, time="year")}),
        ("--weights year --n-jobs 1 --no-progress", {"weights": "year"}),
    ],
)
def test_flags_match_python_options(run_cli, flags, options):
    expected = json.loads(ak.select(FORMULA, "penguins.csv", **options).to_json())
    assert run_cli(f"{SELECT} {flags} --format json").json == expected


@pytest.mark.parametrize(
    ("command", "function"),
    [("select", ak.select), ("compare", ak.compare), ("fit", ak.fit), ("dist", ak.distributions),
     ("optimism", ak.optimism), ("select", ak.read)],
)  # fmt: skip
def test_every_text_representable_option_has_flag(command, function):
    positional = {"formula", "data", "candidates", "values", "truth", "model", "path"}
    options = inspect.signature(function).parameters.keys() - positional - {"loss", "fitter"}
    assert {f"--{name.replace('_', '-')}" for name in options} <= set(
        build_command_parser(command).flag_names
    )


def test_every_flag_is_documented():
    documentation = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text(
        encoding="utf-8"
    )
    flags = {flag for name in COMMANDS for flag in build_command_parser(name).flag_names} - {"-h"}
    assert flags <= set(re.findall(r"--[a-z-]+", documentation))


def test_additional_results_have_separate_json_keys(run_cli):
    flags = "--importance --average conditional --predict penguins.csv --level 0.9"
    output = run_cli(f"{SELECT} {flags} --validate 3 --simulate 5 --truth 2 --format json").json
    ranking = ak.select(FORMULA, "penguins.csv")
    assert output["importance"] == to_records(ranking.importance(), "term")
    assert output["average"] == to_records(ranking.average("conditional", 0.9), "coefficient")
    assert output["validation"] == to_records(ranking.validate(3).table, "metric")
    assert output["predictions"][0] == {"row": 1, **ranking.predict("penguins.csv", 0.9).iloc[0]}
    assert output["predictions"][3]["mean"] is None
    simulation = ranking.simulate(1, 5)
    assert output["simulation"] == to_records(simulation[simulation.any(axis=1)], "model")


@pytest.mark.parametrize("flags", ["--validate bootstrap=7", "--validate bootstrap --bootstrap 7"])
def test_bootstrap_validation(run_cli, flags):
    assert "the bootstrap with 7 resamples" in run_cli(f"{SELECT} {flags}").out


def test_compare_parses_families_and_links(run_cli):
    output = run_cli(
        "compare penguins.csv 'binomial probit: sex ~ body_mass_g' 'sex ~ year:bill_depth_mm' "
        "--family binomial --format json"
    ).json
    probit = ak.fit("sex ~ body_mass_g", "penguins.csv", family="binomial", link="probit")
    logliks = {row["model"]: row["loglik"] for row in output["table"]}
    assert logliks["binomial probit: sex ~ body_mass_g"] == pytest.approx(probit.loglik)


def test_fit(run_cli):
    output = run_cli("fit line.csv 'y ~ x' --also loo_mse --predict line.csv --format json").json
    assert [row["estimate"] for row in output["coefficients"]] == pytest.approx([0.6, 0.8])
    assert (output["n"], output["k"], output["dispersion"]) == (5, 3, pytest.approx(0.72))
    assert output["loo_mse"] == pytest.approx(1.8115, abs=1e-4)
    assert output["predictions"][4]["mean"] == pytest.approx(4.6)


def test_dist(run_cli):
    Path("hours.csv").write_text("hours,running\n1.5,no\n2.5,yes\n3,no\n5,no\n")
    flags = "--censored running --candidates exponential --quantile 0.5 --format json"
    (median,) = run_cli(f"dist hours.csv hours {flags}").json["quantiles"]
    assert median["estimate"] == pytest.approx(12 / 3 * 0.693147, rel=1e-5)


def test_theory_commands(run_cli):
    assert float(run_cli("kl 'normal(mean=0, sd=1)' 'normal(mean=1, sd=2)'").out) == pytest.approx(
        0.443147
    )
    assert run_cli("kl 0.5,0.5 1,0 --format json").json["kl"] is None
    assert run_cli("pseudo-true 'exponential(rate=1)' normal --format json").json[
        "trace"
    ] == pytest.approx(5)
    flags = "--n 20 --reps 2000 --fixed sd=1 --plot b.png --format json"
    total = run_cli(f"optimism 'normal(mean=0, sd=1)' normal {flags}").json["table"][3]
    assert total["mean"] == pytest.approx(1, abs=4 * total["se"])
    assert Path("b.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("output_format", "notes_in_stdout"), [("csv", False), ("latex", False), ("markdown", True)]
)
def test_notes_stream_depends_on_output_format(run_cli, output_format, notes_in_stdout):
    _, out, err = run_cli(f"{SELECT} --format {output_format}")
    assert ("Dropped 11 rows" in out, "Dropped 11 rows" in err) == (
        notes_in_stdout,
        not notes_in_stdout,
    )


def test_csv_output_is_the_requested_table(run_cli):
    table = pd.read_csv(
        io.StringIO(run_cli("fit line.csv 'y ~ x' --predict line.csv --format csv").out)
    )
    assert table["mean"].tolist() == pytest.approx([1.4, 2.2, 3, 3.8, 4.6])


def test_reader_flags_apply_to_stdin_and_prediction_file(run_cli, monkeypatch):
    text = "気温;y\n1,000;1\n2,000;3\n3,000;2\n4,000;5\n5,000;4\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode("cp932"))))
    Path("new.csv").write_text("気温;z\n1,500;0\n", encoding="cp932")
    flags = "--encoding cp932 --sep ';' --decimal , --predict new.csv --format json"
    assert run_cli(f"fit - 'y ~ 気温' {flags}").json["predictions"][0]["mean"] == pytest.approx(1.8)


@pytest.mark.parametrize("sheet", ["1", "2024"])
def test_sheet_is_selected_by_index_or_numeric_name(run_cli, sheet):
    with pd.ExcelWriter("book.xlsx") as workbook:
        pd.read_csv("line.csv").to_excel(workbook, sheet_name="2023", index=False)
        pd.read_csv("line.csv").head(4).to_excel(workbook, sheet_name="2024", index=False)
    assert run_cli(f"fit book.xlsx 'y ~ x' --sheet {sheet} --format json").json["n"] == 4


def test_report_includes_command_line(run_cli):
    command = "compare line.csv 'y ~ x' --report out.html"
    assert run_cli(command).status == 0
    assert f"akaike {command}" in html.unescape(Path("out.html").read_text(encoding="utf-8"))


def test_command_runs_inside_scheduler_connection(run_cli, monkeypatch):
    @contextmanager
    def connect(address):
        print(f"open {address}")
        yield
        print("close")

    monkeypatch.setattr("akaike.cli.main.connect", connect)
    assert re.fullmatch(
        r"open mock\n.*AICc.*\nclose\n", run_cli(f"{SELECT} --scheduler mock").out, re.S
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("full=y ~ a + b", ("full", "y ~ a + b", None, None)),
        ("M 2 (df=3) = y ~ bs(a, df=3)", ("M 2 (df=3)", "y ~ bs(a, df=3)", None, None)),
        ("skewed=gamma log: y ~ a:b", ("skewed", "y ~ a:b", "gamma", "log")),
        ("gamma: skewed=y ~ I(a == 1)", ("skewed", "y ~ I(a == 1)", "gamma", None)),
        ("high=I(y >= 1) ~ a", ("high", "I(y >= 1) ~ a", None, None)),
        *(
            (text, (text, text, None, None))
            for text in (
                "y ~ bs(a, df=3)",
                "I(y == 1) ~ a",
                "y == 1 ~ a",
                "y >= 1 ~ a",
                "`a=b` ~ x",
                "C(y, reference=1) ~ x",
            )
        ),
    ],
)
def test_parse_candidate_extracts_name(text, expected):
    assert parse_candidate(text) == (*expected, False)


def test_candidate_names_apply_to_table_and_truth_flag(run_cli):
    models = "'2=y ~ 1' 'skewed=gamma: y ~ x'"
    result = run_cli(f"compare line.csv {models} --simulate 2 --truth 2")
    assert "The data came from 2." in result.out
    table = run_cli(f"compare line.csv {models} --format json").json["table"]
    expected = ak.fit("y ~ x", "line.csv", family="gamma").loglik
    assert {row["model"]: row["loglik"] for row in table}["skewed"] == pytest.approx(expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_accepted_as_candidate_prefix(family):
    assert parse_candidate(f"{family}: y ~ a:b")[1:4] == ("y ~ a:b", family, None)
    for link in FAMILIES[family].links:
        assert parse_candidate(f"m=select: {family} {link}: y ~ x") == (
            "m",
            "y ~ x",
            family,
            link,
            True,
        )
