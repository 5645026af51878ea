"""Printing of results in the requested output format."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from akaike.display import formats
from akaike.display.sections import Section
from akaike.display.terminal import format_sections


def _is_colour_enabled() -> bool:
    is_disabled = os.environ.get("NO_COLOR") or os.environ.get("TERM", "dumb") == "dumb"
    return sys.stdout.isatty() and not is_disabled


def print_to_stderr(text: str) -> None:
    """Flush standard output, then print `text` to standard error unless it is empty."""
    sys.stdout.flush()
    if text:
        print(text, file=sys.stderr)


def print_result(
    output_format: str,
    format_text: Callable[[bool], str],
    document: Mapping[str, object],
    sections: Sequence[Section],
    notes: Sequence[str] = (),
    extras: Sequence[Section] = (),
    frame: pd.DataFrame | None = None,
) -> None:
    """Print a result in `output_format`.

    The table format calls `format_text` with whether to use colour, and JSON serialises `document`.
    `extras` are additional tables requested by flags. CSV contains one table: the first of
    `extras`, otherwise `frame`, otherwise the first of `sections`.
    """
    all_sections = [*sections, *extras]
    if output_format == "table":
        print(format_text(_is_colour_enabled()))
    elif output_format == "json":
        print(formats.format_json(document, extras), end="")
    elif output_format == "markdown":
        print(formats.format_markdown(all_sections, notes), end="")
    elif output_format == "latex":
        print(formats.format_latex(all_sections), end="")
        print_to_stderr(format_sections([], notes))
    else:
        table = (extras or sections)[0].frame if extras or frame is None else frame
        print(formats.format_csv(table), end="")
        print_to_stderr(format_sections(extras[1:], notes))
