"""Tests of the lower bounds and initial incumbents of the tree search."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from cases import make_correlated_table
from scipy.special import expit

import akaike as ak
from akaike.runtime.jit import kernel
from akaike.search import planning, tree
from akaike.search.kernels import dual
from akaike.search.kernels.bound import GAINS, REWARDS, SCRATCH_ROWS, compute_gain_bound


@kernel
def call_gain_bound(overlap, costs, scratch):
    return compute_gain_bound(overlap, costs, len(costs), 1e3, scratch)


@pytest.mark.parametrize("reward", [-1.0, 0.0, 0.5, 2.0, 20.0])
def test_gain_bound_is_below_cost_of_every_subset(reward):
    rng, m = np.random.default_rng(0), 7
    for row_count in (8, 10, 15, 50) * 5:
        x = rng.normal(size=(row_count, m))
        inverse = np.linalg.inv(x.T @ x)
        coef = inverse @ x.T @ rng.normal(size=row_count) * (rng.random(m) < 0.9)
        multipliers, scratch = coef / np.diag(inverse), np.zeros((SCRATCH_ROWS, 8))
        scratch[REWARDS] = reward
        _, slack = call_gain_bound(
            np.pad(inverse * np.outer(multipliers, multipliers), (0, 1)),
            multipliers * coef,
            scratch,
        )
        for dropped in np.array(list(product([False, True], repeat=m))):
            cost = coef[dropped] @ np.linalg.solve(inverse[dropped][:, dropped], coef[dropped])
            lower_bound = (scratch[GAINS, :m] + reward) @ dropped - (slack - 1e3)
            assert cost >= lower_bound - 1e-9


@pytest.mark.parametrize("options", [{}, {"keep": ["x1"], "exclude": [("x2", "x3")], "within": 1}])
def test_initial_incumbents_do_not_change_table(monkeypatch, options):
    data, options = make_correlated_table(3, 400, 50), {"top": 20} | options
    with_incumbents = ak.select("y ~ .", data, **options).table
    monkeypatch.setattr(planning, "_MIN_INCUMBENT_TERMS", (100, 100))
    pd.testing.assert_frame_equal(with_incumbents, ak.select("y ~ .", data, **options).table)


def test_sixty_term_search_visits_few_nodes(monkeypatch):
    traverse_tree, visit_counts = tree.traverse_tree, []

    def count_visits(*args):
        visit_counts.append((result := traverse_tree(*args))[2])
        return result

    monkeypatch.setattr(tree, "traverse_tree", count_visits)
    assert ak.select(
        "y ~ .", make_correlated_table(0, 1000, 60), criterion="aic", top=20, n_jobs=1
    ).exact
    assert sum(visit_counts) < 20_000


def simulate_count_data(seed, family, n, p):
    rng = np.random.default_rng(seed)
    x = rng.standard_t([30, 4][seed % 2], (n, p)) + rng.normal(size=(n, 1)) * (seed % 3) / 2
    data = pd.DataFrame(x / 2).add_prefix("x").assign(f=rng.choice(list("abcd"), n))
    eta = x[:, :6] @ rng.normal(0, 0.15, 6) + rng.normal()
    trials = rng.integers(1, 2 + 3 * (seed % 2), n)
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(trials, expit(eta))
    return data.assign(y=y, n=trials)


@pytest.mark.slow(cases=5)
@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("seed", range(6))
def test_dual_bound_is_below_every_submodel(monkeypatch, family, seed):
    data = simulate_count_data(seed, family, [80, 400][seed < 4], 9)
    traverse_tree = tree.traverse_tree
    root_bounds = []

    def visit_root_only(
        nodes, config, scratch, overlap, solver, memory, depth, max_cutoff, heap, _, *outputs
    ):
        if not root_bounds:
            traverse_tree(
                nodes, config, scratch, overlap, solver, memory, depth, 1e5, heap, 1, *outputs
            )
            # With this cutoff, no sweep terminates early.
            cutoff = nodes.values[-1, 0] + 2 * nodes.counts[-1, 3]
            slack = dual.compute_dual_bound(scratch.dual[1], cutoff)[1]
            root_bounds.append((scratch.vectors[GAINS, :10].copy(), cutoff - slack))
            raise RuntimeError("enough")

    run_search = partial(ak.select, "y ~ . - n", data, family=family, criterion="aic", n_jobs=1)
    run_search = partial(run_search, trials="n") if family == "binomial" else run_search
    ranking, terms = run_search(top=None), data.columns[:10]
    monkeypatch.setattr(tree, "_MIN_DUAL_TERMS", 0)
    assert run_search(top=5).table["aic"].tolist() == pytest.approx(
        ranking.table["aic"][:5].tolist()
    )
    monkeypatch.setattr(tree, "traverse_tree", visit_root_only)
    with pytest.raises(RuntimeError, match="enough"):
        run_search(top=5)
    ((gains, constant),) = root_bounds
    dropped = np.array([~terms.isin(name.split()) for name in ranking.table["model"]])
    bound_gaps = ranking.table["aic"] - (constant + dropped @ gains)
    assert -1e-6 < bound_gaps.min() < (1 if seed < 4 else 5)


def test_forty_term_logistic_search_needs_few_fits(monkeypatch):
    traverse_tree, results = tree.traverse_tree, []
    monkeypatch.setattr(
        tree,
        "traverse_tree",
        lambda *args: results.append(step_result := traverse_tree(*args)) or step_result,
    )
    data = simulate_count_data(0, "binomial", 1000, 39).drop(columns="n")
    assert ak.select("y ~ .", data, family="binomial", criterion="aic", top=5, n_jobs=1).exact
    assert sum(result[2] for result in results) < 20_000
