import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats
from sklearn.linear_model import Lasso
from sklearn.metrics import roc_auc_score

import akaike as ak


def make_data(seed, row_count, shift=0.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(shift + rng.normal(size=(row_count, 3)), columns=list("abc"))
    frame["g"], frame["fold"] = rng.choice(list("pqr"), row_count), np.arange(row_count) % 4
    frame["y"] = np.exp(0.3 * (frame["a"] + (frame["g"] == "q") + rng.normal(size=row_count)))
    frame["event"] = (rng.random(row_count) < special.expit(frame["a"] - 2 * shift)).astype(int)
    return frame


DATA, EXTERNAL_DATA = make_data(0, 120), make_data(1, 90, 0.7)


@pytest.mark.parametrize(
    "terms", ["bs(a, df=5) + g", "ns(a, df=3)", "cr(a, df=4)", "poly(a, 2) + I(scale(b)^2)", "."]
)
def test_external_data_do_not_change_knots_levels_or_scaling(terms):
    ranking = ak.compare([f"y ~ {terms}"], DATA, cv="fold")
    external_data = EXTERNAL_DATA[EXTERNAL_DATA["g"] != "p"].drop(columns="fold")
    mean = ranking.best.predict(external_data)["mean"]
    table = ranking.validate(data=external_data).table
    deviance = -2 * stats.norm.logpdf(external_data["y"], mean, ranking.best.dispersion**0.5)
    assert table.loc["mse", "honest"] == pytest.approx(((external_data["y"] - mean) ** 2).mean())
    assert table.loc["deviance", "honest"] == pytest.approx(deviance.mean())
    assert table.loc["deviance", "se"] == pytest.approx(stats.sem(deviance))


def test_binary_metrics_match_statsmodels():
    ranking = ak.select("event ~ a + b + c", DATA, family="binomial")
    probabilities = (
        smf.glm(ranking.best.model, DATA, family=sm.families.Binomial())
        .fit()
        .predict(EXTERNAL_DATA)
    )
    y, eta, family = EXTERNAL_DATA["event"], special.logit(probabilities), sm.families.Binomial()
    intercept = sm.GLM(y, np.ones(len(y)), family, offset=eta).fit().params.iloc[0]
    slope = sm.GLM(y, sm.add_constant(eta), family).fit().params.iloc[1]
    validation = ranking.validate(data=EXTERNAL_DATA)
    metrics = validation.table["honest"]
    assert metrics["calibration_intercept"] == pytest.approx(intercept, rel=1e-5)
    assert metrics["calibration_slope"] == pytest.approx(slope, rel=1e-5)
    assert metrics["auc"] == pytest.approx(roc_auc_score(y, probabilities))
    curve = validation.plot()["roc"].axes[0].lines[1]
    assert np.trapezoid(curve.get_ydata(), curve.get_xdata()) == pytest.approx(metrics["auc"])


@pytest.mark.parametrize("resampling_options", [{"cv": ak.Folds(4, repeats=2)}, {"bootstrap": 10}])
def test_resampled_validation_plots_count_each_row_once(resampling_options):
    validation = ak.compare(["event ~ a"], DATA, family="binomial").validate(**resampling_options)
    assert list(validation.plot()) == ["calibration", "roc"]
    assert 110 < validation._validation.predictions.counts.sum() < 120.001
    assert list(ak.compare(["y ~ a"], DATA).validate(**resampling_options).plot()) == [
        "calibration"
    ]


def test_string_labels_and_csv_input_match_numeric_validation(tmp_path):
    def to_string_labels(frame):
        return frame.assign(event=np.where(frame["event"], "ill", "fit"))

    to_string_labels(EXTERNAL_DATA).to_csv(path := tmp_path / "other.csv", index=False)
    numeric_ranking = ak.compare(["event ~ a"], DATA, family="binomial")
    ranking = ak.compare(["event ~ a"], to_string_labels(DATA), family="binomial")
    pd.testing.assert_frame_equal(
        ranking.validate(data=path).table, numeric_ranking.validate(data=EXTERNAL_DATA).table
    )
    event_rows = EXTERNAL_DATA[EXTERNAL_DATA["event"] == 1]
    assert ranking.validate(data=to_string_labels(event_rows)).table.loc[
        "mse", "honest"
    ] == pytest.approx(numeric_ranking.validate(data=event_rows).table.loc["mse", "honest"])


def test_external_validation_handles_missing_values_and_frequencies():
    data = DATA.assign(w=1 + DATA["fold"], c=DATA["c"].mask(DATA.index < 9))
    external_data = EXTERNAL_DATA.assign(
        w=EXTERNAL_DATA["fold"], a=EXTERNAL_DATA["a"].mask(EXTERNAL_DATA.index < 3)
    )
    ranking = ak.select("log(y) ~ a + c", data, frequencies="w", keep="a", max_terms=1)
    validation = ranking.validate(data=external_data.drop(columns="c"))
    complete_rows = external_data.dropna()
    squared_errors = (complete_rows["y"] - ranking.best.predict(complete_rows)["mean"]) ** 2
    assert validation.table.loc["mse", "honest"] == pytest.approx(
        np.average(squared_errors, weights=complete_rows["w"])
    )
    assert "Left out" in validation.notes[0]


@pytest.mark.parametrize(
    ("external_data", "message"),
    [
        (EXTERNAL_DATA.assign(g="new"), "'new'"),
        (EXTERNAL_DATA.drop(columns="y"), "no column 'y'"),
        (EXTERNAL_DATA.assign(a="x"), "holds numbers"),
        (EXTERNAL_DATA.assign(y=-1.0), "row 0 of the other data"),
        (EXTERNAL_DATA.assign(y=np.nan), "No row"),
    ],
)
def test_invalid_external_data_raise_input_error(external_data, message):
    with pytest.raises(ak.InputError, match=message):
        ak.compare(["log(y) ~ a + g"], DATA).validate(data=external_data)


def test_external_validation_by_candidate_type():
    lasso, search = ak.Estimator("y ~ a + g", Lasso(0.01)), ak.select("y ~ a + b + g", DATA)
    family_ranking = ak.select("y ~ a + b", DATA, family=["gaussian", "gamma"])
    for ranking in (ak.compare([lasso], DATA), ak.compare([search], DATA), family_ranking):
        squared_errors = (EXTERNAL_DATA["y"] - ranking.best.predict(EXTERNAL_DATA)["mean"]) ** 2
        assert ranking.validate(data=EXTERNAL_DATA).table.loc["mse", "honest"] == pytest.approx(
            squared_errors.mean()
        )
    with pytest.raises(ak.InputError, match="by folds"):
        ak.compare([smf.ols("y ~ a", DATA).fit()]).validate(data=EXTERNAL_DATA)


def test_selection_candidate_is_repeated_in_each_fold():
    options = {"criterion": "bic", "exclude": iter([("a", "g")])}
    search = ak.select("y ~ .", DATA[["y", "a", "b", "c", "g"]], **options)
    ranking = ak.compare({"search": search, "line": "y ~ b"}, DATA, cv="fold", also="cv")
    squared_errors = []
    for fold in range(4):
        train, test = DATA[DATA["fold"] != fold], DATA[DATA["fold"] == fold]
        best = ak.select("y ~ a + b + c + g", train, criterion="bic", exclude=[("a", "g")]).best
        squared_errors += list((test["y"] - best.predict(test)["mean"]) ** 2)
    row = ranking.table.set_index("model").loc["search"]
    assert row["cv_mse"] == pytest.approx(np.mean(squared_errors))
    assert np.isnan(row["aicc"])
    assert np.isfinite(row["cv"])
    assert ranking.validate().frequency["search"] == 1
    assert "search" in repr(ranking.stack())


def test_selection_candidate_uses_same_rows_as_other_candidates():
    data = DATA.assign(b=DATA["b"].mask(DATA.index < 5), c=DATA["c"].mask(DATA.index > 110))
    actual, expected = (
        ak.compare([ak.select("y ~ a + b", dataset), "y ~ c"], dataset, cv="fold")
        for dataset in (data, data.dropna())
    )
    pd.testing.assert_frame_equal(actual.table, expected.table)


def test_only_unmodified_selection_is_valid_candidate():
    for ranking in (ak.compare(["y ~ a"], DATA), ak.select("y ~ a", DATA).stack()):
        with pytest.raises(ak.InputError, match="unmodified result of select"):
            ak.compare([ranking, "y ~ b"], DATA)


def test_roc_plot_has_one_curve_per_level():
    y = pd.Categorical(np.repeat([*"abc"], [70, 20, 10]), ordered=True)
    data = pd.DataFrame({"y": y})
    lines = ak.compare(["y ~ 1"], data).validate(data=data).plot()["roc"].axes[0].lines
    assert [line.get_label() for line in lines[1:]] == [
        f"{level} against the rest, area: 0.500" for level in "abc"
    ]


def test_estimator_applies_frequencies_once_under_imputation():
    data = DATA.assign(a=DATA["a"].mask(DATA.index < 10), f=1 + DATA.index % 3)
    candidates = [ak.Estimator("y ~ b + c", Lasso(0.01)), "y ~ 0 + a"]
    ranking = ak.compare(candidates, data, frequencies="f", missing="impute", imputations=2)
    assert ranking.table["model"].iloc[0].startswith("Lasso")
    reference_fit = Lasso(0.01).fit(data[["b", "c"]], data["y"], sample_weight=data["f"])
    expected = np.mean((EXTERNAL_DATA["y"] - reference_fit.predict(EXTERNAL_DATA[["b", "c"]])) ** 2)
    actual = ranking.validate(data=EXTERNAL_DATA.assign(f=1)).table.loc["mse", "honest"]
    assert actual == pytest.approx(expected, rel=1e-6)
