"""pandas and Polars objects as Arrow tables, without losing a column or a digit."""

from contextlib import suppress
from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.data.options import ReadOptions
from streampca.formats.tables.index import unnamed_level

_MOST_DECIMAL_DIGITS = 38


def may_use_index(reading: ReadOptions) -> bool:
    """Tell whether an unnamed index may be needed. Converting one of text takes time."""
    return bool(reading.labelled or reading.where or reading.keep)


def from_pandas(frame: Any, *, with_unnamed_index: bool = True) -> tuple[Any, list[str]]:
    """Return a frame with its index as an Arrow table, and the columns that were the index."""
    columns = [(str(name), column) for name, column in frame.items()]
    taken = {name for name, _ in columns}
    labels = []
    for level, name in enumerate(frame.index.names):
        is_named = isinstance(name, str) and name not in taken and name not in labels
        if is_named or with_unnamed_index:
            labels.append(name if is_named else unnamed_level(level))
            columns.append((labels[-1], frame.index.get_level_values(level)))
    arrays = [_from_series(column) for _, column in columns]
    return pa.table(arrays, names=[name for name, _ in columns]), labels


def from_polars(frame: Any) -> Any:
    """Return a Polars frame as an Arrow table. Arrow has no 128-bit integers and no objects."""
    import polars

    huge = [name for name, dtype in frame.schema.items() if str(dtype).endswith("Int128")]
    as_decimals = polars.Decimal(_MOST_DECIMAL_DIGITS, 0)
    frame = frame.with_columns(frame[name].cast(as_decimals) for name in huge)
    objects = [name for name, dtype in frame.schema.items() if dtype == polars.Object]
    table = frame.drop(objects).to_arrow() if len(objects) < frame.width else pa.table({})
    if not objects:
        return table
    columns = {name: _from_objects(frame[name].to_list()) for name in objects}
    return pa.table(
        {name: columns[name] if name in columns else table[name] for name in frame.columns}
    )


def _from_series(column: Any) -> Any:
    """Return a pandas column or index as an Arrow array, also where Arrow cannot convert it."""
    with suppress(pa.ArrowException, TypeError, OverflowError):
        return pa.array(column, from_pandas=True)
    values = np.asarray(column)  # of a sparse column, or of categories that Arrow cannot hold
    if values.dtype.kind == "c":  # as a struct, they are refused by name
        return pa.StructArray.from_arrays([values.real, values.imag], ["real", "imaginary"])
    if values.dtype == np.longdouble:
        return _from_objects([None if np.isnan(value) else Decimal(str(value)) for value in values])
    if values.dtype != object:
        return pa.array(values, from_pandas=True)
    cells = zip(values, column.isna(), strict=True)
    return _from_objects([None if is_gap else cell for cell, is_gap in cells])


def _from_objects(cells: list[Any]) -> Any:
    """Convert cells of mixed types. What is not numbers is judged as text, and stops nothing."""
    failures = (pa.ArrowException, TypeError, ValueError, OverflowError)
    for convert in (_as_they_are, _whole_as_decimal, float):
        with suppress(*failures):
            return pa.array([None if cell is None else convert(cell) for cell in cells])
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def _as_they_are(cell: Any) -> Any:
    """Leave a cell unchanged, but for an array, which Arrow takes with one dimension only."""
    return cell.tolist() if isinstance(cell, np.ndarray) else cell


def _whole_as_decimal(cell: Any) -> Any:
    return Decimal(int(cell)) if isinstance(cell, Integral) else cell
