"""Measure by simulation how often `check` fails correct and misspecified models.

    python benchmarks/check_rates.py [--reps 200] [--sizes 50 500]

Prints Markdown tables. Every replicate has its own seed, so a run repeats exactly.
"""

import argparse

import numpy as np
import pandas as pd
from scipy import signal, special

import akaike as ak

FIXED_FORMULA = "y ~ a + b + f"
MIXED_FORMULA = "y ~ a + b + f + (1 | g)"
SURVIVAL_FORMULA = "Surv(y, event) ~ a + b + f"


def draw_negbin(rng, mean, theta):
    return rng.poisson(rng.gamma(theta, mean / theta))


def censor_times(rng, event_times):
    censoring_times = rng.exponential(2.5, len(event_times))
    return {"y": np.minimum(event_times, censoring_times), "event": event_times <= censoring_times}


def draw_censored_weibull(rng, data, shape=1.5):
    return censor_times(rng, np.exp(-data.eta) * rng.weibull(shape, len(data)))


def add_group_effects(rng, data, sd=0.7):
    return data.eta + rng.normal(0, sd, len(data))[data.g]


def to_ordinal(values):
    return pd.Categorical(np.digitize(values, [-1, 0.2, 1]), ordered=True)


def draw_beta(rng, mean):
    return rng.beta(8 * mean, 8 * (1 - mean))


#: Maps each case name to (formula, family, response sampler).
CORRECT_MODELS = {
    "linear": (FIXED_FORMULA, "gaussian", lambda r, d: r.normal(d.eta)),
    "logistic": (FIXED_FORMULA, "binomial", lambda r, d: r.binomial(1, special.expit(d.eta))),
    "Poisson": (FIXED_FORMULA, "poisson", lambda r, d: r.poisson(np.exp(0.5 + d.eta))),
    "negative binomial": (
        FIXED_FORMULA,
        "negbin",
        lambda r, d: draw_negbin(r, np.exp(1 + d.eta), 2),
    ),
    "zero-inflated Poisson": (
        f"{FIXED_FORMULA} + zero(1)",
        "poisson",
        lambda r, d: r.poisson(np.exp(1 + d.eta)) * (r.random(len(d)) > 0.3),
    ),
    "gamma": (FIXED_FORMULA, "gamma", lambda r, d: r.gamma(2, np.exp(d.eta))),
    "beta": (FIXED_FORMULA, "beta", lambda r, d: draw_beta(r, special.expit(d.eta / 2))),
    "ordinal": (FIXED_FORMULA, "ordinal", lambda r, d: to_ordinal(r.logistic(d.eta))),
    "linear mixed": (MIXED_FORMULA, "gaussian", lambda r, d: r.normal(add_group_effects(r, d))),
    "Poisson mixed": (
        MIXED_FORMULA,
        "poisson",
        lambda r, d: r.poisson(np.exp(add_group_effects(r, d))),
    ),
    "censored Weibull": (SURVIVAL_FORMULA, "weibull", draw_censored_weibull),
    "Cox": (SURVIVAL_FORMULA, "cox", draw_censored_weibull),
}
MISSPECIFIED_MODELS = {
    "linear; t errors, 3 df": (
        FIXED_FORMULA,
        "gaussian",
        lambda r, d: d.eta + r.standard_t(3, len(d)),
    ),
    "linear; sd = exp(a / 2)": (
        FIXED_FORMULA,
        "gaussian",
        lambda r, d: r.normal(d.eta, np.exp(d.a / 2)),
    ),
    "linear; a² / 2 left out": (
        FIXED_FORMULA,
        "gaussian",
        lambda r, d: r.normal(d.eta + d.a**2 / 2),
    ),
    "linear; groups with sd 0.7": (
        FIXED_FORMULA,
        "gaussian",
        lambda r, d: r.normal(add_group_effects(r, d)),
    ),
    "linear; autocorrelation 0.5": (
        FIXED_FORMULA,
        "gaussian",
        lambda r, d: d.eta + signal.lfilter([1], [1, -0.5], r.normal(size=len(d))),
    ),
    "logistic; a² left out": (
        FIXED_FORMULA,
        "binomial",
        lambda r, d: r.binomial(1, special.expit(d.eta + d.a**2 - 1)),
    ),
    "Poisson; θ = 2": (FIXED_FORMULA, "poisson", CORRECT_MODELS["negative binomial"][2]),
    "Poisson; 30% extra zeros": (
        FIXED_FORMULA,
        "poisson",
        CORRECT_MODELS["zero-inflated Poisson"][2],
    ),
    "Poisson mixed; θ = 1": (
        MIXED_FORMULA,
        "poisson",
        lambda r, d: draw_negbin(r, np.exp(1 + add_group_effects(r, d)), 1),
    ),
    "censored exponential; shape 2": (
        SURVIVAL_FORMULA,
        "exponential",
        lambda r, d: draw_censored_weibull(r, d, 2),
    ),
    "Cox; hazards that cross": (
        SURVIVAL_FORMULA,
        "cox",
        lambda r, d: censor_times(r, r.weibull(np.where(d.f == "u", 0.7, 2))),
    ),
}


def simulate_data(draw_response, n, seed):
    rng = np.random.default_rng([n, seed])
    data = pd.DataFrame({"a": rng.normal(size=n), "b": rng.uniform(-1, 1, n)})
    data = data.assign(f=rng.choice(["u", "v"], n), g=rng.permutation(n) // 5, t=np.arange(n))
    eta = 0.5 * data.a - 0.5 * data.b + 0.3 * (data.f == "v")
    response = draw_response(rng, data.assign(eta=eta))
    return data.assign(**response) if isinstance(response, dict) else data.assign(y=response)


def estimate_failure_rate(case, n, replicate_count):
    formula, family, draw_response = case
    fits = (
        ak.fit(formula, simulate_data(draw_response, n, seed), family=family)
        for seed in range(replicate_count)
    )
    return np.mean([fit.check(groups="g", time="t")["fails"].any() for fit in fits])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reps", type=int, default=200, help="replicates of each correct model")
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 500])
    options = parser.parse_args()
    tables = (
        ("Right model", CORRECT_MODELS, options.reps),
        ("Model; truth", MISSPECIFIED_MODELS, options.reps // 5),
    )
    for title, cases, replicate_count in tables:
        print(f"| {title} | {' | '.join(f'n = {n}' for n in options.sizes)} |")
        print(f"|---|{'--:|' * len(options.sizes)}")
        for name, case in cases.items():
            rates = (
                f"{estimate_failure_rate(case, n, replicate_count):.1%}" for n in options.sizes
            )
            print(f"| {name} | {' | '.join(rates)} |", flush=True)
        print()


if __name__ == "__main__":
    main()
