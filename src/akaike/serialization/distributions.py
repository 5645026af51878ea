"""Encode fitted distributions as records, and evaluate them without the data."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from akaike.runtime.arrays import Floats
from akaike.runtime.errors import UnavailableError
from akaike.serialization.document import Record, to_floats
from akaike.univariate.catalogue import FAMILIES
from akaike.univariate.empirical import compute_checked_quantiles
from akaike.univariate.family import UnivariateFamily
from akaike.univariate.likelihood import compute_log_tails

#: A profile likelihood needs the data, so a file stores confidence limits only for these quantiles.
_TAIL_PROBABILITIES = np.array(
    [1e-4, 0.001, 0.002, 0.005, 0.01, 0.02, 0.025, 0.04, 0.05, 0.1, 0.2, 0.25]
)
_SAVED_PROBABILITIES = np.r_[_TAIL_PROBABILITIES, 0.5, 1 - _TAIL_PROBABILITIES[::-1]]
_LEVEL = 0.95


def _encode_distribution(fit: Any, weight: float) -> Record:
    if fit.family.__class__ not in map(type, FAMILIES.values()):
        raise UnavailableError(
            f"{fit.name} is an outside distribution, which requires its own code to run. Remove "
            "it from the candidates, or use pickle"
        )
    if not fit.is_usable:
        raise UnavailableError("; ".join(fit.flags.values()))
    metadata = {"name": fit.name, "family": fit.family.name, "k": fit.k, "loglik": fit.loglik}
    return {"weight": weight, **metadata, "parameters": fit.get_params()}


def encode_distributions(fits: Sequence[Any], weights: Floats) -> Record:
    records = [
        _encode_distribution(*pair) for pair in zip(fits, weights / weights.sum(), strict=True)
    ]
    quantiles, notes = compute_checked_quantiles(fits, weights, _SAVED_PROBABILITIES, _LEVEL)
    _, lower, upper = quantiles
    limits = {
        "level": _LEVEL,
        "p": _SAVED_PROBABILITIES,
        "lower": lower,
        "upper": upper,
        "notes": notes,
    }
    return {"models": records, "quantile_limits": limits}


class SavedDistributionComponent(NamedTuple):
    family: UnivariateFamily
    params: dict[str, float]

    @classmethod
    def from_record(cls, record: Record) -> Self:
        family, parameters = FAMILIES[record["family"]].to_separable(), record["parameters"]
        return cls(family, {name: float(to_floats(value)) for name, value in parameters.items()})

    @np.errstate(all="ignore")
    def quantile(self, p: Floats) -> Floats:
        return self.family.quantile(p, self.family.to_coordinates(self.params))

    @np.errstate(all="ignore")
    def survival(self, t: Floats) -> Floats:
        family, theta = self.family, self.family.to_coordinates(self.params)
        return np.exp(compute_log_tails(family, np.floor(t) if family.discrete else t, theta)[1])


def get_saved_notes(record: Record, p: Floats) -> list[str]:
    """Return the notes for those of `p` whose fitted quantiles the data rejected."""
    pairs = zip(record["p"], record.get("notes", ()), strict=False)
    return [str(note) for saved_p, note in pairs if note and np.isclose(p, saved_p, 1e-12, 0).any()]


def get_saved_limits(record: Record, p: Floats) -> Floats:
    """Return the lower and upper limits for `p`, with NaN where `record` has none."""
    matches = np.isclose(p[:, None], record["p"], rtol=1e-12, atol=0)
    limits = to_floats([record["lower"], record["upper"]])[:, matches.argmax(axis=1)]
    return np.where(matches.any(axis=1), limits, np.nan)
