"""The HTML report and the notebook representation."""

import platform
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from os import PathLike

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
lazy from matplotlib.figure import Figure

from akaike.criteria.scorer import Scorer
from akaike.display import averages, effects, fit_tables, sections
from akaike.display.atomic_write import resolve_output_path, write_atomically
from akaike.display.effects import PredictorEffect
from akaike.display.methods import format_fit_methods, format_ranking_methods
from akaike.display.missing import describe_missing_values
from akaike.display.ranking_tables import (
    INEXACT_WARNING,
    build_best_model_section,
    build_top_models_section,
    format_headline,
    format_subtitle,
)
from akaike.display.sections import Section
from akaike.display.text import sanitize_text
from akaike.inference.diagnostics import (
    describe_best_model_failures,
    describe_failed_checks,
    get_best_model_checks,
    run_default_checks,
)
from akaike.inference.verdict import get_verdict
from akaike.runtime.errors import format_count
from akaike.selection.ranking_result import RankingResult
lazy from akaike.display.canvas import render_inline_svg
lazy from akaike.display.plots import plot_fit, plot_ranking

_REPORT_ROWS = 20
_NOTEBOOK_ROWS = 10
_NAME_WIDTH = 64
_LIBRARIES = ("akaike", "numpy", "scipy", "pandas", "numba")
_RANKING_FIGURES = ("deltas", "terms", "importance", "coefficients")


@cache
def _get_template_environment() -> Environment:
    return Environment(
        loader=PackageLoader("akaike.display"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else sanitize_text(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _build_ranking_context(ranking: RankingResult, row_count: int) -> dict[str, object]:
    return {
        "headline": format_headline(ranking),
        "subtitle": format_subtitle(ranking),
        "warning": "" if ranking.exact else INEXACT_WARNING,
        "best": build_best_model_section(ranking),
        "name": ranking.get_model_name(0),
        "verdict": get_verdict(ranking),
        "failures": describe_best_model_failures(ranking),
        "table": build_top_models_section(ranking, row_count, _NAME_WIDTH),
        "notes": ranking.notes,
    }


def render_notebook_html(ranking: RankingResult) -> str:
    template = _get_template_environment().get_template("notebook.html")
    return template.render(_build_ranking_context(ranking, _NOTEBOOK_ROWS))


def _build_detail_sections(ranking: RankingResult, extras: Sequence[Section]) -> list[Section]:
    """Return the default tables followed by `extras`, which override those of the same key."""
    defaults = [
        replace(section, title=f"Best model: {section.title[0].lower()}{section.title[1:]}")
        for section in fit_tables.build_model_sections(ranking.get_scorer(0))
    ]
    if defaults and (best := build_best_model_section(ranking)):
        defaults[0] = replace(defaults[0], remark=f"{defaults[0].remark} {best.remark}".strip())
    if (table := averages.get_importances(ranking)) is not None:
        defaults.append(sections.build_importance_section(table))
    if (table := averages.get_averaged_coefficients(ranking)) is not None:
        defaults.append(sections.build_average_section(table, "full", averages.CONFIDENCE_LEVEL))
    if validation_result := ranking.validation:
        defaults += sections.build_validation_sections(validation_result)
    return [*defaults, *extras]


def _format_versions() -> str:
    libraries = (f"{name} {version(name)}" for name in _LIBRARIES)
    return ", ".join([*libraries, f"Python {platform.python_version()}"])


def _write_html(
    path: str | PathLike[str],
    scorer: Scorer,
    figures: dict[str, Figure],
    plotted_effects: Sequence[PredictorEffect],
    checks: pd.DataFrame | None,
    details: Sequence[Section],
    context: dict[str, object],
) -> None:
    # Each image is a (title, SVG, caption) tuple.
    images: dict[str, list[tuple[str, Markup, str]]] = {"effects": [], "checks": [], "ranking": []}
    captions = iter(effect.caption for effect in plotted_effects)
    for name, figure in figures.items():
        if name.startswith("effect_"):
            group, caption = "effects", next(captions)
        else:
            group, caption = "ranking" if name in _RANKING_FIGURES else "checks", ""
        title = figure.get_suptitle()
        images[group].append((title, Markup(render_inline_svg(figure, name)), caption))
    sections_by_key = {section.key: section for section in details if section.key != "checks"}
    template = _get_template_environment().get_template("report.html")
    predictor_count = len(effects.get_effect_columns(scorer.fit.selected_fit))
    html = template.render(
        context,
        images=images,
        averaged=any(effect.top_model_means.shape[1] for effect in plotted_effects),
        unplotted_count=max(predictor_count - len(plotted_effects), 0),
        checks=None if checks is None or checks.empty else sections.build_checks_section(checks),
        details=list(sections_by_key.values()),
        versions=_format_versions(),
    )
    write_atomically(path, html.encode())


def write_report(
    ranking: RankingResult, path: str | PathLike[str], extras: Sequence[Section] = ()
) -> None:
    resolve_output_path(path)
    checks = get_best_model_checks(ranking, force=True)
    plotted_effects = effects.compute_plotted_ranking_effects(ranking)
    details = _build_detail_sections(ranking, extras)
    figures = plot_ranking(ranking, plotted_effects)
    context = _build_ranking_context(ranking, _REPORT_ROWS)
    if validation_result := ranking.validation:
        context["notes"] = list(dict.fromkeys([*ranking.notes, *validation_result.notes]))
    has_averaged_effects = any(effect.top_model_means.shape[1] for effect in plotted_effects)
    averaged_keys = ("average", "predictions", "quantiles", "survival")
    averaged = has_averaged_effects or any(section.key in averaged_keys for section in details)
    context |= {"methods": format_ranking_methods(ranking, averaged), "call": ranking.call}
    _write_html(path, ranking.get_scorer(0), figures, plotted_effects, checks, details, context)


def write_fit_report(
    name: str,
    scorer: Scorer,
    notes: Sequence[str],
    path: str | PathLike[str],
    checks: pd.DataFrame | None = None,
    extras: Sequence[Section] = (),
    call: str = "",
) -> None:
    resolve_output_path(path)
    fit = scorer.fit
    plotted_effects = effects.compute_plotted_fit_effects(scorer)
    checks = run_default_checks(scorer) if checks is None else checks
    subtitle_parts = [
        format_count(fit.sample.n, "row"),
        describe_missing_values(fit.sample),
        fit.description,
    ]
    context: dict[str, object] = {
        "headline": f"A model of {fit.sample.response}" if fit.sample.response else name,
        "subtitle": "; ".join(filter(None, subtitle_parts)),
        "name": name,
        "failures": describe_failed_checks(checks, "The model"),
        "notes": notes,
        "methods": format_fit_methods(name, fit, checks is not None, scorer.scoring.seed),
        "call": call,
        "verdict": (),
        "warning": None,
        "table": None,
    }
    details = [
        *fit_tables.build_model_sections(scorer),
        sections.build_scores_section(scorer),
        *extras,
    ]
    figures = plot_fit(scorer, plotted_effects)
    _write_html(path, scorer, figures, plotted_effects, checks, details, context)
