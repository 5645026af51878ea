"""Depth-first enumeration of valid models, so that consecutive models share a prefix."""

from akaike.runtime.arrays import Bools, Ints
from akaike.runtime.jit import inner, kernel
from akaike.search.space import NO_TERM

# `state` holds the number of selected free terms, the next term to try, and whether the current
# model has yet to be emitted.
DEPTH, NEXT, PENDING = range(3)


@inner
def _satisfies_constraints(term: int, starts: Ints, constraints: Ints, included: Bools) -> bool:
    """Return whether `term` can be added to the `included` terms.

    Each constraint is an earlier term and a flag: 1 if that term is required, 0 if it is excluded.
    """
    for index in range(starts[term], starts[term + 1]):
        if included[constraints[index, 0]] != (constraints[index, 1] == 1):
            return False
    return True


@kernel
def enumerate_models(
    forced: Ints,
    free: Ints,
    starts: Ints,
    constraints: Ints,
    min_free: int,
    max_free: int,
    state: Ints,
    selected: Ints,
    included: Bools,
    out: Ints,
) -> int:
    """Fill `out` with the next models that have `min_free` to `max_free` free terms.

    Return the number of models written.
    """
    depth, term, pending = state[DEPTH], state[NEXT], state[PENDING]
    model_count = 0
    while depth >= 0 and model_count < len(out):
        if pending and depth >= min_free:
            for i in range(out.shape[1]):
                j = i - len(forced)
                out[model_count, i] = (
                    forced[i] if j < 0 else free[selected[j]] if j < depth else NO_TERM
                )
            model_count += 1
        pending = 0
        if depth == max_free or term == len(free) or depth + len(free) - term < min_free:
            depth -= 1
            if depth >= 0:
                term = selected[depth]
                included[term] = False
        elif _satisfies_constraints(term, starts, constraints, included):
            selected[depth], included[term], pending = term, True, 1
            depth += 1
        term += 1
    state[DEPTH], state[NEXT], state[PENDING] = depth, term, pending
    return model_count
