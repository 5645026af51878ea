"""Cached importances and averaged coefficients for the plots and the report."""

from collections.abc import Callable

import pandas as pd

from akaike.inference.averaging import average_coefficients
from akaike.inference.importance import compute_importance
from akaike.runtime.errors import InputError, UnavailableError
from akaike.selection.ranking_result import RankingResult

CONFIDENCE_LEVEL = 0.95


def _get_cached_table(
    ranking: RankingResult, key: str, compute: Callable[[], pd.DataFrame]
) -> pd.DataFrame | None:
    if ranking.entry_point == "distributions" or (ranking.is_loss and not ranking.is_stacked):
        return None
    if key not in ranking.display_cache:
        try:
            ranking.display_cache[key] = compute()
        except InputError, UnavailableError:
            ranking.display_cache[key] = None
    return None if (table := ranking.display_cache[key]) is None or table.empty else table


def get_importances(ranking: RankingResult) -> pd.DataFrame | None:
    """Return the term importances of a search, or None.

    They are not defined for a list of candidates, in which the terms are unbalanced.
    """
    if ranking.entry_point != "select":
        return None
    return _get_cached_table(ranking, "importance", lambda: compute_importance(ranking))


def get_averaged_coefficients(ranking: RankingResult) -> pd.DataFrame | None:
    return _get_cached_table(
        ranking, "average", lambda: average_coefficients(ranking, True, CONFIDENCE_LEVEL)
    )
