"""The layout of a model's parameters across its predictors, parts and random terms."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from akaike.families.family import Family
from akaike.formula.design import list_term_columns
from akaike.formula.groups import RandomDesign
from akaike.formula.layouts import PartLayouts
from akaike.numerics.codes import AUXILIARY, BOUNDARY, CONVERGED, DEVIATION, MEAN
from akaike.runtime.arrays import ALL, Bools, Floats, Ints


class _ParameterEntry(NamedTuple):
    #: The index of its term, or -1 if every model includes it.
    term: int
    predictor: int
    #: Its row of the stacked design, or -1 if it has none.
    design_row: int
    name: str
    role: int


class ParameterLayout:
    """Parameters in the column order of a `DesignLayout`: shared ones, then each term's."""

    def __init__(
        self, layouts: PartLayouts, family: Family, random: Sequence[RandomDesign]
    ) -> None:
        self.source_layouts, self.formula, self.family = layouts, layouts.formula, family
        self.layouts = layouts.parts
        self.required_terms = layouts.required_terms
        self._first_term = layouts.first_term
        self.tolerance = max(layout.tolerance for layout in self.layouts.values())
        self.is_regular = all(layout.is_regular for layout in self.layouts.values())
        self.part_slices, row = dict[str, slice](), 0
        for part, layout in self.layouts.items():
            skips_intercept = not (part or family.has_intercept)
            self.part_slices[part] = slice(row + skips_intercept, row + len(layout))
            row += len(layout)
        #: Whether each predictor is a single parameter that is constant across rows.
        self.is_constant = np.array(
            [predictor.part not in self.layouts for predictor in family.predictors], np.intp
        )
        entries = [*self._iter_predictor_parameters(), *self._iter_variance_parameters(random)]
        order = sorted(range(len(entries)), key=lambda j: entries[j].term)
        sorted_entries = [entries[j] for j in order]
        self.names = [entry.name for entry in sorted_entries]
        terms, self.predictor_indices, self.design_rows, self.roles = (
            np.array([entry[field] for entry in sorted_entries], np.intp) for field in (0, 1, 2, 4)
        )
        self.starts: Ints = np.searchsorted(terms, np.arange(len(self.required_terms) + 1))
        #: The parameter indices of each predictor, followed by those of the random-effect
        #: covariance.
        self.columns = [
            np.flatnonzero(self.predictor_indices == p) for p in range(len(self.is_constant) + 1)
        ]
        named_indices = [j for j, entry in enumerate(entries) if entry.name]
        #: Indices of the parameters that are reported as coefficients, in display order.
        self.display_order: Ints = np.argsort(order)[named_indices]

    def _iter_predictor_parameters(self) -> Iterator[_ParameterEntry]:
        for p, predictor in enumerate(self.family.predictors):
            if predictor.part is None or predictor.part not in self.layouts:
                if not (predictor.to_natural_scale or predictor.part):
                    name = predictor.name
                elif predictor.part in self.formula.parts:
                    name = f"{predictor.name}(Intercept)"
                else:
                    name = ""
                yield _ParameterEntry(-1, p, -1, name, predictor.role)
                continue
            layout, span = self.layouts[predictor.part], self.part_slices[predictor.part]
            term_indices = np.searchsorted(layout.starts, np.arange(len(layout)), side="right") - 1
            for row in range(span.start, span.stop):
                column = row - span.stop + len(layout)
                name, term = layout.names[column], int(term_indices[column])
                term += self._first_term[predictor.part] if term >= 0 else 0
                display_name = f"{predictor.name}({name})" if predictor.name else name
                yield _ParameterEntry(term, p, row, display_name, predictor.role)

    def _iter_variance_parameters(
        self, random: Sequence[RandomDesign]
    ) -> Iterator[_ParameterEntry]:
        for r, c in (entry for term in random for entry in term.free_entries):
            role = DEVIATION if r == c else AUXILIARY
            yield _ParameterEntry(-1, len(self.is_constant), -1, "", role)

    def __len__(self) -> int:
        return len(self.names)

    def get_column_indices(self, terms: Sequence[int] | Ints) -> Ints:
        return list_term_columns(self.starts, terms)

    def get_parameter_columns(self, matrix: Floats, indices: Ints | slice = ALL) -> Floats:
        """Return each parameter's column of the design `matrix`; ones for a constant predictor."""
        design_rows = self.design_rows[indices]
        return np.where(design_rows[:, None] < 0, 1.0, matrix[design_rows])

    def is_regular_status(self, status: Floats | Ints) -> Bools:
        """Return whether fits that ended with `status` can predict without special handling.

        A boundary status qualifies if the limit is of one parameter, and so equal in every row.
        """
        constant_auxiliaries = not (self.design_rows[self.roles != MEAN] >= 0).any()
        return np.asarray((status == CONVERGED) | (constant_auxiliaries & (status == BOUNDARY)))

    def get_predictor_rows(self, predictor: int) -> slice:
        """Return the rows of the stacked design that `predictor` reads."""
        return self.part_slices[str(self.family.predictors[predictor].part)]

    def compute_nominal_rank(self, terms: Sequence[int]) -> int:
        """Return the rank of the sub-model with `terms`, assuming no aliasing in the data."""
        rank = int(self.starts[0])
        parts = [predictor.part for predictor in self.family.predictors]
        for part in (part for part in parts if part in self.layouts):
            layout, first_term = self.layouts[str(part)], self._first_term[str(part)]
            part_terms = [
                term - first_term
                for term in terms
                if 0 <= term - first_term < len(layout.required_terms)
            ]
            rank += layout.compute_nominal_rank(part_terms) - int(layout.starts[0])
        return rank

    @cached_property
    def to_raw(self) -> Floats:
        """The matrix that maps these parameters to coefficients on the original scale."""
        matrix = np.eye(len(self))
        for predictor, columns in zip(self.family.predictors, self.columns, strict=False):
            if predictor.part is not None and predictor.part in self.layouts and len(columns):
                part_to_raw = self.layouts[predictor.part].to_raw
                matrix[np.ix_(columns, columns)] = part_to_raw[-len(columns) :, -len(columns) :]
        if not self.family.has_intercept:  # The thresholds absorb the shift from centring.
            thresholds = np.flatnonzero(
                (self.predictor_indices > 0) & (self.predictor_indices < len(self.is_constant))
            )
            matrix[np.ix_(thresholds, self.columns[0])] = -self.layouts[""].to_raw[0, 1:]
        return matrix
