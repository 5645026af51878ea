"""The interface of a model selection criterion, and the registry of criteria by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import InputError
lazy from akaike.criteria.scorer import Scorer

#: A user's loss: a function of (y, prediction) that returns one value for each row.
Loss = Callable[[Floats, Floats], ArrayLike]


class Statistic(Enum):
    """What a criterion requires of each model. A search selects its compiled path by this."""

    #: The log-likelihood and k.
    LOGLIK = auto()
    #: The residual sum of squares and the rank.
    RSS = auto()
    #: The trace of the inverse information times the variance of the scores.
    TRACE = auto()
    #: The optimism over bootstrap resamples.
    BOOTSTRAP = auto()
    #: The prediction of each unit from a fit to the other units.
    LEAVE_ONE_OUT = auto()
    #: The prediction of each fold from a fit to its training rows.
    FOLDS = auto()
    #: The entire fit. Models are then scored one at a time.
    FIT = auto()


class RowLoss(Enum):
    """The loss of one row, with its description as the value."""

    DEVIANCE = "−2 times the held-out log-likelihood"
    SQUARED = "the mean squared error of held-out predictions"
    ABSOLUTE = "the mean absolute error of held-out predictions"
    CUSTOM = "a custom mean loss of held-out predictions"


def sum_levels(values: Floats) -> Floats:
    """Sum `values` over response levels, if it has a column for each."""
    return values.sum(axis=1) if values.ndim > 1 else values


@dataclass(frozen=True)
class Criterion(ABC):
    """An estimate of a model's error on new data. Lower is better."""

    #: The value of the `criterion` argument, and the name of the table's column.
    name: str
    #: The phrase that completes "Models were ranked by".
    description: str
    _: KW_ONLY
    #: The spelling for titles, if it is not `name` in upper case.
    display_name: str = ""
    row_loss: RowLoss = RowLoss.DEVIANCE
    #: Whether the log-likelihood is divided by the overdispersion c-hat.
    is_quasi: bool = False

    #: Whether `compute_size_penalty` is nonzero.
    has_size_penalty: ClassVar[bool] = False

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def evaluate(self, scorer: Scorer) -> float:
        """Return the value for the scorer's fit, or raise `UnavailableError` with the reason."""

    @property
    def requires(self) -> Statistic:
        return Statistic.FIT

    @property
    def is_bounded_by_misfit(self) -> bool:
        """Whether the value is never below the training misfit of a maximum-likelihood fit.

        A search may then skip models by their misfits.
        """
        return False

    def compute_lower_bound(self, loglik: Floats, k: Floats, n: int, chat: float | None) -> Floats:
        """Bound the value, given an upper bound `loglik` and a lower bound `k`."""
        return np.full(len(loglik), -np.inf)

    def compute_row_scores(self, scorer: Scorer) -> Floats:
        """Return each row's contribution, without any penalty."""
        return -2 * scorer.fit.log_density() / self.get_inflation(scorer.scoring.chat)

    def compute_penalty(self, k: ArrayLike, n: int, chat: float | None = None) -> Floats:
        """Compute the penalty for `k` parameters, or NaN where it is undefined.

        A criterion that estimates its penalty from the data returns the expectation, 2k.
        """
        return 2 * np.asarray(k, dtype=np.float64)

    def compute_size_penalty(self, candidate_count: int, term_count: Ints | int) -> Floats:
        """Compute the penalty for choosing `term_count` of `candidate_count` terms."""
        return np.zeros(np.shape(term_count))

    def without_size_penalty(self) -> Criterion:
        """Return the criterion that orders models with the same number of terms."""
        return self

    def compute_from_loglik(
        self, loglik: Floats | float, k: Floats | float, n: int, chat: float | None = None
    ) -> Floats:
        """Compute the penalised misfit, without `compute_size_penalty`."""
        return np.asarray(-2 * loglik / self.get_inflation(chat) + self.compute_penalty(k, n, chat))

    def get_inflation(self, chat: float | None) -> float:
        """Return the divisor of the log-likelihood."""
        return max(chat, 1.0) if chat is not None and self.is_quasi else 1.0

    def compute_losses(self, y: Floats, values: Floats, loss: Loss | None) -> Floats:
        """Compute each row's -2 log f from its log-density, or its loss from its predicted mean.

        For a categorical response, `y` and `values` have one column per level.
        """
        if not self.is_loss:
            return -2 * values
        if loss is None or self.row_loss is not RowLoss.CUSTOM:
            power = 1 if self.row_loss is RowLoss.ABSOLUTE else 2
            with np.errstate(over="ignore"):
                return sum_levels(np.abs(y - values) ** power)
        finite, losses = np.isfinite(sum_levels(values)), np.full(len(y), np.nan)
        custom_losses = np.asarray(loss(y[finite], values[finite]), dtype=np.float64)
        if custom_losses.shape != (finite.sum(),):
            raise InputError(
                "loss(y, prediction) must take two arrays, and return one value for each row."
            )
        losses[finite] = custom_losses
        return losses

    def get_scale(self, n: int) -> int:
        """Return 1 for a loss, which is a mean over rows, and `n` for a likelihood, a sum."""
        return 1 if self.is_loss else n

    @property
    def label(self) -> str:
        return self.display_name or self.name.upper()

    @property
    def is_loss(self) -> bool:
        """Whether the value is a mean loss, which defines no weights, and not a likelihood."""
        return self.row_loss is not RowLoss.DEVIANCE

    @property
    def is_penalised(self) -> bool:
        return self.requires is Statistic.LOGLIK

    @property
    def is_closed_form(self) -> bool:
        return self.requires in (Statistic.LOGLIK, Statistic.RSS)

    @property
    def is_leave_one_out(self) -> bool:
        return self.requires is Statistic.LEAVE_ONE_OUT

    @property
    def uses_folds(self) -> bool:
        return self.requires is Statistic.FOLDS

    @property
    def is_held_out(self) -> bool:
        return self.requires in (Statistic.LEAVE_ONE_OUT, Statistic.FOLDS)


#: The registered criteria by name.
CRITERIA: dict[str, Criterion] = {}


def register_criterion(criterion: Criterion) -> Criterion:
    """Make `criterion` available by its name in every function and command, and return it."""
    CRITERIA[criterion.name] = criterion
    return criterion
