"""Results as a Zarr 3 group that xarray opens."""

import tempfile
import warnings
from collections.abc import Iterable, Sequence
from math import prod
from pathlib import Path

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from streampca.data.source import Part
from streampca.formats.arrays.boxes import Index
from streampca.formats.arrays.labelled.results import ResultVariable
from streampca.fs.outputs.ownership import FOLDER_MARKER, folder_marker
from streampca.fs.outputs.publishing import Result
from streampca.sinks.datasets.contents import Contents
from streampca.sinks.pieces import Piece
from streampca.sinks.protocol import Layout
from streampca.sinks.zarr import ZarrSink


class ZarrDatasetSink(ZarrSink):
    """Stores chunks as the sink of a bare array does, and has xarray and zarr write the rest."""

    def __init__(self, layout: Layout, parts: Iterable[Part]) -> None:
        super().__init__(layout, parts)
        contents = Contents.of(layout, layout.rows or 0)
        self.finish_memory = contents.memory
        is_whole_layers = (self._part_rows or 0) % _layer_rows(contents) == 0
        has_same_columns = contents.variables[0].columns == slice(0, len(layout.fields))
        if not (is_whole_layers and has_same_columns) or contents.frame.present:
            self._part_rows, self.pieces_are_final = None, False

    def finish(self, pieces: Sequence[Piece], result: Result) -> int:
        contents = Contents.of(self.layout, sum(piece.rows for piece in pieces))
        if self._part_rows and self._are_chunks(pieces, self._part_rows):
            shape = (self._part_rows // _layer_rows(contents), *contents.frame.shape[1:])
            sizes = _adopt(pieces, contents, result)
        else:
            shape = contents.chunk_shape()
            sizes = self._write_chunks(pieces, contents, shape, result)
        with tempfile.TemporaryDirectory() as folder:
            _write_all_but_chunks(folder, contents, shape)
            for path in sorted(filter(Path.is_file, Path(folder).rglob("*"))):
                name = path.relative_to(folder).as_posix()
                with result.create(name) as out:
                    sizes[name] = out.write(path.read_bytes())
        # This shows later that the files are ours to replace.
        marker = folder_marker(sizes, self.layout.model_id)
        result.adopt(FOLDER_MARKER, marker, len(marker))
        return 0

    def _write_chunks(
        self, pieces: Sequence[Piece], contents: Contents, shape: tuple[int, ...], result: Result
    ) -> dict[str, int]:
        """Cut the pieces into chunks of this shape, and return the size of each file."""
        sizes = {}
        for variable, index, _, values in contents.chunks(pieces, shape):
            name = _chunk_name(variable, index)
            # A chunk is one run of rows, so all that an edge cuts off it lies at its end.
            cells = prod(shape) * prod(variable.sizes.values())
            with result.create(name) as out:
                self._write_chunk(out, cells, [values.tobytes()])
                sizes[name] = out.tell()
        return sizes


def _layer_rows(contents: Contents) -> int:
    return max(prod(contents.frame.shape[1:]), 1)


def _adopt(pieces: Sequence[Piece], contents: Contents, result: Result) -> dict[str, int]:
    """Make each piece a chunk of the only variable, and return the size of each file."""
    sizes = {}
    for piece in pieces:
        index = (piece.number, *(0 for _ in contents.frame.shape[1:]))
        name = _chunk_name(contents.variables[0], index)
        result.adopt(name, piece.content, piece.size)
        sizes[name] = piece.size
    return sizes


def _chunk_name(variable: ResultVariable, index: Index) -> str:
    """Return the file of the chunk at this index of the frame, which holds all of its columns."""
    return "/".join(map(str, (variable.name, "c", *index, *(0 for _ in variable.sizes))))


def _write_all_but_chunks(folder: str, contents: Contents, shape: tuple[int, ...]) -> None:
    """Write the coordinates, and the metadata of the variables."""
    skeleton = contents.skeleton()
    for coordinate in skeleton.variables.values():
        if coordinate.chunks:  # cutting and joining leaves uneven ones
            coordinate.data = coordinate.data.rechunk(coordinate.data.chunksize)
    options = {"zarr_format": 3, "consolidated": False, "write_empty_chunks": True}
    skeleton.to_zarr(folder, mode="a", compute=False, **options).compute(scheduler="synchronous")
    group = zarr.open_group(folder, mode="r+")
    for variable in contents.variables:
        group.create_array(
            str(variable.name),
            shape=(*contents.frame.shape, *variable.sizes.values()),
            chunks=(*shape, *variable.sizes.values()),
            dtype=contents.layout.dtype,
            fill_value=np.nan,  # a lost chunk must not read as scores
            compressors=Crc32cCodec(),
            dimension_names=contents.dims_of(variable),
            attributes=contents.attrs_of(variable),
        )
    with warnings.catch_warnings():
        # xarray warns of a store that is not consolidated, and zarr of one that is.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(folder)
