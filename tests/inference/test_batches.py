"""Tests that batched results for the models of a search match those of individual fits."""

import json

import numpy as np
import pandas as pd
import pytest

import akaike as ak
from akaike.core.predictive import compute_mixture_quantiles
from akaike.core.predictor import PredictionTarget
from akaike.criteria.catalogue import get_criterion
from akaike.data.table import FrameTable
from akaike.formula import reference_grid
from akaike.inference import verdict
from akaike.inference.effects import _build_ranking_grid
from akaike.inference.reweighting import _compute_held_out_in_batches
from akaike.runtime.parallel import create_rng
from akaike.search import best_models
from akaike.search.estimates import FitEstimator, collect_effects
from akaike.search.regression import RegressionProblem
from akaike.selection.candidate_set import CandidateSet
from akaike.selection.subsets import SubsetCandidateSet


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(7), 203
    frame = pd.DataFrame(
        {"x": rng.uniform(1, 4, n), "z": rng.normal(size=n), "k": rng.uniform(1, 2, n)}
    )
    frame["f"], frame["g"], frame["h"] = rng.choice(list("abc"), n), *rng.integers(0, 12, (2, n))
    group_effects = rng.normal(size=(3, 12))
    eta = (
        0.3 * frame.x
        + 0.4 * frame.z
        + 0.5 * group_effects[0, frame.g]
        + 0.3 * group_effects[1, frame.h]
    )
    frame["y"] = eta + 0.4 * group_effects[2, frame.g] * frame.x + rng.normal(size=n)
    frame["p"], frame["event"] = np.exp(eta) * rng.gamma(4, 0.25, n), rng.random(n) < 0.8
    frame["c"] = rng.poisson(frame.p) * (rng.random(n) < 0.7)
    frame["b"], frame["even"] = (frame.y > 1).astype(int), rng.binomial(6, 0.2 + 0.1 * frame.x)
    frame["grade"] = pd.cut(frame.y, [-np.inf, -0.5, 0.5, 2, np.inf], labels=list("pqrs"))
    frame["t"], frame["share"] = frame.p.round(1) + 0.1, frame.p / (1 + frame.p)
    return frame


MODELS = [
    ("y ~ x * f + z", {}, 1.0),
    ("log(p) ~ log(x) + z + offset(k)", {"weights": "k"}, None),
    ("sqrt(p) ~ x + z", {}, None),
    ("logit(share) ~ x + z", {}, None),
    ("I(p^0.1) ~ x + z", {}, None),
    ("log(p) ~ x + z", {"family": "t"}, None),
    ("logit(share) ~ x + z + (1 | g)", {"weights": "k"}, None),
    ("I(-1 / (p + 1)) ~ x + z", {}, None),
    ("I(2 * y + 1) ~ x + z + dispersion(x)", {}, None),
    ("b ~ x * z", {"link": "probit"}, None),
    ("p ~ x + z", {"family": "gamma"}, None),
    ("p ~ x + z", {"family": "gamma"}, 3.0),
    ("c ~ z + f + offset(log(x))", {"family": "negbin"}, None),
    ("even ~ x + z", {"family": "negbin"}, None),
    ("c ~ x + z + zero(x + f)", {"family": "negbin"}, None),
    ("even ~ x + z + zero(1)", {"family": "negbin"}, None),
    ("c ~ x + z + hurdle(x)", {"family": "poisson"}, None),
    ("y ~ x + z", {"family": "gev"}, None),
    ("grade ~ x + z", {}, None),
    ("f ~ x + z", {}, None),
    ("Surv(p, event) ~ x + z", {"family": "weibull"}, 2.0),
    ("Surv(p, event) ~ x + z", {"family": "loglogistic"}, None),
    ("Surv(t, event) ~ x + z + strata(f) + offset(k)", {}, 2.0),
    ("Surv(t, event) ~ x + z", {}, 0.01),
    ("y ~ x + z + (1 + x | g)", {}, None),
    ("log(p) ~ x + z + (1 | g) + (1 | h)", {}, None),
    ("y ~ x + z + (1 | f)", {}, 1.0),
    ("b ~ x + z + (1 | g)", {}, None),
    ("grade ~ x + z + (1 | g)", {}, None),
]


@pytest.mark.slow(cases=6)
@pytest.mark.parametrize(("formula", "options", "time"), MODELS)
def test_batch_predictions_match_individual_fits(data, formula, options, time, monkeypatch):
    ranking_result = ak.select(formula, data, **options)._result
    problem, models = ranking_result.candidate_set.problem, ranking_result.scored.models
    fits = [ranking_result.get_fit(row).get_uncorrected() for row in range(len(models))]
    individual, indices = FitEstimator(lambda row: fits[row[0]]), np.arange(len(fits))[:, None]
    target = time and PredictionTarget("time", time)
    assert problem.build_batch(models)[1].all()

    def assert_estimates_match(actual, expected, se_rtol=1e-4):
        assert np.allclose(actual.estimate, expected.estimate, 1e-6, 1e-9, equal_nan=True)
        assert np.allclose(actual.se, expected.se, se_rtol, 1e-9, equal_nan=True)
        assert np.allclose(actual.df, expected.df)

    grid = _build_ranking_grid(ranking_result, "x", [1.5, 2, 3])
    assert_estimates_match(
        problem.get_estimator().build_effect_estimator(grid, target)(models),
        expected := collect_effects(fits, grid, target),
    )
    monkeypatch.setattr(reference_grid, "_BLOCK_ROWS", 150)
    monkeypatch.setattr(reference_grid, "_MAX_CACHED_ROWS", 50)
    assert_estimates_match(
        problem.get_estimator().build_effect_estimator(
            _build_ranking_grid(ranking_result, "x", [1.5, 2, 3]), target
        )(models),
        expected,
    )

    new_data = FrameTable(data.head(4).assign(g=[0, 1, 99, 2], z=[0, 1, 2, np.nan]))
    if fits[0].measure != "partial":
        complete_rows = FrameTable(data.head(3).assign(g=[0, 1, 99]))
        assert_estimates_match(
            problem.get_estimator().build_mean_estimator(complete_rows)(models),
            individual.build_mean_estimator(complete_rows)(indices),
            1e-3,
        )
    if not ranking_result.candidate_set.sample.levels:
        weights, probabilities = np.linspace(2, 1, len(fits)), np.array([0.025, 0.6, 0.975])
        actual = compute_mixture_quantiles(
            list(problem.get_estimator().iter_components(models, weights, new_data)), probabilities
        )
        expected_quantiles = compute_mixture_quantiles(
            list(individual.iter_components(indices, weights, new_data)), probabilities
        )
        assert np.allclose(actual, expected_quantiles, 1e-4, 1e-4, equal_nan=True)
        assert np.isfinite(actual[0, :3]).all()


@pytest.mark.slow(cases=4)
@pytest.mark.parametrize(("formula", "options", "time"), MODELS)
def test_saved_batch_matches_individually_refitted_models(
    data, formula, options, time, tmp_path, monkeypatch
):
    ranking, new_data = ak.select(formula, data, **options), data.head(3).assign(g=[0, 1, 99])
    ranking.save(tmp_path / "cut.json", exact_baseline=True, group_effects=True)
    monkeypatch.setattr(RegressionProblem, "iter_batches", lambda *_: ())
    ranking.save(tmp_path / "refitted.json", exact_baseline=True, group_effects=True)
    batched, refitted = (ak.load(tmp_path / f"{name}.json") for name in ("cut", "refitted"))
    pd.testing.assert_frame_equal(batched.table, refitted.table, rtol=1e-6)
    predict_options = {"time": time, "interval": "unconditional"}
    assert np.allclose(
        batched.predict(new_data, **predict_options),
        refitted.predict(new_data, **predict_options),
        1e-4,
        1e-9,
        True,
    )
    first_records = [
        json.loads(path.read_text())["models"][0] for path in sorted(tmp_path.glob("*.json"))
    ]
    if not ranking.best.flag:
        assert first_records[0]["estimates"] == pytest.approx(
            first_records[1]["estimates"], 1e-4, 1e-6
        )


@pytest.mark.parametrize("families", ["poisson", ["poisson", "negbin"]])
def test_average_effect_is_independent_of_row_cache_size(data, families, monkeypatch):
    ranking = ak.select("c ~ x + z + f", data, family=families, top=3)
    expected = ranking.effects("x")
    monkeypatch.setattr(reference_grid, "_MAX_CACHED_ROWS", 50)
    assert np.allclose(ranking.effects("x"), expected, 1e-6)


@pytest.mark.parametrize("response", ["logit(y)", "I(y^0.3)", "I(y + log(y))"])
def test_smeared_mean_matches_mean_over_all_residuals(response):
    rng, n = np.random.default_rng(1), 1500
    frame = pd.DataFrame({"x": rng.uniform(-1, 1, n), "w": rng.uniform(1, 2, n)})
    frame["y"] = 1 / (1 + np.exp(-0.3 * frame.x - 0.5 * rng.standard_t(6, n)))
    fit = ak.fit(f"{response} ~ x", frame, family="gaussian", weights="w")._fit
    inverse = fit.response.transform.invert
    residuals = fit.compute_residuals() * frame.w.to_numpy() ** 0.5
    rows, mu = slice(0, n, 30), fit.etas[0][::30, None]
    predicted_mean = fit.get_predictor().predict(FrameTable(frame), 0.95).mean[rows]
    assert np.allclose(predicted_mean, inverse(mu + residuals).mean(axis=1), 1e-9, 0)
    expected_fitted_mean = inverse(mu + residuals / frame.w.to_numpy()[rows, None] ** 0.5).mean(
        axis=1
    )
    assert np.allclose(fit.mean(rows), expected_fitted_mean, 1e-9, 0)
    assert len(fit.distribution.smearing[0]) < 300


def test_smeared_mean_is_nan_where_residual_leaves_transform_range():
    frame = pd.DataFrame({"x": np.linspace(0, 1, 900)})
    frame["y"] = (0.1 + frame.x + np.random.default_rng(2).uniform(0, 1, 900)) ** 4
    fit, new_data = ak.fit("I(y^0.25) ~ x", frame), pd.DataFrame({"x": np.linspace(-1, 1, 400)})
    min_transformed = fit.coef.iloc[0] + fit.coef.iloc[1] * new_data.x + fit.residuals.min()
    assert fit.predict(new_data)["mean"].isna().equals(min_transformed < 0)
    limits = fit.predict(frame, interval="prediction")
    assert (limits.lower < limits.upper).all()


@pytest.mark.parametrize(
    "formula",
    ["y ~ x + I(x^2) + f + offset(k)", "y ~ 0 + x + z + offset(log(x))", "y ~ z + offset(x * k)"],
)
def test_linear_effect_from_mean_rows_matches_individual_fits(data, formula):
    ranking_result = ak.select(formula, data.assign(m=data.g % 3), frequencies="m")._result
    grid, models = _build_ranking_grid(ranking_result, "x", None), ranking_result.scored.models
    actual = ranking_result.candidate_set.problem.get_estimator().build_effect_estimator(
        grid, None
    )(models)
    expected = collect_effects(map(ranking_result.get_fit, range(len(models))), grid, None)
    assert np.allclose(actual[:2], expected[:2], 1e-7, 1e-10)


BASIC_MODELS = [
    ("y ~ x * f + z + offset(k)", {"weights": "k"}),
    ("log(p) ~ x + z + f", {"frequencies": "even"}),
    ("b ~ x + z + f + k", {}),
    ("p ~ x + z", {"family": "gamma"}),
    ("c ~ x + z + offset(log(k)) + hurdle(x)", {"family": "poisson"}),
]


@pytest.mark.slow(cases=5)
@pytest.mark.parametrize(
    ("formula", "options", "criterion"),
    [
        *((*case, "cv") for case in BASIC_MODELS),
        *((*case, "loo") for case in BASIC_MODELS[:2]),
        *((*case, "cv_mse") for case in BASIC_MODELS[2:]),
        (*BASIC_MODELS[0], "loo_mse"),
    ],
)
def test_batch_held_out_values_match_individual_fits(data, formula, options, criterion):
    ranking_result = ak.select(formula, data, criterion=criterion, **options)._result
    expected = np.array(
        [
            ranking_result.get_scorer(row).get_held_out_values(ranking_result.criterion)[1]
            for row in range(len(ranking_result.table))
        ]
    )
    actual = _compute_held_out_in_batches(
        ranking_result, ranking_result.criterion, ranking_result.scored.models, expected.shape[1:]
    )
    assert np.allclose(actual, expected, 1e-6, 1e-6)


@pytest.mark.parametrize(("formula", "options"), BASIC_MODELS)
def test_batch_validation_matches_individual_fits(data, formula, options, monkeypatch):
    ranking = ak.select(formula, data, **options)
    actual = ranking.validate(bootstrap=5).table
    monkeypatch.setattr(SubsetCandidateSet, "iter_batches", lambda *_: ())
    pd.testing.assert_frame_equal(actual, ranking.validate(bootstrap=5).table, atol=1e-6)


@pytest.mark.slow(cases=5)
@pytest.mark.parametrize(
    ("formula", "options", "row_count"),
    [
        *((*case, 203) for case in BASIC_MODELS),
        ("b ~ x + z + k + I(x + z)", {"max_terms": 3}, 12),
        ("y ~ x * f + z + k", {"keep": ["z"]}, 9),
        ("c ~ x + z + k + f", {"family": "poisson", "criterion": "qaicc"}, 60),
        ("c ~ x + z + zero(x)", {"family": "poisson"}, 203),
        ("grade ~ x + z + k", {}, 25),
        ("Surv(t, event) ~ x + z + k", {}, 50),
    ],
)
def test_shared_enumeration_finds_best_model_for_each_criterion(
    data, formula, options, row_count, monkeypatch
):
    ranking = ak.select(formula, data.head(row_count), **options)
    subsets, criteria = ranking._result.candidate_set, [ranking.criterion, "aic", "bic", "hqic"]
    criteria = list(dict.fromkeys(criteria))
    assert best_models.can_share_enumeration(
        subsets.problem, subsets.space, list(map(get_criterion, criteria))
    )
    actual = ranking.simulate(reps=15, criteria=criteria)
    monkeypatch.setattr(SubsetCandidateSet, "find_best_models", CandidateSet.find_best_models)
    pd.testing.assert_frame_equal(actual, ranking.simulate(reps=15, criteria=criteria))


def test_verdict_simulation_stops_once_result_is_determined(data, monkeypatch):
    ranking, tasks = ak.select("wild ~ x", data.assign(wild=data.z**9)), []
    monkeypatch.setattr(
        verdict, "create_rng", lambda _, task: tasks.append(task) or create_rng(task)
    )
    assert "disagree by more than chance" in verdict.describe_optimism(ranking._result)
    assert len(tasks) == 19


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", ["negbin", "t"])
def test_boundary_parameter_adds_no_error_to_mixed_batch(family, seed):
    """The parameter has a huge variance.

    Finite-difference steps for the gradients of the effects would otherwise be equally large.
    """
    rng, g = np.random.default_rng(seed), np.arange(40) % 5
    y = rng.binomial(6, 0.15 + 0.15 * g) if family == "negbin" else g + rng.uniform(0, 3, 40)
    rows = pd.DataFrame({"y": y, "g": g, "x": rng.normal(size=40), "z": rng.normal(size=40)})
    ranking = ak.select("y ~ x + z + (1 | g)", rows, family=family)
    assert (ranking.table["flag"] == "boundary").all()
    ranking_result, new_data = ranking._result, FrameTable(rows[:3])
    ensemble, models = ranking_result.ensemble, ranking_result.scored.models
    actual = ensemble.get_estimator().build_mean_estimator(new_data)(models)
    expected = FitEstimator(ensemble.get_fit).build_mean_estimator(new_data)(models)
    np.testing.assert_allclose(actual.se, expected.se, 2e-3)
