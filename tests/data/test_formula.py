import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from cases import make_table
from hypothesis import given, settings
from hypothesis import strategies as st

import akaike as ak
from akaike.data.table import to_table
from akaike.formula.syntax import quote_name
from akaike.formula.terms import parse_formula


@pytest.mark.parametrize(
    ("rhs", "expected"),
    [
        ("a * b", "a + b + a:b"),
        ("a:b + b:a + a", "a + a:b"),
        ("(a + b + c)^2 - a:c", "a + b + c + a:b + b:c"),
        ("(a + b)**9", "a + b + a:b"),
        ("(a + b) / c", "a + b + a:b:c"),
        ("a - 1", "0 + a"),
        ("-1 + a + offset(log(w))", "0 + a + offset(log(w))"),
        (". - g - fold - f + offset(w)", "a + b + c + offset(w)"),
        ("a * I(b ^ 2)", "a + I(b ^ 2) + a:I(b ^ 2)"),
        ("1", "1"),
    ],
)
def test_term_expansion_matches_r(rhs, expected):
    assert parse_formula(f"y ~ {rhs}", to_table(make_table())).text == f"y ~ {expected}"


@pytest.mark.parametrize(
    "rhs",
    [
        "a * g",
        "g:C(fold)",
        "0 + g + C(fold)",
        "a:g + a:C(fold)",
        "g / a",
        "0 + a:g",
        "g * C(f) * a",
    ],
)
def test_factor_codings_match_patsy(rhs):
    data = make_table(n=200)
    fit, reference = ak.fit(f"y ~ {rhs}", data), smf.ols(f"y ~ {rhs}", data).fit()
    assert (fit.k, fit.flag) == (len(reference.params) + 1, "")
    assert fit.loglik == pytest.approx(reference.llf)
    if rhs != "g:C(fold)":
        assert fit.coef.to_dict() == pytest.approx(reference.params.to_dict())


@pytest.mark.parametrize(
    ("native_rhs", "patsy_rhs"),
    [
        ("bs(a, df=6)", "bs(a, df=6)"),
        ("bs(a, knots=c(-0.5, 0.5), degree=2)", "bs(a, knots=[-0.5, 0.5], degree=2)"),
        ("cr(a, 4)", "cr(a, df=4, constraints='center')"),
        ("poly(a, 3)", "a + I(a**2) + I(a**3)"),
        ("poly(a, 2, raw=TRUE)", "a + I(a**2)"),
        ("I(f^40 / 1e18) + I(-a^2)", "I((1.0 * f)**40 / 1e18) + I(a**2)"),
        ("C(g, reference='q') + I(a > 0)", "g + I(a > 0)"),
    ],
)
def test_bases_match_patsy_in_span_and_prediction(native_rhs, patsy_rhs):
    data = make_table()
    fit, reference = ak.fit(f"y ~ {native_rhs}", data), smf.ols(f"y ~ {patsy_rhs}", data).fit()
    assert fit.k == len(reference.params) + 1
    np.testing.assert_allclose(fit.predict(data[5:9])["mean"], reference.fittedvalues[5:9])


def test_poly_and_scale_coefficients_match_r():
    data = {"x": [1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4]}
    assert ak.fit("y ~ poly(x, 2)", data).coef.tolist() == pytest.approx(
        [3, 8 / 10**0.5, -2 / 14**0.5]
    )
    assert ak.fit("y ~ scale(x)", data).coef.tolist() == pytest.approx([3, 0.8 * 2.5**0.5])


def test_powers_and_interactions_respect_marginality():
    terms = ak.select("y ~ I(a^3) + a + I(a^2) + I(a^2):g + g", make_table()).table["terms"]
    for model in map(set, terms):
        assert "I(a^3)" not in model or {"a", "I(a^2)"} <= model
        assert "I(a^2):g" not in model or {"a", "I(a^2)", "g"} <= model
    assert len(terms) == 10


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=6))
def test_arbitrary_column_names_are_supported(name):
    data = pd.DataFrame({"the response": [1, 3, 2, 5, 4, 7], name: [1, 2, 3, 4, 5, 6]})
    best = ak.select("`the response` ~ .", data, criterion="aic").best
    assert best.model == f"`the response` ~ {quote_name(name)}"
    assert ak.fit(best.model, data).coef.iloc[1] == pytest.approx(36 / 35)


def test_column_named_intercept_has_separate_coefficient():
    fit = ak.fit("y ~ Intercept", make_table().rename(columns={"a": "Intercept"}))
    assert list(fit.coef.index) == ["Intercept", "`Intercept`"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ __import__('os')", "cannot call"),
        ("y ~ I(a.real)", "no column"),
        ("y ~ I(a[0])", "cannot be read"),
        ("y ~ np.log(w)", "Did you mean 'log'"),
        ("y ~ a^2", r"I\(a\^2\)"),
        ("a + b", "no response"),
        ("y ~ y", "both the response"),
        ("y ~ log(a)", "not a finite number in row"),
        ("y ~ log(g)", "holds labels"),
        ("y ~ log(w, 2)", "one argument"),
        ("y ~ poly(f, 3)", "distinct values"),
        ("y ~ a * offset(w)", "cannot be a term"),
        ("y ~ " + "(" * 60 + "a" + ")" * 60, "50 levels"),
        ("y ~ a" + " + a" * 30_000, "100,000"),
    ],
    ids=lambda value: value[:24],
)
def test_invalid_formulas_are_rejected(formula, message):
    with pytest.raises(ak.InputError, match=message):
        ak.fit(formula, make_table())


def test_too_many_design_columns_are_rejected_before_allocation():
    data = pd.DataFrame(
        {"y": np.arange(400.0), "g": np.arange(400) % 199, "h": np.arange(400) % 197}
    )
    with pytest.raises(ak.InputError, match="10,000 design columns"):
        ak.fit("y ~ C(g) * C(h)", data)


TOKENS = [*"abgwf01.+-*:/^(),~`'[]=<", "y", "I(", "log(", "C(", "poly(", "bs(", "cr(", "scale("]
TOKENS += ["ns(", "logit(", "asin("]
TOKENS += ["offset(", "cbind(", "exp(", "2", "1e308", "df=", "knots=", " + ", ")"]
EXPRESSIONS = st.recursive(
    st.sampled_from([*"abgwfy.012", "1e308", "'p'", "[1, 2]"]),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from([*"+-*:/^<", "=="]), inner),
        st.builds("{}{})".format, st.sampled_from([p for p in TOKENS if p.endswith("(")]), inner),
        st.builds(
            "{}({}, {})".format,
            st.sampled_from(["poly", "bs", "ns", "cr", "C", "cbind"]),
            inner,
            inner,
        ),
    ),
    max_leaves=5,
)


@settings(max_examples=600)
@given(
    st.one_of(st.just("y"), EXPRESSIONS),
    st.one_of(EXPRESSIONS, st.lists(st.sampled_from(TOKENS), max_size=8).map("".join)),
)
def test_generated_formula_is_ranked_or_rejected(lhs, rhs):
    try:
        ranking = ak.select(f"{lhs} ~ {rhs}", make_table(n=30), top=3)
    except ak.InputError as error:
        assert str(error).endswith((".", "?"))
    else:
        assert np.isfinite(ranking.table["aicc"][0])


@pytest.mark.parametrize("formula", ["Surv(time=y, event=a) ~ b", "Surv(y, a) ~ b + strata(g=c)"])
def test_keyword_arguments_of_surv_and_strata_are_rejected(formula):
    with pytest.raises(ak.InputError, match="takes only columns, in order"):
        parse_formula(formula, to_table(make_table()))
