"""Compatibility of imputations with the analysis model.

The reference values come from closed forms and from fits to the complete data.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import akaike as ak
from akaike.imputation.monte_carlo import estimate_delta_errors
from akaike.imputation.sampling import update_with_normal_prior

ROW_COUNT = 1200
IMPUTE_OPTIONS = {"missing": "impute", "imputations": 5}


@pytest.fixture(scope="module")
def complete_data():
    rng, n = np.random.default_rng(0), ROW_COUNT
    x, noise, arm, g = *rng.normal(size=(2, n)), rng.integers(2, size=n), np.arange(n) // 12
    data = pd.DataFrame({"x": x, "arm": arm, "g": g, "exposure": rng.lognormal(0, 1.5, n)})
    data["before"] = rng.lognormal(4.3, 0.25, n)
    data["after"] = rng.normal(data.before, 0.2)
    data["skewed"], data["trait"] = rng.exponential(size=n), rng.normal(size=n)[g]
    data["bimodal"] = rng.normal(4 * rng.integers(2, size=n), 0.5)
    data["spend"] = rng.lognormal(size=n) * rng.integers(2, size=n)
    data["trials"], group_effects = rng.integers(1, 200, n), rng.normal(size=n)[g]
    eta = x - 2 * x * arm
    responses = {
        "difference": data.after - data.before + 0.2 * noise,
        "total": data.after + data.before + 0.2 * noise,
        "increased": 1 * (rng.logistic(size=n) < 5 * (data.after - data.before)),
        "parabola": x**2 + 0.3 * noise,
        "logged": np.log(data.skewed) + 0.3 * noise,
        "negative_skew": data.skewed**2 + 2 * noise,
        "two_modes": data.bimodal**2 / 4 + noise,
        "spent": (data.spend > 0) + np.log1p(data.spend) + 0.5 * noise,
        "weighted": x + noise / np.sqrt(data.exposure),
        "spread": x + noise * np.exp(x),
        "events": rng.poisson(data.exposure * np.exp(1 + 0.5 * x)),
        "inflated": rng.poisson(np.exp(1.5 + 0.7 * x)) * (rng.logistic(size=n) > 2 * x),
        "successes": rng.binomial(data.trials, stats.logistic.cdf(x)),
        "grade": np.digitize(2 * eta + rng.logistic(size=n), [-1, 1]),
        "choice": np.argmax(rng.gumbel([0 * x, 2 * eta, -x]), axis=0),
        "slopes": x * (1 + group_effects) + 0.5 * noise,
        "by_trait": 2 * data.trait + group_effects + 0.3 * noise,
    }
    entry, event_time = rng.exponential(0.3, n), rng.exponential(np.exp(-eta - arm))
    data = data.assign(entry=entry, time=entry + np.minimum(event_time, 2), died=event_time < 2)
    return data.assign(**responses, reflected=1 - data.skewed)


def mask_columns(data, column_names):
    """Return a copy of `data` with 40% of each named column missing completely at random.

    `column_names` is space-separated. The column `trait` is masked by group rather than by row.
    """
    rng, data = np.random.default_rng(1), data.copy()
    for name in column_names.split():
        uniform = rng.random(len(data))
        data[name] = data[name].mask((uniform[data.g] if name == "trait" else uniform) < 0.4)
    return data


@pytest.mark.slow(cases=7)
@pytest.mark.parametrize(
    ("formula", "column_names", "options"),
    [
        ("difference ~ before + after", "after", {}),
        ("total ~ before + after", "before after", {}),
        ("increased ~ before + after", "after", {}),
        ("parabola ~ x + I(x^2)", "x", {}),
        ("logged ~ log(skewed)", "skewed", {}),
        ("negative_skew ~ reflected + I(reflected^2)", "reflected", {}),
        ("two_modes ~ bimodal + I(bimodal^2)", "bimodal", {}),
        ("spent ~ I(spend > 0) + log1p(spend)", "spend", {}),
        ("weighted ~ x", "x", {"weights": "exposure"}),
        ("spread ~ x + dispersion(x)", "x", {}),
        ("events ~ x + offset(log(exposure))", "x", {"family": "poisson"}),
        ("events ~ x + offset(log(exposure))", "exposure", {"family": "poisson"}),
        ("inflated ~ x + zero(x)", "x", {"family": "poisson"}),
        ("successes ~ x", "x", {"trials": "trials"}),
        ("grade ~ x * C(arm)", "x arm", {"family": "ordinal"}),
        ("choice ~ x * arm", "x", {"family": "multinomial"}),
        ("Surv(entry, time, died) ~ x + x:arm + strata(arm)", "x", {}),
        ("Surv(entry, time, died) ~ x * arm", "x", {"family": "weibull"}),
        ("slopes ~ x + (x | g)", "x", {}),
        ("by_trait ~ trait + (1 | g)", "trait", {}),
    ],
)
def test_coefficients_match_complete_data_fit(complete_data, formula, column_names, options):
    expected = ak.fit(formula, complete_data, **options)
    fit = ak.fit(formula, mask_columns(complete_data, column_names), **options, **IMPUTE_OPTIONS)
    # The standard deviation of the difference is about 0.8 complete-data standard errors.
    np.testing.assert_array_less(np.abs(fit.coef - expected.coef), 3 * expected.se)
    np.testing.assert_array_less(fit.se, 3 * expected.se)


def test_spline_predictions_match_complete_data_fit(complete_data):
    formula, new_rows = "parabola ~ ns(x, 4)", {"x": [-2, -1, 0, 1, 2]}
    expected = ak.fit(formula, complete_data).predict(new_rows)
    predicted = ak.fit(formula, mask_columns(complete_data, "x"), **IMPUTE_OPTIONS).predict(
        new_rows
    )
    np.testing.assert_array_less(np.abs(predicted["mean"] - expected["mean"]), 3 * expected["se"])


def test_imputed_values_follow_normal_conditional_distribution(complete_data):
    """With x ~ N(0, 1) and y ~ N(x, 1 / w), x given y is N(w y / (1 + w), 1 / (1 + w))."""
    data = mask_columns(complete_data, "x")
    datasets = ak.fit("weighted ~ x", data, weights="exposure", **IMPUTE_OPTIONS).completed
    imputed_rows = pd.concat(dataset[data.x.isna()] for dataset in datasets)
    precision = 1 + imputed_rows.exposure
    z = (imputed_rows.x - imputed_rows.exposure * imputed_rows.weighted / precision) * np.sqrt(
        precision
    )
    assert stats.kstest(z, "norm").statistic < 0.04


@pytest.mark.parametrize(
    "loglik",
    [lambda x: -50 * (x**2 - 1) ** 2, lambda x: np.where(x > 0.5, 30 * x - np.exp(3 * x), -np.inf)],
)
def test_sampler_converges_to_quadrature_density(loglik):
    rng, values, grid = np.random.default_rng(0), np.full(4000, 2.0), np.linspace(-5, 5, 20_001)
    prior = np.full(len(values), 0.3), np.ones(len(values))
    with np.errstate(invalid="ignore"):
        for _ in range(150):
            values = update_with_normal_prior(values, *prior, lambda x, cells: loglik(x), rng)
    cdf = np.cumsum(stats.norm.pdf(grid, 0.3) * np.exp(loglik(grid)))
    assert stats.kstest(values, lambda x: np.interp(x, grid, cdf / cdf[-1])).pvalue > 0.01


def test_imputed_values_respect_domain_of_two_column_expression(complete_data):
    data = complete_data.assign(high=complete_data.before + complete_data.skewed)
    # No observed `high` exceeds the maximum of `before`.
    data["high"] = data.high.mask((data.index % 4 == 0) | (data.high > data.before.max()))
    for dataset in ak.fit("logged ~ log(high - before)", data, **IMPUTE_OPTIONS).completed:
        assert (dataset.high > dataset.before).all()


def test_imputation_preserves_point_mass_frequency(complete_data):
    data = mask_columns(complete_data, "spend")
    datasets = ak.fit("spent ~ spend", data, **IMPUTE_OPTIONS).completed
    imputed = pd.concat(dataset.spend[data.spend.isna()] for dataset in datasets)
    assert imputed.min() == 0 and (imputed == 0).mean() == pytest.approx(0.5, abs=0.08)


def test_compare_imputes_under_union_of_candidates(complete_data):
    data = mask_columns(complete_data, "x")
    ranking = ak.compare(["parabola ~ x + arm", "parabola ~ x + I(x^2)"], data, **IMPUTE_OPTIONS)
    union_fit = ak.fit("parabola ~ x + arm + I(x^2)", data, **IMPUTE_OPTIONS)
    pd.testing.assert_frame_equal(ranking.best.completed[0], union_fit.completed[0])


def test_family_list_imputes_under_most_general_family(complete_data):
    data = mask_columns(complete_data, "x")
    ranking = ak.select("events ~ x", data, family=["poisson", "negbin"], **IMPUTE_OPTIONS)
    negbin_fit = ak.fit("events ~ x", data, family="negbin", **IMPUTE_OPTIONS)
    pd.testing.assert_frame_equal(ranking.best.completed[0], negbin_fit.completed[0])


@pytest.mark.parametrize(
    ("formula", "response", "family"),
    [
        ("events ~ x * arm", "events", "poisson"),
        ("slopes ~ x + (x | g)", "slopes", None),
        ("Surv(time, died) ~ x * arm", "time", None),
    ],
)
def test_held_out_responses_do_not_affect_imputed_values(complete_data, formula, response, family):
    data, is_training = mask_columns(complete_data, "x")[:360], np.arange(360) % 3 > 0
    perturbed_data = data.assign(
        **{response: data[response].where(is_training, 3 * data[response] + 1)}
    )
    fits = (
        ak.fit(formula, dataset, family=family, **IMPUTE_OPTIONS)
        for dataset in (data, perturbed_data)
    )
    expected, actual = (
        fit._fit.sample.imputed_datasets.reimpute(1.0 * is_training).draws for fit in fits
    )
    np.testing.assert_allclose(actual["x"], expected["x"], atol=1e-6)


@pytest.fixture(scope="module")
def weak_effect_data():
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(150, 2)), columns=["a", "b"])
    data["y"] = data.a + 0.15 * data.b + rng.normal(size=150)
    return data.assign(b=data.b.mask(rng.random(150) < 0.4), fold=np.arange(150) % 2)


@pytest.mark.parametrize("criterion", ["aicc", "cv_mse"])
def test_monte_carlo_error_matches_standard_deviation_across_seeds(weak_effect_data, criterion):
    formulas, deltas, errors = ["y ~ a", "y ~ a + b"], [], []
    options = {"missing": "impute", "criterion": criterion, "cv": "fold"}
    for seed in range(20):
        ranking = ak.compare(formulas, weak_effect_data, seed=seed, **options)
        deltas.append(np.diff(ranking.table.set_index("model")[criterion][formulas]).item())
        fits = [ranking[formula]._fit for formula in formulas]
        errors.append(estimate_delta_errors(fits, ranking._result.scoring)[1])
    assert np.mean(errors) == pytest.approx(np.std(deltas, ddof=1), rel=0.35)


def test_note_reports_insufficient_imputations(weak_effect_data):
    def get_notes(imputation_count):
        ranking = ak.select(
            "y ~ a + b", weak_effect_data, missing="impute", imputations=imputation_count
        )
        return [note for note in ranking.notes if "Monte Carlo" in note]

    (note,) = get_notes(4)
    assert "could change the winner" in note and "imputations would settle it" in note
    assert not get_notes(400)
