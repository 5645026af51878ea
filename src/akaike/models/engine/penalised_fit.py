"""A fit to independent rows under a `Penalty`, with its effective degrees of freedom."""

from functools import cached_property
from typing import Self

import numpy as np

from akaike.core.designs import ModelDesign, PredictorDesigns
from akaike.core.penalty import Penalty, ReparameterisedPenalty
from akaike.core.response import Response
from akaike.models.engine.rows import RowsObjective
from akaike.models.engine.solution import NewtonSolution
from akaike.models.regression.fit import InMemoryFit
from akaike.models.regression.solution import Solution
from akaike.numerics import codes
from akaike.numerics.minimiser import LossDerivatives, PythonMinimiser
from akaike.numerics.qr import compute_column_basis, compute_inverse_root
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import UnavailableError
from akaike.runtime.parallel import Workers


class PenalisedSolution(NewtonSolution[RowsObjective]):
    """The minimum of the negative log-likelihood plus a penalty on the design's parameters.

    With the information H and the penalty's Hessian S, the covariance is (H + S)⁻¹ and the
    effective degrees of freedom are tr((H + S)⁻¹ H). `loglik` excludes the penalty.
    """

    def __init__(self, objective: RowsObjective, penalty: Penalty) -> None:
        Solution.__init__(self, objective.response, objective.layout)
        self.objective = self._original_objective = objective
        self.penalty = penalty
        size = len(self.layout)
        self.free, self._edf = np.arange(size), float(size)
        # The penalty may identify aliased columns, so all are retained.
        self._record_aliasing(
            np.eye(size), compute_column_basis(np.eye(size), self.layout.tolerance)
        )
        if not self.is_usable:
            return
        unpenalised = objective.make_minimiser(size)

        def evaluate(columns: Ints, coef: Floats, request: int) -> LossDerivatives:
            return penalty.add_to(unpenalised.evaluate(columns, coef, codes.HESSIAN), coef)

        config = objective.solver_config._replace(is_convex=False, hessian_cost=0.0)
        minimum = PythonMinimiser(config, evaluate, size).minimise(self.free)
        if minimum.status != codes.CONVERGED:
            self.flags["not_converged"] = "no minimum of the penalised loss was found"
            return
        self.coef = self.theta = minimum.coef
        loss = objective.evaluate(self.theta, codes.HESSIAN)
        self._root = compute_inverse_root(penalty.add_to(loss, self.theta).hessian)
        self._edf = float(np.trace(self._root.T @ loss.hessian @ self._root))
        self.loglik = self.response.total_jacobian - loss.loss
        has_dispersion = self.response.family.has_dispersion
        self.dispersion = self.get_params().get("dispersion", np.nan) if has_dispersion else 1.0

    @property
    def edf(self) -> float:
        return self._edf

    @cached_property
    def model_based_root(self) -> Floats:
        return np.asarray(self._root / np.sqrt(self.error_variance))

    @property
    def error_variance(self) -> float:
        return self.dispersion if self._uses_pearson else 1.0

    @property
    def may_miss_maximum(self) -> bool:
        return False

    def refit(self, response: Response, design: ModelDesign, workers: Workers) -> Self:
        return type(self)(self._build_objective(response, design, workers), self.penalty)

    def get_point(self) -> None:
        return None

    def compute_derivatives(self) -> tuple[Floats, Floats]:
        raise UnavailableError("the scores of a penalised fit do not sum to 0")


class PenalisedFit(InMemoryFit):
    """A penalised fit. Its held-out scores come from refits, as no closed form applies."""

    design: PredictorDesigns
    solution: PenalisedSolution
    is_maximum_likelihood = False


def fit_with_penalty(
    name: str, response: Response, design: PredictorDesigns, penalty: Penalty, workers: Workers
) -> PenalisedFit:
    """Fit independent rows with `penalty` on the coefficients, in the units of the data."""
    penalty = ReparameterisedPenalty(penalty, design.layout.to_raw)
    solution = PenalisedSolution(RowsObjective(response, design, workers), penalty)
    return PenalisedFit(name, response, design, workers, solution)
