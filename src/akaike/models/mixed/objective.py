"""The marginal likelihood of a mixed model as an objective."""

import functools
from functools import cached_property

import numpy as np

from akaike.core.designs import PredictorDesigns
from akaike.core.response import Response
from akaike.models.engine.objective import Margins, Objective
from akaike.models.engine.programs import ProgramKind
from akaike.models.engine.rows import RowsObjective
from akaike.models.kernels import modes
from akaike.models.kernels.mixed import compute_mixed_loss
from akaike.models.mixed.compression import MixedRows, compress_rows
from akaike.models.mixed.identifiability import require_identified_variances
from akaike.models.mixed.structure import EffectStructure
from akaike.numerics import codes
from akaike.numerics.minimiser import LossDerivatives, MinimisationResult, Minimiser
from akaike.numerics.qr import compute_column_basis
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.parallel import Workers

# Node counts are tried in turn until the log-likelihood changes by less than the tolerance.
_NODE_COUNTS, _INTEGRATION_TOLERANCE = (7, 11, 17, 27, 41, 65, 101, 161, 255), 2e-5


@functools.cache
def _get_quadrature_rule(node_count: int) -> Floats:
    """Return the Gauss-Hermite nodes, and their log weights with respect to Lebesgue measure."""
    x, weights = np.polynomial.hermite_e.hermegauss(node_count)
    return np.array([x, np.log(weights / weights.sum()) + x * x / 2])


class MixedObjective(Objective):
    response: Response

    def __init__(self, response: Response, design: PredictorDesigns, workers: Workers) -> None:
        super().__init__(response, design, workers)
        self.structure: EffectStructure = design.get_cached(
            "structure", lambda: EffectStructure(design.random)
        )
        #: Whether the integral has a closed form, so that Laplace's method is exact.
        self.quadratic = self.family.is_least_squares
        #: Whether the information covers only the coefficients at fixed variances, as in lme4.
        self.information_omits_variances = self.quadratic and not self.layout.formula.parts
        self.node_count = 1 if self.quadratic or response.use_laplace else _NODE_COUNTS[0]
        self.check_groups()

    def check_groups(self) -> None:
        self.design.get_cached(
            "identified", lambda: require_identified_variances(self.response, self.design)
        )

    @property
    def representatives(self) -> Ints:
        """For each parameter, the index of the first that is constrained to equal it."""
        return np.arange(len(self.layout))

    @cached_property
    def conditional_objective(self) -> RowsObjective:
        """The objective of the same rows without their random effects."""
        objective = RowsObjective(self.response, self.design, self.workers)
        objective.matrix, objective.root = self.matrix, self.root
        return objective

    @cached_property
    def _is_separated(self) -> bool:
        """Whether the rows are separated; only an exact Hessian then shows diverging thresholds."""
        solution = self.conditional_objective.solve(
            compute_column_basis(self.root, 1e-4).independent_columns
        )
        return solution.status != codes.CONVERGED

    def estimate_seconds_per_pass(self) -> float:
        dense_count = self.structure.effect_count - self.structure.sparse_count
        row_count = len(self._compressed_rows.counts)
        cost_per_row = 4 * (1 + len(self.structure.pair_entries)) + self.node_count
        return 1e-6 + 3e-9 * cost_per_row * row_count + 3e-11 * dense_count**3

    @cached_property
    def _group_copy_counts(self) -> Floats:
        """For each effect, the number of independent copies of its group."""
        sample = self.response.sample
        copies = np.zeros(self.structure.effect_count)
        if not sample.copies_grouped:
            return copies + sample.count_unit
        np.maximum.at(copies, self.structure.index, (self.counts / self.design.frequencies)[None])
        return np.where(copies > 0, copies, 1.0)

    @property
    def _rows(self) -> MixedRows:
        structure = self.structure
        design = (self.matrix, self.design.offsets)
        rows = *design, self.counts, self.response.row_data
        return MixedRows(*rows, structure.z, structure.index, structure.pair_entries)

    @cached_property
    def _compressed_rows(self) -> MixedRows:
        if not self.information_omits_variances:
            return self._rows
        return compress_rows(self._rows, self.response, self.structure, self.workers)

    def make_minimiser(
        self, width: int, private: bool = False, exact: bool = False, counts: Floats | None = None
    ) -> Minimiser:
        """Return a minimiser, on the uncompressed rows if `private`.

        If `counts` is given, it replaces the row counts and each group counts once.
        """
        structure, programs = self.structure, self.conditional_objective.programs
        kernel_rows = self._rows if private else self._compressed_rows
        slot_count, row_count = kernel_rows.z.shape
        predictor_count = len(self.layout.is_constant)
        data = programs.prepare_data(
            kernel_rows.counts if counts is None else counts, kernel_rows.row_data
        )
        kinds: list[ProgramKind] = [
            "laplace",
            "laplace_hessian" if predictor_count > 1 else "laplace",
        ]
        kinds.append("gradient" if self.node_count > 1 else "laplace")
        by_effect = np.zeros((modes.SUMS + 2, structure.effect_count))
        by_effect[modes.PRIOR] = self._group_copy_counts if counts is None else 1.0
        context = modes.MixedContext(
            self.make_predictor_state(width, kernel_rows.matrix, kernel_rows.offsets),
            np.array([programs[kind].address for kind in kinds]),
            data,
            np.zeros((predictor_count + programs[kinds[1]].output_count, data.shape[1])),
            structure.make_pattern(),
            kernel_rows.effect_indices.astype(np.uint32),
            kernel_rows.z,
            np.empty((slot_count, row_count)),
            np.empty((slot_count, row_count)),
            kernel_rows.pair_entries,
            structure.factor_entries,
            np.empty((2, structure.entry_count)),
            np.empty((4, row_count)),
            by_effect,
            _get_quadrature_rule(self.node_count),
            np.zeros((2 * predictor_count + 1, data.shape[1] * (self.node_count > 1))),
            np.empty((predictor_count, row_count)),
            self.compute_parameter_scales() * 2e-4,
            np.empty((2, width)),
            self.information_omits_variances,
            exact or (self.family.is_categorical and (private or self._is_separated)),
        )
        config = self.solver_config._replace(hessian_cost=6.0)
        minimiser = Minimiser(config, compute_mixed_loss, context, width, structure.effect_count)
        # The modes have limited accuracy, which leaves noise in the gradient.
        minimiser.counts, minimiser.tolerance = data[0], 1e-12
        return minimiser

    def evaluate(self, theta: Floats, request: int) -> LossDerivatives:
        minimiser = self.make_minimiser(len(theta), exact=True)
        return minimiser.evaluate(np.arange(len(theta)), theta, request)

    def compute_variance_root(self, theta: Floats, indices: Ints, minimiser: Minimiser) -> Floats:
        """Return W with W Wᵀ the covariance of parameters `indices`, by gradient differences."""
        all_columns = np.arange(len(theta))
        scales = self.compute_parameter_scales()

        def compute_gradient(shift: Floats) -> Floats:
            return minimiser.evaluate(all_columns, theta + shift, codes.GRADIENT).gradient[indices]

        changes = [
            compute_gradient(shift) - compute_gradient(-shift)
            for shift in np.diag(scales * 2e-4)[indices]
        ]
        scaled = np.reshape(changes, (len(indices), len(indices))) * scales[indices] / 4e-4
        values, vectors = np.linalg.eigh(np.nan_to_num(scaled + scaled.T) / 2)
        # A singular fit has directions that change no variance, and they have no curvature.
        curved = values > 1e-6 * values.max(initial=0)
        root = np.zeros((len(theta), curved.sum()))
        root[indices] = scales[indices, None] * vectors[:, curved] / np.sqrt(values[curved])
        return root

    def compute_starts(self) -> tuple[Floats, float]:
        """Extend the conditional starts with moderate, large and small between-group deviations."""
        conditional, layout = self.conditional_objective, self.layout
        conditional_starts, unit = conditional.solver_config.starts, conditional.unit
        starts = np.vstack([conditional_starts, conditional_starts[:1], conditional_starts[:1]])
        relative_sds = [0.6] * len(conditional_starts) + [2.0, 0.1]
        deviations = np.flatnonzero(layout.roles == codes.DEVIATION)
        starts[:, deviations] = unit * np.array(relative_sds)[:, None]
        if self.estimate_seconds_per_pass() > 1e-4:
            starts[0, deviations] = np.clip(
                self._estimate_sds(conditional_starts[0]), 0.05 * unit, 3 * unit
            )
        return starts, unit

    def _estimate_sds(self, theta: Floats) -> Floats:
        """Estimate each standard deviation by moments, from the excess variance of group scores."""
        conditional, variances = self.conditional_objective, []
        _, slope, hessian = conditional.compute_derivatives(conditional.compute_etas(theta))
        scores = self.counts * slope[0]
        curvatures = self.counts * np.abs(hessian[0, 0])
        for slot in (row for row, column in self.structure.factor_entries if row == column):
            index, z = self.structure.index[slot], self.structure.z[slot]
            score, curvature = np.bincount(index, scores * z), np.bincount(index, curvatures * z**2)
            weights = (1 + curvature * conditional.unit**2 / 4) ** -2
            variances.append(weights @ (score**2 - curvature) / (weights @ curvature**2))
        return np.sqrt(np.fmax(variances, 0))

    def solve(self, columns: Ints, start: Floats | None = None) -> MinimisationResult:
        """Fit `columns` with as many quadrature nodes as the maximum needs."""
        if self.node_count > 1 and start is None and self.estimate_seconds_per_pass() > 1e-3:
            node_count = self.node_count
            self.node_count = 1
            approximate = super().solve(columns)
            self.node_count = node_count
            start = approximate.coef if approximate.status == codes.CONVERGED else None
        solution = super().solve(columns, start)
        while solution.status < codes.PERFECT_FIT:
            if not self.refine_quadrature(columns, solution.coef):
                break
            regular = solution.status == codes.CONVERGED
            solution = self.make_minimiser(len(columns)).minimise(columns, *solution[2:] * regular)
        return solution

    def prepare_for_search(self) -> Objective:
        """Return the objective with enough nodes for both the smallest and the full model."""
        if self.node_count > 1 and not self.response.unsupported_reason:
            self.solve(np.arange(self.layout.starts[0]))
            self.solve(compute_column_basis(self.root, 1e-4).independent_columns)
        return self

    def refine_quadrature(self, columns: Ints, coef: Floats) -> bool:
        """Set the node count that `coef` needs, and return whether it increased."""
        initial_count, losses = self.node_count, list[float]()
        for node_count in (count for count in _NODE_COUNTS if count >= initial_count > 1):
            previous_count = self.node_count
            self.node_count = node_count
            losses.append(
                self.make_minimiser(len(columns)).evaluate(columns, coef, codes.GRADIENT).loss
            )
            if len(losses) > 1 and abs(losses[-1] - losses[-2]) < _INTEGRATION_TOLERANCE:
                self.node_count = previous_count
                break
        return self.node_count > initial_count

    def compute_state(
        self, theta: Floats, counts: Floats | None = None
    ) -> tuple[modes.MixedContext, Floats]:
        """Return the kernel's context and the modes at `theta`."""
        minimiser = self.make_minimiser(len(theta), private=True, exact=True, counts=counts)
        minimiser.evaluate(np.arange(len(theta)), theta, codes.GRADIENT)
        return minimiser.context, minimiser.memory

    def compute_log_likelihoods(self, theta: Floats) -> Floats:
        """Return the log-likelihood of one copy of each row. Only cluster sums are meaningful."""
        frequencies = self.design.frequencies
        state, u = self.compute_state(theta, frequencies)
        effect_losses = state.by_effect[modes.EFFECT_LOSS] + u * u / 2
        losses = state.work[len(self.layout.is_constant)]
        sizes = sum(np.bincount(index, frequencies, len(u)) for index in self.structure.index)
        loss_per_row = effect_losses / np.maximum(sizes, 1e-300)
        return np.asarray(
            -losses[: len(frequencies)] / frequencies
            - loss_per_row[self.structure.index].sum(axis=0)
        )

    def compute_scores(self, theta: Floats) -> Floats:
        """Return the scores by parameter and row. Only cluster sums are meaningful."""
        state, _ = self.compute_state(theta)
        gradients = self.expand_to_parameters(state.scores)
        rows, columns = self.structure.factor_entries.T
        gradients[self.layout.columns[-1]] = self.structure.z[rows] * state.by_slot[columns]
        return np.asarray(-gradients / np.where(self.counts > 0, self.counts, np.inf))

    def compute_margins(self, theta: Floats) -> Margins:
        state, _ = self.compute_state(theta)
        etas = self.compute_etas(theta)
        return self.conditional_objective.compute_margins_at(
            [state.work[0, : len(self.counts)], *etas[1:]]
        )
