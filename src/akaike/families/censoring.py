"""Censoring and left truncation for any continuous family."""

from collections.abc import Sequence

import numpy as np

from akaike.families.family import Family, InitialisationData
from akaike.families.wrapper import FamilyWrapper
from akaike.numerics.special import log1mexp
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats


def log_interval_probability(
    lower_log_tails: tuple[Value, Value], upper_log_tails: tuple[Value, Value]
) -> Value:
    """Return the log probability of an interval from the smaller tail at its endpoints."""
    use_left_tail = upper_log_tails[0] < lower_log_tails[1]
    tail = np.where(use_left_tail, upper_log_tails[0], lower_log_tails[1])
    excluded_tail: Value = np.where(use_left_tail, lower_log_tails[0], upper_log_tails[1])
    log_fraction = log1mexp(np.minimum(excluded_tail - tail, 0))
    return tail + np.where(excluded_tail > -np.inf, log_fraction, 0.0)


class CensoredFamily(FamilyWrapper):
    """A family whose data are the lower endpoint, w, the upper endpoint and the entry time.

    An unbounded endpoint is infinite, as is the entry time of an untruncated row.
    """

    def __init__(self, base: Family, lower: Floats, upper: Floats, entry: Floats) -> None:
        super().__init__(base)
        # Compile only the censoring types that occur.
        right, left = upper == np.inf, lower == -np.inf
        self.has_right_censoring = bool(right.any())
        self.has_left_censoring = bool(left.any())
        self.has_interval_censoring = bool(((lower < upper) & ~(left | right)).any())
        self.has_truncation = bool((entry > -np.inf).any())

    @property
    def cache_key(self) -> tuple[object, ...]:
        return (
            *super().cache_key,
            self.has_right_censoring,
            self.has_left_censoring,
            self.has_interval_censoring,
            self.has_truncation,
        )

    def with_censoring(self, endpoints: Floats) -> Family:
        return CensoredFamily(self.base, *endpoints)

    def log_likelihood(self, data: Sequence[Value], *eta: Value) -> Value:
        lower, w, upper, entry = data
        value, log_tails = self.log_density(lower, w, *eta), self.base.log_tails
        if self.has_interval_censoring:
            interval_value = log_interval_probability(
                log_tails(lower, w, *eta), log_tails(upper, w, *eta)
            )
            value = np.where(lower < upper, interval_value, value)
        if self.has_right_censoring:
            value = np.where(upper == np.inf, log_tails(lower, w, *eta)[1], value)
        if self.has_left_censoring:
            value = np.where(lower == -np.inf, log_tails(upper, w, *eta)[0], value)
        if self.has_truncation:
            value = value - np.where(entry > -np.inf, log_tails(entry, w, *eta)[1], 0.0)
        return value

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        return self.base.log_density(y, w, *eta)

    def log_tails(self, y: Value, w: Value, *eta: Value) -> tuple[Value, Value]:
        return self.base.log_tails(y, w, *eta)

    def cdf(self, y: Floats, w: Value, *eta: Value) -> Value:
        return self.base.cdf(y, w, *eta)

    def quantile(self, p: Value, w: Value, *eta: Value) -> Value:
        return self.base.quantile(p, w, *eta)

    def mean(self, w: Value, *eta: Value) -> Value:
        return self.base.mean(w, *eta)

    def get_initial_predictors(self, data: InitialisationData) -> list[list[Value]]:
        return self.base.get_initial_predictors(data)
