"""Parsing and validation of univariate values, censoring indicators and entry times."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from akaike.core.frame import describe_durations
from akaike.core.sample import Sample
from akaike.data.columns import LabelColumn, NumericColumn
from akaike.data.rows import read_weight_column
from akaike.data.table import FrameTable, Table
from akaike.formula.evaluate import Evaluator
from akaike.formula.syntax import parse_expression
from akaike.runtime.arrays import ALL, Bools, Floats, RowIndexer
from akaike.runtime.errors import InputError, format_count, format_list
from akaike.univariate.observations import Observations

_INDICATOR_VALUES = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0}
#: For each indicator argument: the opposite argument, a pattern of column-name words that suggest
#: the opposite, and the remedy for an invalid value.
_INDICATOR_RULES = {
    "censored": (
        "event",
        r"status|events?|died|dead|deaths?|deceased|fail(ed|ures?)?|relapsed?|observed|fustat",
        "Mark a censored value with True or 1, and an observed one with False or 0.",
    ),
    "event": (
        "censored",
        r"censored|running|alive",
        "Mark an observed value with True or 1, and a censored one with False or 0, or give a "
        "comparison such as status == 2.",
    ),
}
_COMPARISON_CHARACTERS = set("=<>")
_NEGATIONS = {"no", "non", "not", "free", "without"}


def read_observations(
    values: Any, arguments: Mapping[str, Any], table: Table | None
) -> tuple[Sample, Observations, list[str]]:
    """Return the sample of complete rows, its observations and notes.

    `arguments` maps the name of each other per-row argument to its value.
    """
    names = {"values": values}
    names |= {role: argument for role, argument in arguments.items() if argument is not None}
    censoring_roles = [role for role in ("censored", "event", "upper") if role in names]
    if len(censoring_roles) > 1:
        raise InputError(
            f"Specify {censoring_roles[0]} or {censoring_roles[1]}, not both: each defines the "
            "censoring."
        )
    if table is None:
        table, names = _build_table(names)
    else:
        for role in _INDICATOR_RULES.keys() & names.keys():
            table = _add_comparison_column(table, names[role])
        names = {role: table.resolve_name(name) for role, name in names.items()}
        for role, name in names.items():
            _reject_inverted_indicator(role, name)
    notes = describe_durations(table, names.values())
    columns = {role: _read_column(table, name, role, notes) for role, name in names.items()}
    if "upper" in columns:
        columns["values"], columns["upper"] = _fill_open_endpoints(
            columns["values"], columns["upper"]
        )
    rows = _select_complete_rows(columns, names, notes)
    retained = {role: np.array(column[rows]) for role, column in columns.items()}
    counts = retained.get("frequencies", np.ones(len(retained["values"])))
    sample = Sample(table, counts, retained["values"], names["values"], rows)
    return sample, _build_observations(sample, retained), notes


def _add_comparison_column(table: Table, text: object) -> Table:
    """Add a column named `text` if it is a comparison, such as `status == 2`."""
    if not (isinstance(text, str) and set(text) & _COMPARISON_CHARACTERS) or table.has_column(text):
        return table
    node = parse_expression(text, table.resolve_name)
    values = Evaluator(table, ALL, np.ones(len(table)), {}).evaluate(node)
    return table.with_frame(table.frame.assign(**{text: values}))


def _read_column(table: Table, name: str, role: str, notes: list[str]) -> Floats:
    if role == "frequencies":
        return read_weight_column(table, name, role, integer_only=True)
    if role in _INDICATOR_RULES:
        return _read_indicators(table, name, role, notes)
    return _read_numbers(table, name)


def _reject_inverted_indicator(role: str, name: object) -> None:
    if (
        role not in _INDICATOR_RULES
        or not isinstance(name, str)
        or set(name) & _COMPARISON_CHARACTERS
    ):
        return
    opposite, opposite_pattern, _ = _INDICATOR_RULES[role]
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    if words & _NEGATIONS or any(word.startswith(role[:4]) for word in words):
        return
    if any(re.fullmatch(opposite_pattern, word) for word in words):
        meaning = "events" if opposite == "event" else "censored values"
        raise InputError(
            f"A column called {name!r} usually marks the {meaning}, and {role} would invert its "
            f"meaning. Give it as {opposite}={name!r}, or rename the column if {role} is intended."
        )


def _fill_open_endpoints(lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """Make a single missing endpoint infinite. Two missing endpoints are a missing value."""
    no_lower, no_upper = np.isnan(lower), np.isnan(upper)
    lower = np.where(no_lower & ~no_upper, -np.inf, lower)
    return lower, np.where(no_upper & ~no_lower, np.inf, upper)


def _select_complete_rows(
    columns: dict[str, Floats], names: dict[str, str], notes: list[str]
) -> RowIndexer:
    missing = {names[role]: np.isnan(column) for role, column in columns.items()}
    dropped = np.logical_or.reduce(list(missing.values()))
    if dropped.any():
        incomplete_columns = format_list(
            repr(name) for name, missing_mask in missing.items() if missing_mask.any()
        )
        row_count = format_count(dropped.sum(), "row")
        notes.append(f"Dropped {row_count} with a missing value in {incomplete_columns}.")
    dropped |= columns.get("frequencies", 1) == 0
    if dropped.all():
        raise InputError(f"{names['values']!r} has no values to fit. Give at least one number.")
    return np.flatnonzero(~dropped) if dropped.any() else ALL


def _reject_invalid_rows(sample: Sample, invalid: Bools, problem: str) -> None:
    if invalid.any():
        raise InputError(
            f"{sample.response!r} at {sample.get_row_name(int(invalid.argmax()))} {problem}"
        )


def _build_observations(sample: Sample, columns: dict[str, Floats]) -> Observations:
    values, entry = columns["values"], columns.get("entry")
    is_right_censored = (
        columns["event"] == 0 if "event" in columns else columns.get("censored", 0) == 1
    )
    upper = np.where(is_right_censored, np.inf, columns.get("upper", values))
    _reject_invalid_rows(
        sample, upper < values, "is above its upper end. Give the lower end as the value."
    )
    _reject_invalid_rows(
        sample,
        np.isinf(values) & ((values == upper) | ("upper" not in columns)),
        "is infinite. Remove it, or give the last value seen and mark it as censored.",
    )
    if np.isposinf(upper).all() or np.isneginf(values).all():
        raise InputError(
            f"Every value of {sample.response!r} is censored on the same side, so no distribution "
            "fits best. Check the censoring indicators: at least one event is needed."
        )
    if entry is not None:
        is_before_entry = np.where(np.isneginf(values), upper <= entry, values < entry)
        _reject_invalid_rows(
            sample, is_before_entry, "is before its entry. Measure both from the same origin."
        )
    return Observations(values, None if (upper == values).all() else upper, entry=entry)


def _build_table(arguments: dict[str, Any]) -> tuple[Table, dict[str, str]]:
    """Build a table from array-like `arguments`, indexed like the values."""
    columns = {role: _to_series(role, argument) for role, argument in arguments.items()}
    value_column = columns["values"]
    for role, column in columns.items():
        # A comparison such as status == 0 inherits the column's name but not its meaning.
        if column.dtype.kind != "b":
            _reject_inverted_indicator(role, column.name)
        if len(column) != len(value_column):
            raise InputError(
                f"There are {format_count(len(value_column), 'value')}, but {role} has "
                f"{len(column):,}. Give one for each value."
            )
        has_index = all(isinstance(arguments[key], pd.Series) for key in (role, "values"))
        if has_index and not column.index.equals(value_column.index):
            if not (column.index.is_unique and value_column.index.isin(column.index).all()):
                raise InputError(
                    f"The row labels of {role} differ from those of the values. Take both from "
                    "one frame, or pass arrays to match them by position."
                )
            columns[role] = column.reindex(value_column.index)
    names = {role: role for role in columns}
    if isinstance(value_column.name, str) and value_column.name and value_column.name not in names:
        names["values"] = value_column.name
    frame = pd.DataFrame(
        {names[role]: column.array for role, column in columns.items()}, value_column.index
    )
    return FrameTable(frame), names


def _to_series(role: str, argument: Any) -> pd.Series[Any]:
    # Detect Dask by module name to avoid importing it.
    if type(argument).__module__.partition(".")[0] in ("dask", "dask_expr"):
        raise InputError(
            f"{role} is a Dask collection, but a distribution needs the data in memory. "
            "Call .compute() on it, or on a sample of it."
        )
    if isinstance(argument, pd.Series):
        return argument.infer_objects()
    if isinstance(argument, np.ma.MaskedArray):
        argument = np.ma.filled(argument.astype(float), np.nan)
    name = getattr(argument, "name", None)
    if not hasattr(argument, "__array__") and hasattr(argument, "__iter__"):
        argument = argument if isinstance(argument, str | bytes | Mapping) else list(argument)
    array = np.asarray(argument, dtype=None if hasattr(argument, "__array__") else object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        description = (
            f"an array of shape {array.shape}" if array.ndim else f"a {type(argument).__name__}"
        )
        raise InputError(
            f"{role} must be one column, such as a list or data['x'], not {description}."
        )
    return pd.Series(array, name=name).infer_objects()


def _read_numbers(table: Table, name: str) -> Floats:
    if not len(table):
        return np.empty(0)
    column = table.get_column(name)
    if isinstance(column, NumericColumn):
        return column.values
    numbers = np.array([_parse_number(level) for level in column.levels])
    return _decode_labels(table, name, column, numbers, "A distribution is fitted to numbers.")


def _parse_number(level: Any) -> float:
    try:
        return float(level)
    except TypeError, ValueError:
        return np.nan


def _read_indicators(table: Table, name: str, role: str, notes: list[str]) -> Floats:
    labels = table.get_labels(name)
    indicators = np.array(
        [
            _INDICATOR_VALUES.get(str(level).strip().lower(), _parse_number(level))
            for level in labels.levels
        ]
    )
    if role == "event" and set(indicators) == {1, 2}:
        indicators -= 1
        notes.append(f"{name!r} was read as in R: 1 is censored, and 2 is an event.")
    indicators = np.where((indicators == 0) | (indicators == 1), indicators, np.nan)
    return _decode_labels(table, name, labels, indicators, _INDICATOR_RULES[role][2])


def _decode_labels(
    table: Table, name: str, labels: LabelColumn, level_values: Floats, remedy: str
) -> Floats:
    """Map each row's label to a number. NaN in `level_values` marks an invalid label."""
    values = np.append(level_values, np.nan)[labels.codes]
    invalid = np.isnan(values) & ~labels.is_missing()
    if invalid.any():
        row = int(invalid.argmax())
        label = labels.levels[labels.codes[row]]
        raise InputError(f"{name!r} has {label!r} at {table.format_row(row)}. {remedy}")
    return values
