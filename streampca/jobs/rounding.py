"""Rounding results to the float type in which they are to be stored."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.source import Place
from streampca.errors import OutputError
from streampca.fs.locations import Location
from streampca.jobs.map_rows import RowMap
from streampca.sinks.registry import sink_for

_FLOATS = ("float16", "float32", "float64")


def float_name(dtype: Any) -> str:
    """Return the name of the float type that the user means, or refuse any other type."""
    with suppress(TypeError, ValueError):
        if (name := np.dtype(dtype).name) in _FLOATS:
            return str(name)
    raise OutputError(f"dtype (--dtype) must be float16, float32 or float64, not {dtype!r}.")


def rounded(row_map: RowMap, dtype: np.dtype, target: Location) -> RowMap:
    """Return the map with its results in a narrower type. A table's statistics stay as they are."""
    width = len(row_map.fields)
    if row_map.statistic_count and sink_for(target).keeps_columns:
        rounding = _Rounding(dtype=dtype, width=width - row_map.statistic_count)
        return replace(row_map, rounding=rounding)
    if row_map.statistic_count and dtype == np.float16:
        raise OutputError(
            f"{target}: holds one type, and float16 (--dtype) lacks the range of statistics such "
            "as t2. Write .parquet or .csv, where they keep their own type, or choose float32."
        )
    return replace(row_map, rounding=_Rounding(dtype=dtype, width=width), dtype=dtype)


@dataclass(frozen=True, kw_only=True)
class _Rounding:
    """Rounds the first `width` columns of each block. Any others keep their type and range."""

    dtype: np.dtype
    width: int

    def __call__(self, values: Array, place: Place) -> Array:
        """Return the block in `dtype`, or rounded in place if it has further columns."""
        wanted = values[:, : self.width]
        try:
            with np.errstate(over="raise", under="ignore"):
                narrow = wanted.astype(self.dtype)
        except FloatingPointError:
            raise self._overflow(wanted, place) from None
        if self.width == values.shape[1]:
            return narrow
        wanted[:] = narrow
        return values

    def _overflow(self, values: Array, place: Place) -> OutputError:
        with np.errstate(all="ignore"):
            row, column = np.argwhere(np.isinf(values.astype(self.dtype)))[0]
        return OutputError(
            f"{place(int(row))}: its result {values[row, column]:.6g} would overflow {self.dtype}, "
            f"which ends at {float(np.finfo(self.dtype).max):.6g}. Choose a wider dtype (--dtype), "
            "or rescale the data."
        )
