"""Formula parts and random terms that a search may omit."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from akaike.data.table import Table
from akaike.formula.formula import PART_NAMES, Formula
from akaike.formula.terms import parse_formula
from akaike.runtime.errors import InputError, format_list, format_suggestion
from akaike.selection.constraints import to_list

MAX_OPTIONAL_PARTS = 8


class OptionalPart(NamedTuple):
    label: str
    #: The name of a part, or the keys of random terms that are included or omitted together.
    keys: frozenset[object]


def _parse_optional_part(text: object, formula: Formula, table: Table) -> OptionalPart:
    available = [*formula.parts, *(term.text for term in formula.random)]
    if (name := text.strip().removesuffix("()") if isinstance(text, str) else "") in formula.parts:
        return OptionalPart(name, frozenset([name]))
    if name in PART_NAMES:
        raise InputError(f"optional names {name}, which the formula lacks. Add {name}(1) to it.")
    if "|" in name:
        parsed = parse_formula(f"{formula.response.text} ~ {name}", table)
        random_texts = {term.key: term.text for term in formula.random}
        keys = [term.key for term in parsed.random]
        if keys and random_texts.keys() >= set(keys) and not (parsed.terms or parsed.parts):
            return OptionalPart(random_texts[keys[0]] if len(keys) == 1 else name, frozenset(keys))
    available_text = f"It has {format_list(available)}." if available else "It has none."
    raise InputError(
        f"optional names {text!r}, which is not a part or a random term of the formula."
        f"{format_suggestion(name, available)} {available_text} Every other term is optional "
        "already."
    )


def parse_optional_parts(optional: object, formula: Formula, table: Table) -> list[OptionalPart]:
    texts = [] if optional is None else to_list(optional)
    parsed_parts = (_parse_optional_part(text, formula, table) for text in texts)
    parts = list({part.keys: part for part in parsed_parts}.values())
    keys = [key for part in parts for key in part.keys]
    if len(set(keys)) < len(keys):
        raise InputError("optional names one random term twice. List each term separately.")
    if len(parts) > MAX_OPTIONAL_PARTS:
        raise InputError(
            f"optional takes at most {MAX_OPTIONAL_PARTS} entries, not {len(parts)}, because each "
            "doubles the search space."
        )
    return parts


def remove_optional_parts(
    formula: Formula, optional_parts: Collection[OptionalPart]
) -> tuple[Formula, list[int]]:
    """Return `formula` without `optional_parts`, and the indices of the remaining terms."""
    keys = {key for part in optional_parts for key in part.keys}
    term_indices = [
        term for term in range(len(formula.terms)) if formula.get_part_name(term) not in keys
    ]
    parts = {name: offsets for name, offsets in formula.parts.items() if name not in keys}
    random = tuple(term for term in formula.random if term.key not in keys)
    reduced = formula.select_terms(term_indices)
    term_parts = reduced.term_parts * bool(parts)
    return replace(reduced, parts=parts, random=random, term_parts=term_parts), term_indices
