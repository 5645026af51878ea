"""Detect models that add uninformative terms to a better model (Arnold, 2010)."""

from collections.abc import Sequence

import numpy as np

from akaike.core.fit import FittedModel
from akaike.runtime.arrays import Bools, Ints
from akaike.search.space import to_membership

# A lookup table of all subsets is used if it has at most this many entries per model.
_MAX_SUBSETS_PER_MODEL = 16
_INITIAL_BLOCK_SIZE, _MAX_BLOCK_CELLS = 64, 2**27


def get_added_terms(small: FittedModel, large: FittedModel) -> list[str]:
    """Return the terms that `large` adds to `small`, or [] if they differ in other ways."""
    if small.family_name != large.family_name or not small.is_nested_in(large):
        return []
    small_terms, large_terms = small.terms or {}, large.terms or {}
    if any(large_terms[key].columns != term.columns for key, term in small_terms.items()):
        return []
    random_terms = (
        text
        for key, text in large.random_covariance_labels.items()
        if key not in small.random_covariance_labels
    )
    return [
        *(term.label for key, term in large_terms.items() if key not in small_terms),
        *random_terms,
    ]


def find_redundant_fits(fits: Sequence[FittedModel]) -> Bools:
    """Return whether each of the ranked `fits` is an earlier fit plus extra terms."""
    keys = [frozenset([*(fit.terms or ()), *fit.random_covariance_labels]) for fit in fits]
    is_redundant, non_redundant_rows = np.zeros(len(fits), dtype=bool), list[int]()
    for row, fit in enumerate(fits):
        is_redundant[row] = any(
            keys[i] < keys[row] and get_added_terms(fits[i], fit) for i in non_redundant_rows
        )
        non_redundant_rows += [] if is_redundant[row] else [row]
    return is_redundant


def find_redundant_subsets(models: Ints, term_count: int) -> Bools:
    """Return whether each of the distinct, ranked `models` contains an earlier one."""
    if 2**term_count <= _MAX_SUBSETS_PER_MODEL * len(models):
        return _find_supersets_by_table(models, term_count)
    term_mask = to_membership(models, term_count)
    if len(models) > _INITIAL_BLOCK_SIZE:
        return _find_supersets_by_sieve(term_mask)
    is_superset = ~(~term_mask @ term_mask.T)
    return np.asarray(is_superset.argmax(axis=1) < np.arange(len(models)))


def _find_supersets_by_table(models: Ints, term_count: int) -> Bools:
    """Propagate the best rank from each subset to its supersets, one term per pass."""
    row_count, bits = len(models), np.append(1 << np.arange(term_count), 0).astype(np.int32)
    subset_indices = np.einsum("ij->i", bits.take(models, mode="clip"))
    best_ranks, ranks = np.full(2**term_count, row_count, np.int32), np.arange(row_count)
    best_ranks[subset_indices] = ranks
    for _ in range(term_count):
        # Each pass rotates the lowest bit to the top, so that the next also reads long runs.
        best_ranks = np.concatenate(
            [best_ranks[::2], np.minimum(best_ranks[::2], best_ranks[1::2])]
        )
    return np.asarray(best_ranks[subset_indices] < ranks)


def _pack_words(flags: Bools) -> np.ndarray:
    """Pack each row of `flags` into 64-bit words."""
    packed = np.packbits(flags, axis=1)
    return np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)


def _find_supersets_by_sieve(term_mask: Bools) -> Bools:
    """Use each block of the best remaining rows to eliminate their later supersets."""
    packed_terms, sizes = np.packbits(term_mask, axis=1), np.count_nonzero(term_mask, axis=1)
    is_redundant, remaining = np.zeros(len(term_mask), dtype=bool), np.arange(len(term_mask))
    absent, block_size = ~np.arange(256, dtype=np.uint8)[:, None], _INITIAL_BLOCK_SIZE
    while len(block := remaining[sizes[remaining] < sizes[remaining].max(initial=0)][:block_size]):
        # Per row, one bit for each earlier row of the block that may be a subset of it.
        earlier_bits = _pack_words(np.tri(len(block) + 1, len(block), -1, dtype=bool))
        subset_bits = earlier_bits.take(np.searchsorted(block, remaining), axis=0)
        for byte_column in packed_terms.T:
            if (block_bytes := byte_column[block]).any():
                subset_bits_by_byte = _pack_words(block_bytes & absent == 0)
                subset_bits &= subset_bits_by_byte.take(byte_column[remaining], axis=0)
        is_redundant[remaining] = eliminated = subset_bits.any(axis=1)
        remaining = remaining[~eliminated & (remaining > block[-1])]
        block_size = max(
            min(4 * block_size, 1024, _MAX_BLOCK_CELLS // max(len(remaining), 1)),
            _INITIAL_BLOCK_SIZE,
        )
    return is_redundant
