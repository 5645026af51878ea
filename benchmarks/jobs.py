"""Benchmarks that time complete user calls against peers and compare the results."""

import importlib.util
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from designs import make_dataset
from measure import Job, Result, get_r_package_version, run_r_peer, time_call
from scipy import stats
from sklearn import linear_model, model_selection

import akaike as ak


def time_search(
    seed, peer, p, family="gaussian", top=20, criterion="aic", max_terms=None, **dataset_options
):
    data = make_dataset(seed, p, family, **dataset_options)
    options = {"family": family, "criterion": criterion, "top": top, "progress": False}
    options["max_terms"] = max_terms
    akaike_seconds, ranking = time_call(lambda: ak.select("y ~ .", data, **options))
    if not peer or get_r_package_version(peer) is None:
        return Result(akaike_seconds)
    peer_seconds, peer_aics = run_r_peer(peer, family, data, top)
    # R's gamma AIC uses deviance / n as the dispersion, which only approximates the maximum
    # likelihood estimate.
    tolerance = 3.0 if family == "gamma" else 1e-3
    agrees = np.allclose(peer_aics, ranking.table["aic"], 0, tolerance) if len(peer_aics) else None
    return Result(akaike_seconds, peer_seconds, agrees, timed_out=not len(peer_aics))


def to_arrays(data):
    return np.ascontiguousarray(data.drop(columns="y")), data["y"].to_numpy()


def make_logistic_regression(tol):
    return linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=tol)


def time_logistic_loo(seed, n, with_peer=True):
    data = make_dataset(seed, 20, "binomial", n)
    akaike_seconds, loo_mse = time_call(
        lambda: ak.fit("y ~ .", data, family="binomial").score("loo_mse")
    )
    if not with_peer:
        return Result(akaike_seconds)
    x, y = to_arrays(data)
    cross_predict = partial(
        model_selection.cross_val_predict,
        make_logistic_regression(1e-8),
        x,
        y,
        method="predict_proba",
    )
    peer_seconds, held_out_probabilities = time_call(
        lambda: cross_predict(cv=model_selection.LeaveOneOut(), n_jobs=2), 5.0
    )
    peer_mse = np.mean((y - held_out_probabilities[:, 1]) ** 2)
    return Result(akaike_seconds, peer_seconds, np.isclose(loo_mse, peer_mse, 1e-6, 0))


def measure_peak_memory(call, data):
    tracemalloc.start()
    call()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"peak memory {peak_bytes / (8 * data.size):.2f} designs"


def time_linear_loo(seed):
    data = make_dataset(seed, 50, n=10**6)
    x, y = to_arrays(data)
    akaike_seconds, loo_mse = time_call(call := lambda: ak.fit("y ~ .", data).score("loo_mse"), 2)
    peer_seconds, ridge = time_call(lambda: linear_model.RidgeCV(alphas=[1e-9]).fit(x, y), 3)
    return Result(
        akaike_seconds,
        peer_seconds,
        np.isclose(loo_mse, -ridge.best_score_, 1e-8),
        remark=measure_peak_memory(call, data),
    )


def time_logistic_fit(seed, peer):
    data = make_dataset(seed, 50, "binomial", 10**6)
    x, y = to_arrays(data)

    def fit_coefficients():
        return ak.fit("y ~ .", data, family="binomial").coef

    akaike_seconds, coef = time_call(fit_coefficients, 3)
    model = make_logistic_regression(1e-8)
    if peer == "glum":
        if importlib.util.find_spec("glum") is None:
            return Result(akaike_seconds)
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-8)
    peer_seconds, model = time_call(lambda: model.fit(x, y), 4)
    agrees = np.allclose(coef[1:], model.coef_.ravel(), 0, 1e-5)
    remark = measure_peak_memory(fit_coefficients, data)
    return Result(akaike_seconds, peer_seconds, agrees, remark=remark)


def time_linear_cv(seed):
    data = make_dataset(seed, 50, n=10**6)
    x, y = to_arrays(data)
    folds, ridge = model_selection.KFold(10), linear_model.Ridge(1e-9, solver="cholesky")
    akaike_seconds, ranking = time_call(
        lambda: ak.compare(["y ~ ."], data, criterion="cv_mse", cv=folds), 2
    )
    scoring = "neg_mean_squared_error"
    peer_seconds, scores = time_call(
        lambda: model_selection.cross_val_score(ridge, x, y, cv=folds, scoring=scoring)
    )
    shuffled_seconds, _ = time_call(lambda: ak.compare(["y ~ ."], data, criterion="cv_mse"), 2)
    agrees = np.isclose(ranking.table["cv_mse"][0], -scores.mean(), 1e-8)
    return Result(
        akaike_seconds,
        peer_seconds,
        agrees,
        remark=f"{shuffled_seconds:.2f} s with the default shuffled folds",
    )


def time_bootstrap_validation(seed):
    data = make_dataset(seed, 10, "binomial")
    options = {"family": "binomial", "criterion": "aic", "progress": False}
    akaike_seconds, _ = time_call(
        lambda: ak.select("y ~ .", data, **options).validate(bootstrap=200), 2
    )
    if not get_r_package_version("MuMIn"):
        return Result(akaike_seconds)
    return Result(akaike_seconds, run_r_peer("MuMIn", "binomial", data, 1024)[0])


def time_high_cardinality_factor(seed, n, level_count):
    data, rng = make_dataset(seed, 5, "poisson", n), np.random.default_rng(seed)
    data["g"] = pd.Categorical(rng.integers(level_count, size=n))
    return Result(time_call(lambda: ak.select("y ~ .", data, family="poisson", progress=False))[0])


def time_simulation(seed):
    ranking = ak.select("y ~ .", make_dataset(seed, 6), progress=False)
    return Result(time_call(ranking.simulate)[0])


def time_model_averaging(seed):
    data = make_dataset(seed, 20)

    def compute_averages():
        ranking = ak.select("y ~ .", data)
        return ranking.importance(), ranking.average()

    return Result(time_call(compute_averages, 2)[0])


SCIPY_DISTRIBUTIONS = {
    "normal": (stats.norm, {}),
    "lognormal": (stats.lognorm, {"floc": 0}),
    "gamma": (stats.gamma, {"floc": 0}),
    "weibull": (stats.weibull_min, {"floc": 0}),
    "exponential": (stats.expon, {"floc": 0}),
    "logistic": (stats.logistic, {}),
    "loglogistic": (stats.fisk, {"floc": 0}),
    "gumbel": (stats.gumbel_r, {}),
    "cauchy": (stats.cauchy, {}),
    "t": (stats.t, {}),
}


def time_distribution_fits(seed, n):
    x = np.random.default_rng(seed).gamma(3, 20, n)

    def fit_with_scipy():
        with warnings.catch_warnings(action="ignore"):
            return [
                distribution.logpdf(x, *distribution.fit(x, **fixed_parameters)).sum()
                for distribution, fixed_parameters in SCIPY_DISTRIBUTIONS.values()
            ]

    akaike_seconds, ranking = time_call(lambda: ak.distributions(x, list(SCIPY_DISTRIBUTIONS)))
    peer_seconds, peer_logliks = time_call(fit_with_scipy)
    akaike_logliks = ranking.table.set_index("model")["loglik"][list(SCIPY_DISTRIBUTIONS)]
    agrees = bool((akaike_logliks >= np.array(peer_logliks) - 1e-6).all())
    return Result(akaike_seconds, peer_seconds, agrees)


def time_averaged_quantiles(seed):
    x = np.random.default_rng(seed).gamma(3, 20, 100)
    return Result(time_call(lambda: ak.distributions(x).quantile([0.5, 0.9, 0.99]))[0])


def time_optimism(seed):
    call = partial(ak.optimism, "normal(mean=0, sd=1)", "normal", 20, 200_000, seed=seed)
    akaike_seconds, result = time_call(call, 2)
    return Result(akaike_seconds, agrees=abs(result.table.loc["total", "mean"] - 40 / 17) < 0.04)


def time_csv_read(seed):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        make_dataset(seed, 19, n=10**6).round(6).to_csv(path, index=False)
        akaike_seconds, akaike_frame = time_call(lambda: ak.read(path), 5)
        peer_seconds, pandas_frame = time_call(lambda: pd.read_csv(path), 5)
    return Result(akaike_seconds, peer_seconds, np.allclose(akaike_frame, pandas_frame, 1e-14, 0))


def time_startup(seed, cli_arguments):
    def time_python(*arguments):
        command = [sys.executable, *arguments]
        return time_call(lambda: subprocess.run(command, capture_output=True, check=True), 5)[0]

    with tempfile.TemporaryDirectory() as directory:
        make_dataset(seed, 8, n=200).to_csv(path := Path(directory, "table.csv"), index=False)
        akaike_seconds = time_python(
            "-m", "akaike", *(argument.format(path) for argument in cli_arguments)
        )
    return Result(akaike_seconds, time_python("-c", "import statsmodels.api"))


def make_search_job(area, name, peer, target, seed_count=3, **options):
    return Job(area, name, partial(time_search, peer=peer, **options), peer, target, seed_count)


NO_TARGET = np.nan
JOBS = [
    make_search_job("search", "gaussian, top 20 of 70 terms", "lmSubsets", 40, 4, p=70),
    make_search_job("search", "gaussian, top 20 of 80 terms", "lmSubsets", 40, 4, p=80),
    make_search_job("search", "gaussian, top 20 of 100 terms", "lmSubsets", NO_TARGET, 1, p=100),
    make_search_job(
        "search",
        "gaussian, 70 terms, effects a third the size",
        "lmSubsets",
        15,
        p=70,
        signal=1 / 3,
    ),
    make_search_job(
        "search", "logistic, top 20 of 30 terms", "BranchGLM", 100, p=30, family="binomial"
    ),
    make_search_job(
        "search", "Poisson, top 20 of 30 terms", "BranchGLM", 100, p=30, family="poisson"
    ),
    make_search_job("search", "gaussian, all 4,096 models", "MuMIn", 300, 2, p=12, top=4096),
    make_search_job(
        "search", "logistic, all 1,024 models", "MuMIn", 100, 2, p=10, top=1024, family="binomial"
    ),
    make_search_job("search", "gaussian, top 20 of 20 terms", "leaps", 3, p=20),
    *(
        make_search_job("hard", f"gaussian, top 20 of {p} terms", "lmSubsets", 40, 2, p=p)
        for p in (56, 64, 72)
    ),
    *(
        make_search_job("hard", f"gaussian, top 20 of {p} terms", "", NO_TARGET, p=p)
        for p in (90, 110, 120)
    ),
    make_search_job("hard", "gaussian, top 20 of 150 terms", "", NO_TARGET, 1, p=150),
    make_search_job("hard", "gaussian, 80 terms correlated 0.9", "", NO_TARGET, p=80, rho=0.9),
    *(
        make_search_job(
            "hard", f"logistic, top 20 of {p} terms", "", NO_TARGET, 2, p=p, family="binomial"
        )
        for p in (50, 60)
    ),
    make_search_job(
        "hard", "gaussian, best 3 of 500, n = 200", "", NO_TARGET, p=500, n=200, max_terms=3
    ),
    make_search_job(
        "shapes", "gaussian, 50 terms of pure noise", "lmSubsets", NO_TARGET, 2, p=50, signal=0
    ),
    make_search_job(
        "shapes", "gaussian, 60 terms correlated 0.9", "lmSubsets", NO_TARGET, 2, p=60, rho=0.9
    ),
    make_search_job(
        "shapes", "gaussian, 30 four-level factors", "BranchGLM", NO_TARGET, 2, p=30, factors=30
    ),
    make_search_job(
        "shapes",
        "logistic, 22 terms of pure noise",
        "BranchGLM",
        NO_TARGET,
        2,
        p=22,
        family="binomial",
        signal=0,
    ),
    make_search_job(
        "shapes",
        "logistic, 24 terms correlated 0.9",
        "BranchGLM",
        NO_TARGET,
        2,
        p=24,
        family="binomial",
        rho=0.9,
    ),
    make_search_job(
        "shapes",
        "logistic, 20 four-level factors",
        "BranchGLM",
        NO_TARGET,
        2,
        p=20,
        family="binomial",
        factors=20,
    ),
    make_search_job(
        "criteria",
        "negative binomial, all 1,024 models",
        "MuMIn",
        100,
        1,
        p=10,
        top=1024,
        family="negbin",
    ),
    make_search_job(
        "criteria", "gamma, all 1,024 models", "MuMIn", 100, 2, p=10, top=1024, family="gamma"
    ),
    make_search_job(
        "criteria",
        "gaussian by loo_mse, top 4,096 of 20 terms",
        "",
        NO_TARGET,
        p=20,
        top=4096,
        criterion="loo_mse",
    ),
    make_search_job(
        "criteria",
        "gaussian by tic, top 4,096 of 20 terms",
        "",
        NO_TARGET,
        p=20,
        top=4096,
        criterion="tic",
    ),
    make_search_job(
        "criteria",
        "gaussian by tic, 20 terms of pure noise",
        "",
        NO_TARGET,
        1,
        p=20,
        top=4096,
        criterion="tic",
        signal=0,
    ),
    Job(
        "criteria",
        "logistic leave-one-out, n = 1,000",
        partial(time_logistic_loo, n=1000),
        "scikit-learn",
        200,
        2,
    ),
    Job(
        "criteria",
        "logistic leave-one-out, n = 5,000",
        partial(time_logistic_loo, n=5000),
        "scikit-learn",
        200,
        1,
    ),
    Job(
        "criteria",
        "logistic leave-one-out, n = 100,000",
        partial(time_logistic_loo, n=10**5, with_peer=False),
        seed_count=1,
    ),
    Job(
        "criteria",
        "logistic leave-one-out, n = 1e6",
        partial(time_logistic_loo, n=10**6, with_peer=False),
        seed_count=1,
    ),
    Job("large", "linear fit and loo_mse, 1e6 × 50", time_linear_loo, "scikit-learn", 3, 1),
    Job(
        "large",
        "logistic fit with errors, 1e6 × 50",
        partial(time_logistic_fit, peer="sklearn"),
        "scikit-learn",
        2,
        1,
    ),
    Job(
        "large",
        "logistic fit with errors, 1e6 × 50",
        partial(time_logistic_fit, peer="glum"),
        "glum",
        2,
        1,
    ),
    Job("large", "10-fold cv_mse, 1e6 × 50", time_linear_cv, "scikit-learn", 8, 1),
    *(
        make_search_job(
            "corners",
            f"logistic, all 256 models {name}",
            "",
            NO_TARGET,
            1,
            p=8,
            top=256,
            family="binomial",
            **options,
        )
        for name, options in {
            "of 1e6 rows": {"n": 10**6},
            "by loo": {"criterion": "loo"},
            "by tic": {"criterion": "tic"},
        }.items()
    ),
    *(
        Job(
            "corners",
            f"Poisson, 64 models, a factor of {levels:,} levels, n = {10 * levels:,}",
            partial(time_high_cardinality_factor, n=10 * levels, level_count=levels),
            seed_count=1,
        )
        for levels in (500, 10_000)
    ),
    Job("corners", "simulate, 64 linear models", time_simulation, seed_count=1),
    Job(
        "after",
        "200 bootstrap searches, against one dredge",
        time_bootstrap_validation,
        "MuMIn",
        1,
        1,
    ),
    Job("after", "importance and averages of 2²⁰ models", time_model_averaging, seed_count=1),
    Job(
        "distributions",
        "ten families, n = 1,000",
        partial(time_distribution_fits, n=1000),
        "scipy",
        5,
    ),
    Job(
        "distributions",
        "ten families, n = 100,000",
        partial(time_distribution_fits, n=10**5),
        "scipy",
        20,
        1,
    ),
    Job("distributions", "three averaged quantiles, n = 100", time_averaged_quantiles),
    Job("distributions", "optimism, 200,000 replicates", time_optimism, seed_count=1),
    Job("input", "read a 1e6 × 20 CSV", time_csv_read, "pandas", 1 / 1.3, 1),
    Job(
        "input",
        "akaike select, against import statsmodels.api",
        partial(time_startup, cli_arguments=["select", "{}", "y ~ ."]),
        "statsmodels",
        1,
        1,
    ),
    Job(
        "input",
        "akaike --help, against the same import",
        partial(time_startup, cli_arguments=["--help"]),
        "statsmodels",
        5,
        1,
    ),
]
