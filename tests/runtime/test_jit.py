import errno
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from akaike.runtime import jit, kernel_cache


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "_get_cache_directory", lambda: tmp_path / "cache")
    return tmp_path / "cache"


def run_kernel(factor=2):
    """Return the result of a newly defined kernel and whether it hit the disk cache."""

    @jit.inner
    def multiply(x):
        return factor * x

    @jit.kernel
    def evaluate_affine(x):
        return multiply(x) + 1

    return evaluate_affine(10), bool(evaluate_affine.stats.cache_hits)


def test_kernels_with_different_closure_callees_are_cached_separately():
    assert [run_kernel(2), run_kernel(3), run_kernel(2), run_kernel(3)] == [
        (21, False),
        (31, False),
        (21, True),
        (31, True),
    ]


@pytest.mark.parametrize(
    "corrupt",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:900] + bytes(200) + b[1100:]],
    ids=["emptied", "truncated", "overwritten"],
)
def test_corrupt_cache_file_is_replaced(cache_directory, corrupt):
    run_kernel()
    (cache_file,) = cache_directory.iterdir()
    cache_file.write_bytes(corrupt(cache_file.read_bytes()))
    assert [run_kernel(), run_kernel()] == [(21, False), (21, True)]


@pytest.mark.parametrize("error_code", [errno.ENOSPC, errno.EROFS])
def test_unwritable_cache_is_still_read(cache_directory, monkeypatch, error_code):
    def fail_write(path, _):
        path.touch()
        raise OSError(error_code, "cannot write")

    run_kernel(2)
    monkeypatch.setattr(Path, "write_bytes", fail_write)
    assert [run_kernel(2), run_kernel(3)] == [(21, True), (31, False)]
    assert len(list(cache_directory.iterdir())) == 1


def test_compile_seconds_includes_active_compile_and_counts_overlap_once(monkeypatch):
    readings = []

    def load_slowly(*_):
        time.sleep(0.05)
        readings.append(jit.get_compile_seconds())

    monkeypatch.setattr(kernel_cache.KernelCache, "load_overload", load_slowly)
    before, start = jit.get_compile_seconds(), time.monotonic()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run_kernel, [2, 3]))
    after = jit.get_compile_seconds()
    assert 0.05 <= readings[0] - before < after - before <= time.monotonic() - start
    assert jit.get_compile_seconds() == after
