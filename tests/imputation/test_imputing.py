"""Values imputed by `missing="impute"`, and their independence of held-out responses."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import akaike as ak
from akaike.cli.main import main
from akaike.imputation import chains

ROW_COUNT = 300
IMPUTE_OPTIONS = {"missing": "impute", "imputations": 5}


@pytest.fixture
def complete_data():
    rng = np.random.default_rng(0)
    a = rng.normal(size=ROW_COUNT)
    data = pd.DataFrame(
        {"a": a, "b": np.exp(a + rng.normal(size=ROW_COUNT)), "c": rng.poisson(np.exp(a))}
    )
    data["f"] = np.array(list("pqr"))[np.digitize(a + rng.normal(size=ROW_COUNT) / 2, [-0.5, 0.5])]
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(
        rng.integers(99, size=ROW_COUNT), "D"
    )
    return data.assign(y=rng.normal(2 * a), fold=np.arange(ROW_COUNT) % 3)


@pytest.fixture
def data(complete_data):
    rng, column_names = np.random.default_rng(1), ["a", "b", "c", "f", "day"]
    return complete_data.assign(
        **{name: complete_data[name].mask(rng.random(ROW_COUNT) < 0.25) for name in column_names}
    )


def test_imputation_respects_support_and_preserves_observed_values(data, complete_data):
    original_data = data.copy()
    fit = ak.fit("y ~ a + log(b) + c + f + day", data, **IMPUTE_OPTIONS)
    assert fit.n == ROW_COUNT and len(fit.completed) == 5 and data.equals(original_data)
    for dataset in fit.completed:
        assert dataset.mask(data.isna()).equals(data)
        assert dataset.notna().all(axis=None) and (dataset.b > 0).all() and (dataset.c >= 0).all()
        assert (dataset.c % 1 == 0).all() and dataset.f.isin(list("pqr")).all()
        assert not dataset.a[data.a.isna()].isin(complete_data.a).any()
        assert dataset.day.between("2019-09-01", "2020-08-01").all()
        assert np.corrcoef(dataset.a[data.a.isna()], complete_data.a[data.a.isna()])[0, 1] > 0.8
        assert (dataset.f == complete_data.f)[data.f.isna()].mean() > 0.42
    assert not fit.completed[0].equals(fit.completed[1])


def test_seeded_imputation_is_independent_of_thread_count(data, monkeypatch):
    monkeypatch.setattr(chains, "_BATCH_VALUES", 1)
    serial_coef, parallel_coef, reseeded_coef = (
        ak.fit("y ~ a + b + f", data, **IMPUTE_OPTIONS, n_jobs=thread_count, seed=seed).coef
        for thread_count, seed in [(1, 0), (2, 0), (2, 1)]
    )
    assert serial_coef.equals(parallel_coef) and not serial_coef.equals(reseeded_coef)


def test_imputation_is_invariant_to_location_and_scale(data):
    rescaled_data = data.assign(a=1e9 + 1e4 * data.a)
    original_fit, rescaled_fit = (
        ak.fit("y ~ a + b", dataset, **IMPUTE_OPTIONS) for dataset in (data, rescaled_data)
    )
    assert rescaled_fit.loglik == pytest.approx(original_fit.loglik, rel=1e-6)


def test_imputation_corrects_bias_of_response_dependent_missingness():
    rng = np.random.default_rng(3)
    x = rng.normal(size=4000)
    y = rng.normal(x)
    data = {"x": np.where(rng.logistic(size=4000) < 2 * y, np.nan, x), "y": y}
    assert ak.fit("y ~ x", data).coef["x"] < 0.85
    assert ak.fit("y ~ x", data, **IMPUTE_OPTIONS).coef["x"] == pytest.approx(1, abs=0.06)


def test_imputation_recovers_cox_coefficient():
    rng = np.random.default_rng(4)
    x = rng.normal(size=2000)
    data = {"t": rng.exponential(np.exp(-0.5 * x)), "s": rng.random(2000) < 0.8}
    data["x"] = np.where(rng.random(2000) < 0.5, np.nan, x)
    assert ak.fit("Surv(t, s) ~ x", data, **IMPUTE_OPTIONS).coef["x"] == pytest.approx(
        0.5, abs=0.08
    )


def test_imputation_uses_group_structure():
    rng, g = np.random.default_rng(5), np.arange(ROW_COUNT) // 6
    x, trait = rng.normal(size=50)[g] + rng.normal(size=ROW_COUNT) / 3, rng.normal(size=50)[g]
    data = pd.DataFrame({"g": g, "y": rng.normal(size=ROW_COUNT), "x": x, "trait": trait})
    data[["x", "trait"]] = data[["x", "trait"]].mask(rng.random((ROW_COUNT, 2)) < 0.3)
    data.loc[g < 4, "trait"] = np.nan
    for dataset in ak.fit("y ~ x + trait + (1 | g)", data, **IMPUTE_OPTIONS).completed:
        assert np.corrcoef(dataset.x[data.x.isna()], x[data.x.isna()])[0, 1] > 0.7
        assert (dataset.groupby("g").trait.nunique() == 1).all()
        assert (dataset.trait == trait)[g >= 4].all()


def test_frequencies_are_equivalent_to_repeated_rows(data):
    data["w"] = 1 + np.arange(ROW_COUNT) % 3
    frequency_fit = ak.fit("y ~ a + f", data, frequencies="w", **IMPUTE_OPTIONS)
    assert frequency_fit.coef.equals(
        ak.fit("y ~ a + f", data.loc[data.index.repeat(data.w)], **IMPUTE_OPTIONS).coef
    )


def test_held_out_predictions_are_independent_of_held_out_responses(data):
    def compute_predictions(dataset):
        candidates = ["y ~ a + b + f", ak.Estimator("y ~ a + b", LinearRegression())]
        ranking = ak.compare(
            candidates, dataset, cv="fold", loss=lambda y, mean: mean, **IMPUTE_OPTIONS
        )
        return [ranking[name].pointwise("cv_loss") for name in sorted(ranking.table.model)]

    is_held_out = data.fold == 0
    perturbed_data = data.assign(y=data.y.mask(is_held_out, 5 - 3 * data.y))
    for original, perturbed in zip(
        compute_predictions(data), compute_predictions(perturbed_data), strict=True
    ):
        np.testing.assert_allclose(original[is_held_out], perturbed[is_held_out], rtol=1e-9)
        assert not np.allclose(original[~is_held_out], perturbed[~is_held_out])


@pytest.mark.parametrize("resampling_options", [{"cv": 5}, {"bootstrap": 10}])
def test_validation_error_includes_effect_of_missing_values(resampling_options):
    """The minimum mean squared error is 1.01 when x is missing and 0.01 when it is observed."""
    rng = np.random.default_rng(6)
    x = rng.normal(size=400)
    data = {"x": np.where(np.arange(400) % 2, x, np.nan), "y": rng.normal(x, 0.1)}
    validated_mse = (
        ak.select("y ~ x", data, **IMPUTE_OPTIONS)
        .validate(**resampling_options)
        .table.loc["mse", "honest"]
    )
    assert 0.45 < validated_mse < 0.75


def test_rows_with_missing_response_are_dropped(data):
    data.loc[:9, "y"] = np.nan
    fit = ak.fit("y ~ a", data, **IMPUTE_OPTIONS)
    assert fit.n == ROW_COUNT - 10 and "missing at random" in fit.notes[-1]


def test_imputation_has_no_effect_on_complete_data(complete_data):
    assert ak.select("y ~ a + f", complete_data, **IMPUTE_OPTIONS).table.equals(
        ak.select("y ~ a + f", complete_data).table
    )


def test_note_suggests_imputation_when_ten_percent_of_rows_are_dropped(data, complete_data):
    ranking = ak.select("y ~ a", data)
    assert f"{data.a.isna().sum()} dropped for missing values" in repr(ranking).split("\n\n")[0]
    assert any("missing='impute'" in note for note in ranking.notes)
    assert "impute" not in repr(
        ak.select("y ~ a", complete_data.assign(a=complete_data.a.mask(complete_data.index < 29)))
    )
    assert "impute" not in repr(
        ak.select("y ~ a", complete_data.assign(y=complete_data.y.mask(complete_data.index < 99)))
    )


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (lambda a: a.where(a.index < 3), {}, "'a' has only 3 values in 300 rows"),
        (lambda a: a * np.nan, {}, "'a' has only 0 values"),
        (lambda a: a.mask(a.index == 7, np.inf), {}, "'a' is infinite in row 7"),
        (lambda a: a, {"imputations": 1}, "imputations"),
        (lambda a: a, {"missing": "drop"}, "requires missing='impute'"),
        (lambda a: a, {"missing": "mean"}, "impute"),
        (lambda a: a, {"criterion": "eic"}, "not defined for imputed tables"),
    ],
)
def test_invalid_input_raises_input_error(data, complete_data, transform, options, message):
    with pytest.raises(ak.InputError, match=message):
        ak.select(
            "y ~ a + b", data.assign(a=transform(complete_data.a)), **IMPUTE_OPTIONS | options
        )


def test_nan_tolerant_estimator_receives_missing_values(data):
    pipeline = make_pipeline(StandardScaler(), SimpleImputer(), LinearRegression())
    boosting = HistGradientBoostingRegressor(max_iter=5)
    estimators = {
        "steps": ak.Estimator("y ~ a + b", pipeline),
        "trees": ak.Estimator("y ~ a + f", boosting),
    }
    expected = pipeline.fit(data[["a", "b"]], data.y).predict(data[["a", "b"]])
    for ranking in (
        ak.compare(estimators, data, cv=3),
        ak.compare(estimators | {"lm": "y ~ a"}, data, **IMPUTE_OPTIONS),
    ):
        assert ranking.n == ROW_COUNT
        np.testing.assert_allclose(ranking["steps"].predict(data)["mean"], expected)
    assert ak.compare(estimators | {"lm": "y ~ a"}, data).n == len(
        data.dropna(subset=["a", "b", "f"])
    )


def test_selection_candidate_is_imputed_in_each_fold(data):
    selection = ak.select("y ~ a + b", data, keep=["a", "b"], **IMPUTE_OPTIONS)
    table = ak.compare([selection, "y ~ a + b"], cv=3, **IMPUTE_OPTIONS).table
    assert table.cv_mse[0] == pytest.approx(table.cv_mse[1])


def test_repr_json_and_report_describe_imputed_values(data, tmp_path):
    ranking = ak.select("y ~ a + f", data, **IMPUTE_OPTIONS)
    missing_counts = data[["a", "f"]].isna().sum()
    assert f"{missing_counts.sum()} values imputed 5 times" in repr(ranking) and "fmi" in repr(
        ranking
    )
    missing_summary = json.loads(ranking.to_json())["missing"]
    assert missing_summary["filled"] == missing_counts.to_dict()
    assert missing_summary["fmi"] == ranking.best.missing_information.to_dict()
    ranking.report(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert (
        "fmi" in html
        and f"a ({missing_counts.a})" in html
        and "taken to be missing at random" in html
    )


@pytest.mark.parametrize("command", ["fit", "select", "compare"])
def test_cli_imputes_and_accepts_imputed_datasets(data, tmp_path, capsys, command):
    fit = ak.fit("y ~ a", data, **IMPUTE_OPTIONS, seed=3)
    data.to_csv(tmp_path / "gaps.csv", index=False)
    pd.concat(fit.completed, keys=range(5), names=["m", "row"]).to_csv(tmp_path / "long.csv")
    flags_by_file = {"gaps": "--missing impute --imputations 5 --seed 3", "long": "--completed m"}
    for name, flags in flags_by_file.items():
        arguments = [command, str(tmp_path / f"{name}.csv"), "y ~ a", "--format", "json"]
        assert main([*arguments, *flags.split()]) == 0
        output = json.loads(capsys.readouterr().out)
        assert output.get("table", [output])[0]["aic"] == pytest.approx(fit.score("aic"))
        assert output["missing"]["imputations"] == 5
