"""Rounding results to the float type in which they are to be stored."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.source import Place
from streampca.errors import OutputError

_FLOATS = ("float16", "float32", "float64")


def float_name(dtype: Any) -> str:
    """Return the name of the float type that the user means, or refuse any other type."""
    with suppress(TypeError, ValueError):
        if (name := np.dtype(dtype).name) in _FLOATS:
            return str(name)
    raise OutputError(f"dtype (--dtype) must be float16, float32 or float64, not {dtype!r}.")


@dataclass(frozen=True, kw_only=True)
class Rounding:
    """Rounds the first `width` columns of each block. Any others keep their type and range."""

    dtype: np.dtype
    width: int

    def __call__(self, values: Array, place: Place) -> Array:
        """Return the block in `dtype`, or rounded in place if it has further columns."""
        wanted = values[:, : self.width]
        try:
            with np.errstate(over="raise", under="ignore"):
                rounded = wanted.astype(self.dtype)
        except FloatingPointError:
            raise self._overflow(wanted, place) from None
        if self.width == values.shape[1]:
            return rounded
        wanted[:] = rounded
        return values

    def _overflow(self, values: Array, place: Place) -> OutputError:
        with np.errstate(all="ignore"):
            row, column = np.argwhere(np.isinf(values.astype(self.dtype)))[0]
        return OutputError(
            f"{place(int(row))}: its result {values[row, column]:.6g} would overflow {self.dtype}, "
            f"which ends at {float(np.finfo(self.dtype).max):.6g}. Choose a wider dtype (--dtype), "
            "or rescale the data."
        )
