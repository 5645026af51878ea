import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from cases import make_table
from sklearn.linear_model import Ridge

import akaike as ak


def build_patient_data():
    data = make_table()[["y", "a", "b", "g", "fold"]]
    data = data.assign(person=[f"Private {i}" for i in data.index], income=123456.789)
    return data.set_axis(pd.Index([f"Private row {i}" for i in data.index]))


CALLS = {
    "fit": lambda data: ak.fit("y ~ a + g", data),
    "select": lambda data: ak.select("y ~ . - income", data, also="loo"),
    "compare": lambda data: ak.compare(["y ~ a", "y ~ g"], data),
    "estimator": lambda data: ak.compare(
        [ak.Estimator("y ~ a", Ridge())], data, criterion="cv_mse"
    ),
    "statsmodels": lambda data: ak.compare([smf.ols("y ~ a + g", data).fit()]),
    "distributions": lambda data: ak.distributions("y", ["normal"], data=data),
    "dask": lambda data: ak.select("y ~ a + g", dd.from_pandas(data, npartitions=2)),
}


@pytest.mark.parametrize("call_name", CALLS)
def test_pickle_omits_unused_columns_and_row_labels(call_name):
    result = CALLS[call_name](build_patient_data())
    repr(result)
    if call_name == "fit":
        assert result.residuals.index[0] == "Private row 0"
    for component in (result, getattr(result, "best", result)):
        pickled = pickle.dumps(component)
        assert b"Private" not in pickled
        assert np.float64(123456.789).tobytes() not in pickled
    assert pickle.loads(pickled).model == component.model


def test_unpickled_ranking_retains_folds_and_predicts():
    data = build_patient_data()
    ranking = ak.select("y ~ a + b + g", data, cv=ak.Folds(4, groups="fold"))
    loaded = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(ranking))))
    pd.testing.assert_frame_equal(loaded.validate().table, ranking.validate().table)
    pd.testing.assert_frame_equal(loaded.predict(data), ranking.predict(data))


def test_unused_column_is_unavailable_after_unpickling():
    fit = ak.fit("y ~ a", make_table())
    loaded = pickle.loads(pickle.dumps(fit))
    assert (
        fit.score("cv", cv="fold")
        == ak.compare(["y ~ a"], make_table(), criterion="cv", cv="fold").table["cv"][0]
    )
    with pytest.raises(ak.InputError, match="pickled result holds only"):
        loaded.score("cv", cv="fold")


def test_pickle_retains_numeric_row_labels():
    fit = ak.fit("y ~ a", make_table()[10:])
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(fit)).residuals, fit.residuals)
