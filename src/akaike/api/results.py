"""Result classes for a single fitted model, from `fit` or from a row of a ranking."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from akaike.api.calls import wrap_public_method
from akaike.api.predict import PredictionContext, predict_model
from akaike.api.predictions import (
    build_quantile_table,
    build_survival_table,
    validate_target,
    vectorize_over_targets,
)
from akaike.core.fit import FittedModel
from akaike.core.flags import FLAGS
from akaike.criteria.criterion import Criterion
from akaike.criteria.horizon import check_horizon
from akaike.criteria.options import ScoringOptions
from akaike.criteria.scorer import Scorer
from akaike.models.factory import compute_r_squared
from akaike.prediction.extrapolation import Ranges, compute_fitted_ranges
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError, UnavailableError, add_notes, check_probability
from akaike.runtime.interrupts import run_interruptibly
from akaike.runtime.parallel import limit_blas_threads
lazy from akaike.api.saved import save_fit
lazy from akaike.display.plots import plot_fit
lazy from akaike.display.report import write_fit_report
lazy from akaike.display.terminal import format_fit
lazy from akaike.inference.diagnostics import run_checks
lazy from akaike.inference.effects import compute_fit_effects
lazy from akaike.inference.summary import summarise_fit
lazy from akaike.univariate.fitted import FittedDistribution

_SCORING_OPTIONS = ("cv", "loss", "horizon", "chat", "bootstrap", "seed")


class Fit:
    """A fitted model."""

    _checks: pd.DataFrame | None = None

    def __init__(self, scorer: Scorer, notes: Sequence[str] = (), name: str | None = None) -> None:
        self._scorer, self._fit = scorer, scorer.fit
        fit = self._fit
        self.model: str = name or fit.name
        #: Row count, parameter count and maximised log-likelihood.
        self.n, self.k, self.loglik = fit.sample.n, fit.k, fit.loglik
        self.flag: str = ", ".join(flag for flag in FLAGS if flag in fit.flags)
        flag_notes = [f"Flagged {flag}: {cause}." for flag, cause in fit.flags.items()]
        self.notes: list[str] = list(dict.fromkeys([*notes, *fit.notes, *flag_notes]))

    @cached_property
    def _coefficients(self) -> pd.DataFrame:
        return run_interruptibly(self.k**3, self._fit.get_coefficients)

    @property
    @wrap_public_method
    def coef(self) -> pd.Series[float]:
        """Coefficient estimates: NaN if aliased, and infinite if divergent under separation."""
        return self._coefficients["estimate"].rename("coef")

    @property
    @wrap_public_method
    def se(self) -> pd.Series[float]:
        return self._coefficients["se"].mul(np.sqrt(self._scorer.se_inflation))

    @wrap_public_method
    def summary(
        self,
        level: float = 0.95,
        exp: bool = False,
        robust: bool = False,
        *,
        groups: str | None = None,
        chat: float | None = None,
    ) -> pd.DataFrame:
        """Tabulate the coefficients or parameters with their confidence intervals.

        The standard errors account for overdispersion, clusters and estimated variances, so they
        can differ from `se`. The table's ``attrs["method"]`` names the correction, or is empty.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level.
        exp : bool, default False
            Whether to exponentiate the estimates to odds, rate or hazard ratios.
        robust : bool, default False
            Whether to compute the standard errors with the sandwich estimator.
        groups : str, optional
            With `robust`, the column that identifies the independent clusters.
        chat : float, optional
            The overdispersion factor that multiplies the variances, overriding the estimate.
            A value of 1 disables the scaling.

        Returns
        -------
        pandas.DataFrame
            One row per coefficient, with columns `estimate`, `se`, `lower`, `upper` and `df`.

        Examples
        --------
        >>> import akaike as ak
        >>> fit = ak.fit("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.2, 7.8, 10.1]})
        >>> float(fit.summary().loc["x", "df"])
        3.0
        """
        level = check_probability("level", level)
        return summarise_fit(self._scorer, level, exp, robust, groups, chat, self.notes)

    @property
    @wrap_public_method
    def covariance(self) -> pd.DataFrame:
        """Covariance matrix of the coefficients, or of a distribution's parameters."""
        return self._fit.compute_covariance() * self._scorer.se_inflation

    @property
    @wrap_public_method
    def r2(self) -> float:
        """Likelihood-ratio R² against the intercept-only model.

        Nagelkerke's rescaling applies if the likelihood is a probability.
        """
        return float(compute_r_squared(self.loglik, self._fit))

    def _get_variance_explained(self, name: str) -> float:
        if not (r2_values := self._fit.compute_variance_explained()):
            reason = self._fit.no_random_effects_reason
            remedy = ", so use r2" if reason == FittedModel.no_random_effects_reason else ""
            raise UnavailableError(reason + remedy)
        return float(r2_values[name])

    @property
    @wrap_public_method
    def r2_marginal(self) -> float:
        """Nakagawa's marginal R²: the fraction of variance explained by the fixed terms."""
        return self._get_variance_explained("r2_marginal")

    @property
    @wrap_public_method
    def r2_conditional(self) -> float:
        """Conditional R²: the fraction of variance explained by the fixed and random terms."""
        return self._get_variance_explained("r2_conditional")

    @property
    @wrap_public_method
    def estimator(self) -> Any:
        """The scikit-learn object of an `Estimator` candidate, fitted to all rows."""
        if (estimator := getattr(self._require_usable_fit(), "estimator", None)) is None:
            raise UnavailableError("it is not an ak.Estimator")
        return estimator

    def _require_usable_fit(self) -> FittedModel:
        if not self._fit.is_usable:
            raise UnavailableError("; ".join(self._fit.flags.values()))
        return self._fit

    def _to_row_series(self, values: Floats, name: str) -> pd.Series[float]:
        return pd.Series(values, self._fit.sample.get_rows().index, name=name, copy=True)

    @property
    @wrap_public_method
    def dispersion(self) -> float:
        """Maximum-likelihood dispersion on the family's scale, or 1 if the family has none."""
        if not (fit := self._require_usable_fit()).formulas:
            raise UnavailableError("it is not one of akaike's built-in regressions")
        if np.isnan(fit.dispersion):
            raise UnavailableError("it varies from row to row; see the dispersion() coefficients")
        return fit.dispersion

    @property
    @wrap_public_method
    def params(self) -> dict[str, float]:
        """The family's parameters that are constant across rows."""
        return self._require_usable_fit().get_params()

    @property
    @wrap_public_method
    def variances(self) -> pd.DataFrame:
        """The `sd` and correlations of each random effect, indexed by group and name."""
        return self._require_usable_fit().get_variance_components()

    @property
    @wrap_public_method
    def random_effects(self) -> pd.DataFrame:
        """The predicted `effect`, indexed by group, level and name."""
        return self._require_usable_fit().get_random_effects()

    @property
    @wrap_public_method
    def residuals(self) -> pd.Series[float]:
        """Residuals y - μ̂ on the scale of the modelled response."""
        residuals = self._require_usable_fit().explicit_fit.compute_residuals()
        return self._to_row_series(residuals, "residual")

    @property
    @wrap_public_method
    def leverage(self) -> pd.Series[float]:
        leverage = self._require_usable_fit().explicit_fit.compute_leverage()
        return self._to_row_series(leverage, "leverage")

    @wrap_public_method
    def check(
        self, groups: str | None = None, time: str | None = None, *, seed: int | None = None
    ) -> pd.DataFrame:
        """Run goodness-of-fit checks.

        The result has one row per check, with its `statistic`, `p`, whether the model `fails`, and
        a `sentence` with the remedy. `groups` and `time` name columns along which rows may be
        correlated.
        """
        self._checks = run_checks(self._scorer, groups, time, seed)
        return self._checks.copy()

    @wrap_public_method
    def plot(self) -> dict[str, Figure]:
        """Return Matplotlib figures of the effects and the diagnostics, keyed by name."""
        return plot_fit(self._scorer)

    @wrap_public_method
    def report(self, path: str | PathLike[str]) -> None:
        """Write a self-contained HTML report, including the last `check` result, if any."""
        write_fit_report(self.model, self._scorer, self.notes, path, self._checks)

    @property
    @wrap_public_method
    def missing_information(self) -> pd.Series[float]:
        """The fraction of missing information of each coefficient."""
        return self._coefficients.reindex(columns=["fmi"], fill_value=0.0)["fmi"]

    @property
    def completed(self) -> list[pd.DataFrame]:
        """The imputed datasets, restricted to the rows used. Empty without imputation."""
        imputed = self._fit.sample.imputed_datasets
        return [] if imputed is None else [table.frame for table in imputed.list_tables()]

    def _get_scorer(self, criterion_name: str, options: dict[str, Any]) -> tuple[Scorer, Criterion]:
        base_scoring = self._scorer.scoring
        defaults = {name: getattr(base_scoring, name) for name in _SCORING_OPTIONS}
        if unknown := options.keys() - defaults.keys():
            raise InputError(
                f"Unknown option {min(unknown)!r}. Choose from: {', '.join(defaults)}."
            )
        scoring = ScoringOptions.from_arguments(
            criterion_name, workers=base_scoring.workers, **(defaults | options)
        )
        selector = base_scoring.fold_selector
        # A held-out likelihood requires folds of complete groups, so its default folds can differ.
        if selector and self._fit.sample.is_grouped and scoring.requires_whole_groups:
            selector = selector.with_whole_groups()
        scoring = replace(scoring, fold_selector=selector)
        if (
            not options
            and scoring.is_quasi == base_scoring.is_quasi
            and selector is base_scoring.fold_selector
        ):
            check_horizon(base_scoring.horizon, self._fit.sample, scoring.criteria)
            return self._scorer, scoring.criterion
        scoring = scoring.bind_sample(self._fit.sample, lambda: self._fit)
        return type(self._scorer)(self._fit, scoring), scoring.criterion

    @wrap_public_method
    def score(self, criterion: str, **options: Any) -> float:
        """Return the value of `criterion`, or NaN with a note if it is undefined.

        `options` are `cv`, `loss`, `horizon`, `chat`, `bootstrap` and `seed`, as in `compare`.
        """
        scorer, resolved = self._get_scorer(criterion, options)
        value, cause = scorer.compute_value_with_reason(resolved)
        messages = [f"There is no {resolved.name}: {cause}."] if cause else []
        messages += [f"{remark}." for remark in scorer.remarks]
        if not cause:
            messages += scorer.excluded_rows.get_notes([resolved], self._fit.sample)
        add_notes(self.notes, *messages, *scorer.scoring.get_fold_notes([resolved]))
        return value

    @wrap_public_method
    def pointwise(self, criterion: str = "loo", **options: Any) -> pd.Series[float]:
        """Return each row's -2 log-density or loss, held out if `criterion` cross-validates."""
        scorer, resolved = self._get_scorer(criterion, options)
        self._require_usable_fit()
        add_notes(self.notes, *scorer.scoring.get_fold_notes([resolved]))
        return self._to_row_series(resolved.compute_row_scores(scorer), resolved.name)

    @wrap_public_method
    @vectorize_over_targets
    def predict(
        self,
        new: Any,
        level: float = 0.95,
        interval: str = "confidence",
        *,
        time: Any = None,
        quantile: Any = None,
    ) -> pd.DataFrame:
        """Predict the `mean` of each row of `new`, with `se`, `lower` and `upper`.

        The bounds are confidence limits for the mean, or with `interval="prediction"`, prediction
        limits for a new observation. `time` requests the probability of surviving past that time,
        and `quantile` requests that quantile; both return `estimate`, `lower` and `upper`.
        """
        fit, sample = self._fit, self._fit.sample
        groups, ranges = fit.selected_fit.random_groups, self._predictor_ranges
        context = PredictionContext(
            fit.predictors, sample.table, ranges, groups, sample.response, sample.levels, self.notes
        )
        return predict_model(
            fit, lambda: self._scorer.error_inflation, context, new, level, interval, time, quantile
        )

    @wrap_public_method
    def effects(
        self, column: Any, at: Any = None, level: float = 0.95, *, time: float | None = None
    ) -> pd.DataFrame:
        """Return the mean prediction over the training rows at each value of `column`.

        `column` names one or two predictors.
        """
        level = check_probability("level", level)
        target = validate_target(time, None)
        inflation = self._scorer.error_inflation
        return compute_fit_effects(self._fit, column, at, level, target, inflation, self.notes)

    @cached_property
    def _predictor_ranges(self) -> Ranges:
        fit = self._fit.selected_fit
        return compute_fitted_ranges(fit.formulas, fit.sample)

    @wrap_public_method
    def save(
        self,
        path: str | PathLike[str],
        *,
        exact_baseline: bool = False,
        group_effects: bool | None = None,
    ) -> None:
        """Atomically write a JSON file from which `load` predicts without the training data.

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
        save_fit(self, path, exact_baseline, group_effects)

    @limit_blas_threads()
    def __repr__(self) -> str:
        return format_fit(self.model, self._scorer, self.notes)


class DistributionFit(Fit):
    """A fitted univariate distribution."""

    _fit: FittedDistribution

    @property
    def params(self) -> dict[str, float]:
        return dict(self._fit.get_params())

    @property
    @wrap_public_method
    def distribution(self) -> Any:
        """The fit as a frozen SciPy distribution."""
        return self._fit.distribution

    @wrap_public_method
    def quantile(self, p: Any, level: float = 0.95) -> pd.DataFrame:
        """Return the quantile `estimate` by `p`, with profile-likelihood `lower` and `upper`."""
        return build_quantile_table([self._fit], np.ones(1), p, level, self.notes)

    @wrap_public_method
    def survival(self, t: Any, level: float = 0.95) -> pd.DataFrame:
        """Return the probability of a value above each `t`, with profile-likelihood intervals."""
        return build_survival_table([self._fit], np.ones(1), t, level)
