"""Parse the left side of a formula into a response, and infer its default family."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from akaike.core.frame import ModelFrame
from akaike.core.response import Response
from akaike.data.cells.text import parse_label
from akaike.families.catalogue import FAMILIES
from akaike.families.censoring import CensoredFamily
from akaike.families.family import Family
from akaike.families.zeros import Hurdle, ZeroInflated
from akaike.formula.evaluate import Evaluator, parse_call_options
from akaike.formula.formula import Formula
from akaike.formula.groups import Groups
from akaike.formula.syntax import Node
from akaike.formula.transform import ResponseTransform
from akaike.models.regression.censored import open_boundary_endpoints, read_endpoints
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError, format_list

_ZERO_PARTS = {"zero": ZeroInflated, "hurdle": Hurdle}


def _has_log_term(node: Node) -> bool:
    is_sum = node.kind == "chain" and node.operators[0] in "+-"
    return node.is_call("log") or (is_sum and any(map(_has_log_term, node.children)))


def infer_default_family(
    node: Node, evaluator: Evaluator, has_trials: bool, offsets: Sequence[Node] = ()
) -> str:
    if node.is_call("Surv", "Interval"):
        return "cox" if node.is_call("Surv") else "gaussian"
    if has_trials or node.is_call("cbind"):
        return "binomial"
    if evaluator.is_categorical(node):
        labels = evaluator.evaluate_factor(node)
        if len(labels.levels) <= 2:
            return "binomial"
        return "ordinal" if labels.ordered else "multinomial"
    y = evaluator.evaluate(node) if node.kind == "name" else np.array([np.nan])
    has_exposure = any(_has_log_term(part) for offset in offsets for part in offset.children)
    if has_exposure and ((y >= 0) & (y == np.rint(y))).all():
        return "poisson"
    is_binary = y[0] in (0, 1) and ((y == 0) | (y == 1)).all() and y.min() < y.max()
    return "binomial" if is_binary else "gaussian"


def read_binary_response(node: Node, evaluator: Evaluator) -> tuple[Floats, str]:
    labels = evaluator.evaluate_factor(node)
    if len(labels.levels) == 2:
        note = f"{node.text} is binary: the event is {labels.levels[1]!r}."
        return labels.codes.astype(np.float64), note
    if len(labels.levels) == 1 and isinstance(labels.levels[0], bool | np.bool_):
        return np.full(evaluator.row_count, float(labels.levels[0])), ""
    raise InputError(
        f"The response {node.text} must be numbers or have two levels, and it has "
        f"{len(labels.levels):,}: {format_list(map(repr, labels.levels), 5)}."
        + " For labels, use family='ordinal' or 'multinomial'."
        * (len(labels.levels) > 2)
    )


def apply_formula_parts(family: Family, formula: Formula) -> Family:
    if "dispersion" in formula.parts and not family.has_dispersion:
        raise InputError(
            f"The {family.name} family has no dispersion, so it takes no dispersion()."
        )
    if formula.strata and family.measure != "partial":
        raise InputError(
            "strata() is only for family='cox'. For another family, make that column a term, or "
            "put it in dispersion()."
        )
    if formula.random and not family.supports_random_effects:
        raise InputError(
            f"The {family.name} family takes no random effects such as {formula.random[0].text}."
            + " Use strata(), or a family such as weibull." * (family.measure == "partial")
        )
    for part in (part for part in _ZERO_PARTS if part in formula.parts):
        if part not in family.zero_parts:
            supporting_families = [
                name for name, family_class in FAMILIES.items() if part in family_class.zero_parts
            ]
            raise InputError(
                f"The {family.name} family takes no {part}(). Those that do are "
                f"{format_list(supporting_families, len(supporting_families))}."
                + " This one takes hurdle()."
                * bool(family.zero_parts)
            )
        return _ZERO_PARTS[part](family)
    return family


def _read_successes_and_failures(node: Node, evaluator: Evaluator) -> tuple[Floats, Floats]:
    successes, failures = (evaluator.evaluate_finite(part) for part in node.children)
    trials = successes + failures
    if (is_invalid := (trials <= 0) | (trials != np.round(trials))).any():
        raise InputError(
            f"{node.text} must hold whole numbers of at least 0: "
            f"see {evaluator.format_row(int(is_invalid.argmax()))}."
        )
    return successes / trials, trials


def _read_proportion(node: Node, evaluator: Evaluator, trials: Floats | None) -> tuple[Floats, str]:
    """Convert success counts, proportions or two integer codes to proportions, with a note."""
    y = evaluator.evaluate_finite(node)
    if trials is None:
        extrema = evaluator.fitted_state.setdefault(("codes", node), (y.min(), y.max()))
        low, high = extrema
        are_integer_codes = low < high and extrema != (0, 1) and low % 1 == high % 1 == 0
        if are_integer_codes and np.isin(y, extrema).all():
            return 1.0 * (y == extrema[1]), f"{node.text} is binary: the event is {extrema[1]:g}."
        return y, ""
    is_proportion = bool((y != np.round(y)).any() and (y >= 0).all() and (y <= 1).all())
    if not evaluator.fitted_state.setdefault(("proportion", node), is_proportion):
        return y / trials, ""
    # A proportion is usually rounded, so it represents the nearest integer number of successes.
    decimals = next((d for d in range(2, 9) if (np.round(y, d) == y).all()), 7)
    decimals = evaluator.fitted_state.setdefault(("decimals", node), decimals)
    nearest = np.round(y * trials) / trials
    is_close = np.abs(nearest - y) <= 0.5001 * 10.0**-decimals
    return np.where(is_close, nearest, y), f"{node.text} is taken as the proportion of successes."


def _find_subtracted_columns(node: Node) -> Iterator[str]:
    signs = ("+", *node.operators) if node.kind == "chain" else ("+",) * len(node.children)
    for sign, part in zip(signs, node.children, strict=True):
        yield from part.iter_columns() if sign == "-" else _find_subtracted_columns(part)


def _reject_outcome_predictors(formula: Formula) -> None:
    """Raise if a column of the response is also a predictor.

    A start time and the origin of a duration such as `exit - entry` are allowed, because they are
    known in advance.
    """
    response = formula.response
    allowed = set(_find_subtracted_columns(response))
    if response.is_call("Surv") and len(response.children) == 3:
        allowed.update(response.children[0].iter_columns())
    for name in response.iter_columns():
        if name in formula.predictors and name not in allowed:
            raise InputError(
                f"Column {name!r} is part of the response {response.text}, so it cannot be on the "
                "right-hand side: the model would predict the outcome from itself."
                + " For an effect that changes over time, split the rows with "
                "Surv(start, stop, event) and use start." * response.is_call("Surv")
            )


def _read_censored_response(
    formula: Formula, frame: ModelFrame, family: Family, precision: Floats
) -> Response:
    node, evaluator = formula.response, frame.build_evaluator()
    endpoints, note = read_endpoints(node, evaluator)
    _reject_outcome_predictors(formula)
    strata, notes = None, tuple[str, ...]([note] if note else [])
    if family.measure == "partial" and node.is_call("Surv"):
        strata = Groups.from_nodes(formula.strata, evaluator).codes
        notes += ("Cox's AICc and BIC take n as the number of events.",)
    elif family.measure == "density":
        endpoints = open_boundary_endpoints(endpoints, family.mean_range)
        family = CensoredFamily(family, *endpoints)
    else:
        raise InputError(
            f"{node.text} needs a continuous family with no hurdle, such as weibull, lognormal or "
            f"gaussian, and not {family.name}."
        )
    y = np.where(endpoints[0] > -np.inf, endpoints[0], endpoints[1])
    name = node.children[-2].text if node.is_call("Surv") else node.text
    sample = replace(frame.build_sample(y, name), endpoints=endpoints, strata=strata)
    return Response(sample, y, precision, family=family, notes=notes)


def _require_level_order(node: Node, evaluator: Evaluator) -> None:
    """Raise if text levels are only in alphabetical order, which puts "high" before "low"."""
    source = node.children[0] if node.kind == "call" else node
    if source.kind != "name" or (node.kind == "call" and "levels" in parse_call_options(node)):
        return
    labels = evaluator.table.get_labels(str(source.value))
    text_labels = [
        label for label in labels.levels if isinstance(label, str) and parse_label(label) is None
    ]
    if (
        text_labels
        and text_labels == sorted(text_labels)
        and len(labels.levels) > 2
        and not labels.ordered
    ):
        raise InputError(
            f"An ordinal response needs an order, and {source.text} is text: "
            f"{format_list(map(repr, labels.levels))}. List its levels from lowest to highest, as "
            f"C({source.text}, levels=[...]), or make it numbers or an ordered categorical."
        )


def _read_uncensored_response(
    node: Node, frame: ModelFrame, family: Family, precision_values: Floats | None
) -> Response:
    evaluator = frame.build_evaluator()
    columns = list(dict.fromkeys(node.iter_columns()))
    precision = np.ones(evaluator.row_count) if precision_values is None else precision_values
    name, note, transform = columns[0], "", None
    if family.measure == "partial":
        raise InputError(f"family='cox' needs a response such as Surv({name}, event).")
    if node.is_call("cbind"):
        if (
            family.weight_option != "trials"
            or len(node.children) != 2
            or precision_values is not None
        ):
            raise InputError(
                f"{node.text} must be cbind(successes, failures), with family='binomial' and no "
                "trials."
            )
        y, precision = _read_successes_and_failures(node, evaluator)
        name = node.children[0].text
    elif family.is_categorical:
        labels = evaluator.evaluate_factor(
            node if evaluator.is_categorical(node) else Node("call", "C", (node,))
        )
        y = labels.codes.astype(np.float64)
        family = family.with_levels(labels.levels)
        note = family.describe_levels(node.text)
        if family.is_ordered and evaluator.counts is not None:
            _require_level_order(node, evaluator)
    elif evaluator.is_categorical(node):
        y, note = read_binary_response(node, evaluator)
        y = y / precision if family.weight_option == "trials" else y
    elif family.weight_option == "trials":
        y, note = _read_proportion(node, evaluator, precision_values)
        name = name if node.kind == "name" else node.text
    elif node.kind == "name":
        y = evaluator.evaluate(node)
    elif len(columns) > 1:
        raise InputError(
            f"The response {node.text} must be an expression of one column, and it has "
            f"{format_list(columns)}. Compute it as a column first, or use an offset."
        )
    else:
        y = (transform := ResponseTransform(node, evaluator)).y
    has_extra_parameters = family.weight_option == "trials" and len(family.predictors) > 1
    state = evaluator.fitted_state
    if has_extra_parameters and state.setdefault(("one trial", node), precision.max() == 1):
        raise InputError(
            "With one trial per row, zero inflation and overdispersion are not identifiable. Give "
            "trials, or use family='binomial' with no other part."
        )
    sample = replace(frame.build_sample(y, name), levels=family.levels)
    return Response(
        sample, y, precision, family=family, transform=transform, notes=(note,) if note else ()
    )


def read_response(
    formula: Formula, frame: ModelFrame, family: Family, precision_column: str | None
) -> Response:
    node = formula.response
    precision_values = None
    family = apply_formula_parts(family, formula)
    if precision_column is not None:
        precision_values = frame.build_evaluator().evaluate(Node("name", precision_column))
    if node.is_call("Surv", "Interval"):
        precision = np.ones(len(frame.counts)) if precision_values is None else precision_values
        response = _read_censored_response(formula, frame, family, precision)
    else:
        response = _read_uncensored_response(node, frame, family, precision_values)
    response = response.with_values(response.values)
    magnitude = np.abs(response.values).max(initial=0)
    if magnitude and not (response.unsupported_reason or 1e-80 < magnitude < 1e80):
        raise InputError(
            f"The response {node.text} reaches {magnitude:g}, and the limits are 1e±80. Rescale it."
        )
    if response.transform is not None and not response.unsupported_reason:
        response.transform.check_monotone()
    return response
