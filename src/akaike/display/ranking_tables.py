"""Display tables of a ranking, and their headings and remarks."""

from dataclasses import replace

import pandas as pd

from akaike.core.fit import INTEGRATION_DESCRIPTIONS
from akaike.display.missing import describe_missing_values
from akaike.display.numbers import format_large_count
from akaike.display.sections import LIKELIHOOD_DECIMALS, Section, build_estimates_section
from akaike.display.text import measure_width
from akaike.runtime.errors import check_integer, format_count, format_list
from akaike.selection.ranking_result import RankingResult

INEXACT_WARNING = "This ranking is not proven: better models may exist."
_SELECTION_CAVEAT = "These errors ignore that the model was selected."
_INEXACT_REASONS = {
    "failed": "some fits failed",
    "unproven": "search not exact",
    "stopped": "search stopped early",
}


def describe_model_count(ranking: RankingResult) -> str:
    noun = "distribution" if ranking.entry_point == "distributions" else "model"
    if ranking.n_models is None:
        return f"{noun.capitalize()}s"
    return f"{format_large_count(ranking.n_models)} {noun}{'s' * (ranking.n_models != 1)}"


def format_headline(ranking: RankingResult) -> str:
    response = ranking.sample.response
    if ranking.entry_point == "select" and (formulas := ranking.get_fit(0).formulas):
        response = formulas[0].response.text
    subject = f" of {response}" if response else ""
    return f"{describe_model_count(ranking)}{subject}, ranked by {ranking.criterion.label}"


def describe_families(ranking: RankingResult) -> str:
    """Return a phrase that names the families of a search."""
    scope = ranking.candidate_set.scope
    best = ranking.get_fit(0)
    if scope is not None and len(scope.families) > 1:
        return f"{format_list(scope.families, len(scope.families))} families"
    return best.description


def describe_integration(ranking: RankingResult) -> str:
    methods = [INTEGRATION_DESCRIPTIONS[method] for method in ranking.integration_methods]
    return f"random effects integrated {' or '.join(methods)}" if methods else ""


def format_subtitle(ranking: RankingResult) -> str:
    parts = [format_count(ranking.n, "row")]
    best = ranking.get_fit(0)
    if (clusters := ranking.sample.clusters) is not None:
        parts[0] += f" in {format_count(int(clusters.max()) + 1, 'group')}"
    parts += filter(None, [describe_missing_values(ranking.sample)])
    if best.n_censored is not None:
        parts.append(f"{best.n_censored:,.0f} censored")
    if ranking.scoring.horizon is not None:
        parts.append(f"horizon {ranking.scoring.horizon:g}")
    if ranking.entry_point == "select":
        parts += filter(None, [describe_families(ranking)])
        parts.append("exact search" if ranking.exact else _INEXACT_REASONS[ranking.inexact_reason])
    integration = describe_integration(ranking)
    if integration and not any(integration in part for part in parts):
        parts.append(integration)
    return "; ".join(parts)


def describe_coverage(ranking: RankingResult, displayed_count: int) -> str:
    """Describe which rows are not displayed, and which models the weights omit."""
    listed_count = len(ranking.table)
    parts = []
    if displayed_count < listed_count:
        parts.append(f"These are the first {displayed_count:,} of {listed_count:,} rows.")
    if listed_count != ranking.n_models and not ranking.is_loss:
        total = "" if ranking.n_models is None else f" {format_large_count(ranking.n_models)}"
        listed_models = format_count(listed_count, "listed model")
        parts.append(f"The weights cover only the {listed_models}, not all{total}.")
    return " ".join(parts)


def _format_term_diff(best_terms: tuple[str, ...], terms: tuple[str, ...]) -> str:
    added = [f"+ {term}" for term in terms if term not in best_terms]
    dropped = [f"- {term}" for term in best_terms if term not in terms]
    return " ".join(["best", *added, *dropped])


def get_short_names(ranking: RankingResult, row_count: int, max_width: int) -> list[str]:
    """Return display names for the first `row_count` models.

    Sub-models are named by their terms if those fit in `max_width`, and otherwise by their
    difference from the best model, if that is shorter.
    """
    top = ranking.table.head(row_count)
    if "terms" not in top:
        return list(top["model"])
    model_terms = ranking.candidate_set.get_component_labels(ranking.scored.models[:row_count])
    names = [" + ".join(terms) or "(no terms)" for terms in model_terms]
    if max(map(measure_width, names)) <= max_width:
        return names
    best_terms, *others = model_terms
    diffs = [
        f"best ({format_count(len(best_terms), 'term')})",
        *(_format_term_diff(best_terms, other_terms) for other_terms in others),
    ]
    return diffs if sum(map(measure_width, diffs)) < sum(map(measure_width, names)) else names


def _select_columns(ranking: RankingResult, top: pd.DataFrame) -> list[str]:
    columns = ["model", "family", "k", "loglik", *map(str, ranking.scoring.criteria)]
    columns += ["r2", "delta", "delta_se", "weight", "flag"]
    empty_columns = {name for name in ("k", "loglik") if top[name].isna().all()}
    empty_columns |= {"weight"} if ranking.is_loss and not ranking.is_stacked else set()
    empty_columns |= set() if top["flag"].any() else {"flag"}
    return [name for name in columns if name in top and name not in empty_columns]


def build_ranking_section(ranking: RankingResult, rows: int | None = None) -> Section:
    """Build the table of the first `rows` models, with the requested columns."""
    top = ranking.table if rows is None else ranking.table.head(check_integer("rows", rows, 1))
    decimals = LIKELIHOOD_DECIMALS | ({} if ranking.is_loss else {"delta": 2, "delta_se": 2})
    integration = describe_integration(ranking)
    integration_remark = f"The table has {integration}." if integration else ""
    return Section(
        "table",
        f"{format_headline(ranking)}{'' if ranking.exact else ' (not proven)'}",
        top[_select_columns(ranking, top)],
        f"{describe_coverage(ranking, len(top))} {integration_remark}".strip(),
        decimals | {"weight": 3, "r2": 3},
    )


def build_top_models_section(ranking: RankingResult, row_count: int, max_width: int) -> Section:
    """Build a numbered table of the first `row_count` models.

    Names are shortened to about `max_width`, and followed by their flags.
    """
    section = build_ranking_section(ranking, row_count)
    flags = ranking.table["flag"].head(row_count)
    names = zip(get_short_names(ranking, row_count, max_width), flags, strict=True)
    frame = section.frame.drop(columns="flag", errors="ignore")
    frame["model"] = [f"{name} [{flag}]" if flag else name for name, flag in names]
    frame.insert(0, "#", range(1, len(frame) + 1))
    return replace(section, frame=frame, remark=describe_coverage(ranking, len(frame)))


def build_best_model_section(ranking: RankingResult) -> Section | None:
    section = build_estimates_section(ranking.get_scorer(0))
    if section is None or ranking.n_models == 1 or "se" not in section.frame:
        return section
    return replace(section, remark=f"{section.remark} {_SELECTION_CAVEAT}".lstrip())
