import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from cases import make_table
from scipy import special, stats

import akaike as ak

X = np.arange(1, 41) ** 1.5 / 10
CURVE_DATA = {"x": X, "t": np.r_[np.zeros(15), X[15:]], "y": np.sin(np.arange(1, 41)) + X / 5}


# Reference values from lm() and the splines package of R 4.5.
@pytest.mark.parametrize(
    ("rhs", "expected"),
    [
        ("ns(x)", [0.04245537040, 6.361545102]),
        ("ns(x, 4)", [0.2811272582, 1.963716266, 2.671487713, 4.638810460, 5.052368380]),
        ("ns(x, knots=c(9, 3))", [0.2174077017, 1.941001854, 4.315863066, 4.826996375]),
        ("ns(t, 4)", [0.6329313230, 1.956582197, 2.726525214, 2.630647127, 5.819417110]),
        (
            "bs(t, df=6)",
            [
                0.6331451959,
                -23.13532217,
                0.3510252703,
                0.9611869412,
                3.15033086,
                3.17168214,
                5.30604107,
            ],
        ),
    ],
)
def test_spline_coefficients_match_r(rhs, expected):
    assert ak.fit(f"y ~ {rhs}", CURVE_DATA).coef.tolist() == pytest.approx(expected, rel=1e-8)


def test_ns_extrapolates_linearly_as_in_r():
    actual = ak.fit("y ~ ns(x, 4)", CURVE_DATA).predict({"x": [-3, 7, 40]})["mean"]
    assert actual.tolist() == pytest.approx([0.03945102443, 1.391049406, 9.912363622])


@pytest.mark.parametrize("spline", ["bs(x, df=5)", "bs(x, df=8)", "bs(x, 5, degree=1)", "ns(x, 6)"])
@pytest.mark.parametrize("clip_bounds", [(0, 9), (-9, 0), (1, 9), (-0.5, 0.5)])
def test_ties_do_not_alias_spline_columns(spline, clip_bounds):
    data = make_table(n=200)
    fit = ak.fit(f"y ~ {spline}", data.assign(x=data["a"].clip(*clip_bounds)))
    assert fit.flag == ""
    assert fit.k == len(fit.coef) + 1


@pytest.mark.slow(cases=14)
@pytest.mark.parametrize(
    "basis", ["cr(a, 3)", "bs(a, 5)", "ns(a, 3)", "poly(a, 3)", "poly(a, 2, raw=True)"]
)
@pytest.mark.parametrize(
    ("rhs", "equivalent_rhs", "model_counts"),
    [
        ("a + {} + b", "{} + b", (6, 6, 8)),
        ("{} + a", "{}", (3, 3, 4)),
        ("({} + a) * g", "{} * g", (9, 9, 14)),
        ("a + {} * g", "{} * g", (7, 9, 14)),
        ("(a + {}) * b", "{} * b", (9, 9, 14)),
        ("g + a + {}:g", "{} * g", (5, 6, 7)),
        ("(a + {}) * (b + cr(b, 2))", "{} * cr(b, 2)", (19, 19, 34)),
    ],
)
def test_basis_with_linear_term_adds_only_nonlinear_columns(
    basis, rhs, equivalent_rhs, model_counts
):
    # `model_counts` is ordered (spline, quadratic, cubic): a search includes each degree.
    expected_count = model_counts[{"poly(a, 2, raw=True)": 1, "poly(a, 3)": 2}.get(basis, 0)]
    data = make_table(n=120)
    combined_fit, basis_fit = (
        ak.fit(f"y ~ {text.format(basis)}", data) for text in (rhs, equivalent_rhs)
    )
    assert (combined_fit.k, combined_fit.flag) == (basis_fit.k, "")
    pd.testing.assert_frame_equal(combined_fit.predict(data[:4]), basis_fit.predict(data[:4]))
    ranking = ak.select(f"y ~ {rhs.format(basis)}", data)
    assert ranking.table["loglik"].round(8).nunique() == ranking.n_models == expected_count
    for row in ranking.table.itertuples():
        fit = ak.fit(row.model, data)
        assert (row.k, row.loglik, row.flag) == (fit.k, pytest.approx(fit.loglik), "")


def test_linear_coefficient_with_spline_equals_marginal_slope():
    data = make_table()
    slope = ak.fit("y ~ a", data).coef["a"]
    assert ak.fit("y ~ a + bs(a, 5)", data).coef["a"] == pytest.approx(slope)
    ranking = ak.select("y ~ a + ns(a, 3)", data, keep="a")
    assert ranking.average().loc["a", "estimate"] == pytest.approx(slope)


@pytest.mark.parametrize(
    ("lhs", "transform", "derivative", "inverse"),
    [
        ("logit(p)", special.logit, lambda p: 1 / (p * (1 - p)), special.expit),
        (
            "asin(sqrt(p))",
            lambda p: np.arcsin(np.sqrt(p)),
            lambda p: 0.5 / np.sqrt(p * (1 - p)),
            lambda z: np.sin(z) ** 2,
        ),
    ],
)
def test_transformed_proportion_response(lhs, transform, derivative, inverse):
    data = make_table().assign(p=lambda d: special.expit(2 * d["y"]))
    fit = ak.fit(f"{lhs} ~ a", data)
    reference = smf.ols("z ~ a", data.assign(z=transform(data["p"]))).fit()
    log_density = stats.norm.logpdf(reference.resid, scale=np.sqrt(reference.ssr / len(data)))
    assert fit.loglik == pytest.approx(np.sum(log_density + np.log(derivative(data["p"]))))
    new_data = pd.DataFrame({"a": [-3, 0, 3]})
    smeared = [inverse(mu + reference.resid).mean() for mu in reference.predict(new_data)]
    prediction = fit.predict(new_data)
    assert prediction["mean"].tolist() == pytest.approx(smeared)
    assert (prediction["lower"] >= 0).all()
    assert (prediction["upper"] <= 1).all()
    assert ak.compare([f"{lhs} ~ a", "p ~ a"], data.assign(p=[0, *data["p"][1:]])).table[
        "flag"
    ].tolist() == ["", "unsupported"]
