"""Tests that compare the pruned search with exhaustive enumeration."""

import numpy as np
import pandas as pd
import pytest
from cases import (
    compare_submodels,
    iter_valid_models,
    make_correlated_table,
    make_table,
    select_with_method,
    simulate_response,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import akaike as ak


def assert_tables_match(actual, expected, criterion, top=None):
    expected = expected.head(top)
    assert len(actual) == len(expected)
    np.testing.assert_allclose(actual[criterion], expected[criterion], rtol=1e-8, atol=1e-7)
    is_ranked = expected[criterion].notna().to_numpy()
    assert actual["k"][is_ranked].tolist() == expected["k"][is_ranked].tolist()


@st.composite
def draw_constraints(draw, terms):
    pairs = st.lists(st.sampled_from(terms), min_size=2, max_size=2, unique=True)
    return {
        "keep": draw(st.lists(st.sampled_from(terms), max_size=1)),
        "exclude": draw(st.lists(pairs, max_size=3)),
        "min_terms": draw(st.sampled_from([0, 0, 2, len(terms) // 2])),
        "max_terms": draw(st.sampled_from([None, None, 3, len(terms) - 2])),
    }


def simulate_mixed_design(seed, n, family, pathology):
    rng = np.random.default_rng(seed)
    data = make_correlated_table(seed, n, 9, 0.7, df=2 if pathology == "tails" else None)
    data["g"], data["h"] = rng.choice(list("abc"), n), rng.choice(list("uvwx"), n)
    if pathology == "collinear":
        data["x4"] = data["x3"] + 10.0 ** -rng.integers(2, 8) * data["x4"]
    if pathology == "aliased":
        data["x5"] = data["x3"] - 2 * data["x4"]
        data.loc[(data["g"] == "c") & (data["h"] == "x"), "h"] = "u"
    eta = 0.5 * data["x0"] + 0.4 * data["x0"] * data["x1"] + 0.3 * data["x3"] + (data["g"] == "b")
    return data.assign(
        y=simulate_response(rng, family, np.clip(eta.to_numpy() * rng.random(), -3, 3))
    )


PREREQUISITES = {
    "I(x0^2)": ["x0"],
    "x0:x1": ["x0", "x1"],
    "x1:g": ["x1", "g"],
    "g:h": ["g", "h"],
}
TERMS = ["x0", "x1", "x3", "x4", "x5", "g", "h", *PREREQUISITES]
PATHOLOGIES = st.sampled_from(["none", "tails", "collinear", "aliased"])


@pytest.mark.slow(cases=0)
@settings(max_examples=120)
@given(
    st.integers(0, 10_000),
    st.sampled_from(["gaussian", "gaussian", "binomial", "poisson"]),
    PATHOLOGIES,
    st.sampled_from([16, 60, 300]),
    st.sampled_from(["aic", "aicc", "bic"]),
    st.sampled_from([1, 7, 40]),
    draw_constraints(TERMS),
)
def test_tree_search_matches_enumeration(
    seed, family, pathology, n, criterion, top, constraint_options
):
    data = simulate_mixed_design(seed, n if family == "gaussian" else 4 * n, family, pathology)
    model_count = len(list(iter_valid_models(TERMS, PREREQUISITES, **constraint_options)))
    args = ("y ~ " + " + ".join(TERMS), data)
    options = {"family": family, "criterion": criterion, **constraint_options}
    if not model_count:
        with pytest.raises(ak.InputError, match="No model meets"):
            ak.select(*args, **options)
        return
    enumerated = select_with_method("list", *args, top=None, **options)
    assert enumerated.n_models == len(enumerated.table) == model_count
    assert_tables_match(
        select_with_method("tree", *args, top=top, **options).table,
        enumerated.table,
        criterion,
        top,
    )


@settings(max_examples=16)
@given(st.integers(0, 10_000), st.sampled_from(["gaussian", "binomial", "poisson"]), PATHOLOGIES)
def test_each_row_matches_fit_of_its_formula(seed, family, pathology):
    data = simulate_mixed_design(seed, 70, family, pathology)
    actual = ak.select("y ~ x3 + x4 + x5 + g * h", data, family=family, criterion="aicc").table
    expected = ak.compare(list(actual["model"]), data, family=family, criterion="aicc").table
    expected = expected.set_index("model").loc[actual["model"]]
    np.testing.assert_allclose(actual["loglik"], expected["loglik"], rtol=1e-8, atol=1e-7)
    assert actual["k"].tolist() == expected["k"].tolist()
    assert actual["flag"].tolist() == expected["flag"].tolist()


@pytest.mark.slow(cases=0)
@given(st.integers(0, 10_000), st.sampled_from([0.0, 0.5, 0.95]), st.sampled_from([20, 50, 1000]))
def test_deep_tree_search_matches_enumeration(seed, rho, n):
    data = make_correlated_table(seed, n, 16, rho)
    for criterion in ("aicc", "gcv"):
        expected = select_with_method("list", "y ~ .", data, criterion=criterion, top=25).table
        actual = select_with_method("tree", "y ~ .", data, criterion=criterion, top=25).table
        assert actual["terms"].tolist() == expected["terms"].tolist()


@pytest.mark.slow(cases=5)
@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("seed", range(6))
def test_glm_tree_search_matches_enumeration(family, seed):
    data = make_correlated_table(seed, [150, 1000, 4000][seed % 3], 11, 0.6, family)
    expected = select_with_method("list", "y ~ .", data, family=family, top=15).table
    actual = select_with_method("tree", "y ~ .", data, family=family, top=15).table
    assert actual["terms"].tolist() == expected["terms"].tolist()


@pytest.mark.slow(cases=19)
@pytest.mark.parametrize("method", ["tree", "list"])
@pytest.mark.parametrize(
    ("base_formula", "options"),
    [
        ("y ~ 1", {}),
        ("y ~ 1 + offset(w)", {"weights": "w"}),
        ("y ~ 1", {"frequencies": "f"}),
        ("log(y + 9) ~ 1", {}),
        ("y ~ 1", {"family": "poisson", "frequencies": "f"}),
        ("y ~ 1", {"family": "gamma", "weights": "w"}),
    ],
)
@pytest.mark.parametrize(
    "criterion", ["tic", "loo", "loo_mse", "loo_mae", "cv", "cv_mse", "cv_mae", "eic"]
)
def test_search_is_exact_for_every_criterion(criterion, base_formula, options, method):
    data = make_table(5, 40, options.get("family", "gaussian"))
    options = options | {"criterion": criterion, "cv": "fold", "bootstrap": 12}
    expected = compare_submodels(iter_valid_models(["a", "c", "g"]), data, base_formula, **options)
    actual = select_with_method(method, f"{base_formula} + a + c + g", data, top=3, **options).table
    np.testing.assert_allclose(actual[criterion], expected[criterion][:3], rtol=1e-7)


@pytest.mark.parametrize("criterion", ["loo", "loo_mse", "cv", "cv_mse", "cv_mae"])
def test_singleton_level_leaves_no_model_undefined(criterion):
    data = make_table(1, 30)
    data.loc[4, "g"] = "lone"
    ranking = ak.select("y ~ a + g", data, criterion=criterion, cv="fold")
    assert ranking.table["flag"].tolist() == [""] * 4
    assert any("row 4" in note for note in ranking.notes)


@pytest.mark.parametrize(
    ("base_formula", "terms"),
    [("y ~ 0", ["a", "g", "h"]), ("y ~ 1", ["a:g", "a:h", "b"]), ("y ~ 1", ["g:h", "g:C(fold)"])],
)
@pytest.mark.parametrize("method", ["tree", "list"])
def test_context_dependent_coding_matches_individual_fits(base_formula, terms, method):
    data = make_table(2, 90).assign(h=np.resize(list("uuvvw"), 90))
    expected = compare_submodels(iter_valid_models(terms), data, base_formula)
    actual = select_with_method(method, " + ".join([base_formula, *terms]), data).table
    assert_tables_match(actual, expected, "aicc")
    assert actual["flag"].tolist() == expected["flag"].tolist()


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_more_columns_than_rows_matches_enumeration(family):
    data = make_correlated_table(0, 9, 12, family=family)
    options = {"family": family, "criterion": "aicc", "top": 10}
    expected = select_with_method("list", "y ~ .", data, **options).table
    assert_tables_match(ak.select("y ~ .", data, **options).table, expected, "aicc")


def test_wide_data_with_small_max_terms():
    data = make_correlated_table(1, 25, 200)
    data["y"] += 4 * data["x17"] - 4 * data["x150"]
    ranking = ak.select("y ~ .", data, max_terms=2, top=3)
    assert ranking.table["terms"][0] == ("x17", "x150")
    assert ranking.n_models == 1 + 200 + 200 * 199 // 2


def test_wide_search_skips_undefined_models():
    ranking = ak.select("y ~ .", make_correlated_table(1, 6, 40))
    assert ranking.exact
    assert ranking.table["aicc"].notna().sum() == 1 + 40 + 780


def test_perfect_fits_rank_by_k_in_large_space():
    data = make_correlated_table(0, 100, 30)
    data["y"] = 2 * data["x3"] - data["x20"]
    actual = ak.select("y ~ .", data, top=40).table
    assert actual["terms"][0] == ("x3", "x20")
    assert actual["k"].tolist() == [4] + [5] * 28 + [6] * 11
    assert set(actual["flag"]) == {"perfect_fit"}


def test_within_lists_only_models_below_delta_threshold():
    data = make_correlated_table(4, 200, 14)
    full_table = ak.select("y ~ .", data, top=None).table
    within_table = ak.select("y ~ .", data, within=3).table
    assert within_table["terms"].tolist() == full_table["terms"][full_table["delta"] <= 3].tolist()
    assert within_table["weight"].sum() == pytest.approx(1)


@pytest.mark.parametrize(("family", "p"), [("gaussian", 60), ("binomial", 24)])
def test_ranking_is_independent_of_n_jobs(family, p):
    data = make_correlated_table(7, 500, p, family=family)
    serial, parallel = (
        ak.select("y ~ .", data, family=family, top=50, n_jobs=n_jobs).table for n_jobs in (1, 4)
    )
    pd.testing.assert_frame_equal(serial, parallel, rtol=1e-9, atol=1e-8)


def test_search_with_few_rows_finds_large_low_rank_models():
    data = make_correlated_table(1, 6, 7).eval("x3 = x0 + x1").eval("x4 = x0 - x1")
    data["y"] += 50 * data["x0"] + 20 * data["x1"]
    actual = ak.select("y ~ .", data, top=8).table
    assert_tables_match(
        actual, compare_submodels(iter_valid_models(list(data.columns[:-1])), data), "aicc", 8
    )
    assert max(map(len, actual["terms"])) >= 3


@pytest.mark.slow(cases=0)
@pytest.mark.parametrize(
    ("seed", "n", "pathology", "family", "link"),
    [
        (416, 40, "none", "negbin", "log"),  # Larger models are at the Poisson limit.
        # Poisson limit versus an interior maximum.
        (517, 40, "aliased", "negbin", "log"),
        (509, 40, "tails", "inverse_gaussian", "log"),  # Multiple local maxima.
        (502, 20, "none", "binomial", "cloglog"),  # Separation with a small margin.
        (465, 12, "aliased", "binomial", "probit"),
        (510, 20, "collinear", "binomial", "logit"),  # Ill-conditioned separation.
    ],
)
def test_search_methods_agree_on_difficult_likelihoods(seed, n, pathology, family, link):
    data = simulate_mixed_design(seed, n, family, pathology)
    options = {"family": family, "link": link}
    formula, options["criterion"] = "y ~ x0 * x1 + x3 + x4 + x5 + g * h", "aic"
    enumerated, pruned = (
        select_with_method(method, formula, data, **options).table for method in ("list", "tree")
    )
    expected = ak.compare(list(pruned["model"]), data, **options).table
    assert expected["aic"].notna().all()
    assert_tables_match(enumerated, expected, "aic")
    assert_tables_match(pruned, expected, "aic")


@pytest.mark.parametrize("method", ["tree", "list"])
@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma", "inverse_gaussian"])
def test_near_duplicate_columns_do_not_corrupt_warm_starts(family, method):
    data = make_table(0, 32, family).eval("kg = a * 453.592").round({"kg": 0})
    expected = compare_submodels(iter_valid_models(["a", "kg", "b", "g"]), data, family=family)
    actual = select_with_method(method, "y ~ a + kg + b + g", data, family=family).table
    assert_tables_match(actual, expected, "aicc")


def test_constant_response_has_leave_one_out_score():
    ranking = ak.select("y ~ a + b", make_table().assign(y=2.0), also=["loo"])
    assert ranking.table["loo"][0] == pytest.approx(ranking.best.score("loo"))
