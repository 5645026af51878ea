"""Transforms between conventional parameters and optimisation coordinates."""

from typing import NamedTuple

import numpy as np

from akaike.families.links import LINKS, Link
from akaike.numerics.tracing import Value


class ParameterTransform(NamedTuple):
    """The transform parameter = origin + span × link.mean(sign × coordinate)."""

    link: Link
    low: float = 0.0
    high: float = np.inf
    sign: int = 1
    origin: float = 0.0
    span: float = 1.0
    #: An endpoint of the range that is itself a valid value. Its coordinate is 0.
    limit: float | None = None
    #: Within this many units of `limit`, the family's derivatives suffer cancellation.
    margin: float = 0.0

    def to_parameter(self, coordinate: Value) -> Value:
        return self.origin + self.span * self.link.mean(self.sign * np.asarray(coordinate))

    def to_coordinate(self, parameter: Value) -> Value:
        return self.sign * self.link.apply((parameter - self.origin) / self.span) + 0.0

    def compute_derivative(self, parameter: Value) -> Value:
        """Compute the derivative of the coordinate with respect to `parameter`."""
        link_slope = self.link.mean_derivative(self.sign * self.to_coordinate(parameter))
        return self.sign / (self.span * link_slope)

    def is_valid(self, parameter: float) -> bool:
        return self.low < parameter < self.high or parameter == self.limit

    @property
    def range_description(self) -> str:
        if self.high < np.inf:
            template = (
                "at least {:g} and below {:g}" if self.limit == 0 else "between {:g} and {:g}"
            )
            return template.format(self.low, self.high)
        return {-np.inf: "finite", 0: "positive"}.get(self.low, f"above {self.low:g}")


def build_interval_transform(low: float, high: float) -> ParameterTransform:
    """Build the transform for a parameter in (`low`, `high`). `low` must be finite."""
    if high < np.inf:
        return ParameterTransform(LINKS["logit"], low, high, origin=low, span=high - low)
    return ParameterTransform(LINKS["log"], low, origin=low)


REAL = ParameterTransform(LINKS["identity"], -np.inf)
LOG, MINUS_LOG = ParameterTransform(LINKS["log"]), ParameterTransform(LINKS["log"], sign=-1)
#: Maps an infinite parameter to the coordinate 0, so that it is a valid value.
RECIPROCAL = ParameterTransform(LINKS["inverse"], limit=np.inf, margin=1e-5)
#: −log(1 − parameter), which attains a proportion of 0 but not of 1.
PROPORTION = ParameterTransform(
    LINKS["log"], 0, 1, sign=-1, origin=1, span=-1, limit=0, margin=1e-9
)
