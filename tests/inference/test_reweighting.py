import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import akaike as ak
from akaike.inference import mixture
from akaike.search.space import from_membership
from akaike.selection import redundancy

FORMULAS = ["y ~ a + b", "y ~ c + d", "y ~ a + d", "y ~ 1"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 4)), columns=list("abcd"))
    frame["y"] = frame @ [0.5, 0.3, 0.5, 0.2] + rng.normal(size=60)
    frame["count"] = rng.negative_binomial(6, 6 / (6 + np.exp(1 + 0.4 * frame["a"])))
    return frame.assign(fold=np.arange(60) % 5)


@pytest.mark.parametrize(
    ("row_count", "term_count"), [(200, 8), (700, 11), (900, 30), (300, 90), (1, 0)]
)
@pytest.mark.parametrize("small_last", [False, True])
def test_redundant_rows_are_supersets_of_earlier_rows(row_count, term_count, small_last):
    rng = np.random.default_rng(1)
    membership = rng.permutation(
        np.unique(rng.random((row_count, term_count)) < 4 / max(term_count, 1), axis=0)
    )
    if small_last:
        membership = membership[
            np.argsort(-membership.sum(axis=1) + rng.normal(size=len(membership)))
        ]
    expected = [(membership[:i] <= row).all(axis=1).any() for i, row in enumerate(membership)]
    assert (
        redundancy.find_redundant_subsets(
            from_membership(membership, term_count), term_count
        ).tolist()
        == expected
    )


@pytest.mark.parametrize("family", ["poisson", ["poisson", "negbin"]])
def test_redundant_and_cumulative_columns_match_compare(data, family):
    table = ak.select("count ~ a * b + c", data, family=family).table
    families = table.get("family", ["poisson"] * len(table))
    compared = ak.compare(list(map(ak.Model, table["model"], families, strict=False)), data).table
    assert table["redundant"].tolist() == compared["redundant"].tolist()
    assert 0 < table["redundant"].sum() < len(table)
    np.testing.assert_allclose(table["cumulative"], table["weight"].cumsum())


@pytest.mark.parametrize("family", ["poisson", ["poisson", "negbin"]])
def test_confidence_set_averages_over_its_models(data, family):
    ranking = ak.select("count ~ a + b + c + d", data, family=family)
    confidence_set = ranking.confidence_set(0.8)
    assert ranking.table["cumulative"][len(confidence_set) - 2] < 0.8
    assert ranking.table["cumulative"][len(confidence_set) - 1] >= 0.8
    weights = confidence_set.table["weight"]
    assert weights.sum() == pytest.approx(1)
    means = [fit.predict(data)["mean"] for fit in confidence_set]
    np.testing.assert_allclose(
        confidence_set.predict(data)["mean"], weights @ np.array(means), rtol=1e-6
    )
    slopes = [fit.coef.get("b", 0.0) for fit in confidence_set]
    assert confidence_set.average().loc["b", "estimate"] == pytest.approx(
        weights @ slopes, rel=1e-5
    )
    has_term = np.array(["b" in terms for terms in confidence_set.table["terms"]])
    assert confidence_set.importance().loc["b", "weight"] == pytest.approx(weights[has_term].sum())
    assert confidence_set.importance().loc["b", "models"] == has_term.sum()
    assert not any("confidence set" in note for note in ranking.notes)


def test_confidence_set_notes_truncation_and_requires_weights(data):
    assert "3 listed" in ak.select("y ~ a + b + c", data, top=3).confidence_set().notes[-1]
    with pytest.raises(ak.InputError, match="loss"):
        ak.compare(FORMULAS, data, criterion="cv_mse").confidence_set()
    with pytest.raises(ak.InputError, match="level"):
        ak.compare(FORMULAS, data).confidence_set(95)


def compute_held_out_predictions(data, formulas, folds):
    means, densities = np.empty((2, len(formulas), len(data)))
    for i, formula in enumerate(formulas):
        for fold in np.unique(folds):
            fit, test = ak.fit(formula, data[folds != fold]), data[folds == fold]
            means[i, folds == fold] = mean = fit.predict(test)["mean"]
            densities[i, folds == fold] = stats.norm.pdf(test["y"], mean, fit.dispersion**0.5)
    return means, densities


@pytest.mark.parametrize("cv", [10, "fold"])
def test_stacking_weights_match_em_on_refits(data, cv):
    stacked = ak.compare(FORMULAS, data, cv=cv).stack()
    folds = data["fold"].to_numpy() if cv == "fold" else np.arange(len(data))
    densities = compute_held_out_predictions(data, stacked.table["model"], folds)[1]
    weights = np.full(4, 0.25)
    for _ in range(20_000):
        weights *= (densities / (weights @ densities)).mean(axis=1)
    np.testing.assert_allclose(stacked.table["weight"], weights, atol=1e-4)
    means = np.array([fit.predict(data)["mean"] for fit in stacked])
    np.testing.assert_allclose(stacked.predict(data)["mean"], stacked.table["weight"] @ means)
    assert json.loads(stacked.to_json())["weighting"]["stacked"]
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(stacked)).average(), stacked.average())


@pytest.mark.parametrize(
    ("criterion", "loss"),
    [
        ("cv_mse", lambda y, p: (y - p) ** 2),
        ("cv_mae", lambda y, p: np.abs(y - p)),
        ("cv_loss", lambda y, p: np.cosh(y - p)),
    ],
)
def test_stacking_minimises_loss(data, criterion, loss):
    stacked = ak.compare(FORMULAS[:3], data, criterion=criterion, cv="fold", loss=loss).stack()
    means = compute_held_out_predictions(data, stacked.table["model"], data["fold"].to_numpy())[0]

    def compute_mean_loss(weights):
        return loss(data["y"].to_numpy(), weights @ means).mean()

    grid_minimum = optimize.brute(
        lambda u: compute_mean_loss(np.array([u[0], (1 - u[0]) * u[1], (1 - u[0]) * (1 - u[1])])),
        [(0, 1)] * 2,
        Ns=60,
        full_output=True,
        finish=None,
    )[1]
    assert compute_mean_loss(stacked.table["weight"].to_numpy()) <= grid_minimum + 1e-9
    assert stacked.table["weight"].sum() == pytest.approx(1)
    assert stacked.predict(data)["mean"].notna().all()
    assert "weight" in stacked.to_markdown()


def test_large_mixture_with_zero_densities_is_optimal():
    rng = np.random.default_rng(2)
    log_densities = 3 * rng.normal(size=(500, 80))
    log_densities[rng.random(log_densities.shape) < 0.2] = -np.inf
    weights = mixture.maximise_log_density(log_densities, np.full(80, 1 / 80))
    assert (np.exp(log_densities) / (weights @ np.exp(log_densities))).mean(axis=1).max() < 1 + 1e-5


def test_stacking_with_frequencies_matches_compare_on_expanded_rows(data):
    frequency_data = data.assign(w=1 + np.arange(60) % 2)
    stacked = ak.select("y ~ a + b + c", frequency_data, frequencies="w").stack()
    compared = ak.compare(
        list(stacked.table["model"]), data.loc[data.index.repeat(frequency_data["w"])]
    )
    np.testing.assert_allclose(
        stacked.predict(data)["mean"], compared.stack().predict(data)["mean"], atol=1e-4
    )


def test_stacked_distributions_average_quantiles(data):
    stacked = ak.distributions(np.exp(data["y"]), ["gamma", "lognormal", "weibull"]).stack()
    medians = [fit.quantile(0.5)["estimate"].iloc[0] for fit in stacked]
    assert stacked.quantile(0.5)["estimate"].iloc[0] == pytest.approx(
        stacked.table["weight"] @ medians
    )
