"""Tests that compare a search over several families and optional parts with enumeration."""

import json
import pickle
import weakref
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import akaike as ak
from akaike.cli.main import main
from akaike.display.methods import format_ranking_methods
from akaike.selection import variant, weighted_sums

COUNT_FAMILIES = ["poisson", "negbin"]
FORMULA = "y ~ a + b + c + g"


def simulate_counts(n=120, extra_column_count=0, seed=3):
    rng = np.random.default_rng(seed)
    column_names = ["a", "b", "c", *(f"x{i}" for i in range(extra_column_count))]
    data = pd.DataFrame(rng.normal(size=(n, len(column_names))), columns=column_names)
    data["g"] = rng.choice(list("pqr"), n)
    mean = np.exp(1 + 0.4 * data["a"] + 0.1 * data["b"])
    data["y"] = rng.poisson(mean * rng.gamma(12, 1 / 12, n))
    data["size"] = (10 + data["a"]) * rng.gamma(40, 1 / 40, n)
    return data


DATA = simulate_counts()


def compare_all_models(
    families, response="y", data=DATA, terms=("a", "b", "c", "g"), link=None, **options
):
    formulas = [
        f"{response} ~ {' + '.join(subset) or 1}"
        for size in range(len(terms) + 1)
        for subset in combinations(terms, size)
    ]
    models = {
        f"{family}: {formula}": ak.Model(formula, family, link)
        for family in families
        for formula in formulas
    }
    return ak.compare(models, data, **options)


def get_model_names(ranking):
    return list(ranking.table["family"] + ": " + ranking.table["model"])


@pytest.fixture(scope="module")
def enumerated():
    return compare_all_models(COUNT_FAMILIES)


@pytest.mark.slow(cases=1)
@pytest.mark.parametrize("criterion", ["aicc", "bic", "tic", "loo", "cv", "cv_mse", "qaicc"])
@pytest.mark.parametrize("top", [None, 5])
def test_table_has_best_models_across_families(criterion, top):
    options = {"criterion": criterion, "also": ["loo_mae", "delta_se"], "cv": 4}
    ranking = ak.select(FORMULA, DATA, family=COUNT_FAMILIES, top=top, **options)
    expected = compare_all_models(COUNT_FAMILIES, **options).table.head(top or 32)
    assert ranking.n_models == 32
    assert ranking.exact
    assert sorted(get_model_names(ranking)) == sorted(expected["model"])
    for column in ("k", "loglik", criterion, "loo_mae", "delta_se"):
        np.testing.assert_allclose(ranking.table[column], expected[column], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("response", "families"), [("y", COUNT_FAMILIES), ("size", ["gaussian", "gamma"])]
)
@pytest.mark.parametrize("limit", [{"top": 1}, {"top": 40}, {"within": 3.0}])
def test_pruned_search_matches_per_family_searches(response, families, limit):
    data = simulate_counts(extra_column_count=8)
    formula = f"{response} ~ a * b + . - {'size' if response == 'y' else 'y'}"
    options = {"keep": ["c"], "exclude": [("x0", "x1")], "min_terms": 2, "max_terms": 9} | limit
    ranking = ak.select(formula, data, family=families, **options)
    family_rankings = [ak.select(formula, data, family=family, **options) for family in families]
    expected = np.sort(
        np.concatenate([family_ranking.table["aicc"] for family_ranking in family_rankings])
    )[: limit.get("top")]
    expected = expected[expected <= expected[0] + limit.get("within", np.inf)]
    np.testing.assert_allclose(ranking.table["aicc"], expected, rtol=1e-9)
    assert ranking.n_models == sum(family_ranking.n_models for family_ranking in family_rankings)


def test_each_row_matches_fit_of_its_formula_and_family():
    ranking = ak.select(FORMULA, DATA, family=COUNT_FAMILIES, top=8)
    assert set(ranking.table["family"]) == set(COUNT_FAMILIES)
    for row, name in zip(ranking.table.itertuples(), get_model_names(ranking), strict=True):
        fit = ak.fit(row.model, DATA, family=row.family)
        assert (fit.k, fit.loglik) == (row.k, pytest.approx(row.loglik))
        pd.testing.assert_series_equal(ranking[row.Index].coef, fit.coef)
        assert ranking[name].loglik == pytest.approx(fit.loglik)


def test_later_variant_search_starts_from_previous_cutoff(monkeypatch):
    cutoffs, search = [], variant.search_subsets
    monkeypatch.setattr(
        variant, "search_subsets", lambda *args: cutoffs.append(args[-1]) or search(*args)
    )
    ak.select(FORMULA, DATA, family=COUNT_FAMILIES, top=3)
    expected_cutoff = ak.select(FORMULA, DATA, family="negbin", top=3).table["aicc"][2]
    assert cutoffs == [np.inf, pytest.approx(expected_cutoff)]


@pytest.mark.parametrize("top", [None, 1, 5])
def test_weighted_sums_cover_all_models(enumerated, top):
    ranking = ak.select(FORMULA, DATA, family=COUNT_FAMILIES, top=top)
    importance, expected_importance = ranking.importance(), enumerated.importance()
    columns = ["weight", "models"]
    np.testing.assert_allclose(
        importance.loc[expected_importance.index, columns], expected_importance[columns], rtol=1e-6
    )
    family_weights = enumerated.table.groupby(enumerated.table["model"].str.partition(":")[0])[
        "weight"
    ].sum()
    np.testing.assert_allclose(
        importance.loc[COUNT_FAMILIES, "weight"], family_weights[COUNT_FAMILIES], rtol=1e-6
    )
    assert list(importance.loc[COUNT_FAMILIES, "models"]) == [16, 16]
    assert importance.loc[COUNT_FAMILIES, "noise"].isna().all()
    assert importance.loc["c", "noise"] == pytest.approx(0.37, abs=0.02)
    for method in ("full", "conditional"):
        actual, expected = (
            result.average(method, interval="unconditional") for result in (ranking, enumerated)
        )
        pd.testing.assert_frame_equal(actual, expected.loc[actual.index], rtol=1e-5)
    actual, expected = ranking.average(), enumerated.average()
    pd.testing.assert_frame_equal(actual, expected.loc[actual.index], rtol=1e-5)
    pd.testing.assert_frame_equal(
        ranking.predict(DATA[:4]), enumerated.predict(DATA[:4]), rtol=1e-5
    )


@pytest.mark.parametrize("top", [2, 100])
def test_within_is_relative_to_best_model_across_families(enumerated, top):
    within_table = enumerated.table[enumerated.table["delta"] <= 3]
    importance = ak.select(FORMULA, DATA, family=COUNT_FAMILIES, within=3, top=top).importance()
    for family in COUNT_FAMILIES:
        family_weights = within_table["weight"][within_table["model"].str.startswith(family)]
        assert importance.loc[family, "weight"] == pytest.approx(
            family_weights.sum() / within_table["weight"].sum()
        )
        assert importance.loc[family, "models"] == len(family_weights)


@pytest.mark.slow(cases=0)
def test_sampled_importance_across_variants_matches_exact(monkeypatch):
    formula, data = "size ~ a * b + . - y", simulate_counts(extra_column_count=7)
    options = {"family": ["gaussian", "gamma"], "top": 20, "max_terms": 8}
    exact = ak.select(formula, data, **options).importance()
    monkeypatch.setattr(weighted_sums, "_MAX_ENUMERATION_SECONDS", 0)
    monkeypatch.setattr(weighted_sums, "compute_sampling_cost", lambda space: 0)
    for sample_linear_models in (False, True):
        ranking = ak.select(formula, data, **options)
        if sample_linear_models:
            monkeypatch.setattr(weighted_sums, "MAX_LISTED_MODELS", 0)
        sampled = ranking.importance().loc[exact.index]
        assert 0.1 < exact.loc["gamma", "weight"] < 0.9
        assert 0 < sampled.loc["gamma", "mc_se"] < 0.01
        assert ((sampled["weight"] - exact["weight"]).abs() < 5 * sampled["mc_se"] + 1e-3).all()


def test_different_links_average_predictions_but_not_coefficients():
    families = ["gaussian", "gamma"]
    ranking = ak.select("size ~ a + b + c + g", DATA, family=families, top=3)
    expected_predictions = compare_all_models(families, "size").predict(DATA[:4])
    pd.testing.assert_frame_equal(ranking.predict(DATA[:4]), expected_predictions, rtol=1e-5)
    with pytest.raises(ak.InputError, match="different scales"):
        ranking.average()
    actual = ak.select("size ~ a + b + c + g", DATA, family=families, link="log", top=3).average()
    expected = compare_all_models(families, "size", link="log").average()
    pd.testing.assert_frame_equal(actual, expected.loc[actual.index], rtol=1e-4)


def test_discrete_and_continuous_families_are_ranked_only_by_loss():
    with pytest.raises(ak.InputError, match="cannot be ranked together by likelihood"):
        ak.select("y ~ a", DATA, family=["poisson", "gaussian"])
    ranking = ak.select("y ~ a", DATA, family=["poisson", "gaussian"], criterion="loo_mse")
    assert len(ranking) == 4
    frequencies = ranking.simulate(ranking.table["family"].tolist().index("poisson"), 2, ["aic"])
    assert list(frequencies) == ["loo_mse"]
    assert any("Only a loss can rank" in note for note in ranking.notes)


def test_family_that_does_not_support_response_ranks_last():
    ranking = ak.select("y ~ a + b", DATA, family=["gamma", "gaussian"], also="loo")
    assert list(ranking.table["flag"]) == [""] * 4 + ["unsupported"] * 4
    assert any("gamma family needs" in note for note in ranking.notes)
    assert list(ranking.importance().loc[["gaussian", "gamma"], "weight"]) == [1, 0]
    gaussian_ranking = ak.select("y ~ a + b", DATA)
    pd.testing.assert_frame_equal(ranking.average(), gaussian_ranking.average())
    with pytest.raises(ak.InputError, match="family needs"):
        ak.select("a ~ b", DATA, family=COUNT_FAMILIES)


def test_all_variants_exclude_same_rows_from_scoring():
    data = DATA.assign(g=["lone", *DATA["g"][1:]])
    ranking = ak.select(FORMULA, data, family=COUNT_FAMILIES, criterion="loo")
    expected = compare_all_models(COUNT_FAMILIES, data=data, criterion="loo")
    np.testing.assert_allclose(ranking.table["loo"], expected.table["loo"], rtol=1e-6)
    assert sum("cannot be predicted" in note for note in ranking.notes) == 1


@pytest.mark.parametrize("options", [{"cv": 4}, {"bootstrap": 5}])
def test_validation_repeats_family_selection(enumerated, options):
    actual = ak.select(FORMULA, DATA, family=COUNT_FAMILIES).validate(**options)
    expected = enumerated.validate(**options)
    pd.testing.assert_frame_equal(actual.table, expected.table, rtol=1e-5)
    assert list(actual.frequency.index) == ["a", "b", "c", "g", *COUNT_FAMILIES]
    assert actual.frequency["negbin"] == pytest.approx(
        expected.frequency.filter(like="negbin").sum()
    )


def test_simulation_labels_include_family(enumerated):
    actual = ak.select(FORMULA, DATA, family=COUNT_FAMILIES).simulate(reps=8)
    pd.testing.assert_frame_equal(actual, enumerated.simulate(reps=8).loc[actual.index])


def test_time_limit_is_shared_between_variants(monkeypatch):
    time_limits, search = [], variant.search_subsets
    monkeypatch.setattr(
        variant, "search_subsets", lambda *args: time_limits.append(args[-2]) or search(*args)
    )
    data = simulate_counts(extra_column_count=60).drop(columns="size")
    ranking = ak.select("y ~ .", data, family=COUNT_FAMILIES, criterion="cv_mae", time_limit=0.4)
    assert not ranking.exact
    assert set(ranking.table["family"]) == set(COUNT_FAMILIES)
    assert sum(time_limits) <= 0.4


def test_keyboard_interrupt_retains_results_of_earlier_variants(monkeypatch):
    search = variant.search_subsets

    def interrupt_later_variant(*args):
        if args[-1] < np.inf:
            raise KeyboardInterrupt
        return search(*args)

    monkeypatch.setattr(variant, "search_subsets", interrupt_later_variant)
    with pytest.raises(KeyboardInterrupt) as exc_info:
        ak.select(FORMULA, DATA, family=COUNT_FAMILIES, top=3)
    assert len(exc_info.value.ranking) == 3
    assert not exc_info.value.ranking.exact


def test_output_formats_include_families(tmp_path):
    ranking = pickle.loads(pickle.dumps(ak.select(FORMULA, DATA, family=COUNT_FAMILIES)))
    text = repr(ranking)
    assert "poisson and negbin families" in text
    assert f"Best: {get_model_names(ranking)[0]}" in text
    assert max(map(len, text.splitlines())) <= 80
    assert "| family" in ranking.to_markdown()
    ranking.report(tmp_path / "report.html")
    assert "(poisson and negbin families)" in (tmp_path / "report.html").read_text("utf-8")


def test_family_is_distinguished_from_term_with_same_name():
    data = DATA.rename(columns={"a": "gamma"})
    importance = ak.select("size ~ gamma", data, family=["gaussian", "gamma"]).importance()
    assert set(importance.index) == {"gamma", "gaussian", "family(gamma)"}


@pytest.mark.parametrize("family", [[], 3, ["poisson", None], ["poisson", "negbim"]])
def test_invalid_family_list_is_rejected(family):
    with pytest.raises(ak.InputError, match="family"):
        ak.select(FORMULA, DATA, family=family)


@pytest.mark.parametrize("flags", ["--family poisson,negbin", "--family poisson --family negbin"])
def test_cli_accepts_multiple_families(enumerated, flags, tmp_path, capsys):
    DATA.to_csv(path := tmp_path / "counts.csv", index=False)
    assert main(["select", str(path), FORMULA, *flags.split(), "--format", "json"]) == 0
    rows = json.loads(capsys.readouterr().out)["table"]
    assert [f"{row['family']}: {row['model']}" for row in rows] == list(enumerated.table["model"])


@pytest.mark.parametrize("family", ["t", ["gaussian", "t"]])
def test_pruned_search_of_multimodal_likelihood_is_not_exact(monkeypatch, family):
    monkeypatch.setattr("akaike.search.likelihood._MAX_EXHAUSTIVE_SECONDS", 0)
    ranking = ak.select("size ~ a + b", DATA, family=family)
    assert (ranking.exact, ranking.gap) == (False, np.inf)
    assert "which is no proof" in " ".join(ranking.notes)
    assert "search not exact" in repr(ranking)
    assert "only local maxima, so the ranking is not proven" in format_ranking_methods(
        ranking._result, False
    )


def test_averaged_ranking_pickles_and_is_freed_immediately():
    ranking = ak.select(FORMULA, DATA, family=COUNT_FAMILIES, top=3)
    importance = ranking.importance()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(ranking)).importance(), importance)
    ensemble_ref = weakref.ref(ranking._result.ensemble)
    del ranking
    assert ensemble_ref() is None
