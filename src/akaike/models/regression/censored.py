"""Read a censored response: `Surv()` or `Interval()`."""

import numpy as np

from akaike.formula.evaluate import Evaluator
from akaike.formula.syntax import Node
from akaike.runtime.arrays import Bools, Floats
from akaike.runtime.errors import InputError, format_list


def _reject_invalid_rows(
    is_invalid: Bools, evaluator: Evaluator, problem: str, remedy: str
) -> None:
    if is_invalid.any():
        raise InputError(f"{problem} in {evaluator.format_row(int(is_invalid.argmax()))}. {remedy}")


def _read_events(node: Node, evaluator: Evaluator) -> tuple[Bools, str]:
    if evaluator.is_categorical(node) and not node.is_comparison:
        labels = evaluator.evaluate_factor(node)
        codes = list(labels.levels)
    else:
        codes = np.unique(evaluator.evaluate_finite(node)).tolist()
    codes = evaluator.fitted_state.setdefault(("status", node), codes)
    if not (set(codes) <= {0, 1} or set(codes) == {1, 2}):
        formatted_codes = [f"{code:g}" if isinstance(code, float) else repr(code) for code in codes]
        raise InputError(
            f"The event of Surv() must be true or false, 0/1 or 1/2, and {node.text} has "
            f"{format_list(formatted_codes, 5)}. Name the event, as in "
            f"Surv(time, {node.text} == {formatted_codes[-1]})."
        )
    note = f"{node.text} is coded 1/2, so 2 is the event, as in R." * (2 in codes)
    return evaluator.evaluate_finite(node) == (2 if note else 1), note


def _read_survival(node: Node, evaluator: Evaluator) -> tuple[Floats, str]:
    *times, status = node.children
    stop = evaluator.evaluate_finite(times[-1])
    event, note = _read_events(status, evaluator)
    start = evaluator.evaluate_finite(times[0]) if len(times) == 2 else np.full(len(stop), -np.inf)
    for time, values in zip(times[::-1], (stop, start), strict=False):
        _reject_invalid_rows(
            values < 0, evaluator, f"The time {time.text} is negative", "Correct or remove it."
        )
    problem = f"The stop {times[-1].text} is not after the start {times[0].text}"
    _reject_invalid_rows(stop <= start, evaluator, problem, "Correct the times, or remove the row.")
    if not evaluator.fitted_state.setdefault(("events", node), event.any()):
        raise InputError(
            f"{node.text} has no events: every row is censored, so no model can be fitted. "
            f"Check that {status.text} is 1 or true for an event."
        )
    return np.array([stop, np.where(event, stop, np.inf), start]), note


def _read_interval(node: Node, evaluator: Evaluator) -> Floats:
    lower, upper = (evaluator.evaluate(part) for part in node.children)
    lower = np.where(np.isnan(lower), -np.inf, lower)
    upper = np.where(np.isnan(upper), np.inf, upper)
    problem = f"The upper end of {node.text} is below the lower"
    _reject_invalid_rows(upper < lower, evaluator, problem, "Swap the ends, or correct them.")
    return np.array([lower, upper, np.full(len(lower), -np.inf)])


def read_endpoints(node: Node, evaluator: Evaluator) -> tuple[Floats, str]:
    """Return each row's lower bound, upper bound and entry time, and a note or "".

    Open endpoints are infinite.
    """
    if node.is_call("Surv") and len(node.children) in (2, 3) and not node.options:
        return _read_survival(node, evaluator)
    if node.is_call("Interval") and len(node.children) == 2 and not node.options:
        return _read_interval(node, evaluator), ""
    raise InputError(
        f"{node.text} cannot be read. Write Surv(time, event), Surv(start, stop, event) or "
        "Interval(lower, upper)."
    )


def open_boundary_endpoints(endpoints: Floats, support: tuple[float, float]) -> Floats:
    """Make endpoints on the boundary of `support`, such as an entry time of 0, infinite."""
    lower, upper, entry = endpoints
    low, high = support
    return np.array(
        [
            np.where((lower <= low) & (lower < upper) & (upper < high), -np.inf, lower),
            np.where((upper >= high) & (lower < upper), np.inf, upper),
            np.where(entry <= low, -np.inf, entry),
        ]
    )
