"""Rejection of flags that have no effect, with a remedy for each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from akaike.cli.converters import CandidateArgument
from akaike.runtime.errors import InputError
lazy from akaike.criteria.catalogue import AICC
lazy from akaike.criteria.criterion import CRITERIA, Criterion, Statistic

#: Flag names, whether they have an effect, and the remedy if they have none.
type _FlagRule = tuple[Sequence[str], object, str]


def _enforce_rules(arguments: Mapping[str, Any], rules: Iterable[_FlagRule]) -> None:
    for flags, has_effect, remedy in rules:
        for flag in flags:
            if flag in arguments and not has_effect:
                raise InputError(f"--{flag.replace('_', '-')} has no effect here. {remedy}")


def _iter_resampling_rules(
    arguments: Mapping[str, Any], criteria: set[Criterion]
) -> Iterator[_FlagRule]:
    uses_folds = any(criterion.uses_folds for criterion in criteria)
    validation = arguments.get("validate")
    is_bootstrap = validation is not None and "bootstrap" in validation
    is_nested = validation is not None and not is_bootstrap
    # Stacking uses the user's folds, unless the criterion is leave-one-out.
    ranking_criterion = CRITERIA.get(arguments.get("criterion", "").lower(), AICC)
    uses_folds |= "stack" in arguments and not ranking_criterion.is_leave_one_out
    if any(candidate.is_selection for candidate in arguments.get("formulas", ())):
        uses_folds |= "criterion" not in arguments
    if arguments["command"] == "fit":
        remedy, bootstrap_remedy = "Add --also cv.", "Add --also eic."
    else:
        remedy = "Add --criterion cv, --also cv or --validate" + " folds" * is_bootstrap + "."
        bootstrap_remedy = "Add --criterion eic, --also eic or --validate bootstrap."
    fold_remedy = f"It configures folds, and none are in use. {remedy}"
    runs_checks = "check" in arguments
    uses_groups = uses_folds or runs_checks or validation is not None or "robust" in arguments
    yield ["groups"], uses_groups, f"{fold_remedy} Or add --check, or --summary --robust."
    yield ["time"], uses_folds or runs_checks or is_nested, f"{fold_remedy} Or add --check."
    yield ["gap", "repeats", "cv"], uses_folds or is_nested, fold_remedy
    remedy = "--validate has its own number of folds. Give only one."
    yield ["cv"], uses_folds or not validation, remedy
    has_bootstrap_criterion = any(c.requires is Statistic.BOOTSTRAP for c in criteria)
    uses_default_resamples = is_bootstrap and validation and validation["bootstrap"] is None
    uses_bootstrap = has_bootstrap_criterion or uses_default_resamples
    if is_bootstrap:
        bootstrap_remedy = "--validate has its own number of resamples."
    yield ["bootstrap"], uses_bootstrap, f"It sets the number of resamples. {bootstrap_remedy}"
    if arguments["command"] == "fit":
        remedy = "A single fit is deterministic. Add --also cv or --also eic."
        uses_imputation = arguments.get("missing") == "impute"
        yield ["seed"], uses_folds or uses_bootstrap or runs_checks or uses_imputation, remedy


def _iter_rules(arguments: Mapping[str, Any]) -> Iterator[_FlagRule]:
    is_displayed = arguments["format"] not in ("json", "csv")
    remedy = "JSON and CSV hold every row. Leave it out, or limit a search by --top."
    yield ["rows"], is_displayed, remedy
    remedy = "--n-jobs 1 runs locally. Remove one of them."
    yield ["scheduler"], arguments.get("n_jobs") != 1, remedy
    remedy = "Add --save, with a file to write."
    yield ["exact_baseline", "group_effects"], "save" in arguments, remedy
    if "file" not in arguments:
        return
    names = {name.lower() for name in [arguments.get("criterion", ""), *arguments.get("also", ())]}
    criteria = {CRITERIA[name] for name in names & CRITERIA.keys()}
    yield from _iter_resampling_rules(arguments, criteria)
    flags_by_command = {"fit": ["predict"], "dist": ["quantile", "survival"]}
    interval_flags = flags_by_command.get(arguments["command"], ["average", "predict"])
    flag_names = " or ".join(f"--{flag}" for flag in interval_flags)
    uses_level = bool(arguments.keys() & {*interval_flags, "summary", "effects"})
    yield ["level"], uses_level, f"It sets the intervals of {flag_names}. Add one."
    yield ["exp", "robust"], "summary" in arguments, "Add --summary."
    yield ["at"], "effects" in arguments, "Add --effects, with the column to set."
    if arguments["command"] == "fit" or arguments.get("interval") == "prediction":
        yield ["interval"], "predict" in arguments, "Add --predict, with the new rows."
    uses_interval = arguments.keys() & {"average", "predict", "effects"}
    yield ["interval"], uses_interval, "It sets the limits of --average and --predict. Add one."
    remedy = "It selects the data-generating model. Add --simulate."
    yield ["truth"], "simulate" in arguments, remedy
    if arguments["command"] != "dist":
        survival_flags = ["survival"] * ("effects" not in arguments)
        remedy = "Add --predict, with the new rows."
        yield [*survival_flags, "quantile"], "predict" in arguments, remedy
        has_held_out_loss = any(c.is_held_out and c.is_loss for c in criteria)
        uses_horizon = has_held_out_loss or arguments.keys() & {"validate", "validate_on"}
        yield ["horizon"], uses_horizon, "It is the time of the Brier score. Add --also cv_mse."
    if arguments["command"] == "fit":
        uses_chat = "summary" in arguments or any(criterion.is_quasi for criterion in criteria)
        yield ["chat"], uses_chat, "Add --summary or --also qaic."
        remedy = "One fit runs locally. Add refits, such as --also cv."
        yield ["scheduler"], "also" in arguments, remedy
    if arguments["command"] == "compare":
        yield from _iter_model_rules(arguments, arguments["formulas"])


def _iter_model_rules(
    arguments: Mapping[str, Any], candidates: Sequence[CandidateArgument]
) -> Iterator[_FlagRule]:
    family = arguments.get("family", "").lower()
    inheriting = [candidate for candidate in candidates if candidate.family in (None, family)]
    is_required = inheriting and arguments.keys() & {"link", "trials"}
    remedy = "Every formula specifies its family. Omit the flag, or remove a formula's prefix."
    uses_family = is_required or any(candidate.family is None for candidate in candidates)
    yield ["family"], uses_family, remedy
    remedy = "No formula takes it. Put it in a prefix, as in 'binomial probit: y ~ x'."
    yield ["link"], any(candidate.link is None for candidate in inheriting), remedy


def reject_unused_flags(arguments: Mapping[str, Any]) -> None:
    """Raise `InputError` for an unused flag that is detectable before reading any file."""
    _enforce_rules(arguments, _iter_rules(arguments))


def reject_unused_read_flags(arguments: Mapping[str, Any], file_format: str) -> None:
    reads_text = file_format == "text" or arguments.keys() & {"predict", "validate_on"}
    rules: list[_FlagRule] = [
        (["sheet"], file_format == "workbook", "The file is not a workbook. Leave it out."),
        (["sep", "encoding"], reads_text, "The file is not a text file. Leave it out."),
    ]
    _enforce_rules(arguments, rules)
