"""A small language for loops over vectors.

Python code that uses it runs once, and writes a function. So a Python `for` or `if` is unrolled
or settled while writing, and `code.loop` and `code.when` are those of the compiled function.

This is llvmlite without Numba, which takes seven times as long to start: longer than many fits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from streampca.core.compiled.machine import machine_code

_INDEX, _LANE, _BYTE = ir.IntType(64), ir.IntType(32), ir.IntType(8)
_FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}


def _type_of(dtype: DTypeLike, lanes: int = 1) -> Any:
    dtype = np.dtype(dtype)
    lane = _FLOATS[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)
    return lane if lanes == 1 else ir.VectorType(lane, lanes)


class Value:
    """A number or a vector in the compiled function. A number beside a vector is repeated."""

    def __init__(self, code: Code, raw: Any, dtype: DTypeLike) -> None:
        self.code, self.raw, self.dtype = code, raw, np.dtype(dtype)
        self.lanes: int = getattr(raw.type, "count", 1)

    def __add__(self, other: Operand) -> Value:
        return self._apply("fadd" if self.dtype.kind == "f" else "add", other)

    def __sub__(self, other: Operand) -> Value:
        return self._apply("fsub" if self.dtype.kind == "f" else "sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self._apply("fmul" if self.dtype.kind == "f" else "mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self._apply("fdiv", other)

    def __floordiv__(self, other: Operand) -> Value:
        return self._apply("udiv", other)

    def __and__(self, other: Operand) -> Value:
        return self._apply("and_", other)

    def __or__(self, other: Operand) -> Value:
        return self._apply("or_", other)

    def __xor__(self, other: Operand) -> Value:
        return self._apply("xor", other)

    def __rshift__(self, other: Operand) -> Value:
        return self._apply("lshr", other)

    def __lshift__(self, other: Operand) -> Value:
        return self._apply("shl", other)

    def __invert__(self) -> Value:
        return Value(self.code, self.code.builder.not_(self.raw), self.dtype)

    def __lt__(self, other: Operand) -> Value:
        return self._compare("<", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare(">", other)

    def equals(self, other: Operand) -> Value:
        """Compare for equality. Every comparison with NaN is false."""
        return self._compare("==", other)

    def choose(self, if_true: Value, if_false: Operand) -> Value:
        """Return one value or the other in each lane, by this condition."""
        first, second = (if_true.like(value, self.lanes).raw for value in (if_true, if_false))
        return Value(self.code, self.code.builder.select(self.raw, first, second), if_true.dtype)

    def any(self) -> Value:
        """Say whether this condition holds in some lane."""
        builder = self.code.builder
        bits = builder.bitcast(self.raw, ir.IntType(self.lanes))
        return Value(self.code, builder.icmp_unsigned("!=", bits, bits.type(0)), bool)

    def astype(self, dtype: DTypeLike) -> Value:
        """Convert to a floating-point type, or from one to signed integers."""
        builder, dtype = self.code.builder, np.dtype(dtype)
        if dtype.kind == "i":
            convert = builder.fptosi
        elif self.dtype.kind == "f":
            convert = builder.fpext if dtype.itemsize > self.dtype.itemsize else builder.fptrunc
        else:
            convert = builder.sitofp if self.dtype.kind == "i" else builder.uitofp
        return Value(self.code, convert(self.raw, _type_of(dtype, self.lanes)), dtype)

    def view(self, dtype: DTypeLike) -> Value:
        """Return the same bits as another type of the same size."""
        raw = self.code.builder.bitcast(self.raw, _type_of(dtype, self.lanes))
        return Value(self.code, raw, dtype)

    def like(self, other: Operand, lanes: int = 1) -> Value:
        """Return the other as an operand for this value, with at least so many lanes."""
        lanes = max(lanes, self.lanes)
        if not isinstance(other, Value):
            return self.code.constant(other, self.dtype, lanes)
        if other.lanes == lanes:
            return other
        builder, blank = self.code.builder, ir.VectorType(other.raw.type, lanes)(None)
        first = builder.insert_element(blank, other.raw, _LANE(0))
        repeated = builder.shuffle_vector(first, blank, ir.VectorType(_LANE, lanes)(None))
        return Value(self.code, repeated, other.dtype)

    def _apply(self, instruction: str, other: Operand) -> Value:
        raw = getattr(self.code.builder, instruction)(self.raw, self.like(other).raw)
        return Value(self.code, raw, self.dtype)

    def _compare(self, operator: str, other: Operand) -> Value:
        builder = self.code.builder
        compare = builder.fcmp_ordered if self.dtype.kind == "f" else builder.icmp_signed
        return Value(self.code, compare(operator, self.raw, self.like(other).raw), bool)


Operand = Value | float


class Variable:
    """A value that can change, as in a loop."""

    def __init__(self, first: Value) -> None:
        self._code, self._dtype = first.code, first.dtype
        builder = first.code.builder
        with builder.goto_block(builder.function.entry_basic_block):
            self._place = builder.alloca(first.raw.type)
        self.value = first

    @property
    def value(self) -> Value:
        """What was assigned last."""
        return Value(self._code, self._code.builder.load(self._place), self._dtype)

    @value.setter
    def value(self, value: Value) -> None:
        self._code.builder.store(value.raw, self._place)


class Memory:
    """An array in the compiled function. Index it by a position, or by (position, lanes).

    Nothing is checked, and nothing needs to be aligned.
    """

    def __init__(self, code: Code, pointer: Any, dtype: DTypeLike) -> None:
        self._code, self._pointer, self.dtype = code, pointer, np.dtype(dtype)

    def __add__(self, items: Operand) -> Memory:
        pointer = self._code.builder.gep(self._pointer, [self._code.index(items).raw])
        return Memory(self._code, pointer, self.dtype)

    def __getitem__(self, key: Operand | tuple[Operand, int]) -> Value:
        return Value(self._code, self._code.builder.load(self._place(key), align=1), self.dtype)

    def __setitem__(self, key: Operand | tuple[Operand, int], value: Value) -> None:
        self._code.builder.store(value.raw, self._place(key), align=1)

    def view(self, dtype: DTypeLike) -> Memory:
        """Return the same memory with items of another type."""
        pointer = self._code.builder.bitcast(self._pointer, _type_of(dtype).as_pointer())
        return Memory(self._code, pointer, dtype)

    def prefetch(self) -> None:
        """Ask for the first item to be brought into the second-level cache. It need not exist."""
        arguments = [self.view(np.uint8)._pointer, _LANE(0), _LANE(2), _LANE(1)]
        self._code.call_intrinsic("llvm.prefetch.p0", ir.VoidType(), arguments)

    def _place(self, key: Operand | tuple[Operand, int]) -> Any:
        position, lanes = key if isinstance(key, tuple) else (key, 1)
        pointer_type = _type_of(self.dtype, lanes).as_pointer()
        return self._code.builder.bitcast((self + position)._pointer, pointer_type)


class Code:
    """A function that is being written. Its arguments and its result are 64-bit integers."""

    def __init__(self, arguments: int) -> None:
        function = ir.Function(ir.Module(), ir.FunctionType(_INDEX, [_INDEX] * arguments), "loop")
        self.builder = ir.IRBuilder(function.append_basic_block())
        body = function.append_basic_block()
        self.builder.branch(body)  # the first block is for variables
        self.builder.position_at_end(body)
        self.arguments = [Value(self, argument, np.int64) for argument in function.args]

    def constant(self, number: float, dtype: DTypeLike = np.float64, lanes: int = 1) -> Value:
        """Return a number, or a vector with it in every lane."""
        return Value(self, _type_of(dtype, lanes)(np.array(number, dtype).item()), dtype)

    def index(self, number: Operand) -> Value:
        """Return a whole number as a value."""
        return number if isinstance(number, Value) else self.constant(number, np.int64)

    def vector(self, numbers: Sequence[Value]) -> Value:
        """Return the numbers side by side."""
        raw = _type_of(numbers[0].dtype, len(numbers))(None)
        for lane, number in enumerate(numbers):
            raw = self.builder.insert_element(raw, number.raw, _LANE(lane))
        return Value(self, raw, numbers[0].dtype)

    def scratch(self, dtype: DTypeLike, length: int) -> Memory:
        """Return an array on the stack."""
        with self.builder.goto_block(self.builder.function.entry_basic_block):
            pointer = self.builder.alloca(_type_of(dtype), length)
        pointer.align = 64
        return Memory(self, pointer, dtype)

    def memory(self, address: Value, dtype: DTypeLike) -> Memory:
        """Return the array that starts at an address."""
        return Memory(self, self.builder.inttoptr(address.raw, _type_of(dtype).as_pointer()), dtype)

    def math(self, name: str, first: Value, *others: Operand) -> Value:
        """Apply one of LLVM's functions whose operands are alike: fma, sqrt, smin and so on."""
        vector = f"v{first.lanes}" if first.lanes > 1 else ""
        lane = f"{'f' if first.dtype.kind == 'f' else 'i'}{8 * first.dtype.itemsize}"
        arguments = [first.raw, *(first.like(other).raw for other in others)]
        raw = self.call_intrinsic(f"llvm.{name}.{vector}{lane}", first.raw.type, arguments)
        return Value(self, raw, first.dtype)

    def add_byte_products(self, sums: Value, unsigned: Value, signed: Value) -> Value:
        """Add to each 32-bit lane the four products of the bytes in that lane of the others."""
        name, arguments = f"llvm.x86.avx512.vpdpbusd.{32 * sums.lanes}", (sums, unsigned, signed)
        raw = self.call_intrinsic(name, sums.raw.type, [each.raw for each in arguments])
        return Value(self, raw, sums.dtype)

    def call(self, address: Value, *arguments: Operand) -> Value:
        """Call another compiled function, and return its result."""
        pointer = ir.FunctionType(_INDEX, [_INDEX] * len(arguments)).as_pointer()
        function = self.builder.inttoptr(address.raw, pointer)
        result = self.builder.call(function, [self.index(argument).raw for argument in arguments])
        return Value(self, result, np.int64)

    def call_intrinsic(self, name: str, result: Any, arguments: Sequence[Any]) -> Any:
        """Call a function that is built into LLVM."""
        module = self.builder.module
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(result, [each.type for each in arguments]), name)
        return self.builder.call(module.globals[name], arguments)

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """Repeat the block as `range` would, and give it the counter."""
        counter = Variable(self.index(start))
        body, after = self.builder.append_basic_block(), self.builder.append_basic_block()
        self.builder.cbranch((counter.value < stop).raw, body, after)
        self.builder.position_at_end(body)
        yield counter.value
        counter.value += step
        self.builder.cbranch((counter.value < stop).raw, body, after)
        self.builder.position_at_end(after)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Run the block only if the condition holds."""
        with self.builder.if_then(condition.raw):
            yield

    def finish(self, result: Operand) -> None:
        """Return from the function."""
        self.builder.ret(self.index(result).raw)

    def compile(self) -> Callable[..., int]:
        """Return the function as machine code. It runs without the GIL."""
        name, text = self.builder.function.name, str(self.builder.module)
        return machine_code(text, name=name, arguments=len(self.arguments))
