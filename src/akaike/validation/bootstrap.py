"""The bootstrap estimate of the optimism of a selection procedure."""

from functools import partial

import numpy as np

from akaike.core.fit import FittedModel
from akaike.core.sample import Sample
from akaike.criteria.bootstrap import draw_resample
from akaike.criteria.folds import Folds, encode_column
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import InputError, format_count
from akaike.selection.candidate_set import CandidateSet
from akaike.selection.ranking_result import RankingResult
from akaike.selection.validation_result import ValidationResult
from akaike.validation.averaged import Averager, predict_average
from akaike.validation.evaluation import compute_metrics
from akaike.validation.internal import (
    MetricEstimate,
    SelectionTrial,
    build_held_out_predictions,
    build_validation_result,
    compute_apparent_metrics,
    find_successes,
    report_missing_units,
    run_trial,
)
from akaike.validation.metrics import Metric
from akaike.validation.strata import NO_BASELINE_NOTE, draw_half_sample, has_small_strata

# The number of resamples whose out-of-bag predictions are plotted.
_PLOTTED_RESAMPLE_COUNT = 20


def _run_bootstrap_trial(
    candidate_set: CandidateSet,
    averager: Averager | None,
    best: FittedModel,
    groups: Ints | None,
    seed: int,
    replicate: int,
) -> tuple[SelectionTrial, list[dict[str, float]]] | str:
    """Return the trial, and each metric on the original rows minus that on the resample.

    The differences are those of the winner, and then of any model average. The trial's `values` are
    restricted to the out-of-bag rows, whose indices form the first row.
    """
    sample, scoring = candidate_set.sample.get_rows(), candidate_set.scoring
    if groups is not None and has_small_strata(sample):
        counts = draw_half_sample(sample, groups, seed, replicate)
    else:
        counts = draw_resample(sample, seed, replicate, groups)
    rows = np.arange(len(sample))
    averager = averager if averager and replicate < averager.trial_limit else None
    trial = run_trial(candidate_set, averager, counts, rows, True)
    if isinstance(trial, str):
        return trial
    in_bag_rows = np.flatnonzero(counts)

    def compute_differences(
        values: Floats, conditional_values: Floats | None = None
    ) -> dict[str, float]:
        fitted = values if conditional_values is None else conditional_values
        resample_metrics = compute_metrics(
            best, sample, in_bag_rows, fitted[:, in_bag_rows], counts[in_bag_rows], scoring
        )
        original_metrics = compute_metrics(best, sample, rows, values, sample.counts, scoring)
        return {
            name: original_metrics[name].value - resample_metrics[name].value
            for name in resample_metrics
        }

    differences = [compute_differences(trial.values, trial.conditional_values)]
    if trial.averaged_values:
        is_winner = trial.averaged_values[0] is trial.values
        differences.append(
            differences[0] if is_winner else compute_differences(*trial.averaged_values)
        )
    out_of_bag_rows = np.flatnonzero((counts == 0) & (replicate < _PLOTTED_RESAMPLE_COUNT))
    values = np.vstack([out_of_bag_rows, trial.values[:, out_of_bag_rows]])
    return trial._replace(values=values, conditional_values=None, averaged_values=()), differences


def _compute_apparent_average_metrics(
    ranking: RankingResult, averager: Averager
) -> dict[str, Metric]:
    """Compute the apparent metrics of the model average."""
    sample, scoring = ranking.sample.get_rows(), ranking.scoring
    rows = np.arange(len(ranking.sample))
    weighted = averager.get_fitted_weights(ranking)
    (values,) = predict_average(
        ranking.candidate_set,
        weighted,
        sample.get_within_cluster_counts(),
        rows,
        scoring.predicted_quantity,
    )
    return compute_metrics(ranking.get_fit(0), sample, rows, values, sample.counts, scoring)


def _get_resampling_groups(sample: Sample, scheme: object) -> Ints | None:
    """Return the groups to resample: those of `scheme`, unless they split a cluster."""
    if not isinstance(scheme, Folds) or scheme.groups is None:
        return sample.strata if has_small_strata(sample) else sample.clusters
    groups, clusters = encode_column(sample, scheme.groups, "groups"), sample.clusters
    if clusters is not None and len(np.unique([clusters, groups], axis=1).T) > clusters.max() + 1:
        return clusters
    return groups


def _average_finite(values: Floats) -> float:
    is_finite = np.isfinite(values)
    return float(values[is_finite].mean()) if is_finite.any() else np.nan


def run_bootstrap_validation(ranking: RankingResult, reps: int, seed: int) -> ValidationResult:
    candidate_set, scheme, notes = ranking.candidate_set, ranking.scoring.cv, list[str]()
    notes += candidate_set.sample.get_leakage_notes()
    if isinstance(scheme, Folds) and scheme.time is not None:
        raise InputError(
            "bootstrap ignores the time order of cv. Validate by the folds in time order instead."
        )
    if candidate_set.sample.crossed:
        return report_missing_units(ranking, "the bootstrap")
    if (default := ranking.scoring.fold_choice.scheme) != scheme and default.time is not None:
        notes.append(
            f"The rows are serially correlated in {default.time}, which a bootstrap ignores. "
            "Validate by folds instead: by default they are in time order."
        )
    best = ranking.get_fit(0)
    if ranking.criterion.is_held_out or ranking.is_stacked or candidate_set.sample.is_grouped:
        candidate_set = candidate_set.expand_frequencies()
        best = candidate_set.get_fit(ranking.scored.models[0])
    groups = _get_resampling_groups(candidate_set.sample.get_rows(), scheme)
    averager = Averager.create(ranking, reps, len(candidate_set.sample), is_bootstrap=True)
    task = partial(_run_bootstrap_trial, candidate_set, averager, best, groups, seed)
    outcomes = ranking.scoring.workers.map(task, range(reps), "Validating")
    find_successes(outcomes, "resample", notes)
    results = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    apparent, honest = compute_apparent_metrics(ranking), dict[str, MetricEstimate]()
    for name, metric in apparent.items():
        optimism = np.array([differences[0][name] for _, differences in results])
        finite_optimism = optimism[np.isfinite(optimism)]
        if len(finite_optimism) < len(optimism) and not np.isnan(metric.value):
            count_text = format_count(len(optimism) - len(finite_optimism), "resample")
            notes.append(f"{name} is undefined or infinite in {count_text}, and is over the rest.")
        # Across resamples, the optimism varies as apparent minus true performance does.
        standard_error = (
            finite_optimism.std(ddof=1) * np.sqrt(1 + 1 / len(finite_optimism))
            if len(finite_optimism) > 1
            else np.nan
        )
        standard_error = np.nan if np.isnan(metric.value) else standard_error
        honest[name] = MetricEstimate(metric.value + _average_finite(optimism), standard_error)
    if averager is not None:
        apparent_averaged = _compute_apparent_average_metrics(ranking, averager)
        paired = [differences for _, differences in results if len(differences) > 1]
        for name, metric in apparent_averaged.items():
            # The winner's optimism, known from every resample, is a control variate.
            excess = np.array([average[name] - winner[name] for winner, average in paired])
            shift = metric.value - apparent[name].value + _average_finite(excess)
            honest[name] = honest[name]._replace(honest_averaged=honest[name].honest + shift)
        if averager.trial_limit < reps:
            notes.append(
                f"The difference between honest_averaged and honest is estimated from the first "
                f"{averager.trial_limit:,} resamples."
            )
    trials, sample = [trial for trial, _ in results], candidate_set.sample.get_rows()
    method = f"the bootstrap with {reps:,} resamples"
    if by_strata := groups is not None and has_small_strata(sample):
        method = f"{reps:,} half-samples of whole strata"
    elif groups is not None:
        method += " of whole groups"
    out_of_bag = np.hstack([trial.values for trial in trials])
    rows = out_of_bag[0].astype(np.intp)
    resamples = np.repeat(np.arange(len(trials)), [trial.values.shape[1] for trial in trials])
    predictions = build_held_out_predictions(
        sample,
        rows,
        out_of_bag[1:],
        sample.counts[rows],
        resamples,
        "out-of-bag rows",
        ranking.scoring,
    )
    if by_strata:
        notes.append(NO_BASELINE_NOTE)
        honest |= dict.fromkeys(["mse", "deviance"], MetricEstimate())
        predictions = None
    return build_validation_result(
        ranking, trials, apparent, honest, averager, method, notes, predictions
    )
