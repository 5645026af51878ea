"""Match new labels to fitted levels."""

from collections.abc import Hashable

import numpy as np

from akaike.data.cells.normalisation import fold_text
from akaike.data.cells.text import parse_label
from akaike.data.columns import LabelColumn
from akaike.runtime.arrays import Ints
from akaike.runtime.errors import InputError, format_list


def _index_by_value(levels: tuple[Hashable, ...]) -> dict[Hashable, list[int]]:
    indices: dict[Hashable, list[int]] = {}
    for index, value in enumerate(map(parse_label, levels)):
        if value is not None:
            indices.setdefault(value, []).append(index)
    return indices


def find_level_indices(
    labels: tuple[Hashable, ...], levels: tuple[Hashable, ...], by_value: bool = True
) -> Ints:
    """Return the index of each label in `levels`, or -1. The label 4 matches the level '4'.

    With `by_value`, an otherwise unmatched label matches the only level of its numeric value.
    """
    lookup = {str(v): i for i, v in enumerate(levels)} | {v: i for i, v in enumerate(levels)}
    indices = np.array([lookup.get(v, lookup.get(str(v), -1)) for v in labels], dtype=np.intp)
    if by_value and (indices < 0).any():
        index_by_value = {
            value: matches[0]
            for value, matches in _index_by_value(levels).items()
            if len(matches) == 1
        }
        for index in np.flatnonzero(indices < 0).tolist():
            if (value := parse_label(labels[index])) is not None:
                indices[index] = index_by_value.get(value, -1)
    return indices


def match_labels(labels: LabelColumn, levels: tuple[Hashable, ...], column: str) -> Ints:
    """Match new `labels` to `levels`. Raise InputError for an ambiguous or miscased label."""
    indices = find_level_indices(labels.levels, levels, labels.match_by != "spelling")
    if labels.match_by == "value" and any(isinstance(fitted_level, str) for fitted_level in levels):
        by_value = _index_by_value(levels)
        for label in labels.levels:
            if len(matches := by_value.get(label, ())) > 1:
                raise InputError(
                    f"{column} is stored as numbers, so {label!r} could be any of the fitted "
                    f"labels {format_list(repr(str(levels[i])) for i in matches)}. Pass it as text."
                )
    unmatched = [labels.levels[index] for index in np.flatnonzero(indices < 0).tolist()]
    if not unmatched:
        return indices
    level_by_folded = {fold_text(level): level for level in levels if isinstance(level, str)}
    for label in unmatched:
        if isinstance(label, str) and fold_text(label) in level_by_folded:
            raise InputError(
                f"{column} has the label {label!r}, which differs from the fitted label "
                f"{level_by_folded[fold_text(label)]!r} only in case, width or spacing. "
                "Use the fitted spelling."
            )
    return indices
