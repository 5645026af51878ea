"""Tests that compare the forward search with exhaustive enumeration."""

import numpy as np
import pandas as pd
import pytest
from cases import make_correlated_table

import akaike as ak
from akaike.search import jobs, planning
from akaike.search.linear import LinearProblem


def add_collinearity(data):
    return data.assign(x1=data.x0, x3=data.x2 + 1e-5 * data.x4, x7=data.x5 - data.x6)


def simulate_spectra(data):
    """Replace the predictors with smooth curves.

    A few columns then explain all but a millionth of any other column.
    """
    columns = data.columns.drop("y")
    basis = np.cos(np.outer(np.arange(12), np.linspace(0, 3, len(columns))))
    return data.assign(
        **dict(
            zip(columns, basis.T * 0.2 ** np.arange(12) @ data[columns[:12]].T.values, strict=True)
        )
    )


@pytest.mark.parametrize(
    ("transform", "options"),
    [
        (None, {}),
        (None, {"criterion": "loo_mse"}),
        (None, {"criterion": "ebic"}),
        (None, {"max_terms": 5, "keep": ["x3", "x9"], "exclude": [("x0", "x1"), ("x5", "x20")]}),
        (None, {"min_terms": 4, "max_terms": 4}),
        (add_collinearity, {}),
        (simulate_spectra, {"max_terms": 4}),
        (add_collinearity, {"max_terms": 4, "keep": ["x0"]}),
        (lambda data: data.assign(y=data.y + 300 * (data.x10 - data.x11)), {}),
        (lambda data: data.assign(x11=data.x10 + 0.01 * data.y), {}),
    ],
)
def test_forward_search_matches_enumeration(monkeypatch, transform, options):
    data, options = make_correlated_table(2, 30, 60, 0.7), {"max_terms": 3, "top": 25} | options
    data = transform(data) if transform else data
    run_step, steps = jobs.ForwardSearchJob.run_step, []
    monkeypatch.setattr(
        jobs.ForwardSearchJob, "run_step", lambda *args: steps.append(1) or run_step(*args)
    )
    ranking = ak.select("y ~ .", data, **options)
    assert steps
    assert ranking.exact
    monkeypatch.setattr(planning, "_is_forward_search_faster", lambda *_: False)
    pd.testing.assert_frame_equal(
        ranking.table, ak.select("y ~ .", data, **options).table, atol=1e-7
    )


def test_wide_search_scores_few_models(monkeypatch):
    score, batch_sizes = LinearProblem.score, []

    def record_batch_size(problem, models, criterion):
        batch_sizes.append(len(models))
        return score(problem, models, criterion)

    monkeypatch.setattr(LinearProblem, "score", record_batch_size)
    monkeypatch.setattr("akaike.search.run.run_stepwise", lambda *_: None)
    ranking = ak.select("y ~ .", make_correlated_table(0, 100, 300), max_terms=3, top=20)
    assert ranking.exact
    assert np.sum(batch_sizes) < ranking.n_models / 100


def test_nearly_collinear_models_are_pruned(monkeypatch):
    score, batch_sizes = LinearProblem.score, []
    monkeypatch.setattr(
        LinearProblem, "score", lambda *args: batch_sizes.append(len(args[1])) or score(*args)
    )
    monkeypatch.setattr("akaike.search.run.run_stepwise", lambda *_: None)
    ranking = ak.select(
        "y ~ .", simulate_spectra(make_correlated_table(0, 100, 40)), max_terms=5, top=5
    )
    assert np.sum(batch_sizes) < ranking.n_models / 10
