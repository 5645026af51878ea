"""The profile likelihood, constrained by the log odds of exceeding a value.

A quantile interval varies the value, and a survival-probability interval varies the log odds. Many
such problems are solved at once by the method of multipliers, which applies to any family.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from akaike.numerics.maximiser import (
    MAX_NEWTON_ROUNDS,
    BatchDerivatives,
    BatchMaxima,
    MaximiserStatus,
    maximise_batch,
)
from akaike.runtime.arrays import Floats, Ints
from akaike.univariate.cells import CellData, count_cells
from akaike.univariate.derivative_free_profile import maximise_at_shape, maximise_over_shapes
from akaike.univariate.estimation import SMALL_SAMPLE_SIZE, get_cold_starts, get_full_space
from akaike.univariate.family import Theta, UnivariateFamily
from akaike.univariate.likelihood import (
    broadcast_coordinates,
    compute_log_tails,
    compute_loglik_derivatives,
    to_batch_derivatives,
)

# The ratio of the penalty's curvature to the likelihood's. Each round reduces the constraint
# violation by about this factor.
_PENALTY_RATIO = 100.0
_MAX_MULTIPLIER_UPDATES, _MAX_FAILURES = 12, 2
# The tolerance on twice the penalty. The remaining error in the loss is about 1% of it.
_TOLERANCE = 1e-5
#: A signed root this large is equivalent to infinity at any confidence level.
MAX_SIGNED_ROOT = 9.0
# Beyond these log odds, a probability rounds to 1.
_MAX_LOG_ODDS = 36.0
# The round limit of Newton's method when a derivative-free fallback is available.
_MAX_BOUNDARY_ROUNDS = 2


class _ConstrainedSolution(NamedTuple):
    #: The unconstrained estimate's violation of the constraint that this solution satisfies.
    distance: float
    theta: Floats
    multiplier: float


class ProfileLikelihood:
    """The profile likelihood of a fit. `log_odds` are always those of exceeding `x`."""

    def __init__(
        self,
        family: UnivariateFamily,
        data: CellData,
        theta: Floats,
        loglik: float,
        status: MaximiserStatus,
    ) -> None:
        self.family = family
        self.data = data
        self.theta = theta
        self.loglik = loglik
        self.space = get_full_space(family)
        self._has_boundary = family.boundary_shape is not None
        # The likelihood ratio remains χ² for a non-differentiable density, but not at a support
        # boundary like the uniform's.
        self.is_regular = (
            status != MaximiserStatus.NON_SMOOTH or not family.is_smooth or self._has_boundary
        )
        # It is also not χ² if the sample has probability 1, such as all zeros at a mean of 0.
        is_degenerate = (
            family.discrete and data[0].upper is None and loglik > -1e-8 and len(theta) > 0
        )
        self.is_regular &= not is_degenerate
        #: Whether the distribution has no free parameters.
        self.is_fixed = not len(theta)
        #: Solutions by problem index. The nearest one initialises the next maximisation.
        self._solutions: dict[int, list[_ConstrainedSolution]] = {}
        if self.is_fixed or is_degenerate:
            return
        # Newton's method does not converge from a plateau or a support boundary.
        needs_cold_start = status == MaximiserStatus.FLAT or (
            self._has_boundary and theta[-1] == family.boundary_shape
        )
        self._start = get_cold_starts(family, data)[0][0] if needs_cold_start else theta
        #: The problems for which Newton's method stalled at a support boundary.
        self._stalled: set[int] = set()
        self._covariance = self._approximate_covariance()
        if family.has_moving_support:
            lower, self._median, upper = family.quantile(np.array([0.25, 0.5, 0.75]), theta)
            self._interquartile_range = upper - lower

    def _approximate_covariance(self) -> Floats:
        """Return the covariance in coordinate units, kept finite as it only scales steps."""
        derivatives = compute_loglik_derivatives(self.family, self.data, self._start[None])
        information = -derivatives.hessian[0]
        if not (self.family.is_smooth and np.isfinite(information).all()):
            return np.eye(len(self.theta)) / sum(cells.weights.sum() for cells in self.data)
        eigenvalues, eigenvectors = np.linalg.eigh(information)
        return np.asarray(eigenvectors / np.maximum(np.abs(eigenvalues), 0.1) @ eigenvectors.T)

    def compute_log_odds(self, x: Floats, theta: Theta) -> Floats:
        log_cdf, log_sf = compute_log_tails(self.family, x, theta)
        return log_sf - log_cdf

    def estimate_log_odds_error(self, x: Floats) -> Floats:
        """Return the approximate standard error of arcsinh of the log odds at `x`."""
        if self.is_fixed or not self.is_regular:
            return np.ones_like(x)
        jet = self.family.differentiate(
            lambda coordinates: np.arcsinh(self.compute_log_odds(x[:, None], coordinates)),
            broadcast_coordinates(self._start[None]),
        )
        return np.sqrt(self._compute_variance(to_batch_derivatives(jet).gradient))

    def _compute_variance(self, gradient: Floats) -> Floats:
        variance = np.einsum("bi,ij,bj->b", gradient, self._covariance, gradient)
        return np.where((variance > 0) & np.isfinite(variance), variance, 0.1)

    def compute_signed_root(self, x: Floats, log_odds: Floats, problems: Ints) -> Floats:
        """Compute ±√(2 × log-likelihood loss), positive if the estimate's log odds are lower.

        Returns NaN if the fit is not regular. Callers must suppress floating-point warnings.
        """
        if not self.is_regular:
            return np.full(len(x), np.nan)
        if self.is_fixed:
            return np.where(self.compute_log_odds(x, self.theta) <= log_odds, np.inf, -np.inf)
        distance = self._compute_violation(x, log_odds, self.theta)
        loss = np.full(len(x), np.inf)
        if (is_finite := np.isfinite(distance)).any():
            loss[is_finite] = self._compute_loss(
                x[is_finite], log_odds[is_finite], distance[is_finite], problems[is_finite]
            )
        return np.asarray(np.copysign(np.sqrt(2 * np.maximum(loss, 0)), -distance))

    def _compute_violation(self, x: Floats, log_odds: Floats, theta: Theta) -> Floats:
        """Compute the constraint violation, positive if the log odds at `theta` are higher.

        It is nearly linear in the coordinates.
        """
        if not self.family.has_moving_support:
            return np.arcsinh(self.compute_log_odds(x, theta)) - np.arcsinh(log_odds)
        # Outside the support the log odds are infinite, but the quantile is still differentiable.
        quantile = self.family.quantile(_to_cdf_probability(log_odds), theta)
        return self._linearise(quantile) - self._linearise(x)

    def _linearise(self, x: Floats) -> Floats:
        if self.family.support[0] == 0:
            return np.log(np.maximum(x, 0))
        return np.asarray(np.arcsinh((x - self._median) / self._interquartile_range))

    def _compute_loss(
        self, x: Floats, log_odds: Floats, distance: Floats, problems: Ints
    ) -> Floats:
        fit_arguments = self.family, self.data, self.theta
        column, p = x[:, None], _to_cdf_probability(log_odds)[:, None]
        if not self.family.is_smooth:
            return self.loglik - maximise_at_shape(*fit_arguments, column, p)[:, 0]
        value = np.full(len(x), -np.inf)
        if (use_newton := ~np.isin(problems, list(self._stalled))).any():
            value[use_newton] = self._maximise_by_newton(
                x[use_newton], log_odds[use_newton], distance[use_newton], problems[use_newton]
            )
        if (stalled := np.isin(problems, list(self._stalled))).any():
            value[stalled] = maximise_over_shapes(*fit_arguments, column[stalled], p[stalled])[:, 0]
        if self._has_boundary and (
            count_cells(self.data) <= SMALL_SAMPLE_SIZE or self.family.is_non_smooth_at(self.theta)
        ):
            boundary_shape = np.array(self.family.boundary_shape)
            boundary_value = maximise_at_shape(*fit_arguments, column, p, boundary_shape)[:, 0]
            value = np.fmax(value, boundary_value)
        return np.where(np.isnan(value), np.inf, self.loglik - value)

    def _maximise_by_newton(
        self, x: Floats, log_odds: Floats, distance: Floats, problems: Ints
    ) -> Floats:
        origin = _ConstrainedSolution(0.0, self._start, 0.0)
        solutions = [self._solutions.setdefault(int(problem), [origin]) for problem in problems]
        starts = [_find_nearest_solution(*pair) for pair in zip(solutions, distance, strict=True)]
        maxima, multiplier = self._maximise_constrained(x, log_odds, starts)
        for i in np.flatnonzero(maxima.status == MaximiserStatus.CONVERGED):
            solutions[i].append(_ConstrainedSolution(distance[i], maxima.theta[i], multiplier[i]))
        if self._has_boundary:
            self._stalled.update(problems[maxima.status == MaximiserStatus.FAILED].tolist())
        return maxima.value

    def _maximise_constrained(
        self, x: Floats, log_odds: Floats, starts: list[_ConstrainedSolution]
    ) -> tuple[BatchMaxima, Floats]:
        """Return the constrained maxima and their multipliers.

        A stalled maximisation returns its last value.
        """
        _, theta, multiplier = (np.array(part) for part in zip(*starts, strict=True))
        gradient = self._differentiate_violation(x, log_odds, theta).gradient
        penalty_weight = _PENALTY_RATIO / self._compute_variance(gradient)
        maxima = BatchMaxima(
            theta, np.full(len(x), np.nan), np.full(len(x), MaximiserStatus.FAILED)
        )
        active = np.arange(len(x))
        previous_violation = np.full(len(x), np.inf)
        failures = np.zeros(len(x))
        for _ in range(_MAX_MULTIPLIER_UPDATES):
            step = self._maximise_penalised(
                *(a[active] for a in (x, log_odds, theta, multiplier, penalty_weight))
            )
            violation = self._compute_violation(x[active], log_odds[active], step.theta.T)
            penalty = penalty_weight[active] * violation * violation
            # By duality the current loss is a lower bound, too low by about half the penalty.
            exceeds_max_root = self.loglik - step.value > MAX_SIGNED_ROOT**2 / 2
            maxima.update_rows(active, step._replace(value=step.value - penalty / 2))
            multiplier[active] += penalty_weight[active] * violation
            is_slow = np.abs(violation) > previous_violation[active] / 10
            penalty_weight[active] *= np.where(is_slow, 10, 1)
            previous_violation[active] = np.abs(violation)
            failures[active] += (failed := step.status == MaximiserStatus.FAILED)
            is_finished = ~failed & ((penalty < _TOLERANCE) | exceeds_max_root)
            max_failures = 1 if self._has_boundary else _MAX_FAILURES
            active = active[~is_finished & (failures[active] < max_failures)]
            if not len(active):
                break
        return maxima, multiplier

    def _differentiate_violation(
        self, x: Floats, log_odds: Floats, theta: Floats
    ) -> BatchDerivatives:
        def compute_violation(coordinates: Floats) -> Floats:
            return self._compute_violation(x[:, None], log_odds[:, None], coordinates)

        return to_batch_derivatives(
            self.family.differentiate(compute_violation, broadcast_coordinates(theta))
        )

    def _maximise_penalised(
        self, x: Floats, log_odds: Floats, start: Floats, multiplier: Floats, penalty_weight: Floats
    ) -> BatchMaxima:
        def objective(theta: Floats, indices: Ints) -> BatchDerivatives:
            likelihood = compute_loglik_derivatives(self.family, self.data, theta)
            violation, gradient, hessian = self._differentiate_violation(
                x[indices], log_odds[indices], theta
            )
            updated_multiplier = multiplier[indices] + penalty_weight[indices] * violation
            outer = np.einsum("b,bi,bj->bij", penalty_weight[indices], gradient, gradient)
            return BatchDerivatives(
                likelihood.value - violation * (multiplier[indices] + updated_multiplier) / 2,
                likelihood.gradient - updated_multiplier[:, None] * gradient,
                likelihood.hessian - updated_multiplier[:, None, None] * hessian - outer,
            )

        rounds = _MAX_BOUNDARY_ROUNDS if self._has_boundary else MAX_NEWTON_ROUNDS
        return maximise_batch(objective, start, self.space, rounds)


def _to_cdf_probability(log_odds: Floats) -> Floats:
    return np.asarray(special.expit(-np.maximum(log_odds, -_MAX_LOG_ODDS)))


def _find_nearest_solution(
    solutions: list[_ConstrainedSolution], distance: float
) -> _ConstrainedSolution:
    return min(solutions, key=lambda solution: abs(solution.distance - distance))
