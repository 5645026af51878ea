import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from akaike import InputError
from akaike.adapters.patsy import format_formula
from akaike.adapters.statsmodels import adapt_result
from akaike.core.frame import build_model_frame
from akaike.data.table import to_table
from akaike.formula.design import Design
from akaike.formula.terms import parse_formula
from akaike.runtime.parallel import SERIAL


@pytest.fixture
def table(rows):
    special_name_columns = {"body ~ mass": rows.w, "class": rows.z, "it's": rows.y}
    return to_table(rows.assign(**special_name_columns, small=(rows.grade * 30).astype(np.int8)))


@pytest.mark.parametrize(
    "formula_text",
    [
        "y ~ 1",
        "y ~ 0 + g + x",
        "log(y) ~ x * g + I(x^2)",
        "sqrt(`it's`) ~ log(`body ~ mass`) + class",
        "scale(y) ~ factor(grade, reference=2) + scale(x):z",
        "-1 / y ~ I(small^2) + I(-(x - z)^2 / (w * 2)) + I(x > 0):z",
        "y ~ bs(x, df=5) + cr(z, 4) + poly(w, 2, raw=True)",
        "y ~ bs(x, knots=c(-0.5, 0.5), degree=2) + cr(z, knots=0)",
    ],
)
def test_formatted_formula_gives_same_statsmodels_fit(table, formula_text):
    formula = parse_formula(formula_text, table)
    evaluator = build_model_frame(table, [formula]).build_evaluator()
    design = Design.from_formula(formula, evaluator, SERIAL).matrix.T
    expected = design @ np.linalg.lstsq(design, evaluator.evaluate(formula.response))[0]
    result = smf.ols(format_formula(formula), table.frame, eval_env=-1).fit()
    assert_allclose(result.fittedvalues, expected, atol=1e-9)
    fit = adapt_result(result)
    assert_allclose(fit.sample.y, table.frame["y"])
    assert fit.k == design.shape[1] + 1
    assert_allclose(fit.get_predictor().predict(table, 0.95).mean, fit.mean())


def test_coefficients_retain_native_names(table):
    result = smf.ols(
        format_formula(parse_formula("y ~ g + log(w) + I(x^2)", table)), table.frame
    ).fit()
    expected = ["Intercept", "g[T.b]", "g[T.c]", "log(w)", "I(x^2)"]
    assert list(adapt_result(result).get_coefficients().index) == expected


@pytest.mark.parametrize("formula_text", ["y ~ x + offset(z)", "y ~ poly(x, 2)", "y ~ C + C(g)"])
def test_formula_without_patsy_equivalent_is_rejected(rows, formula_text):
    table = to_table(rows.assign(C=rows.w))
    with pytest.raises(InputError):
        format_formula(parse_formula(formula_text, table))
