"""The interface of a univariate distribution family.

A family is parameterised by coordinates `theta` that suit an optimiser: logs of positive
parameters, and reciprocals of parameters that may be infinite. `theta[i]` broadcasts against the
values, so one call evaluates many fits. Derivatives are scaled by `get_units`, which makes them,
and every step computed from them, independent of the unit of the data. Callers must suppress
floating-point warnings.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import stats

from akaike.families import family as regression
from akaike.numerics.finite_differences import Jet, compute_numerical_jet, extrapolate_jet
from akaike.numerics.jets import CompiledJet
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Bools, Floats
from akaike.univariate.parameter_transforms import ParameterTransform
from akaike.univariate.weighted_statistics import (
    compute_leave_one_out_sums,
    weighted_mean,
    weighted_quantile,
)

type Theta = Floats | Sequence[Floats]

_JET_CACHE: dict[tuple[type, str], CompiledJet] = {}


class DistributionParameter(NamedTuple):
    name: str
    transform: ParameterTransform
    #: The bounds of the coordinate during estimation.
    lower: float = -np.inf
    upper: float = np.inf


class UnivariateFamily(ABC):
    name: str
    parameters: tuple[DistributionParameter, ...]
    discrete = False
    #: The union of the supports of all members. It includes its endpoints only if
    #: `has_closed_support`.
    support: tuple[float, float] = (-np.inf, np.inf)
    has_closed_support = False
    #: Whether the log density is twice differentiable in every parameter.
    is_smooth = True
    #: Whether the log density is quadratic, so that its expectation needs only two moments.
    is_quadratic = False
    #: Whether the likelihood can have local maxima, so that a warm start may miss the global one.
    is_multimodal = False
    #: Whether the endpoints of the support depend on the parameters.
    has_moving_support = False
    #: The last coordinate of the estimates that `solve_on_boundary` returns.
    boundary_shape: float | None = None
    #: Whether the family is a candidate when the user specifies none.
    is_default_candidate = True
    #: The names of its special and limiting cases, in addition to those of the regression family of
    #: the same name.
    special_cases: tuple[str, ...] = ()

    @abstractmethod
    def log_density(self, x: Value, theta: Theta) -> Value:
        """Return the log density at `x` within `support`, using traceable NumPy operations."""

    @abstractmethod
    def log_tails(self, x: Floats, theta: Theta) -> tuple[Floats, Floats]:
        """Return log P(X ≤ x) and log P(X > x) for finite `x` within `support`."""

    @abstractmethod
    def to_scipy(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        """Return the SciPy family, or its name, and the arguments equivalent to `theta`."""

    def compute_jet(self, x: Floats, theta: Theta) -> Jet:
        """Compute the log density and its first two derivatives.

        At a limiting case they are extrapolated from a nearby interior point.
        """
        if (key := (type(self), self.name)) not in _JET_CACHE:
            _JET_CACHE.setdefault(key, CompiledJet(self.log_density, len(theta)))
        coordinates, unit = np.asarray(theta), self.get_units(theta)
        interior = coordinates.copy()
        for i in (i for i, parameter in enumerate(self.parameters) if parameter.transform.margin):
            interior[i] = np.maximum(coordinates[i], self.parameters[i].transform.margin * unit[i])
        jet = _JET_CACHE[key](x, interior, unit)
        is_shifted = interior > coordinates
        if not is_shifted.any():
            return jet
        return extrapolate_jet(jet, np.where(is_shifted, (coordinates - interior) / unit, 0.0))

    def differentiate(self, function: Callable[[Floats], Floats], theta: Theta) -> Jet:
        return compute_numerical_jet(
            function, np.asarray(theta), self.get_units(theta), *self.get_bounds()
        )

    def get_units(self, theta: Theta) -> Floats:
        """Return, for each coordinate, a change that alters the distribution substantially."""
        return np.ones_like(theta)

    @property
    def location_mask(self) -> Bools:
        """A mask of the coordinate, if any, that is a pure location parameter."""
        is_shiftable = not self.discrete and bool(np.isinf(self.support).all())
        return np.array([is_shiftable and parameter.name == "loc" for parameter in self.parameters])

    def get_bounds(self) -> tuple[Floats, Floats]:
        lower = np.array([parameter.lower for parameter in self.parameters])
        return lower, np.array([parameter.upper for parameter in self.parameters])

    def get_initial_values(self, x: Floats, w: Floats) -> list[Theta]:
        """Return initial values of `theta` for sorted samples `x` (one per row), weights `w`."""
        solution = self.solve(x, w)
        assert solution is not None, "A family must override `get_initial_values` or `solve`."
        return [solution]

    def solve(self, x: Floats, w: Floats) -> Theta | None:
        """Return the closed-form maximum-likelihood estimate, or None if there is none."""
        return None

    def solve_bounded(self, x: Floats, w: Floats, lower: Floats, upper: Floats) -> Theta | None:
        """Return the closed-form estimate within `lower` and `upper`, or None.

        Needed by non-smooth families, for which Newton's method fails.
        """
        return None

    def solve_leave_one_out(self, x: Floats, w: Floats) -> Theta | None:
        """Return the closed-form estimates without one copy of each value, or None."""
        return None

    def solve_on_boundary(self, x: Floats, w: Floats) -> Theta | None:
        """Return the best estimate on a boundary that Newton's method cannot reach, or None."""
        return None

    def is_non_smooth_at(self, theta: Floats) -> bool:
        """Return whether a failure at `theta` may be due to non-differentiability.

        Otherwise a failed maximisation means that there is no maximum.
        """
        # For a shape below −½, the density has infinite slope at the endpoint of the support.
        return not self.is_smooth or (self.boundary_shape is not None and bool(theta[-1] < -0.5))

    def to_separable(self) -> UnivariateFamily:
        """Return the same family with one coordinate for each conventional parameter."""
        return self

    def to_params(self, theta: Floats) -> dict[str, float]:
        with np.errstate(all="ignore"):
            pairs = zip(self.parameters, theta, strict=True)
            return {
                parameter.name: float(parameter.transform.to_parameter(coordinate))
                for parameter, coordinate in pairs
            }

    def to_coordinates(self, params: Mapping[str, float]) -> Floats:
        return np.array(
            [
                parameter.transform.to_coordinate(float(params[parameter.name]))
                for parameter in self.parameters
            ]
        )

    def freeze_params(self, params: Mapping[str, float]) -> Any:
        """Return the frozen distribution with `params`, free of round-trip rounding error."""
        with np.errstate(all="ignore"):
            family, arguments = self._resolve_scipy_family(self.to_coordinates(params))

        def restore_value(value: float) -> float:
            matches = (
                original
                for original in params.values()
                if abs(original - value) <= 1e-13 * abs(value) < np.inf
            )
            return min(matches, key=lambda original: abs(original - value), default=float(value))

        return family(**{name: restore_value(value) for name, value in arguments.items()})

    def is_in_support(self, x: Floats) -> Bools:
        """Return a mask of the exact values `x` that lie in the support of some member."""
        low, high = self.support
        inside = (x >= low) & (x <= high) if self.has_closed_support else (x > low) & (x < high)
        return inside & (x == np.floor(x)) if self.discrete else inside

    def get_member_support(self, theta: Theta) -> tuple[Any, Any]:
        return self.support

    def quantile(self, p: Floats | float, theta: Theta) -> Floats:
        return self.call_scipy("ppf", theta, p)

    def mean(self, theta: Theta) -> Floats:
        return self.call_scipy("mean", theta)

    def freeze(self, theta: Theta) -> Any:
        family, arguments = self._resolve_scipy_family(theta)
        return family(**arguments)

    def call_scipy(self, method: str, theta: Theta, *args: object, **options: object) -> Floats:
        """Call `method` of the SciPy distribution without freezing it, which takes 0.5 ms."""
        family, arguments = self._resolve_scipy_family(theta)
        return np.asarray(getattr(family, method)(*args, **arguments, **options), dtype=float)

    def _resolve_scipy_family(self, theta: Theta) -> tuple[Any, dict[str, Any]]:
        with np.errstate(all="ignore"):
            family, arguments = self.to_scipy(theta)
        return getattr(stats, family) if isinstance(family, str) else family, arguments


class RegressionBackedFamily(UnivariateFamily):
    """An intercept-only regression family, reparameterised."""

    regression_family: regression.Family

    def to_predictors(self, *theta: Value) -> Sequence[Value]:
        """Convert `theta` to the linear predictors of `regression_family`."""
        return theta

    def log_density(self, x: Value, theta: Theta) -> Value:
        return self.regression_family.log_density(x, 1.0, *self.to_predictors(*theta))

    def log_tails(self, x: Floats, theta: Theta) -> tuple[Floats, Floats]:
        return self.regression_family.array_log_tails(x, 1.0, *self.to_predictors(*theta))

    def quantile(self, p: Floats | float, theta: Theta) -> Floats:
        return np.asarray(self.regression_family.quantile(p, 1.0, *self.to_predictors(*theta)))


def log_reciprocal(coordinate: Value) -> Value:
    """Return −log(`coordinate`), finite at 0 but large enough to give the limiting case."""
    return -np.log(coordinate + 1e-100)


class SufficientStatisticFamily(UnivariateFamily):
    """A family whose estimate is a function of a few sample means.

    The statistics are centred on the median to avoid cancellation far from the origin.
    """

    @abstractmethod
    def compute_statistics(self, x: Floats, median: Floats, span: Floats) -> list[Floats]: ...

    @abstractmethod
    def solve_from_means(self, means: list[Floats], median: Floats, span: Floats) -> Theta: ...

    def solve(self, x: Floats, w: Floats) -> Theta:
        return self._solve(x, w, lambda statistic: weighted_mean(statistic, w))

    def solve_leave_one_out(self, x: Floats, w: Floats) -> Theta:
        remaining_weight = w.sum(-1, keepdims=True) - 1
        return self._solve(
            x, w, lambda statistic: compute_leave_one_out_sums(statistic, w) / remaining_weight
        )

    def _solve(self, x: Floats, w: Floats, compute_mean: Callable[[Floats], Floats]) -> Theta:
        median = weighted_quantile(x, w, 0.5)
        span = x[..., -1:] - x[..., :1]
        statistics = self.compute_statistics(x, median, span)
        means = [compute_mean(statistic) for statistic in statistics]
        return self.solve_from_means(means, median, span)
