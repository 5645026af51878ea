"""Notes on prediction inputs: missing values, unknown groups and extrapolation."""

from collections.abc import Iterable, Iterator

import numpy as np

from akaike.core.sample import SampleSummary
from akaike.data.columns import NumericColumn
from akaike.data.table import Table
from akaike.formula.evaluate import is_comparison
from akaike.formula.formula import Formula
from akaike.formula.groups import Groups
from akaike.runtime.errors import format_count

type Ranges = dict[str, tuple[float, float]]
# A fraction of the width of the fitted range.
_EXTRAPOLATION_MARGIN = 0.5
_EXTRAPOLATION_PREFIX = "The last predictions extrapolate:"
_INPUT_PREFIX = "In the last predictions,"


def _iter_continuous_columns(formula: Formula) -> Iterator[str]:
    """Yield the columns of `formula` that can be extrapolated.

    Factors have no intermediate values, and offsets are valid at any magnitude.
    """
    for node in formula.iter_nodes():
        if not (node.is_call("C", "factor", "offset") or is_comparison(node)):
            yield from node.iter_columns()


def compute_fitted_ranges(formulas: Iterable[Formula], sample: SampleSummary) -> Ranges:
    table = sample.table
    ranges: Ranges = {}
    names = (name for formula in formulas for name in _iter_continuous_columns(formula))
    for name in dict.fromkeys(names):
        if (
            len(table)
            and table.has_column(name)
            and isinstance(column := table.get_column(name), NumericColumn)
        ):
            values = column.values[sample.get_rows().positions]
            low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
            ranges[name] = _round_outward(low, high)
    return ranges


def _round_outward(low: float, high: float) -> tuple[float, float]:
    """Round `low` down and `high` up, so that a saved range discloses no data value."""
    if not 0 < high - low < np.inf:
        return low, high
    digits = 1 - int(np.floor(np.log10(high - low)))
    unit = 10.0**-digits
    multiples = np.floor(low / unit + 1e-9), np.ceil(high / unit - 1e-9)
    return round(float(multiples[0] * unit), digits), round(float(multiples[1] * unit), digits)


def _format_value(value: float, is_date: bool) -> str:
    return str(np.datetime64(round(value), "D")) if is_date else f"{value:.10g}"


def update_extrapolation_notes(ranges: Ranges, new_table: Table, notes: list[str]) -> None:
    """Replace the extrapolation notes in `notes` with those for `new_table`."""
    notes[:] = [note for note in notes if not note.startswith(_EXTRAPOLATION_PREFIX)]
    for name, (low, high) in ranges.items():
        if not (
            new_table.has_column(name)
            and isinstance(column := new_table.get_column(name), NumericColumn)
        ):
            continue
        margin = _EXTRAPOLATION_MARGIN * (high - low)
        is_outlier = (column.values < low - margin) | (column.values > high + margin)
        outlier_rows = np.flatnonzero(is_outlier)
        if len(outlier_rows):
            value, *bounds = (
                _format_value(x, column.is_date)
                for x in (column.values[outlier_rows[0]], low, high)
            )
            row_name = new_table.format_row(int(outlier_rows[0]))
            other_count = len(outlier_rows) - 1
            other_rows_text = (
                f" So it is in {format_count(other_count, 'more row')}." if other_count else ""
            )
            notes.append(
                f"{_EXTRAPOLATION_PREFIX} {name} is {value} in {row_name}, far outside the "
                f"fitted range of about {bounds[0]} to {bounds[1]}.{other_rows_text} "
                "The intervals assume that the model still holds there."
            )


def update_incomplete_row_notes(
    predictors: Iterable[str], groupings: Iterable[Groups], new_table: Table, notes: list[str]
) -> None:
    """Replace the notes on missing values and unknown groups with those for `new_table`."""
    messages = [
        f"{name} is missing in {format_count(count, 'row')} of {len(new_table):,}."
        for name in predictors
        if new_table.has_column(name) and (count := new_table.count_missing(name))
    ]
    messages += [
        f"{name} has an unknown group in {format_count(count, 'row')} of {len(new_table):,}. "
        "Its random effect is averaged over the population there."
        for name, groups in {groups.name: groups for groups in groupings}.items()
        if (count := groups.count_unknown_rows(new_table))
    ]
    retained = [note for note in notes if not note.startswith(_INPUT_PREFIX)]
    notes[:] = retained + [f"{_INPUT_PREFIX} {message}" for message in messages]
