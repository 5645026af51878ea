"""Diagnostic plots of one model: residuals, row influence and survival curves."""

from contextlib import suppress

import numpy as np
from matplotlib.figure import Figure
from scipy.special import betaincinv, ndtri

from akaike.core.fit import FittedModel
from akaike.core.predictor import PredictionTarget
from akaike.criteria.scorer import Scorer
from akaike.display import canvas
from akaike.display.canvas import BLUE, GREY, LIGHT_GREY, ORANGE, PALETTE
from akaike.inference.diagnostics import build_residuals
from akaike.models.checks.residuals import QuantileResiduals
from akaike.numerics.survival import estimate_survival_curve
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import InputError, UnavailableError

_MAX_POINTS = 1000
_EXTREME_COUNT = 100
_MAX_BINS = 12
_TIME_GRID_SIZE = 40
_MAX_AVERAGED_ROWS = 1000
_MAX_INFLUENCE_POINTS = 1500
_RESIDUAL_LABEL = "quantile residual"


def _plot_qq(quantile_residuals: QuantileResiduals) -> Figure:
    z = np.sort(quantile_residuals.values)
    n = len(quantile_residuals.values)
    ranks = np.arange(n)
    tail_count = min(n, _EXTREME_COUNT)
    spaced_ranks = canvas.get_spaced_indices(n, _MAX_POINTS // 4)
    ranks = np.unique(np.r_[ranks[:tail_count], spaced_ranks, ranks[-tail_count:]])
    expected = ndtri((ranks + 0.5) / n)
    low, high = (ndtri(betaincinv(ranks + 1, n - ranks, p)) for p in (0.025, 0.975))
    figure, axes = canvas.create_panel()
    axes.fill_between(expected, low, high, color=LIGHT_GREY, linewidth=0)
    axes.plot(expected[[0, -1]], expected[[0, -1]], color=GREY, linewidth=0.8)
    axes.plot(expected, z[ranks], "o", color=BLUE, ms=3.5, markeredgewidth=0)
    axes.set(xlabel="expected of a right model (band: 95% for each)", ylabel=_RESIDUAL_LABEL)
    return canvas.finalize_figure(figure, "Q-Q plot of the residuals")


def _plot_residuals_vs_fitted(quantile_residuals: QuantileResiduals) -> Figure | None:
    if quantile_residuals.pit.get_plot_axis is None:
        return None
    with np.errstate(all="ignore"):
        name, x = quantile_residuals.pit.get_plot_axis()
    x = x[quantile_residuals.rows]
    x, z = x[np.isfinite(x)], quantile_residuals.values[np.isfinite(x)]
    if not len(x) or x.min() == x.max():
        return None
    extreme_indices = np.argsort(np.abs(z))[-_EXTREME_COUNT:]
    indices = np.union1d(canvas.get_spaced_indices(len(x), _MAX_POINTS), extreme_indices)
    edges = np.quantile(x, np.linspace(0, 1, int(np.clip(len(x) // 15, 2, _MAX_BINS)) + 1)[1:-1])
    bins = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    figure, axes = canvas.create_panel()
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.plot(x[indices], z[indices], "o", color=BLUE, alpha=0.4, ms=3.5, markeredgewidth=0)
    bin_means = [np.bincount(bins, values) / np.bincount(bins) for values in (x, z)]
    axes.plot(*bin_means, color=ORANGE, lw=2)
    axes.set(xlabel=f"{canvas.format_label(name, 50)} (line: local mean)", ylabel=_RESIDUAL_LABEL)
    canvas.set_log_scale_if_skewed(axes, "x", x)
    suffix = canvas.format_subset_suffix(len(indices), len(x))
    return canvas.finalize_figure(figure, f"Residuals against the fit{suffix}")


def _split_risk_groups(eta: Floats) -> list[Ints]:
    """Group row indices by tertile of the linear predictor `eta`."""
    if len(thresholds := np.unique(eta)) > len(PALETTE) - 1:
        thresholds = np.quantile(eta, [1 / 3, 2 / 3], method="lower")
    groups = np.searchsorted(thresholds, eta)
    return [np.flatnonzero(groups == group) for group in np.unique(groups)]


def _plot_survival(quantile_residuals: QuantileResiduals) -> Figure | None:
    fit = quantile_residuals.fit
    sample = fit.sample.get_rows()
    eta = quantile_residuals.pit.eta
    if sample.endpoints is None or eta is None:
        return None
    times = sample.endpoints[:2][np.isfinite(sample.endpoints[:2])]
    grid = np.linspace(min(times.min(), 0), times.max(), _TIME_GRID_SIZE)
    groups = [
        quantile_residuals.rows[indices]
        for indices in _split_risk_groups(eta[quantile_residuals.rows])
    ]
    subsamples = [
        rows[canvas.get_spaced_indices(len(rows), _MAX_AVERAGED_ROWS // 3)] for rows in groups
    ]
    table_rows = np.arange(len(sample.table))[sample.positions]
    table = sample.table.take(table_rows[np.concatenate(subsamples)])
    targets = [PredictionTarget("time", t) for t in grid]
    probabilities = np.array(
        [fit.get_predictor().predict_target(table, target, 0.95).mean for target in targets]
    )
    offsets = np.cumsum([len(rows) for rows in subsamples[:-1]], dtype=int)
    curves = [part.mean(axis=1) for part in np.split(probabilities, offsets, axis=1)]
    names_by_count = {1: ["all rows"], 2: ["better outlook", "worse outlook"]}
    names = names_by_count.get(len(groups), ["best outlook", "middle", "worst outlook"])
    figure, axes = canvas.create_panel()
    estimators = set()
    for rank, group in enumerate(np.argsort([-curve.sum() for curve in curves])):
        endpoints = sample.endpoints[:, groups[group]]
        estimator, times, survival = estimate_survival_curve(endpoints, np.ones(endpoints.shape[1]))
        estimators.add(estimator)
        last_time = endpoints[:2][np.isfinite(endpoints[:2])].max()
        canvas.plot_survival_steps(
            axes, grid[0], times, survival, last_time, color=PALETTE[rank], lw=1, alpha=0.6
        )
        axes.plot(grid, curves[group], color=PALETTE[rank], lw=2, label=names[rank])
    axes.set(xlabel=canvas.format_label(sample.response), ylabel="share surviving", ylim=(0, 1.03))
    axes.legend(frameon=False)
    return canvas.finalize_figure(figure, f"Fitted survival (thick) over {max(estimators)} (thin)")


def _subsample_rows(rows: Ints, *measures: Floats) -> Ints:
    """Return evenly spaced `rows`, plus those with the largest values of each measure."""
    largest = [rows[np.argsort(measure[rows])[-_EXTREME_COUNT:]] for measure in measures]
    return np.unique(np.concatenate([rows[:: -(-len(rows) // _MAX_INFLUENCE_POINTS)], *largest]))


def plot_influence(fit: FittedModel) -> Figure | None:
    try:
        leverage = fit.explicit_fit.compute_leverage()
        residuals = fit.explicit_fit.compute_held_out_residuals()
    except UnavailableError:
        return None
    is_active = fit.sample.get_rows().counts > 0
    valid_rows = np.flatnonzero(np.isfinite(residuals) & np.isfinite(leverage) & is_active)
    if not len(valid_rows):
        return None
    rows = _subsample_rows(valid_rows, np.abs(residuals), leverage)
    figure = canvas.create_figure(3.4)
    axes = figure.subplots()
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.plot(leverage[rows], residuals[rows], "o", color=BLUE, alpha=0.5, ms=4, markeredgewidth=0)
    most_influential = int(rows[np.argmax(residuals[rows] ** 2 * leverage[rows])])
    name = canvas.format_label(fit.sample.get_rows().get_row_name(most_influential))
    point = (leverage[most_influential], residuals[most_influential])
    axes.plot(*point, "o", color=ORANGE, ms=5, label=f"most influential: {name}")
    figure.legend(loc="outside lower right", frameon=False, handletextpad=0)
    axes.set(xlabel="leverage", ylabel="held-out residual")
    suffix = canvas.format_subset_suffix(len(rows), len(fit.sample))
    return canvas.finalize_figure(figure, f"Influence of each row{suffix}")


def plot_diagnostics(scorer: Scorer) -> dict[str, Figure | None]:
    """Return the residual and survival figures of a regression.

    Distributions are plotted against their values instead.
    """
    figures: dict[str, Figure | None] = {}
    with suppress(UnavailableError, InputError):
        if (quantile_residuals := build_residuals(scorer)).pit.eta is not None:
            figures |= {
                "qq": _plot_qq(quantile_residuals),
                "fitted": _plot_residuals_vs_fitted(quantile_residuals),
            }
            figures["survival"] = _plot_survival(quantile_residuals)
    return figures
