"""Where rows of results go. Workers write one piece for each part; the client then finishes."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, Protocol

import numpy as np

from streampca.core.tiles import Array
from streampca.data.source import Part
from streampca.fs.locations import Location
from streampca.fs.outputs import SIGNATURE, ZARR_MARKER

Results = Iterable[tuple[Array, Any]]  # values, and the columns kept beside them
CHUNK_BYTES = 16 << 20


@dataclass(frozen=True)
class Layout:
    work: Location
    names: Sequence[str]
    dtype: np.dtype
    resumable: bool  # whether a later run may rely on the pieces

    @property
    def result(self) -> Location:
        return self.work / "result"

    @property
    def row_bytes(self) -> int:
        return len(self.names) * self.dtype.itemsize

    def piece(self, number: int) -> Location:
        return self.work / f"pieces/{number}"

    def files(self) -> set[str]:
        return {name for name, _, _ in self.work.walk()} if self.work.exists() else set()

    def holds(self, path: Callable[[int], str], count: int) -> bool:
        there = self.files()
        return all(path(number) in there for number in range(count))

    def holds_pieces(self, count: int) -> bool:
        return self.holds("pieces/{}".format, count)

    def join(self, count: int, out: IO[bytes]) -> None:
        for number in range(count):
            with self.piece(number).open() as piece:
                shutil.copyfileobj(piece, out, 1 << 20)


class Sink(Protocol):
    def write(self, part: Part, results: Results) -> int:
        """Store one part's results, whole or not at all. Returns how many cells were escaped."""

    def holds(self, count: int) -> bool:
        """Whether the results of the first `count` parts are there."""

    def finish(self, rows: Array) -> int:
        """Complete the result, given the rows of each part. Returns as `write` does."""


def _write_raw(layout: Layout, part: Part, results: Results) -> int:
    with layout.piece(part.number).create(layout.resumable) as file:
        for values, _ in results:
            file.write(np.ascontiguousarray(values).data)
    return 0


@dataclass(frozen=True)
class NpySink:
    layout: Layout

    def write(self, part: Part, results: Results) -> int:
        return _write_raw(self.layout, part, results)

    def holds(self, count: int) -> bool:
        return self.layout.holds_pieces(count)

    def finish(self, rows: Array) -> int:
        layout = self.layout
        shape = (int(rows.sum()), len(layout.names))
        with layout.result.create() as file:
            header = {"descr": layout.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            layout.join(len(rows), file)
        return 0


@dataclass(frozen=True)
class ZarrSink:
    """Zarr 3 with checksums, every chunk written, uncompressed: scores do not compress.

    With `part_rows`, all parts but the last have that many rows, so each is one chunk and no two
    workers share one. Otherwise the client cuts the pieces into chunks.
    """

    layout: Layout
    part_rows: int | None

    def write(self, part: Part, results: Results) -> int:
        if self.part_rows is None:
            return _write_raw(self.layout, part, results)
        self._write_chunk(part.number, self.part_rows, (values.tobytes() for values, _ in results))
        return 0

    def holds(self, count: int) -> bool:
        if self.part_rows is None:
            return self.layout.holds_pieces(count)
        return self.layout.holds("result/c/{}/0".format, count)

    def finish(self, rows: Array) -> int:
        layout, total = self.layout, int(rows.sum())
        chunk_rows = self.part_rows or max(min(CHUNK_BYTES // layout.row_bytes, total), 1)
        if self.part_rows is None:
            for number, chunk in enumerate(self._recut(len(rows), chunk_rows * layout.row_bytes)):
                self._write_chunk(number, chunk_rows, [chunk])
        width = len(layout.names)
        metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [total, width],
            "data_type": layout.dtype.name,
            "chunk_grid": {
                "name": "regular",
                "configuration": {"chunk_shape": [chunk_rows, width]},
            },
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": "NaN",  # a lost chunk must not read as scores
            "codecs": [
                {"name": "bytes", "configuration": {"endian": "little"}},
                {"name": "crc32c"},
            ],
            "attributes": {**SIGNATURE, "columns": list(layout.names)},
        }
        with (layout.result / ZARR_MARKER).create() as file:
            file.write(json.dumps(metadata, indent=2).encode())
        return 0

    def _write_chunk(self, number: int, rows: int, pieces: Iterable[bytes]) -> None:
        from google_crc32c import extend

        checksum, left = 0, rows * self.layout.row_bytes
        with (self.layout.result / f"c/{number}/0").create() as file:
            for piece in pieces:
                checksum, left = extend(checksum, piece), left - len(piece)
                file.write(piece)
            padding = np.full(
                left // self.layout.dtype.itemsize, np.nan, self.layout.dtype
            ).tobytes()
            file.write(padding + extend(checksum, padding).to_bytes(4, "little"))

    def _recut(self, count: int, size: int) -> Iterator[bytes]:
        pending = bytearray()
        for number in range(count):
            with self.layout.piece(number).open() as piece:
                while more := piece.read(size - len(pending)):
                    pending += more
                    if len(pending) == size:
                        yield bytes(pending)
                        pending.clear()
        if pending:
            yield bytes(pending)
