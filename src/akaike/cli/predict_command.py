"""The `predict` command."""

from functools import partial

from akaike.api.saved import LoadedDistribution, LoadedRegression, load
from akaike.cli import inputs
from akaike.cli.output import print_result
from akaike.cli.predictions import iter_distribution_sections, iter_prediction_sections
from akaike.cli.request import CommandRequest
from akaike.cli.unused_flags import reject_unused_read_flags
from akaike.data.table import open_table
from akaike.display.sections import Section
from akaike.display.terminal import format_sections
from akaike.inference.averaging import INTERVAL_METHODS
from akaike.runtime.errors import InputError


def _predict_regression(saved: LoadedRegression, request: CommandRequest) -> list[Section]:
    if "new" not in request:
        raise InputError("Name a file of the rows to predict, after the model's.")
    read_options = request.get_options("sheet", *inputs.READ_OPTIONS)
    new_table = open_table(
        request["new"], saved.predictors, fitted=saved._training_table, **read_options
    )
    reject_unused_read_flags(request, new_table.file_format)
    if request.get("interval") in INTERVAL_METHODS and not saved._is_ranking:
        raise InputError(f"--interval {request['interval']} is for a ranking, and this is one fit.")
    predict = partial(saved.predict, new_table, request["level"], **request.get_options("interval"))
    return list(iter_prediction_sections(predict, request, saved._is_ranking))


def _predict_distribution(saved: LoadedDistribution, request: CommandRequest) -> list[Section]:
    tables = list(iter_distribution_sections(saved, request, saved._is_ranking))
    if not tables or request.get_options("new", "interval", "sheet", *inputs.READ_OPTIONS):
        raise InputError(
            f"{request['model']!r} holds a distribution. Give --quantile or --survival, with no "
            "file of rows and no --interval."
        )
    return tables


def run_predict(request: CommandRequest) -> None:
    saved = load(request["model"])
    if isinstance(saved, LoadedDistribution):
        tables = _predict_distribution(saved, request)
    else:
        tables = _predict_regression(saved, request)
    document = {"n": saved.n, "share": saved.share, "notes": saved.notes}
    format_text = partial(format_sections, tables, saved.notes)
    print_result(request["format"], lambda _: format_text(), document, [], saved.notes, tables)
