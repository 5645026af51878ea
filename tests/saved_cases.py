"""One model of each type, fitted to synthetic data, with its `predict` options."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import akaike as ak


def make_table(n=150, seed=1):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=n), rng.uniform(1, 5, n)
    site, rater, kind = rng.integers(10, size=n), rng.integers(6, size=n), rng.integers(3, size=n)
    eta = 0.5 * x + 0.3 * (kind == 1)
    random_effect = 0.6 * rng.normal(size=10)[site] + 0.5 * rng.normal(size=6)[rater]
    random_effect += 0.5 * rng.normal(size=10)[site] * x
    event_time, censoring_time = rng.weibull(1.5, n) * np.exp(-eta), rng.uniform(0.3, 3, n)
    columns = {
        "x": x,
        "z": z,
        "kind": np.array(["a", "=b", "ü"])[kind],
        "site": [f"s{i}" for i in site],
        "rater": rater,
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=n), "D"),
        "y": 3 + eta + np.sin(z) + random_effect + rng.normal(size=n) / 2,
        "size": rng.gamma(5, np.exp(eta) / 5),
        "count": rng.poisson(np.exp(1 + eta + random_effect)) * (rng.random(n) > 0.25),
        "won": eta + rng.logistic(size=n) > 0,
        "hits": rng.binomial(8, rng.beta(4 * np.exp(eta), 4)),
        "share": rng.beta(4 * np.exp(eta), 4),
        "grade": np.array(["=low", "mid", "top"])[np.digitize(eta + rng.logistic(size=n), [-1, 1])],
        "t": np.minimum(event_time, censoring_time),
        "died": event_time < censoring_time,
    }
    return pd.DataFrame(columns).assign(sure=lambda d: d["won"] | (d["kind"] == "a"))


def make_new_rows():
    """Return prediction rows that include an unseen group and a missing value."""
    rows = make_table(6, 2)[["x", "z", "kind", "site", "rater", "day"]]
    rows.loc[1, "site"], rows.loc[2, "x"] = "elsewhere", np.nan
    return rows


MEAN_OPTIONS, LEVEL_80_OPTIONS = [{}], [{"level": 0.8}]
TAIL_OPTIONS = [{"time": 0.7}, {"quantile": 0.4}]
AVERAGING_OPTIONS = [{}, {"interval": "unconditional", "level": 0.8}]


def _make_fit_case(formula, predict_options=MEAN_OPTIONS, **model_options):
    return lambda data: ak.fit(formula, data, **model_options), predict_options


def _make_select_case(formula, predict_options=AVERAGING_OPTIONS, **model_options):
    return lambda data: ak.select(formula, data, **model_options), predict_options


def _make_imputed_case(entry_point, formula, predict_options):
    def build_result(data):
        incomplete_data = data.assign(x=data["x"].mask(data.index % 7 == 0))
        return entry_point(formula, incomplete_data, missing="impute", imputations=3)

    return build_result, predict_options


CASES = {
    "linear": _make_fit_case(
        "y ~ x * kind + I(x^2) + scale(z) + day + I(z > 3)",
        MEAN_OPTIONS + LEVEL_80_OPTIONS + TAIL_OPTIONS,
    ),
    "splines": _make_fit_case("y ~ z + ns(z, 3) + bs(x, 4) + cr(day, 3) + poly(rater, 2)"),
    "logged": _make_fit_case("log(size) ~ x + C(rater, 2)", MEAN_OPTIONS + TAIL_OPTIONS),
    "smeared": _make_fit_case("logit(share) ~ x + z"),
    "binomial": _make_fit_case("won ~ x + kind", link="probit"),
    "separated": _make_fit_case("sure ~ x + kind"),
    "poisson": _make_fit_case(
        "count ~ x + offset(log(z))", MEAN_OPTIONS + TAIL_OPTIONS, family="poisson"
    ),
    "gamma": _make_fit_case(
        "size ~ x + dispersion(z)", MEAN_OPTIONS + TAIL_OPTIONS, family="gamma"
    ),
    "zero_inflated": _make_fit_case("count ~ x + zero(z)", family="negbin"),
    "hurdle": _make_fit_case("count ~ x + hurdle(kind)", family="poisson"),
    "ordinal": _make_fit_case(
        "C(grade, levels=['=low', 'mid', 'top']) ~ x + kind", family="ordinal"
    ),
    "multinomial": _make_fit_case("grade ~ x", family="multinomial"),
    "mixed": _make_fit_case("y ~ x + (x | site) + (1 | rater)", MEAN_OPTIONS + TAIL_OPTIONS),
    "mixed_counts": _make_fit_case("count ~ x + (1 | site)", family="poisson"),
    "weibull": _make_fit_case(
        "Surv(t, died) ~ x + kind", MEAN_OPTIONS + TAIL_OPTIONS, family="weibull"
    ),
    "cox": _make_fit_case("Surv(t, died) ~ x + z + strata(kind)", TAIL_OPTIONS),
    "ranking": _make_select_case("y ~ x * kind + z", criterion="bic"),
    "overdispersed": _make_select_case("count ~ x + z", family="poisson", criterion="qaicc"),
    "families": _make_select_case("count ~ x + z", family=["poisson", "negbin"]),
    "cox_ranking": _make_select_case("Surv(t, died) ~ x + z", TAIL_OPTIONS),
    "imputed": _make_imputed_case(ak.fit, "y ~ x + kind + (1 | site)", MEAN_OPTIONS + TAIL_OPTIONS),
    "imputed_ranking": _make_imputed_case(ak.select, "won ~ x + z", AVERAGING_OPTIONS),
    "compared": (
        lambda d: ak.compare(["size ~ x", "log(size) ~ x", "size ~ z"], d),
        AVERAGING_OPTIONS,
    ),
}


def write_version_2_files():
    """Write one file per case, and their predictions for `v1/new.csv` to `expected.json`."""
    directory = Path(__file__).with_name("saved") / "v2"
    data, new_rows_path, expected = make_table(), directory.with_name("v1") / "new.csv", {}
    cases = {name: (*case, {"group_effects": True}) for name, case in CASES.items()}
    cases["population"] = (*CASES["mixed"], {"group_effects": False})
    cases["cox_exact"] = (*CASES["cox"], {"exact_baseline": True})
    cases["reweighted"] = (*_make_select_case("y ~ x + z + kind + rater", top=2), {})
    cases["distributions"] = (
        lambda rows: ak.distributions(rows["size"], candidates=["gamma", "lognormal"]),
        [{"p": [0.1, 0.975]}],
        {},
    )
    directory.mkdir(exist_ok=True)
    for name, (build_result, option_sets, save_options) in cases.items():
        build_result(data).save(path := directory / f"{name}.json", **save_options)
        saved, expected[name] = ak.load(path), []
        method, arguments = ("predict", [new_rows_path]) if saved.predictors else ("quantile", [])
        for options in option_sets:
            values = getattr(saved, method)(*arguments, **options)
            rows = json.loads(values.to_json(orient="values", double_precision=15))
            expected[name].append({"method": method, "options": options, "values": rows})
    (directory / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_version_2_files()
