import numpy as np
import pandas as pd
import pytest

import akaike as ak

FORMULA = "body_mass_g ~ flipper_length_mm + bill_length_mm + bill_depth_mm + sex"
SELECT = f"select penguins.csv '{FORMULA}'"


def test_stacked_confidence_set_matches_python_api(run_cli):
    output = run_cli(f"{SELECT} --confidence-set 0.99 --stack --coefficients --format json").json
    expected = ak.select(FORMULA, "penguins.csv").confidence_set(0.99).stack().table
    for column in ("weight", "cumulative", "redundant"):
        np.testing.assert_allclose([row[column] for row in output["table"]], expected[column])
    assert output["weighting"]["stacked"]
    assert "flipper_length_mm" in output["journal"][0]


@pytest.mark.parametrize("output_format", ["table", "csv", "markdown", "latex"])
def test_coefficient_table_in_every_text_format(run_cli, output_format):
    assert run_cli(f"{SELECT} --coefficients --format {output_format}").out.count(
        "Intercept"
    ) == 1 + (output_format == "table")


def test_max_correlation_with_ebic(run_cli):
    output = run_cli(f"{SELECT} --max-correlation 0.6 --criterion ebic --format json").json
    assert (output["n_models"], output["criterion"]) == (12, "ebic")


def test_validation_on_external_file(run_cli, tmp_path):
    pd.read_csv("penguins.csv").tail(50).to_csv("other.csv", index=False)
    output = run_cli(f"{SELECT} --validate-on other.csv --format json --report r.html").json
    expected = ak.select(FORMULA, "penguins.csv").validate(data="other.csv").table["honest"]
    np.testing.assert_allclose([row["honest"] for row in output["validation"]], expected)
    assert "Calibration on other data" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert run_cli(f"{SELECT} --validate-on other.csv --report other.csv").status == 2
    assert run_cli(f"{SELECT} --validate-on other.csv --validate").status == 2


@pytest.mark.parametrize(("prefix", "family"), [("", "gaussian"), ("gamma: ", "gamma")])
def test_selection_procedure_as_candidate(run_cli, prefix, family):
    candidates = f"'all=select: {prefix}{FORMULA}' 'body_mass_g ~ sex'"
    row = run_cli(f"compare penguins.csv {candidates} --cv 5 --format json").json["table"][0]
    expected = ak.select(FORMULA, "penguins.csv", family=family).validate(5).table["honest"]
    assert (row["model"], row["cv_mse"]) == ("all", pytest.approx(expected["mse"]))
