"""CSV and its kin. A plain file is cut into byte ranges that are parsed in parallel."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema
from streampca.data.source import (
    IN_FILES,
    Block,
    Part,
    PartSizing,
    Source,
)
from streampca.errors import InputError
from streampca.formats.listing import File
from streampca.formats.tables.csv import text_bytes
from streampca.formats.tables.csv.dialect import Layout, find_layout
from streampca.formats.tables.csv.piece import Piece, place_in
from streampca.formats.tables.hive import Keys
from streampca.formats.tables.selection import Header, Selection, select
from streampca.fs.locations import Location

_PIECE_BYTES = 4 << 20
# A piece as read and as parsed, and its one-digit cells as two copies in float64.
_GROWTH = 14


def open_text(files: Sequence[File], reading: ReadOptions, expected: Schema | None) -> Source:
    keys = Keys.of_each(files)
    named = bool(expected.names) if expected is not None and expected.is_table else None
    layouts = ((at, find_layout(file.location, reading, named)) for at, file in enumerate(files))
    first, layout = next(((at, found) for at, found in layouts if found.has_rows), (0, None))
    if layout is None:
        layout = find_layout(files[0].location, reading)
        if expected is None or not layout.named:
            raise InputError(f"{files[0].location}: has no rows of data.")
    if named and not layout.named and reading.header is None:
        raise InputError(
            f"{files[first].location}: has no header, but the model's features have names. "
            "To match them by position, pass --no-header (header=False)."
        )
    selection, features, note = select(
        _header(files[first].location, layout, keys[first]), reading, expected
    )
    if layout.titles:
        note += f" Lines passed over above the table: {layout.titles}."
    if selection.keep:  # as text, so that leading zeros and long ids survive
        stored = [
            (f.name, pa.string()) if f.name in layout.schema.names else f for f in selection.keep
        ]
        selection = replace(selection, keep=pa.schema(stored))
    options = replace(reading, preprocess=None).remembered()

    def parts(sizing: PartSizing) -> Iterator[Part]:
        piece = max(min(_PIECE_BYTES, sizing.room // 8), 1 << 18)
        span = max(sizing.part_bytes, 4 * piece)
        before = 0
        for at, file in enumerate(files):
            plain = not text_bytes.compression(file.location)
            asked = min(piece, 2 * file.size) if plain else piece
            reader = _Reader(file.location, selection, keys[at], options, layout, asked)
            memory = _GROWTH * piece + 8 * text_bytes.LOOKAHEAD
            own, cuts = layout if at == first else None, [0, file.size]
            if plain:
                memory = min(memory, _GROWTH * file.size + text_bytes.LOOKAHEAD)
                if file.size > 1.5 * span:
                    own = own or reader.find_layout()
                    count = 1 if text_bytes.is_wide(own.encoding) else round(file.size / span)
                    cuts = [file.size * index // count for index in range(count + 1)]
            if 0 < sizing.boundary - before < file.size:
                cuts = sorted({*cuts, sizing.boundary - before})
            before += file.size
            for start, stop in pairwise(cuts):
                read = partial(reader, own, (start, stop, file.size) if len(cuts) > 2 else None)
                yield Part(
                    read=read, nbytes=stop - start, memory=memory, rows=None, folder=file.folder
                )

    return Source(
        name=str(files[0].location),
        schema=features,
        dtype=np.dtype(np.float64),
        rows=None,
        nbytes=sum(file.size for file in files),
        capabilities=IN_FILES,
        parts=parts,
        provenance=Provenance.of_files(file.dependency for file in files),
        notes=(note,),
        keep=selection.keep,
    )


def _header(file: Location, layout: Layout, keys: Keys) -> Header:
    return Header(
        str(file),
        keys.extend(layout.schema),
        None,
        keys.labels(layout.schema),
        layout.named,
        layout.blank,
    )


@dataclass(frozen=True)
class _Reader:
    file: Location
    selection: Selection
    keys: Keys
    reading: ReadOptions
    first: Layout  # of the file that the columns were chosen from
    piece_bytes: int

    def find_layout(self) -> Layout:
        """Where a file alone is ambiguous, the first one settles it."""
        reading = self.reading
        if self.first.notation.decimal == "," and reading.decimal is None:
            with suppress(InputError):
                layout = find_layout(self.file, replace(reading, decimal=","), self.first.named)
                if layout.separator == self.first.separator:
                    return replace(layout, notation=self.first.notation)
        return find_layout(self.file, reading, self.first.named)

    def __call__(self, layout: Layout | None, span: tuple[int, int, int] | None) -> Iterator[Block]:
        layout = layout or self.find_layout()
        if not layout.has_rows:
            return
        if not self.first.named and len(layout.schema) != len(self.first.schema):
            raise InputError(
                f"{self.file}: has {len(layout.schema)} columns, but {self.selection.origin} has "
                f"{len(self.first.schema)}. Without a header they cannot be matched."
            )
        names = self.selection.locate(_header(self.file, layout, self.keys))
        marks = (layout.separator.encode(), layout.newline)
        with text_bytes.opened(self.file, layout.encoding) as stream:
            offset, length, ends_file = layout.start, None, True
            if span:
                start, stop = (
                    text_bytes.next_row(stream, at, span[2], *marks) if at > offset else offset
                    for at in span[:2]
                )
                offset, length, ends_file = (
                    stream.seek(start),
                    max(stop - start, 0),
                    stop == span[2],
                )
            else:
                stream.read(offset)
            for raw, last in text_bytes.pieces(stream, length, self.piece_bytes, *marks):
                piece = Piece.of(self.file, layout, offset, raw)
                place = partial(place_in, self.file, layout, offset, len(raw))
                if last and ends_file:
                    piece.refuse_total_row()
                for batch in piece.parse(names, len(self.selection.numeric)):
                    columns = self.keys.columns(batch, names)
                    yield self.selection.block(columns, place, layout.notation)
                offset += len(raw)
