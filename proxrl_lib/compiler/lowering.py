"""Translates the intermediate representation to LLVM instructions.

Numba's own front end spends milliseconds on each operator, and a kernel has thousands.
"""

import math
from collections.abc import Sequence
from typing import assert_never

import numba
from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext

from . import intrinsics, ir
from .intrinsics import FLOAT, INTEGER
from .memory import CACHE_LINE_BYTES, VECTOR_WIDTH

_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
# A later operand replaces an earlier one if this comparison holds.
_EXTREMA = {"max": ">", "min": "<"}


def get_array_type(array: ir.Array) -> types.Array:
    """Return the Numba type of an array parameter."""
    return types.Array(
        getattr(types, array.dtype),
        len(array.shape),
        "C" if array.is_contiguous else "A",
        readonly=not array.is_writable,
    )


def lower_to_llvm(
    function: ir.Function,
    context: BaseContext,
    builder: llvm.IRBuilder,
    arguments: Sequence[llvm.Value],
) -> list[llvm.Value]:
    """Emit the function's body at the builder's position, and return its results."""
    # In an unaligned stack a spilled vector can straddle two pages, which doubles the time
    # of a step in about one process in 30. llvmlite prints only a non-empty attribute set.
    builder.function.attributes.alignstack = CACHE_LINE_BYTES
    builder.function.attributes.add("nounwind")
    array_count = len(function.arrays)
    arrays = dict(zip(function.arrays, arguments[:array_count], strict=True))
    lowering = _Lowering(context, builder, arrays)
    for variable, value in zip(function.scalars, arguments[array_count:], strict=True):
        lowering.set_variable(variable, value)
    lowering.emit_block(function.body)
    builder.branch(lowering.exit_block)
    builder.position_at_end(lowering.exit_block)
    return [lowering.evaluate(variable) for variable in function.results]


class _Lowering:
    """Emits the nodes of one function. LLVM later promotes its variables to registers."""

    def __init__(
        self,
        context: BaseContext,
        builder: llvm.IRBuilder,
        arrays: dict[ir.Array, llvm.Value],
    ) -> None:
        self._context, self._builder = context, builder
        self._array_values = arrays
        self._array_structs = {
            array: context.make_array(get_array_type(array))(context, builder, value)
            for array, value in arrays.items()
        }
        self._pointers = {
            array: struct.data for array, struct in self._array_structs.items()
        }
        self._stack_slots: dict[ir.Variable, llvm.Value] = {}
        self._vector_loop: ir.VectorLoop | None = None
        self._loop_locals: dict[ir.Variable, llvm.Value] = {}
        self.exit_block = builder.append_basic_block("exit")

    # Statements

    def emit_block(self, block: ir.Block) -> None:
        for statement in block:
            self._emit_statement(statement)

    def _emit_statement(self, statement: ir.Statement) -> None:
        builder = self._builder
        match statement:
            case ir.Assign(ir.Variable() as variable, value):
                self.set_variable(variable, self.evaluate(value))
            case ir.Assign(ir.Element() as element, value):
                self._emit_store(element, self.evaluate(value))
            case ir.Loop(index, start, stop, body, step):
                bounds = map(self.evaluate, (start, stop, step))
                with cgutils.for_range_slice(builder, *bounds) as (index_value, _):
                    self.set_variable(index, index_value)
                    self.emit_block(body)
            case ir.VectorLoop():
                self._emit_vector_loop(statement)
            case ir.If(condition, body):
                with builder.if_then(self.evaluate(condition)):
                    self.emit_block(body)
            case ir.Return():
                builder.branch(self.exit_block)
            case ir.Prefetch(element, byte_offset):
                intrinsics.emit_prefetch(builder, self._get_pointer(element), byte_offset)
            case ir.Transpose(targets, sources):
                self._emit_transpose(targets, sources)
            case ir.Call():
                self._emit_call(statement)

    def set_variable(self, variable: ir.Variable, value: llvm.Value) -> None:
        if self._vector_loop:
            self._loop_locals[variable] = value
            return
        if variable not in self._stack_slots:
            self._stack_slots[variable] = cgutils.alloca_once(self._builder, value.type)
        self._builder.store(value, self._stack_slots[variable])

    def _emit_store(self, element: ir.Element, value: llvm.Value) -> None:
        if element.array.dtype == "float64":
            value = self._convert_to_float(value, self._get_width(element))
        intrinsics.emit_store(self._builder, self._get_pointer(element), value)

    def _emit_vector_loop(self, loop: ir.VectorLoop) -> None:
        builder = self._builder
        zeros = llvm.VectorType(FLOAT, loop.width)(None)
        sums = {name: cgutils.alloca_once_value(builder, zeros) for name in loop.sums}
        bounds = map(self.evaluate, (loop.start, loop.stop, loop.width))
        with cgutils.for_range_slice(builder, *bounds) as (index_value, _):
            self._vector_loop = loop
            self._loop_locals = {name: builder.load(slot) for name, slot in sums.items()}
            self._loop_locals[loop.index] = index_value
            self.emit_block(loop.body)
            for variable, slot in sums.items():
                builder.store(self._loop_locals[variable], slot)
            self._vector_loop, self._loop_locals = None, {}
        for variable, slot in sums.items():
            initial, vector = self.evaluate(variable), builder.load(slot)
            self.set_variable(
                variable, intrinsics.emit_vector_sum(builder, initial, vector)
            )

    def _emit_transpose(
        self, targets: Sequence[ir.Element], sources: Sequence[ir.Element]
    ) -> None:
        builder = self._builder
        row_pointers = [self._get_pointer(source) for source in sources]
        for first in range(0, len(targets), VECTOR_WIDTH):
            block = targets[first : first + VECTOR_WIDTH]
            pointers = [builder.gep(row, [INTEGER(first)]) for row in row_pointers]
            rows = [intrinsics.emit_vector_load(builder, p, len(block)) for p in pointers]
            columns = intrinsics.emit_transpose(builder, rows)
            for target, column in zip(block, columns, strict=True):
                intrinsics.emit_store(builder, self._get_pointer(target), column)

    # Expressions

    def evaluate(self, operand: ir.Operand) -> llvm.Value:
        match expression := ir.as_expression(operand):
            case ir.Constant(value):
                return INTEGER(value) if isinstance(value, int) else FLOAT(value)
            case ir.Variable() if expression in self._loop_locals:
                return self._loop_locals[expression]
            case ir.Variable():
                return self._builder.load(self._stack_slots[expression])
            case ir.Element():
                return self._emit_load(expression)
            case ir.Length(array, axis):
                return self._builder.extract_value(self._array_structs[array].shape, axis)
            case ir.Operation(operator, operands):
                return self._emit_operation(operator, list(map(self.evaluate, operands)))
            case ir.Call():
                return self._emit_call(expression)
        raise TypeError(f"{expression!r} is not a node of a kernel")

    def _emit_operation(
        self, operator: ir.Operator, values: list[llvm.Value]
    ) -> llvm.Value:
        builder = self._builder
        match operator:
            case "+" | "-" | "*" | "/":
                left, right = self._promote(values)
                if left.type == INTEGER:
                    return getattr(builder, _ARITHMETIC[operator])(
                        left, right, flags=["nsw"]
                    )
                return getattr(builder, f"f{_ARITHMETIC[operator]}")(left, right)
            case "<" | "<=":
                return self._emit_comparison(operator, *self._promote(values))
            case "min" | "max":
                result, *others = self._promote(values)
                for other in others:  # as in Python, a NaN that comes first is kept
                    is_better = self._emit_comparison(_EXTREMA[operator], other, result)
                    result = builder.select(is_better, other, result)
                return result
            case "abs" | "sqrt" | "exp" | "log" | "pow" | "copysign":
                floats = self._promote([self._convert_to_float(x, None) for x in values])
                name = "fabs" if operator == "abs" else operator
                return intrinsics.emit_math_call(builder, name, floats)
            case "and":
                return builder.and_(*values)
            case "not":
                return builder.not_(*values)
            case "select":
                return builder.select(values[0], *self._promote(values[1:]))
            case "integer":
                return builder.fptosi(*values, INTEGER)
        assert_never(operator)

    def _emit_comparison(
        self, operator: str, left: llvm.Value, right: llvm.Value
    ) -> llvm.Value:
        if left.type == INTEGER:
            return self._builder.icmp_signed(operator, left, right)
        return self._builder.fcmp_ordered(operator, left, right)

    def _promote(self, values: list[llvm.Value]) -> list[llvm.Value]:
        """Convert the values to their widest type: integer, then float, then vector."""
        if all(value.type == INTEGER for value in values):
            return values
        widths = [x.type.count for x in values if isinstance(x.type, llvm.VectorType)]
        return [self._convert_to_float(x, max(widths, default=None)) for x in values]

    def _convert_to_float(self, value: llvm.Value, width: int | None) -> llvm.Value:
        if value.type == INTEGER:
            value = self._builder.sitofp(value, FLOAT)
        if width and value.type == FLOAT:
            value = intrinsics.emit_broadcast(self._builder, value, width)
        return value

    def _emit_call(self, call: ir.Call) -> llvm.Value:
        context, builder = self._context, self._builder
        argument_types, values = zip(*map(self._pass_argument, call.arguments), strict=True)
        function_type = numba.typeof(call.function)
        signature = function_type.get_call_type(context.typing_context, argument_types, {})
        return context.get_function(function_type, signature)(builder, values)

    def _pass_argument(
        self, argument: ir.Expression | ir.Array
    ) -> tuple[types.Type, llvm.Value]:
        match argument:
            case ir.Array():
                return get_array_type(argument), self._array_values[argument]
            case ir.Constant(tuple() as flags):
                flags_type = numba.typeof(flags)
                value = self._context.get_constant_generic(self._builder, flags_type, flags)
                return flags_type, value
        value = self.evaluate(argument)
        return types.int64 if value.type == INTEGER else types.float64, value

    # Arrays

    def _get_width(self, element: ir.Element) -> int | None:
        """Return how many entries the element stands for, or None if it is a scalar."""
        loop, index = self._vector_loop, element.indices[-1]
        if isinstance(index, ir.Operation) and index.operator == "+":
            index = index.operands[0]
        return loop.width if loop and index == loop.index else None

    def _emit_load(self, element: ir.Element) -> llvm.Value:
        context, builder, pointer = self._context, self._builder, self._get_pointer(element)
        if width := self._get_width(element):
            return intrinsics.emit_vector_load(builder, pointer, width)
        dtype = getattr(types, element.array.dtype)
        value = context.unpack_value(builder, dtype, pointer)
        result_type = types.int64 if isinstance(dtype, types.Integer) else types.float64
        return context.cast(builder, value, dtype, result_type)

    def _get_pointer(self, element: ir.Element) -> llvm.Value:
        array, indices = element.array, element.indices
        inner_lengths = [length for length in array.shape[1:] if length is not None]
        if not array.is_contiguous or len(inner_lengths) < len(indices) - 1:
            return cgutils.get_item_pointer(
                self._context,
                self._builder,
                get_array_type(array),
                self._array_structs[array],
                list(map(self.evaluate, indices)),
            )
        # Constant strides let LLVM prove that two elements differ.
        pointer, constant_offset = self._pointers[array], 0
        for axis, index in enumerate(indices):
            stride = math.prod(inner_lengths[axis:])
            match index:
                case ir.Constant(int() as value):
                    constant_offset += value * stride
                case _:
                    offset = self.evaluate(index * stride if stride > 1 else index)
                    pointer = self._builder.gep(pointer, [offset], inbounds=True)
        return self._builder.gep(pointer, [INTEGER(constant_offset)], inbounds=True)
