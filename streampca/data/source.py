"""What every input is turned into: a Source, cut into picklable parts that yield blocks."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.labels import NO_LABELS, RowLabels
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema
from streampca.fs.fetch.wanted import Wanted

log = logging.getLogger("streampca")

# Words the position of a block's row for a message, such as "x.csv, line 12".
Place = Callable[[int], str]


@dataclass(frozen=True, kw_only=True)
class Block:
    """Rows in memory, dense or CSR. The memory may be reused for the next block."""

    values: Any
    place: Place
    weights: Array | None = None
    keep: Any = None  # an Arrow table of the columns that go beside the scores

    def rows(self, start: int, stop: int | None = None) -> Block:
        """Return some of the rows, with their weights and kept columns."""
        chosen = slice(start, stop)
        return Block(
            values=self.values[chosen],
            place=further_on(self.place, start),
            weights=None if self.weights is None else self.weights[chosen],
            keep=None if self.keep is None else self.keep[chosen],
        )

    def split(self, most_rows: int) -> Iterator[Block]:
        """Yield the same rows in blocks of at most `most_rows`."""
        length = self.values.shape[0]
        if length <= most_rows:
            yield self
            return
        for start in range(0, length, most_rows):
            yield self.rows(start, start + most_rows)


@dataclass(frozen=True, kw_only=True)
class Part:
    """A recipe for reading some rows: for stored data a path and a range, never a handle."""

    read: Callable[..., Iterator[Block]]
    nbytes: int  # its share of Source.nbytes
    memory: int  # the peak while it is read
    rows: int | None  # None if only reading can tell
    needs: tuple[Any, ...] = ()  # keys of Source.graph, whose values are passed to `read`
    # Names the bytes that `read` will ask `fetch_each` for, so that they can be fetched ahead.
    wanted: Callable[[], Sequence[Wanted]] = tuple
    folder: str = ""  # its partition, relative to the input
    # Of a slab, the features that it holds. Empty for a part that holds whole rows.
    columns: slice = field(default_factory=lambda: slice(0, 0))
    number: int = 0  # its position in the pass, set by the engine

    @property
    def is_slab(self) -> bool:
        """Whether the part holds every row of some features."""
        return bool(self.columns.stop)

    @property
    def extent(self) -> int:
        """How far the part advances a pass, in the data's own terms.

        That is features for a slab, else rows, else bytes where the rows are not known. The sum
        over the parts before a given point is the same however the source is cut.
        """
        if self.is_slab:
            return int(self.columns.stop - self.columns.start)
        return self.nbytes if self.rows is None else self.rows


@dataclass(frozen=True, kw_only=True)
class PartSizing:
    """How a source is asked to cut itself. It never depends on the number of workers."""

    part_bytes: int
    block_rows: int  # blocks shorter than this cost time
    room: int  # the most bytes that one block should take, where there is a choice
    span: range | None = None  # only this Band of the rows
    # Where a resumed pass goes on, as a sum of extents. A slab or a part with unknown rows must
    # not reach across it. Other parts may, because their first rows can be skipped.
    boundary: int = 0
    # Whether parts should add up to multiples of `part_bytes`, even if their lengths then differ.
    keeps_pace: bool = False


# Asks for as few parts and blocks as the source allows.
WHOLE = PartSizing(part_bytes=1 << 62, block_rows=1 << 40, room=1 << 62)


@dataclass(frozen=True, kw_only=True)
class Band:
    """Rows of a stored array that can change without the others."""

    span: range  # along the first row axis
    rows: int
    stamp: str


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What can be done with a source. The engine and the jobs ask this, never what kind it is."""

    rereadable: bool  # whether a second pass is possible
    travels: bool  # whether its parts can be read in another process
    # Whether reading costs nothing. Results are then returned in memory, and not lazily.
    in_memory: bool = False
    # Whether all the rows of a task's parts are in memory before the task starts.
    parts_hold_rows: bool = False

    def __and__(self, other: Capabilities) -> Capabilities:
        """Return what can be done with the rows of both sources together."""
        return Capabilities(
            rereadable=self.rereadable and other.rereadable,
            travels=self.travels and other.travels,
            in_memory=self.in_memory and other.in_memory,
            parts_hold_rows=self.parts_hold_rows or other.parts_hold_rows,
        )


# Data in memory does not travel, because sending it would cost more than multiplying it.
IN_MEMORY = Capabilities(rereadable=True, travels=False, in_memory=True)
IN_THIS_PROCESS = Capabilities(rereadable=True, travels=False)
IN_FILES = Capabilities(rereadable=True, travels=True)
COMPUTED_BY_DASK = Capabilities(rereadable=True, travels=True, parts_hold_rows=True)
READ_ONCE = Capabilities(rereadable=False, travels=False, parts_hold_rows=True)


@dataclass(frozen=True, kw_only=True)
class Source:
    """Rows of numbers, whatever their format: what they are, and how to cut them into parts."""

    name: str
    schema: Schema
    provenance: Provenance
    capabilities: Capabilities
    dtype: np.dtype
    rows: int | None
    nbytes: int | None
    parts: Callable[[PartSizing], Iterator[Part]]

    # The parts of a range of features, where reading them is cheaper than reading everything.
    narrowed: Callable[[PartSizing, slice], Iterator[Part]] | None = None
    # Whether decoding is so slow (text, gzip) that a copy on scratch disk pays for a second pass.
    slow_to_decode: bool = False
    chunk_width: int = 1  # the features that are stored together
    density: float | None = None  # of sparse input
    graph: Mapping[Any, Any] = field(default_factory=dict)  # computes what the parts need
    bands: Callable[[], list[Band]] | None = None
    notes: tuple[str, ...] = ()  # for the user, on how the input was understood
    keep: Any = None  # the Arrow schema of Block.keep
    new_columns: tuple[str, ...] = ()  # numeric columns that were passed over, as Request allows
    labels: RowLabels = NO_LABELS
    # The same for the stored columns, before any are chosen, such as AnnData's `var`.
    feature_labels: RowLabels = NO_LABELS
    # Ends a stream after a failure. A database would else wait for its result to be read.
    abandon: Callable[[], None] | None = None

    def log_notes(self) -> None:
        """Tell the user how the input was understood."""
        for note in self.notes:
            log.info(note)

    def first_row(self, sizing: PartSizing) -> int:
        """Return the row at which the parts begin, which is 0 unless one band is asked for."""
        if not (sizing.span and self.bands):
            return 0
        return sum(band.rows for band in self.bands() if band.span.start < sizing.span.start)

    def map_blocks(self, change: Callable[[Block], Block], copies: int = 1) -> Source:
        """Return a source whose blocks have gone through `change`.

        `change` must be picklable, and may make up to `copies` float64 copies of a block.
        """
        growth = 1 + copies * max(8 // self.dtype.itemsize, 1) / 2

        def parts(sizing: PartSizing) -> Iterator[Part]:
            for part in self.parts(sizing):
                read = partial(_read_changed, change, part.read)
                yield replace(part, read=read, memory=int(part.memory * growth))

        return replace(self, parts=parts, narrowed=None)


def rows_of(several: Sequence[Part | Source]) -> int | None:
    """Return the total of their rows, or None if any of them does not know its own."""
    counts = [each.rows for each in several if each.rows is not None]
    return sum(counts) if len(counts) == len(several) else None


def row_place(origin: str, start: int) -> Place:
    """Return the Place of a block that begins at row `start` of `origin`."""
    return partial(_row_place, origin, start)


def further_on(place: Place, start: int) -> Place:
    """Return the Place of the rows from `start` on."""
    return partial(_place_further_on, place, start)


def place_among(place: Place, passing: Array) -> Place:
    """Return the Place of the rows that pass. It holds one bit a row, as blocks may be kept."""
    return partial(_place_of_passing, place, np.packbits(passing))


def _read_changed(
    change: Callable[[Block], Block], read: Callable[..., Iterator[Block]], *chunks: Any
) -> Iterator[Block]:
    return map(change, read(*chunks))


def _place_further_on(place: Place, start: int, row: int) -> str:
    return place(start + row)


def _place_of_passing(place: Place, bits: Array, row: int) -> str:
    return place(int(np.flatnonzero(np.unpackbits(bits))[row]))


def _row_place(origin: str, start: int, row: int) -> str:
    return f"{origin}, row {start + row:,}"
