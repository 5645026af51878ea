"""Triangular factors of a weighted design, and detection of independent columns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import InputError
from akaike.runtime.interrupts import run_interruptibly
from akaike.runtime.parallel import Workers, map_on_threads, split_into_blocks

# Rounding error grows with the condition number of a Gram matrix. Up to this value, a Cholesky
# factor is accurate to 1e-11 and several times faster than Householder QR.
_MAX_GRAM_CONDITION = 1e5
_BLOCK_VALUES = 250_000
_REDUCTION_GROUP_COUNT = 16


def get_row_blocks(matrix: Floats) -> list[slice]:
    """Return blocks of rows that fit in the cache, with many more rows than columns."""
    width = max(len(matrix), 1)
    return split_into_blocks(matrix.shape[1], max(_BLOCK_VALUES // width, 4 * width))


def _estimate_block_cost(matrix: Floats) -> int:
    """Estimate the number of multiplications in a product with one block of rows."""
    return 4 * len(matrix) ** 3


def sum_over_blocks(
    function: Callable[[slice], Floats], slices: list[slice], workers: Workers
) -> Floats:
    """Sum `function` over `slices`, in an order independent of the number of threads."""
    groups = [
        slices[i::_REDUCTION_GROUP_COUNT] for i in range(min(_REDUCTION_GROUP_COUNT, len(slices)))
    ]
    return np.asarray(sum(map_on_threads(lambda group: sum(map(function, group)), groups, workers)))


def compute_squared_norms(operator: Floats, matrix: Floats, workers: Workers) -> Floats:
    """Compute the squared norm of each column of `operator @ matrix`."""

    def compute_block(rows: slice) -> Floats:
        product = operator @ matrix[:, rows]
        return np.asarray(np.einsum("ij,ij->j", product, product))

    block_norms = run_interruptibly(
        _estimate_block_cost(matrix),
        lambda: map_on_threads(compute_block, get_row_blocks(matrix), workers),
    )
    return np.concatenate([np.empty(0), *block_norms])


def compute_r_factor(
    matrix: Floats,
    weights: Floats,
    workers: Workers,
    y: Floats | None = None,
    rows: Ints | None = None,
) -> Floats:
    """Compute R with RᵀR = AᵀWA, where A is the design with `y` as its last column.

    If `rows` is given, only those rows are used, and `weights` has one entry for each.
    """
    width = len(matrix) + (y is not None)
    is_unweighted = bool((weights == 1).all())

    def get_weighted_block(row_slice: slice) -> Floats:
        values = matrix[:, row_slice] if rows is None else matrix.take(rows[row_slice], axis=1)
        if y is not None:
            values = np.vstack([values, y[row_slice if rows is None else rows[row_slice]]])
        return values if is_unweighted else values * np.sqrt(weights[row_slice])

    def compute_block_gram(row_slice: slice) -> Floats:
        values = get_weighted_block(row_slice)
        with np.errstate(all="ignore"):
            return values @ values.T

    slices, cost = get_row_blocks(matrix[:, : len(weights)]), _estimate_block_cost(matrix)
    gram = run_interruptibly(cost, lambda: sum_over_blocks(compute_block_gram, slices, workers))
    if not np.isfinite(gram).all():
        raise InputError(
            "Some values exceed 1e150 and overflow when squared. Rescale their column."
        )
    if not width:
        return np.zeros((0, 0))
    if (root := run_interruptibly(cost, lambda: _try_cholesky(gram))) is not None:
        return root

    def factor_block(row_slice: slice) -> Floats:
        return compute_householder_r(get_weighted_block(row_slice).T)

    return run_interruptibly(
        cost, lambda: merge_r_factors(map_on_threads(factor_block, slices, workers))
    )


def compute_r_factors(
    matrix: Floats, y: Floats, subsets: Sequence[tuple[Ints, Floats]], workers: Workers
) -> list[Floats]:
    """Compute the R factor of each (sorted rows, weights) subset in one pass over memory."""
    width = len(matrix) + 1

    def compute_block_grams(block: slice) -> Floats:
        grams = np.zeros((len(subsets), width, width))
        for gram, (rows, weights) in zip(grams, subsets, strict=True):
            first, last = np.searchsorted(rows, [block.start, block.stop])
            values, block_rows = np.empty((width, last - first)), rows[first:last]
            matrix.take(block_rows, axis=1, out=values[:-1], mode="clip")
            values[-1] = y[block_rows]
            if (weights[first:last] != 1).any():
                values *= np.sqrt(weights[first:last])
            np.matmul(values, values.T, out=gram)
        return grams

    roots: list[Floats | None] = [None] * len(subsets)
    slices = split_into_blocks(len(y), 4 * _BLOCK_VALUES // width)
    if len(slices) > 1 and len(subsets) * width**2 < _BLOCK_VALUES:
        grams = sum_over_blocks(compute_block_grams, slices, workers)
        roots = [_try_cholesky(gram) for gram in grams]
    return [
        compute_r_factor(matrix, weights, workers, y, rows) if root is None else root
        for root, (rows, weights) in zip(roots, subsets, strict=True)
    ]


def _estimate_qr_cost(matrix: Floats) -> int:
    return int(2 * matrix.size * min(matrix.shape))


def compute_householder_r(matrix: Floats) -> Floats:
    """Compute the R factor of `matrix` by Householder QR."""
    cost = _estimate_qr_cost(matrix)
    return np.asarray(run_interruptibly(cost, lambda: np.linalg.qr(matrix, mode="r")))


def merge_r_factors(factors: list[Floats]) -> Floats:
    """Combine the R `factors` of several sets of rows into the factor of their union."""
    return factors[0] if len(factors) == 1 else compute_householder_r(np.vstack(factors))


def _try_cholesky(gram: Floats) -> Floats | None:
    norms = np.sqrt(gram.diagonal())
    if not (norms > 0).all():
        return None
    try:
        root = np.linalg.cholesky(gram / (norms * norms[:, None])).T
    except np.linalg.LinAlgError:
        return None
    # The trace of the inverse approximates the condition number of a unit-diagonal matrix.
    inverse = np.linalg.inv(root)
    return root * norms if np.vdot(inverse, inverse) < _MAX_GRAM_CONDITION else None


def compute_inverse_root(hessian: Floats) -> Floats:
    """Compute W with W Wᵀ = `hessian`⁻¹, or NaN if `hessian` is not positive definite."""
    with np.errstate(all="ignore"):
        scale = np.sqrt(np.diag(hessian))
        try:
            root = np.linalg.inv(np.linalg.cholesky(hessian / np.outer(scale, scale))).T
        except np.linalg.LinAlgError:
            return np.full(hessian.shape, np.nan)
        return np.asarray(root / scale[:, None])


def compute_covariance_root(covariance: Floats) -> Floats:
    """Compute W with W Wᵀ = `covariance`, for one matrix or a stack.

    The correlation matrix is factored, so the accuracy does not depend on units.
    """
    deviations = np.sqrt(np.einsum("...ii->...i", covariance))[..., None]
    scales = np.where(deviations > 0, deviations, 1.0)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / scales / scales.mT)
    return np.asarray(deviations * eigenvectors * np.sqrt(np.abs(eigenvalues))[..., None, :])


class QrBasis(NamedTuple):
    """The QR factorisation of the `independent_columns` of a matrix, which span the rest."""

    independent_columns: Ints
    q: Floats
    r: Floats


def find_independent_columns(columns: Floats, min_norms: Floats) -> QrBasis:
    """Select each column whose residual on the preceding ones has a norm above `min_norms`."""
    return run_interruptibly(
        _estimate_qr_cost(columns), lambda: _find_independent_columns(columns, min_norms)
    )


def _find_independent_columns(columns: Floats, min_norms: Floats) -> QrBasis:
    q, r = np.linalg.qr(columns)
    if len(r) == columns.shape[1] and (np.abs(np.diag(r)) > min_norms).all():
        return QrBasis(np.arange(len(r)), q, r)
    orthonormal = np.empty((min(columns.shape), len(columns)))
    selected: list[int] = []
    for j, column in enumerate(columns.T):
        previous = orthonormal[: len(selected)]
        for _ in range(2):  # A second pass restores orthogonality lost to rounding.
            column = column - (previous @ column) @ previous
        if (norm := np.linalg.norm(column)) > min_norms[j] and len(selected) < len(orthonormal):
            orthonormal[len(selected)] = column / norm
            selected.append(j)
    return QrBasis(np.array(selected, dtype=np.intp), *np.linalg.qr(columns[:, selected]))


def compute_column_basis(root: Floats, tolerance: float) -> QrBasis:
    return find_independent_columns(root, tolerance * np.linalg.norm(root, axis=0))


def compute_null_space(root: Floats, basis: QrBasis) -> Floats:
    """Return one column per direction of the coefficients that leaves the fit unchanged."""
    dropped = np.delete(np.arange(root.shape[1]), basis.independent_columns)
    null = np.zeros((root.shape[1], len(dropped)))
    null[dropped, np.arange(len(dropped))] = 1.0
    if len(dropped):
        null[basis.independent_columns] = -np.linalg.solve(basis.r, basis.q.T @ root[:, dropped])
    return np.where(np.abs(null) > 1e-9 * np.abs(null).max(axis=0, initial=0), null, 0.0)


def project_onto_directions(directions: Floats, vectors: Floats, tolerance: float) -> Floats:
    """Return `directions.T @ vectors`, with entries within rounding error set to zero."""
    products = directions.T @ vectors
    magnitude = np.outer(np.abs(directions).max(axis=0), np.abs(vectors).max(axis=0))
    return np.where(np.abs(products) <= max(1e-8, tolerance) * magnitude, 0.0, products)
