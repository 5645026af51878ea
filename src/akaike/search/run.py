"""Run the jobs of a search to completion, on threads or on a cluster."""

import threading
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial

import numpy as np

from akaike.criteria.criterion import Criterion
from akaike.runtime.interrupts import run_interruptibly, run_on_daemon_thread
from akaike.runtime.parallel import (
    Workers,
    disable_nested_parallelism,
    limit_blas_threads,
    start_worker_threads,
)
from akaike.runtime.progress import Progress
from akaike.search.by_size import search_by_size
from akaike.search.enumeration import ModelEnumerator
from akaike.search.incremental_qr import sort_by_shared_prefix
from akaike.search.jobs import ScoringJob, SearchContext, SearchJob, get_time
from akaike.search.planning import PlanningJob
from akaike.search.problem import SubsetProblem
from akaike.search.space import NO_TERM, ModelSpace, mask_to_terms
from akaike.search.stepwise import run_stepwise
from akaike.search.top_k import ScoredModels, SearchOutcome, TopK

# Worker threads start only after the elapsed time exceeds their start-up cost.
_SERIAL_SECONDS = 0.0005
# A short least-squares search runs mostly in Python, where threads only add overhead.
_LINEAR_SERIAL_SECONDS = 0.015
_ROUND_SECONDS = 1.0
# After this delay, a search pauses to find incumbent models by stepwise selection.
_STEPWISE_DELAY_SECONDS, _STEPWISE_SECONDS = 0.3, 1.0
# Bounding the unvisited models of a stopped search takes this fraction of its time limit, or at
# least this many seconds.
_GAP_TIME_FRACTION, _GAP_SECONDS = 0.1, 0.1
# The range of optimality gaps to try, in AIC units. A gap near the lower end is treated as 0.
_GAP_RANGE = 0.25, 16384.0


class _JobPool:
    """A pool of threads that take jobs from a shared stack."""

    def __init__(self, context: SearchContext, jobs: list[SearchJob]) -> None:
        self.context, self.jobs = context, jobs
        self.running: list[SearchJob] = []
        self._condition = threading.Condition()
        self._idle_count = self._unstarted_count = 0
        self._stop_requested = False
        self._error: BaseException | None = None

    @property
    def is_finished(self) -> bool:
        return not (self.jobs or self.running)

    @property
    def _should_stop(self) -> bool:
        return self.is_finished or self.context.cancelled or self._error is not None

    def _run_step(self, timeout: float) -> None:
        with self._condition:
            if not self.jobs and self.running and not self._stop_requested:
                self._idle_count, self.context.has_idle_worker = self._idle_count + 1, True
                self._condition.wait(timeout)
                self._idle_count -= 1
            if not self.jobs or self._stop_requested:
                return
            self.running.append(job := self.jobs[-1])
            self.jobs.pop()
            self.context.has_idle_worker = self._idle_count + self._unstarted_count > len(self.jobs)
        scored, jobs = job.run_step(self.context)
        with self._condition:
            if scored is not None and not self.context.cancelled:
                self.context.top_k.add(scored)
            self.jobs += jobs
            self.running = [other for other in self.running if other is not job]
            if len(jobs) != 1:
                self._condition.notify_all()

    def _run_worker(self) -> None:
        try:
            while not (self._stop_requested or self._should_stop):
                self._run_step(0.02)
        except BaseException as error:
            self._error = error

    def run_jobs(self, thread_count: int, deadline: float, bar: Progress | None = None) -> None:
        """Run jobs until none remain or `get_time()` reaches `deadline`."""
        worker_threads: list[threading.Thread] = []
        start, self._stop_requested, self._unstarted_count = get_time(), False, thread_count - 1
        try:
            while not self._should_stop and (now := get_time()) < deadline:
                if self._unstarted_count and len(self.jobs) > 1 and now - start > _SERIAL_SECONDS:
                    worker_threads = start_worker_threads(self._run_worker, thread_count - 1)
                    self._unstarted_count = 0
                with disable_nested_parallelism():
                    self._run_step(0.02)
                if bar is not None:
                    self.report_progress(bar)
        except KeyboardInterrupt:
            self.context.cancelled = True
            raise
        finally:
            with self._condition:
                self._stop_requested = True
                self._condition.notify_all()
            for thread in worker_threads:
                thread.join(0.05 if self.context.cancelled else None)
        if self._error is not None:
            raise self._error

    def split_jobs(self, job_count: int) -> None:
        """Split the work into up to `job_count` jobs, as far as splitting is inexpensive."""
        for _ in range(4 * job_count):
            divisible = [i for i, job in enumerate(self.jobs) if not isinstance(job, ScoringJob)]
            if len(self.jobs) >= job_count or not divisible:
                return
            self.context.has_idle_worker = True
            scored, jobs = self.jobs.pop(divisible[0]).run_step(self.context)
            self.jobs += jobs
            if scored is not None:
                self.context.top_k.add(scored)

    def report_progress(self, bar: Progress) -> None:
        if bar.is_visible and not self.context.cancelled:
            best = self.context.top_k.best
            remaining = sum(job.work_fraction for job in [*self.jobs, *self.running])
            bar.update(1 - remaining, f"best so far {best:.6g}" if abs(best) < 1e299 else "")


def _run_round(
    problem: SubsetProblem, top_k: TopK, seconds: float, jobs: list[SearchJob]
) -> tuple[ScoredModels, list[SearchJob], dict[Criterion, str]]:
    """Run one round on a remote worker. Return its models, remaining jobs and remarks."""
    # A cluster may run a task twice, so the task must not mutate its arguments.
    pool = _JobPool(SearchContext(problem, top_k.empty_like()), deepcopy(jobs))
    with limit_blas_threads():
        pool.run_jobs(1, get_time() + 0.9 * seconds)
    return pool.context.top_k.candidates, pool.jobs, problem.remarks


def _run_on_cluster(pool: _JobPool, workers: Workers, deadline: float, bar: Progress) -> None:
    context, slot_count = pool.context, workers.concurrency
    while pool.jobs and (remaining_seconds := deadline - get_time()) > 0:
        pool.split_jobs(2 * slot_count)
        round_seconds = min(remaining_seconds, _ROUND_SECONDS)
        run_round = partial(_run_round, context.problem, context.top_k, round_seconds)
        job_groups = [pool.jobs[i::slot_count] for i in range(min(slot_count, len(pool.jobs)))]
        results = Workers(workers.n_jobs, False).map(run_round, job_groups, "")
        pool.jobs = [job for _, jobs, _ in results for job in jobs]
        for scored, _, remarks in results:
            context.problem.remarks.update(remarks | context.problem.remarks)
            context.top_k.add(scored)
        pool.report_progress(bar)


def search_subsets(
    problem: SubsetProblem,
    space: ModelSpace,
    top: int,
    within: float = np.inf,
    time_limit: float = np.inf,
    cutoff: float = np.inf,
) -> SearchOutcome:
    """Return the best `top` models of `space` that score at most `cutoff`.

    Ctrl-C stops the search in the same way as `time_limit`.
    """
    deadline, min_model_count = get_time() + time_limit, top if within == cutoff == np.inf else 0
    # The excluded rows must be determined before any model is scored.
    find_excluded_rows = partial(problem.excluded_rows.get_causes, problem.scoring.criterion)
    run_interruptibly(np.inf if problem.has_long_steps else 0, find_excluded_rows)
    if problem.scoring.criterion.has_size_penalty:
        return search_by_size(_run_search, problem, space, top, within, deadline, cutoff)
    for max_terms in range(_get_max_scorable_terms(problem, space), space.max_terms):
        subspace = replace(space, max_terms=max_terms)
        if subspace.size_upper_bound >= min_model_count:
            outcome = _run_search(problem, subspace, top, within, deadline, cutoff)
            if not outcome.exact or _is_globally_optimal(
                problem, space, outcome.scored, min_model_count
            ):
                return outcome
    return _run_search(problem, space, top, within, deadline, cutoff)


def _get_max_scorable_terms(problem: SubsetProblem, space: ModelSpace) -> int:
    """Return the number of unaliased terms above which AICc is undefined for lack of rows."""
    if any(space.prerequisites) or (max_terms := problem.get_max_scorable_terms()) is None:
        return space.max_terms
    return max(max_terms, space.min_terms, space.forced.bit_count())


def _is_globally_optimal(
    problem: SubsetProblem, space: ModelSpace, scored: ScoredModels, min_model_count: int
) -> bool:
    """Return whether the best size-limited models in `scored` are the best in all of `space`.

    A larger model with a score has a term that adds no rank, and scores the same without it. Such a
    model is therefore detected as a term that can be added to a model in `scored` without
    increasing its rank.
    """
    largest_models = scored.models[(scored.models != NO_TERM).all(axis=1) & ~np.isnan(scored.value)]
    for term in mask_to_terms(space.free):
        without_term = largest_models[(largest_models != term).all(axis=1)]
        extended = np.c_[without_term, np.full(len(without_term), term, np.int16)]
        if not np.isnan(problem.score(extended, problem.scoring.criterion).value).all():
            return False
    return len(scored.value) >= min_model_count


def _run_initial_phase(pool: _JobPool, space: ModelSpace, deadline: float, bar: Progress) -> None:
    """Run briefly so that a short search can finish, then find incumbents for a long one."""
    problem, top_k, now = pool.context.problem, pool.context.top_k, get_time()
    if problem.is_closed_form:
        phase_deadline = now + min(_STEPWISE_DELAY_SECONDS, (deadline - now) / 3)
        if problem.is_least_squares:
            pool.run_jobs(1, min(phase_deadline, now + _LINEAR_SERIAL_SECONDS), bar)
        pool.run_jobs(problem.scoring.workers.thread_count, phase_deadline, bar)
    uses_incumbents = problem.is_bounded or deadline < np.inf
    needs_incumbents = uses_incumbents and not (pool.is_finished or pool.context.incumbents)
    if needs_incumbents and space.size_upper_bound > 20 * top_k.top:
        now, incumbents = get_time(), pool.context.create_incumbent_set()
        seconds = _STEPWISE_SECONDS if deadline == np.inf else 0.7 * (deadline - now)
        run_stepwise(pool.context, space, incumbents, now + seconds)
        top_k.cutoff = min(top_k.cutoff, incumbents.cutoff)


def _bound_unvisited_models(pool: _JobPool, seconds: float) -> float:
    """Return a lower bound on all unvisited models, adding any models found to the incumbents.

    The remaining jobs finish quickly under a low cutoff, so bisect for the highest cutoff at which
    they finish.
    """
    problem = pool.context.problem
    values = ScoredModels.concatenate(pool.context.get_candidates()).value
    best = float(np.fmin.reduce(values, initial=np.inf))
    has_proven_bounds = problem.is_bounded and problem.can_prune and problem.proves_optimality
    if not (has_proven_bounds and best < np.inf):
        return problem.compute_global_lower_bound()
    lower_bound = problem.compute_global_lower_bound()
    gap_scale = best / problem.sample.n if problem.is_loss else 1.0
    low = _GAP_RANGE[0]
    high = min(_GAP_RANGE[1], best - lower_bound)
    deadline = get_time() + seconds
    while lower_bound < best and high > 1.1 * low and (now := get_time()) < deadline:
        gap, context = (low * high) ** 0.5, copy(pool.context)
        context.top_k, context.has_idle_worker = context.create_incumbent_set(), False
        context.top_k.cutoff = best - gap * gap_scale * (gap > 2 * _GAP_RANGE[0])
        trial = _JobPool(context, deepcopy(pool.jobs))
        trial.run_jobs(1, (now + deadline) / 2)
        pool.context.has_tree_scores |= context.has_tree_scores
        best = min(best, context.top_k.best)
        if trial.is_finished:
            lower_bound, high = max(lower_bound, context.top_k.cutoff), gap
        else:
            low = gap
    return lower_bound


def _run_search(
    problem: SubsetProblem,
    space: ModelSpace,
    top: int,
    within: float,
    deadline: float,
    cutoff: float,
) -> SearchOutcome:
    workers = problem.scoring.workers
    top_k = TopK(min(top, space.estimated_size), within, problem.is_loss, space.max_terms)
    top_k.cutoff = cutoff
    pool = _JobPool(SearchContext(problem, top_k), [PlanningJob(space, 1.0, space.size)])
    remote, context, lower_bound = workers.is_remote, pool.context, -np.inf
    gap_seconds = max(_GAP_TIME_FRACTION * (deadline - get_time()), _GAP_SECONDS)

    def run_phases(bar: Progress) -> ScoredModels:
        nonlocal lower_bound
        problem.prepare()
        _run_initial_phase(pool, space, deadline, bar)
        if remote:
            _run_on_cluster(pool, workers, deadline, bar)
        else:
            pool.run_jobs(workers.thread_count, deadline, bar)
        if context.cancelled:
            raise TimeoutError
        if not pool.is_finished:
            lower_bound = _bound_unvisited_models(pool, gap_seconds)
        scored = top_k.candidates if pool.is_finished else _get_best_so_far(context, space)
        return _refine_scores(problem, scored, context.has_tree_scores or remote)

    with Progress("Searching", workers.progress) as bar, limit_blas_threads():
        in_background, interrupted = problem.has_long_steps and not remote, False
        try:
            if in_background:
                scored = run_on_daemon_thread(
                    partial(run_phases, bar), lambda: get_time() > deadline
                )
            else:
                scored = run_phases(bar)
        except (KeyboardInterrupt, TimeoutError) as stop:
            context.cancelled, interrupted = True, isinstance(stop, KeyboardInterrupt)
            if not (in_background or interrupted):
                raise
            scored = _get_best_so_far(context, space)
            has_tree_scores = (context.has_tree_scores or remote) and not in_background
            scored = _refine_scores(problem, scored, has_tree_scores)
        exact = pool.is_finished and not context.cancelled
        return SearchOutcome(
            top_k.select_top(scored), exact, interrupted, scored.take(scored.failed), lower_bound
        )


def _get_best_so_far(context: SearchContext, space: ModelSpace) -> ScoredModels:
    problem = context.problem
    # An individual fit of the smallest model avoids factorising the full design.
    score = partial(SubsetProblem.score, problem) if problem.has_long_steps else problem.score
    smallest = score(ModelEnumerator(space).next_batch(1), problem.scoring.criterion)
    return ScoredModels.concatenate([*context.get_candidates(), smallest]).drop_duplicates()


def _refine_scores(
    problem: SubsetProblem, scored: ScoredModels, has_tree_scores: bool
) -> ScoredModels:
    """Rescore a tree's models: a linear tree is less accurate, and no tree records maxima."""
    needs_rescoring = has_tree_scores and (problem.is_least_squares or problem.records_maxima)
    if needs_rescoring and problem.is_closed_form:
        scored = problem.score(sort_by_shared_prefix(scored.models)[0], problem.scoring.criterion)
    problem.flag_aliased(scored)
    return scored
