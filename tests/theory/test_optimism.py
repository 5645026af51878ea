import io
import json

import numpy as np
import pytest
from scipy import stats

import akaike as ak
from akaike.runtime.parallel import SERIAL
from akaike.theory.constrained_family import to_constrained_family
from akaike.theory.distribution import to_distribution
from akaike.theory.expected_loglik import ExpectedLoglik
from akaike.theory.kl_projection import compute_kl_projection
from akaike.theory.penalties import compute_held_out_loglik, compute_tic_penalty
from akaike.univariate.candidates import fit_families


def assert_within_four_standard_errors(result, **expected):
    for component, value in expected.items():
        mean, se = result.table.loc[component]
        assert abs(mean - value) < 4 * se


def test_optimism_matches_known_values():
    known_variance = ak.optimism("normal(mean=3)", "normal", 10, 20_000, fixed={"sd": 1})
    assert_within_four_standard_errors(known_variance, A=0.5, B=0, C=0.5, total=1)
    assert_within_four_standard_errors(ak.optimism("normal", "normal", 20, 100_000), total=40 / 17)
    assert_within_four_standard_errors(
        ak.optimism("exponential", "exponential", 8, 50_000), total=8 / 7
    )


def test_tic_underestimates_optimism_in_small_samples():
    result = ak.optimism("exponential", "normal", 20, 100_000)
    assert (result.k, result.trace) == (2, pytest.approx(5))
    assert result.tic == pytest.approx(2.7, abs=0.1)
    assert_within_four_standard_errors(result, total=5.8)


@pytest.mark.parametrize("name", ["normal", "laplace", "weibull", "cauchy"])
def test_expected_loglik_matches_kl_divergence(name):
    truth = stats.gamma(3)
    projection = compute_kl_projection(
        to_distribution(truth, "truth"), to_constrained_family(name, None)
    )
    theta = projection.theta + np.array([[0.3, 0.2], [-0.4, -0.5]])
    expected = [
        -truth.entropy() - ak.kl(truth, projection.model.family.freeze(point)) for point in theta
    ]
    np.testing.assert_allclose(ExpectedLoglik(projection)(theta), expected, rtol=1e-7)


@pytest.mark.parametrize("n", [12, 250])
@pytest.mark.parametrize("name", ["normal", "weibull", "negbin"])
def test_penalties_match_univariate_fit(name, n):
    x = np.sort(np.random.default_rng(0).negative_binomial(2, 0.1, (1, n))) + 1.0
    (fit,), _ = fit_families(x[0], [name])
    model, theta = to_constrained_family(name, None), fit.theta[None]
    with np.errstate(all="ignore"):
        tic = compute_tic_penalty(model, x, theta)
        loo = compute_held_out_loglik(model, x, theta, np.zeros(1, int))
    assert tic[0] == pytest.approx(fit.compute_influence().sum())
    assert loo[0] == pytest.approx(
        fit.compute_leave_one_out(["log_density"], SERIAL)["log_density"].sum()
    )


@pytest.mark.slow(cases=0)
def test_results_depend_on_seed_and_not_on_thread_count():
    def run_simulation(**options):
        return ak.optimism("gamma(shape=2)", "lognormal", 100, 20_000, **options).to_dict()

    assert run_simulation(n_jobs=1) == run_simulation(n_jobs=2) != run_simulation(seed=1)


def test_failed_replicates_are_counted():
    result = ak.optimism("poisson(mean=0.3)", "negbin", 4, 200)
    assert result.failed > 0
    assert any(f"{result.failed} of 200 replicates failed" in note for note in result.notes)


def test_infinite_optimism_propagates_to_mean():
    result = ak.optimism("poisson(mean=0.3)", "poisson", 5, 200)
    assert result.table.loc["total", "mean"] == np.inf
    json.dumps(result.to_dict(), allow_nan=False)


def test_repr_width_and_plot_labels():
    result = ak.optimism("exponential", "normal", 30, 500)
    assert max(map(len, repr(result).splitlines())) <= 80
    figure = result.plot()
    labels = [text.get_text()[:1] for text in figure.axes[0].texts]
    assert [label for label in labels if label] == ["A", "B", "C"]
    figure.savefig(io.BytesIO(), format="svg")


@pytest.mark.parametrize("options", [{"n": 1}, {"n": 2.5}, {"reps": 1}, {"seed": -1}])
def test_invalid_integer_arguments_are_rejected(options):
    with pytest.raises(ak.InputError, match="whole number"):
        ak.optimism("normal", "normal", **{"n": 10, **options})


def test_true_distribution_with_large_location():
    assert_within_four_standard_errors(
        ak.optimism("normal(mean=1e9,sd=0.001)", "normal", 10), total=20 / 7
    )


def test_large_location_that_cannot_be_recentred_is_rejected():
    with pytest.raises(ak.InputError, match="Move it nearer to 0"):
        ak.optimism(stats.uniform(1e9, 1), "lognormal", 10, 50)


def test_dominant_replicate_is_reported_in_notes():
    assert "One replicate" in " ".join(ak.optimism("gamma(shape=.01)", "gamma", 10, 200).notes)
    assert not ak.optimism("normal", "normal", 30, 200).notes
