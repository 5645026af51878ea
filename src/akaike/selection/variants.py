"""A combined search of a formula under each family, with and without optional parts.

A model is a row of indices into `choice_labels`: its variant's markers, followed by its terms.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from akaike.core.fit import FittedModel
from akaike.criteria.criterion import Criterion
from akaike.criteria.excluded_rows import ExcludedRows
from akaike.criteria.options import ScoringOptions
from akaike.criteria.scorer import Scorer
from akaike.models.regression.batch import RegressionBatch
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.search.jobs import get_time
from akaike.search.top_k import ScoredModels, SearchOutcome, TopK
from akaike.selection.candidate_set import CandidateSet, SearchScope, TableColumn
from akaike.selection.candidates import check_comparable
from akaike.selection.redundancy import find_redundant_subsets
from akaike.selection.restarts import SearchResult, restart_searches
from akaike.selection.search_limits import SearchLimits
from akaike.selection.subsets import SubsetCandidateSet
from akaike.selection.union_ensemble import UnionEnsemble
from akaike.selection.variant import SearchVariant, concatenate_scored, split_by_variant


def _iter_reference_scorers(
    variants: Sequence[SearchVariant], scoring: ScoringOptions, criterion: Criterion
) -> Iterator[Scorer]:
    for subsets in (variant.subsets for variant in variants):
        all_rows_scoring = replace(scoring, sample=subsets.sample, excluded_rows=ExcludedRows())
        yield from subsets.problem.get_reference_scorers(all_rows_scoring, criterion)


def _fit_full_model(variants: Sequence[SearchVariant]) -> FittedModel:
    fits = (variant.subsets.problem.fit_full_model() for variant in variants)
    return max(fits, key=lambda fit: (fit.is_usable, fit.k))


def _restart_variants(
    outcomes: dict[SearchVariant, SearchOutcome], limits: SearchLimits
) -> dict[SearchVariant, SearchOutcome]:
    """Restart fits until no likelihood is below that of a nested model of any variant."""
    variants, results = [variant for variant in outcomes if variant.is_supported], []
    for variant in variants:
        scored, subsets = outcomes[variant].scored, variant.subsets
        models = variant.to_local(scored.models)
        outcome = outcomes[variant]._replace(scored=scored._replace(models=models))
        results.append(SearchResult(subsets.problem, subsets.space, outcome, variant.term_indices))
    contains = np.array(
        [[a is b or b.null_fit.is_nested_in(a.null_fit) for b in variants] for a in variants]
    )
    restarted = restart_searches(results, contains, limits)
    return {
        variant: outcome._replace(
            scored=outcome.scored._replace(models=variant.to_global(outcome.scored.models))
        )
        for variant, outcome in zip(variants, restarted, strict=True)
    }


@dataclass(eq=False)
class VariantCandidateSet(CandidateSet):
    variants: Sequence[SearchVariant]
    scope: SearchScope = field()
    limits: SearchLimits
    scoring: ScoringOptions

    def __post_init__(self) -> None:
        """Give all variants the same c-hat and the same rows excluded from scoring."""
        self.sample, self.choice_labels = self.variants[0].subsets.sample, self.scope.choice_labels
        is_bound = self.scoring.excluded_rows is not None and self.scoring.sample is self.sample
        fit_full_model = partial(_fit_full_model, self.variants)
        self.scoring = self.scoring.with_fold_selector(
            self.sample, [self.scope.formula], fit_full_model
        )
        self.scoring = self.scoring.bind_sample(self.sample, self._fit_chat_model)
        if not is_bound:
            get_scorers = partial(_iter_reference_scorers, self.variants, self.scoring)
            self.scoring = replace(self.scoring, excluded_rows=ExcludedRows(get_scorers))
        variant_scoring = replace(self.scoring, chat_estimated=False)
        self.variants = [variant.with_options(variant_scoring) for variant in self.variants]
        self.proves_optimality = all(variant.subsets.proves_optimality for variant in self.variants)

    def _fit_chat_model(self) -> FittedModel:
        chat_variant = max(self.variants, key=lambda v: v.null_fit.fixed_variance)
        return chat_variant.subsets.problem.fit_full_model()

    def rank_models(self, top: int | None = None) -> SearchOutcome:
        null_fits = [variant.null_fit for variant in self.variants]
        labels = [f"{variant.family}: {variant.null_fit.name}" for variant in self.variants]
        check_comparable(null_fits, labels, self.scoring)
        limits = self.limits if top is None else self.limits.with_top(top)
        return self._run_search(limits, restart=True)

    def _run_search(self, limits: SearchLimits, restart: bool = False) -> SearchOutcome:
        """Search each variant with an equal share of the remaining time.

        A variant that times out is retried once if more time is then available.
        """
        deadline, outcomes = get_time() + limits.time_limit, dict[SearchVariant, SearchOutcome]()
        # Search the variant with the highest null likelihood first, as its cutoff prunes the most.
        queue = sorted(self.variants, key=lambda v: -np.nan_to_num(v.null_fit.loglik, nan=-np.inf))
        time_budgets, interrupted = dict.fromkeys(queue, -np.inf), False
        try:
            while queue and not interrupted:
                seconds = max(deadline - get_time(), 0) / len(queue)
                variant = queue.pop(0)
                if seconds <= time_budgets[variant]:
                    continue
                cutoff = self._merge_outcomes(outcomes, limits)[1]
                outcome = variant.run_search(replace(limits, time_limit=seconds), cutoff)
                if variant not in outcomes and not outcome.exact:
                    queue.append(variant)
                if variant not in outcomes or outcome.exact:
                    outcomes[variant] = outcome
                time_budgets[variant], interrupted = seconds, outcome.interrupted
        except KeyboardInterrupt:
            if not outcomes:
                raise
            interrupted = True
        if restart and not interrupted:
            outcomes |= _restart_variants(outcomes, limits)
            interrupted = any(outcome.interrupted for outcome in outcomes.values())
        exact = not interrupted and all(outcome.exact for outcome in outcomes.values())
        failed = concatenate_scored([o.failed for o in outcomes.values()])
        lower_bound = (
            -np.inf
            if interrupted or exact
            else min(o.lower_bound for o in outcomes.values() if not o.exact)
        )
        return SearchOutcome(
            self._merge_outcomes(outcomes, limits)[0], exact, interrupted, failed, lower_bound
        )

    def _merge_outcomes(
        self, outcomes: dict[SearchVariant, SearchOutcome], limits: SearchLimits
    ) -> tuple[ScoredModels, float]:
        """Return the merged table, and the cutoff above which no model can enter it."""
        top_k = TopK(limits.top, limits.within, self.scoring.criterion.is_loss, 0)
        scored = top_k.select_top(
            concatenate_scored([outcome.scored for outcome in outcomes.values()])
        )
        values = np.nan_to_num(scored.value, nan=np.inf)
        last_value = values[-1] if len(values) == limits.top else np.inf
        return scored, min(last_value, values.min(initial=np.inf) + limits.within)

    def get_scorer(self, model: Ints) -> Scorer:
        ((variant, _, local_models),) = split_by_variant(self.variants, model[None])
        return variant.subsets.get_scorer(local_models[0])

    def may_be_overdispersed(self, model: Ints) -> bool:
        ((variant, _, local_models),) = split_by_variant(self.variants, model[None])
        return variant.subsets.problem.may_be_overdispersed(local_models[0])

    def iter_batches(self, models: Ints) -> Iterator[tuple[Ints, RegressionBatch]]:
        for variant, rows, variant_models in split_by_variant(self.variants, models):
            if variant.is_supported:
                for indices, batch in variant.subsets.iter_batches(variant_models):
                    yield rows[indices], batch

    def estimate_seconds_per_model(self) -> float:
        searches = (variant.subsets for variant in self.variants if variant.is_supported)
        return max((float(search.estimate_seconds_per_model()) for search in searches), default=0.0)

    def find_redundant(self, models: Ints) -> Bools:
        """Find redundant models within each family, treating the family as another term."""
        return find_redundant_subsets(models, len(self.choice_labels))

    def describe_models(self, models: Ints) -> tuple[list[str], dict[str, TableColumn]]:
        formulas, families, terms = np.empty((3, len(models)), object)
        for variant, rows, local_models in split_by_variant(self.variants, models):
            formulas[rows], variant_columns = variant.subsets.describe_models(local_models)
            families[rows], terms[rows] = variant.family, variant_columns["terms"]
        names = [f"{family}: {text}" for family, text in zip(families, formulas, strict=True)]
        columns = {"model": formulas.tolist(), "family": families.tolist(), "terms": terms}
        return (names if len(self.scope.families) > 1 else columns["model"]), columns

    def get_component_labels(self, models: Ints) -> list[tuple[str, ...]]:
        labels, formula = self.choice_labels, self.scope.formula
        first_part_index, model_labels = len(labels) - len(self.scope.optional), []
        for model in np.sort(models, axis=1).tolist():
            terms = [term for term in model if term < len(formula.terms)]
            included_parts = [
                self.scope.optional[i - first_part_index]
                for i in model
                if first_part_index <= i < len(labels)
            ]
            # A part that has terms is represented by those terms.
            empty_parts = (
                name
                for name in included_parts
                if name not in set(map(formula.get_part_name, terms))
            )
            part_labels = (f"{name}(1)" if name in formula.parts else name for name in empty_parts)
            model_labels.append(
                (*formula.omit_lower_degrees([labels[term] for term in terms]), *part_labels)
            )
        return model_labels

    @property
    def model_count(self) -> int | None:
        sizes = [variant.subsets.model_count for variant in self.variants]
        return None if None in sizes else sum(filter(None, sizes))

    def get_variant_ids(self, models: Ints) -> Ints:
        variant_ids = np.zeros(len(models), np.intp)
        for variant_id, (_, rows, _) in enumerate(split_by_variant(self.variants, models)):
            variant_ids[rows] = variant_id
        return variant_ids

    def compute_scores(self, models: Ints, criterion: Criterion) -> Floats:
        values = np.full(len(models), np.nan)
        for variant, rows, local_models in split_by_variant(self.variants, models):
            if variant.is_supported:
                values[rows] = variant.subsets.compute_scores(local_models, criterion)
        return values

    def with_options(self, scoring: ScoringOptions) -> Self:
        return replace(self, scoring=scoring)

    def _map_subsets(
        self, transform: Callable[[SubsetCandidateSet], SubsetCandidateSet], nested: bool = False
    ) -> Self:
        variants = [variant.map_subsets(transform) for variant in self.variants]
        scoring = replace(self.scoring, nested=nested or self.scoring.nested).unbind_sample()
        return replace(self, variants=variants, scoring=scoring)

    def with_frequencies(self, counts: Floats, copies_grouped: bool = False) -> Self:
        return self._map_subsets(
            lambda subsets: subsets.with_frequencies(counts, copies_grouped), nested=True
        )

    def with_response(self, y: Floats) -> Self:
        return self._map_subsets(lambda subsets: subsets.with_response(y))

    def expand_frequencies(self) -> Self:
        return self._map_subsets(SubsetCandidateSet.expand_frequencies)

    def build_ensemble(self, scored: ScoredModels, notes: list[str]) -> UnionEnsemble:
        base_args = scored, self.scoring, self.sample.n, notes
        return UnionEnsemble(
            *base_args, self.limits, self._run_search, self.choice_labels, self.variants
        )

    def get_scoring_notes(self) -> list[str]:
        return [
            remark for variant in self.variants for remark in variant.subsets.get_scoring_notes()
        ]
