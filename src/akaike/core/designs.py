"""The designs of all predictors of a model on a set of rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from akaike.core.parameters import ParameterLayout
from akaike.data.table import Table
from akaike.families.family import Family
from akaike.formula.design import Design, DesignLayout
from akaike.formula.evaluate import Evaluator
from akaike.formula.groups import Groups, RandomDesign
from akaike.formula.layouts import PartLayouts
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import InputError
from akaike.runtime.parallel import Workers


@dataclass(frozen=True, eq=False)
class PredictorDesigns:
    """A substitute for a `Design`, whose columns are the model's parameters."""

    layout: ParameterLayout
    #: The design of each part. An intercept-only part has none.
    parts: dict[str, Design]
    random: tuple[RandomDesign, ...]
    strata: Groups | None
    #: The frequency of each row in the original data, regardless of the fold or resample.
    frequencies: Floats
    _cache: dict[str, object] = field(default_factory=dict, init=False)

    def get_cached[T](self, name: str, compute: Callable[[], T]) -> T:
        """Return the value `name`, computed once and shared by all fits to these rows."""
        if name not in self._cache:
            self._cache[name] = compute()
        return self._cache[name]  # type: ignore[return-value]

    @classmethod
    def from_layouts(
        cls,
        layouts: PartLayouts,
        family: Family,
        evaluator: Evaluator,
        workers: Workers,
        count_unit: float = 1.0,
    ) -> Self:
        formula, counts = layouts.formula, evaluator.counts
        if not (formula.intercept or family.has_intercept):
            # Thresholds or a baseline hazard span the constant, even if the formula has no
            # intercept.
            layouts = PartLayouts(replace(formula, intercept=True), evaluator, layouts.separable)
        parts = {
            name: Design.from_layout(part_layout, evaluator, workers)
            for name, part_layout in layouts.parts.items()
        }
        random = tuple(RandomDesign.from_term(term, evaluator) for term in formula.random)
        needs_strata = formula.strata or (count_unit != 1 and family.measure == "partial")
        strata = Groups.from_nodes(formula.strata, evaluator) if needs_strata else None
        assert counts is not None
        counts = counts if count_unit == 1 else np.rint(counts / count_unit)
        layout = ParameterLayout(layouts, family, random)
        return cls(layout, parts, random, strata, counts + (counts == 0))

    @cached_property
    def matrix(self) -> Floats:
        """The designs of the parts, stacked vertically."""
        matrices = [design.matrix for design in self.parts.values()]
        return matrices[0] if len(matrices) == 1 else np.vstack(matrices)

    @property
    def offset(self) -> Floats | None:
        return self.parts[""].offset

    @cached_property
    def offsets(self) -> Floats:
        """One row for each predictor, of length 0 if no predictor has an offset."""
        designs = [
            self.parts.get(str(predictor.part)) for predictor in self.layout.family.predictors
        ]
        predictor_offsets = {
            p: design.offset
            for p, design in enumerate(designs)
            if design is not None and design.offset is not None
        }
        offsets = np.zeros((len(designs), self.matrix.shape[1] * bool(predictor_offsets)))
        for p, values in predictor_offsets.items():
            offsets[p] = values
        return offsets

    def with_family(self, family: Family) -> Self:
        layout = self.layout
        if family == layout.family:
            return self
        return replace(self, layout=ParameterLayout(layout.source_layouts, family, self.random))

    def with_mean(self, design: Design) -> Self:
        return replace(self, parts=self.parts | {"": design})

    def take(self, rows: Ints) -> Self:
        """Return the designs of `rows`, each with a frequency of 1."""
        return replace(
            self,
            parts={name: design.take(rows) for name, design in self.parts.items()},
            random=tuple(term.take(rows) for term in self.random),
            strata=self.strata and self.strata.take(rows),
            frequencies=np.ones(len(rows)),
        )

    def transform_table(self, table: Table) -> Self:
        """Return the designs of the rows of `table`, with NaN where a value is missing."""
        return replace(
            self,
            parts={name: design.transform_table(table) for name, design in self.parts.items()},
            random=tuple(term.transform_table(table) for term in self.random),
            strata=self.strata and self.strata.transform_table(table),
            frequencies=np.ones(len(table)),
        )


#: Least squares has a single design; every other model has one for each part.
type ModelDesign = Design | PredictorDesigns
type ModelLayout = DesignLayout | ParameterLayout


def build_empty_design(design: ModelDesign) -> ModelDesign:
    """Return `design` without its rows, which can still transform a table."""
    return design.take(np.empty(0, np.intp))


def get_stratum_codes(design: PredictorDesigns) -> Ints:
    if design.strata is None:
        return np.zeros(design.matrix.shape[1], np.intp)
    if (design.strata.codes < 0).any():
        raise InputError(
            f"New rows need one of the fitted strata of {design.strata.name}, but new row "
            f"{int(design.strata.codes.argmin()) + 1} has a missing or unseen stratum."
        )
    return design.strata.codes


def get_mean_design(design: ModelDesign) -> Design:
    return design if isinstance(design, Design) else design.parts[""]


def transform_table(design: ModelDesign, table: Table) -> ModelDesign:
    """Return `design` for the rows of `table`."""
    return design.transform_table(table)
