"""Build the well-scaled design matrix of a formula, for training rows and new rows."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from math import comb, log10, prod
from typing import Any, Self

import numpy as np

from akaike.data.rows import find_missing_masks, split_into_cache_blocks
from akaike.data.table import Table
from akaike.formula.coding import Atom, Monomial, TermCoding, is_single_variable, iter_divisors
from akaike.formula.evaluate import Evaluator
from akaike.formula.formula import Formula
from akaike.formula.syntax import Node
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import InputError
from akaike.runtime.parallel import Workers, map_on_threads

_EPS = float(np.finfo(np.float64).eps)
# A column is aliased if its residual on the others is below this fraction of its norm. The fraction
# is 5e-8 for NIST's Filip data, and about 1e-15 for an exact dependency with rounding.
_MIN_ALIASING_TOLERANCE = 1e-10
_MAX_ALIASING_TOLERANCE = 1e-5


def find_factor_columns(formula: Formula) -> set[str]:
    """Return the columns that `formula` uses only through `C()` or as groups."""
    nodes = list(formula.iter_nodes())
    factor_calls = [
        n for n in nodes if n.is_call("C", "factor") and n.children and n.children[0].kind == "name"
    ]
    if not (groups := [*formula.grouping_nodes, *formula.cluster]) and not factor_calls:
        return set()
    other_nodes = [formula.response, *(set(nodes) - set(factor_calls))]
    names = {name for node in (*factor_calls, *groups) for name in node.iter_columns()}
    return names - {name for node in other_nodes for name in node.iter_columns()}


def _get_factor_argument(factor: Node) -> Node:
    return factor.children[0] if factor.kind == "call" else factor


def _compute_rounded_medians(sorted_values: Floats) -> Floats:
    """Return each row's median, rounded so that a saved model discloses no rare value."""
    lower_quartile, median, upper_quartile = (
        sorted_values[:, i * sorted_values.shape[1] // 4] for i in (1, 2, 3)
    )
    step = np.ldexp(1.0, np.maximum(np.frexp(upper_quartile - lower_quartile)[1] - 4, -1000))
    has_spread = upper_quartile > lower_quartile
    return np.asarray(np.where(has_spread, np.round(median / step) * step, median))


def list_term_columns(starts: Ints, terms: Sequence[int] | Ints) -> Ints:
    """List the fixed columns and then those of `terms`. Term t starts at column `starts[t]`."""
    spans = [range(starts[0]), *(range(starts[term], starts[term + 1]) for term in terms)]
    return np.array([column for span in spans for column in span], dtype=np.intp)


class DesignLayout:
    """The mapping from table rows to design columns. It stores no rows.

    Each numeric variable is scaled, and is centred before powers or products are taken wherever the
    lower-order columns are in the model. This preserves the column span, and makes a cubic in
    timestamps as accurate as any other fit. `to_raw` maps coefficients back to the original
    columns.
    """

    #: The workers of the most recent `build_matrix` call, reused for new rows.
    _workers = Workers()

    def __init__(self, formula: Formula, evaluator: Evaluator, separable: bool) -> None:
        """With `separable`, code each term as if only its required terms were present."""
        self.formula = formula
        self.fitted_state = evaluator.fitted_state
        self.coding = TermCoding(formula, evaluator)
        self.required_terms, self.variables = self.coding.required_terms, self.coding.variables
        terms = range(len(formula.terms))
        atoms = self.coding.get_sequential_atoms(terms)
        term_atoms = [
            self.coding.get_marginal_atoms(t) if separable and atoms[t][-1][1] else atoms[t]
            for t in terms
        ]
        #: Whether dropping a term's columns gives the design of the sub-model's formula.
        self.is_regular = term_atoms == atoms
        columns_by_term = self.coding.build_columns(term_atoms, terms)
        fixed_columns: list[tuple[str, Monomial]] = [("Intercept", ())] * formula.intercept
        columns = [*fixed_columns, *chain.from_iterable(columns_by_term)]
        self.names = [name for name, _ in columns]
        self.monomials = [monomial for _, monomial in columns]
        #: Term t has columns starts[t]:starts[t + 1]. Earlier columns are in every model.
        self.starts: Ints = np.cumsum([len(fixed_columns), *map(len, columns_by_term)])
        self._column_by_monomial = {monomial: j for j, monomial in enumerate(self.monomials)}
        self._term_by_column = [-1] * len(fixed_columns)
        self._term_by_column += [t for t in terms for _ in columns_by_term[t]]
        self.centred_variables = [self._find_centred_variables(j) for j in range(len(columns))]
        self.centre: list[float] = []
        self.scale: list[float] = []
        self.tolerance = _MIN_ALIASING_TOLERANCE

    def __len__(self) -> int:
        return len(self.names)

    @property
    def display_order(self) -> Ints:
        """The indices of the columns that have coefficients, in display order."""
        return np.arange(len(self))

    def get_column_indices(self, terms: Sequence[int] | Ints) -> Ints:
        return list_term_columns(self.starts, terms)

    def compute_nominal_rank(self, terms: Sequence[int]) -> int:
        """Return the rank of the sub-model with `terms`, assuming no aliasing in the data."""
        atoms: list[list[Atom]] = self.coding.get_sequential_atoms(terms)
        column_counts = (self.coding.count_columns(atom) for atom in chain.from_iterable(atoms))
        return self.formula.intercept + sum(column_counts)

    def get_reference_levels(self) -> dict[Node, Hashable]:
        """Return the first level of each factor."""
        return {
            _get_factor_argument(v.node): self.fitted_state[v.node][0]
            for v in self.variables
            if v.kind == "level"
        }

    def _find_centred_variables(self, column: int) -> list[int]:
        monomial, term = self.monomials[column], self._term_by_column[column]
        centred: list[int] = []
        for variable, _ in monomial:
            if self.variables[variable].kind == "number":
                if is_single_variable(monomial):
                    return [variable] * self.formula.intercept
                available_terms = (-1, term, *self.required_terms[term])
                lower_columns = (
                    self._column_by_monomial.get(divisor)
                    for divisor in iter_divisors(monomial, [*centred, variable])
                )
                if all(
                    j is not None and self._term_by_column[j] in available_terms
                    for j in lower_columns
                ):
                    centred.append(variable)
        return centred

    def _evaluate_variables(
        self, evaluator: Evaluator, indices: Iterable[int] | None = None
    ) -> list[Any]:
        """Return each variable's values or factor codes, or None if it is not in `indices`."""
        values_by_node: dict[Node, Any] = {}
        values: list[Any] = [None] * len(self.variables)
        for index in range(len(values)) if indices is None else indices:
            node, kind, component = self.variables[index]
            if kind == "number":
                values[index] = evaluator.evaluate_finite(node)
                continue
            if node not in values_by_node:
                values_by_node[node] = (
                    evaluator.evaluate_basis(node)
                    if kind == "basis"
                    else evaluator.evaluate_factor(node).codes
                )
            node_values = values_by_node[node]
            values[index] = node_values[component] if kind == "basis" else node_values
        return values

    def _fit_standardisation(self, values: list[Any]) -> None:
        """Estimate centres and scales from a subsample, since any central value suffices."""
        self.centre, self.scale = [0.0] * len(values), [1.0] * len(values)
        numeric = [i for i, v in enumerate(self.variables) if v.kind == "number"]
        if not numeric:
            return
        step = max(1, len(values[0]) // 32)
        subsample = np.sort([values[i][::step] for i in numeric], axis=1)
        centres = _compute_rounded_medians(subsample)
        spreads = subsample[:, -1] - subsample[:, 0]
        for i in np.flatnonzero(spreads <= 1e-6 * np.abs(centres)).tolist():
            spreads[i] = np.ptp(values[numeric[i]])
        varies = spreads > 0
        spreads = np.where(varies, spreads, np.abs(centres))
        # Scaling by a power of two is exact.
        scales = np.ldexp(1.0, np.clip(-np.frexp(spreads)[1], -1000, 1000))
        for i, centre, scale in zip(numeric, centres.tolist(), scales.tolist(), strict=True):
            self.centre[i], self.scale[i] = centre, scale
        self._check_range()
        # Centring a large value, such as a timestamp, amplifies its rounding error.
        rounding_error = 64 * _EPS * float(np.max(np.abs(centres) * scales))
        self.tolerance = min(max(_MIN_ALIASING_TOLERANCE, rounding_error), _MAX_ALIASING_TOLERANCE)

    def _check_range(self) -> None:
        digits = [abs(log10(scale)) for scale in self.scale]
        for name, monomial in zip(self.names, self.monomials, strict=True):
            if sum(power * digits[variable] for variable, power in monomial) > 150:
                raise InputError(
                    f"The values of {name} are beyond 1e±150, which is the limit. Rescale them."
                )

    def build_matrix(self, evaluator: Evaluator, workers: Workers) -> Floats:
        """Return the design matrix, with shape (column count, row count)."""
        values = self._evaluate_variables(evaluator)
        self._workers = workers
        if not self.scale:
            self._fit_standardisation(values)
        matrix = np.empty((len(self), evaluator.row_count))

        def fill_block(rows: slice) -> None:
            with np.errstate(over="ignore", invalid="ignore"):
                for column, out in enumerate(matrix[:, rows]):
                    self._fill_column(column, values, rows, out)

        map_on_threads(fill_block, split_into_cache_blocks(values, evaluator.row_count), workers)
        return matrix

    def compute_columns(self, evaluator: Evaluator, columns: Ints) -> Floats:
        """Return only `columns` of the design. `build_matrix` must have been called before."""
        used_variables = {variable for j in columns for variable, _ in self.monomials[j]}
        values = self._evaluate_variables(evaluator, used_variables)
        matrix = np.empty((len(columns), evaluator.row_count))
        for column, out in zip(columns.tolist(), matrix, strict=True):
            self._fill_column(column, values, slice(None), out)
        return matrix

    def _fill_column(self, column: int, values: list[Any], rows: slice, out: Floats) -> None:
        monomial = self.monomials[column]
        if not monomial:
            out[:] = 1.0
        for index, (variable, power) in enumerate(monomial):
            factor_values = np.empty_like(out) if index else out
            _, kind, component = self.variables[variable]
            if kind == "level":
                np.equal(values[variable][rows], component, out=factor_values)
            else:
                is_centred = variable in self.centred_variables[column]
                centre = self.centre[variable] if is_centred else 0.0
                np.subtract(values[variable][rows], centre, out=factor_values)
                factor_values *= self.scale[variable]
            if power > 1:
                factor_values **= power
            if index:
                out *= factor_values

    def compute_offset(self, evaluator: Evaluator) -> Floats | None:
        offsets = [evaluator.evaluate_finite(node) for node in self.formula.offsets]
        return np.sum(offsets, axis=0) if offsets else None

    @cached_property
    def to_raw(self) -> Floats:
        """The matrix that maps conditioned coefficients to original coefficients."""
        matrix = np.zeros((len(self), len(self)))
        for column, monomial in enumerate(self.monomials):
            for lower in iter_divisors(monomial, self.centred_variables[column]):
                lower_powers = dict(lower)
                row = column if lower == monomial else self._column_by_monomial[lower]
                with np.errstate(over="ignore"):
                    matrix[row, column] = prod(
                        comb(p, lower_powers.get(v, 0))
                        * np.float64(-self.centre[v] * self.scale[v])
                        ** (p - lower_powers.get(v, 0))
                        * np.float64(self.scale[v]) ** lower_powers.get(v, 0)
                        for v, p in monomial
                    )
        return matrix

    def transform_table(self, table: Table) -> tuple[Floats, Floats]:
        """Return the design matrix and offset of `table`, with NaN in incomplete rows."""
        label_columns = {
            str(node.value) for node in self.get_reference_levels() if node.kind == "name"
        }
        complete = np.ones(len(table), dtype=bool)
        for mask in find_missing_masks(table, self.formula.predictors, label_columns).values():
            complete &= ~mask
        complete_matrix = np.empty((len(self), 0))
        offset = np.full(len(table), np.nan)
        if complete.any():
            evaluator = Evaluator(table, np.flatnonzero(complete), None, self.fitted_state)
            complete_matrix = self.build_matrix(evaluator, self._workers)
            complete_offset = self.compute_offset(evaluator)
            offset[complete] = 0.0 if complete_offset is None else complete_offset
        if complete.all():
            return complete_matrix, offset
        matrix = np.full((len(self), len(table)), np.nan)
        matrix[:, complete] = complete_matrix
        return matrix, offset


@dataclass(eq=False, repr=False)
class Design:
    """A layout with its design matrix and offset for the training rows."""

    layout: DesignLayout
    matrix: Floats
    offset: Floats | None

    def take(self, rows: Ints) -> Self:
        offset = None if self.offset is None else self.offset[rows]
        return type(self)(self.layout, self.matrix.take(rows, axis=1), offset)

    def transform_table(self, table: Table) -> Design:
        """Return the design of the new rows in `table`, with NaN in incomplete rows."""
        return Design(self.layout, *self.layout.transform_table(table))

    @classmethod
    def from_formula(cls, formula: Formula, evaluator: Evaluator, workers: Workers) -> Self:
        layout = DesignLayout(formula, evaluator, separable=False)
        return cls.from_layout(layout, evaluator, workers)

    @classmethod
    def from_layout(cls, layout: DesignLayout, evaluator: Evaluator, workers: Workers) -> Self:
        try:
            matrix = layout.build_matrix(evaluator, workers)
            return cls(layout, matrix, layout.compute_offset(evaluator))
        except MemoryError:
            raise InputError(
                f"The design of {evaluator.row_count:,} rows by {len(layout):,} columns does not "
                "fit in memory. Look for a factor with very many levels."
            ) from None
