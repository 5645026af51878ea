"""The finite penalised estimate from which a separated fit predicts.

It is Firth's estimate where the family has one. Otherwise each separated margin m gets the weak
penalty h log cosh(m / 2), where h is its leverage among those margins. Like Firth's penalty, this
equals half an observation for each diverging coefficient, regardless of units and factor coding.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from akaike.core.penalty import Penalty, QuadraticPenalty
from akaike.models.engine.objective import FLAT_VARIANCE, Objective
from akaike.models.engine.separation import Separation
from akaike.numerics import codes
from akaike.numerics.minimiser import LossDerivatives, Minimiser, PythonMinimiser
from akaike.numerics.qr import compute_column_basis, compute_inverse_root, compute_null_space
from akaike.runtime.arrays import Floats, Ints

# Firth's penalty has no cheap Hessian, so the solver must keep its quasi-Newton updates.
_FIRTH_HESSIAN_COST = 100.0
# The gradient of Firth's penalty is a finite difference, which limits the attainable decrement.
_TOLERANCE = 1e-13
# The weight on each row's squared predictor if the optimum of the other penalties overflows, as
# when a covariate orders all the events of a Cox model. The predictor's sd is then about 10.
_RIDGE = 0.01


class PenalisedEstimate(NamedTuple):
    """A penalised estimate in the objective's parameters."""

    theta: Floats
    #: The linearly independent parameters.
    columns: Ints
    #: W with W Wᵀ the covariance.
    root: Floats
    #: One column for each direction that neither the rows nor the penalty identify.
    aliasing: Floats


def has_firth_estimate(objective: Objective) -> bool:
    """Return whether Firth's penalty keeps the estimates of this model finite."""
    formula, response = objective.layout.formula, objective.response
    regular_link = response.link.is_unbounded and not response.can_reach_boundary
    return objective.family.uses_firth and regular_link and not (formula.parts or formula.random)


def get_log_cosh_terms(margins: Floats) -> tuple[Floats, Floats, Floats]:
    """Return log cosh(m / 2) for each margin m, and its first two derivatives."""
    slope = np.tanh(margins / 2) / 2
    return np.logaddexp(margins / 2, -margins / 2), slope, 0.25 - slope**2


def get_null_parameters(objective: Objective) -> Floats:
    """Return initial values under which every predictor is constant across rows."""
    starts, metric = objective.solver_config.starts, objective.solver_config.metric
    shared = slice(objective.layout.starts[0])
    theta = np.zeros(len(metric))
    flat_start = starts[min(1, len(starts) - 1)]
    theta[shared] = np.linalg.lstsq(metric[shared, shared], metric[shared] @ flat_start)[0]
    return theta


@dataclass(frozen=True, eq=False)
class _FirthPenalty(Penalty):
    """Minus half the log-determinant of the information in `columns`."""

    objective: Objective
    minimiser: Minimiser
    columns: Ints

    def evaluate(self, coef: Floats, hessian: Floats) -> LossDerivatives:
        if not np.isfinite(root := compute_inverse_root(hessian)).all():
            return LossDerivatives(np.nan, np.full(len(coef), np.nan), np.zeros_like(hessian))
        gradient = self.objective.get_log_det_gradient(self.minimiser, self.columns, coef, root)
        return LossDerivatives(np.log(np.diag(root)).sum(), -gradient / 2, np.zeros_like(hessian))


@dataclass(frozen=True, eq=False)
class _LogCoshPenalty(Penalty):
    """The weighted sum of log cosh(m / 2) over the margins m, one per column of `vectors`."""

    vectors: Floats
    weights: Floats
    centre: Floats

    def evaluate(self, coef: Floats, hessian: Floats) -> LossDerivatives:
        vectors, weights = self.vectors, self.weights
        value, slope, curvature = get_log_cosh_terms((coef - self.centre) @ vectors)
        return LossDerivatives(
            float(weights @ value),
            vectors @ (weights * slope),
            vectors * (weights * curvature) @ vectors.T,
        )


class _PenalisedProblem:
    """A penalised problem in the linearly independent `columns` of the objective's parameters."""

    def __init__(self, objective: Objective, theta: Floats, separation: Separation) -> None:
        layout = objective.layout
        self.objective = objective
        self.finite = separation.finite
        is_variance = layout.predictor_indices == len(layout.is_constant)
        is_fixed = (layout.design_rows < 0) & (layout.roles != codes.MEAN) & ~is_variance
        penalised = separation.unidentified_vectors[~is_fixed].any(axis=0)
        vectors = separation.unidentified_vectors[:, penalised]
        counts = separation.unidentified_counts[penalised]
        vectors = vectors / np.where(layout.predictor_indices == 0, objective.unit, 1.0)[:, None]
        # In a hurdle model, the penalty identifies coefficients that the positive rows do not.
        factor = np.vstack([objective.root, np.linalg.qr((vectors * counts**0.5).T, mode="r")])
        basis = compute_column_basis(factor, layout.tolerance)
        self.columns = basis.independent_columns
        self.aliasing = compute_null_space(factor, basis)
        self.free = np.flatnonzero(~is_fixed[self.columns])
        self.metric = objective.solver_config.metric + vectors * counts @ vectors.T

        # The initial values put the separated margins as near as possible to the null model's.
        centre = get_null_parameters(objective)
        scales = np.sqrt(counts)
        null_components = (vectors * scales).T @ separation.directions
        projection = np.linalg.pinv(null_components, rtol=1e-9)
        self.leverages = np.einsum("ij,ji->i", null_components, projection)
        coordinates = projection @ (vectors * scales).T
        #: The margins, projected on the unidentified directions so that other coefficients are
        #: not penalised.
        self.vectors = (coordinates.T @ null_components.T / scales)[self.columns]
        shift = separation.directions @ (coordinates @ (centre - theta))
        self.start = self._drop_aliased(theta + np.where(is_fixed, 0.0, shift))
        self.centre = self._drop_aliased(centre)
        self.minimiser = objective.make_minimiser(len(self.columns))

    def _drop_aliased(self, theta: Floats) -> Floats:
        """Return the coefficients of `columns` that give the same predictors as `theta`."""
        return np.asarray(theta - self.aliasing @ np.delete(theta, self.columns))[self.columns]

    def _evaluate(self, penalty: Penalty, free_coef: Floats, request: int) -> LossDerivatives:
        coef = self.start.copy()
        coef[self.free] = free_coef
        return penalty.add_to(self.minimiser.evaluate(self.columns, coef, request), coef)

    def solve(self, penalty: Penalty, hessian_cost: float = 0.5) -> PenalisedEstimate | None:
        columns, free, objective = self.columns, self.free, self.objective

        def evaluate_loss(_: Ints, free_coef: Floats, request: int) -> LossDerivatives:
            value, gradient, hessian = self._evaluate(penalty, free_coef, codes.HESSIAN)
            return LossDerivatives(value, gradient[free], hessian[np.ix_(free, free)])

        config = objective.solver_config._replace(
            metric=self.metric, multistart_threshold=0.0, is_convex=False, hessian_cost=hessian_cost
        )
        solver = PythonMinimiser(config, evaluate_loss, len(free))
        solver.tolerance = _TOLERANCE
        solution = solver.minimise(columns[free], self.start[free])
        if solution.status == codes.FAILED:
            return None
        theta = np.zeros(len(self.metric))
        theta[columns] = self.start
        theta[columns[free]] = solution.coef
        information = self._evaluate(penalty, solution.coef, codes.INFORMATION).hessian
        # A parameter that is on a bound or at a limit has no standard error.
        lower, upper = config.bounds
        interior = ((lower < theta) & (theta < upper))[columns]
        interior &= np.isin(columns, [*columns[free], *self.finite])
        scales = objective.compute_parameter_scales()[columns]
        interior &= np.diag(information) * scales**2 > 1 / FLAT_VARIANCE
        root = np.zeros((len(theta), interior.sum()))
        root[columns[interior]] = compute_inverse_root(information[np.ix_(interior, interior)])
        return PenalisedEstimate(theta, columns, root, self.aliasing)


@np.errstate(all="ignore")
def fit_penalised(
    objective: Objective, theta: Floats, separation: Separation
) -> PenalisedEstimate | None:
    """Minimise the penalised loss, given the limit `theta` of the unpenalised loss.

    Return None on failure. A dispersion or shape that has no terms keeps its value in `theta`.
    """
    problem = _PenalisedProblem(objective, theta, separation)
    columns = problem.columns
    if has_firth_estimate(objective):
        firth = _FirthPenalty(objective, problem.minimiser, columns)
        estimate = problem.solve(firth, _FIRTH_HESSIAN_COST)
    else:
        estimate = problem.solve(
            _LogCoshPenalty(problem.vectors, problem.leverages, problem.centre)
        )
    metric = problem.metric[np.ix_(columns, columns)]
    return estimate or problem.solve(QuadraticPenalty(_RIDGE * metric, problem.centre))
