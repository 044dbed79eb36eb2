"""The operations on bytes and bits that the loop needs, beyond those of `core.compiled.code`."""

import numpy as np
from llvmlite import ir

from streampca.core.compiled.code import Memory, Operand, Value

VECTOR_BYTES = 32  # that are compared at once


def word_at(text: Memory) -> Value:
    """Return the first eight bytes, of which the first is the lowest."""
    return text.view(np.int64)[0]


def byte_at(text: Memory) -> Value:
    """Return the first byte, as a 64-bit integer."""
    return word_at(text) & 0xFF


def lanes_that_end(goes_on: Value) -> Value:
    """Return a word with a bit set for each lane where a condition fails, and past the last."""
    builder = goes_on.code.builder
    bits = builder.bitcast(goes_on.raw, ir.IntType(goes_on.lanes))
    return ~Value(goes_on.code, builder.zext(bits, ir.IntType(64)), np.int64)


def first_bit(word: Value) -> Value:
    """Return the position of the lowest bit that is set."""
    return _count_zeros("llvm.cttz.i64", word)


def leading_zeros(word: Value) -> Value:
    """Count the zeros above the highest bit that is set."""
    return _count_zeros("llvm.ctlz.i64", word)


def multiply_add(first: Value, second: Value, added: Operand) -> tuple[Value, Value]:
    """Return the high and the low word of first × second + added, all without a sign."""
    code, builder, wide = first.code, first.code.builder, ir.IntType(128)
    left, right, term = (builder.zext(first.like(x).raw, wide) for x in (first, second, added))
    result = builder.add(builder.mul(left, right), term)
    words = builder.lshr(result, wide(64)), result
    high, low = (Value(code, builder.trunc(word, first.raw.type), np.int64) for word in words)
    return high, low


def _count_zeros(intrinsic: str, word: Value) -> Value:
    """Call one of LLVM's two counts, in the form that is defined for a word of zeros too."""
    raw = word.code.call_intrinsic(intrinsic, word.raw.type, [word.raw, ir.IntType(1)(0)])
    return Value(word.code, raw, np.int64)
