"""Reading several small files as one block, since each alone costs more in calls than in work."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.data.memory.buffers import borrowed
from streampca.data.source import Block, row_place
from streampca.formats.tables.decoding import decode
from streampca.formats.tables.hive import NO_KEYS
from streampca.formats.tables.parquet.footer import TRAILER_BYTES, Footer, arrow_reader, parsed
from streampca.formats.tables.parquet.joint_footer import joint_footer
from streampca.formats.tables.selection import Selection
from streampca.fs.failures import changed, explain_read_errors
from streampca.fs.fetch.ahead import fetch_present
from streampca.fs.fetch.fetched import Fetched
from streampca.fs.fetch.wanted import Wanted


@dataclass(frozen=True, kw_only=True)
class SmallFiles:
    """Reads whole files that have the same columns, when it is called."""

    footers: list[Footer]
    selection: Selection
    names: list[str]  # these files' spelling of the selected columns
    leaves: list[int]  # of the selected columns, in order

    def wanted(self) -> list[Wanted]:
        """Name the remote files. Those that are held already need no more bytes."""
        return [
            Wanted.of(footer.file, (0, 0 if footer.tail else footer.file_size))
            for footer in self.footers
            if not footer.file.local
        ]

    def __call__(self) -> Iterator[Block]:
        names = [str(footer.file) for footer in self.footers]
        starts = [0, *accumulate(sum(footer.rows) for footer in self.footers)]
        offsets = [0, *accumulate(footer.file_size for footer in self.footers)]
        with borrowed() as buffer:
            # One byte more shows a file that has grown.
            data = memoryview(buffer.take((offsets[-1] + 1,), np.uint8).data)
            unheld = [wanted for wanted in self.wanted() if wanted.nbytes]
            with closing(fetch_present(unheld)) as fetches:  # type: ignore[type-var]
                for footer, offset in zip(self.footers, offsets, strict=False):
                    _read_into(data[offset : offset + footer.file_size + 1], footer, fetches)
            files = [data[start:stop] for start, stop in pairwise(offsets)]
            table = self._as_one_file(data, files)
            if table is None or len(table) != starts[-1]:
                table = pa.concat_tables(map(self._alone, self.footers, files))
        with explain_read_errors(f"{names[0]} or a file after it"):
            (batch,) = table.combine_chunks().to_batches()
            del table
            columns = NO_KEYS.columns(batch, self.names)
            yield from decode(self.selection, columns, partial(_place, names, starts))

    def _as_one_file(self, data: memoryview, files: list[memoryview]) -> Any:
        """Return the rows of all the files, or None if each must be read alone to tell why not."""
        if len(files) == 1:
            return None
        stored = [
            bytes(file[-footer.nbytes - TRAILER_BYTES : -TRAILER_BYTES])
            for footer, file in zip(self.footers, files, strict=True)
        ]
        with suppress(pa.ArrowException, OSError, ValueError, IndexError):
            if joint := joint_footer(self.footers, stored):
                reader = arrow_reader(pa.BufferReader(data), metadata=parsed(joint).metadata)
                return reader.read_all(self.leaves, use_threads=False)
        return None

    def _alone(self, footer: Footer, data: memoryview) -> Any:
        with explain_read_errors(footer.file):
            table = arrow_reader(pa.BufferReader(data)).read_all(self.leaves, use_threads=False)
        if len(table) != sum(footer.rows):
            raise changed(footer.file)
        return table


def _read_into(out: memoryview, footer: Footer, fetches: Iterator[Fetched]) -> None:
    """Read a whole file, and refuse it if its size has changed."""
    with explain_read_errors(footer.file):
        if footer.file.local:
            with open(footer.file.path, "rb", buffering=0) as file:
                size = file.readinto(out)
        else:
            data = footer.tail.read() if footer.tail else next(fetches).read(0, footer.file_size)
            size = len(data)
            out[:size] = data
    if size != footer.file_size:
        raise changed(footer.file)


def _place(names: list[str], starts: list[int], row: int) -> str:
    index = bisect_right(starts, row) - 1
    return row_place(names[index], 0)(row - starts[index])
