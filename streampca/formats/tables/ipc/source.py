"""Opening Arrow IPC files as one table, and cutting them into runs of batches."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import Any

import pyarrow as pa

from streampca.data.options import TEXT_OPTIONS
from streampca.data.provenance import Provenance
from streampca.data.source import IN_FILES, Block, Part, PartSizing, Source
from streampca.formats.format import File, Request
from streampca.formats.tables.decoding import decode
from streampca.formats.tables.frames.batched import Frame
from streampca.formats.tables.header import Header, Inspect, inspect_batches
from streampca.formats.tables.hive import Keys
from streampca.formats.tables.ipc.file import IpcFile
from streampca.formats.tables.selection import Selection
from streampca.fs.pool import at_once

_STORE_BLOCK_BYTES = 16 << 20  # what a remote file holds beside the batch: two of its blocks


def open_ipc(files: Sequence[File], request: Request) -> Source:
    """Open Arrow files as one table. Their columns are matched by name."""
    request.reading.refuse(files[0].location, "an Arrow file", *TEXT_OPTIONS)
    stored = at_once(IpcFile.of, files, remote=not files[0].location.local)
    # The largest file stands for all, since looking at a batch of each would take long.
    copied_bytes = max(stored, key=lambda each: each.size).copied_bytes()
    stored = [replace(each, is_copied=bool(copied_bytes)) for each in stored]
    keys = Keys.of_each(files)
    headers = [
        key.added_to(_header([each], each.schema)) for each, key in zip(stored, keys, strict=True)
    ]
    joint = keys[0].added_to(_header(stored, _widest_schema(stored)))
    frame = Frame.of(replace(joint, other_files=lambda: headers), request)
    located = [frame.for_file(header).located for header in headers]
    starts = cache(lambda position: stored[position].starts())

    def parts(sizing: PartSizing) -> Iterator[Part]:
        before = 0
        for position, file in enumerate(files):
            boundary = sizing.boundary - before
            is_cut = file.size > sizing.part_bytes or 0 < boundary < file.size
            cuts = _cuts(starts(position), sizing.part_bytes, boundary) if is_cut else []
            held = 2 * copied_bytes + (0 if file.location.local else _STORE_BLOCK_BYTES)
            for start, stop in pairwise([0, *cuts, file.size]):
                read = _Reader(
                    file=stored[position],
                    span=range(start, stop),
                    selection=frame.selection,
                    names=located[position],
                    keys=keys[position],
                    batch_rows=frame.batch_rows(sizing),
                )
                yield Part(
                    read=read,
                    nbytes=stop - start,
                    memory=frame.memory(sizing) + held,
                    rows=None,
                    folder=file.folder,
                )
            before += file.size

    return frame.source(
        parts,
        capabilities=IN_FILES,
        provenance=Provenance.of_files(file.dependency for file in files),
        nbytes=sum(file.size for file in files),
    )


@dataclass(frozen=True, kw_only=True)
class _Reader:
    """Reads one part when it is called."""

    file: IpcFile
    span: range
    selection: Selection
    names: list[str]  # this file's spelling of the selected columns
    keys: Keys
    batch_rows: int

    def __call__(self) -> Iterator[Block]:
        rows = 0
        for batch in self.file.batches(self.span, self.names, self.batch_rows):
            place = partial(self.file.place, self.span.start, rows)
            yield from decode(self.selection, self.keys.columns(batch, self.names), place)
            rows += len(batch)


def _cuts(starts: Sequence[int], part_bytes: int, boundary: int) -> list[int]:
    """Choose starts that lie about `part_bytes` apart, and the one at which a pass goes on."""
    cuts = [0]
    for start in starts:
        if start - cuts[-1] >= part_bytes or start == boundary:
            cuts.append(start)
    return cuts[1:]


def _widest_schema(files: Sequence[IpcFile]) -> Any:
    """Return the first file's columns, in kinds that hold the others' values where any do."""
    schema = files[0].schema
    for other in (file.schema for file in files if file.schema != files[0].schema):
        for position, field in enumerate(schema):
            with suppress(KeyError, pa.ArrowInvalid, pa.ArrowTypeError):
                both = [pa.schema([field]), pa.schema([other.field(field.name)])]
                widest = pa.unify_schemas(both, promote_options="permissive").field(0)
                # pandas stores ids as floats in a file where one is missing.
                if not (pa.types.is_integer(field.type) and pa.types.is_floating(widest.type)):
                    schema = schema.set(position, widest)
    return schema


def _header(files: Sequence[IpcFile], schema: Any) -> Header:
    """Describe a table. Looking down one of its columns goes through these files."""
    return Header.of_arrow(
        schema, name=str(files[0].location), peek=partial(_peek, files), scan=partial(_scan, files)
    )


def _peek(files: Sequence[IpcFile], names: list[str], rows: int) -> Any:
    for file in files:
        if set(names) <= set(file.schema.names):
            for batch in file.batches(range(file.size), names, rows):
                return batch
    return dict.fromkeys(names, pa.nulls(0))


def _scan(files: Sequence[IpcFile], name: str, inspect: Inspect, rows: int) -> Iterator[Any]:
    for file in files:
        if name in file.schema.names:
            batches = file.batches(range(file.size), [name], rows)
            yield from inspect_batches(batches, inspect, str(file.location))
