"""A scikit-learn feature selector based on `select`."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from akaike.api.entry_points import select
from akaike.criteria.criterion import Loss
from akaike.families.catalogue import FAMILIES
from akaike.families.family import Family
from akaike.formula.syntax import quote_name
from akaike.runtime.arrays import Bools
from akaike.runtime.errors import InputError, format_suggestion

__all__ = ["SubsetSelector"]

#: A feature name or zero-based index.
type Feature = str | int


class SubsetSelector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Feature selector that retains the features of the best model from `akaike.select`.

    Each feature is one term. The parameters are those of `select`; `keep` and `exclude` identify
    features by name or by index. `min_terms` defaults to 1, so that the next pipeline step receives
    at least one feature. With `family="binomial"`, `y` may contain any two labels.

    Attributes
    ----------
    ranking_ : akaike.Ranking
        The best `top` subsets. Unnamed features are named x0, x1 and so on.
    support_ : ndarray of bool
        Mask of the features in the best subset.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Defined only if `X` has feature names.
    """

    def __init__(
        self,
        *,
        family: str = "gaussian",
        link: str | None = None,
        criterion: str | None = None,
        cv: Any = 10,
        loss: Loss | None = None,
        chat: float | None = None,
        bootstrap: int = 1000,
        top: int | None = 10,
        keep: Sequence[Feature] = (),
        exclude: Sequence[Sequence[Feature]] = (),
        min_terms: int = 1,
        max_terms: int | None = None,
        time_limit: float | None = None,
        seed: int = 0,
        n_jobs: int = -1,
        progress: bool | None = False,
    ) -> None:
        self.family = family
        self.link = link
        self.criterion = criterion
        self.cv = cv
        self.loss = loss
        self.chat = chat
        self.bootstrap = bootstrap
        self.top = top
        self.keep = keep
        self.exclude = exclude
        self.min_terms = min_terms
        self.max_terms = max_terms
        self.time_limit = time_limit
        self.seed = seed
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(self, X: Any, y: Any) -> Self:
        """Search the subsets of the columns of `X`, which must contain finite numbers."""
        # Copy X, because the ranking reads its data again to average or validate.
        X, y = validate_data(self, X, y, dtype=np.float64, copy=True, ensure_min_samples=2)
        input_names = list(getattr(self, "feature_names_in_", [""] * X.shape[1]))
        names = [
            name or _make_unique_name(f"x{i}", input_names) for i, name in enumerate(input_names)
        ]
        response = _make_unique_name("y", names)
        terms = [quote_name(name) for name in names]
        data = dict(zip(names, X.T, strict=True)) | {response: _encode_response(y, self.family)}
        options = self.get_params(deep=False) | {
            "keep": _resolve_terms("keep", self.keep, names),
            "exclude": [_resolve_terms("exclude", pair, names) for pair in _to_pairs(self.exclude)],
        }
        self.ranking_ = select(f"{response} ~ {' + '.join(terms)}", data, **options)
        selected_terms = set(self.ranking_.table["terms"].iloc[0])
        self.support_: Bools = np.array([term in selected_terms for term in terms])
        return self

    def _get_support_mask(self) -> Bools:
        check_is_fitted(self, "support_")
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _make_unique_name(name: str, existing: list[str]) -> str:
    return _make_unique_name(f"{name}_", existing) if name in existing else name


def _encode_response(y: Any, family: str) -> Any:
    if FAMILIES.get(str(family), Family).weight_option != "trials":
        return y.copy()
    labels, codes = np.unique(y, return_inverse=True)
    if len(labels) != 2:
        raise InputError(f"family={family!r} needs two classes, and y has {len(labels):,}.")
    return codes


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _to_pairs(exclude: Any) -> list[Any]:
    """Return `exclude` as a list of pairs. A single pair is accepted, as in `select`."""
    items = _to_list(exclude)
    return [items] if items and all(isinstance(item, str | Integral) for item in items) else items


def _resolve_terms(option: str, features: Any, names: list[str]) -> list[str]:
    terms = []
    for feature in _to_list(features):
        is_index = isinstance(feature, Integral) and not isinstance(feature, bool)
        if is_index and 0 <= int(feature) < len(names):
            terms.append(quote_name(names[feature]))
        elif isinstance(feature, str) and feature in names:
            terms.append(quote_name(feature))
        else:
            raise InputError(
                f"{option} has {feature!r}, which is not a feature."
                f"{format_suggestion(str(feature), names)} "
                f"Give a name, or a position from 0 to {len(names) - 1}."
            )
    return terms
