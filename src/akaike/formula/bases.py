"""Basis expansions that are fitted on training rows and then applied to new rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
lazy from scipy.interpolate import BSpline, CubicSpline

from akaike.runtime.arrays import Floats

#: Maps values to an array with one row per basis function.
Basis = Callable[[Floats], Floats]


def _compute_quantiles(x: Floats, counts: Floats, quantile_count: int) -> Floats:
    """Return evenly spaced interior quantiles of `x` repeated by `counts`, as R's default."""
    order = np.argsort(x)
    x, cumulative_counts = x[order], np.cumsum(counts[order])
    ranks = (cumulative_counts[-1] - 1) * np.arange(1, quantile_count + 1) / (quantile_count + 1)
    below = x[np.searchsorted(cumulative_counts, np.floor(ranks), side="right")]
    above = x[np.searchsorted(cumulative_counts, np.ceil(ranks), side="right")]
    result: Floats = below + (ranks - np.floor(ranks)) * (above - below)
    return result


def compute_mean_and_sd(x: Floats, counts: Floats) -> tuple[float, float]:
    mean = float(np.average(x, weights=counts))
    return mean, float(np.sqrt(counts @ (x - mean) ** 2 / max(counts.sum() - 1, 1)))


@dataclass
class OrthonormalPolynomials:
    """Orthonormal polynomials defined by a three-term recurrence, as R's `poly`."""

    centre: float
    constant: float
    recurrence: list[tuple[float, float]]

    @classmethod
    def fit(cls, x: Floats, counts: Floats, degree: int) -> Self:
        basis = cls(float(np.average(x, weights=counts)), float(counts.sum() ** -0.5), [])
        x = x - basis.centre
        previous, current = np.zeros_like(x), np.full_like(x, basis.constant)
        norm = 0.0
        for _ in range(degree):
            shift = float(counts @ (x * current**2))
            unnormalised = (x - shift) * current - norm * previous
            norm = float(np.sqrt(counts @ unnormalised**2))
            previous, current = current, unnormalised / norm
            basis.recurrence.append((shift, norm))
        return basis

    def __call__(self, x: Floats) -> Floats:
        x = x - self.centre
        rows = [np.zeros_like(x), np.full_like(x, self.constant)]
        last_norm = 0.0
        for shift, norm in self.recurrence:
            rows.append(((x - shift) * rows[-1] - last_norm * rows[-2]) / norm)
            last_norm = norm
        return np.array(rows[2:])


def _compute_distinct_quantiles(distinct: Floats, quantile_count: int) -> Floats:
    return _compute_quantiles(distinct, np.ones(len(distinct)), quantile_count)


def _extrapolate_linearly(
    spline: BSpline | CubicSpline, boundary_knots: Floats, x: Floats
) -> Floats:
    clipped = np.clip(x, boundary_knots[0], boundary_knots[-1])
    values: Floats = (spline(clipped) + (x - clipped)[:, None] * spline(clipped, 1)).T
    return values


@dataclass
class BSplines:
    """B-splines without the first, as R's `bs`, or their natural combinations, as R's `ns`.

    Outside the data range the boundary polynomials are extended, linearly for natural splines.
    """

    boundary_knots: Floats
    interior_knots: Floats
    degree: int
    natural: bool

    def with_quantile_knots(self, x: Floats, counts: Floats, knot_count: int) -> Self:
        """Return the basis with knots at quantiles of `x`, adjusted if ties would alias columns."""
        knots = _compute_quantiles(x, counts, knot_count)
        low, high = self.boundary_knots
        if len(np.unique(np.r_[low, knots, high])) == knot_count + 2:
            return replace(self, interior_knots=knots)
        # R shifts a knot that equals a boundary by 1/8 of the distance to the next knot.
        knots[knots == low] += (knots[knots > low].min(initial=high) - low) / 8
        knots[knots == high] -= (high - knots[knots < high].max(initial=low)) / 8
        shifted = replace(self, interior_knots=knots)
        distinct = np.unique(x)
        values = shifted(distinct)
        if np.linalg.matrix_rank(values - values[:, :1], rtol=1e-8) == len(values):
            return shifted
        return replace(self, interior_knots=_compute_distinct_quantiles(distinct, knot_count))

    def __call__(self, x: Floats) -> Floats:
        knots = np.sort(np.r_[np.repeat(self.boundary_knots, self.degree + 1), self.interior_knots])
        coefficients = np.eye(len(knots) - self.degree - 1)[:, 1:]
        spline = BSpline(knots, coefficients, self.degree)
        if not self.natural:
            return np.asarray(spline(x).T, dtype=np.float64)
        null_space = np.linalg.qr(spline(self.boundary_knots, 2).T, mode="complete")[0][:, 2:]
        natural_spline = BSpline(knots, coefficients @ null_space, self.degree)
        return _extrapolate_linearly(natural_spline, self.boundary_knots, x)


@dataclass
class NaturalSplines:
    """Cubic splines that are linear beyond the boundary knots and centred over the data."""

    knots: Floats
    means: Floats | float = 0.0

    @classmethod
    def fit(cls, x: Floats, counts: Floats, df: int, knots: Floats | None) -> NaturalSplines:
        distinct = np.unique(x)
        interior_knots = _compute_distinct_quantiles(distinct, df - 1) if knots is None else knots
        uncentred = cls(np.unique(np.r_[distinct[0], interior_knots, distinct[-1]]))
        return cls(uncentred.knots, np.average(uncentred(x), axis=1, weights=counts)[:, None])

    def __call__(self, x: Floats) -> Floats:
        spline = CubicSpline(self.knots, np.eye(len(self.knots))[:, 1:], bc_type="natural")
        return _extrapolate_linearly(spline, self.knots, x) - self.means


@dataclass
class LinearFirstBasis:
    """A spline's span as a linear column, then columns orthogonal to it over the data.

    The slope of x in a model with a spline is thus the overall trend, as it is without the spline.
    """

    spline: Basis
    linear_basis: OrthonormalPolynomials
    means: Floats
    slopes: Floats

    @classmethod
    def fit(cls, spline: Basis, x: Floats, counts: Floats) -> Self:
        values = spline(x)
        linear_basis = OrthonormalPolynomials.fit(x, counts, 1)
        means = np.average(values, axis=1, weights=counts)[:, None]
        return cls(spline, linear_basis, means, (values - means) @ (counts * linear_basis(x)[0]))

    def __call__(self, x: Floats) -> Floats:
        linear = self.linear_basis(x)
        nonlinear = self.spline(x) - self.means - self.slopes[:, None] * linear
        # The last function contributes to every line, so it is redundant with the linear column.
        return np.vstack([linear, nonlinear[:-1]])
