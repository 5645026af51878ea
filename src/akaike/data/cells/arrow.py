"""Convert Arrow columns to types that pandas supports."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from akaike.data.cells.numerals import MAX_EXACT_INTEGER

_UNCONVERTIBLE = re.compile(r"fixed_size_binary|time64\[ns\]")


def decode_column(column: Any) -> Any:
    """Convert to pandas: a dictionary to a categorical with its order, a view to text or bytes."""
    if not pa.types.is_dictionary(column.type):
        if _has_large_nullable_integers(column):
            dtype = pd.UInt64Dtype() if column.type == pa.uint64() else pd.Int64Dtype()
            return column.to_pandas(types_mapper=lambda _: dtype).array
        return _truncate_times(column.cast(_to_non_view_type(column.type))).to_pandas().array
    chunks = getattr(column, "chunks", [column])
    value_type = _to_non_view_type(column.type.value_type)
    dictionary_type = pa.dictionary(pa.int32(), value_type, column.type.ordered)
    decoded_chunks = [_normalise_dictionary(chunk, dictionary_type) for chunk in chunks]
    return pa.chunked_array(decoded_chunks, dictionary_type).to_pandas().array


def _has_large_nullable_integers(column: Any) -> bool:
    """Return whether pandas would round `column`, as it casts integers with nulls to floats."""
    if str(column.type) not in ("int64", "uint64") or not column.null_count:
        return False
    extremes = pc.min_max(column).as_py().values()
    return any(abs(value or 0) >= MAX_EXACT_INTEGER for value in extremes)


def _truncate_times(column: Any) -> Any:
    """Truncate nanosecond times, which pyarrow refuses to convert to `datetime.time`."""
    return column.cast("time64[us]", safe=False) if str(column.type) == "time64[ns]" else column


def _normalise_dictionary(chunk: Any, dictionary_type: Any) -> Any:
    """Re-encode `chunk` without null or duplicate categories, which pandas rejects."""
    entries = chunk.dictionary.cast(dictionary_type.value_type).dictionary_encode()
    codes = entries.indices.take(chunk.indices)
    return pa.DictionaryArray.from_arrays(
        codes, entries.dictionary, ordered=dictionary_type.ordered
    )


def _to_non_view_type(arrow_type: Any) -> Any:
    replacements = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return replacements.get(arrow_type, arrow_type)


def _is_encoded(arrow_type: Any) -> bool:
    return str(arrow_type).startswith(("dictionary", "string_view", "binary_view"))


def _needs_arrow_dtype(arrow_type: Any) -> bool:
    """Return whether to keep `arrow_type`: one unconvertible nested column fails a whole table."""
    return _is_encoded(arrow_type) or (
        arrow_type.num_fields > 0 and _UNCONVERTIBLE.search(str(arrow_type)) is not None
    )


def decode_frame(frame: pd.DataFrame, dtypes: Sequence[object]) -> pd.DataFrame:
    """Return `frame`, whose types are `dtypes`, with Arrow columns decoded. It is not mutated."""
    encoded_indices = [
        j
        for j, dtype in enumerate(dtypes)
        if type(dtype) is pd.ArrowDtype and _is_encoded(dtype.pyarrow_dtype)
    ]
    if encoded_indices:
        frame = frame.copy(deep=False)
    for j in encoded_indices:
        stored: Any = frame.iloc[:, j].array
        frame.isetitem(j, decode_column(stored.__arrow_array__()))
    return frame


def convert_table(table: Any) -> pd.DataFrame:
    """Convert an Arrow table or record batch to a pandas frame."""
    for index, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if (truncated := _truncate_times(column)) is not column:
            table = table.set_column(index, name, truncated)
    frame: pd.DataFrame = table.to_pandas(
        types_mapper=lambda arrow_type: (
            pd.ArrowDtype(arrow_type) if _needs_arrow_dtype(arrow_type) else None
        )
    )
    for name, column in zip(table.column_names, table.columns, strict=True):
        if _has_large_nullable_integers(column) and name in frame:
            frame[name] = decode_column(column)
    return decode_frame(frame, frame.dtypes.tolist())
