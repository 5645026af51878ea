"""Dunn and Smyth's randomised quantile residuals, which are standard normal under any family."""

from functools import cached_property

import numpy as np
lazy from scipy.special import ndtri

from akaike.core.fit import FittedModel
from akaike.core.pit_values import PitValues
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import UnavailableError
from akaike.runtime.parallel import create_rng

# Distinct from the small seeds of typical simulated data, whose draws must not be reproduced here.
_RANDOM_STREAM = 7_304_919
_MIN_TAIL_PROBABILITY = 2.0**-53
_MIN_DF = 5


def orthonormalise(vectors: Floats, tolerance: float = 1e-6) -> Floats:
    """Return an orthonormal basis of the rows of `vectors`, which have about unit length.

    Directions shorter than `tolerance` are dropped.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(vectors @ vectors.T)
    retained = eigenvalues > tolerance**2
    return np.asarray((eigenvectors[:, retained] / np.sqrt(eigenvalues[retained])).T @ vectors)


def normalise_rows(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1), 1e-300)[:, None])


class QuantileResiduals:
    """One quantile residual for each copy of each row that is not predicted with certainty."""

    def __init__(self, fit: FittedModel, seed: int) -> None:
        rng = create_rng(seed, _RANDOM_STREAM)
        self.fit = fit
        with np.errstate(all="ignore"):
            self.pit: PitValues = fit.explicit_fit.compute_pit_values(rng)
        pit = self.pit
        rows = fit.sample.get_rows().get_expanded_indices()
        is_finite = np.isfinite(pit.lower + pit.upper + (0 if pit.eta is None else pit.eta))
        #: The sample row of each residual.
        self.rows: Ints = rows[is_finite[rows]]
        lower, upper = pit.lower[self.rows], pit.upper[self.rows]
        probabilities = lower + rng.random(len(lower)) * (upper - lower)
        self.values: Floats = ndtri(
            np.clip(probabilities, _MIN_TAIL_PROBABILITY, 1 - _MIN_TAIL_PROBABILITY)
        )
        if len(self.rows) < _MIN_DF or self.df < _MIN_DF:
            raise UnavailableError("it has too few rows beyond its parameters to be checked")

    @cached_property
    def sensitivity(self) -> Floats:
        values = np.broadcast_to(self.pit.sensitivity, len(self.pit.lower))[self.rows]
        return np.asarray(np.nan_to_num(values, posinf=0.0))

    @cached_property
    def basis(self) -> Floats:
        """An orthonormal basis of the directions that the fit has removed from the residuals."""
        design = self.pit.design
        columns = np.ones((1, len(self.rows))) if design is None else design.take(self.rows, axis=1)
        # A second pass recovers the precision that the first lost by forming the Gram matrix.
        return orthonormalise(orthonormalise(normalise_rows(columns * self.sensitivity)))

    @property
    def df(self) -> int:
        return len(self.rows) - len(self.basis)

    def project_out_fit(self, vectors: Floats) -> Floats:
        return np.asarray(vectors - vectors @ self.basis.T @ self.basis)

    @cached_property
    def projected(self) -> Floats:
        """The projected residuals, distributed as in least squares under a correct model."""
        return self.project_out_fit(self.values)

    @cached_property
    def studentised(self) -> tuple[Ints, Floats]:
        """The rows with leverage below 0.99, and their residuals scaled to equal variance."""
        leverage_complement = 1 - np.einsum("ji,ji->i", self.basis, self.basis)
        retained = leverage_complement > 0.01
        scale = np.sqrt(leverage_complement[retained])
        return self.rows[retained], self.projected[retained] / scale
