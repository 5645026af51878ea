"""Tests of concurrent calls, in a new process so that imports and compilation also race."""

import subprocess
import sys
import threading
import warnings

from akaike.runtime.warning_filters import ignore_warnings

SLOW_IMPORT = """
import sys, threading, time
from akaike.runtime.parallel import Workers

is_importing = threading.Event()

class SlowFinder:
    def find_spec(self, name, path, target=None):
        if name == "joblib.parallel":
            is_importing.set()
            time.sleep(0.2)

sys.meta_path.insert(0, SlowFinder())
threading.Thread(target=__import__, args=("joblib",)).start()
assert is_importing.wait(60)
assert not Workers().is_remote
"""

CONCURRENT_CALLS = """
import sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import akaike as ak

sys.setswitchinterval(1e-4)
rng = np.random.default_rng(0)
data = {name: rng.normal(size=200) for name in "aby"}
data |= {"count": rng.poisson(2, 200), "group": np.arange(200) % 10}
calls = [
    lambda: ak.select("y ~ a + ns(b, 3)", data, criterion="cv").table["cv"],
    lambda: ak.select("count ~ a + b", data, family="poisson").predict(data),
    lambda: ak.fit("count ~ a + (1 | group)", data, family="poisson").coef,
    lambda: ak.distributions(np.exp(data["y"]), ["gamma", "rayleigh"]).table["aicc"],
] * 2
with ThreadPoolExecutor(len(calls)) as pool:
    futures = [pool.submit(call) for call in calls]
for future, call in zip(futures, calls):
    np.testing.assert_allclose(future.result(), call(), rtol=1e-7)
"""


def run_script(script):
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    return result.returncode, result.stderr


def test_call_waits_for_another_threads_import_of_joblib():
    exit_code, stderr = run_script(SLOW_IMPORT)
    assert exit_code == 0, stderr


def test_concurrent_first_calls_equal_serial_calls():
    exit_code, stderr = run_script(CONCURRENT_CALLS)
    assert exit_code == 0, stderr


def test_overlapping_threads_restore_the_warning_filters():
    expected = list(warnings.filters)
    second_entered, first_exited = threading.Event(), threading.Event()

    def overlap_first_block():
        with ignore_warnings():
            second_entered.set()
            first_exited.wait(5)

    thread = threading.Thread(target=overlap_first_block)
    with ignore_warnings():
        thread.start()
        second_entered.wait(0.1)
    first_exited.set()
    thread.join()
    assert warnings.filters == expected
