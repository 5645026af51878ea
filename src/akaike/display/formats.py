"""Markdown, LaTeX, CSV and JSON output."""

import csv
import io
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from akaike.display.coefficient_table import build_coefficient_table
from akaike.display.escaping import escape_latex, escape_markdown, escape_spreadsheet
from akaike.display.missing import build_missing_document
from akaike.display.ranking_tables import build_ranking_section
from akaike.display.sections import Section, build_estimates_section, build_parameter_sections
from akaike.display.text import measure_width, pad_text
from akaike.inference.diagnostics import get_best_model_checks
from akaike.selection.ranking_result import RankingResult

_ROWS_PER_PAGE = 40
# Text width of a LaTeX article, in characters of 10-point type.
_PAGE_CHARACTERS = 76


def _format_markdown_table(section: Section) -> str:
    numeric = section.numeric
    rows = [[escape_markdown(name) for name in section.header]]
    rows += [
        [
            text if is_numeric else escape_markdown(text)
            for text, is_numeric in zip(row, numeric, strict=True)
        ]
        for row in section.cells
    ]
    widths = [max(3, *map(measure_width, column)) for column in zip(*rows, strict=True)]
    separator = [
        "-" * (column_width - 1) + "-:"[is_numeric]
        for column_width, is_numeric in zip(widths, numeric, strict=True)
    ]
    rows.insert(1, separator)
    return "\n".join(
        f"| {' | '.join(map(pad_text, row, widths, numeric, strict=False))} |" for row in rows
    )


def format_markdown(sections: Iterable[Section], notes: Iterable[str]) -> str:
    blocks = []
    for section in sections:
        title = f"**{escape_markdown(section.title)}**"
        blocks += [title, _format_markdown_table(section), escape_markdown(section.remark)]
    blocks.append("\n".join(f"- {escape_markdown(note)}" for note in notes))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _format_latex_number(text: str) -> str:
    if text == "-":
        return "--"
    mantissa, _, exponent = text.replace("inf", r"\infty").replace(",", "{,}").partition("e")
    return f"${mantissa} \\times 10^{{{int(exponent)}}}$" if exponent else f"${mantissa}$"


def _get_latex_column_specs(section: Section, cells: list[list[str]]) -> list[str]:
    """Return the column specifiers. A leading text column wraps if the table is too wide."""
    widths = [
        max(map(measure_width, column)) + 3 for column in zip(section.header, *cells, strict=True)
    ]
    specs = ["r" if numeric else "l" for numeric in section.numeric]
    if sum(widths) > _PAGE_CHARACTERS and specs[0] == "l":
        fraction = max(1 - (sum(widths[1:]) + 1) / _PAGE_CHARACTERS, 0.25)
        specs[0] = f"p{{{fraction:.2f}\\linewidth}}"
    return specs


def _format_latex_cell(text: str, spec: str) -> str:
    if spec == "r":
        return _format_latex_number(text)
    return escape_latex(text) if spec == "l" else f"\\raggedright {escape_latex(text)}"


def _format_latex_table(section: Section) -> str:
    cells = section.cells
    specs = _get_latex_column_specs(section, cells)
    body = [" & ".join(map(_format_latex_cell, row, specs, strict=False)) + r" \\" for row in cells]
    header = [r"\toprule", " & ".join(map(escape_latex, section.header)) + r" \\", r"\midrule"]
    caption = f"\\caption{{{escape_latex(f'{section.title}. {section.remark}'.strip())}}}"
    columns = f"@{{}}{''.join(specs)}@{{}}"
    if len(body) > _ROWS_PER_PAGE:
        lines = [r"% Needs \usepackage{booktabs,longtable}", f"\\begin{{longtable}}{{{columns}}}"]
        lines += [caption + r" \\", *header, r"\endfirsthead", *header, r"\endhead"]
        return "\n".join([*lines, *body, r"\bottomrule", r"\end{longtable}", ""])
    lines = [r"% Needs \usepackage{booktabs}", r"\begin{table}[htbp]", r"\centering"]
    lines += [caption, r"\smallskip"]
    lines += [f"\\begin{{tabular}}{{{columns}}}", *header, *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*lines, r"\end{table}", ""])


def format_latex(sections: Iterable[Section]) -> str:
    return "\n".join(map(_format_latex_table, sections))


def _format_csv_cell(value: object) -> object:
    if isinstance(value, float) and math.isnan(value):
        return ""
    if isinstance(value, str | tuple):
        return escape_spreadsheet(value if isinstance(value, str) else " + ".join(value))
    return value


def format_csv(frame: pd.DataFrame) -> str:
    """Format `frame` as CSV at full precision, with empty cells for NaN."""
    buffer = io.StringIO()
    rows = [tuple(frame.columns), *frame.itertuples(index=False, name=None)]
    csv.writer(buffer, lineterminator="\n").writerows(map(_format_csv_cell, row) for row in rows)
    return buffer.getvalue()


def to_json_value(value: object) -> Any:
    """Convert `value` to strict JSON types: frames to records, non-finite numbers to None."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def format_json(document: Mapping[str, object], extras: Sequence[Section] = ()) -> str:
    merged = {**document, **{section.key: section.frame for section in extras}}
    return json.dumps(to_json_value(merged), allow_nan=False) + "\n"


def build_ranking_document(ranking: RankingResult) -> dict[str, object]:
    document: dict[str, object] = {
        "n": ranking.n,
        "n_models": ranking.n_models,
        "exact": ranking.exact,
        "criterion": ranking.criterion.name,
        "notes": ranking.notes,
        "table": ranking.table,
    }
    if not ranking.exact:
        document["gap"] = ranking.gap
    if (weighting := ranking.ensemble.weighting) is not None:
        document["weighting"] = {"over": weighting.description, "stacked": weighting.is_stacked}
    if methods := ranking.integration_methods:
        document["integration"] = ", ".join(methods)
    best_sections = [
        build_estimates_section(ranking.get_scorer(0)),
        *build_parameter_sections(ranking.get_fit(0)),
    ]
    document["best"] = {section.key: section.frame for section in best_sections if section}
    if (checks := get_best_model_checks(ranking)) is not None:
        document["checks"] = checks.reset_index()
    return document | build_missing_document(ranking.get_fit(0))


def build_export_section(ranking: RankingResult, rows: int | None, coefficients: bool) -> Section:
    return (build_coefficient_table if coefficients else build_ranking_section)(ranking, rows)
