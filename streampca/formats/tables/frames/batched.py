"""What all frames share once they give Arrow batches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema
from streampca.data.source import Block, Capabilities, Part, PartSizing, Source, row_place
from streampca.formats.format import Request
from streampca.formats.tables.choosing import select
from streampca.formats.tables.decoding import decode
from streampca.formats.tables.filtering import passing_rows
from streampca.formats.tables.header import Header
from streampca.formats.tables.hive import NO_KEYS
from streampca.formats.tables.selection import Selection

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
    notes: tuple[str, ...]
    located: list[str]  # the frame's spelling of the selected columns
    names: list[str]  # those that it stores, each once: what its batches must hold

    @classmethod
    def of(cls, header: Header, request: Request) -> "Frame":
        """Choose the columns."""
        selection, features, notes = select(header, request)
        unlocated = cls(
            name=header.name,
            selection=selection,
            features=features,
            notes=notes,
            located=[],
            names=[],
        )
        return unlocated.for_file(header)

    def for_file(self, header: Header) -> "Frame":
        """Return the same choice for one file of the input, which may have other columns."""
        located = self.selection.locate(header)
        stored = [name for name in dict.fromkeys(located) if name in header.kind_of]
        return replace(self, located=located, names=stored)

    def passing(self, table: Any, origin: str) -> Array | None:
        """Return whether each row of an Arrow table meets `where`, or None if there is none."""
        if not self.selection.filters:
            return None
        names = [self.located[position] for position in self.selection.compared]
        stored = table.select([name for name in self.names if name in names] or self.names[:1])
        pieces, start = [np.empty(0, bool)], 0
        for batch in stored.to_batches(_MOST_BATCH_ROWS):
            columns = NO_KEYS.columns(batch, names).columns
            pieces.append(passing_rows(self.selection.filters, columns, row_place(origin, start)))
            start += len(batch)
        return np.concatenate(pieces)

    def batch_rows(self, sizing: PartSizing) -> int:
        """Return how many rows to decode at a time."""
        rows = max(sizing.block_rows, _BATCH_BYTES // self.selection.row_bytes)
        return min(rows, _MOST_BATCH_ROWS)

    def memory(self, sizing: PartSizing) -> int:
        """Return what decoding takes: a batch, its rows that pass, its block and the one before."""
        copies = 4 if self.selection.filters else 3
        return copies * self.batch_rows(sizing) * self.selection.row_bytes

    def source(
        self,
        parts: Callable[[PartSizing], Iterator[Part]],
        *,
        capabilities: Capabilities,
        provenance: Provenance,
        nbytes: int,
        rows: int | None = None,
    ) -> Source:
        """Return the source that has these parts.

        Under `where` their rows become unknown. Data in memory must count those that pass.
        """
        if self.selection.filters and not capabilities.in_memory:
            parts, rows = partial(_uncounted, parts), None
        return Source(
            name=self.name,
            schema=self.features,
            dtype=self.selection.dtype,
            rows=rows,
            nbytes=nbytes,
            capabilities=capabilities,
            parts=parts,
            provenance=provenance,
            notes=self.notes,
            labels=self.selection.labels,
            new_columns=self.selection.passed_over,
            keep=self.selection.keep,
        )

    def reader(
        self, batches: Callable[..., Iterable[Any]], *, origin: str, first_row: int = 0
    ) -> "BatchReader":
        """Return a part's `read`, given a function that makes its batches."""
        return BatchReader(
            batches=batches,
            selection=self.selection,
            names=self.located,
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
            columns = NO_KEYS.columns(batch, self.names)
            yield from decode(self.selection, columns, row_place(self.origin, start))
            start += len(batch)


def _uncounted(parts: Callable[[PartSizing], Iterator[Part]], sizing: PartSizing) -> Iterator[Part]:
    return (replace(part, rows=None) for part in parts(sizing))
