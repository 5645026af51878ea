"""Convert a pandas series of any dtype to numbers or labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from akaike.data.cells.checks import ColumnLocator, find_label_variant_error, find_quantity_error
from akaike.data.cells.dates import to_days
from akaike.data.cells.identifiers import is_identifier_name
from akaike.data.cells.normalisation import UNCALCULATED
from akaike.data.cells.numerals import MAX_EXACT_INTEGER, CellValue
from akaike.data.cells.text import CellError, FactorisedCells, normalise_cell, to_level
from akaike.data.columns import Column, LabelColumn, NumericColumn
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError


def to_column(series: pd.Series[Any], locator: ColumnLocator) -> Column:
    if isinstance(series.dtype, pd.CategoricalDtype) or series.dtype.kind == "b":
        return to_labels(series, locator)
    if (numbers := _convert_numeric_dtype(series)) is not None:
        return numbers
    text = _check_calculated(_factorise_cells(series, locator), locator)
    if (numbers := _parse_numeric_text(text)) is not None:
        return numbers
    if text.parse_booleans() is None:
        error = find_quantity_error(text, locator) or find_label_variant_error(text, locator)
        if error:
            raise error
    return text.to_labels()


def to_labels(series: pd.Series[Any], locator: ColumnLocator) -> LabelColumn:
    if isinstance(series.dtype, pd.CategoricalDtype):
        categories = _factorise_cells(pd.Series(series.cat.categories), locator)
        codes = np.append(categories.codes, -1)[series.cat.codes.to_numpy()]
        labels = FactorisedCells(codes, categories.values).to_labels(keep_order=True)
        return replace(labels, ordered=bool(series.cat.ordered))
    if series.dtype.kind in "fiu":
        codes, distinct = pd.factorize(series, sort=True)
        # Arrow distinguishes NaN from null.
        if not np.isnan(distinct.to_numpy(dtype=np.float64)).any():
            _check_exact_labels(values := distinct.tolist(), locator)
            return LabelColumn(codes, tuple(map(to_level, values)), match_by="value")
    text = _check_calculated(_factorise_cells(series, locator), locator)
    _check_exact_labels(text.values, locator)
    return text.to_labels()


def _check_exact_labels(values: Sequence[CellValue], locator: ColumnLocator) -> None:
    for value in values:
        is_large = isinstance(value, float) and abs(value) >= MAX_EXACT_INTEGER
        if is_large and float(f"{value:.15g}") != value:
            raise InputError(
                f"Column {locator.column!r} stores labels such as {value:.0f} as floating point, "
                "which rounds integers of over 15 digits and can merge them. Load the column as "
                "text or as Int64, or pass the path of a CSV or Parquet file."
            )


def count_missing(series: pd.Series[Any]) -> int:
    """Count the missing or blank cells, without validating the other cells."""
    if (numbers := _convert_numeric_dtype(series)) is not None:
        return int(np.count_nonzero(numbers.is_missing()))
    try:
        return int(np.count_nonzero(FactorisedCells.from_series(series).codes < 0))
    except CellError, NotImplementedError:
        return int(series.isna().sum())


def is_duration(series: pd.Series[Any]) -> bool:
    """Return whether `series` holds durations or times of day, which are converted to days."""
    if series.dtype.kind != "O":
        return series.dtype.kind == "m"
    return pd.api.types.infer_dtype(series) in ("timedelta", "time")


def is_identifier(series: pd.Series[Any], locator: ColumnLocator) -> bool:
    if series.dtype.kind in "fiu":
        return is_identifier_name(locator.column) and _is_unique_integers(series.dropna())
    if series.dtype.kind in "bmMc" or isinstance(series.dtype, pd.PeriodDtype):
        return False
    text = _factorise_cells(series, locator)
    if len(text.values) < 2 or text.count_values().max() > 1 or text.parse_booleans() is not None:
        return False
    if (numbers := _parse_numeric_text(text)) is not None:
        return (
            is_identifier_name(locator.column)
            and not numbers.is_date
            and _is_integral(numbers.values)
        )
    # Measurements with one mistyped value are also all distinct, and must not be dropped from `.`.
    return find_quantity_error(text, locator) is None


def _is_unique_integers(numbers: pd.Series[Any]) -> bool:
    return (
        len(numbers) > 1 and _is_integral(numbers.to_numpy(dtype=np.float64)) and numbers.is_unique
    )


def _is_integral(values: Floats) -> bool:
    return not (values > np.floor(values)).any()


def _check_calculated(text: FactorisedCells, locator: ColumnLocator) -> FactorisedCells:
    if UNCALCULATED in text.values:
        row, _ = text.find_first(np.array([value == UNCALCULATED for value in text.values]))
        raise InputError(
            f"Column {locator.column!r} has a formula with no stored value in "
            f"{locator.format_row(row)}. Open the workbook in Excel or LibreOffice and save it, "
            "which calculates its formulas."
        )
    return text


def _convert_numeric_dtype(series: pd.Series[Any]) -> NumericColumn | None:
    dtype = series.dtype
    if dtype.kind in "fiu":
        if isinstance(dtype, np.dtype):
            return NumericColumn(series.to_numpy(dtype=np.float64))
        return NumericColumn(series.to_numpy(dtype=np.float64, na_value=np.nan))
    if isinstance(dtype, pd.PeriodDtype):
        return NumericColumn(to_days(series.dt.to_timestamp().to_numpy()), is_date=True)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return NumericColumn(to_days(series.dt.tz_convert(None).to_numpy()), is_date=True)
    if isinstance(dtype, np.dtype) and dtype.kind in "mM":
        return NumericColumn(to_days(series.to_numpy()), is_date=dtype.kind == "M")
    return None


def _parse_numeric_text(text: FactorisedCells) -> NumericColumn | None:
    values = text.parse_numbers()
    if values is None and (datetimes := text.parse_dates()) is not None:
        return NumericColumn(text.expand_to_rows(to_days(datetimes), np.nan), is_date=True)
    return None if values is None else NumericColumn(text.expand_to_rows(values, np.nan))


def _factorise_cells(series: pd.Series[Any], locator: ColumnLocator) -> FactorisedCells:
    try:
        return FactorisedCells.from_series(series)
    except CellError as error:
        row_label = next(
            locator.format_row(i) for i, cell in enumerate(series) if not _is_valid_cell(cell)
        )
        raise InputError(
            f"Column {locator.column!r} has {error} in {row_label}. "
            "Each cell must hold one real number, date or label."
        ) from None


def _is_valid_cell(cell: object) -> bool:
    try:
        normalise_cell(cell)
    except CellError:
        return False
    return True
