"""The exponential family, with constant hazard: the Weibull with a scale of 1."""

import numpy as np

from akaike.families.family import LOCATION, Family, InitialisationData
from akaike.families.weibull import Weibull
from akaike.numerics.tracing import Value


class Exponential(Weibull):
    name = "exponential"
    predictors = (LOCATION,)
    weight_option = ""

    def log_scale(self, w: Value, *eta: Value) -> Value:
        return 0.0

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        """Return the log density without the Weibull's log y, so that it is valid at 0."""
        return -eta[0] - y * np.exp(-eta[0])

    def get_initial_predictors(self, data: InitialisationData) -> list[list[Value]]:
        return Family.get_initial_predictors(self, data)
