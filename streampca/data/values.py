"""Dense values from outside, checked to be real numbers."""

from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.errors import InputTypeError

# Past this, float64 cannot hold every integer.
_LARGEST_EXACT_INTEGER = 2**53
_DLPACK_CPU = 1  # the number of that kind of device


def as_numbers(data: Any, name: str) -> Array:
    """Return anything like an array as a NumPy array of real numbers, with NaN under a mask."""
    try:
        values = _as_array(data)
        if values.dtype.kind == "O":
            values = _from_objects(values)
    except (TypeError, ValueError, OverflowError, RuntimeError, BufferError) as error:
        raise InputTypeError(f"{name}: is not an array of numbers ({error}).") from error
    check_real(values.dtype, name)
    if not hasattr(values, "mask"):
        return np.asarray(values)
    dtype = np.result_type(values.dtype, np.float32)
    if dtype == np.float64:
        dtype = exact_float_type(np.asarray(values), where=~values.mask)
    return np.asarray(np.ma.filled(values.astype(dtype), np.nan))


def has_short_floats(data: Any) -> bool:
    """Tell whether an array holds floats that NumPy lacks. Float32 holds each of them exactly."""
    dtype = getattr(data, "dtype", None)
    if dtype is None or (isinstance(dtype, np.dtype) and dtype.isbuiltin == 1):
        return False
    return "bfloat16" in str(dtype) or "float8" in str(dtype)


def exact_float_type(values: Array, where: Any = True) -> np.dtype:
    """Return float64, or long double if float64 would round some of these integers."""
    if values.dtype.kind in "iu" and values.itemsize == 8:
        lowest, highest = values.min(initial=0, where=where), values.max(initial=0, where=where)
        if max(-int(lowest), int(highest)) > _LARGEST_EXACT_INTEGER:
            return np.dtype(np.longdouble)
    return np.dtype(np.float64)


def exact_floats(objects: Array) -> Array:
    """Return Python numbers as float64, or as long double if that keeps some integers unrounded."""
    values = objects.astype(np.float64)
    large = np.flatnonzero(np.abs(values) >= _LARGEST_EXACT_INTEGER)
    rounded = [place for place in large if isinstance(objects.flat[place], int | np.integer)]
    if rounded:
        values = values.astype(np.longdouble)
        values.flat[rounded] = [np.longdouble(objects.flat[place]) for place in rounded]
    return values


def check_real(dtype: np.dtype, origin: object) -> None:
    """Refuse any dtype but booleans, integers and floats."""
    if dtype.kind == "c":
        raise InputTypeError(f"{origin}: Complex data not supported. Pass real numbers.")
    if dtype.kind not in "biuf":
        raise InputTypeError(f"{origin}: holds {dtype} values, not numbers. Pass real numbers.")


def _as_array(data: Any) -> Array:
    """Ask for an object's values by the array protocol, or else by DLPack."""
    if hasattr(data, "detach"):  # PyTorch gives its values only once they are detached
        data = data.detach()
        data = data.cpu() if hasattr(data, "cpu") else data
        data = data.float() if has_short_floats(data) else data
    elif hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] != _DLPACK_CPU:
        data = np.from_dlpack(data, device="cpu")
    elif hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
        data = np.from_dlpack(data)
    values: Array = np.asanyarray(data)
    return values.astype(np.float32) if has_short_floats(values) else values


def _from_objects(objects: Array) -> Array:
    """Convert Python numbers, or a vector for each row as a pandas Series holds them."""
    if objects.ndim == 1 and len(objects) and np.ndim(objects[0]) == 1:
        rows = np.stack(list(objects))
        return exact_floats(rows) if rows.dtype.kind == "O" else rows
    return exact_floats(objects)
