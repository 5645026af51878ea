"""Tests that rows which cannot be predicted when held out leave every model's score defined."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import akaike as ak


def simulate_survey(n=60, noise_column_count=0, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 1 + noise_column_count))).add_prefix("x")
    data["g"] = ["rare", *rng.choice(["p", "q"], n - 1)]
    mean = 0.6 * data["x0"] + (data["g"] == "q")
    data["y"] = mean + rng.normal(size=n) + 9 * (data["g"] == "rare")
    data["count"] = rng.poisson(np.exp(mean)) + 9 * (data["g"] == "rare")
    return data.assign(fold=np.arange(n) % 5)


def compute_reference_losses(formula, data, fold_labels, criterion):
    """Return the held-out loss from statsmodels for every row except the first."""
    is_count, losses = formula.startswith("count"), pd.Series(np.nan, data.index)
    for label in np.unique(fold_labels):
        train = data[fold_labels != label]
        test = data[fold_labels == label].drop(0, errors="ignore")
        if test.empty:
            continue
        family = sm.families.Poisson() if is_count else sm.families.Gaussian()
        fit = smf.glm(formula, train, family=family).fit(tol=1e-12)
        y, mean = test[formula.split()[0]], fit.predict(test)
        if criterion.endswith(("mse", "mae")):
            losses[test.index] = abs(y - mean) ** (2 if criterion.endswith("mse") else 1)
        else:
            scale = 1 if is_count else fit.deviance / len(train)
            losses[test.index] = -2 * len(data) * family.loglike_obs(y, mean, scale=scale)
    return losses.dropna()


@pytest.mark.slow(cases=3)
@pytest.mark.parametrize("criterion", ["loo", "loo_mse", "cv", "cv_mse", "cv_mae"])
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_every_model_is_scored_on_remaining_rows(criterion, response, family):
    data, formulas = simulate_survey(30), [f"{response} ~ x0", f"{response} ~ x0 + g"]
    fold_labels = data["fold"] if criterion.startswith("cv") else data.index
    small_model_losses, large_model_losses = (
        compute_reference_losses(formula, data, fold_labels, criterion) for formula in formulas
    )
    options = {"family": family, "criterion": criterion, "cv": "fold"}
    selected = ak.select(formulas[1], data, **options)
    compared = ak.compare(formulas, data, **options)
    for ranking in selected, compared:
        values = ranking.table.set_index("model")[criterion]
        assert values[formulas].tolist() == pytest.approx(
            [small_model_losses.mean(), large_model_losses.mean()], rel=1e-6
        )
        assert any("g = 'rare'" in note for note in ranking.notes)
    if criterion.startswith("loo"):
        assert compared.table["delta_se"][1] == pytest.approx(
            (small_model_losses - large_model_losses).sem(), rel=1e-5
        )
    assert np.isfinite(compared.table["delta_se"]).all()
    fit = ak.fit(formulas[1], data, family=family)
    assert fit.score(criterion, cv="fold") == pytest.approx(large_model_losses.mean(), rel=1e-6)
    assert any("g = 'rare'" in note for note in fit.notes)


@pytest.mark.slow(cases=5)
@pytest.mark.parametrize("criterion", ["loo", "loo_mse", "cv"])
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
@pytest.mark.parametrize("use_tree", [False, True])
def test_pruned_search_matches_enumeration(criterion, response, family, use_tree, monkeypatch):
    if use_tree:
        monkeypatch.setattr("akaike.search.planning._get_max_enumeration_size", lambda *_: 0)
    data = simulate_survey(40, noise_column_count=4)
    formula = f"{response} ~ g + x0 + x1 + x2 + x3 + x4"
    options = {"family": family, "criterion": criterion}
    full_table = ak.select(formula, data, top=None, cv=4, **options).table
    top_table = ak.select(formula, data, top=3, cv=4, **options).table
    assert full_table[criterion].notna().all()
    assert top_table["model"].tolist() == full_table["model"][:3].tolist()


@pytest.mark.parametrize("criterion", ["loo", "loo_mse"])
def test_lower_bound_omits_excluded_rows(criterion):
    """The excluded row is an outlier, so a model's misfit over all rows exceeds its score."""
    data = simulate_survey(40, noise_column_count=2)
    data.loc[0, "y"] = 1000
    ranking_result = ak.select("y ~ g + x0 + x1 + x2", data, criterion=criterion)._result
    relaxed, factor = ranking_result.candidate_set.problem.get_relaxation()
    bounds = factor * relaxed.compute_lower_bounds(ranking_result.scored.models)
    assert (bounds <= ranking_result.scored.value).all()
    assert bounds[0] > 0.5 * ranking_result.scored.value[0]


def test_row_whose_removal_causes_separation_is_scored():
    data = pd.DataFrame({"x": np.arange(30.0), "y": 1 * (np.arange(30) >= 15)})
    data.loc[3, "y"] = 1
    ranking = ak.select("y ~ x", data, family="binomial", criterion="loo")
    assert ranking.table["loo"].notna().all()
    assert not any("held out" in note for note in ranking.notes)
    assert ranking["y ~ x"].pointwise("loo").idxmax() == 3


def test_numeric_singleton_level_and_fold_without_scored_rows():
    data = simulate_survey().assign(code=[7] + [1, 2] * 29 + [1])
    data.loc[0, "fold"] = 9
    ranking = ak.select("y ~ C(code)", data, criterion="cv", cv="fold", also="delta_se")
    assert ranking.table[["cv", "delta_se"]].notna().all(axis=None)


def test_rows_are_not_excluded_above_ten_percent():
    data = simulate_survey()
    data.loc[:6, "g"] = list("abcdefg")
    table = ak.select("y ~ x0 + g", data, criterion="loo").table.set_index("model")
    assert table.loc["y ~ x0 + g", "flag"] == "undefined"
    assert table.loc["y ~ x0", "loo"] == pytest.approx(ak.fit("y ~ x0", data).score("loo"))


@pytest.mark.slow(cases=0)
def test_row_outside_model_support_is_not_excluded():
    values = np.append(np.random.default_rng(0).uniform(size=40), 9.0)
    table = ak.distributions(values, ["uniform", "normal"], criterion="loo").table
    assert table.set_index("model").loc["uniform", "flag"] == "undefined"


def test_nested_validation_selects_term_with_singleton_level():
    data = simulate_survey(100)
    data["y"] += 3 * (data["g"] == "q")
    ranking = pickle.loads(pickle.dumps(ak.select("y ~ x0 + g", data, criterion="loo")))
    assert ranking.validate().frequency["g"] == 1
    assert ranking.validate(bootstrap=10).frequency["g"] == 1


def test_default_fold_count_is_capped_at_row_count():
    data = simulate_survey(8)
    ranking = ak.select("y ~ x0", data, criterion="cv_mse", also="loo_mse")
    assert ranking.table["cv_mse"].tolist() == pytest.approx(ranking.table["loo_mse"].tolist())
    pd.testing.assert_frame_equal(ranking.validate().table, ranking.validate(cv=8).table)
    with pytest.raises(ak.InputError, match="fewer folds"):
        ranking.validate(cv=9)
