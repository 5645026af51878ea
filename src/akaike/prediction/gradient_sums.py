"""Sum a function of the predictors over rows, with its gradient, by model and setting.

The predictors and the gradient are matrix products. Between the two, one compiled loop evaluates
the function and its derivatives.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from akaike.core.linear_predictors import LinearPredictor
from akaike.formula.reference_grid import GridBlock
from akaike.numerics.codegen import CompiledProgram, pad_to_simd_width
from akaike.numerics.tracing import Expr, Value, as_expr, differentiate_expr, make_variable
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.parallel import split_into_blocks

# This many values fit in the L2 cache, but matrix products are inefficient with fewer models.
_CACHE_BLOCK_SIZE, _MIN_BLOCK_MODELS = 2**16, 32


class _CompiledLoop(NamedTuple):
    program: CompiledProgram
    level_count: int
    #: The (level, predictor) of each derivative that is not identically 0. They follow the values.
    slope_keys: list[tuple[int, int]]


@lru_cache(maxsize=32)
def _compile_loop(
    etas: tuple[Expr, ...],
    is_scalar: tuple[bool, ...],
    values: tuple[Value, ...],
    low: float,
    high: float,
) -> _CompiledLoop:
    order = np.argsort(np.logical_not(is_scalar), kind="stable").tolist()
    all_slopes = {
        (j, p): differentiate_expr(expression, etas[p])
        for p in order
        for j, expression in enumerate(values)
    }
    slopes = {
        key: expression
        for key, expression in all_slopes.items()
        if not is_scalar[key[1]] or expression is not as_expr(0)
    }
    bounded_values = [
        np.where(expression < low, np.nan, np.where(expression > high, np.nan, expression))
        for expression in values
    ]
    scalars = [eta for eta, scalar in zip(etas, is_scalar, strict=True) if scalar]
    program = CompiledProgram(
        etas, [*bounded_values, *slopes.values()], (), scalars, use_disk_cache=False
    )
    return _CompiledLoop(program, len(values), list(slopes))


def _varies_by_setting(values: Floats, row_count: int) -> Bools:
    """Return whether each row of the matrix `values` differs between grid."""
    by_setting = values.reshape(len(values), values.shape[1] // row_count, row_count)
    return np.asarray((by_setting != by_setting[:, :1]).any(axis=(1, 2)))


def _find_varying_models(
    coefs: Floats, predictors: Sequence[LinearPredictor], row_count: int
) -> tuple[Bools, bool]:
    """Return the mask of models that differ between grid, and whether any offset does."""
    model_varies, offset_varies = np.zeros(len(coefs), dtype=bool), False
    for predictor in predictors:
        if predictor.matrix is not None:
            varying_columns = predictor.columns[_varies_by_setting(predictor.matrix, row_count)]
            model_varies |= coefs[:, varying_columns].any(axis=1)
        if predictor.offset is not None:
            offset_varies |= bool(_varies_by_setting(predictor.offset[None], row_count).any())
    return model_varies | offset_varies, offset_varies


def _get_nonzero_offset(predictor: LinearPredictor, rows: slice) -> Floats | None:
    if predictor.offset is None or not predictor.offset[rows].any():
        return None
    return predictor.offset[rows]


def iter_eta_chunks(coefs: Floats, predictors: Sequence[LinearPredictor]) -> Iterator[list[Floats]]:
    """Yield the linear predictors by model and row, in chunks of a few models."""
    row_count = max(
        predictor.matrix.shape[1] for predictor in predictors if predictor.matrix is not None
    )
    for model_slice in split_into_blocks(len(coefs), _CACHE_BLOCK_SIZE // row_count):
        etas = []
        for predictor in predictors:
            chunk_coefs = coefs[model_slice, predictor.columns]
            offset = _get_nonzero_offset(predictor, slice(None))
            eta = chunk_coefs if predictor.matrix is None else chunk_coefs @ predictor.matrix
            etas.append(eta if offset is None else eta + offset)
        yield etas


def _compute_sums(
    loop: _CompiledLoop,
    coefs: Floats,
    models: Ints,
    predictors: Sequence[LinearPredictor],
    row_weights: Floats,
    setting_count: int,
    offset_varies: bool,
) -> Floats:
    """Compute the gradient followed by the sum, by model, setting and level."""
    n = len(row_weights)
    input_count = len(predictors)
    level_count = loop.level_count
    program = loop.program
    varying = [
        (p, predictor, predictor.matrix)
        for p, predictor in enumerate(predictors)
        if predictor.matrix is not None
    ]
    scalar_output_count = program.output_count - level_count * len(varying)
    weighted = [
        matrix[:, : setting_count * n] * np.tile(row_weights, setting_count)
        for _, _, matrix in varying
    ]
    result = np.zeros((len(models), setting_count, level_count, coefs.shape[1] + 1))
    block_size = max(_CACHE_BLOCK_SIZE // (n * program.output_count), _MIN_BLOCK_MODELS)
    for model_slice in split_into_blocks(len(models), block_size):
        chunk_coefs, chunk_size = coefs[models[model_slice]], model_slice.stop - model_slice.start
        workspace = np.zeros((input_count + program.output_count, chunk_size, pad_to_simd_width(n)))
        scalars = np.zeros((chunk_size, input_count))
        for p, predictor in enumerate(predictors):
            scalars[:, p] = chunk_coefs[:, predictor.columns].sum(axis=1)
        outputs = workspace[input_count:].reshape(-1, pad_to_simd_width(n))[:, :n]
        slope_outputs = outputs[scalar_output_count * chunk_size :]
        slopes = slope_outputs.reshape(len(varying), level_count * chunk_size, n)
        predictor_coefs = [chunk_coefs[:, predictor.columns] for _, predictor, _ in varying]
        sums = np.empty((setting_count, scalar_output_count * chunk_size))
        products = [
            np.empty((setting_count, level_count * chunk_size, len(matrix))) for matrix in weighted
        ]
        run = program.bind_batch(workspace, scalars)
        for setting, rows in enumerate(split_into_blocks(setting_count * n, n)):
            if offset_varies or not setting:
                offsets = [_get_nonzero_offset(predictor, rows) for _, predictor, _ in varying]
            for (p, _, matrix), coef, offset in zip(varying, predictor_coefs, offsets, strict=True):
                eta = np.matmul(coef, matrix[:, rows], out=workspace[p, :, :n])
                if offset is not None:
                    eta += offset
            run()
            np.matmul(outputs[: scalar_output_count * chunk_size], row_weights, out=sums[setting])
            for slope, matrix, product in zip(slopes, weighted, products, strict=True):
                np.matmul(slope, matrix[:, rows].T, out=product[setting])
        out = result[model_slice]
        totals = sums.reshape(setting_count, scalar_output_count, chunk_size).transpose(2, 0, 1)
        out[..., -1] = totals[..., :level_count]
        scalar_slope_keys = loop.slope_keys[: scalar_output_count - level_count]
        for output_index, (level, p) in enumerate(scalar_slope_keys, level_count):
            out[:, :, level, predictors[p].columns[0]] = totals[..., output_index]
        for (_, predictor, _), product in zip(varying, products, strict=True):
            shape = setting_count, level_count, chunk_size, len(predictor.columns)
            out[..., predictor.columns] = product.reshape(shape).transpose(2, 0, 1, 3)
    return result


@np.errstate(all="ignore")
def sum_with_gradient(
    function: Callable[..., Sequence[Value]],
    bounds: tuple[float, float],
    coefs: Floats,
    block: GridBlock,
    predictors: Sequence[LinearPredictor],
) -> Floats:
    """Compute the gradient followed by the sum of `function`, by setting, model and level.

    The sum is NaN if the value in any row is outside `bounds`.
    """
    etas = tuple(make_variable(f"eta{p}") for p in range(len(predictors)))
    is_scalar = tuple(predictor.matrix is None for predictor in predictors)
    loop = _compile_loop(etas, is_scalar, tuple(map(as_expr, function(*etas))), *bounds)
    setting_count = block.points.stop - block.points.start
    totals = np.empty((len(coefs), setting_count, loop.level_count, coefs.shape[1] + 1))
    model_varies, offset_varies = _find_varying_models(coefs, predictors, len(block.row_weights))
    for mask, evaluated_count in ((model_varies, setting_count), (~model_varies, 1)):
        if len(models := np.flatnonzero(mask)):
            totals[models] = _compute_sums(
                loop, coefs, models, predictors, block.row_weights, evaluated_count, offset_varies
            )
    return totals.swapaxes(0, 1)
