"""The objective: the negative log-likelihood of any subset of a model's parameters.

Newton's method, the covariance, TIC, leave-one-out and the search all use this interface. Its
subclasses implement independent rows, Cox risk sets and random effects.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from akaike.core.designs import PredictorDesigns
from akaike.core.nesting import LOGLIK_TOLERANCE, FittedPoint
from akaike.core.response import Response, ResponseSummary
from akaike.families.family import FamilyPredictor
from akaike.formula.groups import RandomDesign
from akaike.models.engine.jeffreys import get_log_det_gradient
from akaike.models.kernels.predictors import PredictorState, build_predictor_state
from akaike.models.regression.solution import compute_inverse_gram_root
from akaike.numerics.codes import CONVERGED, FAILED, GRADIENT, MEAN, SCALE
from akaike.numerics.minimiser import LossDerivatives, MinimisationResult, Minimiser, SolverConfig
from akaike.numerics.qr import QrBasis, compute_column_basis, compute_r_factor
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.parallel import Workers

# A column is replaced by its residual on the earlier columns if that retains less than this
# fraction of its norm.
_MIN_RESIDUAL_FRACTION = 0.01
#: With fewer rows per parameter than this, single rows can dominate a fit.
MIN_ROWS_PER_PARAMETER = 20.0
#: Above this variance, in squared parameter scales, the likelihood is flat in a parameter.
FLAT_VARIANCE = 1e7
# At this log or logit a family equals its limit to 1e-11 per row, and still has a gradient.
_MAX_START = 25.0


class Margins(NamedTuple):
    """The linear functions of the parameters that the likelihood depends on."""

    #: One column for each margin.
    vectors: Floats
    #: Whether the likelihood is flat in each margin, and if so the sign of its divergence.
    flat: Bools
    signs: Floats
    #: The row index of each margin.
    rows: Ints


def _list_covariance_keys(term: RandomDesign) -> list[tuple[object, str, str]]:
    """Return the `FittedPoint.covariances` keys of the covariance matrix of `term`, row by row."""
    names = term.design.layout.names
    return [(frozenset(term.term.group), first, second) for first in names for second in names]


class Objective(ABC):
    #: The row order of a `private` minimiser's counts, or None for the order of the sample.
    row_order: Ints | None = None
    #: For independent rows, builds a minimiser whose information is the scores' outer product.
    make_outer_product_minimiser: Callable[[int], Minimiser] | None = None

    response: ResponseSummary

    def __init__(self, response: Response, design: PredictorDesigns, workers: Workers) -> None:
        self.response, self.design, self.workers = response, design, workers
        self.layout, self.matrix = design.layout, design.matrix
        self.family, self.counts = response.family, response.sample.counts
        self.n = float(self.counts.sum())

    @abstractmethod
    def make_minimiser(self, width: int, private: bool = False) -> Minimiser:
        """Return a minimiser for one thread. If `private`, it has its own mutable `counts`."""

    @abstractmethod
    def compute_starts(self) -> tuple[Floats, float]:
        """Return initial parameters, one set per row, and the unit of the mean's predictor."""

    @abstractmethod
    def compute_margins(self, theta: Floats) -> Margins: ...

    @abstractmethod
    def compute_scores(self, theta: Floats) -> Floats:
        """Return the log-likelihood derivative of one copy of each row, by parameter and row."""

    def evaluate(self, theta: Floats, request: int) -> LossDerivatives:
        """Evaluate the loss in all parameters, at the highest available accuracy."""
        return self.make_minimiser(len(theta)).evaluate(np.arange(len(theta)), theta, request)

    def get_log_det_gradient(
        self, minimiser: Minimiser, columns: Ints, coef: Floats, root: Floats
    ) -> Floats:
        """Return the gradient of the log-determinant of the Hessian that `root` whitens."""
        return get_log_det_gradient(minimiser, columns, coef, root)

    def solve(self, columns: Ints, start: Floats | None = None) -> MinimisationResult:
        """Fit the linearly independent parameters `columns` at full accuracy."""
        return self.make_minimiser(len(columns)).minimise(columns, start)

    def fits_all_rows_exactly(self, theta: Floats) -> bool:
        """Return whether the means at `theta` equal the response in every counted row."""
        eta = self.compute_etas(theta)[0]
        response = self.response.get_rows()
        errors = np.abs(response.link.mean(eta) - response.values)[response.sample.counts > 0]
        return bool(
            response.endpoints is None and errors.max() <= 1e-9 * np.abs(response.values).max()
        )

    def get_point(self, theta: Floats) -> FittedPoint:
        etas = {
            predictor.name: eta / self._get_scale_factor(predictor)
            for predictor, eta in zip(self.family.predictors, self.compute_etas(theta), strict=True)
        }
        covariances: dict[tuple[object, str, str], float] = {}
        entries = iter(theta[self.layout.columns[-1]])
        for term in self.design.random:
            factor = np.zeros(term.conditioning_matrix.shape)
            for entry in term.free_entries:
                factor[entry] = next(entries)
            factor = term.to_raw @ factor
            covariances |= dict(
                zip(_list_covariance_keys(term), (factor @ factor.T).flat, strict=True)
            )
        return FittedPoint(etas, covariances)

    def _get_scale_factor(self, predictor: FamilyPredictor) -> float:
        """Return the ratio of a scale predictor to the log variance; 1 for other predictors."""
        return self.family.scale_power / 2 if predictor.role == SCALE else 1.0

    def _project_predictor(self, index: int, eta: Floats | float, columns: Ints) -> Floats:
        """Return the parameters, 0 outside `columns`, whose predictor `index` is nearest `eta`."""
        layout = self.layout
        offsets = self.design.offsets
        theta = np.zeros(len(self.layout))
        parameters = np.intersect1d(layout.columns[index], columns)
        counts = self.get_part_counts(self.family.predictors[index].part)
        target = np.broadcast_to(eta - offsets[index] if offsets.size else eta, counts.shape)
        design = layout.get_parameter_columns(self.matrix, parameters)
        theta[parameters] = np.linalg.lstsq(design.T[counts > 0], target[counts > 0])[0]
        return theta

    def _project_covariances(self, point: FittedPoint) -> list[float]:
        """Return the entries of each random term's triangular factor at `point`."""
        entries = []
        for term in self.design.random:
            values = [point.covariances.get(key, 0.0) for key in _list_covariance_keys(term)]
            from_raw = np.linalg.inv(term.to_raw)
            covariance = from_raw @ np.reshape(values, from_raw.shape) @ from_raw.T
            jitter = 1e-13 * (np.trace(covariance) + 1e-3 * self.unit**2)
            factor = np.linalg.cholesky(covariance + jitter * np.eye(len(covariance)))
            entries += [factor[entry] for entry in term.free_entries]
        return entries

    def solve_from_point(self, columns: Ints, point: FittedPoint) -> MinimisationResult:
        """Fit `columns` from `point` alone, so that the loss is at most that of `point`.

        A predictor that `point` lacks starts at 0 or at a bound, whichever has the lowest loss:
        there the model reduces to the smaller family. A `FAILED` solution has a valid `coef` and
        `loss`.
        """
        theta, alternatives = np.zeros(len(self.layout)), []
        theta[self.layout.columns[-1]] = self._project_covariances(point)
        for index, predictor in enumerate(self.family.predictors):
            etas: list[Floats | float] = [0.0]
            if predictor.name in point.etas:
                etas = [point.etas[predictor.name] * self._get_scale_factor(predictor)]
            else:
                bounds = filter(np.isfinite, (predictor.lower, predictor.upper))
                etas += [np.clip(bound, -_MAX_START, _MAX_START) for bound in bounds]
            alternatives.append([self._project_predictor(index, eta, columns) for eta in etas])
        minimiser = self.make_minimiser(len(columns))
        starts = [(theta + sum(choice))[columns] for choice in product(*alternatives)]
        losses = [minimiser.evaluate(columns, start, GRADIENT).loss for start in starts]
        best = np.nan_to_num(losses, nan=np.inf).argmin()
        no_inverse = np.zeros((len(columns), len(columns)))
        if point.status is not None:
            return MinimisationResult(point.status, losses[best], starts[best], no_inverse)
        config = self.solver_config
        self.solver_config = config._replace(starts=config.starts[:0])
        try:
            solution = self.solve(columns, starts[best])
        finally:
            self.solver_config = config
        if solution.status != FAILED:
            return solution
        # A probability is bounded, so the last iterate is near a supremum. A density can diverge.
        last_loss = minimiser.evaluate(columns, solution.coef, GRADIENT).loss
        if self.family.discrete and last_loss < losses[best]:
            return MinimisationResult(FAILED, last_loss, solution.coef, no_inverse)
        return MinimisationResult(FAILED, losses[best], starts[best], no_inverse)

    def prepare_for_search(self) -> Objective:
        """Return the same loss, prepared for many fits."""
        return self

    def estimate_seconds_per_pass(self) -> float:
        """Return the approximate time of one gradient evaluation of the full model."""
        cost_per_row = 20 * len(self.layout.is_constant) + len(self.layout)
        return 1e-6 + 2e-10 * len(self.counts) * cost_per_row

    @property
    def finds_global_maximum(self) -> bool:
        """Whether a fit is treated as the global maximum, so that it bounds its sub-models."""
        return self.family.is_concave and "dispersion" not in self.layout.layouts

    @cached_property
    def has_several_maxima(self) -> bool:
        """Whether fits of one model from different starts are likely to differ."""
        auxiliary_count = sum(predictor.role != MEAN for predictor in self.family.predictors)
        if self.needs_multistart(len(self.layout)):
            return not self.finds_global_maximum or auxiliary_count > 1 or bool(self.design.random)
        if self.finds_global_maximum:
            return False
        if len(self.layout.layouts) > 1 or self.solver_config.multistart_threshold == np.inf:
            return True
        extreme_models = (
            np.arange(self.layout.starts[0]),
            compute_column_basis(self.root, 1e-4).independent_columns,
        )
        return not all(map(self._converges_from_every_start, extreme_models))

    def _converges_from_every_start(self, columns: Ints) -> bool:
        """Return whether every start converges to the same interior maximum."""
        minimiser, losses = self.make_minimiser(len(columns)), []
        minimiser.tolerance = LOGLIK_TOLERANCE / 100
        for start in minimiser.solver.starts:
            minimiser.solver = minimiser.solver._replace(starts=start[None].copy())
            solution = minimiser.minimise(columns)
            losses.append(solution.loss if solution.status == CONVERGED else np.nan)
        return bool(np.ptp(losses) < LOGLIK_TOLERANCE)

    def make_predictor_state(self, width: int, matrix: Floats, offsets: Floats) -> PredictorState:
        layout = self.layout
        return build_predictor_state(
            matrix, offsets, layout.predictor_indices, layout.design_rows, layout.is_constant, width
        )

    def get_part_counts(self, part: str | None) -> Floats:
        """Return the counts of the rows that are informative about the parameters of `part`."""
        ignored = self.family.ignores_zeros(part)
        return self.counts * (self.response.get_rows().values > 0) if ignored else self.counts

    def compute_part_factor(self, part: str) -> Floats:
        return compute_r_factor(
            self.design.parts[part].matrix, self.get_part_counts(part), self.workers
        )

    def compute_mean_row(self) -> Floats:
        """Return the averages of the mean's non-intercept columns, if no intercept is estimated."""
        first_row = self.compute_part_factor("")[0]
        return np.asarray(first_row[1:] / first_row[0])

    def compute_part_root(self, part: str) -> Floats:
        """Return the R factor of the columns of `part` that have parameters."""
        root = self.compute_part_factor(part)
        if part or self.family.has_intercept:
            return root
        norms = np.linalg.norm(root, axis=0)[1:]
        varies = np.linalg.norm(root[1:, 1:], axis=0) > self.layout.tolerance * norms
        return np.where(varies, root[1:, 1:], 0.0)

    @cached_property
    def root(self) -> Floats:
        """The R factor of all the predictors' designs, which share no rows."""
        layout = self.layout
        root = np.diag(np.sqrt(self.n) * (layout.design_rows < 0))
        roots = {part: self.compute_part_root(part) for part in layout.layouts}
        for predictor, columns in zip(self.family.predictors, layout.columns, strict=False):
            if predictor.part is not None and predictor.part in roots:
                root[np.ix_(columns[: len(roots[predictor.part])], columns)] = roots[predictor.part]
        return root

    @cached_property
    def initial_values(self) -> tuple[Floats, float]:
        with np.errstate(all="ignore"):
            return self.compute_starts()

    @property
    def unit(self) -> float:
        """A change in the mean's predictor that alters the likelihood markedly."""
        return self.initial_values[1] if 0 < self.initial_values[1] < np.inf else 1.0

    @cached_property
    def solver_config(self) -> SolverConfig:
        layout, predictors = self.layout, self.family.predictors
        is_mean = (layout.predictor_indices == 0) | (layout.predictor_indices == len(predictors))
        scaled = self.root / np.where(is_mean, self.unit, 1.0)
        bounds = np.tile([[-np.inf], [np.inf]], len(layout))
        for p in np.flatnonzero(layout.is_constant):
            predictor = predictors[p]
            lower = self.response.log_scale_floor if predictor.role == SCALE else predictor.lower
            bounds[:, layout.columns[p][0]] = lower, predictor.upper
        # An auxiliary parameter can have a competing maximum at a limit; a scale alone cannot.
        may_be_multimodal = (
            any(predictor.role not in (MEAN, SCALE) for predictor in predictors)
            or not self.finds_global_maximum
        )
        may_need_multistart = may_be_multimodal or bool(self.design.random)
        multistart_threshold = MIN_ROWS_PER_PARAMETER * may_need_multistart
        return SolverConfig(
            scaled.T @ scaled,
            self.initial_values[0],
            bounds,
            layout.roles,
            self.n,
            np.inf if self.family.variance and not self.family.is_concave else multistart_threshold,
            is_convex=self.finds_global_maximum and not multistart_threshold,
        )

    def needs_multistart(self, k: float) -> bool:
        """Return whether there are so few rows that `k` parameters may have several maxima."""
        return bool(
            self.solver_config.multistart_threshold and self.n < MIN_ROWS_PER_PARAMETER * (k + 1.5)
        )

    def compute_parameter_scales(self) -> Floats:
        """Return for each parameter a change that moves its predictor by about one unit."""
        mean_squares = np.diag(self.solver_config.metric) / self.solver_config.n
        return np.asarray(np.where(mean_squares > 0, mean_squares, 1.0) ** -0.5)

    def precondition(self, basis: QrBasis) -> tuple[Self, Floats | None]:
        """Return the loss in well-conditioned columns, and the map to the original coefficients."""
        # Replace only ill-conditioned columns: detecting separation needs a factor's exact zeros.
        column_norms = np.linalg.norm(basis.r, axis=0)
        ill_conditioned = np.abs(np.diag(basis.r)) < _MIN_RESIDUAL_FRACTION * column_norms
        if not ill_conditioned.any():
            return self, None
        to_design = np.eye(len(self.layout))
        inverse_root = compute_inverse_gram_root(basis, len(to_design))
        replaced_columns = basis.independent_columns[ill_conditioned]
        to_design[:, replaced_columns] = inverse_root[:, ill_conditioned] * np.sqrt(self.n)
        return self.change_basis(to_design), to_design

    def change_basis(self, to_design: Floats) -> Self:
        other = copy(self)
        other.matrix = self.transform_matrix(to_design)
        other.root = self.root @ to_design
        return other

    def transform_matrix(self, to_design: Floats) -> Floats:
        design_rows = self.layout.design_rows
        changed = np.flatnonzero((to_design != np.eye(len(to_design))).any(0))
        matrix = self.matrix.copy() if len(changed) else self.matrix
        for j in changed:
            columns = self.layout.columns[self.layout.predictor_indices[j]]
            matrix[design_rows[j]] = to_design[columns, j] @ self.matrix[design_rows[columns]]
        return matrix

    def compute_etas(self, theta: Floats) -> list[Floats]:
        """Return each predictor by row, without random effects. `theta` may hold several rows."""
        layout, offsets, etas = self.layout, self.design.offsets, []
        for p, columns in enumerate(layout.columns[:-1]):
            if layout.is_constant[p]:
                etas.append(theta[..., columns[:1]].repeat(len(self.counts), axis=-1))
            else:
                eta = theta[..., columns] @ self.matrix[layout.get_predictor_rows(p)]
                etas.append(eta + offsets[p] if offsets.size else eta)
        return etas

    def expand_to_parameters(self, values: Floats) -> Floats:
        """Multiply `values`, by predictor and row, by the design column of each parameter."""
        layout = self.layout
        products = np.zeros((len(self.layout), values.shape[-1]))
        for p, columns in enumerate(layout.columns[:-1]):
            design = 1 if layout.is_constant[p] else self.matrix[layout.get_predictor_rows(p)]
            products[columns] = values[p] * design
        return products
