"""A ridge model that is defined only in this file ranks, averages and predicts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import akaike as ak
from akaike.core.designs import PredictorDesigns
from akaike.core.penalty import QuadraticPenalty
from akaike.formula.layouts import PartLayouts
from akaike.models.engine.penalised_fit import fit_with_penalty
from akaike.models.model import Candidate

COLUMNS = ["a", "b", "c"]
FORMULA = "y ~ a + b + c"


@dataclass(frozen=True)
class Ridge(Candidate):
    """A regression with `strength` / 2 times the sum of its squared slopes as a penalty."""

    formula: str
    family: str
    strength: float

    def fit(self, formulas, frame, seed, workers):
        formula, evaluator = formulas[self.formula], frame.build_evaluator()
        response = ak.Model(self.formula, self.family).build_response(formula, frame)
        layouts = PartLayouts(formula, evaluator, separable=False)
        design = PredictorDesigns.from_layouts(layouts, response.family, evaluator, workers)
        is_slope = [name in COLUMNS for name in design.layout.names]
        penalty = QuadraticPenalty(self.strength * np.diag(is_slope))
        return fit_with_penalty(f"ridge({self.strength:g})", response, design, penalty, workers)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 3)) * [1.0, 2.0, 0.5] + [0.0, 3.0, -1.0]
    counts = rng.poisson(np.exp(0.6 + x @ [0.3, 0.1, 0.0]))
    return pd.DataFrame(x, columns=COLUMNS).assign(y=counts)


def build_matrix(data):
    return np.c_[np.ones(len(data)), data[COLUMNS]]


def fit_poisson_ridge(data, strength):
    """Return the coefficients, log-likelihood, effective degrees of freedom and covariance."""
    x, y, penalty = build_matrix(data), data["y"].to_numpy(), strength * np.diag([0, 1, 1, 1])
    coef = optimize.root(
        lambda b: x.T @ (np.exp(x @ b) - y) + penalty @ b, np.zeros(4), tol=1e-13
    ).x
    mean = np.exp(x @ coef)
    information = x.T @ (mean[:, None] * x)
    covariance = np.linalg.inv(information + penalty)
    return coef, stats.poisson.logpmf(y, mean).sum(), np.trace(covariance @ information), covariance


@pytest.fixture(scope="module")
def ranking(data):
    ridges = [Ridge(FORMULA, "poisson", strength) for strength in (10, 100)]
    return ak.compare([*ridges, ak.Model(FORMULA, "poisson")], data, criterion="aicc")


@pytest.fixture(scope="module")
def references(data, ranking):
    """The reference fit of each row of the table."""
    strengths = {"ridge(10)": 10, "ridge(100)": 100, FORMULA: 0}
    return [fit_poisson_ridge(data, strengths[name]) for name in ranking.table["model"]]


def test_ridge_ranks_with_fractional_k(data, ranking, references):
    loglik, k = np.array([reference[1:3] for reference in references]).T
    assert np.count_nonzero(np.abs(k - np.round(k)) > 0.01) == 2
    assert ranking.table["k"].to_numpy() == pytest.approx(k, rel=1e-7)
    assert ranking.table["loglik"].to_numpy() == pytest.approx(loglik, rel=1e-8)
    expected = -2 * loglik + 2 * k + 2 * k * (k + 1) / (len(data) - k - 1)
    assert ranking.table["aicc"].to_numpy() == pytest.approx(expected, rel=1e-8)
    assert f"{k[np.argmin(k)]:.2f}"[:3] in str(ranking)


def test_ridge_is_averaged(ranking, references):
    expected = ranking.table["weight"].to_numpy() @ [reference[0] for reference in references]
    assert ranking.average()["estimate"].to_numpy() == pytest.approx(expected, rel=1e-6)


def test_ridge_predicts(data, ranking, references):
    new_data = data.head(5)
    means = [np.exp(build_matrix(new_data) @ reference[0]) for reference in references]
    expected = ranking.table["weight"].to_numpy() @ means
    predictions = ranking.predict(new_data)
    assert predictions["mean"].to_numpy() == pytest.approx(expected, rel=1e-6)
    assert (predictions["lower"] < expected).all() and (expected < predictions["upper"]).all()


def test_ridge_has_the_penalised_covariance(data):
    coef, _, _, covariance = fit_poisson_ridge(data, 100)
    fit = ak.compare([Ridge(FORMULA, "poisson", 100)], data).best
    assert fit.coef.to_numpy() == pytest.approx(coef, rel=1e-6)
    assert fit.se.to_numpy() == pytest.approx(np.sqrt(np.diag(covariance)), rel=1e-6)


def test_leave_one_out_refits_with_the_penalty(data):
    data = data.head(20)
    x, y = build_matrix(data), data["y"].to_numpy()
    means = [np.exp(x[i] @ fit_poisson_ridge(data.drop(index=i), 50)[0]) for i in data.index]
    table = ak.compare([Ridge(FORMULA, "poisson", 50)], data, criterion="loo").table
    assert table["loo"][0] == pytest.approx(-2 * stats.poisson.logpmf(y, means).sum(), rel=1e-7)


def test_gaussian_ridge_solves_its_normal_equations(data):
    fit = ak.compare([Ridge(FORMULA, "gaussian", 20)], data).best
    x, y = build_matrix(data), data["y"].to_numpy()
    penalty = 20 * fit.dispersion * np.diag([0, 1, 1, 1])
    coef = np.linalg.solve(x.T @ x + penalty, x.T @ y)
    assert fit.coef.to_numpy() == pytest.approx(coef, rel=1e-6)
    assert fit.dispersion == pytest.approx(np.mean((y - x @ coef) ** 2), rel=1e-6)
    assert 2 < fit.k < 5


def test_saved_ridge_predicts_like_the_live_one(data, ranking, tmp_path):
    ranking.save(path := tmp_path / "ridge.json")
    actual = ak.load(path).predict(data.head(5))
    assert actual["mean"].to_numpy() == pytest.approx(ranking.predict(data.head(5))["mean"])
