"""Two sentences on a ranking: whether the top two models differ, and if AIC is valid."""

import numpy as np
lazy from scipy.special import chdtrc

from akaike.core.fit import FittedModel
from akaike.criteria.catalogue import TIC
from akaike.criteria.scorer import Scorer
from akaike.criteria.units import MIN_GROUPS_TO_RECOMMEND, count_groups
from akaike.runtime.errors import InputError, UnavailableError, format_list
from akaike.runtime.parallel import create_rng
from akaike.selection.ranking_result import RankingResult
from akaike.selection.redundancy import get_added_terms

# The warning requires TIC's penalty to be among the two most extreme draws from the fitted model,
# in either tail. That is a 2% level, which allows for the model having been selected.
_DRAW_COUNT, _EXTREME_RANK = 199, 2
# Stop early if the penalty is this many standard deviations from at least this many draws.
_EARLY_STOP_Z_SCORE, _MIN_DRAWS = 20.0, 19
# Above this many values, the penalty is approximately normal, and simulation takes seconds.
_MAX_SIMULATED_VALUES = 100_000
# The approximate cost of a refit with random effects, relative to one without.
_GROUPED_COST, _QUADRATURE_COST = 4, 10
# Leave-one-group-out runs by default up to this many refitted rows; the overhead of each refit
# counts as `_SETUP_ROWS` rows.
_MAX_REFITTED_ROWS, _SETUP_ROWS = 3_000_000, 5000
_CRITICAL_Z_SCORE = 3.0
# A penalty within this fraction of k changes no ranking, even if the difference is significant.
_NEGLIGIBLE_RELATIVE_DIFFERENCE = 0.1
# Optimism estimates are reported as far apart if they differ by over 1 and this fraction of k.
_LARGE_RELATIVE_DIFFERENCE = 0.25
_MIN_CLEAR_DELTA = 4


def _is_rejected(small: FittedModel, large: FittedModel, inflation: float) -> bool:
    """Return whether a likelihood-ratio test rejects `small` in favour of `large`.

    The test is conservative if `small` is on the boundary of the parameter space.
    """
    if large.sample.subjects is not None:  # The test assumes independent rows.
        return False
    if not (small.k < large.k and small.is_nested_in(large)):
        return False
    # Missing information inflates the statistic, as it does the penalty.
    df = large.k - small.k
    inflation += max(large.missing_data_penalty - small.missing_data_penalty, 0) / df
    return bool(chdtrc(df, 2 * (large.loglik - small.loglik) / inflation) < 0.05)


def describe_top_two(ranking: RankingResult) -> str:
    """Return a sentence on whether the data distinguish the best two models."""
    values = ranking.scored.value
    if len(values) < 2 or np.isnan(values[1]):
        return "Only one model is ranked here, so there is no runner-up to set against it."
    best, runner_up, delta = ranking.get_scorer(0), ranking.get_scorer(1), values[1] - values[0]
    if extra_terms := get_added_terms(best.fit, runner_up.fit):
        return (
            f"The runner-up is the best model plus {format_list(extra_terms)}, which does not "
            f"improve {ranking.criterion.label}."
        )
    if delta == 0:
        return "The data do not tell the two leaders apart: they score the same."
    try:
        se = runner_up.compute_delta_se(best, ranking.criterion)
    except UnavailableError:
        se = np.nan
    se_text = "no standard error" if np.isnan(se) else f"a standard error of {se:.3g}"
    delta_text = f"the runner-up is {delta:.3g} behind, with {se_text}"
    has_clear_lead = delta > (0 if ranking.is_loss else _MIN_CLEAR_DELTA)
    if has_clear_lead and delta > 2 * se:
        return f"The data tell the two leaders apart: {delta_text}."
    inflation = max(ranking.scoring.inflation, best.error_inflation)
    if has_clear_lead and not ranking.is_loss and _is_rejected(runner_up.fit, best.fit, inflation):
        return (
            f"The data tell the two leaders apart: the runner-up is {delta:.3g} behind, and is a "
            "special case of the best model that a likelihood-ratio test rejects."
        )
    if has_clear_lead and np.isnan(se):
        return f"The best model leads: {delta_text} to say how much that could vary."
    if has_clear_lead and not ranking.is_loss:
        return (
            f"The best model leads by {delta:.3g}, but with a standard error of {se:.3g} that "
            "could be much more or less in another sample."
        )
    return f"The data do not tell the two leaders apart: {delta_text}."


def _is_extreme_by_simulation(fit: FittedModel, trace: float, seed: int) -> bool:
    """Run a Monte Carlo test of `trace`, stopping as soon as the result is clear."""
    fit, above_count, below_count, draws = fit.expand_counts(), 0, 0, list[float]()
    for draw_index in range(_DRAW_COUNT):
        refit = fit.with_response(fit.draw_response(create_rng(seed, draw_index)))
        simulated_trace = (
            refit.sample.get_rows().compute_total(refit.compute_influence())
            if refit.is_usable
            else np.nan
        )
        above_count += not simulated_trace < trace
        below_count += not simulated_trace > trace
        if min(above_count, below_count) >= _EXTREME_RANK:
            return False
        draws.append(simulated_trace)
        if len(draws) < _MIN_DRAWS:
            continue
        if abs(trace - np.mean(draws)) > _EARLY_STOP_Z_SCORE * np.std(draws):
            break
    return True


def _is_tic_penalty_discrepant(scorer: Scorer, trace: float) -> bool:
    """Return whether TIC's optimism estimate `trace` differs significantly from k."""
    fit, seed = scorer.fit, scorer.scoring.seed
    if not abs(trace - fit.k) > _NEGLIGIBLE_RELATIVE_DIFFERENCE * fit.k:
        return False
    grouped = fit.sample.is_grouped
    cost = _GROUPED_COST**grouped * _QUADRATURE_COST ** (fit.integration == "quadrature")
    if fit.sample.n * fit.k * cost <= _MAX_SIMULATED_VALUES:
        try:
            return _is_extreme_by_simulation(fit, trace, seed)
        except UnavailableError, InputError:
            # In small samples, TIC's penalty is biased low by more than its standard error.
            if trace < fit.k:
                return False
    # There may be few independent groups despite many rows.
    if grouped and trace < fit.k:
        return False
    return bool(abs(trace - fit.k) > _CRITICAL_Z_SCORE * scorer.compute_trace_se())


def _is_loo_fast(fit: FittedModel) -> bool:
    clusters, rows_per_refit = fit.sample.clusters, len(fit.sample) + _SETUP_ROWS
    refitted_rows = 0 if clusters is None else int(clusters.max()) * rows_per_refit
    return fit.has_fast_loo and refitted_rows < _MAX_REFITTED_ROWS


def describe_optimism(ranking: RankingResult) -> str:
    """Return a sentence comparing the best model's optimism by AIC, TIC and LOO."""
    fit, chat = (scorer := ranking.get_scorer(0)).fit, ranking.scoring.inflation
    if np.isnan(fit.loglik):
        return "The best model has no likelihood, so AIC and TIC say nothing about its optimism."
    if "separation" in fit.flags:
        return (
            "The best model is separated, so AIC is unreliable for it: its likelihood has no "
            "maximum, and k does not estimate its optimism."
        )
    k, tic = fit.k + fit.missing_data_penalty, scorer.compute_value(TIC) / 2 + fit.loglik
    is_requested = scorer.scoring.includes_loo
    loo = scorer.compute_loo_optimism() if is_requested or _is_loo_fast(fit) else np.nan
    estimates = {"AIC": k, f"QAIC (c-hat * {k:.3g})": chat * k if chat > 1 else np.nan, "TIC": tic}
    estimates["leave-one-group-out" if fit.sample.is_grouped else "leave-one-out"] = loo
    parts = [f"{value:.3g} by {name}" for name, value in estimates.items() if not np.isnan(value)]
    sentence = f"The optimism of the best model's log-likelihood is {format_list(parts)}"
    # On imputed datasets, each draw of the test would need its own imputations.
    if np.isnan(tic) or chat > 1 or fit.sample.imputed_datasets or fit.flags.keys() - {"aliased"}:
        return f"{sentence}."
    group_count, caveat = count_groups(fit.sample), ""
    if group_count is not None and group_count < MIN_GROUPS_TO_RECOMMEND:
        caveat = f", but {group_count} groups are too few for the other estimates to be reliable"
    if _is_tic_penalty_discrepant(scorer, tic):
        # The other criteria do not assume that the optimism is k.
        advice = ", and tic or loo is the safer criterion" * ranking.criterion.is_penalised
        return (
            f"{sentence}: these disagree by more than chance, so AIC's premise that the model is "
            f"right fails{caveat or advice}."
        )
    if np.nanmax([k, tic, loo]) - np.nanmin([k, tic, loo]) > max(1, _LARGE_RELATIVE_DIFFERENCE * k):
        advice = ", so check the ranking by loo" * (not ranking.criterion.is_held_out)
        return f"{sentence}: these are far apart, if perhaps by chance{caveat or advice}."
    return f"{sentence}, with no sign that AIC's premise fails."


def get_verdict(ranking: RankingResult) -> tuple[str, str]:
    if ranking.verdict is None:
        ranking.verdict = describe_top_two(ranking), describe_optimism(ranking)
    return ranking.verdict
