"""Adapters from SciPy distributions to families, with finite-difference derivatives."""

import itertools
from typing import Any

import numpy as np
lazy from scipy import stats

from akaike.numerics.finite_differences import Jet
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError, check_choice
from akaike.runtime.warning_filters import ignore_warnings
from akaike.univariate import scipy_adapter
from akaike.univariate.catalogue import FAMILIES, SCIPY_NAMES
from akaike.univariate.family import DistributionParameter, Theta, UnivariateFamily
from akaike.univariate.parameter_transforms import LOG, REAL, build_interval_transform
from akaike.univariate.weighted_statistics import compute_median_and_spread

_MAX_GRID_POINTS = 400
_START_COUNT = 3


def resolve_family(candidate: Any) -> tuple[str, UnivariateFamily]:
    """Return the name and family of `candidate`: a name, SciPy family or distribution."""
    if isinstance(candidate, str):
        if candidate in FAMILIES or candidate in SCIPY_NAMES:
            return candidate, FAMILIES[SCIPY_NAMES.get(candidate, candidate)]
        if not scipy_adapter.is_classic_family(getattr(stats, candidate, None)):
            check_choice("distribution", candidate, FAMILIES)
        candidate = getattr(stats, candidate)
    if scipy_adapter.is_classic_family(candidate):
        if candidate.name in SCIPY_NAMES and type(candidate).__module__.startswith("scipy."):
            return resolve_family(candidate.name)
        family: UnivariateFamily = _ClassicScipyFamily(candidate)
    elif scipy_adapter.is_new_style_family(candidate):
        # SciPy's class is the standard logistic, with no location or scale parameter.
        if candidate.__name__ == "Logistic" and not getattr(candidate, "_parameterizations", None):
            return candidate.__name__, FAMILIES["logistic"]
        family = _NewStyleScipyFamily(candidate)
        if not family.parameters:
            raise InputError(
                f"The class {family.name} has no parameters to estimate. Pass a family with a "
                "location and scale, such as scipy.stats.rayleigh, or an instance to rank it as a "
                "fixed distribution."
            )
    elif (distribution := scipy_adapter.to_fixed_distribution(candidate)) is not None:
        family = _FixedDistributionFamily(distribution)
    else:
        raise InputError(
            f"A {type(candidate).__name__} is not a distribution family. Give a name, such as "
            "'weibull', or a SciPy distribution, such as scipy.stats.rayleigh."
        )
    return family.name, family


def _build_parameter(
    family_name: str, name: str, endpoints: Any, is_integer: bool
) -> DistributionParameter:
    if is_integer:
        raise InputError(
            f"{family_name}'s parameter {name} is a whole number, which cannot be estimated here. "
            "Give the distribution with all its parameters set."
        )
    low, high = (np.nan if isinstance(endpoint, str) else float(endpoint) for endpoint in endpoints)
    if not np.isfinite(low):
        return DistributionParameter(name, REAL)
    return DistributionParameter(
        name, build_interval_transform(low, high if np.isfinite(high) else np.inf)
    )


class _ScipyFamily(UnivariateFamily):
    has_closed_support = True
    is_multimodal = True

    @property
    def has_moving_support(self) -> bool:  # type: ignore[override]
        return not self.discrete

    def log_density(self, x: Floats, theta: Theta) -> Floats:
        return self.call_scipy("logpmf" if self.discrete else "logpdf", theta, x)

    def compute_jet(self, x: Floats, theta: Theta) -> Jet:
        return self.differentiate(lambda coordinates: self.log_density(x, coordinates), theta)

    def log_tails(self, x: Floats, theta: Theta) -> tuple[Floats, Floats]:
        return self.call_scipy("logcdf", theta, x), self.call_scipy("logsf", theta, x)

    def get_member_support(self, theta: Theta) -> tuple[Any, Any]:
        low, high = scipy_adapter.call_method(self.freeze(theta), "support")
        return low, high

    def is_non_smooth_at(self, theta: Floats) -> bool:
        return True

    def _to_scipy_arguments(self, theta: Theta) -> dict[str, Any]:
        pairs = zip(self.parameters, theta, strict=True)
        return {
            parameter.name: parameter.transform.to_parameter(coordinate)
            for parameter, coordinate in pairs
        }

    def get_initial_values(self, x: Floats, w: Floats) -> list[Theta]:
        starts = []
        for values, weights in zip(x, np.broadcast_to(w, x.shape), strict=True):
            with ignore_warnings():  # SciPy warns at many extreme grid points.
                grid = self._build_initial_grid(values, weights)
                logliks = self.log_density(values, grid.T[:, :, None]) @ weights
            order = np.argsort(-np.where(np.isfinite(logliks), logliks, -np.inf), kind="stable")
            starts.append(grid[np.resize(order, _START_COUNT)])
        return list(np.transpose(starts, (1, 2, 0))[..., None])

    def _build_initial_grid(self, x: Floats, w: Floats) -> Floats:
        """Build candidate initial coordinates, one set per row."""
        median, spread = (float(statistic[0]) for statistic in compute_median_and_spread(x, w))
        locations = [median, x[0] - spread, x[-1] + spread]
        log_scales = [np.log(abs(median) + 1e-300), np.log(spread)]
        return _build_grid(
            [0.0, 1.0, -1.0, 3.0, -3.0, *locations, *log_scales], len(self.parameters)
        )


def _build_grid(values: list[float], dimensions: int) -> Floats:
    values_per_axis = max(2, int(_MAX_GRID_POINTS ** (1 / max(dimensions, 1))))
    return np.array(list(itertools.product(values[:values_per_axis], repeat=dimensions)))


class _ClassicScipyFamily(_ScipyFamily):
    """A classic SciPy family with free shapes, scale and location.

    The location of a family on the positive numbers is fixed at 0.
    """

    def __init__(self, family: Any) -> None:
        self.family, self.name = family, str(family.name)
        self.discrete = scipy_adapter.is_discrete(family)
        if hasattr(family, "_shape_info"):
            shapes = [
                (shape.name, shape.endpoints, shape.integrality) for shape in family._shape_info()
            ]
        else:
            names = (family.shapes or "").replace(",", " ").split()
            shapes = [(name, (-np.inf, np.inf), False) for name in names]
        self.parameters = tuple(_build_parameter(self.name, *shape) for shape in shapes)
        self._shape_count = len(shapes)
        self.has_location = not (self.discrete or (family.a >= 0 and family.b == np.inf))
        if self.has_location:
            self.parameters += (DistributionParameter("loc", REAL),)
        else:
            self.support = (min(float(family.a), 0.0) if not self.discrete else family.a, family.b)
        if not self.discrete:
            self.parameters += (DistributionParameter("scale", LOG),)

    def get_units(self, theta: Theta) -> Floats:
        unit = np.ones_like(theta)
        if self.has_location:
            unit[-2] = np.exp(theta[-1])
        return unit

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        return self.family, self._to_scipy_arguments(theta)

    def _build_initial_grid(self, x: Floats, w: Floats) -> Floats:
        """Build a grid of shapes, each scaled to match the quartiles or the range of `x`."""
        if self.discrete:
            return super()._build_initial_grid(x, w)
        shapes = _build_grid([0.1, 1.0, -1.0, 2.5, -0.3, 4.0, -2.5], self._shape_count)
        standard_theta = [*shapes.T, *np.zeros((1 + self.has_location, len(shapes)))]
        median, spread = compute_median_and_spread(x, w)
        probabilities = np.linspace(0, 1, 5)[:, None]
        low, lower, middle, upper, high = self.call_scipy("ppf", standard_theta, probabilities)
        if not self.has_location:
            scales = [median / middle, 4 * median / middle, 0.99 * x[0] / low, 1.01 * x[-1] / high]
            return np.vstack([np.column_stack([shapes, np.log(scale)]) for scale in scales])
        scale, margin = 2 * spread / (upper - lower), spread / 10
        covering_scale = (x[-1] - x[0] + 2 * margin) / (high - low)
        location_scale_pairs = [
            (median - scale * middle, scale),
            (median - 4 * scale * middle, 4 * scale),
            (x[0] - margin - scale * low, scale),
            (x[-1] + margin - scale * high, scale),
            (x[0] - margin - covering_scale * low, covering_scale),
        ]
        return np.vstack(
            [
                np.column_stack([shapes, location, np.log(pair_scale)])
                for location, pair_scale in location_scale_pairs
            ]
        )


class _NewStyleScipyFamily(_ScipyFamily):
    """A new-style SciPy class, with only the parameters that it declares."""

    def __init__(self, scipy_class: Any) -> None:
        self.scipy_class, self.name = scipy_class, str(scipy_class.__name__)
        self.discrete = scipy_adapter.is_discrete(scipy_class)
        parameterizations = getattr(scipy_class, "_parameterizations", None)
        declared = parameterizations[0].parameters if parameterizations else {}
        domains = {name: parameter.domain for name, parameter in declared.items()}
        self.parameters = tuple(
            _build_parameter(self.name, name, domain.endpoints, "Integer" in type(domain).__name__)
            for name, domain in domains.items()
        )

    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        return self.scipy_class, self._to_scipy_arguments(theta)

    def call_scipy(self, method: str, theta: Theta, *args: object, **options: object) -> Floats:
        values = scipy_adapter.call_method(self.freeze(theta), method, *args, **options)
        return np.asarray(values, float)


class _FixedDistributionFamily(_NewStyleScipyFamily):
    """A fully specified distribution, with no parameters to estimate."""

    parameters = ()

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution
        self.name = scipy_adapter.format_distribution(distribution)
        self.discrete = scipy_adapter.is_discrete(distribution)

    def freeze(self, theta: Theta) -> Any:
        return self.distribution
