"""Tests that a default model file discloses no row and approximates the original predictions."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from saved_cases import make_table

import akaike as ak
from akaike.serialization.knots import choose_knots

DOMAINS = {"age": range(40, 80), "nodes": range(8), "treated": range(2)}
FORMULA = "Surv(t, died) ~ age + nodes + treated"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def simulate_patients(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({name: rng.choice(values, row_count) for name, values in DOMAINS.items()})
    risk = np.exp(0.03 * (data["age"] - 60) + 0.15 * data["nodes"] - 0.5 * data["treated"])
    event_time, censoring_time = 1000 * rng.exponential(1 / risk), rng.uniform(300, 1500, row_count)
    return data.assign(t=np.minimum(event_time, censoring_time), died=event_time < censoring_time)


def read_strata(path):
    """Return the baseline records of every model and imputed dataset."""
    models = json.loads(path.read_text())["models"]
    tables = [record for model in models for record in model.get("tables", [model])]
    return [record["baseline"]["strata"] for record in tables]


def reconstruct_rows(path, events_per_step=1):
    """Match differences of risk-set sums to the risk score of each possible row."""
    document = json.loads(path.read_text())
    (model,), grid = document["models"], list(itertools.product(*DOMAINS.values()))
    factors = [document["columns"][index]["product"][0] for index in model["design"]["mean"][1:]]
    columns = (np.array(grid) - [factor["centre"] for factor in factors]) * [
        factor["scale"] for factor in factors
    ]
    scores = np.exp(columns @ model["predictors"][0]["coefficients"])
    (stratum,) = model["baseline"]["strata"]
    steps = np.diff(stratum["hazard"], prepend=0)
    times, risk_sums = np.array(stratum["times"])[steps > 0], events_per_step / steps[steps > 0]
    matches = np.isclose(-np.diff(risk_sums)[:, None], scores, rtol=1e-9, atol=0)
    return {(*grid[row], times[step]) for step, row in zip(*matches.nonzero(), strict=True)}


def test_rows_can_be_reconstructed_only_from_exact_baseline(path):
    data = simulate_patients()
    deaths = set(data.loc[data["died"], [*DOMAINS, "t"]].itertuples(index=False, name=None))
    fit = ak.fit(FORMULA, data)
    fit.save(path, exact_baseline=True)
    assert len(reconstruct_rows(path) & deaths) > len(deaths) / 2
    fit.save(path)
    assert not any(reconstruct_rows(path, event_count) for event_count in range(1, 40))


def assert_steps_are_pooled(stratum, exact_stratum, event_times):
    """Each stored value is an exact cumulative sum, which identifies the events in it."""
    event_counts = np.r_[0, np.searchsorted(np.sort(event_times), exact_stratum["times"], "right")]
    exact_hazard = np.r_[0, exact_stratum["hazard"]]
    indices = abs(np.subtract.outer(stratum["hazard"], exact_hazard)).argmin(axis=1)
    for key in ("hazard", "variance", "slopes"):
        expected = np.insert(exact_stratum[key], 0, 0, axis=0)[indices]
        np.testing.assert_allclose(stratum[key], expected, rtol=1e-6, atol=1e-12)
    steps = np.diff(event_counts[indices], prepend=0)
    assert ((steps == 0) | (steps >= 10)).all() and steps.any()
    tie_sizes = np.isclose(np.array(stratum["times"])[:, None], event_times, rtol=1e-9).sum(axis=1)
    assert ((tie_sizes == 0) | (tie_sizes >= 10)).all()


PATIENTS = simulate_patients()
VARIANTS = {
    "continuous": (FORMULA, PATIENTS, {}),
    "days": (FORMULA, PATIENTS.assign(t=np.ceil(PATIENTS["t"])), {}),
    "small_ties": (FORMULA, PATIENTS.assign(t=np.ceil(PATIENTS["t"] / 15)), {}),
    "large_ties": (FORMULA, PATIENTS.assign(t=np.ceil(PATIENTS["t"] / 150)), {}),
    "late_entry": (
        "Surv(start, t, died) ~ nodes",
        PATIENTS.assign(start=20_000 + PATIENTS["t"] * (PATIENTS.index % 5) / 8).eval(
            "t = t + 2e4"
        ),
        {},
    ),
    "frequencies": (
        FORMULA,
        PATIENTS[:120].assign(n=lambda d: 1 + d.index % 4),
        {"frequencies": "n"},
    ),
}


@pytest.mark.slow(cases=2)
@pytest.mark.parametrize("name", VARIANTS)
def test_steps_are_pooled_and_estimates_remain_accurate(name, path):
    formula, data, options = VARIANTS[name]
    events = data[data["died"]]
    event_times = np.sort(np.repeat(events["t"], events.get("n", 1)))
    fit, new_data = ak.fit(formula, data, **options), data.head(5)
    times = np.unique(event_times[29:-10])
    times = times[:: 1 + len(times) // 25].tolist()
    expected = fit.predict(new_data, time=times)

    fit.save(path, exact_baseline=True)
    ((exact_stratum,),) = read_strata(path)
    assert_frame_equal(ak.load(path).predict(new_data, time=times), expected, rtol=1e-9)

    fit.save(path)
    assert_steps_are_pooled(read_strata(path)[0][0], exact_stratum, event_times)
    errors = ak.load(path).predict(new_data, time=times)["estimate"] - expected["estimate"]
    assert (errors.abs() < (expected["upper"] - expected["lower"]) / 5).all()


@pytest.mark.slow(cases=1)
@pytest.mark.parametrize("options", [{}, {"missing": "impute", "imputations": 2}])
def test_all_models_and_imputed_datasets_share_knots(options, path):
    data = PATIENTS.assign(age=PATIENTS["age"].mask(PATIENTS.index % 9 == 0))
    ranking = ak.select("Surv(t, died) ~ age + nodes + strata(treated)", data, **options)
    ranking.save(path, exact_baseline=True)
    exact_models = read_strata(path)
    ranking.save(path)
    models = read_strata(path)
    events = (data if options else data.dropna()).query("died")
    assert len(models) > 1
    for strata, exact_strata in zip(models, exact_models, strict=True):
        for stratum, exact_stratum, first_stratum in zip(
            strata, exact_strata, models[0], strict=True
        ):
            assert stratum["times"] == first_stratum["times"]
            event_times = events.loc[events["treated"] == stratum["stratum"][0], "t"]
            assert_steps_are_pooled(stratum, exact_stratum, event_times)


@pytest.mark.slow(cases=8)
@pytest.mark.parametrize("seed", range(20))
def test_knots_pool_events_of_every_imputed_dataset(seed):
    rng = np.random.default_rng(seed)
    time_count = int(rng.integers(1, 30))
    counts = rng.choice([0, 1, 2, 12], (2, time_count), p=[0.1, 0.5, 0.2, 0.2]).astype(float)
    counts[:, rng.integers(time_count)] += 10
    times, steps = rng.exponential(size=time_count).cumsum(), counts.mean(axis=0) + 0.5
    knots = choose_knots(times, counts, steps.cumsum() / 100, steps.cumsum() / 100**2)
    event_counts = np.diff(counts @ (times[:, None] <= knots.cutoffs), prepend=0)
    assert ((event_counts == 0) | (event_counts >= 10)).all() and event_counts.any()
    assert (np.diff(knots.times) >= 0).all() and knots.times[-1] >= times[-1]


def test_interpolated_quantiles_invert_survival_curve(path):
    ak.fit(FORMULA, PATIENTS).save(path)
    saved, new_data = ak.load(path), PATIENTS.head(1)
    time = saved.predict(new_data, quantile=0.3)["estimate"].item()
    assert saved.predict(new_data, time=time)["estimate"].item() == pytest.approx(0.7)
    assert saved.predict(new_data, time=0)["estimate"].item() == 1
    assert saved.predict(new_data, quantile=1 - 1e-12)["estimate"].isna().all()


def test_stratum_with_few_events_requires_exact_baseline(path):
    rare = PATIENTS["died"] & (PATIENTS["died"].cumsum() <= 9)
    fit = ak.fit(f"{FORMULA} + strata(site)", PATIENTS.assign(site=np.where(rare, "a", "b")))
    with pytest.raises(ak.InputError, match=r"'a' of site has 9 events.*exact_baseline=True"):
        fit.save(path)
    assert not path.exists()
    fit.save(path, exact_baseline=True)
    assert len(read_strata(path)[0][0]["times"]) == 9


@pytest.mark.parametrize("entry_point", [ak.fit, ak.select])
@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ x + z + (1 | rater) + (x | site)", None), ("count ~ x + (1 | site)", "poisson")],
)
def test_population_model_file_omits_groups(entry_point, formula, family, path):
    data = make_table().assign(site=lambda frame: "Private" + frame["site"])
    original, new_data = entry_point(formula, data, family=family), data.head(4)
    with pytest.raises(ak.InputError, match=r"site.*group_effects=True.*group_effects=False"):
        original.save(path)
    assert not path.exists()
    original.save(path, group_effects=False)
    assert "Private" not in path.read_text() and '"effect' not in path.read_text()
    for options in ({}, {"interval": "prediction"}):
        expected = original.predict(new_data[["x", "z"]], **options)
        assert_frame_equal(ak.load(path).predict(new_data, **options), expected, rtol=1e-4)


@pytest.mark.parametrize("option", ["exact_baseline", "group_effects"])
def test_options_must_be_booleans(option, path):
    with pytest.raises(ak.InputError, match=f"{option} must be True or False, not 'no'"):
        ak.fit("y ~ x", make_table()).save(path, **{option: "no"})
