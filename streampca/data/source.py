"""What every input is turned into: features, and small picklable parts that yield blocks."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.schema import Features
from streampca.errors import DataWarning, InputTypeError
from streampca.fs.locations import Location

log = logging.getLogger("streampca")


@dataclass(frozen=True)
class Block:
    """Rows in memory, dense or CSR. The memory may be reused for the next block."""

    values: Any
    place: Callable[[int], str]  # words a row's position for a message
    weights: Array | None = None
    keep: Any = None  # an Arrow table of the columns that go beside the scores

    def split(self, rows: int) -> Iterator[Block]:
        if self.values.shape[0] <= rows:
            yield self
            return
        for start in range(0, self.values.shape[0], rows):
            cut = slice(start, start + rows)
            weights, keep = (None if v is None else v[cut] for v in (self.weights, self.keep))
            yield Block(self.values[cut], partial(_further, self.place, start), weights, keep)


@dataclass(frozen=True)
class Part:
    """A recipe for reading some rows: for stored data a path and a range, never a handle."""

    read: Callable[..., Iterator[Block]]
    nbytes: int  # its share of Source.nbytes
    memory: int  # the peak while it is read
    rows: int | None
    needs: tuple[Any, ...] = ()  # keys of Source.graph, whose values are passed to `read`
    folder: str = ""  # its partition, relative to the input
    # Of a slab, the features that it holds.
    columns: slice = field(default_factory=lambda: slice(0, 0))
    number: int = 0  # its position in the pass, set by the engine


@dataclass(frozen=True)
class Grain:
    """How a source is asked to cut itself. It never depends on the number of workers."""

    part_bytes: int
    block_rows: int  # blocks shorter than this cost time
    room: int  # the most that one block should take, where there is a choice
    span: range | None = None  # only this Band of the rows


WHOLE = Grain(1 << 62, 1 << 40, 1 << 62)


def rows_of(parts: Sequence[Part | Source]) -> int | None:
    counts = [part.rows for part in parts if part.rows is not None]
    return sum(counts) if len(counts) == len(parts) else None


@dataclass(frozen=True)
class Band:
    """Rows of a stored array that can change without the others."""

    span: range  # along the first sample axis
    rows: int
    stamp: str


class Storage(Enum):
    MEMORY = "memory"  # in this process; results are returned in memory
    PRIVATE = "private"  # read on demand, but by this process only
    FILES = "files"
    DASK = "dask"
    STREAM = "stream"  # can be read once


@dataclass(frozen=True)
class Source:
    name: str
    features: Features
    dtype: np.dtype
    rows: int | None
    nbytes: int | None
    storage: Storage
    parts: Callable[[Grain], Iterator[Part]]
    # The parts of a range of features, where reading them is cheaper than reading everything.
    narrowed: Callable[[Grain, slice], Iterator[Part]] | None = None
    chunk_width: int = 1  # in features
    density: float | None = None  # of sparse input
    graph: Mapping[Any, Any] = field(default_factory=dict)
    locations: Sequence[Location] = ()  # those of batches become known as they are read
    # Changes whenever the data does. None where that cannot be told.
    stamp: Callable[[], str] | None = None
    bands: Callable[[], list[Band]] | None = None
    notes: tuple[str, ...] = ()
    cautions: Callable[[], list[str]] = list
    keep: Any = None  # the Arrow schema of Block.keep
    # Puts the input's row labels on an array of results with the given column names.
    # Where the columns are features, those come too.
    label: Callable[[Any, Sequence[str], Features | None], Any] | None = None

    @property
    def remote(self) -> bool:
        return any(not location.local for location in self.locations[:1])

    def log_notes(self) -> None:
        for note in self.notes:
            log.info(note)

    def warn(self) -> None:
        for line in self.cautions():
            warnings.warn(line, DataWarning, stacklevel=2)

    def map_blocks(self, change: Callable[[Block], Block], copies: int = 1) -> Source:
        """`change` is picklable, and makes up to `copies` float64 copies of a block."""
        growth = 1 + copies * max(8 // self.dtype.itemsize, 1) / 2

        def parts(grain: Grain) -> Iterator[Part]:
            for part in self.parts(grain):
                read = partial(_changed, change, part.read)
                yield replace(part, read=read, memory=int(part.memory * growth))

        return replace(self, parts=parts, narrowed=None)


def _changed(
    change: Callable[[Block], Block], read: Callable[..., Iterator[Block]], *chunks: Any
) -> Iterator[Block]:
    return map(change, read(*chunks))


def row_place(origin: str, start: int) -> Callable[[int], str]:
    return partial(_row_place, origin, start)


def _further(place: Callable[[int], str], start: int, row: int) -> str:
    return place(start + row)


def _row_place(origin: str, start: int, row: int) -> str:
    return f"{origin}, row {start + row:,}"


def check_real(dtype: np.dtype, origin: object) -> None:
    if dtype.kind == "c":
        raise InputTypeError(f"{origin}: Complex data not supported. Pass real numbers.")
    if dtype.kind not in "biuf":
        raise InputTypeError(f"{origin}: holds {dtype} values, not numbers. Pass real numbers.")
