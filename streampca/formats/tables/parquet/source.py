"""Opening Parquet files: choosing their columns, and cutting their row groups into parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampca.data.options import TEXT_OPTIONS, ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema
from streampca.data.source import IN_FILES, Part, PartSizing, Source
from streampca.formats.listing import File
from streampca.formats.tables.columns import feature_dtype, is_untyped
from streampca.formats.tables.decoding import KEPT_BYTES
from streampca.formats.tables.header import Header, Inspect, inspect_batches
from streampca.formats.tables.hive import Keys
from streampca.formats.tables.parquet.footer import MOST_COLUMNS_AT_ONCE, Columns, Footer
from streampca.formats.tables.parquet.reader import COLUMN_BYTES, Reader
from streampca.formats.tables.parquet.row_groups import cut_row_groups
from streampca.formats.tables.parquet.tails import read_footers
from streampca.formats.tables.selection import Selection, kept_kind, select
from streampca.fs.failures import explain_read_errors

_BATCH_BYTES = 4 << 20  # long enough that the work for each column does not show
_EMPTY_READER_BYTES = 4096
_SCAN_ROWS = 65_536
_LAST_MICROSECOND = (2**63 - 1) // 1000  # that a timestamp in nanoseconds can reach, in 2262


@dataclass(frozen=True, kw_only=True)
class _Member:
    """One file of the input."""

    footer: Footer
    keys: Keys
    folder: str

    def header(self, scanned: Sequence["_Member"]) -> Header:
        """Describe this file's columns. Looking down one of them goes through `scanned`."""
        stored = Header(
            name=str(self.footer.file),
            names=self.footer.columns.names,
            kinds=self.footer.columns.kinds,
            labels=self.footer.columns.labels,
            peek=partial(_peek, self.footer),
            scan=partial(_scan, [member.footer for member in scanned]),
        )
        return self.keys.added_to(stored)


def open_parquet(files: Sequence[File], reading: ReadOptions, expected: Schema | None) -> Source:
    """Open Parquet files as one table. Their columns are matched by name."""
    reading.refuse(files[0].location, "a Parquet file", *TEXT_OPTIONS)
    members = [
        _Member(footer=footer, keys=keys, folder=file.folder)
        for file, footer, keys in zip(files, read_footers(files), Keys.of_each(files), strict=True)
    ]
    # A file with no rows says little about the types.
    members = [member for member in members if sum(member.footer.rows)] or members[:1]
    selection, features, note = select(_joint_header(members), reading, expected)

    runs: list[tuple[list[_Member], list[str]]] = []  # files alike, and their names to read
    dtypes, kept_kinds = set(), []
    for _, run in groupby(members, lambda member: member.footer.columns):
        alike = list(run)
        header = alike[0].header(alike)
        names = selection.locate(header)
        runs.append((alike, names))
        kinds = [header.kind_of[name] for name in names]
        dtypes.add(feature_dtype(kinds[: len(selection.columns)]))
        kept_kinds.append(kinds[len(selection.numeric) :])
    keep = _widest(selection.keep, kept_kinds, files[0].location) if selection.keep else None
    distant = _distant_times(keep, members) if keep else set()
    if keep and distant:
        keep = pa.schema(
            _in_microseconds(field) if field.name in distant else field for field in keep
        )
    selection = replace(selection, keep=keep, dtype=np.result_type(*dtypes))

    def parts(sizing: PartSizing) -> Iterator[Part]:
        for alike, names in runs:
            yield from _parts(alike, selection, names, sizing, "us" if distant else None)

    rows = sum(sum(member.footer.rows) for member in members)
    return Source(
        name=str(files[0].location),
        schema=features,
        dtype=selection.dtype,
        rows=rows,
        nbytes=rows * selection.row_bytes,
        capabilities=IN_FILES,
        parts=parts,
        provenance=Provenance.of_files(file.dependency for file in files),
        notes=(note,),
        keep=selection.keep,
    )


def _parts(
    alike: Sequence[_Member],
    selection: Selection,
    names: list[str],
    sizing: PartSizing,
    int96_unit: str | None,
) -> Iterator[Part]:
    """Cut files that have the same columns into parts, and estimate the memory that each takes."""
    stored, row_bytes = alike[0].footer.columns.names, selection.row_bytes
    unstored = frozenset(alike[0].keys.kinds).difference(stored).intersection(names)
    positions = _positions(stored, names) or [0]
    plain_dtype = _plain_dtype(alike[0].footer.columns, selection, names)
    # The selected columns are taken to be up to four times as large as the average one.
    sharing = min(len(stored), 4 * len(names))
    # From a store, a part's bytes come all at once.
    part_rows = max(min(sizing.part_bytes, sizing.room // 2) // row_bytes, 1)
    wanted_rows = max(sizing.block_rows, min(_BATCH_BYTES, sizing.room // 4) // row_bytes)
    for member in alike:
        for groups in cut_row_groups(member.footer, positions, part_rows, int96_unit):
            rows = sum(groups.rows)
            column_bytes = min(COLUMN_BYTES, 3 * groups.largest // sharing + _EMPTY_READER_BYTES)
            at_once = _columns_at_once(len(names), column_bytes, sizing.room)
            batch_rows = min(wanted_rows, rows)
            batch_bytes = batch_rows * max(row_bytes, groups.largest // rows)
            kept_bytes = min(KEPT_BYTES, batch_rows * groups.largest) if selection.keep else 0
            yield Part(
                read=Reader(
                    groups=groups,
                    selection=selection,
                    names=names,
                    keys=member.keys,
                    unstored=unstored,
                    any_stored=stored[0],
                    batch_rows=batch_rows,
                    columns_at_once=at_once,
                    plain_dtype=plain_dtype,
                ),
                wanted=groups.wanted,
                nbytes=rows * row_bytes,
                memory=member.footer.memory + at_once * column_bytes + 4 * batch_bytes + kept_bytes,
                rows=rows,
                folder=member.folder,
            )


def _columns_at_once(count: int, column_bytes: int, room: int) -> int:
    """Return for how many of the columns there may be a reader at one time.

    `room` is an eighth of the memory limit. Going through scratch costs enough time that the
    readers may take five eighths to avoid it.
    """
    if count * column_bytes > 5 * room:
        count = max(3 * room // column_bytes, 1)
    return min(count, MOST_COLUMNS_AT_ONCE)


def _plain_dtype(stored: Columns, selection: Selection, names: list[str]) -> np.dtype | None:
    """Return the type that holds the columns to read, if all are stored floats and features."""
    kind_of = dict(zip(stored.names, stored.kinds, strict=True))
    kinds, floats = [kind_of.get(name) for name in names], (pa.float32(), pa.float64())
    if len(names) > len(selection.columns) or any(selection.shapes):
        return None
    return feature_dtype(kinds) if all(kind in floats for kind in kinds) else None


def _positions(stored: Sequence[str], names: Sequence[str]) -> list[int]:
    wanted = set(names)
    return [position for position, name in enumerate(stored) if name in wanted]


def _joint_header(members: Sequence[_Member]) -> Header:
    """Describe the first file. Where it has only nulls, the kind is that of a later file."""
    header = members[0].header(members)
    untyped = set(header.having(is_untyped))
    found = {}
    for member in members[1:] if untyped else ():
        for name, kind in zip(
            member.footer.columns.names, member.footer.columns.kinds, strict=True
        ):
            if name in untyped and not is_untyped(kind):
                found[name] = kind
                untyped.remove(name)
    kinds = [found.get(name, kind) for name, kind in zip(header.names, header.kinds, strict=True)]
    return replace(header, kinds=kinds)


def _batches(
    footer: Footer, names: list[str], rows: int, int96_unit: str | None = None
) -> Iterator[Any]:
    """Yield some columns of a file, reading no more row groups than are asked for."""
    positions = _positions(footer.columns.names, names)
    for groups in cut_row_groups(footer, positions, _SCAN_ROWS, int96_unit):
        with groups.beginnings().opened() as file:
            yield from file.reader(names).batches(names, groups.numbers, rows)


def _peek(footer: Footer, names: list[str], rows: int) -> Any:
    first = next(_batches(footer, names, rows), None)
    return dict.fromkeys(names, pa.nulls(0)) if first is None else first


def _scan(footers: Sequence[Footer], name: str, inspect: Inspect, rows: int) -> Iterator[Any]:
    for footer in footers:
        if name in footer.columns.names:
            yield from inspect_batches(_batches(footer, [name], rows), inspect, str(footer.file))


def _widest(keep: Any, kinds_in_each: list[list[Any]], subject: object) -> Any:
    """Return the kept columns in kinds that hold every file's values."""
    each = [
        pa.schema(zip(keep.names, map(kept_kind, kinds), strict=True)) for kinds in kinds_in_each
    ]
    with explain_read_errors(f"{subject} and its siblings, in the columns to keep"):
        widest = pa.unify_schemas([keep, *each], promote_options="permissive")
    # pandas stores ids as floats in a file where one is missing. They are still whole numbers.
    whole = {field.name for fields in each for field in fields if pa.types.is_integer(field.type)}
    return pa.schema(
        field.with_type(pa.int64())
        if field.name in whole and pa.types.is_floating(field.type)
        else field
        for field in widest
    )


def _distant_times(keep: Any, members: Sequence[_Member]) -> set[str]:
    """Return the kept INT96 columns with dates, such as 9999-12-31, that nanoseconds would wrap."""
    distant: set[str] = set()
    for member in members:
        for name in member.footer.columns.int96.intersection(keep.names) - distant:
            for batch in _batches(member.footer, [name], _SCAN_ROWS, int96_unit="us"):
                furthest = pc.max(pc.abs(batch.column(0).cast(pa.int64()))).as_py()
                if (furthest or 0) > _LAST_MICROSECOND:
                    distant.add(name)
                    break
    return distant


def _in_microseconds(field: Any) -> Any:
    return field.with_type(pa.timestamp("us", field.type.tz))
