"""Tables for --predict, --survival and --quantile."""

from collections.abc import Callable, Iterator

import pandas as pd

from akaike.cli.request import CommandRequest
from akaike.display import sections
lazy from akaike.api.ranking import Ranking
lazy from akaike.api.saved import LoadedDistribution


def iter_prediction_sections(
    predict: Callable[..., pd.DataFrame], request: CommandRequest, averaged: bool
) -> Iterator[sections.Section]:
    level = request["level"]
    for flag, keyword in (("survival", "time"), ("quantile", "quantile")):
        if flag in request:
            tables = {target: predict(**{keyword: target}) for target in request[flag]}
            yield sections.build_targets_section(tables, keyword, level, averaged)
    if not request.get_options("survival", "quantile"):
        is_prediction_interval = request.get("interval") == "prediction"
        yield sections.build_predictions_section(predict(), level, averaged, is_prediction_interval)


def iter_distribution_sections(
    result: Ranking | LoadedDistribution, request: CommandRequest, averaged: bool
) -> Iterator[sections.Section]:
    """Yield the quantile and survival tables of a distribution ranking, fitted or loaded."""
    level = request["level"]
    if "quantile" in request:
        table = result.quantile(request["quantile"], level)
        yield sections.build_distribution_section(table, level, averaged)
    if "survival" in request:
        table = result.survival(request["survival"], level)
        yield sections.build_distribution_section(table, level, averaged)
