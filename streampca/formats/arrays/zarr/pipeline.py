"""Reading through zarr itself, for zip files and rarer codecs, with absent chunks masked.

zarr gives an absent chunk the fill value and does not say so. So the array is read with an
unlikely fill value in place of its own. Only a box with a whole chunk of that value is read again,
with the true one, and the cells that differ are those that are absent.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import zarr

from streampca.core.tiles import Array
from streampca.formats.arrays.boxes import Box, chunks_filled_with, chunks_in, equals_fill, shape_of
from streampca.formats.arrays.readers.reader import Reader
from streampca.formats.arrays.zarr.files import ArrayFiles
from streampca.formats.arrays.zarr.layout import chunk_shape, fill_of, is_regular
from streampca.formats.arrays.zarr.stores import folder_of, uneven_chunks_allowed
from streampca.fs.failures import explain_read_errors

# Repeated, either byte gives a finite number of any type that is rare in data.
_UNLIKELY_BYTES = (0xA5, 0x5A)
# zarr holds a box as stored bytes, decoded chunks, shards and the result, and each call is slow.
_COPIES = 4
_LEAST_BOX_BYTES = 8 << 20


class PipelineReader(Reader):
    """Reads an open Zarr array. See Reader for its methods."""

    def __init__(self, array: Any, name: str) -> None:
        self._array, self._name, self._fill = array, name, fill_of(array)
        self._chunks = array.chunks if is_regular(array) else None
        self._probe_fill = _another_value(self._fill)
        self._probe = _with_fill_value(array, self._probe_fill)

    def read(self, boxes: Sequence[Box]) -> Iterator[Array]:
        return map(self._read_box, boxes)

    def memory(self, box: Box) -> int:
        cells = _COPIES * prod(shape_of(box)) + 2 * prod(chunk_shape(self._array))
        return int(cells * self._fill.itemsize)

    def least_bytes(self, row_axis: int) -> int:
        return _LEAST_BOX_BYTES

    def _read_box(self, box: Box) -> Array:
        corner = [side.start for side in box]
        with explain_read_errors(f"{self._name}, the chunks from index {corner}"):
            probed = np.asarray(self._probe[box])
            if not self._may_lack_chunks(probed, box):
                return probed
            values = np.asarray(self._array[box])
            mask = (probed == self._probe_fill) & equals_fill(values, self._fill)
            if not mask.any():
                return values
            self._check_still_there(box)
        return np.ma.masked_array(values, mask)

    def _may_lack_chunks(self, probed: Array, box: Box) -> bool:
        if self._chunks is None:
            return bool((probed == self._probe_fill).any())
        return any(chunks_filled_with(self._probe_fill, probed, box, self._chunks))

    def _check_still_there(self, box: Box) -> None:
        """Refuse what zarr takes for absent though it is damage: an empty shard, a lost array."""
        folder, array = folder_of(self._array), self._array
        if folder is None:
            return
        ArrayFiles.of(array, folder).check_still_there()
        if self._chunks and array.shards:
            for index in chunks_in(box, array.shards):
                shard = folder / array.metadata.encode_chunk_key(index)
                if shard.exists() and not shard.stat()[0]:
                    raise EOFError(f"the shard {shard} is empty")


def _another_value(fill: Any) -> Any:
    """Return an unlikely value of the fill value's type that differs from it."""
    if fill.dtype.kind == "b":
        return ~fill
    first, second = (
        np.full(fill.itemsize, byte, np.uint8).view(fill.dtype)[0] for byte in _UNLIKELY_BYTES
    )
    return second if first == fill else first


def _with_fill_value(array: Any, fill: Any) -> Any:
    """Return the same array, as if it had another fill value."""
    with nullcontext() if is_regular(array) else uneven_chunks_allowed():
        metadata = replace(array.metadata, fill_value=fill)
    return zarr.Array(zarr.AsyncArray(metadata=metadata, store_path=array.store_path))
