"""The negative binomial with variance μ (1 + φ). The dispersion is φ; 0 gives the Poisson."""

import numpy as np

from akaike.families.family import InitialisationData
from akaike.families.negbin import Negbin
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats


class Negbin1(Negbin):
    name = "negbin1"
    links = ("log",)
    special_cases = ("poisson",)
    dispersion_description = "phi: the variance is mean * (1 + phi)"
    variance = None  # type: ignore[assignment]

    def compute_theta(self, *eta: Value) -> Value:
        return np.exp(eta[0] - eta[1])

    def get_initial_auxiliary(self, data: InitialisationData, mean: Floats) -> list[list[float]]:
        excess_variance = data.weighted_mean((data.y - mean) ** 2) / data.weighted_mean(mean) - 1
        return [[np.log(max(excess_variance, 0.1))], [np.log(1e-3)]]
