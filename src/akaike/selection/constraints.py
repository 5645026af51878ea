"""Constraints of `select` on the model space and table, validated against the formula."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from akaike.core.frame import ModelFrame
from akaike.data.table import Table
from akaike.formula.degrees import find_lowest_degree
from akaike.formula.formula import Formula
from akaike.formula.terms import find_terms
from akaike.runtime.errors import InputError, check_integer, check_non_negative
from akaike.search.capped_space import TermLimits, apply_term_limits
from akaike.search.space import ModelSpace, terms_to_mask
from akaike.selection.collinearity import find_correlated_pairs
from akaike.selection.search_limits import MAX_LISTED_MODELS, SearchLimits

MAX_FREE_TERMS = 150


def to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _resolve_terms(option: str, value: object, formula: Formula, table: Table) -> list[int]:
    texts = to_list(value)
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"{option} must name terms of the formula, not {value!r}.")
    return [term for text in texts for term in find_terms(formula, text, table, option)]


@dataclass(frozen=True)
class SearchConstraints:
    keep: object
    exclude: object
    min_terms: int
    max_terms: int | None
    max_correlation: float | None
    top: int | None
    within: float | None
    time_limit: float | None

    def build_space(
        self,
        formula: Formula,
        prerequisites: Sequence[Sequence[int]],
        frame: ModelFrame,
        notes: list[str],
    ) -> ModelSpace:
        conflicts = find_correlated_pairs(
            formula, prerequisites, frame.build_evaluator(), self.max_correlation, notes
        )
        pairs = to_list(self.exclude)
        if len(pairs) == 2 and all(isinstance(item, str) for item in pairs):
            pairs = [pairs]
        for pair in pairs:
            named_terms = _resolve_terms("exclude", pair, formula, frame.table)
            if len(terms := {find_lowest_degree(formula, term) for term in named_terms}) != 2:
                raise InputError(
                    f"exclude takes pairs of different terms, such as [('a', 'b')], not {pair!r}."
                )
            conflicts.append((min(terms), max(terms)))
        max_terms = len(formula.terms) if self.max_terms is None else self.max_terms
        min_terms = check_integer("min_terms", self.min_terms)
        max_terms = check_integer("max_terms", max_terms)
        counted_terms = (
            i for i, text in enumerate(formula.labels) if text not in formula.lower_degrees
        )
        space: ModelSpace | None = apply_term_limits(
            ModelSpace.from_constraints(prerequisites, conflicts, 0, len(prerequisites)),
            TermLimits(terms_to_mask(counted_terms), min_terms, max_terms),
        )
        for term in _resolve_terms("keep", self.keep, formula, frame.table):
            space = space if space is None else space.with_term(term)
        if space is None or space.size == 0:
            raise InputError(
                "No model meets keep, exclude, max_correlation, min_terms and max_terms together. "
                "A term in keep requires its lower-order terms, which count towards these limits."
            )
        return space

    def build_limits(self, space: ModelSpace, variants: Sequence[ModelSpace] = ()) -> SearchLimits:
        """Validate and return the search limits.

        `variants`, if given, are subspaces of `space` that are searched together instead of it.
        """
        top, within, time_limit = self.top, self.within, self.time_limit
        model_count = sum(variant_space.estimated_size for variant_space in variants or [space])
        free_term_count = space.free.bit_count()
        if free_term_count > MAX_FREE_TERMS and self.max_terms is None and time_limit is None:
            raise InputError(
                f"A search of {free_term_count:,} free terms exceeds the limit of {MAX_FREE_TERMS} "
                "and may not terminate. Give max_terms or time_limit."
            )
        if top is None and model_count > MAX_LISTED_MODELS:
            raise InputError(
                f"top=None would list over {MAX_LISTED_MODELS:,} models, which is the limit. Set "
                "top to an integer."
            )
        row_count = MAX_LISTED_MODELS if top is None else check_integer("top", top, 1)
        if min(row_count, model_count) > MAX_LISTED_MODELS:
            raise InputError(f"top must be at most {MAX_LISTED_MODELS:,}, not {top!r}.")
        return SearchLimits(
            row_count,
            np.inf if within is None else check_non_negative("within", within),
            np.inf if time_limit is None else check_non_negative("time_limit", time_limit),
        )
