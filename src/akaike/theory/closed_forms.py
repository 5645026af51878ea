"""Closed-form divergences that avoid cancellation for nearly equal distributions."""

from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from math import prod

import numpy as np
from scipy import special

from akaike.numerics.jets import compile_derivatives
from akaike.numerics.special import stirling_remainder
from akaike.runtime.arrays import Floats
from akaike.theory.distribution import Distribution

type ScipyArguments = dict[str, float]
type _KLFormula = Callable[[ScipyArguments, ScipyArguments], Floats | float]

_STIRLING_COEFFICIENTS = {1: (1, 12), 3: (-1, 360), 5: (1, 1260), 7: (-1, 1680), 9: (1, 1188)}
# From this argument upward, the truncated Stirling series is accurate to 1e-21.
_STIRLING_MIN_ARGUMENT = 50


def compute_log_excess(difference: Floats | float, log_ratio: Floats | float) -> Floats:
    """Compute r − 1 − log r from `difference` = r − 1 and `log_ratio` = log r.

    `difference` is accurate for r near 1, and `log_ratio` for r far from 1.
    """
    d = np.asarray(difference, dtype=float)
    series = d * d * np.polyval([(-1) ** j / (j + 2) for j in range(8, -1, -1)], d)
    direct: Floats = d - np.where(np.abs(d) < 0.5, np.log1p(d), log_ratio)
    return np.where(np.abs(d) < 0.01, series, direct)


def _compute_ratio_excess(numerator: Floats | float, denominator: Floats | float) -> Floats:
    return compute_log_excess(
        np.subtract(numerator, denominator) / denominator, np.log(numerator) - np.log(denominator)
    )


def _compute_log_ratio(numerator: float, denominator: float) -> float:
    if abs(numerator - denominator) < denominator / 2:
        return float(np.log1p((numerator - denominator) / denominator))
    return float(np.log(numerator) - np.log(denominator))


def compute_generalised_kl(p: Floats | float, q: Floats | float) -> Floats:
    """Compute p log(p / q) − p + q, which is non-negative and sums to the divergence."""
    # Take the logs separately, because the ratio can overflow.
    direct = p * (np.log(p) - np.log(q)) - p + q
    is_close = np.abs(np.subtract(q, p)) < np.divide(p, 2)
    return np.where(np.equal(p, 0), q, np.where(is_close, p * _compute_ratio_excess(q, p), direct))


def _compute_normal_kl(g: ScipyArguments, f: ScipyArguments) -> Floats | float:
    shift, scale_change = np.divide([g["loc"] - f["loc"], g["scale"] - f["scale"]], f["scale"])
    return float((shift**2 + scale_change**2) / 2 + _compute_ratio_excess(g["scale"], f["scale"]))


def _compute_cauchy_kl(g: ScipyArguments, f: ScipyArguments) -> Floats | float:
    distance = np.hypot(g["scale"] - f["scale"], g["loc"] - f["loc"])
    log_distance = np.log(distance / 2 / np.sqrt(g["scale"]) / np.sqrt(f["scale"]))
    return float(np.logaddexp(0, 2 * log_distance))


def _compute_laplace_kl(g: ScipyArguments, f: ScipyArguments) -> Floats | float:
    distance = abs(g["loc"] - f["loc"]) / g["scale"]
    shift = g["scale"] / f["scale"] * compute_log_excess(np.expm1(-distance), -distance)
    return shift + _compute_ratio_excess(g["scale"], f["scale"])


def _compute_uniform_kl(g: ScipyArguments, f: ScipyArguments) -> Floats | float:
    return _compute_log_ratio(f["scale"], g["scale"])


def _compute_lognormal_kl(g: ScipyArguments, f: ScipyArguments) -> Floats | float:
    shift = _compute_log_ratio(g["scale"], f["scale"])
    return _compute_normal_kl({"loc": shift, "scale": g["s"]}, {"loc": 0.0, "scale": f["s"]})


def _compute_gamma_kl(g: ScipyArguments, f: ScipyArguments) -> Floats | float:
    a, b = g["a"], f["a"]
    # Use Stirling's form, because the log-gamma terms cancel for large shapes.
    remainders, (slope, _), _ = compile_derivatives(stirling_remainder)(np.array([a, b]))
    shape_term = _compute_ratio_excess(b, a) / 2 + remainders[1] - remainders[0] - (b - a) * slope
    return np.asarray(shape_term + b * _compute_ratio_excess(a * g["scale"], b * f["scale"]))


def _compute_weibull_kl(g: ScipyArguments, f: ScipyArguments) -> Floats | float:
    ratio, log_scale = f["c"] / g["c"], f["c"] * _compute_log_ratio(g["scale"], f["scale"])
    moment = np.expm1(log_scale + special.gammaln(1 + ratio))
    return float(moment - np.log(ratio) - log_scale + (ratio - 1) * np.euler_gamma)


def _compute_log_gamma(x: Decimal) -> tuple[Decimal, Decimal]:
    """Return log Γ(x), up to a constant, and its derivative."""
    factors = [x + i for i in range(_STIRLING_MIN_ARGUMENT)]
    z = x + _STIRLING_MIN_ARGUMENT
    terms = {
        power: numerator / (denominator * z**power)
        for power, (numerator, denominator) in _STIRLING_COEFFICIENTS.items()
    }
    log_z = z.ln()
    value = z * log_z - log_z / 2 - z + sum(terms.values()) - Decimal(prod(factors)).ln()
    slope = log_z - 1 / (2 * z) - sum(power * term for power, term in terms.items()) / z
    return value, slope - sum(1 / factor for factor in factors)


def _compute_log_gamma_bregman(x0: Decimal, x: Decimal) -> Decimal:
    """Return log Γ(`x`) minus the tangent of log Γ at `x0`, evaluated at `x`."""
    value, slope = _compute_log_gamma(x0)
    return _compute_log_gamma(x)[0] - value - (x - x0) * slope


def _compute_beta_kl(g: ScipyArguments, f: ScipyArguments) -> Floats | float:
    shapes = [g["a"], g["b"], f["a"], f["b"]]
    if not np.isfinite(shapes).all():
        return np.nan
    # The terms are as large as the shapes or their ratios and cancel, so double precision is
    # insufficient.
    with localcontext(Context(prec=60 + 2 * int(np.abs(np.log10(shapes)).max()))):
        a, b, c, d = map(Decimal, shapes)
        return float(
            _compute_log_gamma_bregman(a, c)
            + _compute_log_gamma_bregman(b, d)
            - _compute_log_gamma_bregman(a + b, c + d)
        )


def _compute_beta_uniform_kl(g: ScipyArguments, f: ScipyArguments) -> Floats | float:
    return _compute_beta_kl(g, {"a": 1.0, "b": 1.0}) + _compute_uniform_kl(g, f)


def _compute_gamma_lognormal_kl(g: ScipyArguments, f: ScipyArguments) -> Floats | float:
    """Compute the divergence as a sum of two terms.

    They are the divergence of log X from its moment-matched normal, and the divergence of that
    normal from the normal underlying `f`.
    """
    r = np.array(1 / g["a"])
    remainder, slope, _ = compile_derivatives(stirling_remainder)(np.float64(g["a"]))
    slope, variance = -slope / r, special.zeta(2.0, g["a"])
    mean = _compute_log_ratio(g["a"] * g["scale"], f["scale"]) - r / 2 - r * slope
    matched = {"loc": float(mean), "scale": float(np.sqrt(variance))}
    non_normality = np.log(g["a"] * variance) / 2 - remainder - slope
    return float(non_normality + _compute_normal_kl(matched, {"loc": 0.0, "scale": f["s"]}))


def _compute_weibull_lognormal_kl(g: ScipyArguments, f: ScipyArguments) -> Floats | float:
    """Compute the divergence with the decomposition of `_compute_gamma_lognormal_kl`."""
    mean = _compute_log_ratio(g["scale"], f["scale"]) - np.euler_gamma / g["c"]
    matched = {"loc": mean, "scale": np.pi / np.sqrt(6) / g["c"]}
    non_normality = (np.log(np.pi**3 / 3) - 1) / 2 - np.euler_gamma
    return float(non_normality + _compute_normal_kl(matched, {"loc": 0.0, "scale": f["s"]}))


def _compute_poisson_kl(g: ScipyArguments, f: ScipyArguments) -> Floats | float:
    return compute_generalised_kl(g["mu"], f["mu"])


def _compute_bernoulli_kl(g: ScipyArguments, f: ScipyArguments) -> Floats | float:
    return compute_generalised_kl(g["p"], f["p"]) + compute_generalised_kl(1 - g["p"], 1 - f["p"])


#: By SciPy name: the arguments that must be equal in g and f, and the formula.
_SAME_FAMILY_FORMULAS: dict[str, tuple[tuple[str, ...], _KLFormula]] = {
    "norm": ((), _compute_normal_kl),
    "cauchy": ((), _compute_cauchy_kl),
    "laplace": ((), _compute_laplace_kl),
    "uniform": ((), _compute_uniform_kl),
    "lognorm": (("loc",), _compute_lognormal_kl),
    "gamma": (("loc",), _compute_gamma_kl),
    "weibull_min": (("loc",), _compute_weibull_kl),
    "beta": (("loc", "scale"), _compute_beta_kl),
    "poisson": (("loc",), _compute_poisson_kl),
    "bernoulli": (("loc",), _compute_bernoulli_kl),
    "binom": (("loc", "n"), lambda g, f: g["n"] * _compute_bernoulli_kl(g, f)),
    "geom": (("loc",), lambda g, f: _compute_bernoulli_kl(g, f) / g["p"]),
    "nbinom": (("loc", "n"), lambda g, f: g["n"] * _compute_bernoulli_kl(g, f) / g["p"]),
}
#: The same for g and f from different families.
_CROSS_FAMILY_FORMULAS = {
    ("beta", "uniform"): ((), _compute_beta_uniform_kl),
    ("gamma", "lognorm"): (("loc",), _compute_gamma_lognormal_kl),
    ("weibull_min", "lognorm"): (("loc",), _compute_weibull_lognormal_kl),
}


def _to_general_family(name: str, arguments: ScipyArguments) -> tuple[str, ScipyArguments]:
    match name:
        case "expon" | "erlang":
            return "gamma", {"a": 1.0} | arguments
        case "chi2":
            return "gamma", arguments | {"a": arguments["df"] / 2, "scale": 2 * arguments["scale"]}
        case "arcsine":
            return "beta", arguments | {"a": 0.5, "b": 0.5}
        case "powerlaw":
            return "beta", arguments | {"b": 1.0}
    return name, arguments


def compute_closed_form_kl(g: Distribution, f: Distribution) -> float | None:
    """Return the divergence, or None if the pair has no closed form.

    The support of `f` must contain that of `g`.
    """
    g_name, g_arguments = _to_general_family(*g.scipy_spec)
    f_name, f_arguments = _to_general_family(*f.scipy_spec)
    if g_name and g.scipy_spec == f.scipy_spec:
        return 0.0
    if (g_name, f_name) == ("uniform", "beta"):
        g_name, g_arguments = "beta", g_arguments | {"a": 1.0, "b": 1.0}
    entry = (
        _SAME_FAMILY_FORMULAS.get(g_name)
        if g_name == f_name
        else _CROSS_FAMILY_FORMULAS.get((g_name, f_name))
    )
    if entry is None:
        return None
    shared_keys, formula = entry
    if any(g_arguments[key] != f_arguments[key] for key in shared_keys):
        return None
    with np.errstate(all="ignore"):
        value = float(formula(g_arguments, f_arguments))
    return None if np.isnan(value) else max(value, 0.0)
