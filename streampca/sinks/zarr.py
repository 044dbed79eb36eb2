"""Results as a Zarr 3 array: checksums, every chunk written, and no compression to wait for."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import IO, Any

import numpy as np
from google_crc32c import extend

from streampca.data.schema import Schema
from streampca.data.source import Part, Source
from streampca.fs.failures import extra
from streampca.fs.outputs.ownership import SIGNATURE, ZARR_MARKER
from streampca.fs.outputs.publishing import Result
from streampca.sinks.pieces import COPY_BYTES, Piece, each_opened
from streampca.sinks.protocol import CHUNK_BYTES, Layout, Results, Sink

_CHECKSUM_BYTES = 4
# A reader holds a whole chunk, so longer parts are cut up.
_MOST_CHUNK_BYTES = 4 * CHUNK_BYTES


class ZarrSink(Sink):
    """Writes each part as one final chunk if the parts are even, and else cuts the pieces anew.

    Either way a piece starts with its bare rows, and no two workers share a chunk.
    """

    def __init__(self, layout: Layout, parts: Iterable[Part]) -> None:
        super().__init__(layout, parts)
        self._part_rows = _even_rows(part.rows for part in parts) if layout.rows else None
        if self._part_rows and self._part_rows * layout.row_bytes > _MOST_CHUNK_BYTES:
            self._part_rows = None
        self.pieces_are_final = self._part_rows is not None

    @classmethod
    def for_source(cls, source: Source, features: Schema | None) -> type[Sink]:
        """Return the sink of a dataset if the rows or the rebuilt features have dimensions."""
        has_grid = features is not None and features.is_gridded and features.row_dims
        if not (source.labels.dims or has_grid):
            return cls
        with extra("grids", "Writing a dataset"):
            from streampca.sinks.datasets.zarr import ZarrDatasetSink
        return ZarrDatasetSink

    def write_piece(self, out: IO[bytes], part: Part, results: Results) -> int:
        blocks = (values.tobytes() for values, _ in results)
        if self._part_rows:
            self._write_chunk(out, self._part_rows * len(self.layout.fields), blocks)
        else:
            for block in blocks:
                out.write(block)
        return 0

    def finish(self, pieces: Sequence[Piece], result: Result) -> int:
        rows = sum(piece.rows for piece in pieces)
        if self._part_rows and self._are_chunks(pieces, self._part_rows):
            chunk_rows = self._part_rows
            for piece in pieces:
                result.adopt(f"c/{piece.number}/0", piece.content, piece.size)
        else:
            chunk_rows = max(min(CHUNK_BYTES // self.layout.row_bytes, rows), 1)
            chunk_cells = chunk_rows * len(self.layout.fields)
            for number, blocks in groupby(self._recut(pieces, chunk_rows), key=itemgetter(0)):
                with result.create(f"c/{number}/0") as out:
                    self._write_chunk(out, chunk_cells, (block for _, block in blocks))
        with result.create(ZARR_MARKER) as out:
            out.write(json.dumps(self._metadata(rows, chunk_rows), indent=2).encode())
        return 0

    def _are_chunks(self, pieces: Sequence[Piece], chunk_rows: int) -> bool:
        """Tell whether the pieces are whole chunks, which after a resume they may not be."""
        size = chunk_rows * self.layout.row_bytes + _CHECKSUM_BYTES
        is_even = _even_rows(piece.rows for piece in pieces) == chunk_rows
        return is_even and all(piece.size == size for piece in pieces)

    def _write_chunk(self, out: IO[bytes], cells: int, blocks: Iterable[bytes]) -> None:
        """Write the blocks, then NaN up to so many cells, then the checksum."""
        dtype = self.layout.dtype
        checksum, left = 0, cells * dtype.itemsize
        for block in blocks:
            checksum = extend(checksum, block)
            left -= len(block)
            out.write(block)
        for start in range(0, left, COPY_BYTES):
            length = min(COPY_BYTES, left - start) // dtype.itemsize
            padding = np.full(length, np.nan, dtype).tobytes()
            checksum = extend(checksum, padding)
            out.write(padding)
        out.write(checksum.to_bytes(_CHECKSUM_BYTES, "little"))

    def _recut(self, pieces: Sequence[Piece], chunk_rows: int) -> Iterator[tuple[int, bytes]]:
        """Yield the bytes of all rows in short runs, each with the number of its chunk."""
        chunk_bytes, position = chunk_rows * self.layout.row_bytes, 0
        for piece, file in each_opened(pieces):
            end = position + piece.rows * self.layout.row_bytes
            while position < end:
                number, offset = divmod(position, chunk_bytes)
                block = file.read(min(COPY_BYTES, end - position, chunk_bytes - offset))
                if not block:
                    raise EOFError(f"the piece {piece.number} is too short")
                yield number, block
                position += len(block)

    def _metadata(self, rows: int, chunk_rows: int) -> dict[str, Any]:
        width = len(self.layout.fields)
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [rows, width],
            "data_type": self.layout.dtype.name,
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
            # n_samples shows later whether someone has appended rows.
            "attributes": {
                **SIGNATURE,
                **self.layout.model_ids,
                "columns": self.layout.names,
                "n_samples": rows,
            },
        }


def _even_rows(lengths: Iterable[int | None]) -> int | None:
    """Return the length that all but the last have, if the last is no longer and not empty."""
    lengths = iter(lengths)
    first = previous = next(lengths, None)
    for length in lengths:
        if not first or previous != first or not length or length > first:
            return None
        previous = length
    return first or None
