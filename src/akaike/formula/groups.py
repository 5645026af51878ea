"""Assign rows to groups or strata, and build the designs of random effects."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from akaike.data.columns import LabelColumn
from akaike.data.label_matching import match_labels
from akaike.data.table import Table
from akaike.formula.design import Design
from akaike.formula.evaluate import Evaluator
from akaike.formula.formula import RandomTerm, format_term
from akaike.formula.syntax import Node
from akaike.runtime.arrays import ALL, Floats, Ints, RowIndexer
from akaike.runtime.errors import InputError
from akaike.runtime.parallel import SERIAL


def _evaluate_group_labels(node: Node, evaluator: Evaluator) -> LabelColumn:
    source = node.children[0] if node.is_call("C", "factor") else node
    if source.kind == "name":
        return evaluator.table.get_labels(str(source.value)).take(evaluator.rows)
    values, codes = np.unique(evaluator.evaluate_finite(source), return_inverse=True)
    return LabelColumn(codes, tuple(values.tolist()))


def _combine_labels(
    columns: Sequence[LabelColumn], row_count: int
) -> tuple[Ints, list[tuple[Hashable, ...]]]:
    """Return each row's code and the distinct label combinations, with None for missing."""
    codes = np.zeros(row_count, np.intp)
    levels: list[tuple[Hashable, ...]] = [()]
    for column in columns:
        column_levels = (None, *column.levels)
        pairs = codes * len(column_levels) + column.codes + 1
        if len(levels) == 1:
            present = np.bincount(pairs, minlength=len(column_levels)) > 0
            distinct, codes = np.flatnonzero(present), (np.cumsum(present) - 1)[pairs]
        else:
            distinct, codes = np.unique(pairs, return_inverse=True)
        levels = [
            (*levels[i // len(column_levels)], column_levels[i % len(column_levels)])
            for i in distinct.tolist()
        ]
    return codes, levels


@dataclass(frozen=True, eq=False)
class Groups:
    nodes: tuple[Node, ...]
    levels: list[tuple[Hashable, ...]]
    #: Each row's index in `levels`, or -1 for a new row that is in no fitted group.
    codes: Ints

    @classmethod
    def from_nodes(cls, nodes: Sequence[Node], evaluator: Evaluator) -> Self:
        columns = [_evaluate_group_labels(node, evaluator) for node in nodes]
        codes, levels = _combine_labels(columns, evaluator.row_count)
        # Groups are distinct per dataset.
        if (dataset_indices := evaluator.table.dataset_indices) is not None:
            pairs = dataset_indices[evaluator.rows] * len(levels) + codes
            distinct, codes = np.unique(pairs, return_inverse=True)
            levels = [levels[i % len(levels)] for i in distinct.tolist()]
        return cls(tuple(nodes), levels, codes)

    @property
    def name(self) -> str:
        return format_term(self.nodes)

    @property
    def columns(self) -> list[str]:
        return [name for node in self.nodes for name in node.iter_columns()]

    def __len__(self) -> int:
        return len(self.levels)

    def is_nested_in(self, other: Groups) -> bool:
        """Return whether each group is contained in a single group of `other`."""
        parent_codes = np.empty(len(self), np.intp)
        parent_codes[self.codes] = other.codes
        return bool((parent_codes[self.codes] == other.codes).all())

    def take(self, rows: RowIndexer) -> Self:
        return replace(self, codes=self.codes[rows])

    def transform_table(self, table: Table) -> Self:
        """Return the groups of new rows. All codes are -1 if `table` lacks a group column."""
        if not all(map(table.has_column, self.columns)):
            return replace(self, codes=np.full(len(table), -1))
        evaluator = Evaluator(table, ALL, None, {})
        columns = []
        for index, node in enumerate(self.nodes):
            fitted_labels = tuple(dict.fromkeys(level[index] for level in self.levels))
            labels = _evaluate_group_labels(node, evaluator).drop_unused_levels()
            matches = np.append(match_labels(labels, fitted_labels, node.text), -1)
            columns.append(LabelColumn(matches[labels.codes], fitted_labels))
        codes, levels = _combine_labels(columns, len(table))
        index_by_level = {level: i for i, level in enumerate(self.levels)}
        indices = np.array([index_by_level.get(level, -1) for level in levels], dtype=np.intp)
        return replace(self, codes=indices[codes])

    def count_unknown_rows(self, table: Table) -> int:
        """Count the rows of `table` whose labels are complete and match no fitted group."""
        if not (self.levels and all(map(table.has_column, self.columns))):
            return 0
        unknown = self.transform_table(table).codes < 0
        for name in self.columns:
            unknown &= ~table.get_labels(name).is_missing()
        return int(np.count_nonzero(unknown))


@dataclass(frozen=True, eq=False)
class RandomDesign:
    """The groups and design of one random term."""

    term: RandomTerm
    groups: Groups
    design: Design
    #: Maps the design's columns to unit scale, and orthogonalises them for a correlated term.
    conditioning_matrix: Floats

    @classmethod
    def from_term(cls, term: RandomTerm, evaluator: Evaluator) -> Self:
        groups = Groups.from_nodes(term.group, evaluator)
        design = Design.from_formula(term.effects, evaluator, SERIAL)
        _check_random_term(term, groups, design)
        gram = design.matrix @ design.matrix.T / evaluator.row_count
        if term.correlated:
            return cls(term, groups, design, np.linalg.inv(np.linalg.cholesky(gram)).astype(float))
        from_raw = np.linalg.inv(design.layout.to_raw.T)
        scales = np.sqrt(np.diag(from_raw @ gram @ from_raw.T))
        return cls(term, groups, design, from_raw / scales[:, None])

    @property
    def matrix(self) -> Floats:
        return self.conditioning_matrix @ self.design.matrix

    @property
    def to_raw(self) -> Floats:
        """The matrix that maps effects of `matrix` to effects of the original columns."""
        return self.design.layout.to_raw @ self.conditioning_matrix.T

    @property
    def free_entries(self) -> list[tuple[int, int]]:
        """The (row, column) indices of the free entries of the triangular covariance factor."""
        size = len(self.conditioning_matrix)
        return [(r, c) for r in range(size) for c in range(0 if self.term.correlated else r, r + 1)]

    def take(self, rows: Ints) -> Self:
        return replace(self, groups=self.groups.take(rows), design=self.design.take(rows))

    def transform_table(self, table: Table) -> Self:
        return replace(
            self,
            groups=self.groups.transform_table(table),
            design=self.design.transform_table(table),
        )


def _check_random_term(term: RandomTerm, groups: Groups, design: Design) -> None:
    if len(groups) < 2:
        raise InputError(
            f"{groups.name} has one group only, so {term.text} has no variance to estimate. "
            "Leave that term out."
        )
    layout, matrix = design.layout, design.matrix
    for term_label, start, stop in zip(
        term.effects.labels, layout.starts, layout.starts[1:], strict=False
    ):
        group_values = np.empty((stop - start, len(groups)))
        group_values[:, groups.codes] = matrix[start:stop]
        if term.effects.intercept and (group_values[:, groups.codes] == matrix[start:stop]).all():
            raise InputError(
                f"{term_label} is constant within every group of {groups.name}, so it has no slope "
                f"there. Remove it from {term.text}, and keep it as a fixed term."
            )
    if len(matrix) > 1 and np.linalg.matrix_rank(matrix @ matrix.T, rtol=1e-12) < len(matrix):
        raise InputError(f"The columns of {term.text} are linearly dependent. Remove one.")
