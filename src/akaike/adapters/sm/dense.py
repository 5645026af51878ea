"""Variance components with many effects in each row, such as the root of a kinship matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg, sparse

from akaike.adapters.numerical_likelihood import NumericalLikelihood
from akaike.runtime.arrays import Floats, Ints


class GroupRotation:
    """Uᵀ in each group, where Z = U S Vᵀ. It preserves the likelihood and makes Z a factor."""

    def __init__(self, z: Any, groups: Sequence[Ints]) -> None:
        self._parts, self.factor = [], sparse.lil_array(z.shape)
        for rows in groups:
            # U would be very large for a group with many rows, so most of it is kept as Householder
            # reflections.
            (reflections, tau), root = linalg.qr(z[rows].toarray(), mode="raw")
            u, s, _ = np.linalg.svd(root, full_matrices=False)
            self._parts.append((rows, reflections[:, : len(s)], tau, u))
            self.factor[rows[: len(s)], np.arange(len(s))] = s

    def __call__(self, columns: Floats) -> Floats:
        rotated = np.empty_like(columns, dtype=np.float64)
        for rows, reflections, tau, u in self._parts if columns.size else ():
            block = columns[rows].reshape(len(rows), -1)
            block = linalg.lapack.dormqr("L", "T", reflections, tau, block, 64 * block.shape[1])[0]
            block[: len(u)] = u.T @ block[: len(u)]
            rotated[rows] = block.reshape(-1, *columns.shape[1:])
        return rotated


def fit_variance_ratios(
    effects: Sequence[Any], start: Floats, pattern: Floats, data: Floats, groups: Sequence[Ints]
) -> tuple[Floats, bool]:
    """Return Λ, the factor of the covariance over the residual variance, and whether it converged.

    Given Λ, the rows can be whitened and the last column of `data` regressed on the others.
    """
    pairs, free, parts = np.nonzero(pattern), np.nonzero(np.tril(pattern)), []
    columns: list[Any] = [*effects, data]
    stacked = sparse.hstack(columns, "csr")
    column_ends = np.cumsum([z.shape[1] for z in effects])
    for rows in groups:
        *z, group_data = np.hsplit(np.linalg.qr(stacked[rows].toarray(), mode="r"), column_ends)
        cross_products = np.stack([z[a] @ z[b].T for a, b in zip(*pairs, strict=True)], -1)
        parts.append((cross_products, group_data))

    def build_factor(theta: Floats) -> Floats:
        matrix = np.zeros(pattern.shape)
        matrix[free] = theta
        return matrix

    def compute_loglik(theta: Floats) -> Floats:
        ratios = (build_factor(theta) @ build_factor(theta).T)[pairs]
        whitened = []
        log_det = 0.0
        for products, group_data in parts:
            covariance = products @ ratios + np.eye(len(group_data))
            root, failed = linalg.lapack.dpotrf(covariance, lower=True)
            whitened.append(linalg.lapack.dtrtrs(root, group_data, lower=True)[0])
            log_det += np.nan if failed else np.log(root.diagonal()).sum()
        residual_norm = np.asarray(np.linalg.qr(np.vstack(whitened), mode="r"))[-1, -1:]
        return np.asarray(-len(data) * np.log(np.abs(residual_norm)) - log_det)

    with np.errstate(all="ignore"):
        theta, converged = NumericalLikelihood(compute_loglik, np.ones(1)).maximise(start[free])
    return build_factor(theta), converged
