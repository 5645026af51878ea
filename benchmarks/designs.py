"""Seeded datasets for the benchmarks."""

import numpy as np
import pandas as pd

SURVIVAL_FAMILIES = ("cox", "weibull")


def simulate_predictors(rng, n, p, rho):
    """Return standard normal columns with correlation `rho`^|i - j|."""
    x = rng.standard_normal((p, n))
    for j in range(1, p):
        x[j] = rho * x[j - 1] + np.sqrt(1 - rho**2) * x[j]
    return x.T


def simulate_response(rng, family, eta):
    if family == "gaussian":
        return eta + rng.standard_normal(len(eta))
    if family == "binomial":
        return (rng.random(len(eta)) < 1 / (1 + np.exp(-eta))).astype(int)
    if family == "ordinal":
        return 1 + np.digitize(eta + rng.logistic(size=len(eta)), [-2, -0.7, 0.7, 2])
    if family == "multinomial":
        utilities = np.outer(eta, [0, 1, -0.5]) + rng.gumbel(size=(len(eta), 3))
        return np.array(list("abc"))[utilities.argmax(axis=1)]
    if family == "beta":
        mean = 1 / (1 + np.exp(-eta / 2))
        return rng.beta(10 * mean, 10 * (1 - mean)).clip(1e-9, 1 - 1e-9)
    if family in SURVIVAL_FAMILIES:
        return np.exp(-eta / 2) * rng.weibull(1.5, len(eta))
    mu = np.exp(eta / 2 + 0.5)
    if family == "poisson":
        return rng.poisson(mu)
    gamma_draws = mu * rng.gamma(3, 1 / 3, len(eta))
    if family == "zinb":
        return rng.poisson(2 * gamma_draws) * (rng.random(len(eta)) > 0.3)
    return rng.poisson(gamma_draws) if family == "negbin" else gamma_draws


def make_dataset(
    seed,
    p,
    family="gaussian",
    n=1000,
    rho=0.5,
    signal=1.0,
    factors=0,
    group_count=0,
    random_slopes=False,
):
    """Return a dataset in which half of the `p` coefficients are zero.

    The others range from weak to strong, with random signs. The first `factors` terms are
    discretised into four levels. The `group_count` groups have random intercepts and, if
    `random_slopes` is true, random slopes for x0. About a third of survival times are censored.
    """
    rng = np.random.default_rng(seed)
    x, coef = simulate_predictors(rng, n, p, rho), np.zeros(p)
    active_indices = rng.choice(p, p // 2, replace=False)
    coef[active_indices] = signal * np.linspace(0.05, 0.5, p // 2) * rng.choice([-1, 1], p // 2)
    data = pd.DataFrame({f"x{j}": x[:, j] for j in range(p)}).copy()
    for j in range(factors):
        level = np.digitize(x[:, j], [-0.67, 0, 0.67])
        data[f"x{j}"], x[:, j] = np.array(list("abcd"))[level], 0.8 * (level - 1.5)
    eta, extra_columns = x @ coef, {}
    if group_count:
        groups = extra_columns["g"] = rng.integers(group_count, size=n)
        intercepts, slopes = rng.normal(0, 0.7, (2, group_count))
        eta += intercepts[groups] + random_slopes * 0.5 * slopes[groups] * x[:, 0]
    extra_columns["y"] = simulate_response(rng, family, eta)
    if family in SURVIVAL_FAMILIES:
        censoring_time = rng.exponential(2.2, n)
        extra_columns["status"] = (extra_columns["y"] <= censoring_time).astype(int)
        extra_columns["y"] = np.minimum(extra_columns["y"], censoring_time)
    return pd.concat([data, pd.DataFrame(extra_columns)], axis=1)
