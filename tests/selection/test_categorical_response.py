"""Tests of a categorical response, whose mean is one probability per level."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

import akaike as ak
from akaike.cli.main import main
from akaike.validation.calibration import (
    PROPORTIONS,
    compute_calibration_slope,
    compute_level_slope,
)

LEVELS = ["low", "mid", "high"]
parametrize_families = pytest.mark.parametrize("family", ["ordinal", "multinomial"])


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 2)), columns=["a", "b"])
    y = pd.cut(1.5 * frame["a"] + rng.logistic(size=60), [-np.inf, -1, 1, np.inf], labels=LEVELS)
    return frame.assign(y=y, fold=np.arange(60) % 3, g=np.resize(list("pqrs"), 60))


def build_indicators(data):
    return np.eye(3)[data["y"].cat.codes]


def predict_probabilities(model, rows):
    return model.predict(rows)["mean"].to_numpy().reshape(-1, 3)


def predict_held_out(data, folds, fit_model):
    probabilities = np.empty((len(data), 3))
    for fold in np.unique(folds):
        probabilities[folds == fold] = predict_probabilities(
            fit_model(data[folds != fold]), data[folds == fold]
        )
    return probabilities


def compute_brier_loss(y, p):
    return ((y - p) ** 2).sum(axis=1)


@parametrize_families
def test_losses_sum_over_levels(data, family):
    fit = ak.fit("y ~ a", data, family=family)
    for name, folds in (("loo", np.arange(60)), ("cv", data["fold"])):
        p = predict_held_out(data, folds, lambda rows: ak.fit("y ~ a", rows, family=family))
        squared = compute_brier_loss(build_indicators(data), p)
        absolute = np.abs(build_indicators(data) - p).sum(axis=1)
        actual = [
            fit.score(f"{name}_{suffix}", cv="fold", loss=compute_brier_loss)
            for suffix in ("mse", "loss", "mae")
        ]
        assert actual == pytest.approx([squared.mean(), squared.mean(), absolute.mean()], rel=1e-6)


def test_ranking_averages_model_probabilities(data):
    ranking = ak.select("y ~ a + b", data, family=["ordinal", "multinomial"])
    new_data = data.iloc[[7, 3]]
    actual, weights = ranking.predict(new_data), ranking.table["weight"]
    assert list(actual.index) == [(row, level) for row in (7, 3) for level in LEVELS]
    expected = sum(
        weight * predict_probabilities(fit, new_data)
        for weight, fit in zip(weights, ranking, strict=True)
    )
    np.testing.assert_allclose(actual["mean"], expected.ravel(), rtol=1e-6)
    assert actual.eval("0 < lower < mean < upper < 1").all()


@parametrize_families
def test_validation_pools_best_models_of_folds(data, family):
    def select_best_model(rows):
        return ak.select("y ~ a + b", rows, family=family).best

    ranking, y = ak.select("y ~ a + b", data, family=family), build_indicators(data)
    table = ranking.validate("fold").table
    p = predict_held_out(data, data["fold"], select_best_model)
    assert table.loc["mse", "honest"] == pytest.approx(compute_brier_loss(y, p).mean())
    assert table.loc["deviance", "honest"] == pytest.approx(-2 * np.log(p[y == 1]).mean())
    external_table = ranking.validate(data=data).table
    np.testing.assert_allclose(external_table["honest"], table["apparent"])
    assert "calibration" in ranking.validate(bootstrap=5).plot()


def test_calibration_slope_maximises_likelihood_of_scaled_log_odds(data):
    y = build_indicators(data)
    p = predict_probabilities(ak.fit("y ~ a", data[:25]), data)
    ones = np.ones(60)

    def compute_loss(x):
        return -np.sum(y * log_softmax(x[0] * np.log(p) + [0, *x[1:]], axis=1))

    folds = np.zeros(60, np.intp)
    slope = compute_level_slope(y, p, ones, folds, None).value
    assert slope == pytest.approx(minimize(compute_loss, [1, 0, 0]).x[0], rel=1e-5)
    events, risks = np.c_[1 - y[:, 0], y[:, 0]], np.c_[1 - p[:, 0], p[:, 0]]
    two_level = compute_level_slope(events, risks, ones, folds, None)
    binary = compute_calibration_slope(y[:, 0], p[:, 0], ones, folds, PROPORTIONS, None)
    np.testing.assert_allclose(
        [two_level.value, *two_level.influence], [binary.value, *binary.influence], atol=1e-7
    )


@pytest.mark.parametrize("criterion", ["cv_mse", "cv_loss"])
def test_stacking_minimises_brier_score(data, criterion):
    data = data.assign(c=data["a"] + data["b"], d=data["a"] - data["b"])
    stack = ak.compare(
        ["y ~ c", "y ~ d"], data, criterion=criterion, cv="fold", loss=compute_brier_loss
    ).stack()
    p, q = (
        predict_held_out(data, data["fold"], lambda rows, formula=formula: ak.fit(formula, rows))
        for formula in stack.table["model"]
    )
    expected_weight = np.sum((build_indicators(data) - q) * (p - q)) / np.sum((p - q) ** 2)
    assert 0 < expected_weight < 1
    assert stack.table["weight"][0] == pytest.approx(expected_weight, abs=1e-4)


def test_categorical_and_numeric_families_cannot_be_ranked_together(data):
    with pytest.raises(ak.InputError, match="do not predict the same levels"):
        ak.select("y ~ a", data.assign(y=data["y"].cat.codes), family=["ordinal", "poisson"])


@parametrize_families
def test_term_is_counted_once_across_levels(data, family):
    ranking = ak.compare(["y ~ a:b + g", "y ~ b:a"], data, family=family)
    assert ranking.importance()["models"].to_dict() == {"a:b": 2, "g": 1}
    assert len(ranking.average()) == len(ranking["y ~ a:b + g"].coef)


def test_part_term_aliases_are_merged(data):
    data = data.assign(y=data["y"].cat.codes * 3)
    formulas = ["y ~ zero(a:b)", "y ~ a:b + zero(b:a + C(g))", "y ~ zero(g)"]
    ranking = ak.compare(formulas, data, family="poisson")
    model_counts = {"zero(Intercept)": 3, "zero(a:b)": 2, "zero(C(g))": 2, "a:b": 1}
    assert ranking.importance()["models"].to_dict() == model_counts
    assert len(ranking.average()) == 7


@pytest.mark.parametrize("command", ["fit", "select"])
def test_cli_predicts_each_row_and_level(data, tmp_path, capsys, command):
    data.to_csv(training_path := tmp_path / "old.csv", index=False)
    data[:2].to_csv(new_data_path := tmp_path / "new.csv", index=False)
    assert not main(
        [command, str(training_path), "y ~ a", "--predict", str(new_data_path), "--format", "json"]
    )
    rows = pd.DataFrame(json.loads(capsys.readouterr().out)["predictions"])
    assert rows["row"].tolist() == [1, 1, 1, 2, 2, 2]
    assert rows["level"].tolist() == sorted(LEVELS) * 2
    np.testing.assert_allclose(rows.groupby("row")["mean"].sum(), 1)


@pytest.mark.parametrize("response", ["y", "C(y)", "C(y, reference='low')"])
def test_ordinal_text_response_requires_explicit_order(data, response):
    with pytest.raises(ak.InputError, match=r"needs an order.*C\(y, levels="):
        ak.fit(f"{response} ~ a", data.astype({"y": str}), family="ordinal")


@pytest.mark.parametrize("levels", ["['low', 'mid', 'high']", "c('none', 'low', 'mid', 'high')"])
def test_levels_argument_orders_text_response(data, levels, tmp_path):
    text_data = data.astype({"y": str})
    fit = ak.fit(f"C(y, levels={levels}) ~ a", text_data, family="ordinal")
    expected = ak.fit("y ~ a", data)
    pd.testing.assert_series_equal(fit.coef, expected.coef)
    assert fit.score("loo") == pytest.approx(expected.score("loo"))
    fit.save(tmp_path / "model.json")
    assert np.allclose(
        predict_probabilities(ak.load(tmp_path / "model.json"), text_data),
        predict_probabilities(expected, data),
    )


def test_levels_argument_orders_predictor_and_must_be_complete(data):
    fit = ak.fit("a ~ C(n, levels=[1, -1, 0])", data.assign(n=data["fold"] - 1))
    means = data.groupby("fold")["a"].mean()
    assert np.allclose(fit.coef, [means[2], means[0] - means[2], means[1] - means[2]])
    with pytest.raises(ak.InputError, match=r"every level of y\. Add 'high'"):
        ak.fit("a ~ C(y, levels=['low', 'mid', 'hihg'])", data)


def test_validation_data_needs_no_level_order(data):
    ranking = ak.select("y ~ a", data)
    text_table, ordered_table = (
        ranking.validate(data=rows).table for rows in (data.astype({"y": str}), data)
    )
    pd.testing.assert_frame_equal(text_table, ordered_table)


def test_candidates_must_share_level_order(data):
    with pytest.raises(ak.InputError, match="different orders"):
        ak.compare(["y ~ a", "C(y, levels=['high', 'mid', 'low']) ~ a"], data)


@pytest.mark.parametrize("entry_point", [ak.fit, ak.select])
def test_separated_level_has_interval(entry_point):
    """With 0 of 12 rows, the probability can be up to 0.26. Firth's estimate adds 0.5 per cell."""
    rows = {"y": list("aabbb" * 2 + "ab" + "abcc" * 3), "g": ["u"] * 12 + ["v"] * 12}
    model = entry_point("y ~ g", rows, family="multinomial")
    predictions = model.predict({"g": ["u", "v"]})
    assert predictions["upper"].iloc[2] > 0.26
    assert any("rules out a level in 12 rows" in note for note in model.notes)
    if entry_point is ak.fit:
        np.testing.assert_allclose(
            predictions["mean"], np.array([5.5, 7.5, 0.5, 3.5, 3.5, 6.5]) / 13.5, rtol=1e-5
        )
