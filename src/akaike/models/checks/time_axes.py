"""The columns, or the index, that order a sample's rows in time."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

from akaike.core.sample import Sample, SampleSummary
from akaike.data.cells.checks import ColumnLocator
from akaike.data.cells.series import to_column
from akaike.data.columns import Column, LabelColumn, NumericColumn
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError

#: The name of the time axis that is the data's index, in messages and in `Folds.time`.
DATE_INDEX = "the date index"


def _get_date_level(index: pd.Index) -> pd.Index | None:
    """Return `index` if it holds dates or periods, or the first such level of a MultiIndex."""
    levels = map(index.get_level_values, range(index.nlevels))
    return next(
        (level for level in levels if isinstance(level, pd.DatetimeIndex | pd.PeriodIndex)), None
    )


def get_time_column(sample: Sample, name: str) -> Column:
    """Return column `name`, or the index for `DATE_INDEX`, in the rows of `sample`."""
    table = sample.table
    if name == DATE_INDEX and (level := _get_date_level(table.index)) is not None:
        column = to_column(pd.Series(level), ColumnLocator(name, table.format_row))
        return column.take(sample.positions)
    return table.get_column(name).take(sample.positions)


def read_times(sample: Sample, name: str) -> Floats:
    """Return each row's time as a number, with NaN where it is missing."""
    column = get_time_column(sample, name)
    if not isinstance(column, LabelColumn):
        return column.values
    if not column.ordered:
        raise InputError(f"time must name a column of numbers or dates, and {name!r} holds labels.")
    return np.where(column.is_missing(), np.nan, column.codes)


def find_time_axes(sample: SampleSummary, predictors: Iterable[str]) -> list[str]:
    """Return the `predictors` that hold dates, followed by `DATE_INDEX` if the index does."""
    table, names = sample.table, list[str]()
    for name in dict.fromkeys(predictors):
        # A predictor of an external model need not be in the table.
        with suppress(InputError):
            if isinstance(column := table.get_column(name), NumericColumn) and column.is_date:
                names.append(name)
    return names if _get_date_level(table.index) is None else [*names, DATE_INDEX]
