"""The coefficient table of a single fit."""

import numpy as np
import pandas as pd

from akaike.core.fit import FittedModel
from akaike.core.sample import Sample
from akaike.criteria.folds import encode_column
from akaike.criteria.options import check_chat, require_quasi_family
from akaike.criteria.scorer import Scorer
from akaike.models.regression.subjects import MIN_SANDWICH_CLUSTERS
from akaike.runtime.errors import InputError, add_notes, format_count


def _cluster_by_column(fit: FittedModel, robust: bool, groups: str) -> FittedModel:
    """Return `fit` with the values of column `groups` as its independent clusters."""
    if not robust:
        raise InputError(f"groups={groups!r} applies only to robust errors. Add robust=True.")
    if fit.group_columns:
        raise InputError("A mixed model's robust errors cluster by its own groups. Omit groups.")
    clusters = encode_column(fit.sample.get_rows(), groups, "groups")
    if clusters.max() == 0:
        raise InputError(f"Robust errors need several groups, and {groups!r} has one value.")
    return fit.with_clusters(clusters)


def describe_interval_method(fit: FittedModel, inflation: float) -> str:
    """Name the corrections in the intervals of `fit`, as a phrase; "" if there are none."""
    scaling = f"errors multiplied by {inflation**0.5:.3g}, the root of c-hat" * (inflation > 1)
    return "; ".join(filter(None, [fit.interval_method, scaling]))


def _get_inflation(scorer: Scorer, chat: float | None) -> float:
    if chat is None:
        return scorer.error_inflation
    check_chat(chat)
    if chat > 1:
        require_quasi_family(scorer.fit.selected_fit)
    return scorer.fit.selected_fit.get_error_inflation(chat)


def summarise_fit(
    scorer: Scorer,
    level: float,
    exp: bool,
    robust: bool,
    groups: str | None,
    chat: float | None,
    notes: list[str],
) -> pd.DataFrame:
    fit, inflation = scorer.fit, _get_inflation(scorer, chat)
    if groups is not None:
        fit = _cluster_by_column(fit.selected_fit.explicit_fit, robust, groups)
    elif robust and (subjects := fit.sample.subjects) is not None:
        fit, groups = fit.with_clusters(subjects.codes), subjects.name
    sample = fit.sample
    table, new_notes = fit.build_summary(level, robust, inflation), []
    table.attrs["method"] = describe_interval_method(fit, inflation)
    if robust:
        table.attrs["method"] = f"sandwich errors{f' by {groups}' if groups else ''}"
    if exp and fit.design_names is None:
        raise InputError("exp=True applies only to a regression's coefficients. Omit exp.")
    if (np.isfinite(table["estimate"]) & table["se"].isna()).any():
        new_notes.append(
            "Some estimates have no standard error: the likelihood has a kink or no curvature "
            "there, the fit is at an edge, or no degrees of freedom are left."
        )
    if robust:
        cluster_count = (
            len(np.unique(sample.get_rows().get_unit_codes())) if sample.is_grouped else sample.n
        )
        if cluster_count < MIN_SANDWICH_CLUSTERS:
            count_text = format_count(cluster_count, "group" if sample.is_grouped else "row")
            new_notes.append(f"Robust errors from only {count_text} tend to be too small.")
        if (
            not sample.is_grouped
            and isinstance(sample, Sample)
            and sample.endpoints is not None
            and (sample.endpoints[2] > 0).any()
        ):
            new_notes.append(
                "Robust errors without groups take each row for a different subject. If one has "
                "several rows, add cluster(id) to the formula."
            )
    add_notes(notes, *new_notes)
    if not exp:
        return table
    table = table[[part != "threshold" for part in fit.coefficient_parts]]
    with np.errstate(over="ignore", invalid="ignore"):
        ratios = {name: np.exp(table[name]) for name in ("estimate", "lower", "upper")}
        return table.assign(**ratios, se=ratios["estimate"] * table["se"])
