"""Support Ctrl-C and time limits during library calls that cannot be interrupted."""

import atexit
import ctypes
import platform
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import nullcontext

from akaike.runtime.parallel import Workers, disable_nested_parallelism

#: The number of multiplications that take about 0.1 seconds.
LONG_WORK = 5e8
_POLL_SECONDS = 0.02
_THREAD_NAME = "akaike-interruptible"


@atexit.register
def _exit_safely() -> None:
    """Avoid a crash at exit, when BLAS frees buffers that an abandoned call still uses."""
    running = [thread for thread in threading.enumerate() if thread.name == _THREAD_NAME]
    if running and platform.libc_ver()[0] == "glibc":
        # After Python shuts down, exit with its status before the libraries unload.
        libc = ctypes.CDLL(None)
        libc.on_exit(libc._exit, None)
    else:
        for thread in running:
            thread.join()


def run_on_daemon_thread[R](function: Callable[[], R], is_expired: Callable[[], bool] = bool) -> R:
    """Run `function` on a daemon thread and return its result.

    The call is abandoned on Ctrl-C, or with a TimeoutError once `is_expired` returns True.
    """
    future: Future[R] = Future()
    thread_context = disable_nested_parallelism() if Workers().thread_count == 1 else nullcontext()

    def run() -> None:
        try:
            with thread_context:
                future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=_THREAD_NAME, daemon=True).start()
    while not wait([future], _POLL_SECONDS).done:
        if is_expired():
            raise TimeoutError
    return future.result()


def run_interruptibly[R](cost: float, function: Callable[[], R]) -> R:
    """Call `function`, off the main thread if `cost` exceeds `LONG_WORK`, so Ctrl-C works."""
    if cost > LONG_WORK and threading.current_thread() is threading.main_thread():
        return run_on_daemon_thread(function)
    return function()
