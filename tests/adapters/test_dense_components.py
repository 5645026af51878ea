"""Tests of dense variance components against the multivariate normal density."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import linalg, optimize, sparse
from statsmodels.regression.mixed_linear_model import MixedLM, VCSpec

import akaike as ak
from akaike.adapters.statsmodels import adapt_result
from akaike.data.table import to_table
from akaike.runtime.errors import UnavailableError

pytestmark = pytest.mark.filterwarnings("ignore")


def simulate_data(widths, n=90, group_count=1, noise_sd=1.0, absent=False):
    """Return simulated data and one random-effects design matrix per entry of `widths`.

    A negative width denotes a factor with that many levels. If `absent`, the response varies least
    along the last component.
    """
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=n), "g": rng.permutation(n) % group_count})
    z_matrices = [
        rng.normal(size=(n, w)) / w**0.5 if w > 0 else np.eye(-w)[rng.integers(-w, size=n)]
        for w in widths
    ]
    y = noise_sd * rng.normal(size=n)
    for z in z_matrices:
        y += np.sum(z * rng.normal(size=(group_count, z.shape[1]))[data.g], axis=1)
    if absent:
        y -= z_matrices[-1] @ np.linalg.lstsq(z_matrices[-1], y)[0]
    if group_count > 1:
        y += rng.normal(size=group_count)[data.g] + rng.normal(size=group_count)[data.g] * data.x
    return data.assign(y=np.exp(1 + data.x + y), z=1 + data.x + y), z_matrices


def fit_dense_mixedlm(formula, data, z_matrices, random=None, to_matrix=np.asarray):
    """Fit a MixedLM whose variance components have the designs `z_matrices`.

    A formula cannot specify matrices, so the model is rebuilt with them.
    """
    model = smf.mixedlm(formula, data, groups="g", re_formula=random)
    matrices = [
        [to_matrix(z[model.row_indices[g]]) for g in model.group_labels] for z in z_matrices
    ]
    columns = [
        [list(map(str, range(matrix.shape[1]))) for matrix in group_matrices]
        for group_matrices in matrices
    ]
    spec = VCSpec([f"v{j}" for j in range(len(z_matrices))], columns, matrices)
    exog_re = model.exog_re if random else None
    dense_model = MixedLM(
        model.data.orig_endog, model.data.orig_exog, data.g, exog_re, exog_vc=spec
    )
    dense_model.formula, dense_model.data.frame = formula, data
    dense_model.data.model_spec = model.data.model_spec
    return dense_model.fit(maxiter=1, method="bfgs")


def maximize_dense_loglik(model, z_matrices, residual=1.0):
    """Return the maximum log-likelihood and the coefficients with standard errors."""
    x, y, k = model.exog, model.endog, model.k_re
    is_same_group = np.equal.outer(*[np.asarray(model.groups)] * 2)

    def evaluate_profile(theta):
        factor, n = np.zeros((k, k)), len(y)
        factor[np.tril_indices(k)] = theta[len(z_matrices) :]
        z = [z * t for z, t in zip(z_matrices, theta, strict=False)]
        z = np.hstack([*z, model.exog_re @ factor] if k else z)
        v = residual * np.eye(n) + is_same_group * (z @ z.T)
        inverse = linalg.inv(v)
        covariance = linalg.inv(x.T @ inverse @ x)
        coef = covariance @ x.T @ inverse @ y
        scale = (y - x @ coef) @ inverse @ (y - x @ coef) / n
        loglik = -(np.linalg.slogdet(2 * np.pi * scale * v)[1] + n) / 2
        return loglik, np.c_[coef, np.sqrt(scale * np.diag(covariance))]

    return evaluate_profile(
        optimize.minimize(
            lambda t: -evaluate_profile(t)[0], np.ones(len(z_matrices) + k * (k + 1) // 2)
        ).x
    )


CASES = {
    "kinship": ({"widths": [90]}, {}),
    "wide": ({"widths": [60], "group_count": 3}, {}),
    "tall, sparse": ({"widths": [8]}, {"to_matrix": sparse.csr_array}),
    "with slopes": ({"widths": [15], "group_count": 9}, {"random": "x"}),
    "with a factor": ({"widths": [-5, 90]}, {}),
    "with a wider factor": ({"widths": [-20, 6]}, {}),
    "with a large factor": ({"widths": [90, -30]}, {}),
    "two": ({"widths": [60, 40]}, {}),
    "two with slopes": ({"widths": [30, -26], "n": 120, "group_count": 6}, {"random": "x"}),
    "absent": ({"widths": [30], "absent": True}, {}),
    "one of two absent": ({"widths": [40, 30], "absent": True}, {}),
}


@pytest.mark.slow(cases=3)
@pytest.mark.parametrize(("design", "options"), CASES.values(), ids=CASES)
def test_fit_matches_direct_density_maximization(design, options):
    data, z_matrices = simulate_data(**design)
    result = fit_dense_mixedlm("z ~ x", data, z_matrices, **options)
    fit = adapt_result(result)
    (loglik, coefficients) = maximize_dense_loglik(result.model, z_matrices)
    assert fit.k == 3 + len(z_matrices) + 3 * ("random" in options)
    assert fit.loglik == pytest.approx(loglik, abs=1e-6)
    assert_allclose(fit.get_coefficients(), coefficients, atol=1e-4)
    assert list(fit.flags) == ["boundary"] * ("absent" in design)
    predicted = fit.get_uncorrected().get_predictor().predict(to_table({"x": [0, 2]}), 0.95)
    assert_allclose(predicted.mean, [[1, 0], [1, 2]] @ coefficients[:, 0], atol=1e-4)
    assert predicted.se[0] == pytest.approx(coefficients[0, 1], abs=1e-4)


@pytest.mark.parametrize("widths", [[90], [60, 40]])
def test_transformed_response_uses_original_rows_and_jacobian(widths):
    data, z_matrices = simulate_data(widths)
    result = fit_dense_mixedlm("np.log(y) ~ 0 + x", data, z_matrices)
    fit = adapt_result(result)
    assert_allclose(fit.sample.y, data.y)
    table = ak.compare({"kinship": result, "plain": "log(y) ~ x"}, data).table.set_index("model")
    expected = maximize_dense_loglik(result.model, z_matrices)[0] - data.z.sum()
    assert table.loc["kinship", "loglik"] == pytest.approx(expected, abs=1e-6)
    with pytest.raises(UnavailableError, match="depends on the random effects"):
        fit.get_predictor().predict(to_table({"x": [0]}), 0.95)


def test_kinship_with_zero_residual_variance_is_flagged_boundary():
    data, z_matrices = simulate_data([200], noise_sd=0)
    fit = adapt_result(result := fit_dense_mixedlm("z ~ x", data, z_matrices))
    assert fit.flags == {"boundary": "its residual variance is 0"}
    assert fit.loglik == pytest.approx(
        maximize_dense_loglik(result.model, z_matrices, residual=0)[0], abs=1e-6
    )


@pytest.mark.slow(cases=1)
@pytest.mark.parametrize("widths", [[60], [200, 150], [200, 30]])
def test_centred_kinship_with_zero_residual_is_flagged_not_converged(widths):
    data, z_matrices = simulate_data(widths, n=40, noise_sd=0)
    fit = adapt_result(fit_dense_mixedlm("z ~ x", data, [z - z.mean(axis=0) for z in z_matrices]))
    assert list(fit.flags) == ["not_converged"] and np.isnan(fit.loglik)


def test_crossed_factors_above_max_crossed_effects(monkeypatch):
    for module in ("adapters.sm.mixed", "models.mixed.structure"):
        monkeypatch.setattr(f"akaike.{module}.MAX_CROSSED_EFFECTS", 10)
    data, z_matrices = simulate_data([-30, -28])
    result = fit_dense_mixedlm("z ~ x", data, z_matrices)
    assert adapt_result(result).loglik == pytest.approx(
        maximize_dense_loglik(result.model, z_matrices)[0], abs=1e-6
    )
