"""Which attributes and scalar coordinates of an input still hold for results, and in what form."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.formats.arrays.groups.cf import CODING_ATTRIBUTES, Attributes, text_of

# A scalar coordinate with any of these is a grid mapping. The last two are GDAL's.
_OF_GRID_MAPPINGS = ("grid_mapping_name", "crs_wkt", "spatial_ref", "GeoTransform")
# These name other variables, which results do not carry.
LINKS = ("bounds", "climatology", "coordinates", "ancillary_variables", "cell_measures")
# What sums up the stored values, or says how GDAL unpacks them.
_OF_STORED_VALUES = re.compile(r"actual_range|STATISTICS_\w+|scales|offsets|grid_mapping")
# Names that HDF5 and NetCDF keep for themselves, or cannot hold.
_RESERVED = re.compile(r"_.*|CLASS|NAME|(DIMENSION|REFERENCE)_LIST|DIMENSION_LABELS|.*/.*|")
_HORIZONTAL_NAME = re.compile(
    r"[xy]|r?lat(itude)?|r?lon(gitude)?|easting|northing|projection_[xy]_coordinate"
    r"|grid_(latitude|longitude)",
    re.IGNORECASE,
)


def plain_attributes(attributes: Attributes) -> dict[str, Any]:
    """Return the attributes that JSON and NetCDF can both hold: text, numbers and lists of them."""
    plain = {str(key): _plain(value) for key, value in attributes.items()}
    return {
        key: value
        for key, value in plain.items()
        if value is not None and not _RESERVED.fullmatch(key)
    }


def variable_attributes(attributes: Attributes) -> dict[str, Any]:
    """Return the attributes of a variable that also describe its rebuilt values."""
    return {
        key: value
        for key, value in plain_attributes(attributes).items()
        if key not in CODING_ATTRIBUTES and key not in LINKS
        if not _OF_STORED_VALUES.fullmatch(key)
    }


def as_texts(labels: Array) -> Array:
    """Return labels of any kind as Python's text, with None for those that are missing."""
    texts = [None if label is None or label != label else text_of(label) for label in labels.flat]
    return np.array(texts, object).reshape(labels.shape)


def is_grid_mapping(coordinate: Any) -> bool:
    """Tell whether a coordinate says where on Earth the grid lies."""
    return not coordinate.dims and any(key in coordinate.attrs for key in _OF_GRID_MAPPINGS)


def horizontal_dims(dims: Sequence[Any], coords: Mapping[Any, Any]) -> set[Any]:
    """Return the dimensions that run along the Earth's surface, as far as their labels show."""
    found = {dim for dim in dims if _HORIZONTAL_NAME.fullmatch(str(dim))}
    for name, coordinate in coords.items():
        attrs = coordinate.attrs
        words = map(str, (name, attrs.get("standard_name"), attrs.get("axis")))
        if any(map(_HORIZONTAL_NAME.fullmatch, words)):
            found.update(coordinate.dims)
    return found


def without_extent(coordinate: Any, *, is_moved: bool) -> Any:
    """Return a coordinate without the attributes that cutting or joining its array makes untrue.

    If the horizontal grid `is_moved`, readers must work out its transform from the coordinates.
    """
    stale = ("actual_range", "GeoTransform") if is_moved else ("actual_range",)
    copy = coordinate.copy(deep=False)
    copy.attrs = {key: value for key, value in copy.attrs.items() if key not in stale}
    return copy


def transform_of_window(coordinate: Any, kept: Mapping[Any, Array]) -> dict[str, str]:
    """Return a grid mapping's GeoTransform for the `kept` indices, if they form a window.

    Coordinates cannot stand in for it where a raster is rotated, or is one pixel wide.
    """
    sides = [kept.get(dim, ()) for dim in ("y", "x")]
    if not all(len(side) and np.ptp(side) < len(side) for side in sides):
        return {}
    try:
        (x, x_by_column, x_by_line), (y, y_by_column, y_by_line) = (
            np.array(coordinate.attrs["GeoTransform"].split(), float).reshape(2, 3).tolist()
        )
    except (KeyError, AttributeError, ValueError):  # it has none, or not as GDAL writes it
        return {}
    line, column = int(kept["y"][0]), int(kept["x"][0])
    x += column * x_by_column + line * x_by_line
    y += column * y_by_column + line * y_by_line
    numbers = (x, x_by_column, x_by_line, y, y_by_column, y_by_line)
    return {"GeoTransform": " ".join(map(str, numbers))}


def _plain(value: Any) -> Any:
    """Return text, a finite number or a flat list of either, and None for anything else."""
    if isinstance(value, str | bytes):
        # h5py gives bytes that are no UTF-8 as code points that cannot be written again.
        return text_of(value).replace("\0", "").encode(errors="replace").decode()
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
    if is_list and len(value) and all(isinstance(item, str | bytes) for item in value):
        return list(map(_plain, value))
    if isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
        return None
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "biuf" or numbers.ndim > 1 or not np.isfinite(numbers).all():
        return None
    return (numbers.astype(int) if numbers.dtype == bool else numbers).tolist()
