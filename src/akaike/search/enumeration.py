"""Enumerate the models of a space in batches."""

from collections.abc import Iterator

import numpy as np

from akaike.runtime.arrays import Ints
from akaike.search.capped_space import pop_plain_space
from akaike.search.kernels.enumeration import DEPTH, enumerate_models
from akaike.search.space import ModelSpace, mask_to_terms


class _PlainEnumerator:
    def __init__(self, space: ModelSpace, width: int) -> None:
        # Each term follows its prerequisites.
        free = sorted(
            mask_to_terms(space.free), key=lambda term: space.prerequisites[term].bit_count()
        )
        indices = {term: i for i, term in enumerate(free)}
        constraints = [
            [
                (indices[other], is_required)
                for is_required, relation in ((1, space.prerequisites), (0, space.conflicts))
                for other in mask_to_terms(relation[term] & space.free)
                if indices[other] < indices[term]
            ]
            for term in free
        ]
        flat_constraints = [pair for term_constraints in constraints for pair in term_constraints]
        self._kernel_arguments = (
            np.array(mask_to_terms(space.forced), np.intp),
            np.array(free, np.intp),
            np.cumsum([0, *map(len, constraints)], dtype=np.intp),
            np.array(flat_constraints, np.intp).reshape(-1, 2),
            space.min_terms - space.forced.bit_count(),
            space.max_free_terms,
        )
        self._state = (
            np.array([0, 0, 1], np.intp),
            np.empty(len(free), np.intp),
            np.zeros(len(free), bool),
        )
        self._width = width

    @property
    def is_finished(self) -> bool:
        return bool(self._state[0][DEPTH] < 0)

    def next_batch(self, count: int) -> Ints:
        models = np.empty((count, self._width), np.int16)
        return models[: enumerate_models(*self._kernel_arguments, *self._state, models)]


class ModelEnumerator:
    def __init__(self, space: ModelSpace) -> None:
        self._width, self._pending = space.max_terms, [space]
        self._current = self._start_next_subspace()

    def _start_next_subspace(self) -> _PlainEnumerator | None:
        space = pop_plain_space(self._pending)
        return None if space is None else _PlainEnumerator(space, self._width)

    @property
    def is_finished(self) -> bool:
        return self._current is None

    def next_batch(self, count: int) -> Ints:
        batches = []
        while self._current is not None and count > 0:
            batches.append(self._current.next_batch(count))
            count -= len(batches[-1])
            if self._current.is_finished:
                self._current = self._start_next_subspace()
        if len(batches) == 1:
            return batches[0]
        return np.concatenate([np.empty((0, self._width), np.int16), *batches])

    def iter_batches(self, size: int) -> Iterator[Ints]:
        while not self.is_finished:
            if len(models := self.next_batch(size)):
                yield models
