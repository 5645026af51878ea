"""Convert in-memory tables from any supported library to pandas frames."""

import sys
from collections.abc import Hashable, Mapping, Sequence, Set
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy import narwhals as nw

from akaike.data.cells import arrow
from akaike.data.cells.numerals import MAX_EXACT_INTEGER
from akaike.runtime.errors import InputError, format_count


def is_library_instance(value: object, library: str, *class_names: str) -> bool:
    """Test `isinstance` without importing `library`: no instance exists until it is loaded."""
    return any(
        isinstance(value, getattr(sys.modules.get(library), name, ())) for name in class_names
    )


def is_record_list(data: object) -> bool:
    """Return whether `data` is a list of one dict per row, not a list of dicts of columns."""
    if not (isinstance(data, list | tuple) and data and isinstance(data[0], Mapping)):
        return False
    values = data[0].values()
    return 2 * sum(map(_is_scalar, values)) > len(values)


def _convert_records(records: Sequence[Any]) -> pd.DataFrame:
    """Build a frame from `records`. A key that a record lacks is a missing value."""
    for index, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputError(f"data[{index}] must be a dict, not a {type(record).__name__}.")
    names = dict.fromkeys(name for record in records for name in record)
    return _convert_columns({name: [record.get(name) for record in records] for name in names})


def to_frame(data: Any) -> pd.DataFrame:
    """Return a frame isolated from later edits of `data`, since results re-read their data."""
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=False)  # pandas copies on write.
    if isinstance(data, Mapping):
        return _convert_columns(data)
    if is_record_list(data):
        return _convert_records(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _convert_columns({name: data[name] for name in data.dtype.names})
    if is_library_instance(data, "polars", "DataFrame", "LazyFrame"):
        frame = nw.from_native(data).lazy().collect()
        return _convert_columns(
            {column.name: _convert_series(column) for column in frame.iter_columns()}
        )
    if is_library_instance(data, "pyarrow", "Table", "RecordBatch"):
        return arrow.convert_table(data)
    if hasattr(data, "__dask_graph__"):
        raise InputError(
            "This call needs its data in memory, not in a Dask collection. "
            "Pass data.compute(), or a sample of it."
        )
    description = "None" if data is None else f"a value of type {type(data).__name__}"
    raise InputError(
        "data must be a pandas or Polars frame, a dict of columns, a list of dicts or the "
        f"path of a file, not {description}."
    )


def _convert_columns(data: Mapping[Any, Any]) -> pd.DataFrame:
    """Build a frame from a mapping of columns. A scalar is broadcast to a constant column."""
    if not data:
        raise InputError("The data have no columns. Pass a dict such as {'y': [...], 'x': [...]}.")
    columns = {name: _convert_column(name, values) for name, values in data.items()}
    lengths = {name: len(values) for name, values in columns.items() if not _is_scalar(values)}
    first_name, row_count = next(iter(lengths.items()), (None, 1))
    for name, length in lengths.items():
        if length != row_count:
            raise InputError(
                f"Column {name!r} has {format_count(length, 'value')}, but {first_name!r} has "
                f"{row_count:,}. Give every column one value per row, with None or NaN where it is "
                "missing."
            )
    index = _get_shared_index(columns)
    if index is None:
        index = pd.RangeIndex(row_count)
    return pd.DataFrame(columns, index=index, copy=False)


def _is_scalar(values: object) -> bool:
    return isinstance(values, (str, bytes)) or not hasattr(values, "__iter__")


def _convert_column(name: object, values: Any) -> Any:
    if isinstance(values, np.ndarray) and not values.ndim:
        return values[()]
    if _is_scalar(values):
        return values
    if isinstance(values, Set) or getattr(values, "ndim", 1) != 1:
        raise InputError(
            f"Column {name!r} must be a list or a one-dimensional array, with one value per row."
        )
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return values.copy()
    if isinstance(values, Mapping):
        return pd.Series(values)
    if is_library_instance(values, "polars", "Series"):
        return _convert_series(nw.from_native(values, series_only=True))
    if is_library_instance(values, "pyarrow", "Array", "ChunkedArray"):
        return arrow.decode_column(values)
    if hasattr(values, "__array__"):
        array = np.asanyarray(values)
        return array.astype(array.dtype.newbyteorder("="))
    cells = list(values)
    try:
        series = pd.Series(cells)
        if _has_large_floats(series) and any(isinstance(c, int | np.integer) for c in cells):
            return np.fromiter(cells, dtype=object)
        return series.to_numpy() if series.dtype == object else series.array
    except OverflowError, TypeError, ValueError:  # Column validation reports the cause.
        return np.fromiter(cells, dtype=object)


def _has_large_floats(values: Any) -> bool:
    """Return whether a conversion to floats may have rounded integers."""
    return values.dtype.kind == "f" and bool((np.abs(values) >= MAX_EXACT_INTEGER).any())


def _get_shared_index(columns: Mapping[Hashable, object]) -> pd.Index[Any] | None:
    indexes = [(name, c.index) for name, c in columns.items() if isinstance(c, pd.Series)]
    for name, index in indexes[1:]:
        if not index.equals(indexes[0][1]):
            raise InputError(
                f"Columns {indexes[0][0]!r} and {name!r} have different row labels. Join them in "
                "a frame to match rows by label, or pass .to_numpy() of each to match by position."
            )
    return indexes[0][1] if indexes else None


def _convert_series(series: nw.Series[Any]) -> ArrayLike:
    """Convert `series` through NumPy, because its `to_pandas` requires pyarrow."""
    dtype = series.dtype
    if isinstance(dtype, nw.Enum):
        return pd.Categorical(series.to_list(), pd.Index(dtype.categories), ordered=True)
    if dtype == nw.Categorical:
        return pd.Categorical(series.to_list())
    if dtype.is_nested() or dtype in (nw.Int128, nw.UInt128, nw.Unknown):
        return np.fromiter(series.to_list(), dtype=object)
    values = series.to_numpy()
    if dtype.is_integer() and _has_large_floats(values):
        return pd.arrays.IntegerArray(series.fill_null(0).to_numpy().copy(), np.isnan(values))
    return values
