"""A model space whose limits on the number of terms apply to a subset of its terms.

The degrees of one `poly()` are separate terms of a `ModelSpace` but count as one for `min_terms`
and `max_terms`. The kernels count every term, so a search splits such a space into plain spaces.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from akaike.runtime.arrays import Bools
from akaike.search.space import ModelSpace, mask_to_terms, terms_to_mask

# With more plain subspaces than this, the models are not counted.
_MAX_COUNTED_SUBSPACES = 4000


class TermLimits(NamedTuple):
    #: The mask of the terms that count towards the limits.
    counted: int
    minimum: int
    maximum: int


@dataclass(frozen=True, eq=False)
class CappedSpace(ModelSpace):
    """A space with `limits` in addition to `min_terms` and `max_terms`, which count every term."""

    limits: TermLimits

    def is_valid(self, included: Bools) -> Bools:
        counted, minimum, maximum = self.limits
        term_counts = included[:, mask_to_terms(counted)].sum(axis=1)
        within_limits = (term_counts >= minimum) & (term_counts <= maximum)
        return np.asarray(super().is_valid(included) & within_limits)

    def restrict_to(self, terms: Sequence[int]) -> Self | None:
        space = _remove_limits(self, self.min_terms, self.max_terms).restrict_to(terms)
        if space is None:
            return None
        counted = terms_to_mask(
            i for i, term in enumerate(terms) if self.limits.counted >> term & 1
        )
        capped = type(self)(*_get_fields(space), self.limits._replace(counted=counted))
        return None if capped.size == 0 else capped

    @cached_property
    def size(self) -> int | None:
        return None if self._counts_by_size is None else sum(self._counts_by_size)

    @cached_property
    def _counts_by_size(self) -> list[int] | None:
        stack: list[ModelSpace] = [self]
        remaining = iter(lambda: pop_plain_space(stack), None)
        subspaces = list(islice(remaining, _MAX_COUNTED_SUBSPACES + 1))
        if len(subspaces) > _MAX_COUNTED_SUBSPACES:
            return None
        counts_by_size = [0] * (max(self.max_free_terms, 0) + 1)
        for layer in (layer for subspace in subspaces for layer in subspace.iter_layers()):
            if layer.size is None:
                return None
            counts_by_size[layer.max_terms - self.forced.bit_count()] += layer.size
        return counts_by_size


def _get_fields(
    space: ModelSpace,
) -> tuple[Sequence[int], Sequence[int], Sequence[int], int, int, int, int]:
    relations = space.prerequisites, space.dependants, space.conflicts
    return *relations, space.forced, space.free, space.min_terms, space.max_terms


def _remove_limits(space: ModelSpace, min_terms: int, max_terms: int) -> ModelSpace:
    return replace(ModelSpace(*_get_fields(space)), min_terms=min_terms, max_terms=max_terms)


def apply_term_limits(space: ModelSpace, limits: TermLimits) -> ModelSpace:
    """Restrict an unlimited `space` to the models within `limits`."""
    counted_count = limits.counted.bit_count()
    max_terms = min(limits.maximum, counted_count) + len(space) - counted_count
    space = replace(space, min_terms=limits.minimum, max_terms=max_terms)
    if counted_count == len(space) or (limits.minimum == 0 and max_terms == len(space)):
        return space
    return CappedSpace(*_get_fields(space), limits)


def get_term_limits(space: ModelSpace) -> TermLimits:
    if isinstance(space, CappedSpace):
        return space.limits
    return TermLimits((1 << len(space)) - 1, space.min_terms, space.max_terms)


def split_capped_space(space: ModelSpace) -> list[ModelSpace] | None:
    """Return disjoint subspaces with fewer free terms, or one equivalent plain space.

    Return None if `space` is already plain.
    """
    if not isinstance(space, CappedSpace):
        return None
    counted, minimum, maximum = space.limits
    forced_count = (space.forced & counted).bit_count()
    if forced_count == maximum:
        for term in mask_to_terms(space.free & counted):
            space = space.without_term(term)
    free_counted = mask_to_terms(space.free & counted)
    free_uncounted = mask_to_terms(space.free & ~counted)
    if forced_count > maximum or forced_count + len(free_counted) < minimum:
        return []
    min_terms, max_terms = space.min_terms, space.max_terms
    if not free_uncounted:
        offset = (space.forced & ~counted).bit_count()
        min_terms, max_terms = max(min_terms, minimum + offset), min(max_terms, maximum + offset)
    elif forced_count < minimum or forced_count + len(free_counted) > maximum:
        # Fixing all the terms of either kind gives a plain space, so branch on the smaller set.
        term = min(free_uncounted, free_counted, key=len)[0]
        halves = space.with_term(term), space.without_term(term)
        return [half for half in halves if half is not None]
    plain = _remove_limits(space, min_terms, max_terms)
    return [plain] if plain.max_free_terms >= 0 and plain.size_upper_bound else []


def pop_plain_space(stack: list[ModelSpace]) -> ModelSpace | None:
    """Pop the next plain subspace from a `stack` of disjoint spaces, or None if it is empty."""
    while stack:
        if (subspaces := split_capped_space(space := stack.pop())) is None:
            return space
        stack += subspaces
    return None
