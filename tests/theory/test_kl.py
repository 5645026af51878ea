import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import akaike as ak
from akaike.theory.closed_forms import _SAME_FAMILY_FORMULAS, compute_closed_form_kl
from akaike.theory.distribution import to_distribution
from akaike.theory.divergence import compute_numerical_kl
from akaike.theory.parsing import parse_distribution
from akaike.univariate.candidates import fit_families

SAME_FAMILY_PAIRS = [
    (stats.norm(1e12, 1e-3), stats.norm(1e12 + 1, 2)),
    (stats.cauchy(), stats.cauchy(1e5, 1e-4)),
    (stats.laplace(), stats.laplace(0.3, 2)),
    (stats.uniform(1, 2), stats.uniform(0, 5)),
    (stats.lognorm(5), stats.lognorm(1, scale=3)),
    (stats.gamma(0.05), stats.gamma(2, scale=3)),
    (stats.expon(scale=2), stats.gamma(3)),
    (stats.weibull_min(0.5), stats.weibull_min(2, scale=3)),
    (stats.beta(0.5, 0.5), stats.beta(3, 1)),
    (stats.poisson(1e6), stats.poisson(1.001e6)),
    (stats.bernoulli(0.3), stats.bernoulli(0.6)),
    (stats.binom(10, 0.3), stats.binom(10, 0.6)),
    (stats.geom(0.001), stats.geom(0.3)),
    (stats.nbinom(3, 0.2), stats.nbinom(3, 0.6)),
]


@pytest.mark.parametrize(("g", "f"), SAME_FAMILY_PAIRS)
def test_closed_forms_match_numerical_kl(g, f):
    g, f = to_distribution(g, "g"), to_distribution(f, "f")
    assert compute_closed_form_kl(g, f) == pytest.approx(compute_numerical_kl(g, f), rel=1e-8)


def test_every_closed_form_is_tested():
    assert {g.dist.name for g, _ in SAME_FAMILY_PAIRS} >= set(_SAME_FAMILY_FORMULAS)


@pytest.mark.parametrize("df", [2.01, 2.1, 3, 30])
def test_heavy_tailed_kl_converges(df):
    expected = -stats.t(df).entropy() + np.log(2 * np.pi) / 2 + df / (df - 2) / 2
    assert ak.kl(stats.t(df), stats.norm()) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("g", [stats.exponnorm(1.5), stats.invweibull(10.58), stats.pearson3(-2)])
def test_density_that_fails_or_vanishes_inside_declared_support(g):
    expected = -g.entropy() + (np.log(2 * np.pi) + g.moment(2)) / 2
    assert ak.kl(g, stats.norm()) == pytest.approx(expected, rel=1e-7)


def test_heavy_tailed_discrete_kl_matches_mpmath():
    zeta = mp.zeta(3)
    entropy = mp.log(zeta) - 3 * mp.zeta(3, derivative=1) / zeta
    expected = mp.log(2) * mp.zeta(2) / zeta - entropy
    assert ak.kl(stats.zipf(3), stats.geom(0.5)) == pytest.approx(float(expected), rel=1e-8)


@given(st.integers(-250, 250), st.floats(-1e9, 1e9))
def test_kl_is_invariant_to_location_and_scale(exponent, origin):
    parameters = {"loc": origin * 10.0**exponent, "scale": 10.0**exponent}
    assert ak.kl(stats.norm(**parameters), stats.cauchy(**parameters)) == pytest.approx(
        0.259244532488862, 1e-10
    )


@pytest.mark.parametrize(
    ("g", "f"),
    [
        (stats.norm(10, 1), stats.uniform(0, 20)),
        (stats.cauchy(), stats.norm()),
        (stats.t(2), stats.norm()),
        (stats.t(0.1), stats.norm()),
        (stats.cauchy(), stats.laplace()),
        (stats.logistic(), stats.gumbel_r()),
        (stats.pareto(1), stats.expon()),
        (stats.expon(), stats.invgauss(1)),
        (stats.zipf(2), stats.poisson(2)),
        (stats.poisson(2), stats.binom(500, 0.004)),
        (stats.bernoulli(0.5), stats.bernoulli(1)),
        (stats.binom(2, 0.5), stats.rv_discrete(values=([0, 2], [0.5, 0.5]))),
        (stats.uniform(), stats.rv_histogram(([1, 0, 1], [0, 0.3, 0.6, 1]), density=False)),
        ([0.5, 0.5], [1, 0]),
        (pd.Series({"a": 0.5, "b": 0.5}), pd.Series({"a": 0.5, "c": 0.5})),
    ],
)
def test_divergent_kl_is_infinite(g, f):
    assert ak.kl(g, f) == np.inf


def test_kl_accepts_new_scipy_classes_fits_and_mixtures():
    assert ak.kl(2 * stats.Normal() + 1, "normal") == pytest.approx(1.3068528194400546)
    expected = ak.kl(stats.binom(10, 0.2), "poisson(mean=2)")
    assert ak.kl(stats.Binomial(n=10, p=0.2), "poisson(mean=2)") == pytest.approx(expected)
    mixture = stats.Mixture([stats.Normal(mu=mu, sigma=0.01) for mu in (-100, 100)])
    assert ak.kl(mixture, stats.norm(0, 100)) == pytest.approx(np.log(5000))
    assert ak.kl(fit_families([-1, 1], ["normal"])[0][0], "normal") == pytest.approx(0, abs=1e-20)


def test_kl_is_accurate_for_nearly_equal_distributions():
    epsilon = 2.0**-30
    assert ak.kl([0.5, 0.5], [0.5 + epsilon, 0.5 - epsilon]) == pytest.approx(
        2 * epsilon**2, 1e-8, 0
    )
    assert ak.kl(stats.norm(), stats.norm(0, 1 + epsilon)) == pytest.approx(epsilon**2, 1e-8, 0)
    assert ak.kl(stats.poisson(1), stats.poisson(1 + epsilon)) == pytest.approx(
        epsilon**2 / 2, 1e-8, 0
    )


def test_series_are_aligned_by_label():
    g, f = pd.Series({"a": 0.25, "b": 0.75}), pd.Series({"c": 0.2, "b": 0.5, "a": 0.3})
    assert ak.kl(g, f) == pytest.approx(stats.entropy([0.25, 0.75, 0], [0.3, 0.5, 0.2]))


def test_kl_of_multivariate_normals():
    normal = stats.multivariate_normal
    marginal_sum = ak.kl("normal", "normal(mean=1, sd=2)") + ak.kl("normal(sd=3)", "normal")
    assert ak.kl(normal([0, 0], [1, 9]), normal([1, 0], [4, 1])) == pytest.approx(marginal_sum)
    singular = normal([0, 0], np.ones((2, 2)), allow_singular=True)
    assert ak.kl(singular, normal([0, 0])) == ak.kl(normal([0, 0]), singular) == np.inf
    assert ak.kl(singular, singular) == 0


@pytest.mark.parametrize(
    ("text", "mean", "variance"),
    [
        (" Normal( mean = -1, var = 4 ) ", -1, 4),
        ("exponential(rate=1/4)", 4, 16),
        ("exponential(mean=3)", 3, 9),
        ("gamma(shape=2, rate=4)", 0.5, 0.125),
        ("geometric(p=0.25)", 3, 12),
        ("negbin(mean=2, size=4)", 2, 3),
        ("zero_inflated_poisson(mean=2, zero=0.5)", 1, 2),
        ("t(df=4)", 0, 2),
        ("binom(n=4, p=0.5)", 2, 1),
    ],
)
def test_parse_distribution_gives_expected_moments(text, mean, variance):
    assert parse_distribution(text).stats() == pytest.approx((mean, variance))


@pytest.mark.parametrize(
    ("g", "f", "message"),
    [
        ("poisson(mean=2)", "normal", "is discrete"),
        ([0.2, 0.8], [0.1, 0.4], "sums to 0.5"),
        ([1.5, -0.5], [0.5, 0.5], "position 1"),
        ([1.0], [0.5, 0.5], "shape"),
        ([1.0], "normal", "different kinds"),
        (stats.gamma, "normal", "unfrozen family"),
        (stats.norm(0, -1), "normal", "out of range"),
        (stats.norm([0, 1]), "normal", "one at a time"),
        (None, "normal", "must be a distribution"),
        ("normal(sd=0)", "normal", "must be positive"),
        ("normal(sd=1, var=1)", "normal", "twice"),
        ("normal(0, 1)", "normal", "a name and a number"),
        ("normal(meen=0)", "normal", "Did you mean 'mean'"),
        ("nromal()", "normal", "Did you mean 'normal'"),
        ("poisson", "normal", "needs a value for mean"),
        ("normal(mean=print(1))", "normal", "not a distribution"),
        (stats.lognorm(0.01), stats.gumbel_l(), "cannot be computed reliably"),
    ],
)
def test_invalid_input_is_rejected(g, f, message):
    with pytest.raises(ak.InputError, match=message):
        ak.kl(g, f)


@pytest.mark.parametrize(
    "shapes",
    [
        *[(a, a, 2 * a, 2 * a) for a in (1e-200, 0.3, 1e10, 1e14, 1e200)],
        (1e14, 3e14, 1e14 + 1e7, 3e14),
        (1, 1e-10, 1e10, 1e-10),
        (2, 3, 2 + 1e-9, 3),
    ],
)
def test_beta_kl_is_accurate_for_extreme_shapes(shapes):
    with mp.workdps(500):
        a, b, c, d = map(mp.mpf, shapes)
        expected = sum(
            sign
            * (
                mp.loggamma(f_shape)
                - mp.loggamma(g_shape)
                - (f_shape - g_shape) * mp.digamma(g_shape)
            )
            for sign, g_shape, f_shape in [(1, a, c), (1, b, d), (-1, a + b, c + d)]
        )
    actual = ak.kl(stats.beta(*shapes[:2]), stats.beta(*shapes[2:]))
    assert actual == pytest.approx(float(expected), 1e-13, 0)


@pytest.mark.parametrize(
    ("g", "f"),
    [
        (stats.beta(2, 3), stats.uniform(-1, 4)),
        (stats.uniform(), stats.beta(2, 3)),
        (stats.powerlaw(2), stats.arcsine()),
        (stats.chi2(3), stats.erlang(2)),
        (stats.gamma(30, scale=2), stats.lognorm(0.5, scale=40)),
        (stats.expon(), stats.lognorm(2)),
        (stats.weibull_min(2, scale=3), stats.lognorm(0.5, scale=2)),
    ],
)
def test_cross_family_closed_forms_match_numerical_kl(g, f):
    g, f = to_distribution(g, "g"), to_distribution(f, "f")
    assert compute_closed_form_kl(g, f) == pytest.approx(compute_numerical_kl(g, f), rel=1e-8)


def test_kl_with_mass_within_float_resolution_of_endpoint():
    g = stats.beta(0.05, 0.05)
    assert ak.kl(g, stats.uniform()) == pytest.approx(-g.entropy(), rel=1e-12)
    g, mean_log = stats.gamma(0.01), mp.digamma(0.01)
    expected = -g.entropy() + mean_log + (mp.log(2 * mp.pi) + mp.psi(1, 0.01) + mean_log**2) / 2
    assert ak.kl(g, stats.lognorm(1)) == pytest.approx(float(expected), rel=1e-12)


@pytest.mark.parametrize("angle", [0, 1, -9])
def test_kl_of_circular_distributions(angle):
    i0, i1 = mp.besseli(0, 2), mp.besseli(1, 2)
    expected = mp.log(mp.besseli(0, 1) / i0) + i1 / i0 * (2 - mp.cos(angle))
    f = stats.vonmises(1, angle)
    assert ak.kl(stats.vonmises(2), f) == pytest.approx(float(expected), rel=1e-8)
    assert ak.kl(stats.uniform(0, 2 * np.pi), f) == pytest.approx(np.log(np.i0(1)), rel=1e-8)
    assert ak.kl(stats.norm(), f) == np.inf
