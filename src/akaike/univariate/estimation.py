"""Maximum-likelihood estimates of one family for any number of samples."""

import numpy as np

from akaike.numerics.maximiser import (
    BatchDerivatives,
    BatchMaxima,
    MaximiserStatus,
    ParameterSpace,
    maximise_batch,
)
from akaike.numerics.nelder_mead import maximise_nelder_mead
from akaike.runtime.arrays import Floats, Ints
from akaike.univariate.cells import (
    CellData,
    build_surrogate_values,
    count_cells,
    count_samples,
    get_exact_cells,
    select_samples,
)
from akaike.univariate.family import Theta, UnivariateFamily
from akaike.univariate.likelihood import compute_log_likelihood, compute_loglik_derivatives

# With more than four times this many cells, maximisation starts on a thinned sample.
_THINNED_CELL_COUNT = 600
# Local maxima arise from a few unusual values, so only small samples repeat the cold starts.
SMALL_SAMPLE_SIZE = 50


def get_full_space(family: UnivariateFamily) -> ParameterSpace:
    return ParameterSpace(*family.get_bounds(), family.get_units)


def estimate_parameters(
    family: UnivariateFamily,
    data: CellData,
    warm_start: Floats | None = None,
    space: ParameterSpace | None = None,
) -> BatchMaxima:
    """Estimate `theta` for each sample in `data`. `space` may fix some coordinates."""
    with np.errstate(all="ignore"):
        if not family.parameters:
            return _evaluate_estimates(family, data, np.empty((count_samples(data), 0)))
        if (exact := get_exact_cells(data)) is not None:
            x, w = exact.lower, exact.weights
            solution = (
                family.solve(x, w) if space is None else family.solve_bounded(x, w, *space[:2])
            )
            if solution is not None:
                return _evaluate_estimates(family, data, _stack_coordinates(solution))
        maxima = _maximise_likelihood(family, data, warm_start, space or get_full_space(family))
        if (
            exact is not None
            and space is None
            and (boundary_theta := family.solve_on_boundary(x, w)) is not None
        ):
            boundary_maxima = _evaluate_estimates(family, data, _stack_coordinates(boundary_theta))
            is_better = boundary_maxima.value >= maxima.value - 1e-9
            maxima.update_rows(np.arange(len(maxima.value)), boundary_maxima, is_better)
        _retry_without_derivatives(
            family, data, maxima, space or get_full_space(family), is_cold_start=warm_start is None
        )
        return maxima


def _stack_coordinates(theta: Theta) -> Floats:
    return np.concatenate(np.broadcast_arrays(*theta), axis=1)


def _evaluate_estimates(family: UnivariateFamily, data: CellData, theta: Floats) -> BatchMaxima:
    value = compute_log_likelihood(family, data, theta)
    status = np.where(np.isfinite(value), MaximiserStatus.CONVERGED, MaximiserStatus.FAILED)
    return BatchMaxima(theta, value, status)


def get_cold_starts(family: UnivariateFamily, data: CellData) -> list[Floats]:
    x, w = build_surrogate_values(data, family.support, family.discrete)
    return [_stack_coordinates(start) for start in family.get_initial_values(x, np.maximum(w, 0))]


def _maximise_likelihood(
    family: UnivariateFamily, data: CellData, warm_start: Floats | None, space: ParameterSpace
) -> BatchMaxima:
    if warm_start is None and count_cells(data) > 4 * _THINNED_CELL_COUNT:
        thinned = tuple(cells.thin(_THINNED_CELL_COUNT) for cells in data)
        starts = get_cold_starts(family, thinned)
        warm_start = _maximise_from_starts(family, thinned, starts, space).theta
    if warm_start is None:
        return _maximise_from_starts(family, data, get_cold_starts(family, data), space)
    warm_start = np.broadcast_to(warm_start, (count_samples(data), len(family.parameters)))
    if family.is_multimodal and count_cells(data) <= SMALL_SAMPLE_SIZE:
        starts = [warm_start, *get_cold_starts(family, data)]
        return _maximise_from_starts(family, data, starts, space)
    maxima = _maximise_from_starts(family, data, [warm_start], space)
    # A warm start fails on a plateau or outside the support of a new sample.
    unconverged = np.flatnonzero(maxima.status != MaximiserStatus.CONVERGED)
    if family.is_smooth and len(unconverged):
        unconverged_data = select_samples(data, unconverged)
        starts = [maxima.theta[unconverged], *get_cold_starts(family, unconverged_data)]
        retried = _maximise_from_starts(family, unconverged_data, starts, space)
        maxima.update_rows(unconverged, retried)
    return maxima


def _maximise_from_starts(
    family: UnivariateFamily, data: CellData, starts: list[Floats], space: ParameterSpace
) -> BatchMaxima:
    """Return the highest maximum over `starts`, using a failed run only if all failed."""
    sample_count = len(starts[0])

    def objective(theta: Floats, indices: Ints) -> BatchDerivatives:
        return compute_loglik_derivatives(
            family, select_samples(data, indices % sample_count), theta
        )

    # Intervals make the likelihood smooth.
    if not family.is_smooth and data[0].upper is None:
        theta = np.clip(starts[0], space.lower, space.upper)
        loglik = compute_log_likelihood(family, data, theta)
        return BatchMaxima(theta, loglik, np.full(sample_count, MaximiserStatus.FAILED))
    maxima = maximise_batch(objective, np.concatenate(starts), space)
    failed = (maxima.status == MaximiserStatus.FAILED).reshape(-1, sample_count)
    value = np.where(np.isnan(maxima.value), -np.inf, maxima.value).reshape(-1, sample_count)
    best = np.where(failed & ~failed.all(axis=0), -np.inf, value).argmax(axis=0)
    best_indices = best * sample_count + np.arange(sample_count)
    return BatchMaxima(
        maxima.theta[best_indices], maxima.value[best_indices], maxima.status[best_indices]
    )


def _retry_without_derivatives(
    family: UnivariateFamily,
    data: CellData,
    maxima: BatchMaxima,
    space: ParameterSpace,
    is_cold_start: bool,
) -> None:
    # Intervals bound the likelihood, so Newton's method fails only by stalling at the boundary of
    # the support.
    may_stall = family.has_moving_support and data[0].upper is not None
    for i in np.flatnonzero(maxima.status == MaximiserStatus.FAILED):
        if not (may_stall or family.is_non_smooth_at(maxima.theta[i])):
            continue
        sample_data = select_samples(data, slice(i, i + 1))
        starts = [maxima.theta[i].copy()]
        if (is_cold_start and family.is_multimodal) or not np.isfinite(maxima.value[i]):
            starts += [start[0] for start in get_cold_starts(family, sample_data)]
        results = [_maximise_by_nelder_mead(family, sample_data, start, space) for start in starts]
        best = max(
            results,
            key=lambda result: (
                result[2] != MaximiserStatus.FAILED,
                np.nan_to_num(result[1], nan=-np.inf),
            ),
        )
        maxima.theta[i], maxima.value[i], maxima.status[i] = best
        if may_stall:
            refined = _maximise_from_starts(family, sample_data, [maxima.theta[[i]]], space)
            maxima.update_rows(np.array([i]), refined, refined.status == MaximiserStatus.CONVERGED)


def _maximise_by_nelder_mead(
    family: UnivariateFamily, data: CellData, start: Floats, space: ParameterSpace
) -> tuple[Floats, float, MaximiserStatus]:
    def compute_loglik(theta: Floats) -> float:
        return float(compute_log_likelihood(family, data, theta[None])[0])

    theta, loglik, status = maximise_nelder_mead(
        compute_loglik, np.clip(start, space.lower, space.upper), space
    )
    return theta, loglik, MaximiserStatus.FAILED if _is_degenerate(family, data, theta) else status


def _is_degenerate(family: UnivariateFamily, data: CellData, theta: Floats) -> bool:
    """Return whether the density has collapsed onto one value (an unbounded likelihood)."""
    if family.discrete or data[0].upper is not None:
        return False
    x = data[0].lower[0]
    endpoints = np.concatenate(
        [x, *(endpoint[0] for cells in data[1:] for endpoint in cells.endpoints)]
    )
    distinct = np.unique(endpoints[np.isfinite(endpoints)])
    min_gap = np.diff(distinct).min() if len(distinct) > 1 else abs(x[0]) or 1.0
    return bool(family.log_density(x, theta).max() + np.log(min_gap) > np.log(1e5))
