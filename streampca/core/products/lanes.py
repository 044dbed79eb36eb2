"""Explicit vectors for compiled loops, since Numba does not vectorise a short loop by itself.

A vector is one cache line: 16 float32 or 8 float64. LLVM splits it into whatever registers the
processor has, so the same code serves AVX-512, AVX2, SSE and NEON.

The functions can be called from compiled code only. They take C-contiguous arrays whose rows are
one vector long, and check no bounds. Numba's cache does not see changes to this file.
"""

from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from streampca.core.tiles import LINE_BYTES


class _Vector(types.Type):  # type: ignore[misc]
    """Numba's type for a vector of `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.length = 8 * LINE_BYTES // dtype.bitwidth
        super().__init__(name=f"streampca.Vector({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """Tells Numba to hold a vector in registers."""

    def __init__(self, manager: Any, vector: _Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.length))


@intrinsic
def zeros_like_row(typing: Any, array: Any) -> Any:
    """Return a vector of zeros of the array's dtype."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return _Vector(array.dtype)(array), generate


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """Return `array[row]` as a vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(address, align=array.dtype.bitwidth // 8)

    return _Vector(array.dtype)(array, types.uintp), generate


@intrinsic
def store(typing: Any, array: Any, row: Any, vector: Any) -> Any:
    """Set `array[row]` to the vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], address, align=array.dtype.bitwidth // 8)

    return types.void(array, types.uintp, _Vector(array.dtype)), generate


@intrinsic
def add(typing: Any, first: Any, second: Any) -> Any:
    """Return the sum of two vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments)

    return first(first, first), generate


@intrinsic
def multiply_add(typing: Any, factor: Any, vector: Any, addend: Any) -> Any:
    """Return `factor * vector + addend`, with the factor cast to the vector's dtype."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number, multiplied, added = arguments
        index = ir.IntType(32)
        blank = ir.Constant(multiplied.type, None)
        first_lane = ir.Constant(ir.VectorType(index, vector.length), None)
        repeated = builder.shuffle_vector(
            builder.insert_element(blank, number, index(0)), blank, first_lane
        )
        # "contract" allows one fused instruction where the processor has it.
        product = builder.fmul(repeated, multiplied, flags=["contract"])
        return builder.fadd(product, added, flags=["contract"])

    return vector(vector.dtype, vector, vector), generate


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return a pointer to a row, given the array and the row as the first two arguments."""
    array_type = signature.args[0]
    array = cgutils.create_struct_proxy(array_type)(context, builder, value=arguments[0])
    vector_type = context.get_value_type(_Vector(array_type.dtype))
    rows = builder.bitcast(array.data, vector_type.as_pointer())
    return builder.gep(rows, [arguments[1]], source_etype=vector_type)
