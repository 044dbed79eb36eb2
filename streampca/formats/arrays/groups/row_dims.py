"""Which dimensions of a labelled array count as rows when `sample_dims` does not say."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.formats.arrays.axes import find_axes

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
    if expected and not grid and COMPONENT in dims and len(dims) > 1:  # scores, to be turned back
        return along([dim for dim in dims if dim != COMPONENT])
    if reading.sample_dims and None not in find_axes(reading.sample_dims, len(dims), dims):
        return RowChoice(reading=reading)
    time = _time_dimension(dims, coords)
    if time:
        return along([time])
    if scalar_time:
        return one_row(scalar_time)
    pixels = [dim for dim in dims if str(dim).lower() not in _BAND_NAMES]
    return along(pixels if 0 < len(pixels) < len(dims) else dims[:1])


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
