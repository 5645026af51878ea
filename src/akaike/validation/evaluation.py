"""The metrics that apply to a response, from the `compute_row_values` of some of its rows."""

import numpy as np

from akaike.core.fit import FittedModel
from akaike.core.held_out import Horizon
from akaike.core.sample import Sample
from akaike.criteria.options import ScoringOptions
from akaike.runtime.arrays import Floats, Ints
from akaike.validation.calibration import (
    CONTINUOUS,
    COUNTS,
    PROPORTIONS,
    CalibrationOffset,
    QuasiFamily,
    compute_calibration_slope,
    compute_level_slope,
)
from akaike.validation.metrics import (
    Metric,
    compute_auc,
    compute_calibration_intercept,
    compute_mean_metric,
)
from akaike.validation.survival_metrics import compute_survival_metrics

#: The metrics that compare rows with each other, and so only within a fold.
PAIRWISE_METRICS = ("calibration_slope", "auc", "concordance")


def _get_calibration_family(best: FittedModel, sample: Sample) -> QuasiFamily:
    """Return the quasi-family whose link defines the calibration scale of the response."""
    if sample.is_binary or best.mean_range == (0, 1):
        return PROPORTIONS
    is_count = best.measure == "probability" and "mean" in best.supported_quantities
    return COUNTS if is_count else CONTINUOUS


def compute_metrics(
    best: FittedModel,
    sample: Sample,
    rows: Ints,
    values: Floats,
    counts: Floats,
    scoring: ScoringOptions,
    folds: Ints | None = None,
) -> dict[str, Metric]:
    """Compute the metrics of `values`, the predictions for `rows`.

    `best` is fitted to `sample`, and provides the offset. `folds` has each row's fold index.
    """
    folds = np.zeros(len(rows), np.intp) if folds is None else folds
    shift, link = best.selected_fit.offset_values, best.selected_fit.offset_link
    shift = None if shift is None or np.ptp(shift[rows]) == 0 else shift[rows]
    if isinstance(scoring.predicted_quantity, Horizon):
        is_cox = best.measure == "partial"
        return compute_survival_metrics(
            sample, rows, values, counts, scoring.horizon, folds, shift, is_cox
        )
    deviance = compute_mean_metric(-2 * values[1], counts)
    if sample.y is None:
        return {"deviance": deviance}
    offset = None if shift is None or link is None else CalibrationOffset(shift, link)
    y, mean = sample.get_observed(rows), values[2:].T if sample.levels else values[0]
    if sample.levels:
        is_ordinal = "threshold" in best.selected_fit.coefficient_parts
        slope = compute_level_slope(y, mean, counts, folds, offset if is_ordinal else None)
    else:
        family = _get_calibration_family(best, sample)
        slope = compute_calibration_slope(y, mean, counts, folds, family, offset)
    errors = np.abs(y - mean).reshape(len(rows), -1)
    metrics = {
        "mse": compute_mean_metric(np.sum(errors**2, axis=1), counts),
        "mae": compute_mean_metric(np.sum(errors, axis=1), counts),
        "deviance": deviance,
        "calibration_slope": slope,
    }
    if sample.is_binary:
        metrics["auc"] = compute_auc(y, mean, counts, folds)
        metrics["calibration_intercept"] = compute_calibration_intercept(y, mean, counts)
    return metrics
