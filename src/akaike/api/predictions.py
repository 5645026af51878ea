"""Validation of prediction arguments, and construction of prediction tables."""

from collections.abc import Callable, Sequence
from functools import wraps
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from akaike.core.predictor import PredictionTarget
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError, add_notes, check_probability
lazy from akaike.univariate.empirical import compute_checked_quantiles
lazy from akaike.univariate.fitted import FittedDistribution
lazy from akaike.univariate.intervals import compute_survival_intervals


def validate_probabilities(p: Any) -> Floats:
    return np.array([check_probability("p", value) for value in np.atleast_1d(p).tolist()])


def validate_times(t: Any) -> Floats:
    times = np.atleast_1d(t)
    if times.ndim > 1 or times.dtype.kind not in "iuf" or not np.isfinite(times).all():
        raise InputError(f"t must be a finite number, or a list of them, not {t!r}.")
    return np.asarray(times, dtype=np.float64)


def build_quantile_table(
    fits: Sequence[FittedDistribution], weights: Floats, p: Any, level: float, notes: list[str]
) -> pd.DataFrame:
    """Tabulate quantiles, and append to `notes` a note for each that the data contradict."""
    probabilities = validate_probabilities(p)
    columns, conflict_notes = compute_checked_quantiles(fits, weights, probabilities, level)
    add_notes(notes, *filter(None, conflict_notes))
    return build_interval_table(columns, pd.Index(probabilities, name="p"))


def build_survival_table(
    fits: Sequence[FittedDistribution], weights: Floats, t: Any, level: float
) -> pd.DataFrame:
    times = validate_times(t)
    columns = compute_survival_intervals(fits, weights, times, level)
    return build_interval_table(columns, pd.Index(times, name="t"))


def build_interval_table(columns: Sequence[Floats], index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(("estimate", "lower", "upper"), columns, strict=True)), index)


def vectorize_over_targets[**P](predict: Callable[P, pd.DataFrame]) -> Callable[P, pd.DataFrame]:
    """Decorate `predict` so that `time` or `quantile` accepts a list.

    The result then has one row for each pair of a new row and a list element.
    """

    @wraps(predict)
    def wrapper(*args: P.args, **options: P.kwargs) -> pd.DataFrame:
        name = "time" if options.get("time") is not None else "quantile"
        targets: Any = options.get(name)
        if np.ndim(targets) != 1 or not len(targets):
            return predict(*args, **options)
        predict_scalar: Callable[..., pd.DataFrame] = predict
        tables = {
            target: predict_scalar(*args, **options | {name: target})
            for target in np.asarray(targets).tolist()
        }
        combined: pd.DataFrame = pd.concat(tables, names=[name])
        order = np.arange(len(combined)).reshape(len(tables), -1).T.ravel()
        return combined.iloc[order].reorder_levels([*range(1, combined.index.nlevels), 0])

    return wrapper


def validate_target(
    time: float | None, quantile: float | None, interval: str = ""
) -> PredictionTarget | None:
    if interval == "prediction" and (time is not None or quantile is not None):
        raise InputError(
            "interval='prediction' applies only to a new observation. Leave out time and quantile."
        )
    if time is not None and quantile is not None:
        raise InputError("Give predict either time or quantile, not both.")
    if quantile is not None:
        return PredictionTarget("quantile", check_probability("quantile", quantile))
    if time is not None and not (isinstance(time, Real) and np.isfinite(time)):
        raise InputError(f"time must be one finite number, not {time!r}.")
    return None if time is None else PredictionTarget("time", float(time))
