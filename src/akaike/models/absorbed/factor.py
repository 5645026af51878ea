"""The factor to absorb, and sums over its levels."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from akaike.core.frame import ModelFrame
from akaike.core.response import Response
from akaike.data.columns import LabelColumn
from akaike.formula.formula import Formula
from akaike.formula.syntax import Node
from akaike.runtime.arrays import Floats, Ints

# With fewer levels, explicit columns cost less than the Python overhead of absorption.
MIN_ABSORBED_LEVELS = 200
# A column whose relative variation within levels is below this is treated as constant in them.
_CONSTANT_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class AbsorbedFactor:
    #: The index of the factor among the terms of the formula.
    term_index: int
    node: Node
    labels: LabelColumn

    @classmethod
    def find_largest(cls, formula: Formula, frame: ModelFrame) -> Self | None:
        """Return the factor with the most levels that occurs only as a main effect, or None.

        It must have at least `MIN_ABSORBED_LEVELS` levels.
        """
        is_eligible = formula.is_plain and formula.intercept and frame.imputed_datasets is None
        if not is_eligible or formula.cluster or len(frame.counts) < MIN_ABSORBED_LEVELS:
            return None
        evaluator = frame.build_evaluator()
        factors = [
            cls(term_index, nodes[0], evaluator.evaluate_factor(nodes[0]))
            for term_index, nodes in enumerate(formula.terms)
            if len(nodes) == 1 and evaluator.is_categorical(nodes[0])
        ]
        factors = [factor for factor in factors if len(factor) >= MIN_ABSORBED_LEVELS]
        use_counts = (
            Counter(name for node in formula.iter_nodes() for name in node.iter_columns())
            if factors
            else {}
        )
        main_effects = [
            factor
            for factor in factors
            if all(use_counts[name] == 1 for name in factor.node.iter_columns())
        ]
        return max(main_effects, key=len, default=None)

    @staticmethod
    def supports_response(response: Response) -> bool:
        """Return whether damped Newton steps reach a unique maximum in each level's effect."""
        family = response.family
        bounded_curvature = family.is_least_squares or family.link.name in ("log", "logit")
        regular = (
            family.variance is not None and family.is_concave and not response.can_reach_boundary
        )
        return regular and bounded_curvature and not response.unsupported_reason

    def __len__(self) -> int:
        return len(self.labels.levels)

    @property
    def codes(self) -> Ints:
        return self.labels.codes

    def take(self, rows: Ints) -> Self:
        return replace(self, labels=self.labels.take(rows))

    def remove_from_formula(self, formula: Formula) -> Formula:
        return formula.select_terms(t for t in range(len(formula.terms)) if t != self.term_index)

    def sum_by_level(self, values: Floats) -> Floats:
        """Sum `values` by level along the last axis."""
        if values.ndim == 1:
            return np.asarray(np.bincount(self.codes, values, len(self)))
        return np.array([self.sum_by_level(row) for row in values]).reshape(len(values), len(self))

    def average_by_level(self, values: Floats, weights: Floats) -> Floats:
        """Return the weighted mean of `values` by level, or 0 for a level with no weight."""
        return self.sum_by_level(values * weights) / np.maximum(self.sum_by_level(weights), 1e-300)

    def centre_within_levels(self, matrix: Floats, weights: Floats) -> Floats:
        """Subtract the level means from `matrix`; columns constant within levels become 0."""
        centred = matrix - self.average_by_level(matrix, weights)[:, self.codes]
        centred[centred**2 @ weights <= _CONSTANT_TOLERANCE**2 * (matrix**2 @ weights)] = 0.0
        return centred
