"""Plots of the held-out predictions of a validation."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from akaike.display import canvas
from akaike.display.canvas import BLUE, GREY
from akaike.runtime.arrays import Floats, Ints
from akaike.selection.validation_result import HeldOutPredictions, ValidationResult
from akaike.validation.metrics import accumulate_within_folds, compute_auc, rank_within_folds

_MAX_BINS = 10
_ROWS_PER_BIN = 15
_MAX_POINTS = 1500
_Z_95 = 1.96
_MAX_CURVES = 8


def _create_square_panel() -> tuple[Figure, Axes]:
    figure = canvas.create_figure(4.6)
    axes = figure.subplots()
    axes.set_box_aspect(1)
    return figure, axes


def _compute_calibration_bins(predictions: HeldOutPredictions) -> Floats:
    """Return the mean prediction, mean response and its bounds in bins of similar size."""
    y, mean, counts = predictions.y, predictions.mean, predictions.counts
    bin_count = int(np.clip(counts.sum() // _ROWS_PER_BIN, 3, _MAX_BINS))
    rank = np.unique(mean.round(12), return_inverse=True)[1]
    tie_counts = np.bincount(rank, counts)
    midranks = np.cumsum(tie_counts) - tie_counts / 2
    bin_index = (midranks / counts.sum() * bin_count).astype(np.intp)
    group = np.unique(bin_index, return_inverse=True)[1][rank]
    n = np.bincount(group, counts)
    expected, observed = (np.bincount(group, counts * values) / n for values in (mean, y))
    variance = np.bincount(group, counts * (y - observed[group]) ** 2) / n
    # Wilson's interval has a positive width at proportions of 0 and 1.
    if predictions.is_binary:
        centre = (n * observed + _Z_95**2 / 2) / (n + _Z_95**2)
        half_width = _Z_95 * np.sqrt(n * variance + _Z_95**2 / 4) / (n + _Z_95**2)
    else:
        centre = observed
        half_width = _Z_95 * np.sqrt(variance / np.where(n > 1, n - 1, np.nan))
    return np.array([expected, observed, centre - half_width, centre + half_width])


def _plot_calibration(predictions: HeldOutPredictions) -> Figure:
    figure, axes = _create_square_panel()
    expected, observed, lower, upper = bins = _compute_calibration_bins(predictions)
    if predictions.is_binary:
        # Restrict the range, so that rare events are not confined to a corner of the unit square.
        limits = (0.0, min(1.0, 1.15 * np.nanmax(bins)))
    else:
        limits = (np.nanmin(bins), np.nanmax(bins))
    axes.plot(limits, limits, "--", color=GREY, linewidth=0.9, label="perfect calibration")
    axes.vlines(expected, lower, upper, color=BLUE, alpha=0.45, linewidth=2.5)
    axes.plot(expected, observed, "o", color=BLUE, ms=5, label="group of rows, with 95% interval")
    name = canvas.format_label(predictions.response)
    axes.set(
        xlabel=f"predicted {'probability' if predictions.is_binary else 'mean'} of {name}",
        ylabel=f"observed {'proportion' if predictions.is_binary else 'mean'}",
    )
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return canvas.finalize_figure(figure, f"Calibration on {predictions.source}")


def _compute_roc_curve(y: Floats, mean: Floats, counts: Floats, folds: Ints) -> Floats:
    """Average the ROC curves of the folds vertically, weighted by their pair counts.

    The area under the result is the AUC of the within-fold pairs.
    """
    ranks, rank_folds = rank_within_folds(-mean, folds)
    negatives, positives = (np.bincount(ranks, counts * indicator) for indicator in (1 - y, y))
    fold_negatives = np.bincount(rank_folds, negatives)
    fold_positives = np.bincount(rank_folds, positives)
    totals = fold_negatives[rank_folds]
    # Each group of tied rows is one segment, whose height increases by `rises`.
    rises = positives * totals / (fold_negatives @ fold_positives)
    right = accumulate_within_folds(negatives, rank_folds)
    endpoints = np.array([right - negatives, right])[:, rises > 0] / totals[rises > 0]
    x, indices = np.unique(np.append(endpoints.round(10), [0, 1]), return_inverse=True)
    (start, stop) = indices[:-2].reshape(2, -1)
    rises = rises[rises > 0]
    slopes = rises / np.where(start < stop, x[stop] - x[start], np.inf)
    slope = np.cumsum(np.bincount(start, slopes, len(x)) - np.bincount(stop, slopes, len(x)))
    jumps = np.bincount(start, rises * (start == stop), len(x))
    steps = np.column_stack([np.append(0, slope[:-1] * np.diff(x)), jumps])
    curve = np.array([x.repeat(2), np.cumsum(steps)])
    return curve[:, canvas.get_spaced_indices(curve.shape[1], _MAX_POINTS)]


def _plot_roc(predictions: HeldOutPredictions) -> Figure | None:
    """Plot a one-versus-rest ROC curve for each level.

    If the levels were pooled, their prevalences alone would give an AUC above 0.5.
    """
    names = [
        f"{canvas.format_label(str(level))} against the rest, area" for level in predictions.levels
    ]
    if not predictions.is_binary or len(names := names or ["area under the curve"]) > _MAX_CURVES:
        return None
    curves = {}
    for j, name in enumerate(names):
        rows = slice(j, None, len(names))
        y, mean = predictions.y[rows], predictions.mean[rows]
        counts, folds = predictions.counts[rows], predictions.folds[rows]
        if not np.isnan(area := compute_auc(y, mean, counts, folds).value):
            curves[j] = f"{name}: {area:.3f}", _compute_roc_curve(y, mean, counts, folds)
    if not curves:
        return None
    figure, axes = _create_square_panel()
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=0.9, label="chance")
    for j, (label, curve) in curves.items():
        axes.plot(*curve, color=f"C{j}" if j else BLUE, linewidth=1.8, label=label)
    axes.set(
        xlabel="false positive rate (1 − specificity)", ylabel="true positive rate (sensitivity)"
    )
    figure.legend(loc="outside lower center", ncols=1 if predictions.levels else 2, frameon=False)
    return canvas.finalize_figure(figure, f"ROC curve on {predictions.source}")


def plot_validation(validation_result: ValidationResult | None) -> dict[str, Figure]:
    """Return the `calibration` figure, and `roc` for a binary or categorical response.

    The result is empty if there are no predicted means.
    """
    if validation_result is None or (predictions := validation_result.predictions) is None:
        return {}
    figures = {"calibration": _plot_calibration(predictions), "roc": _plot_roc(predictions)}
    return {name: figure for name, figure in figures.items() if figure is not None}
