"""Opening text files. A plain one is cut into byte ranges that are parsed in parallel."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema
from streampca.data.source import IN_FILES, Part, PartSizing, Source
from streampca.errors import InputError
from streampca.formats.listing import File
from streampca.formats.tables.csv import text_bytes
from streampca.formats.tables.csv.dialect import Dialect, sniff
from streampca.formats.tables.csv.reader import Reader, header_of
from streampca.formats.tables.hive import Keys
from streampca.formats.tables.selection import select

# Longer pieces fall out of the cache, and in shorter ones the work for each column shows.
_LONGEST_PIECE, _SHORTEST_PIECE = 4 << 20, 1 << 18
_FEWEST_PIECES_IN_PART = 4  # finding a part's first row costs about as much as reading a piece
# A piece as read and as parsed, and its one-digit cells as two copies in float64.
_GROWTH = 14
# A row's cells as Python strings, and the tables that look up a column by its name.
_COLUMN_BYTES = 300


def open_text(files: Sequence[File], reading: ReadOptions, expected: Schema | None) -> Source:
    """Open text files as one table. Each may have a dialect of its own."""
    keys = Keys.of_each(files)
    first, dialect = _first_with_rows(files, reading, expected)
    header = header_of(files[first].location, dialect, keys[first])
    selection, features, note = select(header, reading, expected)
    if dialect.titles:
        note += f" Lines passed over above the table: {dialect.titles}."
    if selection.keep:  # as text, so that leading zeros and long ids survive
        stored = set(dialect.names)
        keep = (
            field.with_type(pa.string()) if field.name in stored else field
            for field in selection.keep
        )
        selection = replace(selection, keep=pa.schema(keep))
    text_options = replace(reading, preprocess=None).remembered()

    def parts(sizing: PartSizing) -> Iterator[Part]:
        before = 0
        for position, file in enumerate(files):
            reader = Reader(
                file=file.location,
                file_size=file.size,
                span=None,
                dialect=dialect if position == first else None,
                first_dialect=dialect,
                reading=text_options,
                selection=selection,
                keys=keys[position],
                piece_bytes=max(min(_LONGEST_PIECE, sizing.room // 8), _SHORTEST_PIECE),
            )
            yield from _parts(file, reader, replace(sizing, boundary=sizing.boundary - before))
            before += file.size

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


def _first_with_rows(
    files: Sequence[File], reading: ReadOptions, expected: Schema | None
) -> tuple[int, Dialect]:
    """Return the position and the dialect of the file that the columns are chosen from."""
    named = bool(expected.names) if expected is not None and expected.is_table else None
    for position, file in enumerate(files):
        dialect = sniff(file.location, reading, named)
        if not dialect.has_rows:
            continue
        if named and not dialect.named and reading.header is None:
            raise InputError(
                f"{file.location}: has no header, but the model's features have names. "
                "To match them by position, pass --no-header (header=False)."
            )
        return position, dialect
    dialect = sniff(files[0].location, reading)
    if expected is None or not dialect.named:
        raise InputError(f"{files[0].location}: has no rows of data.")
    return 0, dialect


def _parts(file: File, reader: Reader, sizing: PartSizing) -> Iterator[Part]:
    """Cut one file. The boundary counts from its first byte."""
    piece_bytes = reader.piece_bytes
    memory = _GROWTH * piece_bytes + 8 * text_bytes.LOOKAHEAD
    cuts = [0, file.size]
    if not text_bytes.compression(file.location):
        reader = replace(reader, piece_bytes=min(piece_bytes, 2 * file.size))
        memory = min(memory, _GROWTH * file.size + text_bytes.LOOKAHEAD)
        count = round(file.size / max(sizing.part_bytes, _FEWEST_PIECES_IN_PART * piece_bytes))
        inner = {file.size * index // count for index in range(1, count)}
        if 0 < sizing.boundary < file.size:
            inner.add(sizing.boundary)
        if inner:
            dialect = reader.sniffed()
            reader = replace(reader, dialect=dialect)
            if not text_bytes.is_wide(dialect.encoding):
                cuts = [0, *sorted(inner), file.size]
    for start, stop in pairwise(cuts):
        yield Part(
            read=replace(reader, span=range(start, stop)) if len(cuts) > 2 else reader,
            nbytes=stop - start,
            memory=memory + _COLUMN_BYTES * len(reader.first_dialect.names),
            rows=None,
            folder=file.folder,
        )
