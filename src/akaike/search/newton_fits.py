"""Fit a batch of sub-models to one problem's rows, using the compiled Newton solver."""

import numpy as np

from akaike.core.response_spec import is_classical
from akaike.models.engine.objective import FLAT_VARIANCE, Objective
from akaike.models.regression.batch import get_padded_indices
from akaike.numerics import codes
from akaike.numerics.minimiser import Minimiser
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Bools, Floats, Ints, RowIndexer
from akaike.search.kernels import gram_schmidt
from akaike.search.kernels.fits import (
    LOSS,
    PEARSON,
    STATUS,
    TOLERANCE,
    NewtonScratch,
    compute_traces,
)
lazy from akaike.search.likelihood import LikelihoodProblem

# The batch solver factorises XᵀWX. A model with a smaller relative pivot is fitted individually, in
# an orthonormal basis.
_MIN_PIVOT = 1e-4
# Coefficients require more precision than a log-likelihood.
_COEFFICIENT_TOLERANCE = 1e-14


def allocate_scratch(minimiser: Minimiser, column_mask: Bools) -> NewtonScratch:
    p, k = column_mask.shape[1], minimiser.solver.vectors.shape[1]
    return np.empty(p, np.intp), np.empty(p), np.empty((k, k)), minimiser.memory


class NewtonFits:
    def __init__(
        self,
        problem: LikelihoodProblem,
        models: Ints,
        loss_only: bool = False,
        targets: Floats | None = None,
        covariances: bool = False,
    ) -> None:
        """Fit `models`, with the `variances` of `targets`, linear functions of the parameters."""
        self.response, self.design = problem.response, problem.design
        p, model_count = len(problem.layout), len(models)
        #: The mask of independent parameters of each model.
        self.column_mask = np.zeros((model_count, p), dtype=bool)
        qr_results = problem.qr.fit(models, self.column_mask)
        tolerance = TOLERANCE if loss_only else _COEFFICIENT_TOLERANCE
        targets = np.empty((p, 0)) if targets is None else np.ascontiguousarray(targets)
        results, self.coefs = np.full((model_count, 3), np.nan), np.zeros((model_count, p))
        self.rank = qr_results[:, gram_schmidt.RANK]
        self.variances = np.full((model_count, targets.shape[1]), np.nan)
        k = int(self.rank.max(initial=1))
        self.covariances = np.zeros((model_count * covariances, k, k))
        outputs = results, self.coefs, self.variances, self.covariances
        unreliable = qr_results[:, gram_schmidt.MIN_PIVOT] < _MIN_PIVOT
        if problem.records_maxima:
            problem.recorded_maxima.fit_batch(
                problem, models, self.column_mask, tolerance, targets, *outputs
            )
            problem.recorded_maxima.mark_failed(models[unreliable])
        else:
            problem.fit_batch(self.column_mask, tolerance, targets, *outputs)
        #: Pearson's χ² is NaN where no covariance was computed.
        self.loss, self.pearson = results[:, LOSS], results[:, PEARSON]
        unreliable |= problem.recorded_maxima.has_restart_point(models)
        self.status = np.where(unreliable, codes.FAILED, results[:, STATUS]).astype(np.intp)
        if covariances:
            self._fix_boundary_parameters(problem.objective)

    def _fix_boundary_parameters(self, objective: Objective) -> None:
        """Treat parameters at their limits as an individual fit does.

        Such a parameter has zero variance. If it is a mean parameter, the model is marked as
        separated.
        """
        indices, covariances = get_padded_indices(self.column_mask), self.covariances
        variances = np.einsum("mii->mi", covariances)
        is_flat = variances > FLAT_VARIANCE * objective.compute_parameter_scales()[indices] ** 2
        diverges = (is_flat & (objective.layout.roles[indices] == codes.MEAN)).any(axis=1)
        self.status[diverges & (self.status < codes.PERFECT_FIT)] |= codes.SEPARATED
        lower, upper = objective.solver_config.bounds[:, indices]
        values = np.take_along_axis(self.coefs, indices, 1)
        is_fixed = (is_flat | (values <= lower) | (values >= upper)) & (variances > 0)
        is_fixed &= (self.status == codes.BOUNDARY)[:, None]
        for j in np.flatnonzero(is_fixed.any(axis=0)):
            conditioned = covariances[rows := is_fixed[:, j]]
            conditioned -= (
                conditioned[:, j, None]
                * conditioned[:, j, :, None]
                / conditioned[:, j, j, None, None]
            )
            conditioned[:, j], conditioned[:, :, j] = 0.0, 0.0
            covariances[rows] = conditioned

    @property
    def predicts_normally(self) -> Bools:
        return self.design.layout.is_regular_status(self.status)

    @property
    def is_reliable(self) -> Bools:
        """Whether each covariance equals that of an individual fit."""
        allows_boundary = self.response.family.variance and not self.design.layout.formula.parts
        on_boundary = bool(allows_boundary) & (self.status == codes.BOUNDARY)
        is_regular = (self.status == codes.CONVERGED) | on_boundary
        return np.asarray(is_regular & ~np.isnan(self.pearson))

    def compute_etas(self, rows: RowIndexer) -> list[Value]:
        """Compute each linear predictor, indexed by model and row."""
        layout, offsets, etas = self.design.layout, self.design.offsets, []
        for p, columns in enumerate(layout.columns[:-1]):
            eta = self.coefs[:, columns]
            if not layout.is_constant[p]:
                eta = eta @ self.design.matrix[layout.get_predictor_rows(p), rows]
            etas.append(eta + offsets[p, rows] if offsets.size else eta)
        return etas

    def compute_dispersions(self) -> tuple[Floats, Floats, Floats]:
        """Return the error degrees of freedom, the variance multipliers and the dispersions."""
        response, layout = self.response, self.design.layout
        df, scale = np.full(len(self.rank), np.inf), np.ones(len(self.rank))
        if is_classical(layout.formula, response) and not response.family.discrete:
            df = response.sample.n - self.rank + 1
            scale = self.pearson / np.where(df > 0, df, np.nan)
        with np.errstate(over="ignore"):
            return df, scale, np.exp(self.coefs[:, layout.columns[1]].sum(axis=1))

    def compute_tic_penalties(self, minimiser: Minimiser) -> Floats:
        """Compute the TIC penalties from the objective's outer-product `minimiser`."""
        penalties = np.empty(len(self.rank))
        scratch = allocate_scratch(minimiser, self.column_mask)
        compute_traces(minimiser.solver, self.column_mask, self.coefs, scratch, penalties)
        return penalties
