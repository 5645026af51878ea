"""Build one combined search from a list of families and optional parts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from akaike.core.frame import ModelFrame
from akaike.criteria.options import ScoringOptions
from akaike.families.catalogue import build_family
from akaike.formula.degrees import expand_degrees
from akaike.formula.formula import Formula
from akaike.formula.layouts import PartLayouts
from akaike.models.model import Model
from akaike.runtime.errors import InputError
from akaike.search.space import NO_TERM, ModelSpace
from akaike.selection.candidate_set import SearchScope
from akaike.selection.candidates import prepare_model_frame
from akaike.selection.constraints import SearchConstraints
from akaike.selection.optional_parts import (
    OptionalPart,
    parse_optional_parts,
    remove_optional_parts,
)
from akaike.selection.problem_factory import build_regression_problem, load_table_and_formula
from akaike.selection.search_limits import SearchLimits
from akaike.selection.subsets import SubsetCandidateSet
from akaike.selection.variant import SearchVariant
from akaike.selection.variants import VariantCandidateSet


def _expand_families(model: Model, family: object) -> list[Model]:
    if family is model.family:
        return [model]
    names = list(family) if isinstance(family, Iterable) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(
            f"family must be a name, or a list of names such as ['poisson', 'negbin'], not "
            f"{family!r}."
        )
    return [replace(model, family=name) for name in dict.fromkeys(names)]


def _resolve_scoring(
    variants: Sequence[SearchVariant], scoring: ScoringOptions, notes: list[str]
) -> ScoringOptions:
    """Fall back to AIC for few rows only if no model has a dispersion, as in `compare`."""
    used_fallback = any(v.subsets.scoring.criterion != scoring.criterion for v in variants)
    if used_fallback and all(variant.null_fit.fixed_variance for variant in variants):
        return scoring.adjust_for_small_sample(variants[0].subsets.sample.n, np.inf, notes)
    return scoring


class _VariantSpec(NamedTuple):
    """The specification of a variant, before it is bound to data."""

    model: Model
    formula: Formula
    space: ModelSpace
    markers: list[int]
    term_indices: list[int]
    implied_marker: tuple[int, list[int]] | None


def _iter_variant_specs(
    model: Model, optional_parts: Sequence[OptionalPart], scope: SearchScope
) -> Iterator[_VariantSpec]:
    """Yield the variant specifications of one family, those with the most parts first."""
    formula, first_part_index = scope.formula, len(scope.choice_labels) - len(optional_parts)
    family_markers = [len(formula.terms) + scope.families.index(str(model.family))]
    family_markers *= len(scope.families) > 1
    inclusion_choices: list[tuple[bool, ...]] = [(True, False)] * len(optional_parts)
    implied_marker = None
    if "dispersion" in scope.optional:
        dispersion_index = scope.optional.index("dispersion")
        if not build_family(str(model.family)).has_dispersion:
            inclusion_choices[dispersion_index] = (False,)
        elif not formula.parts["dispersion"]:
            # dispersion(1) equals the model without the part, which must not be listed twice.
            terms = [
                term
                for term, part_name in enumerate(formula.term_parts)
                if part_name == "dispersion"
            ]
            inclusion_choices[dispersion_index] = (True,)
            implied_marker = (len(family_markers) + dispersion_index, terms)
    for inclusions in product(*inclusion_choices):
        choices = zip(optional_parts, inclusions, strict=True)
        omitted_parts = [part for part, is_included in choices if not is_included]
        variant_formula, term_indices = remove_optional_parts(formula, omitted_parts)
        if (space := scope.space.restrict_to(term_indices)) is not None:
            part_markers = [
                first_part_index + i if is_included else NO_TERM
                for i, is_included in enumerate(inclusions)
            ]
            yield _VariantSpec(
                model,
                variant_formula,
                space,
                family_markers + part_markers,
                term_indices,
                implied_marker,
            )


def build_variant_search(
    model: Model,
    family: object,
    optional: object,
    data: Any,
    scoring: ScoringOptions,
    constraints: SearchConstraints,
) -> tuple[VariantCandidateSet, list[str]]:
    """Build a search over variants, analogous to `problem_factory.build_search`.

    If `family` is a list, it replaces `model.family`.
    """
    models = _expand_families(model, family)
    table, formula = load_table_and_formula(model, data, scoring)
    optional_parts = parse_optional_parts(optional, formula, table)
    frame = prepare_model_frame(
        table, [(family_model, formula) for family_model in models], model.option_columns, scoring
    )
    models = [family_model.resolve_family(formula, frame) for family_model in models]
    notes = list(frame.notes)
    formula = expand_degrees(formula)
    layout = PartLayouts(formula, frame.build_evaluator(), separable=True)
    space = constraints.build_space(formula, layout.required_terms, frame, notes)
    families = tuple(str(family_model.family) for family_model in models)
    scope = SearchScope(
        formula, space, np.inf, families, tuple(part.label for part in optional_parts)
    )
    specs = [
        spec
        for family_model in models
        for spec in _iter_variant_specs(family_model, optional_parts, scope)
    ]
    if not specs:
        raise InputError("keep and min_terms need dispersion(), and no family given has one.")
    limits = constraints.build_limits(space, [spec.space for spec in specs])
    scoring = replace(scoring, candidate_term_count=len(space))
    variants = [_build_variant(spec, frame, scoring, limits) for spec in specs]
    notes += [note for variant in variants for note in variant.null_fit.notes]
    scope = scope._replace(within=limits.within)
    scoring = _resolve_scoring(variants, scoring, notes)
    return VariantCandidateSet(variants, scope, limits, scoring), notes


def _build_variant(
    spec: _VariantSpec, frame: ModelFrame, scoring: ScoringOptions, limits: SearchLimits
) -> SearchVariant:
    # The variants share one c-hat, which the combined search estimates.
    variant_scoring = replace(scoring, chat=scoring.chat or 1.0) if scoring.is_quasi else scoring
    layout = PartLayouts(spec.formula, frame.build_evaluator(), separable=True)
    problem = build_regression_problem(
        spec.model, frame, layout, spec.space, variant_scoring, [], is_only_family=False
    )
    return SearchVariant(
        SubsetCandidateSet(problem, spec.space, limits),
        problem.fit(()),
        str(spec.model.family),
        np.array(spec.markers, np.int16),
        np.array(spec.term_indices, np.intp),
        spec.implied_marker,
    )
