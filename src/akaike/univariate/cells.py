"""Samples stored as weighted distinct values or intervals, so that ties add no cost."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from akaike.runtime.arrays import Floats, Ints, RowIndexer

# Thinning retains this many values in each tail, because light-tailed fits depend on them.
_RETAINED_TAIL_COUNT = 50


@dataclass(frozen=True)
class Cells:
    """Sorted exact values or, with `upper`, closed intervals.

    Each array has one row per sample, or a single row that is shared by all samples.
    """

    lower: Floats
    weights: Floats
    upper: Floats | None = None
    #: The left-truncation point of each cell.
    entry: Floats | None = None

    def __len__(self) -> int:
        return int(self.lower.shape[1])

    @property
    def endpoints(self) -> list[Floats]:
        return [self.lower] if self.upper is None else [self.lower, self.upper]

    def _map_arrays(self, select: Callable[[Floats], Floats], weights: Floats) -> Self:
        upper, entry = (
            None if array is None else select(array) for array in (self.upper, self.entry)
        )
        return type(self)(select(self.lower), weights, upper, entry)

    def select_samples(self, indices: RowIndexer) -> Self:
        def select(array: Floats) -> Floats:
            return array if len(array) == 1 else array[indices]

        return self._map_arrays(select, select(self.weights))

    def select_cells(self, indices: RowIndexer) -> Self:
        return self._map_arrays(lambda array: array[:, indices], self.weights[:, indices])

    def to_single_cell_samples(self) -> Self:
        """Split a single sample into one sample per cell."""
        return self._map_arrays(np.transpose, np.ones((1, 1)))

    def leave_out(self, dropped: Ints) -> Self:
        """Return, from a single sample, one sample without one copy of each `dropped` cell."""
        sample_indices = np.arange(len(dropped))
        weights = np.repeat(self.weights, len(dropped), axis=0)
        weights[sample_indices, dropped] -= 1
        # A zero-weight cell takes its neighbour's value, so that it cannot lie outside a support.
        source = np.tile(np.arange(len(self)), (len(dropped), 1))
        neighbour = np.where(dropped > 0, dropped - 1, min(1, len(self) - 1))
        has_weight = weights[sample_indices, dropped] > 0
        source[sample_indices, dropped] = np.where(has_weight, dropped, neighbour)
        return self._map_arrays(lambda array: array[0, source], weights)

    def to_frequencies(self) -> Self:
        """Convert unweighted exact samples to value frequencies, if that gives fewer cells."""
        values, value_indices = np.unique(self.lower, return_inverse=True)
        sample_count = len(self.lower)
        if len(values) >= len(self):
            return self
        flat_indices = (
            value_indices.reshape(sample_count, -1) + len(values) * np.arange(sample_count)[:, None]
        )
        flat_weights = np.bincount(flat_indices.ravel(), minlength=sample_count * len(values))
        weights = flat_weights.reshape(sample_count, -1)
        # Replace a value absent from a sample by an observed one, which is in the support.
        observed_values = np.maximum.accumulate(
            np.where(weights > 0, values, self.lower[:, :1]), axis=1
        )
        return type(self)(observed_values, weights.astype(np.float64))

    def thin(self, size: int) -> Self:
        """Return about `size` cells, each of which represents a run of adjacent cells."""
        if len(self) <= size:
            return self
        tail_indices = np.arange(_RETAINED_TAIL_COUNT)
        # Runs are shortest in the tails, where values are far apart.
        fractions = (1 - np.cos(np.linspace(0, np.pi, size - 2 * _RETAINED_TAIL_COUNT))) / 2
        inner_indices = np.round(fractions * (len(self) - 1)).astype(int)
        run_starts = np.unique(
            np.concatenate([tail_indices, inner_indices, len(self) - 1 - tail_indices])
        )
        run_ends = np.append(run_starts[1:], len(self)) - 1
        # Alternate rounding up and down so that the midpoints are unbiased.
        midpoints = (run_starts + run_ends + np.arange(len(run_starts)) % 2) // 2
        representatives = self.select_cells(midpoints)
        return replace(representatives, weights=np.add.reduceat(self.weights, run_starts, axis=1))


#: The exact values of a sample, followed by its intervals, if any.
type CellData = tuple[Cells, ...]


def get_exact_cells(data: CellData) -> Cells | None:
    """Return the cells of `data` if all are exact and untruncated, otherwise None."""
    is_exact = len(data) == 1 and data[0].upper is None and data[0].entry is None
    return data[0] if is_exact else None


def count_samples(data: CellData) -> int:
    return max(max(len(cells.lower), len(cells.weights)) for cells in data)


def count_cells(data: CellData) -> int:
    return sum(len(cells) for cells in data)


def select_samples(data: CellData, indices: RowIndexer) -> CellData:
    return tuple(cells.select_samples(indices) for cells in data)


def build_surrogate_values(
    data: CellData, support: tuple[float, float], discrete: bool
) -> tuple[Floats, Floats]:
    """Build sorted exact values within `support`, and weights, that approximate `data`."""
    if (exact := get_exact_cells(data)) is not None:
        return np.broadcast_to(exact.lower, (count_samples(data), len(exact))), exact.weights
    values, weights = [], []
    for cells in data:
        shape = (count_samples(data), len(cells))
        low = np.maximum(cells.lower, support[0])
        high = low if cells.upper is None else np.minimum(cells.upper, support[1])
        low, high = np.where(np.isfinite(low), low, high), np.where(np.isfinite(high), high, low)
        # Use two points per interval, so that a sample with one interval has non-zero spread.
        for fraction in (0.25, 0.75):
            point = low + fraction * (high - low)
            values.append(np.broadcast_to(np.round(point) if discrete else point, shape))
            weights.append(np.broadcast_to(cells.weights / 2, shape))
    x, w = np.concatenate(values, axis=1), np.concatenate(weights, axis=1)
    is_valid = np.isfinite(x) & (discrete | ((x > support[0]) & (x < support[1])))
    x, w = np.where(is_valid, x, np.where(is_valid, x, -np.inf).max()), np.where(is_valid, w, 0.0)
    order = np.argsort(x, axis=1)
    return np.take_along_axis(x, order, 1), np.take_along_axis(w, order, 1)
