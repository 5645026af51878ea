"""Maximise a log-likelihood by finite differences, independently of parameter scales."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from akaike.numerics.finite_differences import (
    STENCIL_OFFSETS,
    assemble_hessian,
    compute_directional_derivatives,
    get_packed_indices,
    get_stencil_directions,
)
from akaike.numerics.maximiser import (
    BatchDerivatives,
    MaximiserStatus,
    ParameterSpace,
    maximise_batch,
)
from akaike.numerics.nelder_mead import maximise_nelder_mead
from akaike.runtime.arrays import Floats, Ints

#: The finite-difference step, as a fraction of a scaled direction. The truncation error is of
#: fourth order, about 1e-10, and the rounding error is similar. A power of two adds to a large
#: value without rounding.
DIFFERENCE_STEP = 2.0**-7
# Below this curvature, relative to that along the axes, differences along the axes lose precision.
_RIDGE_CURVATURE = 1e-3
_MIN_RIDGE_CURVATURE = 1e-10
_MAX_RESCALINGS = 40
_ROUNDING_TOLERANCE, _DAMPING = 1e-11, 1e-7
# Parameter scales change during maximisation, so they are recomputed after this many steps.
_STEPS_PER_ROUND, _MAX_ROUNDS = 25, 12


@dataclass(frozen=True, eq=False)
class QuadraticApproximation:
    """A second-order expansion of a log-likelihood along the scaled columns of `basis`."""

    theta: Floats
    basis: Floats
    scores: Floats
    gradient: Floats
    information: Floats
    #: False if the finite differences depend on the step size, as at a non-differentiable point.
    is_smooth: bool

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.information).all())

    @property
    def damped_information(self) -> Floats:
        """The information plus damping, which bounds steps along flat directions."""
        return self.information + _DAMPING * np.eye(len(self.theta))

    @cached_property
    def eigendecomposition(self) -> tuple[Floats, Floats]:
        return np.linalg.eigh(self.information)

    def compute_covariance(self) -> Floats:
        return np.asarray(self.basis @ np.linalg.solve(self.information, self.basis.T))


class NumericalLikelihood:
    """A log-likelihood: the sum of the per-row `log_densities(theta)`, weighted by `counts`."""

    def __init__(self, log_densities: Callable[[Floats], Floats], counts: Floats) -> None:
        self.log_densities = log_densities
        self.counts = counts
        self._has_count = counts > 0
        self._cached_approximation: QuadraticApproximation | None = None

    def compute_loglik(self, theta: Floats) -> float:
        """Compute the log-likelihood at `theta`, or −∞ if it is not finite."""
        loglik = self._sum_rows(self.log_densities(theta))
        return loglik if np.isfinite(loglik) else -np.inf

    def _sum_rows(self, values: Floats) -> float:
        return float(self.counts[self._has_count] @ values[self._has_count])

    def _rescale_direction(
        self, theta: Floats, centre_values: Floats, direction: Floats, allow_growth: bool
    ) -> Floats:
        """Rescale `direction` to about one standard error."""
        # Far from the maximum the values are large, so the step must be longer to exceed rounding
        # error.
        target_difference = max(DIFFERENCE_STEP**2, 1e-9 * self._sum_rows(np.abs(centre_values)))
        for _ in range(_MAX_RESCALINGS):
            shift = 2 * DIFFERENCE_STEP * direction
            second_differences = (
                self.log_densities(theta + shift)
                + self.log_densities(theta - shift)
                - 2 * centre_values
            )
            ratio = self._sum_rows(np.abs(second_differences)) / (4 * target_difference)
            if not np.isfinite(ratio):
                direction, allow_growth = direction / 8, False
            elif ratio > 4 or (allow_growth and ratio < 1 / 16):
                direction = direction * np.clip(max(ratio, 1e-6) ** -0.5, 1 / 32, 32)
                allow_growth = allow_growth and ratio < 1
            else:
                break
        return direction

    def _approximate_along(
        self, theta: Floats, directions: Floats, allow_growth: bool
    ) -> QuadraticApproximation:
        centre_values, k = self.log_densities(theta), len(theta)
        scaled_directions = [
            self._rescale_direction(theta, centre_values, direction, allow_growth)
            for direction in directions.T
        ]
        basis = np.array(scaled_directions).T
        scores, curvatures, is_smooth = [], [], True
        for line in get_stencil_directions(k):
            points = [theta + offset * DIFFERENCE_STEP * basis @ line for offset in STENCIL_OFFSETS]
            differences = np.array([self.log_densities(point) for point in points])
            differences -= centre_values
            slope, curvature = compute_directional_derivatives(differences, DIFFERENCE_STEP)
            curvatures.append(self._sum_rows(curvature))
            if line.sum() == 1:
                scores.append(slope)
                three_point_curvature = (differences[1] + differences[2]) / DIFFERENCE_STEP**2
                error = 3 * self._sum_rows(np.abs(curvature - three_point_curvature))
                is_smooth &= error <= 1e-2 * abs(curvatures[-1]) + 1e-6
        hessian = np.array(assemble_hessian(np.array(curvatures), k))[get_packed_indices(k)]
        gradient = np.array([self._sum_rows(score) for score in scores])
        return QuadraticApproximation(
            theta, basis, np.transpose(scores), gradient, -hessian, is_smooth
        )

    def approximate_at(self, theta: Floats) -> QuadraticApproximation:
        cached = self._cached_approximation
        if cached is not None and (cached.theta == theta).all():
            return cached
        magnitudes = np.where(np.abs(theta) < 1e-50, 1.0, np.abs(theta))
        approximation = self._approximate_along(theta, np.diag(magnitudes / 8), allow_growth=True)
        if (
            approximation.is_finite
            and np.abs(approximation.eigendecomposition[0]).min() <= _RIDGE_CURVATURE
        ):
            curvatures, axes = approximation.eigendecomposition
            lengths = np.maximum(np.abs(curvatures), _MIN_RIDGE_CURVATURE) ** -0.5
            approximation = self._approximate_along(
                theta, approximation.basis @ axes * lengths, allow_growth=False
            )
        self._cached_approximation = approximation
        return approximation

    def maximise(self, theta: Floats) -> tuple[Floats, bool]:
        """Return the best parameters found and whether they are a maximum."""
        for _ in range(_MAX_ROUNDS):
            previous_loglik = self.compute_loglik(theta)
            theta, status = self._run_newton(self._approach_maximum(theta))
            if not (approximation := self.approximate_at(theta)).is_finite:
                return theta, False
            if not approximation.is_smooth:
                return self._run_nelder_mead(approximation)
            is_stalled = not self.compute_loglik(theta) > previous_loglik
            has_stopped = is_stalled or status != MaximiserStatus.FAILED
            if has_stopped and approximation.eigendecomposition[0][0] < -1e-4:
                # A saddle point, as in a mixture whose components have equal initial values.
                direction = approximation.basis @ approximation.eigendecomposition[1][:, 0]
                trial_points = [theta + (-0.5) ** i * direction for i in range(12)]
                theta = max(trial_points, key=self.compute_loglik)
            elif status != MaximiserStatus.FAILED:
                return theta, not self._is_singularity(theta)
            elif is_stalled:
                break
        return theta, False

    def _approach_maximum(self, theta: Floats) -> QuadraticApproximation:
        """Move towards the maximum by line searches that double the step.

        Doubling a step costs one evaluation, whereas a new direction costs dozens. The first step
        is short, because a full step could reach a plateau where a parameter has diverged.
        """
        for _ in range(_STEPS_PER_ROUND):
            if not (approximation := self.approximate_at(theta)).is_finite:
                break
            curvatures, axes = approximation.eigendecomposition
            newton_step = axes @ (approximation.gradient @ axes / (np.abs(curvatures) + _DAMPING))
            if not newton_step @ approximation.gradient > 1:
                break
            halving_count = np.ceil(np.log2(max(np.abs(newton_step).max() / 2, 1)))
            step = approximation.basis @ newton_step / 2**halving_count
            best_loglik = self.compute_loglik(theta)
            while (trial_loglik := self.compute_loglik(approximation.theta + step)) > best_loglik:
                theta = approximation.theta + step
                best_loglik = trial_loglik
                step = 2 * step
            if (theta == approximation.theta).all():
                break
        return self.approximate_at(theta)

    def _run_newton(self, start: QuadraticApproximation) -> tuple[Floats, MaximiserStatus]:
        """Run Newton's method in the coordinates of `start.basis`."""
        k, best_loglik = len(start.theta), -np.inf

        def objective(shifts: Floats, _: Ints) -> BatchDerivatives:
            nonlocal best_loglik
            value = self.compute_loglik(theta := start.theta + start.basis @ shifts[0])
            # The step will be rejected, so skip the derivatives.
            if value < best_loglik - _ROUNDING_TOLERANCE * (1 + abs(best_loglik)):
                return BatchDerivatives(np.array([value]), np.zeros((1, k)), np.zeros((1, k, k)))
            best_loglik, approximation = value, self.approximate_at(theta)
            basis_change = np.linalg.solve(approximation.basis, start.basis)
            derivatives = (
                value,
                approximation.gradient @ basis_change,
                -basis_change.T @ approximation.damped_information @ basis_change,
            )
            return BatchDerivatives(*(np.array([derivative]) for derivative in derivatives))

        (shift,), _, (status,) = maximise_batch(
            objective, np.zeros((1, k)), ParameterSpace.unbounded(k), max_rounds=1
        )
        return start.theta + start.basis @ shift, status

    def _run_nelder_mead(self, start: QuadraticApproximation) -> tuple[Floats, bool]:
        def objective(shift: Floats) -> float:
            return self.compute_loglik(start.theta + start.basis @ shift)

        k = len(start.theta)
        shift, _, status = maximise_nelder_mead(objective, np.zeros(k), ParameterSpace.unbounded(k))
        theta = start.theta + start.basis @ shift
        return theta, status != MaximiserStatus.FAILED and not self._is_singularity(theta)

    def _is_singularity(self, theta: Floats) -> bool:
        """Return whether an unbounded likelihood exhausts floating-point precision at `theta`."""
        perturbations = np.diag(np.maximum(4 * np.spacing(np.abs(theta)), 1e-100))
        min_loglik = min(
            self.compute_loglik(theta + perturbation)
            for perturbation in [*perturbations, *-perturbations]
        )
        return not self.compute_loglik(theta) - min_loglik < 1e-3
