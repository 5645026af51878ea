"""Results computed by worker processes match those of a single process."""

import os
import socket
import sys
import threading

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from distributed import KilledWorker
from pandas.testing import assert_frame_equal

import akaike as ak
from akaike.runtime import cluster as cluster_module
from akaike.runtime.cluster import connect
from akaike.runtime.parallel import Workers
from akaike.search import run

TOLERANCES = {"rtol": 1e-9, "atol": 1e-9}


def make_wide_data(term_count, row_count=300):
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(row_count, term_count))).add_prefix("x")
    eta = data.iloc[:, ::2].sum(axis=1) / 4
    return data.assign(y=eta + rng.normal(size=row_count))


def get_table_with_notes(ranking):
    return ranking.table.assign(notes=" ".join(ranking.notes))


JOBS = {
    "validate": lambda d: ak.select("y ~ x + z + u + g", d).validate(cv=4).table,
    "validate_bootstrap": lambda d: ak.select("y ~ x + z", d).validate(bootstrap=8).table,
    "eic": lambda d: ak.compare(["y ~ x", "y ~ g"], d, criterion="eic", bootstrap=20).table,
    "eic_search": lambda d: ak.select("y ~ x + z + u", d, criterion="eic", bootstrap=9).table,
    "eic_remarks": lambda d: get_table_with_notes(
        ak.select("y ~ x", d.head(4), criterion="aic", also="eic", bootstrap=40)
    ),
    "glm_cv": lambda d: ak.compare(["count ~ x"], d, family="poisson", criterion="cv").table,
    "simulate": lambda d: ak.select("y ~ x + u", d).simulate(reps=10),
    "impute": lambda d: ak.fit("y ~ g + gappy", d, missing="impute").summary(),
    "optimism": lambda d: ak.optimism("exponential(rate=1)", "normal", 30, reps=300).table,
    "distributions": lambda d: (
        ak.distributions(d["amount"], ["gamma"], also="eic", bootstrap=9).table
    ),
    "fitter": lambda d: ak.select("y ~ x + z + u", d, fitter=lambda *a: smf.ols(*a).fit()).table,
}


@pytest.fixture
def remote_search(monkeypatch):
    """Run the entire search on workers, in many short rounds."""
    monkeypatch.setattr(run, "_STEPWISE_DELAY_SECONDS", 0.0)
    monkeypatch.setattr(run, "_ROUND_SECONDS", 0.02)


def run_on_cluster(cluster, job):
    """Return the result of `job`, asserting that workers executed at least one task."""

    def count_executed_tasks(client):
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    with connect(cluster.scheduler_address) as client:
        initial_task_count = count_executed_tasks(client)
        result = job()
        assert count_executed_tasks(client) > initial_task_count
    return result


@pytest.mark.slow(cases=3)
@pytest.mark.parametrize("name", JOBS)
def test_cluster_jobs_match_local_results(cluster, frame, name):
    expected = JOBS[name](frame)
    assert_frame_equal(run_on_cluster(cluster, lambda: JOBS[name](frame)), expected, **TOLERANCES)


MODEL_CASES = {
    "least squares": ("y ~ x + g", {}),
    "glm": ("event ~ x + z", {}),
    "parts": ("clumped ~ x + zero(z)", {"family": "poisson"}),
    "ordinal": ("h ~ x + z", {"family": "ordinal"}),
    "multinomial": ("h ~ x + z", {"family": "multinomial"}),
    "censored": ("Surv(amount, h > 0) ~ x + z", {"family": "weibull"}),
    "families": ("clumped ~ x", {"family": ["poisson", "negbin"]}),
    "linear mixed": ("y ~ x + z + (1 | m)", {}),
    "logistic mixed": ("event ~ x + z + (1 | m)", {}),
    "cox": ("Surv(amount, h > 0) ~ x + z", {}),
    "imputed": ("y ~ x + gappy", {"missing": "impute", "imputations": 3}),
}


@pytest.mark.slow(cases=2)
@pytest.mark.usefixtures("remote_search")
@pytest.mark.parametrize("case_name", MODEL_CASES)
def test_every_model_type_on_cluster_matches_local_results(cluster, frame, monkeypatch, case_name):
    # Send the unsplit plan to a worker. Otherwise the client process would complete the search
    # while splitting it.
    monkeypatch.setattr(run._JobPool, "split_jobs", lambda *_: None)
    (formula, options), data = MODEL_CASES[case_name], frame[::6]
    ranking = ak.select(formula, data, **options)
    for job in (
        lambda: ak.select(formula, data, top=1, **options).table,
        lambda: ak.select(formula, data, criterion="cv", cv=3, **options).table,
        lambda: ranking.validate(cv=3).table,
        lambda: ranking.simulate(reps=3),
    ):
        assert_frame_equal(run_on_cluster(cluster, job), job(), rtol=1e-7)


@pytest.mark.usefixtures("remote_search")
@pytest.mark.parametrize(("family", "term_count"), [("gaussian", 56), ("binomial", 22)])
def test_subtree_search_on_cluster_matches_local_search(cluster, family, term_count):
    data = make_wide_data(term_count)
    data["y"] = data["y"] > 0 if family == "binomial" else data["y"]

    def run_search():
        return ak.select("y ~ .", data, family=family, top=200)

    expected, actual = run_search(), run_on_cluster(cluster, run_search)
    assert actual.exact
    assert_frame_equal(actual.table, expected.table, **TOLERANCES)


def test_dask_frame_on_cluster_matches_in_memory_results(cluster, frame, tmp_path):
    dd.from_pandas(frame, npartitions=4).to_parquet(tmp_path)

    def compute_tables(data):
        interaction_ranking = ak.select("y ~ x * g + gappy", data, also=["tic", "loo_mse"])
        additive_ranking = ak.select("y ~ x + z", data)
        poisson_ranking = ak.compare(["count ~ x", "count ~ x + g"], data, family="poisson")
        return interaction_ranking.table, additive_ranking.average(), poisson_ranking.table

    tables = run_on_cluster(cluster, lambda: compute_tables(dd.read_parquet(tmp_path)))
    for actual, expected in zip(tables, compute_tables(frame), strict=True):
        assert_frame_equal(actual, expected, **TOLERANCES)


def inject_worker_crash(function, marker_path, call_threshold=0):
    """Wrap `function` so that one worker exits once worker calls exceed `call_threshold`.

    The worker that exits creates the file `marker_path`.
    """
    client_pid = os.getpid()

    def call_and_crash(*args):
        result = function(*args)
        if os.getpid() != client_pid:
            with open(f"{marker_path}.calls", "a") as call_log:
                call_log.write(".")
            if os.path.getsize(f"{marker_path}.calls") > call_threshold:
                try:
                    marker_path.touch(exist_ok=False)
                except FileExistsError:
                    return result
                os._exit(1)
        return result

    return call_and_crash


@pytest.mark.usefixtures("remote_search")
def test_search_recovers_from_worker_crash(cluster, tmp_path, monkeypatch):
    data, marker_path = make_wide_data(56), tmp_path / "died"
    expected = ak.select("y ~ .", data, top=200)
    monkeypatch.setattr(
        run, "_run_round", inject_worker_crash(run._run_round, marker_path, call_threshold=1)
    )
    with connect(cluster.scheduler_address) as client:
        actual = ak.select("y ~ .", data, top=200)
        client.wait_for_workers(2)
    assert marker_path.exists()
    assert actual.exact
    assert_frame_equal(actual.table, expected.table, **TOLERANCES)


@pytest.mark.slow(cases=0)
def test_partition_pass_recovers_from_worker_crash(cluster, frame, tmp_path):
    marker_path = tmp_path / "died"
    data = dd.from_pandas(frame, npartitions=6)
    data = data.map_partitions(
        inject_worker_crash(lambda partition: partition, marker_path, call_threshold=9),
        meta=data._meta,
    )
    with connect(cluster.scheduler_address) as client:
        actual = ak.select("y ~ x + z + u", data)
        client.wait_for_workers(2)
    assert marker_path.exists()
    assert_frame_equal(actual.table, ak.select("y ~ x + z + u", frame).table, **TOLERANCES)


def test_task_exceeding_allowed_failures_raises_killed_worker(cluster, monkeypatch):
    monkeypatch.setattr(cluster.scheduler, "allowed_failures", 0)
    with connect(cluster.scheduler_address) as client:
        with pytest.raises(KilledWorker):
            Workers().map(os._exit, [1], "")
        client.wait_for_workers(2)


def test_worker_errors_propagate_to_caller(cluster, frame):
    with connect(cluster.scheduler_address), pytest.raises(ak.InputError, match="finite number"):
        ak.fit("y ~ log(x)", dd.from_pandas(frame, npartitions=2))


def test_unpicklable_task_raises_input_error(cluster):
    lock = threading.Lock()
    with connect(cluster.scheduler_address), pytest.raises(ak.InputError, match="n_jobs=1"):
        Workers().map(lambda _: lock.locked(), range(4), "")


@pytest.mark.slow(cases=0)
@pytest.mark.usefixtures("remote_search")
def test_loky_backend_matches_default_backend(frame):
    jobs = [
        JOBS["validate"],
        JOBS["eic"],
        lambda _: ak.select("y ~ .", make_wide_data(56), top=50).table,
    ]
    expected_tables = [job(frame) for job in jobs]
    with joblib.parallel_config(backend="loky"):
        assert os.getpid() not in Workers(2).map(lambda _: os.getpid(), range(4), "")
        for job, expected in zip(jobs, expected_tables, strict=True):
            assert_frame_equal(job(frame), expected, **TOLERANCES)


def test_address_without_scheduler_raises_input_error(monkeypatch):
    monkeypatch.setattr(cluster_module, "_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        with pytest.raises(ak.InputError, match="No Dask scheduler answers"), connect(address):
            pass


def test_scheduler_without_workers_raises_input_error(start_cluster, monkeypatch):
    monkeypatch.setattr(cluster_module, "_TIMEOUT_SECONDS", 1)
    with (
        start_cluster(0) as empty_cluster,
        pytest.raises(ak.InputError, match="no workers"),
        connect(empty_cluster.scheduler_address),
    ):
        pass


def test_connect_without_dask_raises_input_error(cluster, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ak.InputError, match="needs Dask"), connect(cluster.scheduler_address):
        pass
