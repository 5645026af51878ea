"""Build a search from the arguments of `select`, rejecting any that exceed its limits."""

from dataclasses import replace
from pkgutil import resolve_name
from typing import Any, cast

from akaike.core.frame import ModelFrame
from akaike.core.response import ResponseSummary
from akaike.core.response_spec import is_least_squares
from akaike.criteria.criterion import Statistic
from akaike.criteria.options import ScoringOptions
from akaike.data.table import Table
from akaike.families.catalogue import build_family
from akaike.formula.degrees import expand_degrees
from akaike.formula.formula import Formula
from akaike.formula.layouts import PartLayouts
from akaike.models.absorbed.factor import AbsorbedFactor
from akaike.models.factory import build_design
from akaike.models.model import Model
from akaike.runtime.errors import InputError
from akaike.search.problem import SubsetProblem
from akaike.search.regression import RegressionProblem
from akaike.search.space import ModelSpace, mask_to_terms, pack_models
from akaike.selection.candidates import build_table, parse_model_formula, prepare_model_frame
from akaike.selection.constraints import SearchConstraints
from akaike.selection.subsets import SubsetCandidateSet
lazy from akaike.imputation.datasets import get_imputed_datasets
lazy from akaike.imputation.problem import PooledProblem
lazy from akaike.imputation.stack import ResponseStack
lazy from akaike.search.absorbed import AbsorbedProblem
lazy from akaike.search.fitter import FitterProblem


def check_response(
    response: ResponseSummary, is_linear: bool, scoring: ScoringOptions, is_only_family: bool = True
) -> None:
    """Raise InputError if `response` cannot be ranked by `scoring`.

    Unless `is_only_family`, an unsupported response is allowed, since another family may support
    it.
    """
    if response.unsupported_reason and is_only_family:
        raise InputError(f"No model can be ranked: {response.unsupported_reason}.")
    if scoring.criterion.requires is Statistic.RSS and (
        not is_linear or response.transform is not None
    ):
        raise InputError(
            "gcv is only for a linear model of the untransformed response. Try loo_mse."
        )


def resolve_scoring(
    problem: RegressionProblem, space: ModelSpace, notes: list[str]
) -> ScoringOptions:
    """Return `problem.scoring`, adjusted if the default criterion needs more rows."""
    family, n = problem.response.family, problem.sample.n
    if not family.variance or family.has_dispersion or len(problem.layout) + 3 <= n:
        return problem.scoring
    terms_by_width = sorted(mask_to_terms(space.free), key=problem.get_term_width, reverse=True)
    widest_terms = terms_by_width[: space.max_free_terms]
    full_model = pack_models([mask_to_terms(space.forced) + widest_terms], space.max_terms)
    return problem.scoring.adjust_for_small_sample(n, problem.compute_ranks(full_model)[0], notes)


def build_regression_problem(
    model: Model,
    model_frame: ModelFrame,
    layout: PartLayouts,
    space: ModelSpace,
    scoring: ScoringOptions,
    notes: list[str],
    is_only_family: bool = True,
) -> SubsetProblem:
    if model_frame.imputed_datasets is not None and (datasets := get_imputed_datasets(model_frame)):
        stack = ResponseStack.from_model(model, layout.formula, datasets)
        layout = stack.build_layouts(layout.formula, separable=True)
        frame = stack.data.stacked_frame
        stacked_problem = cast(
            RegressionProblem,
            build_regression_problem(model, frame, layout, space, scoring, notes, is_only_family),
        )
        return PooledProblem(stack, stacked_problem, layout).with_options(
            stacked_problem.scoring.unbind_sample()
        )
    response = model.build_response(layout.formula, model_frame)
    is_linear = is_least_squares(layout.formula, response)
    check_response(response, is_linear, scoring, is_only_family)
    notes += response.notes
    design = build_design(layout, response, model_frame, scoring.workers)
    # Import by name, so that least squares does not load the likelihood kernels.
    class_path = "linear:LinearProblem" if is_linear else "likelihood:LikelihoodProblem"
    problem_type = resolve_name(f"akaike.search.{class_path}")
    problem: RegressionProblem = problem_type(model_frame, response, design, scoring)
    return problem.configure_pruning(space).with_options(resolve_scoring(problem, space, notes))


def load_table_and_formula(
    model: Model, data: Any, scoring: ScoringOptions
) -> tuple[Table, Formula]:
    table = build_table(data, [model], scoring)
    return table, parse_model_formula(model, table, model.option_columns, scoring)


def _build_fitter_problem(
    model: Model, frame: ModelFrame, layout: PartLayouts, fitter: Any, scoring: ScoringOptions
) -> SubsetProblem:
    is_default_family = model.family is None or build_family(model.family).is_least_squares
    if not is_default_family or replace(model, family=None) != Model(model.formula):
        raise InputError("With a fitter, family, link and weights must not be set.")
    layout.formula.check_plain("A fitter")
    if frame.imputed_datasets is not None:
        raise InputError("fitter does not support pooling over imputed tables. Give a family.")
    return FitterProblem(layout.parts[""], frame, fitter, scoring).with_options(scoring)


def build_search(
    model: Model, data: Any, scoring: ScoringOptions, fitter: Any, constraints: SearchConstraints
) -> tuple[SubsetCandidateSet, list[str]]:
    table, formula = load_table_and_formula(model, data, scoring)
    model_frame = prepare_model_frame(table, [(model, formula)], model.option_columns, scoring)
    formula = expand_degrees(formula)
    notes, evaluator = list(model_frame.notes), model_frame.build_evaluator()
    factor = AbsorbedFactor.find_largest(formula, model_frame) if fitter is None else None
    if factor is not None and AbsorbedFactor.supports_response(
        model.build_response(formula, model_frame)
    ):
        layout = PartLayouts(factor.remove_from_formula(formula), evaluator, separable=True)
        factor_term = factor.term_index
        prerequisites = [
            [term + (term >= factor_term) for term in term_prerequisites]
            for term_prerequisites in layout.required_terms
        ]
        prerequisites.insert(factor_term, [])
        absorbed_notes = list(notes)
        space = constraints.build_space(formula, prerequisites, model_frame, absorbed_notes)
        limits = constraints.build_limits(space)
        remaining_problem: Any = build_regression_problem(
            model,
            model_frame,
            layout,
            ModelSpace.from_constraints(layout.required_terms, [], 0, 0),
            scoring,
            absorbed_notes,
        )
        absorbed_problem = AbsorbedProblem(formula, factor, prerequisites, remaining_problem)
        absorbed_problem = absorbed_problem.with_options(scoring)
        if absorbed_problem.is_enumeration_faster(space):
            return SubsetCandidateSet(absorbed_problem, space, limits), absorbed_notes
    layout = PartLayouts(formula, evaluator, separable=True)
    space = constraints.build_space(formula, layout.required_terms, model_frame, notes)
    limits = constraints.build_limits(space)
    if fitter is None:
        problem = build_regression_problem(model, model_frame, layout, space, scoring, notes)
    else:
        problem = _build_fitter_problem(model, model_frame, layout, fitter, scoring)
    return SubsetCandidateSet(problem, space, limits), notes
