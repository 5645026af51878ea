"""A regression whose rows are in memory: its refits, per-row values and simulation."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from akaike.core.covariance import compute_sandwich_root
from akaike.core.designs import ModelDesign, PredictorDesigns
from akaike.core.held_out import PointwiseValues, Quantity
from akaike.core.linear_predictors import compute_fixed_etas
from akaike.core.nesting import FittedPoint
from akaike.core.pit_values import CheckResult, PitValues
from akaike.core.response import Response
from akaike.core.result import FitResult, ModelSpec
from akaike.core.sample import ROWS_REQUIRED_MESSAGE, Sample
from akaike.models.censoring import censor_values
from akaike.models.regression import checks
from akaike.models.regression.base import RegressionFit
from akaike.models.regression.solution import Solution
from akaike.models.regression.subjects import compute_cluster_root
from akaike.numerics.approximation import compress_weighted_values
from akaike.numerics.tracing import Value
from akaike.prediction.distribution import RowDistribution
from akaike.prediction.factory import build_predictor
from akaike.prediction.regression import RegressionPredictor
from akaike.runtime.arrays import ALL, Floats, Ints, RowIndexer
from akaike.runtime.copying import copy_without_caches
from akaike.runtime.errors import UnavailableError
from akaike.runtime.parallel import Workers


class InMemoryFit(RegressionFit):
    """A `solution` together with the response and the design that it was fitted to."""

    response: Response
    sample: Sample
    loo_groups_copies = True
    distribution_class = RowDistribution
    #: False if the rows are one partition of those that `solution` was fitted to.
    has_all_rows = True

    def __init__(
        self,
        name: str,
        response: Response,
        design: ModelDesign,
        workers: Workers,
        solution: Solution,
    ) -> None:
        super().__init__(name, design.layout.formula, response, workers)
        self.design = design
        self._set_solution(solution)

    def _set_solution(self, solution: Solution) -> None:
        self.solution, self.flags, self.k = solution, solution.flags, solution.edf
        self.loglik, self.dispersion = solution.loglik, solution.dispersion
        self.may_miss_maximum = solution.may_miss_maximum
        subjects = self.sample.subjects
        self.error_df = (
            solution.residual_df
            if subjects is None
            else subjects.count_present(self.sample.counts) - 1.0
        )

    def with_solution(self, solution: Solution) -> Self:
        """Return the same model and rows with the estimates `solution`."""
        fit = copy_without_caches(self)
        fit._set_solution(solution)
        return fit

    def get_design(self) -> ModelDesign:
        return self.design

    def with_design(self, design: ModelDesign) -> Self:
        """Return a copy with the same estimates and the predictor values of `design`."""
        fit = self.with_solution(self.solution.with_design(design))
        fit.design = design
        return fit

    @property
    def is_usable(self) -> bool:
        return self.solution.is_usable

    @property
    def design_names(self) -> Sequence[str]:
        return self.solution.design_names

    @property
    def coefficient_parts(self) -> list[str]:
        return self.solution.coefficient_parts

    @property
    def offset_values(self) -> Floats | None:
        return self.design.offset

    # Estimates and their errors.

    def get_params(self) -> dict[str, float]:
        return self.solution.get_params()

    def get_coefficients(self) -> pd.DataFrame:
        return self.solution.get_coefficients()

    def get_identified_estimates(self) -> tuple[list[str], Floats, Floats]:
        estimate, se = self.solution.compute_estimates(identified_only=True)
        if self.sample.subjects is not None:
            se = np.where(np.isnan(se), np.nan, self.get_interval_estimates()["se"])
        return list(self.design_names), estimate, se

    def compute_covariance(self, robust: bool = False) -> pd.DataFrame:
        self.require_usable()
        return self.solution.compute_covariance(
            self._compute_sandwich_root(self.sample) if robust else None
        )

    def _compute_sandwich_root(self, sample: Sample) -> Floats:
        scores = self.compute_derivatives()[0]
        return np.asarray(self.solution.get_score_root() @ compute_sandwich_root(scores, sample))

    @cached_property
    def error_root(self) -> Floats:
        """The covariance root of intervals, which is cluster-robust if the sample has subjects."""
        solution = self.solution
        if solution.prediction_root is not None:
            return solution.prediction_root
        if self.sample.subjects is None or not len(solution.coef):
            return solution.model_based_root
        root = compute_cluster_root(
            self.sample,
            solution,
            lambda counts: self.refit(counts).solution,
            self._compute_sandwich_root,
        )
        return np.asarray(root / np.sqrt(solution.error_variance))

    @property
    def interval_method(self) -> str:
        if (subjects := self.sample.subjects) is None:
            return ""
        return f"cluster-robust errors by {subjects.name}, with t on {self.error_df:g} df"

    def _get_corrected_estimates(self) -> pd.DataFrame:
        table = super()._get_corrected_estimates()
        if self.sample.subjects is not None and self.is_usable:
            to_raw = self.solution.to_raw[self.solution.reported_columns]
            raw_root = to_raw @ self.error_root * np.sqrt(self.solution.error_variance)
            table["se"] = np.where(table["se"].isna(), np.nan, np.linalg.norm(raw_root, axis=1))
        return table

    def estimate_overdispersion(self) -> float:
        if not self.can_estimate_overdispersion:
            return np.nan
        return self.solution.estimate_overdispersion(self.get_pearson_statistic)

    def get_pearson_statistic(self) -> float:
        """Return the sum of the squared residuals divided by their fitted variances."""
        family, precision = self.response.family, self.response.precision
        with np.errstate(all="ignore"):
            residuals = self.compute_residuals()
            squares = residuals**2 / family.get_fitted_variance(precision, *self.etas)
        return self.sample.compute_total(np.where(residuals == 0, 0.0, squares))

    # Prediction.

    @cached_property
    def for_prediction(self) -> Self:
        """The fit to predict from: this one, or under separation one with finite estimates."""
        solution = self.solution.for_prediction
        return self if solution is self.solution else self.with_solution(solution)

    def build_result(self) -> FitResult:
        """Return everything that prediction needs from this fit."""
        result = self.solution.build_result(self.error_root, self.error_df, self.overdispersion_df)
        if not self.response.needs_smearing:
            return result
        eta_scale = float(np.std(self.etas[0]) + 1e-2 * np.abs(self.etas[0]).mean())
        return replace(result, smearing=self.distribution.smearing, eta_scale=eta_scale)

    @cached_property
    def solution_predictor(self) -> RegressionPredictor:
        """The predictor from `solution` itself, even if its estimates diverge."""
        spec = ModelSpec.from_data(self.response, self.design, self.workers)
        return build_predictor(spec, self.build_result())

    def get_predictor(self) -> RegressionPredictor:
        self.for_prediction.require_usable()
        return self.for_prediction.solution_predictor

    # Values of the fitted rows.

    @cached_property
    def distribution(self) -> RowDistribution:
        if not self.response.needs_smearing:
            return self.distribution_class(self.response)
        self._require_all_rows()
        has_count = self.sample.counts > 0
        residuals = self.compute_residuals() * np.sqrt(self.response.precision)
        smearing = compress_weighted_values(residuals[has_count], self.sample.counts[has_count])
        return self.distribution_class(self.response, smearing)

    def compute_fixed_etas(self, design: ModelDesign) -> list[Value]:
        return compute_fixed_etas(
            design, self.solution.parameters[None], self.solution.non_estimable
        )

    @cached_property
    def etas(self) -> list[Value]:
        """The predictors in the fitted rows, which are the arguments of `distribution`."""
        return self.compute_fixed_etas(self.design)

    def compute_row_etas(self, rows: RowIndexer) -> list[Value]:
        """Compute the predictors of a subset `rows` of the fitted rows."""
        return [eta[rows] if np.ndim(eta) else eta for eta in self.etas]

    def compute_conditional_etas(self) -> list[Value]:
        """Compute the predictors in the fitted rows, conditional on any random effects."""
        return self.etas

    def draw_posterior_etas(self, rng: np.random.Generator) -> list[Value]:
        """Compute the predictors in the fitted rows, with random effects drawn given the data."""
        return self.etas

    def draw_etas(self, rng: np.random.Generator) -> list[Value]:
        return self.etas

    def draw_response(self, rng: np.random.Generator) -> Floats:
        response = self.response
        with np.errstate(all="ignore"):
            drawn = response.family.draw_response(rng, response.precision, *self.draw_etas(rng))
        values = np.asarray(drawn, dtype=np.float64)
        if response.endpoints is not None:
            return censor_values(values, self.sample, rng)
        return values if response.transform is None else response.transform.invert(values)

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        """Return the marginal log density of each row, conditional on any predicted effects."""
        etas = self.compute_row_etas(rows)[: len(self.response.family.predictors)]
        return self.response.log_density(etas, rows)

    def mean(self, rows: RowIndexer = ALL) -> Floats:
        compute_mean = self.distribution.marginalise_groups(self.distribution.compute_mean)
        return compute_mean(self.response.precision[rows], *self.compute_row_etas(rows))

    def log_hazard(self, time: float, rows: RowIndexer = ALL) -> Floats:
        return self.distribution.compute_log_hazard(
            time, self.response.precision[rows], *self.compute_row_etas(rows)
        )

    def compute_pointwise(
        self, quantities: Collection[Quantity], rows: RowIndexer = ALL
    ) -> PointwiseValues:
        if self.for_prediction is not self:
            return self.for_prediction.compute_pointwise(quantities, rows)
        values = super().compute_pointwise(quantities, rows)
        if self.is_usable and (unseen := self.response.family.unseen_levels):
            self._smooth_unseen_levels(values, unseen, rows)
        return values

    def _smooth_unseen_levels(
        self, values: PointwiseValues, unseen: list[int], rows: RowIndexer
    ) -> None:
        """Give each response level that is absent from training the weight of half a row."""
        probability = 0.5 / (self.sample.n + len(unseen) / 2)
        if "mean" in values:
            values["mean"] = values["mean"] * (1 - probability * len(unseen))
            values["mean"][:, unseen] += probability
        if "log_density" in values and not self.formula.random:
            seen_values = values["log_density"] + np.log1p(-probability * len(unseen))
            is_unseen = np.isin(self.response.values[rows], unseen)
            values["log_density"] = np.where(is_unseen, np.log(probability), seen_values)

    def compute_derivatives(self) -> tuple[Floats, Floats]:
        return self.solution.compute_derivatives()

    def compute_influence(self) -> Floats:
        if "perfect_fit" in self.flags:
            return np.full(len(self.sample), self.k / self.sample.n)
        return super().compute_influence()

    @cached_property
    def _residuals(self) -> Floats:
        with np.errstate(all="ignore"):
            mean = self.response.family.mean(
                self.response.precision, *self.compute_conditional_etas()
            )
        return np.asarray(self.response.values - mean)

    def compute_residuals(self) -> Floats:
        if self.sample.levels or self.sample.is_censored:
            raise UnavailableError(
                "a categorical or censored response has no residuals from a mean"
            )
        return self._residuals

    def compute_held_out_residuals(self) -> Floats:
        if self.response.family.is_least_squares:
            residuals = self.compute_residuals()
            leverage = self.compute_leverage()
            return residuals / np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
        assert self.sample.y is not None
        return self.sample.y - self.compute_leave_one_out(["mean"], self.workers)["mean"]

    def compute_pit_values(self, rng: np.random.Generator) -> PitValues:
        return checks.compute_pit_values(self, rng)

    def compute_cdf_bounds(self, etas: list[Value]) -> tuple[Floats, Floats]:
        """Compute P(Y < y) and P(Y ≤ y) in the fitted rows."""
        return checks.compute_cdf_bounds(self.response, etas)

    def get_model_specific_checks(self) -> dict[str, Callable[[], CheckResult]]:
        return {}

    # Refitting.

    def refit_with(self, response: Response, design: ModelDesign) -> Self:
        """Fit the same model to another `response` or `design`."""
        if isinstance(design, PredictorDesigns):
            design = design.with_family(response.family)
        self._require_all_rows()
        solution = self.solution.refit(response, design, self.workers)
        return type(self)(self.name, response, design, self.workers, solution)

    def _require_all_rows(self) -> None:
        """Raise `UnavailableError` if the rows are only one partition of those fitted."""
        if not self.has_all_rows:
            raise UnavailableError(ROWS_REQUIRED_MESSAGE)

    def refit(self, counts: Floats) -> Self:
        return self.refit_with(self.response.with_frequencies(counts), self.design)

    def refit_bootstrap(self, counts: Floats) -> Self:
        return self.refit_with(
            self.response.with_frequencies(counts, copies_grouped=True), self.design
        )

    def with_response(self, y: Floats) -> Self:
        return self.refit_with(self.response.with_values(y), self.design)

    def expand_counts(self) -> Self:
        if (self.sample.counts == 1).all():
            return self
        rows = self.sample.get_expanded_indices()
        return self.refit_with(self.response.take(rows), self.design.take(rows))

    def refit_unreliable_rows(self, rows: Ints, values: PointwiseValues, workers: Workers) -> None:
        """Refit without each of `rows`; use NaN for a row that alone identifies a column."""
        if not len(rows):
            return
        if not self.has_all_rows:
            raise UnavailableError(
                f"{self.sample.get_row_name(int(rows[0]))} has nearly all of the leverage or of "
                "the error, so leaving it out requires a refit, which is unsupported on a "
                "Dask frame"
            )
        support_counts = (self.design.matrix != 0) @ self.sample.counts
        is_sole_support = (self.design.matrix[support_counts == 1][:, rows] != 0).any(axis=0)
        for column in values.values():
            column[rows[is_sole_support]] = np.nan
        self.fill_loo_by_refit(rows[~is_sole_support], values, workers)

    def get_point(self) -> FittedPoint | None:
        return self.solution.get_point()

    def restart_from(self, point: FittedPoint) -> Self:
        solution = self.solution.restart_from(point)
        return self if solution is self.solution else self.with_solution(solution)
