"""Figures of a ranking or a fit.

They are created without pyplot, so they open no window and use no global state.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from akaike.criteria.scorer import Scorer
from akaike.display import (
    averages,
    canvas,
    distribution_plots,
    effect_plots,
    effects,
    fit_plots,
    validation_plots,
)
from akaike.display.canvas import BLUE, DARK_GREY, GREY, LIGHT_GREY, ORANGE
from akaike.display.effects import PredictorEffect
from akaike.display.numbers import format_rounded
from akaike.display.ranking_tables import get_short_names
from akaike.search.space import NO_TERM
from akaike.selection.ranking_result import RankingResult, compute_delta_se

_MAX_MODELS = 12
_MAX_TERMS = 30
# Intervals whose extents differ by more than this factor are unreadable on a shared axis.
_MAX_EXTENT_RATIO = 30


def _count_plotted_models(ranking: RankingResult) -> int:
    return int(ranking.table["delta"].head(_MAX_MODELS).notna().sum())


def _plot_deltas(ranking: RankingResult) -> Figure | None:
    if (row_count := _count_plotted_models(ranking)) < 2:
        return None
    delta = ranking.table["delta"].to_numpy()[:row_count]
    stored_se = ranking.table.get("delta_se")
    if stored_se is None:
        half_width = 2 * compute_delta_se(ranking, row_count, [])
    else:
        half_width = 2 * stored_se.to_numpy()[:row_count]
    names = get_short_names(ranking, row_count, canvas.MAX_LABEL_WIDTH)
    if "family" in ranking.table:
        names = list(ranking.table["family"].head(row_count) + ": " + names)
    figure, axes = canvas.create_row_panel(names)
    axes.axvline(0, color=GREY, linewidth=0.8)
    lower, upper = delta - half_width, delta + half_width
    axes.hlines(range(row_count), lower, upper, color=BLUE, alpha=0.45, linewidth=2.5)
    axes.plot(delta, range(row_count), "o", color=BLUE, markersize=5)
    error_label = " ± 2 se" * bool(np.isfinite(half_width[1:]).any())
    axes.set_xlabel(f"delta {ranking.criterion.label}{error_label}")
    return canvas.finalize_figure(figure, "Distance from the best model")


def _plot_terms(ranking: RankingResult) -> Figure | None:
    if "terms" not in ranking.table or (row_count := _count_plotted_models(ranking)) < 2:
        return None
    choices, top_models = ranking.candidate_set.choice_labels, ranking.scored.models[:row_count]
    models = [[choices[i] for i in np.sort(model[model != NO_TERM])] for model in top_models]
    term_counts = Counter(term for model in models for term in model)
    # If there are too many terms, prefer those that are not in all of the top models.
    prioritised_terms = sorted(term_counts, key=lambda term: term_counts[term] == row_count)
    displayed_terms = set(prioritised_terms[:_MAX_TERMS])
    terms = [term for term, _ in term_counts.most_common() if term in displayed_terms]
    if not terms:
        return None
    included = np.array([[term in model for model in models] for term in terms])
    figure, axes = canvas.create_row_panel(terms)
    for mask, colour in ((~included, LIGHT_GREY), (included, BLUE)):
        term_indices, model_indices = np.nonzero(mask)
        axes.plot(
            model_indices + 1, term_indices, "s", color=colour, markersize=10, markeredgewidth=0
        )
    axes.set(
        xticks=range(1, row_count + 1), xlim=(0.4, row_count + 0.6), xlabel="rank of the model"
    )
    suffix = canvas.format_subset_suffix(len(terms), len(term_counts))
    return canvas.finalize_figure(figure, f"Terms of the best models{suffix}")


def _plot_importance(ranking: RankingResult) -> Figure | None:
    if (importances := averages.get_importances(ranking)) is None:
        return None
    table = importances.head(_MAX_TERMS)
    figure, axes = canvas.create_row_panel(list(table.index))
    positions = range(len(table))
    axes.barh(positions, table["weight"], height=0.55, color=BLUE)
    axes.plot(table["noise"], positions, "|", color=ORANGE, markersize=13, markeredgewidth=2.5)
    axes.set(xlim=(0, 1), xlabel="weight (mark: a useless term's)")
    suffix = canvas.format_subset_suffix(len(table), len(importances))
    return canvas.finalize_figure(figure, f"Importance against noise{suffix}")


def _plot_coefficients(ranking: RankingResult) -> Figure | None:
    if (averaged := averages.get_averaged_coefficients(ranking)) is None:
        return None
    has_interval = (averaged["se"] > 0) & np.isfinite(averaged["se"])
    averaged = averaged[has_interval & (averaged.index != "Intercept")]
    if averaged.empty:
        return None
    order = np.argsort(-np.abs(averaged["estimate"] / averaged["se"]).to_numpy(), kind="stable")
    table = averaged.iloc[np.sort(order[:_MAX_TERMS])]
    extent = table[["lower", "upper"]].abs().max(axis=1)
    same_scale = extent.max() <= _MAX_EXTENT_RATIO * extent.min()
    scaled = table.div(1 if same_scale else table["se"], axis=0)
    positions = range(len(table))
    figure, axes = canvas.create_row_panel(list(table.index))
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.hlines(positions, scaled["lower"], scaled["upper"], color=BLUE, alpha=0.45, linewidth=2.5)
    axes.plot(scaled["estimate"], positions, "o", color=BLUE, markersize=5)
    label_transform = axes.get_yaxis_transform()
    for position, estimate in enumerate(table["estimate"]):
        label = format_rounded(estimate)
        axes.text(1.02, position, label, transform=label_transform, va="center", color=DARK_GREY)
    unit_suffix = "" if same_scale else ", in standard errors"
    axes.set_xlabel(f"{averages.CONFIDENCE_LEVEL:.0%} interval{unit_suffix}")
    suffix = canvas.format_subset_suffix(len(table), len(averaged))
    return canvas.finalize_figure(figure, f"Averaged coefficients{suffix}")


def _plot_models(
    scorers: Sequence[Scorer], plotted_effects: Sequence[PredictorEffect]
) -> dict[str, Figure | None]:
    """Plot the first model of `scorers`, or all of them if they are distributions."""
    return {
        **effect_plots.plot_effects(plotted_effects),
        **fit_plots.plot_diagnostics(scorers[0]),
        "residuals": fit_plots.plot_influence(scorers[0].fit),
        **distribution_plots.plot_distributions([scorer.fit for scorer in scorers]),
    }


def _drop_missing_figures(figures: dict[str, Figure | None]) -> dict[str, Figure]:
    return {name: figure for name, figure in figures.items() if figure is not None}


def plot_fit(
    scorer: Scorer, plotted_effects: Sequence[PredictorEffect] | None = None
) -> dict[str, Figure]:
    if not scorer.fit.is_usable:
        return {}
    if plotted_effects is None:
        plotted_effects = effects.compute_plotted_fit_effects(scorer)
    return _drop_missing_figures(_plot_models([scorer], plotted_effects))


def plot_ranking(
    ranking: RankingResult, plotted_effects: Sequence[PredictorEffect] | None = None
) -> dict[str, Figure]:
    """Return the figures that apply to `ranking`, keyed by name."""
    row_count = 1
    if ranking.entry_point == "distributions":
        row_count = min(_count_plotted_models(ranking), len(canvas.PALETTE))
    scorers = [ranking.get_scorer(row) for row in range(row_count)]
    figures = {
        "deltas": _plot_deltas(ranking),
        "terms": _plot_terms(ranking),
        "importance": _plot_importance(ranking),
        "coefficients": _plot_coefficients(ranking),
    }
    if plotted_effects is None:
        plotted_effects = effects.compute_plotted_ranking_effects(ranking)
    figures |= _plot_models(scorers, plotted_effects)
    return _drop_missing_figures(figures | validation_plots.plot_validation(ranking.validation))
