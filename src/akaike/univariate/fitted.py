"""A family fitted to a sample."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from akaike.core.covariance import compute_information_root, compute_sandwich_root
from akaike.core.fit import FittedModel
from akaike.core.held_out import PointwiseValues, Quantity
from akaike.core.pit_values import PitValues, ZeroCounts, compute_censored_cdf_bounds
from akaike.core.sample import Sample
from akaike.numerics.maximiser import MaximiserStatus
from akaike.runtime.arrays import ALL, Floats, RowIndexer
from akaike.runtime.errors import UnavailableError, format_list
from akaike.runtime.parallel import Workers
from akaike.univariate.cells import CellData
from akaike.univariate.estimation import estimate_parameters
from akaike.univariate.family import Theta, UnivariateFamily
from akaike.univariate.leave_one_out import (
    compute_held_out_logliks,
    compute_leave_one_out_estimates,
)
from akaike.univariate.likelihood import (
    broadcast_coordinates,
    compute_cell_jet,
    compute_cell_logliks,
    compute_log_tails,
    compute_loglik_derivatives,
    split_cells,
)
from akaike.univariate.observations import Observations
from akaike.univariate.parameter_transforms import REAL
from akaike.univariate.profile import ProfileLikelihood
from akaike.univariate.standard_errors import compute_parameter_jacobian, compute_wald_limits

_NO_MAXIMUM_MESSAGE = (
    "its likelihood has no maximum that can be found, as when too few values differ"
)
_FLAT_LIKELIHOOD_MESSAGE = "its likelihood levels off, so the data do not settle all its parameters"
# The numerical precision of an estimate, per coordinate unit.
_ESTIMATE_PRECISION = 1e-9


class FittedDistribution(FittedModel):
    sample: Sample
    is_native = is_univariate = True
    #: The cells with non-zero weight. Set only if the fit is usable.
    data: CellData

    def __init__(
        self,
        family: UnivariateFamily,
        sample: Sample,
        observations: Observations,
        name: str | None = None,
        warm_start: Floats | None = None,
    ) -> None:
        self.family = family
        self.sample = sample
        self.observations = observations
        self.name = family.name if name is None else name
        self.k = len(family.parameters)
        self.measure = "probability" if family.discrete or observations.rounded else "density"
        self.mean_range = family.support
        self.theta = np.full(len(family.parameters), np.nan)
        self.loglik = np.nan
        self.flags = self._fit(warm_start)

    @property
    def family_name(self) -> str:
        return self.family.name

    @property
    def special_cases(self) -> tuple[str, ...]:
        return *super().special_cases, *self.family.special_cases

    @property
    def has_fast_loo(self) -> bool:
        return len(self.sample) <= 100_000

    @property
    def n_censored(self) -> float | None:
        observations = self.observations
        if not observations.is_censored:
            return None
        return float(self.sample.counts @ (observations.values != observations.upper))

    def describe_conventions(self, include_likelihood: bool) -> list[str]:
        observations, sentences = self.observations, []
        if observations.is_censored:
            sentences.append("A censored value contributed the probability of its interval.")
        if observations.entry is not None:
            sentences.append(
                "Each row's likelihood was conditional on its reaching its time of entry."
            )
        if width := observations.rounded:
            sentences.append(f"Values were treated as rounded to intervals of width {width:g}.")
        return sentences

    def _fit(self, warm_start: Floats | None) -> dict[str, str]:
        has_count = self.sample.counts > 0
        unsupported = self.observations.find_unsupported_rows(self.family) & has_count
        if unsupported.any():
            return {"unsupported": self._describe_unsupported_row(int(unsupported.argmax()))}
        self.data, self._cell_indices = self.observations.get_weighted_cells(self.sample.counts)
        if not self.data:
            return {"not_converged": "it has no rows to fit"}
        (theta,), (value,), (status,) = estimate_parameters(self.family, self.data, warm_start)
        if status == MaximiserStatus.FAILED:
            if self.k:
                return {"not_converged": _NO_MAXIMUM_MESSAGE}
            self.theta = theta
            unsupported = ~np.isfinite(self._log_densities) & has_count
            return {"unsupported": self._describe_unsupported_row(int(unsupported.argmax()))}
        self.theta = theta
        self.loglik = float(value)
        self._status = MaximiserStatus(status)
        lower, upper = self.family.get_bounds()
        at_boundary = (theta <= lower) | (theta >= upper)
        boundary_values = [
            f"{name} = {estimate:g}"
            for name, estimate in compress(self.get_params().items(), at_boundary)
        ]
        if boundary_values:
            assignments = format_list(boundary_values)
            return {"boundary": f"its best fit is at the edge of its range, {assignments}"}
        # A non-smooth likelihood is constant between the two middle values, which is not a limiting
        # case.
        is_limit = status == MaximiserStatus.FLAT and (
            self.family.is_smooth or self.observations.is_censored
        )
        return {"boundary": _FLAT_LIKELIHOOD_MESSAGE} if is_limit else {}

    def _describe_unsupported_row(self, row: int) -> str:
        value = self.observations.values[row]
        return f"it cannot produce the value {value:.10g} at {self.sample.get_row_name(row)}"

    def get_params(self) -> dict[str, float]:
        """Return the estimates by conventional parameter name; NaN if the fit is not usable."""
        family, theta = self.family, self.theta
        is_real = np.array(
            [parameter.transform is REAL for parameter in family.parameters], dtype=bool
        )
        # Round to 0 an estimate that is only rounding error, such as the mean of symmetric values.
        with np.errstate(all="ignore"):
            tolerance = _ESTIMATE_PRECISION * family.get_units(theta)
            is_negligible = is_real & (np.abs(theta) < tolerance)
        return family.to_params(np.where(is_negligible, 0.0, theta))

    @cached_property
    def distribution(self) -> Any:
        """The fitted distribution as a frozen SciPy distribution."""
        self._require_usable()
        return self.family.freeze(self.theta)

    def build_profile(self) -> ProfileLikelihood:
        self._require_usable()
        return ProfileLikelihood(self.family, self.data, self.theta, self.loglik, self._status)

    def _require_usable(self) -> None:
        if not self.is_usable:
            raise UnavailableError(next(iter(self.flags.values())))

    def _require_complete(self) -> None:
        if not self.observations.is_complete:
            raise UnavailableError("nothing says how new values would be censored or truncated")

    def _expand_to_rows(self, weighted_cell_values: Floats, fill: float) -> Floats:
        cell_indices = self.observations.cell_grouping[1]
        all_cell_values = np.full((cell_indices.max() + 1, *weighted_cell_values.shape[1:]), fill)
        all_cell_values[self._cell_indices] = weighted_cell_values
        return all_cell_values[cell_indices]

    @cached_property
    def _log_densities(self) -> Floats:
        parts, cell_indices = self.observations.cell_grouping
        with np.errstate(all="ignore"):
            values = [
                compute_cell_logliks(self.family, block, self.theta)[0]
                for _, block in split_cells(parts, 1)
            ]
        row_values = np.concatenate(values).take(cell_indices)
        if not self.sample.counts.all():
            row_values[self.observations.find_unsupported_rows(self.family)] = -np.inf
        return row_values

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        if not self.is_usable:
            return np.full(len(self.sample.counts[rows]), np.nan)
        return self._log_densities[rows].copy()

    def mean(self, rows: RowIndexer = ALL) -> Floats:
        mean = self._compute_means(self.theta) if self.is_usable else np.nan
        return np.full(len(self.sample.counts[rows]), mean)

    def _compute_means(self, theta: Theta) -> Floats:
        if not self.observations.is_complete:
            raise UnavailableError("a censored or truncated value has no error to measure")
        with np.errstate(all="ignore"):
            means = self.family.mean(theta)
        return np.where(np.isfinite(means), means, np.nan)

    def cdf(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.exp(compute_log_tails(self.family, x, self.theta)[0])

    def compute_pit_values(self, rng: np.random.Generator) -> PitValues:
        self._require_usable()
        observations = self.observations
        endpoints = self.observations.endpoints
        zeros = None
        if self.family.discrete:
            endpoints[[0, 2]] = np.ceil(endpoints[[0, 2]]) - 1
        cdf_lower, cdf_upper = compute_censored_cdf_bounds(self.cdf, endpoints)
        # An estimated endpoint of the support coincides with the most extreme value.
        if self.family.has_moving_support:
            bounded = np.isfinite(np.ravel(self.family.get_member_support(self.theta)))
            low, high = 0.5 / self.sample.n * bounded
            cdf_lower, cdf_upper = np.where(
                cdf_lower == cdf_upper, np.clip(cdf_upper, low, 1 - high), [cdf_lower, cdf_upper]
            )
        if self.family.discrete and observations.is_complete and self.family.support[0] == 0:
            zero_probabilities = np.repeat(self.cdf(np.zeros(1)), len(cdf_lower))
            zero_count = float(self.sample.counts @ (observations.values == 0))
            zeros = ZeroCounts(zero_count, zero_probabilities)
        has_fixed_variance = self.family.discrete or self.k < 2
        applicable_checks = frozenset(["distribution", *["dispersion"] * has_fixed_variance])
        return PitValues(
            cdf_lower, cdf_upper, applicable_checks, zeros, columns=[self.sample.response]
        )

    def refit(self, counts: Floats) -> FittedDistribution:
        return self._refit_with(self.sample.with_frequencies(counts), self.observations)

    def _refit_with(self, sample: Sample, observations: Observations) -> FittedDistribution:
        warm_start = self.theta if np.isfinite(self.theta).all() else None
        return FittedDistribution(self.family, sample, observations, self.name, warm_start)

    def draw_response(self, rng: np.random.Generator) -> Floats:
        self._require_usable()
        self._require_complete()
        y = self.family.call_scipy("rvs", self.theta, size=len(self.sample), random_state=rng)
        if width := self.observations.rounded:
            origin = self.observations.values[0]
            y = origin + width * np.round((y - origin) / width)
        return y

    def with_response(self, y: Floats) -> FittedDistribution:
        self._require_complete()
        return self._refit_with(replace(self.sample, y=y), replace(self.observations, values=y))

    def expand_counts(self) -> FittedDistribution:
        if (self.sample.counts == 1).all():
            return self
        rows = self.sample.get_expanded_indices()
        return self._refit_with(self.sample.take(rows), self.observations.take(rows))

    def compute_derivatives(self) -> tuple[Floats, Floats]:
        self._require_usable()
        if not self.k:
            return np.empty((len(self.sample), 0)), np.empty((0, 0))
        if self._status == MaximiserStatus.NON_SMOOTH or not self.family.is_smooth:
            raise UnavailableError("its log density has a kink, so it has no Hessian")
        if "boundary" in self.flags:
            raise UnavailableError("its fit is at the edge of its range, where TIC's theory fails")
        theta = self.theta[None]
        with np.errstate(all="ignore"):
            scores = [
                compute_cell_jet(self.family, part, broadcast_coordinates(theta)).score
                for part in self.data
            ]
            hessian = compute_loglik_derivatives(self.family, self.data, theta).hessian[0]
        return self._expand_to_rows(np.concatenate(scores, axis=-1)[:, 0].T, 0.0), -hessian

    def compute_covariance(self, robust: bool = False) -> pd.DataFrame:
        scores, information = self.compute_derivatives()
        root = compute_information_root(information)
        if robust:
            root = root @ compute_sandwich_root(scores @ root, self.sample)
        parameter_root = compute_parameter_jacobian(self.family, self.theta) @ root
        names = list(self.get_params())
        return pd.DataFrame(parameter_root @ parameter_root.T, names, names)

    def build_summary(
        self, level: float, robust: bool = False, inflation: float = 1.0
    ) -> pd.DataFrame:
        """Return the parameter table. A non-smooth or boundary fit has no standard errors."""
        self._require_usable()
        estimate = np.array(list(self.get_params().values()))
        se = np.full(len(self.theta), np.nan)
        with suppress(UnavailableError):
            se = np.sqrt(np.diag(self.compute_covariance(robust)) * (1.0 if robust else inflation))
        lower, upper = compute_wald_limits(self.family, estimate, ndtri(0.5 + level / 2) * se)
        columns = {"estimate": estimate, "se": se, "lower": lower, "upper": upper, "df": np.inf}
        return pd.DataFrame(columns, list(self.get_params()))

    def compute_leave_one_out(
        self, quantities: Collection[Quantity], workers: Workers
    ) -> PointwiseValues:
        if not self.is_usable:
            return self.compute_pointwise(quantities)
        parts = compute_leave_one_out_estimates(self.family, self.data, self.theta, workers)
        pairs = zip(self.data, parts, strict=True)
        cell_results: PointwiseValues = {}
        cell_results["log_density"] = np.concatenate(
            [compute_held_out_logliks(self.family, *pair) for pair in pairs]
        )
        if "mean" in quantities:
            means = self._compute_means(np.concatenate(parts).T)
            cell_results["mean"] = np.where(np.isnan(cell_results["log_density"]), np.nan, means)
        has_weight = self.sample.counts > 0
        return {
            quantity: np.where(
                has_weight, self._expand_to_rows(cell_results[quantity], np.nan), np.nan
            )
            for quantity in quantities
        }
