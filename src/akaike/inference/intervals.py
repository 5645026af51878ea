"""Confidence intervals with nominal coverage whichever of the models is true.

No such interval is uniformly shorter than the full model's, so that is the starting point.
Families, optional parts and interactions with little weight are omitted from that model.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
lazy from scipy.special import betaincinv, chdtrc, chdtri

from akaike.core.predictor import AveragedModel
from akaike.formula.coefficient_names import group_by_term, parse_coefficient_keys
from akaike.formula.formula import PART_NAMES
from akaike.prediction.wald import compute_critical_value
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.errors import add_notes
from akaike.runtime.parallel import split_into_blocks
from akaike.search.estimates import BatchEstimator, Estimates
from akaike.selection.ensemble import Ensemble
from akaike.selection.model_average import ModelAverage, get_models_per_batch

# The probability that the true model is rejected as implausible.
_REJECTION_LEVEL = 1e-3
#: Interactions with a lower total weight share do not affect the intervals of their terms.
MIN_INTERACTION_WEIGHT = 0.05
_INTERACTION_TEST_LEVEL = 0.05


def _compute_wald_limits[M: AveragedModel](
    estimates: Estimates, level: float, ensemble: ModelAverage[M]
) -> Floats:
    """Compute lower and upper limits by model and quantity; NaN where undefined.

    An infinite estimate is its own limit on that side, and has no limit on the other.
    """
    df = estimates.df if estimates.df.ndim > 1 else estimates.df[:, None]
    if (inflation := ensemble.error_inflation) > 1:
        df = np.minimum(df, ensemble.overdispersion_df)
    half_width = compute_critical_value(level, df) * estimates.se * np.sqrt(inflation)
    half_width[(estimates.estimate == 0) & ~(estimates.se > 0)] = 0.0
    with np.errstate(invalid="ignore"):
        limits = np.array([estimates.estimate - half_width, estimates.estimate + half_width])
    limits[~np.isfinite(limits)] = np.nan
    limits[0, estimates.estimate == -np.inf] = -np.inf
    limits[1, estimates.estimate == np.inf] = np.inf
    return limits


def find_plausible_models[M: AveragedModel](ensemble: ModelAverage[M]) -> Ints:
    """Return the top models, excluding those that the best model rejects.

    A model's reduction in deviance relative to the true model is bounded by a χ² variable on all of
    its parameters. With an estimated variance the bound is an F variable, on the residual degrees
    of freedom that the two models leave.
    """
    scored, model_count = ensemble.get_top_models()
    if not len(scored.models):
        return scored.models
    inflation = max(ensemble.scoring.inflation, ensemble.error_inflation)
    deviance_differences = 2 * (scored.loglik[0] - scored.loglik) / inflation
    threshold, n = chdtri(scored.k[0], _REJECTION_LEVEL / model_count), ensemble.n
    if ensemble.get_fit(scored.models[0]).measure == "density":
        residual_df = np.maximum(n + 2 - scored.k[0] - scored.k, 0)
        with np.errstate(divide="ignore"):
            beta_quantile = betaincinv(
                residual_df / 2, scored.k[0] / 2, _REJECTION_LEVEL / model_count
            )
            threshold = np.maximum(
                threshold, -n * np.log(np.where(residual_df > 0, beta_quantile, 0.0))
            )
    return np.asarray(scored.models[~(deviance_differences > threshold)])


def _compute_envelope[M: AveragedModel](
    ensemble: ModelAverage[M],
    estimate_models: Callable[[Ints], Estimates],
    level: float,
    requested: Bools,
    models: Ints,
) -> Floats:
    """Compute the envelope of the intervals of the maximal `models`.

    A model with no interval is replaced by the models nested in it.
    """
    limits, requested = np.full((2, len(requested)), np.nan), requested.copy()
    while len(models) and requested.any():
        rows = np.flatnonzero(ensemble.find_maximal(models))
        unresolved = np.zeros(len(requested), dtype=bool)
        lacks_interval = np.zeros(len(models), dtype=bool)
        for block in split_into_blocks(len(rows), get_models_per_batch(len(requested))):
            batch_estimates = estimate_models(models[rows[block]])
            batch_limits = np.where(
                requested, _compute_wald_limits(batch_estimates, level, ensemble), np.nan
            )
            limits[0] = np.fmin(limits[0], np.fmin.reduce(batch_limits[0]))
            limits[1] = np.fmax(limits[1], np.fmax.reduce(batch_limits[1]))
            missing = np.isnan(batch_limits).any(axis=0) & requested
            lacks_interval[rows[block]] = missing.any(axis=1)
            unresolved = unresolved | missing.any(axis=0)
        models, requested = models[~lacks_interval], unresolved
    return limits


def _estimate_individually[M: AveragedModel](
    ensemble: ModelAverage[M], estimate_fit: Callable[[M], Estimates], models: Ints
) -> Estimates:
    """Return the estimates from each model's own fit, whose errors are corrected."""
    results = (estimate_fit(ensemble.get_fit(model)) for model in models)
    return Estimates(*map(np.concatenate, zip(*results, strict=True)))


def _compute_limits[M: AveragedModel](
    ensemble: ModelAverage[M],
    estimate_models: Callable[[Ints], Estimates],
    estimate_fit: Callable[[M], Estimates],
    level: float,
    requested: Bools,
) -> Floats:
    """Compute limits from the non-excluded full model, or else from the top models."""
    limits = np.full((2, len(requested)), np.nan)
    if (full_fit := ensemble.get_full_fit()) is not None and full_fit.is_usable:
        limits = _compute_wald_limits(estimate_fit(full_fit), level, ensemble)[:, 0]
    if (unresolved := requested & np.isnan(limits).any(axis=0)).any():
        if ensemble.has_corrected_errors:
            estimate_models = partial(_estimate_individually, ensemble, estimate_fit)
        models = find_plausible_models(ensemble)
        lower, upper = _compute_envelope(ensemble, estimate_models, level, unresolved, models)
        limits = np.array([np.fmin(limits[0], lower), np.fmax(limits[1], upper)])
        # A term that is absent from all plausible models may still have a nonzero coefficient.
        if (unresolved := unresolved & (limits == 0).all(axis=0)).any():
            covering_limits = _compute_envelope(
                ensemble, estimate_models, level, unresolved, ensemble.find_covering_models(models)
            )
            covering_limits = np.where(covering_limits.any(axis=0), covering_limits, np.nan)
            limits[:, unresolved] = covering_limits[:, unresolved]
        if full_fit is not None:
            add_notes(
                ensemble.notes,
                "Where the model with every term gives no interval, the limits span those of the "
                "largest leading models that do.",
            )
    return np.where(requested, limits, np.nan)


def _get_term_keys(names: Sequence[str], predictors: Sequence[str]) -> list[frozenset[object]]:
    """Return the variables of each coefficient or term, including its part, if any."""
    # A part is recognised by its intercept.
    extended = [*names, *(f"{part}(Intercept)" for part in PART_NAMES)]
    terms = group_by_term(extended, predictors)
    keys = {column: key for key, term in terms.items() for column in term.columns}
    column_keys = parse_coefficient_keys(extended, predictors)[: len(names)]
    return [keys[column_key] for column_key in column_keys]


def _is_significant(ensemble: Ensemble, terms: tuple[int, ...]) -> bool:
    """Return whether a likelihood-ratio test rejects the full model without `terms`.

    Under BIC, a multi-column interaction can be highly significant and still have negligible
    weight.
    """
    full_fit = ensemble.get_full_fit()
    reduced_fit = ensemble.with_exclusions(terms, True).get_full_fit()
    if full_fit is None or reduced_fit is None or full_fit.k <= reduced_fit.k:
        return False
    inflation = max(ensemble.scoring.inflation, ensemble.error_inflation)
    statistic = 2 * (full_fit.loglik - reduced_fit.loglik) / inflation
    return bool(chdtrc(full_fit.k - reduced_fit.k, statistic) < _INTERACTION_TEST_LEVEL)


def _group_by_minor_interactions(
    ensemble: Ensemble, names: Sequence[str]
) -> dict[tuple[int, ...], Bools]:
    """Group coefficients by their interactions below `MIN_INTERACTION_WEIGHT`.

    Each set of interactions maps to a mask of the coefficients that all of them contain.
    """
    if not (any(":" in name for name in names) and ensemble.has_terms):
        return {}
    keys = _get_term_keys(names, ensemble.predictors)
    intercepts = {frozenset(), *(frozenset([(part,)]) for part in PART_NAMES)}
    term_keys = _get_term_keys(ensemble.labels, ensemble.predictors)
    superterms = {
        key: tuple(term for term, other_key in enumerate(term_keys) if key < other_key)
        for key in set(keys) - intercepts
    }
    groups = sorted(set(superterms.values()) - {()})

    def has_interaction(models: Ints) -> Bools:
        term_mask = ensemble.get_term_mask(models)
        return np.array([term_mask[:, group].any(axis=1) for group in groups], dtype=bool).T

    shares = ensemble.compute_weight_shares(has_interaction, len(groups)) if groups else ()
    return {
        group: np.array([superterms.get(key) == group for key in keys])
        for group, share in zip(groups, shares, strict=True)
        if share < MIN_INTERACTION_WEIGHT and not _is_significant(ensemble, group)
    }


def list_coefficient_views(
    ensemble: Ensemble, names: Sequence[str]
) -> list[tuple[Ensemble, Bools]]:
    """List, in order of preference, the views that set the limits of the coefficients `names`."""
    groups = _group_by_minor_interactions(ensemble, names)
    all_mask = np.ones(len(names), dtype=bool)
    views = [(ensemble.with_exclusions(terms, True), mask) for terms, mask in groups.items()]
    # A coefficient of a minor part has limits only in the models with that part.
    return [*views, (ensemble, all_mask), (ensemble.with_exclusions((), False), all_mask)]


def compute_valid_limits[M: AveragedModel](
    ensemble: ModelAverage[M],
    estimate_models: BatchEstimator,
    estimate_fit: Callable[[M], Estimates],
    level: float,
    requested: Bools,
    views: Sequence[tuple[ModelAverage[M], Bools]] = (),
) -> Floats:
    """Compute the lower and upper limits of the `requested` quantities, and NaN for the others.

    Each of `views` provides limits for the quantities in its mask that have none from an earlier
    view. By default, `ensemble` provides all limits.
    """

    def estimate_inflated_fit(fit: M) -> Estimates:
        return estimate_fit(fit.with_inflation(ensemble.error_inflation))

    limits, remaining = np.full((2, len(requested)), np.nan), requested.copy()
    for view, mask in views or [(ensemble, requested)]:
        if (selected := remaining & mask).any():
            computed = _compute_limits(
                view, estimate_models, estimate_inflated_fit, level, selected
            )
            limits[:, selected] = computed[:, selected]
            remaining &= np.isnan(limits).all(axis=0) | (limits == 0).all(axis=0)
    return limits
