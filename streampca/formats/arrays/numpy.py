"""NumPy arrays, memmaps, and whatever NumPy can turn into an array."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.options import Reading
from streampca.data.schema import Features
from streampca.data.source import Source, Storage, check_real
from streampca.errors import InputError, InputTypeError
from streampca.formats.arrays.stored import Axes, Box, StoredArray
from streampca.fs.digests import content_digest
from streampca.fs.locations import Location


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


def open_array(data: Any, reading: Reading, name: str = "X") -> Source:
    values = as_numbers(data, name)
    axes = Axes.of(values.shape, reading, name)
    mapped = isinstance(data, np.memmap) and data.filename is not None
    fetch = partial(_views, values, _shared_map(data) if mapped else None)
    return StoredArray(name, values.dtype, axes, fetch, Storage.MEMORY).source(
        stamp=partial(content_digest, values),
        locations=(Location.of(str(data.filename)),) if mapped else (),
    )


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
    source = open_array(values, Reading())
    if not all(isinstance(name, str) for name in names):
        return replace(source, features=replace(source.features, table=True))
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f'X: has more than one column named "{repeated}". Rename one of them.')
    features = Features(len(names), tuple(map(str, names)), table=True)
    return replace(source, features=features)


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
