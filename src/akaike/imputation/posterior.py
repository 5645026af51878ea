"""Posterior draws of the analysis model's parameters, given one imputed dataset."""

import numpy as np

from akaike.core.designs import PredictorDesigns
from akaike.core.response import Response
from akaike.models.factory import build_objective
from akaike.numerics import codes
from akaike.runtime.arrays import Floats
from akaike.runtime.parallel import SERIAL
lazy from akaike.models.engine.objective import Objective

# The prior information of one leverage unit. A separated level's log odds ratio has an sd near 4.5.
_PRIOR_PRECISION = 0.05
_MAX_NEWTON_STEPS, _MAX_HALVINGS, _DECREMENT_TOLERANCE = 50, 30, 0.5
_MIN_EIGENVALUE = 1e-13


def _compute_inverse_root(hessian: Floats) -> Floats:
    """Return W such that W Wᵀ is the pseudo-inverse of `hessian` with absolute eigenvalues."""
    scales = np.sqrt(np.abs(np.einsum("...ii->...i", hessian)))[..., None]
    scales = np.where(scales > 0, scales, np.inf)
    eigenvalues, eigenvectors = np.linalg.eigh(hessian / scales / scales.mT)
    eigenvalues = np.where(np.abs(eigenvalues) > _MIN_EIGENVALUE, np.abs(eigenvalues), np.inf)
    return np.asarray(eigenvectors / scales / np.sqrt(eigenvalues)[..., None, :])


def _triangularise_root(root: Floats) -> Floats:
    """Return the upper triangular W with a non-negative diagonal and W Wᵀ = `root` `root`ᵀ.

    Unlike an eigenvector basis W is unique, so a draw is invariant to a column's unit and origin.
    """
    upper = np.asarray(np.linalg.qr(root[..., ::-1, :].mT, mode="r")).mT[..., ::-1, ::-1]
    return np.asarray(upper * np.where(np.einsum("...ii->...i", upper) < 0, -1, 1)[..., None, :])


def draw_least_squares(
    matrices: Floats, targets: Floats, response: Response, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Draw coefficients and log variance for each chain of `matrices`.

    `matrices` is chains × columns × rows.
    """
    weighted = matrices * response.weights
    root = _compute_inverse_root(weighted @ matrices.mT)
    estimate = root @ (root.mT @ (weighted @ targets[..., None]))
    squares = (targets - (estimate.mT @ matrices)[:, 0]) ** 2 @ response.weights
    df = np.maximum(response.sample.n - root.any(axis=1).sum(axis=1), 2)
    variance = np.maximum(squares, 1e-290) / rng.chisquare(df)
    error = (_triangularise_root(root) @ rng.normal(size=estimate.shape))[..., 0]
    return estimate[..., 0] + error * np.sqrt(variance)[:, None], np.log(variance)


class LaplacePosterior:
    """The normal approximation at the posterior mode, for any model that has an `Objective`.

    A weak normal prior at the family's starting values keeps the mode finite under separation
    and at a boundary.
    """

    def __init__(self, response: Response, design: PredictorDesigns) -> None:
        self._reference = build_objective(response, design, SERIAL)
        self.start = self._reference.initial_values[0][0]
        self._prior = np.zeros((len(self.start), len(self.start)))

    def scale_prior(self, design: PredictorDesigns) -> None:
        """Weight each row of `design` by its leverage, as Jeffreys's prior does.

        The prior is then equally weak in every direction, however collinear the columns are.
        """
        layout, counts = design.layout, self._reference.counts
        columns = layout.get_parameter_columns(design.matrix)
        self._prior = np.zeros(self._prior.shape)
        for predictor, indices in enumerate(layout.columns):
            block = columns[indices]
            if predictor == len(layout.is_constant):
                # The factor of the random effects' covariance.
                precision = np.eye(len(indices))
            elif layout.family.has_intercept or not predictor:
                if not layout.family.has_intercept:
                    block = block - (block @ counts / counts.sum())[:, None]
                whitened = _compute_inverse_root(block * counts @ block.T).T @ block
                precision = block * (counts * np.sum(whitened**2, axis=0)) @ block.T
            else:  # A threshold, whose origin depends on the columns' centres.
                continue
            unit = self._reference.unit if predictor in (0, len(layout.is_constant)) else 1.0
            self._prior[np.ix_(indices, indices)] = _PRIOR_PRECISION * precision / unit**2

    def build_objective(self, design: PredictorDesigns) -> Objective:
        reference = self._reference
        objective = build_objective(reference.response.get_rows(), design, SERIAL)
        objective.root, objective.initial_values = reference.root, reference.initial_values
        objective.solver_config = reference.solver_config
        return objective

    def draw(
        self, objective: Objective, theta: Floats, rng: np.random.Generator, inflation: float
    ) -> tuple[Floats, float]:
        """Return a draw of the parameters and the loss near the posterior mode.

        The search for the mode starts at `theta`. `inflation` multiplies the variance of the draw.
        """
        minimiser, indices = objective.make_minimiser(len(theta)), np.arange(len(theta))

        def evaluate(point: Floats, request: int) -> tuple[float, Floats, Floats]:
            quadratic, shift = minimiser.evaluate(indices, point, request), point - self.start
            gradient = quadratic.gradient + self._prior @ shift
            loss = quadratic.loss + shift @ self._prior @ shift / 2
            return loss if np.isfinite(gradient).all() else np.inf, gradient, quadratic.hessian

        def backtrack(step: Floats, max_loss: float) -> Floats:
            for _ in range(_MAX_HALVINGS):
                point = np.clip(theta + step, *objective.solver_config.bounds)
                if evaluate(point, codes.GRADIENT)[0] <= max_loss:
                    return point
                step = step / 2
            return theta

        for _ in range(_MAX_NEWTON_STEPS):
            loss, gradient, hessian = evaluate(theta, codes.HESSIAN)
            if not np.isfinite(loss + hessian.sum()):
                if theta is self.start:
                    return theta, np.nan
                return self.draw(objective, self.start, rng, inflation)
            root = _compute_inverse_root(hessian + self._prior)
            whitened, previous = gradient @ root, theta
            theta = backtrack(-root @ whitened, loss)
            if whitened @ whitened < _DECREMENT_TOLERANCE or theta is previous:
                break
        # Shrink the draw if the loss rises much faster than its quadratic approximation.
        noise = rng.normal(size=len(theta)) * inflation**0.5
        max_loss = loss + 2 * float(noise @ noise) + 5
        return backtrack(_triangularise_root(root) @ noise, max_loss), loss
