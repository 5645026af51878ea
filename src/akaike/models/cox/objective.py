"""Cox's partial likelihood as an objective: the rows are sorted into risk sets once."""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from akaike.core.baseline import BaselineHazard
from akaike.core.designs import PredictorDesigns
from akaike.core.response import Response
from akaike.models.engine.objective import Margins, Objective
from akaike.models.kernels import cox
from akaike.numerics.codegen import CompiledProgram, cache_first_result, pad_to_simd_width
from akaike.numerics.codes import GRADIENT, HESSIAN
from akaike.numerics.minimiser import Minimiser
from akaike.numerics.qr import compute_r_factor
from akaike.numerics.tracing import make_variable
from akaike.prediction.cox import DIVERGENT_LOG_HAZARD_RATIO
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import InputError
from akaike.runtime.parallel import Workers

_MAX_EVENTS = 20_000_000
# Times whose relative difference is below this are tied, such as 0.1 + 0.2 and 0.3.
_TIE_TOLERANCE = 1e-11


@cache_first_result
def _compile_programs() -> tuple[CompiledProgram, CompiledProgram]:
    x, count = make_variable("x"), make_variable("count")
    risk_program = CompiledProgram([x], [count * np.exp(x)], [count])
    log_program = CompiledProgram([x], [np.log(x), 1 / x])
    return risk_program, log_program


class PartialLikelihoodTerms(NamedTuple):
    """The terms of the partial likelihood at some parameters, from the last time to the first."""

    #: Each term's event time index, its denominator, and the fraction of the tied risk removed.
    time_index: Ints
    denominator: Floats
    tie_fraction: Floats
    #: For each parameter and term, the risk-weighted mean of its column.
    means: Floats


class CoxObjective(Objective):
    response: Response
    row_order: Ints

    def __init__(self, response: Response, design: PredictorDesigns, workers: Workers) -> None:
        super().__init__(response, design, workers)
        assert response.endpoints is not None and response.sample.strata is not None
        stop, upper, entry = response.endpoints
        strata = response.sample.strata
        self.event = upper < np.inf
        if self.counts @ self.event > _MAX_EVENTS:
            raise InputError(f"Cox's model takes at most {_MAX_EVENTS:,} events.")
        # An integer key sorts rows by stratum, then by decreasing time, with events last.
        ascending = np.argsort(stop)
        times, rank = stop[ascending], np.empty(len(stop), np.intp)
        is_distinct = np.diff(times, prepend=-1) > _TIE_TOLERANCE * times
        distinct_times = times[is_distinct]
        rank[ascending] = np.cumsum(is_distinct) - 1
        self.distinct_times = distinct_times
        self.time_ranks = rank
        time_count = len(distinct_times)
        keys = strata * time_count + (time_count - 1 - rank)
        descending = ascending[::-1]
        sort_keys = (2 * keys + self.event)[descending]
        self.row_order = order = descending[np.argsort(sort_keys, kind="stable")]
        keys, event = keys[order], self.event[order]
        event_ends = np.flatnonzero(event & np.r_[keys[1:] != keys[:-1], True]) + 1
        #: For each event time: its stratum times the number of `distinct_times`, plus the number of
        #: those that are later.
        self.event_keys = keys[event_ends - 1]
        late_rows = np.flatnonzero(entry[order] > -np.inf)
        strata = strata[order]
        # A row leaves the risk sets at its exit key, at most one past its stratum's last key.
        times_before_entry = np.searchsorted(
            distinct_times, entry[order[late_rows]] * (1 + _TIE_TOLERANCE), "right"
        )
        entry_ranks = np.minimum(times_before_entry, rank[order[late_rows]])
        exit_keys = (strata[late_rows] + 1) * time_count - entry_ranks
        exit_order = np.argsort(exit_keys + strata[late_rows], kind="stable")
        event_strata = self.event_keys // time_count
        self.late_entry_rows = late_rows[exit_order]
        sorted_exit_keys = (exit_keys + strata[late_rows])[exit_order]
        self.event_table = np.column_stack(
            [
                np.searchsorted(2 * keys + event, 2 * self.event_keys + 1),
                event_ends,
                np.searchsorted(sorted_exit_keys, self.event_keys + event_strata, "right"),
                np.diff(event_strata, prepend=-1) > 0,
                np.searchsorted(keys, event_strata * time_count),
                np.searchsorted(sorted_exit_keys, event_strata * (time_count + 1)),
            ]
        ).astype(np.intp)
        self.risk_intervals = np.full((2, len(order)), len(self.event_keys))
        self.risk_intervals[0] = self.find_first_event_indices(keys, strata)
        self.risk_intervals[1, late_rows] = self.find_first_event_indices(
            exit_keys, strata[late_rows]
        )

    def find_first_event_indices(self, keys: Ints, strata: Ints) -> Ints:
        """Return the first event time index at or after each key, or one past the last if none."""
        indices = np.searchsorted(self.event_keys, keys)
        same_stratum = np.append(self.event_keys // len(self.distinct_times), -1)[indices] == strata
        return np.where(same_stratum, indices, len(self.event_keys))

    @cached_property
    def inverse_order(self) -> Ints:
        """The permutation that restores the sorted rows to the order of the sample."""
        return np.argsort(self.row_order)

    @cached_property
    def _sorted_design(self) -> tuple[Floats, Floats]:
        offsets = self.design.offsets
        if offsets.size:
            offsets = (offsets - offsets.mean()).take(self.row_order, axis=1)
        return self.matrix.take(self.row_order, axis=1), offsets

    def make_minimiser(
        self, width: int, private: bool = False, counts: Floats | None = None
    ) -> Minimiser:
        count_unit = self.response.sample.count_unit
        counts = (self.counts / count_unit if counts is None else counts)[self.row_order]
        data = CompiledProgram.build_padded_rows([counts, self.event[self.row_order]], 0)
        term_capacity = pad_to_simd_width(round(float(counts @ data[1, : len(counts)])) + 1)
        by_term = np.ones((5, term_capacity))
        by_term[cox.SIGN] = -1.0
        context = cox.RiskSets(
            self.make_predictor_state(width, *self._sorted_design),
            np.array([program.address for program in _compile_programs()]),
            data,
            self.event_table,
            self.late_entry_rows,
            self.risk_intervals,
            np.zeros((4, data.shape[1])),
            by_term,
            np.zeros((3, len(self.event_table) + 1)),
            np.empty((width, term_capacity)),
            np.arange(width),
            count_unit,
        )
        config = self.solver_config._replace(hessian_cost=2 + width / 3)
        minimiser = Minimiser(config, cox.compute_cox_loss, context, width)
        minimiser.counts = data[0]
        return minimiser

    def compute_part_root(self, part: str) -> Floats:
        """Return the R factor of the within-stratum design, as each baseline absorbs a constant."""
        if self.design.strata is None:
            return super().compute_part_root(part)
        codes, matrix = self.design.strata.codes, self.matrix[1:]
        sizes = np.maximum(np.bincount(codes, self.counts), 1e-300)
        means = np.array([np.bincount(codes, self.counts * row) / sizes for row in matrix])
        within = matrix - means.reshape(len(matrix), len(sizes))[:, codes]
        varies = within**2 @ self.counts > self.layout.tolerance**2 * (matrix**2 @ self.counts)
        return compute_r_factor(within * varies[:, None], self.counts, self.workers)

    def compute_starts(self) -> tuple[Floats, float]:
        return np.zeros((1, len(self.layout))), 1.0

    def compute_sorted_eta(self, theta: Floats) -> Floats:
        """Return the linear predictor in the sorted row order that the kernel uses."""
        matrix, offsets = self._sorted_design
        return np.asarray(theta @ matrix[1:] + (offsets[0] if offsets.size else 0))

    def compute_terms(
        self,
        theta: Floats,
        counts: Floats | None = None,
        columns: Ints | None = None,
        minimiser: Minimiser | None = None,
    ) -> PartialLikelihoodTerms:
        """Return the terms at `theta`, which holds only `columns` if those are given.

        The arrays are views of the buffers of `minimiser`.
        """
        minimiser = minimiser or self.make_minimiser(len(theta), counts=counts)
        minimiser.evaluate(np.arange(len(theta)) if columns is None else columns, theta, HESSIAN)
        term_ends = minimiser.context.by_time[cox.TERM_END, :-1].astype(np.intp)
        time_index = np.repeat(np.arange(len(term_ends)), np.diff(term_ends, prepend=0))
        by_term = minimiser.context.by_term[:, : len(time_index)]
        means = minimiser.context.means[:, : len(time_index)]
        return PartialLikelihoodTerms(
            time_index, by_term[cox.DENOMINATOR], by_term[cox.TIE_FRACTION], means[: len(theta)]
        )

    @cached_property
    def event_strata_and_times(self) -> tuple[Ints, Floats]:
        """The stratum and the time of each event time index."""
        time_count = len(self.distinct_times)
        time_ranks = time_count - 1 - self.event_keys % time_count
        return self.event_keys // time_count, self.distinct_times[time_ranks]

    @property
    def offset_mean(self) -> float:
        """The constant that is subtracted from the offsets."""
        return 0.0 if self.design.offset is None else float(self.design.offset.mean())

    def compute_baseline(self, terms: PartialLikelihoodTerms, root: Floats) -> BaselineHazard:
        """Return the baseline hazard. `root` is W, with W Wᵀ the covariance of the parameters."""
        steps = 1 / terms.denominator
        strata, times = self.event_strata_and_times
        sums = self.accumulate_by_time(
            terms, np.vstack([steps, steps**2, root.T @ terms.means * steps])
        )
        sums = sums[:, np.append(order := np.lexsort([times, strata]), -1)]
        starts = np.searchsorted(strata, np.arange(len(self.design.strata or [()]) + 1))
        return BaselineHazard(
            starts, np.append(times[order], np.nan), sums[0], sums[1], sums[2:], self.offset_mean
        )

    def predict_left_out(self, rows: Ints, thetas: Floats, time: float) -> tuple[Floats, Floats]:
        """Return the predictor of each of `rows` and its baseline hazard at `time`.

        Each is evaluated at that row's parameters in `thetas`, with one copy of the row omitted.
        The predictor is NaN if the omission empties its stratum.
        """
        sample = self.response.sample
        time_count = len(self.distinct_times)
        strata = np.asarray(sample.strata)
        times_elapsed = np.searchsorted(self.distinct_times, time, "right")
        sorted_indices = self.inverse_order[rows]
        units = sample.loo_counts[rows]
        time_indices = self.find_first_event_indices(
            (strata[rows] + 1) * time_count - times_elapsed, strata[rows]
        )
        minimiser = self.make_minimiser(thetas.shape[1])
        all_columns = np.arange(thetas.shape[1])
        matrix, offsets = self._sorted_design
        hazards = np.empty(len(rows))
        for i, sorted_index in enumerate(sorted_indices):
            minimiser.counts[sorted_index] -= units[i]
            minimiser.evaluate(all_columns, thetas[i], GRADIENT)
            minimiser.counts[sorted_index] += units[i]
            hazards[i] = minimiser.context.by_time[cox.CUMULATIVE, time_indices[i]]
        eta = np.einsum("ij,ji->i", thetas, matrix[1:, sorted_indices])
        eta[np.bincount(strata, sample.counts)[strata[rows]] == units] = np.nan
        return eta + (offsets[0, sorted_indices] if offsets.size else 0), hazards

    def sum_by_time(self, terms: PartialLikelihoodTerms, values: Floats) -> Floats:
        """Sum `values` over the terms of each event time along the last axis, and append a 0."""
        size = len(self.event_keys) + 1
        sums = [np.bincount(terms.time_index, row, size) for row in np.atleast_2d(values)]
        return np.reshape(sums, (*values.shape[:-1], size))

    def accumulate_by_time(self, terms: PartialLikelihoodTerms, values: Floats) -> Floats:
        """Return the cumulative sums of `sum_by_time` over the times of each stratum."""
        sums = self.sum_by_time(terms, values)
        stratum_starts = np.append(
            np.flatnonzero(self.event_table[:, cox.STARTS_STRATUM]), len(self.event_keys)
        )
        for start, stop in pairwise(stratum_starts):
            sums[..., start:stop] = np.cumsum(sums[..., start:stop][..., ::-1], axis=-1)[..., ::-1]
        return sums

    def aggregate_by_row(
        self, terms: PartialLikelihoodTerms, values: Floats
    ) -> tuple[Floats, Floats]:
        """Return two aggregates of the per-term `values` for each sorted row.

        The first is their mean over the terms of the row's event. The second is their sum over the
        row's time at risk, weighted by the hazard that each term adds to the row.
        """
        since, until = self.risk_intervals
        event = self.event[self.row_order]
        steps = values / terms.denominator
        cumulative = self.accumulate_by_time(terms, steps)
        tie_adjustment = self.sum_by_time(terms, steps * terms.tie_fraction)
        tie_counts = np.maximum(self.sum_by_time(terms, np.ones(len(terms.time_index))), 1)
        event_means = event * (self.sum_by_time(terms, values) / tie_counts)[..., since]
        at_risk_sums = cumulative[..., since] - cumulative[..., until]
        return event_means, at_risk_sums - event * tie_adjustment[..., since]

    def compute_scores(self, theta: Floats) -> Floats:
        """Return the score residuals."""
        terms = self.compute_terms(theta)
        risk = np.exp(self.compute_sorted_eta(theta))
        event = self.event[self.row_order]
        hazard = self.aggregate_by_row(terms, np.ones(len(terms.time_index)))[1]
        event_means, weighted_means = self.aggregate_by_row(terms, terms.means)
        residuals = (
            self._sorted_design[0][1:] * (event - risk * hazard)
            - event_means
            + risk * weighted_means
        )
        return np.asarray(residuals[:, self.inverse_order])

    def compute_log_likelihoods(self, theta: Floats) -> Floats:
        """Return each row's first-order contribution to the partial likelihood of all the data.

        It is the term of the row's own event, minus its effect on the events at which it is at
        risk.
        """
        terms = self.compute_terms(theta, self.design.frequencies)
        eta = self.compute_sorted_eta(theta)
        log_risk = self.aggregate_by_row(terms, np.log(terms.denominator))[0]
        hazard = self.aggregate_by_row(terms, np.ones(len(terms.time_index)))[1]
        contributions = self.event[self.row_order] * (eta + 1) - log_risk - np.exp(eta) * hazard
        return np.asarray(contributions[self.inverse_order])

    def compute_margins(self, theta: Floats) -> Margins:
        """Contrast each row with the last event of its time at risk, and events with the next."""
        counted = self.counts[self.row_order] > 0
        since, until = self.risk_intervals
        events = np.flatnonzero(self.event[self.row_order] & counted)
        rows = np.flatnonzero(counted)
        next_event = np.searchsorted(events, rows, "right")
        has_next_event = next_event < len(events)
        rows = rows[has_next_event]
        event_rows = events[next_event[has_next_event]]
        strata = np.asarray(self.response.sample.strata)[self.row_order]
        at_risk = (strata[rows] == strata[event_rows]) & (since[event_rows] < until[rows])
        rows = rows[at_risk]
        event_rows = event_rows[at_risk]
        matrix = self._sorted_design[0][1:]
        vectors = matrix[:, event_rows] - matrix[:, rows]
        return Margins(
            vectors,
            theta @ vectors > DIVERGENT_LOG_HAZARD_RATIO,
            np.ones(len(rows)),
            self.row_order[rows],
        )
