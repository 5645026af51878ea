from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.outliers_influence import variance_inflation_factor

import akaike as ak


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(80, 1)) * [5, -4, 1.5, 0, 1]
    frame = pd.DataFrame(9 + shared + rng.normal(size=(80, 5)), columns=list("abcde"))
    return frame.assign(y=rng.poisson(3, 80), g=np.where(frame["a"] > 9, "p", "q"))


@pytest.mark.parametrize("family", ["gaussian", ["poisson", "negbin"]])
@pytest.mark.parametrize("max_correlation", [0, 0.7, 0.9, 1])
def test_max_correlation_excludes_models_with_correlated_pairs(data, max_correlation, family):
    correlations = data[list("abcde")].corr().abs()
    all_term_sets = ak.select("y ~ a + b + c + d + e + g", data, family=family).table["terms"]
    expected = [
        terms
        for terms in all_term_sets
        if all(
            correlations.loc[pair] <= max_correlation
            for pair in combinations(set(terms) - {"g"}, 2)
        )
    ]
    ranking = ak.select(
        "y ~ a + b + c + d + e + g", data, family=family, max_correlation=max_correlation
    )
    assert sorted(ranking.table["terms"]) == sorted(expected)
    assert ranking.n_models == len(expected)


def test_max_correlation_ignores_prerequisite_terms(data):
    formula = "y ~ a * d + I(a^2) + I(a^3)"
    assert len(ak.select(formula, data, max_correlation=0.5)) == len(ak.select(formula, data))
    assert len(ak.select("y ~ poly(a, 2) + b", data, max_correlation=0.5)) == 4


@pytest.mark.parametrize(
    "options",
    [{"max_correlation": v} for v in (-0.1, 70, "high", np.nan)]
    + [{"max_correlation": 0.5, "keep": ["a", "b"]}],
)
def test_invalid_max_correlation_is_rejected(data, options):
    with pytest.raises(ak.InputError, match="max_correlation"):
        ak.select("y ~ a + b", data, **options)


def test_average_notes_variance_inflation(data):
    expected_vif = variance_inflation_factor(data[list("abd")].assign(one=1.0).to_numpy(), 0)
    for ranking in (ak.select("y ~ a + b + d", data), ak.compare(["y ~ a + d", "y ~ b"], data)):
        ranking.average()
        assert f"a ({expected_vif:.1f})" in ranking.notes[-1]
    low_vif_ranking = ak.select("y ~ a * d + I(a^2)", data)
    low_vif_ranking.average()
    assert not any("inflation" in note for note in low_vif_ranking.notes)
