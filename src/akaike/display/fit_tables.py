"""Report tables of a single model."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from akaike.core.fit import INTEGRATION_DESCRIPTIONS, FittedModel
from akaike.criteria.scorer import Scorer
from akaike.display import sections
from akaike.display.averages import CONFIDENCE_LEVEL
from akaike.display.sections import Section
from akaike.models.factory import compute_r_squared
from akaike.runtime.errors import UnavailableError

# By formula part: the names of its exponentiated intercept and other coefficients.
_PART_RATIO_NAMES = {
    "zero": ("baseline odds of an extra zero", "odds ratio of an extra zero"),
    "hurdle": ("baseline odds of a zero", "odds ratio of a zero"),
    "dispersion": ("baseline dispersion", "ratio of dispersions"),
}


def _get_ratio_name(fit: FittedModel) -> str:
    """Return the name of an exponentiated mean coefficient, or "" if it is not a ratio."""
    if fit.measure == "partial":
        return "hazard ratio"
    if "logit link" in fit.scale:
        return "odds ratio"
    if not fit.scale.startswith(("log link", "location of the log", "identity link of log(")):
        return ""
    return "time ratio" if " of Surv(" in fit.scale else "ratio"


def get_ratio_kinds(fit: FittedModel) -> list[str]:
    """Return the name of each exponentiated coefficient, omitting thresholds."""
    kinds = []
    ratio_name = _get_ratio_name(fit)
    mean_names = ("baseline", ratio_name) if ratio_name else ("no ratio", "no ratio")
    for name, part in zip(fit.design_names or (), fit.coefficient_parts, strict=True):
        if part != "threshold":
            is_intercept = name == "Intercept" or name.endswith("(Intercept)")
            kinds.append(_PART_RATIO_NAMES.get(part, mean_names)[not is_intercept])
    return kinds


def _build_coefficient_sections(scorer: Scorer) -> list[Section]:
    fit = scorer.fit
    if (base_section := sections.build_estimates_section(scorer)) is None:
        return []
    try:
        table = fit.build_summary(CONFIDENCE_LEVEL, False, scorer.error_inflation)
    except UnavailableError:
        return [base_section]
    label_column = base_section.header[0]
    interval_remark = f"lower and upper bound a {CONFIDENCE_LEVEL:.0%} interval."
    interval_remark = f"{interval_remark} {base_section.remark}".rstrip()
    tables = [
        replace(base_section, frame=table.reset_index(names=label_column), remark=interval_remark)
    ]
    kinds = get_ratio_kinds(fit)
    table = table[[part != "threshold" for part in fit.coefficient_parts]]
    keys = {_get_ratio_name(fit): "ratios"}
    keys |= {_PART_RATIO_NAMES[part][1]: f"{part}_ratios" for part in ("zero", "hurdle")}
    for ratio in (kind for kind in keys if kind in kinds):
        log_ratios = table.loc[np.array(kinds) == ratio, ["estimate", "lower", "upper"]]
        with np.errstate(over="ignore"):
            ratios = log_ratios.apply(np.exp)
        title = ratio.replace("ratio", "ratios").capitalize()
        remark = "For one unit more, or against the first level. 1 is no effect."
        tables.append(Section(keys[ratio], title, ratios.reset_index(names=label_column), remark))
    return tables


def _build_r2_sections(fit: FittedModel) -> list[Section]:
    r2_values = {}
    with suppress(UnavailableError):
        r2_values["R²"] = float(compute_r_squared(fit.loglik, fit))
        for name, value in fit.compute_variance_explained().items():
            r2_values[f"{name.removeprefix('r2_')} R²"] = value
    if not r2_values or fit.design_names is None:
        return []
    remark = "R² is from the likelihood ratio against the intercept alone."
    if len(r2_values) > 1:
        remark += " Marginal R² is for the fixed terms, and conditional R² for the random ones too."
    frame = pd.DataFrame(list(r2_values.items()), columns=["measure", "share"])
    return [Section("r2", "Variation explained", frame, remark, {"share": 3})]


def build_model_sections(scorer: Scorer) -> list[Section]:
    fit = scorer.fit
    parameter_sections = sections.build_parameter_sections(scorer.fit)
    if fit.integration:
        method = INTEGRATION_DESCRIPTIONS[fit.integration]
        remark = f"sd is the spread between groups. They were integrated {method}."
        parameter_sections = [
            replace(section, remark=remark) if section.key == "variances" else section
            for section in parameter_sections
        ]
    return [
        *_build_coefficient_sections(scorer),
        *parameter_sections,
        *(_build_r2_sections(fit) if fit.is_usable else []),
    ]
