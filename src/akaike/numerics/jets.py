"""Compiled first and second derivatives of a traced function, for arrays."""

from collections.abc import Callable
from math import prod

import numpy as np

from akaike.numerics.codegen import CompiledProgram, cache_first_result, pad_to_simd_width
from akaike.numerics.finite_differences import Jet, get_triangle_indices
from akaike.numerics.tracing import Value, differentiate_expr, make_variable, with_derivatives
from akaike.runtime.arrays import Floats


class CompiledJet:
    """Derivatives of `function(x, theta)` in the `k` entries of theta, scaled by `unit`."""

    def __init__(self, function: Callable[..., Value], k: int) -> None:
        x = make_variable("x")
        coordinates, units, steps = (
            [make_variable(f"{n}{i}") for i in range(k)] for n in ("at", "unit", "step")
        )
        # Apply the unit first, so that no derivative overflows if the data's unit is extreme.
        scaled_coordinates = [
            with_derivatives(coordinate, [step], lambda unit=unit: [unit])  # type: ignore[misc]
            for coordinate, unit, step in zip(coordinates, units, steps, strict=True)
        ]
        with np.errstate(all="ignore"):
            score = [
                differentiate_expr(value := function(x, scaled_coordinates), step) for step in steps
            ]
            hessian = [differentiate_expr(score[i], steps[j]) for i, j in get_triangle_indices(k)]
        scalars = [*coordinates, *units]
        self._program = CompiledProgram([*scalars, x], [value, *score, *hessian], (), scalars)

    def __call__(self, x: Floats, theta: Floats, unit: Floats) -> Jet:
        """Evaluate at `x` of shape (samples, values); `theta` and `unit` are (k, samples, 1)."""
        k, program, shape = len(theta), self._program, np.broadcast(x, theta[0]).shape
        batch_size, length = prod(shape[:-1]), shape[-1]
        row_count = program.input_count + program.output_count
        work = np.empty((row_count, batch_size, pad_to_simd_width(length)))
        work[2 * k, :, :length], work[2 * k, :, length:] = x, 1.0
        scalars = np.empty((batch_size, program.input_count))
        scalars[:, :k], scalars[:, k:-1] = theta.reshape(k, -1).T, unit.reshape(k, -1).T
        if work.size:
            program.bind_batch(work, scalars)()
        value, *derivatives = work[program.input_count :, :, :length]
        return Jet(value, derivatives[:k], derivatives[k:])


@cache_first_result
def compile_derivatives(function: Callable[[Value], Value]) -> CompiledProgram:
    """Compile a univariate `function` together with its first two derivatives."""
    with np.errstate(all="ignore"):
        x = make_variable("x")
        value = function(x)
        first_derivative = differentiate_expr(value, x)
        second_derivative = differentiate_expr(first_derivative, x)
        return CompiledProgram([x], [value, first_derivative, second_derivative])
