"""Some row groups of one file: which bytes they take, and opening those for Arrow."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.core.tiles import Array
from streampca.formats.tables.parquet.footer import (
    SMALL_FILE_BYTES,
    TRAILER_BYTES,
    Footer,
    arrow_reader,
    leaves_by_column,
    parsed,
)
from streampca.formats.tables.parquet.footer_map import FooterMap
from streampca.formats.tables.parquet.held import Tail
from streampca.fs.failures import changed, explain_read_errors
from streampca.fs.fetch.ahead import fetch_present
from streampca.fs.fetch.fetched import Fetched
from streampca.fs.fetch.wanted import Range, Wanted
from streampca.fs.locations import Location

# What each column reads at a time. Bytes from a store come through Python, so in longer steps.
_DISK_STEP_BYTES, _FETCHED_STEP_BYTES = 64 << 10, 128 << 10
_FIRST_PAGES_BYTES = 3 << 20  # a column's dictionary and its first page
# Each run of a small file reads all of it, so it is cut only if it holds more values than this.
_SMALL_FILE_CELLS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class RowGroups:
    """The bytes that one part reads, and not yet how they are decoded."""

    file: Location
    file_size: int
    footer_bytes: int
    numbers: list[int]  # as OpenFile counts them
    rows: list[int]
    largest: int  # in bytes, without compression
    first_row: int
    map: FooterMap | None
    leaves: dict[str, list[int]]  # as in Columns
    chunks: Array | None  # as in Footer, but of these row groups and the chosen columns
    tail: Tail | None
    int96_unit: str | None

    def wanted(self, runs: Sequence[slice] = ()) -> list[Wanted]:
        """Name what must come from a store: at once, or for each row group in `runs` of columns."""
        if self.file.local or (self.tail and self.chunks is None):
            return []
        if self.chunks is None:
            return [Wanted.of(self.file, (0, self.file_size))]
        steps = [group[run] for group in self.chunks for run in runs] or [
            self.chunks.reshape(-1, 2)
        ]
        if not self.tail:
            steps[0] = np.vstack([steps[0], *self._footer_ranges()])
        return [Wanted.of(self.file, *_joined(step.clip(0, self.file_size))) for step in steps]

    def beginnings(self) -> "RowGroups":
        """Return the same for a reader that may stop early. It fetches the rest as it goes."""
        if self.chunks is None:
            return self
        limits = self.chunks[..., :1] + _FIRST_PAGES_BYTES
        return replace(self, chunks=np.minimum(self.chunks, limits))

    @contextmanager
    def opened(self, runs: Sequence[slice] = ()) -> Iterator["OpenFile"]:
        """Open the file, and refuse it if it no longer has these row groups.

        `runs` are as for `wanted`. With them, each column of a row group is read in one go.
        """
        with (
            explain_read_errors(self.file),
            self._source(self.wanted(runs)) as (source, step, next_run),
        ):
            if source.size() != self.file_size:
                raise changed(self.file)
            footer = self._footer_pieces(source)
            yield OpenFile(self, source, footer=footer, step=0 if runs else step, next_run=next_run)

    @contextmanager
    def _source(self, wanted: list[Wanted]) -> Iterator[tuple[Any, int, Callable[[], None]]]:
        """Give a file for Arrow, the step in which to read it, and what goes to the next run."""
        if self.file.local:
            with pa.OSFile(self.file.path) as file:
                if self.file_size > SMALL_FILE_BYTES:
                    yield file, _DISK_STEP_BYTES, _stay
                else:
                    yield pa.BufferReader(file.read_buffer(self.file_size + 1)), 0, _stay
        elif self.tail and self.chunks is None:
            yield pa.BufferReader(self.tail.read()), 0, _stay
        else:
            with closing(fetch_present(wanted)) as fetches:  # type: ignore[type-var]
                if self.chunks is None:
                    yield pa.BufferReader(next(fetches).read(0, self.file_size)), 0, _stay
                else:
                    remote = _Uncopied(fetches, self.file_size)
                    yield pa.PythonFile(remote, "r"), _FETCHED_STEP_BYTES, remote.next_run

    def _footer_ranges(self) -> list[Range]:
        if self.map:
            return self.map.ranges()
        stop = self.file_size - TRAILER_BYTES
        return [(stop - self.footer_bytes, stop)]

    def _footer_pieces(self, source: Any) -> list[bytes]:
        """Return the footer or what the map needs of it, unless Arrow can find it at no cost."""
        if self.map is None and self.chunks is None:
            return []
        if self.map is None and self.tail:
            return [self.tail.read()[:-TRAILER_BYTES]]
        return [source.read_at(stop - start, start) for start, stop in self._footer_ranges()]


def cut_row_groups(
    footer: Footer,
    positions: list[int],
    wanted_rows: int,
    *,
    int96_unit: str | None = None,
    cut_after: int = 0,
) -> Iterator[RowGroups]:
    """Cut a file into runs that have about so many rows, of the columns at these positions.

    Row groups that are ruled out lie between runs. One run ends once `cut_after` rows are in runs.
    """
    filled = [group for group, rows in enumerate(footer.rows) if rows]
    most_groups = footer.most_groups
    if footer.file_size <= SMALL_FILE_BYTES:
        wanted_rows = max(wanted_rows, _SMALL_FILE_CELLS // len(footer.columns.names))
    run: list[int] = []
    start = stop = taken = 0
    for group, following in pairwise([*filled, None]):
        assert group is not None
        stop += footer.rows[group]
        if group in footer.ruled_out:
            start = stop
            continue
        run.append(group)
        taken += footer.rows[group]
        is_full = stop - start >= wanted_rows or len(run) == most_groups
        if is_full or taken == cut_after or following is None or following in footer.ruled_out:
            yield RowGroups(
                file=footer.file,
                file_size=footer.file_size,
                footer_bytes=footer.nbytes,
                numbers=list(range(len(run))) if footer.map else run,
                rows=[footer.rows[number] for number in run],
                largest=max(footer.sizes[number] for number in run),
                first_row=start,
                map=footer.map.of_groups(run) if footer.map else None,
                chunks=None if footer.chunks is None else footer.chunks[np.ix_(run, positions)],
                leaves=footer.columns.leaves,
                tail=footer.tail,
                int96_unit=int96_unit,
            )
            run, start = [], stop


class OpenFile:
    """Makes Arrow readers for the columns of some row groups."""

    def __init__(
        self,
        groups: RowGroups,
        source: Any,
        *,
        footer: list[bytes],
        step: int,
        next_run: Callable[[], None],
    ) -> None:
        """`footer` is empty where Arrow is to find the footer by itself."""
        self.next_run = next_run  # to be called after each run of columns
        self._groups, self._source, self._footer, self._step = groups, source, footer, step
        if groups.map:
            return
        self._whole = self._reader(parsed(footer[0]).metadata if footer else None)
        metadata = self._whole.metadata
        numbers = [number for number in groups.numbers if number < metadata.num_row_groups]
        if [metadata.row_group(number).num_rows for number in numbers] != groups.rows:
            raise changed(groups.file)

    def reader(self, names: Sequence[str], as_dictionary: Sequence[str] = ()) -> "ColumnReader":
        """Return a reader that has at least these columns."""
        footer_map = self._groups.map
        if footer_map:
            columns = sorted({footer_map.positions[name] for name in names})
            excerpt = parsed(footer_map.excerpt(columns, *self._footer))
            arrow = self._reader(excerpt.metadata, as_dictionary)
            return ColumnReader(arrow=arrow, leaves=leaves_by_column(arrow))
        arrow = self._reader(self._whole.metadata, as_dictionary) if as_dictionary else self._whole
        return ColumnReader(arrow=arrow, leaves=self._groups.leaves)

    def _reader(self, metadata: Any, as_dictionary: Sequence[str] = ()) -> Any:
        return arrow_reader(
            self._source,
            metadata=metadata,
            read_dictionary=list(as_dictionary) or None,
            coerce_int96_timestamp_unit=self._groups.int96_unit,
            buffer_size=self._step,
        )


@dataclass(frozen=True, kw_only=True)
class ColumnReader:
    """Decodes columns by name, on the calling thread. Several threads may share one."""

    arrow: Any  # a ParquetReader
    leaves: dict[str, list[int]]

    def table(self, names: Sequence[str], groups: list[int]) -> Any:
        """Return all the rows of some row groups."""
        return self.arrow.read_row_groups(groups, self._leaves_of(names), use_threads=False)

    def floats(self, name: str, group: int) -> Any:
        """Return one column of floats of one row group."""
        if self.arrow.num_row_groups == 1:  # this way makes no table
            return self.arrow.read_column(self.leaves[name][0]).chunk(0)
        return self.table([name], [group]).column(0).chunk(0)

    def batches(self, names: Sequence[str], groups: list[int], rows: int) -> Iterator[Any]:
        """Yield some row groups in batches of so many rows."""
        yield from self.arrow.iter_batches(rows, groups, self._leaves_of(names), use_threads=False)

    def _leaves_of(self, names: Sequence[str]) -> list[int]:
        return [leaf for name in names for leaf in self.leaves[name]]


class _Uncopied:
    """A file that hands Arrow views of fetched bytes. Python's own files would copy them twice."""

    closed = False

    def __init__(self, fetches: Iterator[Fetched], size: int) -> None:
        self._fetches, self._size, self._position = fetches, size, 0
        self._fetched = next(fetches)

    def next_run(self) -> None:
        """Give up the bytes that are held, and wait for the next ones if there are any."""
        self._fetched = next(self._fetches, self._fetched)

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, from_end: int = 0) -> None:
        self._position = offset + self._size if from_end else offset

    def read(self, nbytes: int) -> memoryview:
        start, self._position = self._position, min(self._position + nbytes, self._size)
        return self._fetched.read(start, self._position)

    def close(self) -> None:
        """Do nothing, as the bytes belong to whoever fetched them."""


def _stay() -> None:
    """Stand in for `next_run` where all the bytes are at hand."""


def _joined(ranges: Array) -> list[Range]:
    """Return some ranges in order, with those that touch or overlap made one."""
    starts, stops = np.sort(ranges, axis=0).T
    gaps = starts[1:] > stops[:-1]
    return list(
        zip(starts[np.r_[True, gaps]].tolist(), stops[np.r_[gaps, True]].tolist(), strict=True)
    )
