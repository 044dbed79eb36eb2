"""Arrow columns as NumPy arrays of numbers, with NaN for a gap."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from streampca.core.tiles import Array
from streampca.errors import InputError
from streampca.formats.tables.numbers import Notation


def is_numeric(kind: Any) -> bool:
    if is_list(kind):
        return is_numeric(kind.value_type) and not is_list(kind.value_type)
    checks = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    return any(check(kind) for check in checks)


def is_text(kind: Any) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def feature_dtype(kinds: Sequence[Any]) -> np.dtype:
    cells = {kind.value_type if is_list(kind) else kind for kind in kinds}
    return np.dtype(np.float32 if cells <= {pa.float16(), pa.float32()} else np.float64)


def is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def as_numbers(column: Any, name: str, place: Callable[[int], str], notation: Notation) -> Any:
    kind = column.type
    if types.is_floating(kind) or types.is_integer(kind):
        return column
    if is_text(kind):
        return notation.parse(column, name, place)
    if types.is_dictionary(kind):
        return as_numbers(column.dictionary_decode(), name, place, notation)
    if types.is_null(kind) or (is_numeric(kind) and not is_list(kind)):
        return column.cast(pa.float64())
    raise InputError(
        f'{place(0)}: column "{name}" holds {kind}, not numbers. '
        "Convert it, or leave it out with exclude (--exclude)."
    )


def side_by_side(columns: list[Any]) -> Array:
    kinds = {column.type for column in columns}
    common = pa.from_numpy_dtype(feature_dtype(list(kinds)))
    try:
        same = columns if kinds == {common} else [column.cast(common) for column in columns]
    except pa.ArrowInvalid:  # integers that float64 would round
        wide = np.array([c.fill_null(0).to_numpy().astype(np.longdouble) for c in columns])
        wide[np.array([c.is_null().to_numpy(zero_copy_only=False) for c in columns])] = np.nan
        return wide.T
    return as_matrix(pa.RecordBatch.from_arrays(same, names=[""] * len(same)))


def as_matrix(batch: Any) -> Array:
    """Of columns of one float type. Arrow's other ways to NumPy import pandas."""
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False).to_numpy())


def as_vector(batch: Any) -> Array:
    """Of one float column, without a copy unless it has gaps."""
    return as_matrix(batch)[:, 0] if batch[0].null_count else np.from_dlpack(batch[0])


def embedding(column: Any, name: str, length: int, place: Callable[[int], str]) -> Array:
    if types.is_null(column.type):
        return np.full((len(column), length), np.nan)
    if not (is_list(column.type) and is_numeric(column.type)):
        raise InputError(f'{place(0)}: column "{name}" holds {column.type}, not lists of numbers.')
    lengths = pc.list_value_length(column)
    if (row := pc.index(pc.not_equal(lengths, length), True).as_py()) >= 0:
        raise InputError(
            f'{place(row)}: column "{name}" has {lengths[row]} values where other rows have '
            f"{length}. Correct the row, or leave the column out with exclude (--exclude)."
        )
    cells = column.flatten()  # unlike .values, this respects slicing, and leaves out null rows
    if cells.null_count or not (types.is_floating(cells.type) or types.is_integer(cells.type)):
        cells = cells.cast(pa.from_numpy_dtype(feature_dtype([cells.type])), safe=False)
    values = np.asarray(cells.to_numpy(zero_copy_only=False)).reshape(-1, length)
    if not column.null_count:
        return values
    rows = np.full((len(column), length), np.nan, np.result_type(values.dtype, np.float32))
    rows[column.is_valid().to_numpy(zero_copy_only=False)] = values
    return rows
