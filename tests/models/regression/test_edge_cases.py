"""Flags, transformed responses and badly scaled designs."""

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from cases import make_correlated_table, make_table
from scipy import stats

import akaike as ak
from akaike.families.catalogue import build_family
from akaike.models.engine.programs import get_row_programs

FIVE_POINT_DATA = {"x": [1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4]}


def test_five_point_fit_matches_manual_calculation():
    fit = ak.fit("y ~ x", FIVE_POINT_DATA)
    assert fit.coef.tolist() == pytest.approx([0.6, 0.8])
    assert fit.leverage.tolist() == pytest.approx([0.6, 0.3, 0.2, 0.3, 0.6])
    assert (fit.dispersion, fit.score("gcv")) == pytest.approx((0.72, 2.0))
    assert fit.score("loo_mse") == pytest.approx(1.8114795918367346)


def test_linear_predictions_match_statsmodels():
    data = make_table()
    reference = smf.wls("y ~ a * g", data, weights=data["w"]).fit()
    fit = ak.fit("y ~ a * g", data, weights="w")
    assert fit.loglik == pytest.approx(reference.llf)
    pd.testing.assert_series_equal(
        fit.se.sort_index(), reference.bse.sort_index(), check_names=False
    )
    expected = reference.get_prediction(data).summary_frame(alpha=0.1).iloc[:, :4]
    np.testing.assert_allclose(fit.predict(data, level=0.9), expected)


@pytest.mark.parametrize("origin", [2000.0, 1.75e9])
def test_raw_polynomial_with_large_offset_is_accurate(origin):
    x, y = origin + np.arange(30.0), np.random.default_rng(0).normal(size=30)
    fit = ak.fit("y ~ x + I(x^2) + I(x^3) + I(x^4) + I(x^5)", {"x": x, "y": y})
    with mpmath.workdps(250):
        design = mpmath.matrix([[mpmath.mpf(v) ** j for j in range(6)] for v in x])
        coef = mpmath.lu_solve(design.T * design, design.T * mpmath.matrix(y))
        rss = float(mpmath.norm(design * coef - mpmath.matrix(y)) ** 2)
    assert fit.dispersion * 30 == pytest.approx(rss, rel=1e-11)
    np.testing.assert_allclose(fit.coef, [float(c) for c in coef], rtol=1e-8)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_power_columns_have_full_rank(family):
    x = np.linspace(-9, -3, 82)
    data = pd.DataFrame({f"x{j}": x**j for j in range(1, 11)})
    data["y"] = np.random.default_rng(0).poisson(20 + 5 * np.sin(x))
    raw_fit, orthogonal_fit = (
        ak.fit(formula, data, family=family) for formula in ("y ~ .", "y ~ poly(x1, 10)")
    )
    assert (raw_fit.k, raw_fit.flag) == (orthogonal_fit.k, "")
    assert raw_fit.loglik == pytest.approx(orthogonal_fit.loglik, rel=1e-7)


def test_timestamp_in_two_units_is_aliased():
    data = make_table().assign(sec=1.75e9 + 7.0 * np.arange(80))
    fit = ak.fit("y ~ sec + day", data.assign(day=data["sec"] / 86400))
    assert (fit.k, fit.flag) == (3, "aliased")


def test_aliased_coefficients_follow_r_convention():
    data = make_table().eval("total = a + b")
    fit = ak.fit("y ~ a + b + total + c + total:c", data)
    reference = smf.ols("y ~ a + b + c + total:c", data).fit()
    assert np.isnan(fit.coef["total"])
    assert fit.coef.dropna().tolist() == pytest.approx(reference.params.tolist())
    assert fit.se.dropna().tolist() == pytest.approx(reference.bse.tolist())
    means = fit.predict(data.head(2).assign(total=[data["total"][0], 99.0]))["mean"]
    assert means.isna().tolist() == [False, True]


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_complete_separation_has_infinite_coefficients_and_finite_predictions(link):
    data = {"x": [1, 2, 3, 4, 5, 6], "y": [0, 0, 0, 1, 1, 1]}
    fit = ak.fit("y ~ x", data, family="binomial", link=link)
    assert (fit.flag, fit.coef.tolist()) == ("separation", [-np.inf, np.inf])
    assert fit.loglik == pytest.approx(0, abs=1e-8)
    left_mean, centre_mean, right_mean = fit.predict({"x": [1, 3.5, 6]})["mean"]
    assert 0 < left_mean < 0.15 and 0.85 < right_mean < 1
    assert centre_mean == pytest.approx(0.5, abs=0.05 if link == "cloglog" else 1e-6)


@pytest.mark.parametrize("family", ["poisson", "negbin"])
def test_all_zero_level_does_not_change_other_estimates(family):
    data = make_table(0, 90, "negbin")
    data.loc[data["g"] == "r", "y"] = 0
    fit = ak.fit("y ~ a + g", data, family=family)
    subset_fit = ak.fit("y ~ a + g", data[data["g"] != "r"], family=family)
    assert (fit.flag, fit.coef["g[T.r]"]) == ("separation", -np.inf)
    assert fit.loglik == pytest.approx(subset_fit.loglik, abs=1e-8)
    assert fit.se["a"] == pytest.approx(subset_fit.se["a"], rel=1e-6)
    # The predicted means of the level's rows sum to 0.5, which adds 1 to the deviance.
    assert fit.score("loo") == pytest.approx(subset_fit.score("loo") + 1, abs=0.1)


def test_outlier_is_not_flagged_as_separation():
    data = make_table(0, 100, "binomial")
    data.loc[0, ["a", "y"]] = 5000.0, 1.0
    assert ak.fit("y ~ a", data, family="binomial").flag == ""


def test_row_whose_removal_causes_separation_is_scored():
    data = pd.DataFrame({"g": list("aaaaabbbb"), "y": [0, 1, 0, 1, 1, 1, 1, 0, 1]})
    fit = ak.fit("y ~ g", data, family="binomial")
    assert fit.pointwise("loo")[7] == pytest.approx(-2 * np.log(0.5 / 4))
    expected = [0.75**2, 0.25, 0.75**2, 0.25, 0.25, 1 / 9, 1 / 9, (3.5 / 4) ** 2, 1 / 9]
    assert fit.pointwise("loo_mse").tolist() == pytest.approx(expected)


def test_boundary_maximum_is_found():
    data = pd.DataFrame({"x": [0, 1, 2, 3, 4, 5], "y": [0, 0, 0, 4, 7, 12]})
    fit = ak.fit("y ~ x", data, family="poisson", link="identity")
    assert fit.flag == "boundary"
    expected = stats.poisson.logpmf(data["y"], data["x"] * 23 / 15).sum()
    assert fit.loglik == pytest.approx(expected, abs=1e-7)


def test_underdispersed_negbin_reaches_poisson_limit():
    data = make_table().assign(y=np.resize([3, 4, 5], 80))
    fit, poisson_fit = (ak.fit("y ~ a", data, family=family) for family in ("negbin", "poisson"))
    assert (fit.flag, fit.dispersion, fit.k) == ("boundary", np.inf, 3)
    assert fit.loglik == pytest.approx(poisson_fit.loglik)


@pytest.mark.parametrize("family", ["gamma", "inverse_gaussian", "gaussian"])
def test_perfect_glm_fit_is_flagged(family):
    data = make_table().eval("y = exp(1 + a / 2)")
    actual = ak.select("y ~ a + b", data, family=family, link="log").table
    assert actual["flag"].tolist() == ["perfect_fit", "perfect_fit", "", ""]
    assert actual["delta"][1] == pytest.approx(2.22, abs=0.01)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negbin", "gamma"])
def test_subsample_initialisation_reaches_same_maximum(family, monkeypatch):
    data = make_correlated_table(0, 60_000, 3, family=family)
    fit = ak.fit("y ~ .", data, family=family)
    monkeypatch.setattr("akaike.models.engine.rows._MIN_SUBSAMPLE_ROWS", 10**9)
    assert fit.coef.tolist() == pytest.approx(
        ak.fit("y ~ .", data, family=family).coef.tolist(), abs=1e-9
    )


@pytest.mark.parametrize("eta", [-200.0, -35.0, -1e-3, 2.0, 35.0])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_binomial_tails_match_mpmath(link, eta):
    log_p = {
        "logit": lambda e: -mpmath.log1p(mpmath.exp(-e)),
        "probit": lambda e: mpmath.log(mpmath.ncdf(e)),
        "cloglog": lambda e: mpmath.log(-mpmath.expm1(-mpmath.exp(e))),
    }[link]
    ones = np.ones(1)
    programs = get_row_programs(build_family("binomial", link), (0,), False, False)
    _, loss, gradient = programs["gradient"].run(
        [eta * ones], programs.prepare_data(ones, [ones, ones])
    )
    with mpmath.workdps(60):
        assert -loss[0] == pytest.approx(float(log_p(eta)), rel=1e-12, abs=1e-50)
        assert -gradient[0] == pytest.approx(float(mpmath.diff(log_p, eta)), rel=1e-12, abs=1e-50)


def test_poisson_loglik_is_accurate_for_large_counts():
    y = 10**12 + np.array([0, 10**6, -(10**6), 5 * 10**5])
    with mpmath.workdps(50):
        mu = mpmath.mpf(int(y.sum())) / 4
        expected = sum(v * mpmath.log(mu) - mu - mpmath.loggamma(v + 1) for v in y.tolist())
    assert ak.fit("y ~ 1", {"y": y}, family="poisson").loglik == pytest.approx(
        float(expected), rel=1e-9
    )


@pytest.mark.parametrize(
    ("response", "transform", "jacobian", "back_transform"),
    [
        ("log10(y + 1)", lambda y: np.log10(y + 1), lambda y: 1 / (y + 1) / np.log(10),
         lambda m, v, e: 10 ** (m + v * np.log(10) / 2) - 1),
        ("sqrt(y)", np.sqrt, lambda y: 0.5 / np.sqrt(y), lambda m, v, e: m**2 + v),
        ("I(3 - y / 2)", lambda y: 3 - y / 2, lambda y: 0.5 + 0 * y, lambda m, v, e: 6 - 2 * m),
        ("I(1 / y)", lambda y: 1 / y, lambda y: y**-2, lambda m, v, e: np.mean(1 / (m + e))),
        ("log(y / (99 - y))", lambda y: np.log(y / (99 - y)), lambda y: 1 / y + 1 / (99 - y),
         lambda m, v, e: np.mean(99 / (1 + np.exp(-m - e)))),
    ],
)  # fmt: skip
def test_transformed_response_uses_jacobian_and_back_transformed_mean(
    response, transform, jacobian, back_transform
):
    data = make_table(0, 30).eval("y = y + 9")
    fit, transformed = ak.fit(f"{response} ~ a", data), data.assign(z=transform(data["y"]))
    assert fit.loglik == pytest.approx(
        smf.ols("z ~ a", transformed).fit().llf + np.log(jacobian(data["y"])).sum()
    )
    loo_fit = smf.ols("z ~ a", transformed[1:]).fit()
    expected = back_transform(loo_fit.predict(transformed[:1])[0], loo_fit.ssr / 29, loo_fit.resid)
    assert fit.pointwise("loo_mae")[0] == pytest.approx(abs(data["y"][0] - expected))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("abs(y) ~ a", {}, "not strictly monotone"),
        ("I(1 / y) ~ a", {}, "not strictly monotone"),
        ("I(y / w) ~ a", {}, "one column"),
        ("log(y) ~ a", {}, "row"),
        ("g ~ a", {"family": "binomial"}, "two levels"),
        ("w ~ a", {"family": "poisson"}, "whole numbers"),
        ("f ~ a", {"family": "binomial"}, "trials"),
        ("f ~ a", {"family": "poisson", "weights": "w"}, "no precision weights"),
        ("y ~ a", {"weights": "b"}, "at least 0"),
        ("y ~ a", {"frequencies": "w"}, "whole numbers"),
        ("y ~ a", {"link": "logit"}, "no logit link"),
        ("y ~ a", {"family": "gausian"}, "Did you mean"),
    ],
)
def test_invalid_responses_are_rejected(formula, options, message):
    with pytest.raises(ak.InputError, match=message):
        ak.fit(formula, make_table(), **options)


def test_trials_and_cbind_are_equivalent():
    data = pd.DataFrame({"s": [1, 4, 0, 6, 9], "m": [10, 12, 0, 9, 11], "x": [1, 2, 3, 4, 5]})
    trials_fit = ak.fit("s ~ x", data, family="binomial", trials="m")
    cbind_fit = ak.fit("cbind(s, m - s) ~ x", data, family="binomial")
    expected = stats.binom.logpmf(data["s"], data["m"], trials_fit.predict(data)["mean"]).sum()
    assert (trials_fit.n, cbind_fit.n) == (4, 4)
    assert (trials_fit.loglik, cbind_fit.loglik) == pytest.approx((expected, expected))


def test_loo_refit_can_move_off_poisson_boundary():
    x = [-0.39, 0.05, -0.17, -0.17, 0.06, -0.23, 0.3, -0.05, 0.57, -0.66, -0.36, -0.86]
    fit = ak.fit("y ~ x", {"y": [5, 3, 2, 0, 5, 5, 3, 0, 3, 4, 2, 4], "x": x}, family="negbin")
    assert fit.flag == "boundary"
    assert fit.pointwise("loo")[[9, 11]].tolist() == pytest.approx([3.43254, 3.39338], abs=1e-5)


@pytest.mark.parametrize("family", ["poisson", "negbin"])
def test_all_zero_response_has_zero_loglik(family):
    fit = ak.fit("y ~ a", make_table().assign(y=0), family=family)
    assert "separation" in fit.flag
    assert fit.loglik == pytest.approx(0, abs=1e-8)


def test_interval_with_one_undefined_limit_keeps_other_limit_ordered():
    data = make_table(0, 12).eval("y = sqrt(9 + y)")
    predictions = ak.fit("I(y^2) ~ a", data).predict({"a": np.linspace(-30, 30, 61)})
    assert (
        predictions["lower"].isna() & predictions["upper"].notna() & predictions["mean"].notna()
    ).any()
    assert not (predictions["upper"] < predictions["mean"]).any()
    assert not (predictions["lower"] > predictions["mean"]).any()
