"""What float64 can hold, and the means to stay within it."""

import numpy as np

from streampca.core.tiles import Array

# Error of a float64 sum of products relative to the sum of squares, with a margin for data
# whose few distinct values round the same way every time.
ROUNDING = 32 * float(np.finfo(np.float64).eps)
# The least that is assumed of float32 products. The rest is measured, or follows from the data.
FLOAT32_ROUNDING = 2e-8
# Values within this factor of 1 leave room for their squares, times any likely weight.
_SAFE_MAGNITUDE = 1e80


def unit_for(magnitude: Array) -> Array:
    """Return 1 where squares are safe in float64, and elsewhere the nearest power of two."""
    unsafe = (magnitude > _SAFE_MAGNITUDE) | ((magnitude < 1 / _SAFE_MAGNITUDE) & (magnitude > 0))
    if not unsafe.any():
        return np.ones(len(magnitude))
    return np.where(unsafe, np.ldexp(1.0, np.frexp(magnitude)[1] - 1), 1.0)


def two_sum(first: Array, second: Array) -> tuple[Array, Array]:
    """Return the rounded sum and what rounding left out (Knuth)."""
    total = first + second
    share = total - first
    return total, (first - (total - share)) + (second - share)
