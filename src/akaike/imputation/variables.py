"""The encoding of predictors for imputation, and tables that hold their imputed values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from akaike.data.columns import Column, LabelColumn, NumericColumn
from akaike.data.table import Table
from akaike.data.views import FilledTable
from akaike.formula.design import find_factor_columns
from akaike.formula.formula import Formula
from akaike.formula.syntax import Node
from akaike.runtime.arrays import Floats, Ints

# A numeric column is discrete with at most this many distinct values.
_MAX_DISCRETE_VALUES = 5
_MICROSECONDS_PER_DAY = 86_400e6


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    #: Numbers, or the codes of labels. NaN where missing.
    values: Floats
    #: The number of labels, or 0 for numbers.
    level_count: int = 0
    #: Whether only the observed values are possible.
    is_discrete: bool = True

    @cached_property
    def missing_rows(self) -> Ints:
        return np.flatnonzero(np.isnan(self.values))

    @cached_property
    def _support(self) -> tuple[Floats, Ints]:
        return np.unique(self.values, return_index=True)

    def find_donors(self, values: Floats) -> Ints:
        """Return, for each of `values` of a discrete variable, a row in which it is observed."""
        support, rows = self._support
        return rows[np.searchsorted(support, values)]


def _encode_labels(name: str, labels: LabelColumn) -> Variable:
    """Encode `labels` as a variable. Unordered levels are coded by decreasing frequency."""
    codes, level_count = (labels := labels.drop_unused_levels()).codes, len(labels.levels)
    order = np.argsort(-np.bincount(codes[codes >= 0], minlength=level_count), kind="stable")
    ranks = np.arange(level_count) if labels.ordered else np.argsort(order)
    return Variable(name, np.append(ranks, np.nan)[codes], level_count)


def _find_factor_inputs(node: Node) -> Iterator[str]:
    """Yield the columns whose values define the levels of a factor inside `node`."""
    if node.is_call("C", "factor") and node.children and not node.children[0].is_comparison:
        yield from node.iter_columns()
    for child in node.children:
        yield from _find_factor_inputs(child)


def read_variable(name: str, formulas: Sequence[Formula], table: Table) -> Variable:
    dependent_formulas = [formula for formula in formulas if name in formula.predictors]
    if all(name in find_factor_columns(formula) for formula in dependent_formulas):
        return _encode_labels(name, table.get_labels(name))
    if isinstance(column := table.get_column(name), LabelColumn):
        return _encode_labels(name, column)
    observed = column.values[~column.is_missing()]
    value_count = len(np.unique(observed))
    max_value_count = max(2, min(_MAX_DISCRETE_VALUES, len(observed) // 3))
    nodes = (node for formula in dependent_formulas for node in formula.iter_nodes())
    defines_factor = any(name in _find_factor_inputs(node) for node in nodes)
    is_discrete = value_count <= max_value_count or defines_factor
    return Variable(name, column.values, 0, is_discrete)


def _convert_to_cells(column: NumericColumn, dtype: Any) -> Any:
    """Return the pandas values of `column`, whose source column has `dtype`."""
    if not column.is_date and dtype.kind != "m":
        return column.values
    durations = pd.to_timedelta(np.rint(column.values * _MICROSECONDS_PER_DAY), unit="us")
    if not column.is_date:
        return durations
    dates = pd.Timestamp("1970-01-01") + durations
    return dates.tz_localize("UTC").tz_convert(dtype.tz) if hasattr(dtype, "tz") else dates


class ImputedTable(FilledTable):
    """`rows` of `source`, in which each variable in `imputed` takes the given values."""

    def __init__(self, source: Table, rows: Ints, imputed: Mapping[Variable, Floats]) -> None:
        donors = {
            variable.name: np.where(
                np.isnan(variable.values[rows]), variable.find_donors(values), rows
            )
            for variable, values in imputed.items()
            if variable.is_discrete
        }
        super().__init__(source, rows, donors)
        self._numbers = {v.name: values for v, values in imputed.items() if not v.is_discrete}

    @property
    def frame(self) -> pd.DataFrame:  # type: ignore[override]
        frame = super().frame
        for name in self._numbers:
            index = self.names.index(name)
            cells = _convert_to_cells(self._get_numbers(name), frame.dtypes.iloc[index])
            frame.isetitem(index, cells)
        return frame

    def _get_numbers(self, name: str) -> NumericColumn:
        original = self._source.get_column(name)
        is_date = isinstance(original, NumericColumn) and original.is_date
        return NumericColumn(self._numbers[name], is_date)

    def get_column(self, name: str) -> Column:
        name = self.resolve_name(name)
        return self._get_numbers(name) if name in self._numbers else super().get_column(name)

    def get_labels(self, name: str) -> LabelColumn:
        if (name := self.resolve_name(name)) not in self._numbers:
            return super().get_labels(name)
        levels, codes = np.unique(self._numbers[name], return_inverse=True)
        return LabelColumn(codes, tuple(levels.tolist()))
