"""A mixed model's loss and its exact gradient, by Laplace's method or adaptive quadrature.

With f the joint loss, û its minimiser and H its Hessian there, the Laplace loss is
f(û) + ½ log det H. Quadrature corrects it with nodes around û. In both cases the gradient accounts
for the dependence of û and H on the parameters, by one adjoint solve with H for all parameters.
"""

import math

import numpy as np

from akaike.models.kernels.effects import SparsityPattern, invert_pattern, solve_ldl
from akaike.models.kernels.modes import (
    ADJOINT,
    EFFECT_LOSS,
    FIXED,
    GRADIENT_ONLY,
    HALF_VARIANCE,
    LAPLACE,
    MASS,
    MEAN_SCORE,
    NODE,
    PIVOT,
    PRIOR,
    SCALE_WEIGHT,
    SCRATCH,
    STEP,
    SUMS,
    WITH_HESSIAN,
    MixedContext,
    compute_loadings,
    find_modes,
    gather_effects,
    scatter_products,
)
from akaike.models.kernels.predictors import (
    EXAMPLE_STATE,
    add_gradient,
    add_projection,
    compute_predictors,
    load_parameters,
    run_program,
    write_gradient,
)
from akaike.numerics.codes import GRADIENT, INFORMATION
from akaike.numerics.kernels.algebra import add_scaled, copy_vector, dot, fill_vector
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.jit import inner, kernel
from akaike.runtime.linking import build_unpacker

_INTS, _MATRIX, _INDEX_MATRIX = np.zeros(1, np.intp), np.empty((1, 1)), np.zeros((1, 1), np.uint32)
_PATTERN = SparsityPattern(_INTS, _INTS, 0, _INTS, np.zeros(1, np.int32))
_unpack = build_unpacker(
    MixedContext(
        EXAMPLE_STATE,
        _INTS,
        _MATRIX,
        _MATRIX,
        _PATTERN,
        _INDEX_MATRIX,
        _MATRIX,
        _MATRIX,
        _MATRIX,
        _INDEX_MATRIX,
        _INTS[None],
        *(_MATRIX,) * 6,
        _MATRIX[0],
        _MATRIX,
        False,
        False,
    )
)


@inner
def _add_node(mixed: MixedContext, u: Floats, x: float, log_weight: float) -> None:
    """Add the mass of node `x` and its term in each expectation, for one effect per row."""
    predictor_count = len(mixed.model.scalars)
    index = mixed.effect_indices[0]
    v = mixed.v[0]
    by_effect = mixed.by_effect
    work = mixed.node_work
    row_count = len(index)
    node = by_effect[NODE]
    mass = by_effect[SUMS]
    for g in range(len(u)):
        node[g] = u[g] + x * math.sqrt(by_effect[PRIOR, g] / by_effect[PIVOT, g])
        mass[g] = 0.0
        by_effect[SUMS + 1, g] = by_effect[PRIOR, g] * node[g]
    copy_vector(mixed.by_row[FIXED], work[0], row_count)
    gather_effects(mixed, node, work[0])
    run_program(mixed.programs[GRADIENT_ONLY], row_count, mixed.data, 0, work, mixed.model.scalars)
    loss = work[predictor_count]
    at_mode = mixed.work[predictor_count]
    score = work[predictor_count + 1]
    gradient = by_effect[SUMS + 1]
    for i in range(row_count):
        mass[index[i]] += loss[i] - at_mode[i]
        gradient[index[i]] += score[i] * v[i]
    for g in range(len(u)):
        loss_increase = (
            mass[g] / by_effect[PRIOR, g] + 0.5 * (node[g] ** 2 - u[g] ** 2) - log_weight
        )
        mass[g] = math.exp(-loss_increase) if loss_increase < 60.0 else 0.0
        if mass[g] > 0.0:
            by_effect[MASS, g] += mass[g]
            by_effect[ADJOINT, g] += mass[g] * gradient[g]
            by_effect[SCALE_WEIGHT, g] += mass[g] * gradient[g] * (node[g] - u[g])
    weights, v_gradient = mixed.by_row[SCRATCH], mixed.by_slot[0]
    for i in range(row_count):
        weights[i] = mass[index[i]]
        v_gradient[i] += (
            weights[i] * score[i] * (node[index[i]] - u[index[i]]) if weights[i] else 0.0
        )
    for p in range(predictor_count):
        out = mixed.scores[p]
        node_scores = work[predictor_count + 1 + p]
        for i in range(row_count):
            out[i] += weights[i] * node_scores[i] if weights[i] > 0.0 else 0.0


@inner
def _integrate_effects(mixed: MixedContext, u: Floats) -> None:
    """Compute the expected scores, and the EFFECT_LOSS and SCALE_WEIGHT of each effect."""
    predictor_count = len(mixed.model.scalars)
    row_count = mixed.effect_indices.shape[1]
    by_effect = mixed.by_effect
    laplace = mixed.quadrature_rule.shape[1] == 1
    for g in range(len(u)):
        by_effect[EFFECT_LOSS, g] = (
            0.5 * by_effect[PRIOR, g] * math.log(by_effect[PIVOT, g] / by_effect[PRIOR, g])
        )
        by_effect[ADJOINT, g] = 0.0
        by_effect[MASS, g] = 0.0
        by_effect[SCALE_WEIGHT, g] = 1.0 * laplace
    for slot in range(len(mixed.v)):
        fill_vector(0.0, mixed.by_slot[slot], row_count)
    for p in range(predictor_count):
        copy_vector(mixed.work[predictor_count + 1 + p], mixed.scores[p], row_count * laplace)
        fill_vector(0.0, mixed.scores[p], row_count * (not laplace))
        copy_vector(mixed.work[p], mixed.node_work[p], row_count * (not laplace))
    if laplace:
        return
    for k in range(mixed.quadrature_rule.shape[1]):
        _add_node(mixed, u, mixed.quadrature_rule[0, k], mixed.quadrature_rule[1, k])
    for g in range(len(u)):
        by_effect[EFFECT_LOSS, g] -= by_effect[PRIOR, g] * math.log(by_effect[MASS, g])
        by_effect[MASS, g] = 1.0 / by_effect[MASS, g]
        by_effect[ADJOINT, g] *= by_effect[MASS, g]
        by_effect[SCALE_WEIGHT, g] = (
            1.0 - by_effect[SCALE_WEIGHT, g] * by_effect[MASS, g] / by_effect[PRIOR, g]
        )
    for p in range(predictor_count + 1):
        out = mixed.scores[p] if p < predictor_count else mixed.by_slot[0]
        index = mixed.effect_indices[0]
        for i in range(row_count):
            out[i] *= by_effect[MASS, index[i]]


@inner
def _compute_leverages(mixed: MixedContext) -> None:
    """Compute ½ vᵀH⁻¹v in HALF_VARIANCE, and add the curvature times H⁻¹v to `by_slot`.

    Both are multiplied by SCALE_WEIGHT.
    """
    predictor_count = len(mixed.model.scalars)
    by_effect = mixed.by_effect
    inverse = mixed.matrices[1]
    curvature = mixed.work[3 * predictor_count + 1]
    half_variance = mixed.by_row[HALF_VARIANCE]
    scale_weight = by_effect[NODE]
    pair = 0
    invert_pattern(mixed.pattern, mixed.matrices[0], inverse)
    for g in range(len(scale_weight)):
        scale_weight[g] = by_effect[SCALE_WEIGHT, g] * by_effect[PRIOR, g]
    fill_vector(0.0, half_variance, len(half_variance))
    for a in range(len(mixed.v)):
        for b in range(a, len(mixed.v)):
            entry_indices = mixed.pair_entries[pair]
            index = mixed.effect_indices[a]
            va = mixed.v[a]
            vb = mixed.v[b]
            out_a = mixed.by_slot[a]
            out_b = mixed.by_slot[b]
            pair_weight = 1.0 - 0.5 * (a == b)
            pair = pair + 1
            for i in range(len(entry_indices)):
                entry = pair_weight * inverse[entry_indices[i]] * scale_weight[index[i]]
                half_variance[i] += entry * va[i] * vb[i]
                out_a[i] += curvature[i] * entry * vb[i]
                out_b[i] += curvature[i] * entry * va[i]


@inner
def _compute_loss_and_gradient(
    mixed: MixedContext, columns: Ints, coef: Floats, program: int, gradient: Floats, u: Floats
) -> float:
    """Return the loss, and store each row's derivative terms in `scores` and `by_slot`."""
    model, work, by_effect = mixed.model, mixed.work, mixed.by_effect
    predictor_count = len(model.scalars)
    row_count = mixed.effect_indices.shape[1]
    load_parameters(model, columns, coef)
    compute_predictors(model, 0, row_count, work)
    copy_vector(work[0], mixed.by_row[FIXED], row_count)
    compute_loadings(mixed)
    loss = find_modes(mixed, program, u)
    if not math.isfinite(loss):
        return math.nan
    _integrate_effects(mixed, u)
    _compute_leverages(mixed)
    half_variance = mixed.by_row[HALF_VARIANCE]
    scratch = mixed.by_row[SCRATCH]
    adjoint = by_effect[ADJOINT]
    for i in range(row_count):
        scratch[i] = half_variance[i] * work[2 * predictor_count + 1, i]
    for slot in range(len(mixed.v)):
        scatter_products(mixed.effect_indices[slot], scratch, mixed.v[slot], adjoint)
    # Correct to first order for the remaining step to the modes.
    for g in range(len(u)):
        loss += by_effect[EFFECT_LOSS, g] - adjoint[g] * by_effect[STEP, g]
    solve_ldl(mixed.pattern, mixed.matrices[0], adjoint)
    add_scaled(1.0 * (mixed.quadrature_rule.shape[1] == 1), by_effect[STEP], adjoint, len(u))
    fill_vector(0.0, scratch, row_count)
    gather_effects(mixed, adjoint, scratch)
    for p in range(predictor_count):
        out = mixed.scores[p]
        third = work[2 * predictor_count + 1 + p]
        curvature = work[3 * predictor_count + 1 + p]
        for i in range(row_count):
            out[i] += half_variance[i] * third[i] - scratch[i] * curvature[i]
    add_gradient(model, 0, row_count, mixed.scores)
    for slot in range(len(mixed.v)):
        out = mixed.by_slot[slot]
        index = mixed.effect_indices[slot]
        total_scores = mixed.scores[0]
        mode_scores = work[predictor_count + 1]
        for i in range(row_count):
            out[i] += total_scores[i] * u[index[i]] - mode_scores[i] * adjoint[index[i]]
    for j in range(len(mixed.factor_entries)):
        row = mixed.z[mixed.factor_entries[j, 0]]
        column = mixed.by_slot[mixed.factor_entries[j, 1]]
        model.gradient[model.predictor_starts[-2] + j] = dot(row, column, row_count)
    write_gradient(model, gradient)
    return loss


@inner
def _compute_profiled_column(mixed: MixedContext, p: int, j: int, out: Floats) -> None:
    """Compute column `j` of the Hessian of f(û), which dominates the Hessian of the loss."""
    model = mixed.model
    work = mixed.work
    predictor_count = len(mixed.model.scalars)
    row_count = mixed.effect_indices.shape[1]
    x = model.design[model.active_rows[j]]
    values = mixed.by_row[SCRATCH]
    eta_shift = mixed.by_row[MEAN_SCORE]
    effects = mixed.by_effect[NODE]
    first = 3 * predictor_count + 1
    for i in range(row_count):
        values[i] = work[first + p, i] * x[i]
    fill_vector(0.0, effects, len(effects))
    for slot in range(len(mixed.v)):
        scatter_products(mixed.effect_indices[slot], values, mixed.v[slot], effects)
    solve_ldl(mixed.pattern, mixed.matrices[0], effects)
    fill_vector(0.0, eta_shift, row_count)
    gather_effects(mixed, effects, eta_shift)
    fill_vector(0.0, out, model.predictor_starts[-1])
    for q in range(predictor_count):
        low, high = min(p, q), max(p, q)
        curvature = work[first + low * predictor_count - low * (low + 1) // 2 + high]
        mean_curvature = work[first + q]
        for i in range(row_count):
            values[i] = curvature[i] * x[i] - mean_curvature[i] * eta_shift[i]
        add_projection(model, q, 0, values, out)


@kernel
def compute_mixed_loss(
    context: int,
    columns: Ints,
    coef: Floats,
    request: int,
    gradient: Floats,
    hessian: Floats,
    memory: Floats,
) -> float:
    """Return the loss, using gradient differences for the Hessian where necessary.

    `memory` holds the modes. For a quadratic loss, INFORMATION is that of the coefficients at fixed
    variances.
    """
    mixed = _unpack(context)
    model = mixed.model
    k = len(columns)
    trial = mixed.vectors[0]
    scratch = mixed.vectors[1]
    fixed_variances = request == INFORMATION and mixed.quadratic
    central = not fixed_variances and (mixed.exact or request == INFORMATION)
    # A single call site compiles the loss once: evaluate `coef` first, then the perturbed points.
    for evaluation in range(1 if request == GRADIENT else 2 * k + 1):
        j = (evaluation - 1) // 2
        sign = 1.0 if evaluation % 2 else -1.0
        if (
            evaluation
            and not central
            and (fixed_variances or sign < 0.0 or model.design_rows[columns[j]] >= 0)
        ):
            continue
        copy_vector(coef, trial, k)
        step = sign * mixed.difference_steps[columns[j]] if evaluation else 0.0
        trial[j] += step
        program = LAPLACE if evaluation or request == GRADIENT or central else WITH_HESSIAN
        value = _compute_loss_and_gradient(
            mixed, columns, trial, program, scratch if evaluation else gradient, memory
        )
        if evaluation == 0:
            loss = value
            for r in range(k if request != GRADIENT else 0):
                fill_vector(0.0, hessian[r], k)
                hessian[r, r] = 1.0 * fixed_variances
            for index in range(k if program == WITH_HESSIAN and math.isfinite(loss) else 0):
                if model.active_rows[index] >= 0:
                    _compute_profiled_column(
                        mixed, model.predictor_indices[columns[model.order[index]]], index, scratch
                    )
                    for c in range(k):
                        hessian[model.order[index], model.order[c]] = scratch[c] * (
                            model.active_rows[c] >= 0
                        )
            continue
        for c in range(k):
            change = (scratch[c] - gradient[c]) / step if math.isfinite(value) else math.nan
            counted_twice = central or model.design_rows[columns[c]] < 0
            change *= (0.5 if central else 1.0) * (0.5 if counted_twice else 1.0)
            hessian[j, c] += change
            hessian[c, j] += change
    return loss
