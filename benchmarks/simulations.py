"""Measure by simulation what the docs claim for the warning and for intervals.

    python benchmarks/simulations.py [warning | coverage | thresholds | prediction] [--scale 0.1]

Prints Markdown tables. Every replicate has its own seed, so a run repeats exactly.
"""

import argparse
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special

import akaike as ak

#: Draws a response, given a random generator and the linear predictor.
type ResponseSampler = Callable[[Generator, np.ndarray], np.ndarray]

SAMPLE_SIZES = (20, 100, 1000)
CORRECT_REPLICATES, MISSPECIFIED_REPLICATES, COVERAGE_REPLICATES = 500, 50, 500
FORMULA = "y ~ a + b + c + d"

CORRECT_MODELS: dict[str, ResponseSampler] = {
    "gaussian": lambda rng, eta: rng.normal(eta),
    "binomial": lambda rng, eta: rng.binomial(1, special.expit(eta)),
    "poisson": lambda rng, eta: rng.poisson(np.exp(1 + eta)),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta) / 3),
}
MISSPECIFIED_MODELS: dict[str, tuple[str, ResponseSampler]] = {
    "heavy tails: t errors, 3 df": ("gaussian", lambda rng, eta: eta + rng.standard_t(3, len(eta))),
    "heteroscedastic: sd = exp(η)": ("gaussian", lambda rng, eta: rng.normal(eta, np.exp(eta))),
    "skewed: exponential errors": ("gaussian", lambda rng, eta: eta + rng.exponential(1, len(eta))),
    "overdispersed: negative binomial, θ = 2": (
        "poisson",
        lambda rng, eta: rng.poisson(rng.gamma(2, np.exp(1 + eta) / 2)),
    ),
}


def simulate_predictors(rng: Generator, n: int) -> dict[str, np.ndarray]:
    """Return four standard normal columns with pairwise correlation 0.3."""
    values = np.sqrt(0.3) * rng.normal(size=n) + np.sqrt(0.7) * rng.normal(size=(4, n))
    return dict(zip("abcd", values, strict=True))


def iter_generators(case_index: int, n: int, replicate_count: int) -> Iterator[Generator]:
    return (
        np.random.default_rng([case_index, n, replicate]) for replicate in range(replicate_count)
    )


def print_table(title: str, header: Iterable[str], rows: Iterable[list[str]]) -> None:
    header = list(header)
    print(f"\n{title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def is_warning_raised(rng: Generator, n: int, family: str, draw_response: ResponseSampler) -> bool:
    data = simulate_predictors(rng, n)
    data["y"] = draw_response(rng, 0.5 * data["a"] + 0.25 * data["b"])
    seed = int(rng.integers(2**31))
    ranking = ak.select(FORMULA, data, family=family, seed=seed, n_jobs=1, progress=False)
    return "disagree by more than chance" in ranking.verdict[1]


def estimate_warning_rate(
    case_index: int, n: int, replicate_count: int, family: str, draw_response: ResponseSampler
) -> str:
    warning_count = sum(
        is_warning_raised(rng, n, family, draw_response)
        for rng in iter_generators(case_index, n, replicate_count)
    )
    return f"{warning_count / replicate_count:.1%}"


def run_warning_study(scale: float) -> None:
    correct_replicates = round(CORRECT_REPLICATES * scale)
    misspecified_replicates = round(MISSPECIFIED_REPLICATES * scale)
    columns = [f"n = {n:,}" for n in SAMPLE_SIZES]
    correct_rows = (
        [
            family,
            *(
                estimate_warning_rate(case_index, n, correct_replicates, family, draw_response)
                for n in SAMPLE_SIZES
            ),
        ]
        for case_index, (family, draw_response) in enumerate(CORRECT_MODELS.items())
    )
    print_table(
        f"Warnings on right models, {correct_replicates} replicates",
        ["Family", *columns],
        correct_rows,
    )
    misspecified_rows = (
        [
            name,
            family,
            *(
                estimate_warning_rate(case_index, n, misspecified_replicates, family, draw_response)
                for n in SAMPLE_SIZES
            ),
        ]
        for case_index, (name, (family, draw_response)) in enumerate(
            MISSPECIFIED_MODELS.items(), len(CORRECT_MODELS)
        )
    )
    print_table(
        f"Warnings on wrong models, {misspecified_replicates} replicates",
        ["Truth", "Fitted as", *columns],
        misspecified_rows,
    )


class CoverageSetting(NamedTuple):
    name: str
    family: str
    n: int
    options: dict[str, object]
    correlation: float = 0.3
    predictor_count: int = 4


BIC_OPTIONS = {"criterion": "bic"}
COVERAGE_SETTINGS = [
    CoverageSetting("AICc", "gaussian", 40, {}),
    CoverageSetting("BIC", "gaussian", 400, BIC_OPTIONS),
    CoverageSetting("AICc, correlations of 0.9", "gaussian", 40, {}, 0.9),
    CoverageSetting("BIC, `within=2`", "gaussian", 100, BIC_OPTIONS | {"within": 2}),
    CoverageSetting("AICc, `max_terms=2`", "gaussian", 40, {"max_terms": 2}),
    CoverageSetting(
        "AICc, weak excludes null, 0.9", "gaussian", 40, {"exclude": [("x1", "x2")]}, 0.9
    ),
    CoverageSetting(
        "AICc, 24 predictors, `max_terms=2`", "gaussian", 20, {"max_terms": 2}, 0.3, 24
    ),
    CoverageSetting("AICc", "binomial", 200, {}),
    CoverageSetting("BIC, correlations of 0.9", "binomial", 200, BIC_OPTIONS, 0.9),
    CoverageSetting("BIC", "poisson", 100, BIC_OPTIONS),
    CoverageSetting("AICc", "gamma", 60, {}),
]
#: The approximate standard error of a single coefficient, multiplied by √n.
STANDARD_ERROR_SCALES = {"gaussian": 1.0, "binomial": 2.2, "poisson": 0.6, "gamma": 0.58}
MEAN_FUNCTIONS = {
    "gaussian": lambda eta: eta,
    "binomial": special.expit,
    "poisson": lambda eta: np.exp(1 + eta),
    "gamma": np.exp,
}


def measure_selection_coverage(rng: Generator, setting: CoverageSetting) -> np.ndarray:
    """Return, per interval type, whether it covers each of three coefficients and two means."""
    _, family, n, options, rho, p = setting
    x = np.sqrt(rho) * rng.normal(size=(n + 2, 1)) + np.sqrt(1 - rho) * rng.normal(size=(n + 2, p))
    x[-1] = 3 * (np.arange(p) == 1)
    true_coef = np.array([5, 2, 0]) * STANDARD_ERROR_SCALES[family] / np.sqrt(n * (1 - rho))
    frame, eta = pd.DataFrame(x).add_prefix("x"), x[:, :3] @ true_coef
    data = frame[:n].assign(y=CORRECT_MODELS[family](rng, eta[:n]))
    ranking = ak.select("y ~ .", data, family=family, n_jobs=1, progress=False, **options)
    true_values, is_covered = np.append(true_coef, MEAN_FUNCTIONS[family](eta[n:])), []
    for interval_type in ("valid", "unconditional"):
        tables = (
            ranking.average(interval=interval_type)[1:4],
            ranking.predict(frame[n:], interval=interval_type),
        )
        lower, upper = np.vstack([table[["lower", "upper"]] for table in tables]).T
        is_covered.append((lower <= true_values) & (true_values <= upper))
    return np.array(is_covered)


def run_coverage_study(scale: float) -> None:
    replicate_count = round(COVERAGE_REPLICATES * scale)

    def format_row(case_index: int, setting: CoverageSetting) -> list[str]:
        rngs = iter_generators(case_index, setting.n, replicate_count)
        coverage_rates = np.mean([measure_selection_coverage(rng, setting) for rng in rngs], axis=0)
        cells = [
            f"{100 * valid:.1f} ({100 * unconditional:.0f})"
            for valid, unconditional in coverage_rates.T
        ]
        return [f"{setting.family}, n = {setting.n}", setting.name, *cells]

    print_table(
        "Coverage in percent of valid (and unconditional) 95% intervals, "
        f"{replicate_count:,} replicates",
        ["Model", "Selection", "Strong", "Weak", "Null", "New row", "Far row"],
        (
            format_row(case_index, setting)
            for case_index, setting in enumerate(COVERAGE_SETTINGS, 100)
        ),
    )


class InteractionSetting(NamedTuple):
    criterion: str
    row_count: int
    #: The number of levels of each of the two factors.
    level_counts: tuple[int, int]


INTERACTION_SETTINGS = [
    InteractionSetting("aicc", 40, (2, 2)),
    InteractionSetting("bic", 400, (2, 2)),
    InteractionSetting("aicc", 72, (3, 4)),
    InteractionSetting("bic", 360, (3, 4)),
]
#: The square root of the noncentrality parameter of the interaction test.
INTERACTION_SIZES = (0, 1, 2, 3, 5)
#: Each entry is (fraction of extra zeros, negative binomial θ). An infinite θ gives Poisson counts.
COUNT_SETTINGS = [(0.0, np.inf), (0.0, 8.0), (0.0, 2.0), (0.05, np.inf), (0.1, 4.0)]


def measure_interaction_coverage(
    rng: Generator, setting: InteractionSetting, effect_size: float
) -> tuple[bool, bool]:
    """Return whether the `a[T.1]` interval covers the true value and is the additive model's.

    The design is balanced, and the interaction has a random direction.
    """
    criterion, row_count, shape = setting
    a, b = np.unravel_index(np.arange(row_count) % np.prod(shape), shape)
    means = rng.normal(size=shape)
    means -= means.mean(axis=0)
    means -= means.mean(axis=1, keepdims=True)
    means *= effect_size / np.linalg.norm(means[a, b])
    means += np.add.outer(np.arange(shape[0]), np.arange(shape[1]))
    data = {"a": a, "b": b, "y": rng.normal(means[a, b])}
    ranking = ak.select("y ~ C(a) * C(b)", data, criterion=criterion, n_jobs=1, progress=False)
    lower, upper = ranking.average().loc["C(a)[T.1]", ["lower", "upper"]]
    table = ranking.table
    is_additive = table["weight"][table["terms"].map(len) == 3].sum() < 0.05
    return lower <= means[1, 0] - means[0, 0] <= upper, is_additive


def measure_family_coverage(rng: Generator, zero_fraction: float, theta: float) -> np.ndarray:
    """Return whether the intervals cover a strong slope, a weak slope and a new row's mean."""
    frame = pd.DataFrame(simulate_predictors(rng, 101))
    mean = np.exp(1 + 0.4 * frame["a"] + 0.12 * frame["b"]).to_numpy()
    counts = rng.poisson(mean if theta == np.inf else rng.gamma(theta, mean / theta))
    data = frame.assign(y=counts * (rng.random(101) >= zero_fraction))[:100]
    options = {"family": ["poisson", "negbin"], "optional": ["zero"], "criterion": "bic"}
    ranking = ak.select("y ~ a + b + zero(1)", data, n_jobs=1, progress=False, **options)
    tables = ranking.average().loc[["a", "b"]], ranking.predict(frame[100:])
    lower, upper = np.vstack([table[["lower", "upper"]] for table in tables]).T
    expected = np.array([0.4, 0.12, (1 - zero_fraction) * mean[100]])
    return (lower <= expected) & (expected <= upper)


def run_threshold_study(scale: float) -> None:
    replicate_count = round(COVERAGE_REPLICATES * scale)

    def format_interaction_row(case_index: int, setting: InteractionSetting) -> list[str]:
        criterion, row_count, (a_levels, b_levels) = setting
        cells = [f"{a_levels} × {b_levels}, n = {row_count}", f"`{criterion}`"]
        for size in INTERACTION_SIZES:
            rngs = iter_generators(case_index, row_count, replicate_count)
            results = [measure_interaction_coverage(rng, setting, size) for rng in rngs]
            covered_percent, additive_percent = 100 * np.mean(results, axis=0)
            cells.append(f"{covered_percent:.1f} ({additive_percent:.0f})")
        return cells

    def format_family_row(case_index: int, zero_fraction: float, theta: float) -> list[str]:
        rngs = iter_generators(case_index, 100, replicate_count)
        coverage_rates = np.mean(
            [measure_family_coverage(rng, zero_fraction, theta) for rng in rngs], axis=0
        )
        return [
            f"{zero_fraction:.0%}",
            f"{theta:g}",
            *(f"{100 * rate:.1f}" for rate in coverage_rates),
        ]

    print_table(
        f"Coverage in percent (and percent of additive limits), {replicate_count:,} replicates",
        ["Factors", "Criterion", *(f"Size {size}" for size in INTERACTION_SIZES)],
        (format_interaction_row(*entry) for entry in enumerate(INTERACTION_SETTINGS, 300)),
    )
    print_table(
        "Coverage in percent with two families and an optional zero(), "
        f"{replicate_count:,} replicates",
        ["Extra zeros", "θ", "Strong", "Weak", "New row"],
        (
            format_family_row(case_index, *setting)
            for case_index, setting in enumerate(COUNT_SETTINGS, 400)
        ),
    )


def _draw_weibull(rng: Generator, eta: np.ndarray) -> np.ndarray:
    return np.exp(eta) * rng.weibull(2, len(eta))


def _draw_beta(rng: Generator, eta: np.ndarray) -> np.ndarray:
    return rng.beta(12 * special.expit(eta), 12 * special.expit(-eta))


def _add_group_effects(rng: Generator, eta: np.ndarray) -> np.ndarray:
    return eta + rng.normal(size=len(eta) // GROUP_SIZE).repeat(GROUP_SIZE)


NEW_ROW_COUNT, PREDICTION_REPLICATES, GROUP_SIZE = 100, 100, 4
FIXED_FORMULA = "y ~ a + b + c"
CENSORED_FORMULA = "Surv(t, event) ~ a + b + c"
MIXED_FORMULA = "y ~ a + b + c + (1 | g)"
#: The entry point, formula, family and response sampler.
type PredictionCase = tuple[Callable[..., ak.Fit | ak.Ranking], str, str, ResponseSampler]
PREDICTION_CASES: dict[str, PredictionCase] = {
    "gaussian": (ak.fit, FIXED_FORMULA, "gaussian", CORRECT_MODELS["gaussian"]),
    "gaussian, selected": (ak.select, FIXED_FORMULA, "gaussian", CORRECT_MODELS["gaussian"]),
    "gamma": (ak.fit, FIXED_FORMULA, "gamma", CORRECT_MODELS["gamma"]),
    "gamma, selected": (ak.select, FIXED_FORMULA, "gamma", CORRECT_MODELS["gamma"]),
    "t, 4 df": (ak.fit, FIXED_FORMULA, "t", lambda rng, eta: eta + rng.standard_t(4, len(eta))),
    "beta": (ak.fit, FIXED_FORMULA, "beta", _draw_beta),
    "weibull, censored": (ak.fit, CENSORED_FORMULA, "weibull", _draw_weibull),
    "mixed, new groups": (
        ak.fit,
        MIXED_FORMULA,
        "gaussian",
        lambda rng, eta: rng.normal(_add_group_effects(rng, eta)),
    ),
    "poisson": (ak.fit, FIXED_FORMULA, "poisson", CORRECT_MODELS["poisson"]),
    "negbin": (
        ak.fit,
        FIXED_FORMULA,
        "negbin",
        MISSPECIFIED_MODELS["overdispersed: negative binomial, θ = 2"][1],
    ),
}


def measure_prediction_coverage(rng: Generator, n: int, case: PredictionCase) -> float:
    entry_point, formula, family, draw_response = case
    frame = pd.DataFrame(simulate_predictors(rng, n + NEW_ROW_COUNT))
    y = draw_response(rng, (0.5 * frame.a + 0.2 * frame.b).to_numpy())
    censoring_time = rng.exponential(4, len(frame))
    frame = frame.assign(
        y=y, t=np.minimum(y, censoring_time), event=y < censoring_time, g=frame.index // GROUP_SIZE
    )
    model = entry_point(formula, frame[:n], family=family)
    intervals = model.predict(frame[n:], interval="prediction")
    return float(np.mean((intervals.lower <= y[n:]) & (y[n:] <= intervals.upper)))


def run_prediction_study(scale: float) -> None:
    replicate_count = round(PREDICTION_REPLICATES * scale)

    def format_cell(case_index: int, name: str, n: int) -> str:
        coverage_rates = [
            measure_prediction_coverage(rng, n, PREDICTION_CASES[name])
            for rng in iter_generators(case_index, n, replicate_count)
        ]
        standard_error = 100 * np.std(coverage_rates) / np.sqrt(replicate_count)
        return f"{100 * np.mean(coverage_rates):.1f} ± {standard_error:.1f}"

    print_table(
        f"Coverage in percent of 95% intervals for {NEW_ROW_COUNT} new values, "
        f"{replicate_count:,} replicates",
        ["Model", "n = 32", "n = 200"],
        (
            [name, *(format_cell(i, name, n) for n in (32, 200))]
            for i, name in enumerate(PREDICTION_CASES, 200)
        ),
    )


if __name__ == "__main__":
    studies = {
        "warning": run_warning_study,
        "coverage": run_coverage_study,
        "thresholds": run_threshold_study,
        "prediction": run_prediction_study,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", choices=list(studies), help="by default, all")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the replicates")
    arguments = parser.parse_args()
    for name, study in studies.items():
        if arguments.study in (None, name):
            study(arguments.scale)
