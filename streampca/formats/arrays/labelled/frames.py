"""The dimensions that rows lie along, and how they are cut and joined."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np
import xarray

from streampca.core.tiles import Array
from streampca.data.labels import ChosenRows
from streampca.formats.arrays.labelled.attributes import (
    horizontal_dims,
    is_grid_mapping,
    transform_of_window,
    without_extent,
)

# Rows are worked through so many at a time, and a longer coordinate stays in its file.
CELLS_AT_ONCE = 1 << 20
_SCENE = "scene"
_GREGORIAN = {"standard", "proleptic_gregorian"}


@dataclass(frozen=True, kw_only=True, eq=False)
class Frame:
    """Dimensions with their coordinates, scalar ones too. Each cell is the place of one row."""

    sizes: Mapping[Any, int]
    coords: Mapping[Any, Any] = field(default_factory=dict)  # xarray Variables
    present: ChosenRows | None = None  # the cells that have a row, unless all do

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of the dimensions."""
        return tuple(self.sizes.values())

    @property
    def cells(self) -> int:
        """The number of cells."""
        return prod(self.shape)

    @property
    def rows(self) -> int:
        """The number of cells that have a row."""
        return self.present.count if self.present else self.cells

    def cropped(self) -> Frame:
        """Return the frame without the labels at which no row is present.

        That is `where(..., drop=True)` in xarray, except that a map with holes is only trimmed at
        its edges: without a line of pixels it would no longer be a regular grid.
        """
        if self.present is None:
            return self
        kept = self._indices_in_use(self.present)
        is_box = prod(map(len, kept.values())) == self.present.count
        horizontal = horizontal_dims(list(self.sizes), self.coords)
        if not is_box:
            kept |= {dim: np.arange(kept[dim][0], kept[dim][-1] + 1) for dim in horizontal}
        cut = {dim: indices for dim, indices in kept.items() if len(indices) < self.sizes[dim]}
        coords = dict(self.coords)
        for name, coordinate in coords.items():
            if cut.keys() & coordinate.dims or is_grid_mapping(coordinate):
                some = lazy_if_long(coordinate).isel(cut, missing_dims="ignore")
                coords[name] = without_extent(some, is_moved=bool(horizontal & cut.keys()))
                coords[name].attrs |= transform_of_window(coordinate, kept)
        return Frame(
            sizes={dim: len(indices) for dim, indices in kept.items()},
            coords=coords,
            present=None if is_box else ChosenRows.of(self._flags_at(self.present, kept)),
        )

    def spread(self, rows: Any) -> Any:
        """Return NumPy or Dask rows with one for each cell, NaN where none is present."""
        if self.present is None:
            return rows
        if isinstance(rows, np.ndarray):
            return spread_over(rows, self.present.between(0, self.cells))
        import dask.array

        pieces, first = [], 0
        # Whole layers, so that the pieces need not be cut anew when they are given their shape.
        layer = prod(self.shape[1:])
        step = layer * max(CELLS_AT_ONCE // (layer * prod(rows.shape[1:])), 1)
        for start, stop in _stretches(self.cells, step):
            present = ChosenRows.of([self.present.between(start, stop)])
            some = rows[first : first + present.count].rechunk(-1)
            chunks = ((present.length,), *some.chunks[1:])
            pieces.append(some.map_blocks(_spread_packed, present, chunks=chunks, meta=some))
            first += present.count
        return dask.array.concatenate(pieces)

    def _indices_in_use(self, present: ChosenRows) -> dict[Any, Array]:
        """Return, for each dimension, the indices at which some row is present."""
        used = [np.zeros(length, bool) for length in self.shape]
        for start, stop in _stretches(self.cells):
            cells = start + np.flatnonzero(present.between(start, stop))
            for flags, indices in zip(used, np.unravel_index(cells, self.shape), strict=True):
                flags[indices] = True
        return dict(zip(self.sizes, map(np.flatnonzero, used), strict=True))

    def _flags_at(self, present: ChosenRows, kept: Mapping[Any, Array]) -> Iterator[Array]:
        """Yield whether a row is present, for each cell at the kept indices."""
        shape = tuple(map(len, kept.values()))
        for start, stop in _stretches(prod(shape)):
            inner = np.unravel_index(np.arange(start, stop), shape)
            outer = [indices[some] for indices, some in zip(kept.values(), inner, strict=True)]
            cells = np.ravel_multi_index(outer, self.shape)
            yield (present.bits[cells // 8] & (128 >> cells % 8)) != 0


def spread_over(rows: Array, present: Array) -> Array:
    """Return the rows at the places where `present` is true, and NaN at the others."""
    spread = np.full((len(present), *rows.shape[1:]), np.nan, np.result_type(rows, np.float16))
    spread[present] = rows
    return spread


def fit_together(frames: Sequence[Frame]) -> bool:
    """Tell whether frames differ only along their first dimension, and mean the same by labels."""
    first = frames[0]
    dim = next(iter(first.sizes))
    for other in frames[1:]:
        if list(other.sizes) != list(first.sizes) or other.shape[1:] != first.shape[1:]:
            return False
        for name in first.coords.keys() & other.coords.keys():
            here, there = first.coords[name], other.coords[name]
            if here.dims != there.dims or _reference(here) != _reference(there):
                return False
            if name in first.sizes and name != dim and not here.equals(there):
                return False
    return True


def as_scenes(frames: Sequence[Frame]) -> Sequence[Frame]:
    """Give frames that fit together a dimension to be joined along, if they are all the same map.

    One below the other, they would repeat its coordinates, and lie nowhere on Earth.
    """
    first, dims = frames[0], list(frames[0].sizes)
    is_map = len(dims) == 2 and horizontal_dims(dims, first.coords) == set(dims)
    if not is_map or len(frames) == 1 or _SCENE in first.coords:
        return frames
    # The first dimension's coordinate, or the transform of a rotated raster, which has none.
    places = [
        name
        for name, each in first.coords.items()
        if name == dims[0] or "GeoTransform" in each.attrs
    ]
    are_same = places and all(
        frame.shape == first.shape and first.coords[name].identical(frame.coords.get(name))
        for frame in frames
        for name in places
    )
    if not are_same:
        return frames
    return [replace(frame, sizes={_SCENE: 1, **frame.sizes}) for frame in frames]


def joined(frames: Sequence[Frame]) -> Frame:
    """Join frames that fit together along their first dimension, with the coordinates of all."""
    first = frames[0]
    if len(frames) == 1:
        return first
    dim = next(iter(first.sizes))
    is_moved = dim in horizontal_dims(list(first.sizes), first.coords)
    coords = {}
    for name, coordinate in first.coords.items():
        if not all(name in frame.coords for frame in frames):
            continue
        several = _in_one_calendar([lazy_if_long(frame.coords[name]) for frame in frames])
        if dim in coordinate.dims or not all(map(several[0].equals, several)):
            stretched = [
                each.set_dims({dim: frame.sizes[dim], **each.sizes})
                for each, frame in zip(several, frames, strict=True)
            ]
            coordinate = xarray.Variable.concat(stretched, dim)
        coords[name] = without_extent(coordinate, is_moved=is_moved)
    are_full = all(frame.present is None for frame in frames)
    return Frame(
        sizes={**first.sizes, dim: sum(frame.sizes[dim] for frame in frames)},
        coords=coords,
        present=None if are_full else ChosenRows.of(_flags_in_turn(frames)),
    )


def times_with_scalars(frame: Frame) -> set[tuple[Any, ...]]:
    """Return each time of the first dimension, with the scalars that may tell it from its like."""
    times = frame.coords.get(next(iter(frame.sizes)))
    if times is None or times.size > CELLS_AT_ONCE:
        return set()
    times = without_index(times)
    if times.dtype.kind == "M":
        moments = times.values.astype("M8[us]").tolist()
    else:
        moments = list(map(str, times.values)) if holds_cftime(times) else []
    scalars = frozenset(
        (name, str(each.values)) for name, each in frame.coords.items() if not each.dims
    )
    return {(moment, scalars) for moment in moments}


def _in_one_calendar(several: list[Any]) -> list[Any]:
    """Return NumPy's dates as cftime's if some are those, as they are in files from after 2262.

    Dates of several calendars, as in the files of several climate models, can only be text.
    """
    samples = [each.values.flat[0] for each in several if holds_cftime(each)]
    calendars = {sample.calendar for sample in samples}
    has_numpy = any(each.dtype.kind == "M" for each in several)
    if not samples or (len(calendars) == 1 and not has_numpy):
        return several

    def convert(date: Any) -> Any:
        if len(calendars) == 1 and calendars <= _GREGORIAN:
            return type(samples[0])(*date.timetuple()[:6])
        return str(date)

    dates = [
        each.values.astype("M8[s]") if each.dtype.kind == "M" else each.values for each in several
    ]
    return [
        xarray.Variable(each.dims, np.frompyfunc(convert, 1, 1)(values), each.attrs)
        for each, values in zip(several, dates, strict=True)
    ]


def holds_cftime(coordinate: Any) -> bool:
    """Tell whether a coordinate holds the cftime library's dates, which know their calendar."""
    has_objects = coordinate.dtype.kind == "O" and coordinate.size > 0
    return has_objects and hasattr(coordinate.values.flat[0], "calendar")


def without_index(coordinate: Any) -> Any:
    """Return a coordinate as a plain Variable, with any times of a zone in UTC."""
    if getattr(coordinate.dtype, "tz", None):
        return xarray.Variable(coordinate.dims, coordinate.to_index().tz_convert(None).values)
    return coordinate.to_base_variable()


def is_same(here: Any, there: Any) -> bool:
    """Tell whether two coordinates have the same values, and mean the same by them."""
    if _reference(here) != _reference(there):
        return False
    return bool(lazy_if_long(here).equals(lazy_if_long(there)))


def _reference(coordinate: Any) -> list[str]:
    """Return what a coordinate's numbers count from: a date, or a reference system."""
    units = str(coordinate.attrs.get("units"))
    systems = [str(coordinate.attrs.get(key)) for key in ("crs_wkt", "spatial_ref")]
    return [units if " since " in units else "", *systems]


def lazy_if_long(coordinate: Any) -> Any:
    """Return a coordinate that can be cut and joined without reading a value for each pixel."""
    is_long = coordinate.size > CELLS_AT_ONCE and coordinate.dtype.kind != "O"
    if not is_long or coordinate.chunks or isinstance(coordinate, xarray.IndexVariable):
        return coordinate
    layers = max(CELLS_AT_ONCE // prod(coordinate.shape[1:]), 1)
    return coordinate.chunk({coordinate.dims[0]: layers})


def _flags_in_turn(frames: Sequence[Frame]) -> Iterator[Array]:
    """Yield whether each cell of each frame has a row, in pieces of whole bytes."""
    left = np.empty(0, bool)
    for frame in frames:
        for start, stop in _stretches(frame.cells):
            present = frame.present
            flags = present.between(start, stop) if present else np.ones(stop - start, bool)
            flags = np.concatenate([left, flags])
            whole, left = np.split(flags, [len(flags) // 8 * 8])
            yield whole
    yield left


def _spread_packed(rows: Array, present: ChosenRows) -> Array:
    return spread_over(rows, present.between(0, present.length))


def _stretches(length: int, step: int = CELLS_AT_ONCE) -> Iterator[tuple[int, int]]:
    return ((start, min(start + step, length)) for start in range(0, length, step))
