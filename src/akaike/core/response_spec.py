"""The parts of a regression's response that need no rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from akaike.families.family import Family
from akaike.families.links import Link
from akaike.formula.formula import Formula
from akaike.formula.transform import ResponseTransform
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class ResponseSpec:
    """The family of a response, and the transformation under which it has that family."""

    family: Family
    transform: ResponseTransform | None = None

    @property
    def link(self) -> Link:
        return self.family.link

    @property
    def needs_smearing(self) -> bool:
        """Whether the untransformed mean has no closed form and needs Duan's estimate."""
        if self.transform is None or self.transform.is_affine:
            return False
        return not (self.family.has_normal_errors and self.transform.has_normal_mean)

    @property
    def mean_range(self) -> tuple[float, float]:
        """The range of the mean of the untransformed response."""
        return self.family.mean_range if self.transform is None else self.transform.domain

    @property
    def can_reach_boundary(self) -> bool:
        """Whether finite coefficients can put a mean on the boundary of its range."""
        boundary_links = (
            ("identity", "log") if self.family.mean_range[1] == 1 else ("identity", "sqrt")
        )
        return self.family.discrete and self.link.name in boundary_links

    def compute_mean_and_slope(
        self, eta: Floats, dispersion: Floats | float
    ) -> tuple[Floats, Floats]:
        """Compute a classical model's closed-form untransformed mean and its derivative."""
        mu, slope = self.link.mean(eta), self.link.mean_derivative(eta)
        if self.transform is None:
            return mu, slope
        mean, transform_slope = self.transform.compute_normal_mean_and_slope(mu, dispersion)
        return mean, transform_slope * slope

    def compute_cdf(self, y: Value, precision: Value, cdf: Callable[[Floats], Value]) -> Floats:
        """Compute P(Y ≤ y) for any untransformed `y`, from the `cdf` of the modelled values."""
        family, transform, is_increasing = self.family, self.transform, True
        low, high = family.mean_range if transform is None else transform.domain
        modelled_y, y = np.asarray(y, dtype=np.float64), np.asarray(y)
        with np.errstate(all="ignore"):
            if transform is not None:
                modelled_y, slope = transform.apply(np.atleast_1d(modelled_y))
                is_increasing = transform.slope[0] > 0
                is_outside_domain = transform.is_off_branch(y, modelled_y, slope)
            elif family.discrete:
                modelled_y = np.floor(modelled_y * precision + 1e-9) / precision
            probability = cdf(modelled_y)
        if transform is not None:
            limit = (y > transform.y[0]) == is_increasing
            probability = np.where(is_outside_domain, limit, probability)
        is_below_support = y < low if family.measure != "density" else y <= low
        probability = probability if is_increasing else 1 - probability
        probability = np.where(is_below_support, 0.0, probability)
        return np.where((y >= high) & (not family.is_categorical), 1.0, probability)

    def has_tails_at(self, y: float) -> bool:
        """Return whether the family's `log_tails` gives both tail probabilities at `y`."""
        low, high = self.mean_range
        continuous = self.family.measure == "density"
        return continuous and self.transform is None and low < y < high


def is_least_squares(formula: Formula, response: ResponseSpec) -> bool:
    return response.family.is_least_squares and formula.is_plain


def is_classical(formula: Formula, response: ResponseSpec) -> bool:
    """Return whether the model is linear or a GLM, with no parts and no random effects."""
    return response.family.variance is not None and formula.is_plain


def has_fixed_variance(formula: Formula, response: ResponseSpec) -> bool:
    family = response.family
    return family.variance is not None and not (family.has_dispersion or formula.parts)


def supports_quasi_likelihood(formula: Formula, response: ResponseSpec) -> bool:
    """Return whether QAIC applies: estimates stay consistent under a misspecified variance."""
    return response.family.quasi_likelihood and formula.is_plain
