"""Compare censored fits with those of the R package survival, on simulated data.

    python benchmarks/agreement_survival.py [SEEDS]

Prints the maximum difference in each quantity, relative to max(1, |reference value|).
"""

import io
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import akaike as ak

ROW_COUNT, TERMS = 300, "x + z + f"
PARAMETRIC_FAMILIES = ("weibull", "lognormal", "loglogistic", "exponential", "gaussian")
# Each value is (censored fraction, number of distinct times).
REGIMES = {"plain": (0.3, None), "ties": (0.3, 6), "censored": (0.88, None), "both": (0.8, 6)}
# Each value is (families, formula, whether rows have frequencies).
MODEL_SPECS = {
    "right": (("cox", *PARAMETRIC_FAMILIES), f"Surv(time, event) ~ {TERMS}", False),
    "weights": (("cox", "weibull"), f"Surv(time, event) ~ {TERMS}", True),
    "strata": (("cox",), f"Surv(time, event) ~ {TERMS} + strata(s)", False),
    "offset": (("cox",), f"Surv(time, event) ~ {TERMS} + offset(o)", False),
    "entry": (("cox",), f"Surv(start, time, event) ~ {TERMS}", False),
    "everything": (("cox",), f"Surv(start, time, event) ~ {TERMS} + strata(s)", True),
    "intervals": (PARAMETRIC_FAMILIES, f"Interval(lower, upper) ~ {TERMS}", False),
}


def simulate_data(rng, censored_fraction, distinct_time_count, has_frequencies):
    x = rng.normal(size=ROW_COUNT)
    z = rng.integers(2, size=ROW_COUNT)
    o = rng.normal(0, 0.3, ROW_COUNT)
    event_time = rng.weibull(1.4, ROW_COUNT) * np.exp(0.5 * x - 0.4 * z)
    censoring_time = rng.exponential(size=ROW_COUNT)
    censoring_time *= np.quantile(event_time / censoring_time, 1 - censored_fraction)
    time, event = np.minimum(event_time, censoring_time), event_time <= censoring_time
    start = time * rng.random(ROW_COUNT) * (rng.random(ROW_COUNT) < 0.6)
    if distinct_time_count:
        edges = np.quantile(time, np.linspace(0, 1, distinct_time_count + 1)[1:-1])
        time, start = np.searchsorted(edges, time) + 1.0, np.searchsorted(edges, start) * 1.0
    interval_type = rng.integers(3, size=ROW_COUNT)
    return pd.DataFrame(
        {
            "time": time,
            "event": event * 1,
            "start": start,
            "x": x,
            "z": z,
            "o": o,
            "lower": np.where(event, time * np.array([1, 0.6, np.nan])[interval_type], time),
            "upper": np.where(event, time * np.array([1, 1.3, 1.5])[interval_type], np.nan),
            "f": rng.choice(list("abc"), ROW_COUNT),
            "s": rng.choice(list("uvw"), ROW_COUNT),
            "copies": rng.integers(1, 4 if has_frequencies else 2, ROW_COUNT),
        }
    )


def compute_akaike_results(formula, family, data, time, horizon):
    ranking = ak.compare([formula], data, family=family, frequencies="copies", horizon=horizon)
    fit, new_rows = ranking.best, data.head(3)
    survival, validation = fit.predict(new_rows, time=time), ranking.validate(data=data).table
    return {
        "brier": [validation["apparent"].get("mse")],
        "loglik": [fit.loglik],
        "coef": fit.coef,
        "se": fit.se,
        "tic": [fit.score("tic")],
        "surv": survival["estimate"],
        "lower": survival["lower"],
        "upper": survival["upper"],
        "quantile": fit.predict(new_rows, quantile=0.1)["estimate"],
        "concordance": [validation.loc["concordance", "apparent"]],
        # R's variance uses the denominator n, whereas akaike's uses n - 1.
        "concordance_se": [validation.loc["concordance", "se"] * np.sqrt(1 - 1 / fit.n)],
    }


def main(seed_count):
    cases, akaike_results = [], {}
    with tempfile.TemporaryDirectory() as directory:
        combinations = itertools.product(range(seed_count), REGIMES, MODEL_SPECS)
        for case_index, (seed, regime, spec_name) in enumerate(combinations):
            families, formula, has_frequencies = MODEL_SPECS[spec_name]
            rng = np.random.default_rng([seed, case_index])
            data = simulate_data(rng, *REGIMES[regime], has_frequencies)
            time = data["time"].quantile(0.6, interpolation="lower")
            horizon = time if spec_name == "right" else None
            r_formula = formula.replace(
                "Interval(lower, upper)", "Surv(lower, upper, type = 'interval2')"
            )
            for family in families:
                name = f"{family}-{spec_name}-{regime}-{seed}"
                data.to_csv(Path(directory, f"{name}.csv"), index=False)
                cases.append({"name": name, "family": family, "formula": r_formula, "time": time})
                akaike_results[name] = compute_akaike_results(formula, family, data, time, horizon)
        pd.DataFrame(cases).to_csv(Path(directory, "cases.csv"), index=False)
        command = ["Rscript", Path(__file__).with_suffix(".R"), directory]
        stdout = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    table = pd.read_csv(io.StringIO(stdout), names=["case", "quantity", "index", "theirs"])
    table["ours"] = [
        list(akaike_results[case][quantity])[index - 1]
        for case, quantity, index, _ in table.to_numpy()
    ]
    scale = np.maximum(1, table["theirs"].abs())
    relative_difference = (table["ours"] - table["theirs"]).abs() / scale
    both_missing = table[["ours", "theirs"]].isna().all(axis=1)
    table["gap"] = relative_difference.fillna(np.inf).mask(both_missing, 0)
    table["model"] = np.where(table["case"].str.startswith("cox"), "cox", "parametric")
    print(f"{len(cases)} fits of {ROW_COUNT} rows")
    max_differences = table.pivot_table("gap", "quantity", "model", "max")
    print(max_differences.to_string(float_format="{:.0e}".format))
    if len(disagreements := table[table["gap"] > 1e-5]):
        print(disagreements.to_string())
    return len(disagreements) > 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 3))
