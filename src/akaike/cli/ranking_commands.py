"""The ranking commands: `select`, `compare`, `dist` and `demo`."""

from collections.abc import Sequence
from functools import partial

from akaike.api import entry_points
from akaike.api.ranking import Ranking, SearchInterrupted
from akaike.cli import converters, inputs
from akaike.cli.extra_tables import get_row_limit, iter_extra_sections
from akaike.cli.output import print_result, print_to_stderr
from akaike.cli.request import CommandRequest
from akaike.data.table import Table
from akaike.display.formats import build_ranking_document
from akaike.display.ranking_tables import build_ranking_section
from akaike.display.sections import Section
from akaike.display.terminal import format_ranking
from akaike.inference.diagnostics import describe_best_model_failures
from akaike.models.model import Model
from akaike.runtime.errors import InputError
from akaike.runtime.parallel import limit_blas_threads
lazy from akaike.display.report import write_report

_DEMO_FORMULA = "body_mass_g ~ species * sex + ."
_DEMO_CREDIT = (
    "The data are the Palmer penguins (CC0), collected by Kristen Gorman and the Palmer Station "
    "LTER, and published by Horst, Hill and Gorman (2020)."
)


def _print_ranking(
    ranking: Ranking,
    request: CommandRequest,
    extra_sections: Sequence[Section] = (),
    interrupted: bool = False,
) -> None:
    ranking_result, output_format = ranking._result, request["format"]
    row_limit = get_row_limit(ranking, request)
    main_sections = []
    if not ("coefficients" in request and extra_sections):
        main_sections.append(build_ranking_section(ranking_result, row_limit))
    caveats = []
    # CSV has no table remark, so report as a note that the weights omit some models.
    if output_format == "csv" and not extra_sections:
        caveats.append(build_ranking_section(ranking_result).remark)
    if not interrupted and "check" not in request:
        caveats += describe_best_model_failures(ranking_result)[:1]
    format_text = partial(
        format_ranking, ranking_result, row_limit, extra_sections, with_verdict=not interrupted
    )
    document = build_ranking_document(ranking_result)
    print_result(
        output_format,
        format_text,
        document,
        main_sections,
        [*ranking_result.notes, *filter(None, caveats)],
        extra_sections,
        ranking_result.table,
    )


@limit_blas_threads()
def _postprocess_ranking(
    ranking: Ranking,
    request: CommandRequest,
    new_table: Table | None = None,
    validation_data: Table | None = None,
) -> None:
    extra_sections: list[Section] = []
    if "confidence_set" in request:
        ranking = ranking.confidence_set(request["confidence_set"])
    if "stack" in request:
        ranking = ranking.stack()
    ranking.notes[:] = map(converters.convert_keywords_to_flags, ranking.notes)
    try:
        if "save" in request:
            ranking.save(request["save"], **request.get_save_options())
        for section in iter_extra_sections(ranking, request, new_table, validation_data):
            extra_sections.append(section)
        if "report" in request:
            ranking._result.call = request.command_line
            write_report(ranking._result, request["report"], extra_sections)
    except KeyboardInterrupt:
        _print_ranking(ranking, request, extra_sections, interrupted=True)
        raise
    _print_ranking(ranking, request, extra_sections)
    for path in request.get_options("save", "report").values():
        print_to_stderr(f"Wrote {path!r}.")


def run_select(request: CommandRequest, notes: Sequence[str] = ()) -> None:
    formula = request["formula"]
    options = inputs.build_options(request, entry_points.select)
    data = inputs.load_data(request, [formula])
    new_table = inputs.load_new_rows(request, [formula], data)
    validation_data = inputs.load_new_rows(request, [formula], data, "validate_on")
    if len(options.get("family", ())) == 1:
        (options["family"],) = options["family"]
    try:
        ranking = entry_points.select(formula, data, **options)
    except SearchInterrupted as interrupt:
        _print_ranking(interrupt.ranking, request, interrupted=True)
        raise
    ranking.notes += notes
    _postprocess_ranking(ranking, request, new_table, validation_data)


def run_demo(request: CommandRequest) -> None:
    request["formula"] = _DEMO_FORMULA
    if request["format"] == "table":
        print(f'$ akaike select penguins.csv "{_DEMO_FORMULA}"\n')
    run_select(request, [_DEMO_CREDIT])


def _run_nested_selection(
    candidate: converters.CandidateArgument, data: Table, request: CommandRequest
) -> Ranking:
    """Run the selection of `candidate` with the default criterion.

    --criterion applies only to the ranking of the candidates.
    """
    options = inputs.build_options(request, entry_points.select)
    options.update(criterion=None, also=(), top=1)
    if candidate.family is not None:
        options |= {"family": candidate.family, "link": candidate.link}
    return entry_points.select(candidate.formula, data, **options)


def run_compare(request: CommandRequest) -> None:
    candidates = request["formulas"]
    models = {
        candidate.name: Model(candidate.formula, candidate.family, candidate.link)
        for candidate in candidates
    }
    if len(models) < len(candidates):
        names = [candidate.name for candidate in candidates]
        raise InputError(f"{max(names, key=names.count)!r} is listed twice. Remove or rename one.")
    formulas = [candidate.formula for candidate in candidates]
    options = inputs.build_options(request, entry_points.compare)
    data = inputs.load_data(request, formulas)
    new_table = inputs.load_new_rows(request, formulas, data)
    validation_data = inputs.load_new_rows(request, formulas, data, "validate_on")
    selections = {
        candidate.name: _run_nested_selection(candidate, data, request)
        for candidate in candidates
        if candidate.is_selection
    }
    ranking = entry_points.compare(models | selections, data, **options)
    _postprocess_ranking(ranking, request, new_table, validation_data)


def run_dist(request: CommandRequest) -> None:
    options = inputs.build_options(request, entry_points.distributions)
    data = inputs.load_data(request)
    ranking = entry_points.distributions(request["column"], data=data, **options)
    _postprocess_ranking(ranking, request)
