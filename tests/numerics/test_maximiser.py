import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

from akaike.numerics.maximiser import (
    BatchDerivatives,
    MaximiserStatus,
    ParameterSpace,
    maximise_batch,
)


def make_batch_objective(function):
    """Build a batch objective from `function`, which evaluates one problem.

    `function` returns the value, the gradient and the Hessian.
    """

    def objective(theta, indices):
        per_problem = [function(*pair) for pair in zip(theta, indices, strict=True)]
        return BatchDerivatives(
            *(np.array(component, float) for component in zip(*per_problem, strict=True))
        )

    return objective


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 4))
def test_bounded_quadratics_match_bounded_least_squares(seed, k):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(6, 8, k)), 4 * rng.normal(size=(6, 8))
    space = ParameterSpace(-rng.random(k), rng.random(k), np.ones_like)

    def compute_derivatives(x, i):
        residuals = b[i] - a[i] @ x
        return -residuals @ residuals / 2, a[i].T @ residuals, -a[i].T @ a[i]

    result = maximise_batch(
        make_batch_objective(compute_derivatives), rng.normal(size=(6, k)), space
    )
    expected = [optimize.lsq_linear(*pair, space[:2], "bvls") for pair in zip(a, b, strict=True)]
    assert (result.status == MaximiserStatus.CONVERGED).all()
    np.testing.assert_allclose(result.theta, [solution.x for solution in expected], atol=1e-7)
    for bound in space[:2]:
        assert ((result.theta == bound) == (np.abs(result.theta - bound) < 1e-9)).all()


def test_rosenbrock_problems_converge_independently_over_multiple_rounds():
    def compute_derivatives(x, _):
        return -optimize.rosen(x), -optimize.rosen_der(x), -optimize.rosen_hess(x)

    initial_values = np.array([[1.0, 1.0], [-3.0, 9.0], [1.1, 1.2]])
    result = maximise_batch(
        make_batch_objective(compute_derivatives), initial_values, ParameterSpace.unbounded(2)
    )
    np.testing.assert_allclose(result.theta, 1, atol=1e-8)
    single_round = maximise_batch(
        make_batch_objective(compute_derivatives),
        initial_values,
        ParameterSpace.unbounded(2),
        max_rounds=1,
    )
    assert single_round.status.tolist() == [
        MaximiserStatus.CONVERGED,
        MaximiserStatus.FAILED,
        MaximiserStatus.CONVERGED,
    ]
    assert (
        single_round.value[1]
        == -optimize.rosen(single_round.theta[1])
        > -optimize.rosen(initial_values[1])
    )


@pytest.mark.parametrize(
    ("function", "status"),
    [
        (lambda x, _: (-np.exp(-x[0]), np.exp(-x), [-np.exp(-x)]), MaximiserStatus.FLAT),
        (lambda x, _: (x[0], [1], [[0]]), MaximiserStatus.FAILED),
        (lambda x, _: (np.nan, [1], [[-1]]), MaximiserStatus.FAILED),
    ],
)
def test_function_without_maximum_reports_status(function, status):
    assert maximise_batch(
        make_batch_objective(function), np.zeros((1, 1)), ParameterSpace.unbounded(1)
    ).status == [status]


def test_converges_from_initial_hessian_with_zero_diagonal():
    def compute_derivatives(point, _):
        x, y = point
        hessian = [[-3 * x * x, 1], [1, -3 * y * y]]
        return x * y + x - (x**4 + y**4) / 4, [y + 1 - x**3, x - y**3], hessian

    result = maximise_batch(
        make_batch_objective(compute_derivatives), np.zeros((1, 2)), ParameterSpace.unbounded(2)
    )
    y = optimize.brentq(lambda y: y + 1 - y**9, 1, 2)
    np.testing.assert_allclose(result.theta, [[y**3, y]], atol=1e-8)


def test_saddle_point_is_reported_as_failure():
    def compute_derivatives(x, _):
        return x[0] ** 2 - x[1] ** 2, 2 * x * [1, -1], [[2, 0], [0, -2]]

    result = maximise_batch(
        make_batch_objective(compute_derivatives),
        np.array([[0.0, 1.0]]),
        ParameterSpace.unbounded(2),
    )
    assert result.status == [MaximiserStatus.FAILED]
