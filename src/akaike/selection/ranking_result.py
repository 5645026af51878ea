"""The table of a candidate set's best models, and its notes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from akaike.core.fit import FittedModel
from akaike.core.flags import FATAL_FLAGS, FLAGS
from akaike.core.sample import SampleSummary
from akaike.criteria.catalogue import TABLE_CRITERIA
from akaike.criteria.criterion import Criterion
from akaike.criteria.options import ScoringOptions
from akaike.criteria.scorer import Scorer
from akaike.families.catalogue import get_generalising_families
from akaike.models.factory import compute_r_squared
from akaike.models.model import Candidate
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError, UnavailableError, format_count
from akaike.search.top_k import ScoredModels, SearchOutcome, encode_flags, format_flags
from akaike.selection.candidate_set import CandidateSet, TableColumn
from akaike.selection.ensemble import Ensemble
from akaike.selection.model_average import compute_weights
from akaike.selection.validation_result import ValidationResult
lazy from akaike.imputation.monte_carlo import RUNNER_UP_COUNT, describe_monte_carlo_error

EntryPoint = Literal["select", "compare", "distributions"]
# Up to this many rows with a flag get one note each; beyond it, one note gives an example.
_MAX_NOTES_PER_FLAG = 3
_EMPTY_TABLE = pd.DataFrame()


@dataclass(eq=False)
class RankingResult:
    """A completed ranking, as used by the inference and display code."""

    entry_point: EntryPoint
    #: The call that produced the ranking, for reports.
    call: str
    candidate_set: CandidateSet
    scored: ScoredModels
    table: pd.DataFrame
    #: Later steps append to this list.
    notes: list[str]
    exact: bool = True
    #: The candidates or selection as specified, with None for an externally fitted model.
    candidate_specs: Sequence[Candidate | None] = ()
    #: The name of the frequency column, if any.
    frequencies: str | None = None
    #: An upper bound on how far below the first row any other model could score.
    gap: float = 0.0
    #: For each reweighting applied: the row count of its input table, and its function.
    reweighting_steps: tuple[tuple[int, Callable[[RankingResult], RankingResult]], ...] = ()
    #: Cached results of later steps, which `replace` does not copy.
    verdict: tuple[str, str] | None = field(default=None, init=False)
    validation: ValidationResult | None = field(default=None, init=False)
    #: The checks and averages that the views display, with None for an unavailable one.
    display_cache: dict[str, pd.DataFrame | None] = field(default_factory=dict, init=False)

    @property
    def sample(self) -> SampleSummary:
        return self.candidate_set.sample

    @property
    def scoring(self) -> ScoringOptions:
        return self.candidate_set.scoring

    @property
    def criterion(self) -> Criterion:
        return self.scoring.criterion

    @property
    def n(self) -> int:
        return self.sample.n

    @property
    def n_models(self) -> int | None:
        return self.candidate_set.model_count

    @property
    def is_loss(self) -> bool:
        return self.criterion.is_loss

    @property
    def is_stacked(self) -> bool:
        return (weighting := self.ensemble.weighting) is not None and weighting.is_stacked

    @property
    def inexact_reason(self) -> Literal["failed", "unproven", "stopped"]:
        """The reason why `exact` is false."""
        if self.ensemble.has_unknown_weights:
            return "failed"
        return "stopped" if self.candidate_set.proves_optimality else "unproven"

    @cached_property
    def ensemble(self) -> Ensemble:
        return self.candidate_set.build_ensemble(self.scored, self.notes)

    @cached_property
    def integration_methods(self) -> list[str]:
        """The integration methods of the table's mixed models, even if the best is not one."""
        fits = self.ensemble.get_representative_fits() if self.sample.is_grouped else []
        return sorted({fit.selected_fit.integration for fit in fits} - {""})

    def get_model_name(self, row: int) -> str:
        """Return the name of `row`, including its family if the formula alone is ambiguous."""
        return self.candidate_set.get_model_names(self.scored.models[[row]])[0]

    @property
    def model_names(self) -> list[str]:
        return self.candidate_set.get_model_names(self.scored.models)

    def get_scorer(self, row: int) -> Scorer:
        return self.candidate_set.get_scorer(self.scored.models[row])

    def get_fit(self, row: int) -> FittedModel:
        return self.get_scorer(row).fit


def compute_delta_se(ranking: RankingResult, row_count: int, notes: list[str]) -> Floats:
    """Compute the standard error of delta for each of the first `row_count` rows."""
    best_scorer, standard_errors = ranking.get_scorer(0), np.full(row_count, np.nan)
    standard_errors[0], reasons = 0.0, set()
    for row in np.flatnonzero(~np.isnan(ranking.scored.value[:row_count]))[1:].tolist():
        try:
            standard_errors[row] = ranking.get_scorer(row).compute_delta_se(
                best_scorer, ranking.criterion
            )
        except UnavailableError as reason:
            reasons.add(f"delta_se is missing where a model cannot supply it: {reason}.")
    notes += sorted(reasons)
    return standard_errors


def _compute_r2(ranking: RankingResult) -> Floats:
    scored = ranking.scored
    values, rows = np.full(len(scored.value), np.nan), np.flatnonzero(~np.isnan(scored.value))
    variant_ids = ranking.candidate_set.get_variant_ids(scored.models[rows])
    for variant_rows in (rows[variant_ids == variant_id] for variant_id in np.unique(variant_ids)):
        try:
            values[variant_rows] = compute_r_squared(
                scored.loglik[variant_rows], ranking.get_fit(variant_rows[0])
            )
        except UnavailableError as reason:
            ranking.notes.append(f"r2 is missing where a model cannot supply it: {reason}.")
    return values


def _iter_flag_notes(ranking: RankingResult, names: Sequence[str]) -> Iterator[str]:
    present_flags = int(np.bitwise_or.reduce(ranking.scored.flags))
    for flag in (flag for flag in FLAGS if present_flags and present_flags & encode_flags([flag])):
        rows = np.flatnonzero(ranking.scored.flags & encode_flags([flag]))
        count_prefix = f"{len(rows):,} models, such as " * (len(rows) > _MAX_NOTES_PER_FLAG)
        for row in rows[: 1 if count_prefix else None]:
            scorer = ranking.get_scorer(row)
            cause = scorer.fit.flags.get(flag) or _DEFAULT_FLAG_CAUSES.get(flag)
            if flag == "undefined":
                reason = scorer.compute_value_with_reason(ranking.criterion)[1]
                cause = f"it has no {ranking.criterion}, as {reason}"
            yield f"Flagged {flag}: {count_prefix}{names[row]}: {cause}."


_DEFAULT_FLAG_CAUSES = {
    "aliased": "some of its columns determine each other",
    "separation": "it predicts some rows with near certainty",
    "perfect_fit": "it reproduces the response to rounding error",
    "boundary": "a parameter is at the edge of its range",
    "not_converged": "no maximum was found",
}


def _iter_column_notes(
    ranking: RankingResult, names: Sequence[str], columns: dict[str, TableColumn]
) -> Iterator[str]:
    """Yield notes that explain the missing values in requested criterion columns."""
    for criterion in ranking.scoring.criteria[1:]:
        values = np.asarray(columns[criterion.name])
        rows = np.flatnonzero(np.isnan(values) & ~np.isnan(ranking.scored.value))
        if len(rows):
            cause = ranking.get_scorer(rows[0]).compute_value_with_reason(criterion)[1]
            suffix = f" It is also missing for {format_count(len(rows) - 1, 'other model')}."
            note = f"There is no {criterion} for {names[rows[0]]}: {cause}."
            yield note + suffix * (len(rows) > 1)


def _iter_dispersion_notes(ranking: RankingResult) -> Iterator[str]:
    scoring = ranking.scoring
    if (chat := scoring.chat) is None:
        if ranking.candidate_set.may_be_overdispersed(ranking.scored.models[0]):
            yield from get_overdispersion_notes(ranking.get_fit(0), ranking.criterion)
        return
    source = "estimated from the largest model" if scoring.chat_estimated else "given"
    consequences = [f"That is why {scoring.criterion} ranks."] * (
        scoring.is_default_criterion and scoring.chat_estimated and scoring.criterion.is_quasi
    )
    if chat <= 1:
        consequences = ["That is not over 1, so QAIC and QAICc are AIC and AICc."]
    elif ranking.get_scorer(0).error_inflation > 1:
        consequences.append(f"Standard errors are multiplied by {chat**0.5:.3g}.")
    if scoring.is_default_criterion and scoring.chat_estimated:
        overdispersed_families = get_generalising_families(ranking.get_fit(0).family_name)[:1]
        consequences += [
            f"family={name!r} models it." for name in overdispersed_families if chat > 1
        ]
    yield " ".join([f"The overdispersion c-hat is {chat:.4g}, {source}.", *consequences])


def get_overdispersion_notes(fit: FittedModel, criterion: Criterion | None = None) -> list[str]:
    """Return overdispersion notes for a single `fit`, or for the best by `criterion`."""
    if not fit.is_overdispersed:
        return []
    chat = fit.estimate_overdispersion()
    subject = "this model" if criterion is None else "the best model"
    sentences = [f"The data are overdispersed: {subject} has a c-hat of {chat:.3g}, not 1."]
    if fit.get_error_inflation(None) > 1:
        sentences.append("Its intervals allow for that.")
    elif not fit.supports_quasi_likelihood:
        sentences.append("So its errors are too small.")
    if criterion is not None and criterion.is_penalised:
        sentences.append(f"Ranking by {criterion} favours large models: use criterion='qaicc'.")
    sentences += [
        f"family={name!r} models it." for name in get_generalising_families(fit.family_name)[:1]
    ]
    return [" ".join(sentences)] * (len(sentences) > 1)


def _describe_imputation_error(ranking: RankingResult) -> Iterator[str]:
    if ranking.sample.imputed_datasets is None:
        return
    values = ranking.scored.value[: RUNNER_UP_COUNT + 1]
    if len(rows := np.flatnonzero(np.isfinite(values)).tolist()) > 1:
        fits, names = list(map(ranking.get_fit, rows)), list(map(ranking.get_model_name, rows))
        yield from describe_monte_carlo_error(
            fits, names, values[rows] - values[0], ranking.scoring
        )


def _build_columns(ranking: RankingResult) -> dict[str, TableColumn]:
    candidate_set, scored, scoring = ranking.candidate_set, ranking.scored, ranking.scoring
    k = scored.k + (scoring.criterion.get_inflation(scoring.chat) > 1)
    n = ranking.sample.effective_n
    columns: dict[str, TableColumn] = {"k": k.astype(np.int64) if (k == np.round(k)).all() else k}
    columns["loglik"] = scored.loglik
    for criterion in dict.fromkeys([*TABLE_CRITERIA, *scoring.criteria]):
        if criterion == scoring.criterion:
            columns[criterion.name] = scored.value
        elif (
            criterion.is_penalised
            and not criterion.has_size_penalty
            and not ranking.sample.imputed_datasets
        ):
            columns[criterion.name] = criterion.compute_from_loglik(
                scored.loglik, scored.k, n, scoring.chat
            )
        else:
            columns[criterion.name] = candidate_set.compute_scores(scored.models, criterion)
    if "r2" in scoring.extra_columns:
        columns["r2"] = _compute_r2(ranking)
    columns["delta"] = scored.value - scored.value[0]
    if ranking.entry_point != "select" or "delta_se" in scoring.extra_columns:
        columns["delta_se"] = compute_delta_se(ranking, len(k), ranking.notes)
    if ranking.is_loss:
        weights = np.where(np.isnan(scored.value), 0.0, np.nan)
    else:
        weights = compute_weights(scored.value, scored.value[0])
        weights = weights / weights.sum()
    columns["weight"] = weights
    flag_texts = {bits: format_flags(bits) for bits in set(scored.flags.tolist())}
    columns["flag"] = [flag_texts[bits] for bits in scored.flags.tolist()]
    columns["cumulative"] = np.minimum(np.cumsum(weights), 1.0)
    columns["redundant"] = is_redundant = np.zeros(len(k), dtype=bool)
    scored_count = np.count_nonzero(~np.isnan(scored.value))
    is_redundant[:scored_count] = candidate_set.find_redundant(scored.models[:scored_count])
    return columns


def _format_early_stop_note(ranking: RankingResult, interrupted: bool) -> str:
    reason = "was interrupted" if interrupted else "reached its time limit"
    note = f"The search {reason}: these are the best models found so far, and are not proven best."
    if (gap := ranking.gap) == 0:
        return f"{note} No unseen model beats the first, but some may beat the others."
    bound_sentence = (
        f" No unseen model's {ranking.criterion} is more than {gap:.4g} below the first row's."
    )
    return note + bound_sentence * (gap < np.inf)


def _iter_search_notes(ranking: RankingResult) -> Iterator[str]:
    if not ranking.candidate_set.proves_optimality:
        yield (
            "This likelihood can have several maxima, and the space is too large to fit every "
            "model. The search skipped models by the best maxima that it found, which is no proof."
        )
    if ranking.n_models is None:
        yield "The constraints make this space too intricate to count, so n_models is unknown."
    term_count = len(ranking.candidate_set.choice_labels)
    if (
        ranking.entry_point == "select"
        and term_count > ranking.n
        and not ranking.criterion.has_size_penalty
    ):
        yield (
            f"With {term_count:,} candidate terms and {format_count(ranking.n, 'row')}, some will "
            "fit well by chance. Use criterion='ebic', which penalises the size of the search."
        )


def build_ranking(
    entry_point: EntryPoint,
    call: str,
    candidate_set: CandidateSet,
    outcome: SearchOutcome,
    notes: Sequence[str],
) -> RankingResult:
    scored, notes = outcome.scored, list(notes)
    if outcome.interrupted:
        candidate_set = candidate_set.with_options(
            replace(candidate_set.scoring, also=(), extra_columns=())
        )
    unexplained = np.isnan(scored.value) & (scored.flags & encode_flags(FATAL_FLAGS) == 0)
    scored.flags[unexplained] |= encode_flags(["undefined"])
    ranking = RankingResult(
        entry_point, call, candidate_set, scored, _EMPTY_TABLE, notes, outcome.exact
    )
    names, columns = candidate_set.describe_models(scored.models)
    flag_notes = list(_iter_flag_notes(ranking, names))
    if not len(names) or np.isnan(scored.value[0]):
        causes = flag_notes or ["No model meets keep, exclude, min_terms and max_terms together."]
        causes += ranking.scoring.get_fold_notes([ranking.criterion])
        raise InputError(f"No model can be ranked by {ranking.criterion}. {' '.join(causes)}")
    columns |= _build_columns(ranking)
    ranking.table = pd.DataFrame(columns, pd.RangeIndex(len(names)), copy=False)
    if not outcome.exact:
        ranking.gap = max(float(scored.value[0]) - float(outcome.lower_bound), 0.0)
        notes.insert(0, _format_early_stop_note(ranking, outcome.interrupted))
    notes += [
        *_iter_search_notes(ranking),
        *flag_notes,
        *_iter_column_notes(ranking, names, columns),
    ]
    notes += ranking.scoring.get_fold_notes(ranking.scoring.criteria)
    if not outcome.interrupted:
        notes += _describe_imputation_error(ranking)
    notes[:] = dict.fromkeys(
        [*notes, *_iter_dispersion_notes(ranking), *candidate_set.get_scoring_notes()]
    )
    # A distribution whose likelihood has no maximum is not a candidate, and has no terms.
    if entry_point != "distributions" and not outcome.interrupted:
        ranking.ensemble.check_failed_fits(outcome.failed)
    if ranking.ensemble.has_unknown_weights or not candidate_set.proves_optimality:
        ranking.exact, ranking.gap = False, np.inf
    return ranking
