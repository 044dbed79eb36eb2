"""Safetensors files: a header of JSON, and then each tensor's bare values.

The library reads whole local files only, and bfloat16 only into PyTorch. So the tensors are read
as any other raw array is.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import IO, Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.source import Source
from streampca.errors import InputError
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.boxes import Box
from streampca.formats.arrays.groups.group import choose_key
from streampca.formats.arrays.readers.headers import open_for_parsing
from streampca.formats.arrays.readers.raw import RawArray
from streampca.formats.arrays.stored import StoredArray
from streampca.formats.format import File
from streampca.fs.failures import explain_read_errors

_LENGTH_BYTES = 8  # of the number that says how long the header is
_MOST_HEADER_BYTES = 100_000_000  # as the format has it
_DTYPES = {
    "BOOL": "?",
    "BF16": "<u2",  # see _Bfloat16
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
}


def open_safetensors(file: File, reading: ReadOptions) -> Source:
    """Open the tensor that `key` names, or the only one with rows and columns."""
    location = file.location
    with explain_read_errors(location), open_for_parsing(location, file.size) as stream:
        tensors, start = _read_header(stream, file.size)
        matrices = [key for key, tensor in tensors.items() if len(tensor["shape"]) >= 2]
        key = choose_key(matrices, location, reading)
        name, tensor = f"{location}, {key}", tensors[key]
        if tensor["dtype"] not in _DTYPES:
            raise InputError(
                f"{name}: holds {tensor['dtype']} values, which streampca does not read. Save "
                "them as bfloat16 or as a wider type of real numbers."
            )
        shape, dtype = tuple(tensor["shape"]), np.dtype(_DTYPES[tensor["dtype"]])
        first, stop = (start + offset for offset in tensor["data_offsets"])
        if first < start or min(shape) < 0 or stop - first != prod(shape) * dtype.itemsize:
            raise ValueError("its header is corrupt")
        if stop > file.size:
            raise EOFError("it is truncated")
    raw = RawArray(file=location, offset=first, shape=shape, dtype=dtype)
    stored = StoredArray(name=name, shape=shape, dtype=dtype, reader=raw)
    if tensor["dtype"] == "BF16":
        reader = _Bfloat16(file=location, offset=first, shape=shape, dtype=dtype)
        stored = replace(stored, dtype=np.dtype(np.float32), reader=reader)
    provenance = Provenance.of_files([file.dependency])
    return stored.source(Axes.of(shape, reading, name), reading, provenance=provenance)


def _read_header(stream: IO[bytes], size: int) -> tuple[dict[str, Any], int]:
    """Return each tensor's description by its name, and where the values begin."""
    length = int.from_bytes(stream.read(_LENGTH_BYTES), "little")
    if length > min(size - _LENGTH_BYTES, _MOST_HEADER_BYTES):
        raise EOFError("it is truncated, or its header is corrupt")
    tensors = json.loads(stream.read(length))
    tensors.pop("__metadata__", None)
    return tensors, _LENGTH_BYTES + length


@dataclass(frozen=True, kw_only=True)
class _Bfloat16(RawArray):
    """Reads 16-bit integers, each of which is the upper half of a float32."""

    def read(self, boxes: Sequence[Box]) -> Iterator[Array]:
        for halves in super().read(boxes):
            yield np.left_shift(halves, 16, dtype=np.uint32).view(np.float32)

    def memory(self, box: Box) -> int:
        return 5 * super().memory(box)  # as stored, widened, and the block before
