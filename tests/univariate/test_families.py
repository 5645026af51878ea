"""Densities, tails and derivatives of every univariate family."""

import mpmath as mp
import numpy as np
import pytest

from akaike.numerics.jets import compile_derivatives
from akaike.numerics.special import log1p_ratio, stirling_remainder
from akaike.univariate.catalogue import FAMILIES
from akaike.univariate.cells import Cells
from akaike.univariate.likelihood import (
    compute_cell_jet,
    compute_cell_logliks,
    compute_log_probability,
)

ALL_FAMILIES = [*FAMILIES.values(), FAMILIES["gamma"].to_separable()]
COORDINATES = [(0.3, 0.2, 0.25), (1.7, 0.004, 0.003), (-0.4, 1.1, 0.8)]


@pytest.fixture(autouse=True)
def _ignore_floating_point_errors():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(params=ALL_FAMILIES, ids=lambda family: family.name)
def family(request):
    return request.param


@pytest.fixture(params=COORDINATES)
def theta(request, family):
    return np.array(request.param[: len(family.parameters)])


def compute_evaluation_points(family, theta):
    return family.freeze(theta).ppf([0.01, 0.3, 0.6, 0.97])


def assert_jets_close(actual, expected):
    for actual_component, expected_component in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_component, expected_component, rtol=1e-6, atol=1e-6)


def test_density_and_tails_match_scipy(family, theta):
    x, frozen = compute_evaluation_points(family, theta), family.freeze(theta)
    expected_log_density = frozen.logpmf(x) if family.discrete else frozen.logpdf(x)
    np.testing.assert_allclose(family.log_density(x, theta), expected_log_density, rtol=1e-10)
    tails = np.exp(family.log_tails(x, theta))
    np.testing.assert_allclose(tails, [frozen.cdf(x), frozen.sf(x)], rtol=1e-10)
    np.testing.assert_allclose(family.quantile(np.array([0.01, 0.3, 0.6, 0.97]), theta), x)
    np.testing.assert_allclose(family.mean(theta), frozen.mean())


def test_derivatives_match_finite_differences(family, theta):
    x, broadcast_theta = compute_evaluation_points(family, theta)[None], theta[:, None, None]
    assert_jets_close(
        family.compute_jet(x, broadcast_theta),
        family.differentiate(lambda t: family.log_density(x, t), broadcast_theta),
    )


def test_interval_derivatives_match_finite_differences(family):
    theta = np.array(COORDINATES[0][: len(family.parameters)])
    x, broadcast_theta = compute_evaluation_points(family, theta)[None], theta[:, None, None]
    widths = np.array([1, 2, 1, 3]) if family.discrete else np.array([1e-7, 0.2, 1e-4, np.inf])
    cells = Cells(x, np.ones((1, 4)), x + widths)
    numerical = family.differentiate(
        lambda t: compute_cell_logliks(family, cells, t), broadcast_theta
    )
    assert_jets_close(compute_cell_jet(family, cells, broadcast_theta), numerical)


def test_parameters_round_trip(family, theta):
    separable = family.to_separable()
    reconstructed = separable.freeze(separable.to_coordinates(family.to_params(theta)))
    np.testing.assert_allclose(
        reconstructed.ppf([0.01, 0.3, 0.6, 0.97]), compute_evaluation_points(family, theta)
    )


@pytest.mark.parametrize("lower", [-40, -1, 0, 3, 40])
@pytest.mark.parametrize("width", [2.0**-40, 2.0**-12, 2.0**-6, 1.0])
def test_interval_probabilities_are_accurate(lower, width):
    with mp.workdps(450):
        expected = mp.log(mp.ncdf(lower + width) - mp.ncdf(lower))
    endpoints = np.array([[lower], [lower + width]], dtype=float)
    actual = compute_log_probability(FAMILIES["normal"], *endpoints, np.zeros(2))
    assert actual[0] == pytest.approx(float(expected), rel=1e-11)


@pytest.mark.parametrize("x", [1e-9, 0.009, 0.049, 0.051, 0.5, 0.99, 1.01, 30.0])
def test_series_and_closed_form_branches_match_mpmath(x):
    def compute_stirling_remainder(a):
        return mp.loggamma(a) - (a - 0.5) * mp.log(a) + a - mp.log(2 * mp.pi) / 2

    for function, reference, point in [
        (log1p_ratio, lambda u: mp.log1p(u) / u, x),
        (stirling_remainder, compute_stirling_remainder, 1 / x),
    ]:
        with mp.workdps(80):
            expected = [float(mp.diff(reference, mp.mpf(point), order)) for order in range(3)]
        np.testing.assert_allclose(compile_derivatives(function)(point), expected, 1e-9)


def test_large_shapes_and_counts_avoid_cancellation():
    with mp.workdps(50):
        a, x = mp.exp(28), mp.mpf(1 + 2.0**-20)
        expected_gamma = a * mp.log(a) - mp.loggamma(a) + (a - 1) * mp.log(x) - a * x
        count, mean = 485_170_000, mp.exp(20)
        expected_poisson = count * 20 - mean - mp.loggamma(count + 1)
    actual = FAMILIES["gamma"].log_density(np.array([float(x)]), np.array([28.0, 0.0]))
    assert actual[0] == pytest.approx(float(expected_gamma), abs=1e-8)
    for name, theta in [("poisson", [20.0]), ("negbin", [20.0, 0.0])]:
        actual = FAMILIES[name].log_density(np.array([float(count)]), np.array(theta))
        assert actual[0] == pytest.approx(float(expected_poisson), abs=1e-7)


@pytest.mark.parametrize("mean", [1e-3, 5.0, 1e9, 1e14])
@pytest.mark.parametrize("shape", [0.01, 3.0, 1e6])
def test_negative_binomial_is_accurate_at_large_counts(mean, shape):
    x, family = np.ceil(mean * np.array([0, 0.3, 1.001, 4])), FAMILIES["negbin"]
    theta = np.array([np.log(mean), 1 / shape])
    with mp.workdps(60):
        m, a = mp.exp(theta[0]), mp.mpf(shape)
        log_coefficients = [
            mp.loggamma(y + a) - mp.loggamma(a) - mp.loggamma(y + 1) for y in map(mp.mpf, x)
        ]
        expected = np.array(log_coefficients) + x * mp.log(m / (a + m)) + a * mp.log(a / (a + m))
    with np.errstate(all="ignore"):
        actual = (
            family.log_density(x, theta),
            family.compute_jet(x[None], theta[:, None, None]).value[0],
        )
    np.testing.assert_allclose(actual, [expected.astype(float)] * 2, rtol=1e-10)
