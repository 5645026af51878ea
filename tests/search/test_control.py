"""Tests of model counts, search constraints, time limits and Ctrl-C."""

import _thread
import threading

import numpy as np
import pytest
from cases import make_correlated_table, make_table

import akaike as ak
from akaike.search import jobs


def test_pairwise_interaction_models_are_counted_without_enumeration():
    from math import comb

    data = make_correlated_table(0, 300, 16)
    formula = "y ~ (" + " + ".join(data.columns[:-1]) + ")^2"
    ranking = ak.select(formula, data, top=1, time_limit=0)
    assert ranking.n_models == sum(comb(16, j) * 2 ** comb(j, 2) for j in range(17))


def test_time_limit_returns_partial_ranking():
    data = make_correlated_table(0, 400, 200, rho=0.9)
    ranking = ak.select("y ~ .", data, top=5, time_limit=0.3)
    assert not ranking.exact
    assert "not proven" in ranking.notes[0]
    assert ranking.table["aicc"][0] == pytest.approx(ak.fit(ranking.best.model, data).score("aicc"))
    assert ranking.table["aicc"][0] <= ak.fit("y ~ 1", data).score("aicc") + 1e-9
    assert ranking.table["terms"].is_unique


def test_keyboard_interrupt_has_partial_ranking(monkeypatch):
    run_step, steps = jobs.TreeSearchJob.run_step, []

    def interrupt_sixth_step(job, context):
        steps.append(job)
        if len(steps) == 6:
            threading.Timer(0, _thread.interrupt_main).start()
        return run_step(job, context)

    monkeypatch.setattr(jobs.TreeSearchJob, "run_step", interrupt_sixth_step)
    with pytest.raises(KeyboardInterrupt) as exc_info:
        ak.select("y ~ .", make_correlated_table(0, 400, 150, rho=0.9), top=5)
    assert not exc_info.value.ranking.exact
    assert len(exc_info.value.ranking.table) == 5


@pytest.mark.parametrize(
    ("p", "options", "message"),
    [
        (151, {}, "max_terms or time_limit"),
        (25, {"top": None}, "16,777,216"),
        (3, {"top": 0}, "top must be"),
        (3, {"keep": ["y"]}, "not a term"),
        (3, {"keep": ["x0", "x1"], "exclude": [("x0", "x1")]}, "No model meets"),
        (3, {"exclude": [("x0",)]}, "pairs"),
        (3, {"min_terms": 4}, "No model meets"),
        (3, {"within": -1}, "within"),
        (3, {"criterion": "aicd"}, "Did you mean"),
        (3, {"criterion": "loo_loss"}, "need loss"),
        (3, {"criterion": "qaic"}, "for counts"),
    ],
)
def test_invalid_options_are_rejected(p, options, message):
    with pytest.raises(ak.InputError, match=message):
        ak.select("y ~ .", make_correlated_table(0, 30, p), **options)


def test_keep_includes_lower_order_terms():
    ranking = ak.select("y ~ a * b + c", make_table(), keep=["b : a"])
    assert set(ranking.table["terms"]) == {("a", "b", "a:b"), ("a", "b", "c", "a:b")}


def test_fitter_failure_is_flagged_and_search_continues():
    import statsmodels.formula.api as smf

    def fitter(formula, data):
        if "c" in formula:
            raise ValueError("no luck")
        return smf.ols(formula, data).fit()

    data = make_table()
    ranking = ak.select("y ~ a + c + g", data, fitter=fitter)
    expected = ak.select("y ~ a + g", data).table
    assert ranking.table["aicc"][:4].tolist() == pytest.approx(expected["aicc"].tolist())
    assert ranking.table["flag"][4:].tolist() == ["not_converged"] * 4
    assert any("no luck" in note for note in ranking.notes)
    assert not ranking.exact


def test_time_limited_search_is_no_worse_than_forward_selection():
    data = make_correlated_table(0, 200, 100, rho=0).assign(
        y=np.random.default_rng(1).normal(size=200)
    )
    selected_terms, best_bic = [], np.inf
    while True:
        formulas = [
            " + ".join(["y ~ 1", *selected_terms, x])
            for x in data.columns[:-1]
            if x not in selected_terms
        ]
        step_fit = ak.compare(formulas, data, criterion="bic").best
        if step_fit.score("bic") >= best_bic:
            break
        selected_terms, best_bic = list(step_fit.coef.index[1:]), step_fit.score("bic")
    # Compile the kernels first, so that compilation does not consume `time_limit`.
    for term_count in (3, 20):
        ak.select("y ~ .", make_correlated_table(0, 50, term_count), top=1)
    ranking = ak.select("y ~ .", data, criterion="bic", top=1, time_limit=3)
    assert ranking.table["bic"][0] <= best_bic + 1e-9
