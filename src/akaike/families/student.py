"""Student's t family, for heavy tails. Infinite degrees of freedom give the normal."""

import numpy as np
lazy from scipy.special import stdtr, stdtrit

from akaike.families.family import LOCATION, LOG_SCALE, FamilyPredictor, InitialisationData
from akaike.families.location_scale import LocationScale
from akaike.families.tail_quadrature import integrate_log_tails
from akaike.numerics.codes import AUXILIARY
from akaike.numerics.special import HALF_LOG_2PI, log1mexp, log_ndtr, log_scaled_rising_factorial
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats


class StudentT(LocationScale):
    name = "t"
    concave_links = ()
    special_cases = ("gaussian",)
    # With fewer than 1 degree of freedom, the likelihood is unbounded.
    predictors = (LOCATION, LOG_SCALE, FamilyPredictor(None, AUXILIARY, "df", 0.0, 30.0, np.exp))

    @property
    def coefficient_scale(self) -> str:
        return "identity link"

    def standard_log_density(self, z: Value, *shapes: Value) -> Value:
        df = np.exp(shapes[0])
        constant = log_scaled_rising_factorial(0.5 * df, 0.5) - HALF_LOG_2PI
        return constant - 0.5 * (df + 1) * np.log1p(z * z * np.exp(-shapes[0]))

    def standard_log_tails(self, z: Value, *shapes: Value) -> tuple[Value, Value]:
        # On the asinh scale, the tails decay exponentially.
        def log_density(x: Value) -> Value:
            exp_x, exp_minus_x = np.exp(x), np.exp(-x)
            sinh, cosh = 0.5 * (exp_x - exp_minus_x), 0.5 * (exp_x + exp_minus_x)
            return self.standard_log_density(sinh, *shapes) + np.log(cosh)

        abs_z = np.where(z < 0, -z, z)
        abs_asinh = np.log(abs_z + np.sqrt(1 + z * z))
        return integrate_log_tails(log_density, np.where(z < 0, -abs_asinh, abs_asinh), 0.0, 0.5)

    def array_log_tails(self, y: Floats, w: Value, *eta: Value) -> tuple[Value, Value]:
        z, df = self._standardise(y, w, *eta), np.exp(eta[2])
        smaller_tail = np.where(df < 1e20, np.log(stdtr(df, -np.abs(z))), log_ndtr(-np.abs(z)))
        larger_tail = log1mexp(smaller_tail)
        log_cdf = np.where(z < 0, smaller_tail, larger_tail)
        log_sf = np.where(z < 0, larger_tail, smaller_tail)
        return log_cdf, log_sf

    def cdf(self, y: Floats, w: Value, *eta: Value) -> Value:
        return stdtr(np.exp(eta[2]), self._standardise(y, w, *eta))

    def standard_quantile(self, p: Value, *shapes: Value) -> Value:
        return np.copysign(stdtrit(np.exp(shapes[0]), p), p - 0.5)  # SciPy gives +∞ at 0.

    def draw_response(self, rng: np.random.Generator, w: Floats, *eta: Value) -> Value:
        return eta[0] + np.exp(self.log_scale(w, *eta)) * rng.standard_t(np.exp(eta[2]), len(w))

    def get_initial_predictors(self, data: InitialisationData) -> list[list[Value]]:
        ((fitted, log_sd),) = super().get_initial_predictors(data)
        robust = fitted
        for _ in range(8):  # Huber regression, by winsorising the residuals.
            threshold = 1.5 * np.median(np.abs(data.y - robust))
            robust = data.project(robust + np.clip(data.y - robust, -threshold, threshold))
        log_scale = max(np.log(threshold), log_sd - 10)
        # The likelihood can have a minimum between the bounds of the degrees of freedom.
        return [[robust, log_scale, 1.5], [robust, log_scale - 1, 0.0], [fitted, log_sd, 5.0]]
