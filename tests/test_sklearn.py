import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import akaike as ak
from akaike.sklearn import SubsetSelector


@pytest.fixture
def X():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(200, 5)), columns=list("abcde"))


@pytest.fixture
def y(X):
    return 2 * X["b"] - X["d"] + np.random.default_rng(1).normal(size=len(X))


def select_features(X, y, **options):
    return list(SubsetSelector(**options).fit(X, y).get_feature_names_out())


@parametrize_with_checks([SubsetSelector()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_sklearn_submodule_is_imported_lazily():
    code = (
        "import sys, akaike as ak; assert 'sklearn' not in sys.modules; ak.sklearn.SubsetSelector"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("criterion", [None, "bic", "loo_mse", "cv_mse"])
def test_selector_retains_terms_of_best_model(X, y, criterion):
    options = {"criterion": criterion, "cv": KFold(4), "min_terms": 1, "top": 10}
    selector = SubsetSelector(**options).fit(X, y)
    expected = ak.select("y ~ .", X.assign(y=y), **options).table
    pd.testing.assert_frame_equal(selector.ranking_.table, expected)
    np.testing.assert_array_equal(selector.transform(X), X[list(expected["terms"][0])])


def test_regression_pipeline(X, y):
    pipeline = make_pipeline(SubsetSelector(), LinearRegression()).set_output(transform="pandas")
    grid = {"subsetselector__max_terms": [1, 2]}
    best_pipeline = (
        GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X, y).best_estimator_
    )
    assert list(best_pipeline[-1].feature_names_in_) == ["b", "d"]


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), (False, True), ("no", "yes")])
def test_classification_pipeline(X, y, labels):
    classes = np.where(y > 0, labels[1], labels[0])
    selector = SubsetSelector(family="binomial", criterion="bic")
    pipeline = make_pipeline(selector, LogisticRegression())
    assert cross_val_score(pipeline, X, classes, cv=3, error_score="raise").mean() > 0.8
    assert list(pipeline.fit(X, classes)[:-1].get_feature_names_out()) == ["b", "d"]
    assert selector.ranking_.best.coef["b"] > 0


def test_constraints_accept_names_or_indices(X, y):
    assert select_features(X, y, criterion="bic", keep="a") == ["a", "b", "d"]
    assert select_features(X.to_numpy(), y, criterion="bic", keep=np.array([4])) == [
        "x1",
        "x3",
        "x4",
    ]
    assert select_features(X, y, criterion="bic", exclude=[("b", 3)]) == ["b"]
    assert select_features(X, y, criterion="bic", exclude=("b", "d")) == ["b"]


def test_pure_noise_retains_one_feature_unless_min_terms_is_zero(X):
    noise = np.random.default_rng(2).normal(size=len(X))
    assert len(select_features(X, noise, criterion="bic")) == 1
    assert select_features(X, noise, criterion="bic", min_terms=0) == []


@pytest.mark.parametrize(
    "names",
    [
        ["y", "y_", "Y", "a + b", "x"],
        ["a b", "a  b", "ab", "`q`", "."],
        ["1", "Intercept", "log(x)", "体重 (g)", "A"],
        ["x", " x", "X", "", "~"],
    ],
)
def test_arbitrary_feature_names_are_supported(X, y, names):
    assert select_features(X.set_axis(names, axis=1), y, criterion="bic") == [names[1], names[3]]


def test_ranking_is_unaffected_by_input_mutation(X, y):
    values, target = X.to_numpy(copy=True), y.to_numpy(copy=True)
    expected = SubsetSelector().fit(values, target).ranking_.validate(cv=2).table
    selector = SubsetSelector().fit(values, target)
    values[:], target[:] = 0, 0
    pd.testing.assert_frame_equal(selector.ranking_.validate(cv=2).table, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": ["z"]}, "keep has 'z'"),
        ({"keep": [5]}, "from 0 to 4"),
        ({"keep": [True, False]}, "keep has True"),
        ({"exclude": [("a",)]}, "pairs"),
        ({"family": "binomial"}, "two classes"),
        ({"criterion": "aicx"}, "Unknown criterion"),
    ],
)
def test_invalid_options_raise_input_error(X, y, options, message):
    with pytest.raises(ak.InputError, match=message):
        SubsetSelector(**options).fit(X, y)
