"""The splits of a sample, and the quantities that are computed for held-out rows."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from akaike.runtime.arrays import Floats, Ints

#: Log cumulative hazards are clipped to plus or minus this value, which represents infinity.
MAX_LOG_HAZARD = 300.0


class Horizon(NamedTuple):
    """A request for `log_hazard` at `time`."""

    time: float


type Quantity = Literal["log_density", "mean"] | Horizon
type PointwiseValues = dict[Quantity, Floats]


@dataclass(frozen=True)
class Split:
    """One fold: the test rows, their held-out counts and the training counts."""

    test: Ints
    test_counts: Floats
    #: None means all counts that are not held out.
    train_counts: Floats | None = None

    def get_training_size(self, n: int) -> float:
        if self.train_counts is not None:
            return float(self.train_counts.sum())
        return float(n - self.test_counts.sum())

    def get_training_counts(self, counts: Floats) -> Floats:
        if self.train_counts is not None:
            return self.train_counts
        remaining = counts.copy()
        remaining[self.test] -= self.test_counts
        return remaining


def split_by_label(rows: Ints, labels: Ints, counts: Floats | None) -> list[Split]:
    """Return one split per label. If `counts` is None, `rows` lists every copy."""
    order = np.argsort(labels.astype(np.min_scalar_type(labels.max())), kind="stable")
    row_groups = np.split(rows[order], np.flatnonzero(np.diff(labels[order])) + 1)
    if counts is not None:
        return [Split(test_rows, counts[test_rows]) for test_rows in row_groups]
    unique_counts = (np.unique(test_rows, return_counts=True) for test_rows in row_groups)
    return [Split(test_rows, copies.astype(np.float64)) for test_rows, copies in unique_counts]
