"""Additional tables of a ranking that are requested by flags."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from akaike.api.ranking import Ranking
from akaike.cli import converters, inference, inputs
from akaike.cli.predictions import iter_distribution_sections, iter_prediction_sections
from akaike.cli.request import CommandRequest
from akaike.data.table import Table
from akaike.display import sections
from akaike.display.coefficient_table import build_coefficient_table
from akaike.display.sections import Section
from akaike.inference.diagnostics import get_best_model_checks
from akaike.runtime.errors import InputError, add_notes

_DEFAULT_RESAMPLES = 200
_TERMINAL_ROWS = 10


def _run_validation(
    ranking: Ranking, request: CommandRequest, validation_data: Table | None
) -> list[Section]:
    options: dict[str, Any] = (
        request["validate"] if validation_data is None else {"data": validation_data}
    )
    if "cv" in options:
        options = {"cv": inputs.build_folds(request, options["cv"])}
    elif "bootstrap" in options:
        resample_count = options["bootstrap"] or request.get("bootstrap", _DEFAULT_RESAMPLES)
        options = {"bootstrap": resample_count}
    validation = ranking.validate(**options)._validation
    add_notes(ranking.notes, *validation.notes)
    return sections.build_validation_sections(validation)


def _run_simulation(ranking: Ranking, request: CommandRequest) -> Section:
    truth = request.get("truth", 1)
    reps = request["simulate"]
    if "truth" in request and str(truth) in {*ranking.table["model"], *ranking._result.model_names}:
        truth = str(truth)
    elif isinstance(truth, int):
        if not 1 <= truth <= len(ranking):
            raise InputError(f"--truth must be a model's name, or a rank from 1 to {len(ranking)}.")
        truth = ranking._result.get_model_name(truth - 1)
    criteria = [ranking.criterion, "aic", "bic", *request.get("also", ())]
    return sections.build_simulation_section(ranking.simulate(truth, reps, criteria), truth, reps)


def get_row_limit(ranking: Ranking, request: CommandRequest) -> int | None:
    """Return the number of rows to print. None means all, or the default in a terminal."""
    row_limit: int | None = request.get("rows", len(ranking) if "top" in request else None)
    return row_limit


def iter_extra_sections(
    ranking: Ranking,
    request: CommandRequest,
    new_table: Table | None,
    validation_data: Table | None = None,
) -> Iterator[Section]:
    level = request["level"]
    interval = request.get("interval", "valid")
    if "coefficients" in request:
        default_limit = _TERMINAL_ROWS if request["format"] == "table" else None
        row_limit = get_row_limit(ranking, request) or default_limit
        yield build_coefficient_table(ranking._result, row_limit)
    if "check" in request:
        ranking.check(**request.get_options("groups", "time"))
    if (checks := get_best_model_checks(ranking._result, force="report" in request)) is not None:
        checks["sentence"] = checks["sentence"].map(converters.convert_keywords_to_flags)
        if "check" in request:
            yield sections.build_checks_section(checks, "Checks of the best model")
    # Prediction intervals apply only to --predict.
    mean_interval = "valid" if interval == "prediction" else interval
    if request.get_options("summary", "covariance"):
        best = ranking.best
        note_count = len(best.notes)
        yield from inference.iter_summary_sections(best, request, ranking.n_models != 1)
        ranking.notes += map(converters.convert_keywords_to_flags, best.notes[note_count:])
    if "effects" in request:
        yield inference.compute_effects_section(ranking, request, interval=mean_interval)
    if "importance" in request:
        yield sections.build_importance_section(ranking.importance())
    if method := request.get("average"):
        averages = ranking.average(method, level, mean_interval)
        yield sections.build_average_section(averages, method, level)
    if new_table is not None:
        predict = partial(ranking.predict, new_table, level, interval)
        yield from iter_prediction_sections(predict, request, averaged=True)
    if request["command"] == "dist":
        yield from iter_distribution_sections(ranking, request, averaged=True)
    if "validate" in request or validation_data is not None:
        yield from _run_validation(ranking, request, validation_data)
    if "simulate" in request:
        yield _run_simulation(ranking, request)
