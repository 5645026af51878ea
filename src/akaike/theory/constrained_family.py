"""A distribution family with some parameters fixed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from akaike.numerics.maximiser import BatchMaxima, ParameterSpace
from akaike.runtime.arrays import Bools, Floats
from akaike.runtime.errors import InputError
from akaike.theory.parsing import validate_params
from akaike.univariate.cells import Cells
from akaike.univariate.estimation import estimate_parameters, get_full_space
from akaike.univariate.families.scipy_families import resolve_family
from akaike.univariate.family import UnivariateFamily


@dataclass(frozen=True, eq=False)
class ConstrainedFamily:
    #: Parametrised with one coordinate per conventional parameter.
    family: UnivariateFamily
    fixed: dict[str, float]
    space: ParameterSpace
    #: Origin of `theta`, `space` and the values. `fixed` and `get_params` are relative to 0.
    origin: float = 0.0

    def with_origin(self, origin: float) -> ConstrainedFamily:
        shift = (origin - self.origin) * self.family.location_mask
        space = self.space._replace(lower=self.space.lower - shift, upper=self.space.upper - shift)
        return replace(self, space=space, origin=origin)

    def to_absolute(self, theta: Floats) -> Floats:
        return theta + self.origin * self.family.location_mask

    @property
    def free_mask(self) -> Bools:
        return self.space.lower < self.space.upper

    @property
    def k(self) -> int:
        return int(self.free_mask.sum())

    @property
    def label(self) -> str:
        assignments = ", ".join(f"{name}={value:g}" for name, value in self.fixed.items())
        return f"{self.family.name}({assignments})" if assignments else self.family.name

    def get_params(self, theta: Floats) -> dict[str, float]:
        return self.family.to_params(self.to_absolute(theta)) | self.fixed

    def restrict_to_free(self, matrices: Floats) -> Floats:
        """Return the rows and columns of `matrices` that belong to the free parameters."""
        return matrices[..., self.free_mask, :][..., self.free_mask]

    def is_on_boundary(self, theta: Floats) -> Bools:
        on_bound = self.free_mask & ((theta <= self.space.lower) | (theta >= self.space.upper))
        return np.asarray(on_bound.any(axis=-1))

    def fit(self, cells: Cells, initial_theta: Floats | None = None) -> BatchMaxima:
        space = self.space if self.fixed else None
        return estimate_parameters(self.family, (cells,), initial_theta, space)

    def fit_samples(self, x: Floats, initial_theta: Floats) -> BatchMaxima:
        """Fit the family to each sorted row of `x`."""
        cells = Cells(x, np.ones((1, x.shape[1])))
        return self.fit(cells.to_frequencies() if self.family.discrete else cells, initial_theta)


def to_constrained_family(model: object, fixed: Mapping[str, float] | None) -> ConstrainedFamily:
    family = resolve_family(model)[1].to_separable()
    if not isinstance(fixed, Mapping | None):
        raise InputError(f"fixed must be a dict, such as {{'sd': 1}}, not {fixed!r}.")
    fixed_params = validate_params(family, fixed or {})
    space = get_full_space(family)
    for i, parameter in enumerate(family.parameters):
        if parameter.name in fixed_params:
            coordinate = parameter.transform.to_coordinate(fixed_params[parameter.name])
            space.lower[i] = space.upper[i] = coordinate
    if not (space.lower < space.upper).any():
        raise InputError(
            f"{family.name} has no parameter left to estimate. Remove one from fixed, or use kl "
            "for two known distributions."
        )
    return ConstrainedFamily(family, fixed_params, space)
