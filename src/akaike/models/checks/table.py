"""All the checks that apply to a fit, in one table."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from akaike.core.fit import FittedModel
from akaike.core.pit_values import CheckResult
from akaike.core.sample import Sample
from akaike.data.columns import LabelColumn
from akaike.formula.evaluate import Evaluator
from akaike.formula.groups import Groups
from akaike.models.checks import tests
from akaike.models.checks.messages import format_check_sentence
from akaike.models.checks.residuals import QuantileResiduals
from akaike.models.checks.time_axes import read_times
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError

#: The family-wise false positive rate. The remainder of 5% allows for approximation error.
FAMILYWISE_LEVEL = 0.03
_MAX_GROUPINGS, _MIN_GROUPS = 10, 5


def _iter_candidate_groupings(residuals: QuantileResiduals) -> Iterator[tuple[str, LabelColumn]]:
    """Yield the text columns outside the model that resemble site or subject identifiers."""
    sample = residuals.fit.sample.get_rows()
    candidates = sample.table.iter_unused_label_columns(residuals.pit.columns, _MAX_GROUPINGS)
    for name, labels in candidates:
        labels = labels.take(sample.positions).drop_unused_levels()
        if _MIN_GROUPS <= len(labels.levels) <= sample.n / 2 and not labels.is_missing().any():
            yield name, labels


def _get_random_groupings(fit: FittedModel) -> list[Groups]:
    """Return the grouping factors of the random terms, by decreasing number of groups."""
    sample = fit.sample.get_rows()
    evaluator = Evaluator(sample.table, sample.positions, sample.counts, {})
    factors = dict.fromkeys(term.group for formula in fit.formulas for term in formula.random)
    return sorted((Groups.from_nodes(nodes, evaluator) for nodes in factors), key=len, reverse=True)


def _check_order_in_innermost(
    residuals: QuantileResiduals, name: str, times: Floats
) -> list[tuple[Groups, CheckResult]]:
    """Run the order test within each innermost factor whose groups span several times.

    Crossed factors are all innermost.
    """
    results = list[tuple[Groups, CheckResult]]()
    for factor in _get_random_groupings(residuals.fit):
        if not any(inner.is_nested_in(factor) for inner, _ in results):
            result = tests.check_order(residuals, name, times, factor.codes)
            results += [] if np.isnan(result.p) else [(factor, result)]
    return results


def _iter_check_results(
    residuals: QuantileResiduals, groups: str | None, time: str | None, time_axes: Sequence[str]
) -> Iterator[tuple[str, CheckResult | None]]:
    pit, sample = residuals.pit, residuals.fit.sample.get_rows()
    if "distribution" in pit.applicable_checks:
        yield "distribution", tests.check_distribution(residuals)
    if "dispersion" in pit.applicable_checks:
        yield "dispersion", tests.check_dispersion(residuals)
    if pit.zeros is not None:
        yield "zeros", tests.check_zeros(pit.zeros, sample.counts)
    if "curvature" in pit.applicable_checks:
        yield "curvature", tests.check_curvature(residuals)
    if "variance" in pit.applicable_checks:
        yield "variance", tests.check_variance(residuals)
    labels = None if groups is None else sample.table.get_labels(groups).take(sample.positions)
    order_results = list[CheckResult]()
    for name in time_axes if time is None else [time]:
        times = read_times(sample, name)
        order_results.append(tests.check_order(residuals, name, times, None))
        if labels is not None:
            order_results.append(tests.check_order(residuals, name, times, labels.codes))
        elif innermost := _check_order_in_innermost(residuals, name, times):
            order_results += [result for _, result in innermost]
            if time is not None:
                factor = innermost[0][0]
                groups = factor.name
                labels = LabelColumn(factor.codes, tuple(factor.levels))
    if labels is None:
        cluster_results = (
            tests.check_clusters(residuals, *pair) for pair in _iter_candidate_groupings(residuals)
        )
        yield "clusters", tests.select_most_significant(cluster_results)
    else:
        yield "clusters", tests.check_clusters(residuals, str(groups), labels)
    if order_results:
        yield "order", tests.select_most_significant(order_results) or order_results[0]
    yield from ((name, run_check()) for name, run_check in pit.specific_checks.items())


def run_checks(
    residuals: QuantileResiduals, groups: str | None, time: str | None, time_axes: Sequence[str]
) -> dict[str, CheckResult]:
    """Return the result of each applicable check. If `time` is None, `order` tests `time_axes`."""
    with np.errstate(all="ignore"):
        results = dict(_iter_check_results(residuals, groups, time, time_axes))
    return {name: result for name, result in results.items() if result is not None}


def get_failed_checks(results: Mapping[str, CheckResult]) -> list[str]:
    test_count = sum(not np.isnan(result.p) for result in results.values())
    return [name for name, result in results.items() if result.p * test_count < FAMILYWISE_LEVEL]


@np.errstate(all="ignore")
def check_response_order(sample: Sample, time_axes: Sequence[str]) -> CheckResult | None:
    """Run the `order` check on the ranks of the response, for models without residuals."""
    if sample.y is None:
        return None
    rows = np.flatnonzero(sample.counts)
    ranks = pd.Series(sample.y[rows]).rank().to_numpy()
    series = np.zeros(len(rows), np.intp)
    basis = np.full((1, len(rows)), len(rows) ** -0.5)
    return tests.select_most_significant(
        tests.measure_serial_correlation(
            name, read_times(sample, name)[rows], series, ranks - ranks.mean(), basis
        )
        for name in time_axes
    )


def build_check_table(
    residuals: QuantileResiduals,
    groups: str | None = None,
    time: str | None = None,
    time_axes: Sequence[str] = (),
) -> pd.DataFrame:
    for option, name in (("groups", groups), ("time", time)):
        if not isinstance(name, str | None):
            raise InputError(f"{option} must be the name of a column, not a {type(name).__name__}.")
    results = run_checks(residuals, groups, time, time_axes)
    p = np.array([result.p for result in results.values()], dtype=np.float64)
    fails = np.isin(list(results), get_failed_checks(results))
    sentences = [
        format_check_sentence(name, result, has_failed, residuals.fit)
        for (name, result), has_failed in zip(results.items(), fails, strict=True)
    ]
    statistics = np.array([result.statistic for result in results.values()], dtype=np.float64)
    return pd.DataFrame(
        {"statistic": statistics, "p": p, "fails": fails, "sentence": sentences},
        pd.Index(list(results), name="check"),
    )
