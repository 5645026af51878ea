"""Traced functions, compiled with their derivatives, against NumPy and mpmath."""

import threading
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from akaike.numerics import special
from akaike.numerics.codegen import CompiledProgram, cache_first_result
from akaike.numerics.roots import find_least_root
from akaike.numerics.tracing import differentiate_expr, make_variable, sum_series

X = make_variable("x")


def compile_with_derivatives(function):
    first_derivative = differentiate_expr(value := function(X), X)
    return CompiledProgram([X], [value, first_derivative, differentiate_expr(first_derivative, X)])


def test_exp_and_log_are_accurate_to_machine_precision():
    x = np.r_[np.linspace(-690, 690, 2001), np.linspace(-2, 2, 2001)]
    functions = np.exp, np.expm1, lambda v: np.log(abs(v) + 1e-9), lambda v: np.log1p(np.abs(v))
    actual = CompiledProgram([X], [function(X) for function in functions])(x)
    np.testing.assert_allclose(actual, [function(x) for function in functions], rtol=1e-15)


def test_log_handles_special_values():
    (actual,) = CompiledProgram([X], [np.log(X)])(np.array([-1.0, 0.0, np.inf, np.nan]))
    np.testing.assert_array_equal(actual, [np.nan, -np.inf, np.inf, np.nan])


def _stirling_remainder(x):
    return mpmath.loggamma(x) - (x - 0.5) * mpmath.log(x) + x - mpmath.log(2 * mpmath.pi) / 2


@pytest.mark.parametrize(
    ("function", "reference", "points"),
    [
        (special.stirling_remainder, _stirling_remainder, [1e-6, 0.3, 1.01, 2, 14.9, 15, 1e9]),
        (special.log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x)), [-200, -35, -1, 0.5, 8]),
        (special.softplus, lambda x: mpmath.log1p(mpmath.exp(x)), [-30, -1, 0.1, 10]),
        (special.log1p_ratio, lambda x: mpmath.log1p(x) / x, [-0.9, -0.049, 1e-9, 0.051, 7]),
        (special.exp_remainder, lambda x: mpmath.expm1(x) - x, [-9, -0.2, 1e-8, 0.3]),
        (
            lambda x: sum_series(lambda j: np.exp(-x * j), 40 / x, x),
            lambda x: 1 / (1 - mpmath.exp(-x)),
            [0.1, 1, 3],
        ),
    ],
)
def test_special_functions_match_mpmath(function, reference, points):
    with mpmath.workdps(90):
        expected = [
            [float(mpmath.diff(reference, mpmath.mpf(x), order, h=x * 1e-15)) for x in points]
            for order in range(3)
        ]
    x = np.array(points, dtype=float)
    np.testing.assert_allclose(compile_with_derivatives(function)(x), expected, rtol=1e-10)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(function(x), expected[0], rtol=1e-12)


@given(st.floats(-1e200, 1e200))
def test_find_least_root_converges_at_any_scale(root):
    assert find_least_root(np.subtract, [root], 0.0, (-np.inf, np.inf)) == pytest.approx(
        root, 1e-15
    )


def test_concurrent_threads_share_one_program():
    """Kernels store only the program's address, so the cached program must not be replaced."""
    barrier, x = threading.Barrier(3), make_variable("x")

    @cache_first_result
    def build_program():
        barrier.wait(10)
        return CompiledProgram([x], [x + 1])

    with ThreadPoolExecutor(3) as pool:
        assert {*pool.map(lambda _: build_program(), range(3))} == {build_program()}


def test_programs_are_cached_on_disk_unless_disabled(tmp_path, monkeypatch):
    monkeypatch.setenv("AKAIKE_CACHE_DIR", str(tmp_path))

    def run_program(factor, use_disk_cache=True):
        return CompiledProgram([X], [factor * X], use_disk_cache=use_disk_cache)(1.0)[0]

    assert run_program(5, use_disk_cache=False) == 5
    assert not any(tmp_path.iterdir())
    assert run_program(2) == 2
    (cache_file,) = (tmp_path / "programs").iterdir()
    inode = cache_file.stat().st_ino
    assert [run_program(2), run_program(3)] == [2, 3]
    assert cache_file.stat().st_ino == inode
    cache_file.write_bytes(cache_file.read_bytes()[:-50])
    assert [run_program(2), run_program(2)] == [2, 2]
