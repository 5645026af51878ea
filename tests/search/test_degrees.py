"""Tests that `select` searches each degree of a `poly()` term.

Expected values come from one fit per formula.
"""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import akaike as ak


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(120, 4)), columns=["x", "z", "v", "w"])
    frame["g"], frame["site"] = np.tile(list("abc"), 40), np.arange(120) // 10
    eta = 0.4 * frame.x - 0.2 * frame.x**2 + 0.2 * frame.z + rng.normal(0, 0.4, 12)[frame.site]
    return frame.assign(
        y=eta + rng.normal(size=120),
        n=rng.poisson(np.exp(1 + eta)) * (rng.random(120) > 0.2),
        time=rng.exponential(np.exp(-eta)),
        event=rng.random(120) < 0.8,
    )


def assert_labels_reproduce_rows(ranking, data, **options):
    for index, row in enumerate(ranking.table.itertuples()):
        expected = ak.fit(row.model, data, **options)
        assert (row.k, row.flag) == (expected.k, expected.flag)
        assert row.loglik == pytest.approx(expected.loglik, abs=1e-4)
        pd.testing.assert_series_equal(ranking[index].coef, expected.coef, atol=1e-4)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("poly(x, 3)", ["1", "poly(x, 1)", "poly(x, 2)", "poly(x, 3)"]),
        ("x + poly(x, 3)", ["1", "x", "x + poly(x, 2)", "x + poly(x, 3)"]),
        ("poly(x, 1) + x", ["1", "x"]),
        ("poly(x, 3) + poly(x, 2)", ["1", "poly(x, 1)", "poly(x, 2)", "poly(x, 3)"]),
        ("poly(x, degree=2, raw=T)", ["1", *(f"poly(x, degree={d}, raw=T)" for d in (1, 2))]),
    ],
)
def test_each_degree_is_listed_once(data, terms, expected):
    table = ak.select(f"y ~ {terms}", data).table.sort_values("k")
    assert table["model"].tolist() == [f"y ~ {text}" for text in expected]
    assert [" + ".join(labels) or "1" for labels in table["terms"]] == expected
    assert table["k"].tolist() == list(range(2, 2 + len(expected)))


@pytest.mark.slow(cases=3)
@pytest.mark.parametrize(
    ("formula", "model_count", "options"),
    [
        ("y ~ poly(x, 3) * g", 4 + 10, {}),
        ("y ~ (x + poly(x, 3)) * g", 4 + 10, {}),
        ("y ~ x + poly(x, 2):g", 4, {}),
        ("y ~ 0 + poly(x, 2) * g", 3 + 6, {}),
        ("y ~ poly(x, 2) * poly(z, 2)", 19, {}),
        ("y ~ poly(x, 2, raw=TRUE) * z", 3 + 6, {}),
        ("y ~ poly(x, 3) + (1 | site)", 4, {}),
        ("Surv(time, event) ~ poly(x, 2) * g", 3 + 6, {}),
        ("n ~ poly(x, 2) + hurdle(poly(x, 3))", 12, {"family": "poisson"}),
        ("g ~ poly(x, 3)", 4, {"family": "multinomial"}),
    ],
)
def test_labels_reproduce_rows_and_averages(data, formula, model_count, options):
    ranking = ak.select(formula, data, **options)
    assert ranking.n_models == len(ranking) == model_count
    assert_labels_reproduce_rows(ranking, data, **options)
    compared = ak.compare(ranking.table["model"].tolist(), data, **options)
    target = {"time": 1.0} if formula.startswith("Surv") else {}
    for method, argument in [("predict", data[:4]), ("effects", "x")]:
        result, expected = (
            getattr(candidate_ranking, method)(argument, **target)
            for candidate_ranking in (ranking, compared)
        )
        pd.testing.assert_frame_equal(result, expected, atol=1e-4)


def test_average_names_columns_by_formula_degree(data):
    ranking = ak.select("y ~ poly(x, 3)", data)
    weights = ranking.table.sort_values("k")["weight"].to_numpy()
    inclusion_weights = weights[::-1].cumsum()[::-1]
    full_coef = ak.fit("y ~ poly(x, 3)", data).coef
    # The columns are orthogonal, so each has the same coefficient in every model that includes it.
    pd.testing.assert_series_equal(
        ranking.average()["estimate"], full_coef * inclusion_weights, check_names=False
    )
    importance = ranking.importance().loc[[f"poly(x, {degree})" for degree in (1, 2, 3)]]
    assert importance["weight"].tolist() == pytest.approx(inclusion_weights[1:])
    assert importance["models"].tolist() == [3, 2, 1]


@pytest.mark.parametrize("terms", ["poly(x, 3) + poly(x, 2) * g", "0 + poly(x, 2) * z"])
def test_average_matches_weighted_fits(data, terms):
    ranking = ak.select(f"n ~ {terms}", data, family="poisson", criterion="aic")
    compared = ak.compare(ranking.table["model"].tolist(), data, family="poisson", criterion="aic")
    expected = sorted(compared.average()["estimate"])
    assert sorted(ranking.average()["estimate"]) == pytest.approx(expected, abs=1e-6)


def test_keep_fixes_degree_or_sets_its_minimum(data):
    assert ak.select("y ~ poly(x, 4)", data, keep=["poly(x,4)"]).n_models == 1
    assert ak.select("y ~ poly(x, 4)", data, keep=["poly(x, 2)"]).n_models == 3


def test_exclude_applies_to_every_degree_of_formula_term(data):
    assert ak.select("y ~ poly(x, 4) + z", data, exclude=[("poly(x, 4)", "z")]).n_models == 5 + 1
    assert ak.select("y ~ poly(x, 4) + z", data, exclude=[("poly(x, 3)", "z")]).n_models == 5 + 3


@pytest.mark.slow(cases=7)
@pytest.mark.parametrize("criterion", ["aicc", "ebic", "loo"])
@pytest.mark.parametrize(("min_terms", "max_terms"), [(0, 0), (0, 1), (0, 2), (2, 3), (3, None)])
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("n", "poisson")])
def test_polynomial_counts_as_one_term(data, response, family, min_terms, max_terms, criterion):
    formula = f"{response} ~ poly(x, 4) + poly(z, 3) + v + w + g"
    options = {"family": family, "criterion": criterion}
    table = ak.select(formula, data, **options).table
    term_counts = table["terms"].map(len)
    expected = table[term_counts.between(min_terms, 5 if max_terms is None else max_terms)]
    for top in (3, 4096):
        ranking = ak.select(
            formula, data, min_terms=min_terms, max_terms=max_terms, top=top, **options
        )
        assert ranking.n_models == len(expected)
        assert ranking.table["model"].tolist() == expected["model"].tolist()[:top]


def test_max_terms_applies_to_importance_and_across_families(data):
    formula, families = "n ~ poly(x, 3) + z + v + zero(poly(z, 2))", ["poisson", "negbin"]
    ranking = ak.select(formula, data, family=families, optional=["zero"], max_terms=1)
    assert ranking.n_models == len(ranking) == 2 * ((1 + 3 + 2) + (1 + 3 + 2 + 2))
    assert ranking.importance().loc["poly(x, 2)", "models"] == 2 * 2 * 2


def test_imputed_dask_and_absorbed_searches(data):
    import dask.dataframe as dd

    incomplete = data.assign(z=data.z.mask(data.index % 9 == 0))
    imputed = ak.select("y ~ poly(x, 3) + z", incomplete, missing="impute", imputations=3)
    assert imputed.n_models == 8
    assert list(imputed.average().index) == list(ak.fit("y ~ poly(x, 3) + z", data).coef.index)
    for response, family in [("y", "gaussian"), ("n", "poisson")]:
        formula, options = f"{response} ~ poly(x, 3) + z", {"family": family, "criterion": "aic"}
        partitioned = ak.select(formula, dd.from_pandas(data, npartitions=2), **options)
        expected = ak.select(formula, data, **options)
        assert partitioned.table["model"].tolist() == expected.table["model"].tolist()
        pd.testing.assert_frame_equal(partitioned.average(), expected.average(), atol=1e-5)
    many_level_data = pd.concat([data] * 8, ignore_index=True).assign(unit=np.arange(960) % 241)
    absorbed = ak.select("y ~ poly(x, 3) + C(unit)", many_level_data)
    assert_labels_reproduce_rows(absorbed, many_level_data)
    assert list(absorbed.average().index[:4]) == list(ak.fit("y ~ poly(x, 3)", data).coef.index)


@pytest.mark.parametrize(("response", "degree"), list(product(["y", "event"], [2, 3])))
def test_saved_ranking_and_validation(data, tmp_path, response, degree):
    ranking = ak.select(f"{response} ~ poly(x, {degree}) * g", data)
    ranking.save(tmp_path / "model.json")
    saved = ak.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(saved.predict(data[:5]), ranking.predict(data[:5]), atol=1e-4)
    frequency = ranking.validate().frequency
    assert frequency["poly(x, 1)"] >= frequency["poly(x, 2)"] >= frequency["poly(x, 2):g"]
