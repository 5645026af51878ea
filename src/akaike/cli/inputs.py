"""Conversion of flags to the data and options of the Python API."""

from collections.abc import Callable, Iterable
from inspect import signature
from typing import Any

from akaike.cli.request import CommandRequest
from akaike.cli.unused_flags import reject_unused_read_flags
from akaike.criteria.folds import DefaultFolds, Folds, UnitFolds
from akaike.data.table import Table, open_table
from akaike.formula.syntax import find_column_names
from akaike.runtime.errors import InputError
lazy from akaike.imputation.external_datasets import concatenate_datasets, split_datasets

READ_OPTIONS = ("encoding", "sep", "decimal", "thousands", "dayfirst", "na")
_OBSERVATION_OPTIONS = ("column", "censored", "event", "upper", "entry")
_COLUMN_OPTIONS = (
    *_OBSERVATION_OPTIONS,
    "trials",
    "weights",
    "frequencies",
    "groups",
    "time",
    "completed",
)


def load_data(request: CommandRequest, formulas: Iterable[str] = ()) -> Table:
    names = [name for formula in formulas for name in find_column_names(formula)]
    column_options = request.get_options(*_COLUMN_OPTIONS, "cv")
    names += [name for name in column_options.values() if isinstance(name, str)]
    table = open_table(request["file"], names, **request.get_options("sheet", *READ_OPTIONS))
    reject_unused_read_flags(request, table.file_format)
    if "completed" in request:
        return concatenate_datasets(split_datasets(table, request["completed"]), [])
    return table


def load_new_rows(
    request: CommandRequest, formulas: Iterable[str], training_table: Table, flag: str = "predict"
) -> Table | None:
    """Read the file named by `flag`, or return None if the flag is absent.

    This is called before fitting, so that an invalid file fails early.
    """
    if flag not in request:
        return None
    # --sheet applies only to the workbook of the training data.
    names = [name for formula in formulas for name in find_column_names(formula)]
    read_options = request.get_options("encoding", "sep")
    return open_table(request[flag], names, fitted=training_table, **read_options)


def build_folds(request: CommandRequest, cv: int | str | None) -> Folds | str:
    fold_options = request.get_options("repeats", "groups", "time", "gap")
    if "check" in request and (isinstance(cv, str) or {"groups", "time"} <= fold_options.keys()):
        # Unlike folds, the checks accept both columns, or either one together with fold labels.
        check_only = ("groups", "time") if isinstance(cv, str) else ("time",)
        fold_options = {
            name: value for name, value in fold_options.items() if name not in check_only
        }
    if cv is None and not fold_options:
        return DefaultFolds()
    if not isinstance(cv, str):
        return UnitFolds(**fold_options) if cv is None else UnitFolds(cv, **fold_options)
    if fold_options:
        flag = next(iter(fold_options))
        raise InputError(
            f"--cv {cv!r} names a column of fold labels, so --{flag} does not apply. "
            "Give --cv a number."
        )
    return cv


def build_options(request: CommandRequest, function: Callable[..., object]) -> dict[str, Any]:
    """Return the options of `function` that flags of the same name set.

    The `cv` option is built from the fold flags.
    """
    names = (
        parameter.name
        for parameter in signature(function).parameters.values()
        if parameter.default is not parameter.empty
    )
    return request.get_options(*names) | {"cv": build_folds(request, request.get("cv"))}
