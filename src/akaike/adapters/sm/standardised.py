"""Maximum likelihood of a state-space model, computed on the standardised series.

The stopping rule of statsmodels and its approximately diffuse initialisation both depend on the
scale and the level of the series.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import compress
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import minimize
lazy from statsmodels.tsa.statespace.sarimax import SARIMAX

from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.warning_filters import ignore_warnings

_MAX_RESTARTS = 8
# A restart that gains less log-likelihood than this has converged.
_LOGLIK_TOLERANCE = 1e-4
_DIFFERENCE_STEP = 1e-5


class SeriesMaximum(NamedTuple):
    """The maximum likelihood fit, in the units of the original series."""

    log_densities: Floats
    estimate: Floats
    se: Floats


def _build_standardised_model(model: Any, scale: float, exog_scales: Floats) -> Any:
    # ARIMA stores its trend among the regressors, and simple differencing is already applied.
    ordinary, seasonal = list(model.order), list(model.seasonal_order)
    if model.simple_differencing:
        ordinary[1] = seasonal[1] = 0
    origin = model.endog[~np.isnan(model.endog)][0] if ordinary[1] or seasonal[1] else 0.0
    copied_options = (
        "measurement_error",
        "enforce_stationarity",
        "enforce_invertibility",
        "hamilton_representation",
        "concentrate_scale",
        "trend_offset",
    )
    return SARIMAX(
        (model.endog - origin) / scale,
        None if model.exog is None else model.exog / exog_scales,
        order=ordinary,
        seasonal_order=seasonal,
        trend=model.polynomial_trend.astype(int).tolist() if model.polynomial_trend.any() else None,
        use_exact_diffuse=model.use_exact_diffuse or model.enforce_stationarity,
        **{name: getattr(model, name) for name in copied_options},
    )


def _compute_parameter_scales(model: Any, scale: float, exog_scales: Floats) -> Floats:
    """Return the factor that converts each parameter back to the original units."""
    scales = np.r_[np.full(model.k_trend, scale), scale / exog_scales]
    other_names = model.param_names[len(scales) :]
    other_scales = [1.0 if name[:3] in ("ar.", "ma.") else scale**2 for name in other_names]
    return np.append(scales, other_scales)


class _SeriesLikelihood:
    """The likelihood in free, unconstrained parameters, with the intercept of a centred series."""

    def __init__(self, model: Any, original_params: Floats, is_fixed: Bools, periods: Ints) -> None:
        self._model = model
        self._original_params = original_params
        self._free_mask = ~is_fixed
        self._periods = periods
        names = np.array(model.param_names)
        self._lag_masks = [np.char.startswith(names, prefix) for prefix in ("ar.L", "ar.S")]
        differenced = model.order[1] or model.seasonal_order[1]
        self._level = (
            np.nanmean(model.endog) * (names == "intercept") * ~is_fixed * (not differenced)
        )

    def _compute_intercept_shift(self, params: Floats) -> Any:
        return self._level * np.prod([1 - params[mask].sum() for mask in self._lag_masks])

    def to_params(self, point: Floats) -> Any:
        full = np.zeros(len(self._original_params))
        full[self._free_mask] = point
        params = np.where(
            self._free_mask, self._model.transform_params(full), self._original_params
        )
        return params + self._compute_intercept_shift(params)

    def _compute_log_densities(self, point: Floats) -> Any:
        try:
            values = self._model.loglikeobs(self.to_params(point))
        except np.linalg.LinAlgError:  # A root on the unit circle.
            return np.full(len(self._periods), np.nan)
        # The filter returns exactly 0 for a period in which it fails.
        return np.where(values == 0, np.nan, values)[self._periods]

    def _compute_loss(self, point: Floats) -> float:
        return float(np.fmin(-self._compute_log_densities(point).sum(), np.inf))

    def _compute_scores(self, point: Floats) -> Floats:
        steps = _DIFFERENCE_STEP * np.eye(len(point))
        differences = [
            self._compute_log_densities(point + step) - self._compute_log_densities(point - step)
            for step in steps
        ]
        return np.asarray(np.array(differences) / (2 * _DIFFERENCE_STEP))

    def _run_bfgs(self, point: Floats) -> Floats:
        """Run BFGS from `point`, along axes scaled to about one standard error."""
        scores = np.nan_to_num(self._compute_scores(point))
        curvatures, axes = np.linalg.eigh(scores @ scores.T)
        basis = axes / np.sqrt(np.maximum(curvatures, 1.0))

        def evaluate_loss(shift: Floats) -> tuple[float, Floats]:
            candidate = point + basis @ shift
            loss = self._compute_loss(candidate)
            return loss, -self._compute_scores(candidate).sum(axis=1) @ basis

        result = minimize(
            evaluate_loss, np.zeros(len(point)), jac=True, options={"maxiter": 100, "gtol": 1e-4}
        )
        return np.asarray(point + basis @ result.x)

    def _to_unconstrained(self, params: Floats) -> Floats:
        params = np.where(self._free_mask, params, self._original_params)
        centred_params = params - self._compute_intercept_shift(params)
        return np.asarray(self._model.untransform_params(centred_params))[self._free_mask]

    def compute_loglik(self, params: Floats) -> float:
        return -self._compute_loss(self._to_unconstrained(params))

    def iter_starts(self) -> Iterator[Floats]:
        """Yield the statsmodels start for the centred series, and white noise as in R."""
        model, names = self._model, np.array(self._model.param_names)
        white_noise = self._level + np.isin(names, ["sigma2", "var.measurement_error"])
        centred = model.clone(model.endog - self._level.sum(), model.exog)
        with suppress(ValueError, IndexError):  # Too few periods to estimate a start.
            start = centred.start_params
            regressors = model.k_trend + np.arange(model.k_exog)
            white_noise[regressors] = start[regressors]
            yield start + self._compute_intercept_shift(start)
        yield white_noise

    def maximise_from(self, start: Floats) -> tuple[float, Floats]:
        """Return the local maximum from `start` and its parameters, or −∞ without convergence."""
        point = self._to_unconstrained(start)
        loss = self._compute_loss(point)
        for _ in range(_MAX_RESTARTS if np.isfinite(point).all() and loss < np.inf else 0):
            point = self._run_bfgs(point) if len(point) else point
            previous_loss, loss = loss, self._compute_loss(point)
            if abs(previous_loss - loss) < _LOGLIK_TOLERANCE:
                return -loss, self.to_params(point)
        return -np.inf, start


def maximise_series_likelihood(result: Any, scale: float, periods: Ints) -> SeriesMaximum | None:
    """Return the maximum likelihood fit, or None if no start converges.

    The estimate in `result` depends on the scale of the series, so it is used as a start only if
    its likelihood exceeds the maxima from the other starts.
    """
    model = result.model
    exog_scales = np.empty(0) if model.exog is None else np.abs(model.exog).max(axis=0)
    exog_scales = np.where(exog_scales > 0, exog_scales, 1.0)
    with ignore_warnings():
        standardised = _build_standardised_model(model, scale, exog_scales)
        scales = _compute_parameter_scales(standardised, scale, exog_scales)
        original_params = np.asarray(result.params) / scales
        is_fixed = np.isin(model.param_names, list(result.fixed_params))
        likelihood = _SeriesLikelihood(standardised, original_params, is_fixed, periods)
        maxima = map(likelihood.maximise_from, likelihood.iter_starts())
        loglik, params = max(maxima, key=itemgetter(0))
        if likelihood.compute_loglik(original_params) > loglik + _LOGLIK_TOLERANCE:
            loglik, params = likelihood.maximise_from(original_params)
        if not np.isfinite(loglik):
            return None
        named_params = zip(standardised.param_names, original_params, strict=True)
        with standardised.fix_params(dict(compress(named_params, is_fixed))):
            filtered = standardised.filter(params, includes_fixed=True)
            return SeriesMaximum(
                filtered.llf_obs[periods] - np.log(scale), params * scales, filtered.bse * scales
            )
