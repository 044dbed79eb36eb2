"""One footer for several small files that lie end to end, which makes them one file to Arrow.

Arrow sets up a reader for each column of each file. For a few hundred rows that takes as long as
decoding them, while further row groups of one file share their readers.
"""

import re
from collections.abc import Sequence
from itertools import chain, repeat

import numpy as np

from streampca.core.tiles import Array
from streampca.formats.tables.parquet import thrift
from streampca.formats.tables.parquet.footer import Footer
from streampca.formats.tables.parquet.footer_map import Pattern
from streampca.formats.tables.parquet.thrift import I64, STOP

# Enough for an offset within a gigabyte, with its sign. Shorter integers may be padded to it.
_OFFSET_BYTES = 5
_INTEGER = rb"[\x80-\xff]{0,4}+[\x00-\x7f]"
# The start of a ColumnMetaData of parquet.thrift. Each field begins with its type, and with how
# far its id is above the last. Walking through the fields in Python would take ten times as long.
_CHUNK_FIELDS = (
    rb"(\x1c"
    rb"\x15[\x00-\x0e]"  # type
    rb"\x19.[\x00-\x14]*+"  # encodings
    rb"\x19.{2,1000}?"  # path_in_schema
    rb"\x15[\x00-\x0e]"  # codec
    rb"\x16INTEGER\x16INTEGER\x16INTEGER"  # num_values, and the two sizes
    rb"\x26)(INTEGER)"  # data_page_offset
    rb"(?:(?:\x26|\x16INTEGER\x16)(INTEGER))?"  # dictionary_page_offset, after any for an index
)
_CHUNK = re.compile(_CHUNK_FIELDS.replace(b"INTEGER", _INTEGER), re.DOTALL)
_CHUNK_START = thrift.integer_field(2, I64, 0)  # file_offset, which no reader uses
_CHUNK_END = STOP + STOP


def joint_footer(footers: Sequence[Footer], stored: Sequence[bytes]) -> bytes | None:
    """Return a footer with the row groups of all the files, given the bytes of their own.

    It is None if they were not written alike, or in a way that is not foreseen here.
    """
    pattern = footers[0].pattern or Pattern.of(stored[0])
    leaves = sum(map(len, footers[0].columns.leaves.values()))
    chunks = []
    for footer, data in zip(footers, stored, strict=True):
        found = _CHUNK.findall(data, len(pattern.start))
        # Arrow works around the faults of some writers, so all must have had the same one.
        is_alike = data.startswith(pattern.start) and pattern.created_by in data
        if not is_alike or len(found) != leaves * len(footer.rows):
            return None
        chunks += found
    descriptions, first_pages, dictionaries = zip(*chunks, strict=True)

    # A chunk is read from its first byte on, whatever kind of page lies there.
    starts, dictionary_starts = _decoded(first_pages), _decoded(dictionaries)
    starts = np.where(dictionary_starts > 0, np.minimum(starts, dictionary_starts), starts)
    counts = [leaves * len(footer.rows) for footer in footers]
    sizes = np.array([footer.file_size for footer in footers])
    if ((starts < 0) | (starts >= sizes.repeat(counts))).any():
        return None
    offsets = _encoded(starts + (sizes.cumsum() - sizes).repeat(counts))

    group_rows = [rows for footer in footers for rows in footer.rows]
    pieces = [pattern.start, thrift.integer(sum(group_rows)), thrift.list_field(1, len(group_rows))]
    for first, rows in zip(range(0, len(chunks), leaves), group_rows, strict=True):
        own = slice(first, first + leaves)
        pieces.append(thrift.list_field(1, leaves))
        each = zip(repeat(_CHUNK_START), descriptions[own], offsets[own], repeat(_CHUNK_END))
        pieces += chain.from_iterable(each)
        pieces += [thrift.integer_field(1, I64, 0), thrift.integer_field(1, I64, rows), STOP]
    return b"".join([*pieces, pattern.end])


def _decoded(integers: Sequence[bytes]) -> Array:
    """Read Thrift's integers: seven bits to a byte, lowest first, and the sign before those."""
    stored = np.array(integers, f"S{_OFFSET_BYTES}").view(np.uint8).reshape(-1, _OFFSET_BYTES)
    zigzag = (stored & 127) @ (128 ** np.arange(_OFFSET_BYTES))
    return np.asarray((zigzag >> 1) ^ -(zigzag & 1))


def _encoded(integers: Array) -> list[bytes]:
    """Write integers of zero or more as Thrift does, all at one length."""
    stored = ((2 * integers[:, None] >> 7 * np.arange(_OFFSET_BYTES)) & 127).astype(np.uint8)
    stored[:, :-1] |= 128  # which says that another byte follows
    return list(stored.view(f"V{_OFFSET_BYTES}").ravel().tolist())
