"""Tests of quantile and probability limits against dense sampling of the Wald ellipsoid."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import akaike as ak

ROW, CRITICAL_VALUE = pd.DataFrame(index=[0]), stats.norm.ppf(0.975)


def sample_ellipsoid(loss, initial_values):
    """Sample the ellipsoid's surface, using SciPy's optimum and a finite-difference Hessian."""
    estimate = optimize.minimize(
        loss, initial_values, method="Nelder-Mead", options={"xatol": 1e-9}
    ).x
    steps = np.eye(3) * 1e-4
    hessian = [
        [
            loss(estimate + a + b)
            - loss(estimate + a - b)
            - loss(estimate - a + b)
            + loss(estimate - a - b)
            for a in steps
        ]
        for b in steps
    ]
    directions = np.random.default_rng(0).normal(size=(3, 200_000))
    cholesky_factor = np.linalg.cholesky(np.linalg.inv(np.array(hessian) / 4e-8))
    return estimate[:, None] + CRITICAL_VALUE * cholesky_factor @ directions / np.linalg.norm(
        directions, axis=0
    )


def assert_limits_match_range(table, values):
    actual = table[["lower", "upper"]].to_numpy()[0]
    np.testing.assert_allclose(actual, [values.min(), values.max()], rtol=5e-3, atol=1e-12)


def test_gev_limits_inside_and_beyond_support():
    def build_distribution(theta):
        return stats.genextreme(-theta[2], theta[0], np.exp(theta[1]))

    y = build_distribution([4, -1.5, -0.15]).rvs(65, np.random.default_rng(1))
    fit = ak.fit("y ~ 1", {"y": y}, family="gev")
    distributions = build_distribution(
        sample_ellipsoid(lambda theta: -build_distribution(theta).logpdf(y).sum(), [4, -1.5, 0])
    )
    for p in 0.01, 0.5, 0.999:
        assert_limits_match_range(fit.predict(ROW, quantile=p), distributions.ppf(p))
    upper_endpoint = fit.coef["Intercept"] - fit.dispersion / fit.params["shape"]
    assert distributions.sf(upper_endpoint + 0.05).max() > 1e-4
    for time in 3.5, 4.3, upper_endpoint + 0.05:
        assert_limits_match_range(fit.predict(ROW, time=time), distributions.sf(time))


@pytest.mark.parametrize("p", [0.3, 0.65, 0.75, 0.95])
def test_hurdle_quantile_at_zero_may_have_positive_upper_limit(p):
    y = np.r_[np.zeros(28), np.random.default_rng(2).lognormal(size=12)]

    def compute_loss(theta):
        positive_loglik = stats.norm.logpdf(np.log(y[28:]), theta[0], np.exp(theta[1])).sum()
        return -positive_loglik - stats.binom.logpmf(28, 40, special.expit(theta[2]))

    mu, log_sd, logit = sample_ellipsoid(compute_loss, [0.1, 0.1, 0.5])
    conditional_probability = np.maximum(1 - (1 - p) / special.expit(-logit), 0)
    fit = ak.fit("y ~ hurdle(1)", {"y": y}, family="lognormal")
    assert_limits_match_range(
        fit.predict(ROW, quantile=p),
        np.exp(mu + np.exp(log_sd) * special.ndtri(conditional_probability)),
    )
