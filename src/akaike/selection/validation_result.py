"""The result of validating a ranking, which the ranking retains for its reports."""

from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from akaike.runtime.arrays import Floats, Ints


class HeldOutPredictions(NamedTuple):
    """Predictions for rows that were not used in fitting."""

    y: Floats
    mean: Floats
    counts: Floats
    #: The fold or resample of each prediction. Rows are compared only within one.
    folds: Ints
    is_binary: bool
    response: str
    #: A description of the rows, for display.
    source: str
    #: The levels of a categorical response. Each row has one consecutive entry per level.
    levels: tuple[object, ...] = ()


@dataclass(frozen=True, eq=False)
class ValidationResult:
    #: By metric: `apparent`, `honest`, its `se`, and `honest_averaged`.
    table: pd.DataFrame
    #: The proportion of resamples that selected each term or candidate.
    frequency: pd.Series[float]
    #: A description of the validation method, for display.
    method: str
    notes: list[str] = field(default_factory=list)
    predictions: HeldOutPredictions | None = None
    #: Whether the selection was repeated, so that `frequency` is informative.
    is_repeated: bool = True

    @property
    def subject(self) -> str:
        return "The whole selection" if self.is_repeated else "The best model"
