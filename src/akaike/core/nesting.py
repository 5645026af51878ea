"""The point from which a model restarts when a nested model has a higher likelihood."""

from typing import NamedTuple

from akaike.runtime.arrays import Floats

#: Log-likelihoods that differ by less than this are treated as the same maximum.
LOGLIK_TOLERANCE = 1e-6


class FittedPoint(NamedTuple):
    """A fitted distribution of the rows, independent of the design's parameterisation."""

    #: Each linear predictor by name and row, without random effects. Scales are log variances.
    etas: dict[str, Floats]
    #: The covariance of two random effects, keyed by their grouping and their two names.
    covariances: dict[tuple[object, str, str], float]
    #: If set, a fit accepts the point as its solution with this status and does not iterate.
    status: int | None = None
