"""The Kullback–Leibler divergence of any pair of distributions."""

from typing import Any

import numpy as np

from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError
from akaike.theory import vectors
from akaike.theory.closed_forms import compute_closed_form_kl
from akaike.theory.distribution import Distribution, to_distribution
from akaike.theory.expectation import (
    NonFiniteIntegrandError,
    compute_breakpoints,
    compute_expectation,
)
from akaike.theory.tails import DivergentExpectationError, UnreliableExpectationError

_RELATIVE_TOLERANCE = 1e-8
_ABSOLUTE_TOLERANCE = 1e-11
# Between these tail probabilities of f, a zero density is a gap in the support, not underflow.
_MIN_TAIL_PROBABILITY = 1e-12


def compute_divergence(g: Any, f: Any) -> float:
    if vectors.is_vector(g) and vectors.is_vector(f):
        return vectors.compute_vector_kl(g, f)
    if vectors.is_multivariate_normal(g) and vectors.is_multivariate_normal(f):
        return vectors.compute_multivariate_normal_kl(g, f)
    for is_kind in (vectors.is_vector, vectors.is_multivariate_normal):
        if is_kind(g) or is_kind(f):
            raise InputError(
                "g and f are of different kinds. Give two distributions of one variable, two "
                "multivariate normals, or two vectors of probabilities."
            )
    return compute_univariate_kl(to_distribution(g, "g"), to_distribution(f, "f"))


def compute_univariate_kl(g: Distribution, f: Distribution) -> float:
    require_same_kind(g, f.label, f.discrete)
    # For a circular distribution, any interval of one period is a valid support.
    support = (g.support[0], g.support[0] + f.period) if f.period else f.support
    if not g.discrete and (has_mass_outside(g, *support) or (f.period and np.isinf(support).any())):
        return np.inf
    closed_form_value = compute_closed_form_kl(g, f)
    return compute_numerical_kl(g, f) if closed_form_value is None else closed_form_value


def require_same_kind(truth: Distribution, model_label: str, discrete: bool) -> None:
    if truth.discrete != discrete:
        discrete_label, continuous_label = (
            (truth.label, model_label) if truth.discrete else (model_label, truth.label)
        )
        raise InputError(
            f"{discrete_label} is discrete and {continuous_label} is continuous, and a "
            "probability cannot be compared with a density. Give two discrete or two continuous "
            "distributions."
        )


def has_mass_outside(g: Distribution, low: Any, high: Any) -> Any:
    """Return whether `g` has probability mass outside [`low`, `high`]."""
    first, last = g.support
    if g.atoms is not None:
        first, last = g.atoms[g.frozen.dist.pk > 0][[0, -1]]
    # An endpoint is a location plus a multiple of a scale, so it has rounding error.
    magnitudes = [abs(endpoint) for endpoint in (first, last) if np.isfinite(endpoint)]
    tolerance = 4 * np.spacing(max(magnitudes, default=0))
    return (first + (tolerance if first else 0) < low) | (last - (tolerance if last else 0) > high)


def compute_numerical_kl(g: Distribution, f: Distribution) -> float:
    """Compute the divergence by quadrature or summation, ignoring any closed form."""
    if g.discrete and has_mass_outside(g, *f.support) and g.call_method("var") != 0:
        return np.inf
    if g.scipy_spec[0] and f.scipy_spec[0] and not g.discrete:
        # The divergence is invariant to rescaling, and standardising g preserves precision.
        origin, scale = g.scipy_spec[1]["loc"], g.scipy_spec[1]["scale"]
        g, f = g.rescale(origin, scale), f.rescale(origin, scale)

    def compute_log_ratio(x: Floats) -> Floats:
        return (g.log_density(x) - f.log_density(x))[None]

    try:
        breakpoints = () if g.discrete else compute_breakpoints(f)
        expectation = compute_expectation(g, compute_log_ratio, breakpoints)
        value, error = float(expectation.value[0]), float(expectation.error[0])
        if error <= _RELATIVE_TOLERANCE * value + _ABSOLUTE_TOLERANCE:
            return max(value, 0.0)
        reason = f"it is about {value:.4g}, but its error may be as large as {error:.1g}"
    except DivergentExpectationError:
        return np.inf
    except (NonFiniteIntegrandError, UnreliableExpectationError) as failure:
        x = failure.x if isinstance(failure, NonFiniteIntegrandError) else compute_breakpoints(g)
        if _has_support_gap(f, x):
            return np.inf
        reason = (
            str(failure)
            if isinstance(failure, UnreliableExpectationError)
            else f"{f.label} underflows"
        )
    raise InputError(
        f"The divergence of {f.label} from {g.label} cannot be computed reliably: {reason}. "
        "Use arbitrary precision, such as mpmath's, for this pair."
    )


def _has_support_gap(f: Distribution, x: Floats) -> bool:
    """Return whether the density of `f` is exactly 0, not by underflow, at any point of `x`."""
    x = x[f.log_density(x) == -np.inf]
    if f.atoms is not None:
        return bool(len(x))
    cdf = f.call_method("cdf", x)
    outside = ((x < f.support[0]) | (x > f.support[1])) & (f.period is None)
    is_interior = (cdf > _MIN_TAIL_PROBABILITY) & (cdf < 1 - _MIN_TAIL_PROBABILITY)
    return bool((outside | is_interior).any())
