"""Run tasks in other processes: on a Dask cluster or any other joblib backend."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from akaike.runtime.errors import InputError

_TIMEOUT_SECONDS = 5


def _create_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "A scheduler needs Dask, which is not installed. "
            "Run: pip install 'dask[dataframe,distributed]'."
        ) from None
    # Without an address, Dask would start a local cluster or use one from its configuration.
    if not isinstance(address, str) or not address.strip():
        raise InputError(
            f"A scheduler's address must be a string such as tcp://host:8786, not {address!r}."
        )
    try:
        return Client(address, timeout=_TIMEOUT_SECONDS)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address!r} ({error}). Start one with "
            "`dask scheduler`, and give the address that it prints, such as tcp://host:8786."
        ) from None


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """Run the enclosed block on the scheduler at `address`, and yield the Dask client."""
    import joblib

    with _create_client(address) as client:
        try:
            client.wait_for_workers(1, timeout=_TIMEOUT_SECONDS)
        except TimeoutError:
            raise InputError(
                f"The Dask scheduler at {address!r} has no workers. "
                f"Start some with `dask worker {address}`."
            ) from None
        with joblib.parallel_config(backend="dask"):
            yield client


def _serialise(value: object) -> bytes:
    """Pickle `value` once, so that each retry of a task deserialises a fresh copy."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"The task cannot be sent to other processes: {error}. Make the fitter, loss or "
            "likelihood picklable, or pass n_jobs=1 to run it in this process."
        ) from None


def _run_serialised(function: bytes, item: bytes) -> object:
    return pickle.loads(function)(pickle.loads(item))


def map_on_cluster[T, R](
    function: Callable[[T], R], items: Sequence[T], n_jobs: int
) -> Iterator[R]:
    """Yield `function(item)` for each of `items`, in order, on the active joblib backend."""
    import joblib

    task = partial(_run_serialised, _serialise(function))
    serialised_items = list(map(_serialise, items))
    backend, _ = joblib.parallel.get_active_backend()
    if not hasattr(backend, "client"):
        return_as = "generator" if backend.supports_return_generator else "list"
        pool = joblib.Parallel(n_jobs, return_as=return_as, batch_size=1)
        yield from pool(map(joblib.delayed(task), serialised_items))
        return
    # Submit directly to the client: joblib blocks indefinitely on a task that Dask has abandoned,
    # and runs tasks in this process if the cluster has a single thread.
    options = backend.submit_kwargs | {"key": "akaike", "pure": False}
    futures = backend.client.map(task, serialised_items, **options)
    try:
        yield from (future.result() for future in futures)
    finally:
        backend.client.cancel(futures)
