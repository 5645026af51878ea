"""The models of a file, and their average. They have estimates and no rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from akaike.core.predictor import Predictor
from akaike.core.result import ModelSpec
from akaike.criteria.options import ScoringOptions
from akaike.families.family import Measure
from akaike.formula.design import Design
from akaike.formula.groups import Groups
from akaike.runtime.arrays import Bools, Ints
from akaike.search.top_k import ScoredModels
from akaike.selection.model_average import ModelAverage, Weighting
from akaike.serialization.document import Record, to_floats


@dataclass(frozen=True, eq=False)
class SavedModel:
    """A regression that was read from a file, which is an `AveragedModel`."""

    spec: ModelSpec
    predictor: Predictor
    has_corrected_errors: bool
    is_usable = True

    @property
    def measure(self) -> Measure:
        return self.spec.response.family.measure

    @property
    def mean_range(self) -> tuple[float, float]:
        return self.spec.response.mean_range

    @property
    def random_groups(self) -> list[Groups]:
        design = self.spec.design
        return [] if isinstance(design, Design) else [term.groups for term in design.random]

    def get_predictor(self) -> Predictor:
        return self.predictor

    def get_uncorrected(self) -> Self:
        """Return this model: a file stores a model with corrected errors as a separate one."""
        return self

    def with_inflation(self, inflation: float) -> Self:
        return replace(self, predictor=self.predictor.with_inflation(inflation))


@dataclass(eq=False)
class SavedAverage(ModelAverage[SavedModel]):
    """The models of a file, with its weights. A model is its index in `models`."""

    models: Sequence[SavedModel]
    #: The file's record of which models set `valid` limits.
    intervals: Record

    @property
    def error_inflation(self) -> float:
        family = self.models[0].spec.response.family
        if family.variance is not None and not family.discrete:
            return 1.0
        return self.scoring.inflation

    @property
    def overdispersion_df(self) -> float:
        return min(model.predictor.overdispersion_df for model in self.models)

    def get_fit(self, model: Ints) -> SavedModel:
        return self.models[int(model[0])]

    def get_representative_fits(self) -> Sequence[SavedModel]:
        return self.models

    def get_full_fit(self) -> SavedModel | None:
        return None if (index := self.intervals["largest"]) is None else self.models[index]

    def get_top_models(self) -> tuple[ScoredModels, float]:
        fallback_sets = self.intervals["fallback"]
        indices = sorted({index for fallback_set in fallback_sets for index in fallback_set})
        return self.scored.take(np.array(indices or [0])), 1.0

    def find_covering_models(self, top_models: Ints) -> Ints:
        return top_models[:0]

    def find_maximal(self, models: Ints) -> Bools:
        """Return a mask of the first fallback set whose models are all in `models`."""
        remaining = set(models[:, 0].tolist())
        complete_set: list[int] = next(filter(remaining.issuperset, self.intervals["fallback"]), [])
        return np.isin(models[:, 0], complete_set)


def decode_average(
    document: Record, models: Sequence[SavedModel], notes: list[str]
) -> SavedAverage:
    """Build the average of `models`. `document` stores the weights, so all scores are equal."""
    zeros, ones = np.zeros(len(models)), np.ones(len(models))
    indices = np.arange(len(models))[:, None]
    scored = ScoredModels(indices, zeros, zeros, ones, zeros.astype(np.intp))
    scoring = ScoringOptions(chat=document["overdispersion"])
    intervals = document["intervals"] if "criterion" in document else {}
    average = SavedAverage(scored, scoring, document["n"], notes, models, intervals)
    weights = to_floats([record["weight"] for record in document["models"]])
    average.weighting = Weighting(weights, "the saved models", False)
    return average
