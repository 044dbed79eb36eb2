"""Reading several small files as one block, since each alone costs more in calls than in work."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import pyarrow as pa

from streampca.data.source import Block, row_place
from streampca.formats.tables.decoding import decode
from streampca.formats.tables.hive import NO_KEYS
from streampca.formats.tables.parquet.footer import Footer, arrow_reader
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
        """Name the remote files that are not held already."""
        return [
            Wanted.of(footer.file, (0, footer.file_size))
            for footer in self.footers
            if not (footer.tail or footer.file.local)
        ]

    def __call__(self) -> Iterator[Block]:
        with closing(fetch_present(self.wanted())) as fetches:  # type: ignore[type-var]
            tables = [self._table(footer, fetches) for footer in self.footers]
        names = [str(footer.file) for footer in self.footers]
        starts = [0, *accumulate(map(len, tables))]
        with explain_read_errors(f"{names[0]} or a file after it"):
            (batch,) = pa.concat_tables(tables).combine_chunks().to_batches()
            del tables
            columns = NO_KEYS.columns(batch, self.names)
            yield from decode(self.selection, columns, partial(_place, names, starts))

    def _table(self, footer: Footer, fetches: Iterator[Fetched]) -> Any:
        with explain_read_errors(footer.file):
            data = _all_bytes(footer, fetches)
            if len(data) != footer.file_size:
                raise changed(footer.file)
            table = arrow_reader(pa.BufferReader(data)).read_all(self.leaves, use_threads=False)
        if len(table) != sum(footer.rows):
            raise changed(footer.file)
        return table


def _all_bytes(footer: Footer, fetches: Iterator[Fetched]) -> Any:
    if footer.tail:
        return footer.tail.read()
    if not footer.file.local:
        return next(fetches).read(0, footer.file_size)
    with open(footer.file.path, "rb", buffering=0) as file:
        return file.read(footer.file_size + 1)


def _place(names: list[str], starts: list[int], row: int) -> str:
    index = bisect_right(starts, row) - 1
    return row_place(names[index], 0)(row - starts[index])
