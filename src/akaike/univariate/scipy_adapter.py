"""A common interface to SciPy's classic and new-style distribution objects."""

from typing import Any

import numpy as np

_NEW_STYLE_METHOD_NAMES = {
    "ppf": "icdf",
    "isf": "iccdf",
    "sf": "ccdf",
    "logsf": "logccdf",
    "var": "variance",
}


def _has_base_named(cls: type, *names: str) -> bool:
    # Compare names, because SciPy exports none of these classes and is slow to import.
    return any(base.__name__ in names for base in cls.__mro__)


def is_classic_family(candidate: object) -> bool:
    return _has_base_named(type(candidate), "rv_continuous", "rv_discrete")


def is_frozen(candidate: object) -> bool:
    return _has_base_named(type(candidate), "rv_frozen")


def is_new_style_family(candidate: object) -> bool:
    return isinstance(candidate, type) and _has_base_named(candidate, "_ProbabilityDistribution")


def is_new_style_distribution(candidate: object) -> bool:
    return is_new_style_family(type(candidate))


def is_discrete(candidate: Any) -> bool:
    candidate = candidate.dist if is_frozen(candidate) else candidate
    cls = candidate if isinstance(candidate, type) else type(candidate)
    return _has_base_named(cls, "rv_discrete", "DiscreteDistribution")


def to_fixed_distribution(candidate: Any) -> Any | None:
    """Return `candidate` as a fully specified distribution, or None if it is not one.

    A classic family without shape parameters is frozen at its defaults.
    """
    if is_frozen(candidate) or is_new_style_distribution(candidate):
        return candidate
    return candidate() if is_classic_family(candidate) and not candidate.numargs else None


def call_method(distribution: Any, method: str, *args: object, **options: object) -> Any:
    """Call `method` by its classic name. "logpdf" means "logpmf" if discrete."""
    if method == "logpdf" and is_discrete(distribution):
        method = "logpmf"
    if not is_new_style_distribution(distribution):
        return getattr(distribution, method)(*args, **options)
    if method == "rvs":
        return distribution.sample(options["size"], rng=options["random_state"])
    return getattr(distribution, _NEW_STYLE_METHOD_NAMES.get(method, method))(*args)


def get_frozen_arguments(frozen: Any) -> dict[str, Any]:
    """Return the arguments of a `frozen` distribution by name."""
    shapes = (frozen.dist.shapes or "").replace(",", " ").split()
    return dict(zip([*shapes, "loc", "scale"], frozen.args, strict=False)) | dict(frozen.kwds)


def format_distribution(distribution: Any) -> str:
    if not is_frozen(distribution):
        return " ".join(str(distribution).split())
    formatted = (
        f"{name}={np.ravel(value)[0]:.6g}"
        for name, value in get_frozen_arguments(distribution).items()
    )
    return f"{distribution.dist.name}({', '.join(formatted)})"
