"""Mixed models of generated designs compared with lme4 and glmmTMB, at equal integration.

    python benchmarks/agreement_mixed.py [--designs 144] [--first 0] [--rscript Rscript]

Exits with 1 if akaike has the lower likelihood, or none, for any design that a peer fits.
"""

import argparse
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import akaike as ak

FAMILIES = ("gaussian", "binomial", "poisson", "negbin")
STRUCTURES = ("(1 | g)", "(x | g)", "(x || g)", "(1 | g/h)", "(1 | g) + (1 | c)", "(0 + x | g)")
SHAPES = ("unbalanced", "singular", "tiny groups")
DESIGN_SPECS = list(product(SHAPES, STRUCTURES, FAMILIES))
#: The accuracy of the quadrature, and approximately the convergence tolerance of the peers'
#: optimisers.
TOLERANCE = 1e-4


def simulate_data(seed, shape, structure, family):
    rng = np.random.default_rng(seed)
    if shape == "tiny groups":
        sizes = rng.integers(1, 5, rng.integers(40, 70)) + ("x" in structure)
    else:
        sizes = 1 + rng.geometric(0.1, rng.integers(6, 25))
    g = np.repeat(np.arange(len(sizes)), sizes)
    h, c = rng.integers(2, size=len(g)), rng.integers(7, size=len(g))
    x, z = rng.normal(size=(2, len(g)))
    sd = rng.uniform(0.3, 1.1, 4)
    if shape == "singular":
        sd *= rng.random(4) < 0.3
    u = sd[:, None] * rng.normal(size=(4, 2 * len(sizes)))
    eta = 0.4 + 0.5 * x - 0.3 * z + u[0, g] * ("0 +" not in structure)
    eta += 0.6 * (u[1, g] + rng.uniform(-1, 1) * u[0, g]) * x * ("x" in structure)
    eta += u[2, 2 * g + h] * ("/" in structure) + u[3, c] * ("c" in structure)
    y = {
        "gaussian": lambda: rng.normal(eta),
        "binomial": lambda: rng.binomial(1, 1 / (1 + np.exp(-eta))),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negbin": lambda: rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(g))),
    }[family]()
    labels = {
        name: [f"{name}{i}" for i in codes] for name, codes in {"g": g, "h": h, "c": c}.items()
    }
    return pd.DataFrame({"y": y, "x": x, "z": z, **labels})


def fit_design(seed, output_directory):
    shape, structure, family = DESIGN_SPECS[seed % len(DESIGN_SPECS)]
    data, formula = simulate_data(seed, shape, structure, family), f"y ~ x + z + {structure}"
    data.to_csv(output_directory / f"{seed}.csv", index=False)
    # Only lme4 supports quadrature, and it does not estimate the negative binomial θ with it.
    use_quadrature = structure == "(1 | g)" and family in ("binomial", "poisson")
    fit = ak.fit(formula, data, family=family, integration=None if use_quadrature else "laplace")
    return {
        "seed": seed,
        "shape": shape,
        "formula": formula,
        "family": family,
        "integration": "quadrature" if use_quadrature else "laplace",
        "flag": fit.flag,
        "ours": fit.loglik,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--designs", type=int, default=2 * len(DESIGN_SPECS))
    parser.add_argument("--first", type=int, default=0, help="the seed of the first design")
    parser.add_argument("--rscript", default="Rscript")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        seeds = range(arguments.first, arguments.first + arguments.designs)
        akaike_results = pd.DataFrame([fit_design(seed, directory) for seed in seeds])
        akaike_results.to_csv(directory / "designs.csv", index=False)
        subprocess.run([arguments.rscript, Path(__file__).with_suffix(".R"), directory], check=True)
        table = akaike_results.assign(peer=pd.read_csv(directory / "peers.csv")["peer"])
    loglik_difference = table["gap"] = table["ours"] - table["peer"]
    outcomes = {
        "no peer": table["peer"].isna(),
        "agree": loglik_difference.abs() <= TOLERANCE,
        "higher": loglik_difference > TOLERANCE,
    }
    table["outcome"] = np.select(list(outcomes.values()), list(outcomes), "lower")
    print(pd.crosstab(table["family"], table["outcome"], margins=True))
    print(f"\n{table['flag'].str.contains('boundary').sum()} fits are on a boundary.")
    low, high = loglik_difference.min(), loglik_difference.max()
    print(f"akaike's log-likelihood less the peer's runs from {low:.2g} to {high:.2g}.")
    if len(disagreements := table[table["outcome"] != "agree"]):
        print(f"\n{disagreements.to_string(index=False)}")
    return int((table["outcome"] == "lower").any())


if __name__ == "__main__":
    sys.exit(main())
