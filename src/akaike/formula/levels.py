"""Match labels to the levels of a factor."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from akaike.data.cells.text import normalise_cell, to_level
from akaike.data.columns import LabelColumn
from akaike.data.label_matching import find_level_indices, match_labels
from akaike.formula.syntax import Node
from akaike.runtime.arrays import Ints
from akaike.runtime.errors import InputError, format_list


def parse_literal(constant: Node) -> Any:
    """Return the label that the formula literal `constant` represents."""
    return to_level(normalise_cell(constant.value)) if constant.kind == "text" else constant.value


def require_level_indices(
    labels: tuple[Hashable, ...], levels: tuple[Hashable, ...], source: Node
) -> Ints:
    return _require_matches(find_level_indices(labels, levels), labels, levels, source)


def _require_matches(
    indices: Ints, labels: tuple[Hashable, ...], levels: tuple[Hashable, ...], source: Node
) -> Ints:
    if (indices < 0).any():
        raise InputError(
            f"{source.text} has the level {labels[indices.argmin()]!r}, which the fitted data do "
            f"not have. Their levels are {format_list(map(repr, levels))}."
        )
    return indices


def order_levels(observed: tuple[Hashable, ...], order: Node, source: Node) -> tuple[Hashable, ...]:
    """Return the `observed` levels in `order`, which may list more: a fold can lack a level."""
    elements = order.children if order.kind == "list" else (order,)
    listed = tuple(
        -float(str(element.children[0].value))
        if element.kind == "negate" and element.children[0].kind == "number"
        else parse_literal(element)
        for element in elements
    )
    listed_indices = find_level_indices(listed, observed).tolist()
    indices = [index for index in dict.fromkeys(listed_indices) if index >= 0]
    if unlisted := [repr(label) for index, label in enumerate(observed) if index not in indices]:
        raise InputError(
            f"levels={order.text} must list every level of {source.text}. "
            f"Add {format_list(unlisted)}."
        )
    return tuple(observed[index] for index in indices)


def recode_labels(labels: LabelColumn, levels: tuple[Hashable, ...], source: Node) -> LabelColumn:
    indices = match_labels(labels, levels, source.text)
    new_codes = np.append(_require_matches(indices, labels.levels, levels, source), -1)
    return LabelColumn(new_codes[labels.codes], levels, labels.ordered)
