"""Terminal text: escaping of control characters, and widths in character cells."""

import re
import sys
from collections.abc import Iterable

lazy from rich.cells import cell_len, chop_cells
lazy from rich.console import Console
lazy from rich.text import Text

LINE_WIDTH = 80
# Control characters, line separators, bidirectional marks, lone surrogates, and two code points
# that XML forbids.
_UNSAFE_CHARACTERS = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_ASCII_FALLBACKS = {
    "━": "=", "╸": "-", "−": "-", "×": "x", "±": "+/-", "∞": "inf", "ĉ": "c-hat", "θ": "theta",
}  # fmt: skip


def sanitize_text(text: object) -> str:
    r"""Return `text` on one line, with each control character escaped, as in `\x1b`."""
    return _UNSAFE_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def _is_encodable(text: str) -> bool:
    try:
        text.encode(getattr(sys.stdout, "encoding", None) or "utf-8")
    except UnicodeEncodeError:
        return False
    return True


def make_encodable(text: str) -> str:
    """Replace characters that standard output cannot encode, as on cp1252, with ASCII."""
    if _is_encodable(text):
        return text
    return "".join(c if _is_encodable(c) else _ASCII_FALLBACKS.get(c, ascii(c)[1:-1]) for c in text)


def measure_width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def pad_text(text: str, width: int, align_right: bool = False) -> str:
    padding = " " * (width - measure_width(text))
    return padding + text if align_right else text + padding


def truncate_text(text: str, max_width: int) -> str:
    """Truncate the middle of `text`, because long names often differ only at the end."""
    if measure_width(text) <= max_width:
        return text
    tail = chop_cells(text[::-1], max_width // 3)[0][::-1]
    return f"{chop_cells(text, max_width - measure_width(tail) - 3)[0]}...{tail}"


def wrap_text(
    text: str, max_width: int = LINE_WIDTH, first_prefix: str = "", next_prefix: str = ""
) -> list[str]:
    """Sanitise and wrap `text` to `max_width`.

    The first line starts with `first_prefix`, and the others with `next_prefix`.
    """
    prefix_width = max(measure_width(first_prefix), measure_width(next_prefix))
    available_width = max_width - prefix_width
    lines = [make_encodable(sanitize_text(text))]
    if measure_width(lines[0]) > available_width:
        wrapped = Text(lines[0]).wrap(Console(), available_width, overflow="fold")
        lines = [line.plain.rstrip(" ") for line in wrapped]
    return [(next_prefix if i else first_prefix) + line for i, line in enumerate(lines)]


def format_notes(notes: Iterable[str]) -> list[str]:
    return [
        line
        for note in notes
        for line in wrap_text(note, first_prefix="Note: ", next_prefix=" " * 6)
    ]
