import numpy as np
import pandas as pd
import pytest

import akaike as ak

MASS_FORMULA = "body_mass_g ~ species * flipper_length_mm + year"


def is_close_to_table(records, table):
    return np.allclose(pd.DataFrame(records)[table.columns].astype(float), table)


def test_fit_inference_flags_match_python_api(run_cli):
    flags = "--summary --exp --robust --covariance --also r2 --level 0.9 --effects bill_depth_mm"
    prediction_flags = "--at 15,20 --predict penguins.csv --interval prediction"
    formula = "log(year) ~ bill_depth_mm"
    output = run_cli(f"fit penguins.csv '{formula}' {flags} {prediction_flags} --format json").json
    fit = ak.fit(formula, "penguins.csv")
    assert [row.pop("meaning") for row in output["summary"]] == ["baseline", "ratio"]
    assert is_close_to_table(output["summary"], fit.summary(0.9, exp=True, robust=True))
    assert is_close_to_table(output["covariance"], fit.covariance)
    assert is_close_to_table(
        output["effects"], fit.effects("bill_depth_mm", [15, 20], 0.9).reset_index()
    )
    assert is_close_to_table(
        output["predictions"][:3], fit.predict("penguins.csv", 0.9, "prediction")[:3]
    )
    assert output["r2"] == fit.r2
    assert (
        "is for a new value"
        in run_cli(f"fit penguins.csv '{formula}' {flags} {prediction_flags}").out
    )


def test_select_inference_flags_match_python_api(run_cli):
    flags = (
        "--summary --also r2 --effects flipper_length_mm,species --at 190,210 --at species=Gentoo"
    )
    output = run_cli(f"select penguins.csv '{MASS_FORMULA}' {flags} --format json").json
    ranking = ak.select(MASS_FORMULA, "penguins.csv")
    at = {"flipper_length_mm": [190, 210], "species": "Gentoo"}
    assert is_close_to_table(output["effects"], ranking.effects(list(at), at))
    assert is_close_to_table(output["summary"], ranking.best.summary())
    assert is_close_to_table(
        output["best"]["coefficients"], ranking.best.summary()[["estimate", "se"]]
    )
    assert np.isclose(output["table"][0]["r2"], ranking.best.r2)


def test_inference_for_distribution_cox_and_mixed_models(run_cli):
    output = run_cli("dist line.csv y --candidates normal --summary --format json").json
    assert np.isclose(output["summary"][0]["se"], np.sqrt(2 / 5))
    assert output["best"]["parameters"][0] == {"parameter": "mean", "estimate": 3}
    cox_command = "select penguins.csv 'Surv(body_mass_g, year > 2007) ~ species' --effects species"
    assert len(run_cli(f"{cox_command} --survival 4000 --format csv").out.splitlines()) == 4
    assert "r2_conditional" in run_cli("fit penguins.csv 'body_mass_g ~ sex + (1 | species)'").out


def test_saved_model_gives_same_prediction_intervals(run_cli):
    prediction_arguments = "line.csv --interval prediction --format json"
    for command in "fit", "select":
        original = run_cli(
            f"{command} line.csv 'y ~ x' --family gamma --save m.json "
            f"--predict {prediction_arguments}"
        )
        reloaded = run_cli(f"predict m.json {prediction_arguments}").json["predictions"]
        assert is_close_to_table(reloaded, pd.DataFrame(original.json["predictions"]))


@pytest.mark.parametrize("flags", ["--exp", "--robust", "--at 1", "--interval prediction"])
def test_flag_without_its_prerequisite_is_rejected(run_cli, flags):
    result = run_cli(f"fit line.csv 'y ~ x' {flags}")
    assert result.status != 0
    assert "Add" in result.err


@pytest.mark.parametrize(
    ("model", "meanings"),
    [
        ("'year ~ bill_depth_mm' --family ordinal", ["odds ratio"]),
        (
            "'body_mass_g ~ sex + dispersion(sex)' --family gamma",
            ["baseline", "ratio", "baseline dispersion", "ratio of dispersions"],
        ),
        (
            "'I(year - 2007) ~ 1 + hurdle(sex)' --family poisson",
            ["baseline", "baseline odds of a zero", "odds ratio of a zero"],
        ),
        ("'sex ~ bill_depth_mm' --link probit", ["no ratio"] * 2),
    ],
)
def test_exponentiated_coefficients_state_their_meaning(run_cli, model, meanings):
    output = run_cli(f"fit penguins.csv {model} --summary --exp --format json").json
    assert [row["meaning"] for row in output["summary"]] == meanings


def test_at_list_can_start_with_negative_value(run_cli):
    output = run_cli("fit line.csv 'y ~ x' --effects x --at -1,1 --format json").json
    assert [row["x"] for row in output["effects"]] == [-1, 1]


@pytest.mark.parametrize("name", ["k", "models"])
def test_effects_of_factor_named_like_count_column(run_cli, tmp_path, name):
    (tmp_path / "named.csv").write_text(
        f"{name},y\nlow,1\nlow,3\nlow,2\nhigh,15\nhigh,14\nhigh,16\n"
    )
    result = run_cli(f"select named.csv 'y ~ {name}' --effects {name}")
    assert result.status == 0, result.err
    assert ["high", "15.00"] in [line.split()[:2] for line in result.out.splitlines()]
