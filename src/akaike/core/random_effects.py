"""Assign indices to the random effects of a model."""

from collections.abc import Sequence

import numpy as np

from akaike.formula.groups import RandomDesign
from akaike.runtime.arrays import Floats, Ints


class EffectLayout:
    """The indices of the random effects.

    A slot is one effect of each group of a factor. Factors with more groups come first.
    """

    def __init__(self, random: Sequence[RandomDesign]) -> None:
        by_factor: dict[object, list[int]] = {}
        for t, term in enumerate(random):
            by_factor.setdefault(frozenset(term.groups.nodes), []).append(t)
        factors = sorted(by_factor.values(), key=lambda terms: -len(random[terms[0]].groups))
        #: The slots of each term.
        self.slots: dict[int, range] = {}
        #: For each slot, the index of its first effect and its stride.
        self._slot_strides: list[tuple[int, int]] = []
        self.effect_count = 0
        for terms in factors:
            width = sum(len(random[t].conditioning_matrix) for t in terms)
            for t in terms:
                first_slot = len(self._slot_strides)
                factor_start = first_slot - sum(len(self.slots.get(s, ())) for s in terms)
                self.slots[t] = range(first_slot, first_slot + len(random[t].conditioning_matrix))
                self._slot_strides += [
                    (self.effect_count + slot - factor_start, width) for slot in self.slots[t]
                ]
            self.effect_count += width * len(random[terms[0]].groups)
        #: The row and column of each variance parameter in the factor of the slots' covariance.
        self.factor_entries = np.array(
            [
                (self.slots[t][r], self.slots[t][c])
                for t, term in enumerate(random)
                for r, c in term.free_entries
            ],
            dtype=np.intp,
        )
        self.groups = [random[terms[0]].groups for terms in factors]

    def build_row_design(self, random: Sequence[RandomDesign]) -> tuple[Ints, Floats]:
        """Return, by slot and row, the effect index (-1 for a new group) and the design value."""
        shape = len(self._slot_strides), len(random[0].groups.codes)
        index, z = np.empty(shape, np.intp), np.empty(shape)
        for t, term in enumerate(random):
            z[self.slots[t]], codes = term.matrix, term.groups.codes
            for slot in self.slots[t]:
                first, stride = self._slot_strides[slot]
                index[slot] = np.where(codes < 0, -1, first + stride * codes)
        return index, z

    def get_term_effect_indices(self, random: Sequence[RandomDesign]) -> list[Ints]:
        """Return for each term the effect index of each group and column."""
        indices = []
        for t, term in enumerate(random):
            first, stride = np.array([self._slot_strides[slot] for slot in self.slots[t]]).T
            indices.append(first + stride * np.arange(len(term.groups))[:, None])
        return indices

    def build_covariance_factor(self, values: Floats) -> Floats:
        """Return Λ from the variance parameters along the last axis of `values`."""
        factor = np.zeros((*values.shape[:-1], len(self._slot_strides), len(self._slot_strides)))
        factor[..., *self.factor_entries.T] = values
        return factor
