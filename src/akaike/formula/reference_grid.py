"""Reference grids: the training rows with selected columns set to each grid point."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like, is_string_dtype

from akaike.data.columns import Column, LabelColumn, NumericColumn
from akaike.data.table import FrameTable, Table
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError, check_limit
from akaike.runtime.parallel import SERIAL, Workers, map_on_threads, split_into_blocks

#: The default number of grid points. A numeric column with at most half as many distinct values
#: uses those values.
GRID_SIZE = 21
_MAX_POINTS = 10_000
_BLOCK_ROWS, _MAX_CACHED_ROWS = 2**16, 2**18
# Sums are split into this many shards, regardless of the number of threads.
_SHARD_COUNT = 16


class GridBlock(NamedTuple):
    """A block of training rows crossed with grid points, with the rows varying fastest."""

    points: slice
    #: Each row's fraction of the total count of all training rows.
    row_weights: Floats

    def sum_rows(self, values: Floats, axis: int = 0) -> Floats:
        """Return the weighted sum at each grid point of `values`, whose rows lie along `axis`."""
        leading_shape, trailing_shape = values.shape[:axis], values.shape[axis + 1 :]
        row_count = len(self.row_weights)
        point_count = values.shape[axis] // row_count
        reshaped = values.reshape(*leading_shape, point_count, row_count, *trailing_shape)
        return np.asarray(np.moveaxis(reshaped, axis + 1, -1) @ self.row_weights)

    def sum_products(self, matrix: Floats, values: Floats) -> Floats:
        """Return `sum_rows` of each row of `matrix` times `values`, with levels varying fastest."""
        row_count = len(self.row_weights)
        columns = matrix.reshape(len(matrix), len(values) // row_count, row_count).swapaxes(0, 1)
        sums = columns @ (values.reshape(len(columns), row_count, -1) * self.row_weights[:, None])
        return np.asarray(np.hstack([*sums]))


class ReferenceGrid:
    def __init__(
        self,
        fitted_columns: Mapping[str, Column],
        counts: Floats,
        values: Mapping[str, pd.Index],
        level_count: int,
        workers: Workers = SERIAL,
    ) -> None:
        """`fitted_columns` has all columns that the models read, and `values` the grid axes."""
        self._fitted_columns = fitted_columns
        self._row_weights = counts / counts.sum()
        self._workers = workers
        parsed = {
            name: _parse_axis(name, axis, fitted_columns[name]) for name, axis in values.items()
        }
        self.names = list(values)
        self.axes = [
            _to_display_values(parsed[name]) if is_string_dtype(axis_values) else axis_values
            for name, axis_values in values.items()
        ]
        grid_indices = np.indices([len(axis) for axis in self.axes]).reshape(len(self.axes), -1)
        self._grid_columns = {
            name: parsed[name].take(indices)
            for name, indices in zip(values, grid_indices, strict=True)
        }
        #: The size of an effect: one value per grid point and response level.
        self.output_size = len(self) * max(level_count, 1)
        self._cache: tuple[object, list[Any]] = None, []

    def __len__(self) -> int:
        return prod(map(len, self.axes))

    def with_table(self, table: Table) -> ReferenceGrid:
        """Return the same grid over `table`, another imputation of the training rows."""
        getters = {LabelColumn: table.get_labels, NumericColumn: table.get_column}
        fitted_columns = {
            name: getters[type(column)](name) for name, column in self._fitted_columns.items()
        }
        values = dict(zip(self.names, self.axes, strict=True))
        level_count = self.output_size // len(self)
        return ReferenceGrid(fitted_columns, self._row_weights, values, level_count, self._workers)

    def with_single_row(self) -> ReferenceGrid:
        fitted_columns = {
            name: column.take(np.zeros(1, np.intp)) for name, column in self._fitted_columns.items()
        }
        values = dict(zip(self.names, self.axes, strict=True))
        return ReferenceGrid(fitted_columns, np.ones(1), values, 0)

    def _iter_tables(
        self, shard: int = 0, shard_count: int = 1
    ) -> Iterator[tuple[GridBlock, Table]]:
        block_size = max(_BLOCK_ROWS // len(self), _BLOCK_ROWS // 64)
        for rows in split_into_blocks(len(self._row_weights), block_size)[shard::shard_count]:
            for points in split_into_blocks(len(self), _BLOCK_ROWS // (rows.stop - rows.start)):
                point_indices, row_indices = (indices.ravel() for indices in np.mgrid[points, rows])
                columns = {
                    name: self._grid_columns[name].take(point_indices)
                    if name in self._grid_columns
                    else column.take(row_indices)
                    for name, column in self._fitted_columns.items()
                }
                block = GridBlock(points, self._row_weights[rows])
                yield block, FrameTable.from_columns(columns, row_indices)

    @property
    def is_cached(self) -> bool:
        """Whether the number of rows times grid points is at most `_MAX_CACHED_ROWS`."""
        return len(self) * len(self._row_weights) <= _MAX_CACHED_ROWS

    @cached_property
    def _cached_tables(self) -> list[tuple[GridBlock, Table]] | None:
        return list(self._iter_tables()) if self.is_cached else None

    def map_blocks[T](
        self, build: Callable[[Table], T], key: object
    ) -> Iterable[tuple[GridBlock, T]]:
        """Return (block, `build(table)`) pairs, cached for the same `key` if `is_cached`."""
        if self._cached_tables is None:
            return ((block, build(table)) for block, table in self._iter_tables())
        if (cache := self._cache)[0] is not key:
            built_blocks = [(block, build(table)) for block, table in self._cached_tables]
            cache = self._cache = key, built_blocks
        return cache[1]

    def sum_blocks[T](
        self, function: Callable[[GridBlock, T], Floats], build: Callable[[Table], T], key: object
    ) -> Floats:
        """Sum `function` over `map_blocks`. The first axis of its result indexes grid points."""

        def sum_shard(shard: int) -> Floats | float:
            built_blocks = (
                (block, build(table)) for block, table in self._iter_tables(shard, _SHARD_COUNT)
            )
            sums = None
            for block, built in self.map_blocks(build, key) if self.is_cached else built_blocks:
                block_sums = function(block, built)
                sums = np.zeros((len(self), *block_sums.shape[1:])) if sums is None else sums
                sums[block.points] += block_sums
            return 0.0 if sums is None else sums

        shards = range(1 if self.is_cached else _SHARD_COUNT)
        return np.asarray(sum(map_on_threads(sum_shard, shards, self._workers)))


def _parse_axis(name: str, values: pd.Index, fitted_column: Column) -> Column:
    table = FrameTable(pd.DataFrame({name: values}), "position")
    column = (
        table.get_labels(name) if isinstance(fitted_column, LabelColumn) else table.get_column(name)
    )
    has_infinity = isinstance(column, NumericColumn) and np.isinf(column.values).any()
    if column.is_missing().any() or has_infinity:
        raise InputError(f"at has a missing or infinite value for {name!r}. Leave it out.")
    return column


def _to_display_values(column: Column) -> pd.Index:
    """Return the values of `column` as labels, dates, integers or floats."""
    if isinstance(column, LabelColumn):
        return pd.Index(pd.Series([column.levels[code] for code in column.codes]))
    values = column.values
    if column.is_date:
        return pd.DatetimeIndex(pd.to_datetime(values, unit="D").round("us"))
    is_integer = (values == np.round(values)).all() and np.abs(values).max() < 2**53
    return pd.Index(values.astype(np.int64) if is_integer else values)


def _get_default_axis(column: Column, is_first_axis: bool) -> pd.Index:
    if isinstance(column, LabelColumn):
        return _to_display_values(LabelColumn(np.unique(column.codes), column.levels))
    values = np.unique(column.values)
    if len(values) > GRID_SIZE // 2:
        quartiles = np.unique(np.quantile(column.values, [0.25, 0.5, 0.75]))
        values = np.linspace(values[0], values[-1], GRID_SIZE) if is_first_axis else quartiles
    return _to_display_values(NumericColumn(values, column.is_date))


def _parse_at(names: Sequence[str], at: Any, table: Table) -> dict[str, pd.Index]:
    if at is None:
        return {}
    if not isinstance(at, Mapping):
        if len(names) > 1:
            raise InputError(f"With two columns, at is a dict, such as {{{names[0]!r}: [1, 2]}}.")
        at = {names[0]: at}
    axes = {}
    for key, values in at.items():
        if (name := table.resolve_name(key)) not in names:
            raise InputError(f"at has the key {key!r}, which is not in column.")
        points = list(islice(values, _MAX_POINTS + 1)) if is_list_like(values) else [values]
        if len(points) > _MAX_POINTS:
            raise InputError(f"at has over {_MAX_POINTS:,} values of {name!r}, which is the limit.")
        if not points or getattr(values, "ndim", 1) > 1 or any(map(is_list_like, points)):
            raise InputError(f"at must be a value of {name!r}, or a list of them.")
        axes[name] = pd.Index(points)
    return axes


def build_grid_axes(
    table: Table, fitted_columns: Mapping[str, Column], names: Sequence[str], at: Any
) -> dict[str, pd.Index]:
    """Return the grid values of each column in `names`.

    The values in `at` take precedence. The defaults are the column's levels, an even grid, or the
    quartiles for a second column.
    """
    explicit_axes = _parse_at(names, at, table)
    axes = {
        name: explicit_axes[name]
        if name in explicit_axes
        else _get_default_axis(fitted_columns[name], not i)
        for i, name in enumerate(names)
    }
    if explicit_axes:
        check_limit("The size of the at grid", prod(map(len, axes.values())), _MAX_POINTS)
    return axes
