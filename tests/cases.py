"""Seeded test data and brute-force reference implementations."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import akaike as ak
from akaike.families.catalogue import FAMILIES, build_family
from akaike.families.links import LINKS
from akaike.search import planning


def simulate_response(rng, family, eta, link=None):
    """Draw a response whose mean depends on `eta`, which should be of order 1."""
    link = link or FAMILIES[family].links[0]
    if family == "binomial":
        needs_bounded_mean = link in ("log", "identity")
        mu = 0.4 + 0.1 * np.tanh(eta) if needs_bounded_mean else LINKS[link].mean(eta)
        return (rng.random(len(eta)) < mu).astype(float)
    if (family, link) == ("gaussian", "identity"):
        return eta + rng.normal(size=len(eta))
    mu = np.exp(1 + eta) if link == "log" else 8 + 3 * np.tanh(eta)
    dispersion = {"negbin": 3.0, "gamma": 0.2, "inverse_gaussian": 0.03}.get(family, 0.25)
    distribution = build_family(family, "identity")
    return distribution.draw_response(rng, np.ones(len(mu)), mu, np.log(dispersion)).astype(float)


def make_table(seed=0, n=80, family="gaussian", link=None):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    data["g"] = rng.permutation(np.resize(["p", "q", "r"], n))
    data["w"] = rng.uniform(0.5, 2, n)
    data["f"] = rng.integers(1, 4, n)
    data["fold"] = np.arange(n) % 4
    eta = 0.5 * data["a"] - 0.3 * data["b"] + 0.4 * (data["g"] == "q")
    return data.assign(y=simulate_response(rng, family, eta.to_numpy(), link))


def make_correlated_table(seed, n, p, rho=0.5, family="gaussian", df=None):
    rng = np.random.default_rng(seed)
    cholesky_factor = np.linalg.cholesky(rho ** np.abs(np.subtract.outer(range(p), range(p))))
    x = (rng.normal(size=(n, p)) if df is None else rng.standard_t(df, (n, p))) @ cholesky_factor.T
    coef = rng.normal(size=p) * (rng.random(p) < 0.5) * 3 / np.sqrt(n)
    data = pd.DataFrame(x, columns=[f"x{i}" for i in range(p)])
    return data.assign(y=simulate_response(rng, family, np.clip(x @ coef, -4, 4)))


def iter_valid_models(terms, prerequisites=None, keep=(), exclude=(), min_terms=0, max_terms=None):
    prerequisites = prerequisites or {}
    for term_count in range(min_terms, len(terms) + 1 if max_terms is None else max_terms + 1):
        for model in combinations(terms, term_count):
            has_prerequisites = all(
                set(prerequisites.get(term, ())) <= set(model) for term in model
            )
            is_excluded = any(set(pair) <= set(model) for pair in exclude)
            if has_prerequisites and set(keep) <= set(model) and not is_excluded:
                yield model


def compare_submodels(models, data, base_formula="y ~ 1", **options):
    """Return the ranking table of `models`, each fitted separately from its formula."""
    formulas = [" + ".join([base_formula, *model]) for model in models]
    return ak.compare(formulas, data, **options).table


def select_with_method(method, *args, **options):
    """Call `ak.select` with the search `method` forced to "tree" or "list".

    By default, small model spaces are enumerated.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            planning, "_get_max_enumeration_size", lambda *_: {"tree": 0, "list": np.inf}[method]
        )
        patch.setattr(planning, "_SECONDS_PER_SUBSPACE", 0.0)
        return ak.select(*args, **options)
