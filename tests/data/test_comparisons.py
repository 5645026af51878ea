import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from cases import make_table

import akaike as ak
from akaike.data.table import to_table
from akaike.formula.evaluate import Evaluator
from akaike.formula.syntax import parse_expression

DATA = pd.DataFrame(
    {
        "u": [-1, 0.5, 2, np.nan],
        "sex": ["f", "m", None, "f"],
        "size": pd.Categorical(["small", "big", "mid", "mid"], ["small", "mid", "big"], True),
        "day": pd.to_datetime(["2024-01-01", "2024-03-01", "2024-05-01", "2024-07-01"]),
        "code": [1, 2, 2, 3],
    }
)


def evaluate_expression(expression):
    data_table = to_table(DATA)
    evaluator = Evaluator(data_table, slice(None), np.ones(4), {})
    return evaluator.evaluate(parse_expression(expression, data_table.resolve_name))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0 < u < 1", [0, 1, 0, np.nan]),
        ("1 > u >= -1", [1, 1, 0, np.nan]),
        ("(0 < u) < 1", [1, 0, 0, np.nan]),
        ("(u > 0) + (u > 1)", [0, 1, 2, np.nan]),
        ("(code > 1) == FALSE", [1, 0, 0, 0]),
        ("code == 2", [0, 1, 1, 0]),
        ("code == '2'", [0, 1, 1, 0]),
        ('sex == "f"', [1, 0, np.nan, 1]),
        ("'f' != sex", [0, 1, np.nan, 0]),
        ("size >= 'mid'", [0, 1, 1, 1]),
        ("'2024-02-01' < day <= '2024-05-01'", [0, 1, 1, 0]),
    ],
)
def test_comparison_evaluates_to_expected_indicator(expression, expected):
    np.testing.assert_array_equal(evaluate_expression(expression), expected)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("sex == 'F'", "no label 'F'. Its labels are 'f'"),
        ("sex < 'm'", "no order"),
        ("day > 'May'", "holds dates"),
        ("u + 1 == 'f'", "compared with a column"),
    ],
)
def test_invalid_comparison_is_rejected(expression, message):
    with pytest.raises(ak.InputError, match=message):
        evaluate_expression(expression)


@pytest.mark.parametrize(
    "rhs", ["b:I(a > 0)", "b * I(a > 0)", "0 + I(a > 0)", "b:I(g == 'q')", "I(b * (a > 0))"]
)
def test_comparison_is_coded_as_factor_like_patsy(rhs):
    data = make_table()
    fit, reference = ak.fit(f"y ~ {rhs}", data), smf.ols(f"y ~ {rhs}", data).fit()
    expected = {
        name.replace("[T.True]", ""): estimate for name, estimate in reference.params.items()
    }
    assert fit.coef.to_dict() == pytest.approx(expected)
    new_data = data[data["g"] == "p"][:3]
    np.testing.assert_allclose(fit.predict(new_data)["mean"], reference.predict(new_data))


def test_new_rows_are_compared_in_fitted_level_order():
    data = make_table().astype({"g": pd.CategoricalDtype(["r", "p", "q"], ordered=True)})
    means = ak.fit("y ~ I(g > 'r')", data).predict({"g": ["p", "r"]})["mean"]
    assert means.tolist() == pytest.approx(data.groupby(data["g"] == "r")["y"].mean().tolist())


@pytest.mark.parametrize(
    "rhs",
    [
        "b:I(0 < a < 1) + I(g == 'q')",
        "I(b * (g != 'q')) + logit(w / 3) + asin(w / 3)",
        "a + cr(a, df=3)",
        "a + bs(a, df=4)",
        "a + poly(a, 3, raw=True)",
    ],
)
def test_custom_fitter_receives_equivalent_formulas(rhs):
    data, formula = make_table(), f"y ~ {rhs}"
    expected = ak.select(formula, data).table
    actual = ak.select(formula, data, fitter=lambda f, d: smf.ols(f, d).fit()).table
    columns = ["model", "k", "loglik", "flag"]
    pd.testing.assert_frame_equal(actual[columns], expected[columns], check_dtype=False)
