"""Call one kernel from another by function address.

Numba copies a callee into each kernel that references it and recompiles it there, which adds
seconds to the first run for a large callee. Calling by address also lets one kernel work with any
callee.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from akaike.runtime.jit import kernel

_PACKED_BYTES = 4096


def get_kernel_address(function: Any, *arguments: object) -> int:
    """Compile `function` for the types of `arguments` and return its in-process address."""
    argument_types = tuple(numba.typeof(argument) for argument in arguments)
    function.compile(argument_types)
    compiled = function.overloads[argument_types]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def build_caller(result: object, *examples: object) -> Callable[..., Any]:
    """Build the intrinsic `call(address, (arguments...))` for use in kernels.

    `result` and `examples` are values of the callee's return type and argument types.
    """
    return_type = numba.typeof(result)
    argument_types = [numba.typeof(example) for example in examples]

    def call(_: Any, function_address: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            function_type = context.call_conv.get_function_type(return_type, argument_types)
            function = builder.inttoptr(values[0], function_type.as_pointer())
            cast_arguments = [
                context.cast(
                    builder, builder.extract_value(values[1], i), arguments[i], argument_type
                )
                for i, argument_type in enumerate(argument_types)
            ]
            _status, return_value = context.call_conv.call_function(
                builder, function, return_type, argument_types, cast_arguments
            )
            return return_value

        return return_type(types.intp, arguments), emit

    call_intrinsic: Callable[..., Any] = intrinsic(call)
    return call_intrinsic


def _call_c(_: Any, function_address: Any, arguments: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cast_arguments = [
            context.cast(builder, builder.extract_value(values[1], i), argument_type, types.int64)
            for i, argument_type in enumerate(arguments)
        ]
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in cast_arguments])
        builder.call(builder.inttoptr(values[0], function_type.as_pointer()), cast_arguments)

    return types.void(types.intp, arguments), emit


def _get_pointer(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.ptrtoint(builder.gep(data, [values[1]]), cgutils.intp_t)

    return types.intp(array, types.intp), emit


def _store_value(_: Any, target_address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        assert context.get_abi_sizeof(values[1].type) <= _PACKED_BYTES
        builder.store(values[1], builder.inttoptr(values[0], values[1].type.as_pointer()))

    return types.void(types.intp, value), emit


#: `call_c(address, (arguments...))` calls a C function that takes integers and pointers.
call_c: Callable[..., None] = intrinsic(_call_c)
#: `get_pointer(array, i)` returns the address of element `i` of a contiguous array.
get_pointer: Callable[..., int] = intrinsic(_get_pointer)
_write_value: Callable[..., None] = intrinsic(_store_value)


@kernel
def _pack_value(target_address: int, value: Any) -> None:
    _write_value(target_address, value)


class PackedTuple:
    """A tuple of arrays and scalars stored at an address, which kernels pass on opaquely."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._memory = np.empty(_PACKED_BYTES // 8)
        self.address: int = self._memory.ctypes.data
        _pack_value(self.address, value)


def build_unpacker(example: object) -> Callable[[int], Any]:
    """Build the intrinsic `unpack(address)` for packed values of the type of `example`."""
    value_type = numba.typeof(example)

    def unpack(_: Any, source_address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer_type = context.get_value_type(value_type).as_pointer()
            return builder.load(builder.inttoptr(values[0], pointer_type))

        return value_type(types.intp), emit

    unpack_intrinsic: Callable[[int], Any] = intrinsic(unpack)
    return unpack_intrinsic
