"""Result classes of `select`, `compare` and `distributions`."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from akaike.api.calls import wrap_public_method
from akaike.api.predict import PredictionContext, predict_ensemble
from akaike.api.predictions import (
    build_quantile_table,
    build_survival_table,
    validate_target,
    vectorize_over_targets,
)
from akaike.api.results import DistributionFit, Fit
from akaike.criteria.folds import parse_scheme
from akaike.criteria.options import ScoringOptions
from akaike.data.frames import to_frame
from akaike.formula.groups import Groups
from akaike.prediction.extrapolation import Ranges, compute_fitted_ranges
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError, check_choice, check_integer, check_probability
from akaike.runtime.parallel import limit_blas_threads
from akaike.selection.ranking_result import RankingResult
lazy from akaike.api.saved import save_ranking
lazy from akaike.display import sections, terminal
lazy from akaike.display.coefficient_table import build_coefficient_table
lazy from akaike.display.formats import (
    build_export_section,
    build_ranking_document,
    format_csv,
    format_json,
    format_latex,
    format_markdown,
)
lazy from akaike.display.plots import plot_ranking
lazy from akaike.display.report import render_notebook_html, write_report
lazy from akaike.display.terminal import format_ranking
lazy from akaike.display.validation_plots import plot_validation
lazy from akaike.inference.averaging import INTERVAL_METHODS, average_coefficients
lazy from akaike.inference.effects import compute_ranking_effects
lazy from akaike.inference.importance import compute_importance
lazy from akaike.inference.reweighting import build_confidence_set, stack_models
lazy from akaike.inference.verdict import get_verdict
lazy from akaike.selection.candidate_specs import get_formulas
lazy from akaike.selection.validation_result import ValidationResult
lazy from akaike.validation.bootstrap import run_bootstrap_validation
lazy from akaike.validation.external import run_external_validation
lazy from akaike.validation.internal import run_nested_cross_validation
lazy from akaike.validation.simulation import simulate_selection


class Validation:
    """Out-of-sample performance of a selection procedure."""

    def __init__(self, validation_result: ValidationResult) -> None:
        self._validation = validation_result
        #: One row per metric: `apparent`, `honest`, the `se` of `honest`, and `honest_averaged`.
        self.table: pd.DataFrame = validation_result.table
        #: Fraction of resamples that selected each term or candidate.
        self.frequency: pd.Series[float] = validation_result.frequency
        self.notes: list[str] = validation_result.notes

    def plot(self) -> dict[str, Figure]:
        """Return Matplotlib figures by name: `calibration`, and `roc` for a binary response."""
        return plot_validation(self._validation)

    def __repr__(self) -> str:
        tables = sections.build_validation_sections(self._validation)
        return terminal.format_sections(tables, self.notes)


class Ranking:
    """Models sorted from best to worst. Methods import their dependencies lazily."""

    def __init__(self, ranking_result: RankingResult) -> None:
        self._result = ranking_result
        #: One row per model, unrounded.
        self.table: pd.DataFrame = to_frame(ranking_result.table)
        #: Number of rows used.
        self.n: int = ranking_result.n
        #: Size of the model space, or None if its constraints make counting intractable.
        self.n_models: int | None = ranking_result.n_models
        #: Whether the ranking is proven optimal.
        self.exact: bool = ranking_result.exact
        #: Bound on how far below the first row another model can score: 0 if exact, inf if unknown.
        self.gap: float = ranking_result.gap
        self.criterion: str = ranking_result.criterion.name
        #: Caveats for the user, as sentences.
        self.notes: list[str] = ranking_result.notes

    def __len__(self) -> int:
        return len(self._result.table)

    def _get_row_index(self, key: int | str) -> int:
        if isinstance(key, str):
            # A formula shared by several families resolves to the best-ranked of those models.
            names = self._result.table["model"].tolist()
            if key not in names and key not in (names := self._result.model_names):
                raise InputError(f"No model in the table is called {key!r}.")
            return int(names.index(key))
        if not isinstance(key, int | np.integer):
            raise InputError(
                f"A ranking gives one fit, by position or name, not by {key!r}. Slice its table."
            )
        return range(len(self))[key]

    @limit_blas_threads()
    def __getitem__(self, key: int | str) -> Fit:
        """Return the fit of the row with index or model name `key`."""
        row = self._get_row_index(key)
        fit_class = DistributionFit if self._result.entry_point == "distributions" else Fit
        return fit_class(self._result.get_scorer(row), name=self._result.table["model"].iloc[row])

    def __iter__(self) -> Iterator[Fit]:
        return (self[row] for row in range(len(self)))

    @cached_property
    def best(self) -> Fit:
        return self[0]

    @property
    @limit_blas_threads()
    def verdict(self) -> tuple[str, str]:
        """Two sentences: whether the top models are distinguishable, and whether AIC is valid."""
        return get_verdict(self._result)

    def check(self, groups: str | None = None, time: str | None = None) -> pd.DataFrame:
        """Run the checks of the best model, and store them for the report."""
        self._result.display_cache["checks"] = checks = self.best.check(groups, time)
        return checks.copy()

    def confidence_set(self, level: float = 0.95) -> Ranking:
        """Return the smallest set of top rows whose cumulative weight reaches `level`.

        The averages of the returned ranking cover only those rows.
        """
        return Ranking(build_confidence_set(self._result, check_probability("level", level)))

    @wrap_public_method
    def stack(self) -> Ranking:
        """Return the same table with the mixture weights that optimise the held-out score."""
        return Ranking(stack_models(self._result))

    @wrap_public_method
    def importance(self) -> pd.DataFrame:
        """Return the importance of each term.

        The columns are its `weight`, the number of `models` that include it, and `noise`, the
        expected weight of an uninformative term.
        """
        return compute_importance(self._result)

    @wrap_public_method
    def average(
        self, method: str = "full", level: float = 0.95, interval: str = "valid"
    ) -> pd.DataFrame:
        """Average the coefficients over the entire model space.

        The columns are `estimate`, `se`, `lower` and `upper`. `interval="valid"` maintains its
        coverage for weak effects too; `interval="unconditional"` is MuMIn's interval.
        """
        full = check_choice("method", method, ("full", "conditional")) == "full"
        if self._result.entry_point == "distributions":
            raise InputError(
                "average is not available for distributions, because families have different "
                "parameters. Average a quantile instead."
            )
        return average_coefficients(
            self._result,
            full,
            check_probability("level", level),
            check_choice("interval", interval, INTERVAL_METHODS),
        )

    @cached_property
    def _predictor_ranges(self) -> Ranges:
        return compute_fitted_ranges(get_formulas(self._result), self._result.sample)

    @cached_property
    def _random_groups(self) -> list[Groups]:
        fits = self._result.ensemble.get_representative_fits()
        return [groups for fit in fits for groups in fit.selected_fit.random_groups]

    def _get_prediction_context(self) -> PredictionContext:
        sample, columns = self._result.sample, self._result.ensemble.predictors
        ranges, groups = self._predictor_ranges, self._random_groups
        return PredictionContext(
            columns, sample.table, ranges, groups, sample.response, sample.levels, self.notes
        )

    @wrap_public_method
    @vectorize_over_targets
    def predict(
        self,
        new: Any,
        level: float = 0.95,
        interval: str = "valid",
        *,
        time: Any = None,
        quantile: Any = None,
    ) -> pd.DataFrame:
        """Predict the model-averaged `mean`, `se`, `lower` and `upper` of each row of `new`.

        With `interval="prediction"`, the bounds are quantiles of the mixture distribution of a new
        observation. `time` requests the probability of surviving past that time, and `quantile`
        requests that quantile; both return `estimate`, `lower` and `upper`.
        """
        ranking_result = self._result
        context = self._get_prediction_context()
        scope = ranking_result.candidate_set.scope
        within = np.inf if scope is None else scope.within
        options = level, interval, time, quantile, within, ranking_result.n_models or np.inf
        return predict_ensemble(ranking_result.ensemble, context, new, *options)

    @wrap_public_method
    def effects(
        self,
        column: Any,
        at: Any = None,
        level: float = 0.95,
        interval: str = "valid",
        *,
        time: float | None = None,
    ) -> pd.DataFrame:
        """Return `Fit.effects` averaged over the models, as in `predict`."""
        level = check_probability("level", level)
        interval = check_choice("interval", interval, INTERVAL_METHODS)
        target = validate_target(time, None)
        return compute_ranking_effects(self._result, column, at, level, target, interval)

    @wrap_public_method
    def quantile(self, p: Any, level: float = 0.95) -> pd.DataFrame:
        """Return model-averaged distribution quantiles: `estimate`, `lower` and `upper` by `p`."""
        fits, weights = self._get_weighted_distributions("quantile")
        return build_quantile_table(fits, weights, p, level, self.notes)

    @wrap_public_method
    def survival(self, t: Any, level: float = 0.95) -> pd.DataFrame:
        """Return the model-averaged probability of a value above `t`.

        The columns are `estimate`, `lower` and `upper`.
        """
        return build_survival_table(*self._get_weighted_distributions("survival"), t, level)

    def _get_weighted_distributions(self, method: str) -> tuple[list[Any], Floats]:
        """Return the distribution fits with positive weight, and their weights."""
        if self._result.entry_point != "distributions":
            raise InputError(
                f"{method} is for a ranking of distributions. For a regression, use predict."
            )
        self._result.ensemble.require_weights()
        weights = self._result.table["weight"].to_numpy()
        rows = np.flatnonzero(weights > 0)
        return [self._result.get_fit(int(row)) for row in rows], weights[rows]

    @wrap_public_method
    def validate(
        self,
        cv: Any = None,
        bootstrap: int | None = None,
        seed: int | None = None,
        data: Any = None,
    ) -> Validation:
        """Repeat the entire selection in each training fold, or in `bootstrap` resamples.

        If `data` is given, score the best model on those rows instead.
        """
        scoring = self._result.scoring
        seed = scoring.seed if seed is None else check_integer("seed", seed)
        if data is not None:
            if cv is not None or bootstrap is not None:
                raise InputError("data cannot be combined with cv or bootstrap. Pass data alone.")
            validation = run_external_validation(self._result, data)
        elif bootstrap is None:
            scheme = None if cv is None else parse_scheme(cv)
            validation = run_nested_cross_validation(self._result, scheme, seed)
        elif cv is None:
            resample_count = check_integer("bootstrap", bootstrap, 2)
            validation = run_bootstrap_validation(self._result, resample_count, seed)
        else:
            raise InputError("Give validate either cv or bootstrap, not both.")
        self._result.validation = validation
        return Validation(validation)

    @wrap_public_method
    def simulate(
        self,
        truth: int | str = 0,
        reps: int = 1000,
        criteria: Sequence[str] | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Return how often each criterion selects each model on data simulated from `truth`.

        `truth` identifies a row of the table.
        """
        scoring = self._result.scoring
        if not isinstance(truth, str) and check_integer("truth", truth) >= len(self):
            raise InputError(f"truth must be a row of the table, from 0 to {len(self) - 1}.")
        requested = [self.criterion, "aic", "bic"] if criteria is None else criteria
        also = ScoringOptions.from_arguments(also=requested, loss=scoring.loss).also
        if not (unique_criteria := list(dict.fromkeys(also))):
            raise InputError("criteria must name at least one criterion.")
        seed = scoring.seed if seed is None else check_integer("seed", seed)
        truth_row = self._get_row_index(truth)
        reps = check_integer("reps", reps, 1)
        return simulate_selection(self._result, truth_row, reps, unique_criteria, seed)

    @wrap_public_method
    def save(
        self,
        path: str | PathLike[str],
        *,
        exact_baseline: bool = False,
        group_effects: bool | None = None,
    ) -> None:
        """Write a JSON file from which `load` reproduces `predict` without the training data.

        Parameters
        ----------
        path : str or path-like
            The output file.
        exact_baseline : bool, default False
            Whether to store the Cox baseline hazard at every event time, which allows training rows
            to be reconstructed. By default it is interpolated over blocks of at least 10 events.
        group_effects : bool, optional
            Required for a mixed model. True stores each group's label and effect; False stores only
            the population-level model.
        """
        save_ranking(self, path, exact_baseline, group_effects)

    def plot(self) -> dict[str, Figure]:
        """Return Matplotlib figures of the ranking, keyed by name."""
        return plot_ranking(self._result)

    @wrap_public_method
    def report(self, path: str | PathLike[str]) -> None:
        """Atomically write a self-contained HTML report to `path`."""
        write_report(self._result, path)

    def to_markdown(self, rows: int | None = None, coefficients: bool = False) -> str:
        """Format the ranking as Markdown.

        With `coefficients`, the table has a column for each term, and evidence ratios.
        """
        return format_markdown([build_export_section(self._result, rows, coefficients)], self.notes)

    def to_latex(self, rows: int | None = None, coefficients: bool = False) -> str:
        return format_latex([build_export_section(self._result, rows, coefficients)])

    def to_csv(self, coefficients: bool = False) -> str:
        frame = build_coefficient_table(self._result).frame if coefficients else self._result.table
        return format_csv(frame)

    def to_json(self, coefficients: bool = False) -> str:
        document = build_ranking_document(self._result)
        extras = [build_coefficient_table(self._result)] if coefficients else []
        return format_json(document, extras)

    @limit_blas_threads()
    def __repr__(self) -> str:
        return format_ranking(self._result)

    @limit_blas_threads()
    def _repr_html_(self) -> str:
        return render_notebook_html(self._result)


class SearchInterrupted(KeyboardInterrupt):
    """A search interrupted by Ctrl-C. `ranking` contains the best models found so far."""

    def __init__(self, ranking: Ranking) -> None:
        super().__init__()
        self.ranking = ranking
