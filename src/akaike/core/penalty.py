"""The interface of a penalty on the parameters of an objective."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from akaike.runtime.arrays import Floats
lazy from akaike.numerics.minimiser import LossDerivatives, sum_loss_derivatives


class Penalty(ABC):
    """A term that is added to the negative log-likelihood."""

    @abstractmethod
    def evaluate(self, coef: Floats, hessian: Floats) -> LossDerivatives:
        """Return the value, gradient and Hessian at `coef`, where the loss has `hessian`."""

    def add_to(self, loss: LossDerivatives, coef: Floats) -> LossDerivatives:
        """Return the penalised loss, given the `loss` at `coef` with its Hessian."""
        return sum_loss_derivatives([loss, self.evaluate(coef, loss.hessian)])


@dataclass(frozen=True, eq=False)
class QuadraticPenalty(Penalty):
    """Half the squared distance from `centre` in the metric `matrix`."""

    matrix: Floats
    centre: Floats | float = 0.0

    def evaluate(self, coef: Floats, hessian: Floats) -> LossDerivatives:
        gradient = self.matrix @ (coef - self.centre)
        return LossDerivatives(float(gradient @ (coef - self.centre)) / 2, gradient, self.matrix)


@dataclass(frozen=True, eq=False)
class ReparameterisedPenalty(Penalty):
    """`penalty` applied to `transform @ coef`, for an invertible matrix `transform`."""

    penalty: Penalty
    transform: Floats

    @cached_property
    def _inverse(self) -> Floats:
        return np.asarray(np.linalg.inv(self.transform), dtype=np.float64)

    def evaluate(self, coef: Floats, hessian: Floats) -> LossDerivatives:
        forward, inverse = self.transform, self._inverse
        value = self.penalty.evaluate(forward @ coef, inverse.T @ hessian @ inverse)
        return LossDerivatives(
            value.loss, forward.T @ value.gradient, forward.T @ value.hessian @ forward
        )
