"""A mixed model in which the subterms of one random term share their variance."""

import numpy as np

from akaike.adapters.sm.translation import NO_VARIANCE_MESSAGE
from akaike.models.mixed.objective import MixedObjective
from akaike.models.mixed.solution import MixedSolution
from akaike.numerics.codes import GRADIENT
from akaike.numerics.minimiser import LossDerivatives, MinimisationResult, PythonMinimiser
from akaike.runtime.arrays import Bools, Floats, Ints


class TiedVarianceObjective(MixedObjective):
    def check_groups(self) -> None:
        """Skip the check: a component may have one effect per row, for unequal variances."""

    @property
    def representatives(self) -> Ints:
        """For each parameter, the index of the first that is constrained to equal it."""
        representatives = np.arange(len(self.layout))
        first_indices = dict[object, int]()
        keys = [(term.term, entry) for term in self.design.random for entry in term.free_entries]
        for key, j in zip(keys, self.layout.columns[-1].tolist(), strict=True):
            representatives[j] = first_indices.setdefault(key, j)
        return representatives

    def solve(self, columns: Ints, start: Floats | None = None) -> MinimisationResult:
        free, first_indices, inverse_indices = np.unique(
            self.representatives[columns], return_index=True, return_inverse=True
        )
        if len(free) == len(columns):
            return super().solve(columns, start)
        untied_minimiser = self.make_minimiser(len(columns))
        steps = 1e-5 * self.compute_parameter_scales()[free]

        def evaluate_loss(_: Ints, coef: Floats, request: int) -> LossDerivatives:
            value, slope, empty_hessian = untied_minimiser.evaluate(
                columns, coef[inverse_indices], GRADIENT
            )
            gradient = np.bincount(inverse_indices, slope).astype(float)
            if request == GRADIENT:
                return LossDerivatives(value, gradient, empty_hessian[:, first_indices])
            shifted_gradients = [
                evaluate_loss(free, coef + shift, GRADIENT).gradient for shift in np.diag(steps)
            ]
            hessian = (shifted_gradients - gradient) / steps[:, None]
            return LossDerivatives(value, gradient, (hessian + hessian.T) / 2)

        minimiser = PythonMinimiser(self.solver_config, evaluate_loss, len(free))
        minimiser.tolerance = untied_minimiser.tolerance
        solution = minimiser.minimise(free, None if start is None else start[first_indices])
        return solution._replace(
            coef=solution.coef[inverse_indices],
            inverse=solution.inverse[np.ix_(inverse_indices, inverse_indices)],
        )


class TiedVarianceSolution(MixedSolution):
    """A solution with valid likelihood, coefficients and errors, except for tied variances."""

    def _solve(self, start: Floats | None) -> MinimisationResult:
        self.rank = len(np.unique(self.objective.representatives[self.retained_columns]))
        return super()._solve(start)

    def _describe_boundary(self, on_boundary: Bools) -> str:
        return NO_VARIANCE_MESSAGE if len(self._zero_sd_indices) else "its residual variance is 0"
