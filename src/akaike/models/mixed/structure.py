"""Lay out the entries of the Hessian of a model's random effects."""

from collections.abc import Sequence
from itertools import combinations_with_replacement, pairwise

import numpy as np
lazy from numba.extending import get_cython_function_address

from akaike.core.random_effects import EffectLayout
from akaike.core.result import RandomEffectEstimates
from akaike.formula.groups import Groups, RandomDesign
from akaike.models.kernels.effects import SparsityPattern
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.errors import InputError, format_list

#: The maximum number of effects that cross the factor with the most groups. Their cost is cubic.
MAX_CROSSED_EFFECTS = 6000


def _get_lapack_addresses() -> Ints:
    names = ("dpotrf", "dpotri")
    return np.array(
        [get_cython_function_address("scipy.linalg.cython_lapack", name) for name in names]
    )


class EffectStructure(EffectLayout):
    def __init__(self, random: Sequence[RandomDesign]) -> None:
        super().__init__(random)
        self.index, self.z = self.build_row_design(random)
        groups = self.groups
        nested = all(inner.is_nested_in(outer) for inner, outer in pairwise(groups))
        self.sparse_count = (
            self.effect_count if nested else self._slot_strides[0][1] * len(groups[0])
        )
        #: If the factors are nested, the innermost group of each row.
        self.innermost_codes = groups[0].codes if nested else None
        self._check_crossed_count(groups)
        self._build_entries()

    def _check_crossed_count(self, groups: Sequence[Groups]) -> None:
        if (crossed_count := self.effect_count - self.sparse_count) > MAX_CROSSED_EFFECTS:
            raise InputError(
                f"{format_list(factor.name for factor in groups[1:])} cross {groups[0].name} with "
                f"{crossed_count:,} effects, and the limit is {MAX_CROSSED_EFFECTS:,}. "
                "If the groups nest, write (1 | outer/inner), so that inner labels are not shared "
                "between outer groups."
            )

    def _build_entries(self) -> None:
        """Index the entries. A sparse column lists every later effect that shares a row with it."""
        size, index = self.effect_count, self.index
        # With one factor, one row per group determines the pattern.
        if len(index) == self._slot_strides[0][1]:
            sample_index = np.arange(size).reshape(-1, len(index)).T
        else:
            sample_index = index
        pairs = [
            (a, b)
            for a, b in self._list_slot_pairs()
            if self._slot_strides[a][0] < self.sparse_count
        ]
        diagonal_keys = np.arange(self.sparse_count) * (size + 1)
        pair_keys = (sample_index[a] * size + sample_index[b] for a, b in pairs)
        self._keys = np.unique(np.concatenate([diagonal_keys, *pair_keys]))
        self._starts = np.searchsorted(self._keys, np.arange(self.sparse_count + 1) * size)
        self.entry_count = len(self._keys) + (size - self.sparse_count) ** 2
        if sample_index is index:
            self.pair_entries = self.find_entry_indices(index).astype(np.uint32)
        else:
            entries = [self._starts[index[a]] + b - a for a, b in self._list_slot_pairs()]
            self.pair_entries = np.array(entries, dtype=np.uint32)

    def _list_slot_pairs(self) -> list[tuple[int, int]]:
        return list(combinations_with_replacement(range(len(self._slot_strides)), 2))

    def find_entry_indices(self, index: Ints) -> Ints:
        """Return the entry index for each slot pair and row; -1 if it is outside the pattern."""
        indices = []
        for a, b in self._list_slot_pairs():
            low = index[a]
            high = index[b]
            dense_count = self.effect_count - self.sparse_count
            keys = low * self.effect_count + high
            position = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
            dense_index = (
                len(self._keys) + (high - self.sparse_count) * dense_count + low - self.sparse_count
            )
            entry_index = np.where(
                low < self.sparse_count,
                np.where(self._keys[position] == keys, position, -1),
                dense_index,
            )
            indices.append(np.where((low < 0) | (high < 0), -1, entry_index))
        return np.array(indices)

    def list_shared_entries(self) -> tuple[Ints, Ints, Ints]:
        """Return each entry's two effects and index, except across groups of one factor."""
        entries = [(*np.divmod(self._keys, self.effect_count), np.arange(len(self._keys)))]
        dense_count = self.effect_count - self.sparse_count
        for a, b in self._list_slot_pairs():
            if self._slot_strides[a][0] >= self.sparse_count:
                low, high = np.unique(self.index[a]), np.unique(self.index[b])
                if high[0] > low[-1]:  # The slots belong to different factors.
                    low, high = low.repeat(len(high)), np.tile(high, len(low))
                block_row = high - self.sparse_count
                entry_index = len(self._keys) + block_row * dense_count + low - self.sparse_count
                entries.append((low, high, entry_index))
        low, high, entry_index = np.hstack(entries)
        return low, high, entry_index

    def find_observed_effects(self, counts: Floats) -> Bools:
        """Return whether each effect occurs in a counted row, followed by False for a new group."""
        observed = np.zeros(self.effect_count + 1, dtype=bool)
        observed[self.index[:, counts > 0]] = True
        return observed

    def build_estimates(
        self, counts: Floats, modes: Floats, loadings: Floats, entries: Floats
    ) -> RandomEffectEstimates:
        """Return the predicted effects by model, whose covariances have these pattern `entries`."""
        first, second, indices = self.list_shared_entries()
        observed = self.find_observed_effects(counts)
        pairs = np.array([first, second])
        return RandomEffectEstimates(observed, modes, loadings, pairs, entries[:, indices])

    def make_pattern(self) -> SparsityPattern:
        """Return a sparsity pattern for use by one thread."""
        dense_count = self.effect_count - self.sparse_count
        lapack = _get_lapack_addresses() if dense_count else np.zeros(2, np.intp)
        arguments = np.array([ord("U") * 0x01010101, dense_count, 0], np.int32)
        return SparsityPattern(
            self._starts, self._keys % self.effect_count, dense_count, lapack, arguments
        )
