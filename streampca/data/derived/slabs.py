"""Cutting a source the other way: every row of some features at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from typing import Any

from streampca.data.source import Block, Part, PartSizing, Source

_SLAB_BYTES = 64 << 20


def slabs(source: Source, rows: int, least_width: int, sizing: PartSizing) -> Iterator[Part]:
    """Slabs follow the chunks where they can. Where they cannot, they are as wide as there is
    room for, since each of them then reads everything."""
    width = source.schema.width
    chunk = source.chunk_width if source.narrowed else width
    most = max(2 * sizing.room // (8 * rows), 1)
    wanted = max(min(sizing.part_bytes, _SLAB_BYTES) // (8 * rows), least_width)
    if chunk <= most:
        span = chunk * max(min(wanted, most) // chunk, 1)
        cuts = [*range(0, width, span), width]
    else:
        count = 2 * -(-width // (2 * most))
        cuts = sorted({width * index // count for index in range(count + 1)})
    for start, stop in pairwise(sorted({*cuts, min(sizing.boundary, width)})):
        columns = slice(start, stop)
        narrowed = source.narrowed or partial(_from_whole_rows, source)
        parts = list(narrowed(replace(sizing, boundary=0), columns))
        needs = tuple(need for part in parts for need in part.needs)
        reading = (sum if needs else max)(part.memory for part in parts)
        read = partial(_one_after_another, [(part.read, len(part.needs)) for part in parts])
        share = (source.nbytes or 0) * (stop - start) // width
        yield Part(
            read=read,
            nbytes=share,
            memory=reading + 8 * rows * (stop - start),
            rows=rows,
            needs=needs,
            columns=columns,
        )


def trimmed(part: Part, columns: slice) -> Part:
    return replace(part, read=partial(_trimmed, part.read, columns))


def _from_whole_rows(source: Source, sizing: PartSizing, columns: slice) -> Iterator[Part]:
    return (trimmed(part, columns) for part in source.parts(sizing))


def _trimmed(read: Callable[..., Iterator[Block]], columns: slice, *chunks: Any) -> Iterator[Block]:
    return (replace(block, values=block.values[:, columns]) for block in read(*chunks))


def _one_after_another(reads: Sequence[tuple[Any, int]], *chunks: Any) -> Iterator[Block]:
    values = iter(chunks)
    for read, count in reads:
        yield from read(*islice(values, count))
