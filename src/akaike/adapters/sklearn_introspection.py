"""Inspect the steps, splitters and parameter grids nested in a scikit-learn estimator."""

from collections.abc import Iterator, Mapping
from typing import Any

lazy from sklearn.base import clone
lazy from sklearn.compose import ColumnTransformer
lazy from sklearn.frozen import FrozenEstimator

from akaike.runtime.errors import InputError, check_integer


def _is_estimator(value: object) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def iter_components(value: Any) -> Iterator[Any]:
    """Yield `value` and everything nested in it.

    Unlike `get_params(deep=True)`, this descends into parameter grids.
    """
    yield value
    children = value.get_params(deep=False) if _is_estimator(value) else value
    if isinstance(children, Mapping | list | tuple):
        for child in children.values() if isinstance(children, Mapping) else children:
            yield from iter_components(child)


def reject_frozen_estimator(estimator: object) -> None:
    if any(isinstance(component, FrozenEstimator) for component in iter_components(estimator)):
        raise InputError(
            "A FrozenEstimator is never refitted, so it may have seen the rows that test it. "
            "Give the estimator that it wraps."
        )


def clone_with_seed(estimator: Any, seed: int) -> Any:
    """Clone `estimator`, deriving each `random_state` that is None from `seed`."""
    cloned = clone(estimator)
    random_state = check_integer("seed", seed) % 2**32
    for component in iter_components(cloned):
        if (
            _is_estimator(component)
            and component.get_params(deep=False).get("random_state", 0) is None
        ):
            component.set_params(random_state=random_state)
        elif hasattr(component, "get_n_splits") and getattr(component, "random_state", 0) is None:
            component.random_state = random_state
    return cloned


def get_named_columns(estimator: Any) -> set[str] | None:
    """Return the columns named by the ColumnTransformers in `estimator`; None if it has none."""
    transformers = [
        component
        for component in iter_components(estimator)
        if isinstance(component, ColumnTransformer)
    ]
    selectors = [columns for item in transformers for _, _, columns in item.transformers]
    selector_lists = [item.tolist() if hasattr(item, "tolist") else item for item in selectors]
    if not transformers:
        return None
    return {name for name in iter_components(selector_lists) if isinstance(name, str)}
