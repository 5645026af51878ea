"""Run model checks on request, and by default for a best model if they are cheap."""

import pandas as pd

from akaike.core.fit import FittedModel
from akaike.criteria.folds import Folds
from akaike.criteria.scorer import Scorer
from akaike.models.checks.residuals import QuantileResiduals
from akaike.runtime.errors import InputError, UnavailableError, format_list
from akaike.selection.ranking_result import RankingResult
lazy from akaike.models.checks.table import build_check_table

# Each limit corresponds to about 0.1 seconds.
_MAX_AUTO_CHECK_ROWS, _MAX_AUTO_CHECK_COST = 50_000, 3e8


def build_residuals(scorer: Scorer, seed: int | None = None) -> QuantileResiduals:
    return QuantileResiduals(scorer.fit.selected_fit, scorer.scoring.seed if seed is None else seed)


def run_checks(
    scorer: Scorer, groups: str | None = None, time: str | None = None, seed: int | None = None
) -> pd.DataFrame:
    fit_residuals, selector = build_residuals(scorer, seed), scorer.scoring.fold_selector
    return build_check_table(fit_residuals, groups, time, selector.time_axes if selector else ())


def run_default_checks(scorer: Scorer) -> pd.DataFrame | None:
    """Run the checks with the folds' `groups` or `time`; return None if unavailable."""
    folds = cv if isinstance(cv := scorer.scoring.cv, Folds) else Folds()
    try:
        return run_checks(scorer, folds.groups, folds.time)
    except UnavailableError, InputError:
        return None


def _is_check_fast(fit: FittedModel) -> bool:
    return fit.sample.n <= _MAX_AUTO_CHECK_ROWS and fit.sample.n * fit.k**2 <= _MAX_AUTO_CHECK_COST


def get_best_model_checks(ranking: RankingResult, force: bool = False) -> pd.DataFrame | None:
    """Return the most recently requested checks, or else the default ones."""
    if "checks" not in ranking.display_cache and (force or _is_check_fast(ranking.get_fit(0))):
        ranking.display_cache["checks"] = run_default_checks(ranking.get_scorer(0))
    return ranking.display_cache.get("checks")


def describe_failed_checks(table: pd.DataFrame | None, subject: str) -> list[str]:
    """Return a sentence naming the failed checks, then one for each; [] if none failed."""
    if table is None or (table := table[table["fails"]]).empty:
        return []
    names = format_list(table.index.str.replace("_", " "), len(table))
    return [f"{subject} fails the check{'s' * (len(table) > 1)} of {names}.", *table["sentence"]]


def describe_best_model_failures(ranking: RankingResult) -> list[str]:
    table = get_best_model_checks(ranking)
    # QAIC already accounts for overdispersion.
    if table is not None and ranking.scoring.inflation > 1:
        table = table.drop(index="dispersion", errors="ignore")
    return describe_failed_checks(table, "The best model")
