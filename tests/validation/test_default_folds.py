"""The automatic `order` check, the default folds it selects, and verdict caveats."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.linear_model import Ridge

import akaike as ak
from akaike.criteria.default_folds import FoldSelector


def make_series(correlation=0.9, day_count=120, site_count=1):
    rng = np.random.default_rng(0)
    noise = lfilter([1], [1, -correlation], rng.normal(size=(site_count, day_count))).ravel()
    dates = np.tile(pd.date_range("2020-01-01", periods=day_count), site_count)
    data = pd.DataFrame({"date": dates, "x": rng.normal(size=len(dates))})
    data["site"], data["y"] = np.repeat(np.arange(site_count), day_count), data["x"] + noise
    return data.sample(frac=1, random_state=0)


DATA, TIME_ORDERED_FOLDS = make_series(), ak.Folds(10, time="date")


def get_best_mse(formula, data, **options):
    return ak.select(formula, data, criterion="cv_mse", **options).table["cv_mse"][0]


@pytest.mark.parametrize("data", [DATA, make_series(site_count=3)])
def test_autocorrelated_data_default_to_time_ordered_folds(data):
    expected = get_best_mse("y ~ x + date", data, cv=TIME_ORDERED_FOLDS)
    assert get_best_mse("y ~ x + date", data) == expected
    assert get_best_mse("y ~ x + date", data, cv=10) != expected
    expected = get_best_mse("y ~ x", data, cv=TIME_ORDERED_FOLDS)
    for index in ("date", ["site", "date"], data["date"].dt.to_period("D")):
        assert get_best_mse("y ~ x", data.set_index(index)) == expected


def test_independent_rows_default_to_shuffled_folds():
    data = make_series(0.0)
    assert get_best_mse("y ~ x + date", data) == get_best_mse("y ~ x + date", data, cv=10)


def test_all_uses_of_default_folds_follow_order_check():
    default, explicit = (
        ak.select("y ~ x + date", DATA, cv=cv) for cv in (None, TIME_ORDERED_FOLDS)
    )
    assert not default.notes
    default = pickle.loads(pickle.dumps(default))
    pd.testing.assert_frame_equal(
        (validation := default.validate()).table, explicit.validate().table
    )
    pd.testing.assert_frame_equal((stacked := default.stack()).table, explicit.stack().table)
    fit = ak.fit("y ~ x + date", DATA)
    assert fit.score("cv") == fit.score("cv", seed=1) == fit.score("cv", cv=TIME_ORDERED_FOLDS)
    compare_ranking = ak.compare(["y ~ x", "y ~ x + date"], DATA, also="cv_mse")
    family_ranking = ak.select("y ~ x + date", DATA, family=["gaussian", "gumbel"], also="cv_mse")
    for result in (validation, stacked, fit, compare_ranking, family_ranking):
        assert "10 folds in time order" in " ".join(result.notes)
    assert "bootstrap ignores" in " ".join(default.validate(bootstrap=3).notes)


def test_order_check_is_skipped_when_folds_are_unused(monkeypatch):
    monkeypatch.setattr(FoldSelector, "time_axes", property(lambda _: pytest.fail("checked")))
    assert len(ak.select("y ~ x + date", DATA, also="loo")) == 4


def test_order_check_for_estimator_uses_response():
    candidates, indexed_data = [ak.Estimator("y ~ x", Ridge())], DATA.set_index("date")
    expected = ak.compare(candidates, DATA, cv=TIME_ORDERED_FOLDS).table["cv_mse"][0]
    assert ak.compare(candidates, indexed_data).table["cv_mse"][0] == expected


def test_fold_count_is_reduced_until_first_training_set_has_every_level():
    data = make_series(day_count=220)
    data["phase"] = (data["date"].dt.day_of_year // 16 % 3).astype(str) + "th"
    ranking = ak.select("y ~ x + phase + date", data, criterion="cv_mse")
    assert ranking.table["cv_mse"].notna().all()
    assert "folds in time order" in " ".join(ranking.notes)


def test_mixed_model_order_check_runs_within_groups():
    data, formula = make_series(0.7, 20, 12), "y ~ x + date + (1 | site)"
    fit = ak.fit(formula, data)
    explicit = fit.check(time="date", groups="site")
    pd.testing.assert_frame_equal(fit.check(time="date"), explicit)
    assert fit.check().loc["order", "statistic"] == explicit.loc["order", "statistic"] > 0.3
    assert fit.score("cv_mse") == fit.score("cv_mse", cv=TIME_ORDERED_FOLDS)
    assert fit.score("cv") == fit.score("cv", cv=10)
    assert "whole groups" in " ".join(ak.compare([formula], data, criterion="cv").notes)


@pytest.mark.parametrize("criterion", ["tic", "loo"])
def test_tic_and_loo_require_five_groups(criterion):
    formula, data = "y ~ x + (1 | site)", make_series(0.7, 12, 5)
    for build_ranking in (ak.select, ak.compare):
        with pytest.raises(ak.InputError, match="at least 5 independent groups"):
            build_ranking(formula, data[data["site"] < 4], criterion=criterion)
    assert ak.select(formula, data, criterion=criterion).validate().frequency["x"] == 1
    verdict = " ".join(ak.select(formula, data[data["site"] < 4], also=criterion).verdict)
    assert "safer" not in verdict
    assert "by loo" not in verdict


def test_verdict_reports_unreliable_aic_under_separation():
    data = DATA.assign(y=(DATA["x"] > 0).astype(int))
    assert "AIC is unreliable" in ak.select("y ~ x", data).verdict[1]
