"""Read Parquet files, preserving the stored column types."""

import base64
import io
import re
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from akaike.data.cells import arrow
from akaike.data.cells.text import FactorisedCells
from akaike.data.files.arrow_schema import narrow_integer_fields
from akaike.data.files.contents import FileContents, infer_series, mask_missing_codes
from akaike.data.files.labels import SourceText, select_cells
from akaike.data.files.options import ReadOptions
from akaike.runtime.errors import InputError

# The footer's key, the Thrift header of its value, and the value in base64.
_STORED_SCHEMA = re.compile(rb"ARROW:schema\x18[\x80-\xff]*+[\x00-\x7f](/{5}[A-Za-z0-9+/]++=*+)")


def read_parquet(raw: bytes, options: ReadOptions) -> FileContents:
    if find_spec("pyarrow") is None:
        raise InputError("Reading Parquet needs pyarrow: pip install pyarrow.")
    try:
        frame = _read_frame(raw)
    # The exception type depends on where the file is corrupt.
    except Exception as error:
        raise InputError(f"The Parquet file cannot be read ({error}). Export it again.") from None
    if len(frame) == 0:
        raise InputError("The Parquet file has no rows. Check how it was exported.")
    has_format_options = options.decimal is not None or options.dayfirst is not None
    source_cells = frame.set_axis(range(frame.shape[1]), axis=1)
    converted: dict[str, int] = {}
    for j in range(frame.shape[1] if has_format_options or options.na else 0):
        series = mask_missing_codes(frame.iloc[:, j], options)
        if has_format_options and pd.api.types.infer_dtype(series) == "string":
            series = infer_series(FactorisedCells.from_series(series), options)
            if series.dtype.kind in "fi":
                converted[str(frame.columns[j])] = j
        frame.isetitem(j, series.array)
    rows, decimal = np.arange(len(frame)), options.decimal or "."
    source_text = SourceText(partial(select_cells, source_cells), converted, rows, decimal)
    return FileContents(frame, "row", None, [], source_text=source_text if converted else None)


def _narrow_stored_schema(raw: bytes) -> tuple[bytes, list[int]]:
    """Return `raw` with a schema that pyarrow accepts, and the indices of 128-bit columns."""
    footer_start = len(raw) - 8 - int.from_bytes(raw[-8:-4], "little")
    if (match := _STORED_SCHEMA.search(raw, max(footer_start, 0))) is None:
        return raw, []
    stored_schema = base64.b64decode(match[1])
    schema, indices = narrow_integer_fields(stored_schema)
    if schema == stored_schema:
        return raw, []
    return raw[: match.start(1)] + base64.b64encode(schema) + raw[match.end(1) :], indices


def _read_frame(raw: bytes) -> pd.DataFrame:
    raw, int128_indices = _narrow_stored_schema(raw)
    file = pq.ParquetFile(io.BytesIO(raw))
    frame = arrow.convert_table(file.read())
    # pyarrow restores only string categoricals. The writer's schema identifies the others.
    if stored_schema := (file.metadata.metadata or {}).get(b"ARROW:schema"):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored_schema)))
        for index, field in enumerate(schema):
            if index in int128_indices:
                signed = pa.types.is_signed_integer(field.type)
                integers = (
                    c and int.from_bytes(c, "little", signed=signed) for c in frame[field.name]
                )
                frame[field.name] = np.fromiter(integers, dtype=object)
            if pa.types.is_dictionary(field.type) and field.name in frame:
                categories = frame[field.name].astype("category")
                frame[field.name] = (
                    categories.cat.as_ordered() if field.type.ordered else categories
                )
    return frame
