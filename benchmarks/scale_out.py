"""Rank a Parquet dataset that exceeds four times the workers' total memory limit.

Run: python benchmarks/scale_out.py [megabytes per worker]
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import akaike as ak

WORKER_COUNT, DATA_TO_MEMORY_RATIO = 2, 4
ROWS_PER_FILE = 100_000
#: Half of the slopes are zero.
SLOPES = np.repeat([0.1, 0.0], 10)


def write_data(output_directory: Path, min_bytes: int) -> int:
    """Write at least `min_bytes` of Parquet files and return the number of bytes written.

    Random floats are incompressible, so the files are as large as the data in memory.
    """
    rng, bytes_written, file_count = np.random.default_rng(0), 0, 0
    while (
        file_count * ROWS_PER_FILE * (len(SLOPES) + 1) * 8 < min_bytes or bytes_written < min_bytes
    ):
        x = rng.standard_normal((len(SLOPES), ROWS_PER_FILE))
        frame = pd.DataFrame(x.T).add_prefix("x")
        frame["y"] = SLOPES @ x + rng.standard_normal(ROWS_PER_FILE)
        path = output_directory / f"part.{file_count}.parquet"
        frame.to_parquet(path, compression=None, use_dictionary=False)
        bytes_written, file_count = bytes_written + path.stat().st_size, file_count + 1
    return bytes_written


def get_peak_memory_bytes() -> int:
    """Return the peak resident memory of this process.

    On Linux, `getrusage` would include the peak of the parent process.
    """
    status_path = Path("/proc/self/status")
    if not status_path.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1024 * int(status_path.read_text().split("VmHWM:")[1].split()[0])


def rank_models(data_directory: Path) -> None:
    data = dd.read_parquet(data_directory)
    start = time.perf_counter()
    ranking = ak.select("y ~ .", data, criterion="bic", top=10)
    search_end = time.perf_counter()
    loo_mse = ranking.best.score("loo_mse")
    end = time.perf_counter()
    print(f"Ranked {ranking.n_models:,} models of {ranking.n:,} rows in {search_end - start:.1f} s")
    print(f"Best: {ranking.best.model}")
    print(f"Its loo_mse is {loo_mse:.5f} (the truth's is 1), in {end - search_end:.1f} s more")


def main(memory_limit: int) -> None:
    # Dask merges small files into partitions of this size, and a worker keeps several copies of a
    # partition in memory.
    dask.config.set({"dataframe.parquet.minimum-partition-size": 1})
    with tempfile.TemporaryDirectory() as directory:
        data_bytes = write_data(Path(directory), DATA_TO_MEMORY_RATIO * WORKER_COUNT * memory_limit)
        memory_ratio = data_bytes / (WORKER_COUNT * memory_limit)
        print(f"Parquet: {data_bytes / 1e6:,.0f} MB, {memory_ratio:.2f} times the memory")
        print(
            f"Workers: {WORKER_COUNT}, each with one thread "
            f"and a limit of {memory_limit / 1e6:,.0f} MB"
        )
        cluster = LocalCluster(
            n_workers=WORKER_COUNT,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )
        with cluster, Client(cluster) as client:
            initial_workers = set(client.nthreads())
            rank_models(Path(directory))
            peak_by_worker = client.run(get_peak_memory_bytes)
        print(
            "Workers' peak memory:",
            ", ".join(f"{peak / 1e6:,.0f} MB" for peak in peak_by_worker.values()),
        )
        print(f"Workers restarted: {len(initial_workers - set(peak_by_worker))}")
        print(f"This process's peak memory: {get_peak_memory_bytes() / 1e6:,.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1] if len(sys.argv) > 1 else 500) * 10**6)
