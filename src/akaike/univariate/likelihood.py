"""The likelihood of exact values and of intervals."""

from dataclasses import replace

import numpy as np

from akaike.families.censoring import log_interval_probability
from akaike.numerics.finite_differences import Jet, get_packed_indices, get_triangle_indices
from akaike.numerics.maximiser import BatchDerivatives
from akaike.runtime.arrays import Bools, Floats
from akaike.runtime.parallel import split_into_blocks
from akaike.univariate.cells import CellData, Cells
from akaike.univariate.family import Theta, UnivariateFamily
from akaike.univariate.weighted_statistics import weighted_sum

# Temporary arrays of this size stay in the cache and need no new memory from the system.
_BLOCK_SIZE = 16_000
# Lobatto quadrature on [0, 1]. Its nodes include both endpoints, so it detects a support boundary
# or a non-differentiable point inside the interval.
_NODES = np.array([0, 0.5 - 0.05**0.5, 0.5 + 0.05**0.5, 1])
_WEIGHTS = np.array([1, 5, 5, 1]) / 12
# Below this change and curvature of the log density, the quadrature is accurate to 1e-13.
_MAX_QUADRATURE_CHANGE, _MAX_QUADRATURE_CURVATURE = 0.03, 1e-4


def compute_log_tails(family: UnivariateFamily, x: Floats, theta: Theta) -> tuple[Floats, Floats]:
    """Compute log P(X ≤ x) and log P(X > x) for any `x`."""
    x, (low, high) = np.floor(x) if family.discrete else x, family.support
    is_below_support = x < low if family.discrete else x <= low
    is_above_support = x >= high
    if (is_below_support | is_above_support).all():
        log_cdf = log_sf = np.zeros(np.broadcast(x, *theta[:1]).shape)
    else:
        log_cdf, log_sf = family.log_tails(np.clip(x, low, high), theta)
    return (
        np.where(is_below_support, -np.inf, np.where(is_above_support, 0.0, log_cdf)),
        np.where(is_below_support, 0.0, np.where(is_above_support, -np.inf, log_sf)),
    )


def compute_log_probability(
    family: UnivariateFamily, lower: Floats, upper: Floats, theta: Theta
) -> Floats:
    """Compute log P(lower ≤ X ≤ upper)."""
    if family.discrete:
        return _compute_log_probability_from_tails(family, np.ceil(lower) - 1, upper, theta)
    if np.isposinf(upper).all():
        return compute_log_tails(family, lower, theta)[1]
    if not np.isfinite(upper - lower).any():
        return _compute_log_probability_from_tails(family, lower, upper, theta)
    # On a narrow interval the two tails cancel, but the density is nearly constant.
    log_densities = _evaluate_at_nodes(family, lower, upper, theta)
    value = _integrate_log_density(log_densities, upper - lower)
    is_flat = _is_nearly_constant(family, log_densities, lower, upper)
    if not is_flat.any():
        tail_value = _compute_log_probability_from_tails(family, lower, upper, theta)
    else:
        tail_value = value.copy()
        low, high, *coordinates = (
            np.broadcast_to(x, value.shape)[~is_flat] for x in (lower, upper, *theta)
        )
        tail_value[~is_flat] = _compute_log_probability_from_tails(family, low, high, coordinates)
    # Some tails underflow near exp(−700), long before the log density does.
    has_underflowed = ~np.isfinite(tail_value) & np.isfinite(log_densities.sum(axis=0))
    return np.where(has_underflowed, value, tail_value)


def _compute_log_probability_from_tails(
    family: UnivariateFamily, lower: Floats, upper: Floats, theta: Theta
) -> Floats:
    """Compute log P(lower < X ≤ upper) from the smaller tail."""
    value = log_interval_probability(
        compute_log_tails(family, lower, theta), compute_log_tails(family, upper, theta)
    )
    return np.asarray(value)


def _evaluate_at_nodes(
    family: UnivariateFamily, lower: Floats, upper: Floats, theta: Theta
) -> Floats:
    """Evaluate the log density at the quadrature nodes, along a new first axis."""
    nodes = _NODES.reshape(-1, *[1] * np.broadcast(lower, *theta[:1]).ndim)
    return np.asarray(family.log_density(lower + nodes * (upper - lower), theta))


def _integrate_log_density(log_densities: Floats, width: Floats) -> Floats:
    maximum = log_densities.max(axis=0)
    relative_mean = np.einsum("i,i...->...", _WEIGHTS, np.exp(log_densities - maximum))
    value: Floats = maximum + np.log(width * relative_mean)
    return value


def _is_nearly_constant(
    family: UnivariateFamily, log_densities: Floats, lower: Floats, upper: Floats
) -> Bools:
    curvature = np.abs(log_densities[0] - log_densities[1] - log_densities[2] + log_densities[3])
    is_flat: Bools = np.abs(log_densities[3] - log_densities[0]) < _MAX_QUADRATURE_CHANGE
    is_flat &= curvature < (_MAX_QUADRATURE_CURVATURE if family.is_smooth else 1e-9)
    is_flat &= (lower >= family.support[0]) & (upper <= family.support[1])
    return is_flat


def _compute_log_entry_probability(family: UnivariateFamily, entry: Floats, theta: Theta) -> Floats:
    """Compute log P(X ≥ entry)."""
    return compute_log_tails(family, np.ceil(entry) - 1 if family.discrete else entry, theta)[1]


def compute_cell_logliks(family: UnivariateFamily, cells: Cells, theta: Theta) -> Floats:
    if cells.entry is not None:
        untruncated = compute_cell_logliks(family, replace(cells, entry=None), theta)
        log_entry_probability = _compute_log_entry_probability(family, cells.entry, theta)
        return np.where(untruncated == -np.inf, untruncated, untruncated - log_entry_probability)
    if cells.upper is None:
        return np.asarray(family.log_density(cells.lower, theta))
    return compute_log_probability(family, cells.lower, cells.upper, theta)


def compute_cell_jet(family: UnivariateFamily, cells: Cells, theta: Theta) -> Jet:
    if (entry := cells.entry) is not None:
        untruncated = compute_cell_jet(family, replace(cells, entry=None), theta)
        entry_jet = family.differentiate(
            lambda coordinates: _compute_log_entry_probability(family, entry, coordinates), theta
        )
        return _unstack_jet(_stack_jet(untruncated) - _stack_jet(entry_jet), len(theta))
    if cells.upper is None:
        return family.compute_jet(cells.lower, theta)
    lower, upper = cells.lower, cells.upper
    if family.is_smooth and not family.discrete and np.isfinite(upper - lower).any():
        log_densities = _evaluate_at_nodes(family, lower, upper, theta)
        is_flat = _is_nearly_constant(family, log_densities, lower, upper).all(axis=0)
        if is_flat.all():
            return _compute_quadrature_jet(family, lower, upper, theta)
        if is_flat.any():
            parts = np.flatnonzero(is_flat), np.flatnonzero(~is_flat)
            jets = [compute_cell_jet(family, cells.select_cells(part), theta) for part in parts]
            joined = np.concatenate([_stack_jet(jet) for jet in jets], -1)
            return _unstack_jet(joined[..., np.argsort(np.concatenate(parts))], len(theta))
    return family.differentiate(
        lambda coordinates: compute_cell_logliks(family, cells, coordinates), theta
    )


def _compute_quadrature_jet(
    family: UnivariateFamily, lower: Floats, upper: Floats, theta: Theta
) -> Jet:
    """Compute the derivatives of the quadrature from those of the log density."""
    jets = [family.compute_jet(lower + node * (upper - lower), theta) for node in _NODES]
    log_densities = np.array([jet.value for jet in jets])
    value = _integrate_log_density(log_densities, upper - lower)
    node_weights = _WEIGHTS[:, None, None] * (upper - lower) * np.exp(log_densities - value)
    scores = np.array([jet.score for jet in jets])
    score = np.einsum("nbm,nkbm->kbm", node_weights, scores)
    first, second = np.transpose(get_triangle_indices(len(theta)))
    deviations = scores - score
    hessians = np.array([jet.hessian for jet in jets])
    curvatures = hessians + deviations[:, first] * deviations[:, second]
    return Jet(value, list(score), list(np.einsum("nbm,nkbm->kbm", node_weights, curvatures)))


def _stack_jet(jet: Jet) -> Floats:
    return np.array([jet.value, *jet.score, *jet.hessian])


def _unstack_jet(rows: Floats, k: int) -> Jet:
    return Jet(rows[0], list(rows[1 : k + 1]), list(rows[k + 1 :]))


def broadcast_coordinates(theta: Floats) -> Floats:
    """Reshape `theta`, with one row per sample, to broadcast against cells."""
    return theta.T[:, :, None]


def split_cells(data: CellData, sample_count: int) -> list[tuple[slice, Cells]]:
    """Split `data` with `sample_count` samples into cache-sized (sample slice, cells) blocks."""
    cell_blocks = []
    for cells in data:
        is_exact = cells.upper is None and cells.entry is None
        block_size = _BLOCK_SIZE if is_exact else _BLOCK_SIZE // 8
        if sample_count * len(cells) <= block_size:
            cell_blocks.append((slice(None), cells))
            continue
        for rows in split_into_blocks(sample_count, block_size // len(cells)):
            selected = cells.select_samples(rows)
            cell_blocks += [
                (rows, selected.select_cells(columns))
                for columns in split_into_blocks(len(cells), block_size)
            ]
    return cell_blocks


def compute_log_likelihood(family: UnivariateFamily, data: CellData, theta: Floats) -> Floats:
    """Compute the log-likelihood of each sample at its row of `theta`."""
    total = np.zeros(len(theta))
    for rows, cells in split_cells(data, len(theta)):
        logliks = compute_cell_logliks(family, cells, broadcast_coordinates(theta[rows]))
        total[rows] += weighted_sum(logliks, cells.weights)
    return total


def compute_loglik_derivatives(
    family: UnivariateFamily, data: CellData, theta: Floats
) -> BatchDerivatives:
    """Compute each sample's log-likelihood and its derivatives per coordinate unit."""
    sample_count, k = theta.shape
    sums = np.zeros((1 + k + len(get_triangle_indices(k)), sample_count))
    for rows, cells in split_cells(data, sample_count):
        value, score, hessian = compute_cell_jet(family, cells, broadcast_coordinates(theta[rows]))
        sums[:, rows] += [
            weighted_sum(component, cells.weights) for component in (value, *score, *hessian)
        ]
    return _unstack_derivatives(sums, k)


def to_batch_derivatives(jet: Jet) -> BatchDerivatives:
    """Convert a `jet` with one value per sample to arrays with one row per sample."""
    return _unstack_derivatives(_stack_jet(jet).reshape(-1, jet.value.size), len(jet.score))


def _unstack_derivatives(rows: Floats, k: int) -> BatchDerivatives:
    return BatchDerivatives(rows[0], rows[1 : k + 1].T, rows[k + 1 :].T[:, get_packed_indices(k)])
