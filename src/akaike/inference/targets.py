"""Model-averaged survival probabilities and quantiles."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from akaike.core.predictor import AveragedModel, PredictionTarget, Predictor
from akaike.data.table import Table
from akaike.inference.averaging import average_means
from akaike.inference.intervals import compute_valid_limits
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.errors import UnavailableError, add_notes, format_count
from akaike.search.estimates import Estimates, collect_predictions
from akaike.selection.model_average import ModelAverage

# Sentinels for a limit that the data do not determine, and for a zero standard error.
_UNBOUNDED_LIMIT, _ZERO_ERROR = 1e300, 1e-300


def add_flat_curve_note(
    model: AveragedModel, target: PredictionTarget | None, notes: list[str]
) -> None:
    """Add a note if a Cox survival probability is extrapolated beyond the last event."""
    if target is None or target.kind != "time" or model.measure != "partial":
        return
    with suppress(UnavailableError):
        if target.at > (last_time := model.get_uncorrected().get_predictor().survival_cutoff_time):
            add_notes(
                notes,
                f"Cox's curve is flat after the last event, at {last_time:g}. The chance given for "
                f"a later time is that of surviving past {last_time:g}, so it may be far too high.",
            )


def compute_asymmetric_valid_limits[M: AveragedModel](
    ensemble: ModelAverage[M],
    get_limits: Callable[[Predictor], Sequence[Floats]],
    level: float,
    requested: Bools,
) -> Floats:
    """Compute `valid` limits from each model's own asymmetric interval.

    The lower and upper limits are treated as separate quantities.
    """
    row_count, requested = len(requested), np.tile(requested, 2)

    def estimate_limits(predictors: Iterable[tuple[Ints, Predictor]]) -> Estimates:
        lower, upper, _ = collect_predictions(predictors, get_limits, row_count)
        limits = np.c_[lower, np.where(np.isnan(upper) & ~np.isnan(lower), _UNBOUNDED_LIMIT, upper)]
        return Estimates(limits, np.full(limits.shape, _ZERO_ERROR), np.full(len(limits), np.inf))

    envelope = compute_valid_limits(
        ensemble,
        lambda models: estimate_limits(ensemble.get_estimator().iter_predictors(models, row_count)),
        lambda fit: estimate_limits([(np.zeros(1, np.intp), fit.get_predictor())]),
        level,
        requested,
    )
    limits = np.array([envelope[0, :row_count], envelope[1, row_count:]])
    return np.select(
        [limits == _UNBOUNDED_LIMIT, np.abs(limits) <= 100 * _ZERO_ERROR], [np.nan, 0.0], limits
    )


def predict_target[M: AveragedModel](
    ensemble: ModelAverage[M],
    new_data: Table,
    target: PredictionTarget,
    level: float,
    interval: str,
) -> pd.DataFrame:
    ensemble.require_weights()

    def estimate_models(models: Ints) -> Estimates:
        predictors = ensemble.get_estimator().iter_predictors(models, len(new_data))
        return collect_predictions(
            predictors,
            lambda predictor: predictor.predict_target(new_data, target, 0.95)[:2],
            len(new_data),
        )

    columns = average_means(ensemble, estimate_models, None, level, target)
    best = ensemble.get_fit(ensemble.scored.models[0])
    add_flat_curve_note(best, target, ensemble.notes)
    has_estimate = ~np.isnan(estimate := columns["estimate"])
    if interval == "valid":
        # A discrete quantile has no interval, nor does a probability with no standard error.
        is_continuous = best.measure != "probability"
        needs_interval = ~np.isnan(columns["se"]) if target.kind == "time" else is_continuous
        lower, upper = compute_asymmetric_valid_limits(
            ensemble,
            lambda predictor: predictor.predict_target(new_data, target, level)[2:],
            level,
            has_estimate & needs_interval,
        )
        columns |= {"lower": np.minimum(lower, estimate), "upper": np.maximum(upper, estimate)}
    if not (has_estimate.all() or ensemble.has_unknown_weights):
        count_text = format_count(int((~has_estimate).sum()), "row")
        add_notes(
            ensemble.notes,
            f"predict gave no estimate for {count_text}: a value is "
            "missing there, or models that hold over 0.1% of the weight leave it undefined, as "
            "Cox's does a quantile that its curve never reaches.",
        )
    return pd.DataFrame(columns, index=new_data.index).drop(columns="se")
