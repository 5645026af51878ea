"""A subset problem that absorbs a factor with very many levels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from akaike.core.designs import get_mean_design
from akaike.core.fit import FittedModel
from akaike.core.predictive import MixtureComponent
from akaike.core.predictor import PredictionTarget
from akaike.core.response import Response
from akaike.core.sample import Sample
from akaike.criteria.catalogue import AIC
from akaike.criteria.criterion import Criterion
from akaike.data.table import Table
from akaike.formula.design import Design
from akaike.formula.formula import Formula
from akaike.formula.layouts import PartLayouts
from akaike.formula.reference_grid import ReferenceGrid
from akaike.models.absorbed.factor import AbsorbedFactor
from akaike.models.absorbed.fit import fit_absorbed
from akaike.models.absorbed.objective import AbsorbedObjective
from akaike.models.factory import build_design
from akaike.models.regression.batch import RegressionBatch
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.search.estimates import BatchEstimator, FitEstimator
from akaike.search.likelihood import LikelihoodProblem
from akaike.search.linear import LinearProblem
from akaike.search.problem import SubsetProblem
from akaike.search.regression import RegressionProblem
from akaike.search.space import NO_TERM, ModelSpace, unpack_models
from akaike.search.top_k import ScoredModels, encode_flags

# The approximate number of fits in a tree search, and the time of one multiplication in a Hessian.
_TREE_FIT_COUNT, _SECONDS_PER_OPERATION = 3000, 1e-10


class _ProfiledProblem(LikelihoodProblem):
    response: Response
    factor: AbsorbedFactor

    @cached_property
    def objective(self) -> AbsorbedObjective:
        return AbsorbedObjective(self.response, self.design, self.scoring.workers, self.factor)

    def _rescore_unreliable(
        self, scored: ScoredModels, unreliable: Bools, criterion: Criterion
    ) -> ScoredModels:
        scored.loglik[unreliable] = np.nan
        return scored


def _build_within_problem(
    base_problem: RegressionProblem, factor: AbsorbedFactor
) -> _ProfiledProblem | LinearProblem:
    """Build the problem for the other terms, conditional on `factor`."""
    response, design = base_problem.response.get_rows(), base_problem.design
    weights = response.weights
    if not base_problem.is_least_squares:
        problem = _ProfiledProblem(base_problem.model_frame, response, design, base_problem.scoring)
        problem.factor = factor
        return problem
    y = response.values - (0.0 if design.offset is None else design.offset)
    response = replace(response, values=factor.centre_within_levels(y[None], weights)[0])
    # Centring does not reduce the rounding error.
    vars(response)["deviance_floor"] = base_problem.response.deviance_floor
    matrix = factor.centre_within_levels(design.matrix, weights)
    design = Design(get_mean_design(design).layout, matrix, None)
    design.matrix[0] = 1.0
    return LinearProblem(base_problem.model_frame, response, design, base_problem.scoring)


class AbsorbedProblem(SubsetProblem):
    """A problem with an absorbed factor. `base_problem` is the problem without the factor.

    A penalised likelihood criterion never requires the factor's columns.
    """

    sample: Sample

    def __init__(
        self,
        formula: Formula,
        factor: AbsorbedFactor,
        prerequisites: Sequence[Sequence[int]],
        base_problem: RegressionProblem,
    ) -> None:
        super().__init__()
        self.formula = formula
        self.factor = factor
        self.prerequisites = prerequisites
        self.base_problem = base_problem
        self.sample, self.scoring = base_problem.sample.get_rows(), base_problem.scoring
        self._within_problem = _build_within_problem(base_problem, factor)
        level_weights = factor.sum_by_level(base_problem.response.get_rows().weights)
        self._level_count = int(np.count_nonzero(level_weights))
        self._explicit_cache: dict[str, SubsetProblem] = {}

    def may_be_overdispersed(self, model: Ints) -> bool:
        return self.base_problem.can_show_overdispersion

    @property
    def explicit_problem(self) -> SubsetProblem:
        """The same problem with one column for each level of the factor."""
        if not self._explicit_cache:
            response, frame = self.base_problem.response, self.base_problem.model_frame
            layouts = PartLayouts(self.formula, frame.build_evaluator(), separable=True)
            design = build_design(layouts, response.get_rows(), frame, self.scoring.workers)
            problem = type(self.base_problem)(frame, response, design, self.scoring)
            problem.remarks = self.remarks
            self._explicit_cache[""] = problem
        return self._explicit_cache[""].with_options(self.scoring)

    def is_enumeration_faster(self, space: ModelSpace) -> bool:
        """Return whether enumerating `space` is faster than a tree search with explicit columns."""
        n, level_count, size = len(self.sample), len(self.factor), space.estimated_size
        factorisation_count = (
            1 if self.base_problem.is_least_squares else min(size, _TREE_FIT_COUNT)
        )
        explicit_seconds = (
            factorisation_count * _SECONDS_PER_OPERATION * level_count**2 * (n + 10 * level_count)
        )
        is_supported = (
            self.scoring.criterion.is_penalised
            and level_count + len(self.base_problem.layout) + 3 < n
        )
        return is_supported and size < explicit_seconds / self.estimate_seconds_per_model()

    def _with_data(self, base_problem: RegressionProblem, factor: AbsorbedFactor) -> Self:
        problem = type(self)(self.formula, factor, self.prerequisites, base_problem)
        return problem.with_options(base_problem.scoring.unbind_sample())

    def with_frequencies(self, counts: Floats, copies_grouped: bool = False) -> Self:
        base_problem = self.base_problem.with_options(self.scoring)
        return self._with_data(base_problem.with_frequencies(counts, copies_grouped), self.factor)

    def with_response(self, y: Floats) -> Self:
        base_problem = self.base_problem.with_options(self.scoring)
        return self._with_data(base_problem.with_response(y), self.factor)

    def expand_frequencies(self) -> Self:
        factor = self.factor.take(self.sample.get_expanded_indices())
        base_problem = self.base_problem.with_options(self.scoring)
        return self._with_data(base_problem.expand_frequencies(), factor)

    def _to_base_indices(self, models: Ints) -> Ints:
        """Convert the term indices of `models` to those of `base_problem`."""
        term = self.factor.term_index
        shifted = models - ((models > term) & (models != NO_TERM))
        base_models = np.where(models == term, NO_TERM, shifted).astype(np.int16)
        padding_last = np.argsort(base_models == NO_TERM, axis=1, kind="stable")
        return np.take_along_axis(base_models, padding_last, axis=1)

    def get_term_width(self, term: int) -> float:
        factor_term = self.factor.term_index
        if term == factor_term:
            return len(self.factor) - 1
        return self.base_problem.get_term_width(term - (term > factor_term))

    def fit(self, terms: Sequence[int]) -> FittedModel:
        base_problem, factor_term = self.base_problem, self.factor.term_index
        if factor_term not in terms:
            return base_problem.fit([term - (term > factor_term) for term in terms])
        formula = self.formula.build_submodel(terms)
        term_index = formula.terms.index(self.formula.terms[factor_term])
        factor = replace(self.factor, term_index=term_index)
        return fit_absorbed(
            formula.text,
            formula,
            factor,
            base_problem.response.get_rows(),
            base_problem.model_frame,
            self.scoring.workers,
        )

    def prepare(self) -> None:
        self.base_problem.prepare()
        self._within_problem.prepare()

    def estimate_seconds_per_model(self) -> float:
        if self.scoring.criterion.is_penalised:
            return self._within_problem.estimate_seconds_per_bound()
        return 1.0

    def score(self, models: Ints, criterion: Criterion) -> ScoredModels:
        if not criterion.is_penalised:
            return self.explicit_problem.score(models, criterion)
        base_models = self._to_base_indices(models)
        has_factor = (models == self.factor.term_index).any(axis=1)
        scored = ScoredModels.allocate(models)
        within_scored = self._within_problem.score(base_models[has_factor], AIC)
        if not self.base_problem.is_least_squares:
            within_scored.k[:] += 1  # The intercept, which the levels span.
            if np.isinf(cast(_ProfiledProblem, self._within_problem).objective.effect_limits).any():
                within_scored.flags[:] |= encode_flags(["separation"])
        base_scored = self.base_problem.score(base_models[~has_factor], AIC)
        for rows, part in ((has_factor, within_scored), (~has_factor, base_scored)):
            self.base_problem.flag_aliased(part)
            scored.put(rows, part)
        scored.k[has_factor] += self._level_count - 1
        if self._level_count < len(self.factor):
            scored.flags[has_factor] |= encode_flags(["aliased"])
        scored.value[:] = self.compute_penalised_criterion(
            criterion, models, scored.loglik, scored.k
        )
        perfect = scored.flags & encode_flags(["perfect_fit"]) != 0
        saturated = scored.k >= self.sample.effective_n
        if (unreliable := has_factor & (np.isnan(scored.loglik) | perfect | saturated)).any():
            scored.put(unreliable, super().score(models[unreliable], criterion))
        return scored

    def get_coefficient_names(self) -> list[str]:
        if not self.base_problem.layout.is_regular:
            return super().get_coefficient_names()
        return list(self.fit_full_model().design_names or ())

    @cached_property
    def _is_aliased(self) -> bool:
        """Whether the full model is aliased.

        Each fit would then need the factor's columns, which the explicit problem shares between
        fits.
        """
        return "aliased" in self.fit_full_model().flags

    def get_estimator(self) -> FitEstimator:
        if self._is_aliased:
            return self.explicit_problem.get_estimator()
        return _AbsorbedEstimator(self)

    def iter_batches(self, models: Ints) -> Iterable[tuple[Ints, RegressionBatch]]:
        return self.explicit_problem.iter_batches(models)


class _AbsorbedEstimator(FitEstimator):
    """Estimates from absorbed fits, or from the explicit search if they would need its columns."""

    def __init__(self, problem: AbsorbedProblem) -> None:
        super().__init__(lambda model: problem.fit(unpack_models(model[None])[0]))
        self._problem = problem
        self._is_transformed = problem.base_problem.response.transform is not None

    def _get_explicit_estimator(self) -> FitEstimator:
        return self._problem.explicit_problem.get_estimator()

    def build_mean_estimator(self, new_data: Table) -> BatchEstimator:
        if self._is_transformed:
            return self._get_explicit_estimator().build_mean_estimator(new_data)
        return super().build_mean_estimator(new_data)

    def build_effect_estimator(
        self, grid: ReferenceGrid, target: PredictionTarget | None
    ) -> BatchEstimator:
        if self._is_transformed or target is not None:
            return self._get_explicit_estimator().build_effect_estimator(grid, target)
        return super().build_effect_estimator(grid, target)

    def iter_components(
        self, models: Ints, weights: Floats, new_data: Table
    ) -> Iterator[MixtureComponent]:
        if self._problem.base_problem.is_least_squares:
            return super().iter_components(models, weights, new_data)
        return self._get_explicit_estimator().iter_components(models, weights, new_data)
