"""The penalised estimate of a fit whose absorbed factor has separated levels.

It equals the estimate of `engine/penalised.py` on the explicit columns, and takes time linear in
the number of levels.
"""

import numpy as np

from akaike.models.absorbed.objective import AbsorbedObjective
from akaike.models.engine.jeffreys import get_eta_derivatives
from akaike.models.engine.penalised import (
    get_log_cosh_terms,
    get_null_parameters,
    has_firth_estimate,
)
from akaike.numerics.qr import compute_inverse_root
from akaike.runtime.arrays import Floats, Ints

_MAX_ITERATIONS, _STEP_TOLERANCE = 500, 1e-9


class _WeightedDesign:
    """Weighted least squares on the columns of `matrix` and the levels of the absorbed factor."""

    def __init__(self, objective: AbsorbedObjective, matrix: Floats, weights: Floats) -> None:
        self.factor = factor = objective.factor
        self.centres = factor.average_by_level(matrix, weights)
        self.centred = matrix - self.centres[:, factor.codes]
        self.root = compute_inverse_root(self.centred * weights @ self.centred.T)
        self.level_variances = 1 / np.maximum(factor.sum_by_level(weights), 1e-300)

    def get_eta_variances(self) -> Floats:
        slopes_part = np.sum((self.root.T @ self.centred) ** 2, axis=0)
        return np.asarray(slopes_part + self.level_variances[self.factor.codes])

    def solve(self, gradient: Floats) -> tuple[Floats, Floats]:
        """Return the Newton steps of the slopes and the effects, for a per-row `gradient`."""
        slopes = -self.root @ (self.root.T @ (self.centred @ gradient))
        level_gradients = self.factor.sum_by_level(gradient)
        return slopes, -level_gradients * self.level_variances - slopes @ self.centres


@np.errstate(all="ignore")
def fit_penalised_levels(
    objective: AbsorbedObjective, retained: Ints, theta: Floats, effects: Floats
) -> tuple[Floats, Floats, Floats] | None:
    """Compute penalised `theta` and `effects` from the unpenalised ones; None on failure.

    The third result is each row's share of the information that the penalty adds to its level.
    """
    layout, factor, counts = objective.layout, objective.factor, objective.counts
    slopes = retained[layout.predictor_indices[retained] == 0]
    matrix = objective.matrix[layout.design_rows[slopes]]
    theta = theta.copy()
    separated = np.isinf(objective.effect_limits)
    use_firth = has_firth_estimate(objective)
    centre = get_null_parameters(objective.uncentred)[layout.columns[0][0]]
    effects = np.where(separated, centre, effects)
    weights = counts * (separated / np.maximum(factor.sum_by_level(counts), 1e-300))[factor.codes]
    evaluate_rows = objective.make_row_derivatives(slice(0, len(counts)), 1)
    for _ in range(_MAX_ITERATIONS):
        eta, *other_etas = objective.compute_etas(theta)
        eta = eta + effects[factor.codes]
        if use_firth:
            slope, curvature, third_derivative = get_eta_derivatives(evaluate_rows, eta)
            variances = _WeightedDesign(objective, matrix, counts * curvature).get_eta_variances()
            variances[counts == 0] = 0.0
            gradient = counts * (slope - third_derivative * variances / 2)
            extra_information = 0 * counts
            hessian = counts * curvature * (1 + curvature * variances)
        else:
            _, slope, curvature = evaluate_rows([eta, *other_etas])
            _, penalty_slope, penalty_curvature = get_log_cosh_terms(
                (effects - centre)[factor.codes]
            )
            gradient = counts * slope[0] + weights * penalty_slope
            extra_information = weights * penalty_curvature
            hessian = counts * curvature[0, 0] + extra_information
        slope_step, effect_step = _WeightedDesign(objective, matrix, hessian).solve(gradient)
        step_size = np.abs(slope_step @ matrix + effect_step[factor.codes])[counts > 0].max()
        if not np.isfinite(step_size):
            return None
        # The curvature changes by at most a factor of e per unit, which bounds a safe step.
        damping = np.log1p(step_size) / step_size if step_size > 0 else 1.0
        theta[slopes] += damping * slope_step
        effects += damping * effect_step
        if step_size < _STEP_TOLERANCE:
            return theta, effects, extra_information
    return None
