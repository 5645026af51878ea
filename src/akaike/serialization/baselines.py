"""Encode a Cox baseline hazard at every event time, or at knots that hide single events."""

from collections.abc import Hashable, Sequence
from typing import NoReturn

import numpy as np

from akaike.core.baseline import BaselineHazard, InterpolatedBaselineHazard
from akaike.core.designs import get_stratum_codes
from akaike.formula.groups import Groups
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError, format_count, format_list
from akaike.serialization.document import Record, to_floats
from akaike.serialization.knots import MIN_EVENTS, Knots, choose_knots
lazy from akaike.models.cox.fit import CoxFit

#: The values of the expressions in `strata()` for one stratum.
type _StratumLabel = tuple[Hashable, ...]
#: The knots, by stratum label.
StratumKnots = dict[_StratumLabel, Knots]


def _get_labels(strata: Groups | None) -> list[_StratumLabel]:
    return [()] if strata is None else strata.levels


def _get_curves(fit: CoxFit) -> dict[_StratumLabel, Floats]:
    """Return four rows per stratum: event times, counts, and hazard and variance steps."""
    baseline, endpoints = fit.baseline, fit.response.endpoints
    assert endpoints is not None
    is_event = endpoints[1] < np.inf
    stratum_codes = get_stratum_codes(fit.design)[is_event]
    indices = baseline.find_time_indices(endpoints[0][is_event], stratum_codes)
    counts = np.bincount(indices, fit.sample.counts[is_event], len(baseline.times))
    curves = {}
    for stratum, label in enumerate(_get_labels(fit.design.strata)):
        span = slice(*baseline.starts[stratum : stratum + 2])
        steps = np.diff([baseline.hazard[span], baseline.variance[span]], prepend=0)
        curves[label] = np.array([baseline.times[span], counts[span], *steps])
    return curves


def _raise_too_few_events(fit: CoxFit, label: _StratumLabel, event_count: int) -> NoReturn:
    subject = "The data have"
    if label and fit.design.strata:
        subject = f"The stratum {format_list(map(repr, label))} of {fit.design.strata.name} has"
    raise InputError(
        f"{subject} {format_count(event_count, 'event')}. A baseline hazard from fewer than "
        f"{MIN_EVENTS} discloses their times and risk scores. To store it, give "
        "exact_baseline=True." + " Or merge the small strata." * bool(label)
    )


def choose_stratum_knots(dataset_fits: Sequence[CoxFit]) -> StratumKnots:
    """Choose knots shared by one model's fits to all imputed datasets, or its only fit."""
    dataset_curves = [_get_curves(fit.for_prediction) for fit in dataset_fits]
    knots = StratumKnots()
    for label in dict.fromkeys(label for curves in dataset_curves for label in curves):
        curves = [curves[label] for curves in dataset_curves if label in curves]
        times = np.unique(np.concatenate([curve[0] for curve in curves]))
        aligned = np.zeros((3, len(curves), len(times)))
        for dataset_index, curve in enumerate(curves):
            aligned[:, dataset_index, np.searchsorted(times, curve[0])] = curve[1:]
        if (event_count := round(aligned[0].sum(axis=1).min())) < MIN_EVENTS:
            _raise_too_few_events(dataset_fits[0], label, event_count)
        hazard, variance = aligned[1:].mean(axis=1).cumsum(axis=1)
        knots[label] = choose_knots(times, aligned[0], hazard, variance)
    return knots


def encode_baseline(
    baseline: BaselineHazard, strata: Groups | None, knots: StratumKnots | None
) -> Record:
    """Encode `baseline` at `knots`, or at every event time if `knots` is None."""
    records = []
    for stratum, label in enumerate(_get_labels(strata)):
        indices = np.arange(*baseline.starts[stratum : stratum + 2])
        times = baseline.times[indices]
        if knots is not None:
            indices = np.r_[-1, indices][np.searchsorted(times, knots[label].cutoffs, "right")]
            times = knots[label].times
        hazard, variance, slopes = baseline.get_values(indices)
        curves = {"times": times, "hazard": hazard, "variance": variance, "slopes": slopes.T}
        records.append({"stratum": label, **curves})
    return {"centre": baseline.centre, "interpolated": knots is not None, "strata": records}


def _decode_slopes(stratum: Record, error_count: int) -> Floats:
    hazard = to_floats(stratum["hazard"])
    if "runs" not in stratum:
        return to_floats(stratum["slopes"]).reshape(len(hazard), error_count).T
    # Version 1 stores the slopes at the indices in `runs`; between those they are linear in the
    # hazard.
    run_hazards = np.append(0.0, hazard[stratum["runs"]])
    run_slopes = to_floats([[0.0] * error_count, *stratum["slopes"]]).T
    slopes = [np.interp(hazard, run_hazards, row) for row in run_slopes]
    return to_floats(slopes).reshape(error_count, len(hazard))


def decode_baseline(record: Record, error_count: int) -> BaselineHazard:
    """Decode a baseline. `error_count` is the column count of `covariance_root`."""
    strata = record["strata"]

    def concatenate(key: str, sentinel: float) -> Floats:
        return np.concatenate([*(to_floats(stratum[key]) for stratum in strata), [sentinel]])

    slopes = np.hstack([_decode_slopes(stratum, error_count) for stratum in strata])
    baseline_type = InterpolatedBaselineHazard if record.get("interpolated") else BaselineHazard
    return baseline_type(
        np.cumsum([0, *(len(stratum["times"]) for stratum in strata)]),
        concatenate("times", np.nan),
        concatenate("hazard", 0.0),
        concatenate("variance", 0.0),
        np.pad(slopes, ((0, 0), (0, 1))),
        record["centre"],
    )
