from math import comb, log

import numpy as np
import pandas as pd
import pytest

import akaike as ak
from akaike.search.stepwise import run_stepwise


def simulate_data(n, p, active_count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    eta = x[:, :active_count].sum(axis=1) * 0.4
    frame = pd.DataFrame(x).add_prefix("x")
    return frame, eta + rng.normal(size=n), rng.poisson(np.exp(eta / 3))


def compute_reference_ebic(table, p):
    return table["bic"] + [2 * log(comb(p, len(terms))) for terms in table["terms"]]


@pytest.mark.slow(cases=8)
@pytest.mark.parametrize(
    ("family", "p"), [("gaussian", 14), ("poisson", 9), (["poisson", "negbin"], 7)]
)
@pytest.mark.parametrize("active_count", [0, 5, 14])
@pytest.mark.parametrize(
    "constraint_options", [{}, {"keep": "x3", "exclude": [("x0", "x1")], "min_terms": 2}]
)
def test_ebic_search_matches_enumeration(family, p, active_count, constraint_options):
    frame, y, counts = simulate_data(70, p, active_count)
    data = frame.assign(
        y=y if family == "gaussian" else counts, x2=pd.qcut(frame["x2"], 3).astype(str)
    )
    options = {"family": family, **constraint_options}
    full_table = ak.select("y ~ .", data, criterion="bic", top=None, **options).table
    ebic_values = compute_reference_ebic(full_table, p)
    expected = np.sort(ebic_values)
    for top in (1, 20):
        ranking = ak.select("y ~ .", data, criterion="ebic", top=top, **options)
        np.testing.assert_allclose(ranking.table["ebic"], expected[:top], rtol=1e-8)
        assert ranking.exact
    assert ranking.best.score("ebic") == pytest.approx(expected[0])
    weights = np.exp((expected[0] - ebic_values) / 2)
    expected_importance = (
        weights[["x4" in terms for terms in full_table["terms"]]].sum() / weights.sum()
    )
    assert ranking.importance().loc["x4", "weight"] == pytest.approx(expected_importance, rel=1e-5)
    within_ranking = ak.select("y ~ .", data, criterion="ebic", within=6, **options)
    assert len(within_ranking) == (expected <= expected[0] + 6).sum()


def test_ebic_and_hqic_columns_match_definitions():
    frame, y, _ = simulate_data(50, 3, 2)
    data = frame.assign(y=y)
    table = ak.select("y ~ x0 * x1 + x2", data, also=["ebic", "hqic"]).table
    np.testing.assert_allclose(table["ebic"], compute_reference_ebic(table, 4))
    np.testing.assert_allclose(table["hqic"], -2 * table["loglik"] + 2 * table["k"] * log(log(50)))
    compared = ak.compare(list(table["model"]), data, criterion="ebic").table
    np.testing.assert_allclose(compared["ebic"], np.sort(table["ebic"]))
    assert np.isnan(ak.fit("y ~ x0", data).score("ebic"))


def test_hqic_search_matches_enumeration():
    frame, y, _ = simulate_data(70, 14, 5)
    full_table = ak.select("y ~ .", frame.assign(y=y), top=None, also="hqic").table
    ranking = ak.select("y ~ .", frame.assign(y=y), top=5, criterion="hqic")
    np.testing.assert_allclose(ranking.table["hqic"], np.sort(full_table["hqic"])[:5])


def test_ebic_with_more_terms_than_rows():
    frame, y, _ = simulate_data(25, 40, 0)
    data = frame.assign(y=y + 3 * frame["x7"])
    default_ranking = ak.select("y ~ .", data, max_terms=3, top=None)
    assert any("criterion='ebic'" in note for note in default_ranking.notes)
    ranking = ak.select("y ~ .", data, max_terms=3, criterion="ebic", top=10)
    np.testing.assert_allclose(
        ranking.table["ebic"], np.sort(compute_reference_ebic(default_ranking.table, 40))[:10]
    )
    assert not any("ebic" in note for note in ranking.notes)
    stopped = ak.select("y ~ .", data, criterion="ebic", time_limit=0.2, max_terms=15, top=10)
    assert not stopped.exact
    assert stopped.table["model"].is_unique
    np.testing.assert_allclose(stopped.table["ebic"], compute_reference_ebic(stopped.table, 40))


def test_keyboard_interrupt_has_partial_ranking(monkeypatch):
    def run_stepwise_then_interrupt(*args):
        run_stepwise(*args)
        raise KeyboardInterrupt

    monkeypatch.setattr("akaike.search.by_size.run_stepwise", run_stepwise_then_interrupt)
    frame, y, _ = simulate_data(70, 14, 5)
    with pytest.raises(KeyboardInterrupt) as exc_info:
        ak.select("y ~ .", frame.assign(y=y), criterion="ebic", top=5)
    ranking = exc_info.value.ranking
    assert (len(ranking), ranking.exact) == (5, False)
    np.testing.assert_allclose(ranking.table["ebic"], compute_reference_ebic(ranking.table, 14))
