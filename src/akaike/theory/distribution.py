"""A uniform interface to a known univariate distribution."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy import stats

from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError, UnavailableError
from akaike.runtime.warning_filters import ignore_warnings
from akaike.theory.parsing import parse_distribution
from akaike.univariate import scipy_adapter

# At this many interquartile ranges from 0, a standardised value has lost five significant digits.
_MAX_LOCATION_IQR_RATIO = 1e5


@dataclass(frozen=True, eq=False)
class Distribution:
    frozen: Any
    label: str

    @cached_property
    def discrete(self) -> bool:
        return scipy_adapter.is_discrete(self.frozen)

    @cached_property
    def support(self) -> tuple[float, float]:
        if self.period:
            centre = self.scipy_spec[1]["loc"]
            return centre - self.period / 2, centre + self.period / 2
        low, high = self.call_method("support")
        return float(low), float(high)

    @cached_property
    def period(self) -> float | None:
        """The period of a circular distribution, whose density SciPy repeats on the real line."""
        name, arguments = self.scipy_spec
        return 2 * np.pi * arguments["scale"] if name == "vonmises" else None

    @cached_property
    def precision_warning(self) -> str:
        """The cause and remedy if floating-point resolution is coarse for the spread, or ""."""
        lower, median, upper = self.call_method("ppf", np.array([0.25, 0.5, 0.75]))
        if self.discrete or not abs(median) > _MAX_LOCATION_IQR_RATIO * (upper - lower):
            return ""
        return (
            f"The location of {self.label} is too large, relative to its spread, for "
            "floating-point precision. Move it nearer to 0."
        )

    @cached_property
    def scipy_spec(self) -> tuple[str, dict[str, float]]:
        """The SciPy family name and all its arguments, or ("", {}) for other distributions."""
        frozen = self.frozen
        if type(frozen).__name__ in ("Normal", "StandardNormal"):
            return "norm", {"loc": float(frozen.mu), "scale": float(frozen.sigma)}
        if not (
            scipy_adapter.is_frozen(frozen) and type(frozen.dist).__module__.startswith("scipy.")
        ):
            return "", {}
        # The name of a table of values or of a histogram is user-defined, so it is not reliable.
        if not type(frozen.dist).__name__.endswith("_gen"):
            return "", {}
        arguments = scipy_adapter.get_frozen_arguments(frozen)
        if any(np.ndim(value) for value in arguments.values()):
            return "", {}
        float_arguments = {name: float(value) for name, value in arguments.items()}
        return frozen.dist.name, {"loc": 0.0, "scale": 1.0} | float_arguments

    @cached_property
    def atoms(self) -> Floats | None:
        """The support points of a discrete distribution defined by a table, or None."""
        if not (scipy_adapter.is_frozen(self.frozen) and hasattr(self.frozen.dist, "xk")):
            return None
        location = scipy_adapter.get_frozen_arguments(self.frozen).get("loc", 0.0)
        return np.asarray(self.frozen.dist.xk + location)

    def call_method(self, method: str, *args: object, **options: object) -> Floats:
        with np.errstate(all="ignore"):
            values = scipy_adapter.call_method(self.frozen, method, *args, **options)
            return np.asarray(values, dtype=float)

    def draw_samples(self, size: tuple[int, int], rng: np.random.Generator) -> Floats:
        if not self.period:
            return self.call_method("rvs", size=size, random_state=rng)
        # SciPy wraps its samples around 0, regardless of the support.
        arguments = self.scipy_spec[1]
        return arguments["loc"] + arguments["scale"] * rng.vonmises(0, arguments["kappa"], size)

    def log_density(self, x: Floats) -> Floats:
        name, arguments = self.scipy_spec
        if name == "laplace":  # SciPy takes the log of the density, which underflows.
            scale = arguments["scale"]
            return np.asarray(-np.abs(x - arguments["loc"]) / scale - np.log(2 * scale))
        with ignore_warnings():  # The extreme tails are evaluated intentionally.
            values = self._evaluate_logpdf(x)
        # Where SciPy computes log(pdf), subnormal densities have too few significant digits.
        method = getattr(getattr(self.frozen, "dist", None), "_logpdf", None)
        if getattr(method, "__qualname__", "") == "rv_continuous._logpdf":
            values[values < -700] = -np.inf
        return values

    def _evaluate_logpdf(self, x: Floats) -> Floats:
        try:
            return self.call_method("logpdf", x)
        except OverflowError:
            if x.size == 1:
                return np.full(x.shape, np.nan)
            halves = np.array_split(x.ravel(), 2)
            return np.concatenate([self._evaluate_logpdf(half) for half in halves]).reshape(x.shape)

    def rescale(self, origin: float, scale: float) -> Distribution:
        """Return the distribution of (X − `origin`) / `scale`. Requires a name in `scipy_spec`."""
        name, arguments = self.scipy_spec
        transformed = {
            "loc": (arguments["loc"] - origin) / scale,
            "scale": arguments["scale"] / scale,
        }
        return Distribution(getattr(stats, name)(**(arguments | transformed)), self.label)


def to_distribution(value: object, parameter: str) -> Distribution:
    """Convert `value` to a `Distribution`. `parameter` is its name in error messages."""
    if isinstance(value, str):
        distribution = Distribution(parse_distribution(value), " ".join(value.split()))
    else:
        frozen = scipy_adapter.to_fixed_distribution(_unwrap_fit(value, parameter))
        if frozen is None:
            raise InputError(_format_type_error(value, parameter))
        distribution = Distribution(frozen, scipy_adapter.format_distribution(frozen))
    try:
        support = distribution.call_method("support")
    except TypeError, ValueError:
        support = np.full(2, np.nan)
    if support.shape != (2,):
        raise InputError(f"{parameter} is an array of distributions. Give one at a time.")
    if np.isnan(support).any():
        raise InputError(
            f"{parameter}, {distribution.label}, has a parameter out of range. Correct it."
        )
    return distribution


def _unwrap_fit(value: object, parameter: str) -> object:
    try:
        return getattr(value, "distribution", value)
    except UnavailableError as reason:
        raise InputError(
            f"{parameter} is a fit with no distribution: {reason}. Use another."
        ) from None


def _format_type_error(value: object, parameter: str) -> str:
    if scipy_adapter.is_classic_family(value) or scipy_adapter.is_new_style_family(value):
        return (
            f"{parameter} is an unfrozen family. Give its parameters, as in scipy.stats.gamma(2)."
        )
    return (
        f"{parameter} must be a distribution of one variable, not a {type(value).__name__}. Give a "
        "SciPy distribution, a fitted one, or text such as 'normal(mean=1, sd=2)'."
    )
