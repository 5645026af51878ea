"""The objective for independent rows of any family."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from akaike.core.response import Response
from akaike.core.response_spec import is_classical
from akaike.families.family import InitialisationData
from akaike.models.engine.jeffreys import get_row_log_det_gradient
from akaike.models.engine.objective import Margins, Objective
from akaike.models.engine.programs import ProgramKind, RowPrograms, get_row_programs
from akaike.models.kernels.predictors import PredictorState
from akaike.models.kernels.rows import BLOCK_ROWS, RowsContext, compute_rows_loss
from akaike.models.regression.solution import compute_inverse_gram_root
from akaike.numerics.codegen import SIMD_WIDTH, CompiledProgram, pad_to_simd_width
from akaike.numerics.codes import CONVERGED, FAILED, MEAN
from akaike.numerics.finite_differences import get_packed_indices
from akaike.numerics.minimiser import (
    LossDerivatives,
    MinimisationResult,
    Minimiser,
    PythonMinimiser,
    SolverConfig,
    sum_loss_derivatives,
)
from akaike.numerics.qr import compute_column_basis
from akaike.runtime.arrays import ALL, Floats, Ints
from akaike.runtime.parallel import map_on_threads, split_into_blocks

# With many rows, a fit to one row in this many cheaply gives initial values and a Hessian.
_SUBSAMPLE_STRIDE = 12
_MIN_SUBSAMPLE_ROWS_PER_COLUMN = 300
_MIN_SUBSAMPLE_ROWS = 4000
# A pass that takes at least this many seconds is split into this many blocks across threads.
_MIN_PARALLEL_SECONDS, _PARALLEL_BLOCK_COUNT = 1e-3, 8
# The solver stops when separated rows have a curvature near 1e-11.
_FLAT_TOLERANCE = 1e-7
# Beyond this magnitude, the sign of a log or logit gives its direction of divergence, because its
# gradient may be only rounding error.
_DIVERGENT_ETA = 15.0
#: Maps the predictors to the loss of one copy of each row, with its gradient and Hessian.
RowDerivatives = Callable[[Floats | list[Floats]], tuple[Floats, Floats, Floats]]


class RowsObjective(Objective):
    response: Response

    @property
    def is_classical_glm(self) -> bool:
        """Whether standard errors come from the expected information, as in R's GLMs."""
        return is_classical(self.layout.formula, self.response)

    def get_programs(self, is_constant: Ints) -> RowPrograms:
        response = self.response
        censored = response.endpoints is not None
        return get_row_programs(
            self.family, tuple(is_constant.tolist()), response.is_weighted, censored
        )

    @cached_property
    def programs(self) -> RowPrograms:
        return self.get_programs(self.layout.is_constant)

    @cached_property
    def program_data(self) -> Floats:
        return self.programs.prepare_data(self.counts, self.response.row_data)

    @property
    def has_dual_bound(self) -> bool:
        return self.family.dual_link == self.family.link.name and len(self.layout.is_constant) == 1

    def make_minimiser(
        self, width: int, private: bool = False, rows: slice = ALL, outer_product: bool = False
    ) -> Minimiser:
        dual = self.has_dual_bound and rows is ALL and not private
        kinds: list[ProgramKind] = ["hessian" if dual else "gradient", "hessian"]
        kinds.append(
            "outer" if outer_product else "information" if self.is_classical_glm else "hessian"
        )
        model = self.make_predictor_state(width, self.matrix, self.design.offsets)
        data = self.program_data.copy() if private else self.program_data
        config = self.solver_config
        return _build_rows_minimiser(
            model, self.programs, kinds, data, config._replace(has_dual_bound=dual), rows
        )

    def make_outer_product_minimiser(self, width: int) -> Minimiser:
        return self.make_minimiser(width, outer_product=True)

    def make_parallel_minimiser(self, width: int) -> Minimiser:
        """Return a minimiser that uses every thread if there are enough rows."""
        if self.estimate_seconds_per_pass() < _MIN_PARALLEL_SECONDS:
            return self.make_minimiser(width, rows=slice(0, None))
        block_size = pad_to_simd_width(len(self.counts) // _PARALLEL_BLOCK_COUNT + 1)
        minimisers = [
            self.make_minimiser(width, rows=rows)
            for rows in split_into_blocks(len(self.counts), block_size)
        ]

        def evaluate_loss(columns: Ints, coef: Floats, request: int) -> LossDerivatives:
            def evaluate_block(minimiser: Minimiser) -> LossDerivatives:
                return minimiser.evaluate(columns, coef, request)

            return sum_loss_derivatives(map_on_threads(evaluate_block, minimisers, self.workers))

        return PythonMinimiser(self.solver_config, evaluate_loss, width)

    def evaluate(self, theta: Floats, request: int) -> LossDerivatives:
        minimiser = self.make_parallel_minimiser(len(theta))
        return minimiser.evaluate(np.arange(len(theta)), theta, request)

    @cached_property
    def _subsample_objective(self) -> RowsObjective | None:
        """The objective on evenly spaced runs of 16 rows; a run is as cheap to read as one row."""
        row_count = len(self.counts)
        min_rows = max(_MIN_SUBSAMPLE_ROWS, _MIN_SUBSAMPLE_ROWS_PER_COLUMN * len(self.matrix))
        too_few_rows = row_count <= _SUBSAMPLE_STRIDE * min_rows
        if too_few_rows or self.matrix is not self.design.matrix:
            return None
        run_starts = np.arange(0, row_count - 16, 16 * _SUBSAMPLE_STRIDE)
        indices = (run_starts[:, None] + np.arange(16)).ravel()
        response = self.response.take(indices).with_frequencies(self.counts[indices])
        if response.family != self.family or not self.counts[indices].any():
            return None
        return RowsObjective(response, self.design.take(indices), self.workers)

    def solve(self, columns: Ints, start: Floats | None = None) -> MinimisationResult:
        inverse, subsample = None, self._subsample_objective
        if start is None and subsample is not None and _has_full_rank(subsample, columns):
            approximate = subsample.solve(columns)
            if approximate.status == CONVERGED:
                start = approximate.coef
                inverse = approximate.inverse * subsample.counts.sum() / self.counts.sum()
        return self.make_parallel_minimiser(len(columns)).minimise(columns, start, inverse)

    def solve_on_boundary(self, columns: Ints) -> tuple[Self, MinimisationResult]:
        """Fit when the maximum has means on the boundary of their range, as under an identity link.

        Moving the responses slightly inside the boundary acts as a logarithmic barrier.
        """
        response, start, perturbed = self.response, None, self
        for margin in 10.0 ** -np.arange(1, 12):
            values = np.clip(response.values, margin, self.family.mean_range[1] - margin)
            perturbed = type(self)(replace(response, values=values), self.design, self.workers)
            perturbed.matrix, perturbed.root = self.matrix, self.root
            if (solution := perturbed.solve(columns, start)).status == FAILED:
                break
            start = solution.coef
        return perturbed, solution

    def compute_starts(self) -> tuple[Floats, float]:
        if self._subsample_objective is not None:
            return self._subsample_objective.compute_starts()
        layout, offsets = self.layout, self.design.offsets
        root = compute_inverse_gram_root(
            compute_column_basis(self.root, layout.tolerance), len(layout)
        )

        def fit_predictor(p: int, eta: Floats | float) -> Floats:
            """Return the least-squares parameters of predictor `p` for the values `eta`."""
            if layout.is_constant[p]:
                return np.array([eta])
            counts = self.get_part_counts(self.family.predictors[p].part)
            weighted_target = counts * (eta - offsets[p] if offsets.size and np.ndim(eta) else eta)
            predictor_root = root[layout.columns[p]]
            projections = self.matrix[layout.get_predictor_rows(p)] @ weighted_target
            return predictor_root @ (projections @ predictor_root)

        def project(eta: Floats) -> Floats:
            return fit_predictor(0, eta) @ self.matrix[layout.get_predictor_rows(0)] + offset

        response = self.response
        offset = offsets[0] if offsets.size else 0.0
        columns = {part: self.matrix[rows] for part, rows in layout.part_slices.items()}
        starts = self.family.get_initial_predictors(
            InitialisationData(
                response.values, response.precision, self.counts, offset, project, columns
            )
        )
        thetas = np.zeros((len(starts), len(layout)))
        for theta, etas in zip(thetas, starts, strict=True):
            for p, eta in enumerate(etas):
                theta[layout.columns[p]] = fit_predictor(p, eta)
        return thetas, self.family.get_predictor_unit(*starts[0])

    def get_log_det_gradient(
        self, minimiser: Minimiser, columns: Ints, coef: Floats, root: Floats
    ) -> Floats:
        if len(self.layout.is_constant) > 1:
            return super().get_log_det_gradient(minimiser, columns, coef, root)
        return get_row_log_det_gradient(self, columns, coef, root)

    def compute_derivatives(self, etas: Floats | list[Floats]) -> tuple[Floats, Floats, Floats]:
        return self.make_row_derivatives(slice(0, len(self.counts)), 1)(etas)

    def make_row_derivatives(self, rows: slice, model_count: int) -> RowDerivatives:
        """Return the derivative function of `rows`, repeated for `model_count` models."""
        predictor_count = len(self.layout.is_constant)
        program = self._per_row_programs["hessian"]
        data = CompiledProgram.build_padded_rows(
            list(np.tile(self.program_data[:, rows], model_count)), 0
        )
        data[0] = data[0] > 0

        def evaluate_derivatives(etas: Floats | list[Floats]) -> tuple[Floats, Floats, Floats]:
            outputs = program.run([eta.ravel() for eta in etas], data)
            outputs = outputs[predictor_count:, : etas[0].size].reshape(-1, *etas[0].shape)
            return (
                outputs[0],
                outputs[1 : predictor_count + 1],
                outputs[predictor_count + 1 :][get_packed_indices(predictor_count)],
            )

        return evaluate_derivatives

    @cached_property
    def _per_row_programs(self) -> RowPrograms:
        return self.get_programs(np.zeros_like(self.layout.is_constant))

    def compute_scores(self, theta: Floats) -> Floats:
        return self.expand_to_parameters(-self.compute_derivatives(self.compute_etas(theta))[1])

    def compute_margins(self, theta: Floats) -> Margins:
        return self.compute_margins_at(self.compute_etas(theta))

    def compute_margins_at(self, etas: list[Floats]) -> Margins:
        _, slope, hessian = self.compute_derivatives(etas)
        predictor_count, counted = len(etas), self.counts > 0
        contrasts = self.family.build_contrasts(self.response.values)
        if contrasts is None:
            contrasts = np.broadcast_to(
                np.eye(predictor_count), (len(counted), predictor_count, predictor_count)
            )
            curvature = np.einsum("ppi->pi", hessian)
            units = np.ones((predictor_count, 1))
            units[0] = self.unit
            diverges = np.array([[predictor.role != MEAN] for predictor in self.family.predictors])
            if self.family.discrete and self.family.link.is_unbounded:
                parts = (predictor.part for predictor in self.family.predictors)
                is_informative = np.array([self.get_part_counts(part) > 0 for part in parts])
                diverges = diverges | (is_informative & (np.abs(etas) > _DIVERGENT_ETA))
            # A loss that flattens, from above or below, does so along the Newton step.
            signs = np.sign(np.where(diverges, etas, np.where(curvature < 0, slope, -slope)))
            flat = np.abs(slope) * units + np.abs(curvature) * units**2 < _FLAT_TOLERANCE
        else:
            contrast_slopes = np.einsum("ipc,pi->ci", np.linalg.pinv(contrasts), slope)
            flat = np.abs(contrast_slopes) < _FLAT_TOLERANCE
            signs = np.ones(contrast_slopes.shape)
        vectors = np.hstack(
            [self.expand_to_parameters(contrast.T) for contrast in contrasts.transpose(1, 0, 2)]
        )
        rows = np.tile(np.arange(len(counted)), len(flat))
        return Margins(vectors * counted[rows], flat.ravel(), signs.ravel(), rows)


def _build_rows_minimiser(
    model: PredictorState,
    programs: RowPrograms,
    kinds: list[ProgramKind],
    data: Floats,
    config: SolverConfig,
    rows: slice = ALL,
) -> Minimiser:
    """Build a minimiser in which `kinds` names the program for each request."""
    row_count, dual = model.design.shape[1], config.has_dual_bound
    context = RowsContext(
        model,
        np.array([programs[kind].address for kind in kinds]),
        data,
        # The dual bound needs a row for third derivatives.
        np.zeros(
            (len(model.scalars) + programs["hessian"].output_count + dual, BLOCK_ROWS + SIMD_WIDTH)
        ),
        np.array(rows.indices(row_count)[:2]),
        np.empty(row_count * dual),
    )
    minimiser = Minimiser(config, compute_rows_loss, context, len(model.coef), row_count * dual)
    minimiser.counts = data[0]
    return minimiser


def _has_full_rank(objective: Objective, columns: Ints) -> bool:
    basis = compute_column_basis(objective.root[:, columns], 1e-4)
    return len(basis.independent_columns) == len(columns)
