"""Run each kind of kernel once with Numba's bounds checking, which is normally disabled."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

BOUNDS_CHECK_SCRIPT = """
import numpy as np
import run_kernels
from akaike.runtime import jit

print("done", flush=True)
try:
    jit.kernel(lambda x: x[3])(np.zeros(3))
except IndexError:
    pass
"""


@pytest.mark.slow(cases=0)
def test_kernels_do_not_index_out_of_bounds():
    """A kernel called through its address cannot raise, so bounds errors are printed."""
    numba_variables = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_FULL_TRACEBACKS": "1"}
    python_path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    environment = os.environ | numba_variables | {"PYTHONPATH": python_path}
    process = subprocess.run(
        [sys.executable, "-c", BOUNDS_CHECK_SCRIPT],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    # The only IndexError comes from the last kernel, which confirms that checking is enabled.
    assert process.stdout.count("IndexError") == 1, process.stdout
    assert "done" in process.stdout
