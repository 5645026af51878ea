"""Validate a Cox model whose strata are too small to divide, such as matched sets."""

from dataclasses import replace

import numpy as np

from akaike.core.held_out import Split, split_by_label
from akaike.core.sample import Sample
from akaike.criteria.folds import Folds, build_splits
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.parallel import create_rng
from akaike.selection.candidate_set import CandidateSet

NO_BASELINE_NOTE = (
    "An unseen stratum has no baseline hazard, so there is no honest deviance or Brier score."
)
# With ten folds, a smaller stratum has under two rows per fold, and so almost no comparable pairs.
_MIN_DIVISIBLE_SIZE = 20
_MIN_STRATUM_COUNT = 5


def has_small_strata(sample: Sample) -> bool:
    """Return whether there are several strata, and their row-weighted mean size is small."""
    if sample.strata is None or sample.is_grouped:
        return False
    sizes = np.bincount(sample.strata, sample.counts)
    is_small = sizes @ sizes < _MIN_DIVISIBLE_SIZE * sizes.sum()
    return bool(is_small and np.count_nonzero(sizes) >= _MIN_STRATUM_COUNT)


def should_score_new_strata(candidate_set: CandidateSet) -> bool:
    """Return whether rows of unseen strata are ranked by relative hazard.

    Otherwise they are predicted by a fallback model or dropped.
    """
    sample = candidate_set.sample.get_rows()
    if sample.strata is None or sample.is_grouped:
        return False
    return candidate_set.scoring.horizon is None or has_small_strata(sample)


def split_strata(folds: Folds, sample: Sample, seed: int) -> list[Split]:
    """Return shuffled folds of whole strata, or one per stratum if there are too few strata."""
    assert sample.strata is not None
    by_stratum = replace(sample, clusters=sample.strata)
    if (splits := build_splits(folds, by_stratum, seed, nested=True)) is not None:
        return splits
    rows = np.flatnonzero(sample.counts)
    return split_by_label(rows, sample.strata[rows], sample.counts)


def draw_half_sample(sample: Sample, groups: Ints, seed: int, replicate: int) -> Floats:
    """Return the counts of a random half of `groups`, which has a bootstrap's variance.

    Sampling with replacement would turn a duplicated stratum into one stratum of tied events, which
    biases the fit.
    """
    group_count = int(groups.max()) + 1
    is_drawn = create_rng(seed, replicate).permutation(group_count) < (group_count + 1) // 2
    return np.asarray(sample.counts * is_drawn[groups])


def has_held_out_strata(sample: Sample, splits: list[Split]) -> bool:
    """Return whether any of `splits` tests a stratum that has no training row."""
    if (strata := sample.strata) is None:
        return False
    sizes = (
        np.bincount(strata, s.get_training_counts(sample.counts))[strata[s.test]] for s in splits
    )
    return not all(size.all() for size in sizes)
