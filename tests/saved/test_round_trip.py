"""Tests that a loaded model reproduces the original model's predictions and the recorded ones."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from saved_cases import CASES, make_new_rows, make_table
from scipy import stats
from scipy.special import logit
from sklearn.linear_model import Ridge

import akaike as ak
from akaike.serialization import summaries

V1_DIRECTORY = Path(__file__).with_name("v1")
EXPECTED = {
    (version, name): calls
    for version in ("v1", "v2")
    for name, calls in json.loads(
        (V1_DIRECTORY.with_name(version) / "expected.json").read_text()
    ).items()
}
DATA, NEW_DATA = make_table(), make_new_rows()


@pytest.fixture
def round_trip(tmp_path):
    def save_and_load(result):
        result.save(tmp_path / "model.json", exact_baseline=True, group_effects=True)
        return ak.load(tmp_path / "model.json")

    return save_and_load


def assert_frames_close(actual, expected, rtol=1e-8):
    assert_frame_equal(actual, expected, rtol=rtol, atol=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_predictions_match_after_round_trip(name, round_trip):
    build_model, option_sets = CASES[name]
    saved = round_trip(original := build_model(DATA))
    for options in option_sets:
        actual, expected = saved.predict(NEW_DATA, **options), original.predict(NEW_DATA, **options)
        assert expected.iloc[:, 0].notna().any()
        assert_frames_close(actual, expected, 1e-4 if isinstance(original, ak.Ranking) else 1e-8)


def convert_to_log_log_limits(probability, lower, upper):
    """Convert recorded logit-scale limits to log-log limits with the same standard errors."""
    half_width = (logit(upper) - logit(lower)) / 2 * (1 - probability) / -np.log(probability)
    return np.transpose(
        [probability, probability ** np.exp(half_width), probability ** np.exp(-half_width)]
    )


@pytest.mark.parametrize(("version", "name"), EXPECTED)
def test_stored_files_match_recorded_predictions(version, name):
    """These files are never regenerated: a failure means that users' saved files are broken."""
    saved = ak.load(V1_DIRECTORY.with_name(version) / f"{name}.json")
    new_data_path = V1_DIRECTORY / "new.csv"
    for call in EXPECTED[version, name]:
        method = getattr(saved, call["method"])
        actual = method(*[new_data_path] * (call["method"] == "predict"), **call["options"])
        expected = np.array(call["values"], float)
        if version == "v1" and "time" in call["options"] and not name.startswith("cox"):
            expected = convert_to_log_log_limits(*expected.T)
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "scale(y) ~ 0 + kind + kind:x",
        "I(1 / size) ~ x",
        "y ~ x + I(2 * x) + z",
        "y ~ I(kind == 'a') + I(day > '2024-05-01') + poly(x, 2, raw=TRUE)",
        "cbind(hits, 8 - hits) ~ x",
        "y ~ x + (1 | site) + (x || rater) + (1 | kind)",
        "y ~ x + (1 | site/kind)",
    ],
)
def test_other_formulas_round_trip(formula, round_trip):
    original = ak.fit(formula, DATA)
    assert_frames_close(round_trip(original).predict(NEW_DATA), original.predict(NEW_DATA))


def test_cox_model_without_predictors_round_trips(round_trip):
    original = ak.fit("Surv(t, died) ~ 1", DATA)
    assert_frames_close(
        round_trip(original).predict(NEW_DATA, time=1), original.predict(NEW_DATA, time=1)
    )


def test_prediction_without_grouping_column(round_trip):
    original, new_data = ak.fit("y ~ x + (1 | site)", DATA), NEW_DATA[["x"]]
    assert_frames_close(round_trip(original).predict(new_data), original.predict(new_data))


def test_intervals_round_trip_where_full_model_has_none(round_trip):
    data = make_table(900).assign(
        late=lambda frame: frame["z"] > 3, y=lambda frame: frame["x"] + np.sin(frame.index)
    )
    original = ak.select("y ~ x + kind * late", data.query("kind != 'a' or late"), criterion="bic")
    new_data = pd.DataFrame({"x": 0.0, "kind": "a", "late": [False, True]})
    assert original.predict(new_data).notna().all(axis=None)
    assert_frames_close(round_trip(original).predict(new_data), original.predict(new_data), 1e-5)


@pytest.mark.parametrize("method", ["stack", "confidence_set"])
def test_reweighted_rankings_round_trip(method, round_trip):
    original = getattr(ak.select("y ~ x + z + kind", DATA), method)()
    assert_frames_close(round_trip(original).predict(NEW_DATA), original.predict(NEW_DATA))


def test_saved_ranking_omits_at_most_a_millionth_of_weight_and_reports_share(round_trip):
    formula = "y ~ x + z + kind + day + rater"
    weights = (full_ranking := ak.select(formula, DATA)).table["weight"]
    model_count = len(round_trip(full_ranking).table)
    assert weights[model_count:].sum() <= 1e-6 < weights[model_count - 1 :].sum()
    saved = round_trip(truncated_ranking := ak.select(formula, DATA, top=3))
    assert saved.share == pytest.approx(weights[:3].sum())
    assert_frames_close(saved.predict(NEW_DATA), truncated_ranking.predict(NEW_DATA), 1e-4)
    for notes in (saved.notes, truncated_ranking.notes):
        assert any(f"3 models, with {int(1e4 * saved.share) / 100}" in note for note in notes)


def test_distributions_round_trip(round_trip):
    ranking = ak.distributions(DATA["size"], candidates=["gamma", "lognormal", "weibull"])
    for original in (ranking, ranking.best, ak.distributions(DATA["count"]).best):
        saved = round_trip(original)
        assert_frames_close(saved.quantile([0.1, 0.975]), original.quantile([0.1, 0.975]), 1e-4)
        for method, point in (("quantile", 0.123), ("survival", 1.5)):
            actual, expected = getattr(saved, method)(point), getattr(original, method)(point)
            assert_frames_close(actual[["estimate"]], expected[["estimate"]], 1e-5)
            assert actual[["lower", "upper"]].isna().all(axis=None)
            with pytest.raises(ak.InputError, match="Leave out level"):
                getattr(saved, method)(point, level=0.9)
        assert "need the data" in saved.notes[-1]
    assert saved.params == original.params
    assert saved.distribution.mean() == pytest.approx(original.distribution.mean())


def test_unsupported_results_cannot_be_saved(tmp_path):
    external = ak.compare({"ridge": ak.Estimator("y ~ x", Ridge())}, DATA)
    negative = DATA.assign(y=-DATA["y"])
    unsupported = [
        (external.best, "is an outside model"),
        (ak.distributions(DATA["size"], candidates=[stats.rayleigh]), "outside distribution"),
        (ak.select("y ~ x", DATA, criterion="cv_mse"), "ranking.best"),
        (ak.compare(["y ~ x", ak.Model("y ~ x", "gamma")], negative)[1], "gamma family needs"),
    ]
    for result, message in unsupported:
        with pytest.raises(ak.InputError, match=message):
            result.save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def _collect_floats(value):
    if isinstance(value, dict | list):
        return [
            x for item in getattr(value, "values", lambda: value)() for x in _collect_floats(item)
        ]
    return [value] if isinstance(value, float) else []


@pytest.mark.parametrize(
    "formula", ["logit(share) ~ x * z", "I(x + z > 3) ~ x + z", "y ~ (x|site)"]
)
def test_file_contains_no_data_values(formula, tmp_path):
    fit = ak.fit(formula, DATA.assign(secret="A. Private"))
    fit.save(path := tmp_path / "model.json", group_effects=True)
    assert "Private" not in path.read_text() and "secret" not in path.read_text()
    values = DATA[["x", "z", "y", "share"]].to_numpy().ravel()
    differences = np.subtract.outer(_collect_floats(json.loads(path.read_text())), values)
    assert np.abs(differences).min() > 1e-9


def test_numerically_separated_fit_round_trips(round_trip):
    original = ak.fit("I(x + z > 3) ~ x + z", DATA)
    assert_frames_close(round_trip(original).predict(DATA), original.predict(DATA))


def test_gauss_rule_matches_moments():
    values, weights = DATA["x"].to_numpy()[:12], np.arange(1.0, 13)
    nodes, node_weights = summaries.build_smearing_rule(values, weights)
    assert len(nodes) == 4
    for power in range(8):
        assert node_weights @ nodes**power == pytest.approx(
            np.average(values**power, weights=weights)
        )


@pytest.mark.parametrize("entry_point", [ak.fit, ak.select])
def test_extrapolation_adds_note(entry_point, round_trip):
    original = entry_point("y ~ x + z + day + C(rater) + offset(size)", DATA)
    in_range = DATA.head(3).assign(z=6.0, size=1e3)
    for model in (original, round_trip(original)):
        model.predict(in_range.assign(z=[2, 50, 60], day=pd.Timestamp("2030-01-02")))
        z_note, day_note = (note for note in model.notes if "extrapolate" in note)
        assert "z is 50 in row 1, far outside the fitted range of about 1 to 5" in z_note
        assert "day is 2030-01-02" in day_note
        model.predict(in_range)
        assert not any("extrapolate" in note for note in model.notes)


def test_loaded_model_supports_repr_and_pickle(round_trip):
    saved = round_trip(ak.select("y ~ x + z", DATA))
    assert "A saved ranking of 150 rows" in repr(saved)
    assert_frames_close(
        pickle.loads(pickle.dumps(saved)).predict(NEW_DATA), saved.predict(NEW_DATA)
    )


def test_dask_fit_round_trips(round_trip):
    frame = pytest.importorskip("dask.dataframe").from_pandas(DATA, 3)
    original = ak.fit("log(size) ~ poly(x, 2) + kind", frame)
    assert_frames_close(round_trip(original).predict(NEW_DATA), original.predict(NEW_DATA))


@pytest.mark.parametrize("name", ["linear", "gamma", "mixed_counts", "ranking", "imputed"])
def test_prediction_intervals_round_trip(name, round_trip):
    saved = round_trip(original := CASES[name][0](DATA))
    actual, expected = (
        model.predict(NEW_DATA, interval="prediction") for model in (saved, original)
    )
    assert_frames_close(actual, expected, 1e-5)
    assert (actual["upper"] > saved.predict(NEW_DATA)["upper"]).sum() == len(NEW_DATA) - 1


def test_binomial_prediction_interval_requires_trials(round_trip):
    saved = round_trip(ak.fit("cbind(hits, 8 - hits) ~ x", DATA))
    with pytest.raises(ak.InputError, match="number of trials"):
        saved.predict(NEW_DATA, interval="prediction")
