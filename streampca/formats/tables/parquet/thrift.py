"""As much of Thrift's compact protocol as it takes to cut a Parquet footer into pieces."""

from collections.abc import Iterator

# The codes of the types of values.
TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(1, 13)
STOP = b"\0"  # ends a struct
_LONG_LIST = 15  # in place of a length that does not fit in four bits


class Cursor:
    """A position in encoded bytes."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    def fields(self) -> Iterator[int]:
        """Yield the id of each field of a struct. A value that the caller leaves is skipped."""
        field_id = 0
        while header := self._byte():
            field_id = field_id + (header >> 4) if header >> 4 else self.integer()
            start = self.position
            yield field_id
            if self.position == start and header & 15 not in (TRUE, FALSE):
                self._skip(header & 15)

    def integer(self) -> int:
        """Read a signed integer."""
        zigzag = self._varint()
        return (zigzag >> 1) ^ -(zigzag & 1)

    def binary(self) -> bytes:
        """Read a string of bytes."""
        length = self._varint()
        self.position += length
        return self.data[self.position - length : self.position]

    def list_length(self) -> int:
        """Read the start of a list."""
        length = self._byte() >> 4
        return self._varint() if length == _LONG_LIST else length

    def skip_struct(self) -> None:
        """Move past a struct. Most of a footer passes here, so usual types are inline."""
        data, position, depth = self.data, self.position, 1
        while depth:
            header = data[position]
            position += 1
            if not header:
                depth -= 1
                continue
            code = header & 15
            if header < 16:  # the field's id follows
                while data[position] > 127:
                    position += 1
                position += 1
            if I16 <= code <= I64:
                while data[position] > 127:
                    position += 1
                position += 1
            elif code == STRUCT:
                depth += 1
            elif code == BINARY and data[position] < 128:
                position += data[position] + 1
            elif code > FALSE:
                self.position = position
                self._skip(code)
                position = self.position
        self.position = position

    def _skip(self, code: int) -> None:
        if code == STRUCT:
            self.skip_struct()
        elif I16 <= code <= I64:
            self._varint()
        elif code == BINARY:
            length = self._varint()
            self.position += length
        elif code in (LIST, SET):
            element = self.data[self.position] & 15
            for _ in range(self.list_length()):
                self._skip(element)
        elif code in (TRUE, FALSE, BYTE):  # in a list, a boolean takes a byte
            self._byte()
        elif code == DOUBLE:
            self._byte()
            self.position += 7
        else:
            raise ValueError(f"its footer holds a value of the unknown type {code}")

    def _byte(self) -> int:
        self.position += 1
        return self.data[self.position - 1]

    def _varint(self) -> int:
        value = shift = 0
        while (byte := self._byte()) > 127:
            value |= (byte & 127) << shift
            shift += 7
        return value | byte << shift


def field(step: int, code: int) -> bytes:
    """Encode the start of a field whose id is `step` above that of the one before."""
    return bytes([step << 4 | code])


def integer_field(step: int, code: int, value: int) -> bytes:
    """Encode a field that holds an integer of zero or more."""
    return field(step, code) + integer(value)


def integer(value: int) -> bytes:
    """Encode an integer of zero or more."""
    return _varint(value << 1)


def binary_field(step: int, value: bytes) -> bytes:
    """Encode a field that holds a string of bytes."""
    return field(step, BINARY) + _varint(len(value)) + value


def list_field(step: int, length: int) -> bytes:
    """Encode the start of a field that holds a list of structs."""
    return field(step, LIST) + bytes([_LONG_LIST << 4 | STRUCT]) + _varint(length)


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    return bytes([*encoded, value])
