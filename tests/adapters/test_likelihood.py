import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from akaike import InputError, Likelihood
from akaike.core.frame import build_model_frame
from akaike.data.table import to_table
from akaike.runtime.errors import UnavailableError
from akaike.runtime.parallel import SERIAL

Y = np.random.default_rng(0).gamma(2, size=30)


def fit_likelihood(log_density, start, roles=(), **columns):
    return Likelihood(log_density, start).fit(
        {}, build_model_frame(to_table(columns), [], roles), 0, SERIAL
    )


def gaussian_logpdf(y, mean, sd):
    return -0.5 * ((np.asarray(y) - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


def log_sd_normal_logpdf(theta, data):
    return gaussian_logpdf(data["y"], theta[0], np.exp(theta[1]))


def raw_sd_normal_logpdf(theta, data):
    return gaussian_logpdf((data["y"].to_numpy() - theta[0]) / theta[1], 0, 1) - math.log(theta[1])


@pytest.mark.parametrize(
    ("density", "start"), [(log_sd_normal_logpdf, [0, 0]), (raw_sd_normal_logpdf, [0, 1])]
)
@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1e6, 1e4), (0, 1e-7), (1e5, 1), (0, 1e9)])
def test_normal_fit_is_location_and_scale_equivariant(density, start, shift, scale):
    y = shift + scale * Y
    fit = fit_likelihood(density, start, y=y)
    assert fit.flags == {}
    assert fit.loglik == pytest.approx(stats.norm.logpdf(y, y.mean(), y.std()).sum(), abs=1e-9)
    assert fit.compute_influence().sum() == pytest.approx(2 + stats.kurtosis(y) / 2, rel=1e-6)
    assert_allclose(fit.get_coefficients().iloc[0], [y.mean(), y.std() / 30**0.5], rtol=1e-6)


def test_converges_to_maximum_far_from_initial_values():
    fit = fit_likelihood(lambda t, d: gaussian_logpdf(d["y"], t[0], 1), [0], y=1e8 + Y)
    assert fit.theta[0] - 1e8 == pytest.approx(Y.mean(), abs=1e-6)


def test_nearly_collinear_parameters():
    year = np.arange(1990.0, 2020)

    def quadratic_logpdf(t, data):
        return gaussian_logpdf(data["y"], t[0] + t[1] * year + t[2] * year**2, np.exp(t[3]))

    residuals = Y - np.polynomial.Polynomial.fit(year, Y, 2)(year)
    expected = gaussian_logpdf(residuals, 0, residuals.std()).sum()
    assert fit_likelihood(quadratic_logpdf, [0, 0, 0, 0], y=Y).loglik == pytest.approx(
        expected, abs=1e-8
    )


def test_leave_one_out_matches_closed_form():
    training_sets = [np.delete(Y, i) for i in range(len(Y))]
    expected = [
        gaussian_logpdf(y, training.mean(), training.std())
        for y, training in zip(Y, training_sets, strict=True)
    ]
    actual = fit_likelihood(log_sd_normal_logpdf, [0, 0], y=Y).compute_leave_one_out(
        ["log_density"], SERIAL
    )
    assert_allclose(actual["log_density"], expected, rtol=1e-8)


def test_frequencies_match_repeated_rows():
    counts = np.arange(30) % 3
    fit = fit_likelihood(log_sd_normal_logpdf, [0, 0], [("frequencies", "f")], y=Y, f=counts)
    assert fit.loglik == pytest.approx(
        fit_likelihood(log_sd_normal_logpdf, [0, 0], y=np.repeat(Y, counts)).loglik
    )


@pytest.mark.parametrize("start", [{"rate": 5.0}, pd.Series({"rate": 5.0})])
def test_named_parameters(start):
    fit = fit_likelihood(lambda t, d: np.log(t["rate"]) - t["rate"] * d["y"], start, y=Y)
    assert fit.get_coefficients().loc["rate", "estimate"] == pytest.approx(1 / Y.mean(), rel=1e-9)


@pytest.mark.parametrize("y", [Y, Y[1:]])
def test_nondifferentiable_likelihood_has_maximum_but_no_tic(y):
    fit = fit_likelihood(
        lambda t, d: -np.abs(d["y"].values - t[0]) / t[1] - np.log(2 * t[1]), [0, 1], y=y
    )
    assert fit.loglik == pytest.approx(stats.laplace.logpdf(y, *stats.laplace.fit(y)).sum())
    with pytest.raises(UnavailableError):
        fit.compute_influence()


def test_redundant_parameter_is_flagged_aliased():
    fit = fit_likelihood(lambda t, d: log_sd_normal_logpdf([t[0] + t[1], t[2]], d), [0, 0, 0], y=Y)
    assert list(fit.flags) == ["aliased"]
    assert fit.loglik == pytest.approx(gaussian_logpdf(Y, Y.mean(), Y.std()).sum(), abs=1e-9)


def test_held_out_singleton_level_has_nan_log_density():
    is_first_row = np.arange(30) == 0
    fit = fit_likelihood(
        lambda t, d: log_sd_normal_logpdf([t[0] + t[2] * is_first_row, t[1]], d), [0, 0, 0], y=Y
    )
    assert list(np.isnan(fit.refit(1.0 - is_first_row).log_density())) == list(is_first_row)


@pytest.mark.parametrize(
    ("density", "start"), [(log_sd_normal_logpdf, [0, 0]), (raw_sd_normal_logpdf, [0, 1])]
)
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_unbounded_likelihood_is_flagged_not_converged(density, start, value):
    fit = fit_likelihood(density, start, y=np.full(5, value))
    assert "not_converged" in fit.flags
    assert np.isnan(fit.loglik)


@pytest.mark.parametrize(
    ("density", "start", "message"),
    [
        (
            lambda t, d: log_sd_normal_logpdf(t, d).sum(),
            [0, 0],
            "one value for each of the 30 rows",
        ),
        (lambda t, d: np.log(t[0] * d["y"]), [0], "-inf in row 0"),
        (lambda t, d: d["absent"], [0], "KeyError"),
        (log_sd_normal_logpdf, [0, np.nan], "finite number"),
        (log_sd_normal_logpdf, [], "finite number"),
        ("normal", [0], "function"),
    ],
)
def test_invalid_input_is_rejected(density, start, message):
    with pytest.raises(InputError, match=message):
        fit_likelihood(density, start, y=Y)


@pytest.mark.parametrize("scale", [1, 1e6])
def test_distant_initial_values_need_few_evaluations(scale):
    calls = []
    fit = fit_likelihood(
        lambda theta, data: calls.append(1) or log_sd_normal_logpdf(theta, data),
        [0, 0],
        y=scale * Y,
    )
    assert_allclose(fit.theta, [scale * Y.mean(), np.log(scale * Y.std())], rtol=1e-7, atol=1e-7)
    assert len(calls) < 400
