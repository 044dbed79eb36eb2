"""The parts of an HDF5 dataset that were never written, which HDF5 reads without complaint."""

from math import prod
from typing import Any

from streampca.core.tiles import Array
from streampca.formats.arrays.boxes import (
    Box,
    chunk_counts,
    chunks_filled_with,
    shape_of,
    whole_box,
)


def has_unwritten(dataset: Any) -> bool:
    """Tell whether any of a dataset has no storage. This goes through its index of chunks."""
    if dataset.chunks:
        return bool(dataset.id.get_num_chunks() < prod(chunk_counts(dataset.shape, dataset.chunks)))
    in_this_file = not (dataset.is_virtual or dataset.external)
    return bool(in_this_file and dataset.size and not dataset.id.get_storage_size())


def unwritten_places(dataset: Any, box: Box, values: Array, fill: Array) -> list[Box]:
    """Return the places in a box's values that have no storage."""
    chunks = dataset.chunks
    if not chunks:
        return [whole_box(shape_of(box))] if has_unwritten(dataset) else []
    places = []
    for index, place in chunks_filled_with(fill, values, box, chunks):
        origin = tuple(number * size for number, size in zip(index, chunks, strict=True))
        if not _is_written(dataset, origin):
            places.append(place)
    return places


def _is_written(dataset: Any, origin: tuple[int, ...]) -> bool:
    """Tell whether a chunk has storage. Reading it looks it up; asking goes through the index."""
    try:
        dataset.id.read_direct_chunk(origin)
    except (OSError, RuntimeError, ValueError, MemoryError):  # h5py has no one error for "absent"
        return dataset.id.get_chunk_info_by_coord(origin).byte_offset is not None
    return True
