"""The non-estimable directions of a fit: unidentified, or divergent under separation."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
lazy from scipy.optimize import nnls

from akaike.numerics.qr import project_onto_directions
from akaike.runtime.arrays import Floats, Ints


@dataclass(frozen=True)
class NonEstimableSpace:
    #: One column for each direction that the rows with a finite predictor do not identify.
    directions: Floats
    #: One column per separated row: its components in `directions`, signed by its divergence.
    rays: Floats
    tolerance: float
    #: The mean row of the mean's design, if thresholds or a baseline absorb any constant. Only a
    #: row's difference from it matters.
    centre: Floats | None = None
    #: If each stratum has a baseline: one of its rows in each column, which replaces `centre`.
    stratum_centres: Floats | None = None

    @classmethod
    def empty(cls, parameter_count: int) -> Self:
        """Return the space of a fit in which every function is estimable."""
        return cls(np.empty((parameter_count, 0)), np.empty((0, 0)), 0.0)

    def mask_non_estimable(self, vectors: Floats, values: Floats) -> Floats:
        """Replace the `values` of non-estimable linear functions, the columns of `vectors`.

        A function with a component in `directions` has no finite value. It is infinite if it
        diverges with the same sign along every separating direction, which by Farkas's lemma holds
        when it lies in the cone of `rays`. Otherwise it is NaN.
        """
        if not self.directions.size:
            return values
        components = project_onto_directions(self.directions, vectors, self.tolerance)
        is_non_estimable = (components != 0).any(axis=0) & ~np.isnan(values)
        values = np.where(is_non_estimable, np.nan, values)
        if self.rays.size and is_non_estimable.any():
            distinct, inverse = np.unique(
                components[:, is_non_estimable], axis=1, return_inverse=True
            )
            limits = [self._compute_limit(component) for component in distinct.T]
            values[is_non_estimable] = np.take(limits, inverse.ravel())
        return values

    def restrict_to(self, columns: Ints) -> NonEstimableSpace:
        """Return the space for functions of only the coefficients in `columns`."""
        return replace(self, directions=self.directions[columns])

    def _compute_limit(self, component: Floats) -> float:
        return next(
            (sign * np.inf for sign in (1, -1) if is_in_cone(self.rays, sign * component)), np.nan
        )


def is_in_cone(rays: Floats, vector: Floats) -> bool:
    """Return whether `vector` is a non-negative combination of the columns of `rays`."""
    unit_vector = vector / np.linalg.norm(vector)
    return bool(rays.size and nnls(rays, unit_vector, maxiter=10_000)[1] < 1e-7)
