"""Datasets whose bytes we read ourselves, once h5py has said where they lie.

That frees reading from h5py's lock, and lets a store send many ranges at once.
"""

from math import prod
from typing import Any

import h5py
import numpy as np

from streampca.core.tiles import Array
from streampca.formats.arrays.boxes import chunk_counts, whole_box
from streampca.formats.arrays.readers.chunks import ChunkReader
from streampca.formats.arrays.readers.places import ABSENT, Extents, InOneFile
from streampca.formats.arrays.readers.raw import RawArray
from streampca.formats.arrays.readers.reader import Reader
from streampca.formats.arrays.readers.stacks import ChunkLayout
from streampca.fs.locations import Location

# numcodecs' names for HDF5's filters, by their registered numbers.
_CODECS = {1: "zlib", 2: "shuffle", 3: "fletcher32", 32001: "blosc", 32015: "zstd"}
# HDF5 goes through many small chunks faster than Python does.
_SMALL_CHUNK_BYTES, _MOST_SMALL_CHUNKS = 16 << 10, 256
# The table of offsets takes 16 bytes and a few microseconds for each chunk.
_MOST_CHUNKS = 1 << 20


def direct_reader(dataset: Any, name: str, file: Location) -> Reader | None:
    """Return a reader that needs no h5py, or None for a dataset that only HDF5 can read."""
    dtype = np.dtype(dataset.dtype)
    # What this process has written through another handle may not be in the file yet.
    if dataset.file.mode != "r" or dtype.kind not in "biuf" or not dataset.size:
        return None
    # HDF5 has numbers of any precision and bit order, which it converts as it reads.
    if not dataset.id.get_type().equal(h5py.h5t.py_create(dtype, logical=True)):
        return None
    if dataset.chunks:
        return _chunk_reader(dataset, name, file)
    # Compact, virtual, external and unwritten datasets have no offset.
    offset = dataset.id.get_offset()
    if offset is None or dataset.external or dataset.id.get_storage_size() != dataset.nbytes:
        return None
    if dataset.id.get_create_plist().get_layout() != h5py.h5d.CONTIGUOUS:
        return None
    return RawArray(file=file, offset=offset, shape=dataset.shape, dtype=dtype)


def _chunk_reader(dataset: Any, name: str, file: Location) -> ChunkReader | None:
    axes, codecs = tuple(range(dataset.ndim)), _codecs(dataset)
    layout = ChunkLayout(chunks=dataset.chunks, dtype=np.dtype(dataset.dtype), stored_axes=axes)
    counts = chunk_counts(dataset.shape, dataset.chunks)
    most = _MOST_SMALL_CHUNKS if layout.chunk_bytes < _SMALL_CHUNK_BYTES else _MOST_CHUNKS
    if codecs is None or prod(counts) > most or not _index_is_told_right(dataset):
        return None
    table = _table_of_chunks(dataset, counts)
    # A filtered chunk of full size may be one at the edge that HDF5 was told not to filter.
    if table is None or (codecs and (table[..., 1] == layout.chunk_bytes).any()):
        return None
    places = InOneFile(file=file, extents=Extents(grid=whole_box(counts), table=table))
    fill = dataset.fillvalue
    return ChunkReader(name=name, layout=layout, places=places, fill=fill, codecs=codecs)


def _codecs(dataset: Any) -> tuple[dict[str, Any], ...] | None:
    """Return the filters in decoding order, or None if numcodecs lacks one."""
    settings, codecs = dataset.id.get_create_plist(), []
    for number in range(settings.get_nfilters()):
        code, _, values, _ = settings.get_filter(number)
        if code not in _CODECS:
            return None
        codec: dict[str, Any] = {"id": _CODECS[code]}
        if codec["id"] == "shuffle":
            codec["elementsize"] = values[0] if values else dataset.dtype.itemsize
        codecs.append(codec)
    return tuple(reversed(codecs))


def _index_is_told_right(dataset: Any) -> bool:
    """Tell whether every HDF5 version gives the true offsets and coordinates of the chunks.

    Some leave out the user block, or mix up the axes if a later one alone is unlimited.
    """
    grows = [length is None for length in dataset.maxshape]
    later_alone = sum(grows) == 1 and not grows[0]
    return hasattr(dataset.id, "chunk_iter") and not (dataset.file.userblock_size or later_alone)


def _table_of_chunks(dataset: Any, counts: tuple[int, ...]) -> Array | None:
    """Return the offset and the length of each chunk, or None if any skipped a filter."""
    numbers: list[int] = []

    def note(chunk: Any) -> None:
        numbers.extend((chunk.filter_mask, chunk.byte_offset, chunk.size, *chunk.chunk_offset))

    dataset.id.chunk_iter(note)
    found = np.array(numbers, np.int64).reshape(-1, 3 + dataset.ndim)
    indexes, rest = np.divmod(found[:, 3:], dataset.chunks)
    if found[:, 0].any() or rest.any() or (indexes >= counts).any():
        return None
    table = np.full((*counts, 2), ABSENT, np.int64)
    table[tuple(indexes.T)] = found[:, 1:3]
    return table
