"""The features of several sources that have the same rows, side by side."""

import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema
from streampca.data.source import Band, Block, Part, PartSizing, Place, Source
from streampca.fs.digests import digest
from streampca.fs.fetch.wanted import Wanted

# A joined part is held as one block. Larger ones are no faster to multiply.
_MOST_PART_BYTES = 16 << 20


def side_by_side(sources: Sequence[Source], schema: Schema, name: str) -> Source:
    """Join dense sources by columns. The caller has made sure that their rows are the same."""
    joined = _Joined(sources=sources, dtype=np.result_type(*(each.dtype for each in sources)))
    graphs: list[Any] = [source.graph for source in sources if source.graph]
    return Source(
        name=name,
        schema=schema,
        provenance=Provenance.joined([source.provenance for source in sources]),
        capabilities=reduce(operator.and_, (source.capabilities for source in sources)),
        dtype=joined.dtype,
        rows=sources[0].rows,
        nbytes=sum(source.nbytes or 0 for source in sources),
        parts=joined.parts,
        narrowed=joined.narrowed if all(source.narrowed for source in sources) else None,
        slow_to_decode=any(source.slow_to_decode for source in sources),
        chunk_width=max(source.chunk_width for source in sources),
        graph=ChainMap(*graphs),
        bands=joined.bands if all(source.bands for source in sources) else None,
    )


@dataclass(frozen=True, kw_only=True)
class _Strip:
    """The parts of one source that hold the rows of a joined part."""

    parts: Sequence[Part]
    skipped: int  # the rows of the first part that come before those
    width: int


@dataclass(frozen=True, kw_only=True)
class _Joined:
    """Cuts the sources into parts that hold the same rows of each."""

    sources: Sequence[Source]
    dtype: np.dtype

    def parts(self, sizing: PartSizing) -> Iterator[Part]:
        """Yield parts that hold whole rows."""
        return self._zipped([(each.parts, each.schema.width) for each in self.sources], sizing)

    def narrowed(self, sizing: PartSizing, columns: slice) -> Iterator[Part]:
        """Yield parts of some features, which read only the sources that have them."""
        cuts, stop = [], 0
        for source in self.sources:
            start, stop = stop, stop + source.schema.width
            own = slice(max(columns.start, start) - start, min(columns.stop, stop) - start)
            if own.start < own.stop:
                cuts.append((partial(_narrowed, source, own), own.stop - own.start))
        return self._zipped(cuts, sizing)

    def bands(self) -> list[Band]:
        """Return the bands that the sources have in common, each as short as it can be."""
        several = [source.bands() for source in self.sources if source.bands]
        ends = set.intersection(*({band.span.stop for band in bands} for bands in several))
        joined, start, remaining = [], 0, list(map(iter, several))
        for end in sorted(ends):
            inside = [list(_bands_up_to(end, bands)) for bands in remaining]
            stamp = digest([[band.stamp for band in bands] for bands in inside])
            rows = sum(band.rows for band in inside[0])
            joined.append(Band(span=range(start, end), rows=rows, stamp=stamp))
            start = end
        return joined

    def _zipped(
        self, cuts: Sequence[tuple[Callable[[PartSizing], Iterator[Part]], int]], sizing: PartSizing
    ) -> Iterator[Part]:
        """Yield joined parts, given each source's way to cut itself and its width."""
        if len(cuts) == 1:
            yield from cuts[0][0](sizing)
            return
        widths = [width for _, width in cuts]
        several = [list(cut(_share_of(sizing, width / sum(widths)))) for cut, width in cuts]
        starts = [np.cumsum([0, *(part.rows or 0 for part in parts)]) for parts in several]
        edges = _edges(starts, most_rows=sizing.room // (sum(widths) * self.dtype.itemsize))
        for start, stop in pairwise(edges):
            strips = []
            for parts, firsts, width in zip(several, starts, widths, strict=True):
                first = int(np.searchsorted(firsts, start, "right")) - 1
                some = parts[first : int(np.searchsorted(firsts, stop))]
                strips.append(_Strip(parts=some, skipped=start - int(firsts[first]), width=width))
            yield self._part(strips, stop - start)

    def _part(self, strips: Sequence[_Strip], rows: int) -> Part:
        parts = [part for strip in strips for part in strip.parts]
        needs = tuple(need for part in parts for need in part.needs)
        # Chunks that Dask computes are all there at once. Other parts are read in turn.
        reading = (sum if needs else max)([part.memory for part in parts])
        nbytes = sum(
            sum(part.nbytes for part in strip.parts)
            * rows
            // sum(part.rows or 0 for part in strip.parts)
            for strip in strips
        )
        return Part(
            read=partial(_read_joined, strips, rows, self.dtype),
            wanted=partial(_all_wanted, parts),
            nbytes=nbytes,
            # The block before may still be in use.
            memory=reading + 2 * rows * sum(each.width for each in strips) * self.dtype.itemsize,
            rows=rows,
            needs=needs,
        )


def _edges(starts: Sequence[Array], most_rows: int) -> list[int]:
    """Return the rows at which joined parts begin and end, given those of each source's parts.

    A part that reaches across an edge is read on both sides. So the longest parts set the edges,
    unless there is no room for so many rows of the other sources.
    """
    fitting = [each for each in starts if np.diff(each).max(initial=0) <= most_rows]
    chosen = min(fitting, key=len) if fitting else max(starts, key=len)
    return list(np.unique(chosen).tolist())


def _share_of(sizing: PartSizing, share: float) -> PartSizing:
    """Return the sizing for a source that has this share of the features."""
    part_bytes = min(sizing.part_bytes, _MOST_PART_BYTES, sizing.room // 2)
    room = sizing.room // 2  # the other half is for the joined copy
    return replace(
        sizing, part_bytes=max(int(part_bytes * share), 1), room=max(int(room * share), 1)
    )


def _narrowed(source: Source, columns: slice, sizing: PartSizing) -> Iterator[Part]:
    assert source.narrowed
    return source.narrowed(sizing, columns)


def _bands_up_to(end: int, bands: Iterator[Band]) -> Iterator[Band]:
    for band in bands:
        yield band
        if band.span.stop == end:
            return


def _all_wanted(parts: Sequence[Part]) -> list[Wanted]:
    return [wanted for part in parts for wanted in part.wanted()]


def _read_joined(
    strips: Sequence[_Strip], rows: int, dtype: np.dtype, *chunks: Any
) -> Iterator[Block]:
    """Yield one block, which is filled from one source after another."""
    out = np.empty((rows, sum(strip.width for strip in strips)), dtype)
    values, right = iter(chunks), 0
    places: list[tuple[int, Place]] = []
    for strip in strips:
        left, right, stop = right, right + strip.width, -strip.skipped
        reads = [partial(part.read, *islice(values, len(part.needs))) for part in strip.parts]
        for block in chain.from_iterable(read() for read in reads):
            start, stop = stop, stop + block.values.shape[0]
            if stop > 0:
                some = block.values[max(-start, 0) : rows - start]
                out[max(start, 0) : stop, left:right] = some
                if not left:
                    places.append((start, block.place))
            if stop >= rows:
                break
    yield Block(values=out, place=partial(_place_among, places))


def _place_among(places: Sequence[tuple[int, Place]], row: int) -> str:
    """Word a row's place as the first source does."""
    start, place = next(each for each in reversed(places) if each[0] <= row)
    return place(row - start)
