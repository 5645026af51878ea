"""Each kind of fit against its definition, and each fast path against the reference path."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cases import select_with_method
from conformance.catalogue import fit_case, parametrize_cases
from conformance.reference_distributions import build_reference_distribution, compute_efron_loglik
from numpy.testing import assert_allclose
from scipy import stats

import akaike as ak
from akaike.core.fit import FittedModel
from akaike.numerics.codes import GRADIENT, HESSIAN
from akaike.runtime.parallel import SERIAL


def _uses_engine(case):
    """Return False for a linear model, which has closed forms and no objective."""
    return not (case.family.is_least_squares and (case.part, case.kind) == ("", "rows"))


def _reconstruct_predictors(case, fit, data):
    """Reconstruct the family's linear predictors from the public attributes of `fit`."""
    columns = data[["a", "b", "c"]].assign(Intercept=1.0)
    coef = fit.coef
    params = fit.params
    etas = []
    for predictor in case.family.predictors:
        names = {f"{predictor.name}({name})" if predictor.name else name: name for name in columns}
        if coefficient_names := [name for name in names if name in coef]:
            etas.append(
                sum(coef[name] * columns[names[name]].to_numpy() for name in coefficient_names)
            )
            continue
        value = params[predictor.name] if predictor.to_natural_scale else coef.iloc[len(etas) + 1]
        to_predictor_scale = {"power": lambda p: np.log((p - 1) / (2 - p)), "shape": float}.get(
            predictor.name, np.log
        )
        etas.append(
            np.full(len(data), to_predictor_scale(value) if predictor.to_natural_scale else value)
        )
    return etas


def _compute_row_likelihoods(case, data, etas):
    reference = build_reference_distribution(
        case.name, case.link, case.part, data["w"].to_numpy(), *etas
    )
    columns = {name: column.to_numpy() for name, column in data.items()}
    if case.kind == "censored":
        interval_probability = reference.cdf(columns["upper"]) - reference.cdf(columns["lower"])
        return np.where(
            columns["lower"] == columns["upper"],
            reference.density(columns["y"]),
            interval_probability,
        )
    if case.kind == "late":
        untruncated = np.where(
            columns["event"], reference.density(columns["stop"]), 1 - reference.cdf(columns["stop"])
        )
        return untruncated / (1 - reference.cdf(columns["start"]))
    return reference.density(columns["y"])


def _compute_marginal_loglik(case, data, etas, sd):
    """Integrate the likelihood over a random intercept by the trapezium rule; return its log."""
    u = np.linspace(-5.5, 5.5, 111)
    rows = np.tile(np.arange(len(data)), len(u))
    shifted_etas = [etas[0][rows] + sd * u.repeat(len(data)), *(eta[rows] for eta in etas[1:])]
    row_likelihoods = _compute_row_likelihoods(case, data.iloc[rows], shifted_etas).reshape(
        len(u), -1
    )
    group_likelihoods = np.array(
        [row_likelihoods[:, data["site"] == site].prod(axis=1) for site in range(12)]
    )
    return np.log(group_likelihoods @ stats.norm.pdf(u) * (u[1] - u[0])).sum()


@pytest.mark.slow(cases=15)
@parametrize_cases(lambda case: case.kind != "laplace")
def test_loglik_matches_scipy_at_reported_parameters(case):
    data, fit = fit_case(case)
    etas = _reconstruct_predictors(case, fit, data)
    assert fit.flag == ""
    if case.name == "cox":
        times = (data[name].to_numpy() for name in ("start", "stop", "event"))
        strata = data["h"].to_numpy() * (case.kind == "strata")
        assert fit.loglik == pytest.approx(compute_efron_loglik(*times, strata, etas[0]), rel=1e-11)
    elif case.mixed:
        expected = _compute_marginal_loglik(case, data, etas, fit.variances["sd"].iloc[0])
        assert fit.loglik == pytest.approx(expected, abs=1e-4)
    else:
        row_logliks = np.log(_compute_row_likelihoods(case, data, etas))
        assert fit.loglik == pytest.approx(row_logliks.sum(), rel=1e-10)
        assert_allclose(fit.pointwise("aic"), -2 * row_logliks, 1e-8, 1e-9)


def _compute_central_differences(function, theta, steps):
    return np.array([function(theta + step) - function(theta - step) for step in steps]) / 2


@pytest.mark.slow(cases=20)
@parametrize_cases(_uses_engine)
def test_derivatives_match_finite_differences_and_gradient_is_zero_at_fit(case):
    solution = fit_case(case)[1]._fit.solution
    objective, root = solution.objective, solution.get_observed_root()
    # Evaluate away from the maximum, in coordinates where the information matrix is the identity.
    theta, steps = solution.theta + 0.1 * root.sum(axis=1), 1e-3 * root.T
    analytic, tolerance = objective.evaluate(theta, HESSIAN), 1e-4 if case.mixed else 1e-6
    numerical = (
        _compute_central_differences(
            lambda x: np.hstack(objective.evaluate(x, GRADIENT)[:2]), theta, steps
        )
        / 1e-3
    )
    assert_allclose(analytic.gradient @ root, numerical[:, 0], atol=tolerance)
    assert_allclose(root.T @ analytic.hessian @ root, numerical[:, 1:] @ root, atol=10 * tolerance)
    assert_allclose(
        objective.compute_scores(theta).sum(axis=1) @ root, -numerical[:, 0], atol=tolerance
    )
    assert_allclose(objective.evaluate(solution.theta, GRADIENT).gradient @ root, 0, atol=tolerance)


@pytest.mark.slow(cases=10)
@parametrize_cases(lambda case: _uses_engine(case) and case.name != "cox")
def test_tic_matches_scores_of_independent_units(case):
    data, fit = fit_case(case)
    solution = fit._fit.solution
    objective = solution.objective

    def compute_unit_logliks(theta):
        if case.mixed:
            return np.bincount(data["site"], objective.compute_log_likelihoods(theta))
        return solution.response.log_density(objective.compute_etas(theta))

    scores = (
        _compute_central_differences(
            compute_unit_logliks, solution.theta, 1e-3 * solution.get_observed_root().T
        )
        / 1e-3
    )
    assert fit.score("tic") / 2 + fit.loglik == pytest.approx(np.sum(scores**2), rel=1e-4)


@pytest.mark.slow(cases=10)
@pytest.mark.filterwarnings("ignore")
@parametrize_cases(lambda case: case.family.variance and (case.part, case.kind) == ("", "rows"))
def test_glm_standard_errors_and_leverages_match_statsmodels(case):
    data, fit = fit_case(case)
    link_class_names = {"inverse": "InversePower", "cloglog": "CLogLog"}
    link = getattr(sm.families.links, link_class_names.get(case.link, case.link.title()))()
    family_class_name = {"negbin": "NegativeBinomial"}.get(
        case.name, case.name.title().replace("_", "")
    )
    family_options = {"alpha": 1 / fit.dispersion} if case.name == "negbin" else {}
    family = getattr(sm.families, family_class_name)(link, check_link=False, **family_options)
    y = data["y"] / data["w"] if "trials" in case.options else data["y"]
    reference = sm.GLM(y, sm.add_constant(data[["a", "b"]]), family, var_weights=data["w"])
    reference = reference.fit(fit.coef.to_numpy(), tol=1e-11)
    assert_allclose([fit.coef, fit.se], [reference.params, reference.bse], 1e-6)
    assert_allclose(fit.leverage, reference.get_hat_matrix_diag(observed=False), 1e-5)
    assert_allclose(fit.predict(data)["se"], reference.get_prediction().se_mean, 1e-5)


def _assert_loo_matches_refits(fit, row_count):
    actual = fit.compute_leave_one_out(["log_density", "mean"], SERIAL)
    order = np.argsort(np.abs(actual["log_density"] - fit.log_density()))
    expected = {quantity: values.copy() for quantity, values in actual.items()}
    FittedModel.fill_loo_by_refit(
        fit,
        order[[*np.linspace(0, len(order) - 3, row_count, dtype=int), -2, -1]],
        expected,
        SERIAL,
    )
    assert np.isfinite(expected["log_density"]).mean() > 0.9
    assert_allclose(actual["log_density"], expected["log_density"], 1e-6, 1e-6)
    assert_allclose(actual["mean"], expected["mean"], 1e-6)


@pytest.mark.slow(cases=4)
@parametrize_cases(lambda case: not case.mixed and case.name != "cox")
def test_leave_one_row_out_matches_refit(case):
    """Small samples exercise the refits, and large samples the series expansion."""
    use_large_sample = case.kind == "rows" and case.link == case.family.links[0]
    for n in [30] if case.is_expensive else [40, 2500 if use_large_sample else 300]:
        fit = ak.fit(
            case.build_formula("a" if case.is_expensive else "a + b + g"),
            case.make_data(n, seed=3),
            **case.options,
        )
        _assert_loo_matches_refits(fit._fit, 2)


@pytest.mark.slow(cases=6)
@parametrize_cases(lambda case: case.mixed)
def test_leave_one_group_out_matches_refit(case):
    fit = fit_case(case)[1]._fit
    actual = fit.compute_leave_one_out(["log_density"], SERIAL)
    splits = fit.build_cluster_splits()[::4]
    for split, expected in zip(
        splits, FittedModel.compute_held_out(fit, splits, ["log_density"], SERIAL), strict=True
    ):
        group_loglik = actual["log_density"][split.test].sum()
        assert group_loglik == pytest.approx(expected["log_density"].sum(), abs=1e-4)


@parametrize_cases(lambda case: case.name == "cox")
def test_cox_loo_matches_verweij_van_houwelingen_definition(case):
    data, total = case.make_data(40), 0.0

    def compute_loglik(rows, coef):
        times = (rows[name].to_numpy() for name in ("start", "stop", "event"))
        strata = rows["h"].to_numpy() * (case.kind == "strata")
        return compute_efron_loglik(*times, strata, rows[coef.index].to_numpy() @ coef.to_numpy())

    for training_rows in (data.drop(row) for row in data.index):
        coef = ak.fit(case.build_formula(), training_rows).coef
        total += compute_loglik(data, coef) - compute_loglik(training_rows, coef)
    assert ak.fit(case.build_formula(), data).score("loo") == pytest.approx(-2 * total, rel=1e-6)


def _fit_and_score(case, data, terms, criteria, **options):
    fit = ak.fit(case.build_formula(terms), data, **case.options, **options)
    return fit, np.array([fit.score(criterion, cv="fold") for criterion in criteria])


@pytest.mark.slow(cases=10)
@parametrize_cases()
def test_frequencies_match_repeated_rows(case):
    include_loo = not case.is_expensive and (not case.part or case.name in ("poisson", "gaussian"))
    data, criteria = case.make_data(72, seed=4), ["bic", "tic", *["loo"] * include_loo]
    frequency_fit, actual = _fit_and_score(case, data, "poly(a, 2) + b", criteria, frequencies="f")
    repeated_fit, expected = _fit_and_score(
        case, data.loc[data.index.repeat(data["f"])], "poly(a, 2) + b", criteria
    )
    assert np.isfinite(actual[:2]).all()
    assert_allclose(actual, expected, 1e-6)
    assert_allclose(
        [frequency_fit.coef, frequency_fit.se], [repeated_fit.coef, repeated_fit.se], 1e-5, 1e-7
    )


@pytest.mark.slow(cases=10)
@parametrize_cases()
def test_scores_are_invariant_to_units_and_order(case):
    data, criteria = case.make_data(96, seed=5), ["aic", "tic", "cv"]
    transformed = data.assign(a=data["a"] * 1e-9, b=data["b"] * 60 + 1.7e9, c=data["c"] * 1e6)
    transformed["g"] = transformed["g"].map({"p": "z", "q": "y", "r": "x"})
    family, shift = case.family, 0.0
    if family.measure in ("density", "mixed") and family.mean_range[1] > 1:
        response_columns = transformed.columns.intersection(
            ["y", "lower", "upper", "start", "stop"]
        )
        transformed[response_columns] *= 1e4
        has_density = (
            data["lower"] == data["upper"] if "lower" in data else data.get("event", data["y"] != 0)
        )
        shift = 2 * np.log(1e4) * has_density.sum()
    expected = _fit_and_score(case, data, "a * b + g", criteria)[1]
    actual = _fit_and_score(
        case, transformed.sample(frac=1, random_state=0), "a * b + g", criteria
    )[1]
    assert np.isfinite(expected[:2]).all()
    assert_allclose(actual - shift, expected, 1e-6)


@pytest.mark.slow(cases=8)
@parametrize_cases()
def test_tree_search_matches_enumeration(case):
    data, terms = fit_case(case)[0], "b + d" if case.part else "a + b + d"
    options = case.options | {"top": 3}
    enumerated = select_with_method("list", case.build_formula(terms), data, **case.options)
    individual_fits = pd.DataFrame([(fit.k, fit.loglik) for fit in enumerated])
    assert len(enumerated) == 8
    assert_allclose(
        enumerated.table[["k", "loglik"]], individual_fits, 0, 1e-4 if case.mixed else 1e-7
    )
    pruned = select_with_method("tree", case.build_formula(terms), data, **options)
    assert pruned.exact
    assert pruned.table["terms"].tolist() == enumerated.table["terms"][:3].tolist()
    assert_allclose(pruned.table["aicc"], enumerated.table["aicc"][:3], 1e-8)
