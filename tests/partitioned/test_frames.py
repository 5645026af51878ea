"""Results for a Dask frame match those for in-memory data, or raise `InputError`."""

import pickle
import subprocess
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import akaike as ak
from akaike.partitioned import objective, partitions

TOLERANCES = {"rtol": 1e-8, "atol": 1e-10}


@pytest.fixture(autouse=True)
def _synchronous_scheduler(monkeypatch):
    monkeypatch.setattr(partitions, "SUBSAMPLE_ROW_COUNT", 100)
    with dask.config.set(scheduler="synchronous"):
        yield


def to_dask_frame(frame, partition_count=3):
    return dd.from_pandas(frame, npartitions=partition_count, sort=False)


def get_shared_notes(result):
    """Return the notes without the imputation advice, which does not apply to Dask frames."""
    return [note for note in result.notes if "missing='impute'" not in note]


def assert_same_fit(actual, expected, new_rows=None):
    assert (actual.n, actual.k, actual.flag) == (expected.n, expected.k, expected.flag)
    assert actual.notes == get_shared_notes(expected)
    assert actual.loglik == pytest.approx(expected.loglik, rel=1e-11)
    assert actual.params == pytest.approx(expected.params, rel=1e-7)
    assert_series_equal(actual.coef, expected.coef, rtol=1e-7, atol=0)
    assert_series_equal(actual.se, expected.se, rtol=1e-7, atol=0)
    if new_rows is not None:
        # The weak penalty is centred on the initial values, which are computed from a subsample for
        # a Dask frame.
        rtol = 1e-5 if "separation" in expected.flag else 1e-7
        assert_frame_equal(actual.predict(new_rows), expected.predict(new_rows), rtol=rtol)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * g + C(h, 2)", {}),
        ("y ~ 0 + g + x:z + offset(u)", {"weights": "w", "frequencies": "f"}),
        ("log(y) ~ x + gappy", {"frequencies": "f"}),
        ("y ~ time + I(time^2) + tiny", {}),
        ("y ~ x + twice + z", {}),
        ("I(scale(y) + 1) ~ poly(x, 4) + poly(h, 2) + poly(scale(z), 2)", {"frequencies": "f"}),
        ("y ~ C(scale(u) > 0) + scale(time)", {}),
        ("y ~ 1", {}),
    ],
)
def test_linear_fit_matches_in_memory_fit(frame, formula, options):
    actual, expected = (ak.fit(formula, data, **options) for data in (to_dask_frame(frame), frame))
    assert_same_fit(actual, expected, frame.tail(5))
    for criterion in ("aicc", "tic", "loo", "loo_mse", "loo_mae"):
        assert actual.score(criterion) == pytest.approx(expected.score(criterion), rel=1e-9)


@pytest.mark.slow(cases=4)
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("event ~ x + g", {"family": "binomial", "frequencies": "f"}),
        ("wins ~ x + time", {"family": "binomial", "link": "probit", "trials": "m"}),
        ("cbind(wins, m - wins) ~ x + twice", {"family": "binomial", "link": "cloglog"}),
        ("count ~ x + gappy + offset(log(exposure))", {"family": "poisson"}),
        ("count ~ g", {"family": "poisson", "link": "identity"}),
        ("clumped ~ x + z", {"family": "negbin", "frequencies": "f"}),
        ("even ~ x + z", {"family": "negbin"}),
        ("amount ~ x + g", {"family": "gamma", "weights": "w"}),
        ("amount ~ x", {"family": "gamma", "link": "inverse"}),
        ("amount ~ x + z", {"family": "inverse_gaussian"}),
        ("y ~ x + z", {"link": "log", "weights": "w"}),
        ("count ~ time + I(time^2) + x + I(x + z / 1e4)", {"family": "poisson"}),
        ("clumped ~ x + zero(1)", {"family": "poisson"}),
        ("even ~ x + zero(1)", {"family": "poisson"}),
        ("clumped ~ x + hurdle(z) + dispersion(g)", {"family": "negbin"}),
        ("count ~ x + C(count + h == 0) + hurdle(z)", {"family": "poisson"}),
        ("y ~ x + dispersion(z + g)", {}),
        ("amount ~ x + g", {"family": "weibull", "frequencies": "f"}),
        *(
            ("amount ~ x", {"family": family})
            for family in ("gev", "t", "gumbel", "lognormal", "loglogistic", "exponential")
        ),
        ("clumped ~ x", {"family": "negbin1"}),
        ("I(clumped / 3) ~ x", {"family": "tweedie"}),
        ("I(w / 3) ~ x", {"family": "beta"}),
        ("h ~ x + g", {"family": "ordinal"}),
        ("count ~ x + C(count + h == 0)", {"family": "poisson", "frequencies": "f"}),
        ("h ~ x + C(h * m == 16)", {"family": "ordinal"}),
        ("even ~ x + zero(z)", {"family": "poisson"}),
        ("g ~ x + z", {}),
    ],
)
def test_likelihood_fit_matches_in_memory_fit(frame, formula, options):
    actual, expected = (ak.fit(formula, data, **options) for data in (to_dask_frame(frame), frame))
    assert_same_fit(actual, expected, frame.tail(5))
    assert actual.score("tic") == pytest.approx(
        expected.score("tic"), rel=1e-9, nan_ok="separation" in expected.flag
    )


@pytest.mark.slow(cases=3)
@pytest.mark.parametrize(
    ("formula", "options", "make_response"),
    [
        ("r ~ x", {"family": "binomial"}, lambda d: 1 + d.h.gt(0)),
        ("r ~ x", {}, lambda d: (d.h > 0) - 0.5 * (d.index == 444)),
        ("r ~ x", {"trials": "m"}, lambda d: (d.wins / d.m).where(d.h == 0, 1).round(3)),
        ("r ~ x", {"family": "ordinal"}, lambda d: d.h + 5 * (d.index == 444)),
        ("Surv(amount, r) ~ x", {"family": "weibull"}, lambda d: 1 + d.h.gt(0)),
        ("Surv(amount, r) ~ x", {"family": "weibull"}, lambda d: d.h == 0),
        (
            "cbind(r, (r > 0) * m + (r == 0)) ~ x",
            {"family": "betabinomial"},
            lambda d: d.clumped * (d.h > 0),
        ),
    ],
)
def test_response_is_parsed_across_all_partitions(frame, formula, options, make_response):
    """Rows are sorted by the response, so some partitions contain one distinct value."""
    data = frame.assign(r=make_response(frame)).sort_values("r")
    actual, expected = (
        ak.fit(formula, dataset, **options) for dataset in (to_dask_frame(data, 5), data)
    )
    assert_same_fit(actual, expected)


def assert_same_ranking(actual, expected):
    assert_frame_equal(actual.table, expected.table, **TOLERANCES)
    assert (actual.n, actual.n_models, actual.notes) == (
        expected.n,
        expected.n_models,
        get_shared_notes(expected),
    )


@pytest.mark.parametrize(
    ("candidates", "options"),
    [
        (["y ~ x", "log(y) ~ x + g", "y ~ gappy"], {"also": ["tic", "loo_mse", "gcv"]}),
        (["y ~ x", "sqrt(y) ~ x + z"], {"criterion": "loo_mse", "frequencies": "f"}),
        (["amount ~ x", ak.Model("amount ~ x", "gamma"), "log(amount - 2) ~ x"], {}),
        (["clumped ~ x", "clumped ~ x + z"], {"family": "poisson", "criterion": "qaicc"}),
        (["clumped ~ x", ak.Model("clumped ~ x", "negbin")], {"family": "poisson"}),
    ],
)
def test_compare_matches_in_memory_ranking(frame, candidates, options):
    actual, expected = (
        ak.compare(candidates, data, **options) for data in (to_dask_frame(frame), frame)
    )
    assert_same_ranking(actual, expected)
    new_rows = frame.tail(3)
    if actual.criterion != "loo_mse":
        assert_frame_equal(actual.predict(new_rows), expected.predict(new_rows), rtol=1e-7)
    assert actual.verdict[0] == expected.verdict[0]
    assert "Dask" not in repr(actual) + repr(actual.best)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * g + z + u + gappy", {"top": 7, "also": ["tic", "loo_mse", "delta_se"]}),
        ("y ~ x + z + u + time", {"criterion": "tic", "weights": "w", "frequencies": "f"}),
        ("log(y) ~ x + twice + z + offset(u / 99)", {"criterion": "loo", "keep": ["z"]}),
        ("y ~ 0 + g + C(h) + x", {"criterion": "bic", "keep": ["g"]}),
    ],
)
def test_linear_select_matches_in_memory_ranking(frame, formula, options):
    actual, expected = (
        ak.select(formula, data, **options) for data in (to_dask_frame(frame), frame)
    )
    assert_same_ranking(actual, expected)
    assert_same_fit(actual.best, expected.best)
    assert_frame_equal(actual.importance(), expected.importance(), check_like=True, **TOLERANCES)
    assert_frame_equal(actual.average(), expected.average(), **TOLERANCES)
    assert_frame_equal(actual.predict(frame.tail(3)), expected.predict(frame.tail(3)), **TOLERANCES)
    assert actual.verdict == expected.verdict


@pytest.mark.slow(cases=1)
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("event ~ x * g + z + u", {"top": 7, "also": ["tic", "delta_se"]}),
        ("clumped ~ x + z + twice + offset(log(exposure))", {"family": "poisson"}),
        ("count ~ x + z + C(count + h == 0)", {"family": "poisson"}),
        ("count ~ x + C(count + h == 0) + hurdle(z)", {"family": "poisson"}),
        ("Surv(amount, h > 0) ~ x + z", {"family": "weibull"}),
        ("amount ~ x + z + u", {"family": "gamma", "weights": "w", "criterion": "tic"}),
        ("clumped ~ x + z + hurdle(x + u)", {"family": "negbin", "criterion": "bic"}),
    ],
)
def test_likelihood_select_matches_in_memory_ranking(frame, formula, options):
    actual, expected = (
        ak.select(formula, data, **options) for data in (to_dask_frame(frame), frame)
    )
    assert (actual.n, actual.n_models, actual.notes) == (
        expected.n,
        expected.n_models,
        get_shared_notes(expected),
    )
    for get_table in (
        lambda ranking: ranking.table.set_index("model").drop(columns="rank", errors="ignore"),
        lambda ranking: ranking.importance(),
        lambda ranking: ranking.average(),
        lambda ranking: ranking.predict(frame.tail(3)),
    ):
        # An in-memory search converges to within 1e-8 of each maximum log-likelihood.
        assert_frame_equal(
            get_table(actual), get_table(expected), check_like=True, rtol=1e-6, atol=1e-7
        )
    assert actual.verdict[0] == expected.verdict[0]
    assert repr(actual).splitlines()[:2] == repr(expected).splitlines()[:2]


def test_models_share_partition_reads(frame):
    reads = []
    data = to_dask_frame(frame, 1).map_partitions(
        lambda partition: reads.append(1) or partition, meta=frame[:0]
    )
    ranking = ak.select("count ~ x + z + u + h + w + m + time", data, family="poisson", top=None)
    assert len(ranking.table) == 128
    assert len(reads) < 30


@pytest.mark.parametrize("criterion", ["aicc", "loo_mse"])
def test_tree_search_matches_in_memory_ranking(criterion):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(600, 24))).add_prefix("x")
    data["y"] = data.iloc[:, :16].sum(axis=1) + rng.normal(size=600)
    actual, expected = (
        ak.select("y ~ .", dataset, top=10, criterion=criterion)
        for dataset in (to_dask_frame(data), data)
    )
    assert_same_ranking(actual, expected)


def test_verdict_reports_misspecification():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"x": rng.normal(size=60_000), "y": rng.exponential(size=60_000)})
    actual, expected = (
        ak.select("y ~ x", dataset).verdict for dataset in (to_dask_frame(data), data)
    )
    assert actual == expected
    assert "premise that the model is right fails" in actual[1]


def test_fit_handles_small_and_empty_partitions(frame):
    subset = to_dask_frame(frame.iloc[::9], 40)
    subset = subset[subset.x > -0.3]
    assert_same_fit(ak.fit("y ~ x * g + z", subset), ak.fit("y ~ x * g + z", subset.compute()))


def test_text_columns_are_parsed_across_all_partitions(frame):
    data = frame[["y", "x"]].assign(
        id=[f"p{i}" for i in range(900)],
        once_a_partition=[f"k{i % 300}" for i in range(900)],
        day=["1/2/2020", "3/2/2020"] * 449 + ["13/2/2020"] * 2,
        size=pd.Categorical.from_codes(np.arange(900) // 400, ["small", "large", "huge", "none"]),
        flag=frame.u > 0,
    )
    actual, expected = ak.fit("y ~ .", to_dask_frame(data)), ak.fit("y ~ .", data)
    assert_same_fit(actual, expected)
    assert any("leaves out id:" in note for note in actual.notes)


def test_arrow_string_views_match_in_memory_fit(frame, tmp_path):
    string_views = pa.array(frame["g"].tolist(), pa.string_view(), from_pandas=True)
    pq.write_table(pa.table({"y": frame["y"], "g": string_views}), tmp_path / "rows.parquet", 300)
    data = dd.read_parquet(tmp_path, dtype_backend="pyarrow", split_row_groups=True)
    assert_same_fit(ak.fit("y ~ g", data), ak.fit("y ~ g", frame))


def test_partition_specific_categories_match_in_memory_fit(frame):
    data = to_dask_frame(frame).astype({"g": "category"})
    assert_same_fit(ak.fit("y ~ g", data), ak.fit("y ~ g", data.compute()))


def test_perfect_fit_is_flagged(frame):
    actual, expected = (ak.fit("twice ~ x", data) for data in (to_dask_frame(frame), frame))
    assert actual.flag == "perfect_fit"
    assert actual.loglik == pytest.approx(expected.loglik, rel=1e-11)


def test_leave_one_out_rejects_singleton_level(frame):
    data = to_dask_frame(frame.assign(lone=np.arange(900) == 444))
    with pytest.raises(ak.InputError, match=r"row 444.*Merge its rare levels"):
        ak.compare(["y ~ x", "y ~ x + lone"], data, criterion="loo_mse")
    with pytest.raises(ak.InputError, match="row 444"):
        ak.select("y ~ x + lone", data, criterion="loo")
    assert "by TIC" in ak.select("y ~ x + lone", data, keep="lone").verdict[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: ak.select("y ~ x", d, criterion="cv"), "cv cannot be computed"),
        (lambda d: ak.compare(["y ~ x"], d, also="eic"), "eic cannot be computed"),
        (lambda d: ak.compare(["count ~ x"], d, family="poisson", also="loo"), "a GLM of a Dask"),
        (lambda d: ak.select("count ~ x", d, family="poisson").validate(), "Dask frame"),
        (lambda d: ak.fit("y ~ x + (1 | g)", d), "no random term"),
        (lambda d: ak.fit("Surv(amount, h > 0) ~ x", d), "risk sets"),
        (lambda d: ak.compare(["Surv(y, h > 0) ~ x", "y ~ x"], d, family="t"), "different data"),
        (lambda d: ak.select("y ~ x", d, fitter=print), "no fitter"),
        (lambda d: ak.compare([ak.Likelihood(print, [0.0])], d), "a formula or an ak.Model"),
        (lambda d: ak.compare(["y ~ x", "u ~ x"], d), "different data"),
        (lambda d: ak.compare(["count ~ x", ak.Model("count ~ x", "poisson")], d), "probability"),
        (lambda d: ak.fit("y ~ bs(x, 4)", d), "knots"),
        (lambda d: ak.fit("y ~ nothing", d), "no column 'nothing'"),
        (lambda d: ak.fit("y ~ log(x)", d), "not a finite number in row"),
        (lambda d: ak.fit("y ~ x", d[d.x > 99]), "no rows"),
        (lambda d: ak.fit("y ~ poly(x, 2)", d.assign(x=np.nan)), "No row is complete"),
        (lambda d: ak.fit("y ~ x", d, family="poisson"), "whole numbers"),
        (lambda d: ak.fit("I(1 / x) ~ z", d), "not strictly monotone"),
        (lambda d: ak.fit("I(x > 0) ~ x", d, family="binomial"), "separated"),
        (lambda d: ak.fit("y ~ x", d).residuals, "Dask frame"),
        (lambda d: ak.fit("y ~ x", d).leverage, "Dask frame"),
        (lambda d: ak.fit("y ~ x", d).pointwise("loo"), "Dask frame"),
        (lambda d: ak.fit("y ~ x", d).predict(d), "in memory"),
        (lambda d: ak.fit("I(1 / y) ~ x", d).predict({"x": [0.0]}), "Dask frame"),
        (lambda d: ak.select("y ~ x", d).validate(), "Dask frame"),
        (lambda d: ak.select("y ~ x", d).validate(bootstrap=5), "Dask frame"),
        (lambda d: ak.select("y ~ x", d).simulate(reps=2), "Dask frame"),
        (lambda d: ak.compare(["y ~ x"], d).validate(), "Dask frame"),
        (lambda d: ak.compare(["y ~ x"], d).simulate(reps=2), "Dask frame"),
    ],
)
def test_invalid_or_unsupported_calls_raise_input_error(frame, monkeypatch, call, message):
    monkeypatch.setattr(objective, "MAX_SEPARATED_ROWS", 500)
    with pytest.raises(ak.InputError, match=message):
        call(to_dask_frame(frame))


def test_scores_requiring_refits_are_nan_with_note(frame):
    fit = ak.fit("count ~ x", to_dask_frame(frame), family="poisson")
    assert np.isnan([fit.score(criterion) for criterion in ("loo", "cv", "eic")]).all()
    assert sum("Dask frame" in note for note in fit.notes) == 3
    assert np.isnan(ak.fit("I(1 / y) ~ x", to_dask_frame(frame)).score("loo_mse"))


@pytest.mark.parametrize("options", [{"weights": "w", "frequencies": "f"}, {"family": "poisson"}])
def test_report_omits_row_level_sections(frame, tmp_path, options):
    ranking = ak.compare(["count ~ x", "count ~ z"], to_dask_frame(frame), **options)
    ranking.report(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ("precision weights" in html) == ("its frequency" in html) == ("weights" in options)
    assert "held-out residual" not in html


def test_pickled_ranking_retains_averages_without_rows(frame):
    ranking = ak.select("y ~ x + z", to_dask_frame(frame))
    restored = pickle.loads(pickle.dumps(ranking))
    assert_frame_equal(restored.average(), ranking.average())
    assert np.isnan(restored.best.score("tic"))


def test_in_memory_fit_does_not_import_dask():
    code = (
        "import sys, akaike; akaike.fit('y ~ x', {'y': [1, 3, 2], 'x': [1, 2, 3]});"
        "assert 'dask' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_small_contingency_table_falls_back_to_aic():
    table = pd.DataFrame({"a": list("xxyy"), "b": list("uvuv"), "count": [10, 20, 30, 70]})
    actual, expected = (
        ak.select("count ~ a * b", data, family="poisson")
        for data in (to_dask_frame(table, 2), table)
    )
    assert (actual.criterion, actual.notes) == ("aic", expected.notes)
    assert_frame_equal(actual.table, expected.table, **TOLERANCES)
