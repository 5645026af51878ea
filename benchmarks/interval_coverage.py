"""Measure by simulation how often a mixed model's 95% intervals cover the true value.

    python benchmarks/interval_coverage.py [--reps 1000] [--families gaussian poisson]

Half of the groups are treated. Prints a Markdown table of the coverage of the treatment effect, by
`summary()` and by Wald's ML interval. Every replicate has its own seed, so a run repeats exactly.
"""

import argparse

import numpy as np
from scipy.special import expit

import akaike as ak

EFFECT, GROUP_SIZE = 0.5, 10
GROUP_COUNTS = {"gaussian": (6, 20), "binomial": (10, 20), "poisson": (10, 20)}
GROUP_SDS = (0.3, 1.0)


def simulate_trial(rng, family, group_count, group_sd):
    """Return a cluster-randomised trial whose groups have 5 to 15 rows."""
    sizes = rng.integers(GROUP_SIZE - 5, GROUP_SIZE + 6, group_count)
    group = np.repeat(np.arange(group_count), sizes)
    treated, x = group % 2, rng.normal(size=len(group))
    eta = EFFECT * treated + 0.3 * x + rng.normal(0, group_sd, group_count)[group]
    if family == "gaussian":
        y = rng.normal(eta)
    else:
        y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, expit(eta))
    return {"y": y, "treated": treated, "x": x, "group": group}


def fit_trial(rng, family, group_count, group_sd):
    data = simulate_trial(rng, family, group_count, group_sd)
    return ak.fit("y ~ treated + x + (1 | group)", data, family=family)


def measure_coverage(simulate, effect, replicate_count, *arguments):
    """Return the coverage of the `summary()` interval and of the Wald interval.

    A missing interval counts as not covering `effect`.
    """
    covered = []
    for seed in range(replicate_count):
        fit = simulate(np.random.default_rng(seed), *arguments)
        lower, upper = fit.summary().loc["treated", ["lower", "upper"]]
        wald_covers = abs(fit.coef["treated"] - effect) <= 1.959964 * fit.se["treated"]
        covered.append((lower <= effect <= upper, wald_covers))
    return np.mean(covered, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reps", type=int, default=1000, help="replicates for each row")
    parser.add_argument("--families", nargs="+", choices=GROUP_COUNTS, default=GROUP_COUNTS)
    options = parser.parse_args()
    print("| Family | Groups | Group sd | `summary()` | Wald, ML |\n|---|---|---|---|---|")
    for family in options.families:
        for group_count in GROUP_COUNTS[family]:
            for group_sd in GROUP_SDS:
                corrected_coverage, wald_coverage = measure_coverage(
                    fit_trial, EFFECT, options.reps, family, group_count, group_sd
                )
                cells = (
                    family,
                    group_count,
                    group_sd,
                    f"{corrected_coverage:.1%}",
                    f"{wald_coverage:.1%}",
                )
                print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
