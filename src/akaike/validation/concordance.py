"""Harrell's concordance, for any censoring, in O(n log n)."""

import numpy as np

from akaike.runtime.arrays import Floats, Ints
from akaike.validation.metrics import Metric


def _compute_prefix_sums(values: Floats | Ints) -> Floats:
    return np.append(0, np.cumsum(values))


def _count_lower_ranked(
    keys: Ints, ranks: Ints, counts: Floats, key_lower: Ints, key_upper: Ints
) -> Floats:
    """Count, for each row, the rows whose key is between `key_lower` and `key_upper`.

    Return the count of those with a lower rank, with ties counting one half, and the count of all.
    Each iteration partitions the rows by one more bit of their rank, and maps every range to the
    new order.
    """
    order = np.argsort(keys)
    bounds = np.array(
        [np.searchsorted(keys[order], key_lower, "right"), np.searchsorted(keys[order], key_upper)]
    )
    bounds[1] = bounds.max(axis=0)
    sorted_ranks, counts = ranks[order], counts[order]

    def sum_ranges(values: Floats) -> Floats:
        return np.asarray(np.diff(_compute_prefix_sums(values)[bounds], axis=0)[0])

    total_counts, lower_counts = sum_ranges(counts), np.zeros(len(keys))
    for bit in reversed(range(int(ranks.max()).bit_length())):
        is_bit_clear, is_bit_set = sorted_ranks >> bit & 1 == 0, ranks >> bit & 1 == 1
        lower_counts += is_bit_set * sum_ranges(counts * is_bit_clear)
        clear_prefix = _compute_prefix_sums(is_bit_clear).astype(np.intp)
        bounds = np.where(
            is_bit_set, clear_prefix[-1] + bounds - clear_prefix[bounds], clear_prefix[bounds]
        )
        order = np.argsort(~is_bit_clear, kind="stable")
        sorted_ranks, counts = sorted_ranks[order], counts[order]
    return np.array([lower_counts + sum_ranges(counts) / 2, total_counts])


def compute_concordance(endpoints: Floats, strata: Ints, score: Floats, counts: Floats) -> Metric:
    """Return the proportion of comparable pairs in which the earlier row has the higher score.

    A pair is comparable if both rows are in one stratum and their order is known.
    """
    times, time_indices = np.unique(endpoints, return_inverse=True)
    base, end = 2 * len(times) * strata, 2 * len(times) * (strata + 1)
    lower, upper, entry = 2 * time_indices.reshape(endpoints.shape) + base
    # A row that is censored at time t is ordered after an event at t.
    lower, entry = lower + (lower < upper), entry + 1
    # Round, so that predictions that differ only by rounding error tie.
    ranks = np.unique(score.round(10), return_inverse=True)[1]
    earlier_counts = _count_lower_ranked(lower, ranks, counts, upper, end)
    if (endpoints[2] > -np.inf).any():
        earlier_counts -= _count_lower_ranked(entry, ranks, counts, upper, end)
    later_counts = _count_lower_ranked(upper, ranks.max() - ranks, counts, entry, lower)
    concordant_counts, pair_counts = earlier_counts + later_counts
    if not (total := counts @ pair_counts) > 0:
        return Metric(np.nan, np.full(len(score), np.nan))
    value = float(counts @ concordant_counts / total)
    return Metric(value, (concordant_counts - value * pair_counts) * 2 * counts.sum() / total)
