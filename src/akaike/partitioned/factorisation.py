"""The first pass of a regression: a tall-skinny QR of the design, and response statistics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from akaike.core.designs import ModelDesign, build_empty_design
from akaike.core.response import Response
from akaike.core.response_spec import is_least_squares
from akaike.formula.design import Design
from akaike.formula.layouts import PartLayouts
from akaike.models.factory import build_design
from akaike.models.model import Model
from akaike.numerics.qr import compute_r_factor, merge_r_factors
from akaike.partitioned.partitions import PartitionedData, PartitionFrame
from akaike.partitioned.sufficient_statistics import PartitionedResponse, ResponseStatistics
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError
from akaike.runtime.parallel import SERIAL


class PartitionDesignBuilder:
    """A builder of a regression's response and design for any partition."""

    def __init__(self, model: Model, layouts: PartLayouts, prototype_frame: PartitionFrame) -> None:
        self.formula = formula = layouts.formula
        self.model = model.resolve_family(formula, prototype_frame)
        self.prototype_response = self.model.build_response(formula, prototype_frame)
        if self.prototype_response.measure == "partial":
            raise InputError(
                "Cox's risk sets span the partitions of a Dask frame. Set family to a parametric "
                "one such as weibull, or pass the data in memory."
            )
        self.is_linear = is_least_squares(formula, self.prototype_response)
        # The first design built from a layout fixes the layout's centres and scales.
        design = build_design(layouts, self.prototype_response, prototype_frame, SERIAL)
        #: The design without rows, from which that of each partition is built.
        self.design, self.layout = build_empty_design(design), design.layout
        #: The offset of the prototype rows, which the models of one ranking share.
        self.offset, self.shift = design.offset, 0.0
        # With an intercept, the target is centred. Any value near the median suffices.
        target = self.compute_target(self.prototype_response, design)
        self.shift = float(np.median(target)) * formula.intercept

    def build_partition(self, part: PartitionFrame) -> tuple[Response, ModelDesign]:
        response, evaluator = self.model.build_response(self.formula, part), part.build_evaluator()
        if isinstance(self.design, Design):
            return response, Design.from_layout(self.design.layout, evaluator, SERIAL)
        if self.prototype_response.family.is_categorical:
            # A level that these rows lack keeps its threshold.
            response = replace(response, family=self.prototype_response.family)
        parts = {
            name: Design.from_layout(part_layout, evaluator, SERIAL)
            for name, part_layout in self.design.layout.layouts.items()
        }
        return response, replace(self.design, parts=parts, frequencies=part.counts)

    def compute_target(self, response: Response, design: ModelDesign) -> Floats:
        if response.unsupported_reason or not self.is_linear:
            return np.zeros(len(response.values))
        offset: Floats | float = 0.0 if design.offset is None else design.offset
        return response.values - offset - self.shift


class _PartitionSummary(NamedTuple):
    root: Floats
    totals: ResponseStatistics


@dataclass(frozen=True, eq=False)
class PartitionedFactorisation:
    """A regression's R factor and response statistics over all rows of a Dask frame."""

    partitions: PartitionedData
    builder: PartitionDesignBuilder
    #: R of the design, with the target as a last column. For least squares it is weighted.
    root: Floats
    response: PartitionedResponse

    def build_partition(self, part: PartitionFrame) -> tuple[Response, ModelDesign]:
        response, design = self.builder.build_partition(part)
        return self.response.with_partition(response), design


def _summarise_partition(
    builder: PartitionDesignBuilder, part: PartitionFrame
) -> _PartitionSummary:
    response, design = builder.build_partition(part)
    weights = response.weights if builder.is_linear else part.counts
    target = builder.compute_target(response, design)
    root = compute_r_factor(design.matrix, weights, SERIAL, target)
    return _PartitionSummary(root, ResponseStatistics.from_response(response))


def _merge_summaries(parts: Sequence[_PartitionSummary]) -> _PartitionSummary:
    return _PartitionSummary(
        merge_r_factors([p.root for p in parts]),
        ResponseStatistics.merge([p.totals for p in parts]),
    )


def factorise_designs(
    partitions: PartitionedData, builders: Sequence[PartitionDesignBuilder]
) -> list[PartitionedFactorisation]:
    """Factorise the designs of all `builders` in one pass."""
    summaries = partitions.map_reduce(
        lambda part: [_summarise_partition(builder, part) for builder in builders],
        lambda parts: list(map(_merge_summaries, zip(*parts, strict=True))),
    )
    return [
        PartitionedFactorisation(
            partitions, builder, root, PartitionedResponse(builder.prototype_response, totals)
        )
        for builder, (root, totals) in zip(builders, summaries, strict=True)
    ]
