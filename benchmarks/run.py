"""Time akaike against its peers, and compare the results.

    python benchmarks/run.py [WORD ...] [--chart FILE]

Each WORD selects the jobs whose area or name contains it. Peers that are not installed are skipped.
"""

import argparse
import importlib.metadata
import os
import platform

import jobs as glm_jobs
import model_jobs
import numpy as np
import result_jobs
from designs import make_dataset
from measure import get_r_package_version

import akaike as ak

R_PEERS = ("lmSubsets", "BranchGLM", "MuMIn", "leaps")
# Seeds from this value onwards were not used for tuning.
FIRST_SEED = 100


def get_package_version(package):
    if package in R_PEERS:
        return get_r_package_version(package)
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def warm_up():
    """Load the compiled kernels before timing, as R loads its packages before timing."""
    for family in ("gaussian", "binomial"):
        ak.select("y ~ .", make_dataset(0, 20, family), family=family, top=5).best.score("loo")
        ak.select("y ~ .", make_dataset(0, 3, family), family=family, max_terms=1)


def format_duration(seconds):
    return f"{1000 * seconds:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def compute_geometric_mean(values):
    return np.exp(np.mean(np.log(values)))


def print_job_row(job, results):
    """Print the table row for `job` and return the ratio of peer time to akaike time."""
    akaike_seconds = compute_geometric_mean([result.akaike_seconds for result in results])
    peer_seconds = compute_geometric_mean([result.peer_seconds for result in results])
    timeout_prefix = "over " * any(result.timed_out for result in results)
    agreements = [result.agrees for result in results if result.agrees is not None]
    cells = [
        job.name,
        format_duration(akaike_seconds),
        "",
        "",
        "" if np.isnan(job.target) else f"{job.target:.3g}×",
    ]
    if not np.isnan(peer_seconds):
        cells[2:4] = (
            f"{job.peer}, {timeout_prefix}{format_duration(peer_seconds)}",
            f"{timeout_prefix}{float(f'{peer_seconds / akaike_seconds:.3g}'):g}×",
        )
    elif job.peer:
        cells[2] = f"{job.peer} skipped: not installed"
    agreement_label = ("agree" if all(agreements) else "DIFFER") if agreements else ""
    cells.append("; ".join(filter(None, [agreement_label, results[0].remark])))
    print("|", " | ".join(cells), "|", flush=True)
    return peer_seconds / akaike_seconds


def save_chart(ratios, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.26 * len(ratios) + 0.8), layout="constrained")
    axes, values = figure.subplots(), np.array([ratio for _, ratio in ratios])
    colours = np.where(values >= 1, "#2b6cb0", "#c05621")
    bars = axes.barh(range(len(values)), values - 1, left=1, color=colours)
    axes.bar_label(bars, [f"{float(f'{value:.2g}'):g}×" for value in values], padding=3, fontsize=8)
    labels = [f"{job.name} ({job.peer})" for job, _ in ratios]
    axes.set_yticks(range(len(values)), labels, fontsize=8)
    axes.set(xscale="log", xlim=(0.15, 3 * values.max()), xlabel="times faster than the peer")
    axes.set_ylim(len(values) - 0.4, -0.6)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--chart")
    options = parser.parse_args()
    jobs = [
        job
        for job in glm_jobs.JOBS + model_jobs.JOBS + result_jobs.JOBS
        if not options.words or any(word in f"{job.area} {job.name}" for word in options.words)
    ]
    packages = dict.fromkeys(["numpy", "numba", *(job.peer for job in jobs if job.peer)])
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    print(
        ", ".join(f"{name} {get_package_version(name) or 'not installed'}" for name in packages),
        end="\n\n",
    )
    print("| Job | akaike | Peer | Ratio | Target | Answers |\n|---|--:|---|--:|--:|---|")
    warm_up()
    ratios = [
        (job, print_job_row(job, [job.run(FIRST_SEED + i) for i in range(job.seed_count)]))
        for job in jobs
    ]
    if options.chart:
        save_chart([(job, ratio) for job, ratio in ratios if not np.isnan(ratio)], options.chart)


if __name__ == "__main__":
    main()
