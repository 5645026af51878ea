"""The base class of categorical families. A response is the index of its level."""

from collections.abc import Hashable

import numpy as np

from akaike.families.family import Family, InitialisationData
from akaike.families.links import Link
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Bools, Floats
from akaike.runtime.errors import InputError


class CategoricalFamily(Family):
    support = "labels"
    measure = "probability"
    mean_range = (0.0, 1.0)
    is_categorical = True
    max_levels = 50

    def __init__(self, link: Link, levels: tuple[Hashable, ...] = ()) -> None:
        super().__init__(link)
        self.levels = levels

    @property
    def cache_key(self) -> tuple[object, ...]:
        return *super().cache_key, self.levels

    @property
    def coefficient_scale(self) -> str:
        return f"{self.name} {self.link.name} link"

    def with_levels(self, levels: tuple[Hashable, ...]) -> Family:
        if not 2 <= len(levels) <= self.max_levels:
            raise InputError(
                f"The {self.name} family needs from 2 to {self.max_levels} levels, and the "
                f"response has {len(levels):,}. Merge rare levels, or use another family."
            )
        return type(self)(self.link, levels)

    def is_in_support(self, y: Floats, w: Floats) -> Bools:
        return np.ones(len(y), dtype=bool)

    def mean_components(self, w: Value, *eta: Value) -> list[Value]:
        return [np.exp(self.log_density(j, w, *eta)) for j in np.arange(len(self.levels))]

    def mean(self, w: Value, *eta: Value) -> Value:
        """Return the probability of each level, along the last axis."""
        return np.stack(np.broadcast_arrays(*self.mean_components(w, *eta)), axis=-1)

    def cdf(self, y: Floats, w: Value, *eta: Value) -> Value:
        is_at_most_y = np.arange(len(self.levels)) <= np.asarray(y)[..., None]
        return np.sum(self.mean(w, *eta) * is_at_most_y, axis=-1)

    def quantile(self, p: Value, w: Value, *eta: Value) -> Value:
        is_below_p = np.cumsum(self.mean(w, *eta), axis=-1)[..., :-1] < np.asarray(p)[..., None]
        return is_below_p.sum(axis=-1).astype(np.float64)

    def compute_level_proportions(self, data: InitialisationData) -> Floats:
        counts = np.bincount(data.y.astype(np.intp), data.counts, len(self.levels)) + 0.01
        return np.asarray(counts / counts.sum())

    def get_predictor_unit(self, *eta: Value) -> float:
        return 1.0
