import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from cases import make_table
from sklearn import linear_model, model_selection

import akaike as ak
from akaike.criteria.bootstrap import draw_resample
from akaike.criteria.folds import build_splits
from akaike.runtime.parallel import SERIAL


def build_sample(data, family="gaussian", **options):
    return ak.fit("y ~ a", data, family=family, **options)._fit.sample


def compute_fold_errors(data, columns, cv, **options):
    model, scoring = linear_model.LinearRegression(), "neg_mean_squared_error"
    return -model_selection.cross_val_score(
        model, data[columns], data["y"], cv=cv, scoring=scoring, **options
    )


def test_quasi_criteria_and_standard_errors_use_same_chat():
    data = make_table(0, 100, "negbin")
    ranking = ak.select("y ~ a + b + c", data, family="poisson", criterion="qaicc")
    chat = smf.glm("y ~ a + b + c", data, family=sm.families.Poisson()).fit().pearson_chi2 / 96
    reference_fit = smf.glm(ranking.best.model, data, family=sm.families.Poisson()).fit()
    k = len(reference_fit.params) + 1
    assert ranking.table["k"][0] == k
    assert ranking.table["qaicc"][0] == pytest.approx(
        -2 * reference_fit.llf / chat + 2 * k + 2 * k * (k + 1) / (99 - k)
    )
    np.testing.assert_allclose(ranking.best.se, reference_fit.bse * chat**0.5, rtol=1e-5)


def test_chat_below_one_has_no_effect():
    actual = ak.select("y ~ a", make_table(0, 50, "poisson"), family="poisson", chat=0.7).table
    assert actual["qaicc"].tolist() == actual["aicc"].tolist()


def test_chat_cannot_be_estimated_from_binary_data():
    with pytest.raises(ak.InputError, match="0/1"):
        ak.select("y ~ a", make_table(0, 50, "binomial"), family="binomial", criterion="qaic")


@pytest.mark.parametrize(("true_family", "expects_note"), [("negbin", True), ("poisson", False)])
def test_overdispersion_is_reported_in_notes(true_family, expects_note):
    notes = ak.select("y ~ a + b + g", make_table(0, 300, true_family), family="poisson").notes
    assert any("qaicc" in note and "negbin" in note for note in notes) == expects_note


def test_delta_se_uses_paired_differences():
    ranking = ak.compare(["y ~ a", "y ~ c"], make_table(), criterion="loo")
    differences = ranking[1].pointwise("loo") - ranking[0].pointwise("loo")
    assert ranking.table["delta_se"].tolist() == pytest.approx([0, 80**0.5 * differences.std()])


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.KFold(4, shuffle=True, random_state=1),
        model_selection.ShuffleSplit(6, test_size=10, train_size=40, random_state=1),
        model_selection.RepeatedKFold(n_splits=5, n_repeats=2, random_state=1),
    ],
)
def test_splitter_matches_sklearn_score_and_nadeau_bengio_error(splitter):
    data = make_table()
    actual = ak.compare(["y ~ a + b", "y ~ c"], data, criterion="cv_mse", cv=splitter).table
    best_errors, runner_up_errors = (
        compute_fold_errors(data, columns, splitter) for columns in (["a", "b"], ["c"])
    )
    train, test = next(splitter.split(data))
    assert actual["cv_mse"].tolist() == pytest.approx([best_errors.mean(), runner_up_errors.mean()])
    expected = np.sqrt(
        (1 / len(best_errors) + len(test) / len(train))
        * np.var(runner_up_errors - best_errors, ddof=1)
    )
    assert actual["delta_se"][1] == pytest.approx(expected)


@pytest.mark.parametrize(
    "format_time",
    [int, "{:02}".format, lambda t: f"{t % 12 + 1}/20/{2020 + t // 12}"],
    ids=["numbers", "padded", "dates"],
)
def test_time_folds_match_time_series_split_with_gap(format_time):
    data = make_table().assign(t=[format_time(row // 2) for row in range(80)])
    fit = ak.fit("y ~ a", data.sample(frac=1, random_state=0))
    expected = compute_fold_errors(
        data, ["a"], model_selection.TimeSeriesSplit(3, gap=4, test_size=20)
    )
    assert fit.score("cv_mse", cv=ak.Folds(3, time="t", gap=2)) == pytest.approx(expected.mean())


def test_single_row_folds_match_leave_one_out():
    options = {"criterion": "cv", "also": ["loo"]}
    for cv in (80, model_selection.LeaveOneOut()):
        actual = ak.compare(["y ~ a", "y ~ b"], make_table(), cv=cv, **options).table
        assert actual["cv"].tolist() == actual["loo"].tolist()


def test_shuffled_folds_are_stratified_and_partition_rows():
    data = make_table(0, 100).assign(y=np.arange(100) < 20)
    splits = build_splits(ak.Folds(10, repeats=2), build_sample(data, "binomial"), 0)
    assert [data["y"][split.test].sum() for split in splits] == [2] * 20
    assert sorted(np.concatenate([split.test for split in splits[:10]])) == list(range(100))
    assert splits[0].test.tolist() != splits[10].test.tolist()


def test_folds_keep_groups_intact_and_partition_frequencies():
    data = make_table().assign(site=np.arange(80) // 5)
    for split in build_splits(ak.Folds(3, groups="site"), build_sample(data), 0):
        assert set(data["site"][split.test].value_counts()) == {5}
    splits = build_splits(ak.Folds(4), build_sample(data, frequencies="f"), 0)
    held_out_counts = sum(np.bincount(split.test, split.test_counts, 80) for split in splits)
    assert held_out_counts.tolist() == data["f"].tolist()


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (ak.Folds(5, groups="g"), "3 groups"),
        (ak.Folds(3, time="t"), "missing in row 3"),
        (ak.Folds(3, time="g"), "numbers or dates"),
        (ak.Folds(9, time="fold"), "distinct times"),
        ("one", "one value"),
        (81, "80 rows"),
        (1, "at least 2"),
        (2.5, "cv must be"),
        (model_selection.GroupKFold(2), "ak.Folds"),
    ],
)
def test_invalid_folds_are_rejected(cv, message):
    data = make_table().assign(one=1, t=np.where(np.arange(80) == 3, np.nan, np.arange(80)))
    with pytest.raises(ak.InputError, match=message):
        ak.compare(["y ~ a"], data, criterion="cv_mse", cv=cv)


def test_eic_matches_bootstrap_mean_of_optimism_terms():
    from scipy import stats

    data = make_table(n=40)
    fit, y, optimisms = ak.fit("y ~ 1", data), data["y"].to_numpy(), []
    for replicate in range(30):
        resample = np.repeat(y, draw_resample(fit._fit.sample, 3, replicate).astype(int))
        original_fit = stats.norm(y.mean(), y.std())
        resample_fit = stats.norm(resample.mean(), resample.std())
        optimisms.append(
            sum(resample_fit.logpdf(resample) - original_fit.logpdf(resample))
            + sum(original_fit.logpdf(y) - resample_fit.logpdf(y))
        )
    assert fit.score("eic", bootstrap=30, seed=3) == pytest.approx(
        2 * (np.mean(optimisms) - fit.loglik)
    )


def test_failed_eic_resamples_are_reported():
    data = make_table(n=40)
    data.loc[[0, 1], "g"] = "rare"
    ranking = ak.compare(["y ~ g"], data, criterion="eic", bootstrap=100)
    assert any("of 100 resamples" in note for note in ranking.notes)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_resample_duplicates_are_held_out_together(family):
    fit = ak.fit("y ~ a + b", make_table(0, 50, family), family=family)._fit
    counts = draw_resample(fit.sample, 0, 0)
    actual = fit.refit_bootstrap(counts).compute_leave_one_out(["log_density"], SERIAL)[
        "log_density"
    ]
    for row in np.flatnonzero(counts > 1)[:5]:
        held_out_fit = fit.refit(counts * (np.arange(50) != row))
        assert actual[row] == pytest.approx(held_out_fit.log_density()[row], rel=1e-6)
