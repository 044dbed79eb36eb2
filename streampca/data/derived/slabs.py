"""Cutting a source the other way: every row of some features at a time."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from math import ceil
from typing import Any

import numpy as np

from streampca.core.tiles import densify
from streampca.data.derived.kept import kept
from streampca.data.source import Block, Part, PartSizing, Place, Source
from streampca.fs.fetch.wanted import Wanted

# A wider slab than this saves no time, where the chunks allow a narrow one.
_SLAB_BYTES = 64 << 20
# Beside a slab, its reader holds one tile of it scaled, and that tile shifted or rotated.
_TILE_COPIES = 2
# A slab may take the room of this many blocks: alone, and together with those copies.
_ROOM_FOR_SLAB, _ROOM_WITH_COPIES = 2, 3


def slabs(source: Source, rows: int, tile_width: int, sizing: PartSizing) -> Iterator[Part]:
    """Yield the source's slabs, which their reader works on `tile_width` features at a time."""
    width = source.schema.width
    read_columns = source.narrowed or partial(_from_whole_rows, source)
    cuts = {*_cuts(source, rows, tile_width, sizing), min(sizing.boundary, width)}
    for start, stop in pairwise(sorted(cuts)):
        columns = slice(start, stop)
        parts = list(read_columns(replace(sizing, boundary=0), columns))
        needs = tuple(need for part in parts for need in part.needs)
        # Chunks that Dask computes are all there at once. Other parts are read in turn.
        memories = [part.memory for part in parts]
        reading = sum(memories) if needs else max(memories)
        held_features = stop - start + _TILE_COPIES * min(stop - start, tile_width)
        yield Part(
            read=partial(_one_after_another, [(part.read, len(part.needs)) for part in parts]),
            nbytes=(source.nbytes or 0) * (stop - start) // width,
            memory=reading + 8 * rows * held_features,
            rows=rows,
            needs=needs,
            wanted=partial(_all_wanted, [part.wanted for part in parts]),
            columns=columns,
        )


def readings_of_slabs(source: Source, rows: int, tile_width: int, room: int) -> int:
    """Return how often a pass over the slabs reads each chunk, given the room of one block."""
    width = source.schema.width
    chunk = source.chunk_width if source.narrowed else width
    most = _widest(room // (8 * rows), tile_width)
    return 1 if chunk <= most else ceil(chunk / width * 2 * ceil(width / (2 * most)))


def _cuts(source: Source, rows: int, tile_width: int, sizing: PartSizing) -> list[int]:
    """Return the features at which slabs begin and end.

    Slabs follow the chunks where they can. Where they cannot, they are as wide as there is room
    for, since each of them then reads everything.
    """
    width, feature_bytes = source.schema.width, 8 * rows
    chunk = source.chunk_width if source.narrowed else width
    most = _widest(sizing.room // feature_bytes, tile_width)
    if chunk <= most:
        wanted = max(min(sizing.part_bytes, _SLAB_BYTES) // feature_bytes, tile_width)
        span = chunk * max(min(wanted, most) // chunk, 1)
        return [*range(0, width, span), width]
    count = 2 * ceil(width / (2 * most))  # an even number, so that two cores finish together
    return [width * index // count for index in range(count + 1)]


def _widest(room: int, tile_width: int) -> int:
    """Return the most features in a slab, given the room of one block in features."""
    with_copies = _ROOM_WITH_COPIES * room
    beside_whole_tiles = with_copies - _TILE_COPIES * tile_width
    as_one_short_tile = with_copies // (1 + _TILE_COPIES)
    return max(min(_ROOM_FOR_SLAB * room, max(beside_whole_tiles, as_one_short_tile)), 1)


def whole_slabs(source: Source, rows: int, least_width: int, sizing: PartSizing) -> Iterator[Part]:
    """Yield slabs that are each read as one dense block."""
    for slab in slabs(source, rows, least_width, sizing):
        yield replace(slab, read=partial(_as_one_block, slab.read, rows))


def _as_one_block(read: Callable[..., Iterator[Block]], rows: int, *chunks: Any) -> Iterator[Block]:
    pieces, places, starts = [], [], [0]
    for block in read(*chunks):
        values = densify(block.values)
        if len(values) == rows:
            yield Block(values=values, place=block.place)
        elif len(values):
            pieces.append(values.copy())  # the next block may reuse its memory
            places.append(block.place)
            starts.append(starts[-1] + len(values))
    if pieces:
        yield Block(values=np.concatenate(pieces), place=partial(_place_among, places, starts))


def _place_among(places: Sequence[Place], starts: Sequence[int], row: int) -> str:
    index = bisect_right(starts, row) - 1
    return places[index](row - starts[index])


def trimmed(part: Part, columns: slice) -> Part:
    """Return a part that yields only these columns of its blocks."""
    return replace(part, read=partial(_trimmed, part.read, columns))


def _from_whole_rows(source: Source, sizing: PartSizing, columns: slice) -> Iterator[Part]:
    """Yield parts that read whole rows, which are kept for the other slabs if they are dear."""
    is_dear = source.provenance.remote or source.slow_to_decode
    for number, part in enumerate(source.parts(sizing)):
        yield trimmed(kept(part, ("rows of slabs", number)) if is_dear else part, columns)


def _trimmed(read: Callable[..., Iterator[Block]], columns: slice, *chunks: Any) -> Iterator[Block]:
    return (replace(block, values=block.values[:, columns]) for block in read(*chunks))


def _all_wanted(lists: Sequence[Callable[[], Sequence[Wanted]]]) -> list[Wanted]:
    return [wanted for listed in lists for wanted in listed()]


def _one_after_another(reads: Sequence[tuple[Any, int]], *chunks: Any) -> Iterator[Block]:
    """Call each reader with its own number of the chunks."""
    values = iter(chunks)
    for read, count in reads:
        yield from read(*islice(values, count))
