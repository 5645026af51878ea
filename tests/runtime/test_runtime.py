import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from cases import make_correlated_table

import akaike as ak
from akaike.runtime.parallel import Workers, map_on_threads


def select_top_models(seed):
    family = ["gaussian", "binomial"][seed % 2]
    data = make_correlated_table(seed, 300, [45, 18][seed % 2], family=family)
    return ak.select("y ~ .", data, family=family, top=5).table["model"].tolist()


def test_threaded_calls_match_serial_calls():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(select_top_models, range(8))) == list(map(select_top_models, range(8)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forked_worker_calls_match_serial_calls():
    expected = list(map(select_top_models, range(4)))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(select_top_models, range(4)).get(60) == expected


def test_ranking_round_trips_through_pickle():
    ranking = ak.select(
        "y ~ .", make_correlated_table(0, 60, 4, family="poisson"), family="poisson", top=2
    )
    assert pickle.loads(pickle.dumps(ranking)).average().equals(ranking.average())


def test_worker_exception_propagates_to_caller():
    with pytest.raises(ZeroDivisionError):
        map_on_threads(lambda i: 1 / (i - 7), range(20), Workers(2))


def test_progress_is_shown_only_if_requested_or_interactive(capsys, monkeypatch):
    monkeypatch.setattr("akaike.runtime.progress._DELAY_SECONDS", 0)
    Workers(1).map(abs, range(3), "Working")
    assert capsys.readouterr().err == ""
    Workers(1, True).map(abs, range(3), "Working")
    assert "Working" in capsys.readouterr().err


@pytest.mark.slow(cases=0)
def test_changed_constant_triggers_recompilation_and_cache_is_optional(tmp_path):
    shutil.copytree(Path(ak.__file__).parent, tmp_path / "akaike")
    script = (
        "from akaike.search.enumeration import ModelEnumerator, ModelSpace;"
        "print(ModelEnumerator(ModelSpace.from_constraints([[]], [], 0, 1)).next_batch(1)[0, 0])"
    )

    def run_script(cache_directory):
        environment = os.environ | {
            "AKAIKE_CACHE_DIR": str(cache_directory),
            "PYTHONPATH": str(tmp_path),
        }
        process = subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, text=True
        )
        return int(process.stdout), "compiling" in process.stderr

    assert [run_script(tmp_path / "cache") for _ in range(2)] == [(32_767, True), (32_767, False)]
    source_path = tmp_path / "akaike/search/space.py"
    source_path.write_text(
        source_path.read_text("utf-8").replace(".max\n", ".max - 1\n", 1), "utf-8"
    )
    assert run_script(tmp_path / "cache") == (32_766, True)
    assert run_script(source_path / "not a directory") == (32_766, True)


@pytest.mark.slow(cases=0)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_multiprocessing_backend_matches_default_backend():
    data = make_correlated_table(0, 60, 4)

    def run_validation():
        return ak.select("y ~ .", data, n_jobs=2).validate(cv=3).table

    expected = run_validation()
    with joblib.parallel_config(backend="multiprocessing"):
        np.testing.assert_allclose(run_validation(), expected)
