import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler

import akaike as ak

BOOSTING = HistGradientBoostingRegressor(max_iter=2)
ENCODER = OneHotEncoder(handle_unknown="ignore")


def build_data():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=["y", "x", "z"])
    frame["g"] = list("abc") * 10
    for column, rows in {"x": [0], "z": [1, 2], "g": [3, 4, 5, 6]}.items():
        frame.loc[rows, column] = None
    return frame


def build_estimator(branches, remainder, regressor):
    transformer = make_column_transformer(*branches, remainder=remainder)
    return ak.Estimator("y ~ x + z + g", make_pipeline(transformer, regressor))


@pytest.mark.parametrize(
    ("branches", "remainder", "regressor", "complete_columns"),
    [
        ([(StandardScaler(), ["x"])], "passthrough", BOOSTING, []),
        ([(PolynomialFeatures(), ["x"])], "passthrough", BOOSTING, ["x"]),
        ([(SimpleImputer(), ["x"])], "passthrough", Ridge(), ["z", "g"]),
        ([(SimpleImputer(), [1])], "passthrough", Ridge(), ["x", "g"]),
        ([(SimpleImputer(), ["x"])], "drop", Ridge(), []),
        ([(SimpleImputer(), make_column_selector("x|z"))], "passthrough", Ridge(), ["g"]),
        ([(ENCODER, ["g"])], SimpleImputer(), Ridge(), []),
        ([(OneHotEncoder(), ["g"])], SimpleImputer(), Ridge(), ["g"]),
    ],
)
def test_rows_are_dropped_only_for_unsupported_columns(
    branches, remainder, regressor, complete_columns
):
    data = build_data()
    ranking = ak.compare([build_estimator(branches, remainder, regressor)], data, cv=2)
    is_supported = data[complete_columns].notna().all(axis=1)
    assert ranking.n == is_supported.sum()
    assert np.isfinite(ranking.table["cv_mse"][0])
    assert ranking.best.predict(data)["mean"].notna().tolist() == is_supported.tolist()


def test_unsupported_columns_are_imputed_on_request():
    estimator = build_estimator([(SimpleImputer(), ["x"])], "passthrough", Ridge())
    ranking = ak.compare([estimator], build_data(), cv=2, missing="impute", imputations=2)
    assert ranking.n == 30
    assert np.isfinite(ranking.table["cv_mse"][0])
