import io
import json

import numpy as np
import pandas as pd
import pytest

import akaike as ak
from akaike.display.coefficient_table import build_coefficient_table
from akaike.display.terminal import format_sections


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(40, 2)), columns=["weight", "a|b_&"])
    return frame.assign(g=rng.choice(list("pqr"), 40), y=frame["weight"] + rng.normal(size=40))


def test_each_term_has_a_column(data):
    ranking = ak.select("y ~ weight + g + `a|b_&`", data)
    table = pd.read_csv(io.StringIO(ranking.to_csv(coefficients=True)))
    slopes = [fit.coef.get("weight", np.nan) for fit in ranking]
    np.testing.assert_allclose(table["weight (term)"], slopes)
    np.testing.assert_allclose(table["weight"], ranking.table["weight"])
    np.testing.assert_allclose(table["evidence_ratio"], table["weight"][0] / table["weight"])
    assert (table["g"] == "yes").tolist() == ["g" in terms for terms in ranking.table["terms"]]
    first_row = json.loads(ranking.to_json(coefficients=True))["journal"][0]
    assert first_row["Intercept"] == pytest.approx(ranking.best.coef["Intercept"])
    assert r"a\|b\_\&" in ranking.to_markdown(coefficients=True)
    assert r"a$|$b\_\&" in ranking.to_latex(coefficients=True)


def test_named_candidate_shows_formula_and_is_escaped(data):
    ranking = ak.compare({"=SUM(A1)": "y ~ weight", "<b>": "y ~ g"}, data, criterion="cv_mse")
    table = pd.read_csv(io.StringIO(ranking.to_csv(coefficients=True)))
    assert table["model"][0] == "'=SUM(A1)"
    assert table["formula"].tolist() == ["y ~ weight", "y ~ g"]
    assert "evidence_ratio" not in table
    assert "<b>" not in ranking.to_markdown(coefficients=True)


def test_term_named_frequency_has_no_bars():
    names = ["a" * 30, "frequency", "z" * 30, "y"]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 4)), columns=names)
    text = format_sections([build_coefficient_table(ak.select("y ~ .", frame)._result)])
    first_block = text.split("\n\n")[0]
    assert first_block.splitlines()[1].endswith("frequency")
    assert "━" not in first_block
