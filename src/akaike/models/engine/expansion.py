"""Leave-one-out parameter shifts by Taylor expansion, for all rows and several models.

In coordinates where the Hessian is the identity, omitting row i shifts the fit by Δ with

    Δ = Σₚ scoreᵢₚ(Δ) aᵢₚ - T[Δ, Δ] / 2 + (third order),

where aᵢₚ is the row's design for predictor p, and T is the third derivative of the loss. The scores
of the omitted row are exact. The next term is bounded for each row: T is included where the first
order is too inaccurate, and rows that still exceed the tolerance are marked for a refit.

The axes are p, q and r for predictors, m for models, k for coordinates and i for rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from akaike.models.engine.rows import RowDerivatives, RowsObjective
from akaike.numerics.codegen import pad_to_simd_width
from akaike.numerics.qr import sum_over_blocks
from akaike.runtime.arrays import Bools, Floats
from akaike.runtime.parallel import Workers, map_on_threads, split_into_blocks

# Maximum error bound for a row, in its log density or relative to its mean.
_TOLERANCE = 5e-7
_BLOCK_VALUES = 250_000
# Finite-difference step for derivatives of the curvature, as a fraction of a standard error.
_DIFFERENCE_STEP = 0.05
# The finite differences are less precise than float32, so it suffices for the k³ tensor products.
_TENSOR_DTYPE = np.float32


class LeaveOneOutShifts(NamedTuple):
    #: The leave-one-out predictors and the leverage of each row.
    etas: Floats
    leverage: Floats
    needs_refit: Bools
    #: For each model, approximate leave-one-out parameters: one row for each row in `needs_refit`.
    starts: list[Floats]


class _ExpansionBlock(NamedTuple):
    rows: slice
    a: Floats
    #: The inner products and the norms of each row's vectors in `a`.
    products: Floats
    norms: Floats
    etas: Floats
    derivatives: RowDerivatives


def get_model_batch_size(objective: RowsObjective, k: int) -> int:
    predictor_count = len(objective.layout.is_constant)
    values_per_model = len(objective.counts) * predictor_count * (k + predictor_count + 10)
    return max(_BLOCK_VALUES // values_per_model, 1)


def _compute_quadratic_forms(matrices: Floats, delta: Floats) -> Floats:
    return np.asarray(np.einsum("mki,mki->mi", delta, matrices @ delta))


def _compute_norms(delta: Floats) -> Floats:
    return np.asarray(np.einsum("mki,mki->mi", delta, delta) ** 0.5)


def _contract_tensor(tensor: Floats, delta: Floats) -> Floats:
    """Return T[Δ, Δ] / 2, visiting each pair of coordinates once."""
    delta = delta.astype(_TENSOR_DTYPE)
    result, pairs, buffer = np.zeros((3, *delta.shape), _TENSOR_DTYPE)
    for j in range(delta.shape[1]):
        np.multiply(delta[:, j:], delta[:, j, None], out=pairs[:, j:])
        pairs[:, j] /= 2
        result += np.matmul(tensor[:, :, j, j:].astype(_TENSOR_DTYPE), pairs[:, j:], out=buffer)
    return np.asarray(result, np.float64)


class LeaveOneOutExpansion:
    def __init__(
        self, objective: RowsObjective, thetas: Floats, roots: Floats, workers: Workers
    ) -> None:
        """Set up the expansion. Each matrix in `roots` whitens the Hessian of one model."""
        self.objective, self.thetas, self.roots, self.workers = objective, thetas, roots, workers
        self.etas = np.array(objective.compute_etas(thetas))
        model_count, _, k = roots.shape
        self.copy_weights = objective.response.sample.loo_counts
        block_size = _BLOCK_VALUES // (model_count * len(self.etas) * (k + len(self.etas) + 10))
        self.blocks = split_into_blocks(len(self.copy_weights), pad_to_simd_width(block_size + 1))
        self._single_block = self._build_block(self.blocks[0]) if len(self.blocks) == 1 else None
        self.tensor: Floats | None = None
        self.bound_matrices = np.empty(0)

    def _build_block(self, rows: slice) -> _ExpansionBlock:
        layout = self.objective.layout
        matrix = self.objective.matrix
        model_count, _, k = self.roots.shape
        a = np.empty((len(self.etas), model_count, k, rows.stop - rows.start))
        for p, columns in enumerate(layout.columns[:-1]):
            predictor_roots = self.roots[:, columns].swapaxes(1, 2)
            a[p] = (
                predictor_roots
                if layout.is_constant[p]
                else predictor_roots @ matrix[layout.get_predictor_rows(p), rows]
            )
        products = np.einsum("pmki,qmki->pqmi", a, a)
        norms = np.sqrt(np.einsum("ppmi->pmi", products))
        derivatives = self.objective.make_row_derivatives(rows, model_count)
        return _ExpansionBlock(rows, a, products, norms, self.etas[..., rows], derivatives)

    def _make_block_task[T](self, function: Callable[[_ExpansionBlock], T]) -> Callable[[slice], T]:
        return np.errstate(all="ignore")(
            lambda rows: function(self._single_block or self._build_block(rows))
        )

    def _compute_bound_terms(self, block: _ExpansionBlock, with_tensor: bool) -> Floats:
        """Return the derivative bound matrices of `block`, followed by T if `with_tensor`.

        The quadratic forms of the matrices in Δ bound the third and the fourth derivative. T is
        symmetric, so only the rows and columns from j onwards are filled in its j-th slice.
        """
        rows, a, _, norms, etas, derivatives = block
        weights = np.zeros((2, *block.norms.shape))
        model_count, k = a.shape[1:3]
        curvature = derivatives(etas)[2]
        scaled_counts = self.objective.counts[rows] / np.where(norms > 0, norms, np.inf)
        result = np.zeros((model_count, k, (2 + k * with_tensor) * k))
        for q, step in enumerate(_DIFFERENCE_STEP * norms):
            shift = np.eye(len(etas))[q][:, None, None] * step
            low, high = (derivatives(etas + side * shift)[2] for side in (-1, 1))
            third = (high - low) / (2 * _DIFFERENCE_STEP)
            fourth = (high + low - 2 * curvature) / _DIFFERENCE_STEP**2
            weights += np.einsum("oprmi,rmi->opmi", np.abs([third, fourth]), norms)
            if with_tensor:
                a_single = a.astype(_TENSOR_DTYPE)
                contracted = np.einsum(
                    "prmi,rmki->pmki", (third * scaled_counts[q]).astype(_TENSOR_DTYPE), a_single
                )
                for j in range(k):
                    pairs = np.einsum("pmi,pmki->mki", a_single[:, :, j], contracted[:, :, j:])
                    result[:, j:, (2 + j) * k + j : (3 + j) * k] += a_single[q, :, j:] @ pairs.mT
        for order, weight in enumerate(weights * scaled_counts):
            forms = (a * weight[:, :, None]) @ a.swapaxes(2, 3)
            result[..., order * k : (order + 1) * k] = forms.sum(axis=0)
        return result

    def _solve_eta_shifts(
        self, block: _ExpansionBlock, u: Floats, correction: Floats | float
    ) -> tuple[Floats, Floats, Floats, Bools]:
        """Solve for the shifts `u` of each row's predictors.

        Return `u`, the scores at `u`, the leverage at the initial `u`, and whether `u` is reliable.
        """
        copy_weights, leverages = self.copy_weights[block.rows], []
        for _ in range(14):
            scores, curvature = (
                derivative * copy_weights for derivative in block.derivatives(block.etas + u)[1:]
            )
            leverages.append(leverage := np.einsum("pqmi,qpmi->pmi", block.products, curvature))
            residual = np.einsum("pqmi,qmi->pmi", block.products, scores) - correction - u
            change = residual / (1 - leverage)
            u += change
            converged = (np.abs(change) <= 1e-8 * block.norms).all(axis=0)
            low_leverage = np.abs(leverage).sum(axis=0) < 0.3
            if (converged | ~low_leverage).all():
                break
        return u, scores, leverages[0].sum(axis=0), converged & low_leverage

    def _compute_block_shifts(self, block: _ExpansionBlock) -> LeaveOneOutShifts:
        a = block.a
        third, fourth = np.split(self.bound_matrices, 2, axis=2)
        u, scores, leverage, reliable = self._solve_eta_shifts(
            block, np.zeros(block.etas.shape), 0.0
        )
        delta = np.einsum("pmki,pmi->mki", a, scores)
        scales = np.r_[1 / self.objective.unit, np.ones(len(u) - 1)][:, None, None]
        sensitivity = np.sum(block.norms * np.maximum(np.abs(scores), scales), axis=0)
        error = _compute_quadratic_forms(third, delta) / 2
        if self.tensor is not None:
            first_order = np.where(reliable[:, None], delta, 0.0)
            delta_norm = _compute_norms(delta)
            second_order = _contract_tensor(self.tensor, first_order)
            correction = np.einsum("pmki,mki->pmi", a, second_order)
            u, scores, _, reliable = self._solve_eta_shifts(
                block, np.where(reliable, u, 0.0) - correction, correction
            )
            delta = np.einsum("pmki,pmi->mki", a, scores) - second_order
            # T was applied to the first-order shift, so the error of that shift propagates.
            propagated_error = (
                2 * _compute_norms(second_order) * _compute_norms(delta - first_order)
            )
            fourth_order_error = delta_norm * _compute_quadratic_forms(fourth, delta) / 6
            error = fourth_order_error + propagated_error / (delta_norm + 1e-300)
        counted = self.objective.counts[block.rows] > 0
        needs_refit = ~(reliable & (error * sensitivity < _TOLERANCE)) & counted
        starts = [
            theta + (root @ np.where(model_reliable[rows], model_delta[:, rows], 0.0)).T
            for theta, root, model_delta, model_reliable, rows in zip(
                self.thetas, self.roots, delta, reliable, needs_refit, strict=True
            )
        ]
        return LeaveOneOutShifts(block.etas + u, leverage, needs_refit, starts)

    def compute_shifts(self) -> LeaveOneOutShifts:
        # The tensor costs k³ operations per row, and a refit costs a few gradients. With few rows
        # per parameter, nearly every row would need a refit without the tensor.
        model_count, _, k = self.roots.shape
        n = len(self.copy_weights)
        shifts = None if 0 < n < 100 * k**2 and k < 40 else self._compute_all_shifts(False)
        refit_count = n if shifts is None else shifts.needs_refit.sum() / model_count
        use_tensor = k > 0 and 3 * refit_count * (k + 20) > k**3 / 3 + 20 * k
        return self._compute_all_shifts(use_tensor) if use_tensor or shifts is None else shifts

    def _compute_all_shifts(self, with_tensor: bool) -> LeaveOneOutShifts:
        bound_task = self._make_block_task(
            lambda block: self._compute_bound_terms(block, with_tensor)
        )
        model_count, _, k = self.roots.shape
        self.bound_matrices, tensor = np.split(
            sum_over_blocks(bound_task, self.blocks, self.workers), [2 * k], axis=2
        )
        if with_tensor:
            low, middle, high = np.sort(np.indices((k, k, k)), axis=0)
            self.tensor = tensor.reshape(model_count, k, k, k)[:, middle, low, high]
        shift_task = self._make_block_task(self._compute_block_shifts)
        *by_row, starts = zip(*map_on_threads(shift_task, self.blocks, self.workers), strict=True)
        etas, leverage, needs_refit = (np.concatenate(parts, axis=-1) for parts in by_row)
        stacked_starts = [np.vstack(model_starts) for model_starts in zip(*starts, strict=True)]
        return LeaveOneOutShifts(etas, leverage, needs_refit, stacked_starts)
