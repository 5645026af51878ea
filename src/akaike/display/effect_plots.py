"""Plots of the effect of each predictor, in the units of the data."""

import re
from collections.abc import Sequence
from typing import cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from akaike.data.columns import NumericColumn
from akaike.display import canvas
from akaike.display.canvas import BLUE, DARK_GREY, GREY
from akaike.display.effects import PredictorEffect

_MAX_RUG_TICKS = 200
_MAX_LEVELS = 30
_INTERVAL_COLUMNS = ["mean", "lower", "upper"]


def _get_series(effect: PredictorEffect) -> list[tuple[str, str, pd.DataFrame]]:
    """Return (name, colour, table) for the mean, or for each level of a categorical response."""
    if not (levels := effect.sample.levels):
        return [("", BLUE, effect.table)]
    level_count = len(levels)
    return [
        (
            canvas.format_label(level, 16),
            canvas.get_colour(j, level_count),
            effect.table[j::level_count],
        )
        for j, level in enumerate(levels)
    ]


def _plot_curves(effect: PredictorEffect, values: pd.Index) -> tuple[Figure, Axes]:
    figure, axes = canvas.create_panel(legend=bool(effect.sample.levels))
    x = values.to_numpy()
    sample = effect.sample
    if not sample.levels and effect.top_model_means.shape[1] > 1:
        axes.plot(x, effect.top_model_means.to_numpy(), color=GREY, alpha=0.55, lw=0.7)
    for name, colour, table in _get_series(effect):
        mean, lower, upper = table[_INTERVAL_COLUMNS].to_numpy().T
        axes.fill_between(x, lower, upper, color=colour, alpha=0.18, linewidth=0)
        axes.plot(x, mean, color=colour, lw=2, label=name)
    column = cast(NumericColumn, sample.table.get_column(effect.column))
    observed = np.sort(column.values[sample.positions])
    observed = np.unique(observed[canvas.get_spaced_indices(len(observed), _MAX_RUG_TICKS)])
    rug_transform = axes.get_xaxis_transform()
    axes.plot(
        observed,
        np.full(len(observed), 0.015),
        "|",
        color=DARK_GREY,
        alpha=0.45,
        ms=7,
        transform=rug_transform,
    )
    if x.dtype.kind == "M":
        locator = AutoDateLocator(maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    elif x.dtype.kind == "i" and len(x) < 8:
        axes.set_xticks(x)
    axes.set_xlabel(canvas.format_label(effect.column))
    axes.set_ylabel(canvas.format_label(effect.quantity, 36))
    return figure, axes


def _plot_points(effect: PredictorEffect, values: pd.Index) -> tuple[Figure, Axes]:
    series = _get_series(effect)
    indices = np.arange(len(values))
    margin = 1.1 + 0.06 * len(values) * (len(series) - 1)
    figure, axes = canvas.create_row_panel(list(values), margin)
    if not effect.sample.levels and effect.top_model_means.shape[1] > 1:
        top_model_means = effect.top_model_means.to_numpy()[indices]
        axes.plot(top_model_means, indices, "|", color=GREY, alpha=0.6, ms=11)
    for j, (name, colour, table) in enumerate(series):
        mean, lower, upper = table[_INTERVAL_COLUMNS].to_numpy()[indices].T
        y = indices + 0.7 * ((j + 0.5) / len(series) - 0.5)
        axes.hlines(y, lower, upper, color=colour, alpha=0.45, linewidth=2.5)
        axes.plot(mean, y, "o", color=colour, markersize=5, label=name)
    axes.set_xlabel(canvas.format_label(effect.quantity, 50))
    return figure, axes


def _plot_effect(effect: PredictorEffect) -> Figure:
    values = effect.table.index.get_level_values(0).unique()
    title = f"Effect of {canvas.format_label(effect.column)}"
    if effect.is_numeric and len(values) > 2:
        figure, axes = _plot_curves(effect, values)
    else:
        figure, axes = _plot_points(effect, values[:_MAX_LEVELS])
        title += canvas.format_subset_suffix(_MAX_LEVELS, len(values))
    if effect.sample.levels:
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1)
    return canvas.finalize_figure(figure, title)


def plot_effects(effects: Sequence[PredictorEffect]) -> dict[str, Figure]:
    """Return a figure for each effect, keyed by a name that is valid as a file name."""
    figures: dict[str, Figure] = {}
    for effect in effects:
        name = "effect_" + re.sub(r"\W", "_", effect.column)
        figures[f"{name}_{len(figures)}" if name in figures else name] = _plot_effect(effect)
    return figures
