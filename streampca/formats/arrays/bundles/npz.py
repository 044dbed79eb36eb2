"""The .npz files of NumPy, and of SciPy's sparse matrices. Nothing in them is ever unpickled."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import IO
from zipfile import ZIP_STORED, ZipFile

import numpy as np

from streampca.core.tiles import Array
from streampca.data.memory.buffers import borrowed
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.source import WHOLE, Source
from streampca.errors import InputError
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.boxes import Box, shape_of
from streampca.formats.arrays.groups.group import choose_key
from streampca.formats.arrays.npy import read_header
from streampca.formats.arrays.readers.headers import open_for_parsing
from streampca.formats.arrays.readers.raw import RawArray
from streampca.formats.arrays.readers.reader import Reader
from streampca.formats.arrays.sparse.matrix import ARRAY_NAMES, StoredSparse, open_scipy
from streampca.formats.arrays.stored import StoredArray
from streampca.formats.format import File
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location

_SUFFIX = ".npy"
# What stands before a member in a zip file, but for its name and extra field, whose lengths end it.
_MEMBER_HEADER = struct.Struct("<26xHH")
_INFLATED_BYTES = 1 << 20  # at a time, since zipfile holds them several times over


def open_npz(file: File, reading: ReadOptions) -> Source:
    """Open a sparse matrix, or the array that `key` names, or the only matrix."""
    location = file.location
    with explain_read_errors(location), open_for_parsing(location, file.size) as stream:
        archive = _Archive(file, stream)
        if {"format", "shape", "data"} <= set(archive.keys):
            reading.refuse(location, "a sparse matrix", "key")
            source = archive.open_sparse(reading)
        else:
            source = archive.open_dense(reading)
    if not archive.is_compressed:
        return source
    # A second part would have to inflate all that comes before it.
    return replace(
        source,
        parts=lambda sizing: source.parts(replace(sizing, part_bytes=WHOLE.part_bytes)),
        narrowed=None,
        slow_to_decode=True,
    )


class _Archive:
    """An .npz file while it is being opened."""

    def __init__(self, file: File, stream: IO[bytes]) -> None:
        self._location, self._stream, self._zip = file.location, stream, ZipFile(stream)
        self._provenance = Provenance.of_files([file.dependency])
        names = self._zip.namelist()
        self.keys = [name.removesuffix(_SUFFIX) for name in names if name.endswith(_SUFFIX)]
        self.is_compressed = any(each.compress_type != ZIP_STORED for each in self._zip.filelist)

    def open_dense(self, reading: ReadOptions) -> Source:
        """Open the array that is meant."""
        if reading.key in self.keys:
            stored = self._stored(str(reading.key))
        else:
            arrays = {key: self._stored(key) for key in self.keys}
            matrices = [key for key, array in arrays.items() if _may_be_rows(array)]
            stored = arrays[choose_key(matrices, self._location, reading)]
        if stored.dtype.hasobject:
            raise InputError(
                f"{stored.name}: holds Python objects, and unpickling them could run any code. "
                "Save it as an array of numbers."
            )
        axes = Axes.of(stored.shape, reading, stored.name)
        return stored.source(axes, reading, provenance=self._provenance)

    def open_sparse(self, reading: ReadOptions) -> Source:
        """Open what `scipy.sparse.save_npz` wrote. Only CSR and CSC can be read in pieces."""
        name, layout = str(self._location), self._whole("format").astype(str).item()
        shape = self._whole("shape").tolist()
        if layout not in ("csr", "csc") or len(shape) != 2:
            from scipy.sparse import load_npz

            self._stream.seek(0)
            source = open_scipy(load_npz(self._stream), reading, name)
            capabilities = replace(source.capabilities, in_memory=False)
            return replace(source, provenance=self._provenance, capabilities=capabilities)
        reading.refuse(name, "a sparse matrix", "sample_dims", "absent")
        Axes.of(shape, ReadOptions(), name)
        data, indices, indptr = map(self._stored, ARRAY_NAMES)
        if not all(array.dtype.kind in "iu" for array in (indices, indptr)):
            raise ValueError("its indices are corrupt")
        matrix = StoredSparse(
            name=name,
            shape=tuple(shape),
            data=data,
            indices=indices,
            indptr=indptr,
            by_column=layout == "csc",
        )
        return matrix.source(reading, self._provenance)

    def _whole(self, key: str) -> Array:
        with self._zip.open(key + _SUFFIX) as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def _stored(self, key: str) -> StoredArray:
        """Describe one array, from its header alone."""
        entry = self._zip.getinfo(key + _SUFFIX)
        with self._zip.open(entry) as member:
            inside, by_column = read_header(self._location, member)
        if inside.end > entry.file_size and not inside.dtype.hasobject:
            raise EOFError(f"its array {key} is truncated")
        reader: Reader = _Inflated(inside=inside, member=entry.filename)
        if entry.compress_type == ZIP_STORED:
            self._stream.seek(entry.header_offset)
            lengths = _MEMBER_HEADER.unpack(self._stream.read(_MEMBER_HEADER.size))
            start = entry.header_offset + _MEMBER_HEADER.size + sum(lengths)
            reader = replace(inside, offset=start + inside.offset, header=b"")
        name = f"{self._location}, {key}"
        stored = StoredArray(name=name, shape=inside.shape, dtype=inside.dtype, reader=reader)
        return stored.transposed() if by_column else stored


def _may_be_rows(array: StoredArray) -> bool:
    return len(array.shape) >= 2 and array.dtype.kind in "biufcO"


@dataclass(frozen=True, kw_only=True)
class _Inflated(Reader):
    """Reads a compressed array from its start on. See Reader for its methods."""

    inside: RawArray  # where the values lie in the member, once that is inflated
    member: str

    def read(self, boxes: Sequence[Box]) -> Iterator[Array]:
        file: Location = self.inside.file
        with (
            explain_read_errors(file),
            file.open() as stream,
            ZipFile(stream).open(self.member) as member,
            borrowed() as buffer,
        ):
            for box in boxes:
                values = buffer.take(shape_of(box), self.inside.dtype)
                self._fill(values, box, member)
                yield values

    def memory(self, box: Box) -> int:
        at_once = max(_INFLATED_BYTES, self._layer_bytes)
        return prod(shape_of(box)) * self.inside.dtype.itemsize + 4 * at_once

    def least_bytes(self, row_axis: int) -> int:
        # A box that is cut across the stored order takes a pass over the whole array.
        return self.inside.end if row_axis % len(self.inside.shape) else 0

    @property
    def _layer_bytes(self) -> int:
        """The size of one index of the first axis."""
        return prod(self.inside.shape[1:]) * self.inside.dtype.itemsize

    def _fill(self, values: Array, box: Box, member: IO[bytes]) -> None:
        """Inflate the layers that a box lies in, a few at a time, and copy its share of them."""
        inside, layer_bytes = self.inside, self._layer_bytes
        member.seek(inside.offset + box[0].start * layer_bytes)
        step = max(_INFLATED_BYTES // layer_bytes, 1)
        for start in range(0, len(values), step):
            some = values[start : start + step]
            layers = np.frombuffer(member.read(len(some) * layer_bytes), inside.dtype)
            some[...] = layers.reshape(len(some), *inside.shape[1:])[:, *box[1:]]
