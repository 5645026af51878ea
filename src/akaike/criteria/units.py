"""Sums and standard errors over independent units: rows, or a mixed model's outermost groups."""

from collections.abc import Iterable

import numpy as np

from akaike.core.held_out import Split
from akaike.core.sample import Sample, SampleSummary
from akaike.criteria.catalogue import LOO, TIC
from akaike.criteria.criterion import Criterion
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import InputError

SPLIT_UNITS_REASON = "these folds split its groups, so only a loss such as cv_mse can score them"
#: With fewer groups, TIC and leave-one-out are rejected or not recommended, respectively.
MIN_GROUPS_TO_RANK, MIN_GROUPS_TO_RECOMMEND = 5, 10


def count_groups(sample: SampleSummary) -> int | None:
    """Return the number of independent groups, or None if the units are not groups."""
    if sample.clusters is None:
        return None
    return len(np.unique(sample.clusters[sample.get_rows().counts > 0]))


def require_enough_groups(sample: SampleSummary, criterion: Criterion) -> None:
    """Raise InputError if `sample` has too few groups to be ranked by `criterion`."""
    # These criteria estimate the optimism from the variation between independent units.
    group_count = count_groups(sample) if criterion in (TIC, LOO) else None
    if group_count is not None and group_count < MIN_GROUPS_TO_RANK:
        raise InputError(
            f"Ranking by {criterion} needs at least {MIN_GROUPS_TO_RANK} independent groups, and "
            f"the data have {group_count}. Use criterion='aicc'."
        )


def has_split_units(sample: Sample, splits: Iterable[Split]) -> bool:
    """Return whether `splits` holds out part of a unit, which has no likelihood."""
    if sample.clusters is None:
        return sample.crossed
    sizes = np.bincount(sample.clusters, sample.counts)
    test_sizes = (
        np.bincount(sample.clusters[split.test], split.test_counts, len(sizes)) for split in splits
    )
    return any(((test_size > 0) & (test_size < sizes)).any() for test_size in test_sizes)


def aggregate_by_unit(
    sample: Sample, rows: Ints, values: Floats, counts: Floats
) -> tuple[Ints, Floats, Floats]:
    """Return the first row, the sum over one copy and the copy count of each unit in `rows`."""
    if not sample.is_grouped:
        return rows, values, counts
    active = counts > 0
    units, first_rows, unit_indices = np.unique(
        sample.get_unit_codes()[rows[active]], return_index=True, return_inverse=True
    )
    copies = sample.get_unit_counts()[units]
    totals = np.bincount(unit_indices, values[active] * counts[active]) / copies
    return rows[active][first_rows], totals, copies


def compute_standard_error(values: Floats, counts: Floats) -> float:
    """Compute the standard error of the mean of independent `values`."""
    n = counts.sum()
    if n < 2 or not np.isfinite(values).all():
        return np.nan
    centred = values - np.average(values, weights=counts)
    return float(np.sqrt(counts @ centred**2 / (n - 1) / n))


def compute_sum_se(sample: Sample, rows: Ints, values: Floats, counts: Floats) -> float:
    """Compute the standard error of the sum of `values`, scaled to the entire sample."""
    _, totals, copies = aggregate_by_unit(sample, rows, values, counts)
    return float(sample.n * compute_standard_error(totals, copies) * (copies.sum() / counts.sum()))


def compute_mean_se(sample: Sample, rows: Ints, values: Floats, counts: Floats) -> float:
    """Compute the standard error of the mean of `values`. Unit size alone adds no variance."""
    if not (sample.is_grouped and np.isfinite(values).all()):
        return compute_standard_error(values, counts)
    centred = values - np.average(values, weights=counts)
    return compute_sum_se(sample, rows, centred, counts) / sample.n


def compute_fold_mean_se(means: Floats, splits: list[Split], n: int) -> float:
    """Compute the standard error of a mean over folds with overlapping training rows.

    See Nadeau and Bengio (2003).
    """
    if len(means) < 2 or not np.isfinite(means).all():
        return np.nan
    test_size = sum(split.test_counts.sum() for split in splits)
    training_size = sum(split.get_training_size(n) for split in splits)
    return float(np.sqrt((1 / len(splits) + test_size / training_size) * np.var(means, ddof=1)))
