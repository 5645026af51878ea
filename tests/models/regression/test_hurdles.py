"""Hurdle models, whose count part uses only the positive rows: few, none or all small."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.discrete.truncated_model import TruncatedLFPoisson

import akaike as ak


@pytest.fixture(scope="module")
def data():
    rng, g = np.random.default_rng(1), np.repeat(list("abc"), [30, 30, 10])
    x = rng.normal(size=70)
    y = rng.poisson(3 * np.exp(x / 2) * rng.gamma(3, 1 / 3, 70)) * (g != "c")
    return pd.DataFrame({"g": g, "b": 1.0 * (g == "b"), "x": x, "y": y, "site": np.arange(70) % 5})


def test_count_part_matches_truncated_model(data):
    fit = ak.fit("y ~ g + x + hurdle(x)", data, family="poisson")
    positive_rows = data[data["y"] > 0]
    expected = TruncatedLFPoisson.from_formula("y ~ g + x", positive_rows).fit(
        method="newton", disp=0
    )
    names = expected.params.index
    np.testing.assert_allclose(fit.coef[names], expected.params, rtol=1e-6)
    np.testing.assert_allclose(fit.se[names], expected.bse, rtol=1e-4)
    assert (fit.flag, fit.k, np.isnan(fit.coef["g[T.c]"])) == ("aliased", 5, True)
    table = fit.predict(data)
    ratios, in_level = table["upper"] / table["lower"], data["g"] == "c"
    assert np.inf > ratios[in_level].min() > 10 * ratios[~in_level].max()


@pytest.mark.slow(cases=1)
@pytest.mark.parametrize("family", ["poisson", "negbin", "gamma"])
@pytest.mark.parametrize("extra_terms", ["hurdle(x)", "hurdle(g)", "hurdle(g) + (1 | site)"])
def test_aliased_level_scores_match_model_without_its_column(family, extra_terms, data):
    options, columns = {"family": family, "also": ["tic", "loo"]}, ["k", "aicc", "tic", "loo"]
    actual, expected = (
        ak.select(f"y ~ {term} + x + {extra_terms}", data, keep=[term], **options).table
        for term in "gb"
    )
    assert actual["flag"].str.contains("aliased").all()
    assert actual["tic"].isna().tolist() == actual["flag"].str.contains("separation").tolist()
    np.testing.assert_allclose(actual[columns], expected[columns], rtol=1e-5)
    assert actual["loo"].notna().all()


def test_all_zero_level_is_predicted_with_half_an_event(data):
    fit = ak.fit("y ~ g + hurdle(g)", data, family="poisson")
    means = fit.predict({"g": list("abc")})["mean"]
    np.testing.assert_allclose(means[:2], data.groupby("g")["y"].mean()[:2], rtol=1e-6)
    assert fit.predict({"g": ["c"]}, time=0)["estimate"].item() == pytest.approx(0.5 / 10, rel=0.1)


def replace_level_counts(data, counts):
    other_rows = data.loc[data["g"] != "c", ["g", "y"]]
    return pd.concat([other_rows, pd.DataFrame({"g": "c", "y": counts})], ignore_index=True)


@pytest.mark.parametrize("family", ["poisson", "negbin"])
@pytest.mark.parametrize("hurdle_term", ["hurdle(g)", "hurdle(1)"])
def test_level_with_positive_counts_all_one_preserves_hurdle_probability(family, hurdle_term, data):
    rows = replace_level_counts(data, [0] * 7 + [1] * 2)
    fit, new_rows = ak.fit(f"y ~ g + {hurdle_term}", rows, family=family), {"g": ["c"]}
    assert (fit.flag, fit.coef["g[T.c]"]) == ("separation", -np.inf)
    assert any("in 2 rows" in note for note in fit.notes)
    positive_probability = 2 / 9 if hurdle_term == "hurdle(g)" else (rows["y"] > 0).mean()
    assert fit.predict(new_rows, time=0)["estimate"].item() == pytest.approx(positive_probability)
    # The penalty adds at most 0.5 to the total count of the two positive rows.
    assert (
        positive_probability < fit.predict(new_rows)["mean"].item() <= 1.25 * positive_probability
    )
    assert np.isfinite(fit.effects("g")).all(axis=None)


def test_truncated_negbin1_converges_to_logarithmic_distribution(data):
    rows = replace_level_counts(data, [0] * 9 + [1] * 5 + [2])
    fit, new_rows = ak.fit("y ~ g + hurdle(g)", rows, family="negbin1"), {"g": ["c"]}
    logarithmic = stats.logser(fit.dispersion / (1 + fit.dispersion))
    assert fit.coef["g[T.c]"] == -np.inf
    in_level = (rows["g"] == "c") & (rows["y"] > 0)
    expected = -2 * (np.log(0.4) + logarithmic.logpmf(rows["y"][in_level]))
    np.testing.assert_allclose(fit.pointwise("aic")[in_level], expected, rtol=1e-6)
    assert (
        0.4 * logarithmic.mean()
        < fit.predict(new_rows)["mean"].item()
        < 0.4 * (logarithmic.mean() + 0.5)
    )
    assert np.isfinite(fit.score("eic", bootstrap=10))


def test_imprecise_mean_does_not_inflate_prediction_interval():
    """Near the logarithmic limit, the uncertainty of the mean is large and one-sided."""
    counts = np.repeat([0, 1, 2, 3, 4, 6, 9, 13], [40, 15, 7, 4, 3, 2, 1, 1])
    fit = ak.fit("y ~ hurdle(1)", {"y": counts}, family="negbin1")
    assert (fit.flag, fit.se["Intercept"] > 2) == ("", True)
    new_rows = pd.DataFrame(index=[0])
    plug_in_quantile = fit.predict(new_rows, quantile=0.975)["estimate"].item()
    assert (
        plug_in_quantile
        <= fit.predict(new_rows, interval="prediction")["upper"].item()
        <= plug_in_quantile + 2
    )
