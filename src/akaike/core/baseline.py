"""The baseline hazard of a Cox model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from akaike.core.predictive import PredictiveDistribution, compute_normal_nodes
from akaike.runtime.arrays import Bools, Floats, Ints

# The number of bisections that locate a time between two knots to rounding error.
_BISECTION_COUNT = 50


class BaselineHazard(NamedTuple):
    """The baseline by event time, sorted within strata. The last entry precedes every event."""

    #: The start index of each stratum's times, followed by the end index of the last stratum.
    starts: Ints
    times: Floats
    #: The cumulative hazard at a predictor of `centre`, and its variance at known coefficients.
    hazard: Floats
    variance: Floats
    #: The negative derivative of `hazard` in each independent error of the coefficients.
    slopes: Floats
    centre: float

    def find_last_event_indices(self, time: float) -> Ints:
        """Return for each stratum the index of its last event up to `time`, or -1."""
        event_counts = np.diff(np.append(0, np.cumsum(self.times <= time))[self.starts])
        return np.where(event_counts > 0, self.starts[:-1] + event_counts - 1, -1)

    def _bisect(self, predicate: Callable[[Ints], Bools], strata: Ints) -> Ints:
        low, high = self.starts[strata] - 1, self.starts[strata + 1]
        while (active := high - low > 1).any():
            satisfied = predicate(middle := (high + low + 1) // 2)
            high = np.where(active & satisfied, middle, high)
            low = np.where(active & ~satisfied, middle, low)
        return high

    def find_first_time(self, predicate: Callable[[Ints], Bools], strata: Ints) -> Floats:
        """Return the first time in each of `strata` that satisfies `predicate`, or NaN."""
        index = self._bisect(predicate, strata)
        return np.where(index < self.starts[strata + 1], self.times[index], np.nan)

    def find_time_indices(self, times: Floats, strata: Ints) -> Ints:
        """Return the index of the last event up to each of `times` in its stratum, or -1."""
        index = self._bisect(lambda candidate: self.times[candidate] > times, strata)
        return np.where(index > self.starts[strata], index - 1, -1)

    def get_values(self, indices: Ints) -> tuple[Floats, Floats, Floats]:
        """Return the hazard, its variance and its slopes at `indices`."""
        return self.hazard[indices], self.variance[indices], self.slopes[:, indices]

    def compute_log_hazard(
        self, eta: Floats, loadings: Floats, time_indices: Ints
    ) -> tuple[Floats, Floats]:
        """Return each row's log cumulative hazard at `time_indices`, and its standard error."""
        hazard, variance, slopes = self.get_values(time_indices)
        with np.errstate(all="ignore"):
            shift = loadings[:, None] - slopes / hazard
            variance = variance / hazard**2 + np.sum(shift**2, axis=0)
            known = np.isfinite(eta) & (hazard > 0)
            return eta + np.log(hazard), np.where(known, np.sqrt(variance), 0.0)

    def build_predictive(
        self, strata: Ints, eta: Floats, loadings: Floats
    ) -> PredictiveDistribution:
        """Return the predictive distribution, which is uninformative beyond the last event."""
        nodes, weights = compute_normal_nodes(0.5)

        def cdf(y: Floats, rows: Ints) -> Floats:
            time_indices = self.find_time_indices(y, strata[rows])
            log_hazard, error = self.compute_log_hazard(
                eta[rows], loadings[:, rows], time_indices[None]
            )
            return np.asarray(weights @ -np.expm1(-np.exp(log_hazard + nodes[:, None] * error)))

        times = np.unique(self.times[:-1])
        return PredictiveDistribution(
            cdf, np.median(times) + 0 * eta, (times[0], np.inf), support_points=times
        )


def _interpolate(values: Floats, indices: Floats) -> Floats:
    """Interpolate `values` along the last axis at fractional `indices`."""
    below, above = (values[..., bound(indices).astype(np.intp)] for bound in (np.floor, np.ceil))
    return np.asarray(below + indices % 1 * (above - below))


class InterpolatedBaselineHazard(BaselineHazard):
    """A baseline that is linear between its `times`, so that indices are fractional.

    Each stratum starts at a hazard of 0. A time that occurs twice is a jump.
    """

    def find_last_event_indices(self, time: float) -> Any:
        strata = np.arange(len(self.starts) - 1)
        return self.find_time_indices(np.full(len(strata), time), strata)

    def find_time_indices(self, times: Floats, strata: Ints) -> Any:
        indices = super().find_time_indices(times, strata)
        inside = (indices >= 0) & (indices + 1 < self.starts[strata + 1])
        start, stop = self.times[indices], self.times[indices + 1]
        return indices + np.divide(times - start, stop - start, np.zeros(len(times)), where=inside)

    def find_first_time(self, predicate: Callable[[Any], Bools], strata: Ints) -> Floats:
        indices = self._bisect(predicate, strata)
        upper = indices.astype(np.float64)
        for halving in range(1, _BISECTION_COUNT + 1):
            upper = np.where(predicate(middle := upper - 0.5**halving), middle, upper)
        return np.where(indices < self.starts[strata + 1], _interpolate(self.times, upper), np.nan)

    def get_values(self, indices: Any) -> tuple[Floats, Floats, Floats]:
        hazard, variance = _interpolate(self.hazard, indices), _interpolate(self.variance, indices)
        return hazard, variance, _interpolate(self.slopes, indices)

    def build_predictive(
        self, strata: Ints, eta: Floats, loadings: Floats
    ) -> PredictiveDistribution:
        return super().build_predictive(strata, eta, loadings)._replace(support_points=None)


def concatenate_baselines(baselines: Sequence[BaselineHazard]) -> BaselineHazard:
    """Return one baseline with the strata of each of `baselines`, which share their times."""
    if len(baselines) == 1:
        return baselines[0]
    starts, times, *_, centre = baselines[0]
    model_count = len(baselines)
    hazard, variance, slopes = (
        np.concatenate([*(values[..., :-1] for values in field), field[0][..., -1:]], axis=-1)
        for field in list(zip(*baselines, strict=True))[2:5]
    )
    starts = np.append(0, np.cumsum(np.tile(np.diff(starts), model_count)))
    times = np.append(np.tile(times[:-1], model_count), np.nan)
    return BaselineHazard(starts, times, hazard, variance, slopes, centre)
