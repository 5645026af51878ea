"""Residual tests: exact or nearly so for least squares, and conservative otherwise."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import special

from akaike.core.pit_values import CheckResult, ZeroCounts
from akaike.data.columns import Column, LabelColumn, NumericColumn
from akaike.models.checks.residuals import QuantileResiduals, normalise_rows, orthonormalise
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats, Ints

FITTED_VALUES_LABEL = "the fitted values"
_MIN_ROWS_PER_LEVEL = 5


def select_most_significant(results: Iterable[CheckResult | None]) -> CheckResult | None:
    """Return the most significant of `results` with a Bonferroni-adjusted p-value, or None."""
    valid_results = [result for result in results if result is not None and not np.isnan(result.p)]
    if not valid_results:
        return None
    # Of two results that differ only by rounding, the first is selected.
    best = min(
        valid_results, key=lambda result: (float(f"{result.p:.3g}"), -round(result.statistic, 3))
    )
    return best._replace(p=min(1.0, len(valid_results) * best.p))


def _run_f_test(explained: Value, df: int, total: Value, total_df: int) -> tuple[float, float]:
    if not (0 < df < total_df and total > 0):
        return np.nan, np.nan
    ratio = max(explained, 0) / df / (max(total - explained, 1e-16 * total) / (total_df - df))
    return float(ratio), float(special.fdtrc(df, total_df - df, ratio))


def _standardise(values: Floats) -> Floats:
    values = values - values.mean()
    values = values / (np.abs(values).max() or 1.0)
    return np.asarray(values / (values.std() or 1.0))


def check_distribution(residuals: QuantileResiduals) -> CheckResult:
    """Run the Anderson-Darling test of normality, with D'Agostino and Stephens's p-value."""
    z = np.sort(_standardise(residuals.studentised[1]))
    n = len(z)
    z *= np.sqrt((n - 1) / n)
    tails = special.log_ndtr(z) + special.log_ndtr(-z[::-1])
    statistic = float(-n - (2 * np.arange(n) + 1) @ tails / n)
    a = min(statistic * (1 + 0.75 / n + 2.25 / n**2), 150.0)
    if a < 0.34:
        coefficients = (-223.73, 101.14, -13.436) if a < 0.2 else (-59.938, 42.796, -8.318)
        p = -np.expm1(np.polyval(coefficients, a))
    else:
        p = np.exp(np.polyval((-1.38, -4.279, 0.9177) if a < 0.6 else (0.0186, -5.709, 1.2937), a))
    skew = np.mean(z * z * z)
    excess_kurtosis = np.mean(np.square(z * z)) - 3
    # Compare relative to the standard errors under normality, allowing for the sample skewness that
    # heavy tails cause.
    if skew**2 > min(abs(excess_kurtosis), excess_kurtosis**2) / 4:
        shape = f"are skewed to the {'right' if skew > 0 else 'left'}"
    else:
        shape = f"have {'heavy' if excess_kurtosis > 0 else 'light'} tails"
    return CheckResult(statistic, float(p), f"The residuals {shape}")


def check_dispersion(residuals: QuantileResiduals) -> CheckResult:
    total = float(residuals.projected @ residuals.projected)
    df = residuals.df
    p = 2 * min(special.chdtr(df, total), special.chdtrc(df, total))
    return CheckResult(
        total / df, float(p), f"The residuals have a variance of {total / df:.3g}, not 1"
    )


def check_zeros(zero_counts: ZeroCounts, counts: Floats) -> CheckResult | None:
    """Test the number of zeros by the larger of a normal and a binomial tail probability.

    The normal tail alone is too small when there are few zeros.
    """
    probabilities = zero_counts.probabilities
    observed = zero_counts.observed
    expected = float(counts @ probabilities)
    variance = float(counts @ (probabilities * (1 - probabilities)))
    variance = max(variance - zero_counts.estimation_variance, variance / 5, 1e-300)
    if not observed and expected < 0.5:
        return None
    tail = special.ndtr(-max(abs(observed - expected) - 0.5, 0) / np.sqrt(variance))
    # The count that is in excess: of zeros, or else of the other values.
    n = float(counts.sum())
    count, mean = (observed, expected) if observed > expected else (n - observed, n - expected)
    if mean > 0:
        probability = max(1 - variance / mean, 1e-9)
        tail = np.fmax(tail, special.betainc(count, mean / probability - count + 1, probability))
    clause = f"There are {observed:,.0f} zeros against {expected:,.{int(expected < 10)}f} expected"
    return CheckResult(observed / max(expected, 1e-300), min(1.0, 2 * float(tail)), clause)


def _iter_test_columns(residuals: QuantileResiduals) -> Iterator[tuple[str, Column]]:
    yield from residuals.pit.predictors.items()
    if residuals.pit.eta is not None and residuals.pit.predictors:
        yield FITTED_VALUES_LABEL, NumericColumn(residuals.pit.eta)


def check_curvature(residuals: QuantileResiduals) -> CheckResult | None:
    """Test a cubic in each numeric predictor, and in the linear predictor (Ramsey's RESET)."""
    projected = residuals.projected

    def check_cubic(name: str, values: Floats) -> CheckResult:
        x = _standardise(values[residuals.rows])
        powers = normalise_rows(np.array([x, x * x, x * x * x]) * residuals.sensitivity)
        added_basis = orthonormalise(residuals.project_out_fit(powers), 1e-5)
        explained = np.sum((added_basis @ projected) ** 2)
        test = _run_f_test(explained, len(added_basis), projected @ projected, residuals.df)
        return CheckResult(*test, f"The residuals curve against {name}", name)

    columns = _iter_test_columns(residuals)
    return select_most_significant(
        check_cubic(name, column.values)
        for name, column in columns
        if isinstance(column, NumericColumn)
    )


def _run_anova(magnitudes: Floats, codes: Ints) -> tuple[float, float]:
    """Run an analysis of variance over the levels with at least `_MIN_ROWS_PER_LEVEL` rows."""
    retained = np.bincount(codes)[codes] >= _MIN_ROWS_PER_LEVEL
    if not retained.any():
        return np.nan, np.nan
    magnitudes = magnitudes[retained] - magnitudes[retained].mean()
    codes = codes[retained]
    level_counts = np.bincount(codes)
    explained = np.sum(np.bincount(codes, magnitudes) ** 2 / np.maximum(level_counts, 1))
    df = int(np.count_nonzero(level_counts)) - 1
    return _run_f_test(explained, df, magnitudes @ magnitudes, len(magnitudes) - 1)


def check_variance(residuals: QuantileResiduals) -> CheckResult | None:
    """Test whether |residual|^(2/3), which is nearly normal, depends on a predictor."""
    rows, values = residuals.studentised
    magnitudes = _standardise(np.cbrt(values * values))

    def check_trend(name: str, column: Column) -> CheckResult:
        if isinstance(column, LabelColumn):
            test = _run_anova(magnitudes, column.codes[rows] + 1)
        else:
            x = _standardise(np.clip(_standardise(column.values[rows]), -3, 3))
            test = _run_f_test(
                (x @ magnitudes) ** 2 / len(x), int(x.any()), magnitudes @ magnitudes, len(x) - 1
            )
        level_count = (
            len(column.drop_unused_levels().levels) if isinstance(column, LabelColumn) else 0
        )
        return CheckResult(
            *test, f"The spread of the residuals changes with {name}", name, level_count
        )

    return select_most_significant(check_trend(*pair) for pair in _iter_test_columns(residuals))


def check_clusters(residuals: QuantileResiduals, name: str, groups: LabelColumn) -> CheckResult:
    """Run the F test of group effects. Each row without a group forms a separate group."""
    codes = groups.codes[residuals.rows]
    weights = residuals.sensitivity
    projected = residuals.projected
    codes = np.where(codes < 0, len(groups.levels) + np.cumsum(codes < 0), codes)
    group_weights = np.bincount(codes, weights * weights)

    def centre_within_groups(values: Floats) -> Floats:
        means = np.bincount(codes, weights * values) / np.maximum(group_weights, 1e-300)
        return np.asarray(values - weights * means[codes])

    basis = orthonormalise(
        np.reshape([*map(centre_within_groups, residuals.basis)], (-1, len(projected)))
    )
    centred = centre_within_groups(projected)
    explained = projected @ projected - centred @ centred + np.sum((basis @ centred) ** 2)
    df = int(np.count_nonzero(group_weights)) + len(basis) - len(residuals.basis)
    test = _run_f_test(explained, df, projected @ projected, residuals.df)
    if not np.isnan(test[1]):
        return CheckResult(*test, f"The residuals cluster by {name}", name)
    reason = f"No two rows share a {name}" if df else f"The model has a mean for each {name}"
    return CheckResult(*test, reason, name)


def check_order(
    residuals: QuantileResiduals, name: str, times: Floats, groups: Ints | None
) -> CheckResult:
    """Test the correlation of residuals at consecutive times, within `groups` if given."""
    rows = residuals.rows
    series = np.zeros(len(rows), np.intp) if groups is None else groups[rows] + 1
    return measure_serial_correlation(
        name, times[rows], series, residuals.projected, residuals.basis
    )


def measure_serial_correlation(
    name: str, times: Floats, series: Ints, values: Floats, basis: Floats
) -> CheckResult:
    """Test the lag-1 correlation within each of `series`, of `values` orthogonal to `basis`."""
    timed_rows = np.flatnonzero(~np.isnan(times))
    # Rows with equal times are pooled, because their relative order is arbitrary.
    rank = np.unique(times[timed_rows], return_inverse=True)[1]
    keys, cell = np.unique(series[timed_rows] * len(times) + rank, return_inverse=True)
    pair_indices = np.flatnonzero(np.diff(keys // len(times)) == 0)
    if len(pair_indices) < _MIN_ROWS_PER_LEVEL:
        return CheckResult(np.nan, np.nan, f"Too few values of {name} follow one another", name)
    scale = np.sqrt(np.bincount(cell))
    pooled = np.array([np.bincount(cell, vector[timed_rows]) for vector in (values, *basis)])
    pooled = pooled / scale
    products = np.einsum("ji,ji->j", pooled[:, pair_indices], pooled[:, pair_indices + 1])
    df = max(len(keys) - np.sum(pooled[1:] ** 2), 1)
    # Correct for the correlation that fitting induces, given by the lagged products of `basis`.
    total = products[0] / max(pooled[0] @ pooled[0] / df, 1e-300) + products[1:].sum()
    correlation = total / len(pair_indices)
    p = 2 * special.ndtr(-abs(total) / np.sqrt(len(pair_indices)))
    clause = f"Residuals next to each other in {name} have a correlation of {correlation:.2f}"
    return CheckResult(float(correlation), float(p), clause, name)
