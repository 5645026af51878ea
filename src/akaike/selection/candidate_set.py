"""A selection procedure that can be rerun on other rows or another response."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from akaike.core.fit import FittedModel
from akaike.core.sample import SampleSummary
from akaike.criteria.criterion import Criterion
from akaike.criteria.options import ScoringOptions
from akaike.criteria.scorer import Scorer, build_excluded_rows
from akaike.formula.formula import Formula
from akaike.models.regression.batch import RegressionBatch
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.search.space import ModelSpace
from akaike.search.top_k import ScoredModels, SearchOutcome, compute_rank_order, encode_flags
from akaike.selection.ensemble import Ensemble, ListEnsemble
from akaike.selection.redundancy import find_redundant_fits

#: A column of a ranking's table.
TableColumn = np.ndarray | Sequence[object]


class SearchScope(NamedTuple):
    """The formula, model space and variants that a search covers."""

    formula: Formula
    space: ModelSpace
    within: float
    #: The families, if given as a list, and the parts that the search may omit.
    families: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()

    @property
    def choice_labels(self) -> list[str]:
        """The labels of the terms, the families (if several) and the optional parts."""
        labels = self.formula.labels
        short_names = {f"family({name})": name for name in self.families if len(self.families) > 1}
        short_names |= {f"{name}()": name for name in self.optional}
        return [
            *labels,
            *(long_name if name in labels else name for long_name, name in short_names.items()),
        ]


class CandidateSet(ABC):
    """A set of candidate models.

    A model is a row of integers: its term indices in a search, or its index in a list.
    """

    scoring: ScoringOptions
    sample: SampleSummary
    #: The label of each index that can occur in a model: a term or a candidate.
    choice_labels: list[str]
    #: None for listed candidates.
    scope: SearchScope | None = None
    #: False if the search prunes models using fits that may be unreliable.
    proves_optimality = True

    @abstractmethod
    def rank_models(self, top: int | None = None) -> SearchOutcome:
        """Return the best `top` models by the criterion; by default, the requested number."""

    def find_best_models(self, criteria: Sequence[Criterion], likely: Ints) -> list[Ints | None]:
        """Return the best model by each of `criteria`, or None where no model has a score.

        `likely` is a hint for the search.
        """
        best_models = []
        for criterion in criteria:
            candidate_set = self.with_options(replace(self.scoring, criterion=criterion))
            best = candidate_set.rank_models(1).raise_if_interrupted().scored
            best_models.append(None if np.isnan(best.value[0]) else best.models[0])
        return best_models

    @abstractmethod
    def get_scorer(self, model: Ints) -> Scorer: ...

    def may_be_overdispersed(self, model: Ints) -> bool:
        """Return False if overdispersion can be ruled out without fitting `model`."""
        return True

    def get_fit(self, model: Ints) -> FittedModel:
        return self.get_scorer(model).fit

    def iter_batches(self, models: Ints) -> Iterable[tuple[Ints, RegressionBatch]]:
        """Yield (indices, batch) pairs for `models`, as `SubsetProblem.iter_batches` does."""
        return ()

    def estimate_seconds_per_model(self) -> float:
        """Estimate the cost of listing one more model; 0 if all models are always scored."""
        return 0.0

    def get_variant_ids(self, models: Ints) -> Ints:
        """Return IDs that are equal for models known to differ only in their terms."""
        return np.arange(len(models))

    def find_redundant(self, models: Ints) -> Bools:
        """Return whether each of the ranked `models` is a better model plus extra terms."""
        return find_redundant_fits([self.get_fit(model) for model in models])

    @abstractmethod
    def describe_models(self, models: Ints) -> tuple[list[str], dict[str, TableColumn]]:
        """Return unique names for `models`, and the table columns that identify them."""

    def get_model_names(self, models: Ints) -> list[str]:
        return self.describe_models(models)[0]

    def get_component_labels(self, models: Ints) -> list[tuple[str, ...]]:
        """Return the labels of each model's searched components, excluding its family."""
        return [(name,) for name in self.get_model_names(models)]

    @property
    @abstractmethod
    def model_count(self) -> int | None:
        """The number of models, or None if it is unknown."""

    @abstractmethod
    def compute_scores(self, models: Ints, criterion: Criterion) -> Floats: ...

    @abstractmethod
    def with_options(self, scoring: ScoringOptions) -> Self: ...

    @abstractmethod
    def with_frequencies(self, counts: Floats, copies_grouped: bool = False) -> Self: ...

    @abstractmethod
    def with_response(self, y: Floats) -> Self: ...

    @abstractmethod
    def expand_frequencies(self) -> Self:
        """Return the candidate set with each row repeated according to its frequency."""

    @abstractmethod
    def build_ensemble(self, scored: ScoredModels, notes: list[str]) -> Ensemble:
        """Build the ensemble to average over, given its best models in `scored`."""

    def get_scoring_notes(self) -> list[str]:
        """Return the notes that were produced during scoring."""
        excluded_rows = self.scoring.excluded_rows
        return excluded_rows.get_notes(self.scoring.criteria, self.sample) if excluded_rows else []


@dataclass(eq=False)
class CandidateList(CandidateSet):
    """An explicit list of candidates."""

    fits: Sequence[FittedModel]
    choice_labels: list[str]
    scoring: ScoringOptions
    scorer_type = Scorer

    def __post_init__(self) -> None:
        # Use the sample with the most columns, which includes those that the folds may name.
        usable_fits = [fit for fit in self.fits if fit.is_usable] or self.fits
        self.sample = max(
            (fit.sample for fit in usable_fits),
            key=lambda sample: (len(sample.table.names), sample.y is not None),
        )
        get_full_fit = partial(max, usable_fits, key=_get_check_sort_key)
        self.scoring = self.scoring.with_fold_selector(self.sample, usable_fits, get_full_fit)
        self.scoring = self.scoring.bind_sample(
            self.sample, lambda: max(usable_fits, key=_get_chat_sort_key)
        )
        base_scoring = replace(self.scoring, excluded_rows=None)
        reference_scorers = [self.scorer_type(fit, base_scoring) for fit in self.fits]
        self.scoring = replace(base_scoring, excluded_rows=build_excluded_rows(reference_scorers))
        self.scorers = [scorer.with_options(self.scoring) for scorer in reference_scorers]
        if any(criterion.has_size_penalty for criterion in self.scoring.criteria):
            _set_term_counts(self.scorers)

    def rank_models(self, top: int | None = None) -> SearchOutcome:
        models = np.arange(len(self.fits))[:, None]
        value = self.compute_scores(models, self.scoring.criterion)
        loglik, k = np.array([(fit.loglik, fit.k) for fit in self.fits], dtype=np.float64).T
        flags = np.array([encode_flags(fit.flags) for fit in self.fits])
        order, sorted_values = compute_rank_order(value, k, models, self.scoring.criterion.is_loss)
        scored = ScoredModels(models, value, loglik, k, flags).take(order)
        scored = scored._replace(value=sorted_values)
        return SearchOutcome(scored.take(slice(top)), True, False, scored.take(scored.failed))

    def get_scorer(self, model: Ints) -> Scorer:
        return self.scorers[int(model[0])]

    def describe_models(self, models: Ints) -> tuple[list[str], dict[str, TableColumn]]:
        names = [self.choice_labels[i] for i in models[:, 0]]
        return names, {"model": names}

    @property
    def model_count(self) -> int:
        return len(self.fits)

    def compute_scores(self, models: Ints, criterion: Criterion) -> Floats:
        return np.array([self.get_scorer(model).compute_value(criterion) for model in models])

    def with_options(self, scoring: ScoringOptions) -> Self:
        return replace(self, scoring=scoring)

    def with_frequencies(self, counts: Floats, copies_grouped: bool = False) -> Self:
        fits = [
            fit.refit_bootstrap(counts) if copies_grouped else fit.refit(counts)
            for fit in self.fits
        ]
        return replace(self, fits=fits, scoring=replace(self.scoring, nested=True).unbind_sample())

    def with_response(self, y: Floats) -> Self:
        return replace(
            self,
            fits=[fit.with_response(y) for fit in self.fits],
            scoring=self.scoring.unbind_sample(),
        )

    def expand_frequencies(self) -> Self:
        return replace(self, fits=[fit.expand_counts() for fit in self.fits])

    def build_ensemble(self, scored: ScoredModels, notes: list[str]) -> Ensemble:
        return ListEnsemble(scored, self.scoring, self.sample.n, notes, self.fits)

    def get_scoring_notes(self) -> list[str]:
        pairs = zip(self.choice_labels, self.scorers, strict=True)
        scorer_notes = [
            f"{label}: {remark}." for label, scorer in pairs for remark in scorer.remarks
        ]
        return [*super().get_scoring_notes(), *scorer_notes]


def _set_term_counts(scorers: Sequence[Scorer]) -> None:
    """Set each scorer's term counts; the candidate terms are the union over all models."""
    terms_by_scorer = {
        s: set(filter(None, terms)) for s in scorers if (terms := s.fit.terms) is not None
    }
    candidate_term_count = len(set().union(*terms_by_scorer.values()))
    for scorer, model_terms in terms_by_scorer.items():
        scorer.term_counts = candidate_term_count, len(model_terms)


def _get_check_sort_key(fit: FittedModel) -> tuple[bool, float]:
    return fit.selected_fit.is_native, np.nan_to_num(fit.selected_fit.k)


def _get_chat_sort_key(fit: FittedModel) -> tuple[bool, float]:
    return fit.fixed_variance, fit.k
