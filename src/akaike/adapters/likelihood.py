"""A model defined by a user-supplied log-density."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from akaike.adapters.numerical_likelihood import (
    DIFFERENCE_STEP,
    NumericalLikelihood,
    QuadraticApproximation,
)
from akaike.core.fit import FittedModel
from akaike.core.frame import ModelFrame
from akaike.core.sample import Sample
from akaike.models.model import Candidate, Formulas
from akaike.runtime.arrays import ALL, Floats, RowIndexer
from akaike.runtime.errors import InputError, UnavailableError, format_list
from akaike.runtime.parallel import Workers

# Directions are scaled to a curvature near 1, unless the likelihood is flat along them.
_MIN_CURVATURE = 1e-5


class Likelihood(Candidate):
    """A candidate for `compare` with a user-defined likelihood, maximised numerically.

    Parameters
    ----------
    log_density : callable
        ``log_density(theta, data)`` returns one log density per row of the pandas frame `data`.
        It must include all constants, and describe the same response on the same scale as the
        other candidates. This is not checked.
    start : list, dict or pandas.Series
        The initial parameter values, from which a local maximum is found. `theta` is passed in the
        same form (an array for a list), and k is its length. Give a bounded parameter on an
        unbounded scale, such as its log.

    Examples
    --------
    >>> import akaike as ak
    >>> import numpy as np
    >>> def exponential(theta, data):
    ...     return theta["log_rate"] - np.exp(theta["log_rate"]) * data["y"]
    >>> model = ak.Likelihood(exponential, start={"log_rate": 0.0})
    >>> ranking = ak.compare({"exponential": model}, {"y": [0.5, 1.0, 1.5, 2.0, 5.0]})
    >>> ranking.table["aic"].round(2).tolist()
    [18.93]
    """

    __module__ = "akaike"
    formula = None

    def __init__(self, log_density: Callable[[Any, pd.DataFrame], Any], start: Any) -> None:
        if not callable(log_density):
            raise InputError(f"log_density must be a function of (theta, data): {log_density!r}.")
        self.log_density = log_density
        self.start = start
        self._start = _parse_initial_values(start)
        self._keys = list(start.keys()) if isinstance(start, Mapping | pd.Series) else None

    def __repr__(self) -> str:
        return f"Likelihood({getattr(self.log_density, '__name__', '...')}, start={self.start!r})"

    @property
    def parameter_names(self) -> list[str]:
        default_names = (f"theta[{i}]" for i in range(len(self._start)))
        return [str(key) for key in self._keys or default_names]

    def evaluate(self, theta: Floats, data: pd.DataFrame) -> Floats:
        """Evaluate `log_density` at `theta`, converted to the form of `start`."""
        parameters: Any = theta.copy()
        if isinstance(self.start, pd.Series):
            parameters = pd.Series(parameters, index=self._keys)
        elif self._keys is not None:
            parameters = dict(zip(self._keys, parameters, strict=True))
        return np.array(self.log_density(parameters, data), dtype=np.float64)

    def fit(
        self, formulas: Formulas, frame: ModelFrame, seed: int, workers: Workers
    ) -> FittedModel:
        if frame.imputed_datasets is not None:
            raise InputError(
                "An ak.Likelihood cannot be compared on imputed tables. Remove it, or drop the "
                "rows with missing values."
            )
        sample, name = frame.build_sample(), "likelihood"
        data = frame.table.get_user_frame().iloc[frame.positions].copy()
        self._check_start(sample, data, name)
        return UserLikelihoodFit(self, data, sample, name, self._start)

    def _check_start(self, sample: Sample, data: pd.DataFrame, name: str) -> None:
        try:
            with np.errstate(all="ignore"):
                values = self.evaluate(self._start, data)
        except Exception as error:
            raise InputError(
                f"The log-density of {name!r} fails at `start`, with {type(error).__name__}: "
                f"{error}. It is called as log_density(theta, data), with a pandas frame."
            ) from error
        if values.shape != (len(data),):
            shape_description = (
                "one number" if values.ndim == 0 else f"an array of shape {values.shape}"
            )
            raise InputError(
                f"The log-density of {name!r} returns {shape_description}. It must return one "
                f"value for each of the {len(data):,} rows, not their sum."
            )
        if not np.isfinite(values).all():
            row = int(np.argmin(np.isfinite(values)))
            missing_columns = format_list(data.columns[data.iloc[row].isna().to_numpy()])
            advice = f"That row has no {missing_columns}: drop it, or c" if missing_columns else "C"
            raise InputError(
                f"The log-density of {name!r} is {values[row]} in {sample.get_row_name(row)} at "
                f"`start`. {advice}hoose a start at which every row's value is finite."
            )


def _parse_initial_values(start: Any) -> Floats:
    try:
        raw_values = list(start.values()) if isinstance(start, Mapping) else start
        values = np.array(raw_values, dtype=np.float64, ndmin=1)
    except TypeError, ValueError:
        values = np.empty(0)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise InputError(
            f"start must be a list, dict or Series with one finite number for each parameter, "
            f"not {start!r}."
        )
    return values


class UserLikelihoodFit(FittedModel):
    sample: Sample

    def __init__(
        self, model: Likelihood, data: pd.DataFrame, sample: Sample, name: str, start: Floats
    ) -> None:
        self._model, self._data = model, data
        self.sample, self.name, self.k = sample, name, len(start)
        self.scale = f"the parameters of {name}"
        self._likelihood = NumericalLikelihood(self._evaluate_rows, sample.counts)
        with np.errstate(all="ignore"):
            self.theta, converged = self._likelihood.maximise(start)
            self.flags = self._compute_flags(converged)
            self.loglik = self._likelihood.compute_loglik(self.theta) if converged else np.nan

    def _evaluate_rows(self, theta: Floats) -> Floats:
        try:
            return self._model.evaluate(theta, self._data)
        except ArithmeticError, ValueError:
            # The optimiser tries values outside the parameter domain, where `math.log` raises.
            return np.full(len(self.sample), np.nan)

    @cached_property
    def _approximation(self) -> QuadraticApproximation:
        with np.errstate(all="ignore"):
            return self._likelihood.approximate_at(self.theta)

    def _compute_flags(self, converged: bool) -> dict[str, str]:
        if not converged:
            return {
                "not_converged": "no maximum was found from its start; try another, and give "
                "a parameter that has a bound on a scale that has none, such as its log"
            }
        approximation = self._approximation
        is_flat = (
            approximation.is_finite and approximation.eigendecomposition[0][0] < _MIN_CURVATURE
        )
        is_regular = approximation.is_finite and approximation.is_smooth
        if not is_regular or (is_flat and self._is_at_boundary()):
            return {"boundary": "its maximum is at a kink, or at the edge of a parameter's range"}
        if is_flat:
            return {"aliased": "the data do not determine all its parameters, though k counts all"}
        return {}

    def _is_at_boundary(self) -> bool:
        shifts = [*self._approximation.basis.T, *-self._approximation.basis.T]
        return any(
            self._likelihood.compute_loglik(self.theta + shift) == -np.inf for shift in shifts
        )

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        with np.errstate(all="ignore"):
            values = self._evaluate_rows(self.theta)
            if "aliased" in self.flags:
                # A row that depends on a direction not identified by the training rows is not
                # predictable.
                curvatures, axes = self._approximation.eigendecomposition
                flat_directions = self._approximation.basis @ axes[:, curvatures < _MIN_CURVATURE]
                for flat_direction in flat_directions.T:
                    shifted_theta = self.theta + DIFFERENCE_STEP * flat_direction
                    is_affected = ~(np.abs(self._evaluate_rows(shifted_theta) - values) < 1e-4)
                    values[is_affected & (self.sample.counts == 0)] = np.nan
        return values[rows]

    def refit(self, counts: Floats) -> FittedModel:
        sample = self.sample.with_frequencies(counts)
        start = self._compute_warm_start(counts)
        return UserLikelihoodFit(self._model, self._data, sample, self.name, start)

    def _compute_warm_start(self, counts: Floats) -> Floats:
        """Take one Newton step for `counts`, using the cached derivatives."""
        if self.flags:
            return self.theta
        approximation = self._approximation
        likelihood = NumericalLikelihood(self._evaluate_rows, counts)
        with np.errstate(all="ignore"):
            step = np.linalg.solve(approximation.information, counts @ approximation.scores)
            updated_theta = self.theta + approximation.basis @ step
            if likelihood.compute_loglik(updated_theta) > likelihood.compute_loglik(self.theta):
                return updated_theta
            return self.theta

    def compute_derivatives(self) -> tuple[Floats, Floats]:
        """Return the derivatives in a well-scaled parameterisation, to which TIC is invariant."""
        if self.flags:
            raise UnavailableError(next(iter(self.flags.values())))
        return self._approximation.scores, self._approximation.information

    def get_coefficients(self) -> pd.DataFrame:
        se = np.full(len(self.theta), np.nan)
        if not self.flags:
            se = np.sqrt(np.diag(self._approximation.compute_covariance()))
        return pd.DataFrame({"estimate": self.theta, "se": se}, index=self._model.parameter_names)
