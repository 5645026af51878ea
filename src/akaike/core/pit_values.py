"""Probability integral transform (PIT) values and the other inputs of the model checks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from akaike.data.columns import Column
from akaike.runtime.arrays import Floats


class CheckResult(NamedTuple):
    """The result of a test. `clause` describes it, and `subject` names the affected column."""

    statistic: float
    p: float
    clause: str = ""
    subject: str = ""
    #: The number of levels of that column, if it was treated as a factor.
    level_count: int = 0


class ZeroCounts(NamedTuple):
    observed: float
    #: The probability of a zero in each row.
    probabilities: Floats
    #: The variance of the sum of `probabilities` due to parameter estimation.
    estimation_variance: float = 0.0


@dataclass(frozen=True, eq=False)
class PitValues:
    """The inputs of the model checks. Arrays have one value per row of the sample."""

    #: P(Y < y) and P(Y ≤ y); for a censored row, the CDF at the two endpoints of its interval.
    lower: Floats
    upper: Floats
    #: The informative checks among `distribution`, `dispersion`, `curvature` and `variance`.
    applicable_checks: frozenset[str]
    zeros: ZeroCounts | None = None
    #: The mean's linear predictor, and its design matrix with shape (columns, rows).
    eta: Floats | None = None
    design: Floats | None = None
    #: The derivative of a residual with respect to `eta`, up to a constant factor.
    sensitivity: Floats | float = 1.0
    predictors: Mapping[str, Column] = field(default_factory=dict)
    #: All the columns that the model reads.
    columns: Sequence[str] = ()
    #: Returns the label and values, in original units, to plot residuals against.
    get_plot_axis: Callable[[], tuple[str, Floats]] | None = None
    #: The checks that are specific to this type of model.
    specific_checks: Mapping[str, Callable[[], CheckResult]] = field(default_factory=dict)


def compute_censored_cdf_bounds(
    cdf: Callable[[Floats], Floats], endpoints: Floats
) -> tuple[Floats, Floats]:
    """Evaluate `cdf` at the lower and upper `endpoints`, conditional on survival to entry."""

    def evaluate_cdf(endpoint: Floats) -> Floats:
        is_finite = np.isfinite(endpoint)
        if not is_finite.any():
            return (endpoint > 0).astype(np.float64)
        return np.where(is_finite, cdf(np.where(is_finite, endpoint, np.nan)), endpoint > 0)

    lower, upper, entry_cdf = map(evaluate_cdf, endpoints)
    return np.maximum(lower - entry_cdf, 0) / (1 - entry_cdf), (upper - entry_cdf) / (1 - entry_cdf)
