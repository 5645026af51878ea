"""Cross-validation schemes, and conversion of the `cv` argument to a list of splits."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn.model_selection import TimeSeriesSplit

from akaike.core.held_out import Split, split_by_label
from akaike.core.sample import Sample
from akaike.data.columns import NumericColumn
from akaike.models.checks.time_axes import DATE_INDEX, get_time_column
from akaike.runtime.arrays import Ints
from akaike.runtime.errors import InputError, check_integer, format_count
from akaike.runtime.parallel import create_rng

#: The default number of folds, which is reduced if the data are too small.
_DEFAULT_FOLD_COUNT = 10


@dataclass(frozen=True)
class Folds:
    """A cross-validation scheme for the `cv` argument: shuffled, grouped or time-ordered folds.

    Parameters
    ----------
    k : int, default 10
        The number of folds, at least 2. More folds than rows or groups is an `InputError`,
        except that 10 is reduced to fit the data.
    repeats : int, default 1
        The number of independent shuffles, each of which gives `k` folds.
    groups : str, optional
        The name of a column. Rows with the same value are in the same fold.
    time : str, optional
        The name of a column of numbers or dates. Each fold is a block of its distinct values,
        predicted from earlier times only. Cannot be combined with `groups` or `repeats`.
    gap : int, default 0
        The number of distinct times before each fold to exclude from its training rows.
        Requires `time`.

    Examples
    --------
    >>> import akaike as ak
    >>> data = {
    ...     "site": ["a", "a", "b", "b", "c", "c"],
    ...     "x": [1, 2, 3, 4, 5, 6],
    ...     "y": [2.1, 3.9, 6.2, 7.8, 10.1, 12.2],
    ... }
    >>> folds = ak.Folds(3, groups="site")
    >>> ak.select("y ~ x", data, criterion="cv_mse", cv=folds).best.model
    'y ~ x'
    """

    k: int = _DEFAULT_FOLD_COUNT
    repeats: int = 1
    groups: str | None = None
    time: str | None = None
    gap: int = 0

    def __post_init__(self) -> None:
        check_integer("The number of folds", self.k, 2)
        check_integer("repeats", self.repeats, 1)
        check_integer("gap", self.gap)
        if not all(isinstance(name, str | None) for name in (self.groups, self.time)):
            raise InputError("groups and time must be names of columns.")
        if self.time is not None and (self.groups is not None or self.repeats > 1):
            raise InputError("Folds in time order cannot also have groups or repeats.")
        if self.gap and self.time is None:
            raise InputError(f"gap={self.gap} requires time, the column that orders the rows.")


@dataclass(frozen=True)
class UnitFolds(Folds):
    """The scheme for an integer `cv`: without `groups` or `time`, folds of independent units."""


@dataclass(frozen=True)
class DefaultFolds(UnitFolds):
    """The scheme for `cv=None`: `UnitFolds`, unless `FoldSelector` chooses time-ordered folds."""


def parse_scheme(cv: Any) -> Any:
    """Convert `cv` to `Folds`, the name of a column of fold labels or a scikit-learn splitter."""
    if cv is None:
        return DefaultFolds()
    if isinstance(cv, str | Folds) or (hasattr(cv, "split") and hasattr(cv, "get_n_splits")):
        return cv
    if isinstance(cv, int | np.integer):
        return UnitFolds(int(cv))
    raise InputError(
        "cv must be a number of folds, a column of fold labels, ak.Folds or a scikit-learn "
        f"splitter, not a {type(cv).__name__}."
    )


def get_fold_columns(scheme: object) -> list[str]:
    names = [scheme.groups, scheme.time] if isinstance(scheme, Folds) else [scheme]
    return [name for name in names if isinstance(name, str)]


def encode_column(sample: Sample, name: str, role: str) -> Ints:
    """Encode the values of column `name` as ranks. Missing values are an error."""
    # Times stored as text would be sorted alphabetically if they were read as labels.
    if role == "time":
        column = get_time_column(sample, name)
    else:
        column = sample.table.get_labels(name).take(sample.positions)
    if isinstance(column, NumericColumn):
        ranks = pd.factorize(column.values, sort=True)[0]
    elif role == "time" and not column.ordered:
        raise InputError(f"The time column {name!r} must hold numbers or dates, not labels.")
    else:
        ranks = column.drop_unused_levels().codes
    # The user did not request folds by the index, so a missing date in it ranks first.
    if (ranks < 0).any() and name != DATE_INDEX:
        raise InputError(
            f"The {role} column {name!r} is missing in {sample.get_row_name(int(ranks.argmin()))}. "
            "Fill it in, or remove the row."
        )
    return ranks


def _build_shuffled_splits(
    folds: Folds, sample: Sample, seed: int, can_reduce: bool
) -> list[Split] | None:
    uses_sample_units = folds.groups is None and (
        isinstance(folds, UnitFolds) or not sample.is_grouped
    )
    if uses_sample_units and sample.crossed:
        return None  # Leave-one-out then reports why there are no units to hold out.
    groups = sample.clusters if uses_sample_units else None
    if folds.groups is not None:
        groups = encode_column(sample, folds.groups, "groups")
    keeps_copies = groups is not None or sample.copies_grouped or sample.counts.max() == 1
    rows = np.flatnonzero(sample.counts) if keeps_copies else sample.get_expanded_indices()
    units, noun = np.arange(len(rows)), "row"
    if groups is not None:
        units, noun = np.unique(groups[rows], return_inverse=True)[1], "group"
    unit_count = int(units.max()) + 1
    if unit_count < 2 or (folds.k > unit_count and not can_reduce):
        raise InputError(
            f"{folds.k} folds need at least as many {noun}s, and the data have "
            f"{format_count(unit_count, noun)}. Use fewer folds."
        )
    if folds.k >= unit_count and uses_sample_units:
        return None
    strata: np.ndarray | None = None
    if sample.y is not None and sample.is_binary:
        strata = np.bincount(units, sample.y[rows]) / np.bincount(units)
    # Stratify by events, so that each training set has some.
    if sample.endpoints is not None:
        strata = 1.0 * np.bincount(units, np.isfinite(sample.endpoints[:2, rows]).all(axis=0))
    splits = []
    for repeat in range(folds.repeats):
        order = create_rng(seed, repeat).permutation(unit_count)
        if strata is not None:
            order = order[np.argsort(strata[order], kind="stable")]
        labels = np.empty(unit_count, dtype=np.intp)
        labels[order] = np.arange(unit_count) % folds.k
        splits += split_by_label(rows, labels[units], sample.counts if keeps_copies else None)
    return splits


def _build_split(sample: Sample, train: Ints, test: Ints) -> Split:
    rows, copies = test, np.ones_like(test)
    if not (test[:-1] < test[1:]).all():
        rows, copies = np.unique(test, return_counts=True)
    split = Split(rows, copies.astype(np.float64))
    if len(train) + len(test) == len(sample) == sample.n == sample.active_row_count:
        # The common case needs only one flag per row.
        covered = np.zeros(len(sample), dtype=bool)
        covered[train] = covered[test] = True
        if covered.all():
            return split
    counts = np.bincount(train, minlength=len(sample))
    if sample.copies_grouped:
        counts[rows] = 0
    counts[rows] += copies
    if (counts == sample.counts).all():
        return split
    return replace(split, train_counts=split.get_training_counts(counts.astype(np.float64)))


def _build_time_splits(folds: Folds, sample: Sample, can_reduce: bool) -> list[Split]:
    times = encode_column(sample, str(folds.time), "time")
    distinct_times = np.unique(times[sample.counts > 0])
    k = max(2, min(folds.k, len(distinct_times) - 1 - folds.gap)) if can_reduce else folds.k
    try:
        pairs = list(TimeSeriesSplit(k, gap=folds.gap).split(distinct_times))
    except ValueError:
        raise InputError(
            f"{k} folds with a gap of {folds.gap} need more than the {len(distinct_times):,} "
            f"distinct times in {folds.time!r}. Use fewer folds or a smaller gap."
        ) from None
    splits = []
    for train, test in pairs:
        rows = np.flatnonzero(np.isin(times, distinct_times[test]) & (sample.counts > 0))
        training_counts = sample.counts * (times <= distinct_times[train[-1]])
        splits.append(Split(rows, sample.counts[rows], training_counts))
    return splits


def _apply_splitter(splitter: Any, sample: Sample, seed: int) -> list[Split]:
    splitter, rows = copy.deepcopy(splitter), sample.get_expanded_indices()
    if getattr(splitter, "random_state", 0) is None:
        splitter.random_state = seed
    if len(getattr(splitter, "test_fold", ())) == len(sample):
        splitter = type(splitter)(splitter.test_fold[rows])
    try:
        y = None if sample.y is None else sample.y[rows]
        pairs = splitter.split(np.zeros((len(rows), 1)), y)
        if len(rows) != len(sample) or sample.counts.max() > 1:
            pairs = ((rows[train], rows[test]) for train, test in pairs)
        splits = [
            _build_split(sample, np.asarray(train), np.asarray(test)) for train, test in pairs
        ]
    except (ValueError, IndexError) as error:
        raise InputError(
            f"The splitter cannot split these {len(rows):,} rows: {error} "
            "For folds by group, use ak.Folds(groups='column')."
        ) from error
    if not splits or not all(
        len(split.test) and split.get_training_size(sample.n) for split in splits
    ):
        raise InputError("The cv splitter returned a fold with an empty training or test set.")
    return splits


def build_splits(
    scheme: object, sample: Sample, seed: int, nested: bool = False
) -> list[Split] | None:
    """Return the splits, or None for leave-one-out. If `nested`, k is reduced to fit the data."""
    if isinstance(scheme, Folds):
        can_reduce = nested or scheme.k == _DEFAULT_FOLD_COUNT
        if scheme.time is not None:
            return _build_time_splits(scheme, sample, can_reduce)
        return _build_shuffled_splits(scheme, sample, seed, can_reduce)
    if isinstance(scheme, str):
        rows = np.flatnonzero(sample.counts)
        splits = split_by_label(rows, encode_column(sample, scheme, "fold")[rows], sample.counts)
        if len(splits) < 2 and nested:
            raise InputError(
                f"With one fold of {scheme!r} held out, too few are left to rank by. "
                "Nesting needs at least three folds."
            )
        if len(splits) < 2:
            raise InputError(
                f"The fold column {scheme!r} has one value, and folds need at least two."
            )
    else:
        splits = _apply_splitter(scheme, sample, seed)
    all_single_rows = all(
        split.test_counts.sum() == 1 and split.train_counts is None for split in splits
    )
    if all_single_rows and not sample.is_grouped and has_uniform_coverage(splits, sample):
        return None
    return splits


def has_uniform_coverage(splits: list[Split], sample: Sample) -> bool:
    """Return whether each split trains on all other rows and all rows are tested equally often."""
    test_counts = np.zeros(len(sample))
    for split in splits:
        test_counts[split.test] += split.test_counts
    is_uniform = np.allclose(test_counts, sample.counts * test_counts.sum() / sample.n)
    return is_uniform and all(split.train_counts is None for split in splits)
