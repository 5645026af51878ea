"""A model's response on imputed datasets, from which its designs and fits are built."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from akaike.core.designs import ModelDesign
from akaike.core.response import Response
from akaike.formula.design import Design
from akaike.formula.formula import Formula
from akaike.formula.groups import Groups
from akaike.formula.layouts import PartLayouts
from akaike.imputation.datasets import ImputedDatasets
from akaike.models.factory import build_design
from akaike.models.model import Model
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import UnavailableError
from akaike.runtime.parallel import Workers


@dataclass(frozen=True, eq=False)
class ResponseStack:
    data: ImputedDatasets
    #: The datasets imputed from all rows, which define the knots and levels in every fold.
    reference_data: ImputedDatasets
    stacked_response: Response
    #: One response for each dataset, or a single one if all datasets share it.
    responses: list[Response]

    @classmethod
    def from_model(cls, model: Model, formula: Formula, data: ImputedDatasets) -> Self:
        model = model.resolve_family(formula, data.stacked_frame)
        frames = data.frames[: None if data.imputer is None else 1]
        responses = [model.build_response(formula, frame) for frame in frames]
        return cls(data, data, model.build_response(formula, data.stacked_frame), responses)

    def get_response(self, dataset_index: int) -> Response:
        response = self.responses[dataset_index % len(self.responses)]
        sample = replace(response.sample, table=self.data.frames[dataset_index].table)
        return replace(response, sample=sample)

    @cached_property
    def representative_response(self) -> Response:
        """The first dataset's response, which represents all datasets in folds and penalties."""
        first = self.get_response(0)
        return replace(first, sample=replace(first.sample, imputed_datasets=self.data))

    @cached_property
    def has_shared_response(self) -> bool:
        return all(
            np.array_equal(response.values, self.representative_response.values)
            for response in self.responses
        )

    def build_layouts(self, formula: Formula, separable: bool) -> PartLayouts:
        return PartLayouts(formula, self.reference_data.stacked_frame.build_evaluator(), separable)

    def build_design(self, layouts: PartLayouts, workers: Workers) -> ModelDesign:
        return build_design(layouts, self.stacked_response, self.data.stacked_frame, workers)

    def get_dataset_design(self, design: ModelDesign, dataset_index: int) -> ModelDesign:
        """Return one dataset's rows of the stacked `design`, so all datasets share its columns."""
        rows = self.data.get_dataset_rows(dataset_index)
        if isinstance(design, Design):
            return design.take(rows)
        subset = design.take(rows)
        evaluator = self.data.frames[dataset_index].build_evaluator()
        strata = subset.layout.formula.strata
        return replace(
            subset,
            random=tuple(
                replace(r, groups=Groups.from_nodes(r.groups.nodes, evaluator))
                for r in subset.random
            ),
            strata=Groups.from_nodes(strata, evaluator) if strata else None,
            frequencies=design.frequencies[rows],
        )

    def with_frequencies(self, counts: Floats, copies_grouped: bool = False) -> Self:
        return replace(
            self,
            data=self.data.reimpute(counts),
            stacked_response=self.stacked_response.with_frequencies(
                self.data.to_stacked_counts(counts), copies_grouped
            ),
            responses=[
                response.with_frequencies(counts, copies_grouped) for response in self.responses
            ],
        )

    def with_response(self, y: Floats) -> Self:
        if self.data.imputer is None:
            raise UnavailableError(
                "user-supplied completed tables cannot be imputed for a new response"
            )
        return replace(
            self,
            data=self.data.with_response(y).reimpute(self.representative_response.sample.counts),
            stacked_response=self.stacked_response.with_values(np.tile(y, len(self.data))),
            responses=[response.with_values(y) for response in self.responses],
        )
