"""An ARIMA or SARIMAX model, whose likelihood is that of the differenced series."""

import re
from typing import Any

import numpy as np
import pandas as pd

from akaike.adapters.sm.design import translate_coefficient_names
from akaike.adapters.sm.source import StatsmodelsOutcome, get_response_text, read_outcome
from akaike.adapters.sm.standardised import maximise_series_likelihood
from akaike.core.fit import FittedModel
from akaike.runtime.arrays import ALL, Floats, RowIndexer
from akaike.runtime.errors import InputError, UnavailableError


def format_series_name(model: Any) -> str:
    """Return the class name and the orders, such as ARIMA(1,1,0)(0,1,1,12)."""
    orders = [model.order, model.seasonal_order][: 1 + any(model.seasonal_order[:3])]
    name = type(model).__name__ + "".join(str(tuple(order)).replace(" ", "") for order in orders)
    trend = model.trend if isinstance(model.trend, str) else "a polynomial" * bool(model.trend)
    return name + (f" with trend {trend}" if trend not in ("", "n") else "")


class SeriesFit(FittedModel):
    measure = "density"

    def __init__(self, result: Any, name: str) -> None:
        model = result.model
        if model.state_regression or result.llf_obs is None:
            raise InputError(
                f"{name} does not have the likelihood of each period. Fit it with "
                "mle_regression=True and low_memory=False."
            )
        _check_maximised(result, name)
        self.name = name
        self._names = translate_coefficient_names(model.param_names)
        # The first periods only initialise the filter, and a missing period has no likelihood.
        burn_in = max(result.loglikelihood_burn, result.nobs_diffuse)
        missing = np.isnan(model.endog[:, 0])
        if missing[: result.loglikelihood_burn].any():
            raise InputError(f"The series of {name} starts with missing values. Drop them.")
        periods = np.flatnonzero(~missing & (np.arange(len(missing)) >= burn_in))
        response = _build_differenced_outcome(model).take(periods)
        self.sample = response.sample
        self.scale = f"ARIMA model of {response.sample.response}"
        # The statsmodels count includes the exactly diffuse states, whose periods are excluded
        # here.
        self.k = len(result.params) - len(result.fixed_params) + int(model.concentrate_scale)
        has_variation = np.ptp(response.y) > 0
        maximum = None
        if has_variation:
            maximum = maximise_series_likelihood(result, float(np.std(response.y)), periods)
        self._maximum = maximum
        self._log_densities = maximum.log_densities if maximum else np.full(len(periods), np.nan)
        self.loglik = float(self._log_densities.sum())
        cause = "its likelihood has no maximum near statsmodels' estimate"
        self.flags = {} if np.isfinite(self.loglik) else {"not_converged": cause}

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        """Return the log density of each period, conditional on the earlier periods."""
        return self._log_densities[rows]

    def refit(self, counts: Floats) -> FittedModel:
        raise UnavailableError("a time series model cannot be refitted on shuffled rows")

    def get_coefficients(self) -> pd.DataFrame:
        maximum = self._maximum
        values = np.c_[maximum.estimate, maximum.se] if maximum else np.nan
        table = pd.DataFrame(values, index=self._names, columns=["estimate", "se"])
        return table.drop(index="sigma2", errors="ignore")


def _check_maximised(result: Any, name: str) -> None:
    """Raise `InputError` if `result` was estimated by another method or on another series."""
    if not (
        hasattr(result, "mle_retvals")
        or len(result.params) == len(result.fixed_params)
        or hasattr(getattr(result, "fit_details", None), "minimize_results")
    ):
        raise InputError(
            f"{name} is not known to be at this series' maximum likelihood. Call fit() with its "
            "default method."
        )


def _build_differenced_outcome(model: Any) -> StatsmodelsOutcome:
    """Return the differenced series of the likelihood, which distinguishes differencing orders."""
    ordinary, (_, seasonal, _, period) = model.order[1], model.seasonal_order
    # A difference that spans a gap starts from the last observed value.
    values = pd.Series(model.endog[:, 0]).ffill()
    if not model.simple_differencing:
        for lag in [1] * ordinary + [period] * seasonal:
            values = values.diff(lag)
    descriptions = [_format_repeat_count(ordinary)] * bool(ordinary)
    descriptions += [f"{_format_repeat_count(seasonal)} at lag {period}"] * bool(seasonal)
    name = get_response_text(model)
    if descriptions:
        # Simple differencing prefixes the name, as in D.y or DS12.y.
        name = re.sub(r"^(D\d*\.)?(D\d*S\d+\.)?", "", name) if model.simple_differencing else name
        name += f", differenced {' and '.join(descriptions)}"
    return read_outcome(model, values.fillna(0.0).to_numpy(), name)


def _format_repeat_count(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
