"""Cutting a source the other way: every row of some features at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from math import ceil
from typing import Any

from streampca.data.source import Block, Part, PartSizing, Source

# A wider slab than this saves no time, where the chunks allow a narrow one.
_SLAB_BYTES = 64 << 20
# A slab may take the room of this many blocks.
_BLOCKS_IN_SLAB = 2


def slabs(source: Source, rows: int, least_width: int, sizing: PartSizing) -> Iterator[Part]:
    """Yield the source's slabs. One that is narrower than `least_width` would cost time."""
    width = source.schema.width
    read_columns = source.narrowed or partial(_from_whole_rows, source)
    cuts = {*_cuts(source, rows, least_width, sizing), min(sizing.boundary, width)}
    for start, stop in pairwise(sorted(cuts)):
        columns = slice(start, stop)
        parts = list(read_columns(replace(sizing, boundary=0), columns))
        needs = tuple(need for part in parts for need in part.needs)
        # Chunks that Dask computes are all there at once. Other parts are read in turn.
        memories = [part.memory for part in parts]
        reading = sum(memories) if needs else max(memories)
        yield Part(
            read=partial(_one_after_another, [(part.read, len(part.needs)) for part in parts]),
            nbytes=(source.nbytes or 0) * (stop - start) // width,
            memory=reading + 8 * rows * (stop - start),
            rows=rows,
            needs=needs,
            columns=columns,
        )


def _cuts(source: Source, rows: int, least_width: int, sizing: PartSizing) -> list[int]:
    """Return the features at which slabs begin and end.

    Slabs follow the chunks where they can. Where they cannot, they are as wide as there is room
    for, since each of them then reads everything.
    """
    width, feature_bytes = source.schema.width, 8 * rows
    chunk = source.chunk_width if source.narrowed else width
    most = max(_BLOCKS_IN_SLAB * sizing.room // feature_bytes, 1)
    if chunk <= most:
        wanted = max(min(sizing.part_bytes, _SLAB_BYTES) // feature_bytes, least_width)
        span = chunk * max(min(wanted, most) // chunk, 1)
        return [*range(0, width, span), width]
    count = 2 * ceil(width / (2 * most))  # an even number, so that two cores finish together
    return [width * index // count for index in range(count + 1)]


def trimmed(part: Part, columns: slice) -> Part:
    """Return a part that yields only these columns of its blocks."""
    return replace(part, read=partial(_trimmed, part.read, columns))


def _from_whole_rows(source: Source, sizing: PartSizing, columns: slice) -> Iterator[Part]:
    return (trimmed(part, columns) for part in source.parts(sizing))


def _trimmed(read: Callable[..., Iterator[Block]], columns: slice, *chunks: Any) -> Iterator[Block]:
    return (replace(block, values=block.values[:, columns]) for block in read(*chunks))


def _one_after_another(reads: Sequence[tuple[Any, int]], *chunks: Any) -> Iterator[Block]:
    """Call each reader with its own number of the chunks."""
    values = iter(chunks)
    for read, count in reads:
        yield from read(*islice(values, count))
