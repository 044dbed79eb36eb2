"""Decoding some row groups into blocks, in whichever way suits their shape."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, repeat, starmap
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.core.cores import across_cores, task_cores
from streampca.core.tiles import Array
from streampca.data.derived.gaps import Coding
from streampca.data.memory.buffers import borrowed
from streampca.data.memory.shared import Shared
from streampca.data.source import Block, Place, further_on, place_among, row_place
from streampca.formats.tables.cells import as_floats, side_by_side
from streampca.formats.tables.columns import is_text
from streampca.formats.tables.decoding import decode, decode_features, with_other_columns
from streampca.formats.tables.filtering import filtered_batch, passing_rows
from streampca.formats.tables.hive import DELETED, Keys
from streampca.formats.tables.index import RangeIndex
from streampca.formats.tables.parquet.row_groups import ColumnReader, OpenFile, RowGroups
from streampca.formats.tables.selection import Selection
from streampca.fs.fetch.wanted import Wanted

# What a reader holds for a column: its dictionary, and a page as stored and as decompressed.
COLUMN_BYTES = 3_300_000
# In shorter row groups, setting up a reader for each column costs more than it gains.
_LONG_COLUMN = 32_768
# Arrow may gather a whole chunk into the dictionary, so only small ones are read as such.
_LARGEST_DICTIONARY_CHUNK = 8 << 20
_SCRATCH_IN_MEMORY = 4 << 20
# Short columns are decoded several to a call. More than this would fall out of the cache.
_AT_ONE_CALL_BYTES = 2 << 20
# From a store, whole columns are decoded as they arrive, this much at a time.
_RUN_BYTES = 8 << 20


@dataclass(frozen=True, kw_only=True)
class Reader:
    """Reads one part when it is called."""

    groups: RowGroups
    selection: Selection
    names: list[str]  # this file's spelling of the selected columns
    keys: Keys
    range_index: RangeIndex | None
    unstored: frozenset[str]  # the names of keys, of the range index, and of what the file lacks
    batch_rows: int
    columns_at_once: int  # how many columns' readers fit in memory
    # The type of the blocks, if the features are stored floats, and other columns are small.
    plain_dtype: np.dtype | None

    def wanted(self) -> list[Wanted]:
        """Name what must come from a store."""
        return self.groups.wanted(self._runs())

    def __call__(self) -> Iterator[Block]:
        runs = self._runs()
        with self.groups.opened(runs) as file:
            if runs:
                yield from self._by_whole_columns(file, runs)
            elif len(self.names) > self.columns_at_once:
                yield from self._through_scratch(file)
            else:
                yield from self._by_batches(file)

    def _by_batches(self, file: OpenFile) -> Iterator[Block]:
        start = 0
        for batch in self._batches(file, self.names, self.groups.numbers):
            yield from decode(self.selection, batch, self._place(start))
            start += len(batch)

    def _runs(self) -> list[slice]:
        """Return the runs in which to read whole columns, or none if that does not suit them.

        One column at a time decodes twice as fast, and takes no more memory at this length.
        """
        rows, width = self.groups.rows, len(self.selection.columns)
        if self.plain_dtype is None or len(self.names) > self.columns_at_once:
            return []
        if not _LONG_COLUMN <= min(rows) <= max(rows) <= COLUMN_BYTES // 8:
            return []
        length = width
        if not self.groups.file.local:
            length = max(_RUN_BYTES // (max(rows) * self.plain_dtype.itemsize), 1)
        # The last run has the weights and the kept columns too.
        return list(starmap(slice, pairwise([*range(0, width, length), None])))

    def _by_whole_columns(self, file: OpenFile, runs: list[slice]) -> Iterator[Block]:
        assert self.plain_dtype is not None
        count = len(self.selection.columns)
        features, others = self.names[:count], self.names[count:]
        parquet, start = file.reader(features), 0
        with borrowed() as buffer:
            for group, rows in zip(self.groups.numbers, self.groups.rows, strict=True):
                values = buffer.take((rows, count), self.plain_dtype, by_column=True)
                fill = partial(_fill_columns, parquet, group, self.selection.coding)
                for run in runs:
                    shares = zip(_shares(features[run]), _shares(values.T[run]), strict=True)
                    across_cores(fill, list(shares))
                    if run.stop is not None or not others:
                        file.next_run()
                block = Block(values=values, place=self._place(start))
                if others:
                    yield from self._with_others(block, self._batches(file, others, [group]))
                    file.next_run()
                else:
                    yield block
                start += rows

    def _with_others(self, whole: Block, others: Iterator[Any]) -> Iterator[Block]:
        """Yield the rows of a block with the batches of their weights and kept columns."""
        stop = 0
        for batch in others:
            start, stop = stop, stop + len(batch)
            yield from with_other_columns(self.selection, whole.rows(start, stop), batch.columns)

    def _through_scratch(self, file: OpenFile) -> Iterator[Block]:
        """Decode too many columns for one go: some at a time into scratch, then join their rows."""
        selection = self.selection
        used = len(selection.numeric) + len(selection.kept)
        other_names = self.names[len(selection.columns) : used]
        for group in self.groups.numbers:
            passing, place = self._passing(file, group)
            batches = partial(self._passing_batches, file, group, passing)
            with tempfile.SpooledTemporaryFile(_SCRATCH_IN_MEMORY) as scratch:
                offsets, start = self._write_features(batches, place, scratch), 0
                others = batches(other_names) if other_names else repeat(None)
                for batch_offsets, other in zip(offsets, others, strict=False):
                    values = side_by_side([_load(scratch, offset) for offset in batch_offsets])
                    block = Block(values=values, place=further_on(place, start))
                    columns = [] if other is None else other.columns
                    yield from with_other_columns(selection, block, columns)
                    start += len(values)

    def _passing(self, file: OpenFile, group: int) -> tuple[Array | None, Place]:
        """Return which rows of a row group meet `where`, if there is one, and their Place."""
        place = self._place(self._rows_before(group))
        if not self.selection.filters:
            return None, place
        names = [self.names[position] for position in self.selection.compared]
        pieces, start = [], 0
        for batch in self._batches(file, names, [group]):
            within = further_on(place, start)
            pieces.append(passing_rows(self.selection.filters, batch.columns, within))
            start += len(batch)
        passing = np.concatenate(pieces)
        return passing, place_among(place, passing)

    def _passing_batches(
        self, file: OpenFile, group: int, passing: Array | None, names: list[str]
    ) -> Iterator[Any]:
        """Yield some columns of the rows of a row group that pass."""
        stop = 0
        for batch in self._batches(file, names, [group]):
            start, stop = stop, stop + len(batch)
            if passing is None:
                yield batch
            elif passing[start:stop].any():
                yield filtered_batch(batch, passing[start:stop])

    def _write_features(
        self, batches: Callable[[list[str]], Iterator[Any]], place: Place, scratch: Any
    ) -> list[list[int]]:
        """Save a row group's features, and return where the pieces of each batch of rows lie."""
        whole, offsets = self.selection, defaultdict(list)
        for first in range(0, len(whole.columns), self.columns_at_once):
            chosen = slice(first, min(first + self.columns_at_once, len(whole.columns)))
            some = replace(whole, columns=whole.columns[chosen], shapes=whole.shapes[chosen])
            start = 0
            for batch in batches(self.names[chosen]):
                offsets[start, len(batch)].append(scratch.tell())
                np.save(scratch, decode_features(some, batch, further_on(place, start)))
                start += len(batch)
        return list(offsets.values())

    def _batches(self, file: OpenFile, names: list[str], groups: list[int]) -> Iterator[Any]:
        """Yield batches that have these columns in this order."""
        stored = [name for name in dict.fromkeys(names) if name not in self.unstored]
        index, start = self.range_index, self.groups.first_row + self._rows_before(groups[0])
        for batch in self._stored_batches(file, stored, groups):
            if index and index.name in self.unstored:
                batch = batch.append_column(index.name, index.column(start, start + len(batch)))
            if DELETED in names:
                deleted = self.keys.deleted_column(start, start + len(batch))
                batch = batch.append_column(DELETED, deleted)
            start += len(batch)
            yield self.keys.columns(batch, names)

    def _stored_batches(self, file: OpenFile, names: list[str], groups: list[int]) -> Any:
        """Return batches of some stored columns. With none, they have only their length."""
        if not names:
            rows = sum(self.groups.rows[self.groups.numbers.index(group)] for group in groups)
            return pa.table([pa.nulls(rows)], names=[""]).to_batches(self.batch_rows)
        parquet = file.reader(names)
        if coded := self._coded_text(parquet, names, groups):
            parquet = file.reader(names, as_dictionary=coded)
        if sum(self.groups.rows) <= self.batch_rows:  # this way has less to set up
            return parquet.table(names, groups).to_batches()
        return _read_batches(parquet, names, groups, self.batch_rows)

    def _coded_text(self, parquet: ColumnReader, stored: list[str], groups: list[int]) -> list[str]:
        """Return the columns of text whose few long values would fill memory if decoded at once."""
        kept = set(self.names[len(self.selection.numeric) :]).intersection(stored)
        if not kept:
            return []
        metadata, coded = parquet.arrow.metadata, []
        for position in range(metadata.num_columns):
            leaf = metadata.schema.column(position)
            if leaf.path not in kept or leaf.physical_type != "BYTE_ARRAY":
                continue
            chunks = [metadata.row_group(group).column(position) for group in groups]
            if leaf.logical_type.type in ("STRING", "NONE") and all(map(_is_coded, chunks)):
                coded.append(leaf.path)
        return coded

    def _rows_before(self, group: int) -> int:
        return sum(self.groups.rows[: self.groups.numbers.index(group)])

    def _place(self, start: int) -> Place:
        return row_place(str(self.groups.file), self.groups.first_row + start)


@dataclass(frozen=True, kw_only=True)
class SharedReader:
    """Reads some rows of a row group of plain floats, which all its parts decode together."""

    shared: Shared  # with one row for each column
    # For each share: its bytes, the position of its first column, and its columns.
    shares: list[tuple[RowGroups, int, list[str]]]
    coding: Coding
    rows: slice

    def __call__(self) -> Iterator[Block]:
        group = self.shares[0][0]
        place = row_place(str(group.file), group.first_row + self.rows.start)
        with self.shared.filled(self._fill) as (columns, _):
            yield Block(values=columns.T[self.rows], place=place)

    def _fill(self, columns: Array, number: int) -> None:
        group, first, names = self.shares[number]
        share = names, columns[first : first + len(names)]
        with group.opened([slice(None)]) as file:
            _fill_columns(file.reader(names), group.numbers[0], self.coding, share)


def _fill_columns(
    parquet: ColumnReader, group: int, coding: Coding, share: tuple[Sequence[str], Array]
) -> None:
    """Decode some float columns of a row group into the rows of a contiguous array."""
    names, columns = share
    step = _AT_ONE_CALL_BYTES // columns[0].nbytes
    if step < 2:  # each column empties the cache, after which every line of Python is slow
        for name, out in zip(names, columns, strict=True):
            values = as_floats(parquet.floats(name, group))
            out[:] = coding.decode(values) if coding.markers else values
            del values
        return
    for first in range(0, len(names), step):
        table = parquet.table(names[first : first + step], [group])
        chunks = [as_floats(chunk) for column in table.columns for chunk in column.chunks]
        if coding.markers:
            chunks = list(map(coding.decode, chunks))
        np.concatenate(chunks, out=columns[first : first + step].reshape(-1))
        del table, chunks  # so that Arrow uses the same memory again, while it is in the cache


def _read_batches(
    parquet: ColumnReader, names: list[str], groups: list[int], rows: int
) -> Iterator[Any]:
    """Yield batches of some columns. Each core that the task has decodes a share of them."""
    shares = _shares(names)
    # Columns of other kinds may end their batches early, and each at another row.
    if len(shares) > 1:
        arrow_schema = parquet.arrow.schema_arrow
        kinds = (arrow_schema.field(name).type for name in names)
        if not all(pa.types.is_primitive(kind) or is_text(kind) for kind in kinds):
            shares = [names]
    streams = [parquet.batches(share, groups, rows) for share in shares]
    if len(streams) == 1:
        yield from streams[0]
        return
    while (batches := across_cores(_next_batch, streams))[0] is not None:
        columns = [column for batch in batches for column in batch.columns]
        yield pa.RecordBatch.from_arrays(columns, names)


def _next_batch(stream: Iterator[Any]) -> Any:
    return next(stream, None)


def _shares(columns: Any) -> list[Any]:
    """Cut some columns into a run for each core that the task has."""
    length = -(-len(columns) // task_cores())
    return [columns[first : first + length] for first in range(0, len(columns), length)]


def _is_coded(chunk: Any) -> bool:
    encodings = set(chunk.encodings)
    return (
        bool(encodings & {"PLAIN_DICTIONARY", "RLE_DICTIONARY"})
        and not encodings & {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}
        and chunk.total_uncompressed_size <= _LARGEST_DICTIONARY_CHUNK
    )


def _load(scratch: Any, offset: int) -> Any:
    scratch.seek(offset)
    return np.load(scratch)
