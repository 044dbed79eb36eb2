"""One Arrow IPC file or stream: its schema, where it can be cut, and its batches."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from streampca.formats.format import File
from streampca.fs.failures import changed, explain_read_errors
from streampca.fs.locations import Location

_FILE_SIGNATURE = b"ARROW1"


@dataclass(frozen=True, kw_only=True)
class IpcFile:
    """A position in it is the byte at which a batch starts, or in a file with a footer its share.

    So the positions of either kind run from 0 to `size`.
    """

    location: Location
    size: int
    schema: Any
    batch_count: int | None  # None for a stream, which has no footer
    # Whether reading copies the values: from a store, or to decompress them.
    is_copied: bool = False

    @classmethod
    def of(cls, file: File) -> Self:
        """Read the schema."""
        location = file.location
        with explain_read_errors(location), location.open(cache=False) as stream:
            has_footer = stream.read(len(_FILE_SIGNATURE)) == _FILE_SIGNATURE
            stream.seek(0)
            options = pa.ipc.IpcReadOptions(use_threads=False)
            opener = pa.ipc.open_file if has_footer else pa.ipc.open_stream
            reader = opener(stream, options=options)
            count = reader.num_record_batches if has_footer else None
            return cls(location=location, size=file.size, schema=reader.schema, batch_count=count)

    def copied_bytes(self) -> int:
        """Return the memory that the first batch takes. One that stays in a map takes none."""
        with self._opened() as (source, _):
            for batch in self._stored(source, range(self.size), ()):
                buffers = (buffer for column in batch.columns for buffer in column.buffers())
                is_mapped = not any(buffer.is_mutable for buffer in filter(None, buffers))
                return 0 if is_mapped and self.location.local else int(batch.nbytes)
        return 0

    def starts(self) -> list[int]:
        """Return the positions, after the first, from which it can be read."""
        if self.batch_count is not None:
            return [self._position(number) for number in range(1, self.batch_count)]
        if not self.location.local:  # each batch would cost a request to find
            return []
        starts = []
        with self._opened() as (source, release), suppress(EOFError):
            pa.ipc.read_message(source)  # the schema
            while pa.ipc.read_message(source).type == "record batch":
                starts.append(source.tell())
                release()
            return []  # later batches need the dictionaries that came before them
        return starts[:-1]

    def batches(self, span: range, names: Sequence[str], most_rows: int) -> Iterator[Any]:
        """Yield those of some columns that it has, for the batches that start in a span."""
        has = set(self.schema.names)
        stored = [name for name in dict.fromkeys(names) if name in has]
        stored = stored or self.schema.names[:1]  # which tells how many rows there are
        with self._opened() as (source, release):
            for whole in self._stored(source, span, stored if self.is_copied else ()):
                batch = whole.select(stored)
                batch.validate(full=True)  # nothing after this looks at the bounds of an offset
                for start in range(0, len(batch), most_rows):
                    yield batch.slice(start, most_rows)
                    release()
                del whole, batch

    def place(self, position: int, rows_before: int, row: int) -> str:
        """Word a row that comes so many rows after a position. Earlier rows are counted for it."""
        earlier = replace(self, is_copied=True).batches(range(position), (), 1 << 62)
        return f"{self.location}, row {sum(map(len, earlier)) + rows_before + row:,}"

    def _position(self, number: int) -> int:
        return self.size * number // (self.batch_count or 1)

    def _stored(self, source: Any, span: range, only: Sequence[str]) -> Iterator[Any]:
        """Yield the batches as they are stored. Asking for `only` some columns makes copies."""
        fields = sorted(map(self.schema.get_field_index, only))
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        if not span:
            return
        if self.batch_count is not None:
            reader = pa.ipc.open_file(source, options=options)
            for number in range(self.batch_count):
                if self._position(number) in span:
                    yield reader.get_batch(number)
            return
        reader = pa.ipc.open_stream(source, options=options)
        if span.start:
            source.seek(span.start)
        with suppress(StopIteration):
            while source.tell() < span.stop:
                yield reader.read_next_batch()

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Callable[[], None]]]:
        """Give a file for Arrow, and a function that gives back the pages that were read.

        A local file is mapped, since one batch may hold all of it.
        """
        with explain_read_errors(self.location), self.location.open() as stream:
            if not self.location.local:
                yield stream, lambda: None
                return
            pages = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            if len(pages) != self.size:
                raise changed(self.location)

            def release() -> None:
                if hasattr(mmap, "MADV_DONTNEED"):
                    pages.madvise(mmap.MADV_DONTNEED)

            yield pa.BufferReader(pa.py_buffer(pages)), release
