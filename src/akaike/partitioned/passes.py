"""Map-reduce over the partitions of a Dask frame, and mergeable summaries."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
lazy import dask
lazy from dask.dataframe.dispatch import concat

from akaike.data.cells.arrow import decode_frame
from akaike.runtime.arrays import Floats
from akaike.runtime.parallel import (
    disable_nested_parallelism,
    limit_blas_threads,
    split_into_blocks,
)

_FAN_IN = 16


def map_reduce_partitions[T](
    delayed_partitions: Sequence[Any],
    summarise: Callable[[pd.DataFrame], T | None],
    merge: Callable[[list[T]], T],
) -> T | None:
    """Apply `summarise` to each delayed partition, and `merge` the results that are not None.

    The reduction tree is fixed, so the result does not depend on the workers.
    """

    def summarise_partition(frame: pd.DataFrame) -> T | None:
        with disable_nested_parallelism(), limit_blas_threads():
            return summarise(decode_frame(frame, frame.dtypes.tolist())) if len(frame) else None

    def merge_summaries(*summaries: T | None) -> T | None:
        nonempty = [summary for summary in summaries if summary is not None]
        return merge(nonempty) if nonempty else None

    level = list(map(dask.delayed(summarise_partition, pure=False), delayed_partitions))
    delayed_merge = dask.delayed(merge_summaries, pure=False)
    while len(level) > 1:
        level = [delayed_merge(*level[block]) for block in split_into_blocks(len(level), _FAN_IN)]
    result: T | None = level[0].compute()
    return result


def concatenate_frames(frames: list[Any]) -> Any:
    """Concatenate frames or series, taking the union of categories as Dask does."""
    return concat(frames, uniform=True, ignore_order=False)


class WeightedMoments(NamedTuple):
    """The total weight, the weighted mean and the centred sum of squares of some values."""

    weight: float
    mean: float
    sum_of_squares: float

    @classmethod
    def from_values(cls, values: Floats, weights: Floats) -> Self:
        with np.errstate(all="ignore"):
            mean = float(np.average(values, weights=weights))
            return cls(float(weights.sum()), mean, float(weights @ (values - mean) ** 2))

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        weights, means, squares = np.array(parts).T
        between = cls.from_values(means, weights)
        return between._replace(sum_of_squares=between.sum_of_squares + float(squares.sum()))

    @property
    def standard_error(self) -> float:
        """The standard error of the mean, treating the weights as counts."""
        n = self.weight
        return float(np.sqrt(self.sum_of_squares / (n - 1) / n)) if n > 1 else np.nan


def tabulate_values(values: Floats, counts: Floats) -> Floats:
    """Return the distinct `values` and the sum of `counts` for each, as two rows."""
    distinct, indices = np.unique(values, return_inverse=True)
    return np.array([distinct, np.bincount(indices, counts)])
