"""Search jobs. Each step takes a few hundredths of a second and may create further jobs."""

import time
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, cast

import numpy as np

from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import get_compile_seconds
from akaike.search.enumeration import ModelEnumerator
from akaike.search.incremental_qr import sort_by_shared_prefix
from akaike.search.problem import SubsetProblem
from akaike.search.regression import RegressionProblem
from akaike.search.space import UNDEFINED, ModelSpace
from akaike.search.subproblem import Subproblem
from akaike.search.top_k import ScoredModels, TopK
lazy from akaike.search.forward import ForwardSearch
lazy from akaike.search.tree import SearchTree

#: Short enough for Ctrl-C and for threads to share results, and long relative to Python's overhead.
STEP_SECONDS = 0.02
# A tree's first step is short, so that other threads receive work early.
_FIRST_STEP_SECONDS = 0.001
# The approximate maximum duration of a tree step, even if every node has the worst-case cost.
_MAX_STEP_SECONDS = 0.25
_MAX_BATCH_SIZE = 32_768
# A tree's heap of best keys is copied at each step, so it is not used for a larger `top`.
_MAX_HEAP_SIZE = 50_000


def get_time() -> float:
    """Return monotonic time in seconds, excluding compilation time."""
    return time.monotonic() - get_compile_seconds()


def compute_batch_size(problem: SubsetProblem, seconds_per_model: float) -> int:
    return int(min(max(STEP_SECONDS / seconds_per_model, problem.min_batch_size), _MAX_BATCH_SIZE))


class SearchContext:
    """The state shared by the jobs of one search."""

    def __init__(self, problem: SubsetProblem, top_k: TopK) -> None:
        self.problem, self.top_k = problem, top_k
        self.start_time = time.perf_counter()
        self.seconds_per_model = problem.estimate_seconds_per_model()
        #: Whether a worker is waiting for a job.
        self.has_idle_worker = False
        #: Whether any score was computed by a tree.
        self.has_tree_scores = False
        #: Whether the caller has stopped waiting for the search.
        self.cancelled = False
        #: Models found outside the jobs, which may find them again. Used if the search stops early.
        self.incumbents: list[TopK] = []

    def create_incumbent_set(self) -> TopK:
        self.incumbents.append(incumbents := self.top_k.empty_like())
        return incumbents

    def get_candidates(self) -> list[ScoredModels]:
        """Return the candidate models found so far, possibly with duplicates."""
        return [accumulator.candidates for accumulator in (self.top_k, *self.incumbents)]

    @cached_property
    def _relaxation(self) -> tuple[SubsetProblem, float]:
        return self.problem.get_relaxation()

    @property
    def relaxed_problem(self) -> RegressionProblem:
        """The problem that a tree searches, if `problem.is_bounded`."""
        return cast(RegressionProblem, self._relaxation[0])

    @property
    def bound_scale(self) -> float:
        """The factor that converts a bound of `relaxed_problem` into a bound on the criterion."""
        return self._relaxation[1]

    @property
    def relaxed_cutoff(self) -> float:
        """The table's `tolerant_cutoff` on the scale of `relaxed_problem`."""
        cutoff = self.top_k.tolerant_cutoff
        return cutoff / self.bound_scale if cutoff < UNDEFINED else cutoff

    def compute_lower_bounds(self, models: Ints) -> Floats | None:
        if not self.top_k.cutoff < np.inf:
            return None
        bounds = self.relaxed_problem.compute_lower_bounds(models)
        return None if bounds is None else self.bound_scale * bounds

    @property
    def batch_size(self) -> int:
        return compute_batch_size(self.problem, self.seconds_per_model)


type StepResult = tuple[ScoredModels | None, list[SearchJob]]


class SearchJob(Protocol):
    #: The job's fraction of the total work, for the progress bar.
    work_fraction: float

    def run_step(self, context: SearchContext) -> StepResult:
        """Run one step. Return the scored models and the remaining jobs, highest priority last."""


@dataclass
class ScoringJob:
    """A job that scores `models`, skipping those that their lower `bounds` exclude."""

    models: Ints
    work_fraction: float
    bounds: Floats | None = None

    def run_step(self, context: SearchContext) -> StepResult:
        problem, size = context.problem, context.batch_size
        models, bounds = self.models, self.bounds
        if bounds is not None:
            within_cutoff = bounds <= context.top_k.tolerant_cutoff
            models, bounds = models[within_cutoff], bounds[within_cutoff]
        if len(models) > 2 * size:
            halves = (slice(len(models) // 2, None), slice(len(models) // 2))
            return None, [
                ScoringJob(
                    models[half], self.work_fraction / 2, None if bounds is None else bounds[half]
                )
                for half in halves
            ]
        if not len(models):
            return None, []
        start = time.perf_counter()
        scored = problem.score(models, problem.scoring.criterion)
        seconds_per_model = (time.perf_counter() - start) / len(models)
        if 2 * len(models) >= size or seconds_per_model < context.seconds_per_model:
            context.seconds_per_model = max(seconds_per_model, context.seconds_per_model / 4)
        return scored, []


@dataclass
class EnumerationJob:
    enumerator: ModelEnumerator
    work_fraction: float
    remaining_count: int

    def run_step(self, context: SearchContext) -> StepResult:
        problem, size = context.problem, context.batch_size
        if problem.is_bounded and not problem.is_closed_form:
            size = max(size, compute_batch_size(problem, problem.estimate_seconds_per_bound()))
        # Split even a short enumeration if its cost justifies waking another thread.
        if self.remaining_count * context.seconds_per_model > STEP_SECONDS / 4:
            size = min(size, max(self.remaining_count // 3, size // 8, problem.min_batch_size))
        models = self.enumerator.next_batch(min(size, self.remaining_count + 1))
        batch_fraction = (
            self.work_fraction * len(models) / max(self.remaining_count, len(models), 1)
        )
        self.work_fraction -= batch_fraction
        self.remaining_count = max(self.remaining_count - len(models), 0)
        scoring_job = ScoringJob(models, batch_fraction, context.compute_lower_bounds(models))
        return None, [scoring_job] if self.enumerator.is_finished else [self, scoring_job]


class TreeSearchJob:
    """A job that traverses a tree.

    If the misfit only bounds the criterion, the models found are scored by further jobs.
    """

    def __init__(
        self, problem: RegressionProblem, subproblem: Subproblem, work_fraction: float
    ) -> None:
        self.tree = SearchTree(problem, subproblem)
        self.initial_fraction = self.work_fraction = work_fraction
        seconds_per_node = 2e-6 if self.tree.is_linear else problem.estimate_seconds_per_bound() / 4
        # Dropping a term updates the inverse once per column. A nonlinear tree counts its own work.
        max_node_seconds = 1e-9 * subproblem.widths.max() * len(problem.layout) ** 2
        self.max_node_budget = _MAX_STEP_SECONDS / max(
            max_node_seconds, seconds_per_node * (not self.tree.is_linear), 1e-10
        )
        self.node_budget = max(
            1, int(min(_FIRST_STEP_SECONDS / seconds_per_node, self.max_node_budget))
        )
        self.capacity = 64

    def run_step(self, context: SearchContext) -> StepResult:
        problem, top_k, start = context.relaxed_problem, context.top_k, time.perf_counter()
        use_heap = (
            context.problem.is_closed_form and problem.can_prune and top_k.top <= _MAX_HEAP_SIZE
        )
        heap = top_k.to_max_heap() if use_heap else np.empty(0)
        keys = problem.to_tree_key(np.append(context.relaxed_cutoff, heap))
        capacity = min(4 * top_k.top + 1000, 8192) if use_heap else self.capacity
        models, results, visited_count = self.tree.advance(
            problem, keys[0], keys[1:], self.node_budget, capacity
        )
        # Step duration grows with the elapsed time, so that no thread is idle for long.
        step_seconds = min(
            max((start - context.start_time) / 10, 2 * _FIRST_STEP_SECONDS), STEP_SECONDS
        )
        nodes_per_step = step_seconds * visited_count / (time.perf_counter() - start)
        self.node_budget = max(
            1, int(min(3 * self.node_budget, nodes_per_step, self.max_node_budget))
        )
        self.capacity = min(2 * self.capacity, 8192)
        jobs = [] if self.tree.is_finished else [self]
        if context.has_idle_worker and (split_tree := self.tree.split()) is not None:
            jobs.append(other := copy(self))
            other.tree = split_tree
        for job in jobs:
            job.work_fraction = job.initial_fraction * job.tree.get_remaining_fraction()
        if context.problem.is_closed_form:
            context.has_tree_scores = True
            return problem.score_tree_results(models, results), [*jobs]
        models, order = sort_by_shared_prefix(models)
        # The relaxed problem's criterion bounds the search criterion.
        if problem.is_closed_form:
            values = problem.score_tree_results(models, results[order]).value
            bounds = np.nan_to_num(values, nan=-np.inf)
            return None, [*jobs, ScoringJob(models, 0.0, bounds)]
        bounds = context.bound_scale * problem.to_lower_bounds(results[order])
        return None, [*jobs, ScoringJob(models, 0.0, bounds)]


class ForwardSearchJob:
    """A job that runs a forward search and scores the models that it cannot exclude."""

    def __init__(self, problem: RegressionProblem, space: ModelSpace, work_fraction: float) -> None:
        self.forward = ForwardSearch(problem.qr, space)
        self.initial_fraction = self.work_fraction = work_fraction
        self.capacity = 64

    def run_step(self, context: SearchContext) -> StepResult:
        slope, shift = context.relaxed_problem.compute_thresholds()
        with np.errstate(invalid="ignore"):
            cutoff = context.relaxed_problem.to_tree_key(np.array(context.relaxed_cutoff))
            thresholds = cutoff * slope - shift
        models = self.forward.advance(thresholds, self.capacity)
        self.capacity = min(2 * self.capacity, 8192)
        self.work_fraction = self.initial_fraction * self.forward.get_remaining_fraction()
        scoring_jobs = build_scoring_jobs(context, models)
        return None, scoring_jobs if self.forward.is_finished else [self, *scoring_jobs]


def build_scoring_jobs(context: SearchContext, models: Ints) -> list[SearchJob]:
    return [ScoringJob(models, 0.0, context.compute_lower_bounds(models))] if len(models) else []
