"""The kept columns of a table, as the coordinates of a NetCDF file."""

import re
from collections.abc import Collection
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
from pyarrow import types

from streampca.core.tiles import Array
from streampca.errors import OutputError

# The names that the NetCDF library accepts.
_NAME = re.compile(r"\w([^/\x00-\x1f]*[^/\x00-\x20])?")
_TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def check_columns(kept: Any, taken: Collection[Any]) -> None:
    """Refuse a column of an Arrow schema that NetCDF cannot hold, or not under its name."""
    for field in kept:
        problem = None
        if field.name in taken:
            problem = "has the name of a variable or a dimension of the results"
        elif not _NAME.fullmatch(field.name):
            problem = "has a name that NetCDF does not allow"
        elif types.is_nested(field.type):
            problem = f"holds {field.type}, which NetCDF cannot"
        if problem:
            raise OutputError(
                f'The column "{field.name}" {problem}. Do not keep it, or write .parquet.'
            )


class Column:
    """One variable of an open h5netcdf file, which is filled with Arrow arrays in turn."""

    def __init__(self, file: Any, field: Any, dim: str) -> None:
        self._kind, self._stop = _stored_type(field.type), 0
        dtype = self._values(pa.array([], field.type)).dtype
        dtype = h5py.string_dtype() if dtype.kind == "O" else dtype
        self._variable = file.create_variable(field.name, (dim,), dtype)
        if types.is_timestamp(self._kind):
            self._variable.attrs["units"] = f"{_TIME_UNITS[self._kind.unit]} since 1970-01-01"
            self._variable.attrs["calendar"] = "proleptic_gregorian"
        elif types.is_duration(self._kind):
            self._variable.attrs["units"] = _TIME_UNITS[self._kind.unit]
        elif types.is_boolean(field.type):
            self._variable.attrs["dtype"] = "bool"  # as xarray writes them

    def append(self, column: Any) -> None:
        """Write the next values."""
        values = self._values(column)
        start, self._stop = self._stop, self._stop + len(values)
        self._variable[start : self._stop] = values
        # Declared only where it is needed, since xarray then reads the integers as floats.
        if column.null_count and values.dtype.kind in "iu":
            self._variable.attrs["missing_value"] = _missing(values.dtype)
            self._variable.attrs.pop("dtype", None)

    def _values(self, column: Any) -> Array:
        column = column.cast(self._kind)
        if types.is_temporal(self._kind):
            column = column.cast(pa.int64())
        if types.is_integer(column.type):
            column = column.fill_null(_missing(np.dtype(column.type.to_pandas_dtype())))
        elif types.is_large_string(column.type):
            column = column.fill_null("")
        return np.asarray(column.to_numpy(zero_copy_only=False))


def _stored_type(kind: Any) -> Any:
    """Return the nearest Arrow type that NetCDF has a way to hold."""
    if types.is_dictionary(kind):
        return _stored_type(kind.value_type)
    if types.is_date(kind):
        return pa.timestamp("s")
    if types.is_boolean(kind):
        return pa.int8()
    if types.is_float16(kind):
        return pa.float32()
    if types.is_integer(kind) and kind.bit_width < 64:  # which leaves a value to mark the gaps
        return pa.int64()
    tests = (types.is_integer, types.is_floating, types.is_timestamp, types.is_duration)
    return kind if any(test(kind) for test in tests) else pa.large_string()


def _missing(dtype: np.dtype) -> Any:
    """Return the integer that stands for no value."""
    limits = np.iinfo(dtype)
    return dtype.type(limits.min or limits.max)
