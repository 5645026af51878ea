"""Benchmarks of operations on a ranking: effects, checks and the report."""

import tempfile
import time
from functools import partial
from pathlib import Path

from measure import Job, Result
from model_jobs import make_case

import akaike as ak

MODEL_LABELS = {
    "gaussian": "linear",
    "binomial": "logistic",
    "negbin": "negative binomial",
    "zinb": "zero-inflated negative binomial",
    "weibull": "Weibull",
    "ordinal": "ordinal",
    "gaussian_groups": "linear mixed",
    "binomial_groups": "logistic mixed",
    "cox": "Cox",
}


def run_effects(ranking, data):
    ranking.effects("x0", time=data["y"].median() if "status" in data else None)


def run_check(ranking, data):
    ranking.best.check()


def run_report(ranking, data):
    with tempfile.TemporaryDirectory() as directory:
        ranking.report(Path(directory, "report.html"))


def time_operation(seed, operation, kind, n, limit_seconds):
    """Time `operation` on a new ranking for each call, because rankings cache results.

    The first call is a warm-up that loads the code.
    """
    durations = []
    for row_count in (1000, *[n] * (2 if n == 1000 else 1)):
        data, formula, options = make_case(seed, kind, 10, row_count)
        ranking = ak.select(formula, data, top=1024, progress=False, **options)
        start = time.perf_counter()
        operation(ranking, data)
        durations.append(time.perf_counter() - start)
    seconds = min(durations[1:])
    remark = f"{'under' if seconds < limit_seconds else 'OVER'} {limit_seconds:g} s"
    return Result(seconds, remark=remark)


def make_job(operation, kind, n):
    """Return a job whose time limit is proportional to the row count `n`."""
    limit_seconds = (3 if operation is run_report else 0.25) * n / 1000
    run = partial(time_operation, operation=operation, kind=kind, n=n, limit_seconds=limit_seconds)
    operation_name = operation.__name__.removeprefix("run_")
    name = f"{operation_name}, {MODEL_LABELS[kind]}, {n:,} rows, 1,024 models"
    return Job("results", name, run, seed_count=1)


JOBS = [
    *(
        make_job(operation, kind, 1000)
        for operation in (run_effects, run_check, run_report)
        for kind in MODEL_LABELS
    ),
    *(
        make_job(operation, kind, 10**6)
        for operation in (run_effects, run_check)
        for kind in ("gaussian", "binomial")
    ),
]
