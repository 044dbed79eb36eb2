"""NumPy's .npy files."""

from math import prod
from typing import IO

import numpy as np

from streampca.data.npy_header import read_npy_header
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.source import Source
from streampca.data.values import check_real
from streampca.errors import InputError
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.readers.headers import open_for_parsing
from streampca.formats.arrays.readers.raw import RawArray
from streampca.formats.arrays.stored import StoredArray
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location
from streampca.fs.stamps import Dependency


def open_npy(file: Location, reading: ReadOptions, listed: Dependency | None = None) -> Source:
    """Open a .npy file. `listed` is its stamp, if a listing has taken it already."""
    reading.refuse(file, "a .npy file", "key")
    dependency = listed or Dependency.on(file)
    with explain_read_errors(file), open_for_parsing(file, dependency.size) as stream:
        raw, by_column = read_header(file, stream)
        check_real(raw.dtype, file)
        _check_length(raw, stream)
    stored = StoredArray(name=str(file), shape=raw.shape, dtype=raw.dtype, reader=raw)
    if by_column:
        stored = stored.transposed()
    axes = Axes.of(stored.shape, reading, file)
    return stored.source(axes, reading, provenance=Provenance.of_files([dependency]))


def read_header(file: Location, stream: IO[bytes]) -> tuple[RawArray, bool]:
    """Return the array as it lies in the file, and whether that is its transpose."""
    shape, by_column, dtype = read_npy_header(stream)
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    offset = stream.tell()
    stream.seek(0)
    raw = RawArray(
        file=file,
        offset=offset,
        shape=shape[::-1] if by_column else shape,
        dtype=dtype,
        header=stream.read(offset),
    )
    return raw, by_column


def _check_length(raw: RawArray, stream: IO[bytes]) -> None:
    """Refuse a file that ends early, or whose header leaves some of its values out."""
    size = stream.seek(0, 2)
    if size < raw.end:
        raise InputError(
            f"{raw.file}: is truncated: it has {size:,} bytes and its shape needs {raw.end:,}. "
            "Copy or write it again."
        )
    if size == raw.end:
        return
    stream.seek(raw.end)
    if stream.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX:
        raise InputError(
            f"{raw.file}: holds several arrays, saved one after another. Save each to a file of "
            "its own and pass their folder, or load them in turn and pass them as batches."
        )
    if size - raw.end >= prod(raw.shape[1:]) * raw.dtype.itemsize:
        raise InputError(
            f"{raw.file}: has {size - raw.end:,} bytes more than its header declares. If rows were "
            "appended, the header must count them. Write the file again with numpy.save."
        )
