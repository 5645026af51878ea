"""Numeric and categorical table columns."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from akaike.runtime.arrays import Bools, Floats, Ints, RowIndexer


@dataclass(frozen=True)
class NumericColumn:
    """A float column with NaN for missing values.

    Dates are days since 1970. `values` may be a view and must not be modified.
    """

    values: Floats
    is_date: bool = False

    def is_missing(self) -> Bools:
        return np.isnan(self.values)

    def take(self, rows: RowIndexer) -> Self:
        return type(self)(self.values[rows], self.is_date)


@dataclass(frozen=True)
class LabelColumn:
    """Indices into `levels`, with -1 for missing. Levels are in sorted or categorical order."""

    codes: Ints
    levels: tuple[Hashable, ...]
    #: Whether the source is an ordered categorical.
    ordered: bool = False
    #: How a label such as 1 or "01" matches a fitted level. "spelling" requires the same text.
    #: "either" falls back to the numeric value. "value" is for labels that are stored as numbers,
    #: whose text is unknown.
    match_by: Literal["spelling", "either", "value"] = "either"

    def is_missing(self) -> Bools:
        return self.codes < 0

    def take(self, rows: RowIndexer) -> Self:
        return type(self)(self.codes[rows], self.levels, self.ordered, self.match_by)

    def drop_unused_levels(self) -> Self:
        """Return the column without the levels that occur in no row."""
        present = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        if present.all():
            return self
        renumbered = np.append(np.cumsum(present) - 1, -1)
        levels = tuple(
            level for level, is_present in zip(self.levels, present, strict=True) if is_present
        )
        return replace(self, codes=renumbered[self.codes], levels=levels)


Column = NumericColumn | LabelColumn
