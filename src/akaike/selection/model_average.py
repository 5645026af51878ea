"""Weighted models whose predictions are averaged, whether they were fitted or loaded."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from akaike.core.predictor import AveragedModel
from akaike.criteria.options import ScoringOptions
from akaike.numerics.qr import sum_over_blocks
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.errors import InputError
from akaike.runtime.parallel import split_into_blocks
from akaike.search.estimates import PredictionEstimator
from akaike.search.top_k import ScoredModels

#: A function that computes weighted sums from a batch of models and their weights.
BatchSum = Callable[[Ints, Floats], Floats]
#: Models with less than this share of the weight may be omitted where they have no estimate.
NEGLIGIBLE_WEIGHT = 1e-3
#: The number of best models that substitute for a full model with no usable fit.
TOP_MODEL_COUNT = 4096


class Weighting(NamedTuple):
    """Explicit weights for the table rows, which replace the criterion's weights."""

    weights: Floats
    #: A noun phrase that describes the models.
    description: str
    is_stacked: bool


def get_models_per_batch(value_count: int) -> int:
    """Return the batch size for models that each produce `value_count` values."""
    return max(200_000 // max(value_count, 1), 32)


def compute_weights(values: Floats, best_value: float) -> Floats:
    """Compute unnormalised weights from criterion `values`; 0 where a value is NaN."""
    return np.where(np.isnan(values), 0.0, np.exp((best_value - values) / 2))


@dataclass(eq=False)
class ModelAverage[M: AveragedModel](ABC):
    """Models with weights. It has no rows, and so cannot refit them."""

    scored: ScoredModels
    scoring: ScoringOptions
    n: int
    #: Shared with the ranking; later steps append to it.
    notes: list[str]
    weighting: Weighting | None = field(default=None, init=False)
    #: Whether failed fits may have non-negligible weight, so that all weights are unknown.
    has_unknown_weights: bool = field(default=False, init=False)
    #: Whether any sum has been estimated from a sample of the models.
    is_sampled: bool = field(default=False, init=False)

    def require_weights(self) -> None:
        if self.scoring.criterion.is_loss and self.weighting is None:
            raise InputError(
                f"The criterion {self.scoring.criterion} is a loss, so it defines no weights for "
                "averaging. Rank by a likelihood criterion such as aicc or loo, stack the ranking, "
                "or use ranking.best."
            )

    @property
    def best_value(self) -> float:
        """The criterion value that has an unnormalised weight of 1."""
        return float(self.scored.value[0])

    def _sum_batches(
        self, sum_batch: BatchSum, models: Ints, weights: Floats, models_per_batch: int
    ) -> Floats:
        batch_slices = split_into_blocks(len(models), models_per_batch)
        return sum_over_blocks(
            lambda block: sum_batch(models[block], weights[block]),
            batch_slices,
            self.scoring.workers,
        )

    def compute_sums(
        self, sum_batch: BatchSum, value_count: int, include_negligible: bool = True
    ) -> list[Floats]:
        """Return one exact weighted sum, or several independent Monte Carlo estimates.

        `value_count` is the number of values that `sum_batch` computes per model. If
        `include_negligible` is false, models whose total weight share is below 1e-9 may be skipped.
        """
        self.require_weights()
        if (weighting := self.weighting) is None:
            return self._compute_criterion_sums(sum_batch, value_count, include_negligible)
        rows = np.flatnonzero(weighting.weights)
        models, weights = self.scored.models[rows], weighting.weights[rows]
        return [self._sum_batches(sum_batch, models, weights, get_models_per_batch(value_count))]

    @abstractmethod
    def get_fit(self, model: Ints) -> M: ...

    @abstractmethod
    def get_representative_fits(self) -> Sequence[M]:
        """Return fits that together cover every scale, offset and range of the mean."""

    def get_interval_representatives(self) -> Sequence[M]:
        """Return the representative fits of the variants that determine `valid` intervals."""
        return self.get_representative_fits()

    @cached_property
    def has_corrected_errors(self) -> bool:
        """Whether any model's intervals require a refit that batch estimates omit."""
        return any(fit.has_corrected_errors for fit in self.get_representative_fits())

    def get_full_fit(self) -> M | None:
        """Return the fit, ranked or not, that nests all non-excluded models by construction."""
        return None

    @abstractmethod
    def get_top_models(self) -> tuple[ScoredModels, float]:
        """Return the best models, ignoring `top` and `within`, and the size of the space."""

    @abstractmethod
    def find_covering_models(self, top_models: Ints) -> Ints:
        """Return models that contain the terms that are absent from `top_models`."""

    @abstractmethod
    def find_maximal(self, models: Ints) -> Bools:
        """Return a mask of the `models` that are not nested in another of them."""

    @property
    @abstractmethod
    def error_inflation(self) -> float:
        """The factor on the variance of every estimate."""

    @property
    @abstractmethod
    def overdispersion_df(self) -> float:
        """The degrees of freedom of `error_inflation`."""

    def get_estimator(self) -> PredictionEstimator[M]:
        return PredictionEstimator(self.get_fit)

    def _compute_criterion_sums(
        self, sum_batch: BatchSum, value_count: int, include_negligible: bool
    ) -> list[Floats]:
        """Implement `compute_sums` with the criterion's weights, where `scored` has every model."""
        weights = compute_weights(self.scored.value, self.best_value)
        return [
            self._sum_batches(sum_batch, self.scored.models[weights > 0], weights[weights > 0], 1)
        ]
