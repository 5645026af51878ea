import numpy as np
import pandas as pd
import pytest

import akaike as ak
from akaike.selection import null_importance


def simulate_null_data(seed, n=300):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(n, 5)), columns=list("yabcd"))


@pytest.mark.slow(cases=0)
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ (a + b + c + d)^2", {}),
        ("I(y + a + b) ~ a * b * c", {"criterion": "bic"}),
        ("y ~ .", {"max_terms": 1}),
        ("y ~ .", {"min_terms": 3}),
        ("y ~ a * b + c + d", {"exclude": [("c", "d")], "keep": ["a"]}),
    ],
)
def test_noise_equals_mean_importance_of_null_term(formula, options):
    has_signal, tables = formula.startswith("I"), []
    for seed in range(100):
        data = simulate_null_data(seed).eval("y = y + a + b" if has_signal else "y = y")
        tables.append(ak.select("y ~" + formula.split("~")[1], data, **options).importance())
    differences = pd.concat(tables).eval("weight - noise").groupby(level=0)
    is_close = differences.mean().abs() < 3.5 * differences.sem() + 0.005
    assert is_close.drop(["a", "b"] * has_signal).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_terms": 3},
        {"min_terms": 4, "max_terms": 4},
        {"exclude": [("a", "c")], "keep": ["d"]},
    ],
)
def test_sampled_noise_matches_enumeration(options, monkeypatch):
    ranking = ak.select(
        "y ~ (a + b + c + d)^2", simulate_null_data(0).eval("y = y + a / 5"), **options
    )
    enumerated = ranking.importance()["noise"]
    monkeypatch.setattr(null_importance, "MAX_ENUMERATED_CELLS", 0)
    sampled = ranking.importance()["noise"]
    np.testing.assert_allclose(sampled, enumerated, atol=0.03)
    assert sampled.equals(ranking.importance()["noise"])


def test_interaction_of_strong_terms_has_noise_of_unconstrained_term():
    importance = ak.select(
        "y ~ a * b", simulate_null_data(0).eval("y = y + a + b"), criterion="aic"
    ).importance()
    assert importance.loc["a:b", "noise"] == pytest.approx(0.378, abs=1e-3)


def test_compare_and_select_give_same_noise():
    data = simulate_null_data(0)
    selected = ak.select("y ~ a * b + c", data)
    compared = ak.compare(list(selected.table["model"]), data)
    pd.testing.assert_frame_equal(compared.importance(), selected.importance(), atol=0.02)


@pytest.mark.parametrize(("level_count", "extra_terms"), [(10, ""), (10, " + x:z"), (200, "")])
def test_aliased_term_importance_equals_noise(level_count, extra_terms):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(800, 2)), columns=["x", "z"])
    data["id"] = np.arange(800) % level_count
    data = data.assign(school=data.id % 7, y=rng.normal(data.x + 3 * (data.id % 3)))
    formula = f"y ~ C(id) + x + z + school{extra_terms}"
    for ranking in (
        ak.select(formula, data),
        ak.select(formula, data, top=1),
        ak.compare(["y ~ C(id) + x", "y ~ C(id) + x + school"], data),
    ):
        row = ranking.importance().loc["school", ["weight", "noise"]]
        assert row.tolist() == pytest.approx([0.5, 0.5])
