"""Convert the cells of a file to a frame of named, typed columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from akaike.data.cells.dates import is_date
from akaike.data.cells.normalisation import (
    MISSING_MARKERS,
    clean_text,
    format_cell,
    is_missing_marker,
)
from akaike.data.cells.numerals import (
    MAX_EXACT_INTEGER,
    is_ambiguous_number,
    is_number,
    parse_number,
)
from akaike.data.cells.series import is_duration
from akaike.data.cells.text import CellError, FactorisedCells
from akaike.data.files.footnotes import drop_footnotes
from akaike.data.files.header import TextRow
from akaike.data.files.labels import CellReader, SourceText
from akaike.data.files.options import ReadOptions
from akaike.data.files.totals import drop_totals
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import InputError

_MIN_FAST_PATH_ROWS = 20_000
_SAMPLE_SIZE = 1_000


@dataclass(frozen=True)
class FileContents:
    """A parsed file. `line_numbers` has each row's number in the file, if rows are numbered."""

    frame: pd.DataFrame
    row_noun: str
    line_numbers: Ints | None
    notes: list[str]
    #: The decimal mark, if it can be inferred from the file's numbers.
    decimal: str | None = None
    #: Set by a reader, and converted to `source_text` by `finalise_contents`.
    read_cells: CellReader | None = None
    source_text: SourceText | None = None


def build_empty_table_error(header: TextRow, row_noun: str) -> InputError:
    return InputError(
        f"The table has no rows below its column names in {row_noun} {header.line}. "
        "Check how it was exported."
    )


def finalise_contents(
    contents: FileContents, header: TextRow, options: ReadOptions, detected_decimal: str | None
) -> FileContents:
    """Name the columns and infer their types. `detected_decimal` is the file's decimal mark."""
    source_lines = contents.line_numbers
    contents = _apply_row_filter(drop_footnotes, contents)
    names, notes = header.cells, list(contents.notes)
    decimal_mark = detected_decimal or options.fitted_decimal
    mark_source = "elsewhere in the file" if detected_decimal else "of the fitted data"
    columns: dict[int, pd.Series[Any]] = {}
    for j, (name, (_, series)) in enumerate(zip(names, contents.frame.items(), strict=True)):
        series = mask_missing_codes(series, options, decimal_mark)
        if (labels := _parse_labels_fast(series)) is not None:
            series = labels
        elif _is_text(series):
            if is_duration(series[series != ""]):
                notes.append(f"Column {name!r} holds durations, which were converted to days.")
            text = FactorisedCells.from_series(series, in_file=True)
            series = infer_series(text, options, decimal_mark)
            if options.decimal is None and series.dtype.kind in "fi":
                notes += _build_decimal_notes(name, text, decimal_mark, mark_source)
        if not name and not columns and _is_row_index(series):
            notes.append("The first column has no name and numbers the rows, so it was left out.")
        elif name or series.notna().any():
            columns[j] = series
    frame = pd.DataFrame(columns, copy=False)
    frame.columns = pd.Index([names[j] or f"Unnamed: {j}" for j in columns])
    contents = replace(contents, frame=frame, notes=notes, decimal=detected_decimal)
    contents = _apply_row_filter(drop_totals, contents)
    if options.for_prediction:
        contents = _handle_empty_rows(contents, header)
    assert contents.read_cells and source_lines is not None and contents.line_numbers is not None
    indices = {names[j]: j for j, series in columns.items() if series.dtype.kind in "fiu"}
    rows = np.searchsorted(source_lines, contents.line_numbers)
    source_decimal = options.decimal or decimal_mark or "."
    source_text = SourceText(contents.read_cells, indices, rows, source_decimal)
    return replace(contents, source_text=source_text)


def mask_missing_codes(
    series: pd.Series[Any], options: ReadOptions, detected_decimal: str | None = None
) -> pd.Series[Any]:
    """Return `series` with the `options.na` codes as missing. Numbers match by value."""
    if not options.na or series.dtype.kind == "b":
        return series
    decimal_mark = options.decimal or detected_decimal or "."
    values = {parse_number(code, "," if "," in code else ".") for code in options.na}
    values = {value for value in values if not np.isnan(value)}
    if series.dtype.kind in "fiu":
        is_code = series.isin(values).to_numpy()
    else:
        try:
            text = FactorisedCells.from_series(series)
        except CellError:  # The error is reported if a model uses the column.
            return series
        value_mask = [
            v in options.na or parse_number(v, decimal_mark) in values for v in text.values
        ]
        is_code = text.expand_to_rows(np.array(value_mask, dtype=bool), False)
    if not is_code.any():
        return series
    if series.dtype.kind in "iu" and series.abs().max() >= MAX_EXACT_INTEGER:
        series = series.convert_dtypes()  # A NumPy integer column would become floats.
    return series.mask(is_code)


def _parse_labels_fast(series: pd.Series[Any]) -> pd.Series[Any] | None:
    """Return a long text column that needs at most stripping as labels, otherwise None."""
    if (
        len(series) < _MIN_FAST_PATH_ROWS
        or not _is_text(series)
        or pd.api.types.infer_dtype(series) != "string"
    ):
        return None
    sample = FactorisedCells.from_series(series.iloc[:_SAMPLE_SIZE], in_file=True)
    if sample.parse_booleans() is not None:
        return None
    if all(is_number(value) or is_date(value) for value in sample.values):
        return None
    if len(sample.values) > _SAMPLE_SIZE / 2:  # identifiers
        stripped = series.str.strip()
        missing = stripped.isin(MISSING_MARKERS)
        return stripped.mask(missing) if missing.any() else stripped
    labels = [label for label in series.unique().tolist() if isinstance(label, str)]
    is_clean = all(clean_text(label) == label and not is_missing_marker(label) for label in labels)
    return series if is_clean else None


def _is_text(series: pd.Series[Any]) -> bool:
    return series.dtype == object or isinstance(series.dtype, pd.StringDtype)


def infer_series(
    text: FactorisedCells, options: ReadOptions, detected_decimal: str | None = None
) -> pd.Series[Any]:
    """Convert `text` to a typed series. Ambiguous values stay text, and raise only if used."""
    if (booleans := text.parse_booleans()) is not None:
        flags = text.expand_to_rows(booleans, False)
        missing = text.codes < 0
        return pd.Series(pd.arrays.BooleanArray(flags, missing) if missing.any() else flags)
    numbers = text.parse_numbers(options.decimal or detected_decimal)
    if numbers is not None and not _loses_digits(numbers):
        return pd.Series(_downcast_to_integers(text.expand_to_rows(numbers, np.nan)))
    if (datetimes := text.parse_dates(options.dayfirst)) is not None:
        return pd.Series(text.expand_to_rows(datetimes, "NaT"))
    if all(isinstance(value, str) for value in text.values):
        return pd.Series(pd.Series(text.values).array.take(text.codes, allow_fill=True))
    return pd.Series(text.expand_to_rows(np.array(text.values, dtype=object), None))


def _loses_digits(numbers: Floats) -> bool:
    """Return whether distinct long integer codes would round to the same float."""
    large = numbers[np.isfinite(numbers) & (np.abs(numbers) >= MAX_EXACT_INTEGER)]
    return len(np.unique(large)) < len(large)


def _downcast_to_integers(numbers: Floats) -> Floats | Ints:
    is_integer = (np.abs(numbers) < MAX_EXACT_INTEGER) & (numbers == np.rint(numbers))
    return numbers.astype(np.int64) if is_integer.all() else numbers


def _build_decimal_notes(
    name: str, text: FactorisedCells, detected_decimal: str | None, mark_source: str
) -> list[str]:
    """Return a note if the column's own values do not determine its decimal mark."""
    values_with_marks = [v for v in text.values if isinstance(v, str) and ("," in v or "." in v)]
    if (
        detected_decimal is None
        or not values_with_marks
        or not all(map(is_ambiguous_number, values_with_marks))
    ):
        return []
    example = values_with_marks[0]
    number = parse_number(example, detected_decimal)
    return [
        f"In column {name!r}, {format_cell(example)} was read as {number:g}, "
        f"since the decimal mark {mark_source} is {detected_decimal!r}."
    ]


def _is_row_index(series: pd.Series[Any]) -> bool:
    """Detect the index that pandas and R write, which `y ~ .` would use as a predictor."""
    return series.dtype.kind == "i" and series.is_unique


def _apply_row_filter(
    row_filter: Callable[[pd.DataFrame, Ints, str], tuple[pd.DataFrame, Ints, list[str]]],
    contents: FileContents,
) -> FileContents:
    if contents.line_numbers is None:
        return contents
    frame, line_numbers, notes = row_filter(
        contents.frame, contents.line_numbers, contents.row_noun
    )
    return replace(
        contents, frame=frame, line_numbers=line_numbers, notes=[*contents.notes, *notes]
    )


def _handle_empty_rows(contents: FileContents, header: TextRow) -> FileContents:
    """Restore or report skipped empty rows, since predictions are matched to rows by position."""
    frame, line_numbers, row_noun = contents.frame, contents.line_numbers, contents.row_noun
    if line_numbers is None or line_numbers[-1] - header.line == len(line_numbers):
        return contents
    skipped_counts = np.diff(line_numbers, prepend=header.line) - 1
    if row_noun == "line":  # A quoted cell may span several lines.
        for _, series in frame.items():
            if _is_text(series):
                newline_counts = series.iloc[:-1].astype(str).str.count("\n")
                skipped_counts[1:] -= newline_counts.fillna(0).to_numpy(np.intp)
    skipped_counts = np.maximum(skipped_counts, 0)
    if not skipped_counts.any():
        return contents
    if frame.shape[1] > 1:
        note = (
            f"Empty {row_noun}s were skipped and get no prediction; the first is above {row_noun} "
            f"{line_numbers[np.argmax(skipped_counts > 0)]}."
        )
        return replace(contents, notes=[*contents.notes, note])
    # In a single-column file, an empty line represents a missing value.
    row_indices = np.arange(len(line_numbers)) + np.cumsum(skipped_counts)
    all_indices = np.arange(row_indices[-1] + 1)
    frame = frame.set_axis(row_indices).reindex(pd.RangeIndex(len(all_indices)))
    line_offsets = np.repeat(line_numbers - row_indices, skipped_counts + 1)
    return replace(contents, frame=frame, line_numbers=all_indices + line_offsets)
