"""Prepare a subspace for tree search, which requires a well-conditioned inverse."""

from typing import NamedTuple

import numpy as np

from akaike.numerics.qr import compute_householder_r, find_independent_columns
from akaike.runtime.arrays import Floats, Ints
from akaike.search.incremental_qr import IncrementalQR
from akaike.search.space import ModelSpace, mask_to_terms

# The maximum sum of the variance inflation factors of the free columns. The tree's misfits lose
# about this factor in precision.
_MAX_CONDITION = 1e7


class FullModelExpansion(NamedTuple):
    """The inverse Hessian and coefficients of the full model's free columns, and its misfit."""

    inverse: Floats
    coef: Floats
    misfit: float


class Subproblem(NamedTuple):
    """A space whose forced terms have been projected out of its free ones."""

    space: ModelSpace
    #: The independent forced columns, then the free columns that add rank, ordered by term.
    forced_columns: Ints
    free_columns: Ints
    widths: Ints
    #: The triangular factor of those columns, in that order, followed by the response.
    root: Floats
    #: The inverse of the factor's free block (None if it is singular) and the precision it loses.
    inverse_root: Floats | None
    condition: float
    #: The rank deficiency of the free columns, and a term that contributes to it.
    deficiency: int
    collinear_term: int

    @property
    def rss(self) -> float:
        residual = self.root[len(self.forced_columns) + len(self.free_columns) :, -1]
        return float(residual @ residual)

    @property
    def full_model(self) -> FullModelExpansion:
        """The least-squares fit of the full model."""
        root, forced_count = self.inverse_root, len(self.forced_columns)
        assert root is not None
        coef = root @ self.root[forced_count : forced_count + len(root), -1]
        return FullModelExpansion(root @ root.T, coef, self.rss)


def _compute_column_norms(columns: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", columns, columns) ** 0.5)


def _drop_aliased_columns(
    qr: IncrementalQR, forced: Ints, spans: list[Ints]
) -> tuple[Ints, list[Ints]]:
    """Remove the columns that are aliased in every model that includes them."""
    root = qr.root
    min_norms = qr.layout.tolerance * _compute_column_norms(root)
    basis = find_independent_columns(root[:, forced], min_norms[forced])
    remainders = root - basis.q @ (basis.q.T @ root)
    is_independent = _compute_column_norms(remainders) > min_norms

    def select_independent(span: Ints) -> Ints:
        if len(span) == 1:
            return span[is_independent[span]]
        span_basis = find_independent_columns(remainders[:, span], min_norms[span])
        return span[span_basis.independent_columns]

    return forced[basis.independent_columns], [select_independent(span) for span in spans]


def build_subproblem(qr: IncrementalQR, space: ModelSpace) -> Subproblem:
    layout, terms = qr.layout, mask_to_terms(space.free)
    starts = layout.starts.tolist()
    forced = layout.get_column_indices(mask_to_terms(space.forced))
    spans = [np.arange(starts[t], starts[t + 1]) for t in terms]

    def factorise() -> tuple[Ints, Floats, bool]:
        order = np.concatenate([forced, *spans, [len(layout)]])
        is_ordered = order.tolist() == list(range(len(layout) + 1))
        root = qr.root if is_ordered else compute_householder_r(qr.root[:, order])
        pivots = np.abs(root.diagonal()[: len(order) - 1])
        min_pivots = layout.tolerance * _compute_column_norms(root[:, :-1])
        is_full_rank = len(pivots) == len(min_pivots) and bool((pivots > min_pivots).all())
        return order[len(forced) : -1], root, is_full_rank

    free, root, is_full_rank = factorise()
    if not is_full_rank:
        forced, spans = _drop_aliased_columns(qr, forced, spans)
        free, root, is_full_rank = factorise()
    widths = np.zeros(len(space), np.intp)
    widths[terms] = [len(span) for span in spans]
    block = root[len(forced) :, len(forced) : -1]
    norms = _compute_column_norms(block)
    if is_full_rank:
        inverse = np.asarray(np.linalg.inv(block[: len(free)]), dtype=np.float64)
        condition = float(np.sum((inverse * norms[:, None]) ** 2))
        if condition < _MAX_CONDITION:
            return Subproblem(space, forced, free, widths, root, inverse, condition, 0, -1)
    _, singular_values, singular_vectors = np.linalg.svd(block / norms)
    numerical_rank = min(int((singular_values**2 > 1 / _MAX_CONDITION).sum()), len(free) - 1)
    null_space_weights = np.bincount(
        np.repeat(np.arange(len(space)), widths),
        np.sum(singular_vectors[numerical_rank:] ** 2, axis=0),
    )
    deficiency, collinear_term = len(free) - numerical_rank, int(null_space_weights.argmax())
    return Subproblem(space, forced, free, widths, root, None, np.inf, deficiency, collinear_term)
