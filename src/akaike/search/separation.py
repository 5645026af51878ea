"""Sets of terms that completely separate a binary response.

A model that contains such a set needs no fit: its likelihood is 1 and no coefficient is finite.
"""

import numpy as np

from akaike.runtime.arrays import Bools, Ints
from akaike.search.space import to_membership
from akaike.search.top_k import ScoredModels, encode_flags

# Each set adds one comparison for every later model.
_MAX_SETS = 20_000


def is_completely_separated(scored: ScoredModels) -> Bools:
    return np.asarray((scored.flags & encode_flags(["separation"]) != 0) & (scored.loglik > -1e-6))


class SeparatingSets:
    def __init__(self, term_count: int) -> None:
        self._sets = np.empty((0, term_count), np.float32)

    def is_separated(self, models: Ints) -> Bools:
        """Return which of `models` contain a separating set."""
        if not len(self._sets):
            return np.zeros(len(models), dtype=bool)
        excluded = ~to_membership(models, self._sets.shape[1])
        return np.asarray((excluded.astype(np.float32) @ self._sets.T == 0).any(axis=1))

    def add(self, models: Ints) -> None:
        new_sets = to_membership(models[~self.is_separated(models)], self._sets.shape[1])
        self._sets = np.vstack([self._sets, new_sets], dtype=np.float32)[:_MAX_SETS]
