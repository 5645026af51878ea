"""The Kaplan-Meier censoring distribution, for Brier score weights and simulation."""

import numpy as np

from akaike.core.sample import Sample
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import UnavailableError


def is_censored(sample: Sample) -> bool:
    """Return whether `sample` has censored rows, delayed entry or a partial likelihood."""
    endpoints = sample.endpoints
    if endpoints is None:
        return False
    return sample.strata is not None or bool(
        ((endpoints[0] < endpoints[1]) | (endpoints[2] > 0)).any()
    )


def is_right_censored(endpoints: Floats) -> bool:
    """Return whether every row is exact or right-censored."""
    return bool(((endpoints[0] == endpoints[1]) | (endpoints[1] == np.inf)).all())


def get_unsupported_reason(endpoints: Floats | None) -> str:
    """Return why the censoring distribution cannot be estimated, as a clause, or ""."""
    if endpoints is None:
        return "its response is not censored"
    if not is_right_censored(endpoints):
        return "some rows are censored on the left or to an interval"
    return "some rows start after time 0" * bool((endpoints[2] > 0).any())


def estimate_censoring_survival(endpoints: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Return the distinct times and the survival function of the censoring time.

    The function is evaluated just before each time and after the last. At tied times, events
    precede censoring.
    """
    times, time_indices = np.unique(endpoints[0], return_inverse=True)
    exit_counts = np.bincount(time_indices, counts)
    censored_counts = np.bincount(time_indices, counts * (endpoints[1] == np.inf))
    at_risk = np.append(np.cumsum(exit_counts[::-1])[-2::-1], 0) + censored_counts
    hazards = censored_counts / np.where(censored_counts > 0, at_risk, 1)
    return times, np.cumprod(np.append(1, 1 - hazards))


def compute_horizon_status(
    endpoints: Floats, counts: Floats, horizon: float
) -> tuple[Floats, Floats]:
    """Return the event indicator at `horizon` and the inverse censoring weight by row.

    The weight is 0 for a row that is censored before `horizon`.
    """
    times, survival = estimate_censoring_survival(endpoints, counts)
    has_event = endpoints[1] <= horizon
    time_indices = np.searchsorted(times, np.minimum(endpoints[0], horizon))
    is_observed = (has_event | (endpoints[0] >= horizon)) & (survival[time_indices] > 0)
    return 1.0 * has_event, is_observed / np.where(is_observed, survival[time_indices], 1)


def compute_event_probability(log_hazard: Floats) -> Floats:
    """Compute the probability of an event from the log cumulative hazard."""
    return np.asarray(-np.expm1(-np.exp(log_hazard)))


def censor_values(values: Floats, sample: Sample, rng: np.random.Generator) -> Floats:
    """Censor the simulated `values` and return their endpoints.

    A censored row keeps its censoring time. A row with an event draws a later one.
    """
    if reason := get_unsupported_reason(endpoints := sample.endpoints):
        raise UnavailableError(f"{reason}, and nothing says how new values would be observed")
    assert endpoints is not None
    times, survival = estimate_censoring_survival(endpoints, sample.counts)
    drawn_survival = survival[np.searchsorted(times, endpoints[0])] * rng.random(len(values))
    drawn_times = np.append(times, np.inf)[np.searchsorted(-survival[1:], -drawn_survival, "right")]
    censoring_times = np.where(endpoints[1] == np.inf, endpoints[0], drawn_times)
    stop = np.minimum(values, censoring_times)
    # A draw from a step function can be infinite; it is censored at the last observed time.
    stop = np.where(stop < np.inf, stop, times[-1])
    return np.array([stop, np.where(values == stop, stop, np.inf), endpoints[2]])
