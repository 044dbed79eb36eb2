"""Opening text files. A plain one is cut into byte ranges that are parsed in parallel."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema
from streampca.data.source import IN_FILES, Part, PartSizing, Source
from streampca.errors import InputError
from streampca.formats.format import Request
from streampca.formats.listing import File
from streampca.formats.tables.choosing import select
from streampca.formats.tables.csv import text_bytes
from streampca.formats.tables.csv.dialect import Dialect, sniff, sniff_later
from streampca.formats.tables.csv.reader import Reader, header_of
from streampca.formats.tables.header import Header
from streampca.formats.tables.hive import Keys
from streampca.formats.tables.scanning.layout import repays_scanning
from streampca.fs.pool import at_once

# Longer pieces fall out of the cache, and in shorter ones the work for each column shows.
_LONGEST_PIECE, _SHORTEST_PIECE = 4 << 20, 1 << 18
_FEWEST_PIECES_IN_PART = 4  # finding a part's first row costs about as much as reading a piece
# A piece as read and as parsed, and its one-digit cells as two copies in float64.
_GROWTH = 14
# A row's cells as Python strings, and the tables that look up a column by its name.
_COLUMN_BYTES = 300
_HEADS_AT_ONCE = 64  # some megabytes in all


def open_text(files: Sequence[File], request: Request) -> Source:
    """Open text files as one table. Each may have a dialect of its own."""
    reading, keys = request.reading, Keys.of_each(files)
    first, dialect = _first_with_rows(files, reading, request.expected)
    header = header_of(files[first].location, dialect, keys[first])
    text_options = replace(reading, preprocess=None).remembered()
    other_files = partial(_other_headers, files[first:], keys[first:], text_options, dialect)
    header = replace(header, other_files=other_files, folder=files[0].listed_under)
    selection, features, notes = select(header, request)
    if dialect.titles:
        notes += (f"{header.name}: lines passed over above the table: {dialect.titles}.",)
    if selection.keep:  # as text, so that leading zeros and long ids survive
        stored = set(dialect.names)
        keep = (
            field.with_type(pa.string()) if name in stored else field
            for name, field in zip(selection.kept, selection.keep, strict=True)
        )
        selection = replace(selection, keep=pa.schema(keep))

    nbytes = sum(file.size for file in files)
    dialects = {first: dialect}  # and those of the files that have been cut, by position

    def reader_of(position: int, piece_bytes: int, sizing: PartSizing) -> Reader:
        return Reader(
            file=files[position].location,
            file_size=files[position].size,
            span=None,
            dialect=dialects.get(position),
            first_dialect=dialect,
            reading=text_options,
            selection=selection,
            keys=keys[position],
            piece_bytes=piece_bytes,
            scans=repays_scanning(nbytes, sizing),
        )

    def parts(sizing: PartSizing) -> Iterator[Part]:
        piece_bytes = max(min(_LONGEST_PIECE, sizing.room // 8), _SHORTEST_PIECE)
        part_bytes = max(sizing.part_bytes, _FEWEST_PIECES_IN_PART * piece_bytes)
        before = 0
        for start in range(0, len(files), _HEADS_AT_ONCE):
            cuts = {}
            for position, file in enumerate(files[start : start + _HEADS_AT_ONCE], start):
                cuts[position] = _cuts(file, part_bytes, boundary=sizing.boundary - before)
                before += file.size
            # A part in the middle of a file cannot see its top.
            unknown = [position for position in cuts if cuts[position] and position not in dialects]
            heads = _heads([files[position] for position in unknown])
            for position, head in zip(unknown, heads, strict=True):
                dialects[position] = sniff_later(
                    files[position].location, head, text_options, dialect
                )
            for position, inner in cuts.items():
                yield from _parts(files[position], reader_of(position, piece_bytes, sizing), inner)

    return Source(
        name=str(files[0].location),
        schema=features,
        dtype=np.dtype(np.float64),
        rows=None,
        nbytes=nbytes,
        capabilities=IN_FILES,
        parts=parts,
        provenance=Provenance.of_files(file.dependency for file in files),
        slow_to_decode=True,
        notes=notes,
        labels=selection.labels,
        new_columns=selection.passed_over,
        keep=selection.keep,
    )


def _first_with_rows(
    files: Sequence[File], reading: ReadOptions, expected: Schema | None
) -> tuple[int, Dialect]:
    """Return the position and the dialect of the file that the columns are chosen from."""
    named = bool(expected.names) if expected is not None and expected.is_table else None
    for position, file in enumerate(files):
        dialect = sniff(file.location, _head(file), reading, named)
        if not dialect.has_rows:
            continue
        if named and not dialect.named and reading.header is None:
            raise InputError(
                f"{file.location}: has no header, but the model's features have names. "
                "To match them by position, pass --no-header (header=False)."
            )
        return position, dialect
    dialect = sniff(files[0].location, _head(files[0]), reading)
    if expected is None or not dialect.named:
        raise InputError(f"{files[0].location}: has no rows of data.")
    return 0, dialect


def _other_headers(
    files: Sequence[File], keys: Sequence[Keys], reading: ReadOptions, first: Dialect
) -> Iterator[Header]:
    """Describe the files after the first, but for those that begin just as it does."""
    top = _head(files[0]).data[: first.start] if first.named and len(files) > 1 else None
    for start in range(1, len(files), _HEADS_AT_ONCE):
        for position, head in enumerate(_heads(files[start : start + _HEADS_AT_ONCE]), start):
            if top and head.data.startswith(top) and not text_bytes.is_wide(first.encoding):
                continue
            dialect = sniff_later(files[position].location, head, reading, first)
            if dialect.has_rows:
                yield header_of(files[position].location, dialect, keys[position])


def _heads(files: Sequence[File]) -> Iterable[text_bytes.Head]:
    """Return the head of each file. Remote ones are fetched side by side."""
    if all(file.location.local for file in files):
        return map(_head, files)
    return at_once(_head, files)


def _head(file: File) -> text_bytes.Head:
    return text_bytes.fetch_head(file.location, file.size)


def _cuts(file: File, part_bytes: int, *, boundary: int) -> list[int]:
    """Return where to cut a file. The boundary counts from its first byte."""
    if text_bytes.compression(file.location):
        return []
    count = round(file.size / part_bytes)
    inner = {file.size * index // count for index in range(1, count)}
    if 0 < boundary < file.size:
        inner.add(boundary)
    return sorted(inner)


def _parts(file: File, reader: Reader, inner_cuts: list[int]) -> Iterator[Part]:
    """Yield the parts of one file."""
    memory = _GROWTH * reader.piece_bytes + 8 * text_bytes.LOOKAHEAD
    if not text_bytes.compression(file.location):
        reader = replace(reader, piece_bytes=min(reader.piece_bytes, 2 * file.size))
        memory = min(memory, _GROWTH * file.size + text_bytes.LOOKAHEAD)
    if reader.dialect and text_bytes.is_wide(reader.dialect.encoding):
        inner_cuts = []
    for start, stop in pairwise([0, *inner_cuts, file.size]):
        read = replace(reader, span=range(start, stop)) if inner_cuts else reader
        yield Part(
            read=read,
            wanted=read.wanted,
            nbytes=stop - start,
            memory=memory + _COLUMN_BYTES * len(reader.first_dialect.names),
            rows=None,
            folder=file.folder,
        )
