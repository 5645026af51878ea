"""Model-averaged predictions of a selection, for rows of its sample."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from akaike.core.held_out import MAX_LOG_HAZARD, Horizon, Quantity
from akaike.core.sample import Sample
from akaike.models.censoring import compute_event_probability
from akaike.models.regression.batch import has_independent_scalar_rows
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.parallel import split_into_blocks
from akaike.search.top_k import ScoredModels
from akaike.selection.candidate_set import CandidateSet
from akaike.selection.model_average import compute_weights
from akaike.selection.ranking_result import RankingResult
from akaike.selection.selection_fit import compute_row_values

# The time that averaging may add to one validation. It is estimated, never measured, so that the
# result is the same on every machine.
_BUDGET_SECONDS = 0.5
_MIN_MODELS, _MAX_MODELS = 16, 2**16
# A bootstrap averages models in at least this many resamples.
_MIN_RESAMPLES = 20
# The estimated cost of a model in a batch, of a model fitted alone, and of each predicted row.
_BATCHED_SECONDS, _UNBATCHED_SECONDS, _ROW_SECONDS = 3e-5, 3e-3, 5e-8
# Stacking refits its models in about this many inner folds.
_STACK_FACTOR = 10
# The lowest-weight models are skipped while their total weight fraction is below this value.
_NEGLIGIBLE_WEIGHT = 1e-9
_BLOCK_VALUES = 2**19


class WeightedModels(NamedTuple):
    models: Ints
    weights: Floats
    #: Whether models with non-negligible weight may have been omitted.
    is_truncated: bool


def predict_in_batches(
    candidate_set: CandidateSet, models: Ints, rows: Ints
) -> Iterator[tuple[Ints, Floats]]:
    """Yield (indices, `compute_row_values` by model) for the `models` that batches can predict."""
    if not has_independent_scalar_rows(candidate_set.sample):
        return
    for indices, batch in candidate_set.iter_batches(models):
        if (
            batch.response.can_reach_boundary
            or (mean := batch.compute_pointwise("mean", rows)) is None
        ):
            continue
        values = np.stack([mean, np.asarray(batch.compute_pointwise("log_density", rows))], axis=1)
        if (is_finite := np.isfinite(values).all(axis=(1, 2))).any():
            yield indices[is_finite], values[is_finite]


def _drop_negligible(models: Ints, weights: Floats, is_truncated: bool) -> WeightedModels:
    order = np.argsort(-weights, kind="stable")
    remaining = np.cumsum(weights[order][::-1])[::-1] / weights.sum()
    retained = order[remaining > _NEGLIGIBLE_WEIGHT]
    return WeightedModels(models[retained], weights[retained], is_truncated)


@dataclass(frozen=True)
class Averager:
    """The weighting that `predict` would apply, for use on a repeated selection."""

    #: The number of top-ranked models that are weighted.
    model_limit: int
    #: `confidence_set` and `stack`, as they were applied to the ranking.
    steps: tuple[Callable[[RankingResult], RankingResult], ...]
    #: The number of models that `predict` weights, if known.
    model_count: int | None
    #: The number of initial trials that are averaged.
    trial_limit: int

    @classmethod
    def create(
        cls, ranking: RankingResult, trial_count: int, row_count: int, is_bootstrap: bool = False
    ) -> Self | None:
        """Create an averager for `trial_count` selections that each predict `row_count` rows.

        Return None if `ranking` has no weights.
        """
        ensemble, candidate_set = ranking.ensemble, ranking.candidate_set
        if ensemble.has_unknown_weights or (ranking.is_loss and ensemble.weighting is None):
            return None
        limit = model_count = ranking.n_models
        if ranking.reweighting_steps:
            limit = model_count = ranking.reweighting_steps[0][0]
        trial_limit = trial_count
        if candidate_set.scope is not None:
            batches = predict_in_batches(candidate_set, ranking.scored.models[:1], np.arange(1))
            seconds = _BATCHED_SECONDS if next(batches, None) else _UNBATCHED_SECONDS
            # A model is fitted once for its weight, and again for its predictions.
            seconds += 2 * candidate_set.estimate_seconds_per_model() + _ROW_SECONDS * row_count
            seconds *= _STACK_FACTOR if ranking.is_stacked else 1
            model_budget = _BUDGET_SECONDS / seconds
            min_trials = min(trial_count, _MIN_RESAMPLES) if is_bootstrap else trial_count
            per_trial = int(np.clip(model_budget / min_trials, _MIN_MODELS, _MAX_MODELS))
            limit = min(per_trial, limit or per_trial)
            trial_limit = int(np.clip(model_budget / limit, min_trials, trial_count))
        steps = tuple(step for _, step in ranking.reweighting_steps)
        return cls(limit or 1, steps, model_count, trial_limit)

    def compute_weights(self, candidate_set: CandidateSet, scored: ScoredModels) -> WeightedModels:
        """Compute the weights of `scored`, which holds the best `model_limit` models.

        Raise `InputError` if one of `steps` fails.
        """
        deltas, scope = scored.value - scored.value[0], candidate_set.scope
        is_weighted = deltas <= (np.inf if scope is None else scope.within)
        omitted_count = min(self.model_count or 10**30, 10**30) - len(deltas)
        is_truncated = bool(is_weighted.all() and omitted_count > 0)
        scored = scored.take(is_weighted)
        weights = compute_weights(scored.value, scored.value[0])
        weights /= weights.sum()
        if not self.steps:
            is_truncated &= bool(float(weights[-1]) > _NEGLIGIBLE_WEIGHT / max(omitted_count, 1))
            return _drop_negligible(scored.models, weights, is_truncated)
        table = pd.DataFrame({"weight": weights, "cumulative": np.cumsum(weights)})
        ranking = RankingResult("compare", "", candidate_set, scored, table, [])
        for step in self.steps:
            ranking = step(ranking)
        weights = ranking.table["weight"].to_numpy()
        return _drop_negligible(ranking.scored.models, weights, is_truncated)

    def get_fitted_weights(self, ranking: RankingResult) -> WeightedModels:
        """Return the weights of the original `ranking`, which is fitted to all rows."""
        if (weighting := ranking.ensemble.weighting) is not None:
            return _drop_negligible(ranking.scored.models, weighting.weights, False)
        scored = ranking.scored.take(slice(self.model_limit))
        if len(scored.value) < self.model_limit:
            outcome = ranking.candidate_set.rank_models(self.model_limit)
            scored = outcome.raise_if_interrupted().scored
        return self.compute_weights(ranking.candidate_set, scored)

    def describe_truncation(self) -> str:
        return (
            f"honest_averaged is approximate: to limit its cost, it averages the best "
            f"{self.model_limit:,} models of each selection, where predict averages all of them."
        )


class _PredictionAccumulator:
    """An accumulator of the `compute_row_values` of a weighted model average.

    A value that one model cannot predict is averaged over the other models.
    """

    def __init__(self, sample: Sample, frequencies: Floats, rows: Ints, is_hazard: bool) -> None:
        self._is_hazard = is_hazard
        self._totals, self._weights = np.zeros((2, 2 + len(sample.levels), len(rows)))
        self._risk, self._log_survival = np.zeros(len(rows)), np.full(len(rows), -np.inf)
        self._log_density = np.full(len(rows), -np.inf)
        # Densities are mixed by group, and a group's log-density is divided equally among its rows.
        self._unit_sizes: Floats | float = 1.0
        self._units, self._copies = None, np.maximum(frequencies[rows], 1)
        if sample.clusters is not None:
            self._units = np.unique(sample.clusters[rows], return_inverse=True)[1]
            self._unit_sizes = np.bincount(self._units, self._copies)[self._units]

    @np.errstate(all="ignore")
    def add(self, values: Floats, weights: Floats) -> None:
        """Accumulate `values` (models × quantities × rows) with the model `weights`."""
        if (units := self._units) is not None:
            values = values.copy()
            for densities in values[:, 1]:
                densities[:] = np.bincount(units, densities * self._copies)[units]
            values[:, 1] /= self._unit_sizes
        if (is_missing := np.isnan(values)).any():
            self._totals += np.tensordot(weights, np.where(is_missing, 0.0, values), 1)
            self._weights += np.tensordot(weights, ~is_missing, 1)
        else:
            self._totals += np.tensordot(weights, values, 1)
            self._weights += weights.sum()

        def accumulate_logs(total: Floats, logs: Floats) -> Floats:
            max_log = np.nan_to_num(np.fmax.reduce(logs))
            # fmax turns NaN into 0.
            block_total = max_log + np.log(weights @ np.fmax(np.exp(logs - max_log), 0.0))
            return np.asarray(np.logaddexp(total, block_total))

        self._log_density = accumulate_logs(self._log_density, values[:, 1] * self._unit_sizes)
        if self._is_hazard:
            self._risk += weights @ np.nan_to_num(compute_event_probability(values[:, 0]))
            self._log_survival = accumulate_logs(self._log_survival, -np.exp(values[:, 0]))

    @np.errstate(all="ignore")
    def get_values(self) -> Floats:
        values = self._totals / self._weights
        values[1] = (self._log_density - np.log(self._weights[1])) / self._unit_sizes
        if self._is_hazard:
            risk = self._risk / self._weights[0]
            hazard = np.log(self._weights[0]) - self._log_survival
            hazard = np.where(risk < 0.5, -np.log1p(-risk), hazard)
            # Where every baseline hazard is 0, the mean score keeps the order of the rows.
            values[0] = np.where(
                risk == 0, values[0], np.clip(np.log(hazard), -MAX_LOG_HAZARD, MAX_LOG_HAZARD)
            )
        return values


def predict_average(
    candidate_set: CandidateSet,
    weighted: WeightedModels,
    frequencies: Floats,
    rows: Ints,
    quantity: Quantity,
    new_groups: tuple[bool, ...] = (False,),
) -> list[Floats]:
    """Return the `compute_row_values` of the model average for each flag in `new_groups`.

    A flag is True if the groups are treated as unseen. `frequencies` has each row's frequency
    within one replicate of its group, whether or not the row is held out.
    """
    sample, is_hazard = candidate_set.sample.get_rows(), isinstance(quantity, Horizon)
    mixtures = [_PredictionAccumulator(sample, frequencies, rows, is_hazard) for _ in new_groups]
    for block in split_into_blocks(len(weighted.models), _BLOCK_VALUES // len(rows)):
        models, weights = weighted.models[block], weighted.weights[block]
        is_pending = np.ones(len(models), dtype=bool)
        for indices, values in predict_in_batches(candidate_set, models, rows):
            is_pending[indices] = False
            for mixture in mixtures:
                mixture.add(values, weights[indices])
        for index in np.flatnonzero(is_pending):
            fit = candidate_set.get_fit(models[index])
            for mixture, is_new in zip(mixtures, new_groups, strict=True):
                predicting_fit = fit.with_unseen_groups() if is_new else fit
                values = compute_row_values(predicting_fit, rows, quantity)[0]
                mixture.add(values[None], weights[index : index + 1])
    return [mixture.get_values() for mixture in mixtures]
