"""Dense values from outside, checked to be real numbers."""

from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.errors import InputTypeError

# Past this, float64 cannot hold every integer.
_LARGEST_EXACT_INTEGER = 2**53


def as_numbers(data: Any, name: str) -> Array:
    """Return anything like an array as a NumPy array of real numbers, with NaN under a mask."""
    if getattr(data, "requires_grad", False):  # a tensor gives its values only once detached
        data = data.detach()
    try:
        values = np.asanyarray(data)
        if values.dtype.kind == "O":
            values = _from_objects(values)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputTypeError(f"{name}: is not an array of numbers ({error}).") from error
    check_real(values.dtype, name)
    if not hasattr(values, "mask"):
        return np.asarray(values)
    dtype = np.result_type(values.dtype, np.float32)
    if dtype == np.float64:
        dtype = exact_float_type(np.asarray(values), where=~values.mask)
    return np.asarray(np.ma.filled(values.astype(dtype), np.nan))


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


def _from_objects(objects: Array) -> Array:
    """Convert Python numbers, or a vector for each row as a pandas Series holds them."""
    if objects.ndim == 1 and len(objects) and np.ndim(objects[0]) == 1:
        rows = np.stack(list(objects))
        return exact_floats(rows) if rows.dtype.kind == "O" else rows
    return exact_floats(objects)
