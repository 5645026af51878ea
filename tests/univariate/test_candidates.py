"""Candidate family selection, comparability of likelihoods, and input validation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from akaike.data.table import FrameTable
from akaike.runtime.errors import InputError
from akaike.univariate.candidates import fit_families

COUNTS = [0, 1, 1, 2, 3, 3, 5, 9]


def get_discrete_flags(fits):
    return {fit.family.discrete for fit in fits}


def test_default_candidates_depend_on_values():
    assert get_discrete_flags(fit_families(COUNTS)[0]) == {True, False}
    assert get_discrete_flags(fit_families(COUNTS, kind="counts")[0]) == {True}
    assert get_discrete_flags(fit_families(COUNTS, censored=[0] * 7 + [1])[0]) == {False}
    fits, notes = fit_families([-1, 2, 3, 7, 4, 4.5])
    assert "gamma" not in [fit.name for fit in fits]
    assert "cannot produce the value -1 at row 0" in notes[0]
    assert len({id(fit.sample) for fit in fits}) == 1


def test_continuous_family_is_discretised_for_comparison_with_counts():
    (count_fit, rounded_fit), notes = fit_families(COUNTS, {"a": "poisson", "b": "exponential"})
    distribution, x = rounded_fit.distribution, np.array(COUNTS)
    assert rounded_fit.loglik == pytest.approx(
        np.log(distribution.cdf(x + 0.5) - distribution.cdf(x - 0.5)).sum()
    )
    assert (count_fit.name, count_fit.measure, rounded_fit.measure) == (
        "a",
        "probability",
        "probability",
    )
    assert "rounded=1" in notes[0]


def test_unsupported_count_family_does_not_trigger_rounding():
    (count_fit, normal_fit), notes = fit_families([0.5, 1, 4], ["poisson", "normal"])
    assert (list(count_fit.flags), normal_fit.measure, notes) == (["unsupported"], "density", [])


def test_missing_rows_are_dropped_and_labels_are_preserved():
    values = pd.Series([1.5, None, 0, 4], index=list("abcd"), name="hours")
    (fit,), notes = fit_families(values, ["weibull"])
    assert notes == ["Dropped 1 row with a missing value in 'hours'."]
    assert list(fit.sample.index) == ["a", "c", "d"]
    assert "c" in fit.flags["unsupported"].split("row")[1]


def test_table_columns_and_reordered_series_match_arrays():
    frame = pd.DataFrame({"x": [1.5, 2, 4, 8], "on": [False, True, False, False]})
    results = [
        fit_families([1.5, 2, 4, 8], "gamma", censored=[0, 1, 0, 0]),
        fit_families(frame.x, "gamma", censored=frame.on[::-1]),
        fit_families("x", "gamma", censored="on", table=FrameTable(frame)),
        fit_families(frame.x, "gamma", upper=[1.5, np.inf, 4, 8]),
    ]
    assert len({fits[0].loglik for fits, _ in results}) == 1


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([], {}, "no values"),
        ([np.nan], {}, "no values"),
        ([1, np.inf], {}, "row 1 is infinite"),
        (["a", "b"], {}, "'a'"),
        (np.ones((3, 2)), {}, "one column"),
        (3, {}, "one column"),
        ([1, 2], {"censored": [1]}, "one for each"),
        ([1, 2], {"censored": [1, 2]}, "True or 1"),
        ([1, 2], {"censored": [1, 1]}, "same side"),
        ([1, 2], {"censored": [0, 1], "upper": [1, 2]}, "not both"),
        ([1, 2], {"upper": [1, 1]}, "above its upper end"),
        ([1, 2], {"rounded": 0}, "positive width"),
        ([1, 2], {"rounded": 1e-20}, "finer"),
        ([1, 2], {"rounded": 0.5, "candidates": ["poisson"]}, "1 apart"),
        ([1, 2], {"candidates": ["wiebull"]}, "Did you mean 'weibull'"),
        ([1, 2], {"candidates": ["t", "t"]}, "twice"),
        ([1, 2], {"candidates": []}, "no candidates"),
        ([1, 2], {"candidates": [3]}, "not a distribution"),
        ([1, 2], {"candidates": [stats.binom]}, "whole number"),
        ([1, 2], {"kind": "count"}, "Did you mean 'counts'"),
        ([1, 2.5], {"kind": "counts"}, "2.5 at row 1"),
    ],
)
def test_invalid_input_is_rejected(values, options, message):
    with pytest.raises(InputError, match=message):
        fit_families(values, **options)


def test_dask_series_is_rejected():
    series = pytest.importorskip("dask.dataframe").from_pandas(pd.Series([1.0, 2, 4]), 1)
    with pytest.raises(InputError, match="in memory"):
        fit_families(series, ["normal"])
