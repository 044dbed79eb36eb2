"""The header of a NetCDF-3 file, which says where each variable's bytes lie.

SciPy cannot read CDF-5 or remote files, and the NetCDF library reads a truncated file as zeros.
The grammar is that of the NetCDF User's Guide, "File Format Specifications".
"""

from dataclasses import dataclass, replace
from math import prod
from typing import IO, Any

import numpy as np

from streampca.formats.arrays.readers.raw import RawArray
from streampca.fs.locations import Location

_TYPES = dict(
    enumerate(("i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"), 1)
)
# The bytes of a count and of a file offset, by the version in the signature.
_FIELD_BYTES = {1: (4, 4), 2: (4, 8), 5: (8, 8)}


@dataclass(frozen=True, kw_only=True)
class Variable:
    """One array of the file."""

    name: str
    dims: tuple[str, ...]
    attrs: dict[str, Any]
    raw: RawArray

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of its dimensions."""
        return self.raw.shape

    @property
    def dtype(self) -> np.dtype:
        """The type that it is stored in."""
        return self.raw.dtype


class Variables(dict[str, Variable]):
    """The variables by name, with the file's own attributes and its size."""

    attrs: dict[str, Any]
    file_bytes: int


def read_header(file: Location, stream: IO[bytes]) -> Variables:
    """Parse the header."""
    fields = _Fields(stream)
    records = fields.count()
    dims = [(fields.name(), fields.count()) for _ in fields.entries()]
    variables = Variables()
    variables.attrs, variables.file_bytes = fields.attributes(), fields.file_bytes
    in_records = []
    for _ in fields.entries():
        name = fields.name()
        its_dims = [dims[fields.count()] for _ in range(fields.count())]
        attrs, dtype = fields.attributes(), fields.dtype()
        fields.count()  # its size, which overflows for large variables
        shape = tuple(length for _, length in its_dims)
        raw = RawArray(file=file, offset=fields.offset(), shape=shape, dtype=dtype)
        names = tuple(dim for dim, _ in its_dims)
        variables[name] = Variable(name=name, dims=names, attrs=attrs, raw=raw)
        if shape[:1] == (0,):  # the dimension that grows is declared with no length
            in_records.append(variables[name])

    # A record holds one step of each such variable, padded to four bytes unless it is alone.
    sizes = [prod(each.shape[1:]) * each.dtype.itemsize for each in in_records]
    record_bytes = sizes[0] if len(sizes) == 1 else sum(map(_padded, sizes))
    if in_records and records == fields.unknown_count:
        records = (fields.file_bytes - in_records[0].raw.offset) // record_bytes
    for each in in_records:
        raw = replace(each.raw, shape=(records, *each.shape[1:]), record_bytes=record_bytes)
        variables[each.name] = replace(each, raw=raw)
    return variables


class _Fields:
    """Reads the header's fields one after another."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.file_bytes = stream.seek(0, 2)
        stream.seek(0)
        self._count_bytes, self._offset_bytes = _FIELD_BYTES[self._read(4)[3]]
        self.unknown_count = 256**self._count_bytes - 1  # written by programs that stream

    def count(self) -> int:
        return int.from_bytes(self._read(self._count_bytes))

    def offset(self) -> int:
        return int.from_bytes(self._read(self._offset_bytes))

    def dtype(self) -> np.dtype:
        return np.dtype(_TYPES[int.from_bytes(self._read(4))])

    def name(self) -> str:
        return self._read(self.count()).decode(errors="replace")

    def entries(self) -> range:
        self._read(4)  # a tag that says what the list holds, which the order says too
        return range(self.count())

    def attributes(self) -> dict[str, Any]:
        return {self.name(): self._attribute_value() for _ in self.entries()}

    def _attribute_value(self) -> Any:
        dtype = self.dtype()
        data = self._read(self.count() * dtype.itemsize)
        if dtype.kind == "S":
            return data.rstrip(b"\0").decode(errors="replace")
        values = np.frombuffer(data, dtype).astype(dtype.newbyteorder("="))
        return values[0] if len(values) == 1 else values

    def _read(self, size: int) -> bytes:
        if self._stream.tell() + size > self.file_bytes:
            raise EOFError("its header is cut short")
        return self._stream.read(_padded(size))[:size]


def _padded(size: int) -> int:
    return size + -size % 4
