import json

import numpy as np
import pytest
from scipy import stats
from scipy.special import digamma

import akaike as ak
from akaike.univariate.catalogue import FAMILIES


@pytest.mark.slow(cases=8)
@pytest.mark.parametrize("name", FAMILIES)
def test_correctly_specified_model_recovers_true_parameters(name):
    family = FAMILIES[name]
    theta = np.array([0.7, 0.2, 0.15][: len(family.parameters)])
    result = ak.pseudo_true(family.freeze(theta), name)
    assert result.params == pytest.approx(family.to_params(theta), rel=1e-7)
    assert (result.kl, result.trace) == pytest.approx((0, result.k), abs=1e-7)
    np.testing.assert_allclose(result.J, result.K, atol=1e-7)


@pytest.mark.parametrize(
    "truth", [stats.expon(), stats.uniform(), stats.t(5), stats.logistic(1e6, 0.01)]
)
def test_normal_model_matches_moments(truth):
    mean, variance, excess_kurtosis = truth.stats("mvk")
    result = ak.pseudo_true(truth, "normal")
    assert result.distribution.stats() == pytest.approx((mean, variance), rel=1e-7, abs=1e-12)
    assert result.trace == pytest.approx(1 + (excess_kurtosis + 2) / 2, rel=1e-7)
    assert result.kl == pytest.approx(ak.kl(truth, result), rel=1e-7)
    assert result.expected_loglik == pytest.approx(-truth.entropy() - result.kl, rel=1e-7)
    np.testing.assert_allclose(result.J * variance, np.diag([1, 2]), atol=1e-7)


def test_traces_match_known_values():
    assert ak.pseudo_true(stats.nbinom(2, 0.4), "poisson").trace == pytest.approx(2.5)
    assert ak.pseudo_true("normal", "laplace").trace == pytest.approx(np.pi - 1)
    assert ak.pseudo_true("exponential", "normal", {"var": 4}).trace == pytest.approx(0.25)


def test_gamma_with_fixed_scale():
    result = ak.pseudo_true("gamma(shape=3, scale=2)", "gamma", fixed={"scale": 1})

    assert digamma(result.params["shape"]) == pytest.approx(digamma(3) + np.log(2))
    assert list(result.J.index) == ["shape"]


def test_infinite_fourth_moment_is_reported():
    result = ak.pseudo_true(stats.t(4), "normal")
    assert (result.trace, result.params["sd"]) == (np.inf, pytest.approx(2**0.5))
    assert "moment" in result.notes[0]
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["trace"] is None
    assert max(map(len, repr(result).splitlines())) <= 80


def test_boundary_solution_has_nan_trace():
    result = ak.pseudo_true("normal", "t")
    assert result.params["df"] == np.inf
    assert np.isnan(result.trace)


def test_gev_reduces_to_gumbel_for_unbounded_support():
    result = ak.pseudo_true("normal", "gev")
    assert result.params == pytest.approx({"location": -0.5, "scale": 1, "shape": 0})


@pytest.mark.parametrize(
    ("truth", "model", "fixed", "message"),
    [
        ("cauchy", "normal", None, "moment"),
        ("exponential", "inverse_gaussian", None, "moment"),
        ("normal", "gamma", None, "cannot produce"),
        ("poisson(mean=1)", "normal", None, "is discrete"),
        ("normal", "normal", {"sd": -1}, "positive"),
        ("normal", "normal", {"rate": 1}, "no parameter 'rate'"),
        ("normal", "normal", {"mean": 0, "sd": 1}, "no parameter left"),
    ],
)
def test_invalid_input_is_rejected(truth, model, fixed, message):
    with pytest.raises(ak.InputError, match=message):
        ak.pseudo_true(truth, model, fixed)


@pytest.mark.parametrize(
    ("truth", "trace"), [(stats.uniform(1e6, 1), 1.4), (stats.expon(1e8), 5), (stats.norm(-1e9), 2)]
)
@pytest.mark.parametrize("model", ["normal", stats.norm])
def test_true_distribution_with_large_location(truth, trace, model):
    result = ak.pseudo_true(truth, model)
    assert result.trace == pytest.approx(trace, rel=1e-7)
    assert result.distribution.mean() == pytest.approx(truth.mean(), rel=0, abs=1e-6)
    assert next(iter(result.params.values())) == result.distribution.mean()


def test_fixed_location_is_recentred_with_true_distribution():
    truth = stats.expon(1e8)
    result = ak.pseudo_true(truth, "normal", {"mean": 1e8})
    assert result.params == {"mean": 1e8, "sd": pytest.approx(2**0.5)}
    assert ak.pseudo_true(truth, "laplace", {"location": 1e8}).params["scale"] == pytest.approx(1)


def test_repr_omits_rounding_error():
    assert "e-" not in repr(ak.pseudo_true("logistic", "normal"))
    assert "3e-20" in repr(ak.pseudo_true("normal(mean=3e-20, sd=1e-20)", "normal")).split()
