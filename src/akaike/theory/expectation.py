"""Expectations under a distribution, by quadrature or summation, with error bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from akaike.runtime.arrays import Floats
from akaike.theory.distribution import Distribution
from akaike.theory.tails import Integrand, TailRule, UnreliableExpectationError, analyse_tail

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
_BREAKPOINT_PROBABILITIES = np.array(
    [1e-6, 1e-3, 0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98, 1 - 1e-3, 1 - 1e-6]
)
_MAX_BISECTIONS = 60
_MAX_PANELS = 20_000
_MASS_TOLERANCE = 1e-8


class NonFiniteIntegrandError(Exception):
    """The integrand is not finite at `x`, where the distribution has mass."""

    def __init__(self, x: Floats) -> None:
        self.x = x


@dataclass(frozen=True)
class Expectation:
    value: Floats
    error: Floats
    #: Sorted nodes and weights of the quadrature rule, reusable for similar integrands.
    x: Floats
    weights: Floats


def compute_breakpoints(distribution: Distribution) -> Floats:
    """Return the points at which to split the quadrature, so that no narrow mode is missed."""
    try:
        points = distribution.call_method("ppf", _BREAKPOINT_PROBABILITIES)
    # SciPy's generic quantile solver can fail in the extreme tails.
    except ValueError, RuntimeError:
        points = distribution.call_method("ppf", np.array([0.25, 0.5, 0.75]))
    edges = getattr(getattr(distribution.frozen, "dist", None), "_hbins", ())
    components = [
        Distribution(component, "") for component in getattr(distribution.frozen, "components", ())
    ]
    return np.concatenate(
        [points[np.isfinite(points)], edges, *map(compute_breakpoints, components)]
    )


def compute_expectation(
    distribution: Distribution,
    integrand: Integrand,
    breakpoints: Sequence[float] | Floats = (),
    tolerance: float = 1e-12,
) -> Expectation:
    """Compute E[`integrand`(X)] under `distribution`.

    Raises `DivergentExpectationError`, `NonFiniteIntegrandError` or `UnreliableExpectationError`
    instead of returning an unreliable value.
    """
    with np.errstate(all="ignore"):
        rule = _build_rule(distribution, integrand, np.asarray(breakpoints, dtype=float), tolerance)
        nonzero = np.flatnonzero(rule.weights)
        order = nonzero[np.argsort(rule.x[nonzero], kind="stable")]
        x, weights = rule.x[order], rule.weights[order]
        values = _evaluate_integrand(integrand, x, weights)
    mass = weights.sum()
    if not abs(mass - 1) < _MASS_TOLERANCE:
        raise UnreliableExpectationError(
            f"the evaluated probabilities of {distribution.label} sum to {mass:.9g}"
        )
    value = values @ weights / mass + rule.correction
    return Expectation(value, rule.error + np.zeros_like(value), x, weights / mass)


class _ExpectationRule(NamedTuple):
    x: Floats
    weights: Floats
    error: Floats | float = 0.0
    correction: Floats | float = 0.0


def _combine_rules(
    rules: Sequence[_ExpectationRule | TailRule], mixture_weights: Sequence[float]
) -> _ExpectationRule:
    pairs = list(zip(mixture_weights, rules, strict=True))
    return _ExpectationRule(
        np.concatenate([rule.x for rule in rules]),
        np.concatenate([weight * rule.weights for weight, rule in pairs]),
        sum(weight * rule.error for weight, rule in pairs),
        sum(weight * rule.correction for weight, rule in pairs),
    )


def _build_rule(
    distribution: Distribution, integrand: Integrand, breakpoints: Floats, tolerance: float
) -> _ExpectationRule:
    if distribution.atoms is not None:
        return _ExpectationRule(distribution.atoms, distribution.frozen.dist.pk)
    if hasattr(distribution.frozen, "components"):  # The modes of a mixture may be far apart.
        components = [
            Distribution(component, distribution.label)
            for component in distribution.frozen.components
        ]
        rules = [
            _build_rule(component, integrand, breakpoints, tolerance) for component in components
        ]
        return _combine_rules(rules, distribution.frozen.weights)
    lower, median, upper = distribution.call_method("ppf", np.array([0.25, 0.5, 0.75])).tolist()
    width = max(upper - lower, 1.0) if distribution.discrete else (upper - lower) / 2
    if not 0 < width < np.inf:
        raise UnreliableExpectationError(
            f"the spread of {distribution.label} is not representable in floating point"
        )
    left, right = (analyse_tail(distribution, integrand, median, width, side) for side in (-1, 1))
    first, last = left.breakpoints[-1], right.breakpoints[-1]
    if distribution.discrete:
        x = first + np.arange(round(last - first) + 1)
        central_rule = _ExpectationRule(x, np.exp(distribution.log_density(x)))
    else:
        tail_edges = [
            np.append(tail.breakpoints[::4], tail.breakpoints[-1]) for tail in (left, right)
        ]
        edges = np.unique(
            np.concatenate([*tail_edges, compute_breakpoints(distribution), breakpoints])
        )
        central_rule = _integrate_adaptively(
            distribution, integrand, edges[(edges >= first) & (edges <= last)], tolerance
        )
    return _combine_rules([left, central_rule, right], [1, 1, 1])


def _evaluate_integrand(integrand: Integrand, x: Floats, weights: Floats) -> Floats:
    values = np.where(weights != 0, integrand(x), 0.0)
    if not (finite := np.isfinite(values).all(axis=0)).all():
        raise NonFiniteIntegrandError(x[~finite])
    return values


def _integrate_panels(
    distribution: Distribution, integrand: Integrand, low: Floats, high: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the Gauss nodes and weights, one row per panel, and the panel integrals.

    The first row of integrals is of 1, and the remaining rows are of `integrand`.
    """
    half_width = ((high - low) / 2)[:, None]
    x = low[:, None] + half_width * (1 + _NODES)
    weights = np.exp(distribution.log_density(x) + np.log(half_width * _WEIGHTS))
    if not np.isfinite(weights).all():
        raise UnreliableExpectationError(
            f"the density of {distribution.label} cannot be evaluated everywhere"
        )
    values = _evaluate_integrand(integrand, x.ravel(), weights.ravel()).reshape(-1, *x.shape)
    return x, weights, np.vstack([weights.sum(axis=1), (values * weights).sum(axis=2)])


def _integrate_adaptively(
    distribution: Distribution, integrand: Integrand, edges: Floats, tolerance: float
) -> _ExpectationRule:
    """Bisect each panel until its integrals converge to within `tolerance`."""
    low, high = edges[:-1], edges[1:]
    x, weights, integrals = _integrate_panels(distribution, integrand, low, high)
    max_change = tolerance * (np.abs(integrals).sum(axis=1, keepdims=True) + 1e-3)
    nodes, masses, error = [], [], np.zeros(len(integrals))
    for depth in range(_MAX_BISECTIONS):
        middle = low + (high - low) / 2
        low, high = np.append(low, middle), np.append(middle, high)
        finer_x, finer_weights, finer_integrals = _integrate_panels(
            distribution, integrand, low, high
        )
        change = np.abs(np.add(*np.split(finer_integrals, 2, axis=1)) - integrals)
        converged = (change <= max_change).all(axis=0)
        converged |= depth == _MAX_BISECTIONS - 1 or len(low) > _MAX_PANELS
        nodes.append(x[converged].ravel())
        masses.append(weights[converged].ravel())
        error += change[:, converged].sum(axis=1)
        needs_refinement = np.tile(~converged, 2)
        if not needs_refinement.any():
            break
        low = low[needs_refinement]
        high = high[needs_refinement]
        integrals = finer_integrals[:, needs_refinement]
        x, weights = finer_x[needs_refinement], finer_weights[needs_refinement]
    return _ExpectationRule(np.concatenate(nodes), np.concatenate(masses), error[1:])
