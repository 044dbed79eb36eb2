"""Which dimensions of a labelled array count as rows when `sample_dims` does not say."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.formats.arrays.axes import Axes, find_axes

COMPONENT = "component"  # the dimension of scores and of maps
_TIME_NAMES = ("time", "times", "valid_time", "xtime")
# A lone date of such a name is when the values hold, and not when they were made or forecast.
_DATE_NAMES = re.compile(r"t|dates?|datetime|timestamp|day|month|year|time_?\w*", re.IGNORECASE)
_BAND_NAMES = ("band", "bands", "channel", "channels", "wavelength", "wavelengths")


@dataclass(frozen=True, kw_only=True)
class RowChoice:
    """The dimensions that are rows, as `reading.sample_dims`."""

    reading: ReadOptions
    # If the whole array is one row: the dimension of length 1 to put before the others.
    new_dim: str | None = None


@dataclass(frozen=True, kw_only=True)
class Arrangement:
    """A labelled array as rows and features. It may have gained a first axis of length 1."""

    axes: Axes
    dims: tuple[Any, ...]  # None stands for the axis that makes a lone feature a column
    coords: Mapping[Any, Any]  # xarray Variables


def arrange(
    sizes: Mapping[Any, int],
    coords: Mapping[Any, Any],
    *,
    reading: ReadOptions,
    expected: Schema | None,
    subject: str,
    is_one_of_several: bool,
) -> Arrangement:
    """Choose the rows of a labelled array. One of several variables may have a single feature."""
    dims, shape = tuple(sizes), tuple(sizes.values())
    rows = choose_rows(dims, coords, reading, expected)
    if rows.new_dim:
        dims, shape = (rows.new_dim, *dims), (1, *shape)
        if rows.new_dim in coords:
            coords = {**coords, rows.new_dim: coords[rows.new_dim].set_dims(rows.new_dim)}
    elif is_one_of_several:
        found = find_axes(rows.reading.sample_dims or (), len(dims), dims)
        if set(found) == set(range(len(dims))):
            row_axes = tuple(dict.fromkeys(axis + 1 for axis in found if axis is not None))
            axes = Axes(shape=(1, *shape), row_axes=row_axes)
            return Arrangement(axes=axes, dims=(None, *dims), coords=coords)
    return Arrangement(axes=Axes.of(shape, rows.reading, subject, dims), dims=dims, coords=coords)


def choose_rows(
    dims: Sequence[Any], coords: Mapping[Any, Any], reading: ReadOptions, expected: Schema | None
) -> RowChoice:
    """Choose the rows: as the user says, else as the model's grid implies, else by default.

    The default is the time dimension; else a scalar time, which makes the array one row; else
    every dimension but that of the bands; else the first. `coords` are xarray Variables.
    """
    scalars = [name for name, coord in coords.items() if not coord.dims]
    scalar_time = _best_time([name for name in scalars if _is_time_of_all(name, coords[name])])
    if reading.given("sample_dims"):
        wanted = list(reading.sample_dims or ())
        is_scalar = len(wanted) == 1 and wanted[0] in scalars
        return RowChoice(reading=reading, new_dim=str(wanted[0]) if is_scalar else None)

    def along(row_dims: Sequence[Any]) -> RowChoice:
        return RowChoice(reading=replace(reading, sample_dims=[str(dim) for dim in row_dims]))

    def one_row(dim: str) -> RowChoice:
        return replace(along([dim]), new_dim=dim)

    grid = expected.stored.grid if expected else None
    if grid and set(grid.dims) <= set(dims):
        others = [dim for dim in dims if dim not in grid.dims]
        if others:
            return along(others)
        if scalar_time or len(dims) > 1:
            return one_row(scalar_time or "sample")
    if reading.sample_dims and None not in find_axes(reading.sample_dims, len(dims), dims):
        return RowChoice(reading=reading)
    time = _time_dimension(dims, coords)
    if time:
        return along([time])
    if scalar_time:
        return one_row(scalar_time)
    pixels = [dim for dim in dims if not _is_bands(dim, coords.get(dim))]
    return along(pixels if 0 < len(pixels) < len(dims) else dims[:1])


def _is_bands(dim: Any, coord: Any) -> bool:
    """Tell by its name, or by the type that OME-Zarr gives it, whether a dimension is of bands."""
    is_channel = coord is not None and str(coord.attrs.get("type")) == "channel"
    return is_channel or str(dim).lower() in _BAND_NAMES


def _time_dimension(dims: Sequence[Any], coords: Mapping[Any, Any]) -> str | None:
    """Return the dimension that is time itself, or else the one along which time runs."""
    times = [dim for dim in dims if _is_time(dim, coords.get(dim))]
    if not times:
        times = [
            coord.dims[0]
            for name, coord in coords.items()
            if len(coord.dims) == 1 and str(name).lower() in _TIME_NAMES
        ]
    return _best_time(times)


def _best_time(names: Sequence[Any]) -> str | None:
    """Return the first that is also called time, or else the first."""
    called_time = [name for name in names if str(name).lower() in _TIME_NAMES]
    return str((called_time or names)[0]) if names else None


def _is_time_of_all(name: Any, coord: Any) -> bool:
    """Tell whether a scalar coordinate is the time of all the values. Not every date is."""
    described = {**coord.encoding, **coord.attrs}
    return bool(
        str(name).lower() in _TIME_NAMES
        or str(described.get("axis")).upper() == "T"
        or str(described.get("standard_name")) == "time"
        or (_DATE_NAMES.fullmatch(str(name)) and _is_time(name, coord))
    )


def _is_time(name: Any, coord: Any) -> bool:
    """Tell by the name, the type or the CF attributes whether a coordinate holds times."""
    if str(name).lower() in _TIME_NAMES:
        return True
    if coord is None:
        return False
    described = {**coord.encoding, **coord.attrs}
    # The dates of other calendars are objects of the cftime library.
    has_dates = coord.dtype == object and coord.size and hasattr(coord.values.flat[0], "timetuple")
    return bool(
        coord.dtype.kind == "M"
        or has_dates
        or str(described.get("axis")).upper() == "T"
        or str(described.get("standard_name")) == "time"
        or " since " in str(described.get("units"))
    )
