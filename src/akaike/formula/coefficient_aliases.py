"""Match the names that different models give to the same coefficient."""

from collections.abc import Iterable, Sequence

from akaike.formula.coefficient_names import CoefficientKey, parse_coefficient_keys


def build_alias_map(
    name_lists: Iterable[Sequence[str]], predictors: Sequence[str]
) -> dict[str, str]:
    """Map each coefficient name to its first alias: `a:b` equals `b:a`, `g` equals `C(g)`."""
    first_names: dict[CoefficientKey, str] = {}
    aliases: dict[str, str] = {}
    for names in name_lists:
        keys = parse_coefficient_keys(names, predictors)
        # One model has both aliases, as two separate columns.
        has_duplicates = len(set(keys)) < len(keys)
        for name, key in zip(names, keys, strict=True):
            first_name = first_names.setdefault(key, name)
            aliases[name] = name if has_duplicates else first_name
    return aliases
