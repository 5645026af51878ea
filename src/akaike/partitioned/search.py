"""The search over the sub-models of a formula on a Dask frame."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from akaike.core.designs import get_mean_design
from akaike.criteria.criterion import Criterion
from akaike.criteria.options import ScoringOptions
from akaike.formula.degrees import add_lower_degree_bases, expand_degrees
from akaike.formula.formula import Formula
from akaike.formula.layouts import PartLayouts
from akaike.models.model import Model
from akaike.numerics.codes import INFORMATION, PERFECT_FIT
from akaike.numerics.qr import compute_householder_r
from akaike.partitioned.factorisation import (
    PartitionDesignBuilder,
    PartitionedFactorisation,
    factorise_designs,
)
from akaike.partitioned.fit import PartitionedFit
from akaike.partitioned.objective import PartitionedObjective
from akaike.partitioned.partitions import PartitionedData, PartitionFrame
from akaike.partitioned.scorer import POINTWISE_STATISTICS, PartitionedScorer, check_criteria
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.errors import InputError
from akaike.runtime.parallel import SERIAL
from akaike.search.kernels.fits import LOSS, STATUS
from akaike.search.kernels.gram_schmidt import FIRST_SUM, SECOND_SUM
from akaike.search.likelihood import LikelihoodProblem
from akaike.search.linear import LinearProblem
from akaike.search.maxima import store_covariance
from akaike.search.regression import RegressionProblem
from akaike.selection.constraints import SearchConstraints
from akaike.selection.problem_factory import check_response, resolve_scoring
from akaike.selection.subsets import SubsetCandidateSet

_MODELS_PER_PASS = 256


def _merge_row_sums(parts: list[Floats]) -> Floats:
    """Add the partitions' row sums. The other columns come from the shared R factor."""
    total, sum_columns = parts[0].copy(), [FIRST_SUM, SECOND_SUM]
    total[:, sum_columns] = np.sum([part[:, sum_columns] for part in parts], axis=0)
    return total


class PartitionedProblem(RegressionProblem):
    scorer_type = PartitionedScorer

    def __init__(self, factorisation: PartitionedFactorisation, scoring: ScoringOptions) -> None:
        self.factorisation = factorisation
        prototype_frame = factorisation.partitions.prototype_frame
        design = factorisation.builder.design
        super().__init__(prototype_frame, factorisation.response, design, scoring)

    @property
    def has_long_steps(self) -> bool:
        """False, because the R factor is precomputed and a wait for Dask is interruptible."""
        return False

    def _fit_submodel(self, formula: Formula, terms: Sequence[int]) -> PartitionedFit:
        full_factorisation, prototype_frame = self.factorisation, self.model_frame
        layouts = PartLayouts(formula, prototype_frame.build_evaluator(), separable=False)
        builder = PartitionDesignBuilder(
            full_factorisation.builder.model, layouts, full_factorisation.partitions.prototype_frame
        )
        columns = self.layout.get_column_indices(sorted(terms))
        has_same_columns = builder.layout.names == [self.layout.names[j] for j in columns]
        if self.is_least_squares and self.layout.is_regular and has_same_columns:
            factorisation = replace(
                full_factorisation,
                builder=builder,
                root=compute_householder_r(full_factorisation.root[:, [*columns, -1]]),
            )
        else:
            (factorisation,) = factorise_designs(full_factorisation.partitions, [builder])
        return PartitionedFit(formula.text, factorisation)


class _PartitionedLinearProblem(PartitionedProblem, LinearProblem):
    """A least-squares problem, whose branch-and-bound search needs only the R factor."""

    @property
    def _response_shift(self) -> float:
        return self.factorisation.builder.shift

    def _compute_r_factor(self) -> Floats:
        return self.factorisation.root

    @property
    def min_batch_size(self) -> int:
        """A large minimum batch size, because each batch that needs the rows costs one pass."""
        return 4096

    def estimate_seconds_per_model(self) -> float:
        """Return the local time per model, excluding Dask's passes over the rows."""
        return self.estimate_seconds_per_bound()

    def _compute_row_sums(self, models: Ints, criterion: Criterion) -> Floats:
        def summarise(part: PartitionFrame) -> Floats:
            local_problem = copy(self)
            local_problem.response, design = self.factorisation.build_partition(part)
            local_problem.design = get_mean_design(design)
            local_problem.sample = local_problem.response.sample
            local_problem.scoring = self.scoring.unbind_sample()
            local_problem._working_response = self.factorisation.builder.compute_target(
                local_problem.response, local_problem.design
            )
            return LinearProblem._compute_row_sums(local_problem, models, criterion)

        return self.factorisation.partitions.map_reduce(summarise, _merge_row_sums)


class _PartitionedLikelihoodProblem(PartitionedProblem, LikelihoodProblem):
    """A likelihood problem that enumerates all models, in batches that share each pass.

    Branch and bound would require separate passes for each model.
    """

    may_miss_maximum = False  # A restart needs the predictors of every row in memory.

    @cached_property
    def objective(self) -> PartitionedObjective:
        return PartitionedObjective(self.factorisation)

    @property
    def is_bounded(self) -> bool:
        return False

    @property
    def min_batch_size(self) -> int:
        return _MODELS_PER_PASS if self.is_closed_form else 1

    def estimate_seconds_per_bound(self) -> float:
        return 2e-9 * len(self.sample) * (20 + len(self.layout))

    def fit_batch(
        self, column_mask: Bools, tolerance: float, targets: Floats, *outputs: Floats
    ) -> None:
        results, coefs, _, covariances = outputs
        models, requests = [np.flatnonzero(row) for row in column_mask], {}
        for m, solution in enumerate(self.objective.solve_batch(models)):
            results[m, STATUS] = solution.status
            if solution.status < PERFECT_FIT:
                results[m, LOSS], coefs[m, models[m]] = solution.loss, solution.coef
                requests[m] = models[m], solution.coef, INFORMATION
        if not (targets.size or len(covariances)):
            return
        evaluations = self.objective.evaluate_requests([*requests.values()])
        for m, derivatives in zip(requests, evaluations, strict=True):
            store_covariance(m, derivatives, targets[models[m]], outputs)


def build_search(
    model: Model, data: Any, scoring: ScoringOptions, fitter: Any, constraints: SearchConstraints
) -> tuple[SubsetCandidateSet, list[str]]:
    """Build the search for a Dask frame, as `problem_factory.build_search` does in memory."""
    if fitter is not None:
        raise InputError("On a Dask frame, select supports no fitter. Pass a sample in memory.")
    if constraints.max_correlation is not None:
        raise InputError(
            "max_correlation is not supported on a Dask frame. List the pairs in exclude."
        )
    partitions = PartitionedData(data, [model.formula], model.option_columns)
    prototype_frame = partitions.prototype_frame
    add_lower_degree_bases(prototype_frame.fitted_state)
    formula = expand_degrees(partitions.formulas[0])
    layouts = PartLayouts(formula, prototype_frame.build_evaluator(), separable=True)
    space = constraints.build_space(layouts.formula, layouts.required_terms, prototype_frame, [])
    limits = constraints.build_limits(space)
    builder = PartitionDesignBuilder(model, layouts, prototype_frame)
    check_criteria(scoring, builder.is_linear)
    (factorisation,) = factorise_designs(partitions, [builder])
    check_response(factorisation.response, builder.is_linear, scoring)
    needs_row_scores = any(c.requires in POINTWISE_STATISTICS for c in scoring.criteria)
    if not builder.is_linear or needs_row_scores:
        # Start passes from this process: inside a task, a pass could deadlock on its own worker.
        scoring = replace(scoring, workers=replace(SERIAL, progress=scoring.workers.progress))
    problem_type = _PartitionedLinearProblem if builder.is_linear else _PartitionedLikelihoodProblem
    problem = problem_type(factorisation, scoring)
    notes = [*partitions.notes, *factorisation.response.notes]
    scoring = resolve_scoring(problem, space, notes)
    return SubsetCandidateSet(problem.with_options(scoring), space, limits), notes
