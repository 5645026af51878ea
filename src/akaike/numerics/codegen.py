"""Compile a traced graph to a loop that processes `SIMD_WIDTH` rows at a time.

The loop is emitted directly as LLVM IR, which compiles in hundredths of a second. Numba takes
seconds and does not vectorise a loop with many outputs.
"""

import ctypes
import struct
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import partial, wraps

import numpy as np
lazy from llvmlite import binding as llvm

from akaike.numerics.tracing import Expr, Value, as_expr
from akaike.runtime import code_cache
from akaike.runtime.arrays import Floats

SIMD_WIDTH = 8
_F, _I, _B = (f"<{SIMD_WIDTH} x {kind}>" for kind in ("double", "i64", "i1"))
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)


def cache_first_result[T](factory: Callable[..., T]) -> Callable[..., T]:
    """Cache `factory` so that the first result is kept when threads race.

    `functools.cache` keeps the last result, and would free code that the first thread is running.
    """
    results: dict[tuple[Hashable, ...], T] = {}

    @wraps(factory)
    def cached(*key: Hashable) -> T:
        return results[key] if key in results else results.setdefault(key, factory(*key))

    return cached


def pad_to_simd_width(row_count: int) -> int:
    return -(-row_count // SIMD_WIDTH) * SIMD_WIDTH


def _get_float_bits(value: float) -> int:
    return int(struct.unpack("q", struct.pack("d", value))[0])


def _format_float_vector(value: float) -> str:
    return "<" + ", ".join([f"double 0x{_get_float_bits(value) % 2**64:016X}"] * SIMD_WIDTH) + ">"


def _format_integer_vector(value: int) -> str:
    return "<" + ", ".join([f"i64 {value}"] * SIMD_WIDTH) + ">"


_SQRT_HALF_BITS = _get_float_bits(0.5**0.5)
_MANTISSA_SHIFT = _format_integer_vector(_get_float_bits(1.0) - _SQRT_HALF_BITS)
# In each template, {r} names the result and {0}, {1} and {2} the arguments.
_SHIFTED = f"{{r}}a = bitcast {_F} {{0}} to {_I}\n{{r}}b = add {_I} {{r}}a, {_MANTISSA_SHIFT}\n"
_TEMPLATES = {
    **{op: f"{{r}} = f{op} contract {_F} {{0}}, {{1}}" for op in ("add", "sub", "mul", "div")},
    **{op: f"{{r}} = fcmp o{op} {_F} {{0}}, {{1}}" for op in ("lt", "le", "eq")},
    **{op: f"{{r}} = call {_F} @llvm.{op}.v{SIMD_WIDTH}f64({_F} {{0}})" for op in ("sqrt", "fabs")},
    "floor": f"{{r}} = call {_F} @llvm.floor.v{SIMD_WIDTH}f64({_F} {{0}})",
    "neg": f"{{r}} = fneg {_F} {{0}}",
    "and": f"{{r}} = and {_B} {{0}}, {{1}}",
    "where": f"{{r}} = select {_B} {{0}}, {_F} {{1}}, {_F} {{2}}",
    "pow2": (
        f"{{r}}a = bitcast {_F} {{0}} to {_I}\n"
        f"{{r}}b = add {_I} {{r}}a, {_format_integer_vector(1023)}\n"
        f"{{r}}c = shl {_I} {{r}}b, {_format_integer_vector(52)}\n"
        f"{{r}} = bitcast {_I} {{r}}c to {_F}"
    ),
    # A positive number is 2^exponent × mantissa, with the mantissa between √½ and √2.
    "exponent": (
        f"{_SHIFTED}{{r}}c = lshr {_I} {{r}}b, {_format_integer_vector(52)}\n"
        f"{{r}}d = or {_I} {{r}}c, {_format_integer_vector(_get_float_bits(2.0**52))}\n"
        f"{{r}}e = bitcast {_I} {{r}}d to {_F}\n"
        f"{{r}} = fsub {_F} {{r}}e, {_format_float_vector(2.0**52 + 1023)}"
    ),
    "mantissa": (
        f"{_SHIFTED}{{r}}c = and {_I} {{r}}b, {_format_integer_vector(2**52 - 1)}\n"
        f"{{r}}d = add {_I} {{r}}c, {_format_integer_vector(_SQRT_HALF_BITS)}\n"
        f"{{r}} = bitcast {_I} {{r}}d to {_F}"
    ),
}
_DECLARATIONS = [
    f"declare {_F} @llvm.{op}.v{SIMD_WIDTH}f64({_F})" for op in ("sqrt", "fabs", "floor")
]


def get_operands(expression: Expr) -> Sequence[Expr]:
    return expression.args[:1] if expression.op == "curve" else expression.args


def find_ancestors(outputs: Iterable[Expr], leaves: Collection[Expr] = ()) -> list[Expr]:
    """Return the nodes needed for `outputs` in topological order, stopping at `leaves`."""
    visited: dict[Expr, None] = {}
    stack, leaves = [(expression, False) for expression in outputs][::-1], set(leaves)
    while stack:
        expression, is_expanded = stack.pop()
        if is_expanded or expression in leaves:
            visited[expression] = None
        elif expression not in visited:
            stack += [(expression, True), *((arg, False) for arg in get_operands(expression)[::-1])]
    return list(visited)


def find_dependants(nodes: Sequence[Expr], sources: Iterable[Expr]) -> set[Expr]:
    """Return `sources` and the topologically sorted `nodes` that depend on them."""
    reached = set(sources)
    for expression in nodes:
        if not reached.isdisjoint(get_operands(expression)):
            reached.add(expression)
    return reached


class _IrWriter:
    """A builder of the LLVM IR for the function `rows`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[Expr, str] = {}
        self.block = "%entry"

    def emit(self, template: str, *args: str) -> str:
        result = f"%v{len(self.lines)}_"
        self.lines.append(template.format(*args, r=result))
        return result

    def enter_block(self, block: str) -> None:
        self.lines += [f"br label %{block}", f"{block}:"]
        self.block = f"%{block}"

    def emit_nodes(self, nodes: Iterable[Expr]) -> None:
        for expression in (expression for expression in nodes if expression not in self.names):
            args = [self.names[arg] for arg in get_operands(expression)]
            if expression.op == "constant":
                self.names[expression] = _format_float_vector(expression.label)
            elif expression.op in ("curve", "identity"):
                self.names[expression] = args[0]
            else:
                self.names[expression] = self.emit(_TEMPLATES[expression.op], *args)

    def emit_address(self, array: str, row: int) -> str:
        return self.emit(
            f"{{r}}a = mul i64 %{array}_stride, {row}\n{{r}}b = add i64 {{r}}a, %i\n"
            f"{{r}}c = getelementptr double, double* %{array}, i64 {{r}}b\n"
            f"{{r}} = bitcast double* {{r}}c to {_F}*"
        )

    def emit_load(self, expression: Expr, array: str, row: int) -> None:
        template = f"{{r}} = load {_F}, {_F}* {{0}}, align 8"
        self.names[expression] = self.emit(template, self.emit_address(array, row))

    def emit_broadcast(self, expression: Expr, index: int) -> None:
        self.names[expression] = self.emit(
            f"{{r}}a = getelementptr double, double* %scalars, i64 {index}\n"
            f"{{r}}b = load double, double* {{r}}a\n"
            f"{{r}}c = insertelement {_F} undef, double {{r}}b, i32 0\n"
            f"{{r}} = shufflevector {_F} {{r}}c, {_F} undef, <{SIMD_WIDTH} x i32> zeroinitializer"
        )

    def emit_series(self, index: Expr, body: list[Expr], totals: list[Expr]) -> None:
        """Emit one inner loop for all sums over `index`, run until every row is complete."""
        previous_block, loop = self.block, f"sum{len(self.lines)}"
        self.enter_block(loop)
        states = {expression: f"%{loop}_{i}" for i, expression in enumerate([index, *totals])}
        for state in states.values():
            self.lines.append(
                f"{state} = phi {_F} [zeroinitializer, {previous_block}], [{state}next, %{loop}]"
            )
        self.names[index] = states[index]
        self.emit_nodes(body)
        for expression, state in states.items():
            step = (
                _format_float_vector(1.0) if expression is index else self.names[expression.args[0]]
            )
            self.lines.append(f"{state}next = fadd {_F} {state}, {step}")
            self.names[expression] = f"{state}next"
        self.emit(
            f"{{r}}a = fcmp olt {_F} {{0}}, {{1}}\n{{r}}b = bitcast {_B} {{r}}a to i{SIMD_WIDTH}\n"
            f"{{r}} = icmp ne i{SIMD_WIDTH} {{r}}b, 0\n"
            f"br i1 {{r}}, label %{loop}, label %{loop}end\n{loop}end:",
            self.names[index],
            self.names[index.args[0]],
        )
        self.block = f"%{loop}end"


def _generate_ir(
    data: Sequence[Expr], inputs: Sequence[Expr], scalars: Collection[Expr], outputs: list[Expr]
) -> str:
    nodes, writer = find_ancestors(outputs, [*data, *inputs]), _IrWriter()
    indices = [expression for expression in nodes if expression.op == "index"]
    varying = find_dependants(nodes, [*data, *(set(inputs) - set(scalars)), *indices])
    totals = [expression for expression in nodes if expression.op == "total"]
    index_dependants = find_dependants(nodes, indices)
    sum_dependants = find_dependants(nodes, totals)
    used = set(nodes)
    for position, expression in enumerate(inputs):
        if expression not in varying:
            writer.emit_broadcast(expression, position)
    writer.emit_nodes(expression for expression in nodes if expression not in varying)
    writer.enter_block("row")
    writer.lines.append("%i = phi i64 [0, %entry], [%next, %last]")
    for array, rows in (("data", data), ("work", inputs)):
        for row, expression in enumerate(rows):
            if expression in used and expression not in writer.names:
                writer.emit_load(expression, array, row)
    writer.emit_nodes(expression for expression in nodes if expression not in index_dependants)
    for index in indices:
        loop_nodes = find_dependants(nodes, [index]) - sum_dependants
        sums = [expression for expression in totals if expression.args[1] is index]
        body = [expression for expression in nodes if expression in loop_nodes]
        writer.emit_series(index, body, sums)
    writer.emit_nodes(nodes)
    writer.enter_block("last")
    for row, expression in enumerate(outputs, len(inputs)):
        store = f"store {_F} {{0}}, {_F}* {{1}}, align 8"
        writer.emit(store, writer.names[expression], writer.emit_address("work", row))
    return "\n".join(
        [
            *_DECLARATIONS,
            "define void @rows(i64 %count, double* noalias %data, i64 %data_stride,"
            " double* noalias %work, i64 %work_stride, double* noalias %scalars) {\nentry:",
            *writer.lines,
            f"%next = add i64 %i, {SIMD_WIDTH}\n%more = icmp slt i64 %next, %count",
            "br i1 %more, label %row, label %end\nend:\nret void\n}",
        ]
    )


def _compile_ir(source: str, use_disk_cache: bool = True) -> tuple[object, int]:
    """Return the engine that owns the code, and the address of its function `rows`."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu_name = llvm.get_process_triple(), llvm.get_host_cpu_name()
    features = llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu_name, features, jit=True)
    key = f"{llvm.llvm_version_info} {triple} {cpu_name} {features} {source}".encode()
    path = code_cache.get_cache_directory() / "programs" / code_cache.compute_digest(key)
    code = code_cache.read_entry(path) if use_disk_cache else None
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("" if code else source), machine)
    if use_disk_cache:
        engine.set_object_cache(
            lambda _, object_code: code_cache.write_entry(path, object_code), lambda _: code
        )
    engine.finalize_object()
    return engine, engine.get_function_address("rows")


# A Python loop would reacquire the GIL after every call.
_BATCH_LOOP_IR = """
define void @rows(void (i64, double*, i64, double*, i64, double*)* %program, i64 %size,
                  i64 %count, double* %work, double* %scalars, i64 %inputs) {
entry:
  %stride = mul i64 %size, %count
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %row = mul i64 %i, %count
  %offset = mul i64 %i, %inputs
  %item_work = getelementptr double, double* %work, i64 %row
  %item_scalars = getelementptr double, double* %scalars, i64 %offset
  call void %program(i64 %count, double* null, i64 0, double* %item_work, i64 %stride,
                     double* %item_scalars)
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %size
  br i1 %more, label %loop, label %end
end:
  ret void
}"""


@cache_first_result
def _compile_batch_loop() -> tuple[object, int]:
    return _compile_ir(_BATCH_LOOP_IR)


class CompiledProgram:
    """A compiled loop over rows, with arguments (count, data, stride, work, stride, scalars).

    It reads `data` from the rows of one array. It reads `inputs` from the first rows of `work`, or
    from a vector if they are `scalars`, and writes `outputs` to the following rows. Rows must be
    padded to a multiple of `SIMD_WIDTH`.
    """

    def __init__(
        self,
        inputs: Sequence[Expr],
        outputs: Sequence[Value],
        data: Sequence[Expr] = (),
        scalars: Collection[Expr] = (),
        use_disk_cache: bool = True,
    ) -> None:
        """Compile the loop. Disable `use_disk_cache` if constants may come from user data."""
        self.input_count, self.output_count = len(inputs), len(outputs)
        source = _generate_ir(data, inputs, scalars, [as_expr(output) for output in outputs])
        self._engine, self.address = _compile_ir(source, use_disk_cache)

    @staticmethod
    def build_padded_rows(values: Sequence[Floats], extra_row_count: int) -> Floats:
        """Build a padded array of the rows `values`, followed by `extra_row_count` rows."""
        count = len(values[0])
        work = np.empty((len(values) + extra_row_count, pad_to_simd_width(count)))
        work[:, count:] = 1.0
        for row, row_values in zip(work, values, strict=False):
            row[:count] = row_values
        return work

    def run(self, inputs: Sequence[Floats], data: Floats | None = None) -> Floats:
        """Run a program that has no scalars, and return its work array."""
        work = self.build_padded_rows(inputs, self.output_count)
        source = (0, 0) if data is None else (data.ctypes.data, data.shape[1])
        if work.size:
            _SIGNATURE(self.address)(work.shape[1], *source, work.ctypes.data, work.shape[1], 0)
        return work

    def bind_batch(self, work: Floats, scalars: Floats) -> Callable[[], None]:
        """Return a callable that runs the program on each `work[:, i]` with `scalars[i]`.

        The caller must keep references to both arrays.
        """
        _, batch_size, count = work.shape
        addresses = work.ctypes.data, scalars.ctypes.data
        batch_loop = _SIGNATURE(_compile_batch_loop()[1])
        return partial(batch_loop, self.address, batch_size, count, *addresses, self.input_count)

    def __call__(self, *inputs: Value) -> Floats:
        """Return the outputs along a new first axis, for `inputs` that broadcast together."""
        arrays = np.broadcast_arrays(*inputs)
        work = self.run([array.ravel() for array in arrays])
        outputs = work[self.input_count :, : arrays[0].size]
        return outputs.reshape(self.output_count, *arrays[0].shape)
