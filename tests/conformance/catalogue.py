"""Test cases for every family, link, part and model kind, with data simulated from each.

A family in the package's catalogue is included automatically. It needs a reference distribution in
`reference_distributions.py`.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest

import akaike as ak
from akaike.families.catalogue import FAMILIES, build_family
from akaike.families.zeros import Hurdle, ZeroInflated

_DISPERSIONS = {
    "negbin": 2.0,
    "negbin1": 2.0,
    "betabinomial": 4.0,
    "beta": 9.0,
    "inverse_gaussian": 0.04,
    "tweedie": 1.5,
}
#: Values of the linear predictors other than the mean and the dispersion, by name.
_AUXILIARY_PREDICTORS = {"df": 1.2, "shape": 0.1, "0|1": -1.0, "1|2": 0.0, "2|3": 0.8}
_RESPONSES = {"censored": "Interval(lower, upper)", "late": "Surv(start, stop, event)"}
_REQUIRED_TERMS = {"mixed": "(1 | site)", "laplace": "(a | site)", "strata": "strata(h)"}


@dataclass(frozen=True)
class Case:
    name: str
    link: str
    part: str = ""
    kind: str = "rows"

    def __str__(self):
        return "-".join(filter(None, [self.name, self.link, self.part, self.kind]))

    @property
    def family(self):
        family = build_family(self.name, self.link).with_levels((0, 1, 2, 3))
        return {"zero": ZeroInflated, "hurdle": Hurdle}.get(
            self.part, lambda base_family: base_family
        )(family)

    @property
    def mixed(self):
        return self.kind in ("mixed", "laplace")

    @property
    def is_expensive(self):
        """Whether the tails or the density need a quadrature or a series for each row."""
        return self.name == "tweedie" or (
            self.kind in _RESPONSES and self.name in ("t", "beta", "gamma")
        )

    @property
    def options(self):
        """The fit options. Only some cases have weights, which compile separately."""
        weight_option = self.family.weight_option
        options = {"family": self.name, "link": self.link, "n_jobs": 1}
        is_non_default = self.part == "dispersion" or self.link != self.family.links[0]
        requires_trials = weight_option == "trials" and len(self.family.predictors) > 1
        return options | (
            {weight_option: "w"} if weight_option and (is_non_default or requires_trials) else {}
        )

    def build_formula(self, terms="a + b", part_terms="c"):
        response = "Surv(start, stop, event)" if self.name == "cox" else "y"
        extra_terms = [
            f"{self.part}({part_terms})" * bool(self.part),
            _REQUIRED_TERMS.get(self.kind),
        ]
        right_side = " + ".join(filter(None, [terms, *extra_terms]))
        return f"{_RESPONSES.get(self.kind, response)} ~ {right_side}"

    def compute_etas(self, signal, part_signal):
        """Return the family's linear predictors from `signal` and `part_signal`, of order 1."""
        family, linear_predictors = self.family, []
        for predictor in family.predictors:
            if predictor.part == "":
                central_mean = 0.35 if family.mean_range[1] == 1 else 5.0
                mean = central_mean * (1 + 0.5 * np.tanh(signal))
                is_default_link = self.link == family.links[0]
                linear_predictors.append(
                    signal + central_mean // 4 if is_default_link else family.link.apply(mean)
                )
            elif predictor.part == "dispersion":
                log_dispersion = np.log(_DISPERSIONS.get(self.name, 0.35))
                linear_predictors.append(
                    log_dispersion + 0.2 * part_signal * (self.part == "dispersion")
                )
            else:
                linear_predictors.append(
                    0.5 * part_signal - 0.8
                    if predictor.part
                    else _AUXILIARY_PREDICTORS.get(predictor.name, 0.0) + 0 * part_signal
                )
        return linear_predictors

    def draw_weights(self, rng, n):
        if "trials" in self.options:
            return 1.0 * rng.integers(6, 14, n)
        return rng.uniform(0.5, 2, n) if "weights" in self.options else np.ones(n)

    def make_data(self, n=160, seed=0):
        rng = np.random.default_rng(seed)
        a, b, c, noise = rng.uniform(-1.7, 1.7, (4, n))
        g, site, w = rng.integers(3, size=n), np.arange(n) % 12, self.draw_weights(rng, n)
        signal = 0.4 * a - 0.3 * b + 0.3 * (g == 1)
        if self.mixed:
            intercepts, slopes = rng.permuted([np.linspace(-1, 1, 12)] * 2, axis=1)[:, site]
            signal += intercepts + slopes * a * (self.kind == "laplace")
        if self.name == "cox":  # Rounding produces ties.
            y = np.ceil(rng.exponential(10 * np.exp(-signal)))
        else:
            with np.errstate(all="ignore"):
                y = 1.0 * self.family.draw_response(rng, w, *self.compute_etas(signal, c))
        y = np.round(y * w) if "trials" in self.options else y
        columns = {"y": y, "a": a, "b": b, "c": c, "d": noise, "w": w, "site": site}
        columns |= {"g": np.array(list("pqr"))[g], "h": site % 2, "fold": site % 3}
        return pd.DataFrame(
            columns | {"f": rng.integers(1, 4, n)} | self._make_censoring_columns(rng, y)
        )

    def _make_censoring_columns(self, rng, y):
        if self.kind == "censored":
            bin_edges = np.r_[-np.inf, np.quantile(y, [0.15, 0.4, 0.6, 0.85]), np.inf]
            bin_index, is_exact = np.searchsorted(bin_edges, y), rng.random(len(y)) < 0.4
            return {
                "lower": np.where(is_exact, y, bin_edges[bin_index - 1]),
                "upper": np.where(is_exact, y, bin_edges[bin_index]),
            }
        if self.kind == "late" or self.name == "cox":
            stop = np.minimum(y, np.quantile(y, 0.8))
            start = stop * rng.uniform(0, 0.5, len(y)) * (rng.random(len(y)) < 0.5)
            return {"start": start, "stop": stop, "event": stop == y}
        return {}


def _iter_cases(name):
    family = build_family(name)
    link = family.links[0]
    yield from (Case(name, link_name) for link_name in family.links)
    parts = [*family.zero_parts, *["dispersion"] * family.has_dispersion]
    yield from (Case(name, link, part) for part in parts)
    kinds = {
        "censored": family.measure == "density",
        "late": name in ("weibull", "gamma"),
        "strata": family.measure == "partial",
        "mixed": family.supports_random_effects,
        "laplace": name in ("gaussian", "poisson", "beta"),
    }
    yield from (Case(name, link, kind=kind) for kind, is_supported in kinds.items() if is_supported)


CASES = [case for name in FAMILIES for case in _iter_cases(name)]
CASES += [Case("poisson", "log", "zero", "mixed"), Case("weibull", "log", "dispersion", "censored")]


def parametrize_cases(predicate=lambda case: True):
    return pytest.mark.parametrize("case", list(filter(predicate, CASES)), ids=str)


@cache
def fit_case(case):
    data = case.make_data()
    return data, ak.fit(case.build_formula(), data, **case.options)
