"""What all frames share once they give Arrow batches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from streampca.data.provenance import Provenance
from streampca.data.schema import Schema
from streampca.data.source import Block, Capabilities, Part, PartSizing, Source, row_place
from streampca.formats.format import Request
from streampca.formats.tables.decoding import decode
from streampca.formats.tables.header import Header
from streampca.formats.tables.selection import Selection, select

# What a partition or a file is taken to hold, where only reading it can tell.
GUESSED_BYTES = 32 << 20
_BATCH_BYTES = 4 << 20  # long enough that the work for each column does not show
_MOST_BATCH_ROWS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Frame:
    """A frame whose columns have been chosen."""

    name: str
    selection: Selection
    features: Schema
    note: str
    names: list[str]  # the frame's spelling of the selected columns

    @classmethod
    def of(cls, header: Header, request: Request) -> "Frame":
        """Choose the columns."""
        selection, features, note = select(header, request)
        names = selection.locate(header)
        return cls(name=header.name, selection=selection, features=features, note=note, names=names)

    def batch_rows(self, sizing: PartSizing) -> int:
        """Return how many rows to decode at a time."""
        rows = max(sizing.block_rows, _BATCH_BYTES // self.selection.row_bytes)
        return min(rows, _MOST_BATCH_ROWS)

    def memory(self, sizing: PartSizing) -> int:
        """Return what decoding takes: a batch, its block, and the block before."""
        return 3 * self.batch_rows(sizing) * self.selection.row_bytes

    def source(
        self,
        parts: Callable[[PartSizing], Iterator[Part]],
        *,
        capabilities: Capabilities,
        provenance: Provenance,
        nbytes: int,
        rows: int | None = None,
    ) -> Source:
        """Return the source that has these parts."""
        return Source(
            name=self.name,
            schema=self.features,
            dtype=self.selection.dtype,
            rows=rows,
            nbytes=nbytes,
            capabilities=capabilities,
            parts=parts,
            provenance=provenance,
            notes=(self.note,),
            keep=self.selection.keep,
        )

    def reader(
        self, batches: Callable[..., Iterable[Any]], *, origin: str, first_row: int = 0
    ) -> "BatchReader":
        """Return a part's `read`, given a function that makes its batches."""
        return BatchReader(
            batches=batches,
            selection=self.selection,
            names=self.names,
            origin=origin,
            first_row=first_row,
        )


@dataclass(frozen=True, kw_only=True)
class BatchReader:
    """Decodes the batches of one part when it is called."""

    batches: Callable[..., Iterable[Any]]
    selection: Selection
    names: list[str]
    origin: str
    first_row: int

    def __call__(self, *needed: Any) -> Iterator[Block]:
        start = self.first_row
        for batch in filter(len, self.batches(*needed)):
            columns = batch if batch.schema.names == self.names else batch.select(self.names)
            yield from decode(self.selection, columns, row_place(self.origin, start))
            start += len(batch)
