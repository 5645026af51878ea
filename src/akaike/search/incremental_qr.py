"""Run the Gram-Schmidt kernel on a design's triangular factor and extra rows."""

from dataclasses import dataclass

import numpy as np

from akaike.core.designs import ModelLayout
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.search.kernels.gram_schmidt import (
    RESULT_COLUMN_COUNT,
    GramSchmidtState,
    fit_linear_models,
)
from akaike.search.kernels.row_sums import SQUARES, STORE
from akaike.search.space import NO_TERM

_NO_ROWS, _NO_COLUMNS, _NO_STORE = np.empty((3, 0)), np.empty((0, 0), bool), np.empty((2, 0, 0))
#: This many extra rows keep one step of the kernel within the L1 cache.
EXTRA_ROW_BLOCK_SIZE = 512


@dataclass(frozen=True, eq=False)
class IncrementalQR:
    layout: ModelLayout
    #: The triangular factor of the design, with the response as a last column.
    root: Floats

    def _run_kernel(
        self,
        models: Ints,
        extra_rows: Floats | None,
        task: int,
        row_data: Floats,
        results: Floats,
        column_mask: Bools = _NO_COLUMNS,
        stored: Floats = _NO_STORE,
    ) -> Floats:
        max_term_count = (
            int((models != NO_TERM).any(axis=0).sum()) if len(models) < 1000 else models.shape[1]
        )
        factor_rows, column_count = self.root.shape
        level_count, starts = max_term_count + 2, self.layout.starts
        row_count = factor_rows + (0 if extra_rows is None else extra_rows.shape[1])
        remainders = np.empty((level_count, column_count, row_count))
        leverage = np.empty((level_count, row_count))
        remainders[0, :, :factor_rows], leverage[0] = self.root.T, 0.0
        if extra_rows is not None:
            remainders[0, :, factor_rows:] = extra_rows
        spans = np.empty((len(starts), 2), np.intp)
        spans[:-1, 0], spans[:-1, 1], spans[-1] = starts[:-1], starts[1:], (0, starts[0])
        state = GramSchmidtState(
            factor_rows,
            spans,
            np.sqrt(np.einsum("ij,ij->j", self.root, self.root)),
            self.layout.tolerance,
            remainders,
            np.zeros((level_count, column_count), np.intp),
            np.zeros((level_count, 2), np.intp),
            np.empty((column_count, row_count)),
            np.empty(column_count, np.intp),
            leverage,
            np.ones(level_count),
        )
        fit_linear_models(
            state, np.ascontiguousarray(models), task, row_data, results, column_mask, stored
        )
        return results

    def fit(self, models: Ints, column_mask: Bools = _NO_COLUMNS) -> Floats:
        """Return one row of results per model and mark the independent columns in `column_mask`."""
        results = np.zeros((len(models), RESULT_COLUMN_COUNT))
        return self._run_kernel(models, None, SQUARES, _NO_ROWS, results, column_mask)

    def add_row_sums(
        self, models: Ints, extra_rows: Floats, task: int, row_data: Floats, results: Floats
    ) -> None:
        self._run_kernel(models, extra_rows, task, np.ascontiguousarray(row_data), results)

    def estimate_targets(self, models: Ints, targets: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the fit results and the estimates and unscaled variances of `targets`.

        `targets` are linear functions of the coefficients.
        """
        results, parts = np.zeros((len(models), RESULT_COLUMN_COUNT)), []
        for start in range(0, max(targets.shape[1], 1), EXTRA_ROW_BLOCK_SIZE):
            target_block = targets[:, start : start + EXTRA_ROW_BLOCK_SIZE]
            parts.append(np.empty((2, len(models), target_block.shape[1])))
            extra_rows = np.vstack([-target_block, np.zeros(target_block.shape[1])])
            self._run_kernel(models, extra_rows, STORE, _NO_ROWS, results, stored=parts[-1])
        values, variances = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        return results, values, variances


def sort_by_shared_prefix(models: Ints) -> tuple[Ints, Ints]:
    """Sort `models` so that consecutive models share long prefixes, and return the order too.

    Within each model, the most frequent terms come first.
    """
    if not models.size:
        return models, np.arange(len(models))
    # NO_TERM takes the index after the last term and sorts last.
    padding_index = int(models.max(initial=-1, where=models != NO_TERM)) + 1
    indices = np.minimum(models, padding_index)
    term_counts = np.bincount(indices.ravel(), minlength=padding_index + 1)
    term_counts[padding_index] = -1
    by_frequency = np.argsort(-term_counts, kind="stable").astype(np.int16)
    ranks = np.sort(np.argsort(by_frequency).astype(np.int16)[indices], axis=1)
    by_frequency[-1] = NO_TERM
    order = np.lexsort(ranks.T[::-1])
    return by_frequency[ranks[order]], order
