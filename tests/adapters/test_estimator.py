import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from akaike import Estimator, InputError, compare
from akaike.core.frame import build_model_frame
from akaike.data.table import to_table
from akaike.formula.terms import parse_formula
from akaike.runtime.errors import UnavailableError


def fit_estimator(formula_text, estimator, data, seed=0):
    table = to_table(data)
    formula = parse_formula(formula_text, table)
    return Estimator(formula_text, estimator).fit_rows(
        formula, build_model_frame(table, [formula]), seed
    )


def test_estimator_receives_unscaled_columns_and_repeated_rows(rows):
    data = rows.assign(x=100 + 7 * rows.x)
    design = np.column_stack([data.x, data.g == "b", data.g == "c", data.x * data.z])
    repeated_indices = np.repeat(np.arange(len(data)), data.f)
    expected = (
        Ridge(50).fit(design[repeated_indices], data.y.iloc[repeated_indices]).predict(design)
    )
    fit = fit_estimator("y ~ x + g + x:z", Ridge(50), data).refit(data.f.to_numpy(float))
    assert_allclose(fit.mean(), expected, rtol=1e-10)
    assert fit.is_usable and np.isnan(fit.k) and np.isnan(fit.loglik)
    with pytest.raises(UnavailableError):
        fit.log_density()


def test_transformed_response_uses_smearing_estimate(rows):
    fitted = Ridge().fit(rows[["x"]], np.log(rows.y)).predict(rows[["x"]])
    fit = fit_estimator("log(y) ~ x", Ridge(), rows)
    assert_allclose(fit.mean(), np.exp(fitted) * np.mean(rows.y / np.exp(fitted)))
    assert_array_equal(fit.sample.y, rows.y)
    assert "unsupported" in fit_estimator("log(count) ~ x", Ridge(), rows).flags


def test_classifier_predicts_probability_of_last_level(rows):
    fit = fit_estimator(
        "answer ~ x", LogisticRegression(), rows.assign(answer=rows.b.map(["n", "y"].__getitem__))
    )
    probability = LogisticRegression().fit(rows[["x"]], rows.b).predict_proba(rows[["x"]])[:, 1]
    assert fit.measure == "probability"
    assert_allclose(fit.mean(), probability)
    assert_allclose(fit.log_density(), np.log(np.where(rows.b, probability, 1 - probability)))
    assert fit_estimator("b ~ x", LinearSVC(), rows).measure is None


def test_seed_propagates_to_nested_estimators_of_clone(rows):
    pipeline = make_pipeline(RandomForestRegressor(3))
    first, same_seed, other_seed = (
        fit_estimator("y ~ x", pipeline, rows, seed).mean() for seed in (1, 1, 2)
    )
    assert_array_equal(first, same_seed)
    assert not np.array_equal(first, other_seed)
    assert pipeline[0].random_state is None and not hasattr(pipeline[0], "estimators_")


def test_prediction_retains_row_with_missing_value(rows):
    fit = fit_estimator("y ~ x", Ridge(), rows)
    prediction = fit.get_predictor().predict(to_table({"x": [rows.x.iloc[0], np.nan]}), 0.95)
    assert_allclose(prediction.mean, [fit.mean()[0], np.nan])
    assert np.isnan(prediction.se).all()


def test_fit_failure_is_flagged_with_its_cause(rows):
    assert (
        "n_neighbors"
        in fit_estimator("y ~ x", KNeighborsRegressor(500), rows).flags["not_converged"]
    )


@pytest.mark.parametrize(
    ("formula", "estimator", "message"),
    [
        ("y ~ x + offset(z)", Ridge(), "offset"),
        ("g ~ x", LogisticRegression(), "3 levels"),
        ("cbind(events, failures) ~ x", Ridge(), "one column"),
        ("y ~ x", Ridge, "instance"),
        ("y ~ x", "ridge", "not a scikit-learn"),
    ],
)
def test_invalid_input_is_rejected(rows, formula, estimator, message):
    with pytest.raises(InputError, match=message):
        fit_estimator(formula, estimator, rows)


def test_default_criterion_is_cv_mse_without_likelihood(rows):
    candidates = {"line": "y ~ z", "ridge": Estimator("y ~ x", Ridge())}
    ranking = compare(candidates, rows)
    assert ranking.table.equals(compare(candidates, rows, criterion="cv_mse").table)
    assert ranking.best.model == "ridge"
    assert "There is no likelihood for ridge, so cv_mse ranks." in ranking.notes


def test_frozen_estimator_is_rejected_at_any_depth(rows):
    frozen = FrozenEstimator(Ridge().fit(rows[["x"]], rows.y))
    grid = GridSearchCV(make_pipeline(Ridge()), {"ridge": [frozen]})
    for estimator in (frozen, make_pipeline(StandardScaler(), frozen), grid):
        with pytest.raises(InputError, match="never refitted"):
            Estimator("y ~ x", estimator)


def test_seed_propagates_to_parameter_grid(rows):
    forest = RandomForestRegressor(2)
    grid = GridSearchCV(make_pipeline(Ridge()), [{"ridge": [forest]}], cv=2)
    assert_array_equal(
        fit_estimator("y ~ x", grid, rows).mean(), fit_estimator("y ~ x", forest, rows).mean()
    )
    assert forest.random_state is None


@pytest.mark.parametrize("formula", ["y ~ x + g + z", "y ~ 0 + z + C(g) + x"])
def test_column_transformer_selects_columns_by_name(rows, formula):
    steps = (StandardScaler(), ["x"]), (OneHotEncoder(), ["g"])
    pipeline = make_pipeline(make_column_transformer(*steps, remainder="passthrough"), Ridge(9))
    fit, columns = fit_estimator(formula, pipeline, rows), rows[["x", "g", "z"]]
    expected = pipeline.fit(columns, rows.y).predict(columns)
    assert_allclose(fit.mean(), expected)
    assert_allclose(fit.get_predictor().predict(to_table(rows.tail(2)), 0.95).mean, expected[-2:])
