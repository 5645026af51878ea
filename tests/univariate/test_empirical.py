"""Quantile limits that conflict with the data, against order statistics and Kaplan–Meier."""

import numpy as np
import pytest
from scipy import stats

import akaike as ak
from akaike.univariate.empirical import _build_curves

VALUES = np.sort(np.random.default_rng(0).lognormal(0, 1.5, 1500))


def get_order_statistics(values, p, level=0.95):
    lower_index, upper_index = stats.binom.ppf(
        [(1 - level) / 2, (1 + level) / 2], len(values), p
    ).astype(int)
    padded = np.r_[0, np.sort(values), np.inf]
    return padded[lower_index], padded[upper_index + 1]


@pytest.mark.parametrize("p", [0.0005, 0.1, 0.5, 0.99, 0.9995])
def test_uncensored_limits_are_order_statistics(p):
    for values in (VALUES, np.floor(VALUES), VALUES[::100]):
        (curve,) = _build_curves(ak.distributions(values, ["normal"]).best._fit, 0.0)
        actual = curve.find_lower_limit(p, 0.95), curve.find_upper_limit(p, 0.95)
        assert actual == get_order_statistics(values, p)


def test_fit_ranking_and_loaded_model_widen_limits_equally(tmp_path):
    ranking = ak.distributions(VALUES, ["gamma", "exponential"])
    ak.distributions(VALUES, ["gamma", "exponential"]).save(tmp_path / "model.json")
    empirical = np.quantile(VALUES, 0.99, method="inverted_cdf")
    for result in (ranking.best, ranking, ak.load(tmp_path / "model.json")):
        row = result.quantile(0.99).iloc[0]
        assert row["upper"] == get_order_statistics(VALUES, 0.99)[1]
        assert row["lower"] < row["estimate"]
        assert f"empirical quantile is {empirical:.4g}" in " ".join(result.notes)


def test_empirical_limits_account_for_frequencies_and_rounding():
    rounded = np.ceil(VALUES)
    values, counts = np.unique(rounded, return_counts=True)
    expected = get_order_statistics(rounded, 0.995)[1]
    for family, width, margin in (("poisson", None, 0), ("gamma", 1, 0.5)):
        ranking = ak.distributions(values, [family], rounded=width, frequencies=counts)
        assert ranking.quantile(0.995)["upper"].iloc[0] == expected + margin


def test_censored_values_use_kaplan_meier():
    censoring_time = np.random.default_rng(1).uniform(0, 40, len(VALUES))
    times, is_censored = np.minimum(VALUES, censoring_time), censoring_time < VALUES
    curve = stats.ecdf(stats.CensoredData.right_censored(times, is_censored)).sf
    median = curve.quantiles[np.argmax(curve.probabilities <= 0.5)]
    ranking = ak.distributions(times, ["exponential"], censored=is_censored)
    assert ranking.quantile(0.5)["lower"].iloc[0] == pytest.approx(0.92 * median, rel=0.05)
    assert f"empirical quantile is {median:.4g}" in " ".join(ranking.notes)


def test_correct_family_is_not_refuted_under_censoring_or_truncation():
    rng = np.random.default_rng(2)
    times, censoring_time = rng.weibull(1.5, 2000), rng.uniform(0.2, 2, 2000)
    is_observed, counts = times > censoring_time / 2, rng.poisson(4, 2000)
    candidates = ["weibull"]
    rankings = [
        ak.distributions(
            np.minimum(times, censoring_time), candidates, censored=times > censoring_time
        ),
        ak.distributions(times[is_observed], candidates, entry=censoring_time[is_observed] / 2),
        ak.distributions(np.floor(2 * times) / 2, candidates, upper=np.ceil(2 * times) / 2),
        ak.distributions(np.minimum(counts, 5), ["poisson"], censored=counts >= 5),
        ak.distributions(counts, ["poisson", "negbin"]),
    ]
    for ranking in rankings:
        ranking.quantile([0.05, 0.5, 0.9, 0.999])
        assert "refute" not in " ".join(ranking.notes)
