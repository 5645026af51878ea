"""Tables for --summary, --covariance and --effects."""

from collections.abc import Iterator

from akaike.api.ranking import Ranking
from akaike.api.results import Fit
from akaike.cli import converters
from akaike.cli.request import CommandRequest
from akaike.display import sections
from akaike.display.fit_tables import get_ratio_kinds
from akaike.display.sections import Section
from akaike.runtime.errors import InputError

# Survival models yield hazard ratios or time ratios, which have opposite directions.
_SURVIVAL_RATIO_REMARKS = {
    "hazard ratio": "They are hazard ratios.",
    "time ratio": "They are ratios of times, not of hazards: over 1 means a later event.",
}


def iter_summary_sections(
    fit: Fit, request: CommandRequest, is_selected: bool
) -> Iterator[Section]:
    if "summary" in request:
        level, exp, robust = request["level"], "exp" in request, "robust" in request
        # A mixed model defines its own clusters, and --groups may be intended for the folds.
        groups = request.get("groups") if robust and not fit._fit.group_columns else None
        table = fit.summary(level, exp, robust, groups=groups, chat=request.get("chat"))
        ratio_kinds = get_ratio_kinds(fit._fit.selected_fit) if exp else []
        remarks = [text for kind, text in _SURVIVAL_RATIO_REMARKS.items() if kind in ratio_kinds]
        remarks.append(sections.format_interval_method(table.attrs["method"]))
        yield sections.build_summary_section(table, level, ratio_kinds, remarks, is_selected)
    if "covariance" in request:
        frame = fit.covariance.reset_index(names="coefficient", allow_duplicates=True)
        yield Section("covariance", "Covariance of the estimates", frame)


def _parse_at_values(request: CommandRequest) -> dict[str, list[str]]:
    """Parse --at by column. Values without a name belong to the first --effects column."""
    columns = request["effects"]
    at = {}
    for text in request.get("at", ()):
        name, separator, value_text = text.partition("=")
        if not (separator and name in columns):
            name, value_text = columns[0], text
        at[name] = converters.parse_list(value_text)
    return at


def compute_effects_section(
    result: Fit | Ranking, request: CommandRequest, **options: str
) -> Section:
    times = request.get("survival", [None])
    level = request["level"]
    if len(times) > 1 or len(request["effects"]) not in (1, 2):
        raise InputError("--effects takes one column or two, and at most one --survival time.")
    at = _parse_at_values(request)
    table = result.effects(request["effects"], at, level, time=times[0], **options)
    return sections.build_effects_section(table, level, times[0])
