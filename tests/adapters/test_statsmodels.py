import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from statsmodels.discrete import truncated_model
from statsmodels.miscmodels.ordinal_model import OrderedModel

import akaike as ak
from akaike import InputError
from akaike.adapters.statsmodels import adapt_result, is_statsmodels
from akaike.data.table import to_table
from akaike.runtime.errors import UnavailableError
from akaike.runtime.parallel import SERIAL

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")
families, LOG = sm.families, sm.families.links.Log()
STRICT_FIT_OPTIONS = {"method": "bfgs", "maxiter": 500, "gtol": 1e-7, "disp": 0}

DISCRETE_MODELS = {
    "logit": lambda d: smf.logit("b ~ x + g", d),
    "probit": lambda d: smf.probit("b ~ x", d, offset=d.z / 9),
    "poisson": lambda d: smf.poisson("count ~ x", d, exposure=d.w),
    "nb2": lambda d: smf.negativebinomial("count ~ x", d),
    "nb1": lambda d: smf.negativebinomial("count ~ x", d, loglike_method="nb1"),
    "geometric": lambda d: smf.negativebinomial("count ~ x", d, loglike_method="geometric"),
    "nbp": lambda d: sm.NegativeBinomialP.from_formula("count ~ x", d, p=1),
    "nbp 1.5": lambda d: sm.NegativeBinomialP.from_formula("count ~ x", d, p=1.5),
    "zip with no constant": lambda d: sm.ZeroInflatedPoisson.from_formula(
        "zeros ~ x", d, exog_infl=d[["w"]]
    ),
    "ordinal, cauchy": lambda d: OrderedModel(d.grade, d[["x"]], distr=stats.cauchy),
    "gp": lambda d: sm.GeneralizedPoisson.from_formula("count ~ x", d, p=2),
    "zip": lambda d: sm.ZeroInflatedPoisson.from_formula("zeros ~ x", d, exposure=d.w),
    "zinb": lambda d: sm.ZeroInflatedNegativeBinomialP.from_formula(
        "zeros ~ x", d, exog_infl=sm.add_constant(d.z), inflation="probit"
    ),
    "zigp": lambda d: sm.ZeroInflatedGeneralizedPoisson.from_formula("zeros ~ x", d),
    "hurdle": lambda d: truncated_model.HurdleCountModel.from_formula(
        "zeros ~ x", d, dist="negbin"
    ),
    "multinomial": lambda d: smf.mnlogit("grade ~ x", d),
    "ordinal": lambda d: OrderedModel(d.grade, d[["x", "z"]], distr="logit"),
}


@pytest.mark.slow(cases=7)
@pytest.mark.parametrize("build_model", DISCRETE_MODELS.values(), ids=DISCRETE_MODELS)
def test_discrete_fit_and_refit_match_statsmodels(rows, build_model):
    result = build_model(rows).fit(**STRICT_FIT_OPTIONS)
    fit = adapt_result(result)
    assert (fit.flags, fit.k, fit.measure) == ({}, result.params.size, "probability")
    assert fit.loglik == pytest.approx(result.llf, abs=1e-8)
    assert fit.sample.index.equals(rows.index)
    if np.ndim(result.predict()) == 1:
        assert_allclose(fit.mean(), result.predict(), rtol=1e-5)
    repeated = build_model(rows.loc[rows.index.repeat(rows.f)].reset_index()).fit(
        **STRICT_FIT_OPTIONS
    )
    assert fit.refit(rows.f.to_numpy(float)).loglik == pytest.approx(repeated.llf, abs=1e-8)


@pytest.mark.parametrize("name", ["logit", "probit", "nbp", "gp", "multinomial"])
def test_tic_matches_statsmodels_derivatives(rows, name):
    result = DISCRETE_MODELS[name](rows).fit(**STRICT_FIT_OPTIONS)
    params = np.ravel(result.params, order="F")
    scores, hessian = result.model.score_obs(params), result.model.hessian(params)
    trace = np.trace(np.linalg.solve(-hessian, scores.T @ scores))
    assert adapt_result(result).compute_influence().sum() == pytest.approx(trace, rel=1e-5)


@pytest.mark.parametrize("name", ["logit", "nb1", "zip", "ordinal", "multinomial"])
def test_simulated_responses_follow_fitted_distribution(rows, name):
    fit = adapt_result(DISCRETE_MODELS[name](rows).fit(**STRICT_FIT_OPTIONS))
    rng = np.random.default_rng(0)
    match_rate = np.mean([fit.draw_response(rng) == fit.sample.y for _ in range(300)])
    assert match_rate == pytest.approx(np.exp(fit.log_density()).mean(), abs=0.01)
    assert fit.with_response(fit.draw_response(rng)).is_usable


def test_truncated_model_uses_only_rows_above_truncation_point(rows):
    result = truncated_model.TruncatedLFPoisson.from_formula("count ~ x", rows, truncation=1)
    result = result.fit(**STRICT_FIT_OPTIONS)
    fit = adapt_result(result)
    assert fit.sample.index.equals(rows.index[rows["count"] > 1])
    assert fit.loglik == pytest.approx(result.llf, abs=1e-8)
    assert_allclose(fit.mean(), result.predict(), rtol=1e-5)


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_ols_matches_statsmodels(rows, scale):
    result = smf.ols("y ~ x + g", rows.assign(y=rows.y * scale)).fit()
    fit, leverage = adapt_result(result), result.get_influence().hat_matrix_diag
    assert (fit.k, fit.error_df, fit.name, fit.flags) == (5, 116, "y ~ x + g", {})
    assert fit.loglik == pytest.approx(result.llf, rel=1e-12)
    assert_allclose(fit.get_coefficients(), np.c_[result.params, result.bse], rtol=1e-9)
    trace = leverage @ result.resid**2 / np.var(result.resid) + stats.kurtosis(result.resid) / 2 + 1
    assert fit.compute_influence().sum() == pytest.approx(trace, rel=1e-8)
    expected = result.get_prediction(rows.head()).summary_frame().iloc[:, :4]
    assert_allclose(
        np.transpose(fit.get_predictor().predict(to_table(rows.head()), 0.95)), expected, rtol=1e-8
    )


def test_leave_one_out_is_nan_for_singleton_level(rows):
    data = rows.head(20).assign(lone=np.arange(20) == 3)
    loo_means = adapt_result(smf.ols("y ~ x + lone", data).fit()).compute_leave_one_out(
        ["mean"], SERIAL
    )["mean"]
    reduced_fit = smf.ols("y ~ x", data[~data.lone]).fit()
    assert_allclose(
        loo_means[~data.lone], data.y[~data.lone] - reduced_fit.get_influence().resid_press
    )
    assert np.isnan(loo_means[3])


def test_transformed_response_includes_jacobian(rows):
    result = smf.wls("np.log(y) ~ x", rows, weights=rows.w).fit()
    fit, variance = adapt_result(result), result.ssr / 120 / rows.w
    lognormal = stats.lognorm(np.sqrt(variance), scale=np.exp(result.fittedvalues))
    assert_allclose(fit.log_density(), lognormal.logpdf(rows.y))
    assert_allclose(fit.mean(), lognormal.mean())
    assert fit.sample.response == "y"
    assert_array_equal(fit.sample.y, rows.y)


def test_row_positions_with_missing_values_and_duplicate_index(rows):
    data = rows.assign(x=rows.x.where(rows.z > -1)).set_axis(np.arange(120) // 2)
    sample = adapt_result(smf.ols("np.sqrt(y) ~ x", data).fit()).sample
    assert_array_equal(sample.positions, np.flatnonzero(rows.z > -1))
    assert sample.table.frame.equals(data)


def test_zero_weight_rows_are_excluded(rows):
    fit, retained = adapt_result(smf.wls("y ~ x", rows, weights=rows.f).fit()), rows[rows.f > 0]
    assert fit.sample.n == len(retained)
    assert fit.loglik == pytest.approx(smf.wls("y ~ x", retained, weights=retained.f).fit().llf)


@pytest.mark.parametrize(
    "family",
    [
        families.Gaussian(LOG),
        families.Gamma(),
        families.Gamma(LOG),
        families.InverseGaussian(LOG),
        families.Tweedie(families.links.Power(0.3), 1.3),
        families.Tweedie(LOG, 1.5),
    ],
    ids=lambda family: type(family).__name__,
)
def test_dispersion_is_estimated_by_maximum_likelihood(rows, family):
    result = smf.glm("y ~ x", rows, family=family, var_weights=rows.w).fit(tol=1e-13)
    y, w, fit = rows.y.to_numpy(), rows.w.to_numpy(), adapt_result(result)
    optimum = optimize.minimize_scalar(
        lambda t: -family.loglike(y, result.mu, w, 1, np.exp(t)), (-2, -1)
    )
    assert (fit.k, fit.flags) == (3, {})
    assert fit.loglik == pytest.approx(-optimum.fun, abs=1e-8)
    assert_allclose(fit.get_coefficients(), np.c_[result.params, result.bse], rtol=1e-6)
    assert_allclose(
        fit.get_predictor().predict(to_table(rows), 0.9).se, result.get_prediction().se_mean, 1e-6
    )


def test_frequencies_match_repeated_rows(rows):
    family = families.Gamma(LOG)
    fit = adapt_result(smf.glm("y ~ x", rows, family=family, freq_weights=rows.f).fit())
    repeated = adapt_result(
        smf.glm("y ~ x", rows.loc[rows.index.repeat(rows.f)], family=family).fit()
    )
    assert fit.sample.n == repeated.sample.n == len(fit.expand_counts().sample)
    assert fit.loglik == pytest.approx(repeated.loglik, abs=1e-9)
    assert_allclose(fit.get_coefficients(), repeated.get_coefficients(), rtol=1e-7)


def test_binomial_accepts_counts_or_weighted_proportions(rows):
    trials = rows.events + rows.failures
    data = rows.assign(share=rows.events / trials)
    count_fit = smf.glm("events + failures ~ x", data, family=families.Binomial()).fit()
    proportion_fit = smf.glm(
        "share ~ x", data, family=families.Binomial(), var_weights=trials
    ).fit()
    for fit in map(adapt_result, (count_fit, proportion_fit)):
        assert_allclose(fit.log_density(), stats.binom.logpmf(rows.events, trials, count_fit.mu))
        assert_allclose(fit.sample.y, data.share)


def test_last_level_is_the_event(rows):
    fit = adapt_result(
        smf.glm("e ~ x", rows.assign(e=rows.b == 1), family=families.Binomial()).fit()
    )
    assert_array_equal(fit.sample.y, rows.b)
    assert_allclose(fit.mean(), smf.logit("b ~ x", rows).fit(disp=0).predict())


@pytest.mark.parametrize("response", ["b", "e"])
@pytest.mark.parametrize("link", ["Cauchy", "LogLog", "CLogLog"])
def test_binomial_links_match_statsmodels(rows, link, response):
    data, family = rows.assign(e=rows.b == 1), families.Binomial(getattr(families.links, link)())
    result = smf.glm(f"{response} ~ x", data, family=family).fit(tol=1e-13)
    fit = pickle.loads(pickle.dumps(adapt_result(result))).refit(np.ones(120))
    assert fit.loglik == pytest.approx(result.llf, abs=1e-8)
    assert_allclose(fit.get_coefficients(), np.c_[result.params, result.bse], rtol=1e-6)
    assert_allclose(fit.mean(), result.mu if response == "b" else 1 - result.mu, rtol=1e-6)


def test_zero_inflated_coefficients_use_native_names_and_order(rows):
    model = sm.ZeroInflatedPoisson.from_formula(
        "zeros ~ x", rows, exog_infl=sm.add_constant(rows.z)
    )
    result = model.fit(**STRICT_FIT_OPTIONS)
    coefficients = adapt_result(result).get_coefficients()
    assert list(coefficients.index) == ["Intercept", "x", "zero(Intercept)", "zero(z)"]
    assert_allclose(coefficients.estimate, np.roll(result.params, 2), rtol=1e-5)


def test_negative_binomial_glm_alpha_is_estimated(rows):
    fit = adapt_result(smf.glm("count ~ x", rows, family=families.NegativeBinomial(alpha=1)).fit())
    assert fit.k == 3 and fit.notes
    assert fit.loglik == pytest.approx(
        DISCRETE_MODELS["nb2"](rows).fit(**STRICT_FIT_OPTIONS).llf, abs=1e-8
    )


@pytest.mark.parametrize("alpha", [1e-6, 0.01, 1, 30, 1000])
def test_small_overdispersion_is_estimated_from_any_initial_alpha(alpha):
    counts = np.random.default_rng(2).negative_binomial(20, 0.8, 400)
    optimum = optimize.minimize_scalar(
        lambda size: -stats.nbinom.logpmf(counts, size, size / (size + counts.mean())).sum(),
        bounds=(1, 500),
    )
    fit = adapt_result(sm.GLM(counts, np.ones(400), families.NegativeBinomial(alpha=alpha)).fit())
    assert fit.flags == {}
    assert fit.loglik == pytest.approx(-optimum.fun, abs=1e-8)


def test_unconverged_fit_is_refitted_to_convergence(rows):
    model = smf.logit("b ~ x", rows)
    fit = adapt_result(model.fit(maxiter=1, disp=0))
    assert fit.loglik == pytest.approx(model.fit(disp=0).llf)
    assert not fit.flags and "short of the maximum" in fit.notes[0]


@pytest.mark.parametrize(
    ("model_name", "option"),
    [("ols", "weights"), ("ols", "offset"), ("wls", "exposure"), ("glm", "weights"),
     ("logit", "weights"), ("logit", "exposure"), ("poisson", "freq_weights")],
)  # fmt: skip
def test_option_ignored_by_statsmodels_is_rejected(rows, model_name, option):
    result = getattr(smf, model_name)("b ~ x", rows, **{option: rows.w}).fit(disp=0)
    with pytest.raises(InputError, match=f"ignored {option}="):
        adapt_result(result)


def test_flags(rows):
    def get_flags(result):
        return list(adapt_result(result).flags)

    data = rows.assign(sure=(rows.x > 0) * 1, twice=2 * rows.x)
    assert get_flags(smf.poisson("y ~ x", data).fit(disp=0)) == ["unsupported"]
    assert get_flags(smf.ols("np.sqrt(count) ~ x", data).fit()) == ["unsupported"]
    assert get_flags(smf.ols("twice ~ x", data).fit()) == ["perfect_fit"]
    assert get_flags(smf.glm("sure ~ x", data, family=families.Binomial()).fit()) == ["separation"]
    poisson_like = smf.glm("b ~ x", data, family=families.NegativeBinomial(alpha=1)).fit()
    assert get_flags(poisson_like) == ["boundary"]
    assert adapt_result(poisson_like).loglik == pytest.approx(
        smf.poisson("b ~ x", data).fit(disp=0).llf
    )
    aliased = adapt_result(smf.ols("y ~ x + twice + z", data).fit())
    assert (aliased.k, list(aliased.flags)) == (4, ["aliased"])
    assert list(aliased.get_coefficients().estimate.isna()) == [False, True, True, False]


def test_prediction(rows):
    fit = adapt_result(smf.logit("b ~ x + g", rows).fit(disp=0))
    new_data = pd.DataFrame({"x": [rows.x.iloc[0], np.nan], "g": rows.g.iloc[0]}, index=[1, 1])
    assert_allclose(
        fit.get_predictor().predict(to_table(new_data), 0.95).mean, [fit.mean()[0], np.nan]
    )
    with pytest.raises(InputError, match="unseen"):
        fit.get_predictor().predict(to_table(new_data.assign(g="unseen")), 0.95)
    with pytest.raises(UnavailableError, match="offset"):
        adapt_result(DISCRETE_MODELS["poisson"](rows).fit(disp=0)).get_predictor().predict(
            to_table(rows), 0.95
        )
    array_fit = sm.Poisson(rows["count"], sm.add_constant(rows[["x"]])).fit(disp=0)
    assert_allclose(
        adapt_result(array_fit).get_predictor().predict(to_table(rows), 0.95).mean,
        array_fit.predict(),
    )
    zero_inflated_fit = DISCRETE_MODELS["zigp"](rows).fit(**STRICT_FIT_OPTIONS)
    se = adapt_result(zero_inflated_fit).get_predictor().predict(to_table(rows), 0.95).se
    assert_allclose(se, zero_inflated_fit.get_prediction().se, rtol=1e-4)


def test_bootstrap_resamples_groups_of_mixed_candidate(rows):
    adapted, native = (
        ak.compare({"plain": fixed_model, "mixed": "y ~ x + (1 | g)"}, rows).validate(
            bootstrap=5, seed=0
        )
        for fixed_model in (smf.ols("y ~ x", rows).fit(), "y ~ x")
    )
    assert_allclose(adapted.table, native.table)


def test_effects_with_factor_match_native_fit(rows):
    adapted, native = (
        ak.compare([model], rows).effects("x")["mean"]
        for model in (smf.ols("y ~ x + g", rows).fit(), "y ~ x + g")
    )
    assert_allclose(adapted, native)


def test_unpickled_fit_can_be_refitted(rows):
    fit = adapt_result(smf.ols("np.log(y) ~ x + g", rows).fit())
    assert pickle.loads(pickle.dumps(fit)).refit(np.ones(120)).loglik == pytest.approx(fit.loglik)


UNSUPPORTED_MODELS = {
    "unfitted": lambda d: smf.ols("y ~ x", d),
    "robust": lambda d: smf.rlm("y ~ x", d).fit(),
    "gee": lambda d: smf.gee("y ~ x", "g", d).fit(),
    "gls": lambda d: smf.gls("y ~ x", d).fit(),
    "ridge": lambda d: smf.ols("y ~ x", d).fit_regularized(alpha=1, L1_wt=0),
    "lasso": lambda d: smf.ols("y ~ x", d).fit_regularized(alpha=0.1, refit=True),
    "l1": lambda d: smf.logit("b ~ x", d).fit_regularized(alpha=1, disp=0),
    "constrained": lambda d: smf.glm("y ~ x + z", d).fit_constrained("x = z"),
    "quasi": lambda d: smf.glm("count ~ x", d, family=families.Poisson()).fit(scale="X2"),
    "survey weights": lambda d: smf.glm("y ~ x", d, freq_weights=d.w).fit(),
    "two columns": lambda d: smf.ols("I(y / w) ~ x", d).fit(),
    "not monotone": lambda d: smf.ols("I(z ** 2) ~ x", d).fit(),
    "unknown function": lambda d: smf.ols("np.tanh(y) ~ x", d).fit(),
    "another log": lambda d, log=np.log10: smf.ols("log(y) ~ x", d).fit(),
}


@pytest.mark.parametrize("build_result", UNSUPPORTED_MODELS.values(), ids=UNSUPPORTED_MODELS)
def test_unsupported_models_are_rejected(rows, build_result):
    result = build_result(rows)
    assert is_statsmodels(result) and not is_statsmodels(rows)
    with pytest.raises(InputError):
        adapt_result(result)


def test_named_column_fit_matches_formula_fit(rows):
    data = rows.assign(lone=1.0 * (np.arange(len(rows)) == 3))
    array_fit = sm.OLS(data.y, sm.add_constant(data[["x", "lone"]])).fit()
    formula_ranking, array_ranking = (
        ak.compare([result], also=["loo"])
        for result in (smf.ols("y ~ x + lone", data).fit(), array_fit)
    )
    assert_allclose(array_ranking.table["loo"], formula_ranking.table["loo"])
    assert_allclose(array_ranking.effects("x")["mean"], formula_ranking.effects("x")["mean"])


def test_ordinal_thresholds_are_not_terms(rows):
    result = OrderedModel.from_formula("grade ~ x", rows).fit(**STRICT_FIT_OPTIONS)
    assert list(ak.compare([result]).importance().index) == ["x"]


def test_hurdle_coefficient_names_reflect_their_sign():
    from statsmodels.discrete.truncated_model import HurdleCountModel

    rng = np.random.default_rng(0)
    dose = rng.normal(size=200)
    data = pd.DataFrame({"dose": dose, "y": rng.poisson(np.exp(0.5 + 0.8 * dose))})
    result = HurdleCountModel.from_formula("y ~ dose", data).fit(disp=0)
    coefficients = ak.compare([result]).best.coef
    assert coefficients["nonzero(dose)"] == pytest.approx(np.asarray(result.params)[1], rel=1e-3)
    assert not any(name.startswith("hurdle(") for name in coefficients.index)
