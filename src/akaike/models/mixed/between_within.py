"""Between-within degrees of freedom, from the design alone.

A stratum is the part of the fixed design that a grouping factor's effects can reproduce. An
estimate that depends on it is only as precise as the number of groups allows.
"""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

import numpy as np

from akaike.formula.groups import Groups
from akaike.models.mixed.compression import project_within_groups
from akaike.models.mixed.objective import MixedObjective
from akaike.numerics import codes
from akaike.numerics.qr import compute_r_factor
from akaike.runtime.arrays import Floats, Ints

# A unit direction of the design whose residual within groups is shorter is between groups.
_RESIDUAL_TOLERANCE = 1e-6


class Stratum(NamedTuple):
    groups: Groups
    #: Whether it belongs to the factor's random slopes, rather than to its intercept.
    is_slope: bool
    #: The number of random effects per group in the stratum.
    effect_count: int
    #: The indices of its variance parameters.
    variance_columns: Ints
    #: A basis, by parameter and direction.
    directions: Floats
    df: float


class BetweenWithin:
    def __init__(self, objective: MixedObjective, mean_columns: Ints) -> None:
        """Find the strata. `mean_columns` are the independent parameters of the mean."""
        self._objective = objective
        layout = objective.layout
        design_rows = layout.design_rows[mean_columns]
        to_parameters = np.eye(len(layout))[:, mean_columns]
        if not objective.family.has_intercept:  # An intercept lowers all the thresholds equally.
            thresholds = (layout.roles == codes.MEAN) & (layout.design_rows < 0)
            design_rows = np.append(design_rows, 0)
            to_parameters = np.c_[to_parameters, -1.0 * thresholds]
        self._counts = objective.get_part_counts("")
        matrix = objective.matrix[design_rows]
        whitener = np.linalg.pinv(compute_r_factor(matrix, self._counts, objective.workers))
        self._basis = whitener.T @ matrix * np.sqrt(self._counts)
        self._to_parameters = to_parameters @ whitener
        unnested = list(self._find_strata())
        self.strata = [self._subtract_outer_df(stratum, unnested) for stratum in unnested]
        between_df = sum(max(stratum.df, 0) * stratum.effect_count for stratum in self.strata)
        positive_dfs = [stratum.df for stratum in self.strata if stratum.df > 0]
        self.within_df = max(
            self._counts.sum() - len(design_rows) - between_df, min(positive_dfs, default=1)
        )
        #: The df of a mean, which depends on every stratum.
        self.mean_df = min(positive_dfs, default=self.within_df)
        del self._basis

    def _find_directions(self, z: Floats, groups: Groups) -> Floats:
        """Return the orthonormal directions of the design that each group's `z` can reproduce."""
        columns = np.vstack([z * np.sqrt(self._counts), self._basis])
        project_within_groups(columns, len(z), groups.codes)
        values, vectors = np.linalg.eigh(columns[len(z) :] @ columns[len(z) :].T)
        return np.asarray(vectors[:, values < _RESIDUAL_TOLERANCE**2])

    def _find_strata(self) -> Iterator[Stratum]:
        objective = self._objective
        structure, terms = objective.structure, objective.design.random
        for groups in structure.groups:
            slots = [
                slot
                for index, term in enumerate(terms)
                if {*term.groups.nodes} == {*groups.nodes}
                for slot in structure.slots[index]
            ]
            columns = objective.layout.columns[-1][np.isin(structure.factor_entries[:, 0], slots)]
            group_count = np.count_nonzero(np.bincount(groups.codes, self._counts))
            spanned = self._find_directions(structure.z[slots], groups)
            constant = self._find_directions(np.ones((1, len(self._counts))), groups)
            vectors, cosines, _ = np.linalg.svd(spanned.T @ constant, full_matrices=False)
            intercepts = spanned @ vectors[:, cosines > 1 - _RESIDUAL_TOLERANCE]
            if intercept_rank := intercepts.shape[1]:
                df = group_count - intercept_rank
                yield Stratum(groups, False, 1, columns, self._to_parameters @ intercepts, df)
            if slope_count := len(slots) - bool(intercept_rank):
                df = group_count - ceil((spanned.shape[1] - intercept_rank) / slope_count)
                yield Stratum(groups, True, slope_count, columns, self._to_parameters @ spanned, df)

    @staticmethod
    def _subtract_outer_df(stratum: Stratum, strata: list[Stratum]) -> Stratum:
        outer_dfs = [
            other.df
            for other in strata
            if other.is_slope == stratum.is_slope
            and len(other.groups) < len(stratum.groups)
            and stratum.groups.is_nested_in(other.groups)
        ]
        return stratum._replace(df=stratum.df - max([0, *outer_dfs]))

    @property
    def saturated_columns(self) -> list[int]:
        """The variance parameters of the strata in which the fixed terms leave no df."""
        return [j for stratum in self.strata if stratum.df <= 0 for j in stratum.variance_columns]

    def get_df(self, loadings: Floats, root: Floats) -> Floats:
        """Return the df of each column of `loadings`, which are on the errors of `root`."""
        df = np.full(loadings.shape[1], np.inf)
        norms = np.linalg.norm(loadings, axis=0)
        for stratum in self.strata:
            basis = np.linalg.qr(np.linalg.lstsq(root, stratum.directions)[0]).Q
            depends = np.linalg.norm(basis.T @ loadings, axis=0) > 10 * _RESIDUAL_TOLERANCE * norms
            df[depends] = np.minimum(df[depends], max(stratum.df, 0))
        return np.where(df == np.inf, self.within_df, df)
