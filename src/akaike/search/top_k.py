"""Batches of scored models and a top-k accumulator."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from akaike.core.flags import FLAGS
from akaike.runtime.arrays import Bools, Floats, Ints, RowIndexer
from akaike.search.space import NO_TERM, UNDEFINED


def encode_flags(flags: Iterable[str]) -> int:
    return sum(1 << FLAGS.index(flag) for flag in flags)


def format_flags(mask: int) -> str:
    return ", ".join(flag for i, flag in enumerate(FLAGS) if mask >> i & 1)


_NOT_CONVERGED = encode_flags(["not_converged"])


class ScoredModels(NamedTuple):
    models: Ints
    #: NaN where the criterion is undefined.
    value: Floats
    loglik: Floats
    k: Floats
    flags: Ints

    @classmethod
    def allocate(cls, models: Ints) -> Self:
        value, loglik, k = np.full((3, len(models)), np.nan)
        return cls(models, value, loglik, k, np.zeros(len(models), np.int16))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def failed(self) -> Bools:
        """The mask of fits that did not converge, as opposed to having an undefined score."""
        return np.asarray(self.flags & _NOT_CONVERGED != 0)

    def take(self, rows: Ints | Bools | slice | list[int]) -> Self:
        models, value, loglik, k, flags = self
        return type(self)(models[rows], value[rows], loglik[rows], k[rows], flags[rows])

    def drop_duplicates(self) -> Self:
        return self.take(np.unique(np.sort(self.models), axis=0, return_index=True)[1])

    def put(self, rows: RowIndexer | Bools, other: Self) -> None:
        for destination, source in zip(self[1:], other[1:], strict=True):
            destination[rows] = source


class SearchOutcome(NamedTuple):
    #: Sorted from best to worst.
    scored: ScoredModels
    exact: bool
    interrupted: bool
    #: The failed fits, whether or not they are in the table.
    failed: ScoredModels
    #: If the search is not exact, a lower bound on the scores of the unvisited models.
    lower_bound: float = -np.inf

    def raise_if_interrupted(self) -> Self:
        """Return this outcome, or raise KeyboardInterrupt if the search was interrupted."""
        if self.interrupted:
            raise KeyboardInterrupt
        return self


def compute_rank_order(
    value: Floats, k: Floats, tie_breaks: Ints, is_loss: bool
) -> tuple[Ints, Floats]:
    """Return the rank order of the models and their values in that order.

    Values that differ only by rounding are made equal and ordered by increasing `k`. Remaining ties
    are broken by the rows of `tie_breaks`.
    """
    order = np.argsort(value, kind="stable")
    sorted_values = value[order]
    earlier, later = sorted_values[:-1], sorted_values[1:]
    tied = (later - earlier <= 1e-12 * np.abs(later) + 1e-9 * (not is_loss)) | np.isnan(earlier)
    if tied.any():
        tie_starts = np.maximum.accumulate(np.where(np.r_[False, tied], 0, np.arange(len(value))))
        tied_indices = np.flatnonzero(np.r_[False, tied] | np.r_[tied, False])
        rows = order[tied_indices]
        sorted_terms = np.sort(tie_breaks[rows], axis=1)
        keys = (
            *sorted_terms.T[::-1],
            (sorted_terms != NO_TERM).sum(axis=1),
            k[rows],
            tie_starts[tied_indices],
        )
        order[tied_indices], sorted_values = rows[np.lexsort(keys)], sorted_values[tie_starts]
    return order, sorted_values


class TopK:
    """The best `top` models so far, and those within rounding error of the cutoff."""

    def __init__(self, top: int, within: float, is_loss: bool, width: int) -> None:
        self.top, self.within, self.is_loss = top, within, is_loss
        #: No model with a higher score can enter the table.
        self.cutoff = np.inf
        self.best = np.inf
        self._parts = [ScoredModels.allocate(np.empty((0, width), np.int16))]
        # A failed fit might belong in the table, so the cutoff does not remove it.
        self._failed: list[ScoredModels] = []

    def empty_like(self) -> TopK:
        """Return an empty accumulator with the same settings and cutoff."""
        other = TopK(self.top, self.within, self.is_loss, self._parts[0].models.shape[1])
        other.cutoff = self.cutoff
        return other

    def get_tolerance(self, value: float) -> float:
        return 1e-6 * abs(value) if self.is_loss else 1e-5 + 1e-9 * abs(value)

    @property
    def tolerant_cutoff(self) -> float:
        return self.cutoff + self.get_tolerance(self.cutoff)

    def add(self, scored: ScoredModels) -> None:
        """Add `scored`, whose models may have fewer than `width` terms in a subspace."""
        if padding := self._parts[0].models.shape[1] - scored.models.shape[1]:
            models = np.pad(scored.models, ((0, 0), (0, padding)), constant_values=NO_TERM)
            scored = scored._replace(models=models)
        if (failed := scored.failed).any():
            self._failed.append(scored.take(failed))
            scored = scored.take(~failed)
        if self.cutoff < np.inf:
            scored = scored.take(scored.value <= self.tolerant_cutoff)
        if len(scored.value):
            self._parts = [*self._parts, scored] if len(self._parts[0].value) else [scored]
            # Merging after each 10% of growth keeps the total cost linear when `top` is large.
            merged_count, *pending_counts = (len(part.value) for part in self._parts)
            if not pending_counts or 10 * sum(pending_counts) > merged_count - 10_000:
                self._merge_parts()

    def _merge_parts(self) -> ScoredModels:
        scored = ScoredModels.concatenate(self._parts)
        values = np.where(np.isnan(scored.value), UNDEFINED, scored.value)
        self.best = float(values.min(initial=np.inf))
        if self.best < UNDEFINED:
            self.cutoff = min(self.cutoff, self.best + self.within)
        if len(values) >= self.top:
            self.cutoff = min(self.cutoff, float(np.partition(values, self.top - 1)[self.top - 1]))
        if values.max(initial=-np.inf) > self.tolerant_cutoff:
            scored = scored.take(values <= self.tolerant_cutoff)
        if len(scored.value) > 2 * self.top + 100:
            order, _ = compute_rank_order(scored.value, scored.k, scored.models, self.is_loss)
            scored = scored.take(order[: self.top + 50])
        self._parts = [scored]
        return scored

    @property
    def candidates(self) -> ScoredModels:
        return ScoredModels.concatenate([self._merge_parts(), *self._failed])

    def to_max_heap(self) -> Floats:
        """Return the `top` best values as a max-heap, padded with infinity."""
        values = np.sort(np.fmin(self._parts[0].value, UNDEFINED))[: self.top]
        return np.concatenate([np.full(self.top - len(values), np.inf), values[::-1]])

    def select_top(self, scored: ScoredModels) -> ScoredModels:
        """Return the final table from the candidates `scored`, which have their exact values."""
        order, values = compute_rank_order(scored.value, scored.k, scored.models, self.is_loss)
        row_count = min(self.top, len(values))
        if self.within < np.inf and row_count and not np.isnan(values[0]):
            row_count = min(row_count, int((values <= values[0] + self.within).sum()))
        return scored.take(order[:row_count])._replace(value=values[:row_count])
