"""Formatting of numbers for display."""

import math

_SIGNIFICANT_DIGITS = 4


def format_number(value: float, spec: str) -> str:
    return "-" if math.isnan(value) else format(value, spec)


def format_rounded(value: float, decimals: int | None = None) -> str:
    """Round `value` to `decimals`, or to four significant digits but at least an integer."""
    if not abs(value) < 1e10 or (decimals is None and 0 < abs(value) < 1e-4):
        return format_number(value, f".{_SIGNIFICANT_DIGITS - 1}e")
    if decimals is None:
        decimals = (
            max(_SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(abs(value))), 0) if value else 0
        )
    return f"{value:z.{decimals}f}"


def format_large_count(value: int) -> str:
    """Format an integer, which may exceed the range of a float."""
    if value < 10**12:
        return f"{value:,}"
    log_value = math.log10(value)
    exponent = math.floor(log_value + 0.002)  # Avoid printing a mantissa of 9.96 as 10.0.
    return f"{10 ** (log_value - exponent):.1f}e{exponent}"
