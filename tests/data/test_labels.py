"""Tests that numeric-looking labels are preserved in training and prediction data."""

import pickle
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import akaike as ak

SECTIONS = ["3.1", "3.10", "3.2", "3.20"]
SITES = ["001", "002", "010", "100"]
ACCOUNTS = [440086419897912192 + offset for offset in range(4)]
GROUP_INDEX = np.arange(48) % 4


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": 20 + 3.0 * GROUP_INDEX + rng.normal(size=48),
            "x": rng.normal(size=48),
            "event": 1,
            "group": np.array(list("abcd"))[GROUP_INDEX],
            "section": np.array(SECTIONS)[GROUP_INDEX],
            "site": np.array(SITES)[GROUP_INDEX],
        }
    )


def write_file(frame, path, **options):
    writer = {".csv": frame.to_csv, ".xlsx": frame.to_excel, ".parquet": frame.to_parquet}
    writer[path.suffix](path, index=False, **options)
    return path


def get_group_means(data):
    return data.groupby("group")["y"].mean().to_numpy()


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("load", [str, ak.read])
@pytest.mark.parametrize(
    "formula", ["y ~ x + C({})", "y ~ x + (1 | {})", "Surv(y, event) ~ x + strata({})"]
)
def test_trailing_zero_distinguishes_labels(data, tmp_path, suffix, load, formula):
    source = load(write_file(data, tmp_path / f"data.{suffix}"))
    expected = ak.fit(formula.format("group"), data).loglik
    assert ak.fit(formula.format("section"), source).loglik == pytest.approx(expected)


def test_label_column_is_still_numeric_as_a_predictor(data, tmp_path):
    path = write_file(data, tmp_path / "data.csv")
    expected = ak.fit("y ~ section", data.astype({"section": float})).loglik
    assert ak.fit("y ~ section", path).loglik == pytest.approx(expected)
    assert ak.read(path)["site"].dtype == np.int64


def test_labels_with_decimal_comma_and_total_row(data, tmp_path):
    table = data[["group", "y", "section"]].assign(section=data["section"].str.replace(".", ","))
    path = write_file(table, tmp_path / "data.csv", sep=";", decimal=",")
    path.write_text(path.read_text().replace("\n", "\n;;\n", 3) + "Total;1;\n")
    fit = ak.fit("y ~ 0 + C(section)", path)
    assert list(fit.coef.index) == [f"C(section)[{label}]" for label in SECTIONS]
    np.testing.assert_allclose(fit.coef, get_group_means(data))


def test_fold_groups_survive_file_deletion_and_pickling(data, tmp_path):
    path = write_file(data, tmp_path / "data.csv")
    fit, ranking = ak.fit("y ~ x", path), ak.select("y ~ x", path, cv=ak.Folds(4, groups="section"))
    path.unlink()
    expected = ak.fit("y ~ x", data).score("cv", cv="group")
    assert fit.score("cv", cv=ak.Folds(4, groups="section")) == pytest.approx(expected)
    pickled = pickle.dumps(ranking)
    assert b"event" not in pickled
    pd.testing.assert_frame_equal(pickle.loads(pickled).validate().table, ranking.validate().table)


def test_imputed_datasets_retain_labels(data, tmp_path):
    path = write_file(data, tmp_path / "data.csv")
    assert len(ak.fit("y ~ C(section)", [path, path]).coef) == 4


ACCOUNT_SOURCES = {
    "list": lambda columns, directory: columns,
    "records": lambda columns, directory: pl.DataFrame(columns).to_dicts(),
    "polars": lambda columns, directory: pl.DataFrame(columns),
    "arrow": lambda columns, directory: pa.table(columns),
    "arrow columns": lambda columns, directory: {k: pa.array(v) for k, v in columns.items()},
    "decimal": lambda columns, directory: (
        columns | {"account": [value and Decimal(value) for value in columns["account"]]}
    ),
    "nullable": lambda columns, directory: pd.DataFrame({k: pd.array(columns[k]) for k in columns}),
    "dask": lambda columns, directory: dd.from_pandas(
        ACCOUNT_SOURCES["nullable"](columns, directory), npartitions=3
    ),
    "csv": lambda columns, directory: directory / "data.csv",
    "read csv": lambda columns, directory: ak.read(directory / "data.csv"),
    "parquet": lambda columns, directory: directory / "data.parquet",
    "int128": lambda columns, directory: directory / "int128.parquet",
}


@pytest.mark.parametrize("source", ACCOUNT_SOURCES)
def test_long_integers_with_a_missing_value(data, tmp_path, source):
    columns = {"y": list(data["y"]), "account": [None, *(ACCOUNTS[i] for i in GROUP_INDEX[1:])]}
    table = pl.DataFrame(columns)
    table.write_csv(tmp_path / "data.csv")
    table.write_parquet(tmp_path / "data.parquet")
    table.cast({"account": pl.Int128}).write_parquet(tmp_path / "int128.parquet")
    fit = ak.fit("y ~ 0 + C(account)", ACCOUNT_SOURCES[source](columns, tmp_path))
    assert list(fit.coef.index) == [f"C(account)[{account}]" for account in ACCOUNTS]
    np.testing.assert_allclose(fit.coef, get_group_means(data[1:]))


def test_long_integers_stored_as_floats_are_rejected(data):
    rounded = data.assign(account=ACCOUNTS[0] + 100.0 * GROUP_INDEX)
    with pytest.raises(ak.InputError, match=r"'account'.*floating point"):
        ak.fit("y ~ C(account)", rounded)


@pytest.mark.parametrize("fitted_as", ["text", "file", "numbers"])
@pytest.mark.parametrize("is_saved", [False, True])
def test_padded_label_matches_in_new_rows(data, tmp_path, fitted_as, is_saved):
    path = write_file(data, tmp_path / "data.csv")
    source = {"text": data, "file": path, "numbers": pd.read_csv(path)}[fitted_as]
    model = ak.fit("y ~ C(site)", source)
    if is_saved:
        model.save(tmp_path / "model.json")
        model = ak.load(tmp_path / "model.json")
    new_path = write_file(data[:4], tmp_path / "new.csv")
    for new_data in (new_path, ak.read(new_path), data[:4], {"site": [1, 2, 10, 100]}):
        np.testing.assert_allclose(model.predict(new_data)["mean"], get_group_means(data))


def test_statsmodels_factor_matches_padded_labels(data, tmp_path):
    best = ak.compare([smf.ols("y ~ site", data).fit()]).best
    means = best.predict(write_file(data[:4], tmp_path / "new.csv"))["mean"]
    np.testing.assert_allclose(means, get_group_means(data))


def test_unseen_label_with_equal_numeric_value_is_unknown_group(data, tmp_path):
    path = write_file(data.replace({"3.10": "3.3", "3.20": "3.4"}), tmp_path / "data.csv")
    fit = ak.fit("y ~ 1 + (1 | section)", path)
    means = fit.predict(write_file(data[:2], tmp_path / "new.csv"))["mean"]
    assert means[1] == pytest.approx(fit.coef["Intercept"])
    assert means[0] < means[1] - 3
    assert any("section has an unknown group in 1 row" in note for note in fit.notes)


def test_number_that_matches_two_labels_is_rejected(data):
    with pytest.raises(ak.InputError, match=r"'3\.1' and '3\.10'"):
        ak.fit("y ~ C(section)", data).predict({"section": [3.1]})


def test_numeric_labels_sort_by_value_and_match_formula_constants(data, tmp_path):
    doses = data.assign(dose=np.array(["0.50", "1.25", "02", "10"])[GROUP_INDEX])
    path = write_file(doses, tmp_path / "data.csv")
    fit = ak.fit("y ~ C(dose, reference=2)", path)
    assert fit.coef["Intercept"] == pytest.approx(get_group_means(data)[2])
    np.testing.assert_allclose(fit.effects("dose")["mean"], get_group_means(data))
    expected = ak.fit("dose ~ x", pd.read_csv(path), family="ordinal").loglik
    assert ak.fit("dose ~ x", path, family="ordinal").loglik == pytest.approx(expected)


@pytest.mark.parametrize(
    "entry_point", [ak.fit, ak.select, lambda text, data: ak.compare([text], data)]
)
def test_prediction_notes_count_rows_by_column(data, entry_point):
    model = entry_point("y ~ x + (1 | group)", data)
    model.predict({"x": [0, 0, 0, None, None, 0], "group": ["p", "q", "q", "a", "a", None]})
    notes = " ".join(model.notes)
    assert "group has an unknown group in 3 rows of 6" in notes
    assert "x is missing in 2 rows of 6" in notes
    assert "group is missing in 1 row of 6" in notes
    model.predict(data)
    assert not any("of 6" in note for note in model.notes)


def test_group_differing_in_case_is_rejected(data):
    ranking = ak.select("y ~ x + (1 | group)", data)
    upper_case = data.assign(group=data["group"].str.upper())
    with pytest.raises(ak.InputError, match=r"group has the label 'A'.*'a' only in case"):
        ranking.predict(upper_case)
    with pytest.raises(ak.InputError, match="only in case"):
        ranking.validate(data=upper_case)


def test_read_retains_labels_that_collide_late_in_long_file(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"section": np.repeat(SECTIONS, 6000), "x": rng.normal(size=24_000)})
    frame = ak.read(write_file(table, tmp_path / "data.csv", float_format="%.2f"))
    assert frame["section"].tolist() == table["section"].tolist()
    assert frame["x"].dtype == np.float64
