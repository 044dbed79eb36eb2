"""Boxes, which are rectangular pieces of an array, and the chunks that they touch."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from streampca.core.tiles import Array

# One slice for each axis, each with a start and a stop.
Box = tuple[slice, ...]
# The number of a chunk along each axis.
Index = tuple[int, ...]


def whole_box(shape: Sequence[int]) -> Box:
    """Return the box of an entire array."""
    return tuple(slice(0, length) for length in shape)


def shape_of(box: Box) -> tuple[int, ...]:
    """Return the lengths of a box's sides."""
    return tuple(side.stop - side.start for side in box)


def with_side(box: Box, axis: int, start: int, stop: int) -> Box:
    """Return a box with another extent along one axis."""
    return (*box[:axis], slice(start, stop), *box[axis + 1 :])


def chunk_counts(shape: Sequence[int], chunks: Sequence[int]) -> tuple[int, ...]:
    """Return the number of chunks along each axis."""
    return tuple(-(-length // max(size, 1)) for length, size in zip(shape, chunks, strict=True))


def grid_of(box: Box, chunks: Sequence[int]) -> Box:
    """Return the chunks that a box touches, as a box that counts in chunks."""
    return tuple(
        slice(side.start // size, -(-side.stop // size)) if side.stop > side.start else slice(0, 0)
        for side, size in zip(box, chunks, strict=True)
    )


def indexes_in(grid: Box) -> list[Index]:
    """Return the index of each chunk of a grid, in C order."""
    return list(product(*(range(side.start, side.stop) for side in grid)))


def chunks_in(box: Box, chunks: Sequence[int]) -> list[Index]:
    """Return the index of each chunk that a box touches."""
    return indexes_in(grid_of(box, chunks))


def overlap(box: Box, index: Sequence[int], chunks: Sequence[int]) -> tuple[Box, Box]:
    """Return what a chunk and a box share, as seen from the chunk and from the box."""
    in_chunk, in_box = [], []
    for side, number, size in zip(box, index, chunks, strict=True):
        origin = number * size
        start, stop = max(side.start, origin), min(side.stop, origin + size)
        in_chunk.append(slice(start - origin, stop - origin))
        in_box.append(slice(start - side.start, stop - side.start))
    return tuple(in_chunk), tuple(in_box)


def chunks_filled_with(
    fill: Array, values: Array, box: Box, chunks: Sequence[int]
) -> Iterator[tuple[Index, Box]]:
    """Yield the index, and the place in `values`, of each chunk that holds only `fill`.

    One cell of each chunk is looked at first, so ordinary data costs next to nothing.
    """
    firsts = [side.start // size for side, size in zip(box, chunks, strict=True)]
    corners = [
        np.maximum(np.arange(first * size, side.stop, size) - side.start, 0)
        for first, side, size in zip(firsts, box, chunks, strict=True)
    ]
    if not values.size:
        return
    for offsets in np.argwhere(equals_fill(values[np.ix_(*corners)], fill)):
        index = tuple(int(number) for number in offsets + firsts)
        place = overlap(box, index, chunks)[1]
        if equals_fill(values[place], fill).all():
            yield index, place


def equals_fill(values: Array, fill: Array) -> Array:
    """Compare values with a fill value, which may be NaN."""
    return np.asarray(np.isnan(values) if np.isnan(fill) else values == fill)


def masked_at(places: Sequence[Box], values: Array) -> Array:
    """Return the values masked at these places, or as they are if there are none."""
    if not places:
        return values
    mask = np.zeros(values.shape, bool)
    for place in places:
        mask[place] = True
    return np.ma.masked_array(values, mask)
