"""Dense values from outside, checked to be real numbers."""

from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.errors import InputTypeError


def as_numbers(data: Any, name: str) -> Array:
    try:
        values = np.asanyarray(data)
        if values.dtype.kind == "O":
            values = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"{name}: is not an array of numbers ({error}).") from error
    check_real(values.dtype, name)
    if hasattr(values, "mask"):  # what lies under a mask is no value
        floats = values.astype(np.result_type(values.dtype, np.float32))
        return np.asarray(np.ma.filled(floats, np.nan))
    return np.asarray(values)


def check_real(dtype: np.dtype, origin: object) -> None:
    """Refuse any dtype but booleans, integers and floats."""
    if dtype.kind == "c":
        raise InputTypeError(f"{origin}: Complex data not supported. Pass real numbers.")
    if dtype.kind not in "biuf":
        raise InputTypeError(f"{origin}: holds {dtype} values, not numbers. Pass real numbers.")
