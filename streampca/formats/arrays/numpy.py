"""NumPy arrays, memmaps, and whatever NumPy can turn into an array."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.derived.gaps import AS_STORED, Coding
from streampca.data.label_columns import LabelColumns
from streampca.data.labels import NO_LABELS, RowLabels
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema, Table
from streampca.data.source import IN_MEMORY, Source
from streampca.data.values import as_numbers, exact_float_type, exact_floats, has_short_floats
from streampca.errors import InputError, InputTypeError
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.boxes import Box, shape_of
from streampca.formats.arrays.readers.reader import Reader
from streampca.formats.arrays.stored import StoredArray
from streampca.fs.digests import content_digest
from streampca.fs.locations import Location

# Mapped pages count as the process's memory. Giving them back after every block would be slow.
_BLOCKS_BETWEEN_RELEASES = 8
# Columns of these types need no look at each, which would take longer than scoring a few rows.
_PLAIN_FLOATS = {np.dtype(np.float32), np.dtype(np.float64)}


def open_array(
    data: Any, reading: ReadOptions, name: str = "X", coding: Coding = AS_STORED
) -> Source:
    """Open an array in memory, or a memory map. Its blocks are views, and nothing is copied."""
    if has_short_floats(data):
        return _open_short_floats(data, reading, name, coding)
    values = as_numbers(data, name)
    axes = Axes.of(values.shape, reading, name)
    provenance = Provenance.of_memory(partial(content_digest, values))
    pages, mapped = None, _memmap_behind(data if isinstance(data, np.ndarray) else values)
    if mapped is not None:
        pages = _releasable_pages(mapped)
        provenance = replace(provenance, unwatched=(Location.of(str(mapped.filename)),))
    stored = in_memory(values, name, pages)
    return stored.source(axes, reading, provenance=provenance, coding=coding)


def in_memory(values: Array, name: str, pages: mmap.mmap | None = None) -> StoredArray:
    """Describe an array in memory. `pages` is a map behind it, whose pages may be given back."""
    reader = _Views(values=values, pages=pages)
    return StoredArray(
        name=name, shape=values.shape, dtype=values.dtype, reader=reader, capabilities=IN_MEMORY
    )


def open_plain_frame(frame: Any, reading: ReadOptions) -> Source:
    """Open a pandas or Polars frame by scikit-learn's rules: every column is a feature.

    Of `reading`, only `na_values` applies, as a model remembers it, and `labelled`.
    """
    markers = ReadOptions(na_values=reading.na_values)
    names = list(frame.columns)
    source = open_array(frame_values(frame), markers)
    if reading.labelled and hasattr(frame, "iloc"):
        source = replace(source, labels=_index_labels(frame))
    if not all(isinstance(name, str) for name in names):
        return replace(source, schema=replace(source.schema, layout=Table()))
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f'X: has more than one column named "{repeated}". Rename one of them.')
    schema = Schema(width=len(names), names=tuple(map(str, names)), layout=Table())
    return replace(source, schema=schema)


def frame_values(frame: Any) -> Array:
    """Return every column of a pandas or Polars frame as numbers, with NaN for a gap."""
    return _pandas_values(frame) if hasattr(frame, "iloc") else _polars_values(frame)


def _index_labels(frame: Any) -> RowLabels:
    """Return the levels of a pandas index, unless it only counts the rows."""
    from streampca.formats.tables.frames.conversion import from_pandas
    from streampca.formats.tables.index import counts_rows, is_unnamed_level, plain_names

    table, levels = from_pandas(frame.iloc[:, :0])
    if len(levels) == 1 and is_unnamed_level(levels[0]) and counts_rows(table[0]):
        return NO_LABELS
    names = list(plain_names(levels, frame.columns))
    return LabelColumns(
        lambda name: _storable(table[names.index(name)].combine_chunks()), fields=names, own=names
    )


def _storable(level: Any) -> Any:
    """Return labels as any table can hold them: periods, intervals and tuples become text."""
    import pyarrow as pa

    from streampca.formats.tables.columns import is_period_or_interval, plain_kind

    kind = plain_kind(level.type)
    if is_period_or_interval(kind) or kind.num_fields:
        return pa.array(level.to_pandas().map(str, na_action="ignore"), pa.string())
    return level


def _open_short_floats(tensor: Any, reading: ReadOptions, name: str, coding: Coding) -> Source:
    """Open a tensor of bfloat16 or the like. It is widened by blocks, and never as a whole."""
    stored = StoredArray(
        name=name,
        shape=tuple(tensor.shape),
        dtype=np.dtype(np.float32),
        reader=_Widened(tensor=tensor, name=name),
        capabilities=IN_MEMORY,
    )
    provenance = Provenance.of_memory(lambda: content_digest(as_numbers(tensor, name)))
    axes = Axes.of(stored.shape, reading, name)
    return stored.source(axes, reading, provenance=provenance, coding=coding)


def _pandas_values(frame: Any) -> Array:
    """Return a pandas frame as one matrix, in a type that rounds none of its integers."""
    if set(frame.dtypes.tolist()) <= _PLAIN_FLOATS:
        return np.asarray(frame.to_numpy())
    integers = {}
    for position, (name, dtype) in enumerate(frame.dtypes.items()):
        if dtype == np.object_:  # often numbers, with None for a gap
            with suppress(TypeError, ValueError, OverflowError):
                dtype = frame.iloc[:, position].astype(np.float64).dtype
        if dtype.kind not in "biuf":
            raise _not_numbers(name, dtype)
        if dtype.kind in "iu" and dtype.itemsize == 8:
            integers[position] = f"{dtype.kind}8"
    values = frame.to_numpy()
    if values.dtype.kind == "O":
        values = exact_floats(np.where(frame.isna(), np.nan, values))
    if values.dtype.kind == "f":
        for position, dtype in integers.items():
            column = frame.iloc[:, position].to_numpy(dtype, na_value=0)
            values = _with_exact_column(values, position, column)
    return np.asarray(values)


def _polars_values(frame: Any) -> Array:
    """Return a Polars frame as one matrix, in a type that rounds no integer or decimal."""
    kinds: set[Any] = set(map(type, frame.dtypes))
    if all(kind.is_float() for kind in kinds):
        if len(frame) == 1 and len(kinds) == 1:  # as in serving, where this is four times as fast
            return np.array([frame.row(0)], kinds.pop().__name__.lower())
        return np.asarray(frame.to_numpy())
    for name, dtype in frame.schema.items():
        if not dtype.is_numeric() and str(dtype) not in ("Boolean", "Null"):
            raise _not_numbers(name, dtype)
    if untyped := [name for name, dtype in frame.schema.items() if str(dtype) == "Null"]:
        frame = frame.cast(dict.fromkeys(untyped, float))  # they hold nothing but gaps
    values = frame.to_numpy()
    if values.dtype.kind == "O":
        values = frame.cast(float).to_numpy()
    if values.dtype.kind == "f":
        for position, dtype in enumerate(frame.dtypes):
            if str(dtype) in ("Int64", "UInt64"):
                column = frame.to_series(position).fill_null(0).to_numpy()
                values = _with_exact_column(values, position, column)
            elif dtype.is_decimal() or str(dtype).endswith("Int128"):
                values = _with_exact_decimals(values, position, frame[:, [position]])
    return np.asarray(values)


def _with_exact_decimals(values: Array, position: int, column: Any) -> Array:
    """Return a frame's floats with one column of decimals as any other table would read it."""
    from streampca.formats.tables import cells
    from streampca.formats.tables.frames.conversion import from_polars

    decimals = from_polars(column).column(0).combine_chunks()
    exact = cells.as_numbers(decimals, AS_STORED, f'X: column "{column.columns[0]}"')
    values = np.require(values, np.result_type(values, exact), "W")
    values[:, position] = exact
    return values


def _with_exact_column(values: Array, position: int, integers: Array) -> Array:
    """Return a frame's floats with one column of integers unrounded, in long double if need be."""
    dtype = exact_float_type(integers)
    if dtype == np.float64:
        return values
    values = values.astype(dtype, copy=False)
    np.copyto(values[:, position], integers, where=~np.isnan(values[:, position]))
    return values


def _not_numbers(name: object, dtype: object) -> InputTypeError:
    return InputTypeError(
        f'X: column "{name}" holds {dtype}, not numbers. To leave such columns out, or to '
        "expand embeddings, pass streampca.open(X)."
    )


def _memmap_behind(array: Any) -> Any:
    """Return the memmap of a file that an array is, or is a view of. None if there is none."""
    while array is not None and not (isinstance(array, np.memmap) and array.filename):
        array = getattr(array, "base", None)
    return array


def _releasable_pages(array: Any) -> mmap.mmap | None:
    """Return the map behind a memmap, unless it is copy-on-write and holds the user's changes."""
    if array.mode == "c" or not hasattr(mmap, "MADV_DONTNEED"):
        return None
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, mmap.mmap) else None


@dataclass(frozen=True, kw_only=True)
class _Views(Reader):
    """Gives boxes as views. See Reader for its methods."""

    values: Array
    pages: mmap.mmap | None

    def read(self, boxes: Sequence[Box]) -> Iterator[Array]:
        for count, box in enumerate(boxes, 1):
            yield self.values[box]
            is_due = count % _BLOCKS_BETWEEN_RELEASES == 0 or count == len(boxes)
            if self.pages is not None and is_due:
                self.pages.madvise(mmap.MADV_DONTNEED)

    def memory(self, box: Box) -> int:
        return int(self.values[box].nbytes)


@dataclass(frozen=True, kw_only=True)
class _Widened(Reader):
    """Gives the boxes of a tensor as float32. See Reader for its methods."""

    tensor: Any
    name: str

    def read(self, boxes: Sequence[Box]) -> Iterator[Array]:
        return (as_numbers(self.tensor[box], self.name) for box in boxes)

    def memory(self, box: Box) -> int:
        return 2 * 4 * prod(shape_of(box))  # this block and the one before
