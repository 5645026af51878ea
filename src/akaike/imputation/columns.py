"""The form of each incomplete column's covariate model, chosen from its observed values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from akaike.imputation.covariates import compute_ridge
from akaike.imputation.variables import Variable
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.errors import InputError

_POWERS = (0.5, 0.25, 0.0)
# The minimum gain in log-likelihood that selects a power other than 1.
_MIN_POWER_GAIN = 2.0
# The 1% critical value of Jarque and Bera's test of normality.
_MAX_NORMAL_STATISTIC = 9.21
# The minimum is a point mass if it has this many observed values, and this fraction of them.
_MIN_MASS_COUNT, _MIN_MASS_FRACTION = 5, 0.05
# The maximum distance of a skewed or heavy-tailed draw from the observed range, as a multiple of
# that range.
_MAX_EXTRAPOLATION = 1.0
# A column of integers with at most this many distinct values is imputed by integers.
_MAX_INTEGER_VALUES = 20


@dataclass(frozen=True)
class BoxCoxScale:
    """The standardised Box-Cox transformation ((x - `origin`) ** `power` - `mean`) / `sd`."""

    origin: float = 0.0
    power: float = 1.0
    mean: float = 0.0
    sd: float = 1.0

    @classmethod
    def fit(cls, values: Floats, origin: float = 0.0, power: float = 1.0) -> Self:
        transformed = cls(origin, power).encode(values)
        spread = float(np.ptp(transformed)) or 1.0
        normalised = (transformed - transformed[0]) / spread
        mean = float(transformed[0] + spread * normalised.mean())
        return cls(origin, power, mean, spread * (float(normalised.std()) or 1.0))

    def encode(self, values: Floats) -> Floats:
        shifted = values - self.origin
        return ((shifted**self.power if self.power else np.log(shifted)) - self.mean) / self.sd

    def decode(self, encoded: Floats) -> Floats:
        """Invert `encode`. Return NaN where `encoded` is outside its range."""
        raw = self.mean + self.sd * encoded
        if self.power not in (0, 1):
            raw = np.where(raw > 0, raw, np.nan) ** (1 / self.power)
        return self.origin + (raw if self.power else np.exp(raw))


@dataclass(frozen=True, eq=False)
class ColumnModel:
    """The specification of one incomplete column's covariate model.

    A unit receives one draw. It is a row, or a group if the column is constant within groups.
    """

    variable: Variable
    #: The variable's values, with each group's observed value copied to its other rows.
    values: Floats
    #: The weight of each row in the covariate model. A group-level column uses one row per group.
    weights: Floats
    #: The rows to impute, and the unit of each.
    rows: Ints
    units: Ints
    #: The row that represents each unit.
    unit_rows: Ints
    #: For a group-level column, each row's group.
    group_codes: Ints | None
    scale: BoxCoxScale
    #: A repeated minimum, which has a point probability.
    point_mass: float | None = None
    #: For an integer column, the minimum value of the continuous part.
    min_integer: float | None = None
    has_normal_errors: bool = True
    #: The minimum and maximum values that may be drawn.
    bounds: tuple[float, float] = (-np.inf, np.inf)

    @property
    def observed_rows(self) -> Ints:
        return np.flatnonzero((self.weights > 0) & ~np.isnan(self.values))

    def encode(self, values: Floats) -> Floats:
        """Return the features of `values` along axis -2. The last feature is on `scale`."""
        if level_count := self.variable.level_count:
            return np.asarray(values[..., None, :] == np.arange(1, level_count)[:, None], float)
        if self.point_mass is None:
            return self.scale.encode(values)[..., None, :]
        is_mass = values == self.point_mass
        return np.stack([is_mass, np.where(is_mass, 0, self.scale.encode(values))], axis=-2)

    def decode(self, encoded: Floats) -> Floats:
        """Return the continuous part's value at `encoded`, or NaN outside its support."""
        values = self.scale.decode(encoded)
        values = np.where((values < self.bounds[0]) | (values > self.bounds[1]), np.nan, values)
        if self.min_integer is not None:
            return np.maximum(np.rint(values), self.min_integer)
        if self.point_mass is not None:
            return np.where(values > self.point_mass, values, np.nan)
        return values


def _is_constant_within(values: Floats, codes: Ints) -> bool:
    by_group = np.empty(codes.max() + 1)
    by_group[codes] = values
    return bool((by_group[codes] == values).all() and 2 * len(np.unique(codes)) <= len(codes))


def build_column_model(
    variable: Variable, counts: Floats, groupings: Sequence[Ints]
) -> ColumnModel:
    """Determine the units and support of `variable` from the rows with positive `counts`."""
    values, weights, is_observed = variable.values, counts, ~np.isnan(variable.values)
    if not len(training_rows := np.flatnonzero((counts > 0) & is_observed)):
        raise InputError(f"No training row has a value of {variable.name!r} to impute from.")
    constant_groupings = (
        codes
        for codes in sorted(groupings, key=np.max)
        if _is_constant_within(values[training_rows], codes[training_rows])
    )
    codes = next(constant_groupings, None)
    unit_rows = rows = variable.missing_rows
    units = np.arange(len(rows))
    if codes is not None:
        by_group = np.full(codes.max() + 1, np.nan)
        for source_rows in (is_observed, training_rows):
            by_group[codes[source_rows]] = values[source_rows]
        values = np.where(is_observed, values, by_group[codes])
        order = np.argsort(counts == 0, kind="stable")
        representatives = order[np.unique(codes[order], return_index=True)[1]]
        weights = counts * np.isin(np.arange(len(counts)), representatives)
        rows = np.flatnonzero(np.isnan(values))
        groups, units = np.unique(codes[rows], return_inverse=True)
        unit_rows = representatives[groups]
    observed = values[(weights > 0) & ~np.isnan(values)]
    column = ColumnModel(
        variable, values, weights, rows, units, unit_rows, codes, BoxCoxScale.fit(observed)
    )
    support, frequencies = np.unique(observed, return_counts=True)
    if variable.is_discrete or len(support) < 3:
        return column
    has_mass = frequencies[0] >= max(_MIN_MASS_COUNT, _MIN_MASS_FRACTION * len(observed))
    is_integer = len(support) <= min(_MAX_INTEGER_VALUES, len(observed) / 2)
    min_integer = support[1] if has_mass else support[0] if support[0] >= 0 else -np.inf
    return replace(
        column,
        point_mass=float(support[0]) if has_mass else None,
        min_integer=float(min_integer) if is_integer and not (support % 1).any() else None,
    )


def select_distribution(column: ColumnModel, predictors: Floats, is_complete: Bools) -> ColumnModel:
    """Choose the Box-Cox power by likelihood, and test the residuals for normality.

    `predictors` is features × rows. Only the rows where `is_complete` are used, if there are enough
    of them.
    """
    if column.variable.is_discrete:
        return column
    origin, rows = column.point_mass or 0.0, column.observed_rows
    rows = rows[column.values[rows] != column.point_mass]
    is_positive = np.nanmin(column.values[column.values != column.point_mass]) > origin
    powers = (1.0, *_POWERS) if is_positive else (1.0,)
    scales = [BoxCoxScale.fit(column.values[rows], origin, power) for power in powers]
    if np.count_nonzero(is_complete[rows]) >= max(30 + 2 * len(predictors), len(rows) / 4):
        rows = rows[is_complete[rows]]
    values, matrix = column.values[rows], predictors[:, rows]
    encoded = np.array([scale.encode(values) for scale in scales])
    gram = matrix @ matrix.T + compute_ridge(len(matrix), len(rows)) * np.eye(len(matrix))
    residuals = encoded - np.linalg.solve(gram, matrix @ encoded.T).T @ matrix
    sds = np.sqrt(np.mean(residuals**2, axis=1) + 1e-14)
    logliks = [_MIN_POWER_GAIN - len(rows) * np.log(sds[0] * scales[0].sd)]
    for scale, sd in zip(scales[1:], sds[1:], strict=True):
        log_jacobian = np.log(scale.power or 1) + (scale.power - 1) * np.log(values - origin)
        logliks.append(log_jacobian.sum() - len(rows) * np.log(sd * scale.sd))
    best_index = int(np.argmax(logliks))
    standardised = residuals[best_index] / sds[best_index]
    squares = standardised**2
    skewness, excess_kurtosis = np.mean(squares * standardised), np.mean(squares**2) - 3
    statistic = len(rows) * (skewness**2 / 6 + excess_kurtosis**2 / 24)
    column = replace(
        column, scale=scales[best_index], has_normal_errors=statistic < _MAX_NORMAL_STATISTIC
    )
    if best_index == 0 and column.has_normal_errors:
        return column
    # Bound the draws: a heavy tail would occasionally give one enough leverage to dominate a fit.
    observed = column.values[column.observed_rows]
    margin = _MAX_EXTRAPOLATION * np.ptp(observed)
    return replace(column, bounds=(observed.min() - margin, observed.max() + margin))
