"""Translate a statsmodels model into a native regression."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from akaike.adapters.sm.design import DesignRecipe, translate_coefficient_names
from akaike.adapters.sm.source import StatsmodelsOutcome
from akaike.core.designs import ModelDesign, PredictorDesigns
from akaike.core.parameters import ParameterLayout
from akaike.core.response import Response
from akaike.core.response_spec import is_least_squares
from akaike.data.table import FrameTable, Table
from akaike.families.family import Family
from akaike.formula.design import Design, DesignLayout
from akaike.formula.evaluate import Evaluator
from akaike.formula.formula import Formula
from akaike.formula.groups import RandomDesign
from akaike.formula.layouts import PartLayouts
from akaike.formula.syntax import Node
from akaike.models.factory import fit_regression
from akaike.models.regression.fit import InMemoryFit
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import InputError, UnavailableError
from akaike.runtime.parallel import SERIAL
lazy from akaike.adapters.sm.finite_differences import FiniteDifferenceObjective
lazy from akaike.adapters.sm.tied_variances import TiedVarianceObjective, TiedVarianceSolution
lazy from akaike.models.engine.rows_fit import RowsFit, RowsSolution
lazy from akaike.models.mixed.fit import MixedFit

NO_VARIANCE_MESSAGE = "a random effect has no variance of its own"


class Translation(NamedTuple):
    family: Family
    outcome: StatsmodelsOutcome
    #: The statsmodels estimates for each predictor of the family and then for any random terms, if
    #: they may be better than the default initial values.
    start: Sequence[Any] = ()
    #: Precision weights, or trials.
    weights: Any = 1.0
    frequencies: Any = 1.0
    notes: tuple[str, ...] = ()
    random: tuple[RandomDesign, ...] = ()
    #: The rotation applied to `random`, which must also be applied to the response and fixed
    #: design.
    rotation: Callable[[Floats], Floats] | None = None
    #: The number of variance ratios estimated to build `random`, and the flags of that fit.
    ratio_count: int = 0
    flags: Mapping[str, str] = {}


class StatsmodelsColumns:
    """A model's arrays as a table and a formula, so that native centring and scaling apply."""

    def __init__(self, model: Any, translation: Translation) -> None:
        self.recipe = DesignRecipe(model)
        inflation_count = getattr(model, "k_inflate", 0)
        exog = np.empty((len(model.endog), 0)) if model.exog is None else model.exog
        names = [str(name).removeprefix("zm_") for name in model.exog_names or ()]
        if len(names) > exog.shape[1] and str(model.exog_names[0]).startswith("zm_"):
            # Fitting a hurdle model replaces its names with x1, x2 and so on.
            names = [str(name) for name in getattr(model.data.orig_exog, "columns", names)]
        mean_names = names[inflation_count : inflation_count + exog.shape[1]]
        self.names = {"": translate_coefficient_names(mean_names)}
        self.arrays = {"": exog}
        if inflation_count:
            self.names["zero"] = translate_coefficient_names(
                name.removeprefix("inflate_") for name in names[:inflation_count]
            )
            self.arrays["zero"] = np.asarray(model.exog_infl, dtype=np.float64)
        # statsmodels stores the log of an exposure.
        offsets = [getattr(model, name, None) for name in ("offset", "exposure")]
        self.offset = sum(
            (np.asarray(values) for values in offsets if values is not None), np.zeros(len(exog))
        )
        self.intercepts = {
            part: [j for j, x in enumerate(array.T) if _is_intercept(self.names[part][j], x)][:1]
            for part, array in self.arrays.items()
        }
        self._has_thresholds = not translation.family.has_intercept
        self.random = translation.random
        self.rotation = translation.rotation

    @property
    def has_constant_variance(self) -> bool:
        """Whether the random effects add the same variance to every row, and none are tied."""
        tied = len({term.term for term in self.random}) < len(self.random)
        has_slopes = any(np.ptp(term.design.matrix, axis=1).any() for term in self.random)
        return not (tied or has_slopes or self.rotation)

    def _list_term_columns(self, part: str) -> list[int]:
        return [j for j in range(len(self.names[part])) if j not in self.intercepts[part]]

    def _build_table(self, arrays: dict[str, Floats], offset: Floats) -> Table:
        columns = {
            f"{part}_{j}": array[:, j]
            for part, array in arrays.items()
            for j in self._list_term_columns(part)
        }
        return FrameTable(pd.DataFrame({**columns, "offset": offset}, dtype=np.float64))

    def build_design(self, response: Response, text: str, rows: Ints) -> Design | PredictorDesigns:
        part_columns = [
            (part, f"{part}_{j}") for part in self.arrays for j in self._list_term_columns(part)
        ]
        formula = Formula(
            Node("name", text, text=text),
            tuple((Node("name", column, text=column),) for _, column in part_columns),
            bool(self.intercepts[""]) or self._has_thresholds,
            (Node("name", "offset"),) * bool(self.offset.any()),
            term_parts=tuple(part for part, _ in part_columns),
            parts={part: () for part in self.arrays if part},
            random=tuple(term.term for term in self.random),
        )
        table = self._build_table(self.arrays, self.offset)
        evaluator = Evaluator(table, rows, response.sample.counts, {})
        layouts = PartLayouts(formula, evaluator, separable=False)
        for part, layout in layouts.parts.items():
            # A native formula cannot omit the intercept of a secondary part.
            if part and not self.intercepts[part]:
                layout = DesignLayout(replace(layout.formula, intercept=False), evaluator, False)
            layout.names[layout.starts[0] :] = [
                self.names[part][j] for j in self._list_term_columns(part)
            ]
            layouts.parts[part] = layout
        if is_least_squares(formula, response):
            return Design.from_layout(layouts.parts[""], evaluator, SERIAL)
        if self.random:
            mean = Design.from_layout(layouts.parts[""], evaluator, SERIAL)
            if self.rotation:
                mean.matrix = self.rotation(mean.matrix.T).T
            parameters = ParameterLayout(layouts, response.family, self.random)
            return PredictorDesigns(
                parameters, {"": mean}, self.random, None, response.sample.counts
            )
        return PredictorDesigns.from_layouts(layouts, response.family, evaluator, SERIAL)

    def build_new_table(self, new_table: Table) -> Table:
        arrays = {"": self.recipe.build_design(new_table)}
        if self.offset.any():
            raise UnavailableError("its offset is an array, which new rows do not have")
        if (zero := self.arrays.get("zero")) is not None:
            if np.ptp(zero, axis=0).any():
                raise UnavailableError("its exog_infl is an array, which new rows do not have")
            arrays["zero"] = np.tile(zero[0], (len(new_table), 1))
        return self._build_table(arrays, np.zeros(len(new_table)))

    def convert_estimates(self, fit: Any, start: Sequence[Any]) -> Floats:
        """Return the parameters of `fit` that correspond to the statsmodels estimates `start`."""
        layout = fit.design.layout
        raw, predictors = np.zeros(len(layout)), layout.family.predictors
        for predictor, columns, values in zip(predictors, layout.columns, start, strict=False):
            order = (
                self.intercepts[predictor.part] + self._list_term_columns(predictor.part)
                if np.ndim(values)
                else ()
            )
            raw[columns] = np.asarray(values)[order]
        raw[layout.columns[-1]] = start[-1] if self.random else ()
        return np.linalg.solve(layout.to_raw, raw)


def _is_intercept(name: str, column: Floats) -> bool:
    return name == "Intercept" and bool((column == 1).all())


def fit_native_model(
    translation: Translation, columns: StatsmodelsColumns, name: str
) -> InMemoryFit:
    """Fit the rows with positive weight. A label is coded by its index in the family's levels."""
    family, outcome, start, weights, counts, *_ = translation
    weights, counts, _ = np.broadcast_arrays(weights, counts, outcome.y)
    is_integer = np.abs(counts - np.rint(counts)) <= 1e-9 * np.maximum(counts, 1)
    if not (np.all(weights >= 0) and np.all((counts >= 0) & is_integer)):
        raise InputError(
            "A statsmodels model needs weights of at least 0, and freq_weights that are whole "
            "numbers. Sampling weights give no likelihood."
        )
    rows = np.flatnonzero((weights > 0) & (counts > 0))
    sample = replace(outcome.sample.take(rows), counts=1.0 * counts[rows], levels=family.levels)
    y, precision = outcome.y[rows], 1.0 * weights[rows]
    response = Response(sample, y, precision, family=family, transform=outcome.transform)
    response = response.with_values(y)
    # The sample and the Jacobian remain those of the original rows.
    if columns.rotation:
        response = replace(response, values=columns.rotation(response.values))
    design = columns.build_design(response, outcome.text, rows)
    fit = _fit_design(name, response, design)
    is_global_maximum = fit.is_usable and family.is_concave and not columns.random
    if not start or is_global_maximum or response.unsupported_reason or isinstance(design, Design):
        return fit
    warm_start = copy(fit.solution)
    warm_start.coef = columns.convert_estimates(fit, start)
    warm_start.flags = {}
    restarted = fit.with_solution(warm_start).refit_with(response, fit.design)
    return restarted if restarted.loglik > np.fmax(fit.loglik, -np.inf) + 1e-6 else fit


def _fit_design(name: str, response: Response, design: ModelDesign) -> InMemoryFit:
    if isinstance(design, Design) or (response.link.is_traceable and not design.random):
        return fit_regression(name, response, design, SERIAL)
    data = response, design.with_family(response.family), SERIAL
    if design.random:
        return MixedFit(name, *data, TiedVarianceSolution(TiedVarianceObjective(*data)))
    return RowsFit(name, *data, RowsSolution(FiniteDifferenceObjective(*data)))
