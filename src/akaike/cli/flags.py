"""Groups of flags shared between commands.

An omitted flag is absent from the parsed arguments, so each default is defined once, in the Python
API.
"""

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable
from functools import partial
from typing import Any

from akaike.cli import converters
from akaike.families.names import FAMILY_CLASS_PATHS

FORMATS = ("table", "json", "csv", "markdown", "latex")
type _AddFlag = Callable[..., None]
# A flag that takes a list can also be repeated.
_LIST_CONVERTERS = (
    converters.parse_list,
    converters.parse_floats,
    converters.parse_probabilities,
    converters.parse_assignments,
)


def _create_flag_group(parser: ArgumentParser, title: str) -> _AddFlag:
    group = parser.add_argument_group(title)

    def add(
        flag: str,
        metavar: str | None,
        help_text: str,
        converter: Callable[[str], object] | None = None,
        **overrides: object,
    ) -> None:
        defaults = {"metavar": metavar, "type": converter} if metavar else {"action": "store_true"}
        list_options = {"action": "extend"} if converter in _LIST_CONVERTERS else {}
        options: dict[str, Any] = {**defaults, **list_options, **overrides}
        group.add_argument(flag, help=help_text, **options)

    return add


def add_model_flags(parser: ArgumentParser, is_search: bool = False) -> None:
    add = _create_flag_group(parser, "model")
    family_help = f"{', '.join(sorted(FAMILY_CLASS_PATHS))} (default: to suit the response)"
    if is_search:
        add("--family", "NAMES", f"one or more of {family_help}", converters.parse_list)
    else:
        add("--family", "NAME", family_help)
    add("--link", "NAME", "identity, log, logit, probit, cloglog, inverse or sqrt")
    add("--trials", "COLUMN", "binomial trials")
    add("--weights", "COLUMN", "precision weights")
    add("--integration", "METHOD", "laplace, where random effects would get quadrature")
    add("--frequencies", "COLUMN", "how many identical rows each row stands for")
    add = _create_flag_group(parser, "missing values")
    add("--missing", "HOW", "drop (default) or impute", choices=("drop", "impute"))
    add("--imputations", "M", "how many times to fill the gaps (default 20)", converters.parse_int)
    add("--completed", "COLUMN", "the file holds completed tables, which this column numbers")


def add_search_flags(parser: ArgumentParser) -> None:
    add = _create_flag_group(parser, "search")
    add(
        "--top",
        "N",
        "list the best so many, or all (default 4096)",
        converters.parse_positive_int_or_all,
    )
    add("--within", "DELTA", "list only the models this near the best", converters.parse_float)
    add("--keep", "TERMS", "terms that every model has", converters.parse_list)
    help_text = "parts and random terms to try left out too, such as zero"
    add("--optional", "PARTS", help_text, converters.parse_list)
    add(
        "--exclude",
        "A,B",
        "two terms that no model has together",
        converters.parse_pair,
        action="append",
    )
    add("--min-terms", "N", "the fewest terms in a model", converters.parse_int)
    add("--max-terms", "N", "the most terms in a model", converters.parse_int)
    add(
        "--max-correlation",
        "R",
        "no model has two numeric terms correlated beyond R",
        converters.parse_float,
    )
    add("--time-limit", "SECONDS", "then give the best so far, not proven", converters.parse_float)


def add_distribution_flags(parser: ArgumentParser) -> None:
    add = _create_flag_group(parser, "distributions")
    add("--candidates", "NAMES", "families, such as gamma,weibull", converters.parse_list)
    add("--kind", "KIND", "narrow the default families to counts, continuous or positive")
    add("--censored", "COLUMN", "marks the right-censored values")
    add("--event", "COLUMN", "marks the values that are not censored: status, or 'status == 2'")
    add("--entry", "COLUMN", "when each row came under observation, for late entry")
    add("--frequencies", "COLUMN", "how many identical rows each row stands for")
    add("--upper", "COLUMN", "upper ends, which make each value an interval")
    add("--rounded", "WIDTH", "the width to which values were rounded", converters.parse_float)


def add_scoring_flags(
    parser: ArgumentParser, is_ranking: bool = True, is_distribution: bool = False
) -> None:
    add = _create_flag_group(parser, "scoring")
    if is_ranking:
        add(
            "--criterion",
            "NAME",
            "aicc (default), aic, bic, hqic, ebic, qaic, qaicc, tic, eic, loo, cv, gcv, "
            "loo_mse, loo_mae, cv_mse or cv_mae",
        )
    add("--also", "NAMES", "more criteria, such as tic,loo, or r2", converters.parse_list)
    if not is_distribution:
        add(
            "--horizon",
            "T",
            "for Surv(): *_mse is the Brier score at this time",
            converters.parse_float,
        )
    add("--chat", "C", "overdispersion; 1 for none (default: estimated)", converters.parse_float)
    help_text = "resamples of eic (default 1000) or of --validate bootstrap (200)"
    add("--bootstrap", "N", help_text, converters.parse_int)
    add = _create_flag_group(parser, "folds")
    add(
        "--cv",
        "K|COLUMN",
        "number of folds (default 10), or fold labels",
        converters.parse_int_or_name,
    )
    add("--repeats", "N", "shuffle the folds this many times", converters.parse_int)
    add("--groups", "COLUMN", "keep each group in one fold")
    add("--time", "COLUMN", "predict each fold from earlier times only")
    add("--gap", "N", "leave out this many times before each fold", converters.parse_int)


def _add_prediction_flags(add: _AddFlag) -> None:
    add("--predict", "FILE", "predict the mean of each row of another table")
    help_text = "with --predict or --effects: the chances of lasting past T, in place of the mean"
    add("--survival", "T", help_text, converters.parse_floats)
    help_text = "with --predict: quantiles, such as 0.1,0.5, in place of the mean"
    add("--quantile", "P", help_text, converters.parse_probabilities)


def _add_summary_flags(add: _AddFlag, subject: str) -> None:
    add("--summary", None, f"{subject} estimates, with intervals")
    add("--robust", None, "with --summary: sandwich errors, by any --groups")
    add("--covariance", None, f"the covariance of {subject} estimates")


def _add_effect_flags(add: _AddFlag) -> None:
    add("--exp", None, "with --summary: odds, rate or hazard ratios")
    help_text = "the mean prediction as a column varies; two give their interaction"
    add("--effects", "COLUMNS", help_text, converters.parse_list)
    add("--at", "VALUES", "where to set it: 1,2,3, or NAME=1,2,3", action="append")


def _add_check_and_save_flags(add: _AddFlag, is_regression: bool = True) -> None:
    add("--check", None, "whether the model fits; also by any --groups and --time")
    add("--save", "FILE", "also write a model file, for 'akaike predict'")
    if is_regression:
        help_text = "with --save: store every event time of a Cox model, which discloses rows"
        add("--exact-baseline", None, help_text)
        help_text = "with --save of a mixed model: whether to store each group's label and effect"
        add("--group-effects", None, help_text, action=BooleanOptionalAction)


def _add_level_flag(add: _AddFlag) -> None:
    add("--level", "P", "of the intervals (default 0.95)", converters.parse_probability)


def add_saved_model_flags(parser: ArgumentParser) -> None:
    add = _create_flag_group(parser, "what to predict (default: the mean)")
    help_text = "prediction, for a new value; for a ranking, also valid (default) or unconditional"
    add("--interval", "KIND", help_text)
    add("--survival", "T", "the chances of lasting past T", converters.parse_floats)
    add("--quantile", "P", "quantiles, such as 0.1,0.5", converters.parse_probabilities)
    _add_level_flag(add)


def add_post_fit_flags(parser: ArgumentParser) -> None:
    add = _create_flag_group(parser, "after the fit")
    _add_summary_flags(add, "the")
    _add_effect_flags(add)
    help_text = "of --predict: confidence (default), or prediction for a new value"
    add("--interval", "KIND", help_text, choices=("confidence", "prediction"))
    _add_check_and_save_flags(add)
    add("--report", "FILE", "also write an HTML report")
    _add_prediction_flags(add)
    _add_level_flag(add)


def add_post_ranking_flags(parser: ArgumentParser, is_regression: bool = True) -> None:
    add = _create_flag_group(parser, "after the ranking")
    _add_check_and_save_flags(add, is_regression)
    confidence_help = (
        "keep only the leading models that hold this much of the weight (default 0.95)"
    )
    add(
        "--confidence-set",
        "P",
        confidence_help,
        converters.parse_probability,
        nargs="?",
        const=0.95,
    )
    add("--stack", None, "weigh the models so that their mixture does best on held-out rows")
    _add_summary_flags(add, "the best model's")
    if is_regression:
        _add_effect_flags(add)
        add("--coefficients", None, "the journal's table: a column for each term")
        add("--validate-on", "FILE", "score the best model on the rows of another table")
        average_options = {"nargs": "?", "const": "full", "choices": ("full", "conditional")}
        add("--importance", None, "the weight of each term, beside that of noise")
        help_text = "averaged coefficients: full (default) or conditional"
        add("--average", "METHOD", help_text, **average_options)
        help_text = "valid (default), unconditional as in MuMIn, or with --predict, prediction"
        add("--interval", "KIND", help_text, choices=("valid", "unconditional", "prediction"))
        _add_prediction_flags(add)
    else:
        add(
            "--quantile", "P", "averaged quantiles, such as 0.1,0.5", converters.parse_probabilities
        )
        add("--survival", "T", "averaged chances of lasting past T", converters.parse_floats)
    _add_level_flag(add)
    help_text = "folds (default), a number of folds, bootstrap, or bootstrap=N resamples"
    help_text = f"repeat the whole selection in: {help_text}"
    add("--validate", "HOW", help_text, converters.parse_validation, nargs="?", const={})
    simulate_help = "how often each model wins in so many simulated data sets (default 1000)"
    add(
        "--simulate",
        "REPS",
        simulate_help,
        partial(converters.parse_count, "reps"),
        nargs="?",
        const=1000,
    )
    truth_help = "the rank or name of the model that generates them (default 1)"
    add("--truth", "MODEL", truth_help, converters.parse_int_or_name)


def add_read_flags(parser: ArgumentParser) -> None:
    add = _create_flag_group(parser, "reading the file")
    add("--encoding", "NAME", "such as cp932, cp1252 or utf-16 (default utf-8)")
    add("--sheet", "NAME", "a workbook's sheet, by name or position from 0", converters.parse_sheet)
    add("--sep", "CHAR", "the separator, such as ';' or tab")
    add("--decimal", "CHAR", "the decimal mark: '.' or ','")
    add("--thousands", "CHAR", "the mark that groups digits")
    add("--dayfirst", None, "whether 01/02/2024 is in February", action=BooleanOptionalAction)
    add("--na", "CODES", "more codes for a missing value: -999,--", converters.parse_list)


def add_output_flags(parser: ArgumentParser, is_ranking: bool = True) -> None:
    add = _create_flag_group(parser, "output")
    add("--format", "FORMAT", ", ".join(FORMATS), choices=FORMATS, default="table")
    if is_ranking:
        add(
            "--rows",
            "N",
            "how many rows a table, Markdown or LaTeX shows",
            converters.parse_positive_int,
        )
        add("--report", "FILE", "also write an HTML report")


def add_fixed_flag(parser: ArgumentParser) -> None:
    add = _create_flag_group(parser, "model")
    add("--fixed", "NAME=VALUE", "hold parameters still", converters.parse_assignments)


def add_simulation_flags(parser: ArgumentParser) -> None:
    add = _create_flag_group(parser, "simulation")
    add("--n", "N", "the size of each sample", converters.parse_int, required=True)
    add("--reps", "N", "how many samples (default 10000)", converters.parse_int)
    add("--plot", "FILE", "also draw one sample, as PNG, SVG or PDF")


def add_execution_flags(parser: ArgumentParser) -> None:
    add = _create_flag_group(parser, "running")
    add("--seed", "N", "of everything random (default 0)", converters.parse_int)
    add("--n-jobs", "N", "cores to use (default -1, all)", converters.parse_int)
    add("--progress", None, "show progress (default: on a terminal)", action=BooleanOptionalAction)
    add("--scheduler", "ADDRESS", "run on a Dask cluster")
