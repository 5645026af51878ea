"""A new criterion is one class and one registration."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import akaike as ak
from akaike.cli.main import main
from akaike.criteria.catalogue import PenalisedCriterion
from akaike.criteria.criterion import CRITERIA, Criterion, register_criterion

COLUMNS = list("abcde")


class ConsistentAIC(PenalisedCriterion):
    """Bozdogan's CAIC, which every compiled search supports as a function of k and n."""

    def penalise(self, k, n):
        return k * (np.log(n) + 1)


class TrimmedAIC(Criterion):
    """AIC without the worst row, which needs the entire fit and has no bound."""

    def evaluate(self, scorer):
        return -2 * np.sort(scorer.fit.log_density())[1:].sum() + 2 * scorer.fit.k


@pytest.fixture(autouse=True)
def register_criteria():
    register_criterion(ConsistentAIC("caic", "the consistent Akaike criterion"))
    register_criterion(TrimmedAIC("taic", "a trimmed Akaike criterion"))
    yield
    del CRITERIA["caic"], CRITERIA["taic"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(50, len(COLUMNS)))
    counts = rng.poisson(np.exp(1 + x @ [0.4, 0.2, 0.1, 0, 0]))
    return pd.DataFrame(x, columns=COLUMNS).assign(y=counts)


def compute_expected(fit, name):
    if name == "caic":
        return fit.score("bic") + fit.k
    return fit.score("aic") - fit.pointwise("aic").max()


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("name", ["caic", "taic"])
def test_search_matches_enumeration(data, family, name):
    subsets = [terms for size in range(6) for terms in combinations(COLUMNS, size)]
    fits = [ak.fit(f"y ~ {' + '.join(terms) or 1}", data, family=family) for terms in subsets]
    expected = sorted(compute_expected(fit, name) for fit in fits)[:5]
    ranking = ak.select("y ~ .", data, family=family, criterion=name, top=5)
    assert ranking.exact and ranking.criterion == name
    assert ranking.table[name].to_numpy() == pytest.approx(expected)
    assert ranking.average()["estimate"].notna().all()
    assert f"ranked by {name.upper()}" in str(ranking)


def test_criterion_is_available_in_compare_and_score(data):
    table = ak.compare(["y ~ a", "y ~ a + b"], data, also=["caic", "taic"]).table
    fit = ak.fit(table["model"][0], data)
    for name in ("caic", "taic"):
        assert table[name][0] == fit.score(name) == pytest.approx(compute_expected(fit, name))


def test_criterion_is_available_on_the_command_line(data, tmp_path, capsys):
    data.to_csv(path := tmp_path / "data.csv", index=False)
    assert main(["select", str(path), "y ~ .", "--criterion", "caic"]) == 0
    assert "ranked by CAIC" in capsys.readouterr().out
