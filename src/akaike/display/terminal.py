"""Default text output, formatted for 80 columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from akaike.core.fit import FittedModel
from akaike.criteria.scorer import Scorer
from akaike.display import sections
from akaike.display.grid import COLUMN_GAP, AnsiStyler, format_grid, get_available_text_width
from akaike.display.missing import describe_missing_values
from akaike.display.ranking_tables import (
    INEXACT_WARNING,
    build_best_model_section,
    build_top_models_section,
    format_headline,
    format_subtitle,
)
from akaike.display.sections import Section
from akaike.display.text import LINE_WIDTH, format_notes, measure_width, wrap_text
from akaike.inference.diagnostics import describe_best_model_failures
from akaike.inference.verdict import get_verdict
from akaike.selection.ranking_result import RankingResult

_SEARCH_ROWS = 10
_COMPARISON_ROWS = 20
_MAX_COEFFICIENTS = 24
_BAR_WIDTH = 8


def _join_blocks(blocks: Iterable[list[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _format_bullets(sentences: Iterable[str]) -> list[str]:
    return [
        line
        for text in sentences
        for line in wrap_text(text, first_prefix=f"{COLUMN_GAP}- ", next_prefix=f"{COLUMN_GAP}  ")
    ]


def _format_failures(ranking: RankingResult, styler: AnsiStyler) -> list[str]:
    summary, *remedies = describe_best_model_failures(ranking) or [""]
    return [*styler.format_paragraph("warning", summary), *_format_bullets(remedies)]


def _format_section(section: Section, styler: AnsiStyler) -> list[str]:
    title = styler.format_paragraph("bold", section.title)
    remark = styler.format_paragraph("dim", section.remark, COLUMN_GAP)
    if section.sentence_column is None:
        return [*title, *format_grid(section, styler), *remark]
    frame = section.frame
    table = format_grid(replace(section, frame=frame.drop(columns=section.sentence_column)), styler)
    return [*title, *table, *_format_bullets(frame[section.sentence_column]), *remark]


def _drop_loglik(section: Section) -> Section:
    return replace(section, frame=section.frame.drop(columns="loglik", errors="ignore"))


def _build_top_section(ranking: RankingResult, row_count: int) -> Section:
    """Build the table of top models, dropping `loglik` if the names need its width."""
    widest_section = _drop_loglik(build_top_models_section(ranking, row_count, LINE_WIDTH))
    name_width = get_available_text_width(widest_section)
    section = replace(build_top_models_section(ranking, row_count, name_width), title="")
    required_width = max(map(measure_width, section.frame["model"])) + _BAR_WIDTH
    has_space = get_available_text_width(section) >= required_width
    return section if has_space else _drop_loglik(section)


def _format_best_model(ranking: RankingResult, styler: AnsiStyler) -> list[str]:
    prefix = "Best: " if ranking.exact else "Best so far: "
    name_lines = wrap_text(
        ranking.get_model_name(0), first_prefix=prefix, next_prefix=" " * len(prefix)
    )
    lines = [styler("bold", line) for line in name_lines]
    if section := build_best_model_section(ranking):
        lines += _format_section(replace(section.head(_MAX_COEFFICIENTS), title=""), styler)
    return lines


def _format_other_parameters(fit: FittedModel, styler: AnsiStyler) -> list[list[str]]:
    return [
        _format_section(replace(section, title=""), styler)
        for section in sections.build_parameter_sections(fit)
    ]


def format_ranking(
    ranking: RankingResult,
    rows: int | None = None,
    extras: Sequence[Section] = (),
    colour: bool = False,
    with_verdict: bool = True,
) -> str:
    styler = AnsiStyler(colour)
    default_rows = _SEARCH_ROWS if ranking.entry_point == "select" else _COMPARISON_ROWS
    row_count = default_rows if rows is None else rows
    sentences = get_verdict(ranking) if with_verdict else ()
    skip_failures = not with_verdict or any(extra.key == "checks" for extra in extras)
    warning = "" if ranking.exact else INEXACT_WARNING
    return _join_blocks(
        [
            styler.format_paragraph("bold", format_headline(ranking))
            + styler.format_paragraph("dim", format_subtitle(ranking))
            + styler.format_paragraph("warning", warning),
            _format_section(_build_top_section(ranking, row_count), styler),
            _format_best_model(ranking, styler),
            *_format_other_parameters(ranking.get_fit(0), styler),
            *(_format_section(extra, styler) for extra in extras),
            format_notes(ranking.notes),
            [] if skip_failures else _format_failures(ranking, styler),
            *(styler.format_paragraph("accent", sentence) for sentence in sentences),
        ]
    )


def format_fit(
    name: str,
    scorer: Scorer,
    notes: Sequence[str],
    scores: Mapping[str, float] | None = None,
    extras: Sequence[Section] = (),
    colour: bool = False,
) -> str:
    styler = AnsiStyler(colour)
    estimates = sections.build_estimates_section(scorer)
    subtitle_parts = [scorer.fit.description, describe_missing_values(scorer.fit.sample)]
    subtitle = "; ".join(filter(None, subtitle_parts))
    return _join_blocks(
        [
            styler.format_paragraph("bold", name) + styler.format_paragraph("dim", subtitle),
            _format_section(replace(estimates, title=""), styler) if estimates else [],
            *_format_other_parameters(scorer.fit, styler),
            format_grid(sections.build_scores_section(scorer, scores), styler),
            *(_format_section(extra, styler) for extra in extras),
            format_notes(notes),
        ]
    )


def format_sections(tables: Iterable[Section], notes: Iterable[str] = ()) -> str:
    return _join_blocks(
        [*(_format_section(section, AnsiStyler()) for section in tables), format_notes(notes)]
    )
