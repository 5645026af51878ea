"""The family, response and weights of each class of statsmodels result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from akaike.adapters.sm import families, links
from akaike.adapters.sm.design import translate_coefficient_names
from akaike.adapters.sm.mixed import read_mixed
from akaike.adapters.sm.source import get_response_text, read_continuous_outcome, read_outcome
from akaike.adapters.sm.translation import Translation
from akaike.families.catalogue import FAMILIES, build_family
from akaike.families.family import Family
from akaike.families.links import LINKS
from akaike.families.multinomial import Multinomial
from akaike.families.negbin import Geometric
from akaike.families.ordinal import Ordinal
from akaike.families.zeros import Hurdle, ZeroInflated
from akaike.runtime.errors import InputError

# statsmodels can return α ≤ 0, whose log is not a valid initial value.
_MIN_ALPHA = 1e-8
_VARIANCE_POWERS = {"Gaussian": 0, "Gamma": 2, "InverseGaussian": 3}
_FAMILY_BY_POWER: dict[float, str] = {0: "gaussian", 2: "gamma", 3: "inverse_gaussian"}


def _read_linear(result: Any) -> Translation:
    model = result.model
    return Translation(
        build_family("gaussian"), read_continuous_outcome(model), weights=model.weights
    )


def _make_no_likelihood_error(cause: str, remedy: str) -> InputError:
    return InputError(f"A GLM with {cause} has no likelihood to compare. {remedy}")


def _read_glm(result: Any) -> Translation:
    model = result.model
    name = type(result.model.family).__name__
    params = result.params
    if name in ("Binomial", "Poisson", "NegativeBinomial"):
        if result.scale != 1:
            raise _make_no_likelihood_error(
                "a quasi-likelihood scale", "Fit it without scale= and rank by qaic."
            )
        if name == "Binomial":
            return _read_binomial_glm(model, params)
        return _read_count_glm(model, params)
    if isinstance(model.scaletype, int | float) and model.scaletype == result.scale:
        raise InputError("A GLM's dispersion is estimated here, not fixed. Fit it without scale=.")
    link = links.convert_glm_link(model.family.link)
    power = model.family.var_power if name == "Tweedie" else _VARIANCE_POWERS.get(name, np.nan)
    if power in _FAMILY_BY_POWER:
        family = FAMILIES[_FAMILY_BY_POWER[power]](link)
    elif 1 < power < 2 and not model.family.eql:
        family = families.FixedTweedie(link, power)
    else:
        raise _make_no_likelihood_error(
            f"this {name} family",
            "Use one of statsmodels' own: Tweedie needs a power between 1 and 2, and eql=False.",
        )
    start = params, np.log(result.scale) if 0 < result.scale < np.inf else 0.0
    return Translation(
        family, read_continuous_outcome(model), start, model.var_weights, model.freq_weights
    )


def _read_binomial_glm(model: Any, params: Any) -> Translation:
    if np.any(model.n_trials != 1) and np.any(model.var_weights != 1):
        raise _make_no_likelihood_error(
            "both trials and var_weights", "Use freq_weights to repeat rows."
        )
    link = links.convert_glm_link(model.family.link)
    y = model.endog
    notes = tuple[str, ...]()
    # For a categorical response statsmodels models the first level, whereas akaike models the last.
    columns = translate_coefficient_names(model.endog_names) if model.data.endog.ndim == 2 else []
    if columns and all(name.startswith(f"{get_response_text(model)}[") for name in columns):
        link, y = links.make_complement_link(link), 1 - y
        notes = (f"statsmodels' coefficients are for {columns[0]}; means are for {columns[1]}.",)
    family = FAMILIES["binomial"](link)
    trials = model.n_trials * model.var_weights
    return Translation(family, read_outcome(model, y), [params], trials, model.freq_weights, notes)


def _read_count_glm(model: Any, params: Any) -> Translation:
    if not np.isin(model.var_weights, (0, 1)).all():
        raise _make_no_likelihood_error("counts and var_weights", "Use exposure or freq_weights.")
    link = links.convert_glm_link(model.family.link)
    weights = model.var_weights, model.freq_weights
    if not hasattr(model.family, "alpha"):
        return Translation(FAMILIES["poisson"](link), read_outcome(model), [params], *weights)
    note = "A negative binomial GLM's alpha was estimated, not held, and counts in k."
    start = params, -np.log(model.family.alpha)
    return Translation(FAMILIES["negbin"](link), read_outcome(model), start, *weights, (note,))


def _read_binary(result: Any) -> Translation:
    link = type(result.model).__name__.lower()
    return Translation(build_family("binomial", link), read_outcome(result.model))


def _get_count_family(model: Any, params: Any) -> tuple[Family, list[Any]]:
    """Return the family of a basic count `model`, and the estimates for its predictors."""
    name = type(model).__name__
    log_link = LINKS["log"]
    params = np.asarray(params)
    method = getattr(model, "loglike_method", None)
    if name == "Poisson" or method == "geometric":
        return Geometric(log_link) if method else build_family("poisson"), [params]
    if name == "GeneralizedPoisson":
        # It stores p − 1, whereas NegativeBinomialP stores p.
        family = families.GeneralizedPoisson(log_link, model.parameterization + 1)
        return family, [params[:-1], params[-1]]
    power = model.parameterization if method is None else {"nb1": 1, "nb2": 2}[method]
    log_alpha = np.log(max(params[-1], _MIN_ALPHA))
    if power == 1:
        return build_family("negbin1"), [params[:-1], log_alpha]
    negbin = build_family("negbin") if power == 2 else families.NegbinP(log_link, power)
    return negbin, [params[:-1], -log_alpha]


def _read_count(result: Any) -> Translation:
    family, start = _get_count_family(result.model, result.params)
    return Translation(family, read_outcome(result.model), start)


def _read_zero_inflated(result: Any) -> Translation:
    model, params = result.model, np.asarray(result.params)
    count_family, start = _get_count_family(model.model_main, params[model.k_inflate :])
    family: Family = ZeroInflated(count_family)
    if model.inflation != "logit":
        gate = FAMILIES["binomial"](links.make_complement_link(LINKS[model.inflation]))
        family = families.GatedCount(family, gate, "zero", "zero")
    return Translation(family, read_outcome(model), [*start, params[: model.k_inflate]])


def _read_truncated(result: Any) -> Translation:
    model, limit = result.model, int(result.model.truncation)
    count_family, start = _get_count_family(model.model_main, result.params)
    # The model drops the rows at or below the limit, though its data keep them.
    all_rows = read_outcome(model, model.data.endog)
    observed = all_rows.take(np.flatnonzero(all_rows.y > limit))
    family = families.TruncatedCount(count_family, limit) if limit >= 0 else count_family
    return Translation(family, observed, start)


def _read_hurdle(result: Any) -> Translation:
    model = result.model
    params = np.asarray(result.params)
    gate_param_count = len(result.results_zero.params)
    gate, gate_start = _get_count_family(model.model1.model_main, params[:gate_param_count])
    count_family, count_start = _get_count_family(
        model.model2.model_main, params[gate_param_count:]
    )
    # Its coefficients raise the probability of a positive count; those of hurdle() lower it.
    family = families.GatedCount(Hurdle(count_family), gate, "", "nonzero")
    return Translation(family, read_outcome(model), count_start + gate_start)


def _read_multinomial(result: Any) -> Translation:
    labels = tuple(label for _, label in sorted(result.model._ynames_map.items()))
    return Translation(Multinomial(LINKS["logit"], labels), read_outcome(result.model))


def _read_ordinal(result: Any) -> Translation:
    model = result.model
    family = Ordinal(links.convert_latent_distribution(model.distr), tuple(model.labels))
    return Translation(family, read_outcome(model))


READERS: dict[str, Callable[[Any], Translation]] = {
    "OLS": _read_linear,
    "WLS": _read_linear,
    "GLM": _read_glm,
    "Logit": _read_binary,
    "Probit": _read_binary,
    "MNLogit": _read_multinomial,
    "OrderedModel": _read_ordinal,
    "Poisson": _read_count,
    "NegativeBinomial": _read_count,
    "NegativeBinomialP": _read_count,
    "GeneralizedPoisson": _read_count,
    "ZeroInflatedPoisson": _read_zero_inflated,
    "ZeroInflatedNegativeBinomialP": _read_zero_inflated,
    "ZeroInflatedGeneralizedPoisson": _read_zero_inflated,
    "TruncatedLFPoisson": _read_truncated,
    "TruncatedLFNegativeBinomialP": _read_truncated,
    "HurdleCountModel": _read_hurdle,
    "MixedLM": read_mixed,
}
