"""Fits by finite differences, for a link that cannot be traced, such as a user-defined one."""

import numpy as np

from akaike.models.engine.rows import RowsObjective
from akaike.numerics.codes import GRADIENT, INFORMATION
from akaike.numerics.finite_differences import compute_numerical_jet, get_packed_indices
from akaike.numerics.minimiser import LossDerivatives, Minimiser, PythonMinimiser
from akaike.runtime.arrays import ALL, Floats, Ints


class FiniteDifferenceObjective(RowsObjective):
    _subsample_objective = None

    @np.errstate(all="ignore")
    def compute_derivatives(
        self, etas: Floats | list[Floats], rows: slice = ALL
    ) -> tuple[Floats, Floats, Floats]:
        predictor_count = len(etas)
        points = np.array(etas)
        bounds = np.full(predictor_count, np.inf)
        unit = np.ones_like(points)
        unit[0] = 1.0 if self.family.link.is_unbounded else np.abs(points[0])
        value, score, entries = compute_numerical_jet(
            lambda eta: -self.response.log_density(list(eta), rows), points, unit, -bounds, bounds
        )
        hessian = np.array(entries)[get_packed_indices(predictor_count)] / (unit * unit[:, None])
        has_count = self.counts[rows] > 0
        value, slope, hessian = (
            np.where(has_count, a, 0.0) for a in (value, score / unit, hessian)
        )
        return value, slope, hessian

    def _evaluate_loss(self, columns: Ints, coef: Floats, request: int) -> LossDerivatives:
        theta = np.zeros(len(self.layout))
        predictor_indices = self.layout.predictor_indices[columns]
        theta[columns] = coef
        values, slope, hessian = self.compute_derivatives(etas := self.compute_etas(theta))
        if request == INFORMATION and self.is_classical_glm:
            link, y = self.family.link, self.response.values
            assert self.family.variance is not None
            variance = self.family.variance(mean := link.mean(etas[0]), *etas[1:])
            precision = self.response.precision / np.where(variance > 0, variance, np.inf)
            values, hessian = precision * (y - mean) ** 2, np.eye(len(etas))[..., None] + 0 * y
            hessian[0, 0] = precision * link.mean_derivative(etas[0]) ** 2
        design = self.layout.get_parameter_columns(self.matrix)[columns]
        weighted = design * self.counts
        pairs = zip(predictor_indices, weighted, strict=True) if request != GRADIENT else ()
        matrix = np.reshape(
            [(hessian[p, predictor_indices] * design) @ x for p, x in pairs], (-1, len(coef))
        )
        return LossDerivatives(
            float(self.counts @ values), (weighted * slope[predictor_indices]).sum(1), matrix
        )

    def make_minimiser(self, width: int, *_: object, **__: object) -> Minimiser:
        return self.make_parallel_minimiser(width)

    def make_parallel_minimiser(self, width: int) -> Minimiser:
        return PythonMinimiser(
            self.solver_config, np.errstate(all="ignore")(self._evaluate_loss), width
        )
