"""Fit a list of families to the same rows of one sample."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from akaike.data.table import Table
from akaike.runtime.errors import InputError, check_choice, format_list
from akaike.runtime.parallel import Workers
from akaike.univariate.catalogue import FAMILIES
from akaike.univariate.families.scipy_families import resolve_family
from akaike.univariate.family import UnivariateFamily
from akaike.univariate.fitted import FittedDistribution
from akaike.univariate.input_parser import read_observations
from akaike.univariate.observations import Observations

_ALL_CORES = Workers()
# With fewer rows, a fit is dominated by interpreter overhead, and threads slow it down.
_MIN_PARALLEL_ROWS = 20_000
_KINDS = ("continuous", "counts", "positive")


def fit_families(
    values: Any,
    candidates: Any = None,
    kind: str | None = None,
    censored: Any = None,
    upper: Any = None,
    rounded: float | None = None,
    workers: Workers = _ALL_CORES,
    *,
    event: Any = None,
    entry: Any = None,
    frequencies: Any = None,
    table: Table | None = None,
) -> tuple[list[FittedDistribution], list[str]]:
    """Fit the candidate families to one shared sample, and return the fits and notes.

    With `table`, each per-row argument is the name of one of its columns.
    """
    if kind is not None:
        check_choice("kind", kind, _KINDS)
    censoring_columns = {"censored": censored, "event": event, "upper": upper}
    column_arguments = censoring_columns | {"entry": entry, "frequencies": frequencies}
    sample, observations, notes = read_observations(values, column_arguments, table)
    width = _validate_rounding_width(rounded, observations)
    if candidates is None:
        if kind is None and observations.is_lifetime_data:
            kind = "positive"
            notes.append(
                "The values were taken as lifetimes, so only families on the positive numbers "
                "were tried. kind='continuous' tries the others too."
            )
        families = _get_default_families(observations, kind, width)
    else:
        families = _resolve_candidates(candidates, kind)
    observations_by_kind = _get_observations_by_kind(families.values(), observations, width, notes)
    if len(sample) < _MIN_PARALLEL_ROWS:
        workers = replace(workers, n_jobs=1)

    def fit_family(name: str) -> FittedDistribution:
        family = families[name]
        return FittedDistribution(family, sample, observations_by_kind[family.discrete], name)

    fits = workers.map(fit_family, list(families), "Fitting")
    for fitted in fits:
        fitted.sample = sample  # A worker process returns a copy.
    return (_drop_unsupported(fits, kind, notes) if candidates is None else fits), notes


def _validate_rounding_width(rounded: object, observations: Observations) -> float:
    if rounded is None:
        return 0.0
    if (
        isinstance(rounded, bool)
        or not isinstance(rounded, Real)
        or not 0 < float(rounded) < np.inf
    ):
        raise InputError(f"rounded must be a positive width, such as 1 or 0.1, not {rounded!r}.")
    if not _is_width_representable(float(rounded), observations):
        raise InputError(
            f"rounded={rounded!r} is finer than the precision of the values. Omit rounded."
        )
    return float(rounded)


def _is_width_representable(width: float, observations: Observations) -> bool:
    magnitudes = np.abs(observations.values)
    return bool(np.spacing(magnitudes.max(where=np.isfinite(magnitudes), initial=0.0)) <= width / 2)


def _get_default_families(
    observations: Observations, kind: str | None, width: float
) -> dict[str, UnivariateFamily]:
    include_discrete = kind == "counts" or (
        kind is None
        and observations.is_complete
        and width in (0, 1)
        and observations.is_integer_valued
        and observations.values.min() >= 0
        and _is_width_representable(1, observations)
    )
    return {
        name: family
        for name, family in FAMILIES.items()
        if family.is_default_candidate
        and _matches_kind(kind, family)
        and (include_discrete or not family.discrete)
    }


def _matches_kind(kind: str | None, family: UnivariateFamily) -> bool:
    if kind == "positive":
        return not family.discrete and family.support == (0, np.inf)
    return kind is None or family.discrete == (kind == "counts")


def _resolve_candidates(candidates: Any, kind: str | None) -> dict[str, UnivariateFamily]:
    if isinstance(candidates, Mapping):
        pairs = [
            (str(name), resolve_family(candidate)[1]) for name, candidate in candidates.items()
        ]
    elif isinstance(candidates, Iterable) and not isinstance(candidates, str):
        pairs = [resolve_family(candidate) for candidate in candidates]
    else:
        pairs = [resolve_family(candidates)]
    for name, occurrences in Counter(name for name, _ in pairs).items():
        if occurrences > 1:
            raise InputError(f"candidates lists {name!r} twice. Remove one, or use a dict.")
    families = {name: family for name, family in pairs if _matches_kind(kind, family)}
    if not families:
        qualifier = f" of kind {kind!r}" if pairs else ""
        raise InputError(f"There are no candidates{qualifier}. Specify some, or omit candidates.")
    return families


def _get_observations_by_kind(
    families: Iterable[UnivariateFamily], observations: Observations, width: float, notes: list[str]
) -> dict[bool, Observations]:
    """Return the observations for continuous (False) and discrete (True) families."""
    kinds = {
        family.discrete
        for family in families
        if not (family.discrete and observations.find_unsupported_rows(family).any())
    }
    if True in kinds and width not in (0, 1):
        raise InputError(
            f"rounded={width:g} is invalid for a family of counts, whose values are 1 apart. "
            "Omit rounded, or choose kind='continuous'."
        )
    if True in kinds and observations.is_censored:
        notes.append("A censored count includes its ends: a count censored at 5 is 5 or more.")
    if len(kinds) < 2:
        return {True: observations, False: replace(observations, rounded=width)}
    notes.append(
        "Continuous families are scored by the probability of each value ± 0.5 (rounded=1), so "
        "that they can be ranked with families of counts."
    )
    return {True: observations, False: replace(observations, rounded=1.0, rounded_ends=True)}


def _drop_unsupported(
    fits: list[FittedDistribution], kind: str | None, notes: list[str]
) -> list[FittedDistribution]:
    names_by_reason: dict[str, list[str]] = {}
    for fit in fits:
        if "unsupported" in fit.flags:
            reason = fit.flags["unsupported"].removeprefix("it ")
            names_by_reason.setdefault(reason, []).append(fit.name)
    supported = [fit for fit in fits if "unsupported" not in fit.flags]
    if not supported:
        reason = next(iter(names_by_reason))
        problem = (
            f"A family of counts {reason}. Counts are whole numbers from 0"
            if kind == "counts"
            else f"A family on the positive numbers {reason}"
        )
        raise InputError(f"{problem}: choose kind='continuous'.")
    notes += [
        f"Left out {format_list(names)}, which {reason}."
        for reason, names in names_by_reason.items()
    ]
    return supported
