"""The result sentence and remedy of each check."""

import numpy as np

from akaike.core.fit import FittedModel
from akaike.core.pit_values import CheckResult
from akaike.families.catalogue import build_family, get_generalising_families
from akaike.models.checks.tests import FITTED_VALUES_LABEL
from akaike.models.checks.time_axes import DATE_INDEX

_PASS_MESSAGES = {
    "distribution": "The residuals have the shape that the family predicts.",
    "dispersion": "The data vary about as much as the family allows.",
    "curvature": "The residuals show no curve against a predictor or the fitted values.",
    "variance": "The spread of the residuals shows no pattern.",
    "clusters": "The residuals show no clustering by {}.",
    "order": "The residuals show no correlation over {}.",
    "proportional_hazards": "There is no clear sign that hazard ratios change with time.",
    "proportional_odds": "There is no clear sign that an effect differs between thresholds.",
}
_MAX_DISPERSION_LEVELS = 20


def _find_column_expression(column: str, fit: FittedModel) -> str | None:
    """Return the shortest expression in the formula that uses only `column`, or None."""
    nodes = (node for formula in fit.formulas for term in formula.terms for node in term)
    return min((n.text for n in nodes if set(n.iter_columns()) == {column}), key=len, default=None)


def _get_regression_remedy(name: str, result: CheckResult, fit: FittedModel) -> str:
    column = result.subject if result.subject.isidentifier() else f"`{result.subject}`"
    family = build_family(fit.family_name)
    wider_families = " or ".join(
        f"family={other!r}" for other in get_generalising_families(family.name)
    )
    allows_negative = family.mean_range[0] == -np.inf
    family_advice = "Compare other families, and look for outliers or a missing predictor"
    if wider_families:
        family_advice = f"Try {wider_families}"
        family_advice += (
            ", a transformed response, or family='gamma' for positive values" * allows_negative
        )
    if name == "order" and result.subject == DATE_INDEX:
        return "Add a trend in the dates or a lagged response, and validate by folds in time order"
    if name == "distribution" and allows_negative and result.clause.endswith("left"):
        return "Try a transformed response, such as its square, or family='weibull' if positive"
    if name == "zeros" and not family.zero_parts:
        return "Try hurdle(1) in the formula, with a family for positive values"
    if name == "zeros" and result.statistic > 1:
        return (
            f"Add {family.zero_parts[0]}(1) to the formula"
            + f", or try {wider_families}" * bool(wider_families)
        )
    if name == "dispersion" and result.statistic < 1 and family.discrete:
        return "Its errors are too wide: use robust ones, or a family with a dispersion"
    if name == "curvature" and result.subject == FITTED_VALUES_LABEL:
        return "Try an interaction, a spline or another link"
    if name == "variance" and result.level_count > _MAX_DISPERSION_LEVELS:
        robust_call = f"summary(robust=True, groups={result.subject!r})"
        return f"It has too many levels for dispersion(): use {robust_call}"
    if name == "variance" and not family.has_dispersion:
        return f"Try {wider_families or 'another family'}, with terms in dispersion()"
    if name == "variance" and result.subject == FITTED_VALUES_LABEL:
        return "Give dispersion() some terms, or try another family"
    if name == "variance":
        expression = _find_column_expression(result.subject, fit) or column
        return f"Add dispersion({expression}) to the formula"
    cluster_term = f"(1 | {column})" if family.supports_random_effects else column
    if fit.measure == "partial":
        cluster_term = f"strata({column})"
    return {
        "distribution": family_advice,
        "dispersion": family_advice,
        "zeros": "Add hurdle(1) to the formula",
        "curvature": f"Try a curve, such as ns({column}, 3)",
        "clusters": f"Add {cluster_term} to the formula",
        "order": f"Add a trend such as ns({column}, 4) or a lagged response, and validate by "
        "folds in time order",
        "proportional_hazards": f"Put {column} in strata(), grouped if it is numeric, or let it "
        "change with time through Surv(start, stop, event)",
        "proportional_odds": "Try family='multinomial'",
    }[name]


def _get_distribution_remedy(name: str, result: CheckResult) -> str:
    if name in ("clusters", "order"):
        return f"One distribution does not serve all rows: fit a regression on {result.subject}"
    if name == "zeros" and result.statistic > 1:
        return "Try a zero-inflated family"
    return "Try other families, and look for outliers, rounding or a mixture"


def format_check_sentence(name: str, result: CheckResult, fails: bool, fit: FittedModel) -> str:
    if fails:
        is_univariate = fit.design_names is None
        remedy = (
            _get_distribution_remedy(name, result)
            if is_univariate
            else _get_regression_remedy(name, result, fit)
        )
        return f"{result.clause}. {remedy}."
    if result.p != result.p:
        return f"{result.clause}, so there is nothing to check."
    if name in _PASS_MESSAGES:
        return _PASS_MESSAGES[name].format(result.subject)
    return f"{result.clause}."
