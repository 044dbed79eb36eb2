"""Cutting Parquet files into parts, and estimating the memory that each takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streampca.data.memory.shared import Shared
from streampca.data.source import Part, PartSizing
from streampca.formats.tables.columns import feature_dtype
from streampca.formats.tables.decoding import KEPT_BYTES
from streampca.formats.tables.hive import Keys
from streampca.formats.tables.parquet.footer import (
    MOST_COLUMNS_AT_ONCE,
    SMALL_FILE_BYTES,
    Columns,
    Footer,
)
from streampca.formats.tables.parquet.reader import COLUMN_BYTES, Reader, SharedReader
from streampca.formats.tables.parquet.row_groups import RowGroups, cut_row_groups
from streampca.formats.tables.parquet.small_files import SmallFiles
from streampca.formats.tables.selection import Selection

_BATCH_BYTES = 4 << 20  # long enough that the work for each column does not show
_EMPTY_READER_BYTES = 4096
# Arrow takes about a kilobyte for each column of each small file that it holds.
_MOST_JOINED_CHUNKS, _CHUNK_BYTES = 2000, 1024
_MOST_JOINED_BYTES = 6 << 20  # as stored, with the columns that are not read
# A row group is shared among parts if it is a third of the input, and large enough to repay that.
_MOST_SHARED_GROUPS, _LEAST_SHARED_BYTES = 3, 16 << 20
# Each share parses the footer, and from a store it waits for a round trip.
_FEWEST_SHARES, _SHARE_BYTES = 4, 64 << 20


@dataclass(frozen=True, kw_only=True)
class Member:
    """One file of the input."""

    footer: Footer
    keys: Keys
    folder: str


@dataclass(frozen=True, kw_only=True)
class Cutter:
    """Cuts files that have the same columns."""

    stored: Columns
    selection: Selection
    names: list[str]  # these files' spelling of the selected columns
    int96_unit: str | None
    sizing: PartSizing
    input_rows: int  # of all the files

    def parts(self, members: Sequence[Member], cut_after: int = -1) -> Iterator[Part]:
        """Yield runs of the row groups of large files, and runs of small files of one folder.

        A part ends after `cut_after` rows, if a row group does.
        """
        most_rows = min(self._batch_rows, self._part_rows)
        most_bytes = min(_MOST_JOINED_BYTES, self.sizing.room // 2)
        run: list[Member] = []
        run_rows = run_chunks = run_bytes = 0
        for member in members:
            footer = member.footer
            rows, chunks = footer.rows_to_read, len(footer.rows) * len(self.names)
            if not rows:
                continue
            fits = run_rows + rows <= most_rows and run_chunks + chunks <= _MOST_JOINED_CHUNKS
            fits = fits and run_bytes + footer.file_size <= most_bytes
            is_whole = not footer.ruled_out and not 0 < cut_after < rows
            joins = is_whole and rows <= most_rows and chunks <= _MOST_JOINED_CHUNKS
            joins = joins and self._can_join and footer.file_size <= SMALL_FILE_BYTES
            if run and not (joins and fits and cut_after and member.folder == run[0].folder):
                yield self._joined(run, run_rows)
                run, run_rows, run_chunks, run_bytes = [], 0, 0, 0
            if joins:
                run.append(member)
                run_rows, run_chunks = run_rows + rows, run_chunks + chunks
                run_bytes += footer.file_size
            else:
                yield from self._row_groups(member, cut_after)
            cut_after -= rows
        if run:
            yield self._joined(run, run_rows)

    def _joined(self, run: Sequence[Member], rows: int) -> Part:
        footers = [member.footer for member in run]
        leaves = [leaf for name in dict.fromkeys(self.names) for leaf in self.stored.leaves[name]]
        read = SmallFiles(
            footers=footers, selection=self.selection, names=self.names, leaves=leaves
        )
        nbytes = rows * self.selection.row_bytes
        stored = sum(footer.file_size + footer.memory for footer in footers)
        one_file = max(sum(footer.sizes) for footer in footers)
        return Part(
            read=read,
            wanted=read.wanted,
            nbytes=nbytes,
            memory=4 * nbytes + stored + one_file + _CHUNK_BYTES * len(leaves) * len(run),
            rows=rows,
            folder=run[0].folder,
        )

    def _row_groups(self, member: Member, cut_after: int) -> Iterator[Part]:
        footer, names, row_bytes = member.footer, self.names, self.selection.row_bytes
        # The selected columns are taken to be up to four times as large as the average one.
        sharing = min(len(self.stored.names), 4 * len(names))
        runs = cut_row_groups(
            footer,
            self._positions,
            self._part_rows,
            int96_unit=self.int96_unit,
            cut_after=cut_after,
        )
        for groups in runs:
            rows = sum(groups.rows)
            if self._is_worth_sharing(groups):
                yield from self._shared(groups, member)
                continue
            column_bytes = min(COLUMN_BYTES, 3 * groups.largest // sharing + _EMPTY_READER_BYTES)
            at_once = self._columns_at_once(column_bytes)
            batch_rows = min(self._batch_rows, rows)
            batch_bytes = batch_rows * max(row_bytes, groups.largest // rows)
            kept_bytes = min(KEPT_BYTES, batch_rows * groups.largest) if self.selection.keep else 0
            # Beside whole columns of features, the others are held whole as they are stored.
            other_bytes, plain_dtype = self._most_other_bytes(groups), self._plain_dtype
            if other_bytes > 2 * max(groups.rows) * row_bytes:
                plain_dtype = None
            elif plain_dtype is not None:
                kept_bytes += min(other_bytes, max(groups.rows) * row_bytes)
            read = Reader(
                groups=groups,
                selection=self.selection,
                names=names,
                keys=member.keys,
                range_index=footer.range_index,
                unstored=self._unstored,
                batch_rows=batch_rows,
                columns_at_once=at_once,
                plain_dtype=plain_dtype,
            )
            yield Part(
                read=read,
                wanted=read.wanted,
                nbytes=rows * row_bytes,
                memory=footer.memory + at_once * column_bytes + 4 * batch_bytes + kept_bytes,
                rows=rows,
                folder=member.folder,
            )

    def _most_other_bytes(self, groups: RowGroups) -> int:
        """Return about the most that the weights and kept columns of one row group can take."""
        others = self.stored.positions(self.names[len(self.selection.columns) :])
        if all(pa.types.is_primitive(self.stored.kinds[position]) for position in others):
            return 8 * len(others) * max(groups.rows)
        return groups.largest

    def _is_worth_sharing(self, groups: RowGroups) -> bool:
        has_others = len(self.names) > len(self.selection.columns)
        if self._plain_dtype is None or has_others or len(groups.rows) > 1:
            return False
        (rows,) = groups.rows
        # Each running part is planned with all of it, and two of them should fit.
        fits = self._shared_memory(rows) <= 3 * self.sizing.room
        is_large = rows * self.selection.row_bytes >= _LEAST_SHARED_BYTES
        is_long = rows > 2 * max(self._part_rows, self.sizing.block_rows)
        return fits and is_large and is_long and _MOST_SHARED_GROUPS * rows >= self.input_rows

    def _shared(self, group: RowGroups, member: Member) -> Iterator[Part]:
        """Cut one row group into parts. None names bytes ahead, as another may fetch them."""
        (rows,), width, row_bytes = group.rows, len(self.names), self.selection.row_bytes
        count = max(rows * row_bytes // _SHARE_BYTES, _FEWEST_SHARES)
        length = min(-(-width // count), MOST_COLUMNS_AT_ONCE)
        shares = []
        for first in range(0, width, length):
            names, some = self.names[first : first + length], group
            if group.chunks is not None:
                some = replace(group, chunks=group.chunks[:, first : first + length])
            shares.append((some, first, names))
        starts = range(0, rows, max(self._part_rows, self.sizing.block_rows))
        assert self._plain_dtype is not None
        shared = Shared(
            shape=(width, rows), dtype=self._plain_dtype, shares=len(shares), parts=len(starts)
        )
        for start, stop in pairwise([*starts, rows]):
            yield Part(
                read=SharedReader(
                    shared=shared,
                    shares=shares,
                    coding=self.selection.coding,
                    rows=slice(start, stop),
                ),
                nbytes=(stop - start) * row_bytes,
                memory=member.footer.memory + self._shared_memory(rows),
                rows=stop - start,
                folder=member.folder,
            )

    def _shared_memory(self, rows: int) -> int:
        """Count the values, the fetched bytes of one share, and a few copies of one column."""
        nbytes = rows * self.selection.row_bytes
        return nbytes + min(nbytes // _FEWEST_SHARES, 2 * _SHARE_BYTES) + 4 * 8 * rows

    def _columns_at_once(self, column_bytes: int) -> int:
        """Return for how many of the columns there may be a reader at one time.

        `room` is an eighth of the memory limit. Going through scratch costs enough time that the
        readers may take five eighths to avoid it.
        """
        count, room = len(self.names), self.sizing.room
        if count * column_bytes > 5 * room:
            count = max(3 * room // column_bytes, 1)
        return min(count, MOST_COLUMNS_AT_ONCE)

    @cached_property
    def _part_rows(self) -> int:
        """The rows of a part. From a store its bytes come all at once, so they should fit."""
        nbytes = min(self.sizing.part_bytes, self.sizing.room // 2)
        return max(nbytes // self.selection.row_bytes, 1)

    @cached_property
    def _batch_rows(self) -> int:
        nbytes = min(_BATCH_BYTES, self.sizing.room // 4)
        return max(nbytes // self.selection.row_bytes, self.sizing.block_rows)

    @cached_property
    def _positions(self) -> list[int]:
        """The stored columns to read. With nothing but keys, the first stands in for them."""
        return self.stored.positions(self.names) or [0]

    @cached_property
    def _unstored(self) -> frozenset[str]:
        """The names of partition keys, of a range index, and of what these files lack."""
        return frozenset(self.names).difference(self.stored.names)

    @cached_property
    def _can_join(self) -> bool:
        """Whether only stored columns are read, and no kept text, which may grow as it is decoded.

        An index hardly repeats, and so does not grow.
        """
        kept = self.names[len(self.selection.numeric) + len(self.selection.own) :]
        kinds = (self.stored.kinds[position] for position in self.stored.positions(kept))
        are_small = all(map(pa.types.is_primitive, kinds))
        return bool(self.stored.leaves) and are_small and not (self._unstored or self.int96_unit)

    @cached_property
    def _plain_dtype(self) -> np.dtype | None:
        """The type that holds the features, if all are stored floats and every row is used."""
        features = self.names[: len(self.selection.columns)]
        if self.selection.filters or not self._unstored.isdisjoint(features):
            return None
        kinds = [self.stored.kinds[position] for position in self.stored.positions(features)]
        are_floats = all(kind in (pa.float32(), pa.float64()) for kind in kinds)
        return feature_dtype(kinds) if are_floats and not any(self.selection.shapes) else None
