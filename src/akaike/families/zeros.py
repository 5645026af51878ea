"""Zero-inflated and hurdle wrappers. The last predictor is the logit of the zero part."""

from collections.abc import Iterable, Iterator

import numpy as np

from akaike.families.family import Family, FamilyPredictor, InitialisationData
from akaike.families.wrapper import FamilyWrapper
from akaike.numerics.codes import AUXILIARY, MEAN
from akaike.numerics.special import expit, log1mexp, logaddexp, softplus
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Bools, Floats

# With at most this many rows, a few zeros can determine which maximum is global.
_MAX_SMALL_SAMPLE_ROWS = 400
# At this log mean the positive counts have their limiting distribution, which at -∞ is 0 / 0.
_MIN_LOG_MEAN = -40.0


def _replace_zeros(data: InitialisationData) -> InitialisationData:
    positive = data.y > 0
    median = np.median(data.y[positive]) if positive.any() else 0.5
    return data._replace(y=np.where(positive, data.y, median))


def _iter_step_logits(data: InitialisationData, columns: Iterable[Floats]) -> Iterator[Floats]:
    """Yield logits that increase steeply beyond the last positive response in each column."""
    has_weight = data.counts > 0
    for x in (sign * column for column in columns for sign in (1, -1)):
        last_positive = x[has_weight & (data.y > 0)].max(initial=-np.inf)
        gap = x[has_weight & (x > last_positive)].min(initial=np.inf) - last_positive
        if np.isfinite(gap):
            yield 6 * (x - last_positive) / gap - 3


class _ZeroPartWrapper(FamilyWrapper):
    zero_predictor: FamilyPredictor

    def __init__(self, base: Family) -> None:
        super().__init__(base)
        self.predictors = (*base.predictors, self.zero_predictor)

    def is_in_support(self, y: Floats, w: Floats) -> Bools:
        return np.asarray(self.base.is_in_support(y, w) | (y == 0))


class ZeroInflated(_ZeroPartWrapper):
    zero_predictor = FamilyPredictor("zero", AUXILIARY, "zero", -40.0, 40.0)

    @property
    def is_concave(self) -> bool:
        return False

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        base_log_density = self.base.log_density(y, w, *eta[:-1])
        unnormalised = np.where(y > 0, base_log_density, logaddexp(eta[-1], base_log_density))
        return unnormalised - softplus(eta[-1])

    def mean(self, w: Value, *eta: Value) -> Value:
        return expit(-eta[-1]) * self.base.mean(w, *eta[:-1])

    def array_log_tails(self, y: Floats, w: Value, *eta: Value) -> tuple[Value, Value]:
        log_cdf, log_sf = self.base.array_log_tails(y, w, *eta[:-1])
        return np.logaddexp(eta[-1], log_cdf) - softplus(eta[-1]), log_sf - softplus(eta[-1])

    def cdf(self, y: Floats, w: Value, *eta: Value) -> Value:
        return expit(eta[-1]) + expit(-eta[-1]) * self.base.cdf(y, w, *eta[:-1])

    def draw_response(self, rng: np.random.Generator, w: Floats, *eta: Value) -> Value:
        return (rng.random(len(w)) > expit(eta[-1])) * self.base.draw_response(rng, w, *eta[:-1])

    def get_initial_predictors(self, data: InitialisationData) -> list[list[Value]]:
        """Return initial values for three sources of zeros.

        The zeros may come from `base`, be excess zeros, or be excess zeros only where a column is
        extreme.
        """
        zero_fraction = float(np.clip(data.weighted_mean(data.y == 0), 0.02, 0.98))
        base_starts = self.base.get_initial_predictors(data)

        def build_start(probability: float, mean: Value, *auxiliary: Value) -> list[Value]:
            shift = -np.log1p(-probability) * (self.link.name == "log")
            return [mean + shift, *auxiliary, np.log(probability / (1 - probability))]

        initial_values = [
            build_start(probability, *base_starts[0])
            for probability in (zero_fraction / 2, zero_fraction / 50, 0.95 * zero_fraction)
        ]
        initial_values += [[*start, initial_values[0][-1]] for start in base_starts[1:]]
        if data.counts.sum() > _MAX_SMALL_SAMPLE_ROWS:
            return initial_values
        initial_values += [
            build_start(probability, *base_start)
            for base_start in base_starts[1:]
            for probability in (zero_fraction / 50, 0.95 * zero_fraction)
        ]
        initial_values += [
            [*start, initial_values[2][-1]]
            for start in self.base.get_initial_predictors(_replace_zeros(data))
        ]
        return initial_values + [
            [*base_starts[0], step]
            for step in _iter_step_logits(data, data.columns.get("zero", ()))
        ]


class Hurdle(_ZeroPartWrapper):
    zero_predictor = FamilyPredictor("hurdle", MEAN, "hurdle")

    def __init__(self, base: Family) -> None:
        super().__init__(base)
        self.measure = base.measure if base.discrete else "mixed"

    @property
    def coefficient_scale(self) -> str:
        return f"{self.base.coefficient_scale} past a hurdle"

    def ignores_zeros(self, part: str | None) -> bool:
        return part != self.zero_predictor.part

    def _log_positive_probability(self, w: Value, *eta: Value) -> Value:
        """Return log P(Y > 0) under `base`."""
        return log1mexp(self.base.log_density(0.0, w, *eta[:-1])) if self.discrete else 0.0

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        base_log_density = self.base.log_density(y, w, *eta[:-1])
        truncated_log_density = base_log_density - self._log_positive_probability(w, *eta)
        return np.where(y > 0, truncated_log_density - softplus(eta[-1]), -softplus(-eta[-1]))

    def _clip_log_mean(self, mean_predictor: Value, *other_predictors: Value) -> tuple[Value, ...]:
        if self.discrete and self.link.name in ("log", "logit", "cloglog"):
            mean_predictor = np.maximum(mean_predictor, _MIN_LOG_MEAN)
        return mean_predictor, *other_predictors

    def mean(self, w: Value, *eta: Value) -> Value:
        eta = self._clip_log_mean(*eta)
        positive = self.base.mean(w, *eta[:-1])
        if self.discrete:
            positive = positive / -np.expm1(self.base.log_density(0.0, w, *eta[:-1]))
        return np.where(eta[-1] == np.inf, 0.0, expit(-eta[-1]) * positive)

    def cdf(self, y: Floats, w: Value, *eta: Value) -> Value:
        eta = self._clip_log_mean(*eta)
        with np.errstate(divide="ignore", invalid="ignore"):
            base_log_sf = self.base.array_log_tails(y, w, *eta[:-1])[1]
            truncated_survival = np.exp(base_log_sf - self._log_positive_probability(w, *eta))
        survival = np.where((y > 0) & (eta[-1] != np.inf), truncated_survival, 1.0)
        return 1 - expit(-eta[-1]) * survival

    def quantile(self, p: Value, w: Value, *eta: Value) -> Value:
        if self.discrete:
            return super().quantile(p, w, *eta)
        base_probability = (p - expit(eta[-1])) / expit(-eta[-1])
        base_quantile = self.base.quantile(base_probability, w, *eta[:-1])
        return np.where(base_probability <= 0, 0.0, base_quantile)

    def draw_response(self, rng: np.random.Generator, w: Floats, *eta: Value) -> Value:
        eta = self._clip_log_mean(*eta)
        values = np.asarray(self.base.draw_response(rng, w, *eta[:-1]), dtype=np.float64)
        if len(zero_indices := np.flatnonzero(values == 0)):
            zero_weights, *zero_predictors = (
                np.broadcast_to(array, len(w))[zero_indices] for array in (w, *eta[:-1])
            )
            values[zero_indices] = self.quantile(
                1 - rng.random(len(zero_indices)), zero_weights, *zero_predictors, -np.inf
            )
        return (rng.random(len(w)) > expit(eta[-1])) * values

    def get_initial_predictors(self, data: InitialisationData) -> list[list[Value]]:
        zero_fraction = float(np.clip(data.weighted_mean(data.y == 0), 0.01, 0.99))
        positive_data = _replace_zeros(data)
        return [
            [*start, np.log(zero_fraction / (1 - zero_fraction))]
            for start in self.base.get_initial_predictors(positive_data)
        ]
