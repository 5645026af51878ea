"""The interface of every fitted model: regression, distribution or external model.

Each criterion is implemented once against this class. A subclass overrides the generic methods
where it has a closed form. A method that a model cannot support raises `UnavailableError`.
"""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace
from typing import NoReturn, Self

import numpy as np
import pandas as pd
lazy from scipy.special import stdtrit

from akaike.core.covariance import compute_information_root
from akaike.core.flags import FATAL_FLAGS, detect_overdispersion
from akaike.core.held_out import PointwiseValues, Quantity, Split, split_by_label
from akaike.core.nesting import FittedPoint
from akaike.core.pit_values import PitValues
from akaike.core.predictor import PredictionTarget, Predictor, cap_inflated_df
from akaike.core.response import Response
from akaike.core.sample import SampleSummary
from akaike.families.catalogue import FAMILIES
from akaike.families.family import Family, Measure
from akaike.families.links import Link
from akaike.formula.coefficient_names import TermColumns, group_by_term
from akaike.formula.formula import Formula
from akaike.formula.groups import Groups
from akaike.formula.reference_grid import ReferenceGrid
from akaike.runtime.arrays import ALL, Floats, Ints, RowIndexer
from akaike.runtime.errors import UnavailableError
from akaike.runtime.parallel import Workers

NOT_LEAST_SQUARES = "it is only for a linear model of the untransformed response"
_NOT_NATIVE_REGRESSION = "it is not one of akaike's own regressions"
INTEGRATION_DESCRIPTIONS = {
    "exact": "exactly",
    "quadrature": "by adaptive quadrature",
    "laplace": "by Laplace's method",
}


class FittedModel:
    """A model fitted to `sample`. Problems with the data set `flags` and do not raise."""

    #: The formula or the family's name.
    name: str
    sample: SampleSummary
    #: The number of parameters that criteria penalise: the effective degrees of freedom.
    k: float
    #: Includes all constants and refers to the untransformed response. NaN if a fatal flag is set.
    loglik: float
    #: Whether the estimates maximise `loglik`. Every bound on another score depends on that.
    is_maximum_likelihood = True
    #: Each flag that applies, with a clause that names its cause.
    flags: dict[str, str]
    #: The quantities that every refit supplies, so that several criteria can share refits.
    supported_quantities: tuple[Quantity, ...] = ()
    #: Whether `compute_leave_one_out` holds out all copies of a resampled row together.
    loo_groups_copies = False
    #: False for models that can only be scored on held-out rows.
    has_likelihood = True
    #: Caveats for the user, as sentences.
    notes: tuple[str, ...] = ()
    #: Whether the likelihood is a probability or a density. None if unknown or if there is none.
    measure: Measure | None = None
    #: Whether the mean determines the variance, so that the data can be overdispersed.
    fixed_variance = False
    #: Whether overdispersion automatically changes the standard errors and the default criterion.
    supports_quasi_likelihood = False
    #: The integration method of any random effects: a key of `INTEGRATION_DESCRIPTIONS`.
    integration = ""
    #: The reason that random effects are unavailable.
    no_random_effects_reason = "it has no random effects"
    #: The number of parameters that criteria add to `k` for information lost to missing values.
    missing_data_penalty = 0.0
    #: The range of the mean.
    mean_range: tuple[float, float] = (-np.inf, np.inf)
    #: A regression's maximum-likelihood dispersion: 1 if the family has none, NaN if it has terms.
    dispersion = np.nan
    #: Whether akaike maximised the likelihood, and if so whether the model is univariate.
    is_native = is_univariate = False
    #: The degrees of freedom of the standard errors: infinite unless they estimate a dispersion.
    error_df: float = np.inf
    #: Whether intervals require a refit, which is too expensive in sums over many models.
    has_corrected_errors = False
    #: Models with equal `scale` have comparable coefficients, which can be averaged.
    scale: str = ""
    #: Whether the fit can stop at a local maximum, so that `restart_from` may improve it.
    may_miss_maximum = False

    # Model structure.

    @property
    def is_usable(self) -> bool:
        return FATAL_FLAGS.isdisjoint(self.flags)

    @property
    def selected_fit(self) -> FittedModel:
        """The model that makes the predictions: this one, unless it selects among others."""
        return self

    @property
    def explicit_fit(self) -> FittedModel:
        """The equivalent fit whose design has a column for each coefficient."""
        return self

    @property
    def description(self) -> str:
        """The family and link, as a phrase."""
        return ""

    @property
    def formulas(self) -> list[Formula]:
        """The formula of a native regression, as a list; empty for other models."""
        return []

    def describe_conventions(self, include_likelihood: bool) -> list[str]:
        """Return methods-section sentences on the rows and optionally on the likelihood."""
        return []

    @property
    def n_censored(self) -> float | None:
        """The number of censored observations, or None if the response cannot be censored."""
        return self.sample.n_censored if self.sample.is_censored else None

    def get_trials(self) -> Floats | float:
        """Return each row's number of binomial trials, or 1."""
        return 1.0

    @property
    def family_name(self) -> str:
        """The family name, equal for models that differ only in `terms`; empty if unknown."""
        return ""

    @property
    def special_cases(self) -> tuple[str, ...]:
        """The names of the other families that are nested in this family."""
        return FAMILIES.get(self.family_name, Family).special_cases

    @property
    def design_names(self) -> Sequence[str] | None:
        """The names of the design columns, or None if the model has no design."""
        return None

    @property
    def coefficient_parts(self) -> list[str]:
        """The formula part of each coefficient: a part name, "" for the mean, or "threshold"."""
        return [""] * len(self.design_names or ())

    @property
    def offset_values(self) -> Floats | None:
        """The offset of each row, or None if the model has no offset."""
        return None

    @property
    def offset_link(self) -> Link | None:
        """The link of the predicted mean to which the offset is added, or None."""
        return None

    @property
    def predictors(self) -> Sequence[str]:
        """The columns that `predict` reads."""
        return ()

    @property
    def factor_columns(self) -> Collection[str]:
        """The `predictors` that are treated as categorical regardless of their type."""
        return ()

    @property
    def group_columns(self) -> Collection[str]:
        """The `predictors` that are used only as grouping factors of random effects."""
        return ()

    @property
    def random_groups(self) -> Collection[Groups]:
        """The fitted groups of each random term."""
        return ()

    @property
    def terms(self) -> dict[frozenset[object], TermColumns] | None:
        """The terms, by a syntax-independent key. The intercept's key is the empty set."""
        if self.design_names is None:
            return None
        pairs = zip(self.design_names, self.coefficient_parts, strict=True)
        return group_by_term([name for name, part in pairs if part != "threshold"], self.predictors)

    @property
    def random_covariance_labels(self) -> dict[object, str]:
        """The random-effect variances and correlations, by a syntax-independent key."""
        return {}

    def has_same_offset(self, other: FittedModel) -> bool:
        offset, other_offset = (
            0.0 if fit.offset_values is None else fit.offset_values for fit in (self, other)
        )
        return bool(np.allclose(offset, other_offset, rtol=1e-9, atol=1e-12))

    def is_nested_in(self, other: FittedModel) -> bool:
        """Return whether `other` is known to contain every distribution of this model."""
        families = (other.family_name, *other.special_cases)
        if not self.family_name or self.family_name not in families or self.scale != other.scale:
            return False
        if not self.random_covariance_labels.keys() <= other.random_covariance_labels.keys():
            return False
        other_terms = other.terms or {}
        return self.has_same_offset(other) and all(
            key in other_terms and term.columns <= other_terms[key].columns
            for key, term in (self.terms or {}).items()
        )

    def get_regression_data(self) -> tuple[Formula, Response]:
        """Return the formula and the response of a usable native regression."""
        raise UnavailableError(_NOT_NATIVE_REGRESSION)

    # Estimates and their errors.

    def get_coefficients(self) -> pd.DataFrame:
        """Return `estimate` and `se` by name: NaN if not identified, infinite if divergent."""
        raise UnavailableError("it has no coefficients")

    def get_identified_estimates(self) -> tuple[list[str], Floats, Floats]:
        """Return names, estimates and standard errors for averaging; NaN if not identified."""
        table = self.get_coefficients()
        return list(table.index), table["estimate"].to_numpy(), table["se"].to_numpy()

    def get_params(self) -> dict[str, float]:
        """Return the parameters of the family that are constant across rows."""
        raise UnavailableError(_NOT_NATIVE_REGRESSION)

    @property
    def auxiliary_params(self) -> dict[str, float]:
        """The entries of `get_params` that must accompany the table of coefficients."""
        return {}

    def get_variance_components(self) -> pd.DataFrame:
        raise UnavailableError(self.no_random_effects_reason)

    def get_random_effects(self) -> pd.DataFrame:
        raise UnavailableError(self.no_random_effects_reason)

    def compute_variance_explained(self) -> dict[str, float]:
        """Compute Nakagawa's marginal and conditional R² of a mixed model."""
        return {}

    def compute_covariance(self, robust: bool = False) -> pd.DataFrame:
        """Compute the covariance matrix of the coefficients.

        If `robust`, use the sandwich J⁻¹ K J⁻¹ over the independent units.
        """
        raise UnavailableError("it is not one of akaike's own models")

    @property
    def interval_method(self) -> str:
        """The interval method as a phrase, or "" for standard Wald or t intervals."""
        return ""

    @property
    def overdispersion_df(self) -> float:
        """The degrees of freedom of c-hat; infinite if intervals treat it as known."""
        return np.inf

    def get_interval_estimates(self, robust: bool = False, inflation: float = 1.0) -> pd.DataFrame:
        """Return the `estimate`, `se` and `df` that define each coefficient's interval.

        If `robust`, `se` comes from the sandwich. Otherwise `inflation` multiplies the variances.
        """
        table = self._get_corrected_estimates()
        if robust:
            return table.assign(se=np.sqrt(np.diag(self.compute_covariance(True))))
        df = cap_inflated_df(table["df"].to_numpy(), self.overdispersion_df, inflation)
        return table.assign(se=table["se"] * inflation**0.5, df=df)

    def _get_corrected_estimates(self) -> pd.DataFrame:
        """Return `estimate`, `se` and `df` according to `interval_method`."""
        return self.get_coefficients().assign(df=self.error_df)

    def build_summary(
        self, level: float, robust: bool = False, inflation: float = 1.0
    ) -> pd.DataFrame:
        """Return `get_interval_estimates` with `lower` and `upper` inserted after `se`."""
        table = self.get_interval_estimates(robust, inflation)
        half_width = stdtrit(table["df"], 0.5 + level / 2) * table["se"]
        table.insert(2, "lower", table["estimate"] - half_width)
        table.insert(3, "upper", table["estimate"] + half_width)
        return table

    def get_uncorrected(self) -> Self:
        """Return the fit with maximum-likelihood Wald errors, if it `has_corrected_errors`."""
        return self

    def estimate_overdispersion(self) -> float:
        """Return c-hat, Pearson's dispersion over the fitted one; NaN if not estimable."""
        return np.nan

    @property
    def is_overdispersed(self) -> bool:
        """Whether c-hat is both large and significant."""
        return detect_overdispersion(self.estimate_overdispersion(), self.sample.n - self.k)

    def get_error_inflation(self, chat: float | None) -> float:
        """Return the variance multiplier for intervals, given a ranking's `chat` or None."""
        if chat is None and self.supports_quasi_likelihood and self.is_overdispersed:
            return float(self.estimate_overdispersion())
        return float(max(chat or 1.0, 1.0))

    def with_inflation(self, inflation: float) -> Self:
        """Return the fit to use when the caller multiplies its variances by `inflation`."""
        return self

    def with_clusters(self, clusters: Ints) -> Self:
        """Return a copy of the fit with `clusters` as its independent units."""
        clustered = copy(self)
        clustered.sample = replace(self.sample.get_rows(), clusters=clusters, crossed=False)
        return clustered

    # Prediction.

    def get_predictor(self) -> Predictor:
        raise UnavailableError("it cannot predict new rows")

    def with_unseen_groups(self) -> FittedModel:
        """Return a fit that predicts each row as if all of its groups were unseen."""
        return self

    def compute_effect(
        self, grid: ReferenceGrid, target: PredictionTarget | None = None
    ) -> tuple[Floats, Floats]:
        """Compute the population mean over the fitted rows at each grid point, and its error."""
        return self.with_unseen_groups().get_predictor().compute_effect(grid, target)

    def get_effect_df(self, grid: ReferenceGrid) -> Floats | float:
        """Return the degrees of freedom of each value of `compute_effect`, or a common scalar."""
        return self.error_df

    # Values of the fitted rows.

    def _raise_unavailable(self, reason: str) -> NoReturn:
        """Raise `UnavailableError` for `reason`, or for the lack of rows if that comes first."""
        self.sample.get_rows()
        raise UnavailableError(reason)

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        """Return log f(y) of `rows`, including zero-count rows; NaN if not predictable."""
        self._raise_unavailable("it has no per-row values")

    def mean(self, rows: RowIndexer = ALL) -> Floats:
        """Return the predicted mean of the untransformed response, NaN where undefined."""
        self._raise_unavailable("it predicts no mean")

    def log_hazard(self, time: float, rows: RowIndexer = ALL) -> Floats:
        """Return the log cumulative hazard at `time`, which orders rows by risk.

        Values below `-MAX_LOG_HAZARD` mean that the baseline hazard is still 0. They preserve the
        differences between rows.
        """
        self._raise_unavailable("it predicts no chance of surviving")

    def compute_pointwise(
        self, quantities: Collection[Quantity], rows: RowIndexer = ALL
    ) -> PointwiseValues:
        if not self.is_usable:
            return {
                quantity: self.sample.get_rows().build_nan_array(quantity, rows)
                for quantity in quantities
            }
        return {
            quantity: getattr(self, quantity)(rows)
            if isinstance(quantity, str)
            else self.log_hazard(*quantity, rows)
            for quantity in quantities
        }

    def compute_in_sample_log_density(self) -> Floats:
        """Compute each row's leave-one-out log-density as if omitting it did not change the fit."""
        return self.log_density()

    def compute_derivatives(self) -> tuple[Floats, Floats]:
        """Return the per-row scores (rows by k) and the negative Hessian of the log-likelihood."""
        self._raise_unavailable("it has no per-row scores")

    def compute_influence(self) -> Floats:
        """Compute the contribution of each row to the TIC penalty tr(K J⁻¹)."""
        scores, information = self.compute_derivatives()
        whitened = scores @ compute_information_root(information)
        if not self.sample.is_grouped:
            return np.asarray(np.einsum("ij,ij->i", whitened, whitened))
        # A cluster's score is the sum of its row scores. Its square is split equally among them.
        sample = self.sample.get_rows()
        clusters, copies = sample.get_unit_codes(), sample.get_within_cluster_counts()
        cluster_scores = np.array([np.bincount(clusters, copies * column) for column in whitened.T])
        cluster_sizes = np.maximum(np.bincount(clusters, copies), 1)
        return np.asarray(np.sum(cluster_scores**2, axis=0) / cluster_sizes)[clusters]

    def compute_residuals(self) -> Floats:
        self._raise_unavailable(_NOT_NATIVE_REGRESSION)

    def compute_leverage(self) -> Floats:
        """Compute the leverage of one copy of each row."""
        self._raise_unavailable("only akaike's own linear models and classical GLMs have leverages")

    def compute_held_out_residuals(self) -> Floats:
        """Compute the leave-one-out residuals of a model that has leverages."""
        self._raise_unavailable(_NOT_NATIVE_REGRESSION)

    def get_rss(self) -> float:
        """Return the weighted residual sum of squares of a least-squares fit."""
        raise UnavailableError(NOT_LEAST_SQUARES)

    def compute_squared_residuals(self) -> Floats:
        """Compute the contribution of each row to `get_rss`."""
        self._raise_unavailable(NOT_LEAST_SQUARES)

    def compute_pit_values(self, rng: np.random.Generator) -> PitValues:
        """Compute the probability integral transform of each row, for the model checks."""
        self._raise_unavailable("only akaike's own models have quantile residuals")

    def draw_response(self, rng: np.random.Generator) -> Floats:
        """Draw a response from the fitted model: a value by row, or endpoints if censored."""
        self._raise_unavailable("it cannot generate data")

    # Refitting.

    def refit(self, counts: Floats) -> FittedModel:
        """Refit the model to the same rows with the frequencies `counts`."""
        self._raise_unavailable("it cannot be refitted")

    def refit_bootstrap(self, counts: Floats) -> FittedModel:
        """Refit to a bootstrap resample, in which the copies of a row form one unit."""
        fit = copy(self.refit(counts))
        fit.sample = replace(fit.sample.get_rows(), copies_grouped=True)
        return fit

    def with_response(self, y: Floats) -> FittedModel:
        """Refit the model to `y`, a response returned by `draw_response`."""
        self._raise_unavailable("it cannot be fitted to simulated data")

    def expand_counts(self) -> FittedModel:
        """Return the fit with one row per copy, so that copies draw independent responses."""
        return self

    def get_point(self) -> FittedPoint | None:
        """Return the fitted point, or None if no other model can start from this fit."""
        return None

    def restart_from(self, point: FittedPoint) -> Self:
        """Refit by maximising from `point`, which this model must contain."""
        return self

    @property
    def has_fast_loo(self) -> bool:
        """Whether leave-one-out is cheap enough to compute by default."""
        return len(self.sample) <= 60

    def compute_held_out(
        self, splits: Sequence[Split], quantities: Collection[Quantity], workers: Workers
    ) -> list[PointwiseValues]:
        """Compute `quantities` in the test rows of each split, fitted without those rows."""
        return self.compute_held_out_by_refit(splits, quantities, workers)

    def compute_held_out_by_refit(
        self, splits: Sequence[Split], quantities: Collection[Quantity], workers: Workers
    ) -> list[PointwiseValues]:
        """Compute the result of `compute_held_out` by refitting, never in closed form."""

        def score_split(split: Split) -> PointwiseValues:
            training_counts = split.get_training_counts(self.sample.get_rows().counts)
            return self.refit(training_counts).compute_pointwise(quantities, split.test)

        return workers.map(score_split, splits, "Refitting")

    def compute_leave_one_out(
        self, quantities: Collection[Quantity], workers: Workers
    ) -> PointwiseValues:
        """Compute `quantities` for each row with a nonzero count, by leave-one-out.

        Each refit omits one copy of the row, or its cluster.
        """
        sample = self.sample.get_rows()
        values = {quantity: sample.build_nan_array(quantity) for quantity in quantities}
        if not self.sample.is_grouped:
            self.fill_loo_by_refit(np.flatnonzero(sample.counts), values, workers)
            return values
        splits = self.build_cluster_splits()
        held_out_values = self.compute_held_out(splits, quantities, workers)
        for split, split_values in zip(splits, held_out_values, strict=True):
            for quantity, column in values.items():
                column[split.test] = split_values[quantity]
        return values

    def build_cluster_splits(self) -> list[Split]:
        """Build one split for each cluster with a nonzero count."""
        sample = self.sample.get_rows()
        rows = np.flatnonzero(sample.counts)
        return split_by_label(rows, sample.get_unit_codes()[rows], sample.counts)

    def fill_loo_by_refit(self, rows: Ints, values: PointwiseValues, workers: Workers) -> None:
        """Fill in the leave-one-out `values` of `rows` by refitting."""
        removed_counts = self.sample.get_rows().loo_counts[rows]
        splits = [Split(rows[i : i + 1], removed_counts[i : i + 1]) for i in range(len(rows))]
        split_values = self.compute_held_out_by_refit(splits, list(values), workers)
        for quantity, column in values.items():
            column[rows] = [row_values[quantity][0] for row_values in split_values]
