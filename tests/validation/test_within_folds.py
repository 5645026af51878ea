"""Validation metrics with within-fold comparisons, fixed offsets or held-out strata."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, special

import akaike as ak
from akaike.validation.calibration import (
    PROPORTIONS,
    compute_calibration_slope,
    compute_level_slope,
)


def make_insurance_data(seed, row_count=600):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=row_count), "fold": np.arange(row_count) % 4})
    data["exposure"] = rng.lognormal(size=row_count)
    rate = data["exposure"] * np.exp(0.2 * data["x"])
    data["claims"], data["cost"] = rng.poisson(rate), rng.gamma(3, rate / 3)
    data["time"], data["status"] = rng.exponential(1 / rate), 1
    data["event"] = (data["time"] < 1).astype(int)
    latent = np.log(rate) + rng.logistic(size=row_count)
    return data.assign(grade=pd.cut(latent, [-99, -1, 1, 99], labels=list("lmh")))


DATA, EXTERNAL_DATA = make_insurance_data(0), make_insurance_data(1)
TERMS = "x + offset(log(exposure))"
CLOGLOG = sm.families.Binomial(sm.families.links.CLogLog())


@pytest.mark.parametrize(
    ("response", "options", "family"),
    [
        ("claims", {"family": "poisson"}, sm.families.Poisson()),
        ("cost", {"family": "gamma"}, sm.families.Poisson()),
        ("log(cost)", {}, sm.families.Poisson()),
        ("event", {"family": "binomial", "link": "cloglog"}, CLOGLOG),
    ],
)
def test_calibration_slope_uses_fold_intercepts_and_fixed_offset(response, options, family):
    formula = f"{response} ~ {TERMS}"
    offset = np.log(DATA["exposure"])
    linear_predictor = 0.0 * DATA["x"]
    for _, test in DATA.groupby("fold"):
        fit = ak.fit(formula, DATA.drop(test.index), **options)
        linear_predictor[test.index] = fit.coef["x"] * test["x"]
    design = pd.get_dummies(DATA["fold"], dtype=float).assign(linked=linear_predictor)
    y = DATA[response.removeprefix("log(").removesuffix(")")]
    expected = sm.GLM(y, design, family, offset=offset).fit(tol=1e-12).params["linked"]
    table = ak.compare([formula], DATA, **options).validate(cv="fold").table
    assert table.loc["calibration_slope", "honest"] == pytest.approx(expected, rel=1e-4)


def test_cox_calibration_slope_uses_fixed_offset():
    formula = f"Surv(time, status) ~ {TERMS}"
    ranking = ak.compare([formula], DATA)
    expected = ak.fit(formula, EXTERNAL_DATA).coef["x"] / ranking.best.coef["x"]
    table = ranking.validate(data=EXTERNAL_DATA).table
    assert table.loc["calibration_slope", "honest"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("response", "family"), [("claims", "poisson"), ("grade", "ordinal")])
def test_offset_only_model_has_nan_calibration_slope(response, family):
    ranking = ak.compare([f"{response} ~ offset(log(exposure))"], DATA, family=family)
    for options in ({"cv": 3}, {"bootstrap": 3}, {"data": EXTERNAL_DATA}):
        assert np.isnan(ranking.validate(**options).table.loc["calibration_slope", "honest"])


def test_level_slope_uses_fold_intercepts():
    rng = np.random.default_rng(0)
    probabilities, folds = rng.dirichlet([2, 2, 2], 120), np.arange(120) % 2
    y = 1.0 * rng.multinomial(1, probabilities)

    def compute_loss(parameters):
        intercepts = np.c_[[0, 0], parameters[1:].reshape(2, 2)][folds]
        logits = parameters[0] * np.log(probabilities) + intercepts
        return -np.sum(y * special.log_softmax(logits, axis=1))

    expected = optimize.minimize(compute_loss, np.zeros(5)).x[0]
    actual = compute_level_slope(y, probabilities, np.ones(120), folds, None).value
    assert actual == pytest.approx(expected, rel=1e-4)


def test_separated_predictions_have_nan_calibration_slope():
    risks, folds = np.linspace(0.1, 0.9, 20), np.zeros(20, np.intp)
    y = 1.0 * (risks > 0.5)
    assert np.isnan(
        compute_calibration_slope(y, risks, np.ones(20), folds, PROPORTIONS, None).value
    )


@pytest.mark.parametrize("cv", [4, 60, "subject"])
def test_intercept_only_model_has_auc_of_one_half(cv):
    data = pd.DataFrame({"y": np.repeat(np.arange(30) % 3 == 0, 2), "subject": np.arange(60) // 2})
    validation = ak.compare(["y ~ 1"], data.astype(int)).validate(cv=cv)
    assert validation.table.loc["auc", "honest"] == 0.5
    assert validation.plot()["roc"].axes[0].lines[1].get_label().endswith("0.500")


def test_leave_one_out_uses_ten_folds_for_auc_and_slope():
    ranking, metric_names = ak.compare(["event ~ x"], DATA[:50]), ["auc", "calibration_slope"]
    pd.testing.assert_frame_equal(
        *(ranking.validate(cv=k).table.loc[metric_names] for k in (50, 10))
    )


def test_roc_curve_area_matches_reported_auc():
    validation = ak.compare(["event ~ exposure"], DATA.round(0)).validate(cv="fold")
    curve = validation.plot()["roc"].axes[0].lines[1]
    area = np.trapezoid(curve.get_ydata(), curve.get_xdata())
    assert area == pytest.approx(validation.table.loc["auc", "honest"])


def make_matched_sets(seed, set_count=60):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(set_count, 3))
    cases = rng.multinomial(1, special.softmax(x, axis=1))
    stratum = np.repeat(np.arange(set_count), 3) + 1000 * seed
    return pd.DataFrame({"x": x.ravel(), "case": cases.ravel(), "stratum": stratum, "t": 1})


def compute_concordance(data):
    x, is_case = data["x"].to_numpy().reshape(-1, 3), data["case"].to_numpy().reshape(-1, 3) == 1
    return np.mean(x[is_case][:, None] > x[~is_case].reshape(-1, 2))


def test_matched_sets_are_not_split_across_folds():
    data, external_data = make_matched_sets(0), make_matched_sets(1)
    formula, data["fold"] = "Surv(t, case) ~ x + strata(stratum)", data["stratum"] % 4
    ranking, scored_data = ak.compare([formula], data), data.copy()
    for cv in (None, 5, ak.Folds(5, groups="stratum")):
        table = ranking.validate(cv=cv).table["honest"]
        assert table["concordance"] == pytest.approx(compute_concordance(data))
    for _, test in data.groupby("fold"):
        scored_data.loc[test.index, "x"] *= ak.fit(formula, data.drop(test.index)).coef["x"]
    slope = ranking.validate(cv="fold").table.loc["calibration_slope", "honest"]
    assert slope == pytest.approx(ak.fit(formula, scored_data).coef["x"])
    table = ranking.validate(data=external_data).table["honest"]
    assert table["concordance"] == pytest.approx(compute_concordance(external_data))
    table = ranking.validate(bootstrap=30).table["honest"]
    assert table["concordance"] == pytest.approx(compute_concordance(data), abs=0.03)
