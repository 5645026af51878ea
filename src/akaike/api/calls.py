"""Decorators for public functions and methods, and formatting of calls for reports."""

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from functools import wraps
from inspect import unwrap
from os import PathLike
from pathlib import Path

from akaike.runtime.errors import InputError, UnavailableError, format_suggestion
from akaike.runtime.parallel import limit_blas_threads

_MAX_ITEMS = 50
_PER_ROW_PARAMETERS = ("values", "censored", "event", "upper", "entry", "frequencies")
#: Hints that give the equivalent of R, statsmodels and scikit-learn keywords.
_KEYWORD_HINTS = {
    "ziformula zi exog_infl inflation": "Put zero(terms) or hurdle(terms) in the formula",
    "dispformula disp exog_precision": "Put dispersion(terms) in the formula",
    "random groups re_formula vc_formula": "Put (1 | group) in the formula, or for folds pass "
    "cv=ak.Folds(groups=...)",
    "offset exposure": "Put offset(log(exposure)) in the formula",
    "strata": "Put strata(group) in the formula",
    "duration_col event_col status event": "Write the response as Surv(time, event)",
    "REML reml": "Leave it out: models rank by maximum likelihood, and intervals use REML",
    "nAGQ": "Quadrature is the default where it applies; the other way is integration='laplace'",
    "subset": "Pass only those rows as data",
    "na_action": "Use missing='drop' or missing='impute'",
    "cov_type robust cluster": "Put cluster(id) in the formula, or ask for summary(robust=True)",
    "dist distribution": "Use family",
    "freq_weights": "Use frequencies",
    "var_weights sample_weight": "Use weights for precisions, or frequencies for repeated rows",
    "rank ic crit scoring": "Use criterion",
    "fixed": "Use keep, in select",
    "m_lim nvmax": "Use min_terms and max_terms, in select",
    "random_state": "Use seed",
}


def wrap_public_function[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a public function to reject an unknown keyword with a hint at its equivalent."""
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

    @wraps(function)
    def wrapper(*args: P.args, **options: P.kwargs) -> R:
        for name in (name for name in options if name not in parameters):
            hints = [f" {hint}." for names, hint in _KEYWORD_HINTS.items() if name in names.split()]
            remedy = (
                "".join(hints)
                or format_suggestion(name, parameters)
                or f" It takes {', '.join(parameters)}."
            )
            raise InputError(f"ak.{function.__name__} has no option {name!r}.{remedy}")
        with limit_blas_threads():
            return function(*args, **options)

    return wrapper


def wrap_public_method[**P, R](method: Callable[P, R]) -> Callable[P, R]:
    """Decorate a public method to convert `UnavailableError` to `InputError`.

    BLAS is limited to one thread, because its idle threads busy-wait and would compete with the
    worker threads for cores.
    """

    @wraps(method)
    def wrapper(*args: P.args, **options: P.kwargs) -> R:
        try:
            with limit_blas_threads():
                return method(*args, **options)
        except UnavailableError as reason:
            raise InputError(
                f"{method.__name__} is not available for this model: {reason}."
            ) from None

    return wrapper


def _format_argument(name: str, value: object) -> str:
    """Format the argument `value` of the parameter `name`.

    Data are replaced by the parameter name, and a data path is reduced to its file name.
    """
    if name == "data" and isinstance(value, str | PathLike):
        return repr(Path(value).name)
    if name == "data" or (name in _PER_ROW_PARAMETERS and not isinstance(value, str)):
        return name
    if isinstance(value, Mapping) and len(value) <= _MAX_ITEMS:
        entries = (f"{key!r}: {_format_argument('', item)}" for key, item in value.items())
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list | tuple) and len(value) <= _MAX_ITEMS:
        return "[" + ", ".join(_format_argument("", item) for item in value) + "]"
    if is_dataclass(value) and not isinstance(value, type):
        fields = (
            f"{key}={_format_argument('', item)}"
            for key, item in vars(value).items()
            if item is not None
        )
        return f"ak.{type(value).__name__}({', '.join(fields)})"
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def format_call(function: Callable[..., object], arguments: Mapping[str, object]) -> str:
    """Format a call to `function`, omitting the `arguments` that equal their defaults."""
    function = unwrap(function)
    defaults = function.__kwdefaults__ or {}
    parts = list[str]()
    code = function.__code__
    for index, name in enumerate(code.co_varnames[: code.co_argcount]):
        if arguments[name] is not None:
            keyword = f"{name}=" if index > len(parts) else ""
            parts.append(keyword + _format_argument(name, arguments[name]))
    for name, default in defaults.items():
        if type(arguments[name]) is not type(default) or arguments[name] != default:
            parts.append(f"{name}={_format_argument(name, arguments[name])}")
    return f"ak.{function.__name__}({', '.join(parts)})"
