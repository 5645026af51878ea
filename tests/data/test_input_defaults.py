"""Tests of defaults and limits that depend on the input."""

import datetime as dt
import tracemalloc

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.linear_model import Ridge

import akaike as ak


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, 40))
    return pd.DataFrame({"y": 10 + x + rng.normal(size=40), "x": x, "z": z})


@pytest.mark.parametrize("load", [pd.DataFrame, lambda frame: dd.from_pandas(frame, npartitions=4)])
def test_dot_omits_mostly_missing_columns(data, load):
    data["z"] = data["z"].mask(data.index < 20)
    sparse = data.assign(comments=["late", "Late"] * 3 + [" "] * 34, retest=data["y"][21:])
    fit = ak.fit("y ~ .", load(sparse))
    assert list(fit.coef.index) == ["Intercept", "x", "z"]
    assert fit.loglik == pytest.approx(ak.fit("y ~ x + z", data).loglik)
    assert any("comments and retest: more than half" in note for note in fit.notes)


def test_dot_omits_same_columns_when_imputing_unless_named(data):
    data["z"] = data["z"].mask(data.index < 21)
    assert list(ak.fit("y ~ .", data, missing="impute").coef.index) == ["Intercept", "x"]
    explicit_fit = ak.fit("y ~ . + z", data)
    assert explicit_fit.n == 19
    assert not any("'.'" in note for note in explicit_fit.notes)


def test_list_of_dicts_is_one_table(data):
    records = data.to_dict("records")
    del records[0]["x"]
    fit, expected = ak.fit("y ~ x", records), ak.fit("y ~ x", data[1:])
    assert (fit.n, fit.loglik) == (39, pytest.approx(expected.loglik))
    np.testing.assert_allclose(fit.predict(records[1:3]), expected.predict(data[1:3]))
    assert ak.fit("y ~ x", [data.to_dict("list")] * 2).n == 40
    with pytest.raises(ak.InputError, match=r"data\[40\] must be a dict"):
        ak.fit("y ~ x", [*records, 3])


def test_duration_unit_is_stated(data, tmp_path):
    data["elapsed"] = pd.to_timedelta(np.arange(1, 41), unit="h")
    expected = 24 * np.polyfit(np.arange(1, 41), data["y"], 1)[0]
    workbook = openpyxl.Workbook()
    for row in [["y", "elapsed"], *zip(data["y"], data["elapsed"], strict=True)]:
        workbook.active.append(row)
    workbook.save(path := tmp_path / "data.xlsx")
    for source in (data, data.astype(object), dd.from_pandas(data, npartitions=2), path):
        fit = ak.fit("y ~ elapsed", source)
        assert fit.coef["elapsed"] == pytest.approx(expected)
        assert any("elapsed" in note and "days" in note for note in fit.notes)
    assert any("days" in note for note in ak.distributions(data["elapsed"], ["normal"]).notes)


@pytest.mark.parametrize("cell", ["XFD1048576", "XFD1", "A1048576", "CV500000", "H20"])
@pytest.mark.parametrize("value", ["checked", 7, " "])
def test_outlying_cell_does_not_change_fit_or_allocate_its_range(data, tmp_path, cell, value):
    workbook = openpyxl.Workbook()
    workbook.active.append(["group", "y", "x"])
    for index, (y, x, _) in enumerate(data.to_numpy()):
        workbook.active.append([{0: "a", 20: "b"}.get(index), y, x])
    workbook.active.merge_cells("A2:A21")
    workbook.active.merge_cells("A22:A41")
    workbook.active[cell] = value
    workbook.save(path := tmp_path / "data.xlsx")
    expected = ak.fit("y ~ group + x", data.assign(group=np.repeat(["a", "b"], 20))).loglik
    tracemalloc.start()
    try:
        frame = ak.read(path)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()
    assert ak.fit("y ~ .", frame).loglik == pytest.approx(expected)


def test_parquet_with_polars_time_and_128_bit_columns(tmp_path):
    columns = {
        "clock": pl.Series([1_234_567_891, None]).cast(pl.Time),
        "signed": pl.Series([-(2**100), None], dtype=pl.Int128),
        "unsigned": pl.Series([2**127 + 1, 0], dtype=pl.UInt128),
        "nested": pl.Series([[1], [2]], dtype=pl.List(pl.Int128)),
        "size": pl.Series(["small", "large"], dtype=pl.Enum(["small", "large"])),
        "elapsed": [dt.timedelta(hours=6)] * 2,
    }
    pl.DataFrame(columns).write_parquet(path := tmp_path / "data.parquet")
    frame = ak.read(path)
    assert frame["clock"][0] == dt.time(0, 0, 1, 234_567)
    assert frame["signed"].tolist() == [-(2**100), None]
    assert frame["unsigned"].tolist() == [2**127 + 1, 0]
    assert frame["size"].cat.categories.tolist() == ["small", "large"]
    assert frame["elapsed"][0] == dt.timedelta(hours=6)


def compare_estimator(data):
    estimator = ak.Estimator("y ~ x", Ridge())
    return ak.compare([estimator], data.assign(count=10**6), frequencies="count")


@pytest.mark.parametrize(
    ("parameter", "call"),
    [
        ("imputations", lambda data: ak.fit("y ~ x", data, missing="impute", imputations=1001)),
        ("bootstrap", lambda data: ak.select("y ~ x", data, criterion="eic", bootstrap=10**9)),
        ("bootstrap", lambda data: ak.select("y ~ x", data).validate(bootstrap=10**9)),
        ("bootstrap", lambda data: ak.fit("y ~ x", data).score("eic", bootstrap=10**9)),
        ("reps", lambda data: ak.select("y ~ x", data).simulate(reps=10**9)),
        ("reps", lambda data: ak.optimism(stats.norm(), "normal", 10, reps=10**9)),
        ("repeats", lambda data: ak.Folds(repeats=1001)),
        ("n_jobs", lambda data: ak.fit("y ~ x", data, n_jobs=1025)),
        ("at", lambda data: ak.fit("y ~ x", data).effects("x", at=range(10**12))),
        (
            "at",
            lambda data: ak.fit("y ~ x + z", data).effects(
                ["x", "z"], at={"x": range(101), "z": range(100)}
            ),
        ),
        ("degree", lambda data: ak.fit("y ~ poly(x, 101, raw=True)", data)),
        ("df", lambda data: ak.fit("y ~ ns(x, 1001)", data)),
        ("frequencies", compare_estimator),
    ],
)
def test_value_above_limit_is_rejected(data, parameter, call):
    with pytest.raises(ak.InputError, match=rf"\b{parameter}\b.*(limit|from 1 to)"):
        call(data)


@pytest.mark.parametrize("largest_count", [1, 5])
def test_counts_with_log_offset_default_to_poisson(data, largest_count):
    data = data.assign(count=data.index % (largest_count + 1), exposure=np.exp(data["z"]))
    formula = "count ~ 1 + offset(log(exposure))"
    expected = np.log(data["count"].sum() / data["exposure"].sum())
    for source in (data, dd.from_pandas(data, npartitions=2)):
        assert ak.fit(formula, source).coef["Intercept"] == pytest.approx(expected)


def test_other_responses_with_an_offset_keep_their_family(data):
    data = data.assign(event=data.index % 2, count=data.index % 5)
    for formula, link, family in [
        ("event ~ x + offset(log(y))", "cloglog", "binomial"),
        ("x ~ z + offset(log(y))", None, "gaussian"),
        ("count ~ x + offset(y)", None, "gaussian"),
    ]:
        expected = ak.fit(formula, data, family=family, link=link).loglik
        assert ak.fit(formula, data, link=link).loglik == expected


@pytest.fixture
def lifetimes(data):
    return data.assign(start=data["z"].abs(), event=data.index % 2, upper=data["y"] + 1)


@pytest.mark.parametrize(
    ("formula", "column"),
    [
        ("Surv(y, event) ~ x + x:log(y)", "y"),
        ("Surv(y, event == 1) ~ x + strata(event)", "event"),
        ("Surv(start, y, event) ~ . + y", "y"),
        ("Surv(y - start, event) ~ y", "y"),
        ("Interval(y, upper) ~ x + dispersion(upper)", "upper"),
    ],
)
def test_outcome_column_is_rejected_as_predictor(lifetimes, formula, column):
    for entry_point in (ak.fit, ak.select):
        with pytest.raises(ak.InputError, match=f"'{column}' is part of the response"):
            entry_point(formula, lifetimes)


@pytest.mark.parametrize("response", ["Surv(start, y, event)", "Surv(y - start, event)"])
def test_start_time_is_allowed_as_a_predictor(lifetimes, response):
    expected = ak.fit(f"{response} ~ copy", lifetimes.assign(copy=lifetimes["start"])).loglik
    assert ak.fit(f"{response} ~ start", lifetimes).loglik == pytest.approx(expected)


def test_scipy_class_without_parameters_is_not_a_fixed_distribution(data):
    best = ak.distributions(data["y"], [stats.Logistic]).best
    expected = stats.logistic.logpdf(data["y"], *stats.logistic.fit(data["y"])).sum()
    assert (best.k, best.loglik) == (2, pytest.approx(expected))
    with pytest.raises(ak.InputError, match="no parameters"):
        ak.distributions(data["y"], [stats.make_distribution(stats.laplace)])
