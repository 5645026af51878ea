"""Nodes of the branch-and-bound tree and the updates that derive one from another.

A node is a model whose terms are free or forced, stored in that order. It holds its coefficients b
and its inverse Gram matrix V; a linear model needs only those of the free columns. Dropping a
column is then a rank-one update whose cost is independent of n. Each depth of the tree has one
slot.
"""

from typing import Any, NamedTuple

import numpy as np

from akaike.numerics.kernels.algebra import cholesky, dot
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inlined
from akaike.runtime.simd import (
    LANES,
    add_vectors,
    load_vector,
    multiply_vectors,
    splat,
    store_vector,
)

# The columns of `counts`: the numbers of free terms, free columns, terms, columns, columns stored
# in V, unvisited children and children, then the status of the node's fit.
FREE_TERMS, FREE_COLUMNS, TERMS, RANK, STORED_COLUMNS, UNVISITED, CHILDREN, STATUS = range(8)
# The only column of `values`: RSS or -2 log-likelihood.
MISFIT = 0
# Two slots after the deepest level hold nodes under construction.
NEW_SLOT: Any = np.intp(-1)
TEMP_SLOT: Any = np.intp(-2)


class TreeNodes(NamedTuple):
    counts: Ints
    values: Floats
    terms: Ints
    columns: Ints
    coef: Floats
    inverse: Floats
    #: The unvisited children, as indices into `terms`, with the next one last.
    children: Ints
    #: For each free term, the increase in misfit from dropping it (second order for a GLM).
    costs: Floats
    #: The number of columns in each term.
    widths: Ints


@inlined
def eliminate_column(nodes: TreeNodes, source: int, target: int, pivot: int, size: int) -> float:
    """Constrain coefficient `pivot` to zero and return the increase in RSS.

    The first `size` columns of the result are written to slot `target`.
    """
    pivot_row, reciprocal = nodes.inverse[source, pivot], 1.0 / nodes.inverse[source, pivot, pivot]
    pivot_coef = nodes.coef[source, pivot]
    for r in range(size):
        multiplier = pivot_row[r] * reciprocal
        source_row, target_row = nodes.inverse[source, r], nodes.inverse[target, r]
        for c in range(0, size, LANES):
            update = multiply_vectors(splat(-multiplier), load_vector(pivot_row, c))
            store_vector(target_row, c, add_vectors(load_vector(source_row, c), update))
        nodes.coef[target, r] = nodes.coef[source, r] - multiplier * pivot_coef
    return pivot_coef * pivot_coef * reciprocal  # type: ignore[no-any-return]


@inlined
def gather_columns(nodes: TreeNodes, source: int, target: int, indices: Ints, size: int) -> None:
    """Copy the first `size` columns in `indices` from slot `source` to slot `target`."""
    for r in range(size):
        source_row, target_row = nodes.inverse[source, indices[r]], nodes.inverse[target, r]
        # Uninitialised padding could contain subnormal numbers, which are slow.
        store_vector(target_row, (size - 1) // LANES * LANES, splat(0.0))
        for c in range(size):
            # The mask avoids a check for negative indices.
            target_row[c] = source_row[indices[c] & 0x7FFFFFFF]
        nodes.coef[target, r] = nodes.coef[source, indices[r]]
        nodes.columns[target, r] = nodes.columns[source, indices[r]]


@inlined
def compute_drop_costs(
    nodes: TreeNodes, slot: int, starts: Ints, multipliers: Floats, block: Floats
) -> bool:
    """Compute each free term's cost bᵀV⁻¹b, `multipliers` V⁻¹b and first column.

    Return True if every free term has exactly one column.
    """
    inverse, coef, offset, all_single = nodes.inverse[slot], nodes.coef[slot], 0, True
    for j in range(nodes.counts[slot, FREE_TERMS]):
        width, starts[j] = nodes.widths[nodes.terms[slot, j]], offset
        if width == 1:
            multipliers[offset] = coef[offset] / inverse[offset, offset]
            nodes.costs[slot, j] = multipliers[offset] * coef[offset]
        else:
            all_single, solution = False, multipliers[offset:]
            for r in range(width):
                for c in range(r + 1):
                    block[r, c] = inverse[offset + r, offset + c]
            cholesky(block, width)
            for r in range(width):
                solution[r] = (coef[offset + r] - dot(block[r], solution, r)) / block[r, r]
            nodes.costs[slot, j] = dot(solution, solution, width)
            for r in range(width - 1, -1, -1):
                solution[r] /= block[r, r]
                for c in range(r):
                    solution[c] -= block[r, c] * solution[r]
        offset += width
    starts[nodes.counts[slot, FREE_TERMS]] = offset
    return all_single


@inlined
def argsort_keys(keys: Floats, order: Ints, length: int) -> None:
    """Argsort `keys` into `order` by insertion sort: a child's order is close to its parent's."""
    for j in range(length):
        position = j
        while position > 0 and keys[order[position - 1]] > keys[j]:
            order[position] = order[position - 1]
            position -= 1
        order[position] = j
