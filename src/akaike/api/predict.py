"""The implementation of `predict`, which fitted and loaded results share."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from akaike.api.predictions import build_interval_table, validate_target
from akaike.core.predictive import MixtureComponent
from akaike.core.predictor import AveragedModel
from akaike.data.table import Table, to_prediction_table
from akaike.formula.groups import Groups
from akaike.prediction.extrapolation import (
    Ranges,
    update_extrapolation_notes,
    update_incomplete_row_notes,
)
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import add_notes, check_choice, check_probability, format_count
from akaike.search.estimates import compute_corrected_means
from akaike.selection.model_average import ModelAverage
lazy from akaike.inference.averaging import INTERVAL_METHODS, average_means
lazy from akaike.inference.prediction_intervals import (
    build_prediction_interval_table,
    predict_intervals,
)
lazy from akaike.inference.targets import add_flat_curve_note, predict_target


@dataclass(frozen=True, eq=False)
class PredictionContext:
    """The state that converts new rows to a table and labels their predictions."""

    #: The columns that prediction reads.
    columns: Sequence[str]
    #: A table with the notation of the fitted data.
    training_table: Table
    ranges: Ranges
    groups: Collection[Groups]
    response: str
    levels: tuple[Hashable, ...]
    #: The result's list of notes, which is updated in place.
    notes: list[str]

    def read_rows(self, new: object) -> Table:
        """Convert `new` to a table, with notes on extrapolation and on incomplete rows."""
        table = to_prediction_table(new, self.columns, self.training_table, self.notes)
        update_extrapolation_notes(self.ranges, table, self.notes)
        update_incomplete_row_notes(self.columns, self.groups, table, self.notes)
        return table

    def build_index(self, table: Table) -> pd.Index:
        """Return the index of predictions: by row, and also by level if categorical."""
        if not self.levels:
            return table.index
        return pd.MultiIndex.from_product(
            [table.index, self.levels], names=[table.index.name, self.response]
        )

    def add_missing_mean_note(self, means: Floats, suffix: str = "") -> None:
        if missing_count := int(np.isnan(means[:: len(self.levels) or 1]).sum()):
            add_notes(
                self.notes,
                f"predict gave no mean for {format_count(missing_count, 'row')}: a value is "
                f"missing there, or aliasing, the link or too heavy a tail leaves it open{suffix}.",
            )


def predict_model(
    model: AveragedModel,
    get_inflation: Callable[[], float],
    context: PredictionContext,
    new: object,
    level: float,
    interval: str,
    time: float | None,
    quantile: float | None,
) -> pd.DataFrame:
    """Predict from one model. `get_inflation` returns the factor on its variances."""
    level = check_probability("level", level)
    table = context.read_rows(new)
    interval = check_choice("interval", interval, ("confidence", "prediction"))
    if (target := validate_target(time, quantile, interval)) is not None:
        estimate, _, lower, upper = model.get_predictor().predict_target(table, target, level)
        add_flat_curve_note(model, target, context.notes)
        return build_interval_table([estimate, lower, upper], table.index)
    predictor = model.get_predictor()
    inflation = get_inflation()

    def predict_means() -> pd.DataFrame:
        prediction = predictor.predict(table, level, inflation)
        context.add_missing_mean_note(prediction.mean)
        return pd.DataFrame(prediction._asdict(), index=context.build_index(table))

    def get_components(rows: Table) -> list[MixtureComponent]:
        return [MixtureComponent(predictor.get_predictive_distribution(rows), np.ones(1))]

    if interval == "confidence":
        return predict_means()
    return build_prediction_interval_table(
        predict_means, get_components, 1, table, level, inflation
    )


def predict_ensemble[M: AveragedModel](
    ensemble: ModelAverage[M],
    context: PredictionContext,
    new: object,
    level: float,
    interval: str,
    time: float | None,
    quantile: float | None,
    within: float = np.inf,
    model_count: float = np.inf,
) -> pd.DataFrame:
    """Predict from the average of the models whose delta is at most `within`.

    `model_count` is the size of the model space.
    """
    level = check_probability("level", level)
    table = context.read_rows(new)
    interval = check_choice("interval", interval, (*INTERVAL_METHODS, "prediction"))
    if (target := validate_target(time, quantile, interval)) is not None:
        return predict_target(ensemble, table, target, level, interval)

    def predict_means() -> pd.DataFrame:
        ensemble.require_weights()
        estimate_fit = (
            partial(compute_corrected_means, new_data=table) if interval == "valid" else None
        )
        estimate_means = ensemble.get_estimator().build_mean_estimator(table)
        columns = average_means(ensemble, estimate_means, estimate_fit, level)
        if not ensemble.has_unknown_weights:
            context.add_missing_mean_note(
                columns["estimate"], " in models that hold over 0.1% of the weight"
            )
        means = pd.DataFrame(columns, context.build_index(table))
        return means.rename(columns={"estimate": "mean"})

    if interval == "prediction":
        return predict_intervals(ensemble, predict_means, table, level, within, model_count)
    return predict_means()
