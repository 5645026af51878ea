"""Determine which input columns of a scikit-learn estimator may contain NaN."""

from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
lazy from sklearn.pipeline import FeatureUnion, Pipeline
lazy from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
lazy from sklearn.utils import _safe_indexing, get_tags

from akaike.adapters.sklearn_introspection import get_named_columns
from akaike.runtime.arrays import Bools, Ints

# How a step handles NaN in one column. Parallel branches are combined by the maximum.
_REMOVED, _PROPAGATED, _REJECTED = range(3)


def get_nan_support(estimator: Any, frame: pd.DataFrame | None) -> Bools:
    """Return whether each column of `frame` supports NaN; one flag if `frame` is None."""
    return np.atleast_1d(_trace_nan(estimator, frame) != _REJECTED)


def _trace_nan(step: Any, frame: pd.DataFrame | None) -> Ints | int:
    if step is None or isinstance(step, str):
        return _REMOVED if step == "drop" else _PROPAGATED
    if isinstance(step, Pipeline):
        outcome: Ints | int = _PROPAGATED
        for _, substep in step.steps:
            outcome = np.where(outcome == _PROPAGATED, _trace_nan(substep, frame), outcome)
            # The output of this step has different columns.
            if get_named_columns(substep) is not None:
                frame = None
        return outcome
    if isinstance(step, ColumnTransformer):
        return _trace_column_transformer(step, frame)
    if isinstance(step, FeatureUnion):
        return _combine_branches(
            [_trace_nan(substep, frame) for _, substep in step.transformer_list]
        )
    if isinstance(step, TransformedTargetRegressor) and step.regressor is not None:
        return _trace_nan(step.regressor, frame)
    # A hyperparameter search.
    if hasattr(step, "refit") and hasattr(step, "estimator"):
        return _trace_nan(step.estimator, frame)
    return _trace_single_step(step)


def _combine_branches(outcomes: list[Ints | int]) -> Ints:
    return np.asarray(np.max(np.broadcast_arrays(_REMOVED, *outcomes), axis=0))


def _trace_single_step(step: Any) -> int:
    if any(base.__module__.startswith("sklearn.impute") for base in type(step).__mro__):
        return _REMOVED
    if isinstance(step, OneHotEncoder | OrdinalEncoder) and step.handle_unknown == "error":
        # NaN is an unknown category if the training rows contain none.
        return _REJECTED
    if isinstance(step, OneHotEncoder | TargetEncoder):
        return _REMOVED
    allows_nan = hasattr(step, "__sklearn_tags__") and get_tags(step).input_tags.allow_nan
    return _PROPAGATED if allows_nan else _REJECTED


def _trace_column_transformer(transformer: Any, frame: pd.DataFrame | None) -> Ints:
    if frame is None:
        steps = [transformer.remainder, *(step for _, step, _ in transformer.transformers)]
        return _combine_branches([_trace_nan(step, None) for step in steps])
    outcome = np.full(frame.shape[1], _REMOVED)
    is_selected = np.zeros(frame.shape[1], dtype=bool)
    for _, step, selector in transformer.transformers:
        indices = _select_columns(selector, frame)
        outcome[indices] = np.maximum(outcome[indices], _trace_nan(step, frame.iloc[:, indices]))
        is_selected[indices] = True
    outcome[~is_selected] = _trace_nan(transformer.remainder, frame.loc[:, ~is_selected])
    return outcome


def _select_columns(selector: Any, frame: pd.DataFrame) -> Ints:
    """Return the indices of the columns of `frame` that a ColumnTransformer `selector` selects."""
    indices = pd.DataFrame([np.arange(frame.shape[1])], columns=frame.columns)
    try:
        key = selector(frame) if callable(selector) else selector
        selected = _safe_indexing(indices, key, axis=1)
    except LookupError, ValueError:  # The fit reports an invalid selector.
        return np.empty(0, np.intp)
    return np.asarray(selected, dtype=np.intp).ravel()
