"""The outermost group is the independent unit for every model in a ranking."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp
from sklearn.linear_model import LinearRegression

import akaike as ak
from akaike.criteria.bootstrap import draw_resample

MIXED_FORMULA, FIXED_FORMULA = "y ~ x + (1 | g)", "y ~ x"
CROSSED_FORMULA = "y ~ x + (1 | g) + (1 | observer)"


def compute_group_logliks(fit, frame):
    """Return each group's multivariate normal log-density under `fit`.

    `fit` is a fit of `MIXED_FORMULA` or `FIXED_FORMULA`.
    """
    group_variance = fit.variances["sd"].iloc[0] ** 2 if "|" in fit.model else 0.0
    return np.array(
        [
            stats.multivariate_normal(
                fit.coef["Intercept"] + fit.coef["x"] * rows["x"],
                group_variance + fit.dispersion * np.eye(len(rows)),
            ).logpdf(rows["y"])
            for _, rows in frame.groupby("g")
        ]
    )


def compute_held_out_group_logliks(formula, frame):
    splits = ((frame[frame["g"] != g], rows) for g, rows in frame.groupby("g"))
    return np.concatenate(
        [
            compute_group_logliks(ak.fit(formula, training_rows), rows)
            for training_rows, rows in splits
        ]
    )


def compute_held_out_squared_errors(formula, frame, **options):
    """Return each row's squared error when it is predicted from the other groups."""
    means = [
        ak.fit(formula, frame[frame["g"] != g], **options).predict(rows)["mean"]
        for g, rows in frame.groupby("g")
    ]
    return (frame[formula.split()[0]] - pd.concat(means)) ** 2


def build_resampled_frame(ranking, frame, replicate):
    """Return the rows of a bootstrap resample, with a distinct group label for each draw."""
    counts = draw_resample(ranking._result.candidate_set.sample, 0, replicate)
    copies = [frame[counts > i].assign(g=frame["g"] + 100 * (i + 1)) for i in range(12)]
    return pd.concat(copy.dropna() for copy in copies)


def test_loo_and_delta_se_use_group_logliks(sites):
    table = ak.compare([MIXED_FORMULA, FIXED_FORMULA], sites, criterion="loo").table
    mixed_logliks = compute_held_out_group_logliks(MIXED_FORMULA, sites)
    fixed_logliks = compute_held_out_group_logliks(FIXED_FORMULA, sites)
    assert table["loo"].tolist() == pytest.approx(
        [-2 * mixed_logliks.sum(), -2 * fixed_logliks.sum()]
    )
    assert table["delta_se"][1] == pytest.approx(
        2 * 12**0.5 * np.std(mixed_logliks - fixed_logliks, ddof=1), 1e-5
    )
    ranking = ak.compare([MIXED_FORMULA, FIXED_FORMULA], sites)
    differences = compute_group_logliks(ranking[0], sites) - compute_group_logliks(
        ranking[1], sites
    )
    assert ranking.table["delta_se"][1] == pytest.approx(2 * 12**0.5 * np.std(differences, ddof=1))


@pytest.mark.parametrize("family", ["poisson", "negbin"])
@pytest.mark.parametrize("random_term", ["(1 | g)", "(x | g)", "(1 | g/plot)"])
def test_fast_loo_matches_grouped_cv_refits(sites, family, random_term):
    fit = ak.fit(f"count ~ x + {random_term}", sites, family=family)
    folds = ak.Folds(12, groups="g")
    assert fit.score("loo") == pytest.approx(fit.score("cv", cv=folds), abs=1e-3)


def test_loo_mse_predicts_each_row_from_other_groups(sites):
    formulas = ["count ~ x + (1 | g/plot)", "count ~ x"]
    table = ak.compare(formulas, sites, family="poisson", criterion="loo_mse").table
    errors = [
        compute_held_out_squared_errors(formula, sites, family="poisson")
        for formula in table["model"]
    ]
    assert table["loo_mse"].tolist() == pytest.approx(
        [model_errors.mean() for model_errors in errors], rel=1e-4
    )
    differences = errors[1] - errors[0]
    group_sums = (differences - differences.mean()).groupby(sites["g"]).sum()
    assert table["delta_se"][1] == pytest.approx(12**0.5 * group_sums.std() / len(sites), rel=1e-3)


def test_tic_of_fixed_effects_model_uses_group_scores(sites):
    fit = ak.compare([MIXED_FORMULA, FIXED_FORMULA], sites)[1]
    design = np.c_[np.ones(len(sites)), sites["x"]]
    residuals = fit.residuals.to_numpy()
    variance = fit.dispersion
    scores = (
        np.eye(12)[sites["g"]].T
        @ np.c_[design * residuals[:, None] / variance, (residuals**2 / variance - 1) / 2]
    )
    trace = np.trace(scores[:, :2].T @ scores[:, :2] @ np.linalg.inv(design.T @ design / variance))
    trace += scores[:, 2] @ scores[:, 2] / (len(sites) / 2)
    assert fit.score("tic") == pytest.approx(2 * (trace - fit.loglik))


def test_bootstrap_treats_repeated_group_as_distinct_groups(sites):
    ranking = ak.compare([MIXED_FORMULA, FIXED_FORMULA], sites, criterion="eic", bootstrap=3)
    for fit, eic in zip((ranking[0], ranking[1]), ranking.table["eic"], strict=True):
        optimism = []
        for rows in (build_resampled_frame(ranking, sites, replicate) for replicate in range(3)):
            refit = ak.fit(fit.model, rows)
            resample_gain = refit.loglik - compute_group_logliks(fit, rows).sum()
            optimism.append(resample_gain + fit.loglik - compute_group_logliks(refit, sites).sum())
        assert eic == pytest.approx(2 * (np.mean(optimism) - fit.loglik), abs=1e-3)


def test_integer_cv_uses_grouped_folds_and_explicit_folds_are_respected(sites):
    def build_table(cv):
        return ak.compare(
            [MIXED_FORMULA, FIXED_FORMULA], sites, criterion="cv_mse", also="cv", cv=cv
        ).table

    pd.testing.assert_frame_equal(build_table(4), build_table(ak.Folds(4, groups="g")))
    ungrouped = build_table(ak.Folds(4))
    assert (
        ungrouped["cv_mse"][0] < 0.8 * build_table(4)["cv_mse"].min()
        and ungrouped["cv"].isna().all()
    )
    assert build_table(ak.Folds(len(sites)))["cv_mse"][0] == pytest.approx(
        ungrouped["cv_mse"][0], rel=0.2
    )
    with pytest.raises(ak.InputError, match="13 folds need at least as many groups"):
        build_table(13)


def test_level_in_one_group_excludes_entire_group_from_loo(sites):
    smallest_group = sites["g"].value_counts().idxmin()
    row = sites.index[sites["g"] == smallest_group][0]
    frame = sites.assign(f=np.where(sites.index == row, "rare", np.where(sites["plot"], "a", "b")))
    ranking = ak.compare(["y ~ x + f", MIXED_FORMULA], frame, criterion="loo")
    is_scored = sites["g"] != smallest_group
    expected = (
        -2
        * np.delete(compute_held_out_group_logliks(MIXED_FORMULA, sites), smallest_group).sum()
        / is_scored.mean()
    )
    assert ranking.table["loo"][0] == pytest.approx(expected)
    assert (ranking[1].pointwise().notna() == is_scored).all()


def test_external_candidates_use_same_independent_units(sites):
    import statsmodels.formula.api as smf

    candidates = {
        "mixed": MIXED_FORMULA,
        "plain": FIXED_FORMULA,
        "statsmodels": smf.ols(FIXED_FORMULA, sites).fit(),
        "estimator": ak.Estimator(FIXED_FORMULA, LinearRegression()),
        "search": ak.select(FIXED_FORMULA, sites),
    }
    table = ak.compare(candidates, sites, criterion="loo_mse").table.set_index("model")
    assert np.allclose(
        table["loo_mse"].drop("mixed"), compute_held_out_squared_errors(FIXED_FORMULA, sites).mean()
    )


def test_stacking_mixes_group_densities(sites):
    # Half of the groups have a random effect. In the others, the mixed model's group variance is
    # superfluous.
    frame = sites.assign(
        y=np.where(sites["g"] < 6, sites["y"], 0.7 + sites["x"] / 2 + 2 * sites["w"])
    )
    stack = ak.compare([MIXED_FORMULA, FIXED_FORMULA], frame).stack().table
    held_out_logliks = np.array(
        [compute_held_out_group_logliks(formula, frame) for formula in stack["model"]]
    )
    grid = np.linspace(0, 1, 1001)
    best_index = np.argmax([logsumexp(held_out_logliks, 0, [[w], [1 - w]]).sum() for w in grid])
    assert 0 < best_index < 1000 and stack["weight"][0] == pytest.approx(grid[best_index], abs=2e-3)


def test_validation_holds_out_entire_groups(sites):
    ranking = ak.compare([MIXED_FORMULA], sites)
    errors = compute_held_out_squared_errors(MIXED_FORMULA, sites)
    table = ranking.validate(cv=12).table
    group_sums = (errors - errors.mean()).groupby(sites["g"]).sum()
    expected = [errors.mean(), 12**0.5 * group_sums.std() / len(sites)]
    assert table.loc["mse", ["honest", "se"]].tolist() == pytest.approx(expected, rel=1e-5)
    assert table["honest"]["deviance"] * len(sites) == pytest.approx(ranking.best.score("loo"))
    bootstrap_mse = ranking.validate(bootstrap=60).table["honest"]["mse"]
    assert bootstrap_mse == pytest.approx(errors.mean(), rel=0.15)
    assert np.isnan(ranking.validate(cv=ak.Folds(3)).table["honest"]["deviance"])


def test_external_deviance_is_defined_only_for_new_groups(sites):
    training_rows, test_rows = sites[sites["g"] < 8], sites[sites["g"] >= 8]
    ranking = ak.compare([MIXED_FORMULA], training_rows)
    deviance = ranking.validate(data=test_rows).table["honest"]["deviance"]
    assert deviance == pytest.approx(
        -2 * compute_group_logliks(ranking.best, test_rows).sum() / len(test_rows), rel=1e-5
    )
    assert np.isnan(ranking.validate(data=training_rows).table["honest"]["deviance"])


def test_external_validation_uses_groups_when_best_model_has_none(sites):
    training_rows, test_rows = sites[sites["g"] < 6], sites[sites["g"] >= 6]
    ranking = ak.compare(
        ["y ~ w + (1 | g)", FIXED_FORMULA],
        training_rows.assign(y=training_rows["y"] + 3 * training_rows["x"]),
    )
    assert ranking.best.model == FIXED_FORMULA
    errors = (test_rows["y"] - ranking.best.predict(test_rows)["mean"]) ** 2
    group_sums = (errors - errors.mean()).groupby(test_rows["g"]).sum()
    row_se, group_se = (
        ranking.validate(data=frame).table["se"]["mse"]
        for frame in (test_rows.drop(columns="g"), test_rows)
    )
    assert (row_se, group_se) == pytest.approx(
        (errors.sem(), 6**0.5 * group_sums.std() / len(test_rows))
    )


def test_simulation_draws_new_random_effects(sites):
    fit, rng = ak.fit(MIXED_FORMULA, sites), np.random.default_rng(0)
    draws = np.array([fit._fit.draw_response(rng) for _ in range(3000)])
    group_variance = fit.variances["sd"].iloc[0] ** 2
    expected = [group_variance + fit.dispersion, group_variance, 0]
    assert np.cov(draws[:, [0, 1, -1]].T)[0].tolist() == pytest.approx(expected, abs=0.1)
    selection_rates = ak.compare([MIXED_FORMULA, FIXED_FORMULA], sites).simulate(
        truth=1, reps=40, criteria=["bic"]
    )
    assert selection_rates["bic"][FIXED_FORMULA] > 0.8


def test_crossed_factors_have_no_independent_units(sites):
    columns = ["tic", "loo", "eic", "cv", "cv_mse"]
    ranking = ak.compare([CROSSED_FORMULA, FIXED_FORMULA], sites, also=columns)
    assert ranking.table[columns].isna().all(axis=None) and np.isnan(ranking.table["delta_se"][1])
    assert sum("ak.Folds(groups=...)" in note for note in ranking.notes) == 6
    for validation in (ranking.validate(), ranking.validate(bootstrap=5)):
        assert validation.table["honest"].isna().all() and "ak.Folds(groups" in validation.notes[0]
    score = ranking.best.score("cv_mse", cv=ak.Folds(12, groups="g"))
    assert score == pytest.approx(
        compute_held_out_squared_errors(CROSSED_FORMULA, sites).mean(), rel=1e-4
    )


def test_model_without_random_term_is_not_flagged_redundant(sites):
    ranking = ak.compare([MIXED_FORMULA, "y ~ x + z"], sites)
    assert not ranking.table["redundant"].any() and "does not improve" not in ranking.verdict[0]
    assert "leave-one-group-out" in ranking.verdict[1]
    ranking = ak.compare([MIXED_FORMULA, CROSSED_FORMULA], sites)
    assert "plus the variance of Intercept by observer" in ranking.verdict[0]


def test_external_rows_without_group_column_are_singleton_groups():
    rng = np.random.default_rng(0)
    x, noise, g = *rng.normal(size=(2, 80)), np.arange(80) % 10
    data = pd.DataFrame({"x": x, "g": g, "y": x + noise + 2 * rng.normal(size=10)[g]})
    ranking, test_rows = ak.compare(["y ~ x + (1 | g)"], data[:60]), data[60:].drop(columns="g")
    validation, fit = ranking.validate(data=test_rows), ranking.best
    mse = np.mean((test_rows["y"] - fit.predict(test_rows)["mean"]) ** 2)
    variance = fit.dispersion + fit.variances["sd"].iloc[0] ** 2
    deviance = np.log(2 * np.pi * variance) + mse / variance
    assert validation.table["honest"][["mse", "deviance"]].tolist() == pytest.approx(
        [mse, deviance]
    )
    assert "each row is taken as a new group" in validation.notes[0]


def make_data_with_rare_level(level, **columns):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": np.arange(60) % 5, "f": rng.choice(["m", "n"], 60)})
    rows["y"] = rng.normal(size=5)[rows["g"]] + rng.normal(size=60)
    rows["grade"] = np.digitize(rows["y"], rows["y"].quantile([0.3, 0.7]))
    rare_rows = pd.DataFrame({"f": level, "y": 0.5, "grade": 0} | columns)
    return pd.concat([rows, rare_rows], ignore_index=True)


@pytest.mark.parametrize("level", ["a", "z"])
def test_level_in_one_group_has_undefined_loo_even_as_reference_level(level):
    rows = make_data_with_rare_level(level, g=[0, 0, 0])
    assert np.isnan(ak.fit("y ~ f + (1 | g)", rows).score("loo"))


@pytest.mark.parametrize("level", ["a", "z"])
def test_ordinal_separation_is_detected_even_for_reference_level(level):
    rows, formula = make_data_with_rare_level(level, g=[0, 1, 2, 3]), "grade ~ f + (1 | g)"
    table = ak.select(formula, rows, family="ordinal").table.set_index("model")
    assert ak.fit(formula, rows, family="ordinal").flag == table.flag[formula] == "separation"


@pytest.mark.parametrize("level", ["a", "z"])
@pytest.mark.parametrize(
    ("response", "family"), [("grade", "ordinal"), ("I(grade > 0)", "binomial")]
)
def test_group_whose_removal_causes_separation_has_finite_loo(level, response, family):
    rows = make_data_with_rare_level(level, g=[0, 1, 2, 3], grade=[0, 0, 0, 1])
    fit = ak.fit(f"{response} ~ f + (1 | g)", rows, family=family)
    assert fit.flag == ""
    assert -2 * fit.loglik < fit.score("loo") < np.inf
