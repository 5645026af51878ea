"""The Cox partial likelihood, over rows sorted by stratum and by decreasing time.

Each copy of an event is one term. Its denominator is the total risk of the risk set minus, by
Efron's method, an increasing fraction of the risk of the tied events.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from akaike.models.kernels.predictors import (
    EXAMPLE_STATE,
    PredictorState,
    add_gradient,
    add_hessian,
    clear_hessian,
    compute_predictors,
    load_parameters,
    run_program,
    write_gradient,
    write_hessian,
)
from akaike.numerics.codes import GRADIENT
from akaike.numerics.kernels.algebra import add_gram_block, dot, sum_vector
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inner, kernel
from akaike.runtime.linking import build_unpacker

# Numba would compile a separate specialisation of a callee for a literal 0.
_INTP_ZERO = cast(int, np.intp(0))
# The columns of `event_table`, which has a row for each event time in a stratum: the start and stop
# rows of its events; how many of `late_entry_rows` are outside the risk set; 1 if it starts a
# stratum; and the stratum's start indices in the rows and in `late_entry_rows`.
EVENT_START, EVENT_STOP, EXIT_COUNT = range(3)
STARTS_STRATUM, STRATUM_ROW_START, STRATUM_EXIT_START = range(3, 6)
# The rows of `by_row`, of `by_term` and of `by_time`.
ETA, RISK, SCORE, HAZARD = range(4)
DENOMINATOR, LOG, RECIPROCAL, TIE_FRACTION, SIGN = range(5)
CUMULATIVE, TIE_ADJUSTMENT, TERM_END = range(3)


class RiskSets(NamedTuple):
    model: PredictorState
    #: The addresses of the programs for count × exp, and for log and reciprocal.
    programs: Ints
    #: Each row's count and event indicator.
    data: Floats
    event_table: Ints
    #: The rows with delayed entry, by stratum and by decreasing entry time.
    late_entry_rows: Ints
    #: For each row, the first time index at which it is at risk, and the next at which it is not.
    #: The last index of `by_time` represents none.
    risk_intervals: Ints
    by_row: Floats
    by_term: Floats
    by_time: Floats
    #: For each parameter and term, the risk-weighted mean of its column.
    means: Floats
    all_columns: Ints
    #: The weight of one copy of a row; the counts are multiples of it.
    count_unit: float


_INTS, _INT_MATRIX, _MATRIX = np.zeros(1, np.intp), np.zeros((1, 1), np.intp), np.empty((1, 1))
_unpack = build_unpacker(
    RiskSets(
        EXAMPLE_STATE, _INTS, _MATRIX, _INT_MATRIX, _INTS, _INT_MATRIX, *(_MATRIX,) * 4, _INTS, 0.0
    )
)


@inner
def _sum_risk_sets(sets: RiskSets, risk: Floats, out: Floats) -> int:
    """Write each term's denominator for the row values `risk` to `out`; return the term count."""
    event_table = sets.event_table
    counts = sets.data[0]
    tie_fractions = sets.by_term[TIE_FRACTION]
    total = 0.0
    row = np.uintp(0)
    exit_index = 0
    term = np.uintp(0)
    for t in range(len(event_table)):
        if event_table[t, STARTS_STRATUM]:
            total = 0.0
            row = np.uintp(event_table[t, STRATUM_ROW_START])
            exit_index = event_table[t, STRATUM_EXIT_START]
        first = np.uintp(event_table[t, EVENT_START])
        last = np.uintp(event_table[t, EVENT_STOP])
        tied_risk = 0.0
        event_count = 0.0
        while row < first:
            total, row = total + risk[row], row + np.uintp(1)
        while row < last:
            tied_risk += risk[row]
            event_count += counts[row]
            row += np.uintp(1)
        while exit_index < event_table[t, EXIT_COUNT]:
            total -= risk[sets.late_entry_rows[exit_index]]
            exit_index += 1
        total, copies = total + tied_risk, 0.0
        while copies + 0.5 < event_count:
            tie_fractions[term] = copies / event_count if copies else 0.0
            out[term] = total - tie_fractions[term] * tied_risk
            term += np.uintp(1)
            copies += 1.0
        sets.by_time[TERM_END, t] = term
    return int(term)


@inner
def _accumulate_hazards(sets: RiskSets, term_count: int) -> None:
    """Compute by time the cumulative hazard, and the part of its step that tied events omit."""
    cumulative = sets.by_time[CUMULATIVE]
    tie_adjustments = sets.by_time[TIE_ADJUSTMENT]
    term_ends = sets.by_time[TERM_END]
    reciprocal = sets.by_term[RECIPROCAL]
    tie_fractions = sets.by_term[TIE_FRACTION]
    total = 0.0
    for t in range(len(sets.event_table) - 1, -1, -1):
        adjustment, first = 0.0, int(term_ends[t - 1]) if t else 0
        while term_count > first:
            term_count -= 1
            step = reciprocal[np.uintp(term_count)]
            total += step
            adjustment += tie_fractions[np.uintp(term_count)] * step
        cumulative[t], tie_adjustments[t] = total, adjustment
        total = 0.0 if sets.event_table[t, STARTS_STRATUM] else total


@inner
def _subtract_mean_products(sets: RiskSets, term_count: int) -> None:
    model = sets.model
    row_count = sets.risk_intervals.shape[1]
    k = sets.model.predictor_starts[1]
    risk, weighted = sets.by_row[RISK], sets.by_row[ETA]
    for j in range(k):
        column = model.design[model.active_rows[j]]
        mean = sets.means[j]
        for i in range(row_count):
            weighted[i] = risk[i] * column[i]
        _sum_risk_sets(sets, weighted, mean)
        for term in range(term_count):
            mean[term] *= sets.by_term[RECIPROCAL, term]
    signs = sets.by_term[SIGN][:term_count]
    add_gram_block(
        sets.means,
        sets.all_columns,
        (_INTP_ZERO, k, _INTP_ZERO, k),
        _INTP_ZERO,
        signs,
        model.hessian,
    )


@kernel
def compute_cox_loss(
    context: int,
    columns: Ints,
    coef: Floats,
    request: int,
    gradient: Floats,
    hessian: Floats,
    memory: Floats,
) -> float:
    sets = _unpack(context)
    model = sets.model
    work = sets.by_row
    row_count = sets.risk_intervals.shape[1]
    counts = sets.data[0]
    events = sets.data[1]
    eta = work[ETA]
    risk = work[RISK]
    load_parameters(model, columns, coef)
    compute_predictors(model, 0, row_count, work)
    run_program(sets.programs[0], row_count, sets.data, 0, work, model.scalars)
    term_count = _sum_risk_sets(sets, risk, sets.by_term[DENOMINATOR])
    run_program(sets.programs[1], term_count, sets.data, 0, sets.by_term, model.scalars)
    _accumulate_hazards(sets, term_count)
    cumulative = sets.by_time[CUMULATIVE]
    tie_adjustments = sets.by_time[TIE_ADJUSTMENT]
    hazard = work[HAZARD]
    since = sets.risk_intervals[0]
    until = sets.risk_intervals[1]
    score = work[SCORE]
    for i in range(row_count):
        start, stop = np.uintp(since[i]), np.uintp(until[i])
        hazard[i] = cumulative[start] - cumulative[stop] - events[i] * tie_adjustments[start]
    loss = sum_vector(sets.by_term[LOG], term_count)
    for i in range(row_count):
        hazard[i] *= risk[i]
        score[i] = hazard[i] - counts[i] * events[i]
        loss -= counts[i] * events[i] * eta[i]
    # The exponential saturates for large `eta`, which would give an incorrect loss.
    if dot(eta, eta, row_count) > 4e5:
        for i in range(row_count):
            loss = math.nan if abs(eta[i]) > 690.0 and counts[i] > 0.0 else loss
    add_gradient(model, _INTP_ZERO, row_count, work[SCORE:])
    if request != GRADIENT:
        clear_hessian(model)
        add_hessian(model, _INTP_ZERO, row_count, work[HAZARD:])
        _subtract_mean_products(sets, term_count)
        write_hessian(model, hessian)
    write_gradient(model, gradient)
    for r in range(len(columns) if sets.count_unit != 1.0 else 0):
        gradient[r] *= sets.count_unit
        for c in range(len(columns)):
            hessian[r, c] *= sets.count_unit
    return loss * sets.count_unit  # type: ignore[no-any-return]
