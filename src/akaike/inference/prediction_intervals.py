"""Prediction intervals: quantiles of one model, or of a ranking's weighted mixture."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd

from akaike.core.predictive import MixtureComponent, compute_mixture_quantiles
from akaike.core.predictor import AveragedModel, Predictor
from akaike.data.table import Table
from akaike.inference.targets import compute_asymmetric_valid_limits
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import UnavailableError, add_notes
from akaike.runtime.parallel import split_into_blocks
from akaike.selection.model_average import (
    NEGLIGIBLE_WEIGHT,
    TOP_MODEL_COUNT,
    ModelAverage,
    compute_weights,
)

# Per block, the maximum number of rows, and of rows times models.
_MAX_BLOCK_ROWS, _MAX_BLOCK_VALUES = 2**13, 2**17
# The maximum share of the weight that the mixture may omit.
_MAX_OMITTED_WEIGHT = 1e-6


def _inflate_components(
    components: Iterable[MixtureComponent], inflation: float
) -> list[MixtureComponent]:
    """Inflate the variance of quasi-likelihood `components`; the rest estimate their own."""
    return [
        component._replace(distribution=component.distribution.inflate(inflation))
        if inflation > 1 and component.distribution.inflate
        else component
        for component in components
    ]


def build_prediction_interval_table(
    predict_means: Callable[[], pd.DataFrame],
    get_components: Callable[[Table], Iterable[MixtureComponent]],
    model_count: int,
    new_data: Table,
    level: float,
    inflation: float,
) -> pd.DataFrame:
    """Return the table from `predict_means` with prediction limits for a new value.

    A Cox model has only the limits.
    """
    limits, probabilities = np.empty((2, len(new_data))), 0.5 + np.array([-level, level]) / 2
    block_size = min(_MAX_BLOCK_ROWS, _MAX_BLOCK_VALUES // model_count)
    for rows in split_into_blocks(len(new_data), block_size):
        block_data = (
            new_data
            if rows.stop - rows.start == len(new_data)
            else new_data.take(np.arange(len(new_data))[rows])
        )
        limits[:, rows] = compute_mixture_quantiles(
            _inflate_components(get_components(block_data), inflation),
            probabilities,
            NEGLIGIBLE_WEIGHT,
        )
    try:
        table = predict_means()
    except UnavailableError:
        table = pd.DataFrame({"mean": np.nan, "se": np.nan}, new_data.index)
    return table.assign(lower=limits[0], upper=limits[1])


def _get_mixture_models[M: AveragedModel](
    ensemble: ModelAverage[M], within: float, model_count: float
) -> tuple[Ints, Floats]:
    """Return the mixture's models and their weights, in descending order of weight."""
    if ensemble.weighting is not None:
        models, weights = ensemble.scored.models, ensemble.weighting.weights
    else:
        scored = ensemble.get_top_models()[0]
        scored = scored.take(np.unique(scored.models, axis=0, return_index=True)[1])
        is_within = scored.value <= ensemble.best_value + within
        models = scored.models
        weights = compute_weights(scored.value, ensemble.best_value) * is_within
        unlisted_count = model_count - len(models)
        min_weight = weights[~np.isnan(scored.value)].min()
        if (
            len(models) >= TOP_MODEL_COUNT
            and min_weight
            and unlisted_count > NEGLIGIBLE_WEIGHT / float(min_weight)
        ):
            add_notes(
                ensemble.notes,
                f"Intervals for new values mix only the best {TOP_MODEL_COUNT:,} models.",
            )
    order = np.argsort(weights, kind="stable")
    order = order[np.cumsum(weights[order]) > _MAX_OMITTED_WEIGHT * weights.sum()][::-1]
    return models[order], weights[order]


def predict_intervals[M: AveragedModel](
    ensemble: ModelAverage[M],
    predict_means: Callable[[], pd.DataFrame],
    new_data: Table,
    level: float,
    within: float,
    model_count: float,
) -> pd.DataFrame:
    """Return `predict_means` with the limits of the mixture of the models `within` the best.

    `model_count` is the size of the model space.
    """
    ensemble.require_weights()
    models, weights = _get_mixture_models(ensemble, within, model_count)
    # Small tiers of the highest-weight models decide most steps of the quantile search.
    tiers = np.split(np.arange(len(models)), [n for n in (1, 8, 32, 128, 512) if n < len(models)])

    def iter_components(block_data: Table) -> Iterator[MixtureComponent]:
        for tier in tiers:
            estimator = ensemble.get_estimator()
            yield from estimator.iter_components(models[tier], weights[tier], block_data)

    table = build_prediction_interval_table(
        predict_means, iter_components, len(models), new_data, level, ensemble.error_inflation
    )
    if ensemble.has_corrected_errors:  # The mixture has ML variances, which are too small.
        probabilities = 0.5 + np.array([-level, level]) / 2

        def get_limits(predictor: Predictor) -> list[Floats]:
            component = MixtureComponent(
                predictor.get_predictive_distribution(new_data), np.ones(1)
            )
            return list(compute_mixture_quantiles([component], probabilities))

        lower, upper = compute_asymmetric_valid_limits(
            ensemble, get_limits, level, table["lower"].notna().to_numpy()
        )
        table = table.assign(
            lower=np.fmin(table["lower"], lower), upper=np.fmax(table["upper"], upper)
        )
    return table * np.nan if ensemble.has_unknown_weights else table
