"""Tests that an absorbed factor gives the same results as explicit indicator columns."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import akaike as ak
from akaike.models.absorbed import factor
from akaike.models.absorbed.fit import AbsorbedFit
from akaike.models.absorbed.objective import AbsorbedObjective
from akaike.search.absorbed import AbsorbedProblem

CASES = {
    "linear": ("y ~ a + g + b + f + offset(o)", {"weights": "w"}),
    "transformed": ("log(positive) ~ g + a + I(a^2)", {}),
    "gamma": ("positive ~ a + b + g", {"family": "gamma", "frequencies": "w"}),
    "poisson": ("count ~ a * f + C(g, reference='g07') + offset(o)", {"family": "poisson"}),
    "separated": ("rare ~ a + g + b", {"family": "poisson", "criterion": "qaicc"}),
    "separated reference": ("none_first ~ a + g", {"family": "poisson"}),
    "logistic": ("yes ~ a + g + b", {"family": "binomial", "criterion": "ebic"}),
    "trials": ("hits ~ g + a", {"family": "binomial", "trials": "n"}),
    "negbin": ("spread ~ a + b + g", {"family": "negbin"}),
    "at its limit": ("hits ~ a + g", {"family": "negbin"}),
    "aliased": ("count ~ a + g + level", {"family": "poisson"}),
    "aliased linear": ("y ~ level + g + a", {}),
}


def simulate_site_data(n, level_count):
    rng = np.random.default_rng(3)
    g = rng.integers(level_count, size=n)
    a = rng.normal(size=n)
    effects = rng.normal(size=(2, level_count))
    eta = 0.8 * effects[0, g] + 0.4 * a
    columns = {"a": a + 5, "b": 100 * rng.normal(size=n), "level": effects[1, g]}
    columns |= {"g": [f"g{i:02}" for i in g], "f": rng.choice(list("uvw"), n)}
    columns |= {"o": rng.normal(0, 0.3, n), "w": rng.integers(1, 4, n), "n": rng.integers(8, 12, n)}
    columns |= {"y": eta + rng.normal(size=n), "positive": rng.gamma(4, np.exp(eta))}
    columns |= {"count": rng.poisson(np.exp(eta + 1.5)), "rare": rng.poisson(np.exp(2 * eta - 1))}
    columns |= {
        "spread": rng.poisson(rng.gamma(2, np.exp(eta + 1))),
        "yes": rng.binomial(1, expit(3 * eta)),
    }
    columns["none_first"] = columns["count"] * (g > 0)
    return pd.DataFrame(columns | {"hits": rng.binomial(columns["n"], expit(eta / 2))})


def compute_results(formula, options, data):
    ranking, new_data = ak.select(formula, data, also=["tic"], **options), data.head(30).copy()
    new_data.loc[0, "g"], new_data.loc[1, "a"] = None, np.nan
    fit = ak.fit(formula, data, **{k: v for k, v in options.items() if k != "criterion"})
    scores = [fit.loglik, fit.k, fit.r2, *map(fit.score, ["tic", "loo", "cv", "cv_mse"])]
    return fit, {
        "table": ranking.table.set_index("model").sort_index().drop(columns="terms"),
        "summary": fit.summary(),
        "robust": fit.summary(robust=True),
        "scores": pd.DataFrame([*scores, *fit.params.values()]),
        "predicted": fit.predict(new_data),
        "average": ranking.average().sort_index(),
        "averaged": ranking.predict(new_data),
        "effects": ranking.effects("a"),
        "of levels": fit.effects(["g", "a"]),
        "new values": ranking.predict(
            new_data, interval="valid" if "family" in options else "prediction"
        ),
        "validated": ranking.validate(bootstrap=3).table,
    }


@pytest.mark.slow(cases=1)
@pytest.mark.parametrize("case", CASES)
def test_absorbed_factor_matches_explicit_columns(monkeypatch, tmp_path, case):
    data = simulate_site_data(200, 20)
    explicit_fit, expected = compute_results(*CASES[case], data)
    monkeypatch.setattr(factor, "MIN_ABSORBED_LEVELS", 20)
    monkeypatch.setattr(AbsorbedProblem, "is_enumeration_faster", lambda *_: True)
    fit, actual = compute_results(*CASES[case], data)
    assert isinstance(fit._fit, AbsorbedFit)
    assert fit._fit.flags.keys() == explicit_fit._fit.flags.keys()
    # Among aliased columns, the last are flagged. An absorbed column is never flagged.
    assert fit._fit.flags == explicit_fit._fit.flags or case == "aliased linear"
    for name, table in expected.items():
        pd.testing.assert_frame_equal(actual[name], table, rtol=1e-6, atol=1e-7, obj=name)
    ranking = pickle.loads(pickle.dumps(ak.select(CASES[case][0], data, **CASES[case][1])))
    ranking.save(tmp_path / "model.json")
    saved_mean = ak.load(tmp_path / "model.json").predict(data)["mean"]
    np.testing.assert_allclose(saved_mean, ranking.predict(data)["mean"], rtol=1e-5, atol=1e-5)


def test_level_count_may_exceed_design_column_limit():
    data = simulate_site_data(48_000, 12_000)
    ranking = ak.select("count ~ a + b + g", data, family="poisson", criterion="aic")
    assert "Best: count ~ a + g" in repr(ranking)
    # Conditional on the level totals the counts are multinomial, with a zero score at `slope`.
    slope = ranking.best.coef["a"]
    rate = np.exp(slope * data["a"])
    mean = (
        data.groupby("g")["count"].transform("sum")
        * rate
        / rate.groupby(data["g"]).transform("sum")
    )
    assert (data["count"] - mean) @ data["a"] == pytest.approx(0, abs=1e-5)
    # Some levels have only zeros, so predictions use Firth's correction, which adds about 0.5 to
    # each level total.
    excess_totals = (ranking.best.predict(data)["mean"] - data["count"]).groupby(data["g"]).sum()
    np.testing.assert_allclose(excess_totals, 0.5, atol=0.01)


@pytest.fixture
def enable_absorption(monkeypatch):
    def apply_patches():
        monkeypatch.setattr(factor, "MIN_ABSORBED_LEVELS", 20)
        monkeypatch.setattr(AbsorbedProblem, "is_enumeration_faster", lambda *_: True)

    return apply_patches


def test_keyboard_interrupt_stops_search(enable_absorption, monkeypatch):
    compute_profile, call_counter = AbsorbedObjective.compute_profile, itertools.count()

    def interrupt_fourth_call(*args):
        if next(call_counter) == 3:
            raise KeyboardInterrupt
        return compute_profile(*args)

    enable_absorption()
    monkeypatch.setattr(AbsorbedObjective, "compute_profile", interrupt_fourth_call)
    options = {"family": "poisson", "criterion": "aic", "n_jobs": 1}
    with pytest.raises(KeyboardInterrupt):
        ak.select("count ~ a + b + f + g", simulate_site_data(200, 20), **options)


@pytest.mark.parametrize("options", [{"family": "poisson"}, {"family": "binomial", "trials": "n"}])
def test_overdispersion_of_binary_response_matches_explicit_columns(enable_absorption, options):
    data = simulate_site_data(400, 20)
    expected = ak.fit("yes ~ a + g", data, **options)._fit.estimate_overdispersion()
    enable_absorption()
    assert ak.fit("yes ~ a + g", data, **options)._fit.estimate_overdispersion() == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("family", "y"), [("gaussian", "1e6 + a + level"), ("gamma", "exp(a + level)")]
)
def test_perfect_fit_is_detected_early(enable_absorption, monkeypatch, family, y):
    data = simulate_site_data(200, 20).eval(f"y = {y}")
    expected = ak.select("y ~ a + g", data, family=family).table
    enable_absorption()
    sum_by_level, call_counter = factor.AbsorbedFactor.sum_by_level, itertools.count()
    monkeypatch.setattr(
        factor.AbsorbedFactor,
        "sum_by_level",
        lambda *args: (next(call_counter), sum_by_level(*args))[1],
    )
    pd.testing.assert_frame_equal(ak.select("y ~ a + g", data, family=family).table, expected)
    assert next(call_counter) < 5000
