"""The objective on a Dask frame, whose loss is the sum of the partitions' losses."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from typing import NamedTuple, Self, cast

import numpy as np

from akaike.core.designs import ModelDesign, PredictorDesigns
from akaike.core.response import Response
from akaike.core.sample import ROWS_REQUIRED_MESSAGE
from akaike.models.engine.objective import Margins, Objective
from akaike.models.engine.rows import RowsObjective
from akaike.numerics.codes import CONVERGED, HESSIAN, MEAN
from akaike.numerics.minimiser import (
    LossDerivatives,
    MinimisationResult,
    Minimiser,
    PythonMinimiser,
    sum_loss_derivatives,
)
from akaike.numerics.qr import (
    compute_column_basis,
    compute_householder_r,
    compute_r_factor,
    merge_r_factors,
)
from akaike.partitioned.factorisation import PartitionedFactorisation
from akaike.partitioned.partitions import PartitionFrame
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import UnavailableError
from akaike.runtime.parallel import SERIAL

#: The maximum number of perfectly predicted rows that are loaded into memory to find the limiting
#: fit.
MAX_SEPARATED_ROWS = 50_000
#: Parameter indices, their values and a request code.
EvaluationRequest = tuple[Ints, Floats, int]


class _EvaluationPending(Exception):
    """Newton's method requested a point whose loss requires another pass."""


class _MarginSummary(NamedTuple):
    #: The R factor of the margins that are not flat.
    root: Floats
    #: For each partition, the flat margins, their signs, their rows and those rows' counts.
    flat_margins: list[tuple[Floats, Floats, Ints, Floats]] | None

    @classmethod
    def merge(cls, parts: list[_MarginSummary]) -> _MarginSummary:
        flat_margins = [entry for part in parts for entry in part.flat_margins or []]
        is_within_limit = sum(len(counts) for *_, counts in flat_margins) <= MAX_SEPARATED_ROWS
        is_complete = is_within_limit and all(part.flat_margins is not None for part in parts)
        root = merge_r_factors([part.root for part in parts])
        return cls(root, flat_margins if is_complete else None)


def _build_objective(response: Response, design: ModelDesign) -> RowsObjective:
    assert isinstance(design, PredictorDesigns)
    return RowsObjective(response, design, SERIAL)


class PartitionedObjective(Objective):
    def __init__(self, factorisation: PartitionedFactorisation) -> None:
        self.factorisation = factorisation
        self.response = factorisation.response
        self.workers = SERIAL
        design = cast(PredictorDesigns, factorisation.builder.design)
        self.design, self.layout = design, design.layout
        self.family, self.n = self.response.family, self.response.totals.observed.weight
        self._basis = np.eye(len(self.layout))

    def compute_scores(self, theta: Floats) -> Floats:
        raise UnavailableError(ROWS_REQUIRED_MESSAGE)

    def fits_all_rows_exactly(self, theta: Floats) -> bool:
        return self.factorisation.partitions.map_reduce(
            lambda part: self.with_partition(part).fits_all_rows_exactly(theta), all
        )

    def compute_part_factor(self, part: str) -> Floats:
        if self.family.ignores_zeros(part):

            def compute_root(partition: PartitionFrame) -> Floats:
                objective = _build_objective(*self.factorisation.build_partition(partition))
                return objective.compute_part_factor(part)

            return self.factorisation.partitions.map_reduce(compute_root, merge_r_factors)
        stop = self.layout.part_slices[part].stop
        start = stop - len(self.layout.layouts[part])
        return compute_householder_r(self.factorisation.root[:, start:stop])

    def change_basis(self, to_design: Floats) -> Self:
        clone = copy(self)
        clone.root, clone._basis = self.root @ to_design, to_design
        return clone

    def with_partition(self, part: PartitionFrame) -> RowsObjective:
        """Return the objective of the partition `part`, in the same parametrisation."""
        objective = _build_objective(*self.factorisation.build_partition(part))
        objective.matrix = objective.transform_matrix(self._basis)
        objective.root, objective.solver_config = self.root, self.solver_config
        return objective

    def _build_subsample_objective(self) -> RowsObjective:
        """Build the objective of the in-memory subsample that provides initial values."""
        part = self.factorisation.partitions.subsample
        objective = _build_objective(*self.factorisation.builder.build_partition(part))
        return objective.change_basis(self._basis)

    def compute_starts(self) -> tuple[Floats, float]:
        return self._build_subsample_objective().compute_starts()

    def evaluate_requests(self, requests: Sequence[EvaluationRequest]) -> list[LossDerivatives]:
        """Evaluate all `requests` in one pass."""
        _ = self.solver_config  # Compute it once here instead of in each worker.

        def summarise(part: PartitionFrame) -> list[LossDerivatives]:
            minimiser = self.with_partition(part).make_minimiser(len(self.layout))
            return [minimiser.evaluate(*request) for request in requests]

        def merge_derivatives(parts: list[list[LossDerivatives]]) -> list[LossDerivatives]:
            return [sum_loss_derivatives(list(terms)) for terms in zip(*parts, strict=True)]

        if not requests:
            return []
        return self.factorisation.partitions.map_reduce(summarise, merge_derivatives)

    def make_minimiser(self, width: int, private: bool = False) -> Minimiser:
        return PythonMinimiser(
            self.solver_config, lambda *request: self.evaluate_requests([request])[0], width
        )

    def get_log_det_gradient(
        self, minimiser: Minimiser, columns: Ints, coef: Floats, root: Floats
    ) -> Floats:
        """Compute the gradient in one pass. Given `root`, it is a sum over the rows."""

        def summarise(part: PartitionFrame) -> Floats:
            objective = self.with_partition(part)
            return objective.get_log_det_gradient(
                objective.make_minimiser(len(columns)), columns, coef, root
            )

        return self.factorisation.partitions.map_reduce(
            summarise, lambda parts: np.sum(parts, axis=0)
        )

    def solve(self, columns: Ints, start: Floats | None = None) -> MinimisationResult:
        return self.solve_batch([columns])[0]

    def solve_batch(self, models: Sequence[Ints]) -> list[MinimisationResult]:
        """Fit the parameter subsets `models`, sharing each pass between them.

        Each fit is rerun from its cached evaluations, until it terminates or requests a new point.
        """
        subsample_objective = self._build_subsample_objective()
        starts = [_estimate_initial_values(subsample_objective, columns) for columns in models]
        evaluated: list[dict[bytes, LossDerivatives]] = [{} for _ in models]
        pending, solutions = dict[int, EvaluationRequest](), dict[int, MinimisationResult]()

        def get_derivatives(
            model: int, columns: Ints, coef: Floats, request: int
        ) -> LossDerivatives:
            if coef.tobytes() not in evaluated[model]:
                pending[model] = columns, coef, HESSIAN
                raise _EvaluationPending
            derivatives = evaluated[model][coef.tobytes()]
            if request == HESSIAN:
                return derivatives
            return derivatives._replace(hessian=derivatives.hessian[:0])

        # The cost of a Hessian is negligible relative to that of a pass.
        config = self.solver_config._replace(hessian_cost=0.0)
        while unsolved := [m for m in range(len(models)) if m not in solutions]:
            for m in unsolved:
                with suppress(_EvaluationPending):
                    minimiser = PythonMinimiser(config, partial(get_derivatives, m), len(models[m]))
                    solutions[m] = minimiser.minimise(models[m], starts[m])
            results = self.evaluate_requests([*pending.values()])
            for m, derivatives in zip(pending, results, strict=True):
                evaluated[m][pending[m][1].tobytes()] = derivatives
            pending.clear()
        return [solutions[m] for m in range(len(models))]

    def compute_margins(self, theta: Floats) -> Margins:
        """Return the non-flat margins as their R factor, followed by the flat margins.

        Row-dependent flat margins are omitted if they span over `MAX_SEPARATED_ROWS` rows. This
        sets `counts` to the counts of the returned rows, and `has_all_margins` to whether none were
        omitted.
        """
        is_row_dependent = (self.layout.design_rows >= 0) | (self.layout.roles == MEAN)

        def summarise(part: PartitionFrame) -> _MarginSummary:
            vectors, flat, signs, rows = self.with_partition(part).compute_margins(theta)
            selected = flat & vectors[is_row_dependent].any(axis=0)
            rows, indices = np.unique(rows[selected], return_inverse=True)
            root = compute_r_factor(vectors, np.where(flat, 0.0, 1.0), SERIAL)
            flat_margin = vectors[:, selected], signs[selected], indices, part.counts[rows]
            return _MarginSummary.merge([_MarginSummary(root, [flat_margin])])

        partitions = self.factorisation.partitions
        root, flat_margins = partitions.map_reduce(summarise, _MarginSummary.merge)
        # The limit of a single parameter is the same in every row, so the prototype rows suffice.
        prototype_objective = self.with_partition(partitions.prototype_frame)
        vectors, flat, signs, _ = prototype_objective.compute_margins(theta)
        single_parameter = (vectors * signs)[:, flat & ~vectors[is_row_dependent].any(axis=0)]
        collected, self.has_all_margins = flat_margins or [], flat_margins is not None
        self.counts = np.concatenate([np.zeros(1), *(counts for *_, counts in collected)])
        offsets = np.cumsum([1, *(len(counts) for *_, counts in collected)])
        vectors = np.hstack([root.T, single_parameter, *(selected for selected, *_ in collected)])
        leading_count = len(root) + single_parameter.shape[1]
        rows = [np.zeros(leading_count, np.intp)]
        rows += [
            offset + indices for offset, (_, _, indices, _) in zip(offsets, collected, strict=False)
        ]
        margin_count = vectors.shape[1]
        signs = np.concatenate([np.ones(leading_count), *(p[1] for p in collected)])
        return Margins(vectors, np.arange(margin_count) >= len(root), signs, np.concatenate(rows))


def _estimate_initial_values(subsample_objective: RowsObjective, columns: Ints) -> Floats | None:
    basis = compute_column_basis(subsample_objective.root[:, columns], 1e-4)
    if len(basis.independent_columns) < len(columns):
        return None
    solution = subsample_objective.solve(columns)
    return solution.coef if solution.status == CONVERGED else None
