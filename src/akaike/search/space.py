"""The space of valid sub-models. A set of terms is represented as a bit mask."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from math import comb
from typing import Self

import numpy as np

from akaike.runtime.arrays import Bools, Ints

#: A batch has one model per row: its term indices, padded with this value.
NO_TERM = np.iinfo(np.int16).max
#: Represents an undefined score, so that the model ranks after all models with a score.
UNDEFINED = 1e300
# Counting is hard in general, so it stops after visiting this many terms (about one second).
_MAX_COUNTING_COST, _COST_PER_SHAPE = 400_000, 60


def mask_to_terms(mask: int) -> list[int]:
    return [i for i, digit in enumerate(bin(mask)[:1:-1]) if digit == "1"]


def terms_to_mask(terms: Iterable[int]) -> int:
    return sum(1 << int(term) for term in set(terms))


def pack_models(models: Sequence[Sequence[int]], width: int) -> Ints:
    batch = np.full((len(models), width), NO_TERM, dtype=np.int16)
    for row, terms in zip(batch, models, strict=True):
        row[: len(terms)] = terms
    return batch


def count_terms(batch: Ints) -> Ints:
    return np.asarray((batch != NO_TERM).sum(axis=1))


def unpack_models(batch: Ints) -> list[list[int]]:
    sizes = count_terms(batch).tolist()
    return [row[:size] for row, size in zip(batch.tolist(), sizes, strict=True)]


def to_membership(batch: Ints, term_count: int) -> Bools:
    """Return a boolean matrix of which terms each model in `batch` includes."""
    included = np.zeros((len(batch), term_count + 1), dtype=bool)
    included[np.arange(len(batch))[:, None], np.minimum(batch, term_count)] = True
    return included[:, :-1]


def from_membership(included: Bools, width: int) -> Ints:
    terms = np.where(included, np.arange(included.shape[1], dtype=np.int16), NO_TERM)
    return np.ascontiguousarray(np.sort(terms, axis=1)[:, :width], dtype=np.int16)


@dataclass(frozen=True, eq=False)
class ModelSpace:
    """The models with every `forced` term and any valid subset of the `free` terms."""

    #: For each term, the masks of the terms that it requires, that require it and that it excludes.
    prerequisites: Sequence[int]
    dependants: Sequence[int]
    conflicts: Sequence[int]
    forced: int
    free: int
    min_terms: int
    max_terms: int

    @classmethod
    def from_constraints(
        cls,
        prerequisites: Sequence[Sequence[int]],
        exclude: Iterable[tuple[int, int]],
        min_terms: int,
        max_terms: int,
    ) -> Self:
        dependants, conflicts = [0] * len(prerequisites), [0] * len(prerequisites)
        for term, required in enumerate(prerequisites):
            for other in required:
                dependants[other] |= 1 << term
        for a, b in exclude:
            conflicts[a] |= 1 << b
            conflicts[b] |= 1 << a
        full_mask = (1 << len(prerequisites)) - 1
        masks = [terms_to_mask(required) for required in prerequisites]
        max_terms = min(max_terms, len(prerequisites))
        return cls(masks, dependants, conflicts, 0, full_mask, min_terms, max_terms)

    def __len__(self) -> int:
        return len(self.prerequisites)

    def without_term(self, term: int) -> Self:
        return replace(self, free=self.free & ~(1 << term | self.dependants[term]))

    def with_term(self, term: int) -> Self | None:
        """Return the subspace of models that include `term`, or None if it is empty."""
        added = (1 << term | self.prerequisites[term]) & ~self.forced
        free = self.free
        conflicts = (
            other for t in mask_to_terms(added) for other in mask_to_terms(self.conflicts[t])
        )
        for conflicting in conflicts:
            free &= ~(1 << conflicting | self.dependants[conflicting])
        forced = self.forced | added
        if added & ~free or forced.bit_count() > self.max_terms:
            return None
        return replace(self, forced=forced, free=free & ~added)

    def restrict_to(self, terms: Sequence[int]) -> Self | None:
        """Return the subspace that uses only `terms`, renumbered, or None if it is empty."""
        new_indices = {term: i for i, term in enumerate(terms)}

        def reindex(mask: int) -> int:
            return terms_to_mask(
                new_indices[term] for term in mask_to_terms(mask) if term in new_indices
            )

        prerequisites, dependants, conflicts = (
            [reindex(relation[term]) for term in terms]
            for relation in (self.prerequisites, self.dependants, self.conflicts)
        )
        term_limits = self.min_terms, min(self.max_terms, len(terms))
        forced, free = reindex(self.forced), reindex(self.free)
        space = type(self)(prerequisites, dependants, conflicts, forced, free, *term_limits)
        return None if self.forced & ~terms_to_mask(terms) or space.size == 0 else space

    @property
    def max_free_terms(self) -> int:
        """The maximum number of free terms in a model."""
        return min(self.max_terms - self.forced.bit_count(), self.free.bit_count())

    @property
    def size_upper_bound(self) -> int:
        free_count, min_free = self.free.bit_count(), self.min_terms - self.forced.bit_count()
        if min_free <= 0 and self.max_free_terms == free_count:
            return 1 << free_count
        sizes = range(max(min_free, 0), self.max_free_terms + 1)
        return sum(comb(free_count, size) for size in sizes)

    @property
    def estimated_size(self) -> int:
        """`size` or else its upper bound, capped so that it can be multiplied by a float."""
        return min(self.size or self.size_upper_bound, 10**200)

    @cached_property
    def size(self) -> int | None:
        """The number of models, or None if they cannot be counted in about a second."""
        if (
            not self.get_free_pairs(self.prerequisites).size
            and not self.get_free_pairs(self.conflicts).size
        ):
            return self.size_upper_bound
        min_free = max(self.min_terms - self.forced.bit_count(), 0)
        return None if self._counts_by_size is None else sum(self._counts_by_size[min_free:])

    @cached_property
    def _counts_by_size(self) -> list[int] | None:
        """The number of models with each number of free terms."""
        try:
            return _ModelCounter(self.max_free_terms).count_models(self)
        except TimeoutError, RecursionError:
            return None

    def iter_layers(self) -> Iterator[Self]:
        """Yield the subspace for each number of terms. All share one count of the models."""
        forced_count, counts_by_size = self.forced.bit_count(), self._counts_by_size
        min_count = max(self.min_terms, forced_count)
        for term_count in range(min_count, forced_count + self.max_free_terms + 1):
            layer = replace(self, min_terms=term_count, max_terms=term_count)
            vars(layer)["size"] = (
                None
                if counts_by_size is None
                else sum(counts_by_size[term_count - forced_count :][:1])
            )
            if layer.size != 0:
                yield layer

    def get_free_pairs(self, relation: Sequence[int]) -> Ints:
        """Return the pairs of free terms in `relation`, one per row."""
        linked = (t for t in mask_to_terms(self.free) if relation[t]) if any(relation) else ()
        pairs = [(t, other) for t in linked for other in mask_to_terms(relation[t] & self.free)]
        return np.array(pairs, dtype=np.intp).reshape(-1, 2)

    def is_valid(self, included: Bools) -> Bools:
        """Return which rows of the membership matrix `included` are valid models.

        The rows must differ only in free terms.
        """
        sizes = included.sum(axis=1)
        (term, required), (a, b) = self._constraint_pairs
        violated = (included[:, term] & ~included[:, required]).any(axis=1)
        violated |= (included[:, a] & included[:, b]).any(axis=1)
        return np.asarray(~violated & (sizes >= self.min_terms) & (sizes <= self.max_terms))

    @cached_property
    def _constraint_pairs(self) -> tuple[Ints, Ints]:
        return self.get_free_pairs(self.prerequisites).T, self.get_free_pairs(self.conflicts).T


class _ModelCounter:
    """A counter of models by size.

    It convolves the counts of the connected components of terms and branches within each component.
    """

    def __init__(self, max_size: int) -> None:
        self.max_size = max_size
        self.cost = 0
        self.cache: dict[object, list[int]] = {}

    def count_models(self, space: ModelSpace) -> list[int]:
        components = list(self._iter_components(space))
        isolated_count = sum(component.bit_count() == 1 for component in components)
        total = [
            comb(isolated_count, size) for size in range(min(isolated_count, self.max_size) + 1)
        ]
        for component in (mask for mask in components if mask.bit_count() > 1):
            subspace = replace(space, forced=0, free=component, max_terms=len(space))
            component_counts = self._count_component(subspace)
            convolution = np.convolve(np.array(total, object), np.array(component_counts, object))
            total = convolution[: self.max_size + 1].tolist()
        return total

    @staticmethod
    def _get_neighbours(space: ModelSpace, term: int) -> int:
        related = space.prerequisites[term] | space.dependants[term] | space.conflicts[term]
        return related & space.free

    def _iter_components(self, space: ModelSpace) -> Iterator[int]:
        remaining = space.free
        while remaining:
            component = frontier = remaining & -remaining
            while frontier:
                reached = self._get_neighbours(space, frontier.bit_length() - 1) & ~component
                frontier = frontier & ~(1 << frontier.bit_length() - 1) | reached
                component |= reached
            remaining &= ~component
            yield component

    def _count_component(self, space: ModelSpace) -> list[int]:
        terms = mask_to_terms(space.free)
        self.cost += len(terms) * (1 + len(space) // 200)
        if self.cost > _MAX_COUNTING_COST:
            raise TimeoutError
        # Components of the same shape have equal counts, so all pairs of p terms take p² steps.
        indices = {term: i for i, term in enumerate(terms)}
        shape = tuple(
            tuple(indices[other] for other in mask_to_terms(relation[term] & space.free))
            for term in terms
            for relation in (space.prerequisites, space.conflicts)
        )
        if shape not in self.cache:
            self.cost += _COST_PER_SHAPE
            term = max(
                terms,
                key=lambda t: (
                    (space.dependants[t] & space.free).bit_count() + bool(space.conflicts[t])
                ),
            )
            counts = self.count_models(space.without_term(term))
            constrained = replace(space, forced=space.prerequisites[term] & ~space.free)
            if (subspace := constrained.with_term(term)) is not None:
                added_count = (subspace.forced & space.free).bit_count()
                shifted = [0] * added_count + self.count_models(subspace)
                counts = [a + b for a, b in zip_longest(counts, shifted, fillvalue=0)]
            self.cache[shape] = counts[: self.max_size + 1]
        return self.cache[shape]
