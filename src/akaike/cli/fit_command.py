"""The `fit` command."""

from functools import partial

from akaike.api import entry_points
from akaike.cli import inference, inputs
from akaike.cli.converters import convert_keywords_to_flags
from akaike.cli.output import print_result, print_to_stderr
from akaike.cli.predictions import iter_prediction_sections
from akaike.cli.request import CommandRequest
from akaike.display import sections
from akaike.display.missing import build_missing_document
from akaike.display.terminal import format_fit
lazy from akaike.display.report import write_fit_report


def run_fit(request: CommandRequest) -> None:
    formula, level = request["formula"], request["level"]
    options = inputs.build_options(request, entry_points.fit)
    scoring = {"cv": options.pop("cv")}
    scoring |= request.get_options("horizon", "chat", "bootstrap", "seed")
    data = inputs.load_data(request, [formula])
    new_table = inputs.load_new_rows(request, [formula], data)
    result = entry_points.fit(formula, data, **options)
    also = [name.lower() for name in request.get("also", ())]
    extra_scores = {
        name: result.r2 if name == "r2" else result.score(name, **scoring) for name in also
    }
    if "save" in request:
        result.save(request["save"], **request.get_save_options())
    extras = list(inference.iter_summary_sections(result, request, is_selected=False))
    if "effects" in request:
        extras.append(inference.compute_effects_section(result, request))
    if "check" in request:
        checks = result.check(**request.get_options("groups", "time", "seed"))
        checks = checks.assign(sentence=checks["sentence"].map(convert_keywords_to_flags))
        extras.append(sections.build_checks_section(checks))
    if new_table is not None:
        predict = partial(result.predict, new_table, level, **request.get_options("interval"))
        extras += iter_prediction_sections(predict, request, averaged=False)
    result.notes[:] = map(convert_keywords_to_flags, result.notes)
    scores = sections.build_scores_section(result._scorer, extra_scores)
    estimates = sections.build_estimates_section(result._scorer)
    parameter_sections = sections.build_parameter_sections(result._fit)
    fitted = result._fit
    document = {
        "model": result.model,
        **{str(name): column.iloc[0] for name, column in scores.frame.items()},
        "dispersion": result._require_usable_fit().dispersion if estimates else None,
        "flag": result.flag,
        "notes": result.notes,
        **build_missing_document(result._fit),
        "coefficients": estimates.frame if estimates else [],
        **{section.key: section.frame for section in parameter_sections},
        **({"integration": fitted.integration} if fitted.integration else {}),
    }
    main_sections = (
        [estimates, *parameter_sections, scores] if estimates else [*parameter_sections, scores]
    )
    if "report" in request:
        path, call = request["report"], request.command_line
        write_fit_report(
            result.model, result._scorer, result.notes, path, result._checks, extras, call
        )
    format_text = partial(
        format_fit, result.model, result._scorer, result.notes, extra_scores, extras
    )
    print_result(request["format"], format_text, document, main_sections, result.notes, extras)
    for path in request.get_options("save", "report").values():
        print_to_stderr(f"Wrote {path!r}.")
