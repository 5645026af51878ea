"""Run independent tasks on threads, or on the backend set by `joblib.parallel_config`."""

import ctypes
import functools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
lazy import joblib
lazy import threadpoolctl

from akaike.runtime.cluster import map_on_cluster
from akaike.runtime.errors import InputError, check_integer, check_limit
from akaike.runtime.progress import Progress

# joblib polls for results every 10 ms, so a shorter job runs in the calling thread.
_MIN_PARALLEL_SECONDS = 0.05
_BATCH_SECONDS = 0.1
# A shorter item is dominated by Python overhead, so threads would slow it down.
_MIN_ITEM_SECONDS = 0.002
_MAX_JOBS = 1_024


@dataclass(frozen=True)
class Workers:
    """Execution options for a job: the number of cores and whether to show progress."""

    n_jobs: int = -1
    progress: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.n_jobs, Integral) or self.n_jobs == 0:
            raise InputError(f"n_jobs must be a number of cores, or -1 for all: {self.n_jobs!r}.")
        check_limit("n_jobs", self.n_jobs, _MAX_JOBS)

    @property
    def thread_count(self) -> int:
        if _is_worker_thread():
            return 1
        return self.n_jobs if self.n_jobs > 0 else max(1, _count_cores() + 1 + self.n_jobs)

    @property
    def is_remote(self) -> bool:
        """Whether the active joblib backend uses other processes or machines."""
        if "joblib" not in sys.modules or self.n_jobs == 1 or _is_worker_thread():
            return False
        backend, _ = joblib.parallel.get_active_backend(prefer="threads")
        return not getattr(backend, "uses_threads", False)

    @property
    def concurrency(self) -> int:
        """The number of tasks that can run concurrently."""
        if not self.is_remote:
            return self.thread_count
        return int(joblib.effective_n_jobs(self.n_jobs))

    def map[R, T](self, function: Callable[[T], R], items: Sequence[T], title: str) -> list[R]:
        """Return `function(item)` for each of `items`, in order, using joblib."""
        results: list[R] = []
        with Progress(title, self.progress) as bar:
            for batch in self._iter_batch_results(function, items):
                results += batch
                bar.update(len(results) / len(items))
        return results

    def _iter_batch_results[R, T](
        self, function: Callable[[T], R], items: Sequence[T]
    ) -> Iterator[list[R]]:
        done_count = 0
        batch_size = 1
        is_remote = self.is_remote
        while done_count < len(items) and not is_remote:
            start = time.monotonic()
            yield _run_batch(function, items[done_count : done_count + 1])
            item_seconds = time.monotonic() - start
            done_count += 1
            # The first items may include code loading time, so they use a higher threshold.
            is_slow_item = item_seconds > (_MIN_ITEM_SECONDS if done_count > 2 else _BATCH_SECONDS)
            if (
                self.thread_count > 1
                and is_slow_item
                and item_seconds * (len(items) - done_count - 1) > _MIN_PARALLEL_SECONDS
            ):
                max_batch_size = len(items) / (4 * self.thread_count)
                batch_size = max(1, int(min(_BATCH_SECONDS / item_seconds, max_batch_size)))
                break
        if done_count == len(items):
            return
        if is_remote:
            batch_size = max(1, len(items) // (4 * self.concurrency))
        batches = [items[i : i + batch_size] for i in range(done_count, len(items), batch_size)]
        if is_remote:
            run_batch = functools.partial(_run_remote, function)
            yield from map_on_cluster(run_batch, batches, self.n_jobs)
            return
        pool = joblib.Parallel(
            self.thread_count, prefer="threads", return_as="generator", batch_size=1
        )
        with limit_blas_threads():
            yield from pool(joblib.delayed(_run_batch)(function, batch) for batch in batches)


SERIAL = Workers(1, False)
_thread_state = threading.local()


def _is_worker_thread() -> bool:
    return getattr(_thread_state, "is_worker", False)


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def disable_nested_parallelism() -> Iterator[None]:
    """Mark the current thread as a worker, so that nested jobs start no further threads."""
    was_worker = _is_worker_thread()
    _thread_state.is_worker = True
    try:
        yield
    finally:
        _thread_state.is_worker = was_worker


def _run_batch[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    with disable_nested_parallelism():
        return [function(item) for item in items]


def _run_remote[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    with limit_blas_threads():
        return _run_batch(function, items)


def start_worker_threads(target: Callable[[], None], thread_count: int) -> list[threading.Thread]:
    """Start `thread_count` threads that run `target` on cores other than the caller's.

    Linux can leave a new thread on its parent's core for 0.1 seconds, which is longer than most
    jobs.
    """
    other_cores: set[int] = set()
    if sys.platform == "linux":
        other_cores = os.sched_getaffinity(0) - {ctypes.PyDLL(None).sched_getcpu()}

    def run() -> None:
        if sys.platform == "linux" and len(other_cores) >= thread_count:
            with suppress(OSError):
                os.sched_setaffinity(0, other_cores)
        with disable_nested_parallelism():
            target()

    threads = [threading.Thread(target=run, daemon=True) for _ in range(thread_count)]
    for thread in threads:
        thread.start()
    return threads


def map_on_threads[T, R](
    function: Callable[[T], R], items: Sequence[T], workers: Workers
) -> list[R]:
    """Return `function(item)` for each of `items`, using local threads only.

    This is for blocks of a shared array, which cannot be sent to other processes.
    """
    if len(items) <= 1 or (thread_count := min(workers.thread_count, len(items))) <= 1:
        return [function(item) for item in items]
    pending = deque(enumerate(items))
    errors: list[BaseException] = []
    results: dict[int, R] = {}

    def process_items() -> None:
        try:
            while not errors:
                try:
                    index, item = pending.popleft()
                except IndexError:
                    return
                results[index] = function(item)
        except BaseException as error:
            errors.append(error)

    with limit_blas_threads(), disable_nested_parallelism():
        worker_threads = start_worker_threads(process_items, thread_count - 1)
        process_items()
        for thread in worker_threads:
            thread.join()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]


def split_into_blocks(length: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def create_rng(seed: int, task: int = 0) -> np.random.Generator:
    """Return the random generator of `task`, which is independent of the worker that runs it."""
    return np.random.default_rng([check_integer("seed", seed), task])


class _BlasLimit:
    """A reference-counted, process-wide BLAS thread limit."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.reference_count = 0
        self.limiter: Any = None


_blas_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas_limit.reset)


@functools.cache
def _get_blas_libraries(with_scipy: bool) -> Any:
    """Return the loaded BLAS libraries. `with_scipy` is a cache key: SciPy bundles its own."""
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, so that it does not compete with the worker threads."""
    with _blas_limit.lock:
        if _blas_limit.reference_count == 0:
            _blas_limit.limiter = _get_blas_libraries("scipy.linalg" in sys.modules).limit(limits=1)
        _blas_limit.reference_count += 1
    try:
        yield
    finally:
        with _blas_limit.lock:
            _blas_limit.reference_count -= 1
            if _blas_limit.reference_count == 0:
                _blas_limit.limiter.restore_original_limits()
