import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cases import make_correlated_table, make_table
from scipy.special import logit
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import log_loss, roc_auc_score

import akaike as ak
from akaike.criteria.bootstrap import draw_resample


def test_nested_cross_validation_repeats_search_in_each_fold():
    data, formula = make_table(0, 120, "binomial"), "y ~ a + b + c + w"
    validation = ak.select(formula, data, family="binomial").validate(cv="fold")
    probabilities, is_b_selected = pd.Series(np.nan, data.index), []
    for _, test in data.groupby("fold"):
        ranking = ak.select(formula, data.drop(test.index), family="binomial")
        probabilities[test.index] = ranking.best.predict(test)["mean"]
        is_b_selected.append("b" in ranking.table["terms"][0])
    design = pd.get_dummies(data["fold"], dtype=float).assign(logit=logit(probabilities))
    slope = sm.Logit(data["y"], design).fit(disp=0).params["logit"]
    fold_responses = [fold["y"] for _, fold in data.groupby("fold")]
    fold_aucs = [roc_auc_score(y, probabilities[y.index]) for y in fold_responses]
    intercept_model = sm.Logit(
        data["y"], np.ones(len(probabilities)), offset=logit(probabilities.to_numpy())
    )
    expected = {
        "mse": ((data["y"] - probabilities) ** 2).mean(),
        "mae": (data["y"] - probabilities).abs().mean(),
        "deviance": 2 * log_loss(data["y"], probabilities),
        "calibration_slope": slope,
        "auc": np.average(fold_aucs, weights=[y.sum() * (1 - y).sum() for y in fold_responses]),
        "calibration_intercept": intercept_model.fit(disp=0).params.iloc[0],
    }
    assert validation.table["honest"].to_dict() == pytest.approx(expected)
    assert validation.table.loc["calibration_slope", "apparent"] == pytest.approx(1)
    assert (validation.table["se"] > 0).all()
    assert validation.frequency["b"] == np.mean(is_b_selected)


def test_bootstrap_adds_mean_optimism():
    data = make_table(0, 50)
    ranking, optimism = ak.select("y ~ a + b + c", data), []
    for replicate in range(10):
        resample = data.loc[
            data.index.repeat(draw_resample(ranking.best._fit.sample, 0, replicate).astype(int))
        ]
        best = ak.select("y ~ a + b + c", resample).best
        optimism.append(((data["y"] - best.predict(data)["mean"]) ** 2).mean() - best.dispersion)
    validated_mse = ranking.validate(bootstrap=10).table.loc["mse", "honest"]
    assert validated_mse == pytest.approx(ranking.best.dispersion + np.mean(optimism))


@pytest.mark.slow(cases=0)
def test_validated_auc_is_one_half_for_pure_noise():
    apparent_aucs, validated_aucs = [], []
    for seed in range(8):
        data = make_correlated_table(seed, 120, 14).assign(y=np.resize([0, 1], 120))
        auc = ak.select("y ~ .", data, family="binomial", top=1).validate().table.loc["auc"]
        apparent_aucs.append(auc["apparent"])
        validated_aucs.append(auc["honest"])
    assert np.mean(apparent_aucs) > 0.62
    assert np.mean(validated_aucs) == pytest.approx(0.5, abs=0.05)


def test_unseen_level_falls_back_to_next_best_model():
    data = make_table(0, 80)
    data["y"] += 3 * (data["g"] == "p")
    data.loc[5, "g"] = "lone"
    validation = ak.select("y ~ a + g", data).validate(cv="fold")
    assert np.isfinite(validation.table["honest"]).all()
    assert "next model" in validation.notes[0]


def test_failed_folds_are_counted():
    data = make_table(0, 80)
    data.loc[5, "g"] = "lone"
    validation = ak.compare(["y ~ g"], data).validate(cv="fold")
    assert "1 of 4 folds failed: no model could predict row 5" in validation.notes[0]


@pytest.mark.slow(cases=1)
@pytest.mark.parametrize("criterion", ["cv_mse", "loo"])
def test_results_are_independent_of_thread_count(criterion):
    data = make_table(0, 60).assign(site=np.arange(60) // 3)
    options = {"criterion": criterion, "cv": ak.Folds(20, groups="site")}
    serial, parallel = (
        ak.select("y ~ a + b + c", data, n_jobs=thread_count, **options) for thread_count in (1, 2)
    )
    for compute_table in (
        lambda ranking: ranking.validate().table,
        lambda ranking: ranking.validate(bootstrap=30).table,
        lambda ranking: ranking.simulate(reps=30),
    ):
        pd.testing.assert_frame_equal(compute_table(serial), compute_table(parallel))


def test_grouped_folds_detect_overfitting_to_groups():
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(20), 8)
    x = rng.normal(size=20)[site] + 0.01 * rng.normal(size=160)
    data = {"site": site, "x": x, "y": x + rng.normal(size=20)[site] + 0.1 * rng.normal(size=160)}
    candidates = {"line": "y ~ x", "forest": ak.Estimator("y ~ x", RandomForestRegressor(10))}
    shuffled, grouped = (
        ak.compare(candidates, data, criterion="cv_mse", cv=cv)
        for cv in (5, ak.Folds(5, groups="site"))
    )
    assert (shuffled.best.model, grouped.best.model) == ("forest", "line")
    assert grouped.validate().frequency["line"] > 0.5


@pytest.mark.slow(cases=0)
def test_simulation_shows_aic_inconsistency():
    ranking = ak.compare({"null": "y ~ 1", "slope": "y ~ c"}, make_table(0, 1000))
    selection_rates = ranking.simulate("null", reps=1500, criteria=["aic", "bic"])
    assert selection_rates.sum().tolist() == pytest.approx([1, 1])
    assert selection_rates.loc["slope", "aic"] == pytest.approx(0.157, abs=0.03)
    assert selection_rates.loc["slope", "bic"] == pytest.approx(0.0086, abs=0.008)


def test_simulation_supports_searches_and_distributions():
    selection_rates = ak.select(
        "y ~ a + b + c", make_table(0, 600, "poisson"), family="poisson"
    ).simulate(reps=40)
    assert selection_rates.loc["y ~ a + b", "bic"] > 0.5
    values = np.random.default_rng(0).lognormal(size=200)
    assert ak.distributions(values, ["lognormal", "normal"]).simulate(reps=20).iloc[0].min() == 1
