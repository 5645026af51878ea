"""The common base of the subset problems for linear models and GLMs."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from akaike.core.designs import ModelDesign
from akaike.core.fit import FittedModel
from akaike.core.frame import ModelFrame
from akaike.core.response import Response, ResponseSummary
from akaike.core.response_spec import has_fixed_variance, is_classical, supports_quasi_likelihood
from akaike.criteria.bootstrap import compute_mean_optimism, format_resample_failures
from akaike.criteria.catalogue import EIC
from akaike.criteria.criterion import Criterion, RowLoss, Statistic
from akaike.criteria.excluded_rows import ExcludedRows
from akaike.criteria.options import ScoringOptions
from akaike.formula.design import Design
from akaike.formula.formula import Formula
from akaike.models.factory import fit_formula, fit_regression
from akaike.models.regression.base import RegressionFit
from akaike.models.regression.batch import RegressionBatch
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.interrupts import LONG_WORK
from akaike.search import prediction
from akaike.search.estimates import Estimates, FitEstimator
from akaike.search.incremental_qr import IncrementalQR
from akaike.search.kernels.gram_schmidt import RANK
from akaike.search.problem import SubsetProblem
from akaike.search.separation import SeparatingSets, is_completely_separated
from akaike.search.space import ModelSpace, unpack_models
from akaike.search.subproblem import FullModelExpansion, Subproblem
from akaike.search.top_k import ScoredModels, encode_flags


class RegressionProblem(SubsetProblem):
    """A regression problem whose tree orders models by the key (misfit + shift) / slope.

    The shift and slope depend on the rank.
    """

    can_prune = True

    def __init__(
        self,
        model_frame: ModelFrame,
        response: ResponseSummary,
        design: ModelDesign,
        scoring: ScoringOptions,
    ) -> None:
        super().__init__()
        fixed_variance = has_fixed_variance(design.layout.formula, response)
        supports_quasi = supports_quasi_likelihood(design.layout.formula, response)
        constrains_variance = fixed_variance or supports_quasi
        #: Whether the data could show more variance than the family allows.
        self.can_show_overdispersion = constrains_variance and not response.sample.is_binary
        self.model_frame, self.response, self.design = model_frame, response, design
        self.layout, self.sample, self.scoring = design.layout, response.sample, scoring
        self.formula, self.prerequisites = self.layout.formula, self.layout.required_terms
        self.cache: dict[object, Any] = {}
        self.separating_sets = SeparatingSets(len(self.prerequisites))

    @property
    def qr(self) -> IncrementalQR:
        if "qr" not in self.cache:
            self.cache["qr"] = IncrementalQR(self.layout, self._compute_r_factor())
        return self.cache["qr"]  # type: ignore[no-any-return]

    def prepare(self) -> None:
        _ = self.qr

    @property
    def has_long_steps(self) -> bool:
        columns, rows = self.design.matrix.shape
        return bool(columns**2 * max(columns, rows) > LONG_WORK)

    def get_relaxation(self) -> tuple[Self, float]:
        """Return the problem restricted to the scored rows, and the factor for its bounds.

        A row's held-out likelihood is at most its likelihood in the fit to all rows. The joint
        likelihood of the scored rows in that fit is at most their likelihood in a fit to them
        alone.
        """
        criterion = self.scoring.criterion
        if not (self.excluded_rows.get_causes(criterion) and self.is_bounded):
            return self, 1.0
        counts = self.excluded_rows.get_scored_counts(criterion, self.sample.get_rows())
        relaxation = self.with_frequencies(counts, self.sample.copies_grouped)
        relaxation.scoring = replace(
            relaxation.scoring,
            criterion=self.scoring.resolve_criterion(criterion),
            excluded_rows=ExcludedRows(),
        )
        return relaxation, 1.0 if self.is_loss else self.sample.n / relaxation.sample.n

    @abstractmethod
    def _compute_r_factor(self) -> Floats:
        """Compute R of the weighted design, with the response (or zeros) as the last column."""

    @abstractmethod
    def compute_thresholds(self) -> Floats:
        """Return the slope and shift for each rank, for the criterion or else its lower bound."""

    @abstractmethod
    def to_tree_key(self, value: Floats) -> Floats: ...

    @abstractmethod
    def score_tree_results(self, models: Ints, results: Floats) -> ScoredModels:
        """Score a tree's `models` from its misfits, for a closed-form criterion."""

    @abstractmethod
    def to_lower_bounds(self, results: Floats) -> Floats:
        """Convert a tree's misfits to lower bounds, for a criterion that has no closed form."""

    def compute_expansion(self, subproblem: Subproblem) -> FullModelExpansion:
        return subproblem.full_model

    def configure_pruning(self, space: ModelSpace) -> Self:
        """Decide whether the search of `space` uses pruning, and return this problem."""
        return self

    @abstractmethod
    def _compute_linear_estimates(
        self, models: Ints, targets: Floats
    ) -> tuple[Estimates, Floats, Bools]:
        """Return the estimates of `targets`, the dispersions and the mask of unreliable models."""

    def _with_data(
        self, response: Response, design: ModelDesign, model_frame: ModelFrame, nested: bool
    ) -> Self:
        scoring = replace(self.scoring, nested=nested or self.scoring.nested).unbind_sample()
        design = design if isinstance(design, Design) else design.with_family(response.family)
        other = type(self)(model_frame, response, design, scoring)
        other.can_prune, other.proves_optimality = self.can_prune, self.proves_optimality
        return other.with_options(scoring)

    def with_frequencies(self, counts: Floats, copies_grouped: bool = False) -> Self:
        response = self.response.get_rows().with_frequencies(counts, copies_grouped)
        return self._with_data(response, self.design, self.model_frame, True)

    def with_response(self, y: Floats) -> Self:
        response = self.response.get_rows().with_values(y)
        return self._with_data(response, self.design, self.model_frame, False)

    def expand_frequencies(self) -> Self:
        if (self.sample.get_rows().counts == 1).all():
            return self
        rows = self.sample.get_rows().get_expanded_indices()
        response = self.response.get_rows().take(rows)
        model_frame = replace(
            self.model_frame, positions=response.sample.positions, counts=response.sample.counts
        )
        return self._with_data(response, self.design.take(rows), model_frame, False)

    def fit(self, terms: Sequence[int]) -> RegressionFit:
        fit = self._fit_submodel(self.formula.build_submodel(terms), terms)
        return self.restore_maximum(fit, terms)

    def restore_maximum[FitType: FittedModel](self, fit: FitType, terms: Sequence[int]) -> FitType:
        """Return `fit`, moved to the maximum that the search scored if that is a different one."""
        return fit

    def _fit_submodel(self, formula: Formula, terms: Sequence[int]) -> RegressionFit:
        workers = self.scoring.workers
        if len(formula.terms) < len(self.formula.terms) or not self.layout.is_regular:
            return fit_formula(
                formula.text, formula, self.response.get_rows(), self.model_frame, workers
            )
        return fit_regression(formula.text, self.response.get_rows(), self.design, workers)

    @cached_property
    def full_model(self) -> RegressionFit:
        """The full model's fit, with its columns in the order of `layout` if that is regular."""
        return self._fit_submodel(self.formula, range(len(self.formula.terms)))

    def get_term_width(self, term: int) -> float:
        return float(self.layout.starts[term + 1] - self.layout.starts[term])

    @property
    def is_closed_form(self) -> bool:
        return self.scoring.criterion.is_closed_form

    @property
    def min_batch_size(self) -> int:
        if self.scoring.criterion.requires is Statistic.BOOTSTRAP:
            return 2048 if self.is_least_squares else 16
        return 1

    @property
    def is_bounded(self) -> bool:
        """Whether the misfit bounds the criterion. Holding rows out cannot improve their fit."""
        criterion = self.scoring.resolve_criterion(self.scoring.criterion)
        # The bound holds for an entire fold, but not for the scored subset of a fold.
        if criterion.uses_folds and (
            self.excluded_rows.get_causes(criterion) or not self.scoring.has_uniform_coverage
        ):
            return False
        if criterion.is_held_out and criterion.row_loss is RowLoss.SQUARED:
            response = self.response
            return self.is_least_squares and response.transform is None and not response.is_weighted
        return criterion.is_bounded_by_misfit

    def get_max_scorable_terms(self) -> int | None:
        if not self.is_closed_form or len(self.layout) + 4 < self.sample.effective_n:
            return None
        return int(np.isfinite(self.compute_thresholds()[1]).sum()) - 1 - int(self.layout.starts[0])

    def _build_scored_models(
        self, models: Ints, loglik: Floats, rank: Floats, criterion: Criterion
    ) -> ScoredModels:
        """Build the scored batch, with values only if `criterion` is a penalised likelihood."""
        k = rank + self.is_least_squares
        value = np.full(len(k), np.nan)
        if criterion.is_penalised:
            value = self.compute_penalised_criterion(criterion, models, loglik, k)
        return ScoredModels(models, value, loglik, k, np.zeros(len(k), np.int16))

    def _rescore_unreliable(
        self, scored: ScoredModels, unreliable: Bools, criterion: Criterion
    ) -> ScoredModels:
        if unreliable.any():
            scored.put(unreliable, SubsetProblem.score(self, scored.models[unreliable], criterion))
        return scored

    def _score_eic(
        self, scored: ScoredModels, compute_optimism: Callable[[int], Floats]
    ) -> ScoredModels:
        """Score by EIC. Flagged models are rescored individually.

        `compute_optimism` returns each model's A + C for one resample.
        """
        resample_count = self.scoring.bootstrap
        with np.errstate(all="ignore"):
            draws = np.array([compute_optimism(task) for task in range(resample_count)])
            mean, failure_counts = compute_mean_optimism(draws)
        scored.value[:] = 2 * (mean - scored.loglik)
        unreliable = (scored.flags != 0) | np.isnan(scored.loglik)
        if max_failure_count := int(failure_counts[~unreliable & ~np.isnan(mean)].max(initial=0)):
            failures = format_resample_failures(max_failure_count, resample_count)
            remark = f"For some models, as many as {failures}, and eic is the mean over the rest."
            self.remarks.setdefault(EIC, remark)
        return self._rescore_unreliable(scored, unreliable, EIC)

    def compute_nominal_ranks(self, models: Ints) -> Ints:
        starts = self.layout.starts
        widths = np.concatenate([starts[1:] - starts[:-1], [0]])
        return np.asarray(starts[0] + widths.take(models, mode="clip").sum(axis=1))

    def flag_aliased(self, scored: ScoredModels) -> None:
        nominal, rank = self.compute_nominal_ranks(scored.models), scored.k - self.is_least_squares
        if not self.layout.is_regular:
            deficient = np.flatnonzero(rank < nominal)
            nominal[deficient] = [
                self.layout.compute_nominal_rank(sorted(terms))
                for terms in unpack_models(scored.models[deficient])
            ]
        scored.flags[rank < nominal] |= encode_flags(["aliased"])

    def compute_ranks(self, models: Ints) -> Floats:
        return self.qr.fit(models)[:, RANK]

    def update_from_scores(self, scored: ScoredModels) -> None:
        if (
            self.sample.is_binary
            and self.is_closed_form
            and self.layout.is_regular
            and self.formula.is_plain
        ):
            self.separating_sets.add(scored.models[is_completely_separated(scored)])

    def rescore(self, models: Ints) -> ScoredModels:
        if not (separated := self.separating_sets.is_separated(models)).any():
            return super().rescore(models)
        criterion = self.scoring.criterion
        ranks = self.compute_ranks(models)
        scored = self._build_scored_models(models, np.zeros(len(models)), ranks, criterion)
        scored.put(~separated, super().rescore(models[~separated]))
        return scored

    def get_coefficient_names(self) -> list[str]:
        if not self.layout.is_regular:
            return super().get_coefficient_names()
        return [self.layout.names[j] for j in self.layout.display_order]

    def estimate_targets(self, models: Ints, targets: Floats) -> tuple[Estimates, Floats, Bools]:
        """Estimate `targets`, each scaled to a maximum entry of 1 as the aliasing test requires."""
        scales = np.abs(targets).max(axis=0, initial=1e-300)
        estimates, dispersion, unreliable = self._compute_linear_estimates(models, targets / scales)
        estimates.estimate[...] *= scales
        estimates.se[...] *= scales
        return estimates, dispersion, unreliable

    @property
    def is_classical(self) -> bool:
        return is_classical(self.formula, self.response)

    @property
    @abstractmethod
    def batch_type(self) -> type[RegressionBatch]: ...

    @abstractmethod
    def build_batch(self, models: Ints) -> tuple[RegressionBatch, Bools]:
        """Return the batch of the `models` that need no individual fit, and their mask."""

    def get_estimator(self) -> FitEstimator:
        return prediction.RegressionEstimator(self)

    def iter_batches(self, models: Ints) -> Iterable[tuple[Ints, RegressionBatch]]:
        return prediction.iter_batches(self, models, 1) if self.layout.is_regular else ()

    @property
    def is_clustered(self) -> bool:
        """Whether errors are cluster-robust, which requires an individual fit of each model."""
        return self.sample.subjects is not None
