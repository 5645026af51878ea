"""The expected log-likelihood η of many parameter vectors near the pseudo-true one."""

import numpy as np

from akaike.numerics.special import HALF_LOG_2PI
from akaike.runtime.arrays import Floats
from akaike.theory.divergence import has_mass_outside
from akaike.theory.expectation import NonFiniteIntegrandError, compute_expectation
from akaike.theory.kl_projection import KLProjection, translate_expectation_errors
from akaike.theory.tails import DivergentExpectationError, Integrand, UnreliableExpectationError
from akaike.univariate.cells import Cells
from akaike.univariate.likelihood import compute_log_likelihood

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)
# Far below any Monte Carlo error, even after multiplication by n.
_TOLERANCE = 1e-10
# If the outermost nodes contribute this much to η, the integral may diverge beyond them.
_MAX_TAIL_CONTRIBUTION = 1e-10


class ExpectedLoglik:
    """Evaluator of η with one shared quadrature rule.

    Parameter vectors for which the rule is unreliable in the tails are integrated separately.
    """

    def __init__(self, projection: KLProjection) -> None:
        self.truth = projection.truth
        self.family = projection.model.family
        self.theta_star = projection.theta
        with translate_expectation_errors(self.truth, projection.model):
            integrand = self._build_integrand(self.theta_star)
            rule = compute_expectation(self.truth, integrand, self.theta_star[:1], _TOLERANCE)
        self._x, self._weights = rule.x, rule.weights
        self._nodes = Cells(rule.x[None], rule.weights[None])

    def _build_integrand(self, theta: Floats) -> Integrand:
        return lambda x: self.family.log_density(x, theta)[None]

    def __call__(self, theta: Floats) -> Floats:
        """Return η for each row of `theta`: −∞ if it diverges, and NaN if that is undetermined."""
        if self.family.is_quadratic:
            return self._compute_normal(theta)
        if not self.family.is_smooth:
            return self._compute_laplace(theta)
        eta = compute_log_likelihood(self.family, (self._nodes,), theta)
        outside = has_mass_outside(self.truth, *self.family.get_member_support(theta.T))
        tail_nodes = self._nodes.select_cells(np.array([0, -1]))
        tail_weights = tail_nodes.weights * (np.abs(tail_nodes.weights) < 1e-15)
        tail_nodes = Cells(tail_nodes.lower, tail_weights)
        tail_contribution = np.abs(compute_log_likelihood(self.family, (tail_nodes,), theta))
        is_reliable = np.isfinite(eta) & (tail_contribution < _MAX_TAIL_CONTRIBUTION)
        for i in np.flatnonzero(~(outside | is_reliable)):
            eta[i] = self._compute_adaptively(theta[i])
        return np.where(outside, -np.inf, eta)

    def _compute_adaptively(self, theta: Floats) -> float:
        # A mean of 0 gives every nonzero count probability 0.
        if np.isinf(theta).any():
            return -np.inf
        try:
            integrand = self._build_integrand(theta)
            return float(compute_expectation(self.truth, integrand, (), _TOLERANCE).value[0])
        except DivergentExpectationError, NonFiniteIntegrandError:
            return -np.inf
        except UnreliableExpectationError:
            return np.nan

    def _compute_normal(self, theta: Floats) -> Floats:
        scale = np.exp(self.theta_star[1])
        z = (self._x - self.theta_star[0]) / scale
        shift = (theta[:, 0] - self.theta_star[0]) / scale
        mean_square = self._weights @ z**2 - 2 * shift * (self._weights @ z) + shift**2
        variance_ratio = np.exp(2 * (self.theta_star[1] - theta[:, 1]))
        eta: Floats = -theta[:, 1] - HALF_LOG_2PI - mean_square * variance_ratio / 2
        return eta

    def _compute_laplace(self, theta: Floats) -> Floats:
        """Compute η for the Laplace family by integrating the slope 2G(m) − 1 of E|X − m|.

        No single quadrature rule is accurate for every location m of the non-differentiable point.
        """
        half_width = (theta[:, :1] - self.theta_star[0]) / 2
        nodes = self.theta_star[0] + half_width * (1 + _NODES)
        slopes = 2 * self.truth.call_method("cdf", nodes) - 1
        deviation_star = self._weights @ np.abs(self._x - self.theta_star[0])
        deviation = deviation_star + (half_width * slopes) @ _WEIGHTS
        eta: Floats = -np.log(2) - theta[:, 1] - deviation * np.exp(-theta[:, 1])
        return eta
