"""Choose a search strategy for each subspace."""

from dataclasses import dataclass

import numpy as np

from akaike.search.capped_space import split_capped_space
from akaike.search.enumeration import ModelEnumerator
from akaike.search.incremental_qr import sort_by_shared_prefix
from akaike.search.incumbents import find_incumbents
from akaike.search.jobs import (
    EnumerationJob,
    ForwardSearchJob,
    SearchContext,
    StepResult,
    TreeSearchJob,
    build_scoring_jobs,
)
from akaike.search.regression import RegressionProblem
from akaike.search.space import ModelSpace, mask_to_terms
from akaike.search.subproblem import Subproblem, build_subproblem

# Sizes are capped at this value, because a float cannot represent every size.
_MAX_SPACE_SIZE = 2**62
_SECONDS_PER_SUBSPACE, _SECONDS_PER_PAIR = 5e-4, 1e-9
# A forward search stores the Gram matrix of the free terms.
_MAX_GRAM_TERMS = 3000
# A tree's memory is cubic in the number of free terms.
_MAX_TREE_TERMS = 300
# Initial incumbents are worth their cost up to this `top` and from this many free terms (for a
# likelihood and for least squares).
_MAX_INCUMBENT_TOP, _MIN_INCUMBENT_TERMS = 256, (20, 45)


@dataclass
class PlanningJob:
    """A job that chooses between enumeration, tree search and splitting for a space."""

    space: ModelSpace
    work_fraction: float
    #: The number of models in `space`, if it has been counted.
    size: int | None = None

    def run_step(self, context: SearchContext) -> StepResult:
        problem, space, top = context.problem, self.space, context.top_k.top
        size = min(space.size_upper_bound if self.size is None else self.size, _MAX_SPACE_SIZE)
        if size == 0:
            return None, []
        # Without pruning, a tree is efficient only if the space contains its full model.
        allows_all_terms = space.max_free_terms == space.free.bit_count()
        contains_full_model = allows_all_terms and not any(space.conflicts)
        # A tree does not return coefficients, so its models would be fitted again.
        if problem.records_maxima and (size <= top or not problem.can_prune):
            return self._plan_enumeration(size)
        is_tree_efficient = problem.can_prune or contains_full_model
        if not (problem.is_bounded and space.max_free_terms and is_tree_efficient):
            return self._plan_enumeration(size)
        problem = context.relaxed_problem
        if _is_forward_search_faster(problem, space, size, top):
            return self._plan_forward_search(context)
        if size <= _get_max_enumeration_size(problem, space, top):
            return self._plan_enumeration(size)
        subproblem = build_subproblem(problem.qr, space)
        cutoff = context.relaxed_cutoff
        if cutoff < np.inf and _can_prune_subproblem(problem, subproblem, cutoff):
            return None, []
        if (subspaces := split_capped_space(space)) is not None:
            jobs = (PlanningJob(part, self.work_fraction / len(subspaces)) for part in subspaces)
            return None, [*jobs]
        if subproblem.inverse_root is not None and space.free.bit_count() <= _MAX_TREE_TERMS:
            if self.work_fraction == 1:
                _set_initial_cutoff(context, subproblem)
            return None, [TreeSearchJob(problem, subproblem, self.work_fraction)]
        if self.work_fraction == 1 and _is_forward_search_faster(
            problem, space, size, top, subproblem.deficiency
        ):
            return self._plan_forward_search(context)
        # Each linear dependency multiplies the number of subspaces required.
        subspace_count = 3 ** min(subproblem.deficiency, 9)
        if size * problem.estimate_seconds_per_bound() <= _SECONDS_PER_SUBSPACE * subspace_count:
            return self._plan_enumeration(size)
        if subproblem.inverse_root is None:
            term = subproblem.collinear_term
        else:
            term = space.free.bit_length() - 1
        halves = [
            half for half in (space.with_term(term), space.without_term(term)) if half is not None
        ]
        return None, [PlanningJob(half, self.work_fraction / len(halves)) for half in halves]

    def _plan_forward_search(self, context: SearchContext) -> StepResult:
        job = ForwardSearchJob(context.relaxed_problem, self.space, self.work_fraction)
        return None, [job, *build_scoring_jobs(context, job.forward.get_smallest_models())]

    def _plan_enumeration(self, size: int) -> StepResult:
        return None, [EnumerationJob(ModelEnumerator(self.space), self.work_fraction, size)]


def _set_initial_cutoff(context: SearchContext, subproblem: Subproblem) -> None:
    """Set the initial cutoff of a large tree from incumbent models."""
    problem, top_k = context.relaxed_problem, context.top_k
    widths = subproblem.widths[mask_to_terms(subproblem.space.free)]
    if not (problem.can_prune and context.problem.is_closed_form and top_k.cutoff == np.inf):
        return
    has_many_terms = len(widths) >= _MIN_INCUMBENT_TERMS[problem.is_least_squares]
    if has_many_terms and top_k.top <= _MAX_INCUMBENT_TOP and (widths == 1).all():
        expansion = problem.compute_expansion(subproblem)
        models = find_incumbents(subproblem, expansion, problem.compute_thresholds(), 2 * top_k.top)
        if len(models) >= top_k.top:
            incumbents = context.create_incumbent_set()
            models = sort_by_shared_prefix(models)[0]
            incumbents.add(problem.score(models, problem.scoring.criterion))
            top_k.cutoff = incumbents.cutoff


def _is_forward_search_faster(
    problem: RegressionProblem, space: ModelSpace, size: int, top: int, deficiency: int = 0
) -> bool:
    """Return whether forward search is faster than both enumeration and tree search."""
    free_count, layout = space.free.bit_count(), problem.layout
    if not (
        problem.is_least_squares
        and 2 <= space.max_free_terms < free_count / 2
        and free_count <= _MAX_GRAM_TERMS
    ):
        return False
    max_tree_terms = min(len(problem.qr.root), _MAX_TREE_TERMS)
    excess = min(max(free_count - max_tree_terms, min(deficiency, 7)), 15)
    # Forward search also visits invalid models.
    max_size = min(30 * size, max(0.05, _SECONDS_PER_SUBSPACE * 3**excess) / _SECONDS_PER_PAIR)
    all_single = (np.diff(layout.starts)[mask_to_terms(space.free)] == 1).all()
    return bool(all_single and size > max(20_000, 4 * top) and space.size_upper_bound <= max_size)


def _get_max_enumeration_size(problem: RegressionProblem, space: ModelSpace, top: int) -> float:
    """Return the largest space size for which enumeration is faster than tree search."""
    # A tree reaches small models only through large ones.
    capped = 2 * space.max_free_terms < space.free.bit_count()
    seconds = 2e-4
    if capped or not problem.is_closed_form:
        seconds = 0.3 if problem.is_least_squares else 2.0
    if problem.is_least_squares or not problem.is_closed_form:
        return max(seconds / problem.estimate_seconds_per_bound(), 4 * min(top, 2**24))
    return seconds / problem.estimate_seconds_per_bound()


def _can_prune_subproblem(problem: RegressionProblem, subproblem: Subproblem, limit: float) -> bool:
    slope, shift = problem.compute_thresholds()[:, len(subproblem.forced_columns)].tolist()
    cutoff = float(problem.to_tree_key(np.array(limit)))
    min_misfit = subproblem.rss * (1 - 1e-6) if problem.is_least_squares else -1e299
    return bool(min_misfit > cutoff * slope - shift)
