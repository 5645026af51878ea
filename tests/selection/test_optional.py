"""Tests that compare a search over optional parts and random terms with enumeration."""

import json

import numpy as np
import pandas as pd
import pytest

import akaike as ak
from akaike.cli.main import main


def _simulate_data(n=150):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    data["site"] = np.arange(n) % 10
    eta = 1.2 + 0.4 * data["a"] + rng.normal(0, 0.15, 10)[data["site"]]
    data["y"] = rng.poisson(np.exp(eta) * rng.gamma(8, 1 / 8, n)) * (rng.random(n) > 0.08)
    data["size"] = eta + rng.normal(0, 0.4 * np.exp(0.1 * data["b"]))
    return data


DATA = _simulate_data()
ZERO_SUFFIXES = ["", " + zero(1)", " + zero(b)"]


def compare_all_models(response, suffixes, families, **options):
    models = {
        f"{family}: {formula}": ak.Model(formula, family)
        for family in families
        for formula in (
            f"{response} ~ {mean_terms}{suffix}" for mean_terms in ("1", "a") for suffix in suffixes
        )
    }
    return ak.compare(models, DATA, **options)


def assert_rankings_match(ranking, expected, columns=("k", "loglik", "aicc")):
    table = ranking.table.set_index(ranking.table["family"] + ": " + ranking.table["model"])
    expected_table = expected.table.set_index("model")
    assert sorted(table.index) == sorted(expected_table.index)
    for column in columns:
        assert table[column].notna().all()
        np.testing.assert_allclose(
            table[column], expected_table.loc[table.index, column], rtol=1e-6
        )


def sum_matching_weights(ranking, substring):
    return ranking.table["weight"][
        ranking.table["model"].str.contains(substring, regex=False)
    ].sum()


def test_optional_zero_part_is_omitted_with_its_terms():
    families = ["poisson", "negbin"]
    enumerated = compare_all_models("y", ZERO_SUFFIXES, families)
    options = {"family": families, "optional": ["zero"]}
    assert_rankings_match(ak.select("y ~ a + zero(b)", DATA, **options), enumerated)
    ranking = ak.select("y ~ a + zero(b)", DATA, top=2, **options)
    importance = ranking.importance()
    assert ranking.n_models == 12
    for label, substring, model_count in [
        ("zero", "zero", 8),
        ("zero(b)", "zero(b)", 4),
        ("negbin", "neg", 6),
    ]:
        assert importance.loc[label, "weight"] == pytest.approx(
            sum_matching_weights(enumerated, substring), rel=1e-4
        )
        assert importance.loc[label, "models"] == model_count
    actual, expected = (
        result.predict(DATA[:3], interval="unconditional") for result in (ranking, enumerated)
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-3)


def test_absent_part_intercept_is_not_averaged_as_zero():
    ranking = ak.select("y ~ a + zero(b)", DATA, family="poisson", optional="zero")
    enumerated = compare_all_models("y", ZERO_SUFFIXES, ["poisson"])
    full, conditional = ranking.average(), ranking.average("conditional")
    assert list(full.index[full["estimate"].isna()]) == ["zero(Intercept)"]
    assert any("no full average of zero(Intercept)" in note for note in ranking.notes)
    assert full.loc["a", "estimate"] == pytest.approx(
        enumerated.average().loc["a", "estimate"], 1e-4
    )
    expected = enumerated.average("conditional").loc[conditional.index, "estimate"]
    np.testing.assert_allclose(conditional["estimate"], expected, rtol=1e-4)


def test_optional_hurdle_prevents_coefficient_averaging():
    ranking = ak.select("y ~ a + hurdle(b)", DATA, family="poisson", optional=["hurdle"])
    assert_rankings_match(
        ranking, compare_all_models("y", ["", " + hurdle(1)", " + hurdle(b)"], ["poisson"])
    )
    with pytest.raises(ak.InputError, match="different scales"):
        ranking.average()


def test_constant_dispersion_is_listed_once():
    options = {"family": ["poisson", "negbin"], "optional": ["dispersion"]}
    ranking = ak.select("y ~ a + dispersion(b)", DATA, **options)
    assert ranking.table["family"].value_counts().to_dict() == {"negbin": 4, "poisson": 2}
    for row in ranking.table.itertuples():
        assert ak.fit(row.model, DATA, family=row.family).loglik == pytest.approx(row.loglik)
    importance = ranking.importance()[["weight", "models"]]
    assert list(importance.loc["dispersion"]) == pytest.approx(
        list(importance.loc["dispersion(b)"])
    )
    assert importance.loc["dispersion", "models"] == 2
    assert np.isnan(ranking.average().loc["dispersion(b)", "estimate"])
    assert np.isfinite(ranking.average("conditional").loc["dispersion(b)", "estimate"])


@pytest.mark.parametrize(("response", "family"), [("size", "gaussian"), ("y", "poisson")])
def test_all_variants_hold_out_entire_groups(response, family):
    options = {"criterion": "loo", "also": ["tic", "cv", "delta_se"]}
    options["cv"] = ak.Folds(5, groups="site")
    formula = f"{response} ~ a + (1 | site)"
    ranking = ak.select(formula, DATA, family=family, optional=["(1|site)"], **options)
    enumerated = compare_all_models(response, ["", " + (1 | site)"], [family], **options)
    assert_rankings_match(ranking, enumerated, ["k", "loglik", "loo", "tic", "cv"])
    weight = ranking.importance().loc["(1 | site)", "weight"]
    assert weight == pytest.approx(sum_matching_weights(enumerated, "site"), rel=1e-4)


def test_validation_simulation_and_output_include_optional_terms(tmp_path):
    ranking = ak.select("size ~ a + (1 | site)", DATA, optional=["(1 | site)"])
    enumerated = compare_all_models("size", ["", " + (1 | site)"], ["gaussian"])
    actual, expected = (
        result.validate(cv=ak.Folds(3, groups="site")) for result in (ranking, enumerated)
    )
    pd.testing.assert_frame_equal(actual.table, expected.table, rtol=1e-4)
    assert actual.frequency["(1 | site)"] == pytest.approx(
        expected.frequency.filter(like="|").sum()
    )
    np.testing.assert_allclose(ranking.simulate(reps=4), enumerated.simulate(reps=4))
    assert "  a + (1 | site) " in repr(ranking)
    assert ranking.to_csv(coefficients=True).count("yes") == 2
    ranking.report(tmp_path / "report.html")
    assert "with and without (1 | site)" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "model_count"),
    [
        ({"keep": ["zero(b)"]}, 2),
        ({"keep": ["a"]}, 3),
        ({"exclude": [("a", "zero(b)")]}, 5),
        ({"max_terms": 0}, 2),
        ({"min_terms": 1}, 4),
        ({"min_terms": 2}, 1),
    ],
)
def test_constraints_count_terms_and_not_optional_parts(options, model_count):
    ranking = ak.select("y ~ a + zero(b)", DATA, family="poisson", optional=["zero"], **options)
    assert ranking.n_models == len(ranking) == model_count


def test_ebic_penalty_counts_terms_of_full_formula():
    options = {"family": "poisson", "optional": ["zero"], "criterion": "ebic"}
    table = ak.select("y ~ a + zero(b)", DATA, **options).table
    ebic_penalty = 2 * np.log(2) * (table["terms"].map(len) == 1)
    np.testing.assert_allclose(table["ebic"], table["bic"] + ebic_penalty)


@pytest.mark.parametrize(
    ("optional", "message"),
    [
        (["hurdle"], r"Add hurdle\(1\)"),
        (["a"], "It has zero"),
        (["zero(b)"], "not a part"),
        (["(a | site)"], "not a part"),
        (3, "not a part"),
    ],
)
def test_optional_part_absent_from_formula_is_rejected(optional, message):
    with pytest.raises(ak.InputError, match=message):
        ak.select("y ~ a + zero(b)", DATA, family="poisson", optional=optional)


def test_cli_accepts_optional(tmp_path, capsys):
    DATA.to_csv(path := tmp_path / "counts.csv", index=False)
    flags = ["--family", "poisson", "--optional", "zero", "--format", "json"]
    assert main(["select", str(path), "y ~ a + zero(b)", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["n_models"] == 6


def test_optional_accepts_array():
    ranking = ak.select("y ~ a + zero(b)", DATA, family="poisson", optional=np.array(["zero"]))
    assert ranking.n_models == 6
