"""Choose the knots of a piecewise linear baseline hazard that discloses no single event.

The reciprocal of one event's step is the sum of the risk scores in its risk set, so consecutive
steps give individual scores. The step from one knot to the next therefore sums at least
`MIN_EVENTS` events, or none. A knot's time is a function of the mean times of blocks of that many
events, or is shared by that many tied events.

Errors and growth are in standard errors of the cumulative hazard at known coefficients, which is
the smallest standard error that any row has. A fifth of a 95% interval's width is 0.78 of those.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from akaike.runtime.arrays import Floats, Ints

MIN_EVENTS = 10
# Before this many events, errors have half weight.
_ACCURATE_FROM_EVENT = 30
# An error of `_TARGET_ERROR` costs as much as a knot. Beyond `_MAX_ERROR` the cost grows slowly, so
# that a few points that cannot be approximated do not degrade the others.
_TARGET_ERROR, _MAX_ERROR = 0.3, 0.7
# Near an error above `_REFINED_ERROR`, a knot may use the hazard of a time offset by `_SHIFTS`.
_REFINED_ERROR, _SHIFTS = 0.5, np.array([-1.2, -0.8, -0.5, -0.25, 0.25, 0.5, 0.8, 1.2])
# A segment without events reveals a gap in the data, and costs as much as this many knots.
_GAP_COST = 100.0
# The minimum hazard growth over a block, and the minimum that requires a point or a jump.
_BLOCK_GROWTH, _RESOLUTION = 2.0, 0.1
_MAX_BLOCKS_PER_SEGMENT = 5
# An irrational phase keeps the candidate times away from integers and from the data.
_PHASE = (3 - 5**0.5) / 2
_FRACTIONS = np.sin(np.pi / 2 * (np.arange(12) + _PHASE) / 12) ** 2
_EXTRAPOLATION_RATIO = 1.25


class Knots(NamedTuple):
    times: Floats
    #: Each knot has the cumulative hazard of the events up to this time. Never stored.
    cutoffs: Floats


class _KnotCandidate(NamedTuple):
    time: float
    #: The number of event times that its hazard includes.
    level: int
    #: The number of one-sided limits at event times that precede it. It is odd at a tie.
    position: int


def _build_extrapolation_offsets(unit: float, distance: float) -> Floats:
    """Return geometric offsets, from a small fraction of `unit` to beyond `distance`."""
    offset_count = np.log(max(distance / (_PHASE * unit), 1)) / np.log(_EXTRAPOLATION_RATIO)
    return np.asarray(_PHASE * unit * _EXTRAPOLATION_RATIO ** np.arange(-12, int(offset_count) + 3))


def _compute_costs(errors: Floats) -> Floats:
    capped = (np.fmin(errors, _MAX_ERROR) / _TARGET_ERROR) ** 2
    return np.asarray((capped * capped) ** 2 * np.fmin(np.fmax(errors / _MAX_ERROR, 1), 1e3) ** 2)


class _StratumHazard:
    """One stratum's step function. Arrays indexed by level start before the first event."""

    def __init__(self, times: Floats, counts: Floats, hazard: Floats, variance: Floats) -> None:
        self.times, self.counts, self.hazard = times, counts, np.r_[0.0, hazard]
        self.cumulative_counts = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
        errors = np.sqrt(np.r_[variance[0], variance])
        steps = np.nan_to_num(np.diff(self.hazard) / errors[1:], posinf=0)
        self.growth = np.r_[0.0, steps.cumsum()]
        # The error is largest just before or at event time i, which are positions 2 i and 2 i + 1.
        self.points = np.flatnonzero(np.repeat(np.diff(self.growth // _RESOLUTION) > 0, 2))
        levels = (self.points + 1) // 2
        is_early = self.cumulative_counts.max(axis=0)[levels] < _ACCURATE_FROM_EVENT
        self.point_times, self.point_hazards = times[self.points // 2], self.hazard[levels]
        self.point_scales = errors[levels] * (1 + is_early)

    @cached_property
    def boundaries(self) -> Ints:
        """The levels between blocks, each with `MIN_EVENTS` in every imputed dataset."""
        boundaries, growth = [0], self.growth
        while True:
            start = boundaries[-1]
            stop = max(
                growth.searchsorted(growth[start] + _BLOCK_GROWTH),
                *(row.searchsorted(row[start] + MIN_EVENTS) for row in self.cumulative_counts),
            )
            if stop >= len(growth):
                return np.array([0, *boundaries[1:-1], len(self.times)])
            boundaries.append(int(stop))

    @cached_property
    def grid(self) -> Floats:
        """Candidate times between and beyond the blocks' mean times, and 0, in order."""
        times, counts, starts = self.times, self.counts.sum(axis=0), self.boundaries[:-1]
        means = np.add.reduceat(times * counts, starts) / np.add.reduceat(counts, starts)
        gaps = np.diff(means)
        first_unit, last_unit = gaps[[0, -1]] if len(gaps) else [means[0] or 1.0] * 2
        grid = np.r_[
            means[0] - _build_extrapolation_offsets(first_unit, means[0] - times[0]),
            (means[:-1, None] + gaps[:, None] * _FRACTIONS).ravel(),
            means[-1] + _build_extrapolation_offsets(last_unit, times[-1] - means[-1]),
        ]
        return np.unique(np.maximum(np.r_[0.0, grid], 0))

    def get_blocks(self, times: Floats) -> Ints:
        return self.boundaries.searchsorted(self.times.searchsorted(times))

    def list_candidates(self) -> set[_KnotCandidate]:
        """Return candidates on the step function: at `grid`, and at both ends of large ties."""
        levels = self.times.searchsorted(self.grid)
        candidates = set(map(_KnotCandidate, self.grid, levels, 2 * levels, strict=False))
        has_large_step = np.diff(self.growth) > _RESOLUTION
        is_large_tie = (self.counts.min(axis=0) >= MIN_EVENTS) & has_large_step
        ties, totals = np.flatnonzero(is_large_tie), self.cumulative_counts
        previous_ends, next_starts = np.r_[0, ties + 1][:-1], np.r_[ties, len(self.times)][1:]
        neighbours = zip(ties.tolist(), previous_ends, next_starts, strict=True)
        for tie, previous_end, next_start in neighbours:
            # Events between two ties join one of the jumps if they are too few for a segment.
            for level, other in ((tie, previous_end), (tie + 1, next_start)):
                candidates.add(_KnotCandidate(self.times[tie], level, 2 * tie + 1))
                if abs(totals[:, other] - totals[:, level]).min() < MIN_EVENTS:
                    candidates.add(_KnotCandidate(self.times[tie], other, 2 * tie + 1))
        return candidates

    def list_shifted_candidates(self, blocks: Ints) -> set[_KnotCandidate]:
        """Return candidates above and below the step function, in and next to `blocks`."""
        is_adjacent = np.isin(self.get_blocks(self.grid), blocks[:, None] + np.arange(-1, 2))
        times = self.grid[is_adjacent].repeat(len(_SHIFTS))
        levels = self.times.searchsorted(times)
        midpoints = (self.growth[1:] + self.growth[:-1]) / 2
        shifted = midpoints.searchsorted(self.growth[levels] + np.resize(_SHIFTS, len(times)))
        return set(map(_KnotCandidate, times, shifted, 2 * levels, strict=False))

    def measure_errors(self, fitted: Floats, points: slice) -> Floats:
        return np.asarray(abs(fitted - self.point_hazards[points]) / self.point_scales[points])

    def find_path(self, candidates: set[_KnotCandidate]) -> tuple[Floats, Ints]:
        """Return the times and levels of the minimum-cost knots, found as a shortest path."""
        times, levels, positions = map(np.array, zip(*sorted(candidates), strict=True))
        is_tie, positions = positions % 2 == 1, self.points.searchsorted(positions)
        hazards, totals = self.hazard[levels], self.cumulative_counts[:, levels]
        blocks = self.get_blocks(times)
        window_starts = blocks.searchsorted(blocks - _MAX_BLOCKS_PER_SEGMENT)
        costs_at_zero = np.r_[0, _compute_costs(self.point_hazards / self.point_scales).cumsum()]
        costs = np.where(levels == 0, costs_at_zero[positions], np.inf)
        parents, final_costs = np.full(len(times), -1), np.full(len(times), np.inf)
        for end in np.flatnonzero(levels):
            starts = np.arange(window_starts[end], end)
            steps = totals[:, [end]] - totals[:, starts]
            is_allowed = ((steps == 0) | (steps >= MIN_EVENTS)).all(axis=0)
            if not len(starts := starts[is_allowed & (costs[starts] < np.inf)]):
                continue
            points = slice(positions[starts[0]], positions[end])
            slopes = (hazards[end] - hazards[starts]) / (times[end] - times[starts])
            fitted = hazards[end] - slopes[:, None] * (times[end] - self.point_times[points])
            is_covered = np.arange(points.start, points.stop) >= positions[starts, None]
            sums = _compute_costs(self.measure_errors(fitted, points)).sum(axis=1, where=is_covered)
            reveals_gap = (levels[starts] == levels[end]) & ~(is_tie[starts] & is_tie[end])
            sums += costs[starts] + 1 + _GAP_COST * reveals_gap
            costs[end], parents[end] = sums.min(), starts[sums.argmin()]
            if blocks[end] >= len(self.boundaries) - 2:
                errors = self.measure_errors(hazards[[end]], slice(positions[end], None))
                # The last hazard applies at all later times, so it counts as one more point.
                final_error = abs(hazards[[end]] - self.hazard[-1]) / self.point_scales[-1:].sum()
                final_costs[end] = costs[end] + _compute_costs(np.r_[errors, final_error]).sum()
                final_costs[end] += 2 * (levels[end] < len(self.times))
        path = [int(final_costs.argmin())]
        while parents[path[0]] >= 0:
            path.insert(0, int(parents[path[0]]))
        return times[path], levels[path]


@np.errstate(all="ignore")
def choose_knots(times: Floats, counts: Floats, hazard: Floats, variance: Floats) -> Knots:
    """Find a small set of knots that best approximates one stratum's `hazard`.

    `times` are the distinct event times. `counts` has one row of event counts per imputed dataset,
    and each row must sum to at least `MIN_EVENTS`.
    """
    stratum = _StratumHazard(times, counts, hazard, variance)
    knot_times, levels = stratum.find_path(candidates := stratum.list_candidates())
    # The limit from the left is the value at the previous floating-point number.
    point_times = np.nextafter(stratum.point_times, stratum.point_times - 1 + stratum.points % 2)
    fitted = np.interp(point_times, knot_times, stratum.hazard[levels])
    if (inaccurate := stratum.measure_errors(fitted, slice(None)) > _REFINED_ERROR).any():
        shifted = stratum.list_shifted_candidates(stratum.get_blocks(point_times[inaccurate]))
        knot_times, levels = stratum.find_path(candidates | shifted)
    if knot_times[-1] < times[-1]:
        # The last knot marks the time after which the data provide no information.
        last_time = stratum.grid[stratum.grid.searchsorted(times[-1])]
        knot_times, levels = np.r_[knot_times, last_time], np.r_[levels, levels[-1]]
    return Knots(knot_times, np.r_[-np.inf, times][levels])
