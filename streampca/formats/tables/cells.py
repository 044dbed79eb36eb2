"""Arrow columns of numbers as NumPy arrays, with NaN for a gap and no digit lost.

Arrow's usual ways to NumPy import pandas, which takes longer than a small fit. These do not.
"""

from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from streampca.core.tiles import Array
from streampca.data.derived.gaps import Coding
from streampca.data.values import exact_float_type
from streampca.errors import InputError
from streampca.formats.tables.columns import plain_kind

# From here on, float64 no longer holds every whole number.
FIRST_ROUNDED = 2**53
# Decimals are rounded only by less than this share of their range, far below the accuracy promise.
_HARMLESS_ROUNDING = 1e-10


def unwrapped(column: Any) -> Any:
    """Return the values behind a dictionary, run-end encoding or extension type."""
    kind = column.type
    if plain_kind(kind) is kind:
        return column
    if types.is_dictionary(kind):
        values = column.dictionary
        if types.is_string_view(values.type):  # Arrow cannot take from views
            values = values.cast(pa.large_string())
        return unwrapped(values.take(column.indices))
    if types.is_run_end_encoded(kind):
        return unwrapped(pc.run_end_decode(column))
    return unwrapped(column.storage)


def as_matrix(batch: Any) -> Array:
    """Copy a batch whose columns have one float type into a matrix."""
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False).to_numpy())


def as_floats(column: Any) -> Array:
    """Return a float32 or float64 column, without a copy unless it has gaps."""
    if column.null_count:
        return as_matrix(pa.RecordBatch.from_arrays([column], [""]))[:, 0]
    return np.from_dlpack(column)


def as_mask(column: Any) -> Array:
    """Return a boolean column that has no nulls."""
    return np.from_dlpack(column.cast(pa.uint8())).view(bool)


def as_numbers(column: Any, coding: Coding, subject: str) -> Array:
    """Return a column of numbers, with NaN where it is null or holds one of the markers.

    Markers are compared with the values as they are stored. Integers without gaps stay integers.
    """
    column = unwrapped(column)
    kind = column.type
    if types.is_null(kind) or not len(column):
        return np.full(len(column), np.nan)
    if types.is_decimal(kind):
        return coding.decode(_from_decimals(column, subject))
    if types.is_boolean(kind):
        column = column.cast(pa.uint8())
    if not column.null_count:
        values = np.from_dlpack(column)
        return coding.decode(values) if coding.markers else values
    if types.is_float16(kind):
        return coding.decode(as_floats(column.cast(pa.float32())).astype(np.float16))
    if types.is_floating(kind):
        return coding.decode(as_floats(column))
    present = coding.decode(np.from_dlpack(column.drop_null()))
    dtype = np.result_type(present.dtype, exact_float_type(present))
    values = np.full(len(column), np.nan, dtype)
    values[as_mask(column.is_valid())] = present
    return values


def _from_decimals(column: Any, subject: str) -> Array:
    """Return decimals as float64, or as long doubles where they lie too close together for it."""
    text = column.cast(pa.large_string())  # Arrow's direct cast can miss the nearest float
    values = as_floats(text.cast(pa.float64()))
    if column.null_count == len(column):
        return values
    ends = pc.min_max(column.cast(pa.decimal256(76, column.type.scale))).as_py().values()
    lowest, highest = map(Fraction, ends)
    largest, allowed = max(-lowest, highest), (highest - lowest) * _HARMLESS_ROUNDING
    if largest < FIRST_ROUNDED and largest / FIRST_ROUNDED <= allowed:
        return values
    for end in ends:
        rounded = Fraction(*np.longdouble(str(end)).as_integer_ratio())
        if allowed and abs(rounded - Fraction(end)) > allowed:
            raise InputError(
                f"{subject} holds numbers such as {end}, which differ only in digits that no "
                "float can hold. Subtract a constant from the column first."
            )
    return np.array([cell or "nan" for cell in text.to_pylist()], np.longdouble)


def side_by_side(pieces: list[Array]) -> Array:
    """Join columns and matrices of equal length, in a type that rounds none of them."""
    if len(pieces) == 1 and pieces[0].ndim == 2:
        return pieces[0]
    dtypes = {
        piece.dtype if piece.dtype.kind == "f" else exact_float_type(piece) for piece in pieces
    }
    matrices = [piece[:, None] if piece.ndim == 1 else piece for piece in pieces]
    shape = len(matrices[0]), sum(matrix.shape[1] for matrix in matrices)
    # Copies are fastest in the order in which most of the values lie already.
    mostly_columns = 2 * len(pieces) > shape[1]
    joined = np.empty(shape, np.result_type(np.float32, *dtypes), "F" if mostly_columns else "C")
    return np.concatenate(matrices, axis=1, out=joined)
