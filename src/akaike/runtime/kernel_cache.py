"""On-disk cache of compiled kernels.

Numba's cache does not detect a changed callee, executes corrupt files and raises on a full disk.
"""

import functools
import pickle
import sys
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize

from akaike.runtime import code_cache

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
#: The files, besides those in `kernels` directories, with compiled code or its constants.
_SOURCE_FILES = (
    "numerics/codes.py",
    "runtime/jit.py",
    "runtime/simd.py",
    "runtime/linking.py",
    "search/space.py",
)


@functools.cache
def _get_cache_directory() -> Path:
    paths = [
        *(_PACKAGE_DIRECTORY / name for name in _SOURCE_FILES),
        *_PACKAGE_DIRECTORY.rglob("kernels/*.py"),
    ]
    source = b"".join(path.read_bytes() for path in sorted(paths))
    return code_cache.get_cache_directory() / code_cache.compute_digest(source)


def _get_kernel_key(value: Any) -> object:
    """Return a process-independent key of a kernel: its name and its closure contents."""
    function = getattr(value, "py_func", None)
    if function is None:
        return serialize.dumps(value)
    cells = [_get_kernel_key(cell.cell_contents) for cell in function.__closure__ or ()]
    return function.__module__, function.__qualname__, function.__code__.co_firstlineno, cells


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """A kernel cache with one file per signature and machine."""

    def __init__(self, kernel: Any) -> None:
        self._kernel, self._directory = kernel, _get_cache_directory()

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        machine = codegen.magic_tuple(), numba.__version__, sys.version, numba.config.BOUNDSCHECK
        key = repr((_get_kernel_key(self._kernel), signature, machine)).encode()
        return self._directory / f"{self._kernel.__name__}-{code_cache.compute_digest(key)}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load a compiled overload, skipping `context.refresh()`, which only compilation needs."""
        if (code := code_cache.read_entry(self._get_path(signature, context.codegen()))) is None:
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # Addresses are process-specific.
            path = self._get_path(signature, compiled.codegen)
            code_cache.write_entry(path, serialize.dumps(compiled._reduce()))
