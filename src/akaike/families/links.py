"""Link functions between a mean and its linear predictor, for arrays or traced values."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import ndtri

from akaike.numerics.special import (
    HALF_LOG_2PI,
    expit,
    log_inverse_cloglog,
    log_ndtr,
    ndtr,
    softplus,
)
from akaike.numerics.tracing import Value

type LinkFunction = Callable[[Value], Value]


@dataclass(frozen=True)
class Link:
    name: str
    apply: LinkFunction
    _mean: LinkFunction
    _mean_derivative: LinkFunction
    #: Whether the predictor is dimensionless and every real value gives a valid mean.
    is_unbounded: bool = True
    #: Numerically stable forms, if any, for a probability p: 1 - p, and (log p, log(1 - p)).
    _complement: LinkFunction | None = None
    _log_probabilities: LinkFunction | None = None
    #: False if its functions accept only arrays.
    is_traceable: bool = True

    @np.errstate(all="ignore")
    def mean(self, eta: Value) -> Value:
        return self._mean(eta)

    @np.errstate(all="ignore")
    def mean_derivative(self, eta: Value) -> Value:
        return self._mean_derivative(eta)

    def log_mean(self, eta: Value) -> Value:
        return eta if self._mean is np.exp else np.log(self.mean(eta))

    def complement(self, eta: Value) -> Value:
        return 1 - self.mean(eta) if self._complement is None else self._complement(eta)

    def log_probabilities(self, eta: Value) -> Value:
        """Return log p and log(1 - p)."""
        if self._log_probabilities is None:
            return self.log_mean(eta), np.log1p(-self.mean(eta))
        return self._log_probabilities(eta)

    def __reduce__(self) -> tuple[Callable[..., Link], tuple[object, ...]]:
        return _get_link, (self.name,)


def _probit(p: Value) -> Value:
    return ndtri(p)


LINKS = {
    link.name: link
    for link in [
        Link(
            "logit",
            lambda p: np.log(p / (1 - p)),
            expit,
            lambda e: expit(e) * expit(-e),
            _complement=lambda e: expit(-e),
            _log_probabilities=lambda e: (-softplus(-e), -softplus(e)),
        ),
        Link(
            "probit",
            _probit,
            ndtr,
            lambda e: np.exp(-(e**2) / 2 - HALF_LOG_2PI),
            _complement=lambda e: ndtr(-e),
            _log_probabilities=lambda e: (log_ndtr(e), log_ndtr(-e)),
        ),
        Link(
            "cloglog",
            lambda p: np.log(-np.log1p(-p)),
            lambda e: -np.expm1(-np.exp(e)),
            lambda e: np.exp(e - np.exp(e)),
            _complement=lambda e: np.exp(-np.exp(e)),
            _log_probabilities=lambda e: (log_inverse_cloglog(e), -np.exp(e)),
        ),
        Link("log", np.log, np.exp, np.exp),
        Link("inverse", np.reciprocal, lambda e: 1 / e, lambda e: -1 / e**2, False),
        Link("identity", np.positive, np.positive, np.ones_like, False),
        Link("sqrt", np.sqrt, lambda e: np.where(e < 0, np.nan, e * e), lambda e: 2 * e, False),
    ]
}
#: Minus the log cumulative hazard, for confidence limits of a survival probability.
LOG_LOG = Link(
    "loglog",
    lambda p: -np.log(-np.log(p)),
    lambda e: np.exp(-np.exp(-e)),
    lambda e: np.exp(-e - np.exp(-e)),
)
POSITIVE_LINKS = ("log", "identity", "inverse", "sqrt")
PROBABILITY_LINKS = ("logit", "probit", "cloglog")


def _get_link(name: str) -> Link:
    return LINKS[name]
