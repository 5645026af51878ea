"""Families that are specific to statsmodels, derived from native ones where possible."""

from collections.abc import Hashable

import numpy as np

from akaike.families.family import LOCATION, Family, FamilyPredictor, InitialisationData
from akaike.families.links import LINKS, Link
from akaike.families.negbin import Negbin
from akaike.families.tweedie import Tweedie
from akaike.families.wrapper import FamilyWrapper
from akaike.numerics.codes import AUXILIARY
from akaike.numerics.special import log1mexp, log_gamma
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Bools, Floats
from akaike.runtime.errors import UnavailableError


class _PowerFamily(Family):
    def __init__(self, link: Link, power: float) -> None:
        super().__init__(link)
        self.power, self.name = float(power), f"{self.name} of power {power:g}"

    @property
    def cache_key(self) -> tuple[Hashable, ...]:
        return *super().cache_key, self.power


class FixedTweedie(_PowerFamily, Tweedie):
    predictors = Tweedie.predictors[:2]

    def variance(self, mu: Value, *other_etas: Value) -> Value:
        return np.exp(self.power * np.log(mu))

    def compute_compound_parameters(self, w: Value, *eta: Value) -> tuple[Value, Value, Value]:
        power_logit = np.log((self.power - 1) / (2 - self.power))
        return super().compute_compound_parameters(w, *eta, power_logit)

    def get_initial_auxiliary(self, data: InitialisationData, mean: Floats) -> list[list[float]]:
        return [[data.log_mean_square((data.y - mean) / mean ** (self.power / 2))]]


class NegbinP(_PowerFamily, Negbin):
    """Variance μ + μᵖ / θ."""

    variance = None  # type: ignore[assignment]

    def compute_theta(self, *eta: Value) -> Value:
        return np.exp((2 - self.power) * eta[0] + eta[1])


class GeneralizedPoisson(_PowerFamily):
    """Variance μ (1 + α μᵖ⁻¹)², where α may be negative."""

    name = "generalized_poisson"
    support = Negbin.support
    measure = "probability"
    links = ("log",)
    concave_links = ()
    predictors = (LOCATION, FamilyPredictor(None, AUXILIARY, "alpha", to_natural_scale=float))

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        excess = eta[1] * np.exp((self.power - 1) * eta[0])
        rate = np.exp(eta[0]) + excess * y
        kernel = eta[0] + (y - 1) * np.log(rate) - y * np.log1p(excess) - rate / (1 + excess)
        return np.where(rate <= 0, -np.inf, kernel - log_gamma(y + 1))

    def draw_response(self, rng: np.random.Generator, w: Floats, *eta: Value) -> Value:
        raise UnavailableError("it cannot generate data")

    def get_initial_auxiliary(self, data: InitialisationData, mean: Floats) -> list[list[float]]:
        return [[0.0]]


class TruncatedCount(FamilyWrapper):
    """A count that is observed only above `limit`."""

    def __init__(self, base: Family, limit: int) -> None:
        super().__init__(base)
        self.limit, self.name = limit, f"{base.name} above {limit}"

    @property
    def cache_key(self) -> tuple[Hashable, ...]:
        return *super().cache_key, self.limit

    @property
    def coefficient_scale(self) -> str:
        return f"{self.base.coefficient_scale} above {self.limit}"

    def _compute_truncation_probabilities(self, w: Value, *eta: Value) -> tuple[list[Value], Value]:
        """Return the probabilities of the counts from 1 to `limit`, and of a count above it."""
        log_zero, *log_probabilities = (
            self.base.log_density(float(y), w, *eta) for y in range(self.limit + 1)
        )
        probabilities = [np.exp(value) for value in log_probabilities]
        return probabilities, -np.expm1(log_zero) - sum(probabilities)

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        _, tail_probability = self._compute_truncation_probabilities(w, *eta)
        return self.base.log_density(y, w, *eta) - np.log(tail_probability)

    def mean(self, w: Value, *eta: Value) -> Value:
        probabilities, tail_probability = self._compute_truncation_probabilities(w, *eta)
        truncated_moment = sum(y * p for y, p in enumerate(probabilities, 1))
        return (self.base.mean(w, *eta) - truncated_moment) / tail_probability

    def is_in_support(self, y: Floats, w: Floats) -> Bools:
        return self.base.is_in_support(y, w) & (y > self.limit)

    def get_initial_auxiliary(self, data: InitialisationData, mean: Floats) -> list[list[float]]:
        return self.base.get_initial_auxiliary(data, mean)

    draw_response = GeneralizedPoisson.draw_response


class GatedCount(FamilyWrapper):
    """A zero-inflated or hurdle family whose zero probability comes from `gate`, not a logit."""

    def __init__(self, base: Family, gate: Family, part: str, name: str) -> None:
        """Wrap `base`. `part` has the terms of the gate's mean, and `name` labels them."""
        super().__init__(base)
        self.gate = gate
        self._gate_start = len(base.predictors) - 1
        self.concave_links = ()
        *count_predictors, zero_predictor = base.predictors
        gate_mean = zero_predictor._replace(part=part, name=name)
        gate_auxiliaries = (
            predictor._replace(part=None, name=f"gate's {predictor.name}")
            for predictor in gate.predictors[1:]
        )
        self.predictors = *count_predictors, gate_mean, *gate_auxiliaries
        self.name = ""

    @property
    def cache_key(self) -> tuple[Hashable, ...]:
        return *super().cache_key, self.gate.cache_key

    @property
    def coefficient_scale(self) -> str:
        gate_scale = f"{self.gate.name} {self.gate.coefficient_scale}"
        return f"{self.base.coefficient_scale}, with zeros by a {gate_scale}"

    def _to_base_etas(self, eta: tuple[Value, ...]) -> tuple[Value, ...]:
        log_zero = self.gate.log_density(0.0, 1.0, *eta[self._gate_start :])
        return *eta[: self._gate_start], log_zero - log1mexp(log_zero)

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        return self.base.log_density(y, w, *self._to_base_etas(eta))

    def mean(self, w: Value, *eta: Value) -> Value:
        return self.base.mean(w, *self._to_base_etas(eta))

    def draw_response(self, rng: np.random.Generator, w: Floats, *eta: Value) -> Value:
        return self.base.draw_response(rng, w, *self._to_base_etas(eta))

    def get_initial_predictors(self, data: InitialisationData) -> list[list[Value]]:
        gate_auxiliaries = [0.0] * (len(self.gate.predictors) - 1)
        return [
            [*count_etas, self.gate.link.apply(LINKS["logit"].complement(logit)), *gate_auxiliaries]
            for *count_etas, logit in self.base.get_initial_predictors(data)
        ]
