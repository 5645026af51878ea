"""The base class of families that wrap another family."""

from akaike.families.family import Family
from akaike.numerics.tracing import Value

_DELEGATED_ATTRIBUTES = (
    "name",
    "links",
    "support",
    "measure",
    "mean_range",
    "predictors",
    "weight_option",
    "scale_power",
    "concave_links",
)


class FamilyWrapper(Family):
    def __init__(self, base: Family) -> None:
        super().__init__(base.link)
        self.base = base
        for name in _DELEGATED_ATTRIBUTES:
            setattr(self, name, getattr(base, name))

    @property
    def cache_key(self) -> tuple[object, ...]:
        return type(self), self.base.cache_key

    @property
    def coefficient_scale(self) -> str:
        return self.base.coefficient_scale

    def get_predictor_unit(self, *eta: Value) -> float:
        return self.base.get_predictor_unit(*eta[: len(self.base.predictors)])
