"""The limit of a monotone partial likelihood, whose covariates order the events.

Newton's method overflows before it reaches the limit. There, the risk set of an event contains only
the rows that tie with it in that order, so a stratified likelihood remains.
"""

from dataclasses import replace

import numpy as np
lazy from scipy.optimize import linprog

from akaike.models.cox.objective import CoxObjective
from akaike.models.engine.objective import Margins
from akaike.numerics import codes
from akaike.numerics.minimiser import MinimisationResult
from akaike.numerics.qr import compute_column_basis, compute_r_factor
from akaike.runtime.arrays import Floats, Ints

# Scores that differ by less than this fraction of the largest are equal.
_TIE_TOLERANCE = 1e-11


class CoxLimitObjective(CoxObjective):
    """The limit of an objective as a linear score of its rows is scaled to infinity."""

    def __init__(
        self, parent: CoxObjective, score: Floats, diverged_margins: list[Margins]
    ) -> None:
        sample = parent.response.sample
        order = np.lexsort([score, strata := np.asarray(sample.strata)])
        starts_stratum = (np.diff(score[order]) > _TIE_TOLERANCE) | (np.diff(strata[order]) > 0)
        sample = replace(sample, strata=np.append(0, np.cumsum(starts_stratum))[np.argsort(order)])
        super().__init__(replace(parent.response, sample=sample), parent.design, parent.workers)
        self.matrix, self.root, self.diverged_margins = parent.matrix, parent.root, diverged_margins

    def compute_margins(self, theta: Floats) -> Margins:
        margin_fields = zip(super().compute_margins(theta), *self.diverged_margins, strict=True)
        return Margins(*(np.concatenate(parts, axis=-1) for parts in margin_fields))

    def solve(self, columns: Ints, start: Floats | None = None) -> MinimisationResult:
        vectors = super().compute_margins(np.zeros(len(self.layout))).vectors[columns]
        root = compute_r_factor(
            np.pad(vectors, ((0, 0), (0, 1))), np.ones(vectors.shape[1] + 1), self.workers
        )
        identified = compute_column_basis(root, self.layout.tolerance).independent_columns
        coef = np.zeros(len(columns))
        solution = super().solve(columns[identified])
        coef[identified] = solution.coef
        status = codes.FAILED if solution.status == codes.FAILED else codes.SEPARATED
        return solution._replace(status=status, coef=coef)


def _find_monotone_direction(objective: CoxObjective) -> Floats | None:
    """Return coefficients under which no row that survives an event scores above it, or None."""
    rows = objective.row_order[objective.counts[objective.row_order] > 0]
    events = np.flatnonzero(objective.event[rows])
    next_event = np.searchsorted(events, np.arange(events[-1]), "right")
    survivors = rows[: events[-1]]
    event_rows = rows[events[next_event]]
    sample = objective.response.sample
    assert sample.strata is not None
    same_stratum = sample.strata[survivors] == sample.strata[event_rows]
    matrix = objective.matrix[1:]
    tied = (
        same_stratum
        & objective.event[survivors]
        & (objective.time_ranks[survivors] == objective.time_ranks[event_rows])
    )
    vectors = matrix[:, event_rows] - matrix[:, survivors]
    vectors = np.c_[vectors[:, same_stratum], -vectors[:, tied]]
    if not (norms := np.linalg.norm(vectors, axis=0)).any():
        return None
    vectors = vectors[:, norms > 0] / norms[norms > 0]
    result = linprog(-vectors.mean(axis=1), -vectors.T, np.zeros(vectors.shape[1]), bounds=(-1, 1))
    if result.x is None or not (scale := np.abs(result.x @ matrix).max()):
        return None
    differences = result.x @ vectors * norms[norms > 0] / scale
    is_monotone = differences.min() >= -_TIE_TOLERANCE and differences.max() > _TIE_TOLERANCE
    return np.asarray(result.x / scale) if is_monotone else None


def find_limit_objective(objective: CoxObjective) -> CoxLimitObjective | None:
    """Return the limit along every direction of monotone likelihood, or None if there is none."""
    limit = None
    diverged_margins = list[Margins]()
    zero = np.zeros(len(objective.layout))
    for _ in zero:
        if (direction := _find_monotone_direction(objective)) is None:
            break
        vectors, _, signs, rows = CoxObjective.compute_margins(objective, zero)
        if not (strict := direction @ vectors > _TIE_TOLERANCE).any():
            break
        diverged_margins.append(
            Margins(vectors[:, strict], strict[strict], signs[strict], rows[strict])
        )
        objective = limit = CoxLimitObjective(
            objective, direction @ objective.matrix[1:], diverged_margins
        )
    return limit
