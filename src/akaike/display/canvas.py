"""Shared figure layout and style, with literal rendering of text."""

import io
import re
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, NullLocator

from akaike.display.text import sanitize_text, truncate_text
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.warning_filters import ignore_warnings

# The Okabe–Ito palette, which is distinguishable with colour blindness.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")
BLUE, ORANGE = PALETTE[:2]
DARK_GREY = "#333333"
GREY = "#8a939b"
LIGHT_GREY = "#e3e7eb"
MAX_LABEL_WIDTH = 40
_FIGURE_WIDTH_INCHES = 5.6
_JAPANESE_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Yu Gothic", "Meiryo", "IPAexGothic")
# Matplotlib's rcParams are global, and the SVG backend reads them while rendering.
_SETTINGS_LOCK = threading.Lock()


def create_figure(height: float) -> Figure:
    return Figure(figsize=(_FIGURE_WIDTH_INCHES, height), layout="constrained")


def create_panel(legend: bool = False) -> tuple[Figure, Axes]:
    """Create a figure and axes with fixed margins, twice as fast as a computed layout.

    `legend` reserves space for a legend.
    """
    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, 3.2))
    axes = figure.add_axes((0.135, 0.15, 0.62 if legend else 0.84, 0.73))
    axes.locator_params(nbins=6)
    axes.ticklabel_format(useOffset=False, scilimits=(-4, 5))
    return figure, axes


def get_spaced_indices(size: int, max_count: int) -> Ints:
    """Return up to `max_count` evenly spaced indices below `size`, including both ends."""
    return np.unique(np.linspace(0, size - 1, min(max_count, size)).round().astype(np.intp))


def format_subset_suffix(displayed_count: int, total_count: int) -> str:
    return f" ({displayed_count:,} of {total_count:,})" if displayed_count < total_count else ""


def get_colour(index: int, colour_count: int) -> str:
    if colour_count <= len(PALETTE):
        return PALETTE[index]
    return to_hex(matplotlib.colormaps["viridis"](0.9 * index / (colour_count - 1)))


def set_log_scale(axes: Axes, axis_name: str) -> None:
    """Set a log scale with plain-number tick labels, because mathtext parsing is disabled."""
    axes.set(**{f"{axis_name}scale": "log"})
    axis = getattr(axes, f"{axis_name}axis")
    low, high = getattr(axes, f"get_{axis_name}lim")()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 500 * low else (1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def set_log_scale_if_skewed(axes: Axes, axis_name: str, values: Floats) -> None:
    """Set a log scale if `values` are positive and concentrated at the low end of their range."""
    if values.min() > 0 and np.ptp(values) > 6 * np.median(values):
        set_log_scale(axes, axis_name)


def plot_survival_steps(
    axes: Axes, start_time: float, times: Floats, survival: Floats, end_time: float, **style: Any
) -> None:
    indices = get_spaced_indices(len(times), 300)
    heights = np.r_[1, survival[indices]]
    x = np.r_[start_time, times[indices], end_time]
    axes.step(x, np.r_[heights, heights[-1]], where="post", **style)


def create_row_panel(names: Sequence[object], margin: float = 1.1) -> tuple[Figure, Axes]:
    """Create a figure and axes with one labelled row per name, the first at the top."""
    figure = create_figure(margin + 0.23 * max(len(names), 3))
    axes = figure.subplots()
    axes.set_yticks(range(len(names)), [format_label(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    return figure, axes


def format_label(name: object, max_width: int = MAX_LABEL_WIDTH) -> str:
    return truncate_text(sanitize_text(name), max_width)


@cache
def _get_font_families() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(name for name in _JAPANESE_FONTS if name in installed), "sans-serif"]


def finalize_figure(figure: Figure, title: str) -> Figure:
    heading = figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[:].set_color(GREY)
        axes.tick_params(color=GREY, labelcolor=DARK_GREY, labelsize=9)
    for text in figure.findobj(Text):
        text.set(
            parse_math=False,
            fontfamily=_get_font_families(),
            fontsize=10.5 if text is heading else 9,
        )
    return figure


def render_inline_svg(figure: Figure, name: str) -> str:
    """Render `figure` as deterministic inline SVG, with element ids made unique by `name`."""
    buffer = io.StringIO()
    settings = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": name})
    with _SETTINGS_LOCK, settings, ignore_warnings(UserWarning):
        # Missing glyphs are harmless, because the browser renders the text with its own fonts.
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(buffer, format="svg", metadata=metadata)
    svg = buffer.getvalue()
    svg = re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg[svg.index("<svg") :], count=2)
    return re.sub(r'<g id="[^"]*"', "<g", svg)
