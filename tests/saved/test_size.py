"""Tests that a ranking's file meets its size budget and reproduces the original predictions."""

import json

import numpy as np
import pandas as pd
import pytest
from saved_cases import make_table

import akaike as ak
from akaike.serialization import document, ranking_records

PREDICTOR_NAMES = [f"x{index}" for index in range(13)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def simulate_data(seed):
    """Simulate data with weak effects, so that many models have non-negligible weight."""
    rng = np.random.default_rng(seed)
    predictors = pd.DataFrame(rng.normal(size=(150, len(PREDICTOR_NAMES))), columns=PREDICTOR_NAMES)
    return make_table(seed=seed).join(predictors)


DATA, NEW_DATA = simulate_data(1), simulate_data(2).head(10)


def assert_close(actual, expected, tolerance):
    """Assert that the errors are below `tolerance`, a fraction of the interval width."""
    errors = (actual - expected).abs().div(expected["upper"] - expected["lower"], axis=0)
    assert errors.notna().all(axis=None) and errors.max(axis=None) < tolerance


def test_4096_saved_models_match_predictions_of_full_space(path):
    ranking = ak.select(f"y ~ {' + '.join(PREDICTOR_NAMES)}", DATA)
    ranking.save(path)
    saved = ak.load(path)
    assert path.stat().st_size < 5e6 and len(saved.table) == 4096 and saved.share < 0.999
    assert saved.table["model"].tolist() == ranking.table["model"].tolist()
    for interval in ("valid", "unconditional"):
        assert_close(
            *(model.predict(NEW_DATA, interval=interval) for model in (saved, ranking)), 1e-4
        )


@pytest.mark.slow(cases=2)
@pytest.mark.parametrize(
    ("formula", "options", "group_effects"),
    [
        ("y ~ {} + (1 | site)", {}, True),
        ("y ~ {} + (1 | site)", {}, False),
        ("count ~ {}", {"family": ["poisson", "negbin"]}, None),
        ("y ~ {}", {"missing": "impute", "imputations": 2}, None),
        ("Surv(t, died) ~ {}", {}, None),
    ],
)
def test_file_size_meets_budget(formula, options, group_effects, path, monkeypatch):
    data = DATA.assign(x0=DATA["x0"].mask(DATA.index % 10 == 0))
    ranking = ak.select(formula.format(" + ".join(PREDICTOR_NAMES[:7])), data, **options)
    ranking.save(path, group_effects=group_effects)
    target = {"time": 0.7} if "Surv" in formula else {}
    expected = ak.load(path).predict(NEW_DATA, interval="unconditional", **target)
    assert "table" not in json.loads(path.read_text())

    monkeypatch.setattr(ranking_records, "_BUDGET_BYTES", budget := path.stat().st_size // 2)
    ranking.save(path, group_effects=group_effects)
    assert path.stat().st_size < 1.08 * budget
    assert_close(
        ak.load(path).predict(NEW_DATA, interval="unconditional", **target), expected, 2e-3
    )


def test_dask_ranking_is_reweighted_without_rows(path):
    frame = pytest.importorskip("dask.dataframe").from_pandas(DATA[["y", *PREDICTOR_NAMES[:4]]], 2)
    ranking = ak.select("y ~ .", frame, top=2)
    ranking.save(path)
    assert_close(ak.load(path).predict(NEW_DATA), ranking.predict(NEW_DATA), 1e-4)


def test_saved_zero_inflated_ranking_preserves_local_maxima(path):
    rng = np.random.default_rng(3)
    data = DATA.assign(count=rng.negative_binomial(1, 0.3, len(DATA)))
    ranking = ak.select("count ~ x0 + x1 + zero(x0 + x1 + x2)", data, family=["poisson", "negbin"])
    ranking.save(path)
    actual, expected = (model.predict(NEW_DATA)["mean"] for model in (ak.load(path), ranking))
    np.testing.assert_allclose(actual, expected, rtol=1e-5, equal_nan=False)


@pytest.mark.parametrize("entry_point", [ak.fit, ak.select])
def test_file_over_size_limit_is_not_written(entry_point, path, monkeypatch):
    monkeypatch.setattr(document, "MAX_FILE_BYTES", 500)
    with pytest.raises(ak.InputError, match="the limit is"):
        entry_point("y ~ x + z", DATA).save(path)
    assert not path.exists()


def test_file_over_size_limit_is_not_read(path):
    with path.open("wb") as file:
        file.truncate(document.MAX_FILE_BYTES + 1)
    with pytest.raises(ak.InputError, match="limit of 250 MB"):
        ak.load(path)
