import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from cases import make_correlated_table, make_table

import akaike as ak
from akaike.univariate.catalogue import FAMILIES


def test_all_models_use_same_rows_and_input_is_not_modified():
    data = make_table()
    data.loc[[3, 9], "b"] = np.nan
    original = data.copy()
    ranking = ak.compare(["y ~ a", "y ~ b"], data)
    assert ranking.n == 78
    assert ranking["y ~ a"].loglik == pytest.approx(smf.ols("y ~ a", data.dropna()).fit().llf)
    assert "b (2)" in ranking.notes[0]
    pd.testing.assert_frame_equal(data, original)


def test_unsupported_model_ranks_last_with_note():
    ranking = ak.compare(["log(y) ~ a", ak.Model("y ~ a", family="gamma"), "y ~ b"], make_table())
    assert ranking.table["flag"].tolist() == ["", "unsupported", "unsupported"]
    assert ranking.table["weight"].tolist() == [1, 0, 0]
    assert sum("unsupported" in note for note in ranking.notes) == 2


def test_same_formula_in_two_families_has_distinct_names():
    candidates = [ak.Model("y ~ a", family=family) for family in ("poisson", "negbin")]
    names = ak.compare(candidates, make_table(0, 80, "negbin")).table["model"]
    assert names.tolist() == ["negbin: y ~ a", "poisson: y ~ a"]


def test_discrete_and_continuous_models_are_compared_only_by_loss():
    candidates, data = [ak.Model("y ~ a", family="poisson"), "y ~ a"], make_table(0, 80, "poisson")
    with pytest.raises(ak.InputError, match="probability"):
        ak.compare(candidates, data)
    assert ak.compare(candidates, data, criterion="loo_mse").table["loo_mse"].notna().all()


@pytest.mark.parametrize(
    ("candidates", "message"),
    [(["y ~ a", "w ~ a"], "y and w"), ([], "no candidates"), ([3], "cannot be")],
)
def test_invalid_candidates_are_rejected(candidates, message):
    with pytest.raises(ak.InputError, match=message):
        ak.compare(candidates, make_table())


def test_comparison_without_rankable_model_raises():
    with pytest.raises(ak.InputError, match="too few"):
        ak.compare(["y ~ a + b"], make_table(n=4))


@pytest.mark.parametrize(
    ("candidates", "n", "expected_text"),
    [
        (["y ~ a + b + g", "y ~ a + b + g + c"], 400, "plus c, which does not improve AICc"),
        (["y ~ a + b", "y ~ c"], 400, "The data tell"),
        (["y ~ c", "y ~ w"], 80, "do not tell"),
        (["y ~ a", "y ~ I(2 * a)"], 80, "score the same"),
        (["y ~ a"], 80, "no runner-up"),
    ],
)
def test_verdict_describes_top_models(candidates, n, expected_text):
    assert expected_text in ak.compare(candidates, make_table(1, n)).verdict[0]


@pytest.mark.parametrize("n", [300, 60_000])
def test_verdict_reports_misspecification(n):
    data = make_table(0, n)
    assert "no sign" in ak.compare(["y ~ a + b + g"], data).verdict[1]
    skewed = data.assign(y=np.random.default_rng(0).exponential(size=n))
    assert "premise that the model is right fails" in ak.compare(["y ~ a"], skewed).verdict[1]
    for criterion in ("aic", "tic", "loo"):
        sentence = ak.compare(["y ~ a"], skewed, criterion=criterion).verdict[1]
        assert ("safer criterion" in sentence) == (criterion == "aic")


def test_verdict_does_not_report_lead_as_tie():
    rng = np.random.default_rng(0)
    losses = np.append(rng.exponential(size=200), 60.0)
    nested = ak.distributions(losses, ["exponential", "weibull"])
    non_nested = ak.distributions(losses, ["exponential", "lognormal"])
    for ranking in (nested, non_nested):
        assert 4 < ranking.table["delta"][1] < 2 * ranking.table["delta_se"][1]
    assert "likelihood-ratio test rejects" in nested.verdict[0]
    assert non_nested.verdict[0].startswith("The best model leads by")


@pytest.mark.slow(cases=0)
def test_distribution_nesting_matches_special_cases():
    special_cases = {
        "gamma": "exponential",
        "weibull": "exponential",
        "generalized_pareto": "exponential",
        "t": "normal cauchy",
        "gev": "gumbel",
        "negbin": "poisson geometric",
        "zero_inflated_poisson": "poisson",
        "zero_inflated_negbin": "poisson geometric negbin zero_inflated_poisson",
    }
    ranking_result = ak.distributions(np.arange(30) % 7, list(FAMILIES), criterion="cv_mse")._result
    fits = [ranking_result.get_fit(row) for row in range(len(FAMILIES))]
    for outer_fit in fits:
        nested_names = {
            fit.name for fit in fits if fit is not outer_fit and fit.is_nested_in(outer_fit)
        }
        assert nested_names == set(special_cases.get(outer_fit.name, "").split())


def test_nesting_is_detected_across_formula_aliases():
    data = make_table(1, 80, "poisson")
    small, large, non_nested = (
        ak.fit(formula, data, family=family)._scorer.fit
        for formula, family in [
            ("y ~ g + poly(a, 1)", "poisson"),
            ("y ~ poly(a, 2) + C(g)", "negbin"),
            ("y ~ g + poly(a, 2) + offset(w)", "poisson"),
        ]
    )
    assert small.is_nested_in(large)
    assert not large.is_nested_in(small)
    assert not small.is_nested_in(non_nested)


def test_verdict_reports_large_optimism_discrepancy():
    data = make_correlated_table(0, 100, 60)
    sentence = ak.compare(["y ~ ."], data).verdict[1]
    assert "no sign" not in sentence
    assert "far apart" in sentence


def test_slicing_ranking_raises_and_suggests_table():
    with pytest.raises(ak.InputError, match="Slice its table"):
        ak.compare(["y ~ a", "y ~ b"], make_table())[:1]


def test_error_messages_suggest_valid_comparisons():
    data = {"x": np.arange(40.0), "y": np.arange(40) % 5}
    with pytest.raises(ak.InputError, match=r"takes no Fit.*ak\.Model\('y ~ x'"):
        ak.compare([ak.fit("y ~ x", data), "y ~ 1"], data)
    with pytest.raises(ak.InputError, match=r"compare\(\['y ~ x \+ zero.*ranking from select"):
        ak.fit("y ~ x + zero(x) + hurdle(x)", data, family="poisson")
