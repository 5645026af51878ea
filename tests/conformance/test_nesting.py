"""A model's log-likelihood is at least that of its submodels, on small, irregular datasets."""

import numpy as np
import pandas as pd
import pytest

import akaike as ak

#: Each model is nested in the next, or is a limit of it. `{}` is a placeholder for the terms of the
#: mean.
NESTED_MODEL_CHAINS = {
    "counts": [
        ["poisson: {}", "negbin: {}", "negbin: {} + zero(1)", "negbin: {} + zero(b)"],
        ["poisson: {}", "poisson: {} + zero(1)", "poisson: {} + zero(b)", "negbin: {} + zero(b)"],
        ["poisson: {}", "negbin1: {}", "negbin1: {} + dispersion(b)"],
        ["poisson: {} + zero(1)", "negbin: {} + zero(1)"],
        ["poisson: {} + hurdle(1)", "poisson: {} + hurdle(b)", "negbin: {} + hurdle(b)"],
        ["poisson: {}", "poisson: {} + (1 | g)"],
    ],
    "trials": [
        ["binomial: {}", "betabinomial: {}", "betabinomial: {} + zero(1)"],
        ["binomial: {}", "binomial: {} + zero(1)", "betabinomial: {} + zero(1)"],
    ],
    "real": [
        ["gaussian: {}", "t: {}"],
        ["gaussian: {}", "gaussian: {} + dispersion(b)"],
        ["gaussian: {}", "gaussian: {} + (1 | g)"],
        ["gumbel: {}", "gev: {}"],
    ],
    "positive": [
        ["exponential: {}", "weibull: {}", "weibull: {} + dispersion(b)"],
        ["exponential: {}", "gamma: {}"],
        ["loglogistic: {}"],
        ["inverse_gaussian: {}"],
    ],
    "amounts": [["tweedie: {}"], ["gamma: {} + hurdle(1)", "gamma: {} + hurdle(b)"]],
    "shares": [["beta: {}", "beta: {} + dispersion(b)"]],
    "labels": [["ordinal: {}"], ["multinomial: {}"]],
}
TERMS = ["1", "a", "a + b + g"]


def make_irregular_data(kind, seed):
    """Return a small dataset with a rare level.

    Depending on `seed`, it has heavy tails, nearly collinear predictors, an outlier or excess
    zeros.
    """
    rng = np.random.default_rng(seed)
    n = rng.choice([14, 25, 50])
    a, b = rng.standard_t(rng.choice([2, 30]), (2, n))
    b = a + 0.1 * b if rng.random() < 0.2 else b
    g = rng.permutation(np.r_[list("ppqqrr"), rng.choice(list("pqr"), n - 6, p=[0.6, 0.3, 0.1])])
    eta = np.clip(rng.choice([0, 0.5, 1.5]) * a + rng.normal() * (g == "q"), -3, 3) + rng.normal()
    eta += rng.choice([0, 0, 1]) * rng.normal(size=n) + rng.choice([0, 4]) * (np.arange(n) == 0)
    nonzero_mask = rng.random(n) > rng.choice([0, 0.2, 0.6])
    trials = rng.integers(2, 12, n)
    p = 1 / (1 + np.exp(-eta))
    y = {
        "counts": lambda: rng.poisson(np.exp(eta + 0.5)) * nonzero_mask,
        "trials": lambda: rng.binomial(trials, p) * nonzero_mask,
        "real": lambda: eta + rng.choice([rng.normal(size=n), rng.standard_t(2, n), rng.random(n)]),
        "positive": lambda: rng.gamma(rng.choice([0.5, 1, 8]), np.exp(eta)),
        "amounts": lambda: rng.gamma(2, np.exp(eta)) * nonzero_mask,
        "shares": lambda: np.clip(rng.beta(5 * p, 5 * (1 - p)), 1e-4, 1 - 1e-4),
        "labels": lambda: np.searchsorted([-1, 0, 1.5], eta + rng.logistic(size=n)),
    }[kind]()
    return pd.DataFrame({"y": y, "a": a, "b": b, "g": g, "m": trials})


def iter_loglik_deficits(kind, seed):
    """Yield each model's log-likelihood deficit relative to its best submodel.

    The deficit is NaN if the model or all of its submodels have no fit.
    """
    data, chains = make_irregular_data(kind, seed), NESTED_MODEL_CHAINS[kind]
    chain, trials = chains[seed % len(chains)], "m" if kind == "trials" else None
    models = [template.format(terms).split(": ") for template in chain for terms in TERMS]
    fits = [
        ak.fit(f"y ~ {rhs}", data, family=family, trials=trials, n_jobs=1) for family, rhs in models
    ]
    logliks = np.reshape([fit.loglik for fit in fits], (len(chain), len(TERMS)))
    for (i, j), loglik in np.ndenumerate(logliks):
        if i or j:
            max_nested_loglik = np.fmax.reduce(logliks[: i + 1, : j + 1].ravel())
            yield (seed, *models[i * len(TERMS) + j]), max_nested_loglik - loglik


@pytest.mark.slow(cases=1)
@pytest.mark.parametrize("kind", NESTED_MODEL_CHAINS)
def test_loglik_is_at_least_that_of_nested_models(kind):
    deficits = dict(
        pair
        for seed in range(16 * len(NESTED_MODEL_CHAINS[kind]))
        for pair in iter_loglik_deficits(kind, seed)
    )
    assert {model: deficit for model, deficit in deficits.items() if deficit > 1e-4} == {}
    # The maximum likelihood estimate may not exist with so few rows, but this must be rare.
    assert np.isnan(list(deficits.values())).mean() < 0.1


def test_separated_multinomial_reaches_loglik_supremum():
    fit = ak.fit("y ~ a + b + g", make_irregular_data("labels", 57), family="multinomial")
    assert fit.flag == "separation"
    assert -4.9 < fit.loglik <= 0


#: Tuples of (data kind, right-hand side, families, optional components, seeds).
SEARCH_CASES = [
    ("counts", "a + g + zero(a + b)", ["poisson", "negbin"], ["zero"], (0, 24)),
    ("counts", "a + g + zero(g + b)", ["poisson"], [], (5, 6)),
    ("counts", "a + g + dispersion(g + b)", ["negbin"], [], (22, 24, 38)),
    ("counts", "a + g + hurdle(b)", ["poisson", "negbin"], [], (1, 2)),
    ("counts", "g + zero(b) + (1 | site)", ["poisson"], ["(1 | site)"], (1, 3)),
    ("real", "a + b + g", ["gaussian", "t", "gumbel", "gev"], [], (3, 11)),
    ("real", "a + g + dispersion(a + b)", ["gaussian", "t"], ["dispersion"], (3, 14)),
    ("real", "a + b + g + (a | site)", ["gaussian"], ["(a | site)"], (1, 11)),
    ("amounts", "a + g + dispersion(b)", ["tweedie"], [], (1, 2)),
]
NESTED_FAMILIES = {("poisson", "negbin"), ("gaussian", "t"), ("gumbel", "gev")}


def permute_rows_and_levels(data, seed):
    rng = np.random.default_rng(seed)
    levels = pd.Categorical(data["g"], rng.permutation(list("pqr")))
    return data.assign(g=levels).iloc[rng.permutation(len(data))]


def compute_max_loglik_deficit(rows, logliks):
    """Return the largest log-likelihood deficit of a model in `rows` against a submodel."""
    components = [
        {*row.terms, *(marker for marker in ("zero(", "| site") if marker in row.model)}
        for row in rows
    ]
    return np.nanmax(
        [
            logliks[i] - logliks[j]
            for i, inner in enumerate(rows)
            for j, outer in enumerate(rows)
            if components[i] <= components[j]
            if inner.family == outer.family or (inner.family, outer.family) in NESTED_FAMILIES
        ]
    )


@pytest.mark.slow(cases=1)
@pytest.mark.parametrize(("kind", "terms", "families", "optional", "seeds"), SEARCH_CASES)
def test_ranked_loglik_is_at_least_that_of_nested_models(kind, terms, families, optional, seeds):
    for seed in seeds:
        data = make_irregular_data(kind, seed).assign(site=lambda frame: np.arange(len(frame)) % 5)
        for frame in (data, permute_rows_and_levels(data, seed)):
            options = {"criterion": "aic", "n_jobs": 1}
            ranking = ak.select(
                f"y ~ {terms}", frame, family=families, optional=optional, **options
            )
            rows, logliks = list(ranking.table.itertuples()), ranking.table["loglik"].to_numpy()
            assert compute_max_loglik_deficit(rows, logliks) < 1e-4
        refit_logliks = [ranking[index].loglik for index in range(len(rows))]
        assert refit_logliks == pytest.approx(logliks, abs=1e-4, nan_ok=True)
        models = {str(i): ak.Model(row.model, row.family) for i, row in enumerate(rows)}
        compared = ak.compare(models, data, **options).table.set_index("model")
        assert (
            compute_max_loglik_deficit(rows, compared.loc[list(models), "loglik"].tolist()) < 1e-4
        )


def test_truncated_ranking_and_predictions_use_restarted_fits(tmp_path):
    data, formula = make_irregular_data("counts", 5), "y ~ g + zero(g + b)"
    ranking = ak.select(formula, data, family="poisson", criterion="aic")
    (index,) = np.flatnonzero(ranking.table["model"] == formula)
    assert ranking[int(index)].loglik > ak.fit(formula, data, family="poisson").loglik + 0.1
    truncated = ak.select(formula, data, family="poisson", criterion="aic", top=int(index) + 1)
    assert truncated.table["loglik"].tolist() == pytest.approx(ranking.table["loglik"][: index + 1])
    means = [ranking[row].predict(data)["mean"] for row in range(len(ranking))]
    expected = ranking.table["weight"].to_numpy() @ np.array(means)
    ranking.save(tmp_path / "model.json")
    for predictor in (ranking, truncated, ak.load(tmp_path / "model.json")):
        np.testing.assert_allclose(predictor.predict(data)["mean"], expected, rtol=1e-4, atol=1e-5)


def test_imputed_search_restarts_stacked_fits():
    data, options = make_irregular_data("counts", 5), {"family": "poisson", "criterion": "aic"}
    ranking = ak.select("y ~ g + zero(g + b)", [data, data], **options)
    rows = list(ranking.table.assign(family="poisson").itertuples())
    assert compute_max_loglik_deficit(rows, ranking.table["loglik"].tolist()) < 1e-4
    refit_logliks = [ranking[index].loglik for index in range(len(rows))]
    assert refit_logliks == pytest.approx(ranking.table["loglik"].tolist(), abs=1e-4)
