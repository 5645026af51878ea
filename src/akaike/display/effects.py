"""Selection and computation of the predictor effects to plot, with their captions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from akaike.core.fit import FittedModel
from akaike.core.predictor import PredictionTarget
from akaike.core.sample import Sample, SampleSummary
from akaike.criteria.scorer import Scorer
from akaike.data.columns import NumericColumn
from akaike.display import averages
from akaike.display.averages import CONFIDENCE_LEVEL
from akaike.display.numbers import format_rounded
from akaike.inference import effects
from akaike.runtime.errors import InputError, UnavailableError
from akaike.selection.ranking_result import RankingResult

MAX_EFFECTS = 6
_MAX_TOP_MODELS = 8


class PredictorEffect(NamedTuple):
    column: str
    #: Name of the predicted quantity.
    quantity: str
    table: pd.DataFrame
    #: The same means under each of the top models.
    top_model_means: pd.DataFrame
    sample: Sample
    #: Whether the predictor is numeric rather than categorical.
    is_numeric: bool

    @property
    def caption(self) -> str:
        """The figure caption. Empty for a categorical response, which has a curve per level."""
        if self.sample.levels or (means := self.table["mean"].dropna()).empty:
            return ""
        argmin, argmax = _format_value(means.idxmin()), _format_value(means.idxmax())
        return (
            f"The {self.quantity} is lowest, {format_rounded(means.min())}, where {self.column} is "
            f"{argmin}; and highest, {format_rounded(means.max())}, where it is {argmax}."
        )


def _format_value(value: object) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value.date())
    return f"{float(format_rounded(value)):.10g}" if isinstance(value, float) else str(value)


def _choose_target(
    sample: SampleSummary, horizon: float | None
) -> tuple[PredictionTarget | None, str]:
    """Return the prediction target and its label.

    The mean is unreliable for right-censored lifetimes, so a survival probability is used.
    """
    if (
        not isinstance(sample, Sample)
        or sample.endpoints is None
        or not (sample.strata is not None or np.isposinf(sample.endpoints[1]).any())
    ):
        quantity = "probability" if sample.levels or sample.is_binary else "mean"
        return None, f"{quantity} of {sample.response}"
    median = np.median(sample.endpoints[1][sample.endpoints[1] < np.inf])
    time = float(f"{median:.2g}") if horizon is None else horizon
    return PredictionTarget("time", time), f"chance of {sample.response} > {time:g}"


def get_effect_columns(fit: FittedModel) -> list[str]:
    """Return the predictors of `fit`, excluding grouping columns and offset-only columns."""
    excluded = set(fit.group_columns)
    for formula in fit.formulas:
        terms = [
            *formula.terms,
            *(term for random_term in formula.random for term in random_term.effects.terms),
        ]
        term_columns = {name for term in terms for node in term for name in node.iter_columns()}
        excluded |= set(formula.predictors) - term_columns
    return [name for name in fit.predictors if name not in excluded]


def _iter_effects(
    scorer: Scorer,
    names: Sequence[str],
    compute_tables: Callable[[str, PredictionTarget | None], tuple[pd.DataFrame, pd.DataFrame]],
) -> Iterator[PredictorEffect]:
    sample = scorer.fit.sample
    for name in names[:MAX_EFFECTS]:
        with suppress(UnavailableError, InputError):
            target, quantity = _choose_target(sample, scorer.scoring.horizon)
            table, top_model_means = compute_tables(name, target)
            if np.isfinite(table["mean"]).any():
                is_factor = name in scorer.fit.selected_fit.factor_columns
                column = None if is_factor else sample.table.get_column(name)
                is_numeric = isinstance(column, NumericColumn)
                yield PredictorEffect(
                    name, quantity, table, top_model_means, sample.get_rows(), is_numeric
                )


def compute_plotted_fit_effects(scorer: Scorer) -> list[PredictorEffect]:
    fit, inflation = scorer.fit.selected_fit, scorer.error_inflation

    def compute_tables(
        name: str, target: PredictionTarget | None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        table = effects.compute_fit_effects(
            fit, name, None, CONFIDENCE_LEVEL, target, inflation, []
        )
        return table, table[[]]

    return list(_iter_effects(scorer, get_effect_columns(fit), compute_tables))


def _sort_predictors_by_importance(ranking: RankingResult) -> list[str]:
    """Return the best model's predictors, sorted by importance if it is available."""
    names = get_effect_columns(ranking.get_fit(0).selected_fit)
    scope = ranking.candidate_set.scope
    if scope is None or (table := averages.get_importances(ranking)) is None:
        return names
    terms = dict(zip(scope.formula.labels, scope.formula.terms, strict=True))
    order = [
        name
        for term in table.index
        for factor in terms.get(term, ())
        for name in factor.iter_columns()
    ]
    return [name for name in dict.fromkeys([*order, *names]) if name in names]


def compute_plotted_ranking_effects(ranking: RankingResult) -> list[PredictorEffect]:
    """Compute model-averaged effects, or the best model's if averaging is unavailable."""

    def compute_tables(
        name: str, target: PredictionTarget | None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        table = effects.compute_ranking_effects(ranking, name, None, CONFIDENCE_LEVEL, target)
        means = effects.compute_top_model_effects(ranking, name, None, target, top_model_count)
        return table, means

    best = ranking.get_scorer(0)
    weights = ranking.table["weight"].head(_MAX_TOP_MODELS)
    # Omit models with negligible weight, whose curves would suggest competitive models.
    top_model_count = (
        len(weights) if ranking.is_stacked else max(sum(weights > weights.max() / 50), 1)
    )
    predictors = _sort_predictors_by_importance(ranking)
    averaged_effects = list(_iter_effects(best, predictors, compute_tables))
    return averaged_effects or compute_plotted_fit_effects(best)
