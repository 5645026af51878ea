"""The distribution of a response as a function of a row's linear predictors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from akaike.core.held_out import MAX_LOG_HAZARD
from akaike.core.response_spec import ResponseSpec
from akaike.numerics.roots import find_least_root
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats

#: A function of each row's precision and predictors.
type RowFunction = Callable[..., Floats]
# The trapezoid rule for a standard normal. Unlike Gauss-Hermite, it is accurate for a steep link.
_NODES = np.linspace(-9, 9, 91)
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()


@dataclass(frozen=True, eq=False)
class RowDistribution:
    """The mean, tails and quantiles of the untransformed response."""

    response: ResponseSpec
    #: As in `FitResult`.
    smearing: tuple[Floats, Floats] | None = None

    def marginalise_groups(self, function: RowFunction) -> RowFunction:
        """Return `function` averaged over any unknown random effects."""
        return function

    def get_mean_function(self) -> RowFunction:
        return self.marginalise_groups(self.compute_mean)

    def compute_mean(self, precision: Value, *etas: Value) -> Floats:
        """Compute the mean of the untransformed response."""
        response, transform = self.response, self.response.transform
        with np.errstate(all="ignore"):
            mu = np.asarray(response.family.mean(precision, *etas))
        if transform is None:
            return mu
        if transform.is_affine or not response.needs_smearing:
            variance = 0.0 if transform.is_affine else np.exp(etas[1]) / precision
            return transform.compute_normal_mean(mu, variance)
        assert self.smearing is not None
        scale = np.broadcast_to(precision, mu.shape) ** -0.5
        return transform.compute_smeared_mean(mu, scale, *self.smearing)

    def compute_cdf(self, y: Value, precision: Value, *etas: Value) -> Floats:
        """Compute P(Y ≤ y) for any untransformed `y`."""
        family = self.response.family
        return self.response.compute_cdf(y, precision, lambda z: family.cdf(z, precision, *etas))

    def get_survival_function(self, time: float) -> RowFunction:
        """Return the function that computes the survival probability at `time`.

        It uses the upper tail where possible, because 1 - cdf is too imprecise to differentiate.
        """
        if not self.response.has_tails_at(time):
            return self.marginalise_groups(lambda *row: 1 - self.compute_cdf(time, *row))
        log_tails, y = self.response.family.array_log_tails, np.asarray(time)
        survival = self.marginalise_groups(lambda *row: np.exp(log_tails(y, *row)[1]))
        return np.errstate(all="ignore")(survival)

    def compute_quantile(self, p: Value, precision: Value, *etas: Value) -> Floats:
        """Compute the quantile `p` of the untransformed response."""
        family, transform = self.response.family, self.response.transform
        with np.errstate(all="ignore"):
            if transform is None:
                return np.asarray(family.quantile(p, precision, *etas))
            is_increasing = transform.slope[0] > 0
            modelled_p = p if is_increasing else 1 - p
            return transform.invert(family.quantile(modelled_p, precision, *etas))

    def get_quantile_function(self, p: Value) -> RowFunction:
        return lambda *row: self.compute_quantile(p, *row)

    def compute_log_hazard(self, time: float, *row: Value) -> Floats:
        """Compute the log cumulative hazard from the smaller tail, to keep extreme rows ordered."""

        def compute_log_tails(*arguments: Value) -> Floats:
            return np.array(self.response.family.log_tails(np.float64(time), *arguments))

        with np.errstate(all="ignore"):
            compute_tails = self.marginalise_groups(
                lambda *arguments: np.exp(compute_log_tails(*arguments))
            )
            marginal = np.log(compute_tails(*row))
            log_cdf, log_survival = np.where(
                marginal > -np.inf, marginal, self.marginalise_groups(compute_log_tails)(*row)
            )
            hazard = np.where(log_cdf < log_survival, -np.log1p(-np.exp(log_cdf)), -log_survival)
        return np.asarray(np.log(np.clip(hazard, np.exp(-MAX_LOG_HAZARD), np.exp(MAX_LOG_HAZARD))))


class MixedRowDistribution(RowDistribution):
    """A distribution with an extra last predictor: the standard deviation of unknown effects."""

    def marginalise_groups(self, function: RowFunction) -> RowFunction:
        def integrate_effects(precision: Value, eta: Floats, *other_etas: Value) -> Floats:
            *others, sd = other_etas
            if not sd.any():
                return function(precision, eta, *others)
            values = (function(precision, eta + x * sd, *others) for x in _NODES)
            return np.asarray(sum(map(np.multiply, _WEIGHTS, values, strict=False)))

        return integrate_effects

    def get_mean_function(self) -> RowFunction:
        """Return the mean function. In a linear model, unknown effects only add to the variance."""
        if self.response.needs_smearing:
            return self._get_smeared_mean
        if not self.response.family.is_least_squares:
            return super().get_mean_function()

        def get_mean(precision: Value, eta: Value, log_variance: Value, sd: Value) -> Floats:
            total = np.log(np.exp(log_variance) + precision * sd**2)
            return self.compute_mean(precision, eta, total)

        return get_mean

    def _get_smeared_mean(self, precision: Value, eta: Floats, *other_etas: Value) -> Floats:
        """Evaluate all the nodes in one call, so that they share one interpolant of the mean."""
        precision, eta, *others, sd = np.broadcast_arrays(precision, eta, *other_etas)
        # Evaluate known groups separately, so that their means do not depend on other rows' `sd`.
        mean, unknown = self.compute_mean(precision, eta, *others), sd != 0
        if unknown.any():
            shifted = eta[unknown] + _NODES[:, None] * sd[unknown]
            arrays = np.broadcast_arrays(precision[unknown], shifted, *(x[unknown] for x in others))
            node_means = self.compute_mean(*map(np.ravel, arrays)).reshape(len(_NODES), -1)
            mean[unknown] = _WEIGHTS @ node_means
        return mean

    def get_quantile_function(self, p: Value) -> RowFunction:
        def get_excess(y: Floats, p: Floats, *row: Floats) -> Floats:
            return self.marginalise_groups(lambda *values: self.compute_cdf(y, *values))(*row) - p

        def get_quantile(*row: Value) -> Floats:
            start, integer = self.compute_quantile(p, *row[:-1]), self.response.family.discrete
            integer &= self.response.transform is None
            return find_least_root(
                get_excess, (p, *row), start, self.response.mean_range, integer=integer
            )

        return get_quantile
