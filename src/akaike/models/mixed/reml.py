"""Refit a mixed model's variances by restricted maximum likelihood.

The restricted loss is the ordinary one plus ½ log det J, where J is the information in the mean's
coefficients. J is evaluated at the ML coefficients. In a linear model it does not depend on them,
so the loss is exactly REML's; in any other it is Laplace's approximation to their integral.
"""

from contextlib import suppress
from copy import copy
from itertools import combinations
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from akaike.models.kernels.mixed import compute_mixed_loss
from akaike.models.kernels.predictors import build_predictor_state
from akaike.models.mixed.objective import MixedObjective
from akaike.numerics import codes
from akaike.numerics.minimiser import LossDerivatives, Minimiser, PythonMinimiser
from akaike.numerics.qr import compute_inverse_root
from akaike.runtime.arrays import Floats, Ints

# The range of the finite-difference step, in units of a parameter's conditional standard error.
_STEP_RANGE = 5e-3, 0.3
# In the same units, a smaller curvature is that of a direction that changes no variance.
_MIN_CURVATURE = 1e-4
_TOLERANCE = 1e-7
# Newton's method needs about 10 evaluations. It exceeds this limit only if the loss is noisy.
_MAX_EVALUATIONS = 40


class _EvaluationLimitError(Exception):
    """The loss has been evaluated `_MAX_EVALUATIONS` times."""


class RestrictedFit(NamedTuple):
    theta: Floats
    #: W with W Wᵀ the covariance of `theta`. The variance parameters' errors come last.
    root: Floats
    #: For each of those last errors, the derivative of the covariance of the earlier ones. It is
    #: None unless the model is linear.
    covariance_slopes: Floats | None


class _MeanInformation:
    """J as a function of the parameters, with the random effects profiled out."""

    def __init__(self, objective: MixedObjective, mean_columns: Ints) -> None:
        layout, laplace = objective.layout, copy(objective)
        laplace.node_count = 1
        parameter_count = len(layout)
        self._mode_minimiser = laplace.make_minimiser(parameter_count + 1, exact=True)
        # An extra intercept represents the thresholds, for which the kernel has no closed form.
        extra = np.zeros(int(not objective.family.has_intercept), np.intp)
        self._columns = np.arange(parameter_count + len(extra))
        self._rows = np.r_[mean_columns, extra + parameter_count]
        context = self._mode_minimiser.context
        indices = (layout.predictor_indices, layout.design_rows)
        predictor_indices, design_rows = (np.append(values, extra) for values in indices)
        model = build_predictor_state(
            context.model.design,
            context.model.offsets,
            predictor_indices,
            design_rows,
            layout.is_constant,
            parameter_count + 1,
        )
        # With `quadratic` set, the kernel returns only J. It must start from converged modes.
        context = context._replace(model=model, quadratic=True)
        self._information_minimiser = Minimiser(
            objective.solver_config, compute_mixed_loss, context, parameter_count + 1
        )
        self._information_minimiser.memory = self._mode_minimiser.memory
        self._quadratic = objective.information_omits_variances

    def evaluate(self, theta: Floats) -> Floats:
        if not self._quadratic:
            self._mode_minimiser.evaluate(np.arange(len(theta)), theta, codes.GRADIENT)
        padded = np.pad(theta, (0, len(self._columns) - len(theta)))
        hessian = self._information_minimiser.evaluate(
            self._columns, padded, codes.INFORMATION
        ).hessian
        return hessian[np.ix_(self._rows, self._rows)]


def _get_half_log_det(matrix: Floats) -> float:
    sign, value = np.linalg.slogdet(matrix)
    return float(value / 2) if sign > 0 else np.nan


class _RestrictedLoss:
    """A function of `columns`: the coefficients, then the variance and dispersion parameters."""

    def __init__(self, objective: MixedObjective, theta: Floats, free: Ints) -> None:
        layout, representatives = objective.layout, objective.representatives
        parts = np.array(
            [*(predictor.part for predictor in objective.family.predictors), "dispersion"]
        )
        free = np.unique(representatives[free])
        is_variance = parts[layout.predictor_indices[free]] == "dispersion"
        self.columns = np.r_[free[~is_variance], free[is_variance]]
        #: The indices of the variance and dispersion parameters in `columns`.
        self.variances = np.arange((~is_variance).sum(), len(free))
        self.to_theta = 1.0 * (representatives[:, None] == self.columns)
        self._objective, self._ml_theta = objective, theta
        self._constant = np.where(self.to_theta.any(axis=1), 0.0, theta)
        self._information = _MeanInformation(objective, free[layout.predictor_indices[free] == 0])
        self._likelihood = objective.make_minimiser(len(theta))
        self._exact_likelihood = objective.make_minimiser(len(theta), exact=True)
        self.scales = objective.compute_parameter_scales()[self.columns[self.variances]]
        self._step = self._choose_step()
        #: The loss and the values of each call of `evaluate`.
        self.history: list[tuple[float, Floats]] = []

    def _choose_step(self) -> float:
        """Return the difference step. J loses digits where the effects far exceed the residuals."""
        without_effects = self._ml_theta.copy()
        without_effects[self._objective.layout.columns[-1]] = 0.0
        root = compute_inverse_root(self._information.evaluate(self._ml_theta))
        cancellation = np.trace(root.T @ self._information.evaluate(without_effects) @ root)
        return float(np.clip(np.nan_to_num((1e-15 * cancellation) ** 0.25), *_STEP_RANGE))

    def get_theta(self, values: Floats) -> Floats:
        return np.asarray(self._constant + self.to_theta @ values)

    def _evaluate_likelihood(
        self, minimiser: Minimiser, values: Floats, request: int
    ) -> LossDerivatives:
        theta = self.get_theta(values)
        loss, gradient, hessian = minimiser.evaluate(np.arange(len(theta)), theta, request)
        hessian = hessian @ self.to_theta
        if request != codes.GRADIENT:
            hessian = self.to_theta.T @ hessian
        return LossDerivatives(loss, gradient @ self.to_theta, hessian)

    def evaluate_likelihood(self, values: Floats, exact: bool = False) -> LossDerivatives:
        """Return the ordinary loss with its Hessian, and update `scales` from that."""
        objective, variances = self._objective, self.variances
        minimiser = self._exact_likelihood if exact else self._likelihood
        request = (
            codes.INFORMATION if exact or objective.information_omits_variances else codes.HESSIAN
        )
        result = self._evaluate_likelihood(minimiser, values, request)
        # The kernel returned only the coefficients' block.
        if objective.information_omits_variances:
            for j, step in zip(variances, self._step * self.scales, strict=True):
                shift = step * (np.arange(len(values)) == j)
                low, high = (
                    self._evaluate_likelihood(minimiser, shifted, codes.GRADIENT).gradient
                    for shifted in (values - shift, values + shift)
                )
                result.hessian[j] = result.hessian[:, j] = (high - low) / (2 * step)
        units = objective.compute_parameter_scales()[self.columns[variances]]
        self.scales = np.fmax(np.abs(np.diag(result.hessian)[variances]), units**-2) ** -0.5
        return result

    def add_penalty(
        self, result: LossDerivatives, values: Floats
    ) -> tuple[LossDerivatives, Floats]:
        """Return `result` plus ½ log det J, and the derivatives of J in the variances."""
        variances, steps = self.variances, self._step * self.scales
        centre = self._ml_theta[self.columns]
        centre[variances] = values[variances]
        shifts = np.eye(len(values))[variances] * steps[:, None]

        def evaluate_pair(shift: Floats) -> tuple[Floats, Floats]:
            low, high = (self.get_theta(centre + sign * shift) for sign in (-1, 1))
            pair = np.array([self._information.evaluate(low), self._information.evaluate(high)])
            return np.array([_get_half_log_det(matrix) for matrix in pair]), pair[1] - pair[0]

        penalty = _get_half_log_det(self._information.evaluate(self.get_theta(centre)))
        log_dets, changes = map(np.array, zip(*map(evaluate_pair, shifts), strict=True))
        result.gradient[variances] += (log_dets[:, 1] - log_dets[:, 0]) / (2 * steps)
        if result.hessian.size:
            second = np.diag(log_dets.sum(axis=1) - 2 * penalty)
            for a, b in combinations(range(len(steps)), 2):
                joint = evaluate_pair(shifts[a] + shifts[b])[0].sum() - 2 * penalty
                second[a, b] = second[b, a] = (joint - second[a, a] - second[b, b]) / 2
            result.hessian[np.ix_(variances, variances)] += second / np.outer(steps, steps)
        return result._replace(loss=result.loss + penalty), changes / (2 * steps[:, None, None])

    def evaluate(self, columns: Ints, values: Floats, request: int) -> LossDerivatives:
        if len(self.history) == _MAX_EVALUATIONS:
            raise _EvaluationLimitError
        if request == codes.GRADIENT:
            result = self._evaluate_likelihood(self._likelihood, values, request)
        else:
            result = self.evaluate_likelihood(values)
        if np.isfinite(result.loss):
            result = self.add_penalty(result, values)[0]
        self.history.append((result.loss if np.isfinite(result.loss) else np.inf, values))
        return result


@np.errstate(all="ignore")
def fit_restricted(objective: MixedObjective, theta: Floats, free: Ints) -> RestrictedFit | None:
    """Refit the parameters `free` from the ML estimate `theta`. Return None if that fails."""
    loss = _RestrictedLoss(objective, theta, free)
    columns, variances = loss.columns, loss.variances
    if not len(variances):
        return None
    start = theta[columns]
    loss.evaluate_likelihood(start)
    # A standard deviation of 0 is a stationary point, which Newton's method would never leave.
    deviations = objective.layout.roles[columns[variances]] == codes.DEVIATION
    small = deviations & (np.abs(start[variances]) < loss.scales / 2)
    start[variances[small]] = np.copysign(loss.scales / 2, start[variances])[small]
    config = objective.solver_config._replace(multistart_threshold=0.0, hessian_cost=2.0)
    minimiser = PythonMinimiser(config, loss.evaluate, len(columns))
    minimiser.tolerance = _TOLERANCE
    values = None
    with suppress(_EvaluationLimitError):
        solution = minimiser.minimise(columns, start)
        values = solution.coef if solution.status < codes.PERFECT_FIT else None
    if values is None:
        min_loss, values = min(loss.history, key=itemgetter(0))
        if not min_loss < loss.history[0][0]:
            return None
    likelihood = loss.evaluate_likelihood(values, exact=True)
    (_, _, hessian), information_slopes = loss.add_penalty(likelihood, values)
    coefficient_count = variances[0]
    coefficient_root = compute_inverse_root(hessian[:coefficient_count, :coefficient_count])
    coupling = coefficient_root.T @ hessian[:coefficient_count, coefficient_count:]
    profiled = hessian[coefficient_count:, coefficient_count:] - coupling.T @ coupling
    profiled = profiled * np.outer(loss.scales, loss.scales)
    if not (np.isfinite(profiled).all() and np.isfinite(coefficient_root).all()):
        return None
    curvatures, vectors = np.linalg.eigh(profiled)
    curved = curvatures > _MIN_CURVATURE
    variance_root = loss.scales[:, None] * vectors[:, curved] / np.sqrt(curvatures[curved])
    root = np.zeros((len(columns), coefficient_count + curved.sum()))
    root[:coefficient_count, :coefficient_count] = coefficient_root
    root[coefficient_count:, coefficient_count:] = variance_root
    slopes = None
    if objective.information_omits_variances:
        slopes = np.tensordot(variance_root, information_slopes, (0, 0))
        slopes = -coefficient_root.T @ slopes @ coefficient_root
    else:
        root[:coefficient_count, coefficient_count:] = -coefficient_root @ coupling @ variance_root
    return RestrictedFit(loss.get_theta(values), loss.to_theta @ root, slopes)
