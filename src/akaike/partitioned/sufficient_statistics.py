"""The sample and the response of a Dask frame, as statistics of rows that are not in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from akaike.core.response import Response, ResponseSummary
from akaike.core.sample import ROWS_REQUIRED_MESSAGE, Sample, SampleSummary
from akaike.data.table import FrameTable
from akaike.families.family import Measure
from akaike.partitioned.passes import WeightedMoments
from akaike.runtime.errors import UnavailableError


class ResponseStatistics(NamedTuple):
    """The statistics of a response, over all its rows, that a fit requires."""

    row_count: int
    #: The moments of the untransformed response, weighted by counts, and of the modelled response,
    #: weighted by its weights.
    observed: WeightedMoments
    modelled: WeightedMoments
    log_constant: float
    jacobian: float
    censored_count: float
    is_binary: bool
    is_weighted: bool
    unsupported_reason: str

    @classmethod
    def from_response(cls, response: Response) -> Self:
        sample = response.sample
        assert sample.y is not None
        return cls(
            len(sample),
            WeightedMoments.from_values(sample.y, sample.counts),
            WeightedMoments.from_values(response.values, response.weights),
            np.nan if response.unsupported_reason else response.total_log_constant,
            response.total_jacobian,
            sample.n_censored,
            sample.is_binary,
            response.is_weighted,
            response.unsupported_reason,
        )

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        return cls(
            sum(part.row_count for part in parts),
            WeightedMoments.merge([part.observed for part in parts]),
            WeightedMoments.merge([part.modelled for part in parts]),
            sum(part.log_constant for part in parts),
            sum(part.jacobian for part in parts),
            sum(part.censored_count for part in parts),
            all(part.is_binary for part in parts),
            any(part.is_weighted for part in parts),
            next(filter(None, (part.unsupported_reason for part in parts)), ""),
        )


class _PartitionedSample(SampleSummary):
    def __init__(self, prototype: Sample, totals: ResponseStatistics) -> None:
        self.response, self.levels, self._totals = prototype.response, prototype.levels, totals
        self._is_censored = prototype.is_censored
        self.table = FrameTable(pd.DataFrame(columns=prototype.table.names))
        self.table.notation = prototype.table.notation

    def get_rows(self) -> Sample:
        raise UnavailableError(ROWS_REQUIRED_MESSAGE)

    def __len__(self) -> int:
        return self._totals.row_count

    @property
    def n(self) -> int:
        return round(self._totals.observed.weight)

    @property
    def active_row_count(self) -> int:
        return len(self)

    @property
    def is_censored(self) -> bool:
        return self._is_censored

    @property
    def n_censored(self) -> float:
        return self._totals.censored_count

    @property
    def is_binary(self) -> bool:
        return self._totals.is_binary


class PartitionedResponse(ResponseSummary):
    """The response over all partitions. `prototype` is the response of a few of its rows."""

    def __init__(self, prototype: Response, totals: ResponseStatistics) -> None:
        super().__init__(family=prototype.family, transform=prototype.transform)
        self.prototype, self.totals = prototype, totals
        self.sample = _PartitionedSample(prototype.sample, totals)
        self.notes, self.unsupported_reason = prototype.notes, totals.unsupported_reason

    def get_rows(self) -> Response:
        raise UnavailableError(ROWS_REQUIRED_MESSAGE)

    @property
    def measure(self) -> Measure:
        return self.prototype.measure

    @property
    def is_weighted(self) -> bool:
        return self.totals.is_weighted

    @property
    def total_jacobian(self) -> float:
        return self.totals.jacobian

    @property
    def total_log_constant(self) -> float:
        return self.totals.log_constant

    @cached_property
    def deviance_floor(self) -> float:
        if self.totals.unsupported_reason:
            return np.nan
        return _compute_deviance_floor(self.prototype, self.totals.modelled)

    def with_partition(self, local_response: Response) -> Response:
        """Return `local_response` with the sample size and deviance floor of the full data."""
        sample = _LocalSample(**_get_field_values(local_response.sample), n=self.sample.n)
        field_values: dict[str, Any] = _get_field_values(local_response) | {"sample": sample}
        return _LocalResponse(**field_values, deviance_floor=self.deviance_floor)


def _compute_deviance_floor(prototype: Response, moments: WeightedMoments) -> float:
    """Return the deviance floor of two rows with the weight, mean and variance of `moments`."""
    values = moments.mean + np.sqrt(moments.sum_of_squares / moments.weight) * np.array([-1.0, 1.0])
    sample = replace(prototype.sample, counts=np.full(2, moments.weight / 2))
    return replace(prototype, sample=sample, values=values, precision=np.ones(2)).deviance_floor


def _get_field_values(instance: Sample | Response) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


@dataclass(frozen=True, eq=False, kw_only=True)
class _LocalSample(Sample):
    n: int


@dataclass(frozen=True, eq=False, kw_only=True)
class _LocalResponse(Response):
    deviance_floor: float
