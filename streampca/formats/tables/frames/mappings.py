"""Dicts of columns, as data loaders give them, as Arrow tables."""

from collections.abc import Mapping, Sized
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.data.values import as_numbers
from streampca.errors import InputError, InputTypeError, listed
from streampca.formats.objects import is_array_like, library_of


def from_mapping(columns: Mapping[Any, Any], name: str) -> Any:
    """Return a table with a column for each key. An array of several dimensions gives vectors."""
    arrays = {str(key): _column(cells, f'{name}, "{key}"') for key, cells in columns.items()}
    if len(set(map(len, arrays.values()))) > 1:
        lengths = [f'"{key}" {len(array):,}' for key, array in arrays.items()]
        raise InputError(
            f"{name}: its columns have different lengths ({listed(lengths)}). "
            "Each needs one entry for each row."
        )
    return pa.table(arrays)


def _column(cells: Any, name: str) -> Any:
    """Return one value of the dict as an Arrow array."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    is_single = isinstance(cells, str | bytes | Mapping) or getattr(cells, "ndim", 1) == 0
    if is_single or not (isinstance(cells, Sized) or is_array_like(cells)):
        raise InputTypeError(
            f"{name}: holds one {type(cells).__name__}, where a column is needed. If each dict is "
            "one row, gather the rows into batches first."
        )
    if _is_tensor(cells):
        values = as_numbers(cells, name)
        if values.ndim == 1:
            return pa.array(values)
        return pa.FixedSizeListArray.from_arrays(values.ravel(), prod(values.shape[1:]))
    if isinstance(cells, list | tuple) and cells and hasattr(cells[0], "detach"):
        # A DataLoader makes of lists one tensor for each position, and not one for each row.
        raise InputTypeError(
            f"{name}: is a list of tensors, which may be rows or columns. Stack them, or give the "
            'DataLoader tensors: dataset.with_format("torch").'
        )
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputTypeError(
            f"{name}: is not a column ({error}). Give an array, or a list of values of one type."
        ) from error


def _is_tensor(cells: Any) -> bool:
    """Tell an array of numbers from a list, a Series, or an array of text, times or objects."""
    if isinstance(cells, np.ndarray):
        return cells.dtype.kind not in "OSUTMm"
    if library_of(cells):
        return len(getattr(cells, "shape", ())) > 1
    return is_array_like(cells) and not isinstance(cells, list | tuple)
