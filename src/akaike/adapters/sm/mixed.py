"""Translate the random effects and variance components of a `MixedLM` into random terms."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import block_diag

from akaike.adapters.sm.dense import GroupRotation, fit_variance_ratios
from akaike.adapters.sm.source import read_continuous_outcome
from akaike.adapters.sm.translation import NO_VARIANCE_MESSAGE, Translation
from akaike.data.table import FrameTable, Table
from akaike.families.catalogue import build_family
from akaike.formula.design import Design
from akaike.formula.evaluate import Evaluator
from akaike.formula.formula import Formula, RandomTerm
from akaike.formula.groups import Groups, RandomDesign
from akaike.formula.syntax import Node
from akaike.numerics.qr import QrBasis, compute_column_basis
from akaike.runtime.arrays import ALL, Floats, Ints
from akaike.runtime.errors import InputError
from akaike.runtime.parallel import SERIAL
lazy from akaike.models.mixed.structure import MAX_CROSSED_EFFECTS

# A standard deviation of 0 is a stationary point, so initial variances have this relative floor.
_MIN_RELATIVE_VARIANCE = 1e-6
_ALIASING_TOLERANCE = 1e-10
#: Up to this many columns, one subterm per column is faster than a rotation.
_MAX_UNROTATED_COLUMNS = 4
#: A standard deviation below this fraction of the residual one is treated as 0.
_ZERO_SD_RATIO = 1e-4
_NOT_CONVERGED_FLAGS = {
    "not_converged": "no maximum was found, as when some rows can be fitted exactly"
}


@dataclass(frozen=True, eq=False)
class _AdaptedRandomDesign(RandomDesign):
    #: The design of the first fitted row, which a design without rows retains.
    first_row: Design

    def transform_table(self, table: Table) -> Self:
        """Return the design of `table`, whose rows are in new groups and copy the first row."""
        design = self.first_row.take(np.zeros(len(table), np.intp))
        return replace(self, groups=self.groups.transform_table(table), design=design)


def _make_groups(name: str, codes: Ints) -> Groups:
    levels, codes = np.unique(codes, return_inverse=True)
    return Groups((Node("name", name),), [(level,) for level in levels], codes)


def _build_subterms(subterms: list[tuple[Groups, Floats]], root: Floats) -> list[RandomDesign]:
    """Build one term from `subterms` with a shared covariance. `root` is its columns' R factor."""
    nodes = [Node("name", f"z{j}", text=f"z{j}") for j in range(len(root))]
    formula = Formula(nodes[0], tuple((node,) for node in nodes), False, ())
    term = RandomTerm(formula, (), correlated=True)
    designs = list[RandomDesign]()
    for groups, z in subterms:
        table = FrameTable(pd.DataFrame(z, columns=formula.predictors))
        design = Design.from_formula(formula, Evaluator(table, ALL, np.ones(len(z)), {}), SERIAL)
        mixing = np.linalg.inv(root @ design.layout.to_raw).T.astype(float)
        first_row = design.take(np.zeros(1, np.intp))
        designs.append(_AdaptedRandomDesign(term, groups, design, mixing, first_row))
    return designs


def _find_free_parameters(result: Any) -> tuple[list[Ints], Ints]:
    """Return the estimated blocks of correlated effects and the estimated variance components."""
    if (pattern := result.freepat) is None:
        return [np.arange(result.k_re)] * bool(result.k_re), np.arange(result.k_vc)
    entries, components = np.asarray(pattern.cov_re) != 0, np.asarray(pattern.vcomp) != 0
    fixed_values = np.r_[np.asarray(result.cov_re_unscaled)[~entries], result.vcomp[~components]]
    in_blocks = np.array_equal(entries @ entries.T, entries)
    if not (in_blocks and np.all(pattern.fe_params) and np.allclose(fixed_values, 0)):
        raise InputError(
            "A mixed model's free= can only make blocks of random effects independent of each "
            "other. Leave its other parameters free."
        )
    blocks = [np.flatnonzero(row) for row in np.unique(entries, axis=0) if row.any()]
    return blocks, np.flatnonzero(components)


def _stack_group_matrices(matrices: list[Any], order: Ints) -> Any:
    """Stack a component's per-group `matrices`, in the row order of the model."""
    parts: list[Any] = [
        sparse.csr_array(matrix, dtype=np.float64, copy=True) for matrix in matrices
    ]
    width = max(1, *(part.shape[1] for part in parts))
    for part in parts:
        part.resize((part.shape[0], width))
    return sparse.vstack(parts, format="csr")[order]


def _compute_rms_norm(z: Any) -> float:
    return float(np.linalg.norm(z.data) / np.sqrt(z.shape[0]) or 1.0)


def _convert_to_factor(z: Any, outer: Groups, name: str) -> tuple[Groups, Floats] | None:
    """Merge columns that share no row into one, grouped by (group, column); else return None."""
    if (z != 0).sum(axis=1).max() > 1:
        return None
    columns = (z != 0) @ np.arange(z.shape[1])
    groups = _make_groups(name, outer.codes * z.shape[1] + columns)
    return outer if len(groups) == len(outer) else groups, z.sum(axis=1)[:, None]


def _get_max_subterm_count(n: int) -> float:
    """Return the maximum subterms per row. Time and memory grow as `n` times their square."""
    return min(25, 1e4 / np.sqrt(n))


def _build_components(
    matrices: list[Any], outer: Groups, k_re: int
) -> list[list[RandomDesign]] | None:
    """Return each component's subterms: one for a factor, else one per column; None if too many."""
    n, factors = len(outer.codes), list[tuple[Groups, Floats] | None]()
    crossed_count = len(outer) * (k_re + sum(z.shape[1] for z in matrices[1:]))
    for i, z in enumerate(matrices):
        factor = _convert_to_factor(z, outer, f"component {i}")
        earlier_groups = [other[0] for other in factors if other]
        is_nested = factor and all(
            factor[0].is_nested_in(other) or other.is_nested_in(factor[0])
            for other in earlier_groups
        )
        # Crossing costs the cube of the total effect count, whereas one subterm per column does
        # not.
        is_crossing_cheap = (
            crossed_count <= MAX_CROSSED_EFFECTS and crossed_count**3 <= 100 * n * z.shape[1] ** 2
        )
        factors.append(factor if is_nested or is_crossing_cheap else None)
    subterm_count = sum(
        z.shape[1] for z, factor in zip(matrices, factors, strict=True) if not factor
    )
    if subterm_count > _get_max_subterm_count(n):
        return None
    return [
        _build_subterms(
            [factor] if factor else [(outer, column[:, None]) for column in z.toarray().T],
            np.array([[_compute_rms_norm(z)]]),
        )
        for z, factor in zip(matrices, factors, strict=True)
    ]


def _compute_initial_factor(covariance: Floats, transform: Any, scale: float) -> Floats:
    values, vectors = np.linalg.eigh(np.nan_to_num(transform @ covariance @ transform.T))
    values = np.maximum(values, _MIN_RELATIVE_VARIANCE * max(scale, values[-1]))
    return np.linalg.cholesky(vectors * values @ vectors.T).astype(float)


def _compute_basis(z: Floats) -> QrBasis:
    r_factor = np.asarray(np.linalg.qr(z / np.sqrt(len(z)), mode="r"))
    return compute_column_basis(r_factor, _ALIASING_TOLERANCE)


class _MixedLmReader:
    def __init__(self, result: Any) -> None:
        model = result.model
        blocks, components = _find_free_parameters(result)
        self.group_rows = rows = [
            np.asarray(model.row_indices[label]) for label in model.group_labels
        ]
        order, self.model = np.argsort(np.concatenate(rows)), model
        codes = np.repeat(np.arange(len(rows)), list(map(len, rows)))[order]
        self.outer_groups = _make_groups("groups", codes)
        self.scale = result.scale if 0 < result.scale < np.inf else 1.0
        #: The columns and covariance of each block and component. The widest component is first.
        self.blocks: list[tuple[Floats, Floats]] = []
        for block in blocks:
            basis = _compute_basis(model.exog_re[:, block].astype(float))
            if len(independent := block[basis.independent_columns]):
                covariance = np.asarray(result.cov_re)[np.ix_(independent, independent)]
                self.blocks.append((model.exog_re[:, independent].astype(float), covariance))
        self.components = sorted(
            (
                (_stack_group_matrices(model.exog_vc.mats[c], order), np.array([[result.vcomp[c]]]))
                for c in components
            ),
            key=lambda pair: -pair[0].shape[1],
        )

    def build_terms(self) -> tuple[dict[RandomDesign, Floats], GroupRotation | None] | None:
        """Return the terms with their covariances, and the rotation; None if too many subterms."""
        matrices, rotation = [z for z, _ in self.components], None
        widths = [z.shape[1] for z in matrices]
        max_subterms = _get_max_subterm_count(len(self.outer_groups.codes))
        if (
            widths
            and widths[0] > min(_MAX_UNROTATED_COLUMNS, max_subterms)
            and not _convert_to_factor(matrices[0], self.outer_groups, "")
        ):
            if sum(widths[1:]) > max_subterms:
                return None
            rotation = GroupRotation(matrices[0], self.group_rows)
            rotated: list[Any] = [rotation.factor, *(rotation(z.toarray()) for z in matrices[1:])]
            matrices = [sparse.csr_array(z) for z in rotated]
        effect_count = sum(len(block_covariance) for _, block_covariance in self.blocks)
        subterms = _build_components(matrices, self.outer_groups, effect_count)
        if subterms is None:
            return None
        terms: dict[RandomDesign, Floats] = {}
        for z, covariance in self.blocks:
            rotated_z = rotation(z) if rotation else z
            (term,) = _build_subterms([(self.outer_groups, rotated_z)], _compute_basis(z).r)
            terms[term] = covariance
        for component_subterms, (_, variance) in zip(subterms, self.components, strict=True):
            terms |= dict.fromkeys(component_subterms, variance)
        return terms, rotation

    def pool_components(self) -> tuple[int, dict[str, str]]:
        """Merge all effects into one component at their maximum-likelihood variance ratios.

        Return the number of ratios and the flags of their fit.
        """
        effects, roots = list[Any](), list[Floats]()
        for z, covariance in self.blocks:
            basis_root = _compute_basis(z).r
            effects += [
                sparse.csr_array(column[:, None]) for column in np.linalg.solve(basis_root.T, z.T)
            ]
            roots.append(_compute_initial_factor(covariance / self.scale, basis_root, 1.0))
        for z, variance in self.components:
            rms_norm = _compute_rms_norm(z)
            effects.append(z / rms_norm)
            roots.append(
                _compute_initial_factor(variance / self.scale, np.array([[rms_norm]]), 1.0)
            )
        x, y = np.asarray(self.model.exog, dtype=np.float64), self.model.endog
        x = np.linalg.qr(x[:, _compute_basis(x).independent_columns]).Q
        start, pattern = block_diag(*roots), block_diag(*map(np.ones_like, roots))
        data = np.c_[x, y - x @ (y @ x)]
        root, converged = fit_variance_ratios(effects, start, pattern, data, self.group_rows)
        # Ratios are huge if the residual variance is 0.
        max_ratio = max(1.0, np.abs(root).max())
        combined: list[Any] = [
            sum(effects[a] * (root[a, b] / max_ratio) for a in np.flatnonzero(in_block))
            for b, in_block in enumerate(pattern)
        ]
        # The initial values preserve the total variance from statsmodels, whatever the ratios.
        variance = (
            self.scale * (1 + np.sum(start**2)) / (max_ratio**-2 + np.sum((root / max_ratio) ** 2))
        )
        self.blocks = []
        self.scale = variance / min(max_ratio, 1 / _ZERO_SD_RATIO**2) ** 2
        self.components = [(sparse.hstack(combined, "csr"), np.array([[variance]]))]
        has_zero_variance = np.abs(root.diagonal()).min() < _ZERO_SD_RATIO
        flags = {"boundary": NO_VARIANCE_MESSAGE} if has_zero_variance else {}
        return int(np.tril(pattern).sum()) - 1, flags if converged else _NOT_CONVERGED_FLAGS


def read_mixed(result: Any) -> Translation:
    if result.cov_pen is not None or result.model.fe_pen is not None:
        raise InputError("A penalised MixedLM has no AIC. Fit it without a penalty.")
    reader, ratio_count, flags = _MixedLmReader(result), 0, dict[str, str]()
    # A single component never has too many subterms, so this pools at most once.
    while (terms_and_rotation := reader.build_terms()) is None:
        ratio_count, flags = reader.pool_components()
    terms, rotation = terms_and_rotation
    roots = (
        _compute_initial_factor(covariance, np.linalg.inv(term.to_raw), reader.scale)
        for term, covariance in terms.items()
    )
    cholesky_entries = [value for root in roots for value in root[np.tril_indices(len(root))]]
    note = (
        "Mixed models fitted by REML were refitted by maximum likelihood, as restricted "
        "likelihoods of different fixed effects cannot be compared."
    )
    return Translation(
        build_family("gaussian"),
        read_continuous_outcome(result.model),
        (result.fe_params, np.log(reader.scale), cholesky_entries),
        notes=(note,) * result.reml,
        random=tuple(terms),
        rotation=rotation,
        ratio_count=ratio_count,
        flags=flags,
    )
