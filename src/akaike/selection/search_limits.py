"""Limits on the models that a search lists, and an ensemble that can search for more."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from akaike.runtime.arrays import Bools, Ints
from akaike.search.space import to_membership
from akaike.search.top_k import ScoredModels, SearchOutcome
from akaike.selection.ensemble import Ensemble
from akaike.selection.model_average import TOP_MODEL_COUNT

MAX_LISTED_MODELS = 2**24


@dataclass(frozen=True)
class SearchLimits:
    top: int
    within: float
    time_limit: float

    def with_top(self, top: int) -> Self:
        """Return limits that list the best `top` models, with no `within` threshold."""
        return replace(self, top=top, within=np.inf)


@dataclass(eq=False)
class TruncatedEnsemble(Ensemble):
    """An ensemble whose `scored` holds only the models within `limits`.

    Other models require another search.
    """

    limits: SearchLimits
    search: Callable[[SearchLimits], SearchOutcome]
    #: The label of each index that can occur in a model.
    choice_labels: list[str]
    _search_cache: dict[SearchLimits, ScoredModels] = field(default_factory=dict, init=False)

    @property
    def labels(self) -> list[str]:
        return self.choice_labels

    def get_term_mask(self, models: Ints) -> Bools:
        return to_membership(models, len(self.choice_labels))

    def _search_cached(self, limits: SearchLimits) -> ScoredModels:
        if limits not in self._search_cache:
            outcome = self.search(limits).raise_if_interrupted()
            self.check_failed_fits(outcome.failed)
            self._search_cache[limits] = outcome.scored
        return self._search_cache[limits]

    def get_models_within(self) -> ScoredModels:
        """Return all models within `limits.within` of the best, ignoring `limits.top`."""
        if len(self.scored.value) < self.limits.top:
            return self.scored
        return self._search_cached(replace(self.limits, top=MAX_LISTED_MODELS))

    def _get_top_models(self, model_count: int) -> ScoredModels:
        """Return the best models of a space of `model_count` models, ignoring `limits`."""
        has_enough = len(self.scored.value) >= min(TOP_MODEL_COUNT, model_count)
        scored = (
            self.scored
            if has_enough
            else self._search_cached(self.limits.with_top(TOP_MODEL_COUNT))
        )
        return scored.take(slice(TOP_MODEL_COUNT))
