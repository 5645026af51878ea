"""The analysis model of an imputation: the smallest model that contains all the candidates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from akaike.core.frame import ModelFrame
from akaike.core.response import Response
from akaike.families.catalogue import build_family
from akaike.formula.formula import PART_NAMES, Formula, RandomTerm, Term
from akaike.formula.syntax import Node
from akaike.models.factory import fit_formula
from akaike.models.model import Model
from akaike.runtime.arrays import Floats
from akaike.runtime.parallel import SERIAL


@dataclass(frozen=True, eq=False)
class AnalysisModel:
    formula: Formula
    response: Response

    def with_frequencies(self, counts: Floats) -> Self:
        """Return a copy with row frequencies `counts`.

        The data's frequencies are expanded to rows, so a count above 1 indicates a bootstrap
        resample.
        """
        is_resample = bool(counts.max() > 1)
        return replace(self, response=self.response.with_frequencies(counts, is_resample))

    def with_response(self, y: Floats) -> Self:
        return replace(self, response=self.response.with_values(y))


def _merge_part(formulas: Sequence[Formula]) -> tuple[list[Term], tuple[Node, ...]]:
    """Return the union of the terms, and the common offsets. Other offsets become terms."""
    offsets = tuple(n for n in formulas[0].offsets if all(n in f.offsets for f in formulas))
    terms = [term for formula in formulas for term in formula.terms]
    terms += [(node,) for formula in formulas for node in formula.offsets if node not in offsets]
    return sorted({frozenset(term): term for term in terms}.values(), key=len), offsets


def _merge_random_terms(terms: Iterable[RandomTerm]) -> tuple[RandomTerm, ...]:
    """Merge `terms` into one term for each grouping factor."""
    by_group: dict[frozenset[Node], list[RandomTerm]] = {}
    for term in terms:
        by_group.setdefault(frozenset(term.group), []).append(term)
    merged = []
    for group_terms in by_group.values():
        effects = [term.effects for term in group_terms]
        union = replace(
            effects[0],
            terms=tuple(_merge_part(effects)[0]),
            intercept=any(formula.intercept for formula in effects),
        )
        is_correlated = any(term.correlated for term in group_terms)
        merged.append(RandomTerm(union, group_terms[0].group, is_correlated))
    return tuple(merged)


def _extend_formula(model: Model, formula: Formula, formulas: Sequence[Formula]) -> Formula:
    """Extend `formula` by every term of `formulas` that the family of `model` supports."""
    if all(other is formula for other in formulas):
        return formula
    family = build_family(str(model.family), model.link)
    names = [name for name in PART_NAMES if any(name in other.parts for other in formulas)]
    zero_parts = [name for name in (*formula.parts, *names) if name in family.zero_parts][:1]
    names = zero_parts + ["dispersion"] * ("dispersion" in names and family.has_dispersion)
    parts = {
        name: _merge_part([f.get_part(name) for f in formulas if not name or name in f.parts])
        for name in ("", *names)
    }
    random = _merge_random_terms(term for other in formulas for term in other.random)
    strata = tuple(dict.fromkeys(node for other in formulas for node in other.strata))
    term_parts = tuple(name for name, (terms, _) in parts.items() for _ in terms)
    return Formula(
        formula.response,
        tuple(term for terms, _ in parts.values() for term in terms),
        any(other.intercept for other in formulas),
        parts[""][1],
        term_parts=term_parts if names else (),
        parts={name: parts[name][1] for name in names},
        random=random if family.supports_random_effects else (),
        strata=strata if family.measure == "partial" else (),
    )


def build_analysis_models(
    candidates: Sequence[tuple[Model, Formula]], frame: ModelFrame
) -> list[AnalysisModel]:
    """Build one model with all the candidates' terms for each response distribution."""
    formulas, models = [formula for _, formula in candidates], {}
    for model, formula in candidates:
        model = replace(model.resolve_family(formula, frame), formula="")
        key = model, formula.response, frozenset(formula.parts) - {"dispersion"}
        if key not in models:
            formula = _extend_formula(model, formula, formulas)
            response = model.build_response(formula, frame)
            use_laplace = response.use_laplace or len(formula.random) > 1
            models[key] = AnalysisModel(formula, replace(response, use_laplace=use_laplace))
    return list(models.values())


def _contains_family(outer: AnalysisModel, inner: AnalysisModel) -> bool:
    """Return whether the family of `inner` is a special case of that of `outer`."""
    families = [build_family(model.response.family.name) for model in (outer, inner)]
    return (
        families[1].name in families[0].special_cases
        and outer.formula.response == inner.formula.response
        and outer.formula.parts.keys() >= inner.formula.parts.keys()
        and outer.response.link.name == inner.response.link.name
    )


def select_analysis_model(models: Sequence[AnalysisModel], frame: ModelFrame) -> AnalysisModel:
    """Select among the `models` that are not nested in another.

    Cox's model takes precedence. Otherwise the model with the lowest AIC on `frame` is selected.
    """
    models = [model for model in models if not model.response.unsupported_reason] or models
    models = [model for model in models if model.response.measure == "partial"] or models
    models = [
        model for model in models if not any(_contains_family(other, model) for other in models)
    ]

    def compute_aic(model: AnalysisModel) -> float:
        fit = fit_formula("", model.formula, model.response, frame, SERIAL)
        return float(np.nan_to_num(2 * (fit.k - fit.loglik), nan=np.inf))

    return min(models, key=compute_aic) if len(models) > 1 else models[0]
