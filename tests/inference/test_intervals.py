import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from cases import make_correlated_table, make_table

import akaike as ak

LIMIT_COLUMNS = ["lower", "upper"]


def extend_to_estimate(limits, estimate):
    return np.c_[np.minimum(limits[:, 0], estimate), np.maximum(limits[:, 1], estimate)]


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize(
    "options",
    [{}, {"criterion": "bic", "within": 0.1}, {"max_terms": 1}, {"exclude": [("a", "b")]}],
)
def test_limits_are_full_model_limits_extended_to_average(family, options):
    data, formula = make_table(0, 90, family), "y ~ a + b + c + g"
    ranking = ak.select(formula, data, family=family, **options)
    if family == "gaussian":
        full_fit = smf.ols(formula, data).fit()
    else:
        full_fit = smf.glm(formula, data, family=sm.families.Binomial()).fit(tol=1e-12)
    actual = ranking.average(level=0.9)
    limits = full_fit.conf_int(0.1).loc[actual.index].to_numpy()
    np.testing.assert_allclose(
        actual[LIMIT_COLUMNS], extend_to_estimate(limits, actual["estimate"]), atol=1e-5
    )
    actual, limits = ranking.predict(data[:5]), full_fit.get_prediction(data[:5]).conf_int()
    np.testing.assert_allclose(
        actual[LIMIT_COLUMNS], extend_to_estimate(limits, actual["mean"]), atol=1e-5
    )


def test_compare_limits_span_maximal_candidates():
    data = make_table(0, 60)
    actual = ak.compare(["y ~ a + c", "y ~ a + w", "y ~ a", "y ~ 1"], data).average()
    model_limits = [
        smf.ols(formula, data).fit().conf_int() for formula in ("y ~ a + c", "y ~ a + w")
    ]
    model_limits = np.array(
        [limits.reindex(actual.index, fill_value=0.0) for limits in model_limits]
    )
    limits = np.c_[model_limits[:, :, 0].min(axis=0), model_limits[:, :, 1].max(axis=0)]
    np.testing.assert_allclose(
        actual[LIMIT_COLUMNS], extend_to_estimate(limits, actual["estimate"])
    )


def test_rejected_candidate_sets_limits_only_for_its_own_terms():
    data = make_table(0, 600)
    average = ak.compare(["y ~ a", "y ~ c"], data).average()
    assert average.loc["a", "lower"] > 0.3
    assert average.loc["c", "lower"] < -0.01 < 0.01 < average.loc["c", "upper"]


def test_limits_ignore_top_and_within_when_full_model_cannot_be_fitted():
    data = make_correlated_table(0, 14, 16)
    full_ranking, truncated_ranking = (
        ak.select("y ~ .", data, max_terms=2, top=top) for top in (None, 1)
    )
    pd.testing.assert_frame_equal(full_ranking.average(), truncated_ranking.average())
    within_average = ak.select("y ~ .", data, max_terms=2, within=0.5).average()
    assert (within_average["upper"] > within_average["lower"]).all()
    np.testing.assert_allclose(within_average[LIMIT_COLUMNS], full_ranking.average()[LIMIT_COLUMNS])


@pytest.mark.slow(cases=0)
@pytest.mark.parametrize(("family", "n"), [("gaussian", 40), ("binomial", 150)])
def test_valid_interval_covers_weak_correlated_effect(family, n):
    covered, effect = [], 2 * (1.7 if family == "gaussian" else 3.6) / np.sqrt(n)
    for seed in range(150):
        rng = np.random.default_rng(seed)
        a, b = 0.8**0.5 * rng.normal(size=n) + 0.2**0.5 * rng.normal(size=(2, n))
        y = rng.normal(effect * a) if family == "gaussian" else rng.logistic(effect * a) > 0
        ranking = ak.select("y ~ a + b", {"y": y, "a": a, "b": b}, family=family, criterion="bic")
        rows = [
            ranking.average(interval=interval).loc["a"] for interval in ("valid", "unconditional")
        ]
        covered.append([row["lower"] <= effect <= row["upper"] for row in rows])
    valid_coverage, unconditional_coverage = np.mean(covered, axis=0)
    assert valid_coverage >= 0.92 > unconditional_coverage


def test_unknown_interval_is_rejected():
    with pytest.raises(ak.InputError, match="unconditional"):
        ak.select("y ~ a", make_table()).average(interval="wide")


def test_separated_prediction_is_uncertain_at_both_boundaries():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=80), "g": ["a"] * 38 + ["b"] * 38 + ["c"] * 4})
    y = (rng.random(80) < 1 / (1 + np.exp(-data["x"]))) & (data["g"] != "c")
    ranking, flipped = (ak.select("y ~ x + g", data.assign(y=value * 1)) for value in (y, ~y))
    new_data = pd.DataFrame({"x": [0, 0], "g": ["a", "c"]})
    for compute_table in (
        lambda result: result.predict(new_data),
        lambda result: result.effects("g"),
    ):
        actual, mirrored = compute_table(ranking), compute_table(flipped)
        np.testing.assert_allclose(actual["se"], mirrored["se"], rtol=1e-6)
        np.testing.assert_allclose(
            actual[["lower", "upper"]], 1 - mirrored[["upper", "lower"]], atol=1e-6
        )
    # With 0 events in 4 rows, a probability of 0.6 is plausible regardless of the event rates of
    # the other levels.
    for value in ranking, ranking["y ~ x + g"]:
        assert value.effects("g").loc["c", "upper"] > 0.6


def generate_overdispersed_counts():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=300), "z": rng.normal(size=300)})
    return data.assign(y=rng.poisson(rng.gamma(2, np.exp(1 + data["x"]) / 2)))


def assert_limits_match(result, expected, rows=slice(None)):
    centre = result["estimate" if "estimate" in result else "mean"].loc[rows]
    limits = extend_to_estimate(expected.loc[rows, LIMIT_COLUMNS].to_numpy(), centre)
    np.testing.assert_allclose(result.loc[rows, LIMIT_COLUMNS], limits, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("entry_point", ["select", "compare"])
def test_family_with_weight_below_1_percent_sets_no_limits(entry_point, tmp_path):
    data, families = generate_overdispersed_counts(), ["negbin", "negbin1"]
    if entry_point == "select":
        ranking = ak.select("y ~ x + z", data, family=families)
    else:
        ranking = ak.compare([ak.Model("y ~ x + z", family) for family in families], data)
    expected = ak.fit("y ~ x + z", data, family="negbin")
    assert_limits_match(ranking.average(), expected.summary())
    assert_limits_match(ranking.predict(data[:5]), expected.predict(data[:5]))
    assert_limits_match(ranking.effects("x"), expected.effects("x"))
    ranking.save(tmp_path / "model.json")
    saved = ak.load(tmp_path / "model.json")
    assert_limits_match(saved.predict(data[:5]), expected.predict(data[:5]))
    assert not any("limits span" in note for note in ranking.notes)


@pytest.mark.parametrize(
    ("term", "option"), [("dispersion(C(g))", "dispersion"), ("(x | g)", "(x | g)")]
)
def test_optional_part_with_weight_below_1_percent_sets_only_its_own_limits(term, option):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=300), "g": np.arange(300) % 6})
    data["y"] = rng.normal(data["x"])
    ranking = ak.select(f"y ~ x + {term}", data, criterion="bic", optional=[option])
    assert ranking.importance().loc[option, "weight"] < 0.01
    average = ranking.average()
    expected = ak.fit("y ~ x + dispersion(1)" if option == "dispersion" else "y ~ x", data)
    assert_limits_match(average, expected.summary(), ["Intercept", "x"])
    assert_limits_match(ranking.predict(data[:5]), expected.predict(data[:5]))
    if option == "dispersion":
        full_summary = ak.fit(f"y ~ x + {term}", data).summary()
        assert_limits_match(average, full_summary, ["dispersion(C(g)[T.1])"])


@pytest.mark.parametrize("entry_point", ["select", "compare"])
@pytest.mark.parametrize("reference", [0, 2])
def test_interaction_with_weight_below_5_percent_sets_no_main_effect_limits(entry_point, reference):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"a": np.arange(120) % 3, "b": np.arange(120) // 30})
    data["x"] = rng.normal(size=120)
    data["y"] = data["a"] + data["b"] * (1 + data["x"]) + rng.normal(size=120)
    b_term = f"C(b, reference={reference})"
    ranking = ak.select(f"y ~ {b_term} * (C(a) + x)", data)
    assert ranking.importance().loc[f"{b_term}:C(a)", "weight"] < 0.05
    if entry_point == "compare":
        ranking = ak.compare(ranking.table["model"].tolist(), data)
    average = ranking.average()
    expected = smf.ols("y ~ C(a) + C(b) * x", data).fit().conf_int().set_axis(LIMIT_COLUMNS, axis=1)
    assert_limits_match(average, expected, ["C(a)[T.1]", "C(a)[T.2]"])
    # Every other term is in an interaction with non-negligible weight, or in no interaction.
    full_summary = ak.fit(f"y ~ {b_term} * (C(a) + x)", data).summary()
    assert_limits_match(average, full_summary, full_summary.index.drop(["C(a)[T.1]", "C(a)[T.2]"]))
