"""The estimates that a solver returns for a regression, and the statistics that need no rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from akaike.core.designs import ModelDesign, ModelLayout
from akaike.core.flags import FATAL_FLAGS
from akaike.core.nesting import FittedPoint
from akaike.core.non_estimable import NonEstimableSpace
from akaike.core.response import Response, ResponseSummary
from akaike.core.response_spec import ResponseSpec, is_classical
from akaike.core.result import FitResult
from akaike.core.sample import SampleSummary
from akaike.numerics.qr import QrBasis, compute_null_space
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import UnavailableError, format_count, format_list
from akaike.runtime.parallel import Workers

PERFECT_FIT = "it reproduces the response to rounding error, so such models rank by k alone"
SATURATED = (
    "it has a coefficient for every row, so it fits any data and has no variance to estimate"
)


def get_saturating_rank(sample: SampleSummary) -> int:
    """Return the rank at which a model fits any response exactly."""
    return sample.active_row_count if sample.copies_grouped else sample.n


def compute_inverse_gram_root(basis: QrBasis, column_count: int) -> Floats:
    """Return W such that W Wᵀ is the inverse Gram matrix of the retained columns."""
    matrix = np.zeros((column_count, len(basis.independent_columns)))
    matrix[basis.independent_columns] = np.linalg.inv(basis.r)
    return matrix


def describe_aliasing(response: ResponseSpec, names: Sequence[str]) -> str:
    suffix = ", in the rows that are not 0" * response.family.ignores_zeros("")
    return f"the other columns already determine {format_list(names, 4)}{suffix}"


def describe_separation(response: ResponseSpec, row_count: float, names: Iterable[str]) -> str:
    rows = format_count(row_count, "row")
    if response.family.ignores_zeros(""):
        description = f"takes a part to its limit in {rows}"
    elif len(response.family.levels) > 2:
        description = f"rules out a level in {rows} or more"
    else:
        description = f"predicts {rows} with certainty"
    return f"it {description}, so no finite estimate exists for {format_list(names, 4)}"


class Solution(ABC):
    """The estimates of a regression. A subclass solves in its constructor, and sets `flags`."""

    #: The coefficients of the scaled design columns, with 0 for aliased columns.
    coef: Floats
    retained_columns: Ints
    non_estimable: NonEstimableSpace
    #: The number of linearly independent parameters.
    rank: int
    #: The root of the covariance of an estimate that serves only for prediction.
    prediction_root: Floats | None = None

    def __init__(self, response: ResponseSummary, layout: ModelLayout) -> None:
        self.response, self.layout, self.sample = response, layout, response.sample
        self.formula = layout.formula
        self.flags: dict[str, str] = {}
        self.loglik = self.dispersion = np.nan
        #: The indices of the parameters that are reported as coefficients.
        self.reported_columns = layout.display_order

    def _record_aliasing(self, root: Floats, basis: QrBasis) -> None:
        """Record which columns are linearly independent, and flag the others."""
        layout = self.layout
        self.retained_columns = basis.independent_columns
        self._null_space = compute_null_space(root, basis)
        self.non_estimable = NonEstimableSpace(self._null_space, np.empty((0, 0)), layout.tolerance)
        self.coef = np.zeros(len(layout))
        self.rank = len(self.retained_columns)
        if self.rank < len(layout):
            names = [
                layout.names[j] for j in np.delete(np.arange(len(layout)), self.retained_columns)
            ]
            self.flags["aliased"] = describe_aliasing(self.response, names)
        if self.response.unsupported_reason:
            self.flags["unsupported"] = self.response.unsupported_reason

    @property
    def edf(self) -> float:
        """The effective degrees of freedom, which information criteria penalise."""
        return self.rank

    @property
    def is_usable(self) -> bool:
        return FATAL_FLAGS.isdisjoint(self.flags)

    @property
    def parameters(self) -> Floats:
        """The parameters in the order of `FitResult.coefs`."""
        return self.coef

    @abstractmethod
    def get_params(self) -> dict[str, float]:
        """Return the parameters of the family that are constant across rows."""

    @property
    def design_names(self) -> list[str]:
        return [self.layout.names[j] for j in self.reported_columns.tolist()]

    @property
    def coefficient_parts(self) -> list[str]:
        return [""] * len(self.reported_columns)

    @property
    @abstractmethod
    def model_based_root(self) -> Floats:
        """W such that W Wᵀ × `error_variance` is the inverse of the information."""

    @abstractmethod
    def get_score_root(self) -> Floats:
        """Return the derivative of `coef` with respect to the whitened scores."""

    @property
    @abstractmethod
    def chi_square(self) -> float:
        """Pearson's χ² statistic of a classical model."""

    @property
    def pearson_dispersion(self) -> float:
        """Pearson's χ² over the residual degrees of freedom."""
        df = self.sample.n - self.edf + self.response.family.has_dispersion
        return self.chi_square / df if df > 0 else np.nan

    @property
    def _uses_pearson(self) -> bool:
        """Whether the errors use Pearson's dispersion, as those of R's `summary` do."""
        return is_classical(self.formula, self.response) and not self.response.family.discrete

    @property
    def error_variance(self) -> float:
        return self.pearson_dispersion if self._uses_pearson else 1.0

    @property
    def residual_df(self) -> float:
        """The degrees of freedom of the estimated dispersion; infinite if the errors use none."""
        if not self._uses_pearson:
            return np.inf
        return self.sample.n - self.edf + self.response.family.has_dispersion

    def estimate_overdispersion(self, compute_pearson_statistic: Callable[[], float]) -> float:
        """Return c-hat. Only a model that is not classical calls `compute_pearson_statistic`."""
        if is_classical(self.formula, self.response):
            return self.pearson_dispersion / self.dispersion
        df = self.sample.n - np.isin(self.reported_columns, self.retained_columns).sum()
        return compute_pearson_statistic() / df if df > 0 else np.nan

    @cached_property
    def to_raw(self) -> Floats:
        """The matrix that maps `coef` to original coefficients, with aliased ones fixed at 0."""
        to_raw: Floats = self.layout.to_raw
        if not self._null_space.size:
            return to_raw
        dropped = np.setdiff1d(np.arange(len(self.coef)), self.retained_columns)
        raw_null_space = to_raw @ self._null_space
        return to_raw - raw_null_space @ np.linalg.solve(raw_null_space[dropped], to_raw[dropped])

    @property
    def coefficient_non_estimable(self) -> NonEstimableSpace:
        """The space `non_estimable`, extended by the directions in which coefficients diverge."""
        return self.non_estimable

    def compute_estimates(
        self, identified_only: bool = False, coef: Floats | None = None, root: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Compute the coefficients and their standard errors, optionally from `coef` and `root`.

        Among linearly dependent columns only the last is NaN, unless `identified_only` is true.
        """
        reported = self.reported_columns
        if not self.is_usable:
            return np.full(len(reported), np.nan), np.full(len(reported), np.nan)
        to_raw = (self.layout.to_raw if identified_only else self.to_raw)[reported]
        estimate = to_raw @ (self.coef if coef is None else coef)
        estimate = self.coefficient_non_estimable.mask_non_estimable(to_raw.T, estimate)
        estimate[~np.isin(reported, self.retained_columns)] = np.nan
        root = self.model_based_root if root is None else root
        row_scale = np.abs(to_raw).max(axis=1, initial=1e-300)
        se = row_scale * np.linalg.norm(to_raw / row_scale[:, None] @ root, axis=1)
        return estimate, np.where(np.isfinite(estimate), se * np.sqrt(self.error_variance), np.nan)

    def get_coefficients(
        self, coef: Floats | None = None, root: Floats | None = None
    ) -> pd.DataFrame:
        estimate, se = self.compute_estimates(coef=coef, root=root)
        return pd.DataFrame({"estimate": estimate, "se": se}, index=self.design_names)

    def compute_covariance(self, root: Floats | None = None) -> pd.DataFrame:
        """Compute the covariance of the coefficients, from `root` or else from the information."""
        root = self.model_based_root * np.sqrt(self.error_variance) if root is None else root
        raw_root = self.to_raw[self.reported_columns] @ root
        names = self.design_names
        raw_root[np.isnan(self.compute_estimates()[1])] = np.nan
        return pd.DataFrame(raw_root @ raw_root.T, names, names)

    def build_result(self, root: Floats, error_df: float, overdispersion_df: float) -> FitResult:
        """Return the estimates as a value, with the covariance root `root`."""
        coef = self.parameters
        return FitResult(
            coefs=coef[None],
            covariance_roots=np.pad(root, ((0, len(coef) - len(root)), (0, 0)))[None],
            loglik=np.array([self.loglik]),
            rank=np.array([self.rank], dtype=np.float64),
            edf=np.array([self.edf], dtype=np.float64),
            error_df=np.array([error_df], dtype=np.float64),
            error_variance=np.array([self.error_variance]),
            non_estimable=self.non_estimable,
            flags=dict(self.flags),
            overdispersion_df=overdispersion_df,
        )

    @property
    def for_prediction(self) -> Self:
        """The estimate to predict from: this one, or a finite one under separation."""
        return self

    @property
    def may_miss_maximum(self) -> bool:
        return False

    @abstractmethod
    def refit(self, response: Response, design: ModelDesign, workers: Workers) -> Self:
        """Solve the same model for another `response` or `design`."""

    def restart_from(self, point: FittedPoint) -> Self:
        return self

    def with_design(self, design: ModelDesign) -> Self:
        """Return a copy with the same estimates, for the rows of `design`."""
        return copy(self)

    def get_point(self) -> FittedPoint | None:
        return None

    def compute_derivatives(self) -> tuple[Floats, Floats]:
        """Return the per-row scores and the information, whitened to make that the identity."""
        raise UnavailableError("it has no per-row scores")
