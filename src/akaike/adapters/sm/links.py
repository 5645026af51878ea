"""Convert statsmodels links. They clip probabilities, so native links are used if possible."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from akaike.families.links import LINKS, Link

_POWER_LINK_NAMES = {1: "identity", -1: "inverse", 0.5: "sqrt"}
_LATENT_LINK_NAMES = {"logistic": "logit", "norm": "probit", "gumbel_l": "cloglog"}


@dataclass(frozen=True)
class _AdaptedLink(Link):
    #: The factory function and its argument, by which the link is pickled.
    source: tuple[Any, ...] = ()

    def __reduce__(self) -> Any:
        return self.source[0], self.source[1:]


def convert_glm_link(link: Any) -> Link:
    name, power = type(link).__name__.lower(), getattr(link, "power", None)
    if power is not None:
        name = _POWER_LINK_NAMES.get(power, f"power {power:g}")
    if name in LINKS:
        return LINKS[name]
    if power is not None:
        functions = link, lambda eta: np.exp(np.log(eta) / power), link.inverse_deriv
        return _AdaptedLink(name, *functions, is_unbounded=False, source=(convert_glm_link, link))
    return _AdaptedLink(
        name,
        link,
        link.inverse,
        link.inverse_deriv,
        is_traceable=False,
        source=(convert_glm_link, link),
    )


def convert_latent_distribution(distribution: Any) -> Link:
    """Return the link for the `distribution` of an ordinal model's latent variable."""
    name = getattr(distribution, "dist", distribution).name
    if name in _LATENT_LINK_NAMES and not hasattr(distribution, "dist"):
        return LINKS[_LATENT_LINK_NAMES[name]]
    functions = distribution.ppf, distribution.cdf, distribution.pdf
    return _AdaptedLink(
        name,
        *functions,
        _complement=distribution.sf,
        is_traceable=False,
        source=(convert_latent_distribution, distribution),
    )


def make_complement_link(link: Link) -> Link:
    """Return the link for a predictor that `link` maps to the probability of no event."""
    return _AdaptedLink(
        f"{link.name} of no event",
        lambda p: link.apply(1 - p),
        link.complement,
        lambda eta: np.negative(link.mean_derivative(eta)),
        link.is_unbounded,
        link.mean,
        lambda eta: link.log_probabilities(eta)[::-1],
        is_traceable=link.is_traceable,
        source=(make_complement_link, link),
    )
