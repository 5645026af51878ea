"""Timing utilities and runners for the peer R packages."""

import functools
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

PEER_TIMEOUT_SECONDS = 60


@dataclass
class Result:
    """The timings of one job for one seed.

    `peer_seconds` is NaN without a peer. `timed_out` is true if the peer exceeded its timeout.
    """

    akaike_seconds: float
    peer_seconds: float = np.nan
    agrees: bool | None = None
    timed_out: bool = False
    remark: str = ""


@dataclass
class Job:
    area: str
    name: str
    run: Callable[[int], Result]
    peer: str = ""
    target: float = np.nan
    seed_count: int = 3


def time_call(call, budget_seconds=1.0):
    """Return the minimum duration of up to five calls, and the result of the last call.

    Repetition stops once the total duration reaches `budget_seconds`.
    """
    durations = []
    # The first call may include kernel loading, so it is repeated unless it takes 4 s or more.
    while len(durations) < 5 and sum(durations) < max(budget_seconds, 4.0 * (len(durations) == 1)):
        start = time.perf_counter()
        result = call()
        durations.append(time.perf_counter() - start)
    return min(durations), result


@functools.cache
def get_r_package_version(package):
    """Return the version of the R `package`, or None if it is not installed."""
    if shutil.which("Rscript") is None:
        return None
    code = f"cat(as.character(packageVersion('{package}')))"
    return subprocess.run(["Rscript", "-e", code], capture_output=True, text=True).stdout or None


def run_r_peer(package, family, data, top):
    """Return the elapsed seconds and the AIC values of the R `package`.

    An empty AIC array means that the peer timed out after that many seconds.
    """
    with tempfile.TemporaryDirectory() as directory:
        data.to_csv(path := Path(directory, "data.csv"), index=False)
        script = Path(__file__).with_name("peers.R")
        command = ["Rscript", script, package, family, path, str(top), str(PEER_TIMEOUT_SECONDS)]
        stdout = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seconds, *aic_values = map(float, stdout.split())
    return seconds, np.array(aic_values)
