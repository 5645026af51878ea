"""Check that the coefficients of different models are comparable for averaging."""

import re
from collections.abc import Iterable, Sequence
from typing import NoReturn

from akaike.core.fit import FittedModel
from akaike.formula.coefficient_names import ColumnFactor, group_by_term
from akaike.runtime.errors import InputError, format_list

_REMEDY = "Average predictions instead, with predict."
# The contrast prefixes of akaike and statsmodels.
_CONTRAST = re.compile(r"[TSHD]?\.")


def check_scales(fits: Sequence[FittedModel]) -> None:
    if len(scales := dict.fromkeys(fit.scale for fit in fits)) > 1:
        raise InputError(
            f"Coefficients on different scales cannot be averaged: {format_list(scales)}. {_REMEDY}"
        )
    for fit in fits[1:]:
        if not fit.has_same_offset(fits[0]):
            raise InputError(
                f"{fits[0].name} and {fit.name} do not have the same offset, so their "
                f"coefficients mean different things. {_REMEDY}"
            )


def _is_indicator(factor: ColumnFactor) -> bool:
    return bool(factor.level) and not factor.basis and not _CONTRAST.match(factor.level)


def _raise_coding_mismatch(label: str) -> NoReturn:
    raise InputError(
        f"The models code {label} in different ways, such as against different reference levels "
        "or against none, so its coefficients mean different things. Give every model the same "
        "reference, the intercept and the terms that its interactions contain. Or use predict."
    )


def check_codings(name_lists: Iterable[Sequence[str]], predictors: Sequence[str]) -> None:
    terms = [item for names in name_lists for item in group_by_term(names, predictors).items()]
    keys, codings = {key for key, _ in terms}, dict[object, object]()
    for key, term in terms:
        # Two polynomials of different degrees share their first columns.
        coding = {frozenset(f for f in column if f.basis != "poly") for column in term.columns}
        coding_kinds = {
            frozenset((f.variable, not f.level, _is_indicator(f)) for f in c) for c in coding
        }
        # Indicators of all levels span the lower-order term, which is then absorbed rather than 0.
        absorbed = {key - {f.variable} for column in coding for f in column if _is_indicator(f)}
        if codings.setdefault(key, coding) != coding or len(coding_kinds) > 1 or absorbed & keys:
            _raise_coding_mismatch(term.label)
