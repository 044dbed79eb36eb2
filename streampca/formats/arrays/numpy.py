"""NumPy arrays, memmaps, and whatever NumPy can turn into an array."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema, Table
from streampca.data.source import (
    IN_MEMORY,
    Source,
)
from streampca.data.values import as_numbers
from streampca.errors import InputError, InputTypeError
from streampca.formats.arrays.stored import Axes, Box, StoredArray
from streampca.fs.digests import content_digest
from streampca.fs.locations import Location


def open_array(data: Any, reading: ReadOptions, name: str = "X") -> Source:
    values = as_numbers(data, name)
    axes = Axes.of(values.shape, reading, name)
    mapped = isinstance(data, np.memmap) and data.filename is not None
    fetch = partial(_views, values, _shared_map(data) if mapped else None)
    provenance = Provenance.of_memory(partial(content_digest, values))
    if mapped:
        provenance = replace(provenance, unwatched=(Location.of(str(data.filename)),))
    return StoredArray(name, values.dtype, axes, fetch, IN_MEMORY).source(provenance)


def open_plain_frame(frame: Any) -> Source:
    """A pandas or Polars frame by scikit-learn's rules: every column is a feature."""
    names = list(frame.columns)
    pandas = hasattr(frame, "iloc")
    for name, dtype in zip(names, frame.dtypes, strict=True):
        if pandas and dtype == np.object_:  # often numbers, with None for a gap
            with suppress(TypeError, ValueError):
                dtype = frame[name].astype(np.float64).dtype
        numeric = dtype.kind in "biuf" if pandas else dtype.is_numeric() or str(dtype) == "Boolean"
        if not numeric:
            raise InputTypeError(
                f'X: column "{name}" holds {dtype}, not numbers. To leave such columns out, or to '
                "expand embeddings, pass streampca.open(X)."
            )
    values = frame.to_numpy()
    if values.dtype.kind == "O":
        values = frame.to_numpy(np.float64, na_value=np.nan) if pandas else frame.cast(float)
    source = open_array(values, ReadOptions())
    if not all(isinstance(name, str) for name in names):
        return replace(source, schema=replace(source.schema, layout=Table()))
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f'X: has more than one column named "{repeated}". Rename one of them.')
    schema = Schema(width=len(names), names=tuple(map(str, names)), layout=Table())
    return replace(source, schema=schema)


def _shared_map(array: Any) -> mmap.mmap | None:
    """Pages of a copy-on-write map hold the user's changes, and cannot be given back."""
    if array.mode == "c" or not hasattr(mmap, "MADV_DONTNEED"):
        return None
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, mmap.mmap) else None


def _views(values: Array, pages: mmap.mmap | None, boxes: Sequence[Box]) -> Iterator[Array]:
    for count, box in enumerate(boxes, 1):
        yield values[box]
        if pages is not None and (count % 8 == 0 or count == len(boxes)):
            pages.madvise(mmap.MADV_DONTNEED)  # mapped pages count as the process's memory
