"""Tests of the optimality gap, which bounds the models that a stopped search has not visited."""

import json
from itertools import count

import numpy as np
import pytest
from cases import make_correlated_table

import akaike as ak
from akaike.search import jobs, planning, run


@pytest.fixture
def run_limited_search(monkeypatch):
    """A search function with a mock clock and no stepwise initialisation.

    Each clock read advances the time by one second, and each tree step visits one node.
    """

    def run_search(data, time_limit, gap_seconds, **options):
        with monkeypatch.context() as patch:
            patch.setattr(run, "get_time", count().__next__)
            patch.setattr(run, "run_stepwise", lambda *_: None)
            patch.setattr(run, "_GAP_SECONDS", gap_seconds)
            patch.setattr(jobs, "_MAX_STEP_SECONDS", 0)
            patch.setattr(planning, "_get_max_enumeration_size", lambda *_: 0)
            return ak.select("y ~ .", data, top=5, time_limit=time_limit, n_jobs=1, **options)

    return run_search


@pytest.mark.parametrize(
    ("family", "criterion", "p"),
    [("gaussian", "aic", 20), ("gaussian", "loo_mse", 10), ("binomial", "bic", 14)],
)
def test_gap_bounds_score_of_best_model(run_limited_search, family, criterion, p):
    data = make_correlated_table(1, 300, p, 0.8, family)
    options = {"family": family, "criterion": criterion}
    finished = ak.select("y ~ .", data, top=1, **options)
    assert finished.gap == 0
    gaps = []
    for gap_seconds in (0, 400, 10**5):
        stopped = run_limited_search(data, 12, gap_seconds, **options)
        assert not stopped.exact
        assert stopped.table[criterion][0] - stopped.gap <= finished.table[criterion][0] + 1e-9
        gaps.append(stopped.gap)
    assert gaps[1] < np.inf
    assert gaps[2] == 0
    assert stopped.best.model == finished.best.model
    assert "No unseen model beats the first" in stopped.notes[0]


def test_gap_is_reported_in_notes_and_json(run_limited_search):
    stopped = run_limited_search(make_correlated_table(1, 300, 60, 0.8), 12, 150)
    assert 0 < stopped.gap < np.inf
    assert f"more than {stopped.gap:.4g} below" in stopped.notes[0]
    assert json.loads(stopped.to_json())["gap"] == stopped.gap


@pytest.mark.parametrize("criterion", ["aic", "ebic"])
def test_zero_time_limit_computes_gap_from_full_model(monkeypatch, criterion):
    monkeypatch.setattr(run, "_GAP_SECONDS", 0)
    data = make_correlated_table(0, 100, 30)
    stopped = ak.select("y ~ .", data, criterion=criterion, time_limit=0, top=1)
    lower_bound = stopped.table[criterion][0] - stopped.gap
    assert lower_bound == pytest.approx(-2 * ak.fit("y ~ .", data).loglik)


def test_criterion_without_lower_bound_has_infinite_gap():
    stopped = ak.select(
        "y ~ .", make_correlated_table(0, 60, 20), criterion="loo_mae", time_limit=0, top=1
    )
    assert stopped.gap == np.inf
    assert json.loads(stopped.to_json())["gap"] is None
