"""The model frame: the rows that all models of a ranking use."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from akaike.core.sample import ImputedData, Sample
from akaike.data.rows import RowCounts, read_weight_column, select_complete_rows
from akaike.data.table import Table
from akaike.formula.design import find_factor_columns
from akaike.formula.evaluate import Evaluator, FittedState
from akaike.formula.formula import Formula, RandomTerm, Term
from akaike.formula.groups import Groups
from akaike.formula.syntax import Node
from akaike.runtime.arrays import Bools, Floats, Ints, RowIndexer
from akaike.runtime.parallel import SERIAL, Workers

_IMPUTATION_HINT = "Use missing='impute' to keep the rows that lack only predictors."


@dataclass(frozen=True, eq=False)
class ModelFrame:
    table: Table
    positions: RowIndexer
    counts: Floats
    notes: list[str]
    #: The random terms of all models.
    random_terms: tuple[RandomTerm, ...] = field(default=(), kw_only=True)
    #: The `cluster()` columns of all models.
    clusters: tuple[Term, ...] = field(default=(), kw_only=True)
    #: Whether any model has more than one random intercept term or a random slope, so that all use
    #: Laplace's method.
    use_laplace: bool = field(default=False, kw_only=True)
    #: See `Sample`.
    count_unit: float = field(default=1.0, kw_only=True)
    dropped_count: int = field(default=0, kw_only=True)
    imputed_datasets: ImputedData | None = field(default=None, kw_only=True)

    def build_evaluator(self, fitted_state: FittedState | None = None) -> Evaluator:
        """Build an evaluator of expressions on the rows of the frame."""
        state = {} if fitted_state is None else fitted_state
        return Evaluator(self.table, self.positions, self.counts, state)

    def build_sample(self, y: Floats | None = None, response: str = "") -> Sample:
        clusters = self._outermost_group_codes
        crossed = bool(self.random_terms or self.clusters) and clusters is None
        return Sample(
            self.table,
            self.counts,
            y,
            response,
            self.positions,
            clusters=clusters,
            crossed=crossed,
            count_unit=self.count_unit,
            dropped_count=self.dropped_count,
        )

    @cached_property
    def _outermost_group_codes(self) -> Ints | None:
        keys = dict.fromkeys([*(term.group for term in self.random_terms), *self.clusters])
        groupings = sorted(
            (Groups.from_nodes(nodes, self.build_evaluator()) for nodes in keys), key=len
        )
        if groupings and all(grouping.is_nested_in(groupings[0]) for grouping in groupings):
            return groupings[0].codes
        return None


def _find_unbounded_intervals(response: Node, table: Table) -> Bools | None:
    """Return the mask of rows without a finite endpoint; None unless it is `Interval()`."""
    if not response.is_call("Interval"):
        return None
    evaluator = Evaluator(table, slice(None), np.ones(len(table)), {})
    is_open = [~np.isfinite(evaluator.evaluate(part)) for part in response.children]
    return np.asarray(np.all(is_open, axis=0))


def get_imputable_columns(
    table: Table, formulas: Sequence[Formula], option_columns: Collection[tuple[str, str]]
) -> list[str]:
    """Return the predictors that are not also a response, a grouping or a weight."""
    excluded = {
        name
        for formula in formulas
        for node in (formula.response, *formula.grouping_nodes)
        for name in node.iter_columns()
    }
    excluded |= {table.resolve_name(name) for _, name in option_columns}
    predictors = dict.fromkeys(name for formula in formulas for name in formula.predictors)
    return [name for name in predictors if name not in excluded]


def screen_rows(
    table: Table,
    formulas: Sequence[Formula],
    option_columns: Collection[tuple[str, str]] = (),
    missing_allowed: Collection[str] = (),
    workers: Workers = SERIAL,
) -> tuple[RowIndexer, Floats, RowCounts]:
    """Return the positions and counts of the usable rows, and the row-count summary.

    A row is usable if it is complete for every formula and has nonzero weight. `option_columns`
    pairs the option `weights`, `trials` or `frequencies` with its column. Missing values in the
    `missing_allowed` columns do not exclude a row.
    """
    zero_weight, counts = None, None
    for option, name in option_columns:
        values = read_weight_column(table, name, option, integer_only=option != "weights")
        zero_weight = (values == 0) if zero_weight is None else zero_weight | (values == 0)
        counts = values if option == "frequencies" else counts
    # A blank interval endpoint means an open interval, not a missing value.
    names = [
        name
        for formula in formulas
        for name in formula.columns
        if name not in missing_allowed
        and not (formula.response.is_call("Interval") and name in formula.response.iter_columns())
    ]
    names += [table.resolve_name(name) for _, name in option_columns]
    factor_sets = [find_factor_columns(formula) for formula in formulas]
    factor_names = set[str]().union(*factor_sets)
    for formula, factor_set in zip(formulas, factor_sets, strict=True) if factor_names else ():
        factor_names -= set(formula.columns) - factor_set
    for response in (formula.response for formula in formulas if formula.response.is_call("cbind")):
        evaluator = Evaluator(table, slice(None), np.ones(len(table)), {})
        no_trials = np.all([evaluator.evaluate(part) == 0 for part in response.children], axis=0)
        zero_weight = no_trials if zero_weight is None else zero_weight | no_trials
    missing_responses = {
        formula.response.text: _find_unbounded_intervals(formula.response, table)
        for formula in formulas
    }
    positions, row_counts = select_complete_rows(
        table, dict.fromkeys(names), factor_names, zero_weight, missing_responses, workers
    )
    counts = np.ones(len(table)) if counts is None else counts.copy()
    counts[table.held_out] = 0
    return positions, counts[positions], row_counts


def describe_durations(table: Table, columns: Iterable[str]) -> list[str]:
    """Return a note on the unit of each of `columns` that holds durations."""
    names = filter(table.is_duration, dict.fromkeys(columns))
    return [f"{name} is a duration, in units of days." for name in names]


def build_model_frame(
    table: Table,
    formulas: Sequence[Formula],
    option_columns: Collection[tuple[str, str]] = (),
    missing_allowed: Collection[str] = (),
    workers: Workers = SERIAL,
) -> ModelFrame:
    """Build the frame of the rows that `screen_rows` retains, at least one."""
    positions, counts, row_counts = screen_rows(
        table, formulas, option_columns, missing_allowed, workers
    )
    notes = [
        *table.notes,
        *(note for formula in formulas for note in formula.notes),
        *row_counts.build_notes(),
    ]
    notes += describe_durations(table, (name for formula in formulas for name in formula.columns))
    random_terms = tuple(term for formula in formulas for term in formula.random)
    has_random_slopes = any(term.effects.terms for term in random_terms)
    use_laplace = has_random_slopes or any(len(formula.random) > 1 for formula in formulas)
    dropped_count = row_counts.total - row_counts.complete
    dropped_count *= 10 * dropped_count >= row_counts.total
    if dropped_count and any(
        row_counts.missing_counts[name]
        for name in get_imputable_columns(table, formulas, option_columns)
    ):
        notes.append(_IMPUTATION_HINT)
    clusters = tuple(formula.cluster for formula in formulas if formula.cluster)
    return ModelFrame(
        table,
        positions,
        counts,
        list(dict.fromkeys(notes)),
        random_terms=random_terms,
        clusters=clusters,
        use_laplace=use_laplace,
        dropped_count=dropped_count,
    )
