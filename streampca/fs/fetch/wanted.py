"""The bytes that a reader names before it needs them."""

from __future__ import annotations

from dataclasses import dataclass

from streampca.fs.locations import Location

Range = tuple[int, int]  # start and stop, in bytes


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """Bytes of one file that are decoded together, such as a Zarr chunk or a Parquet row group."""

    location: Location
    # In rising order, not overlapping, and within the file. None asks for all of a file whose size
    # is not known, in one request. No ranges name a file whose bytes were fetched on opening.
    ranges: tuple[Range, ...] | None
    nbytes: int  # of the ranges, or about the most that the file holds

    @classmethod
    def of(cls, location: Location, *ranges: Range) -> Wanted:
        """Name some ranges of a file, in any order."""
        ordered = tuple(sorted((start, stop) for start, stop in ranges if stop > start))
        nbytes = sum(stop - start for start, stop in ordered)
        return cls(location=location, ranges=ordered, nbytes=nbytes)

    @classmethod
    def whole(cls, location: Location, *, about_bytes: int) -> Wanted:
        """Name all of a file whose size is not known. Where it is known, `of` is faster."""
        return cls(location=location, ranges=None, nbytes=about_bytes)
