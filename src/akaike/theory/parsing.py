"""Parsing of distribution strings such as "normal(mean=1, sd=2)", without evaluating code."""

import math
import re
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

lazy from scipy import stats

from akaike.runtime.errors import InputError, check_choice, format_list, format_suggestion
from akaike.univariate import scipy_adapter
from akaike.univariate.catalogue import FAMILIES, SCIPY_NAMES
from akaike.univariate.family import UnivariateFamily

_CALL_PATTERN = re.compile(r"(\w+)\s*(?:\(([^()]*)\))?")
_SYNTAX_HINT = "Write it like 'normal(mean=1, sd=2)'."
_DEFAULT_PARAMS = {
    "mean": 0.0,
    "sd": 1.0,
    "location": 0.0,
    "scale": 1.0,
    "meanlog": 0.0,
    "sdlog": 1.0,
}

type AliasConversion = tuple[str, Callable[[float], float]]
#: Common aliases: the parameter that each represents, and the conversion of its value.
_ALIASES: dict[str, list[AliasConversion]] = {
    "var": [("sd", math.sqrt)],
    "variance": [("sd", math.sqrt)],
    "mu": [("mean", float), ("meanlog", float)],
    "sigma": [("sd", float), ("sdlog", float)],
    "loc": [("location", float)],
    "size": [("shape", float)],
    "theta": [("shape", float)],
    "xi": [("shape", float)],
    "alpha": [("a", float)],
    "beta": [("b", float)],
    "shape1": [("a", float)],
    "shape2": [("b", float)],
    "rate": [("scale", lambda rate: 1 / rate), ("mean", float)],
    "scale": [("rate", lambda scale: 1 / scale)],
    "mean": [("rate", lambda mean: 1 / mean), ("p", lambda mean: 1 / (1 + mean))],
}
#: Aliases whose meaning depends on the family, and the families in which they are accepted.
_ALIAS_FAMILIES = {
    "rate": ("gamma", "poisson"),
    "size": ("negbin", "zero_inflated_negbin"),
    "theta": ("negbin", "zero_inflated_negbin"),
    "xi": ("gev", "generalized_pareto"),
}


def parse_distribution(text: str) -> Any:
    """Return the frozen SciPy distribution that `text` describes."""
    match = _CALL_PATTERN.fullmatch(text.strip())
    if match is None:
        raise InputError(f"{text[:60]!r} is not a distribution. {_SYNTAX_HINT}")
    name, arguments = match[1].lower(), _parse_arguments(match[2] or "")
    if name not in FAMILIES:
        return _create_scipy_distribution(name, arguments)
    family = FAMILIES[name].to_separable()
    params = validate_params(family, arguments)
    # Only locations and scales have defaults, so a Poisson mean has none.
    defaults = (
        _DEFAULT_PARAMS if family.support[0] < 0 else {**_DEFAULT_PARAMS, "mean": None, "rate": 1.0}
    )
    missing = [
        key
        for key in _get_parameter_names(family)
        if key not in params and defaults.get(key) is None
    ]
    if missing:
        raise InputError(f"{name} needs a value for {format_list(missing)}. {_SYNTAX_HINT}")
    default_params = {key: defaults.get(key) or 0.0 for key in _get_parameter_names(family)}
    return family.freeze_params(default_params | params)


def _get_parameter_names(family: UnivariateFamily) -> list[str]:
    return [parameter.name for parameter in family.parameters]


def _parse_arguments(text: str) -> dict[str, float]:
    arguments: dict[str, float] = {}
    for item in filter(None, (item.strip() for item in text.split(","))):
        name, _, value = (part.strip() for part in item.partition("="))
        if name in arguments:
            raise InputError(f"{name} is given twice. {_SYNTAX_HINT}")
        numerator, slash, denominator = value.partition("/")
        try:
            arguments[name] = float(numerator) / (float(denominator) if slash else 1)
        except ValueError, ZeroDivisionError:
            raise InputError(f"{item[:60]!r} is not a name and a number. {_SYNTAX_HINT}") from None
    return arguments


def validate_params(family: UnivariateFamily, arguments: Mapping[str, object]) -> dict[str, float]:
    """Return `arguments` under the canonical names of `family`, after checking their ranges."""
    transforms = {parameter.name: parameter.transform for parameter in family.parameters}
    params: dict[str, float] = {}
    for alias, value in arguments.items():
        name, convert = _resolve_alias(family, alias)
        if name in params:
            raise InputError(f"{family.name}'s {name} is given twice. Drop {alias}.")
        try:
            params[name] = convert(float(value)) if isinstance(value, Real) else math.nan
        except ValueError, ZeroDivisionError:
            params[name] = math.nan
        if not transforms[name].is_valid(params[name]):
            raise InputError(
                f"{alias}={value!r} is out of range: {family.name}'s {name} must be "
                f"{transforms[name].range_description}."
            )
    return params


def _resolve_alias(family: UnivariateFamily, alias: str) -> AliasConversion:
    names = _get_parameter_names(family)
    if alias in names:
        return alias, float
    if family.name in _ALIAS_FAMILIES.get(alias, (family.name,)):
        for name, convert in _ALIASES.get(alias, ()):
            if name in names:
                return name, convert
    raise InputError(
        f"{family.name} has no parameter {alias!r}.{format_suggestion(str(alias), names)} "
        f"It has {format_list(names)}."
    )


def _create_scipy_distribution(name: str, arguments: dict[str, float]) -> Any:
    family: Any = getattr(stats, name, None)
    if not scipy_adapter.is_classic_family(family):
        check_choice("distribution", name, FAMILIES)
    try:
        return family(
            **{"loc" if key == "location" else key: value for key, value in arguments.items()}
        )
    except TypeError:
        names = [family.shapes, "loc", None if scipy_adapter.is_discrete(family) else "scale"]
        alternative = f", or write {SCIPY_NAMES[name]}(...)" if name in SCIPY_NAMES else ""
        raise InputError(
            f"SciPy's {name} takes {', '.join(filter(None, names))}. Name those{alternative}."
        ) from None
