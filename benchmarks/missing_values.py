"""Measure the figures in the guide to missing values, and compare them with R's mice.

    python benchmarks/missing_values.py [useless | coverage | compatibility | noise | timing]
                                        [--scale 0.1 | --replicates 100]

Prints Markdown tables. Every replicate has its own seed, so a simulation repeats exactly.
`coverage` and `timing` need `--rscript` with mice, and `timing` MuMIn too.
"""

import argparse
import io
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from simulations import iter_generators, print_table

import akaike as ak

ROW_COUNT, SLOPE = 200, 0.5
COVERAGE_R_SCRIPT = """
suppressMessages(library(mice))
all <- read.csv(commandArgs(TRUE)[1])
for (part in split(all, all$replicate)) {
  data <- part[c("y", "a", "b", "f")]
  data$f <- factor(data$f)
  imputed <- mice(data, m = 20, printFlag = FALSE, seed = part$replicate[1])
  fits <- lapply(complete(imputed, "all"), glm, formula = y ~ a + b + f, family = part$family[1])
  rows <- summary(pool(fits), conf.int = TRUE)[-1, c("2.5 %", "97.5 %")]
  cat(unlist(rows), "\n")
}
"""
TIMING_R_SCRIPT = """
suppressMessages({library(mice); library(MuMIn)})
options(na.action = "na.fail")
data <- read.csv(commandArgs(TRUE)[1])
impute <- system.time(imputed <- mice(data, m = 20, printFlag = FALSE, seed = 0))
rank <- system.time(
  for (dataset in complete(imputed, "all")) suppressMessages(dredge(lm(y ~ ., dataset)))
)
cat(sum(impute[1:2]), sum(impute[1:2] + rank[1:2]), "\n")
"""


def run_r_script(rscript: str, program: str, data: pd.DataFrame) -> np.ndarray:
    with tempfile.TemporaryDirectory() as directory:
        script_path, data_path = Path(directory, "job.R"), Path(directory, "data.csv")
        script_path.write_text(program)
        data.to_csv(data_path, index=False)
        process = subprocess.run(
            [rscript, script_path, data_path], stdout=subprocess.PIPE, check=True
        )
    return np.loadtxt(io.BytesIO(process.stdout))


def simulate_data(rng: np.random.Generator, family: str, slope: float = SLOPE) -> pd.DataFrame:
    """Simulate a response and three correlated predictors, of which f is binary.

    `slope` is the coefficient of both b and f.
    """
    a = rng.normal(size=ROW_COUNT)
    b = 0.5 * a + 0.75**0.5 * rng.normal(size=ROW_COUNT)
    f = 1.0 * (rng.logistic(size=ROW_COUNT) < a)
    eta = SLOPE * a + slope * (b + f)
    y = rng.normal(eta) if family == "gaussian" else 1.0 * (rng.logistic(size=ROW_COUNT) < eta)
    return pd.DataFrame({"y": y, "a": a, "b": b, "f": f})


def mask_at_random(
    rng: np.random.Generator, data: pd.DataFrame, **missing_fractions: float
) -> pd.DataFrame:
    """Mask values at random, with a probability that increases with y and a."""
    logit_shift = 0.5 * ((data["y"] - data["y"].mean()) / data["y"].std() + data["a"])
    probabilities = {
        name: special.expit(special.logit(fraction) + logit_shift)
        for name, fraction in missing_fractions.items()
    }
    return data.assign(
        **{name: data[name].mask(rng.random(ROW_COUNT) < p) for name, p in probabilities.items()}
    )


def format_percentage(outcomes: np.ndarray) -> str:
    proportion = np.mean(outcomes)
    standard_error = np.sqrt(proportion * (1 - proportion) / len(outcomes))
    return f"{100 * proportion:.1f}% ± {100 * standard_error:.1f}"


def simulate_null_term_selection(
    rng: np.random.Generator, family: str, term: str
) -> tuple[bool, bool]:
    """Return whether akaike's AIC and the mean per-dataset AIC each select the null `term`."""
    data = mask_at_random(rng, simulate_data(rng, family, 0.0), **{term: 0.5})
    seed, formulas = int(rng.integers(2**31)), ["y ~ a", f"y ~ a + {term}"]
    ranking = ak.compare(formulas, data, criterion="aic", missing="impute", seed=seed)
    reduced_loglik, full_loglik = (
        np.mean([fit.loglik for fit in ranking[name]._fit.imputation_fits]) for name in formulas
    )
    return ranking.best.model == formulas[1], full_loglik - reduced_loglik > 1


def measure_null_term_selection(replicate_count: int, rscript: str) -> None:
    rows = []
    cases = [("gaussian", "b", "numbers"), ("gaussian", "f", "0/1"), ("binomial", "b", "numbers")]
    for case_index, (family, term, term_type) in enumerate(cases):
        with ProcessPoolExecutor() as pool:
            task = partial(simulate_null_term_selection, family=family, term=term)
            rngs = iter_generators(case_index, ROW_COUNT, replicate_count)
            is_selected = np.array(list(pool.map(task, rngs, chunksize=20)))
        rows.append([family, term_type, *map(format_percentage, is_selected.T)])
    title = (
        "How often a useless, half-missing term is taken "
        f"({replicate_count} samples; 15.7% is right)"
    )
    print_table(title, ["Family", "Term", "akaike's AIC", "Mean of the tables' AICs"], rows)


def compute_confidence_limits(data: pd.DataFrame, seed: int) -> np.ndarray:
    table = ak.fit("y ~ a + b + f", data, missing="impute", seed=seed).summary()
    return table[["lower", "upper"]].to_numpy()[1:].T


def measure_coverage(replicate_count: int, rscript: str) -> None:
    families = ("gaussian", "binomial")
    samples = [
        mask_at_random(rng, simulate_data(rng, family), b=0.4, f=0.25).assign(family=family)
        for case_index, family in enumerate(families, 10)
        for rng in iter_generators(case_index, ROW_COUNT, replicate_count)
    ]
    # mice is slow, so it runs only on the first samples of each family.
    shared_count = max(replicate_count // 10, 2)
    shared_indices = np.arange(len(samples)).reshape(2, replicate_count)[:, :shared_count]
    stacked_samples = pd.concat(samples[i].assign(replicate=i) for i in shared_indices.flat)
    with ProcessPoolExecutor(3) as pool:
        mice_future = pool.submit(run_r_script, rscript, COVERAGE_R_SCRIPT, stacked_samples)
        akaike_limits = np.array(
            list(pool.map(compute_confidence_limits, samples, range(len(samples)), chunksize=20))
        )
        mice_limits = mice_future.result().reshape(2, -1, 2, 3)
    rows = []
    for i, family in enumerate(families):
        for name, limits in (
            ("akaike", akaike_limits[i * replicate_count : (i + 1) * replicate_count]),
            ("akaike", akaike_limits[shared_indices[i]]),
            ("mice", mice_limits[i]),
        ):
            is_covered = (limits[:, 0] < SLOPE) & (limits[:, 1] > SLOPE)
            width = np.mean(limits[:, 1] - limits[:, 0])
            coverages = map(format_percentage, is_covered.T)
            rows.append([family, name, str(len(limits)), *coverages, f"{width:.3f}"])
    header = ["Family", "Tool", "Samples", "a (complete)", "b (40% gaps)", "f (25% gaps)", "Width"]
    print_table("How often a 95% interval holds the true coefficient", header, rows)


class Design(NamedTuple):
    """A simulation in which `column` is missing completely at random."""

    label: str
    formula: str
    family: str | None
    column: str
    missing_fraction: float
    coefficient: str
    truth: float
    #: Maps a random generator and a row count to complete columns.
    generate: Callable[[np.random.Generator, int], dict[str, np.ndarray]]


def generate_cox(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    trt, marker = rng.integers(0, 2, n), rng.normal(size=n)
    event_time = rng.exponential(np.exp(0.3 * trt - 0.5 * marker + 0.7 * trt * marker))
    censoring_time = rng.exponential(3, n)
    t, event = np.minimum(event_time, censoring_time), event_time < censoring_time
    return {"t": t, "event": event, "trt": trt, "marker": marker}


def generate_poisson(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    x, exposure = rng.normal(size=n), rng.lognormal(0, 1.5, n)
    return {"y": rng.poisson(exposure * np.exp(1 + 0.5 * x)), "x": x, "exposure": exposure}


def generate_collinear(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    before = rng.lognormal(4.3, 0.25, n)
    after = rng.normal(before, 0.2)
    return {"y": rng.normal(after - before, 0.2), "before": before, "after": after}


def generate_skewed(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    x = rng.exponential(size=n)
    return {"y": 1 * (rng.logistic(size=n) < x - 1), "x": x}


def generate_quadratic(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    x = rng.normal(size=n)
    return {"y": rng.normal(x + x**2), "x": x}


# fmt: off
DESIGNS = [
    Design("Cox, `trt * marker`", "Surv(t, event) ~ trt * marker", None,
           "marker", 0.4, "trt:marker", -0.7, generate_cox),
    Design("Poisson, widely varying exposure", "y ~ x + offset(log(exposure))", "poisson",
           "x", 0.3, "x", 0.5, generate_poisson),
    Design("Linear, `before + after` nearly collinear", "y ~ before + after", None,
           "after", 0.3, "after", 1.0, generate_collinear),
    Design("Logistic, exponential `x`", "y ~ x", None, "x", 0.4, "x", 1.0, generate_skewed),
    Design("Linear, `x + I(x^2)`", "y ~ x + I(x^2)", None,
           "x", 0.4, "I(x^2)", 1.0, generate_quadratic),
]
# fmt: on
DESIGN_ROW_COUNT = 500


def estimate_coefficient(rng: np.random.Generator, design: Design) -> np.ndarray:
    """Return the estimate and its 95% confidence limits for one simulated sample."""
    data = pd.DataFrame(design.generate(rng, DESIGN_ROW_COUNT))
    data[design.column] = data[design.column].mask(rng.random(len(data)) < design.missing_fraction)
    seed = int(rng.integers(2**31))
    fit = ak.fit(design.formula, data, family=design.family, missing="impute", seed=seed, n_jobs=1)
    return fit.summary().loc[design.coefficient, ["estimate", "lower", "upper"]].to_numpy(float)


def measure_compatibility(replicate_count: int, rscript: str) -> None:
    def simulate_design(case_index: int, design: Design) -> list[str]:
        with ProcessPoolExecutor() as pool:
            task = partial(estimate_coefficient, design=design)
            rngs = iter_generators(case_index, DESIGN_ROW_COUNT, replicate_count)
            results = list(pool.map(task, rngs, chunksize=10))
        estimates, lower, upper = np.transpose(results)
        return [
            design.label,
            f"{design.missing_fraction:.0%} of `{design.column}`",
            f"{design.truth:.2f}",
            f"{estimates.mean():.3f} ± {estimates.std(ddof=1) / replicate_count**0.5:.3f}",
            format_percentage((lower < design.truth) & (upper > design.truth)),
        ]

    title = f"Estimates and 95% intervals ({replicate_count} samples of {DESIGN_ROW_COUNT} rows)"
    header = ["Model", "Missing", "Truth", "Mean estimate", "Coverage"]
    print_table(
        title,
        header,
        (simulate_design(case_index, design) for case_index, design in enumerate(DESIGNS, 30)),
    )


def measure_noise_auc(replicate_count: int, rscript: str) -> None:
    aucs = []
    for rng in iter_generators(20, 100, replicate_count):
        x = np.where(rng.random((100, 6)) < 0.4, np.nan, rng.normal(size=(100, 6)))
        data = pd.DataFrame(x).add_prefix("x").assign(y=rng.integers(2, size=100))
        ranking = ak.select("y ~ .", data, missing="impute", imputations=5)
        preimputed_ranking = ak.select("y ~ .", ranking.best.completed)
        rankings = ranking, preimputed_ranking
        aucs.append([result.validate(cv=5).table.loc["auc", "honest"] for result in rankings])
    means = np.mean(aucs, axis=0)
    standard_errors = np.std(aucs, axis=0, ddof=1) / np.sqrt(replicate_count)
    rows = [
        [
            f"{mean:.3f} ± {standard_error:.3f}"
            for mean, standard_error in zip(means, standard_errors, strict=True)
        ]
    ]
    title = f"The honest AUC on pure noise ({replicate_count} samples; 0.5 is no skill)"
    print_table(title, ["Imputed inside each fold", "Imputed once, before the folds"], rows)


def make_timing_data() -> pd.DataFrame:
    """Return 1,000 rows of 10 correlated predictors, each with 10% missing values."""
    rng = np.random.default_rng(0)
    x = 0.3**0.5 * rng.normal(size=(1000, 1)) + 0.7**0.5 * rng.normal(size=(1000, 10))
    y = rng.normal(x[:, :4].sum(axis=1) / 2)
    return pd.DataFrame(np.where(rng.random(x.shape) < 0.1, np.nan, x)).add_prefix("x").assign(y=y)


def measure_cpu_time(replicate_count: int, rscript: str) -> None:
    """Print CPU times, using the minimum of `replicate_count` single-threaded runs for akaike.

    The imputation time of akaike includes the fit to the stacked datasets.
    """
    data = make_timing_data()

    def time_entry_point(entry_point) -> float:
        start = time.process_time()
        entry_point("y ~ .", data, missing="impute", n_jobs=1)
        return time.process_time() - start

    akaike_timings = [
        min(time_entry_point(entry_point) for _ in range(replicate_count))
        for entry_point in (ak.fit, ak.select)
    ]
    jobs = ["Impute 1,000 × 10, 20 times", "Impute, and rank all 1,024 models"]
    rows = [
        [
            job,
            f"{akaike_seconds:.3f} s",
            f"{peer_seconds:.1f} s",
            f"{peer_seconds / akaike_seconds:.0f}×",
        ]
        for job, akaike_seconds, peer_seconds in zip(
            jobs, akaike_timings, run_r_script(rscript, TIMING_R_SCRIPT, data), strict=True
        )
    ]
    print_table("CPU time", ["Job", "akaike", "mice, with dredge on each table", "Ratio"], rows)


def main() -> None:
    #: Maps each job name to (function, default replicate count).
    jobs = {
        "useless": (measure_null_term_selection, 400),
        "coverage": (measure_coverage, 250),
        "compatibility": (measure_compatibility, 300),
        "noise": (measure_noise_auc, 50),
        "timing": (measure_cpu_time, 5),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", choices=jobs)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the replicates")
    parser.add_argument("--replicates", type=int, help="the number of replicates of each job")
    parser.add_argument("--rscript", default="Rscript")
    arguments = parser.parse_args()
    for name in [arguments.job] if arguments.job else jobs:
        job, default_count = jobs[name]
        replicate_count = arguments.replicates or max(round(default_count * arguments.scale), 2)
        job(replicate_count, arguments.rscript)


if __name__ == "__main__":
    main()
