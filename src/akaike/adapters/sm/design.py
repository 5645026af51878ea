"""A statsmodels design: the names of its columns, and their values in new rows."""

import re
from collections.abc import Iterable
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from akaike.adapters import patsy
from akaike.adapters.sm.source import get_formula_text
from akaike.data.table import Table
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError, UnavailableError


def translate_coefficient_names(names: Iterable[object]) -> list[str]:
    """Convert statsmodels `names` to akaike's, so that equal coefficients are averaged together."""
    translated = (patsy.to_native_syntax(str(name)).replace(" ** ", "^") for name in names)
    return ["Intercept" if name == "const" else name for name in translated]


class DesignRecipe:
    """The construction of a model's design from named columns, without a reference to the model."""

    def __init__(self, model: Any) -> None:
        data, self._formula = model.data, get_formula_text(model)
        self._column_count = 0 if model.exog is None else model.exog.shape[1]
        self._spec = getattr(data, "model_spec", None) or getattr(data, "design_info", None)
        #: Without a formula, each column's name, and its value if it is constant.
        self._constants: dict[str, float | None] | None = None
        #: The columns that the design reads.
        self.predictors: list[str] = []
        self._text_columns: list[str] = []
        if self._formula is not None:
            right_side = patsy.to_native_syntax(patsy.split_formula(self._formula)[1])
            names = map(str, getattr(data.frame, "columns", data.frame))
            self.predictors = [name for name in names if _contains_identifier(right_side, name)]
            self._text_columns = [
                name
                for name in self.predictors
                if name in data.frame and pd.api.types.infer_dtype(data.frame[name]) == "string"
            ]
        elif isinstance(data.orig_exog, pd.DataFrame):
            self._constants = {
                str(name): None if np.ptp(column) else column[0]
                for name, column in zip(data.orig_exog, model.exog.T, strict=True)
            }
            self.predictors = [name for name, value in self._constants.items() if value is None]

    def __getstate__(self) -> dict[str, object]:
        """Drop the patsy specification: it cannot be pickled, and remote refits do not need it."""
        return self.__dict__ | {"_spec": None}

    def build_design(self, new_table: Table) -> Floats:
        """Return the design of the rows of `new_table`, with NaN where a value is missing."""
        indices = [new_table.names.index(new_table.resolve_name(name)) for name in self.predictors]
        frame = new_table.frame.iloc[:, indices].set_axis(self.predictors, axis=1)
        labels = {column: new_table.get_label_cells(column).array for column in self._text_columns}
        frame = frame.assign(**labels)
        frame = frame.reset_index(drop=True).dropna()
        design = np.full((len(new_table), self._column_count), np.nan)
        if len(frame):
            build = self._build_from_names if self._formula is None else self._build_from_formula
            design[frame.index] = build(frame)
        return design

    def _build_from_names(self, frame: pd.DataFrame) -> Floats:
        if self._constants is None:
            raise UnavailableError("it was fitted to arrays, whose columns have no names")
        constants = {name: value for name, value in self._constants.items() if value is not None}
        return frame.assign(**constants)[list(self._constants)].to_numpy(dtype=np.float64)

    def _build_from_formula(self, frame: pd.DataFrame) -> Floats:
        if type(self._spec).__name__ != "DesignInfo":
            # formulaic would encode an unseen level as the reference level.
            raise UnavailableError("it has no patsy design, which pickling does not retain")
        engine = import_module("patsy")
        try:
            (design,) = engine.build_design_matrices([self._spec], frame, NA_action="raise")
        except engine.PatsyError as error:
            raise InputError(
                f"The new rows are incompatible with {self._formula}: {error.message}"
            ) from None
        return np.asarray(design, dtype=np.float64)


def _contains_identifier(text: str, name: str) -> bool:
    return bool(re.search(rf"(?<![\w.]){re.escape(name)}(?![\w(])", text))
