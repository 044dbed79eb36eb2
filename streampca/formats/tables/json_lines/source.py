"""Opening files of JSON Lines. A plain one is cut into byte ranges that are parsed in parallel."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import pyarrow as pa

from streampca.data.options import TEXT_OPTIONS, ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.source import IN_FILES, Part, PartSizing, Place, Source
from streampca.errors import InputError
from streampca.formats.format import File, Request
from streampca.formats.tables.cells import FIRST_ROUNDED
from streampca.formats.tables.choosing.features import known_as_no_features
from streampca.formats.tables.columns import is_untyped
from streampca.formats.tables.csv import text_bytes
from streampca.formats.tables.frames.batched import Frame
from streampca.formats.tables.header import Header, Inspect, folded
from streampca.formats.tables.hive import Keys
from streampca.formats.tables.json_lines.objects import Objects, column_of, objects_in, schema_of
from streampca.formats.tables.json_lines.reader import Reader, line_place, pieces
from streampca.formats.tables.json_lines.spellings import (
    changed_spellings,
    renamed,
    spellings_to_read,
)
from streampca.formats.tables.scanning.layout import repays_scanning

# Longer pieces fall out of the cache, and in shorter ones the work for each column shows.
_LONGEST_PIECE, _SHORTEST_PIECE = 2 << 20, 1 << 18
# A piece with the parser's index of it, its short numbers as float64, or as Python objects.
_GROWTH = 20
_NO_NAME = re.compile(r"[*?]|^[-\d:]+$")


def open_json_lines(files: Sequence[File], request: Request) -> Source:
    """Open the files as one table, with the keys of the first lines as its columns.

    A key that a line lacks is a gap.
    """
    request.reading.refuse(files[0].location, "JSON Lines", *TEXT_OPTIONS)
    keys = Keys.of_each(files)
    position, objects, place = _first_lines(files)
    changes = changed_spellings(objects, _named_to_read(request))
    left_out = known_as_no_features(request)
    changes = {key: name for key, name in changes.items() if key not in left_out}
    objects = renamed(objects, changes)
    for name in _named_but_unseen(request.reading, [*schema_of(objects).names, *keys[0].kinds]):
        objects = [*objects, *_first_with(name, files)]
    shown = schema_of(objects)

    def column(name: str) -> Any:
        return column_of(objects, shown.field(name), place)

    def scan(name: str, inspect: Inspect, rows: int) -> Iterator[Any]:
        yield inspect(column(name), place)

    def peek(names: list[str], rows: int) -> dict[str, Any]:
        return {name: _readable(objects, shown.field(name))[:rows] for name in names}

    header = Header.of_arrow(shown, name=str(files[position].location), peek=peek, scan=scan)
    frame = Frame.of(keys[position].added_to(header), request)
    schema = _schema_to_read(frame, header, objects, keys[position])
    spellings = spellings_to_read(schema.names, [*shown.names, *frame.selection.spoken_for])
    if kept := frame.selection.keep:
        as_text = (each.with_type(pa.string()) if is_untyped(each.type) else each for each in kept)
        frame = replace(frame, selection=replace(frame.selection, keep=pa.schema(as_text)))
    nbytes = sum(file.size for file in files)

    def parts(sizing: PartSizing) -> Iterator[Part]:
        piece_bytes = max(min(_LONGEST_PIECE, sizing.room // _GROWTH), _SHORTEST_PIECE)
        before = 0
        for file, its_keys in zip(files, keys, strict=True):
            cuts = _cuts(file, max(sizing.part_bytes, piece_bytes), sizing.boundary - before)
            for start, stop in pairwise([0, *cuts, file.size]):
                read = Reader(
                    file=file.location,
                    file_size=file.size,
                    span=range(start, stop),
                    selection=frame.selection,
                    names=frame.located,
                    schema=schema,
                    spellings=spellings,
                    keys=its_keys,
                    piece_bytes=piece_bytes,
                    scans=repays_scanning(nbytes, sizing),
                )
                yield Part(
                    read=read,
                    wanted=read.wanted,
                    nbytes=stop - start,
                    memory=_GROWTH * piece_bytes,
                    rows=None,
                    folder=file.folder,
                )
            before += file.size

    source = frame.source(
        parts,
        capabilities=IN_FILES,
        provenance=Provenance.of_files(file.dependency for file in files),
        nbytes=nbytes,
    )
    notes = (f'{header.name}: "{key}" is read as "{name}".' for key, name in changes.items())
    return replace(source, slow_to_decode=True, notes=(*source.notes, *notes))


def _first_lines(files: Sequence[File]) -> tuple[int, Objects, Place]:
    """Return the position of the first file that has any lines, those lines, and their Place."""
    for position, file in enumerate(files):
        head = text_bytes.fetch_head(file.location, file.size)
        data = head.data if head.is_whole_file else head.data.rpartition(b"\n")[0]
        place = partial(line_place, file.location, range(len(data)))
        if objects := objects_in(data, place):
            return position, objects, place
    raise InputError(f"{files[0].location}: has no rows of data.")


def _named_to_read(request: Request) -> set[str]:
    """Return the names that the options or a model want read."""
    reading = request.reading
    features = request.expected.names if request.expected else None
    compared = (condition.name for condition in reading.where or ())
    names = [*(reading.columns or ()), *(reading.keep or ()), reading.weights, *compared]
    return {name for name in [*names, *(features or ())] if isinstance(name, str)}


def _named_but_unseen(reading: ReadOptions, seen: Sequence[str]) -> list[str]:
    """Return the keys that options name, but not by a pattern or a position, and that are new."""
    options = filter(reading.given, ("columns", "exclude", "keep"))
    names = [str(name) for option in options for name in getattr(reading, option)]
    # Another spelling of a seen key is new if it is to be excluded, or if both are named.
    spelt = set(seen)
    known = {folded(key) for key in spelt.difference(names)}
    excluded = set(map(str, reading.exclude or ()))
    new = (name for name in names if folded(name) not in known or name in excluded)
    return [name for name in new if name not in spelt and not _NO_NAME.search(name)]


def _first_with(name: str, files: Sequence[File]) -> Objects:
    """Go down the files, and return a key's first value as an object, if it has any."""
    spellings = {json.dumps(name, ensure_ascii=plain).encode() for plain in (True, False)}
    for file in files:
        for start, piece in pieces(file.location, file.size, range(file.size), _LONGEST_PIECE):
            text = piece.tobytes()
            if not any(spelling in text for spelling in spellings):
                continue
            place = partial(line_place, file.location, range(start, start + len(piece)))
            for each in objects_in(text, place):
                if each.get(name) is not None:
                    return [{name: each[name]}]
    return []


def _readable(objects: Objects, field: Any) -> Any:
    """Return a column to be looked at. It may never be used, so odd values are passed over."""
    fitting = str if field.type == pa.string() else int | float
    cells = (each.get(field.name) for each in objects)
    kept: list[Any] = [cell if isinstance(cell, fitting) else None for cell in cells]
    if field.type == pa.float64():  # Arrow refuses to round a whole number
        kept = [cell if abs(cell or 0) <= FIRST_ROUNDED else None for cell in kept]
    return pa.array(kept).cast(field.type)


def _schema_to_read(frame: Frame, header: Header, objects: Objects, keys: Keys) -> Any:
    """Return the kinds in which the selected columns are parsed. JSON does not tell 2 from 2.0."""
    selection, kinds = frame.selection, {}
    numeric = set(frame.located[: len(selection.numeric)])
    shapes = dict(zip(frame.located, selection.shapes, strict=False))
    for name in frame.located:
        if name in keys.kinds and name not in header.kind_of:
            continue
        kind = header.kind_of.get(name, pa.null())
        if shapes.get(name):
            kind = pa.float64()
            for _ in shapes[name]:
                kind = pa.list_(kind)
        elif is_untyped(kind):
            kind = pa.float64() if name in numeric else pa.string()
        elif pa.types.is_integer(kind) and name not in selection.kept:
            largest = max(abs(each.get(name) or 0) for each in objects)
            kind = kind if largest >= FIRST_ROUNDED else pa.float64()
        kinds[name] = kind
    return pa.schema(kinds)


def _cuts(file: File, part_bytes: int, boundary: int) -> list[int]:
    """Return where to cut a file: evenly, and where a resumed pass goes on."""
    if text_bytes.compression(file.location):
        return []
    count = round(file.size / part_bytes)
    cuts = {boundary, *(file.size * index // count for index in range(1, count))}
    return sorted(cut for cut in cuts if 0 < cut < file.size)
