"""Plots of the top-ranked distributions against the data."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from akaike.core.fit import FittedModel
from akaike.display import canvas
from akaike.display.averages import CONFIDENCE_LEVEL
from akaike.display.canvas import DARK_GREY, GREY, LIGHT_GREY, PALETTE
from akaike.numerics.survival import estimate_survival_curve
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import UnavailableError
from akaike.univariate import intervals
from akaike.univariate.fitted import FittedDistribution

type DistributionFits = Sequence[FittedDistribution]
_MAX_POINTS = 300
_EXTREME_COUNT = 30
_MAX_BINS = 60
_PROBABILITY_TICKS = (1e-5, 0.001, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 0.999, 0.99999)
_DATA_STYLE: dict[str, Any] = {
    "color": DARK_GREY,
    "alpha": 0.7,
    "ms": 3.2,
    "mew": 0,
    "zorder": 3,
    "label": "data",
}
_LINE_STYLES = ("-", "--", "-.", ":")


def _compute_empirical_survival(fit: FittedDistribution) -> tuple[str, Floats, Floats]:
    observations = fit.observations
    endpoints = observations.endpoints
    upper = observations.values if observations.upper is None else observations.upper
    endpoints[:2] = observations.values, upper
    return estimate_survival_curve(endpoints, fit.sample.counts)


def _compute_plotting_positions(fit: FittedDistribution) -> tuple[Floats, Floats]:
    """Return values and the survival probability at the midpoint of each value's step.

    Without censoring, these are the plotting positions (i - 1/2) / n.
    """
    _, values, survival = _compute_empirical_survival(fit)
    largest_indices = np.arange(len(values))[-_EXTREME_COUNT:]
    indices = np.union1d(canvas.get_spaced_indices(len(values), _MAX_POINTS), largest_indices)
    return values[indices], (survival + np.r_[1, survival[:-1]])[indices] / 2


def _compute_bin_edges(values: Floats, is_integer: bool) -> Floats:
    """Compute histogram edges, excluding outliers that would compress the rest into one bin."""
    lower_decile, upper_decile = np.quantile(values, [0.1, 0.9])
    margin = 3 * (upper_decile - lower_decile) or np.inf
    low, high = max(values.min(), lower_decile - margin), min(values.max(), upper_decile + margin)
    bin_count = int(np.clip(2 * len(values) ** (1 / 3), 8, _MAX_BINS))
    if is_integer:
        step = 1 if high - low < _MAX_BINS / 2 else np.ceil((high - low + 1) / bin_count)
        edges: Floats = np.floor(low) - 0.5 + step * np.arange((high - np.floor(low)) // step + 2)
        return edges
    return np.linspace(low, high, bin_count + 1) if high > low else low + np.array([-0.5, 0.5])


def _plot_curve(
    axes: Axes, index: int, fit: FittedDistribution, x: Floats, y: Floats, show_markers: bool = True
) -> None:
    marker = "o" if show_markers and fit.family.discrete and len(x) <= _MAX_BINS else ""
    name = canvas.format_label(fit.name)
    line_style = _LINE_STYLES[index]
    axes.plot(x, y, color=PALETTE[index], ls=line_style, marker=marker, ms=3, lw=1.6, label=name)


def _label_figure(figure: Figure, fit: FittedDistribution, y_label: str, title: str) -> Figure:
    axes = figure.axes[0]
    axes.set(xlabel=canvas.format_label(fit.sample.response), ylabel=y_label)
    axes.legend(frameon=False)
    return canvas.finalize_figure(figure, title)


def plot_densities(fits: DistributionFits) -> Figure | None:
    observations = fits[0].observations
    values = observations.values
    if observations.upper is not None:
        values = np.append(values, observations.upper)
    edges = _compute_bin_edges(values[np.isfinite(values)], observations.is_integer_valued)
    # The spread of the values is below their floating-point resolution.
    if not (np.diff(edges) > 0).all():
        return None
    figure = canvas.create_figure(3.4)
    axes = figure.subplots()
    title = "Fitted densities"
    # A histogram of censored data would misrepresent censoring limits as observed values.
    if observations.is_complete:
        counts = np.histogram(values, edges, weights=fits[0].sample.counts)[0]
        heights = counts / fits[0].sample.n / np.diff(edges)
        axes.bar(
            edges[:-1], heights, np.diff(edges), align="edge", color=LIGHT_GREY, edgecolor="white"
        )
        axes.set_ylim(0, 1.35 * heights.max())
        outlier_count = fits[0].sample.n - round(counts.sum())
        title += " over the data" + f" ({outlier_count:,} outlying not shown)" * bool(outlier_count)
    grid = np.linspace(edges[0], edges[-1], _MAX_POINTS)
    for index, fit in enumerate(fits):
        x = np.unique(grid[1:-1].round()) if fit.family.discrete else grid
        with np.errstate(all="ignore"):
            y = fit.distribution.pmf(x) if fit.family.discrete else fit.distribution.pdf(x)
        _plot_curve(axes, index, fit, x, y)
    return _label_figure(figure, fits[0], "density", title)


def plot_survival(fits: DistributionFits) -> Figure | None:
    if (observations := fits[0].observations).is_complete:
        return None
    finite_endpoints = observations.endpoints[:2][np.isfinite(observations.endpoints[:2])]
    grid = np.linspace(finite_endpoints.min(), finite_endpoints.max(), _MAX_POINTS)
    name, values, survival = _compute_empirical_survival(fits[0])
    figure, axes = canvas.create_panel()
    canvas.plot_survival_steps(axes, grid[0], values, survival, grid[-1], color=GREY, label=name)
    for index, fit in enumerate(fits):
        _plot_curve(axes, index, fit, grid, 1 - fit.cdf(grid))
    return _label_figure(figure, fits[0], "share surviving", "Fitted survival over the data")


def plot_quantiles(fits: DistributionFits) -> Figure:
    values, exceedance = _compute_plotting_positions(fits[0])
    figure = canvas.create_figure(4.6 if len(fits) > 2 else 3.0)
    row_count = (len(fits) + 1) // 2
    for index, fit in enumerate(fits):
        axes = figure.add_subplot(row_count, min(len(fits), 2), index + 1)
        expected = fit.distribution.ppf(1 - exceedance)
        axes.plot(values[[0, -1]], values[[0, -1]], color=GREY, linewidth=0.8)
        axes.plot(expected, values, "o", color=PALETTE[index], ms=3, markeredgewidth=0)
        axes.set(xlabel=canvas.format_label(fit.name), ylabel="" if index % 2 else "observed")
        axes.locator_params(nbins=4)
    return canvas.finalize_figure(figure, "Observed against fitted quantiles")


def plot_probabilities(fits: DistributionFits) -> Figure:
    """Draw a probability plot on the probit scale, which expands the tails."""
    values, exceedance = _compute_plotting_positions(fits[0])
    figure, axes = canvas.create_panel()
    normal_scores = -ndtri(exceedance)
    axes.plot(values, normal_scores, "o", **_DATA_STYLE)
    canvas.set_log_scale_if_skewed(axes, "x", values)
    grid = np.unique(np.r_[values, np.linspace(values[0], values[-1], _MAX_POINTS)])
    for index, fit in enumerate(fits):
        # Plot each integer at the midpoint of its CDF step, as for the data.
        x = np.unique(grid.round()) if fit.family.discrete else grid
        _plot_curve(axes, index, fit, x, ndtri((fit.cdf(x) + fit.cdf(x - fit.family.discrete)) / 2))
    axes.set_yticks(ndtri(_PROBABILITY_TICKS), [f"{100 * tick:g}%" for tick in _PROBABILITY_TICKS])
    axes.set_ylim(np.clip([normal_scores.min() - 0.5, normal_scores.max() + 0.5], -7, 7).tolist())
    return _label_figure(figure, fits[0], "share at or below", "Probability plot")


def plot_return_levels(fits: DistributionFits) -> Figure:
    """Plot return levels for return periods up to ten times the observed range."""
    values, exceedance = _compute_plotting_positions(fits[0])
    best = fits[0]
    periods = np.geomspace(1.1, max(10 * min(best.sample.n, 1 / exceedance.min()), 10), 60)
    figure, axes = canvas.create_panel()
    in_range = exceedance < 1 / periods[0]
    axes.plot(1 / exceedance[in_range], values[in_range], "o", **_DATA_STYLE)
    for index, fit in enumerate(fits):
        return_levels = fit.distribution.isf(1 / periods)
        _plot_curve(axes, index, fit, periods, return_levels, show_markers=False)
        # Scale the axis to the data and the best family; others may be clipped.
        if not index:
            plotted_values = np.r_[values[in_range], axes.lines[-1].get_ydata()]
            canvas.set_log_scale_if_skewed(axes, "y", plotted_values)
            axes.set_ylim(axes.get_ylim())
    canvas.set_log_scale(axes, "x")
    with suppress(UnavailableError):
        band_periods = periods[canvas.get_spaced_indices(len(periods), 12)]
        _, low, high = intervals.compute_quantile_intervals(
            [best], np.ones(1), 1 - 1 / band_periods, CONFIDENCE_LEVEL
        )
        name = f"{CONFIDENCE_LEVEL:.0%} interval{' of the first' if len(fits) > 1 else ''}"
        axes.fill_between(band_periods, low, high, color=PALETTE[0], alpha=0.14, lw=0, label=name)
    _label_figure(figure, best, canvas.format_label(best.sample.response, 36), "Return levels")
    axes.set_xlabel("return period: exceeded once in so many rows", fontsize=9)
    return figure


def plot_distributions(models: Sequence[FittedModel]) -> dict[str, Figure | None]:
    """Return the figures of the distributions in `models`, or {} if there are none."""
    if not (fits := [cast(FittedDistribution, fit) for fit in models if fit.is_univariate]):
        return {}
    with np.errstate(all="ignore"):
        figures = {"densities": plot_densities(fits), "survival": plot_survival(fits)}
        if len(_compute_plotting_positions(fits[0])[0]):
            figures |= {"qq": plot_quantiles(fits), "probability": plot_probabilities(fits)}
            figures["return_levels"] = plot_return_levels(fits)
    return figures
