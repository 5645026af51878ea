"""Adapt a statsmodels result to `FittedModel`, with akaike's conventions for loglik and k."""

import inspect
from typing import Any

import numpy as np

from akaike.adapters import patsy
from akaike.adapters.sm.fits import IndependentFit, TranslatedFit
from akaike.adapters.sm.readers import READERS
from akaike.adapters.sm.series import SeriesFit, format_series_name
from akaike.adapters.sm.source import get_formula_text, get_response_text
from akaike.adapters.sm.translation import StatsmodelsColumns, fit_native_model
from akaike.core.fit import FittedModel
from akaike.runtime.errors import InputError, format_list

_TIME_SERIES_CLASSES = ("ARIMA", "SARIMAX")
_SUPPORTED_CLASSES = (*READERS, *_TIME_SERIES_CLASSES)
_NON_LIKELIHOOD_CLASSES = ("GEE", "NominalGEE", "OrdinalGEE", "QIF", "RLM", "QuantReg", "GLMGam")
#: Keywords that a class may accept but ignore, with the neutral value and the classes that use
#: them.
_ROW_OPTIONS = {
    "weights": (1, "WLS, or a GLM's var_weights or freq_weights"),
    "var_weights": (1, "a GLM"),
    "freq_weights": (1, "a GLM"),
    "offset": (0, "a GLM"),
    "exposure": (1, "a GLM"),
}
# The smallest log-likelihood difference that is visible in a table.
_LOGLIK_DISPLAY_TOLERANCE = 0.005


def _is_statsmodels_class(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "statsmodels"


def is_statsmodels(obj: object) -> bool:
    """Return whether `obj` is an instance of a statsmodels class, fitted or not."""
    return any(map(_is_statsmodels_class, type(obj).__mro__))


def adapt_result(result: Any, name: str | None = None) -> FittedModel:
    """Convert `result` to a `FittedModel`, without modifying it or its model."""
    class_name = _validate_model_class(result)
    _reject_ignored_options(result.model)
    name = _build_default_name(result.model) if name is None else name
    if class_name in _TIME_SERIES_CLASSES:
        return SeriesFit(result, name)
    return _translate_result(result, name)


def _validate_model_class(result: Any) -> str:
    if not is_statsmodels(result) or not hasattr(result, "model"):
        raise InputError(
            f"A {type(result).__name__} is not a fitted statsmodels model. "
            "Pass what the model's fit() returns."
        )
    model, result_class_name = result.model, type(result).__name__
    class_name = type(model).__name__
    has_penalised_class = result_class_name.startswith(("L1", "Regularized"))
    penalised = has_penalised_class or getattr(result, "regularized", False)
    if class_name in _NON_LIKELIHOOD_CLASSES or penalised or hasattr(result, "constraints"):
        raise InputError(
            f"This {class_name} was not fitted by plain maximum likelihood, so it has no AIC. "
            "Fit a model that has a likelihood, with no penalty or constraint."
        )
    # A subclass can override the likelihood, so only classes defined by statsmodels are supported.
    if class_name not in _SUPPORTED_CLASSES or not _is_statsmodels_class(type(model)):
        supported = format_list(_SUPPORTED_CLASSES, len(_SUPPORTED_CLASSES))
        raise InputError(
            f"It is not known how {class_name} counts its parameters and rows. The statsmodels "
            f"classes that can be compared are {supported}. Write any other model as an "
            "ak.Likelihood."
        )
    if model.endog is None:
        raise InputError(
            f"The data of this {class_name} were deleted by remove_data(). Fit it again."
        )
    return class_name


def _reject_ignored_options(model: Any) -> None:
    parameters = inspect.signature(type(model)).parameters
    ignored = {
        option: getattr(model, option, None) for option in _ROW_OPTIONS if option not in parameters
    }
    if "var_weights" in parameters:
        # A GLM's working weights overwrite the `weights` argument, so only its key remains.
        ignored["weights"] = np.nan if "weights" in model._init_keys else None
    for option, values in ignored.items():
        neutral, remedy = _ROW_OPTIONS[option]
        if values is not None and np.any(values != neutral):
            raise InputError(
                f"statsmodels' {type(model).__name__} ignored {option}= when it fitted this "
                f"model. Leave that out, or use {remedy}."
            )


def _build_default_name(model: Any) -> str:
    class_name = type(model).__name__
    if class_name in _TIME_SERIES_CLASSES:
        return format_series_name(model)
    if (formula := get_formula_text(model)) is not None:
        return patsy.strip_generated_code(formula)
    columns = [] if model.exog is None else model.exog_names[: model.exog.shape[1]]
    right_side = (
        "" if class_name.startswith(("Zero", "Hurdle")) else f" ~ {' + '.join(map(str, columns))}"
    )
    return f"{class_name}: {get_response_text(model)}{right_side}"


def _translate_result(result: Any, name: str) -> FittedModel:
    class_name = type(result.model).__name__
    translation = READERS[class_name](result)
    columns = StatsmodelsColumns(result.model, translation)
    wrapper = TranslatedFit if class_name == "MixedLM" else IndependentFit
    native = fit_native_model(translation, columns, name)
    native.k = native.k + translation.ratio_count
    native.flags = native.flags | dict(translation.flags)
    native.loglik = native.loglik if native.is_usable else np.nan
    fit = wrapper(native, columns, translation.notes)
    if getattr(result, "cov_type", "nonrobust") != "nonrobust":
        fit.notes += (f"Standard errors are the model's own, not {result.cov_type}.",)
    # The statsmodels log-likelihood equals akaike's only if it uses no separate dispersion
    # estimate.
    is_comparable = class_name != "GLM" and translation.family.discrete
    gain = fit.loglik - float(result.llf) if is_comparable and fit.is_usable else 0.0
    if gain < -_LOGLIK_DISPLAY_TOLERANCE and not fit.flags:
        raise InputError(
            f"statsmodels gives {name} a log-likelihood that {class_name}'s usual density cannot "
            "reach. Write the model as an ak.Likelihood."
        )
    if gain > _LOGLIK_DISPLAY_TOLERANCE:
        fit.notes += (f"statsmodels stopped {gain:.3g} short of the maximum likelihood of {name}.",)
    return fit
