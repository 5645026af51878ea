"""The ordinal family: P(y ≤ j) = F(θⱼ − η), with a threshold θ between adjacent levels."""

from collections.abc import Hashable
from itertools import pairwise

import numpy as np

from akaike.families.categorical import CategoricalFamily
from akaike.families.family import LOCATION, Family, FamilyPredictor, InitialisationData
from akaike.families.links import PROBABILITY_LINKS, Link
from akaike.numerics.codes import MEAN
from akaike.numerics.tracing import Value, primitive
from akaike.runtime.arrays import Floats


@primitive
def _log_cdf_difference(
    upper: Value, lower: Value, is_first: Value, is_last: Value, *, link: Link
) -> Value:
    """Return log(F(upper) - F(lower)), computed from the smaller tail."""
    from_upper_tail = link.complement(lower) - np.where(is_last > 0, 0.0, link.complement(upper))
    from_lower_tail = link.mean(upper) - np.where(is_first > 0, 0.0, link.mean(lower))
    use_upper_tail = is_last - is_first + np.where(lower > 0, 0.5, -0.5) > 0
    return np.log(np.where(use_upper_tail, from_upper_tail, from_lower_tail))


class Ordinal(CategoricalFamily):
    name = "ordinal"
    links = PROBABILITY_LINKS
    has_intercept = False
    is_ordered = True

    def __init__(
        self,
        link: Link,
        levels: tuple[Hashable, ...] = (),
        observed_levels: tuple[int, ...] | None = None,
    ) -> None:
        """A level not in `observed_levels` has zero probability and no threshold."""
        super().__init__(link, levels)
        self.observed_levels = (
            tuple(range(len(levels))) if observed_levels is None else observed_levels
        )
        names = (f"{levels[low]}|{levels[high]}" for low, high in pairwise(self.observed_levels))
        self.predictors = (LOCATION, *(FamilyPredictor(None, MEAN, name) for name in names))

    @property
    def cache_key(self) -> tuple[object, ...]:
        return *super().cache_key, self.observed_levels

    def describe_levels(self, response: str) -> str:
        return f"{response} is taken in the order {' < '.join(map(str, self.levels))}."

    @property
    def unseen_levels(self) -> list[int]:
        return sorted(set(range(len(self.levels))) - set(self.observed_levels))

    def adapt_to_response(self, y: Floats, counts: Floats) -> Family:
        observed_levels = np.flatnonzero(np.bincount(y.astype(np.intp), counts))
        return Ordinal(
            self.link,
            self.levels,
            tuple(observed_levels.tolist()) if len(observed_levels) > 1 else None,
        )

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        upper = lower = eta[1]
        for level, next_level, threshold in zip(
            self.observed_levels, self.observed_levels[1:], eta[1:], strict=False
        ):
            upper = np.where(y >= level, threshold, upper)
            lower = np.where(y >= next_level, threshold, lower)
        is_first, is_last = (np.where(y == self.observed_levels[end], 1.0, 0.0) for end in (0, -1))
        value = _log_cdf_difference(
            upper - eta[0], lower - eta[0], is_first, is_last, link=self.link
        )
        for level in self.unseen_levels:
            value = np.where(y == level, -np.inf, value)
        return value

    def mean_components(self, w: Value, *eta: Value) -> list[Value]:
        """Return the probability of each level, computed from the smaller tail."""
        margins, link = [threshold - eta[0] for threshold in eta[1:]], self.link
        lower_tails = [link.mean(margin) for margin in margins]
        upper_tails = [link.complement(margin) for margin in margins]
        interior = (
            np.where(
                margin > 0, upper_tails[j] - upper_tails[j + 1], lower_tails[j + 1] - lower_tails[j]
            )
            for j, margin in enumerate(margins[:-1])
        )
        probabilities = dict(
            zip(self.observed_levels, [lower_tails[0], *interior, upper_tails[-1]], strict=True)
        )
        return [probabilities.get(level, 0.0) for level in range(len(self.levels))]

    def build_contrasts(self, y: Floats) -> Floats:
        level_indices = np.searchsorted(self.observed_levels, y)
        predictor_count = len(self.predictors)
        zeros, identity = np.zeros(predictor_count), np.eye(predictor_count)
        margins = np.vstack([zeros, identity[1:] - identity[0], zeros])
        upper_indices = np.minimum(level_indices + 1, predictor_count)
        return np.stack([-margins[level_indices], margins[upper_indices]], axis=1)

    def get_initial_predictors(self, data: InitialisationData) -> list[list[Value]]:
        proportions = self.compute_level_proportions(data)
        cumulative = np.cumsum(proportions)[list(self.observed_levels[:-1])]
        thresholds = self.link.apply(cumulative) + np.mean(data.offset)
        return [[data.offset + np.zeros(len(data.y)), *thresholds]]
