"""The rows of a Dask frame that the models of a ranking share, and passes over them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from akaike.core.frame import ModelFrame, describe_durations, screen_rows
from akaike.data.rows import RowCounts
from akaike.data.table import FrameTable
from akaike.formula.evaluate import MAX_COLUMNS, Evaluator, FittedState
from akaike.formula.formula import Formula
from akaike.formula.syntax import Node
from akaike.formula.terms import parse_formula
from akaike.partitioned.basis_fitting import compress_points, find_pending_calls, fit_basis
from akaike.partitioned.passes import concatenate_frames, map_reduce_partitions
from akaike.partitioned.text import (
    DistinctValues,
    PartitionTable,
    collect_distinct_values,
    find_mostly_missing,
)
from akaike.runtime.arrays import ALL, Floats, Ints
from akaike.runtime.errors import InputError, UnavailableError

# The number of evenly spaced rows that determine each variable's centre and scale.
_EVENLY_SPACED_ROW_COUNT = 64
# The approximate size of the in-memory subsample, whose fit gives the initial values for the fit to
# all rows.
SUBSAMPLE_ROW_COUNT = 20_000


@dataclass(frozen=True, eq=False)
class PartitionFrame(ModelFrame):
    """The model frame of a subset of rows, with the levels, bases and codes of the full data."""

    fitted_state: FittedState

    def build_evaluator(self, fitted_state: FittedState | None = None) -> Evaluator:
        return super().build_evaluator(self.fitted_state if fitted_state is None else fitted_state)


@dataclass(frozen=True)
class _PartitionReader:
    """The state that a worker needs to convert a partition to a model frame."""

    formulas: list[Formula]
    roles: Sequence[tuple[str, str]]
    distinct_values: dict[str, DistinctValues]
    fitted_state: FittedState = field(default_factory=dict)

    def read_partition(self, frame: pd.DataFrame) -> tuple[PartitionFrame, RowCounts]:
        table = PartitionTable(frame, self.distinct_values)
        positions, counts, row_counts = screen_rows(table, self.formulas, self.roles)
        return PartitionFrame(table, positions, counts, [], dict(self.fitted_state)), row_counts

    def find_factors(self, evaluator: Evaluator) -> list[Node]:
        nodes = [n for f in self.formulas for term in f.terms for n in term]
        nodes += self._iter_response_nodes()
        return list(filter(evaluator.is_categorical, dict.fromkeys(nodes)))

    def _iter_response_nodes(self) -> Iterator[Node]:
        for node in (formula.response for formula in self.formulas):
            yield from node.children if node.is_call("Surv", "Interval", "cbind") else [node]

    def _iter_prototype_rows(self, evaluator: Evaluator) -> Iterator[Ints]:
        yield np.linspace(0, evaluator.row_count - 1, _EVENLY_SPACED_ROW_COUNT).astype(np.intp)
        for node in self.find_factors(evaluator):
            # Omit the reference level option, because these rows may lack that level.
            plain_node = replace(node, children=node.children[:1], options=())
            labels = evaluator.evaluate_factor(plain_node)
            if len(labels.levels) > MAX_COLUMNS:
                raise InputError(
                    f"{node.text} has over {MAX_COLUMNS:,} levels, which is the limit."
                )
            yield np.unique(labels.codes, return_index=True)[1]
        responses = [
            node for node in self._iter_response_nodes() if not evaluator.is_categorical(node)
        ]
        names = [name for node in responses for name in node.iter_columns()]
        names += [name for option, name in self.roles if option == "trials"]
        for node in {*responses, *(Node("name", name) for name in names)}:
            yield _find_representative_indices(evaluator.evaluate(node))

    def select_prototype_rows(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, RowCounts]:
        """Select a few rows that cover every level, the response type and each variable's scale."""
        part, row_counts = self.read_partition(frame)
        rows = np.arange(len(frame))[part.positions]
        if row_counts.retained:
            indices = np.concatenate(list(self._iter_prototype_rows(part.build_evaluator())))
            rows = rows[np.unique(indices)]
        return frame.iloc[rows].copy(), row_counts

    def merge_prototype_rows(
        self, parts: list[tuple[pd.DataFrame, RowCounts]]
    ) -> tuple[pd.DataFrame, RowCounts]:
        frames, partition_counts = zip(*parts, strict=True)
        total_count, complete_count, retained_count = map(
            sum, zip(*(row_counts[:3] for row_counts in partition_counts), strict=True)
        )
        missing_counts = partition_counts[0].missing_counts.copy()
        for row_counts in partition_counts[1:]:
            missing_counts.update(row_counts.missing_counts)
        prototype_rows, _ = self.select_prototype_rows(concatenate_frames(list(frames)))
        merged_counts = RowCounts(total_count, complete_count, retained_count, missing_counts)
        return prototype_rows, merged_counts


def _find_representative_indices(y: Floats) -> Ints:
    """Return indices of `y` that cover its extremes and its greatest decimal precision.

    They cover all its distinct values if there are at most `_EVENLY_SPACED_ROW_COUNT`.
    """
    indices = np.unique(y, return_index=True)[1]
    indices = indices[np.isfinite(y[indices])]
    high_precision = [
        indices[np.round(y[indices], decimals) != y[indices]][:1] for decimals in range(9)
    ]
    sample_size = min(len(indices), _EVENLY_SPACED_ROW_COUNT)
    evenly_spaced = np.linspace(0, len(indices) - 1, sample_size).round().astype(np.intp)
    return np.concatenate([indices[evenly_spaced], *high_precision])


def _select_used_columns(frame: Any, formulas: Sequence[Formula], roles: Sequence[str]) -> Any:
    """Select the columns in use, with string labels, so that Dask reads no others."""
    header = FrameTable(frame._meta)
    names = [*(name for formula in formulas for name in formula.columns), *roles]
    labels = {
        name: frame.columns[header.names.index(name)] for name in map(header.resolve_name, names)
    }
    selected = frame[list(labels.values())]
    if list(labels) != list(labels.values()):
        selected.columns = list(labels)
    return selected


class PartitionedData:
    """A Dask frame, restricted to the rows that several formulas share.

    Layouts are built from the few rows of `prototype_frame` by the code for in-memory data, and are
    then applied to each partition.
    """

    def __init__(
        self, frame: Any, formula_texts: Sequence[str], roles: Sequence[tuple[str, str]]
    ) -> None:
        reserved = [name for _, name in roles]
        # The first parse of '.' cannot detect identifier columns. It only determines which columns
        # to inspect.
        initial_formulas = [
            parse_formula(text, PartitionTable(frame._meta, {}), reserved) for text in formula_texts
        ]
        find_pending_calls(initial_formulas, ())
        for formula in (f for f in initial_formulas if f.grouping_nodes or f.cluster):
            raise InputError(
                "A Dask frame supports no random term, strata or cluster, as in "
                f"{formula.text[:80]}: a group may span partitions. Pass the data in memory."
            )
        initial_frame = _select_used_columns(frame, initial_formulas, reserved)
        distinct_values = collect_distinct_values(initial_frame)
        get_mostly_missing = cache(partial(find_mostly_missing, initial_frame))
        header = PartitionTable(frame._meta, distinct_values, get_mostly_missing)
        self.formulas = [parse_formula(text, header, reserved) for text in formula_texts]
        frame = _select_used_columns(frame, self.formulas, reserved)
        self._delayed_partitions: list[Any] | None = frame.to_delayed()
        self._reader = reader = _PartitionReader(
            self.formulas,
            roles,
            {name: distinct_values[name] for name in frame.columns if name in distinct_values},
        )
        self._fit_bases(Evaluator(FrameTable(frame._meta), ALL, None, {}))
        summary = map_reduce_partitions(
            self._delayed_partitions, reader.select_prototype_rows, reader.merge_prototype_rows
        )
        if summary is None:
            raise InputError("The data have no rows. Check any filter that produced them.")
        self._prototype_rows, self.row_counts = summary
        self.notes = [*(n for f in self.formulas for n in f.notes), *self.row_counts.build_notes()]
        self.prototype_frame = reader.read_partition(self._prototype_rows)[0]
        self.notes += describe_durations(self.prototype_frame.table, frame.columns)
        evaluator = self.prototype_frame.build_evaluator()
        for node in reader.find_factors(evaluator):
            evaluator.evaluate_factor(node)
        # State fitted later from the prototype rows, such as response codes, applies to all
        # partitions.
        self._reader = replace(reader, fitted_state=self.prototype_frame.fitted_state)

    @cached_property
    def subsample(self) -> PartitionFrame:
        """The prototype rows and a systematic sample of the rows of each partition."""
        step = -(-self.row_counts.total // SUBSAMPLE_ROW_COUNT)
        delayed_partitions = self._get_delayed_partitions()
        rows = map_reduce_partitions(
            delayed_partitions, lambda frame: frame.iloc[::step].copy(), concatenate_frames
        )
        return self._reader.read_partition(concatenate_frames([self._prototype_rows, rows]))[0]

    def _get_delayed_partitions(self) -> list[Any]:
        if self._delayed_partitions is None:
            raise UnavailableError("its Dask frame was not retained when it was pickled")
        return self._delayed_partitions

    def _fit_bases(self, empty_evaluator: Evaluator) -> None:
        fitted_state = self._reader.fitted_state
        while calls := find_pending_calls(self.formulas, fitted_state):
            if (points := self._compute_quadrature_points(calls)) is None:
                return  # There are no rows; `row_counts` will report the cause.
            fitted_state.update(
                {c: fit_basis(c, p, empty_evaluator) for c, p in zip(calls, points, strict=True)}
            )

    def _compute_quadrature_points(self, calls: list[Node]) -> list[Floats] | None:
        def summarise(part: PartitionFrame) -> list[Floats]:
            arguments = (part.build_evaluator().evaluate_finite(c.children[0]) for c in calls)
            return [
                compress_points(call, x, part.counts)
                for call, x in zip(calls, arguments, strict=True)
            ]

        def merge(parts: list[list[Floats]]) -> list[Floats]:
            return [
                compress_points(c, *np.hstack(call_points))
                for c, *call_points in zip(calls, *parts, strict=True)
            ]

        return self._map_reduce_nonempty(summarise, merge)

    def _map_reduce_nonempty[T](
        self, summarise: Callable[[PartitionFrame], T], merge: Callable[[list[T]], T]
    ) -> T | None:
        reader = self._reader

        def summarise_frame(frame: pd.DataFrame) -> T | None:
            part, row_counts = reader.read_partition(frame)
            return summarise(part) if row_counts.retained else None

        return map_reduce_partitions(self._get_delayed_partitions(), summarise_frame, merge)

    def map_reduce[T](
        self, summarise: Callable[[PartitionFrame], T], merge: Callable[[list[T]], T]
    ) -> T:
        """Apply `summarise` to each partition in one pass, and combine the results with `merge`."""

        def summarise_with_count(part: PartitionFrame) -> tuple[int, T]:
            return len(part.counts), summarise(part)

        def merge_with_count(parts: list[tuple[int, T]]) -> tuple[int, T]:
            total_count = sum(row_count for row_count, _ in parts)
            return total_count, merge([summary for _, summary in parts])

        result = self._map_reduce_nonempty(summarise_with_count, merge_with_count)
        if result is None or result[0] != self.row_counts.retained:
            raise InputError(
                "The Dask frame's row count has changed since it was first read. "
                "Do not modify its files, or call persist() on it."
            )
        return result[1]

    def __getstate__(self) -> dict[str, object]:
        """Omit the task graph, because a fit is pickled and sent to each partition."""
        state = {name: value for name, value in vars(self).items() if name != "subsample"}
        return state | {"_delayed_partitions": None, "_reader": None, "_prototype_rows": None}
