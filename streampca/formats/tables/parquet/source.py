"""Opening Parquet files: choosing their columns, and the types of those that are kept."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampca.data.options import TEXT_OPTIONS
from streampca.data.provenance import Provenance
from streampca.data.source import IN_FILES, Part, PartSizing, Source
from streampca.data.where import Condition
from streampca.formats.format import Request
from streampca.formats.listing import File
from streampca.formats.tables.choosing import select
from streampca.formats.tables.columns import feature_dtype, is_untyped
from streampca.formats.tables.header import Header, Inspect, inspect_batches
from streampca.formats.tables.hive import DELETED, Keys
from streampca.formats.tables.index import is_unnamed_level
from streampca.formats.tables.parquet.footer import Footer
from streampca.formats.tables.parquet.parts import Cutter, Member
from streampca.formats.tables.parquet.row_groups import cut_row_groups
from streampca.formats.tables.parquet.tails import read_footers
from streampca.formats.tables.selection import Selection, kept_kind
from streampca.fs.digests import digest
from streampca.fs.failures import explain_read_errors

_SCAN_ROWS = 65_536
_LAST_MICROSECOND = (2**63 - 1) // 1000  # that a timestamp in nanoseconds can reach, in 2262


def open_parquet(files: Sequence[File], request: Request) -> Source:
    """Open Parquet files as one table. Their columns are matched by name."""
    request.reading.refuse(files[0].location, "a Parquet file", *TEXT_OPTIONS)
    footers = read_footers(files, request.reading.where or ())
    members = [
        Member(footer=footer, keys=keys, folder=file.folder)
        for file, footer, keys in zip(files, footers, Keys.of_each(files), strict=True)
    ]
    # A file with no rows says little about the types.
    filled = [member for member in members if sum(member.footer.rows)] or members[:1]
    members = [member for member in filled if member.footer.rows_to_read] or filled[:1]
    alike = [list(run) for _, run in groupby(members, _columns_and_index)]
    header = replace(
        _joint_header(members), other_files=partial(_headers, filled), folder=files[0].listed_under
    )
    provenance = Provenance.of_files(file.dependency for file in files)
    added = []  # columns that no file has
    if marks := [member.keys.deleted.stamp for member in members if member.keys.deleted]:
        added = [DELETED]
        live = Condition(name=DELETED, operator="==", values=(0,))
        where = [*(request.reading.where or ()), live]
        request = replace(request, reading=replace(request.reading, where=where))
        provenance = replace(provenance, contents=[partial(digest, marks)])
    selection, features, notes = select(header.with_nulls(added), request)

    runs: list[tuple[list[Member], list[str]]] = []  # files alike, and their names to read
    dtypes, kept_kinds = set(), []
    for run in alike:
        header = _header(run[0], run).with_nulls(added)
        names = selection.locate(header)
        runs.append((run, names))
        stored = filter(header.kind_of.__contains__, names[: len(selection.columns)])
        dtypes.add(feature_dtype(header.kind_of[name] for name in stored))
        kept = names[len(selection.numeric) :][: len(selection.kept)]
        kept_kinds.append([header.kind_of.get(name, pa.null()) for name in kept])
    keep = _widest(selection, kept_kinds, files[0].location) if selection.keep else None
    distant = _distant_times(selection.wanted[len(selection.numeric) :], members)
    if keep:
        pairs = zip(selection.kept, keep, strict=True)
        keep = pa.schema(field.with_type(distant.get(name, field.type)) for name, field in pairs)
    selection = replace(selection, keep=keep, dtype=np.result_type(*dtypes))

    rows = sum(member.footer.rows_to_read for member in members)

    def parts(sizing: PartSizing) -> Iterator[Part]:
        # Parts that do not know their rows advance a pass by their bytes.
        is_resumed = selection.filters and sizing.boundary
        cut_after = sizing.boundary // selection.row_bytes if is_resumed else -1
        for run, names in runs:
            cutter = Cutter(
                stored=run[0].footer.columns,
                selection=selection,
                names=names,
                int96_unit="us" if distant else None,
                sizing=sizing,
                input_rows=rows,
            )
            for part in cutter.parts(run, cut_after):
                yield replace(part, rows=None) if selection.filters else part
            cut_after -= sum(member.footer.rows_to_read for member in run)

    return Source(
        name=str(files[0].location),
        schema=features,
        dtype=selection.dtype,
        rows=None if selection.filters and rows else rows,
        nbytes=rows * selection.row_bytes,
        capabilities=IN_FILES,
        parts=parts,
        provenance=provenance,
        notes=notes,
        labels=selection.labels,
        new_columns=selection.passed_over,
        keep=selection.keep,
    )


def _columns_and_index(member: Member) -> tuple[Any, ...]:
    index = member.footer.range_index
    return member.footer.columns, index and index.name


def _headers(members: Sequence[Member]) -> Iterator[Header]:
    """Describe each run of files that have the same columns."""
    for _, run in groupby(members, _columns_and_index):
        alike = list(run)
        yield _header(alike[0], alike)


def _header(member: Member, scanned: Sequence[Member]) -> Header:
    """Describe one file's columns. Looking down one of them goes through `scanned`."""
    footer = member.footer
    stored = Header(
        name=str(footer.file),
        names=footer.columns.names,
        kinds=footer.columns.kinds,
        labels=footer.columns.labels,
        index=footer.columns.index,
        peek=partial(_peek, footer),
        scan=partial(_scan, [each.footer for each in scanned]),
    )
    if (index := footer.range_index) and index.name not in stored.names:
        stored = replace(
            stored,
            index=[index.name],
            unlisted={index.name: pa.int64()},
            has_default_index=is_unnamed_level(index.name)
            and index.values == range(len(index.values)),
        )
    return member.keys.added_to(stored)


def _joint_header(members: Sequence[Member]) -> Header:
    """Describe the first file. Where it has only nulls, the kind is that of a later file."""
    header = _header(members[0], members)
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
    positions = footer.columns.positions(names)
    if not footer.rows_to_read:  # the lengths of its vectors may still be asked for
        footer = replace(footer, ruled_out=frozenset())
    for groups in cut_row_groups(footer, positions, _SCAN_ROWS, int96_unit=int96_unit):
        with groups.beginnings().opened() as file:
            yield from file.reader(names).batches(names, groups.numbers, rows)


def _peek(footer: Footer, names: list[str], rows: int) -> Any:
    are_stored = set(names) <= set(footer.columns.names)  # a table's log may declare more
    first = next(_batches(footer, names, rows), None) if are_stored else None
    return dict.fromkeys(names, pa.nulls(0)) if first is None else first


def _scan(footers: Sequence[Footer], name: str, inspect: Inspect, rows: int) -> Iterator[Any]:
    for footer in footers:
        if name in footer.columns.names:
            yield from inspect_batches(_batches(footer, [name], rows), inspect, str(footer.file))


def _widest(selection: Selection, kinds_in_each: list[list[Any]], subject: object) -> Any:
    """Return the kept columns in kinds that hold every file's values."""
    keep = selection.keep
    each = [
        pa.schema(zip(keep.names, map(kept_kind, kinds), strict=True)) for kinds in kinds_in_each
    ]
    # Labels were not asked for, and so must stop nothing. Text holds any of them.
    for position, name in enumerate(selection.own):
        try:
            fields = [pa.schema([schema.field(position)]) for schema in (keep, *each)]
            pa.unify_schemas(fields, promote_options="permissive")
        except (pa.ArrowTypeError, pa.ArrowInvalid):
            keep, *each = (
                schema.set(position, pa.field(name, pa.string())) for schema in (keep, *each)
            )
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


def _distant_times(names: Sequence[str], members: Sequence[Member]) -> dict[str, Any]:
    """Find the INT96 columns with dates, such as 9999-12-31, that nanoseconds would wrap.

    Return the kind that each has when it is read in microseconds.
    """
    distant: dict[str, Any] = {}
    for member in members if names else ():
        for name in member.footer.columns.int96.intersection(names).difference(distant):
            for batch in _batches(member.footer, [name], _SCAN_ROWS, int96_unit="us"):
                if _is_distant(batch.column(0)):
                    distant[name] = batch.schema.types[0]
                    break
    return distant


def _is_distant(column: Any) -> bool:
    """Tell whether a time in microseconds, at any depth of a column, is beyond nanoseconds."""
    kind = column.type
    if pa.types.is_struct(kind):
        return any(map(_is_distant, column.flatten()))
    if kind.num_fields:  # a list or a map
        return _is_distant(column.values)
    if not (pa.types.is_timestamp(kind) and kind.unit == "us"):
        return False
    return bool((pc.max(pc.abs(column.cast(pa.int64()))).as_py() or 0) > _LAST_MICROSECOND)
