"""The rows and the response that a statsmodels model was fitted to."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from akaike.adapters import patsy
from akaike.core.sample import Sample
from akaike.data.frames import to_frame
from akaike.data.table import FrameTable, Table
from akaike.formula.evaluate import Evaluator
from akaike.formula.syntax import Node, parse_expression
from akaike.formula.transform import ResponseTransform
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class StatsmodelsOutcome:
    """A sample, and the transformation of its response that the model describes."""

    sample: Sample
    y: Floats
    #: The response expression of the model, such as log(y).
    text: str
    transform: ResponseTransform | None = None

    def take(self, rows: Ints) -> Self:
        return replace(self, sample=self.sample.take(rows), y=self.y[rows])


def get_formula_text(model: Any) -> str | None:
    formula = getattr(model, "formula", None)
    if formula is None or isinstance(formula, str):
        return formula
    return str(formula.describe() if hasattr(formula, "describe") else formula)


def get_response_text(model: Any) -> str:
    """Return the response expression in akaike's formula syntax."""
    if (formula := get_formula_text(model)) is not None:
        return patsy.to_native_syntax(patsy.split_formula(formula)[0])
    names = model.endog_names
    return " + ".join(map(str, names)) if isinstance(names, list) else str(names)


def _locate_rows(data: Any) -> tuple[Table, Ints]:
    """Return the original frame and the model's row positions, or else the model's own columns."""
    labels = pd.RangeIndex(len(data.endog)) if data.row_labels is None else data.row_labels
    if getattr(data, "frame", None) is not None:
        frame = to_frame(data.frame)
        dropped = getattr(data, "missing_row_idx", [])
        positions = np.setdiff1d(np.arange(len(frame)), dropped).astype(np.intp)
        if len(positions) != len(labels) and frame.index.is_unique:
            positions = frame.index.get_indexer(labels)
        if len(frame) and frame.index[positions].equals(labels):
            return FrameTable(frame), positions
    exog_frame = pd.DataFrame(index=labels)
    if isinstance(data.orig_exog, pd.DataFrame) and data.orig_exog.index.equals(labels):
        exog_frame = pd.DataFrame(
            {str(name): x.array for name, x in data.orig_exog.items()}, labels
        )
    return FrameTable(exog_frame), np.arange(len(labels))


def read_outcome(model: Any, y: Any = None, name: str | None = None) -> StatsmodelsOutcome:
    """Return the response without inverting any transformation, on all rows of the model's data."""
    table, positions = _locate_rows(model.data)
    text = get_response_text(model)
    y = np.array(model.endog if y is None else y, dtype=np.float64)
    sample = Sample(table, np.ones(len(y)), y, name or _parse_response_name(text), positions)
    return StatsmodelsOutcome(sample, y, text)


def _parse_response_name(text: str) -> str:
    try:
        node = parse_expression(text, str)
    except InputError:
        return text
    return str(node.value) if node.kind == "name" else text


def read_continuous_outcome(model: Any) -> StatsmodelsOutcome:
    """Return a continuous response, with any transformation in the formula inverted."""
    z = np.array(model.data.endog, dtype=np.float64)
    if z.ndim != 1:
        raise InputError(f"The response {get_response_text(model)} is not one column of numbers.")
    response = read_outcome(model, z)
    if get_formula_text(model) is None:
        return response
    try:
        node = parse_expression(response.text, str)
        return response if node.kind == "name" else _invert_transform(response, node)
    except InputError as error:
        raise InputError(
            f"The response {response.text} cannot be read as a monotone transformation of one "
            "column of the model's data, so its likelihood cannot be compared with others. Write "
            "it with arithmetic, np.log, np.sqrt and the like, or compute it as a column."
        ) from error


def _invert_transform(response: StatsmodelsOutcome, node: Node) -> StatsmodelsOutcome:
    sample, columns = response.sample, set(node.iter_columns())
    if len(columns) != 1 or not columns <= set(sample.table.names):
        raise InputError(f"The response {response.text} does not use exactly one data column.")
    evaluator = Evaluator(sample.table, sample.positions, sample.counts, {})
    transform = ResponseTransform(node, evaluator)
    # The user's `log` may be any function, and the frame may have changed since the fit.
    scale = np.abs(response.y).max()
    if not np.allclose(transform.z, response.y, rtol=1e-6, atol=1e-7 * scale):
        raise InputError(f"The values of {response.text} differ from the model's response.")
    if np.isfinite(transform.slope).all() and transform.slope.all():
        transform.check_monotone()
    y = np.array(transform.y)
    original_sample = replace(sample, y=y, response=columns.pop())
    return StatsmodelsOutcome(original_sample, y, response.text, transform)
