"""The multinomial family: one predictor for the log odds of each level against the first."""

from collections.abc import Hashable
from functools import reduce

import numpy as np

from akaike.families.categorical import CategoricalFamily
from akaike.families.family import FamilyPredictor, InitialisationData
from akaike.families.links import Link
from akaike.numerics.codes import MEAN
from akaike.numerics.tracing import Value, stop_gradient
from akaike.runtime.arrays import Floats


class Multinomial(CategoricalFamily):
    name = "multinomial"
    links = ("logit",)
    max_levels = 30
    supports_random_effects = False
    uses_firth = True

    def __init__(self, link: Link, levels: tuple[Hashable, ...] = ()) -> None:
        super().__init__(link, levels)
        self.predictors = tuple(FamilyPredictor("", MEAN, str(level)) for level in levels[1:])

    def describe_levels(self, response: str) -> str:
        return f"The coefficients of {response} are log odds against {self.levels[0]!r}."

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        max_log_odds = stop_gradient(reduce(np.maximum, eta, 0.0))
        observed_log_odds: Value = 0.0
        for level, log_odds in enumerate(eta, 1):
            observed_log_odds = np.where(y == level, log_odds, observed_log_odds)
        normaliser = sum(np.exp(log_odds - max_log_odds) for log_odds in (0.0, *eta))
        return observed_log_odds - max_log_odds - np.log(normaliser)

    def build_contrasts(self, y: Floats) -> Floats:
        level_count = len(self.levels)
        level_contrasts, observed_levels = np.eye(level_count)[:, 1:], y.astype(np.intp)[:, None]
        other_levels = (observed_levels + np.arange(1, level_count)) % level_count
        return np.asarray(level_contrasts[observed_levels] - level_contrasts[other_levels])

    def get_initial_predictors(self, data: InitialisationData) -> list[list[Value]]:
        proportions = self.compute_level_proportions(data)
        return [list(np.log(proportions[1:] / proportions[0]))]
