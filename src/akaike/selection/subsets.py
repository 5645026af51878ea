"""The candidate set of all sub-models of a formula."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np

from akaike.criteria.criterion import Criterion
from akaike.criteria.options import ScoringOptions
from akaike.criteria.scorer import Scorer
from akaike.models.regression.batch import RegressionBatch
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.parallel import split_into_blocks
from akaike.search import best_models
from akaike.search.incremental_qr import sort_by_shared_prefix
from akaike.search.jobs import compute_batch_size
from akaike.search.problem import SubsetProblem
from akaike.search.run import search_subsets
from akaike.search.space import NO_TERM, ModelSpace, count_terms, pack_models
from akaike.search.top_k import ScoredModels, SearchOutcome
from akaike.selection.candidate_set import CandidateSet, SearchScope, TableColumn
from akaike.selection.redundancy import find_redundant_subsets
from akaike.selection.restarts import SearchResult, restart_searches
from akaike.selection.search_limits import SearchLimits
from akaike.selection.weighted_sums import SubsetEnsemble


@dataclass(eq=False)
class SubsetCandidateSet(CandidateSet):
    problem: SubsetProblem
    space: ModelSpace
    limits: SearchLimits
    _scorers: dict[tuple[int, ...], Scorer] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.scoring, self.sample = self.problem.scoring, self.problem.sample
        self.proves_optimality = self.problem.proves_optimality
        self.choice_labels = self.problem.formula.labels
        self.scope = SearchScope(self.problem.formula, self.space, self.limits.within)

    def may_be_overdispersed(self, model: Ints) -> bool:
        return self.problem.may_be_overdispersed(model)

    def iter_batches(self, models: Ints) -> Iterable[tuple[Ints, RegressionBatch]]:
        return self.problem.iter_batches(models)

    def estimate_seconds_per_model(self) -> float:
        return self.problem.estimate_seconds_per_model()

    def with_default_criterion(self, notes: list[str]) -> Self:
        """Switch to QAICc if the criterion is the default and the data are overdispersed."""
        scoring, term_count = self.scoring, len(self.space)
        if (
            not scoring.is_default_criterion
            or scoring.criterion.is_quasi
            or not self.problem.formula.is_plain
        ):
            return self
        if not self.may_be_overdispersed(pack_models([range(term_count)], term_count)[0]):
            return self
        quasi_scoring = scoring.adjust_for_overdispersion(self.problem.fit_full_model(), notes)
        return self if quasi_scoring is scoring else self.with_options(quasi_scoring)

    def rank_models(self, top: int | None = None) -> SearchOutcome:
        limits = self.limits if top is None else self.limits.with_top(top)
        outcome, term_indices = self.run_search(limits), np.arange(len(self.space))
        result = SearchResult(self.problem, self.space, outcome, term_indices)
        return restart_searches([result], np.ones((1, 1), dtype=bool), limits)[0]

    def run_search(self, limits: SearchLimits) -> SearchOutcome:
        return search_subsets(
            self.problem, self.space, limits.top, limits.within, limits.time_limit
        )

    def find_best_models(self, criteria: Sequence[Criterion], likely: Ints) -> list[Ints | None]:
        if best_models.can_share_enumeration(self.problem, self.space, criteria):
            return best_models.find_best_models(self.problem, self.space, criteria, likely)
        return super().find_best_models(criteria, likely)

    def get_scorer(self, model: Ints) -> Scorer:
        terms = tuple(sorted(model[model != NO_TERM].tolist()))
        scorer = self._scorers.get(terms)
        if scorer is None:
            scorer = self.problem.build_scorer(terms, self.scoring)
            # Each fit holds a design matrix, so cache only the first few, usually the best models.
            if len(self._scorers) < 2:
                self._scorers[terms] = scorer
        return scorer

    def get_component_labels(self, models: Ints) -> list[tuple[str, ...]]:
        terms, ends = np.sort(models, axis=1), np.cumsum(count_terms(models)).tolist()
        labels = tuple(np.array(self.choice_labels, object)[terms[terms != NO_TERM]].tolist())
        model_labels = [labels[start:end] for start, end in pairwise([0, *ends])]
        formula = self.problem.formula
        if formula.lower_degrees:
            return list(map(formula.omit_lower_degrees, model_labels))
        return model_labels

    def get_variant_ids(self, models: Ints) -> Ints:
        return np.zeros(len(models), np.intp)

    def find_redundant(self, models: Ints) -> Bools:
        return find_redundant_subsets(models, len(self.space))

    def describe_models(self, models: Ints) -> tuple[list[str], dict[str, TableColumn]]:
        names = self.problem.formula.format_submodels(terms := self.get_component_labels(models))
        return names, {"model": names, "terms": np.fromiter(terms, object, len(terms))}

    @property
    def model_count(self) -> int | None:
        return self.space.size

    def compute_scores(self, models: Ints, criterion: Criterion) -> Floats:
        problem = self.problem.with_options(replace(self.scoring, criterion=criterion))
        problem.prepare()
        problem.excluded_rows.get_causes(criterion)
        sorted_models, order = sort_by_shared_prefix(models)
        models_per_batch = compute_batch_size(problem, problem.estimate_seconds_per_model())
        batches = [
            sorted_models[block] for block in split_into_blocks(len(models), models_per_batch)
        ]
        # Return the remarks with the values, because a worker process scores a copy of the problem.
        results = self.scoring.workers.map(
            lambda batch: (problem.score(batch, criterion).value, problem.remarks),
            batches,
            criterion.name,
        )
        for _, remarks in results:
            problem.remarks.update(remarks | problem.remarks)
        values = np.empty(len(models))
        values[order] = np.concatenate([value for value, _ in results])
        return values

    def with_options(self, scoring: ScoringOptions) -> Self:
        return replace(self, problem=self.problem.with_options(scoring))

    def with_frequencies(self, counts: Floats, copies_grouped: bool = False) -> Self:
        return replace(self, problem=self.problem.with_frequencies(counts, copies_grouped))

    def with_response(self, y: Floats) -> Self:
        return replace(self, problem=self.problem.with_response(y))

    def expand_frequencies(self) -> Self:
        return replace(self, problem=self.problem.expand_frequencies())

    def build_ensemble(self, scored: ScoredModels, notes: list[str]) -> SubsetEnsemble:
        base_args = scored, self.scoring, self.sample.n, notes
        return SubsetEnsemble(
            *base_args, self.limits, self.run_search, self.choice_labels, self.problem, self.space
        )

    def get_scoring_notes(self) -> list[str]:
        return [*super().get_scoring_notes(), *self.problem.remarks.values()]
