"""Training rows followed by held-out rows, which a fit scores but is not trained on."""

from itertools import compress

import numpy as np
import pandas as pd

from akaike.data.columns import Column, LabelColumn, NumericColumn
from akaike.data.label_matching import match_labels
from akaike.data.table import Table
from akaike.data.views import TableView
from akaike.runtime.errors import InputError


class StackedTable(TableView):
    """Two tables whose columns are validated separately and concatenated on demand."""

    def __init__(self, fitted: Table, held_out: Table) -> None:
        super().__init__(fitted)
        self._held_out_table = held_out
        self.index = fitted.index.append(held_out.index)
        self.held_out = slice(len(fitted), None)

    @property
    def frame(self) -> pd.DataFrame:  # type: ignore[override]
        tables = self._source, self._held_out_table
        parts = [table.frame.set_axis(table.names, axis=1) for table in tables]
        return pd.concat(parts, join="inner")

    def format_row(self, row_index: int) -> str:
        if row_index < len(self._source):
            return self._source.format_row(row_index)
        row_name = self._held_out_table.format_row(row_index - len(self._source))
        return f"{row_name} of the other data"

    def has_column(self, name: str) -> bool:
        return self._source.has_column(name) and self._held_out_table.has_column(name)

    def get_column(self, name: str) -> Column:
        if isinstance(fitted_column := self._source.get_column(name), LabelColumn):
            return self.get_labels(name)
        held_out_column = self._held_out_table.get_column(name)
        if isinstance(held_out_column, LabelColumn) and all(
            isinstance(v, int | float) for v in held_out_column.levels
        ):
            level_values = np.array([*held_out_column.levels, np.nan], dtype=np.float64)
            held_out_column = NumericColumn(level_values[held_out_column.codes])
        if (
            isinstance(held_out_column, LabelColumn)
            or held_out_column.is_date != fitted_column.is_date
        ):
            kind = "dates" if fitted_column.is_date else "numbers"
            raise InputError(
                f"Column {name!r} holds {kind} in the fitted data, but not in the other data. "
                f"Write it as {kind}."
            )
        values = np.concatenate([fitted_column.values, held_out_column.values])
        return NumericColumn(values, fitted_column.is_date)

    def get_labels(self, name: str) -> LabelColumn:
        """Return the concatenated labels. Levels found only in the held-out rows come last."""
        fitted_labels = self._source.get_labels(name)
        held_out_labels = self._held_out_table.get_labels(name).drop_unused_levels()
        indices = match_labels(held_out_labels, fitted_labels.levels, name)
        unseen = indices < 0
        indices[unseen] = len(fitted_labels.levels) + np.arange(np.count_nonzero(unseen))
        levels = (*fitted_labels.levels, *compress(held_out_labels.levels, unseen))
        held_out_codes = np.append(indices, -1)[held_out_labels.codes]
        codes = np.concatenate([fitted_labels.codes, held_out_codes])
        return LabelColumn(codes, levels, fitted_labels.ordered)
