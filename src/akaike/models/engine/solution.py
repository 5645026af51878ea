"""The maximum of a likelihood by Newton's method, for any objective."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from akaike.core.covariance import SINGULAR_INFORMATION
from akaike.core.designs import ModelDesign, PredictorDesigns
from akaike.core.nesting import FittedPoint
from akaike.core.non_estimable import NonEstimableSpace
from akaike.core.parameters import ParameterLayout
from akaike.core.response import Response
from akaike.models.engine.objective import FLAT_VARIANCE, Objective
from akaike.models.engine.penalised import PenalisedEstimate, fit_penalised
from akaike.models.engine.refits import LikelihoodMaximum
from akaike.models.engine.separation import Separation, find_separation
from akaike.models.regression.solution import (
    PERFECT_FIT,
    SATURATED,
    Solution,
    describe_separation,
    get_saturating_rank,
)
from akaike.models.regression.subjects import get_bounded_cluster_root
from akaike.numerics import codes
from akaike.numerics.minimiser import LossDerivatives, MinimisationResult
from akaike.numerics.qr import compute_column_basis, compute_inverse_root, project_onto_directions
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.copying import copy_without_caches
from akaike.runtime.errors import UnavailableError, format_list
from akaike.runtime.parallel import Workers

# A logit or log of this magnitude equals its limit in floating point.
_LIMIT_ETA = 36.0
_RESTART_DID_NOT_CONVERGE = (
    "no maximum was found above a nested model's fit, so its log-likelihood is a lower bound"
)


class NewtonSolution[O: Objective = Objective](Solution):
    """The minimum of an objective, with the limits of any parameters that diverge."""

    layout: ParameterLayout
    #: The objective and its parameters, in the well-conditioned basis that was fitted.
    objective: O
    theta: Floats
    #: Indices of the parameters that are not aliased, on a bound or diverging.
    free: Ints
    separation: Separation | None = None
    #: Indices of the predictors that diverge in the same direction in every row.
    diverged_predictors: set[int] | frozenset[int] = frozenset()
    _to_design_matrix: Floats | None = None
    #: If coefficients diverge: the linear functions of them that diverge, and their directions.
    _divergence: NonEstimableSpace | None = None
    #: Whether a zero() part gives some rows a probability of 1 of being 0.
    _has_certain_zeros = False

    def __init__(
        self, objective: O, start: Floats | None = None, point: FittedPoint | None = None
    ) -> None:
        """Minimise `objective`.

        `start` holds initial values for all the design's parameters. If `point` is given, it is the
        only starting point.
        """
        super().__init__(response := objective.response, objective.layout)
        self.objective = self._original_objective = objective
        basis = compute_column_basis(objective.root, self.layout.tolerance)
        self._record_aliasing(objective.root, basis)
        self.free = self.retained_columns
        if "aliased" in self.flags and not response.family.has_intercept:
            self.non_estimable = replace(self.non_estimable, centre=objective.compute_mean_row())
        if response.unsupported_reason:
            return
        self.objective, self._to_design_matrix = objective.precondition(basis)
        if point is not None:
            minimum = self.objective.solve_from_point(self.retained_columns, point)
            if minimum.status == codes.FAILED and np.isfinite(minimum.loss):
                self.flags["boundary"] = _RESTART_DID_NOT_CONVERGE
                minimum = minimum._replace(status=codes.BOUNDARY)
        elif start is None or self._to_design_matrix is not None:
            minimum = self._solve(None)
        else:
            minimum = self._solve(start[self.retained_columns])
        self._record_solution(minimum)

    def _solve(self, start: Floats | None) -> MinimisationResult:
        return self.objective.solve(self.retained_columns, start)

    def _build_objective(self, response: Response, design: ModelDesign, workers: Workers) -> O:
        assert isinstance(design, PredictorDesigns)
        return type(self._original_objective)(response, design, workers)

    def refit(self, response: Response, design: ModelDesign, workers: Workers) -> Self:
        start = self.coef if not self.flags and design.layout is self.layout else None
        return type(self)(self._build_objective(response, design, workers), start)

    def restart_from(self, point: FittedPoint) -> Self:
        original = self._original_objective
        objective = self._build_objective(
            self.response.get_rows(), original.design, original.workers
        )
        return type(self)(objective, point=point)

    @property
    def may_miss_maximum(self) -> bool:
        return self.is_usable and not self.objective.solver_config.is_convex

    def get_point(self) -> FittedPoint | None:
        return self.objective.get_point(self.theta) if self.is_usable else None

    def _record_solution(self, minimum: MinimisationResult) -> None:
        status, layout, family = minimum.status, self.layout, self.response.family
        has_scale = any(predictor.role == codes.SCALE for predictor in family.predictors)
        mean_rank = np.isin(layout.columns[0], self.retained_columns).sum()
        if has_scale and mean_rank >= get_saturating_rank(self.sample):
            self.flags["undefined"] = SATURATED
            return
        self.theta = np.zeros(len(layout))
        self.theta[self.retained_columns] = minimum.coef
        self.coef = self.to_design(self.theta)
        loglik = self.response.total_jacobian - minimum.loss
        if status == codes.FAILED or (
            status == codes.PERFECT_FIT and not self._fits_all_rows_exactly()
        ):
            self.flags.pop("boundary", None)
            self.flags["not_converged"] = (
                f"no maximum was found under the {family.link.name} link"
                if family.variance and self.formula.is_plain
                else "no maximum was found, as when some rows can be fitted exactly"
            )
            return
        bounds = self.objective.solver_config.bounds
        is_interior = (bounds[0] < self.theta) & (self.theta < bounds[1])
        self.free = self.retained_columns[is_interior[self.retained_columns]]
        if status == codes.PERFECT_FIT:
            # All perfect fits get the likelihood of the smallest RSS that exceeds rounding error.
            self.flags["perfect_fit"] = PERFECT_FIT
            scale = layout.columns[1][0]
            slope = self.objective.evaluate(self.theta, codes.GRADIENT).gradient[scale]
            loglik -= slope * family.scale_power / 2
        elif status != codes.CONVERGED or self._is_flat(minimum):
            self._record_limits(status)
        self.loglik = float(loglik)
        dispersion = self.get_params().get("dispersion", np.nan)
        self.dispersion = dispersion if family.has_dispersion else 1.0

    def _is_flat(self, minimum: MinimisationResult) -> bool:
        """Return whether a parameter is so near a limit that the gradient has vanished."""
        if self.response.measure == "density" and not self.sample.is_censored:
            # A mean that is tiny relative to the errors is imprecise but finite.
            return False
        scales = self.objective.compute_parameter_scales()[self.retained_columns]
        variances = np.diag(minimum.inverse) / scales**2
        return bool((variances > FLAT_VARIANCE).any())

    def _fits_all_rows_exactly(self) -> bool:
        return self.objective.fits_all_rows_exactly(self.theta)

    def to_design(self, theta: Floats) -> Floats:
        """Map `theta`, along its first axis, from the objective's basis to the design's."""
        return theta if self._to_design_matrix is None else self._to_design_matrix @ theta

    def _record_limits(self, status: int) -> None:
        layout = self.layout
        separation = find_separation(self.objective, self.theta)
        self.free = np.intersect1d(self.free, separation.finite)
        names = np.array(layout.names)
        is_mean = layout.roles == codes.MEAN
        diverging = np.zeros(len(layout), dtype=bool)
        if separation.directions.shape[1] > len(layout) - len(self.retained_columns):
            self.separation = separation
            directions = self.to_design(separation.directions)
            self._divergence = NonEstimableSpace(
                directions, np.unique(separation.rays, axis=1), layout.tolerance
            )
            diverging[self.retained_columns] = project_onto_directions(
                directions, self.to_raw[self.retained_columns].T, layout.tolerance
            ).any(axis=0)
            self._set_diverged_predictors(separation)
            self._has_certain_zeros = self._detect_certain_zeros(separation)
        if (diverging & is_mean).any():
            rows = np.unique(separation.rows[separation.vectors[is_mean].any(axis=0)])
            self.flags["separation"] = describe_separation(
                self.response, self.objective.counts[rows].sum(), names[diverging & is_mean]
            )
        if status & codes.BOUNDARY or (diverging & ~is_mean).any():
            not_free = np.isin(
                np.arange(len(layout)), np.setdiff1d(self.retained_columns, self.free)
            )
            self.flags.setdefault(
                "boundary", self._describe_boundary((not_free | diverging) & ~is_mean)
            )

    def _detect_certain_zeros(self, separation: Separation) -> bool:
        predictors, columns = self.response.family.predictors, self.layout.columns
        # The intercept entry of a signed margin is the direction in which the margin diverges.
        return any(
            (separation.vectors[part_columns[0]] > 0).any()
            for predictor, part_columns in zip(predictors, columns, strict=False)
            if predictor.part == "zero"
        )

    def _set_diverged_predictors(self, separation: Separation) -> None:
        """Set each predictor that diverges one way in every row to its limit, for new rows too."""
        layout = self.layout
        self.diverged_predictors = set[int]()
        for p, predictor in enumerate(self.response.family.predictors):
            columns = layout.columns[p]
            signs = (
                separation.vectors[columns[0]]
                if len(columns) and predictor.role != codes.MEAN
                else np.zeros(1)
            )
            if abs(signs.sum()) >= (1 if layout.is_constant[p] else self.sample.active_row_count):
                self.diverged_predictors.add(p)
                self.coef = self.coef.copy()
                self.coef[columns] = np.sign(signs.sum()) * _LIMIT_ETA * (columns == columns[0])

    def _describe_boundary(self, on_boundary: Bools) -> str:
        predictors = self.response.family.predictors
        params = self.get_params()
        predictor_indices = np.unique(self.layout.predictor_indices[on_boundary]).tolist()
        clauses = [
            f"its {predictor.name} is {params[predictor.name]:.3g}, at the edge of its range"
            if predictor.name in params
            else f"its {predictor.name}() part is at a limit in "
            f"{'all' if p in self.diverged_predictors else 'some'} rows"
            for p, predictor in enumerate(predictors)
            if p in predictor_indices
        ]
        return format_list(clauses) or "a parameter is at the edge of its range"

    @property
    def coefficient_non_estimable(self) -> NonEstimableSpace:
        return self.non_estimable if self._divergence is None else self._divergence

    def get_params(self) -> dict[str, float]:
        layout, params = self.layout, {}
        for p, predictor in enumerate(self.response.family.predictors):
            if predictor.to_natural_scale is not None and layout.is_constant[p]:
                j = layout.columns[p]
                non_estimable = self.coefficient_non_estimable.restrict_to(j)
                value = non_estimable.mask_non_estimable(np.ones((1, 1)), self.coef[j])[0]
                params[predictor.name] = (
                    float(predictor.to_natural_scale(value)) if self.is_usable else np.nan
                )
        return params

    @property
    def coefficient_parts(self) -> list[str]:
        predictors = self.response.family.predictors
        parts = (predictors[p].part for p in self.layout.predictor_indices[self.reported_columns])
        return ["threshold" if part is None else part for part in parts]

    def whiten_free_parameters(self, hessian: Floats) -> Floats:
        """Return the whitening of `hessian` in the free parameters, with zeros for the others."""
        root = np.zeros((len(hessian), len(self.free)))
        root[self.free] = compute_inverse_root(hessian[np.ix_(self.free, self.free)])
        return root

    @cached_property
    def information(self) -> LossDerivatives:
        return self.objective.evaluate(self.theta, codes.INFORMATION)

    @cached_property
    def model_based_root(self) -> Floats:
        return self.to_design(self.whiten_free_parameters(self.information.hessian))

    @property
    def chi_square(self) -> float:
        return self.information.loss

    @cached_property
    def _observed_root(self) -> Floats:
        return self.whiten_free_parameters(
            self.objective.evaluate(self.theta, codes.HESSIAN).hessian
        )

    def get_observed_root(self) -> Floats:
        """Return the whitening matrix of the observed information."""
        if not np.isfinite(self._observed_root).all():
            raise UnavailableError(SINGULAR_INFORMATION)
        return self._observed_root

    def get_score_root(self) -> Floats:
        return self.to_design(self.get_observed_root())

    def compute_derivatives(self) -> tuple[Floats, Floats]:
        """Return the scores and the information, whitened to make the latter the identity."""
        scores = self.objective.compute_scores(self.theta).T @ self.get_observed_root()
        return scores, np.eye(len(self.free))

    def get_maximum(self) -> LikelihoodMaximum:
        return LikelihoodMaximum(
            self.objective, self.retained_columns, self.theta, self.get_observed_root()
        )

    @property
    def needs_penalty(self) -> bool:
        """Whether some mean is at a limit, or is unidentified although the design determines it."""
        if not self.is_usable:
            return False
        if "aliased" in self.flags and self.response.family.ignores_zeros(""):
            return True
        return "separation" in self.flags or self._has_certain_zeros

    @property
    def _full_objective(self) -> O:
        """The loss at finite coefficients: `objective`, unless that represents a limit."""
        return self.objective

    @cached_property
    def penalised_estimate(self) -> PenalisedEstimate | None:
        separation = self.separation or find_separation(self.objective, self.theta)
        return fit_penalised(self._full_objective, self.theta, separation)

    @cached_property
    def for_prediction(self) -> Self:
        if not self.needs_penalty:
            return self
        if (estimate := self.penalised_estimate) is None:
            failed = self._with_coefficients(self.coef, self.model_based_root)
            failed.flags["not_converged"] = "no penalised estimate was found to predict from"
            return failed
        root = estimate.root
        if (subjects := self.sample.subjects) is not None:
            scores = self._full_objective.compute_scores(estimate.theta).T @ root
            root = root @ get_bounded_cluster_root(scores, self.sample.get_rows(), subjects)
        penalised = self._with_coefficients(self.to_design(estimate.theta), self.to_design(root))
        penalised.non_estimable = replace(
            self.non_estimable, directions=self.to_design(estimate.aliasing)
        )
        return penalised

    def _with_coefficients(self, coef: Floats, root: Floats | None) -> Self:
        """Return a copy with the finite estimate `coef`, in the design's basis."""
        other = copy_without_caches(self)
        other.objective, other._to_design_matrix = self._original_objective, None
        other.coef, other.theta, other.prediction_root = coef, coef, root
        other.flags = {}
        other.separation = None
        other.diverged_predictors = frozenset()
        other._divergence, other._has_certain_zeros = None, False
        other.non_estimable = NonEstimableSpace.empty(len(coef))
        return other

    def with_design(self, design: ModelDesign) -> Self:
        other = self._with_coefficients(self.for_prediction.coef, None)
        objective = self._build_objective(self.response.get_rows(), design, self.objective.workers)
        other.objective = other._original_objective = objective
        return other
