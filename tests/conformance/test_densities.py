"""Each family's density, tails, quantiles, mean and draws match the same SciPy distribution."""

import mpmath
import numpy as np
import pytest
from conformance.catalogue import CASES, parametrize_cases
from conformance.reference_distributions import build_reference_distribution
from numpy.testing import assert_allclose
from scipy import stats

from akaike.families.catalogue import build_family


@pytest.fixture(autouse=True)
def _ignore_floating_point_errors():
    """Suppress floating-point warnings, as the callers of the families do."""
    with np.errstate(all="ignore"):
        yield


def draw_sample(case, n):
    """Return (responses, (weights, *predictors), trials, reference distribution).

    `trials` is the denominator of a proportion response, and 1 for other responses.
    """
    rng = np.random.default_rng(1)
    w, etas = case.draw_weights(rng, n), case.compute_etas(*rng.uniform(-1.5, 1.5, (2, n)))
    y = 1.0 * case.family.draw_response(rng, w, *etas)
    trials = w if "trials" in case.options else 1.0
    return (
        y,
        (w, *etas),
        trials,
        build_reference_distribution(case.name, case.link, case.part, w, *etas),
    )


parametrize_distributions = parametrize_cases(
    lambda case: case.kind == "rows" and case.name != "cox"
)


@parametrize_distributions
def test_densities_tails_and_means_match_scipy(case):
    family, (y, arguments, trials, reference) = case.family, draw_sample(case, 60)
    counts = np.round(y * trials) if family.discrete else y
    assert family.is_in_support(y, arguments[0]).all()
    assert_allclose(
        family.log_density(y, *arguments), np.log(reference.density(counts)), 1e-10, 1e-11
    )
    assert_allclose(family.cdf(y, *arguments), expected_cdf := reference.cdf(counts), 1e-9)
    assert_allclose(family.mean(*arguments) * trials, reference.mean(), 1e-9)
    if family.measure == "density":
        assert_allclose(
            np.exp(family.log_tails(y, *arguments)), [expected_cdf, 1 - expected_cdf], 1e-8
        )


@parametrize_distributions
def test_quantile_is_generalised_inverse_of_cdf(case):
    family, (_, arguments, trials, reference) = case.family, draw_sample(case, 30)
    p = np.linspace(0.003, 0.997, 30)
    quantiles = family.quantile(p, *arguments) * trials
    if family.discrete:
        quantiles = np.round(quantiles)
        assert (reference.cdf(quantiles) >= p).all()
        assert (reference.cdf(quantiles - 1) < p)[quantiles > 0].all()
    else:
        assert_allclose(reference.cdf(quantiles)[quantiles != 0], p[quantiles != 0], 1e-7)
        assert (reference.cdf(quantiles) >= p)[quantiles == 0].all()


@parametrize_distributions
def test_draws_follow_reference_distribution(case):
    y, _, trials, reference = draw_sample(case, 3000)
    y = np.round(y * trials) if case.family.discrete else y
    is_atom = case.family.discrete | ((y == 0) & (case.family.measure == "mixed"))
    jitter = np.random.default_rng(2).random(len(y)) * np.where(is_atom, reference.density(y), 0.0)
    assert stats.kstest(reference.cdf(y) - jitter, "uniform", method="asymp").pvalue > 0.01 / len(
        CASES
    )


def _negbin_log_density(y, mu, theta):
    log_coefficient = mpmath.loggamma(y + theta) - mpmath.loggamma(theta) - mpmath.loggamma(y + 1)
    return (
        log_coefficient
        + theta * mpmath.log(theta / (theta + mu))
        + y * mpmath.log(mu / (theta + mu))
    )


def _gamma_log_density(y, mu, phi):
    x = y / (mu * phi)
    return mpmath.log(x) / phi - x - mpmath.loggamma(1 / phi) - mpmath.log(y)


def _beta_log_density(y, odds, precision):
    a, b = precision * odds / (1 + odds), precision / (1 + odds)
    return (a - 1) * mpmath.log(y) + (b - 1) * mpmath.log(1 - y) - mpmath.log(mpmath.beta(a, b))


@pytest.mark.parametrize("log_dispersion", [-25.0, -8.0, 3.0, 14.0, 29.0])
@pytest.mark.parametrize(
    ("name", "reference", "y", "eta"),
    [
        ("negbin", _negbin_log_density, 0.0, -3.0),
        ("negbin", _negbin_log_density, 7.0, 2.0),
        ("negbin", _negbin_log_density, 1e6, np.log(1.001e6)),
        ("negbin1", lambda y, mu, phi: _negbin_log_density(y, mu, mu / phi), 7.0, 2.0),
        ("gamma", _gamma_log_density, 1.0001, 0.0),
        ("gamma", _gamma_log_density, 1e-30, 4.0),
        ("beta", _beta_log_density, 0.3, -1.0),
        ("beta", _beta_log_density, 1e-12, -20.0),
    ],
)
def test_log_densities_are_accurate_at_extreme_parameters(name, reference, y, eta, log_dispersion):
    actual = build_family(name).log_density(*np.array([[y], [1.0], [eta], [log_dispersion]]))
    with mpmath.workdps(60):
        expected = float(reference(mpmath.mpf(y), mpmath.exp(eta), mpmath.exp(log_dispersion)))
    assert actual[0] == pytest.approx(expected, rel=1e-9, abs=1e-9)
