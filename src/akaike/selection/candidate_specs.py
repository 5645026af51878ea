"""Recover the user's candidate specifications from a ranking, for refitting."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import cast

from akaike.formula.formula import Formula
from akaike.formula.terms import parse_formula
from akaike.models.model import Candidate
from akaike.runtime.errors import InputError
from akaike.selection.ranking_result import RankingResult
from akaike.selection.selection_fit import Selection


def _parse_with_predictors(ranking: RankingResult, text: str, predictors: Sequence[str]) -> Formula:
    """Parse `text`, restricting the expansion of `.` to `predictors`."""
    table, predictor_names = ranking.sample.table, set(predictors)
    reserved = [
        name for name in table.names if name not in predictor_names and table.names.count(name) < 2
    ]
    return parse_formula(text, table, reserved)


def get_formulas(ranking: RankingResult) -> list[Formula]:
    texts = dict.fromkeys(candidate.formula for candidate in ranking.candidate_specs if candidate)
    predictors = ranking.ensemble.predictors
    return [_parse_with_predictors(ranking, text, predictors) for text in texts if text]


def to_candidate(ranking: RankingResult) -> Selection:
    if (
        ranking.entry_point != "select"
        or not ranking.candidate_specs
        or ranking.ensemble.weighting is not None
    ):
        raise InputError(
            "A ranking is a candidate only if it is an unmodified result of select on in-memory "
            "data. For any other ranking, list its candidates individually."
        )
    selection = cast(Selection, ranking.candidate_specs[0])
    return replace(selection, formula=get_formulas(ranking)[0].text)


def get_candidate(ranking: RankingResult, row: int = 0) -> Candidate | None:
    """Return the model in `row` as a candidate for `compare`.

    Return None if there is no table on which to refit it.
    """
    if not ranking.candidate_specs:
        return None
    spec_index = 0 if ranking.entry_point == "select" else int(ranking.scored.models[row, 0])
    spec = ranking.candidate_specs[spec_index]
    fit = ranking.get_fit(row).selected_fit
    candidate = spec.to_refit_candidate(fit) if spec else None
    if candidate and candidate.formula:
        text = _parse_with_predictors(ranking, candidate.formula, fit.predictors).text
        vars(candidate := copy(candidate))["formula"] = text
    return candidate
