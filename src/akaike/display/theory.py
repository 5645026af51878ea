"""Text output and plots of pseudo-true parameters and simulated optimism."""

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from akaike.display.numbers import format_number
from akaike.display.text import format_notes, make_encodable, wrap_text
from akaike.theory.kl_projection import KLProjection
from akaike.theory.simulation import LoglikCurves
from akaike.univariate.parameter_transforms import REAL
lazy from akaike.display.canvas import BLUE, DARK_GREY, ORANGE

_ROW_DESCRIPTIONS = {
    "A": "the estimate beats θ* on its own sample",
    "B": "the sample's luck at θ*, 0 on average",
    "C": "the estimate trails θ* on new data",
    "total": "the optimism, A + C",
    "k": "AIC's penalty",
    "trace": "tr(K J^-1), the optimism for large n",
    "tic": "TIC's penalty, on average",
    "loo": "leave-one-out's penalty, on average",
}


def _format_note_block(notes: list[str]) -> list[str]:
    return ["", *format_notes(notes)] if notes else []


def _get_denoised_params(projection: KLProjection) -> dict[str, float]:
    """Return the parameters, with estimates within quadrature error of 0 set to 0."""
    model = projection.model
    is_unbounded = np.array([parameter.transform is REAL for parameter in model.family.parameters])
    magnitudes = np.abs(model.to_absolute(projection.theta))
    is_negligible = magnitudes < 1e-9 * model.family.get_units(projection.theta)
    noise_mask = is_unbounded & is_negligible & model.free_mask
    pairs = zip(model.get_params(projection.theta).items(), noise_mask, strict=True)
    return {name: 0.0 if is_noise else value for (name, value), is_noise in pairs}


def format_pseudo_true(projection: KLProjection) -> str:
    values = {
        **_get_denoised_params(projection),
        "expected log-likelihood": round(projection.expected_loglik, 12),
        "divergence (nats)": round(projection.kl, 12),
        "trace of K J^-1": projection.trace,
        "free parameters, k": projection.model.k,
    }
    title = f"The member of {projection.model.label} nearest to {projection.truth.label}"
    rows = [f"  {name:<25}{format_number(value, 'z.6g'):>13}" for name, value in values.items()]
    return "\n".join([*wrap_text(title), "", *rows, *_format_note_block(projection.notes)])


def _format_row(name: str, mean: float, se: float) -> str:
    se_text = "" if np.isnan(se) else format(se, ".3g" if se >= 1e4 else ".4f")
    mean_text = format_number(mean, ".4g" if abs(mean) >= 1e4 else "z.4f")
    return f"  {name:<7}{mean_text:>11}{se_text:>10}   {make_encodable(_ROW_DESCRIPTIONS[name])}"


def format_optimism(title: str, table: pd.DataFrame, notes: list[str]) -> str:
    """Format `table`, whose rows are the components, their total, and then the penalties."""
    rows = list(map(_format_row, table.index, table["mean"], table["se"], strict=False))
    rows.insert(list(table.index).index("total") + 1, "")
    header = f"{'mean':>20}{'se':>10}"
    return "\n".join([*wrap_text(title), "", header, *rows, *_format_note_block(notes)])


def plot_optimism(curves: LoglikCurves, title: str) -> Figure:
    """Plot one sample's log-likelihood and its expectation, with the differences A, B and C."""
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes = figure.subplots()
    position, in_sample, expected = curves
    pseudo_true_index, estimate_index = np.searchsorted(position, [0.0, 1.0])
    axes.plot(position, in_sample, color=BLUE, label="in sample, ℓ(θ)")
    axes.plot(position, expected, color=ORANGE, linestyle="--", label="expected, n η(θ)")
    levels = [
        in_sample[estimate_index],
        in_sample[pseudo_true_index],
        expected[pseudo_true_index],
        expected[estimate_index],
    ]
    for level, start, colour in zip(levels, [1, 0, 0, 1], [BLUE] * 2 + [ORANGE] * 2, strict=True):
        axes.plot([start, 2.3], [level, level], color=DARK_GREY, linewidth=0.6, linestyle=":")
        axes.plot(start, level, "o", color=colour)
    for i, name in enumerate("ABC"):
        x, top, bottom = 1.95 + 0.12 * i, levels[i], levels[i + 1]
        arrow = {"arrowstyle": "<->", "color": DARK_GREY, "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", (x, top), (x, bottom), arrowprops=arrow)
        axes.text(x + 0.05, (top + bottom) / 2, f"{name} = {top - bottom:.2f}", va="center")
    margin = 0.4 * (max(levels) - min(levels)) or 1.0
    axes.set(xlim=(-0.8, 2.75), ylim=(min(levels) - margin, max(levels) + margin))
    axes.set_xticks([0, 1], ["pseudo-true θ*", "estimate"])
    axes.set(xlabel="parameters, on the line through both", ylabel="log-likelihood")
    axes.set_title("\n".join(wrap_text(title, 70)), fontsize="medium", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left", ncols=2)
    return figure
