"""Tests with more terms than rows, and with high-cardinality factors."""

import _thread
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest

import akaike as ak
from akaike.runtime.interrupts import run_interruptibly


def simulate_noise(row_count, term_count):
    values = np.random.default_rng(0).normal(size=(row_count, term_count + 1))
    return pd.DataFrame(values).add_prefix("x").rename(columns={"x0": "y"})


@pytest.mark.parametrize("criterion", ["aic", "bic", "tic", "gcv", "loo"])
def test_saturated_model_is_undefined(criterion):
    data = simulate_noise(7, 9)
    full_table = ak.select("y ~ .", data, criterion=criterion, top=None).table
    saturated = full_table[full_table["k"] > 7]
    assert len(saturated) == 130
    assert saturated[criterion].isna().all()
    assert saturated["flag"].str.contains("undefined").all()
    top_table = ak.select("y ~ .", data, criterion=criterion, top=5).table
    assert top_table["model"].tolist() == full_table["model"][:5].tolist()


def test_saturated_fit_has_coefficients_but_no_score():
    fit = ak.fit("y ~ x", {"x": [0.0, 1.0], "y": [1.0, 3.0]})
    assert fit.flag == "undefined"
    assert fit.coef.tolist() == pytest.approx([1, 2])
    assert np.isnan(fit.score("aic"))


def test_model_count_may_exceed_float_range():
    assert not ak.select("y ~ .", simulate_noise(30, 1100), criterion="bic", time_limit=0.5).exact


def test_time_limit_applies_during_design_factorisation(monkeypatch):
    from akaike.search.linear import LinearProblem

    release = threading.Event()

    def block_until_released(problem):
        release.wait(30)
        raise TimeoutError

    monkeypatch.setattr(LinearProblem, "_compute_r_factor", block_until_released)
    monkeypatch.setattr("akaike.models.absorbed.factor.MIN_ABSORBED_LEVELS", 1000)
    data = simulate_noise(1800, 1).assign(g=[f"level {i % 900}" for i in range(1800)])
    start = time.monotonic()
    ranking = ak.select("y ~ x1 + g", data, time_limit=0.1)
    release.set()
    assert time.monotonic() - start < 20
    assert not ranking.exact
    assert ranking.table["model"].tolist() == ["y ~ 1"]


def test_keyboard_interrupt_does_not_wait_for_long_call():
    release, finished = threading.Event(), threading.Event()

    def interrupt_and_block():
        _thread.interrupt_main()
        release.wait(30)
        finished.set()

    with pytest.raises(KeyboardInterrupt):
        run_interruptibly(np.inf, interrupt_and_block)
    assert not finished.is_set()
    release.set()


def test_process_exits_cleanly_with_abandoned_call():
    program = """
import sys
import numpy as np
from akaike.runtime.interrupts import run_on_daemon_thread
from akaike.runtime.parallel import limit_blas_threads

square = np.ones((2500, 2500))
with limit_blas_threads():
    try:
        run_on_daemon_thread(lambda: square @ square, lambda: True)
    except TimeoutError:
        print("abandoned")
sys.exit(3)
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (3, "abandoned\n")
