"""Find initial incumbent models, so that a tree can prune from its first node."""

import numpy as np

from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.search.space import from_membership, mask_to_terms
from akaike.search.subproblem import FullModelExpansion, Subproblem

# The proposed models differ from the best model in a subset of this many terms.
_MARGINAL_TERM_COUNT = 9


def _sweep_column(matrix: Floats, j: int) -> None:
    """Apply the sweep operator to add column `j` to the model or remove it."""
    row, pivot = matrix[j].copy(), matrix[j, j]
    scaled = row / pivot
    matrix -= row[:, None] * scaled
    matrix[j] = matrix[:, j] = scaled
    matrix[j, j] = -1 / pivot


def _run_stepwise(expansion: FullModelExpansion, thresholds: Floats) -> tuple[Bools, Floats]:
    """Run stepwise selection on the quadratic `expansion`.

    Return the mask of retained free terms and the cost of flipping each term.
    """
    m, (slope, shift) = len(expansion.coef), thresholds
    matrix, included = np.full((m + 1, m + 1), expansion.misfit), np.ones(m, bool)
    matrix[:m, :m] = -expansion.inverse
    matrix[m, :m] = matrix[:m, m] = expansion.coef
    size, key, size_changes = m, np.inf, np.full(m, -1)
    for _ in range(2 * m):
        sizes, rss = size + size_changes, matrix[m, m] - matrix[m, :m] ** 2 / matrix.diagonal()[:m]
        keys = (rss + shift[sizes]) / slope[sizes]
        if not keys[j := int(keys.argmin())] < key:
            break
        _sweep_column(matrix, j)
        size, key = sizes[j], keys[j]
        included[j] = not included[j]
        size_changes[j] = -size_changes[j]
    return included, keys - key


def find_incumbents(
    subproblem: Subproblem, expansion: FullModelExpansion, thresholds: Floats, count: int
) -> Ints:
    """Return up to `count` distinct valid models. Each free term must have one column."""
    space, free = subproblem.space, np.array(mask_to_terms(subproblem.space.free))
    with np.errstate(all="ignore"):
        free_thresholds = thresholds[:, len(subproblem.forced_columns) :]
        retained, flip_costs = _run_stepwise(expansion, free_thresholds)
        marginal = np.argsort(flip_costs)[:_MARGINAL_TERM_COUNT]
        flips = np.arange(2 ** len(marginal))[:, None] >> np.arange(len(marginal)) & 1
        flips = flips[np.argsort(flips @ flip_costs[marginal])[:count]]
    included = np.zeros((len(flips), len(space)), bool)
    included[:, [*mask_to_terms(space.forced), *free[retained]]] = True
    included[:, free[marginal]] ^= flips == 1
    return from_membership(included[space.is_valid(included)], space.max_terms)
