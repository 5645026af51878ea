"""SIMD operations on four floats, for loops too short to be auto-vectorised well.

LLVM lowers them to the machine's vector instructions. Loads and stores are not bounds-checked, so
arrays must be padded to a multiple of `LANES`.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 4
_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_ZERO = ir.Constant(_LLVM_VECTOR, [0.0] * LANES)
_FASTMATH_FLAGS = ("contract",)


def pad_length(length: int, multiple: int = LANES) -> int:
    return -(-length // multiple) * multiple


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="akaike.lanes")


_vector_type = _VectorType()
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LLVM_VECTOR)
)


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _LLVM_VECTOR.as_pointer())


def _load_vector(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, arguments), align=8)

    return _vector_type(array, types.intp), emit


def _store_vector(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _emit_address(context, builder, signature, arguments), align=8)

    return types.void(array, types.intp, _vector_type), emit


def _splat(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_ZERO, arguments[0], cgutils.int32_t(0))
        mask = ir.Constant(ir.VectorType(cgutils.int32_t, LANES), [0] * LANES)
        return builder.shuffle_vector(first, first, mask)

    return _vector_type(types.float64), emit


def _multiply_vectors(_: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fmul(*arguments, flags=_FASTMATH_FLAGS)

    return _vector_type(_vector_type, _vector_type), emit


def _add_vectors(_: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments, flags=_FASTMATH_FLAGS)

    return _vector_type(_vector_type, _vector_type), emit


def _positive_part(_: Any, a: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", arguments[0], _ZERO), arguments[0], _ZERO)

    return _vector_type(_vector_type), emit


#: Load or store `LANES` consecutive values of a contiguous array, starting at an index.
load_vector: Callable[..., Any] = intrinsic(_load_vector)
store_vector: Callable[..., None] = intrinsic(_store_vector)
#: Broadcast a scalar to every lane.
splat: Callable[..., Any] = intrinsic(_splat)
multiply_vectors: Callable[..., Any] = intrinsic(_multiply_vectors)
add_vectors: Callable[..., Any] = intrinsic(_add_vectors)
positive_part: Callable[..., Any] = intrinsic(_positive_part)
