"""The Cox proportional hazards family. For its partial likelihood, see `models.cox`."""

import numpy as np

from akaike.families.family import Family
from akaike.runtime.arrays import Bools, Floats


class Cox(Family):
    name = "cox"
    support = "Surv(time, event)"
    links = ("log",)
    measure = "partial"
    has_intercept = False
    supports_random_effects = False
    uses_firth = True

    @property
    def coefficient_scale(self) -> str:
        return "log hazard"

    def is_in_support(self, y: Floats, w: Floats) -> Bools:
        return np.asarray(y >= 0)
