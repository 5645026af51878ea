import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from cases import make_correlated_table, make_table
from scipy import stats

import akaike as ak
from akaike.search.problem import SubsetProblem
from akaike.selection import weighted_sums
from akaike.selection.null_importance import integrate_null_importance

MODEL_CASES = [
    ("y", {}),
    ("log(y + 9)", {"weights": "w"}),
    ("y", {"family": "binomial"}),
    ("y", {"family": "poisson", "chat": 2.0}),
    ("y", {"family": "negbin"}),
    ("y", {"family": "gamma"}),
]


def compute_reference_average(weights, estimates, errors, t_factors):
    mean = weights @ estimates
    squared_deviations = (estimates - mean) ** 2
    half_width = stats.norm.ppf(0.975) * np.sqrt(
        weights @ (squared_deviations + (errors * t_factors[:, None]) ** 2)
    )
    return np.c_[
        mean,
        np.sqrt(weights @ (squared_deviations + errors**2)),
        mean - half_width,
        mean + half_width,
    ]


@pytest.mark.parametrize(("response", "options"), MODEL_CASES)
def test_averages_cover_all_models_and_match_definition(response, options):
    data = make_table(0, 90, options.get("family", "gaussian"))
    formula = f"{response} ~ a * c + g + offset(log(w) / 9)"
    full_ranking, truncated_ranking = (
        ak.select(formula, data, top=top, **options) for top in (None, 2)
    )
    weights, fits = full_ranking.table["weight"].to_numpy(), list(full_ranking)
    estimates_dispersion = options.get("family", "gaussian") in ("gaussian", "gamma")
    df = np.array([91 - fit.k if estimates_dispersion else np.inf for fit in fits])
    t_factors = stats.t.ppf(0.975, df) / stats.norm.ppf(0.975)
    actual = truncated_ranking.average(interval="unconditional")
    coef, se = (
        pd.DataFrame([getattr(model_fit, attribute) for model_fit in fits])[actual.index]
        for attribute in ("coef", "se")
    )
    expected = compute_reference_average(
        weights, coef.fillna(0).to_numpy(), se.fillna(0).to_numpy(), t_factors
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)

    has_term = coef["c"].notna().to_numpy()
    term_arguments = (
        coef[["c"]].to_numpy()[has_term],
        se[["c"]].to_numpy()[has_term],
        t_factors[has_term],
    )
    expected_conditional = compute_reference_average(
        weights[has_term] / weights[has_term].sum(), *term_arguments
    )
    actual_conditional = truncated_ranking.average("conditional", interval="unconditional")
    np.testing.assert_allclose(actual_conditional.loc[["c"]], expected_conditional, rtol=1e-6)
    assert truncated_ranking.importance().loc["c", ["weight", "models"]].tolist() == pytest.approx(
        [weights[has_term].sum(), 6]
    )

    predictions = np.array([fit.predict(data[:4]).to_numpy() for fit in fits])
    expected = compute_reference_average(
        weights, predictions[:, :, 0], predictions[:, :, 1], t_factors
    )
    np.testing.assert_allclose(
        truncated_ranking.predict(data[:4])[["mean", "se"]], expected[:, :2], rtol=1e-6
    )


def test_compare_and_select_give_same_averages():
    data = make_table()
    selected = ak.select("y ~ g + C(fold) + a", data)
    compared = ak.compare(list(selected.table["model"]), data)
    pd.testing.assert_frame_equal(selected.average(), compared.average(), check_like=True)
    pd.testing.assert_frame_equal(selected.predict(data), compared.predict(data))
    pd.testing.assert_frame_equal(selected.importance(), compared.importance())


def test_within_restricts_averaged_models_but_top_does_not():
    data = make_correlated_table(0, 100, 8)
    within_ranking, truncated_ranking = (
        ak.select("y ~ .", data, within=3, top=top) for top in (None, 2)
    )
    expected = within_ranking.table["weight"][
        ["x1" in terms for terms in within_ranking.table["terms"]]
    ].sum()
    assert truncated_ranking.importance().loc["x1", "weight"] == pytest.approx(expected)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_unidentified_coefficients_have_no_average(family):
    data = make_table(0, 80, family).eval("total = a + b")
    ranking = ak.select("y ~ a + b + total + c", data, family=family)
    missing = ranking.average()["estimate"].isna()
    assert list(missing.index[missing]) == ["a", "b", "total"]
    assert "no full average of a, b and total" in ranking.notes[-1]
    assert ranking.predict(data)["mean"].notna().all()


def test_divergent_coefficient_has_no_average():
    data = make_table(0, 90, "binomial")
    data.loc[data["g"] == "r", "y"] = 1
    missing = ak.select("y ~ a + g", data, family="binomial").average()["estimate"].isna()
    assert list(missing.index[missing]) == ["g[T.r]"]


def test_predictions_preserve_index_and_response_range():
    ranking = ak.select("y ~ a + g", make_table(0, 30, "binomial"), family="binomial")
    new_data = pd.DataFrame({"a": [9.0, np.nan, -9.0], "g": ["p", "p", "q"]}, index=[7, 7, 2])
    predictions = ranking.predict(new_data)
    assert list(predictions.index) == [7, 7, 2]
    assert predictions["mean"].isna().tolist() == [False, True, False]
    assert 0 <= predictions["lower"].min() < predictions["upper"].max() <= 1
    with pytest.raises(ak.InputError, match="'new'"):
        ranking.predict(new_data.assign(g="new"))


def test_different_scales_and_losses_are_not_averaged():
    data = make_table(0, 50, "gamma")
    with pytest.raises(ak.InputError, match="different scales"):
        ak.compare(["y ~ a", "log(y) ~ a"], data).average()
    with pytest.raises(ak.InputError, match="is a loss"):
        ak.select("y ~ a", data, criterion="gcv").importance()


@pytest.mark.parametrize(("column_count", "penalty"), [(1, 2), (3, 6), (1, 13.8), (200, 400)])
def test_null_importance_matches_quadrature(column_count, penalty):
    from scipy.special import expit

    distribution = stats.chi2(column_count)
    expected = distribution.expect(
        lambda x: expit((x - penalty) / 2), ub=3 * penalty + 90, epsabs=0, points=[penalty]
    )
    assert integrate_null_importance(column_count, penalty) == pytest.approx(expected, rel=1e-6)


def test_sampled_averages_match_exact_sums(monkeypatch):
    data = make_correlated_table(0, 200, 18, rho=0.8)
    options = {"top": 5, "exclude": [("x0", "x1")]}
    exact = ak.select("y ~ .", data, **options)
    exact_importance, exact_average = exact.importance(), exact.average()
    monkeypatch.setattr(weighted_sums, "MAX_LISTED_MODELS", 0)
    monkeypatch.setattr(weighted_sums, "_MAX_ENUMERATION_SECONDS", 0)
    monkeypatch.setattr(weighted_sums, "_ENUMERATED_PER_SAMPLED", 0)
    sampled = ak.select("y ~ .", data, **options)
    for actual, expected, column in [
        (sampled.importance(), exact_importance, "weight"),
        (sampled.average(), exact_average, "estimate"),
    ]:
        assert ((actual[column] - expected[column]).abs() / (actual["mc_se"] + 1e-3)).max() < 4
        assert actual["mc_se"].max() < 0.03
    assert "mc_se" in sampled.notes[-1]


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "gamma"])
def test_single_model_average_matches_model_predictions(family):
    ranking = ak.compare(["y ~ a"], make_table(0, 60, family), family=family)
    new_data = {"a": [-6, 0, 2]}
    pd.testing.assert_frame_equal(ranking.predict(new_data), ranking.best.predict(new_data))


def test_coefficient_aliases_are_averaged_once():
    data = make_table()
    canonical = ak.compare(["y ~ a * b + g + poly(c, 1)", "y ~ a * b + g + poly(c, 2)"], data)
    with_aliases = ak.compare(["y ~ a * b + g + poly(c, 1)", "y ~ b * a + C(g) + poly(c, 2)"], data)
    assert len(with_aliases.average()) == 8
    assert sorted(with_aliases.average()["estimate"]) == pytest.approx(
        sorted(canonical.average()["estimate"])
    )
    with pytest.raises(ak.InputError, match="reference levels"):
        ak.compare(["y ~ g", "y ~ C(g, reference='q')"], data).average()


def test_mean_outside_valid_range_is_undefined():
    ranking = ak.select(
        "y ~ a", make_table(0, 200, "gamma", "identity"), family="gamma", link="identity"
    )
    for predictions in (ranking.predict({"a": [0, -99]}), ranking.best.predict({"a": [0, -99]})):
        assert predictions.isna().all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    "build_candidate", [str, lambda formula: smf.ols(formula, make_table()).fit()]
)
def test_aliases_and_codings_in_native_and_external_fits(build_candidate):
    def compute_average(*formulas):
        return ak.compare(
            [build_candidate(formula) for formula in formulas], make_table()
        ).average()

    canonical = compute_average("y ~ a * g", "y ~ c + a * g")
    reordered = compute_average("y ~ a * g", "y ~ c + C(g) * a")
    assert sorted(reordered["estimate"]) == pytest.approx(sorted(canonical["estimate"]))
    for other_formula in ("y ~ 0 + g + a", "y ~ g + a:g", "y ~ a + C(fold)"):
        with pytest.raises(ak.InputError, match="in different ways"):
            compute_average("y ~ g + a + fold", other_formula)


def test_search_with_inconsistent_factor_coding_is_not_averaged():
    with pytest.raises(ak.InputError, match=r"code C\(fold\) in different ways"):
        ak.select("y ~ 0 + g + C(fold)", make_table()).average()
    average = ak.select("y ~ 0 + g + C(fold)", make_table(), keep=["g"]).average()
    assert len(average) == 6


def test_column_name_with_colon_is_not_interaction():
    data = make_table().rename(columns={"a": "N:P", "b": "P:N"})
    assert len(ak.compare(["y ~ `N:P`", "y ~ `P:N`"], data).average()) == 3


def test_different_offsets_are_not_averaged():
    data = make_table(0, 80, "poisson")
    external_fit = smf.poisson("y ~ b", data, exposure=data["w"]).fit(disp=0)
    for candidate in ("y ~ a + offset(log(w))", external_fit):
        with pytest.raises(ak.InputError, match="offset"):
            ak.compare(["y ~ a + log(w)", candidate], data, family="poisson").average()
    same_offset_ranking = ak.compare(
        ["y ~ a + offset(log(w))", external_fit], data, family="poisson"
    )
    assert same_offset_ranking.average()["estimate"].notna().all()


def build_failing_fitter(should_fail):
    def fitter(formula, data):
        if should_fail(set(formula.split("~")[1].split())):
            raise ValueError("no luck")
        return smf.ols(formula, data).fit()

    return fitter


@pytest.mark.parametrize("top", [1, None])
def test_failed_fit_is_not_evidence_against_its_terms(top):
    data = make_table(0, 300)
    ranking = ak.select(
        "y ~ a + b + c", data, top=top, fitter=build_failing_fitter(lambda terms: "a" in terms)
    )
    assert not ranking.exact
    assert "4 fits failed" in ranking.notes[-1]
    assert "some fits failed" in repr(ranking)
    assert ranking.importance()["weight"].isna().all()
    assert ranking.average().isna().all(axis=None)
    assert ranking.predict(data[:2]).isna().all(axis=None)


def test_failed_fit_excluded_by_bound_has_no_effect():
    data = make_table(0, 300)
    fitter = build_failing_fitter(
        lambda terms: "a" not in terms and "b" not in terms and "c" in terms
    )
    ranking, expected = (
        ak.select("y ~ a + b + c", data, top=2, fitter=fit_function)
        for fit_function in (fitter, None)
    )
    assert ranking.exact
    pd.testing.assert_frame_equal(ranking.average(), expected.average(), atol=1e-6)


@pytest.mark.parametrize(("family", "n"), [("binomial", 24), ("binomial", 90), ("poisson", 60)])
def test_batched_separated_models_match_individual_fits(family, n, monkeypatch):
    data = make_table(2, n, family).eval("total = a + b")
    data.loc[data["g"] == "r", "y"] = 0
    ranking_result = ak.select("y ~ a * g + b + c + total + w", data, family=family)._result
    problem, models = ranking_result.candidate_set.problem, ranking_result.scored.models
    names = problem.get_coefficient_names()
    expected = SubsetProblem.get_estimator(problem).compute_coefficients(models, names)
    refits, fit = [], problem.fit
    monkeypatch.setattr(problem, "fit", lambda terms: refits.append(terms) or fit(terms))
    actual = problem.get_estimator().compute_coefficients(models, names)
    np.testing.assert_allclose(actual.estimate, expected.estimate, rtol=1e-4, atol=1e-6)
    finite = np.isfinite(expected.estimate)
    np.testing.assert_allclose(actual.se[finite], expected.se[finite], rtol=1e-3)
    assert len(refits) < len(models) / 5


def test_terms_excluded_by_bound_are_skipped_without_sampling(monkeypatch):
    data = make_correlated_table(0, 400, 6).assign(name=np.arange(400) % 150)
    formula = "y ~ x0 + x1 + x2 + x3 + x4 + x5 + C(name)"
    expected = ak.select(formula, data, top=None).average()
    monkeypatch.setattr(weighted_sums, "_MAX_ENUMERATION_SECONDS", 0)
    monkeypatch.setattr(weighted_sums, "compute_sampling_cost", lambda space: 32)
    pd.testing.assert_frame_equal(ak.select(formula, data, top=2).average(), expected)


def test_supersets_of_separating_set_are_not_fitted():
    data = make_correlated_table(1, 40, 7).eval("y = x0 + x1 > 0").assign(g=np.arange(40) % 12)
    full_ranking, truncated_ranking = (
        ak.select("y ~ . - g + C(g)", data, family="binomial", criterion="bic", top=top)
        for top in (None, 2)
    )
    pd.testing.assert_frame_equal(
        truncated_ranking.importance(), full_ranking.importance(), check_like=True
    )
    pd.testing.assert_frame_equal(truncated_ranking.average(), full_ranking.average(), atol=1e-8)
    ranking_result = full_ranking._result
    skipped = truncated_ranking._result.candidate_set.problem.separating_sets.is_separated(
        ranking_result.scored.models
    )
    assert skipped.tolist() == (ranking_result.scored.loglik > -1e-6).tolist()


def test_spurious_near_perfect_fit_does_not_exclude_other_models():
    """One of the 42 models fits the 5 rows almost exactly, with 1 residual degree of freedom."""
    rng = np.random.default_rng(14)
    frame = pd.DataFrame(rng.normal(size=(5, 6)), columns=list("abcdef"))
    frame["y"] = frame.a + rng.normal(size=5)
    average, true_coef = ak.select("y ~ .", frame, criterion="aic").average(), [0, 1, 0, 0, 0, 0, 0]
    assert (
        (average.lower < true_coef)
        & (true_coef < average.upper)
        & (average.upper - average.lower > 3)
    ).all()


def test_importance_when_model_count_exceeds_float_range(monkeypatch):
    # Substitute the listed models for the chains, which take a minute with this many terms.
    monkeypatch.setattr(weighted_sums, "sample_models", lambda _, __, *listed: [listed] * 2)
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(30, 1030))).add_prefix("x")
    data["y"] = 30 * data["x0"] + rng.normal(size=30)
    ranking = ak.select("y ~ .", data, criterion="ebic", time_limit=0.1, top=5)
    table = ranking.importance()
    term_counts = ranking.table["terms"].map(len)
    assert table["weight"].sum() == pytest.approx(term_counts @ ranking.table["weight"])
    assert table.loc["x0", "models"] == 2**1029
    assert ranking.simulate(reps=1, criteria=["bic"])["bic"].sum() == 1


def test_saturated_full_model_excludes_no_term(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(15, 20))).add_prefix("x")
    data["y"] = 3 * data["x0"] + rng.normal(size=15)
    expected = ak.select("y ~ .", data, max_terms=2, top=None).importance()
    monkeypatch.setattr(weighted_sums, "MAX_LISTED_MODELS", 0)
    monkeypatch.setattr(weighted_sums, "_MAX_ENUMERATION_SECONDS", 0)
    monkeypatch.setattr(weighted_sums, "compute_sampling_cost", lambda space: 150)
    actual = ak.select("y ~ .", data, max_terms=2, top=5).importance()
    assert expected.loc["x0", "weight"] > 0.99
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize("interval", ["valid", "unconditional"])
@pytest.mark.parametrize("n", [60, 3000])
def test_coefficient_only_in_low_weight_separated_models_has_no_standard_error(n, interval):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, n))
    y = 1 * (rng.logistic(size=n) < 3 * x)
    data = {"y": y, "x": x, "z": z, "g": 1.0 * (np.arange(n) == y.argmax())}
    selected = ak.select("y ~ x + z + g", data, max_terms=1)
    for ranking in selected, ak.compare(["y ~ x", "y ~ z", "y ~ g"], data):
        average = ranking.average(interval=interval)
        assert average.loc["g", "estimate"] == 0
        assert average.loc["g", ["se", "lower", "upper"]].isna().all()
        assert average.drop("g").notna().all(axis=None)
        assert "The average of g has no standard error" in " ".join(ranking.notes)
