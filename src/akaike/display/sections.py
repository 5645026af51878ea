"""Format-independent display tables, each with its title and rounding."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

import pandas as pd

from akaike.core.fit import FittedModel
from akaike.criteria.catalogue import TABLE_CRITERIA
from akaike.criteria.criterion import CRITERIA
from akaike.criteria.scorer import Scorer
from akaike.display.numbers import format_large_count, format_rounded
from akaike.display.text import sanitize_text
from akaike.families.catalogue import FAMILIES
from akaike.inference.summary import describe_interval_method
from akaike.runtime.errors import UnavailableError
from akaike.runtime.interrupts import run_interruptibly
lazy from akaike.models.checks.table import FAMILYWISE_LEVEL
lazy from akaike.selection.validation_result import ValidationResult

#: Decimal places of the columns on the log-likelihood scale.
LIKELIHOOD_DECIMALS = dict.fromkeys(
    ["loglik", *(c.name for c in CRITERIA.values() if not c.is_loss)], 2
)


@dataclass(frozen=True, eq=False)
class Section:
    #: Key in the JSON output.
    key: str
    title: str
    #: Unrounded values. Row labels are a column, not the index.
    frame: pd.DataFrame
    #: Explanatory text displayed below the table.
    remark: str = ""
    #: Decimal places by column. Other float columns are rounded to significant digits.
    decimals: Mapping[str, int] = field(default_factory=dict)
    #: Name of a column of sentences, which terminal output prints below the table.
    sentence_column: str | None = None
    #: Integer-valued columns, whose dtype may be float or object.
    integer_columns: tuple[str, ...] = ("k", "models")

    @property
    def header(self) -> list[str]:
        return [sanitize_text(name) for name in self.frame.columns]

    @property
    def numeric(self) -> list[bool]:
        return [
            dtype.kind in "iuf" or name in self.integer_columns
            for name, dtype in self.frame.dtypes.items()
        ]

    @property
    def cells(self) -> list[list[str]]:
        """The formatted and sanitised cell text, by row."""
        rows = self.frame.itertuples(index=False, name=None)
        names = list(self.frame.columns)
        return [[self._format_cell(*pair) for pair in zip(names, row, strict=True)] for row in rows]

    def head(self, row_count: int) -> Self:
        if (hidden_count := len(self.frame) - row_count) <= 0:
            return self
        frame = self.frame.head(row_count)
        suffix = ""
        # Truncate the factors with the most levels first.
        if self.header[0] == "coefficient":
            terms = self.frame["coefficient"].str.replace(r"\[.*?\]", "", regex=True)
            order = terms.map(terms.value_counts()).to_numpy().argsort(kind="stable")
            frame = self.frame.iloc[sorted(order[:row_count])]
            truncated = terms.iloc[order[row_count:]].unique()
            suffix = f" of {truncated[0]}" if len(truncated) == 1 < hidden_count else ""
        remark = f"... and {hidden_count:,} more{suffix}. {self.remark}".strip()
        return replace(self, frame=frame, remark=remark)

    def _format_cell(self, column: str, value: Any) -> str:
        if value is None:
            return "-"
        if column == "fails" and self.sentence_column:
            return "yes" if value else "no"
        if column == "p" and self.sentence_column and value < 1e-4:
            return "<0.0001"
        if column in self.integer_columns and (isinstance(value, Integral) or value.is_integer()):
            return format_large_count(int(value))
        if isinstance(value, float):
            return format_rounded(value, self.decimals.get(column))
        return sanitize_text(value)


def build_estimates_section(scorer: Scorer) -> Section | None:
    """Build the table of a model's coefficients or parameters, or None if it has none."""
    fit = scorer.fit
    if not fit.is_usable:
        return None
    if fit.is_univariate:
        frame = pd.DataFrame(list(fit.get_params().items()), columns=["parameter", "estimate"])
        return Section("parameters", "Parameters", frame) if len(frame) else None
    try:
        inflation = scorer.error_inflation
        table = run_interruptibly(fit.k**3, lambda: fit.get_interval_estimates(False, inflation))
    except UnavailableError:
        return None
    remark = format_interval_method(describe_interval_method(fit, inflation))
    if not (fit.interval_method or "fmi" in table):
        table = table.drop(columns="df")
    frame = table.reset_index(names="coefficient")
    return Section("coefficients", "Coefficients", frame, remark) if len(frame) else None


def format_interval_method(method: str) -> str:
    """Return a sentence that names the interval `method`, or "" if `method` is empty."""
    return f"Inference uses {method}." if method else ""


def build_parameter_sections(fit: FittedModel) -> list[Section]:
    """Build the tables of random-effect variances and of family parameters.

    Least squares has no table of family parameters.
    """
    if not fit.is_usable:
        return []
    sections = []
    with suppress(UnavailableError):
        frame = fit.get_variance_components().reset_index()
        sections.append(Section("variances", "Random effects", frame))
    if fit.auxiliary_params:
        params = fit.get_params()
        frame = pd.DataFrame(list(params.items()), columns=["parameter", "estimate"])
        remark = ""
        if "dispersion" in params and (
            description := FAMILIES[fit.family_name].dispersion_description
        ):
            remark = f"dispersion is {description.format(sd=params['dispersion'] ** 0.5)}."
        sections.append(Section("parameters", "Parameters of the family", frame, remark))
    return sections


def build_scores_section(
    scorer: Scorer, extra_scores: Mapping[str, float] | None = None
) -> Section:
    values = {"n": scorer.fit.sample.n, "k": scorer.fit.k, "loglik": scorer.fit.loglik}
    values |= {c.name: scorer.compute_value(c) for c in TABLE_CRITERIA} | dict(extra_scores or {})
    values |= scorer.fit.compute_variance_explained() if scorer.fit.is_usable else {}
    return Section("scores", "Scores", pd.DataFrame([values]), decimals=LIKELIHOOD_DECIMALS)


def build_checks_section(table: pd.DataFrame, title: str = "Checks") -> Section:
    threshold = FAMILYWISE_LEVEL / max(table["p"].count(), 1)
    remark = (
        f"A check fails if its p is under {threshold:.2g}, so that a "
        "right model fails any at most one time in twenty."
    )
    return Section("checks", title, table.reset_index(), remark, {"p": 4}, "sentence")


def build_importance_section(table: pd.DataFrame) -> Section:
    return Section(
        "importance",
        "Importance of each term",
        table.reset_index(names="term"),
        "weight is that of all the models with the term; a useless term gets noise, on average.",
        {"weight": 3, "noise": 3, "mc_se": 3},
    )


def _describe_intervals(level: float) -> str:
    return f"with {100 * level:.6g}% intervals"


def build_average_section(table: pd.DataFrame, method: str, level: float) -> Section:
    remark = (
        "A model without a coefficient counts it as 0."
        if method == "full"
        else "Each is averaged over only the models that have it."
    )
    title = f"Model-averaged coefficients, {_describe_intervals(level)}"
    return Section("average", title, table.reset_index(names="coefficient"), remark)


def build_summary_section(
    table: pd.DataFrame, level: float, ratio_kinds: list[str], remarks: list[str], is_selected: bool
) -> Section:
    """Build the summary table. `ratio_kinds` labels each row if `table` is exponentiated."""
    title = (
        "Exponentials" if "no ratio" in ratio_kinds else "Ratios" if ratio_kinds else "Estimates"
    )
    title += " of the best model" * is_selected
    caveat = ["These intervals ignore that the model was selected."] * is_selected
    remarks = [*filter(None, remarks), *caveat]
    if ratio_kinds:
        table = table.assign(meaning=ratio_kinds)
    frame = table.reset_index(names="coefficient")
    return Section("summary", f"{title}, {_describe_intervals(level)}", frame, " ".join(remarks))


def build_effects_section(table: pd.DataFrame, level: float, time: float | None) -> Section:
    """Build the effects table, with the predictor columns first and dates and labels as text."""
    grid = table.index.to_frame(index=False)
    text_dtypes = {name: str for name, dtype in grid.dtypes.items() if dtype.kind in "MO"}
    new_names = {name: f"{name} (set)" for name in table.columns}
    grid = grid.astype(text_dtypes).rename(columns=new_names)
    quantity = "prediction" if time is None else f"chance of lasting past {time:g}"
    remark = f"Each is the mean {quantity} over the fitted rows, if all of them had that value."
    frame = grid.join(table.reset_index(drop=True))
    title = f"Effects, {_describe_intervals(level)}"
    return Section("effects", title, frame, remark, integer_columns=())


def build_predictions_section(
    table: pd.DataFrame, level: float, averaged: bool, is_prediction_interval: bool = False
) -> Section:
    is_categorical = table.index.nlevels > 1
    frame = table.reset_index(drop=True)
    if is_categorical:
        frame.insert(0, "level", table.index.get_level_values(-1))
    level_count = max(frame["level"].nunique(), 1) if is_categorical else 1
    frame.insert(0, "row", frame.index // level_count + 1)
    quantity = "probabilities" if is_categorical else "means"
    prefix = "Model-averaged" if averaged else "Predicted"
    title = f"{prefix} {quantity}, {_describe_intervals(level)}"
    subject = "a new value" if is_prediction_interval else "the mean, not for a new value"
    return Section("predictions", title, frame, f"An interval is for {subject}.")


def build_targets_section(
    tables: dict[float, pd.DataFrame], kind: str, level: float, averaged: bool
) -> Section:
    """Build a table of survival probabilities or quantiles.

    `tables` is keyed by time or by probability, and each table has one row per new row.
    """
    key, column, noun = "quantiles", "p", "quantiles"
    if kind == "time":
        key, column, noun = "survival", "t", "chances of lasting past t"
    numbered = {
        target: table.set_axis(range(1, len(table) + 1)) for target, table in tables.items()
    }
    frame = pd.concat(numbered, names=[column, "row"]).swaplevel().sort_index().reset_index()
    title = f"{'Model-averaged' if averaged else 'Predicted'} {noun}, {_describe_intervals(level)}"
    return Section(key, title, frame)


def build_distribution_section(table: pd.DataFrame, level: float, averaged: bool) -> Section:
    """Build a table of quantiles indexed by `p`, or survival probabilities indexed by `t`."""
    kinds = {"p": ("quantiles", "quantiles"), "t": ("survival", "chances of a value above t")}
    key, noun = kinds[str(table.index.name)]
    title = f"{'Model-averaged' if averaged else 'Fitted'} {noun}, {_describe_intervals(level)}"
    return Section(key, title, table.reset_index())


def build_simulation_section(table: pd.DataFrame, truth: str, reps: int) -> Section:
    return Section(
        "simulation",
        f"How often each model wins, in {reps:,} simulated data sets",
        table[table.any(axis=1)].reset_index(names="model"),
        f"The data came from {truth}. Models that never won are left out.",
        dict.fromkeys(table.columns, 3),
    )


def build_validation_sections(validation: ValidationResult) -> list[Section]:
    table = validation.table
    remark = "apparent is on the rows that chose the model; honest is what to expect on new ones."
    if table["honest_averaged"].isna().all():
        table = table.drop(columns="honest_averaged")
    else:
        remark += " honest is of the best model, and honest_averaged of the average that predicts."
    frequency = validation.frequency.sort_values(ascending=False, kind="stable")
    sections = [
        Section(
            "validation",
            f"{validation.subject}, validated by {validation.method}",
            table.reset_index(),
            remark,
        ),
        Section(
            "frequency",
            "How often each was chosen",
            frequency.rename_axis("choice").reset_index(),
            decimals={"frequency": 2},
        ),
    ]
    return sections if validation.is_repeated else sections[:1]
