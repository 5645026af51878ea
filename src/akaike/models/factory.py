"""Fit a regression by the method that its formula and family require."""

from dataclasses import replace
from functools import partial

import numpy as np

from akaike.core.designs import ModelDesign, PredictorDesigns
from akaike.core.fit import FittedModel
from akaike.core.frame import ModelFrame
from akaike.core.response import Response
from akaike.core.response_spec import is_least_squares
from akaike.formula.design import Design
from akaike.formula.formula import Formula
from akaike.formula.layouts import PartLayouts
from akaike.models.regression.fit import InMemoryFit
from akaike.models.regression.least_squares import LeastSquaresSolution
from akaike.models.regression.linear import LinearFit
from akaike.runtime.arrays import Floats
from akaike.runtime.interrupts import run_interruptibly
from akaike.runtime.parallel import SERIAL, Workers
lazy from akaike.models.cox.fit import CoxFit
lazy from akaike.models.cox.objective import CoxObjective
lazy from akaike.models.cox.solution import CoxSolution
lazy from akaike.models.engine.objective import Objective
lazy from akaike.models.engine.rows import RowsObjective
lazy from akaike.models.engine.rows_fit import RowsFit, RowsSolution
lazy from akaike.models.mixed.fit import MixedFit
lazy from akaike.models.mixed.objective import MixedObjective
lazy from akaike.models.mixed.solution import MixedSolution


def build_design(
    layouts: PartLayouts, response: Response, frame: ModelFrame, workers: Workers
) -> ModelDesign:
    evaluator = frame.build_evaluator(layouts.parts[""].fitted_state)
    if is_least_squares(layouts.formula, response):
        return Design.from_layout(layouts.parts[""], evaluator, workers)
    return PredictorDesigns.from_layouts(
        layouts, response.family, evaluator, workers, frame.count_unit
    )


def build_objective(response: Response, design: PredictorDesigns, workers: Workers) -> Objective:
    """Build the negative log-likelihood. Its classes are lazy imports, as they import Numba."""
    design = design.with_family(response.family)
    if design.random:
        return MixedObjective(response, design, workers)
    if response.family.measure == "partial":
        return CoxObjective(response, design, workers)
    return RowsObjective(response, design, workers)


def _fit_likelihood(
    name: str, response: Response, design: PredictorDesigns, workers: Workers
) -> InMemoryFit:
    data = response, design.with_family(response.family), workers
    if design.random:
        return MixedFit(name, *data, MixedSolution(MixedObjective(*data)))
    if response.family.measure == "partial":
        return CoxFit(name, *data, CoxSolution(CoxObjective(*data)))
    return RowsFit(name, *data, RowsSolution(RowsObjective(*data)))


def fit_regression(
    name: str, response: Response, design: ModelDesign, workers: Workers
) -> InMemoryFit:
    if isinstance(design, Design):
        solution = LeastSquaresSolution.from_rows(response, design, workers)
        return LinearFit(name, response, design, workers, solution)
    cost = design.matrix.size * len(design.layout)
    return run_interruptibly(cost, partial(_fit_likelihood, name, response, design, workers))


def fit_formula(
    name: str, formula: Formula, response: Response, frame: ModelFrame, workers: Workers
) -> InMemoryFit:
    layouts = PartLayouts(formula, frame.build_evaluator(), separable=False)
    return fit_regression(name, response, build_design(layouts, response, frame, workers), workers)


def compute_r_squared(loglik: Floats | float, fit: FittedModel) -> Floats:
    """Compute R² from `loglik`, for models with the same null model as `fit`.

    This is Cox and Snell's R², or Nagelkerke's if the likelihood is a probability. The null model
    has the intercepts, offsets and strata, but no terms or random effects.
    """
    formula, response = fit.get_regression_data()
    formula = replace(formula.select_terms([]), intercept=True, random=())
    sample = response.sample
    frame = ModelFrame(sample.table, sample.positions, sample.counts, [])
    null_loglik = fit_formula(formula.text, formula, response, frame, SERIAL).loglik
    n = fit.sample.n
    max_r_squared = -np.expm1(2 * null_loglik / n) if fit.measure == "probability" else 1.0
    with np.errstate(all="ignore"):
        cox_snell = -np.expm1(-2 * (np.asarray(loglik) - null_loglik) / n)
        return np.asarray(cox_snell / max_r_squared + 0.0)
