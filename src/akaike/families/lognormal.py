"""The lognormal family: positive values whose log is normal."""

from akaike.families.links import LINKS
from akaike.families.location_scale import LogLocationScale
from akaike.numerics.special import HALF_LOG_2PI, log_ndtr
from akaike.numerics.tracing import Value


class Lognormal(LogLocationScale):
    name = "lognormal"
    has_lognormal_errors = True

    def standard_log_density(self, z: Value, *shapes: Value) -> Value:
        return -0.5 * (z * z) - HALF_LOG_2PI

    def standard_log_tails(self, z: Value, *shapes: Value) -> tuple[Value, Value]:
        return log_ndtr(z), log_ndtr(-z)

    def standard_quantile(self, p: Value, *shapes: Value) -> Value:
        return LINKS["probit"].apply(p)

    def log_moment(self, scale: Value) -> Value:
        return scale * scale / 2
