"""Univariate observations that are exact, rounded, censored or truncated."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.univariate.cells import CellData, Cells
from akaike.univariate.family import UnivariateFamily


def _build_distinct_cells(lower: Floats, *key_columns: Floats | None) -> tuple[Cells, Ints]:
    """Group rows by lower endpoint, upper endpoint and entry.

    Returns the sorted cells and the cell index of each row.
    """
    _, cell_indices = np.unique(lower, return_inverse=True)
    for key_column in key_columns:
        if key_column is not None:
            _, codes = np.unique(key_column, return_inverse=True)
            _, cell_indices = np.unique(
                cell_indices * len(cell_indices) + codes, return_inverse=True
            )
    rows = np.empty(cell_indices.max() + 1, dtype=np.intp)
    rows[cell_indices] = np.arange(len(cell_indices))
    upper, entry = (None if column is None else column[None, rows] for column in key_columns)
    weights = np.bincount(cell_indices)[None].astype(np.float64)
    return Cells(lower[None, rows], weights, upper, entry), cell_indices


@dataclass(frozen=True, eq=False)
class Observations:
    values: Floats
    #: The upper endpoint of each row, equal to its value if exact. None if all rows are exact.
    upper: Floats | None = None
    #: The width to which exact values were rounded.
    rounded: float = 0.0
    #: Whether interval endpoints are also rounded, as when they represent counts.
    rounded_ends: bool = False
    #: The left-truncation point of each row. None if there is no truncation.
    entry: Floats | None = None

    @property
    def is_censored(self) -> bool:
        return self.upper is not None

    @property
    def is_complete(self) -> bool:
        """Whether the values are neither censored nor truncated."""
        return self.upper is None and self.entry is None

    @property
    def is_lifetime_data(self) -> bool:
        """Whether the values are positive, and some are right-censored or left-truncated."""
        upper = self.values if self.upper is None else self.upper
        positive = (upper > 0) & ((self.values >= 0) | np.isneginf(self.values))
        return bool(positive.all() and (self.entry is not None or np.isposinf(upper).any()))

    def take(self, rows: Ints) -> Self:
        upper, entry = (
            None if column is None else column[rows] for column in (self.upper, self.entry)
        )
        return replace(self, values=self.values[rows], upper=upper, entry=entry)

    @cached_property
    def is_integer_valued(self) -> bool:
        """Whether every value and every interval endpoint is an integer."""
        endpoints = [self.values] if self.upper is None else [self.values, self.upper]
        return all(bool((endpoint == np.floor(endpoint)).all()) for endpoint in endpoints)

    @cached_property
    def _endpoints(self) -> tuple[Floats, Floats]:
        upper = self.values if self.upper is None else self.upper
        lower = self.values
        if self.rounded:
            margin = self.rounded / 2 * ((lower == upper) | self.rounded_ends)
            lower, upper = lower - margin, upper + margin
        return (lower if self._entry is None else np.maximum(lower, self._entry)), upper

    @cached_property
    def _entry(self) -> Floats | None:
        return None if self.entry is None else self.entry - self.rounded / 2 * self.rounded_ends

    @property
    def endpoints(self) -> Floats:
        """The lower endpoint, upper endpoint and entry of each row, adjusted for rounding.

        Unbounded endpoints are infinite.
        """
        entry = -np.inf if self._entry is None else self._entry
        return np.array(np.broadcast_arrays(*self._endpoints, entry))

    def find_unsupported_rows(self, family: UnivariateFamily) -> Bools:
        """Return a mask of the rows that are impossible under every member of `family`."""
        lower, upper = self._endpoints
        if lower is upper:
            return ~family.is_in_support(lower)
        low = np.maximum(lower, family.support[0])
        high = np.minimum(upper, family.support[1])
        overlaps = np.ceil(low) <= np.floor(high) if family.discrete else low < high
        return ~np.where(lower == upper, family.is_in_support(lower), overlaps)

    @cached_property
    def cell_grouping(self) -> tuple[CellData, Ints]:
        """The distinct cells, weighted by their row counts, and the cell index of each row."""
        lower, upper = self._endpoints
        exact = lower == upper
        parts: list[Cells] = []
        cell_indices = np.empty(len(lower), dtype=np.intp)
        for rows, upper_endpoints in ((exact, None), (~exact, upper)):
            if rows.any():
                keys = [
                    None if column is None else column[rows]
                    for column in (upper_endpoints, self._entry)
                ]
                part, local_indices = _build_distinct_cells(lower[rows], *keys)
                cell_indices[rows] = local_indices + sum(map(len, parts))
                parts.append(part)
        return tuple(parts), cell_indices

    def get_weighted_cells(self, counts: Floats) -> tuple[CellData, Ints]:
        """Return the cells with non-zero weight under `counts`, and their indices."""
        parts, cell_indices = self.cell_grouping
        if (counts == 1).all():
            return parts, np.arange(sum(map(len, parts)))
        weights = np.bincount(cell_indices, counts).astype(np.float64)
        split_weights = np.split(weights, np.cumsum([len(part) for part in parts[:-1]], dtype=int))
        data = tuple(
            replace(part, weights=part_weights[None]).select_cells(np.flatnonzero(part_weights))
            for part, part_weights in zip(parts, split_weights, strict=True)
            if part_weights.any()
        )
        return data, np.flatnonzero(weights)
