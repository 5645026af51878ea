"""The Kullback–Leibler projection of a distribution onto a family, with J and K."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from akaike.numerics.finite_differences import Jet, get_triangle_indices
from akaike.numerics.maximiser import MaximiserStatus
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError
from akaike.theory.constrained_family import ConstrainedFamily, to_constrained_family
from akaike.theory.distribution import Distribution
from akaike.theory.divergence import has_mass_outside, require_same_kind
from akaike.theory.expectation import (
    Expectation,
    NonFiniteIntegrandError,
    compute_breakpoints,
    compute_expectation,
)
from akaike.theory.tails import DivergentExpectationError, Integrand, UnreliableExpectationError
from akaike.univariate.cells import Cells
from akaike.univariate.likelihood import to_batch_derivatives

# The optimiser's tolerances assume a log-likelihood of many rows, so scale the weights to match.
_EFFECTIVE_SAMPLE_SIZE = 1e4
_MAX_ITERATIONS = 8
_TOLERANCE = 1e-7


@dataclass(frozen=True)
class KLProjection:
    #: `truth` and `theta` are relative to the origin of `model`.
    truth: Distribution
    model: ConstrainedFamily
    theta: Floats
    expected_loglik: float
    kl: float
    #: Indexed by the free conventional parameters. NaN, with a note, where undefined.
    J: Floats
    K: Floats
    trace: float
    notes: list[str]


def compute_kl_projection(truth: Distribution, model: ConstrainedFamily) -> KLProjection:
    family = model.family
    require_same_kind(truth, family.name, family.discrete)
    # Floating-point resolution is coarse far from 0, so shift the origin if the family has a
    # location parameter.
    if model.family.location_mask.any() and (origin := truth.scipy_spec[1].get("loc")):
        truth, model = truth.rescale(origin, 1.0), model.with_origin(origin)
    initial_sample = _build_quantile_sample(truth)
    if has_mass_outside(truth, *family.support) or (
        truth.discrete and not family.is_in_support(initial_sample.lower).all()
    ):
        raise InputError(
            f"{truth.label} has values that {family.name} cannot produce, so the divergence is "
            "infinite for all parameters. Choose a family with a wider support."
        )
    notes: list[str] = []
    with np.errstate(all="ignore"):
        try:
            theta, expectation = _maximise_expected_loglik(truth, model, initial_sample)
            J, K, trace = _compute_information_matrices(truth, model, theta, notes)
        except _ZeroShapeRequiredError:
            zero_shape_model = to_constrained_family(family.name, {**model.fixed, "shape": 0.0})
            theta, expectation = _maximise_expected_loglik(
                truth, zero_shape_model.with_origin(model.origin), initial_sample
            )
            notes.append("Only shape 0 covers the truth's support, so J and K do not apply.")
            J = K = np.full((model.k, model.k), np.nan)
            trace = np.nan
    expected, kl = expectation.value[:2]
    return KLProjection(
        truth, model, theta, float(expected), max(float(kl), 0.0), J, K, trace, notes
    )


class _ZeroShapeRequiredError(Exception):
    """The optimal GEV or generalized Pareto is bounded where the true support is unbounded."""


def _build_quantile_sample(truth: Distribution) -> Cells:
    quantiles = truth.call_method("ppf", np.linspace(0.02, 0.98, 25))
    x = np.sort(np.append(quantiles, compute_breakpoints(truth)[2:9]))
    return Cells(x[None], np.ones((1, len(x))))


def _maximise_expected_loglik(
    truth: Distribution, model: ConstrainedFamily, initial_sample: Cells
) -> tuple[Floats, Expectation]:
    """Alternate between fitting the weighted quadrature nodes and adapting them to the fit."""
    family = model.family
    theta = _extend_support(truth, model, model.fit(initial_sample).theta[0], margin=0.1)
    converged = False
    for _ in range(_MAX_ITERATIONS):
        expectation = _compute_loglik_and_kl(truth, model, theta)
        if converged:
            if (expectation.error > _TOLERANCE * (1 + np.abs(expectation.value)))[:2].any():
                break
            return theta, expectation
        if not family.is_smooth and not truth.discrete:
            updated = _fit_laplace(truth, model)
            status = MaximiserStatus.CONVERGED
        else:
            nodes = Cells(expectation.x[None], _EFFECTIVE_SAMPLE_SIZE * expectation.weights[None])
            (updated,), _, (status,) = model.fit(nodes, theta)
        feasible = _extend_support(truth, model, _snap_to_bounds(model, updated), margin=1e-12)
        if family.boundary_shape is not None and feasible[-1] == 0 and abs(updated[-1]) > 1e-6:
            raise _ZeroShapeRequiredError
        if status != MaximiserStatus.CONVERGED:
            break
        steps = np.abs(updated - np.array([theta, feasible]))
        converged = bool((steps <= 1e-6 * family.get_units(theta)).all())
        theta = feasible
    raise InputError(
        f"The pseudo-true parameters of {model.label} for {truth.label} cannot be computed "
        "reliably: the expected log-likelihood has no well-defined maximum. "
        + (truth.precision_warning or "Try another family, or fix a parameter.")
    )


def _snap_to_bounds(model: ConstrainedFamily, theta: Floats) -> Floats:
    """Return `theta` with each value within quadrature error of a bound set to that bound."""
    for bound in (model.space.lower, model.space.upper):
        theta = np.where(np.abs(theta - bound) < 1e-9 * model.family.get_units(theta), bound, theta)
    return theta


def _extend_support(
    truth: Distribution, model: ConstrainedFamily, theta: Floats, margin: float
) -> Floats:
    """Adjust `theta` to cover the support of `truth`, which finite nodes span only in part."""
    support = model.family.get_member_support(theta)
    if model.family.boundary_shape is None or not has_mass_outside(truth, *support):
        return theta
    side = int(theta[-1] < 0)
    if model.family.location_mask.any():
        shift = truth.support[side] - support[side] - np.sign(theta[-1]) * margin * np.exp(theta[1])
    else:
        shift = np.log(truth.support[side] / support[side]) + margin
    if np.isfinite(shift):
        return np.array([theta[0] + shift * model.free_mask[0], *theta[1:]])
    return np.append(theta[:-1], 0.0) if model.free_mask[-1] else theta


def _fit_laplace(truth: Distribution, model: ConstrainedFamily) -> Floats:
    """Fit the Laplace family, the only non-smooth one, whose median the nodes would miss."""
    location = float(truth.call_method("ppf", 0.5) if model.free_mask[0] else model.space.lower[0])
    with translate_expectation_errors(truth, model):
        expectation = compute_expectation(truth, lambda x: np.abs(x - location)[None], [location])
    return np.array([location, np.log(model.fixed.get("scale", expectation.value[0]))])


def _compute_loglik_and_kl(
    truth: Distribution, model: ConstrainedFamily, theta: Floats
) -> Expectation:
    """Compute the expectations of the model's log density and of the log density ratio."""

    def integrand(x: Floats) -> Floats:
        value = model.family.log_density(x, theta)
        return np.array([value, truth.log_density(x) - value])

    with translate_expectation_errors(truth, model):
        if has_mass_outside(truth, *model.family.get_member_support(theta)):
            raise DivergentExpectationError
        return compute_expectation(truth, integrand, _get_nonsmooth_points(model, theta))


@contextmanager
def translate_expectation_errors(truth: Distribution, model: ConstrainedFamily) -> Iterator[None]:
    """Raise `InputError` with the reason if an expectation that η requires fails."""
    try:
        yield
    except DivergentExpectationError:
        raise InputError(
            f"The expected log-likelihood of {model.label} is -inf under {truth.label}: a moment "
            "that it needs does not exist. Choose a family with heavier tails."
        ) from None
    except (UnreliableExpectationError, NonFiniteIntegrandError) as error:
        reason = (
            error
            if isinstance(error, UnreliableExpectationError)
            else "the model's density vanishes"
        )
        raise InputError(
            f"The expected log-likelihood of {model.label} under {truth.label} cannot be computed "
            f"reliably: {reason}. {truth.precision_warning or 'Try another family.'}"
        ) from None


def _get_nonsmooth_points(model: ConstrainedFamily, theta: Floats) -> Floats:
    return theta[: int(not model.family.is_smooth)]


def _compute_information_matrices(
    truth: Distribution, model: ConstrainedFamily, theta: Floats, notes: list[str]
) -> tuple[Floats, Floats, float]:
    family = model.family
    nan_matrix = np.full((model.k, model.k), np.nan)
    if model.is_on_boundary(theta):
        notes.append("The nearest member is at the edge of the range, where J and K do not apply.")
        return nan_matrix, nan_matrix, np.nan

    def compute_jet(x: Floats) -> Jet:
        return family.compute_jet(x[None], theta[:, None, None])

    def compute_curvature(x: Floats) -> Floats:
        hessians = model.restrict_to_free(to_batch_derivatives(compute_jet(x)).hessian)
        return -hessians.reshape(len(x), -1).T

    def compute_score_products(x: Floats) -> Floats:
        score = np.array(compute_jet(x).score)[model.free_mask, 0]
        return (score[:, None] * score).reshape(-1, len(x))

    J = _compute_expected_matrix("J", compute_curvature, truth, model, theta, notes)
    K = _compute_expected_matrix("K", compute_score_products, truth, model, theta, notes)
    if not family.is_smooth and model.free_mask[0]:
        # The curvature at the non-differentiable point is a point mass, weighted by the true
        # density there.
        J[0, 0] += 2 * np.exp(theta[1] + truth.log_density(theta[:1])[0])
    trace = np.nan
    if np.isfinite(J).all() and np.linalg.eigvalsh(J)[0] <= 1e-12 * np.abs(J).max():
        notes.append("J is singular, so the trace does not exist.")
    elif np.isfinite(J).all() and not np.isnan(K).all():
        trace = np.inf if np.isinf(K).any() else float(np.trace(np.linalg.solve(J, K)))
    pairs = zip(family.parameters, model.get_params(theta).values(), strict=True)
    slopes = np.array(
        [parameter.transform.compute_derivative(np.float64(value)) for parameter, value in pairs]
    )
    slopes /= family.get_units(theta)
    factors = model.restrict_to_free(np.outer(slopes, slopes))
    return J * factors, K * factors, trace


def _compute_expected_matrix(
    name: str,
    integrand: Integrand,
    truth: Distribution,
    model: ConstrainedFamily,
    theta: Floats,
    notes: list[str],
) -> Floats:
    """Compute the expectation of each entry of `integrand`.

    A divergent entry is infinite on the diagonal of K, and NaN elsewhere.
    """
    matrix = np.full((model.k, model.k), np.nan)
    is_divergent = is_unreliable = False

    def compute_entry(entry: int) -> float:
        expectation = compute_expectation(
            truth, lambda x: integrand(x)[[entry]], _get_nonsmooth_points(model, theta), 1e-10
        )
        if expectation.error[0] > _TOLERANCE * (1 + abs(expectation.value[0])):
            raise UnreliableExpectationError
        return float(expectation.value[0])

    for i, j in get_triangle_indices(model.k):
        try:
            matrix[i, j] = matrix[j, i] = compute_entry(i * model.k + j)
        except DivergentExpectationError:
            is_divergent = True
            matrix[i, j] = np.inf if name == "K" and i == j else np.nan
        except UnreliableExpectationError, NonFiniteIntegrandError:
            is_unreliable = True
    if is_divergent:
        notes.append(
            f"{name} needs a moment of {truth.label} that does not exist, so the trace is not "
            "finite."
        )
    elif is_unreliable:
        note = f"{name} cannot be computed accurately, so the trace is unknown."
        notes.append(f"{note} {truth.precision_warning}".strip())
    return matrix
