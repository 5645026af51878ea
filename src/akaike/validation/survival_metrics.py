"""Prediction metrics for a censored response, from each row's log cumulative hazard."""

from dataclasses import replace

import numpy as np
import pandas as pd

from akaike.core.frame import build_model_frame
from akaike.core.held_out import MAX_LOG_HAZARD
from akaike.core.sample import Sample
from akaike.data.table import to_table
from akaike.formula.terms import parse_formula
from akaike.models.censoring import (
    compute_event_probability,
    compute_horizon_status,
    get_unsupported_reason,
    is_right_censored,
)
from akaike.models.factory import fit_formula
from akaike.models.model import Model
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import UnavailableError
from akaike.runtime.parallel import Workers
from akaike.selection.candidates import has_comparable_likelihoods
from akaike.selection.ranking_result import RankingResult
from akaike.validation.concordance import compute_concordance
from akaike.validation.metrics import Metric

_SLOPE_FORMULA = "Surv(start, stop, event) ~ score + strata(stratum)"


def compute_hazard_slope(
    endpoints: Floats,
    strata: Ints,
    score: Floats,
    counts: Floats,
    offset: Floats | None = None,
    is_log_hazard: bool = True,
) -> Metric:
    """Compute the coefficient of `score` in a Cox model, which is 1 under perfect calibration.

    If `is_log_hazard`, `offset` is held fixed. Otherwise it is included as a covariate.
    """
    row_influence, event, is_used = np.full(len(score), np.nan), endpoints[1] < np.inf, counts > 0
    if (
        not (counts @ event and is_right_censored(endpoints))
        or (np.abs(score[is_used]) == MAX_LOG_HAZARD).any()
    ):
        return Metric(np.nan, row_influence)
    stop, start = np.unique(endpoints[::2], return_inverse=True)[1].reshape(2, -1)
    columns = {"start": start, "stop": stop, "event": event, "stratum": strata, "count": counts}
    model = Model(_SLOPE_FORMULA, "cox", frequencies="count")
    if offset is not None:
        columns["shift"], score = offset, score - offset * is_log_hazard
        term = "offset(shift)" if is_log_hazard else "shift"
        model = replace(model, formula=f"{_SLOPE_FORMULA} + {term}")
    # A score that is constant within strata differs there only by rounding.
    score = score - score[np.unique(strata, return_index=True)[1]][pd.factorize(strata, True)[0]]
    table = to_table(pd.DataFrame(columns | {"score": score.round(10)}), [])
    formula, workers = parse_formula(model.formula, table, []), Workers(1, False)
    frame = build_model_frame(table, [formula], model.option_columns)
    response = model.build_response(formula, frame)
    fit = fit_formula("", formula, response, frame, workers)
    if fit.flags:
        return Metric(np.nan, row_influence)
    slope = fit.solution.compute_estimates()[0][0]
    try:
        solution, scores = fit.solution, fit.compute_derivatives()[0]
        slope_root = solution.to_raw[solution.reported_columns[0]] @ solution.get_score_root()
        row_influence[is_used] = scores @ slope_root * counts.sum()
        row_influence[~is_used] = 0.0
    except UnavailableError:
        return Metric(np.nan, row_influence)
    return Metric(float(slope), row_influence)


def compute_survival_metrics(
    sample: Sample,
    rows: Ints,
    values: Floats,
    counts: Floats,
    horizon: float | None,
    folds: Ints,
    offset: Floats | None,
    is_log_hazard: bool,
) -> dict[str, Metric]:
    """Compute the metrics from `values`: the log cumulative hazards and log-densities of `rows`.

    Rows are compared only within their fold, because the folds' baselines differ, both randomly and
    with a bias against their held-out rows. `offset` and `is_log_hazard` are as in
    `compute_hazard_slope`.
    """
    assert sample.endpoints is not None
    endpoints, (score, log_density) = sample.endpoints[:, rows], values
    # Scores at a zero baseline hazard are comparable only with each other.
    strata = (score < -MAX_LOG_HAZARD) + (0 if sample.strata is None else 2 * sample.strata[rows])
    means = {"deviance": -2 * log_density}
    if horizon is not None:
        failed, weights = compute_horizon_status(endpoints, counts, horizon)
        means = {"mse": weights * (failed - compute_event_probability(score)) ** 2, **means}
    metrics = {name: Metric(float(np.average(v, weights=counts)), v) for name, v in means.items()}
    if np.isnan(score).any():
        return metrics | dict.fromkeys(("calibration_slope", "concordance"), Metric(np.nan, score))
    fold_strata = strata + folds * (strata.max() + 1)
    concordance_metric = compute_concordance(endpoints, fold_strata, score, counts)
    if folds.any():  # A fold's sum would count each of its pairs twice.
        concordance_metric = concordance_metric._replace(influence=concordance_metric.influence / 2)
    if is_right_censored(sample.endpoints):
        metrics["calibration_slope"] = compute_hazard_slope(
            endpoints, fold_strata, score, counts / sample.count_unit, offset, is_log_hazard
        )
    return metrics | {"concordance": concordance_metric}


def apply_survival_caveats(
    table: pd.DataFrame, ranking: RankingResult, notes: list[str]
) -> pd.DataFrame:
    """Return `table` without its inapplicable metrics, and append explanations to `notes`."""
    horizon, sample = ranking.scoring.horizon, ranking.sample.get_rows()
    if horizon is not None:
        notes.append(f"mse is the Brier score at {sample.response} = {horizon:g}.")
    elif not get_unsupported_reason(sample.endpoints):
        notes.append("For the Brier score too, make the ranking with a horizon.")
    if not has_comparable_likelihoods(ranking.ensemble.get_representative_fits()):
        notes.append("There is no deviance, as the likelihoods of these models cannot be compared.")
        return table.drop(index="deviance")
    return table
