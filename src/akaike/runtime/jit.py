"""Compile kernels with Numba.

Kernels do not allocate: callers pass in every array. This allows reference counting to be disabled,
which makes slicing free and compilation fast.
"""

import gc
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numba
from numba.core import compiler, event

from akaike.runtime.kernel_cache import KernelCache

_OPTIONS: dict[str, object] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
# Allow sums to be reordered for vectorisation, but preserve NaN and infinity semantics.
_FASTMATH_FLAGS = {"reassoc", "contract", "nsz"}


class _SharedTimer:
    """A timer that runs while any thread is inside `measure`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active_count = 0
        self._total_seconds = 0.0
        self._last_update = 0.0

    def update_total(self, active_change: int = 0) -> float:
        with self._lock:
            now = time.monotonic()
            self._total_seconds += now - self._last_update if self._active_count else 0.0
            self._active_count += active_change
            self._last_update = now
            return self._total_seconds

    @contextmanager
    def measure(self) -> Iterator[None]:
        self.update_total(+1)
        try:
            yield
        finally:
            self.update_total(-1)


_compile_timer = _SharedTimer()


def get_compile_seconds() -> float:
    """Return the time that this process has spent compiling or loading kernels so far."""
    return _compile_timer.update_total()


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function called from Python. It releases the GIL and is cached on disk."""
    compiled = numba.njit(fastmath=_FASTMATH_FLAGS, **_OPTIONS)(function)
    if not numba.config.DISABLE_JIT:
        compiled._cache = KernelCache(compiled)
        compiled.compile = _compile_timer.measure()(compiled.compile)
    return cast(F, compiled)


class _DeferredCompiler(compiler.Compiler):  # type: ignore[misc]
    """A compiler that defers optimisation of a function until a kernel links it.

    Numba would otherwise repeat optimisation and code generation at every level of callers, which
    slows the first run.
    """

    def define_pipelines(self) -> Any:
        library = self.state.targetctx.codegen().create_library(self.state.func_id.func_qualname)
        library._optimize_final_module = lambda: None
        library._finalize_specific = lambda: None
        library._codegen = _DetachedCodegen(library._codegen)
        self.state.library = library
        return super().define_pipelines()


class _DetachedCodegen:
    """A code generator that does not add its modules to the execution engine."""

    def __init__(self, codegen: Any) -> None:
        self._wrapped = codegen

    def __getattr__(self, name: str) -> Any:
        if name in ("_add_module", "set_env"):
            return lambda *_: None
        return getattr(self._wrapped, name)


def _compile_callee[F: Callable[..., Any]](function: F, **options: object) -> F:
    options |= {"no_cpython_wrapper": True, "pipeline_class": _DeferredCompiler}
    return cast(F, numba.njit(**options, **_OPTIONS)(function))


def inner[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call."""
    return _compile_callee(function, fastmath=_FASTMATH_FLAGS)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Compile like `inner`, but force inlining to avoid the cost of passing arguments."""
    return _compile_callee(function, fastmath=_FASTMATH_FLAGS, forceinline=True)


def scalar[F: Callable[..., Any]](function: F) -> F:
    """Compile like `inlined`, but preserve the order of floating-point operations."""
    return _compile_callee(function, fastmath={"contract"}, forceinline=True)


class _CompileListener(event.Listener):  # type: ignore[misc]
    """Prints one notice on the first compilation, and pauses garbage collection for speed."""

    has_notified = False
    #: The outermost kernel being compiled, if it disabled the garbage collector.
    pausing_dispatcher: Any = None

    def on_start(self, start_event: Any) -> None:
        dispatcher = start_event.data["dispatcher"]
        if not dispatcher.__module__.startswith("akaike."):
            return
        if not self.has_notified:
            self.has_notified = True
            print("akaike: compiling for this machine (first use only)...", file=sys.stderr)
        if gc.isenabled():
            self.pausing_dispatcher = dispatcher
            gc.disable()

    def on_end(self, end_event: Any) -> None:
        if end_event.data["dispatcher"] is self.pausing_dispatcher:
            self.pausing_dispatcher = None
            gc.enable()


event.register("numba:compile", _CompileListener())
