"""A lower bound on the increase in RSS from dropping any set of free terms.

Dropping the set D costs b_Dᵀ V_DD⁻¹ b_D, which for any z is at least 2 zᵀb - zᵀ V_DD z. Take z for
term j to be a fraction t_j of its multiplier u_j = V_jj⁻¹ b_j, and let P_jk = u_jᵀ V_jk u_k, c_j =
P_jj, and x_j = 1 for j in D. The cost is at least 2 Σ t_j c_j x_j - Σ t_j t_k P_jk x_j x_k.

Roof duality makes this linear in x. For any relaxation w of x, between 0 and 1,

    w_j w_k (x_j + x_k - 1)  ≤  x_j x_k  ≤  ((1 - w_j + w_k) x_j + (1 - w_k + w_j) x_k) / 2,

with equality at x = w. The left inequality applies where P_jk is negative and the right one
elsewhere, so the cost is at least Σ a_j x_j minus a constant. Any t ≥ 0 and w give a valid bound; a
few sweeps tighten it.
"""

import math

from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inlined
from akaike.runtime.simd import (
    LANES,
    add_vectors,
    load_vector,
    multiply_vectors,
    positive_part,
    splat,
    store_vector,
)

# The rows of the scratch space. `GAINS` is a_j minus the reward for dropping term j.
(
    MULTIPLIERS,
    REWARDS,
    FRACTIONS,
    RELAXED,
    POSITIVE_ALL,
    POSITIVE_DROPPED,
    NET_DROPPED,
    GAINS,
    KEYS,
) = range(9)
SCRATCH_ROWS = 9
#: The rows of P and of the scratch space are padded to a multiple of this.
BLOCK_SIZE = 2 * LANES
_SWEEP_COUNT, _DAMPING = 4, 0.7


@inlined
def compute_overlaps(
    inverse: Floats,
    multipliers: Floats,
    starts: Ints,
    m: int,
    all_single: bool,
    buffer: Floats,
    out: Floats,
) -> None:
    """Compute the matrix P into `out`."""
    for j in range(m):
        row = out[j]
        if all_single:
            source, multiplier = inverse[j], splat(multipliers[j])
            for k in range(0, m, LANES):
                products = multiply_vectors(multiplier, load_vector(multipliers, k))
                store_vector(row, k, multiply_vectors(products, load_vector(source, k)))
            continue
        for c in range(starts[m]):
            buffer[c] = 0.0
        for r in range(starts[j], starts[j + 1]):
            source, multiplier = inverse[r], multipliers[r]
            for c in range(starts[m]):
                buffer[c] += multiplier * source[c]
        for k in range(m):
            product = 0.0
            for c in range(starts[k], starts[k + 1]):
                product += buffer[c] * multipliers[c]
            row[k] = product


@inlined
def _multiply_overlaps(overlap: Floats, m: int, scratch: Floats) -> None:
    """Compute P⁺ t, P⁺ (t w) and P (t w), eight entries at a time."""
    fractions, relaxed = scratch[FRACTIONS], scratch[RELAXED]
    for c in range(0, m, BLOCK_SIZE):
        all0 = all1 = dropped0 = dropped1 = net0 = net1 = splat(0.0)
        for r in range(m):
            fraction, relaxed_fraction = splat(fractions[r]), splat(fractions[r] * relaxed[r])
            left, right = load_vector(overlap[r], c), load_vector(overlap[r], c + LANES)
            net0 = add_vectors(net0, multiply_vectors(relaxed_fraction, left))
            net1 = add_vectors(net1, multiply_vectors(relaxed_fraction, right))
            left, right = positive_part(left), positive_part(right)
            all0 = add_vectors(all0, multiply_vectors(fraction, left))
            all1 = add_vectors(all1, multiply_vectors(fraction, right))
            dropped0 = add_vectors(dropped0, multiply_vectors(relaxed_fraction, left))
            dropped1 = add_vectors(dropped1, multiply_vectors(relaxed_fraction, right))
        store_vector(scratch[POSITIVE_ALL], c, all0)
        store_vector(scratch[POSITIVE_ALL], c + LANES, all1)
        store_vector(scratch[POSITIVE_DROPPED], c, dropped0)
        store_vector(scratch[POSITIVE_DROPPED], c + LANES, dropped1)
        store_vector(scratch[NET_DROPPED], c, net0)
        store_vector(scratch[NET_DROPPED], c + LANES, net1)


@inlined
def _clip(value: float, upper: float) -> float:
    """Clip `value` to [0, upper]. NaN maps to 0."""
    value = value if value > 0.0 else 0.0
    return value if value < upper else upper


@inlined
def _tighten_bound(costs: Floats, m: int, scratch: Floats) -> None:
    """Move each w_j towards a zero of its gain and each t_j towards its optimum."""
    for j in range(m):
        fraction, relaxed, reward = scratch[FRACTIONS, j], scratch[RELAXED, j], scratch[REWARDS, j]
        reciprocal = 1.0 / (costs[j] + 1e-300)
        positive_all = scratch[POSITIVE_ALL, j] - fraction * costs[j]
        positive_dropped = scratch[POSITIVE_DROPPED, j] - fraction * relaxed * costs[j]
        negative_dropped = scratch[POSITIVE_DROPPED, j] - scratch[NET_DROPPED, j]
        rate = fraction * (positive_all + 2.0 * negative_dropped) + 1e-9 * abs(reward)
        relaxed = _clip(relaxed - _DAMPING * scratch[GAINS, j] / rate, 1.0)
        net_dropped = positive_dropped - negative_dropped
        optimum = 1.0 - ((1.0 - relaxed) * positive_all + relaxed * net_dropped) * reciprocal
        # If a_j would exceed the reward anyway, a smaller t_j suffices and reduces the other gains
        # less.
        vertex = 1.0 - 0.5 * (positive_all + positive_dropped) * reciprocal
        discriminant = vertex * vertex - 1.5 * reward * reciprocal
        sufficient = vertex - math.sqrt(abs(discriminant))
        is_sufficient = (discriminant > 0.0) & (vertex > 0.0) & (sufficient < optimum)
        optimum = sufficient if is_sufficient else optimum
        scratch[FRACTIONS, j] = fraction + _DAMPING * (_clip(optimum, 3.0) - fraction)
        scratch[RELAXED, j] = relaxed


@inlined
def compute_gain_bound(
    overlap: Floats, costs: Floats, m: int, slack: float, scratch: Floats
) -> tuple[float, float]:
    """Return Σ min(a_j - reward_j, 0) and `slack` plus the constant.

    Iteration stops as soon as the first value exceeds the second.
    """
    for j in range(m):
        reward_ratio = scratch[REWARDS, j] / costs[j]
        scratch[FRACTIONS, j] = _clip(0.75 * reward_ratio, 0.9)
        scratch[RELAXED, j] = _clip(1.3 - 1.3 / reward_ratio, 1.0) if reward_ratio > 0.0 else 0.0
    total = constant = 0.0
    for sweep in range(_SWEEP_COUNT):
        if sweep:
            _tighten_bound(costs, m, scratch)
        _multiply_overlaps(overlap, m, scratch)
        total = constant = 0.0
        for j in range(m):
            fraction, relaxed = scratch[FRACTIONS, j], scratch[RELAXED, j]
            positive_dropped = scratch[POSITIVE_DROPPED, j]
            positive_overlap = (1.0 - relaxed) * scratch[POSITIVE_ALL, j] + positive_dropped
            negative_overlap = relaxed * (positive_dropped - scratch[NET_DROPPED, j])
            cost_bound = fraction * (2.0 * (costs[j] + negative_overlap) - positive_overlap)
            gain = cost_bound - scratch[REWARDS, j]
            scratch[GAINS, j] = gain
            total += 0.0 if gain > 0.0 else gain
            constant += fraction * negative_overlap
        if total > slack + constant:
            break
    return total, slack + constant
