"""The publication table of each model's coefficients and scores."""

from dataclasses import replace

import numpy as np
import pandas as pd

from akaike.core.fit import FittedModel
from akaike.display.ranking_tables import build_ranking_section
from akaike.display.sections import Section
from akaike.formula.coefficient_names import parse_coefficient_keys
from akaike.runtime.errors import UnavailableError
from akaike.selection.ranking_result import RankingResult

_PRESENT_MARKER = "yes"
#: A term's label, and its coefficient or `_PRESENT_MARKER`.
type _TermCell = tuple[str, float | str]


def _get_term_cells(fit: FittedModel) -> dict[frozenset[object], _TermCell]:
    """Return each term's label and coefficient, or a marker if it has several coefficients."""
    terms = fit.terms or {}
    try:
        estimates = fit.get_coefficients()["estimate"] if fit.is_usable and terms else pd.Series()
    except UnavailableError:
        estimates = pd.Series()
    coefficient_keys = parse_coefficient_keys(list(estimates.index), fit.predictors)
    coefficients = dict(zip(coefficient_keys, estimates, strict=True))
    cells: dict[frozenset[object], _TermCell] = {}
    for key, term in terms.items():
        has_one_column = len(term.columns) == 1
        value = coefficients.get(next(iter(term.columns)), np.nan) if has_one_column else np.nan
        cells[key] = term.label, _PRESENT_MARKER if np.isnan(value) else value
    return cells


def _build_term_columns(
    fits: list[FittedModel], used_labels: set[str], choices: list[str]
) -> pd.DataFrame:
    rows = [_get_term_cells(fit) for fit in fits]
    labels: dict[frozenset[object], str] = {}
    label_indices = {label: i for i, label in enumerate(choices)}
    term_labels = [(key, label) for row in rows for key, (label, _) in row.items()]
    # Use formula order: the intercept, main effects, then interactions.
    term_labels.sort(
        key=lambda item: (len(item[0]), label_indices.get(item[1], len(label_indices)))
    )
    for key, label in term_labels:
        if key not in labels:
            while label in used_labels:
                label += " (term)"
            used_labels.add(label)
            labels[key] = label
    return pd.DataFrame(
        {labels[key]: [row[key][1] if key in row else np.nan for row in rows] for key in labels},
        index=range(len(rows)),
    )


def _build_random_term_columns(
    ranking: RankingResult, row_count: int
) -> dict[str, list[str | None]]:
    """Return marker columns for the optional random terms, which have no coefficient."""
    if (scope := ranking.candidate_set.scope) is None:
        return {}
    model_terms = ranking.candidate_set.get_component_labels(ranking.scored.models[:row_count])
    random_terms = (name for name in scope.optional if name not in scope.formula.parts)
    return {
        name: [_PRESENT_MARKER if name in terms else None for terms in model_terms]
        for name in random_terms
    }


def build_coefficient_table(ranking: RankingResult, rows: int | None = None) -> Section:
    section = build_ranking_section(ranking, rows)
    scores = section.frame
    top = ranking.table.head(len(section.frame))
    fits = [ranking.get_fit(row) for row in range(len(top))]
    names = top[["model"]]
    remarks = [section.remark]
    if "terms" in top:
        names = top[top.columns.intersection(["family"])].copy()
        names.insert(0, "#", range(1, len(top) + 1))
        names = names.join(pd.DataFrame(_build_random_term_columns(ranking, len(top))))
    elif (formulas := [fit.name for fit in fits]) != list(top["model"]):
        names = names.assign(formula=formulas)
    scores = scores.drop(columns=["model", *names.columns], errors="ignore")
    if not (ranking.is_loss or ranking.is_stacked):
        with np.errstate(over="ignore"):
            ratio = np.exp(top["delta"] / 2)
        scores.insert(list(scores.columns).index("weight") + 1, "evidence_ratio", ratio)
        remarks.append("evidence_ratio is the best model's weight over this one's.")
    used_labels = {*names, *scores, *section.decimals, *section.integer_columns}
    terms = _build_term_columns(fits, used_labels, ranking.candidate_set.choice_labels)
    if terms.isin([_PRESENT_MARKER]).any(axis=None):
        remarks.append(
            f"'{_PRESENT_MARKER}' marks a term that has several coefficients, or no estimate."
        )
    return replace(
        section,
        key="journal",
        frame=pd.concat([names, terms, scores], axis=1),
        remark=" ".join(filter(None, remarks)),
        decimals={**section.decimals, "evidence_ratio": 2},
    )
