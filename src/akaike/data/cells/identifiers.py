"""Recognise column names that mark distinct integers as identifiers."""

import re
from functools import lru_cache

from akaike.data.cells.normalisation import normalise_width

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\x00-\x7f]+")
_ENTITY = (
    "row|line|case|obs|observation|record|rec|serial|seq|sample|subject|subj|patient|pat|pt|"
    "participant|respondent|person|student|customer|user|employee|animal|item|order"
)
# "index" and "no" match only alone or after an entity: price index and no_of_rooms are
# measurements.
_IDENTIFIER_NAME = re.compile(
    rf"(?:{_ENTITY})?(?:id|no|nr|index|idx)|(?:{_ENTITY})(?:number|num)|rownames?|unnamed|"
    r"row|serial|subject|patient|participant|respondent|.*番号|連番"
)


@lru_cache(maxsize=4096)
def is_identifier_name(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(normalise_width(name))]
    return "id" in words[:1] + words[-1:] or _IDENTIFIER_NAME.fullmatch("".join(words)) is not None
