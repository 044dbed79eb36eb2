"""The one step that turns stored values into numbers and gaps.

A format only declares a Coding. `with_gaps` applies it, with the user's `na_values` in place of
the declared markers, to the values as they are stored: before columns are chosen or prepared.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array, is_sparse
from streampca.data.options import ReadOptions
from streampca.data.source import Band, Block, Part, PartSizing, Place, Source
from streampca.data.values import exact_float_type
from streampca.errors import InputError
from streampca.fs.digests import digest

# Blocks are decoded in pieces, since a float64 copy of a whole chunk can be many times its size.
_PIECE_CELLS = 1 << 20
# What a decoded copy of its values adds to the memory that a sparse block takes.
_SPARSE_VALUES_SHARE = 0.25


@dataclass(frozen=True, kw_only=True)
class Coding:
    """How stored values stand for numbers and gaps. NaN is a gap without being declared."""

    markers: tuple[float, ...] = ()
    valid_min: float | None = None
    valid_max: float | None = None
    # Integers that were stored with the other signedness, for want of a type: "u" or "i".
    integer_kind: str | None = None
    scale: float | None = None
    offset: float | None = None
    unpacked_dtype: str = "float64"  # what `scale` and `offset` are applied in
    # Whether blocks may be masked arrays, as they are when absent chunks are read as gaps.
    masked: bool = False

    def overruled_by(self, reading: ReadOptions) -> Coding:
        """Return this coding with `na_values`, if given, in place of its markers and range."""
        if reading.na_values is None:
            return self
        markers = tuple(marker for marker in reading.na_values if marker == marker)
        return replace(self, markers=markers, valid_min=None, valid_max=None)

    @property
    def packed(self) -> bool:
        """Whether the stored values are scaled or shifted."""
        return self.scale is not None or self.offset is not None

    def decoded_dtype(self, stored: np.dtype) -> np.dtype:
        """Return the type of the decoded values."""
        if self.packed:
            return np.dtype(self.unpacked_dtype)
        dtype = self._meant_dtype(stored)
        has_range = self.valid_min is not None or self.valid_max is not None
        can_have_gaps = self.markers or has_range or self.masked
        return np.dtype(np.float64) if can_have_gaps and dtype.kind != "f" else dtype

    def marks_gap(self, value: Any) -> bool:
        """Tell whether one stored value, a NumPy scalar, stands for a gap."""
        return bool(np.isnan(self.decode(np.array([value]))[0]))

    def describe(self) -> str:
        """Word what marks a gap, such as "a stored -9999 or a value above 350"."""
        ways = [f"a stored {marker:.10g}" for marker in self.markers]
        for side, bound in (("below", self.valid_min), ("above", self.valid_max)):
            if bound is not None:
                ways.append(f"a value {side} {bound:.10g}")
        return " or ".join(ways)

    def decode(self, stored: Array) -> Array:
        """Return the numbers that dense values stand for, with NaN at gaps.

        The argument is never changed. Floats with nothing to decode are returned as they are.
        """
        return self.decode_and_tell(stored)[0]

    def decode_and_tell(self, stored: Array) -> tuple[Array, bool]:
        """Return what `decode` does, and whether a marker or the range made any gap."""
        values = np.asarray(stored).view(self._meant_dtype(stored.dtype))
        gaps = self._find_gaps(values, stored.dtype)
        any_marked = has_gaps = bool(gaps.any())
        if hasattr(stored, "mask"):
            gaps, has_gaps = gaps | stored.mask, True
        dtype = self.decoded_dtype(stored.dtype)
        if dtype == values.dtype and not self.packed and not has_gaps:
            return values, False
        if dtype == np.float64 and not self.packed:
            dtype = exact_float_type(values, where=~gaps)
        numbers = values.astype(dtype)
        if has_gaps:
            np.copyto(numbers, np.nan, where=gaps)
        if self.scale is not None:
            numbers *= self.scale
        if self.offset is not None:
            numbers += self.offset
        return numbers, any_marked

    def _meant_dtype(self, stored: np.dtype) -> np.dtype:
        if self.integer_kind is None or stored.kind not in "iu":
            return stored
        return np.dtype(f"{stored.byteorder}{self.integer_kind}{stored.itemsize}")

    def _find_gaps(self, values: Array, stored: np.dtype) -> Any:
        """Return a mask of the marked values, or NumPy's False if nothing could mark one."""
        tests: list[tuple[Any, Any]] = []
        for marker in self.markers:
            typed = _in_type(marker, values.dtype, stored)
            if typed is not None:
                tests.append((np.equal, typed))
        for compare, bound in ((np.less, self.valid_min), (np.greater, self.valid_max)):
            if bound is not None:
                typed = _in_type(bound, values.dtype, stored)
                tests.append((compare, bound if typed is None else typed))
        gaps = np.False_
        for test, operand in tests:
            found = test(values, operand)
            gaps = found if gaps is np.False_ else gaps | found
        return gaps


# What a source declares that has no markers and no packing.
AS_STORED = Coding()


def with_gaps(source: Source, reading: ReadOptions, declared: Coding = AS_STORED) -> Source:
    """Return the source with its stored values decoded, or itself if there is nothing to do.

    Whatever opens a source of stored values calls this once. Joins and batches do not.
    """
    coding = declared.overruled_by(reading)
    if coding == AS_STORED:
        return source
    if source.density is not None and 0 in coding.markers:
        raise InputError(
            f"{source.name}: na_values (--na-values) cannot hold 0 for a sparse matrix, which "
            "does not store its zeros. Make it dense, or mark the gaps with another value."
        )
    decoder = _Decoder(source=source, coding=coding, is_declared=reading.na_values is None)
    return replace(
        source,
        dtype=coding.decoded_dtype(source.dtype),
        parts=decoder.parts,
        narrowed=decoder.narrowed if source.narrowed else None,
        bands=decoder.bands if source.bands else None,
    )


@dataclass(frozen=True, kw_only=True)
class _Decoder:
    """Gives a source's parts and bands as they are once decoded."""

    source: Source
    coding: Coding
    is_declared: bool  # whether the input gave the markers, so that the user may not know them

    def parts(self, sizing: PartSizing) -> Iterator[Part]:
        """Yield parts of whole rows."""
        for part in self.source.parts(sizing):
            yield self._decoded(part, sizing, self.source.schema.width)

    def narrowed(self, sizing: PartSizing, columns: slice) -> Iterator[Part]:
        """Yield parts of some features."""
        assert self.source.narrowed
        for part in self.source.narrowed(sizing, columns):
            yield self._decoded(part, sizing, columns.stop - columns.start)

    def bands(self) -> list[Band]:
        """Return the bands, with stamps that also change when their decoding does."""
        assert self.source.bands
        return [
            replace(band, stamp=digest(band.stamp, self.coding)) for band in self.source.bands()
        ]

    def _decoded(self, part: Part, sizing: PartSizing, width: int) -> Part:
        # A decoded copy of a piece, the one before it while that is still in use, and two masks.
        cell_bytes = 2 * self.coding.decoded_dtype(self.source.dtype).itemsize + 2
        rows = max(_PIECE_CELLS // width, 1)
        rows = max(rows, min(sizing.block_rows, sizing.room // (width * cell_bytes)))
        if self.source.density is None:
            extra = min(rows, part.rows or rows) * width * cell_bytes
        else:
            extra = int(part.memory * _SPARSE_VALUES_SHARE)
        read = partial(_read_decoded, self.coding, self.is_declared, rows, part.read)
        return replace(part, read=read, memory=part.memory + extra)


def _in_type(number: float, meant: np.dtype, stored: np.dtype) -> Any:
    """Return a number as an array of this type would hold it, or None if it cannot."""
    if meant.kind == "f":  # a marker of 1e20 is another number once it is float32
        with np.errstate(over="ignore"):
            rounded = meant.type(number)
        return rounded if np.isinf(rounded) == np.isinf(float(number)) else None
    if number % 1 != 0:
        return None
    if meant.kind == "b":
        return bool(number) if number in (0, 1) else None
    for dtype in (meant, stored):  # with `integer_kind`, -1 and 255 name the same byte
        if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
            return np.array(int(number), dtype).view(meant)
    return None


def _read_decoded(
    coding: Coding,
    is_declared: bool,
    piece_rows: int,
    read: Callable[..., Iterator[Block]],
    *chunks: Any,
) -> Iterator[Block]:
    for block in read(*chunks):
        values = block.values
        if is_sparse(values):
            arrays = (coding.decode(values.data), values.indices, values.indptr)
            yield replace(block, values=type(values)(arrays, values.shape))
        else:
            for piece in block.split(piece_rows):
                numbers, any_marked = coding.decode_and_tell(piece.values)
                place = piece.place
                if any_marked and is_declared:
                    place = partial(_place_among_markers, place, coding)
                yield replace(piece, values=numbers, place=place)


def _place_among_markers(place: Place, coding: Coding, row: int) -> str:
    """Word a row for a message about a gap, which the user would look for in vain as NaN."""
    return (
        f"{place(row)} (by the input's own metadata {coding.describe()} is a gap; to read that as "
        "a number, pass na_values=[] or --na-values=)"
    )
