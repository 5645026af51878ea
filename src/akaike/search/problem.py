"""The data and criterion of a search, with methods that fit and score its sub-models.

The base class processes one model at a time, which supports any model class and criterion.
Subclasses add compiled paths and fall back to it for models whose batch results are unreliable.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from akaike.core.fit import FittedModel
from akaike.core.nesting import FittedPoint
from akaike.core.sample import SampleSummary
from akaike.criteria.criterion import Criterion
from akaike.criteria.excluded_rows import ExcludedRows
from akaike.criteria.options import ScoringOptions
from akaike.criteria.scorer import Scorer
from akaike.formula.coefficient_aliases import build_alias_map
from akaike.formula.formula import Formula
from akaike.models.regression.batch import RegressionBatch
from akaike.runtime.arrays import Floats, Ints
from akaike.search.estimates import FitEstimator
from akaike.search.space import count_terms, unpack_models
from akaike.search.top_k import ScoredModels, encode_flags


class SubsetProblem(ABC):
    formula: Formula
    sample: SampleSummary
    scoring: ScoringOptions
    #: The terms that each term requires.
    prerequisites: Sequence[Sequence[int]]
    #: Whether the misfit is a residual sum of squares, which a tree updates without refitting.
    is_least_squares = False
    #: Whether a search may skip models by their bounds, and whether it then proves optimality.
    can_prune, proves_optimality = False, True
    #: Whether a fit can stop below its global maximum, and whether the maxima are recorded.
    may_miss_maximum = records_maxima = False
    scorer_type = Scorer

    def __init__(self) -> None:
        #: For each criterion, a note on the first model whose score had a remark.
        self.remarks: dict[Criterion, str] = {}

    @abstractmethod
    def fit(self, terms: Sequence[int]) -> FittedModel:
        """Fit the sub-model with `terms`, exactly as its own formula would fit these rows."""

    @abstractmethod
    def with_frequencies(self, counts: Floats, copies_grouped: bool = False) -> Self:
        """Return the same problem on the training fold or resample given by `counts`."""

    @abstractmethod
    def with_response(self, y: Floats) -> Self: ...

    @abstractmethod
    def get_term_width(self, term: int) -> float:
        """Return the number of parameters that `term` adds."""

    def set_restart_point(self, terms: Sequence[int], point: FittedPoint) -> None:
        """Start every later fit of the sub-model `terms` from `point`, if `may_miss_maximum`."""
        raise NotImplementedError

    def expand_frequencies(self) -> Self:
        """Return the same problem with one row for each copy."""
        return self

    def fit_full_model(self) -> FittedModel:
        return self.fit(range(len(self.formula.terms)))

    def may_be_overdispersed(self, model: Ints) -> bool:
        """Return False if overdispersion can be excluded without an individual fit of `model`."""
        return False

    def with_options(self, scoring: ScoringOptions) -> Self:
        """Return the same problem with the options `scoring`, bound to its rows."""
        other = copy(self)
        scoring = scoring.with_fold_selector(self.sample, [self.formula], self.fit_full_model)
        other.scoring = scoring.bind_sample(self.sample, self.fit_full_model)
        if scoring.excluded_rows is None or scoring.sample is not self.sample:
            all_rows_scoring = replace(other.scoring, excluded_rows=ExcludedRows())
            excluded_rows = ExcludedRows(partial(self.get_reference_scorers, all_rows_scoring))
            other.scoring = replace(all_rows_scoring, excluded_rows=excluded_rows)
        return other

    def get_reference_scorers(self, scoring: ScoringOptions, criterion: Criterion) -> list[Scorer]:
        """Return the scorer of the full model, or an empty list if that model is saturated."""
        fit = self.fit_full_model()
        return [] if fit.k >= self.sample.n else [self.scorer_type(fit, scoring)]

    @property
    def candidate_term_count(self) -> int:
        return self.scoring.candidate_term_count or len(self.prerequisites)

    @property
    def excluded_rows(self) -> ExcludedRows:
        return self.scoring.excluded_rows or ExcludedRows()

    def prepare(self) -> None:  # noqa: B027
        """Precompute the data that all models share, so that workers do not repeat the work."""

    def get_relaxation(self) -> tuple[SubsetProblem, float]:
        """Return a problem and a factor whose product with its misfits bounds this criterion."""
        return self, 1.0

    @property
    def has_long_steps(self) -> bool:
        """Whether the cost of one step exceeds `LONG_WORK`."""
        return False

    @property
    def is_loss(self) -> bool:
        return self.scoring.criterion.is_loss

    @property
    def is_closed_form(self) -> bool:
        """Whether the criterion is a closed-form function of the misfit and the rank."""
        return False

    @property
    def is_bounded(self) -> bool:
        """Whether the misfit is a lower bound on the criterion, so that a tree can prune."""
        return False

    @property
    def has_fast_summation(self) -> bool:
        """Whether 2²⁴ models can be summed over in seconds."""
        return False

    @property
    def min_batch_size(self) -> int:
        """The smallest efficient batch of models, given the fixed cost of each call."""
        return 1

    def compute_penalised_criterion(
        self, criterion: Criterion, models: Ints, loglik: Floats, k: Floats
    ) -> Floats:
        """Compute a penalised likelihood criterion, including EBIC's multiplicity penalty."""
        value = criterion.compute_from_loglik(loglik, k, self.sample.effective_n, self.scoring.chat)
        if criterion.has_size_penalty:
            term_counts = count_terms(models)
            return value + criterion.compute_size_penalty(self.candidate_term_count, term_counts)
        return value

    def build_scorer(self, terms: Sequence[int], scoring: ScoringOptions) -> Scorer:
        scorer = self.scorer_type(self.fit(terms), scoring)
        scorer.term_counts = self.candidate_term_count, len(terms)
        return scorer

    def score(self, models: Ints, criterion: Criterion) -> ScoredModels:
        scored = ScoredModels.allocate(models)
        scoring = replace(self.scoring, criterion=criterion, also=())
        for row, terms in enumerate(unpack_models(models)):
            fit = (scorer := self.build_scorer(terms, scoring)).fit
            scored.value[row] = scorer.compute_value(criterion)
            if scorer.remarks:
                remark = f"For some models, such as {fit.name}, {scorer.remarks[0]}."
                self.remarks.setdefault(criterion, remark)
            scored.loglik[row], scored.k[row] = fit.loglik, fit.k
            scored.flags[row] = encode_flags(fit.flags)
        return scored

    def update_from_scores(self, scored: ScoredModels) -> None:  # noqa: B027
        """Record what `scored` implies for larger models."""

    def rescore(self, models: Ints) -> ScoredModels:
        """Score `models` by the ranking criterion, without fits implied by `update_from_scores`."""
        return self.score(models, self.scoring.criterion)

    def compute_lower_bounds(self, models: Ints) -> Floats | None:
        """Return inexpensive lower bounds on the ranking criterion, or None if there are none."""
        return None

    def compute_global_lower_bound(self) -> float:
        """Return the full model's unpenalised score, or -inf if it does not bound all models."""
        if (
            not (self.is_bounded and self.proves_optimality)
            or self.is_loss
            or len(self.prerequisites) >= self.sample.n
        ):
            return -np.inf
        relaxation, bound_scale = self.get_relaxation()
        if (fit := relaxation.fit_full_model()).flags.keys() - {"aliased"}:
            return -np.inf
        inflation = relaxation.scoring.criterion.get_inflation(relaxation.scoring.chat)
        return -2 * bound_scale * fit.loglik / inflation

    def estimate_seconds_per_model(self) -> float:
        """Return an initial estimate of the scoring time, used to size the first batch."""
        return 1.0

    def estimate_seconds_per_bound(self) -> float:
        """Estimate the time to compute one model's misfit during enumeration."""
        return self.estimate_seconds_per_model()

    def get_max_scorable_terms(self) -> int | None:
        """Return the maximum number of unaliased terms with a defined score, if rows limit it."""
        return None

    def flag_aliased(self, scored: ScoredModels) -> None:  # noqa: B027
        """Add the "aliased" flag to `scored` if `score` does not set it."""

    def get_coefficient_names(self) -> list[str]:
        """Return the coefficient names of all sub-models.

        A term has its fullest coding in the smallest model that contains it.
        """
        minimal_models = [
            sorted([*self.prerequisites[term], term]) for term in range(len(self.prerequisites))
        ]
        pairs = (sorted({*a, *b}) for a in minimal_models for b in minimal_models if a < b)
        fits = (self.fit(terms) for terms in [[], *minimal_models, *pairs])
        name_lists = (fit.get_identified_estimates()[0] for fit in fits if fit.is_usable)
        return list(dict.fromkeys(build_alias_map(name_lists, self.formula.predictors).values()))

    def get_estimator(self) -> FitEstimator:
        """Return the source of the sub-models' coefficients and predictions."""
        return FitEstimator(lambda model: self.fit(unpack_models(model[None])[0]))

    def iter_batches(self, models: Ints) -> Iterable[tuple[Ints, RegressionBatch]]:
        """Yield (indices, batch) for models that use a subset of the full design's columns."""
        return ()
