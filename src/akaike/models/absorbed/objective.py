"""The loss as a function of the other parameters, with the level effects profiled out."""

from typing import NamedTuple

import numpy as np

from akaike.core.designs import PredictorDesigns
from akaike.core.response import Response
from akaike.formula.design import Design
from akaike.models.absorbed.factor import AbsorbedFactor
from akaike.models.engine.rows import RowsObjective
from akaike.numerics.codes import GRADIENT
from akaike.numerics.minimiser import LossDerivatives, Minimiser, PythonMinimiser
from akaike.numerics.qr import compute_column_basis, compute_r_factor
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.parallel import Workers

_MAX_ITERATIONS = 100
# The convergence threshold on twice the remaining gain, which is then applied to second order.
_DECREMENT_TOLERANCE = 1e-9


class AbsorbedProfile(NamedTuple):
    """The loss at the optimal effects, and its per-row derivatives in the predictors."""

    loss: float
    slope: Floats
    curvature: Floats


def _get_rounding_error(eta: Floats, effects: Floats) -> float:
    return float(2e-15 * (np.abs(eta).max() + np.abs(effects).max()))


class AbsorbedObjective(RowsObjective):
    """An objective whose design is centred within levels, so that its intercept column is 0."""

    def __init__(
        self, response: Response, design: PredictorDesigns, workers: Workers, factor: AbsorbedFactor
    ) -> None:
        counts, y, family = response.sample.counts, response.values, response.family
        self.factor = factor
        self.uncentred = RowsObjective(response, design, workers)
        with np.errstate(all="ignore"):
            means = np.where(
                factor.sum_by_level(counts) > 0,
                factor.average_by_level(y, response.weights),
                np.nan,
            )
            boundary_masks = (
                factor.sum_by_level(counts * (y != bound)) == 0 for bound in family.mean_range
            )
            #: By level: NaN if it has no rows, ±inf if its effect diverges, and otherwise 0.
            self.effect_limits = np.select(
                [np.isnan(means), *boundary_masks], [np.nan, -np.inf, np.inf]
            )
            offsets = (
                0.0 if design.offset is None else factor.average_by_level(design.offset, counts)
            )
            self._initial_effects = np.where(
                self.effect_limits == 0, family.link.apply(means) - offsets, 0.0
            )
        mean_design = design.parts[""]
        within = Design(
            mean_design.layout,
            factor.centre_within_levels(mean_design.matrix, counts),
            mean_design.offset,
        )
        super().__init__(response, design.with_mean(within), workers)
        #: The counts, set to 0 in levels without a finite effect, which add nothing to the loss.
        self.active_counts = counts * (self.effect_limits == 0)[factor.codes]
        self._evaluate_rows = self.make_row_derivatives(slice(0, len(counts)), 1)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.response, self.uncentred.design, self.workers, self.factor)

    @property
    def level_count(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.effect_limits)))

    def compute_active_rank(self) -> int:
        """Compute the rank of the design within the levels that have a finite effect."""
        root = compute_r_factor(
            self.factor.centre_within_levels(self.matrix, self.active_counts),
            self.active_counts,
            self.workers,
        )
        return len(compute_column_basis(root, self.layout.tolerance).independent_columns)

    def compute_starts(self) -> tuple[Floats, float]:
        starts, unit = self.uncentred.compute_starts()
        starts[:, self.layout.columns[0]] = 0.0
        return starts, unit

    def estimate_seconds_per_pass(self) -> float:
        return 1e-4 + 6e-8 * len(self.counts)

    def get_initial_effects(self) -> Floats:
        return self._initial_effects.copy()

    def compute_profile(self, theta: Floats, effects: Floats) -> AbsorbedProfile:
        """Optimise `effects` in place from their current values, and return the profile."""
        eta, *other_etas = self.compute_etas(theta)
        factor = self.factor
        active_counts = self.active_counts
        for _ in range(_MAX_ITERATIONS):
            loss, slope, curvature = self._evaluate_rows([eta + effects[factor.codes], *other_etas])
            if not np.isfinite(total := active_counts @ loss):
                break
            gradient = factor.sum_by_level(active_counts * slope[0])
            level_curvatures = factor.sum_by_level(active_counts * curvature[0, 0])
            step = -gradient / np.maximum(level_curvatures, 1e-300)
            gain = -gradient @ step
            # In a nearly perfect fit, even a step that is only rounding error predicts a gain.
            if gain < _DECREMENT_TOLERANCE or np.abs(step).max() < _get_rounding_error(
                eta, effects
            ):
                effects += step
                slope = slope + curvature[0] * step[factor.codes]
                return AbsorbedProfile(float(total - gain / 2), slope, curvature)
            # The curvature changes by at most a factor of e per unit, so this step lowers the loss.
            effects += (
                step if self.family.is_least_squares else np.sign(step) * np.log1p(np.abs(step))
            )
        effects[:] = self._initial_effects
        return AbsorbedProfile(np.nan, slope, curvature)

    def _get_parameter_columns(self, columns: Ints) -> tuple[Floats, Ints]:
        x = self.layout.get_parameter_columns(self.matrix, columns)
        return x, self.layout.predictor_indices[columns]

    def compute_profile_hessian(
        self, columns: Ints, profile: AbsorbedProfile
    ) -> tuple[Floats, Floats, Floats]:
        """Return the profile Hessian, and the effects' negated derivatives and curvatures."""
        x, predictor_indices = self._get_parameter_columns(columns)
        weights = self.active_counts * profile.curvature
        level_curvatures = np.maximum(self.factor.sum_by_level(weights[0, 0]), 1e-300)
        cross = self.factor.sum_by_level(x * weights[0][predictor_indices])
        hessian = np.empty((len(x), len(x)))
        for p, predictor_weights in enumerate(weights):
            in_predictor = predictor_indices == p
            hessian[in_predictor] = x[in_predictor] @ (x * predictor_weights[predictor_indices]).T
        effect_slopes = cross / level_curvatures
        return hessian - effect_slopes @ cross.T, effect_slopes, level_curvatures

    def compute_row_gradients(self, columns: Ints, profile: AbsorbedProfile) -> Floats:
        x, predictor_indices = self._get_parameter_columns(columns)
        return np.asarray(x * profile.slope[predictor_indices])

    def make_minimiser(self, width: int, *_: object, **__: object) -> Minimiser:
        effects = self.get_initial_effects()

        @np.errstate(all="ignore")
        def evaluate_loss(columns: Ints, coef: Floats, request: int) -> LossDerivatives:
            theta = np.zeros(len(self.layout))
            theta[columns] = coef
            profile = self.compute_profile(theta, effects)
            hessian = (
                np.empty((0, len(coef)))
                if request == GRADIENT
                else self.compute_profile_hessian(columns, profile)[0]
            )
            gradient = self.compute_row_gradients(columns, profile) @ self.active_counts
            return LossDerivatives(profile.loss, gradient, hessian)

        return PythonMinimiser(self.solver_config._replace(hessian_cost=0.5), evaluate_loss, width)
