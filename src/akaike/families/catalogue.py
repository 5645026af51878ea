"""The regression families, by name."""

from pkgutil import resolve_name

import numpy as np

from akaike.families.family import Family
from akaike.families.links import LINKS
from akaike.families.names import FAMILY_CLASS_PATHS
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError, check_choice, format_list

FAMILIES: dict[str, type[Family]] = {
    name: resolve_name(f"akaike.families.{path}") for name, path in FAMILY_CLASS_PATHS.items()
}
_ALIAS_HINTS = {
    "nbinom2": "family='negbin'",
    "negative.binomial": "family='negbin'",
    "nbinom1": "family='negbin1'",
    "quasipoisson": "family='poisson' with criterion='qaicc'",
    "quasibinomial": "family='binomial' with criterion='qaicc'",
    "Gamma": "family='gamma'",
    "inverse.gaussian": "family='inverse_gaussian'",
    "beta_family": "family='beta'",
    "t_family": "family='t'",
    "truncated_poisson": "family='poisson' with hurdle() in the formula",
    "truncated_nbinom2": "family='negbin' with hurdle() in the formula",
    "zip": "family='poisson' with zero() in the formula",
    "zinb": "family='negbin' with zero() in the formula",
    "normal": "family='gaussian'",
    "logistic": "family='binomial'",
}


def build_family(name: str, link: str | None = None) -> Family:
    if isinstance(name, str) and name in _ALIAS_HINTS:
        raise InputError(f"Unknown family {name!r}. The equivalent is {_ALIAS_HINTS[name]}.")
    family_class = FAMILIES[check_choice("family", name, FAMILIES)]
    link = family_class.links[0] if link is None else check_choice("link", link, LINKS)
    if link not in family_class.links:
        raise InputError(
            f"The {name} family has no {link} link. It has {format_list(family_class.links)}."
        )
    return family_class(LINKS[link])


def get_generalising_families(name: str) -> list[str]:
    """Return the names of the families that have `name` as a special case."""
    return [
        other_name
        for other_name, family_class in FAMILIES.items()
        if name in family_class.special_cases
    ]


def find_supporting_family(y: Floats) -> str:
    """Return the name of the most restrictive family that supports the finite values `y`."""
    ones = np.ones(len(y))
    return next(name for name in FAMILIES if build_family(name).is_in_support(y, ones).all())
