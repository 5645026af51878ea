"""The candidates of `fit` and `compare` on a Dask frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from akaike.core.fit import FittedModel
from akaike.criteria.options import ScoringOptions
from akaike.formula.layouts import PartLayouts
from akaike.models.model import Model
from akaike.partitioned.factorisation import (
    PartitionDesignBuilder,
    PartitionedFactorisation,
    factorise_designs,
)
from akaike.partitioned.fit import PartitionedFit
from akaike.partitioned.partitions import PartitionedData
from akaike.partitioned.scorer import PartitionedScorer, check_criteria
from akaike.runtime.errors import InputError
from akaike.selection import candidates as in_memory
from akaike.selection.candidate_set import CandidateList


class PartitionedCandidateList(CandidateList):
    scorer_type = PartitionedScorer


def _check_same_response(factorisations: Sequence[PartitionedFactorisation]) -> None:
    first = factorisations[0]
    name, observed = first.response.sample.response, first.response.totals.observed
    for other in factorisations[1:]:
        is_same = np.allclose(other.response.totals.observed, observed, 1e-9, 0, equal_nan=True)
        if any(factorisation.response.sample.is_censored for factorisation in (first, other)):
            is_same = other.builder.formula.response == first.builder.formula.response
        if other.response.sample.response != name or not is_same:
            raise InputError(
                f"{first.builder.model.formula} and {other.builder.model.formula} model different "
                "data, so they cannot be ranked together."
            )


def _fit_models(
    models: Sequence[Model], data: Any, defaults: Model, scoring: ScoringOptions
) -> tuple[list[FittedModel], list[str]]:
    roles = in_memory.get_shared_roles(models)
    partitions = PartitionedData(data, [model.formula for model in models], roles)
    prototype_frame = partitions.prototype_frame
    builders = [
        PartitionDesignBuilder(
            model,
            PartLayouts(formula, prototype_frame.build_evaluator(), separable=False),
            prototype_frame,
        )
        for model, formula in zip(models, partitions.formulas, strict=True)
    ]
    check_criteria(scoring, all(builder.is_linear for builder in builders))
    factorisations = factorise_designs(partitions, builders)
    _check_same_response(factorisations)
    fits: list[FittedModel] = [
        PartitionedFit(factorisation.builder.model.formula, factorisation)
        for factorisation in factorisations
    ]
    return fits, partitions.notes


def fit_candidates(
    candidates: Any, data: Any, defaults: Model, scoring: ScoringOptions
) -> tuple[list[FittedModel], list[str], list[str]]:
    """Fit `candidates` to a Dask frame, as `in_memory.fit_candidates` does in memory."""
    if not all(
        candidate and candidate is candidate.regression_spec
        for candidate in in_memory.resolve_candidates(candidates, defaults)
    ):
        raise InputError(
            "On a Dask frame, each candidate must be a formula or an ak.Model. "
            "Other kinds need their data in memory."
        )
    return in_memory.fit_candidates(candidates, data, defaults, scoring, _fit_models)
