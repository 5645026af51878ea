"""A variant of a search: one family with one choice of the optional parts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from akaike.core.fit import FittedModel
from akaike.criteria.options import ScoringOptions
from akaike.runtime.arrays import Bools, Ints
from akaike.search.enumeration import ModelEnumerator
from akaike.search.run import search_subsets
from akaike.search.space import NO_TERM
from akaike.search.top_k import ScoredModels, SearchOutcome, encode_flags
from akaike.selection.search_limits import SearchLimits
from akaike.selection.subsets import SubsetCandidateSet


@dataclass(frozen=True, eq=False)
class SearchVariant:
    subsets: SubsetCandidateSet
    #: The fit with no terms, which gives the variant's scale and whether it supports the data.
    null_fit: FittedModel
    family: str
    #: The prefix of each model: a choice index or `NO_TERM`, for the family and each optional part.
    markers: Ints
    #: The index of each of the variant's terms in the full formula.
    term_indices: Ints
    #: (position, terms) for a marker that is set only in the models with any of those terms.
    implied_marker: tuple[int, list[int]] | None

    @property
    def is_supported(self) -> bool:
        return "unsupported" not in self.null_fit.flags

    def with_options(self, scoring: ScoringOptions) -> Self:
        variant_scoring = replace(scoring, sample=self.subsets.sample)
        return replace(self, subsets=self.subsets.with_options(variant_scoring))

    def map_subsets(self, transform: Callable[[SubsetCandidateSet], SubsetCandidateSet]) -> Self:
        """Return the variant for other data, by applying `transform` to `subsets`."""
        subsets = transform(self.subsets)
        return replace(self, subsets=subsets, null_fit=subsets.problem.fit(()))

    def match_models(self, models: Ints) -> Bools:
        """Return a mask of the `models` that belong to this variant."""
        matches = models[:, : len(self.markers)] == self.markers
        if self.implied_marker is not None:
            matches[:, self.implied_marker[0]] = True
        return np.asarray(matches.all(axis=1))

    def to_global(self, local_models: Ints) -> Ints:
        """Convert `local_models` to the indices of the combined search."""
        global_indices = np.append(self.term_indices, NO_TERM)
        terms = global_indices[np.minimum(local_models, len(self.term_indices))]
        markers = np.tile(self.markers, (len(local_models), 1))
        if self.implied_marker is not None:
            position, implying_terms = self.implied_marker
            markers[~np.isin(terms, implying_terms).any(axis=1), position] = NO_TERM
        return np.hstack([markers, terms], dtype=np.int16)

    def to_local(self, models: Ints) -> Ints:
        """Convert `models` to the variant's term indices; the inverse of `to_global`."""
        terms = models[:, len(self.markers) :][:, : len(self.term_indices)]
        local_models = np.where(
            terms == NO_TERM, NO_TERM, np.searchsorted(self.term_indices, terms)
        )
        return local_models.astype(np.int16)

    def iter_marker_counts(self) -> Iterator[tuple[int, int | None]]:
        """Yield each marker and the number of the variant's models that have it."""
        space = self.subsets.space
        for position, marker in enumerate(self.markers.tolist()):
            if self.implied_marker is not None and position == self.implied_marker[0]:
                is_other_term = ~np.isin(self.term_indices, self.implied_marker[1])
                subspace = space.restrict_to(np.flatnonzero(is_other_term).tolist())
                unmarked_count = 0 if subspace is None else subspace.size
                if space.size is None or unmarked_count is None:
                    yield marker, None
                else:
                    yield marker, space.size - unmarked_count
            elif marker != NO_TERM:
                yield marker, space.size

    def run_search(self, limits: SearchLimits, cutoff: float = np.inf) -> SearchOutcome:
        """Return the variant's best models, excluding those that score above `cutoff`."""
        problem, space = self.subsets.problem, self.subsets.space
        if not self.is_supported:
            row_count = min(limits.top, space.estimated_size) * (cutoff == np.inf)
            models = self.to_global(ModelEnumerator(space).next_batch(row_count))
            scored = ScoredModels.allocate(models)
            scored.flags[:] = encode_flags(["unsupported"])
            return SearchOutcome(scored, True, False, scored.take(slice(0)))
        outcome = search_subsets(
            problem, space, limits.top, limits.within, limits.time_limit, cutoff
        )
        scored, failed = (
            s._replace(models=self.to_global(s.models)) for s in (outcome.scored, outcome.failed)
        )
        return outcome._replace(scored=scored, failed=failed)


def split_by_variant(
    variants: Sequence[SearchVariant], models: Ints
) -> Iterator[tuple[SearchVariant, Ints, Ints]]:
    """Yield (variant, row indices, local models) for each variant that occurs in `models`."""
    for variant in variants:
        if len(rows := np.flatnonzero(variant.match_models(models))):
            yield variant, rows, variant.to_local(models[rows])


def concatenate_models(batches: Sequence[Ints]) -> Ints:
    """Concatenate `batches` of models, padding them to a common width."""
    width = max((batch.shape[1] for batch in batches), default=0)
    padded = [
        np.pad(batch, ((0, 0), (0, width - batch.shape[1])), constant_values=NO_TERM)
        for batch in batches
    ]
    return np.concatenate([np.empty((0, width), np.int16), *padded])


def concatenate_scored(parts: Sequence[ScoredModels]) -> ScoredModels:
    models = concatenate_models([part.models for part in parts])
    columns = zip(*(part[1:] for part in [ScoredModels.allocate(models[:0]), *parts]), strict=True)
    return ScoredModels(models, *map(np.concatenate, columns))
