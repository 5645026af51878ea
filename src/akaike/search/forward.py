"""Forward search for a few of many terms, where the full model gives no useful bound."""

from copy import copy, deepcopy

import numpy as np

from akaike.numerics.qr import find_independent_columns
from akaike.runtime.arrays import Floats, Ints
from akaike.search.enumeration import ModelEnumerator
from akaike.search.incremental_qr import IncrementalQR
from akaike.search.kernels.pairs import SCRATCH_ROWS, find_candidate_pairs
from akaike.search.space import NO_TERM, ModelSpace, mask_to_terms, pack_models, to_membership

# The rounding error of an RSS, relative to the RSS of the smallest model.
_RSS_TOLERANCE = 1e-7
# A column with a smaller relative norm, after projecting out the forced columns, is too imprecise
# to exclude a model.
_MIN_REMAINDER = 1e-4
# The approximate maximum number of pairs examined in one step.
_PAIRS_PER_STEP = 2e7


class ForwardSearch:
    """A least-squares search for spaces that allow at least two free terms, of one column each."""

    def __init__(self, qr: IncrementalQR, space: ModelSpace) -> None:
        free = np.array(mask_to_terms(space.free))
        forced = qr.layout.get_column_indices(mask_to_terms(space.forced))
        norms, columns = np.linalg.norm(qr.root, axis=0), np.append(qr.layout.starts[free], -1)
        basis = find_independent_columns(qr.root[:, forced], qr.layout.tolerance * norms[forced]).q
        remainders = qr.root[:, columns] - basis @ (basis.T @ qr.root[:, columns])
        remainder_norms = np.linalg.norm(remainders, axis=0)
        reliable = np.append(
            remainder_norms[:-1] > _MIN_REMAINDER * norms[columns[:-1]], remainder_norms[-1] > 0
        )
        remainders = np.where(reliable, remainders, 0.0) / np.where(reliable, remainder_norms, 1.0)
        products = remainders[:, -1] @ remainders[:, :-1]
        order = np.argsort(-np.abs(products), kind="stable")
        remainders = remainders[:, order]
        self.gram = np.ascontiguousarray(remainders.T @ remainders)
        overlaps = np.abs(np.triu(self.gram, 1)).max(axis=1)
        self.initial_scratch = np.array(
            [np.diag(self.gram), products[order], overlaps, np.ones(len(order))]
        )
        self.space, self.terms = space, np.append(free[order], NO_TERM).astype(np.int16)
        self.rank, self.rss = basis.shape[1], max(remainder_norms[-1] ** 2, 1e-300)
        base_space = ModelSpace.from_constraints(
            [()] * len(free), (), space.min_terms - self._forced_count - 2, space.max_free_terms - 2
        )
        self.enumerator, self.resume_column = ModelEnumerator(base_space), 0
        self.base_models = self.enumerator.next_batch(0)
        self._completed_count, self._total_count = 0, min(base_space.size_upper_bound, 2**62)

    def __deepcopy__(self, memo: dict[int, object]) -> ForwardSearch:
        other = copy(self)
        other.enumerator = deepcopy(self.enumerator)
        return other

    @property
    def _forced_count(self) -> int:
        return self.space.forced.bit_count()

    @property
    def is_finished(self) -> bool:
        return self.enumerator.is_finished and not len(self.base_models)

    def get_remaining_fraction(self) -> float:
        return 1 - self._completed_count / self._total_count

    def _build_models(self, indices: Ints) -> Ints:
        """Return the valid models with the forced terms and the free terms at `indices`."""
        forced = np.tile(np.array(mask_to_terms(self.space.forced), np.int16), (len(indices), 1))
        models = np.full((len(indices), self.space.max_terms), NO_TERM, np.int16)
        free = self.terms[np.minimum(indices, len(self.gram))]
        models[:, : self._forced_count + indices.shape[1]] = np.hstack([forced, free])
        return models[self.space.is_valid(to_membership(models, len(self.space)))]

    def get_smallest_models(self) -> Ints:
        """Return the models with fewer than two free terms."""
        return self._build_models(pack_models([[], *([j] for j in range(len(self.gram)))], 1))

    def advance(self, thresholds: Floats, capacity: int) -> Ints:
        """Return the next models whose RSS may be below the threshold for their rank."""
        m, max_free = len(self.gram), self.space.max_free_terms
        if not len(self.base_models):
            self.base_models = self.enumerator.next_batch(1 + int(_PAIRS_PER_STEP / m**2))
        out = np.empty((m + capacity, max_free), np.int16)
        completed_count, self.resume_column, model_count = find_candidate_pairs(
            self.gram,
            self.initial_scratch,
            self.base_models,
            self.resume_column,
            thresholds[self.rank :] / self.rss + _RSS_TOLERANCE,
            np.empty((max_free, m)),
            np.empty((SCRATCH_ROWS, m)),
            out,
        )
        self.base_models = self.base_models[completed_count:]
        self._completed_count += completed_count
        return self._build_models(out[:model_count])
