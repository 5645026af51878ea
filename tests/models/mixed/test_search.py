"""Search, model averaging and output for mixed models."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import akaike as ak
from akaike.cli.main import main

TERMS = ["x", "z", "w", "C(observer)"]
MODEL_CASES = [
    ("y", "gaussian", "(1 | g)"),
    ("y", "gaussian", "(x | g)"),
    ("count", "poisson", "(1 | g)"),
    ("count", "negbin", "(1 | g/plot)"),
]


def build_subset_formulas(response, random_term, terms=TERMS):
    subsets = (subset for size in range(len(terms) + 1) for subset in combinations(terms, size))
    return [
        f"{response} ~ {' + '.join(subset) or 1}{random_term and ' + '}{random_term}"
        for subset in subsets
    ]


@pytest.mark.slow(cases=1)
@pytest.mark.parametrize(("response", "family", "random_term"), MODEL_CASES)
def test_tree_search_matches_enumeration(sites, response, family, random_term):
    rng = np.random.default_rng(1)
    frame = sites.assign(**{f"n{i}": rng.normal(size=len(sites)) for i in range(3)})
    terms = [*TERMS, "n0", "n1", "n2"]
    formulas = build_subset_formulas(response, random_term, terms)
    actual = ak.select(formulas[-1], frame, family=family, top=5)
    expected = ak.compare(formulas, frame, family=family).table.head(5)
    assert actual.exact and np.allclose(actual.table["aicc"], expected["aicc"], atol=2e-4, rtol=0)


@pytest.mark.slow(cases=4)
@pytest.mark.parametrize("criterion", ["tic", "loo", "cv", "eic", "loo_mse", "cv_mse"])
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_models_without_optional_random_term_are_scored_by_group(
    sites, response, family, criterion
):
    formulas = [
        *build_subset_formulas(response, "", TERMS[:2]),
        *build_subset_formulas(response, "(1 | g)", TERMS[:2]),
    ]
    options = {"family": family, "criterion": criterion, "cv": 3, "bootstrap": 4}
    actual = ak.select(formulas[-1], sites, optional="(1 | g)", top=6, also="delta_se", **options)
    expected = ak.compare(formulas, sites, **options).table.head(6)
    columns = ["model", criterion, "delta_se"]
    pd.testing.assert_frame_equal(actual.table[columns], expected[columns], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("response", "family", "random_term"), MODEL_CASES)
def test_search_averages_match_individual_fits(sites, response, family, random_term):
    formulas = build_subset_formulas(response, random_term, TERMS[:3])
    searched = ak.select(formulas[-1], sites, family=family, top=2)
    enumerated = ak.compare(formulas, sites, family=family)
    table, new_rows = enumerated.table, sites.head(2).assign(g=[0, 99])
    weight = table["weight"][table["model"].str.contains("z")].sum()
    assert searched.importance()["weight"]["z"] == pytest.approx(weight, abs=1e-4)
    expected = enumerated.average()[["estimate", "se"]]
    assert np.allclose(
        searched.average().loc[expected.index, ["estimate", "se"]], expected, atol=2e-4
    )
    means = table["weight"] @ np.array(
        [enumerated[i].predict(new_rows)["mean"] for i in table.index]
    )
    assert searched.predict(new_rows)["mean"].tolist() == pytest.approx(means.tolist(), rel=1e-3)
    assert np.allclose(
        searched.predict(new_rows)["se"], enumerated.predict(new_rows)["se"], rtol=1e-2
    )
    assert np.allclose(
        searched.predict(new_rows.drop(columns="g")).iloc[1], searched.predict(new_rows).iloc[1]
    )


def test_laplace_applies_to_all_models_if_one_requires_it(sites):
    intercept_formula = "count ~ x + (1 | g)"
    ranking = ak.compare([intercept_formula, "count ~ x + (x | g)"], sites, family="poisson")
    laplace_fit = ak.fit(intercept_formula, sites, family="poisson", integration="laplace")
    assert ranking.table.set_index("model")["loglik"][intercept_formula] == pytest.approx(
        laplace_fit.loglik
    )
    assert "Laplace" in repr(ranking) and "Laplace" in ranking.to_markdown()


def test_integration_method_is_reported_when_best_model_is_not_mixed(sites):
    ranking = ak.compare(["count ~ x", "count ~ z + (1 | observer)"], sites, family="negbin")
    assert ranking.best.model == "count ~ x" and "adaptive quadrature" in repr(ranking)
    assert json.loads(ranking.to_json())["integration"] == "quadrature"


@pytest.mark.parametrize("command", ["fit", "select"])
def test_cli_reports_variances_and_parameters(sites, command, tmp_path, capsys):
    sites.to_csv(path := tmp_path / "sites.csv", index=False)
    formula = "count ~ x + (1 | g)"
    fit = ak.fit(formula, sites, family="negbin")
    arguments = [command, str(path), formula, "--family=negbin"]
    sd = fit.variances["sd"].iloc[0]
    assert main(arguments) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert f"g Intercept {sd:.4g}" in text and "dispersion" in text and "quadrature" in text
    assert main([*arguments, "--format=json"]) == 0
    document = json.loads(capsys.readouterr().out)
    best = document.get("best", document)
    assert document["integration"] == "quadrature"
    assert best["variances"] == [{"group": "g", "name": "Intercept", "sd": pytest.approx(sd)}]
    assert best["parameters"][0]["estimate"] == pytest.approx(fit.dispersion)


def test_max_correlation_applies_within_each_part(sites):
    frame = sites.assign(twin=sites["x"] + 0.1 * sites["z"])
    ranking = ak.select("y ~ x + twin + dispersion(x)", frame, max_correlation=0.8)
    assert ranking.n_models == 6
