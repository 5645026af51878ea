"""Criteria and Rubin's rules for imputed datasets, compared with direct computations."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import akaike as ak
from akaike.imputation.chains import ImputationProblem
from akaike.search import jobs

ROW_COUNT, IMPUTATION_COUNT = 120, 4
MODELS = [
    ("y ~ a + log(b) + f", None),
    ("z ~ a * b + f", None),
    ("c ~ a + b + zero(a)", "poisson"),
    ("c ~ a + b", ["poisson", "negbin"]),
    ("Surv(t, s) ~ a + f + strata(h)", None),
    ("Surv(t, s) ~ a + b", "weibull"),
    ("y ~ a + f + (1 | g)", None),
    ("z ~ a + b + (1 | g)", None),
    ("o ~ a + b", None),
]
parametrize_models = pytest.mark.parametrize(("formula", "family"), MODELS)


@pytest.fixture(scope="module")
def complete_data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.normal(size=ROW_COUNT), "b": rng.gamma(3, size=ROW_COUNT)})
    data = data.assign(
        f=rng.choice(list("xyz"), ROW_COUNT),
        g=np.arange(ROW_COUNT) // 8,
        h=np.arange(ROW_COUNT) % 3,
    )
    eta = data.a + 0.3 * np.log(data.b) + (data.f == "y") + rng.normal(size=ROW_COUNT // 8)[data.g]
    data["y"], data["z"] = rng.normal(eta), 1 * (rng.logistic(size=ROW_COUNT) < eta)
    data["c"], data["t"] = rng.poisson(np.exp(eta / 2)), rng.exponential(np.exp(-eta / 2))
    return data.assign(
        s=1 * (rng.random(ROW_COUNT) < 0.7), o=pd.qcut(data.y, 3, labels=list("lmh"))
    )


@pytest.fixture(scope="module")
def incomplete_data(complete_data):
    rng = np.random.default_rng(1)
    return complete_data.assign(
        **{name: complete_data[name].mask(rng.random(ROW_COUNT) < 0.2) for name in "abf"}
    )


@pytest.fixture(scope="module")
def imputed_datasets(incomplete_data):
    return ak.fit(
        "y ~ a + b + f", incomplete_data, missing="impute", imputations=IMPUTATION_COUNT
    ).completed


def apply_rubins_rules(estimates, standard_errors, df):
    """Return the pooled estimates, standard errors and degrees of freedom."""
    between_variance = (1 + 1 / IMPUTATION_COUNT) * np.var(estimates, axis=0, ddof=1)
    total_variance = np.mean(np.square(standard_errors), axis=0) + between_variance
    missing_fraction = between_variance / total_variance
    large_sample_df = (IMPUTATION_COUNT - 1) / missing_fraction**2
    observed_df = (df + 1) / (df + 3) * df * (1 - missing_fraction)
    return (
        np.mean(estimates, axis=0),
        np.sqrt(total_variance),
        large_sample_df * observed_df / (large_sample_df + observed_df),
    )


@pytest.mark.parametrize(("response", "family"), [("z", "Binomial"), ("c", "Poisson")])
def test_penalty_includes_between_imputation_score_covariance(imputed_datasets, response, family):
    def build_glm(data):
        x = sm.add_constant(data[["a", "b"]])
        return sm.GLM(data[response], x, getattr(sm.families, family)())

    stacked_fit = build_glm(pd.concat(imputed_datasets)).fit(tol=1e-13)
    scores = np.array(
        [build_glm(dataset).score(stacked_fit.params) for dataset in imputed_datasets]
    )
    information = -stacked_fit.model.hessian(stacked_fit.params) / IMPUTATION_COUNT
    k = 3 + (1 + 1 / IMPUTATION_COUNT) * np.trace(np.linalg.solve(information, np.cov(scores.T)))
    formula, family = f"{response} ~ a + b", family.lower()
    ranking = ak.select(formula, imputed_datasets, family=family, criterion="aicc")
    row = ranking.table.set_index("model").loc[formula]
    assert (row.k, row.loglik) == (3, pytest.approx(stacked_fit.llf / IMPUTATION_COUNT))
    assert row.aic == pytest.approx(-2 * row.loglik + 2 * k, rel=1e-8)
    assert row.bic == pytest.approx(-2 * row.loglik + np.log(ROW_COUNT) * k, rel=1e-8)
    assert row.aicc == pytest.approx(row.aic + 2 * k * (k + 1) / (ROW_COUNT - k - 1), rel=1e-8)


def test_linear_model_penalty_includes_variance_parameter(imputed_datasets):
    designs = [sm.add_constant(dataset[["a", "b"]]).to_numpy() for dataset in imputed_datasets]
    stacked_fit = sm.OLS(np.tile(imputed_datasets[0].y, IMPUTATION_COUNT), np.vstack(designs)).fit()
    variance = stacked_fit.ssr / (IMPUTATION_COUNT * ROW_COUNT)
    residuals = stacked_fit.resid.reshape(IMPUTATION_COUNT, ROW_COUNT)
    scores = np.array([e @ x for e, x in zip(residuals, designs, strict=True)]) / variance
    trace = np.trace(
        stacked_fit.normalized_cov_params * IMPUTATION_COUNT * variance @ np.cov(scores.T)
    )
    trace += np.var(np.sum(residuals**2, axis=1) / variance / 2, ddof=1) / (ROW_COUNT / 2)
    expected = -2 * stacked_fit.llf / IMPUTATION_COUNT + 2 * (
        4 + (1 + 1 / IMPUTATION_COUNT) * trace
    )
    assert ak.fit("y ~ a + b", imputed_datasets).score("aic") == pytest.approx(expected, rel=1e-10)


@parametrize_models
def test_identical_datasets_match_single_dataset(complete_data, formula, family):
    """Equality requires each copy to have separate groups and risk sets."""
    single, replicated = (
        ak.select(formula, data, family=family) for data in (complete_data, [complete_data] * 3)
    )
    assert replicated.n == ROW_COUNT
    for column in ("k", "loglik", "aic", "aicc", "bic"):
        np.testing.assert_allclose(replicated.table[column], single.table[column], rtol=1e-6)
    np.testing.assert_allclose(replicated.best.coef, single.best.coef, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(replicated.best.se, single.best.se, rtol=1e-3)
    for criterion in ("tic", "cv"):
        actual, expected = (ranking.best.score(criterion, cv=3) for ranking in (replicated, single))
        assert actual == pytest.approx(expected, rel=1e-4)


@parametrize_models
def test_ranking_rows_match_individual_fits(imputed_datasets, formula, family):
    ranking = ak.select(formula, imputed_datasets, family=family)
    for row in ranking.table.head(3).itertuples():
        fit = ak.fit(row.model, imputed_datasets, family=getattr(row, "family", family))
        assert fit.score("aicc") == pytest.approx(row.aicc, rel=1e-6)
        assert fit.score("aic") > 2 * (fit.k - fit.loglik) or not row.terms


@pytest.mark.slow(cases=2)
@parametrize_models
def test_every_model_supports_every_result_method(
    incomplete_data, complete_data, formula, family, tmp_path
):
    ranking = ak.select(formula, incomplete_data, family=family, missing="impute", imputations=3)
    assert ranking.n == ROW_COUNT and np.isfinite(ranking.average().loc["a"]).all()
    for validation_options in (
        {"cv": 2},
        {"bootstrap": 2},
        {"data": complete_data.assign(g=complete_data.g + 100)},
    ):
        assert np.isfinite(ranking.validate(**validation_options).table["honest"].iloc[-1])
    assert repr(pickle.loads(pickle.dumps(ranking))) == repr(ranking)
    assert ranking.best.check()["p"].notna().any()
    predict_options = {"time": 1.0} if "Surv" in formula else {}
    for result in (ranking, ranking.best):
        result.save(tmp_path / "model.json", exact_baseline=True, group_effects=True)
        actual = ak.load(tmp_path / "model.json").predict(complete_data[:3], **predict_options)
        expected = result.predict(complete_data[:3], **predict_options)
        np.testing.assert_allclose(
            actual, expected, rtol=1e-2 if predict_options else 1e-4, atol=1e-5
        )


@pytest.mark.slow(cases=2)
@pytest.mark.parametrize(
    ("response", "criterion"), [("y", "aicc"), ("y", "ebic"), ("y", "tic"), ("z", "bic")]
)
def test_pruned_search_matches_enumeration(response, criterion):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(80, 11 if criterion in ("aicc", "ebic") else 7))
    y = rng.normal(x[:, :3].sum(axis=1) / 2)
    data = pd.DataFrame(np.where(rng.random(x.shape) < 0.2, np.nan, x)).add_prefix("x")
    data[response] = y if response == "y" else 1 * (y > 0)
    options = {"criterion": criterion, "missing": "impute", "imputations": 3}
    pruned, enumerated = (
        ak.select(f"{response} ~ .", data, top=top, **options) for top in (5, None)
    )
    assert pruned.exact and list(pruned.table.model) == list(enumerated.table.model[:5])
    np.testing.assert_allclose(pruned.table[criterion], enumerated.table[criterion][:5], rtol=1e-9)


@pytest.mark.parametrize("formula", ["y ~ a + b + f", "z ~ a + b + f"])
def test_top_cross_validated_model_matches_enumeration(incomplete_data, monkeypatch, formula):
    monkeypatch.setattr(jobs, "STEP_SECONDS", 0.0)
    options = {"criterion": "cv", "cv": 3, "missing": "impute", "imputations": 3}
    top_table, full_table = (
        ak.select(formula, incomplete_data, top=top, **options).table for top in (1, None)
    )
    assert top_table["cv"].item() == pytest.approx(full_table["cv"].min())


def test_plots_do_not_repeat_imputation(incomplete_data, monkeypatch):
    ranking = ak.select("z ~ a + f", incomplete_data, missing="impute", imputations=3)
    monkeypatch.delattr(ImputationProblem, "impute")
    assert "residuals" in ranking.plot()


def test_imputed_models_are_stacked_by_cross_validation(incomplete_data):
    ranking = ak.select("y ~ a + f", incomplete_data, missing="impute", imputations=3)
    assert any("give the best cv." in note for note in ranking.stack().notes)


@pytest.mark.parametrize("criterion", ["cv", "cv_mse"])
@pytest.mark.parametrize("formula", ["y ~ a + f + offset(b)", "z ~ a + f"])
def test_batched_fold_scores_match_individual_fits(incomplete_data, formula, criterion):
    ranking = ak.select(
        formula, incomplete_data, criterion=criterion, cv=3, missing="impute", imputations=3
    )
    expected = [fit.score(criterion) for fit in ranking]
    np.testing.assert_allclose(ranking.table[criterion], expected, rtol=1e-6)


def test_coefficients_predictions_and_effects_follow_rubins_rules(imputed_datasets, complete_data):
    formula, new_rows = "y ~ a * b + f", complete_data.head(3)
    pooled = ak.fit(formula, imputed_datasets)
    fits = [ak.fit(formula, dataset) for dataset in imputed_datasets]
    estimate, se, df = apply_rubins_rules(
        [f.coef for f in fits], [f.se for f in fits], ROW_COUNT - 6
    )
    np.testing.assert_allclose([pooled.coef, pooled.se], [estimate, se])
    summary = pooled.summary()
    np.testing.assert_allclose(summary["lower"], estimate - stats.t.ppf(0.975, df) * se)
    np.testing.assert_allclose(np.diag(pooled.covariance), se**2)
    np.testing.assert_allclose(pooled.summary(exp=True)["df"], df)
    robust = apply_rubins_rules(
        [f.coef for f in fits], [f.summary(robust=True)["se"] for f in fits], ROW_COUNT - 6
    )
    np.testing.assert_allclose(pooled.summary(robust=True)["se"], robust[1])
    variance_increase = se**2 / np.mean([f.se**2 for f in fits], axis=0) - 1
    np.testing.assert_allclose(
        pooled.missing_information, (variance_increase + 2 / (df + 3)) / (variance_increase + 1)
    )
    for compute_table in (lambda fit: fit.effects("a", [-1, 2]), lambda fit: fit.predict(new_rows)):
        per_dataset, actual = [compute_table(fit) for fit in fits], compute_table(pooled)
        mean, se, df = apply_rubins_rules(
            [t["mean"] for t in per_dataset], [t["se"] for t in per_dataset], ROW_COUNT - 6
        )
        np.testing.assert_allclose(actual[["mean", "se"]].T, [mean, se])
    np.testing.assert_allclose(actual["upper"], mean + stats.t.ppf(0.975, df) * se)


@pytest.mark.parametrize("formula", ["y ~ a + b + f", "z ~ a + b", "y ~ a + b + (1 | g)"])
def test_search_averages_match_explicit_comparison(imputed_datasets, complete_data, formula):
    search_ranking = ak.select(formula, imputed_datasets)
    compare_ranking = ak.compare(list(search_ranking.table.model), imputed_datasets)
    for compute_table in (
        lambda ranking: ranking.average(),
        lambda ranking: ranking.predict(complete_data[:3]),
        lambda ranking: ranking.effects("a"),
    ):
        actual, expected = compute_table(search_ranking), compute_table(compare_ranking)
        np.testing.assert_allclose(actual, expected.loc[actual.index], rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_survival_pooling_is_independent_of_dataset_order(imputed_datasets, complete_data, family):
    def fit_survival(data):
        return ak.fit("Surv(t, s) ~ a + b", data, family=family)

    estimates = [
        fit_survival(dataset).predict(complete_data[:3], time=1)["estimate"]
        for dataset in imputed_datasets
    ]
    actual = fit_survival(imputed_datasets).predict(complete_data[:3], time=1)["estimate"]
    np.testing.assert_allclose(actual, np.mean(estimates, axis=0))
    forward_score, reversed_score = (
        fit_survival(data).score("cv_mse", horizon=1, cv=3)
        for data in (imputed_datasets, imputed_datasets[::-1])
    )
    assert forward_score == pytest.approx(reversed_score, rel=1e-7)


def test_note_reports_that_supplied_datasets_are_not_reimputed_in_folds(imputed_datasets):
    ranking = ak.select("y ~ a + b", imputed_datasets, also=["cv"])
    for notes in (ranking.notes, ranking.validate(cv=3).notes):
        assert any("not possible to impute inside each" in note for note in notes)
    assert not any(
        "not possible" in note for note in ak.select("y ~ a + b", imputed_datasets).notes
    )


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda t: t.iloc[1:], "Table 2 has 119 rows, and table 1 has 120"),
        (lambda t: t.drop(columns="b"), "differ in their columns: 'b'"),
        (lambda t: t.assign(a=t.f), "'a' holds labels in table 2"),
    ],
)
def test_inconsistent_datasets_raise_input_error(imputed_datasets, transform, message):
    with pytest.raises(ak.InputError, match=message):
        ak.fit("y ~ a + b", [imputed_datasets[0], transform(imputed_datasets[1])])


def test_pooling_is_independent_of_column_order(imputed_datasets):
    reordered = [imputed_datasets[0], *(dataset.iloc[:, ::-1] for dataset in imputed_datasets[1:])]
    assert ak.fit("y ~ a + f", reordered).coef.equals(ak.fit("y ~ a + f", imputed_datasets).coef)


def test_row_incomplete_in_one_dataset_is_dropped_from_all(imputed_datasets):
    fit = ak.fit(
        "y ~ a",
        [
            imputed_datasets[0],
            imputed_datasets[1].assign(a=imputed_datasets[1].a.mask(np.arange(ROW_COUNT) < 2)),
        ],
    )
    assert fit.n == ROW_COUNT - 2 and "Dropped 2 rows of 120" in fit.notes[0]


def test_crossed_model_is_compared_with_models_without_random_terms(imputed_datasets):
    formulas = ["y ~ a + b", "y ~ a", "y ~ a + b + (1 | g) + (1 | h)"]
    table = ak.compare(formulas, imputed_datasets).table.set_index("model")
    expected = [ak.fit(formula, imputed_datasets).loglik for formula in formulas]
    assert table["loglik"][formulas].to_numpy() == pytest.approx(expected)
