"""What attributes say about stored values, by the CF conventions and their common relatives."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.derived.gaps import Coding
from streampca.data.schema import Quantity
from streampca.errors import InputError

Attributes = Mapping[str, Any]
MARKER_ATTRIBUTES = ("_FillValue", "missing_value", "nodata", "_nodata", "nodatavals", "NoData")
RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")
CODING_ATTRIBUTES = frozenset(
    (*MARKER_ATTRIBUTES, *RANGE_ATTRIBUTES, "scale_factor", "add_offset", "_Unsigned")
)
# What the NetCDF library writes where nothing else was, by NumPy's name for the type. Bytes
# are left out, as netCDF4 leaves them: any of their few values may be data.
_NETCDF_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
# Common spellings of one unit, so that files that differ in no more than that can be joined.
_UNIT_SPELLINGS = {
    "K": r"kelvins?|deg(rees?)?[ _]?k(elvin)?",
    "degC": r"celsius|°c|deg(rees?)?[ _]?c(elsius)?",
    "m": r"met(er|re)s?",
    "%": r"percent",
    "m s-1": r"m/s|m[ .]s(\*\*|\^)?-1",
    "mm d-1": r"mm/d(ay)?|mm[ .]d(ay)?(\*\*|\^)?-1",
    "kg m-2 s-1": r"kg/m(\*\*|\^)?2/s|kg[ .]m(\*\*|\^)?-2[ .]s(\*\*|\^)?-1",
    "W m-2": r"w/m(\*\*|\^)?2|w[ .]m(\*\*|\^)?-2",
}
# Names that xarray and Dask make up for an array that has none.
_MADE_UP_NAME = re.compile(r"__xarray_dataarray_variable__|.*-[0-9a-f]{32}")


def text_of(value: Any) -> str:
    """Return an attribute or a label as text, whether it was stored as bytes or not."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def coding_of(
    attributes: Attributes, dtype: np.dtype, subject: object, fills: tuple[Any, ...] = ()
) -> Coding:
    """Return the coding that attributes declare. `fills` are markers that the format implies."""
    # One look at the names, since h5py is slow to miss.
    attributes = {key: attributes[key] for key in CODING_ATTRIBUTES.intersection(attributes)}
    declared = [marker for key in MARKER_ATTRIBUTES for marker in numbers_in(attributes, key)]
    markers = (np.asarray(marker).item() for marker in (*declared, *fills))
    scale = _packing(attributes, "scale_factor", subject)
    offset = _packing(attributes, "add_offset", subject)
    low, high = valid_range(attributes, dtype)
    packed_integers = dtype.kind in "iu" and (scale is not None or offset is not None)
    if packed_integers and range_is_unpacked(attributes):
        low, high = _packed_range(low, high, scale=float(scale or 1), offset=float(offset or 0))
    return Coding(
        markers=tuple(dict.fromkeys(marker for marker in markers if marker == marker)),
        valid_min=low,
        valid_max=high,
        integer_kind=integer_kind(attributes) if dtype.kind in "iu" else None,
        scale=None if scale is None else float(scale),
        offset=None if offset is None else float(offset),
        unpacked_dtype=_unpacked_dtype(dtype, scale, offset),
    )


def netcdf_fill(attributes: Attributes, dtype: np.dtype) -> tuple[Any, ...]:
    """Return the marker that NetCDF implies for a variable that declares none, if there is one."""
    code = dtype.str[1:]
    # Read as unsigned, the default fill lies in the middle of the range, and is an ordinary value.
    if "_FillValue" in attributes or integer_kind(attributes) == "u" or code not in _NETCDF_FILLS:
        return ()
    return (_NETCDF_FILLS[code],)


def integer_kind(attributes: Attributes) -> str | None:
    """Return "u" or "i" if `_Unsigned` says how stored integers are meant."""
    return {"true": "u", "false": "i"}.get(text_of(attributes.get("_Unsigned", "")).lower())


def valid_range(attributes: Attributes, dtype: np.dtype) -> tuple[float | None, float | None]:
    """Return the lowest and the highest valid value, where they are declared."""

    def bounds(key: str) -> list[Any]:
        numbers = numbers_in(attributes, key)
        if integer_kind(attributes) == "u" and dtype.kind == numbers.dtype.kind == "i":
            return [each + 256**dtype.itemsize if each < 0 else each for each in numbers.tolist()]
        return list(numbers.tolist())

    both, low, high = map(bounds, RANGE_ATTRIBUTES)
    if len(both) == 2:
        return min(both), max(both)
    return (low[0] if low else None), (high[0] if high else None)


def range_is_unpacked(attributes: Attributes) -> bool:
    """Tell whether the valid range of packed integers is in the data's own units: in floats."""
    bounds = [numbers_in(attributes, key) for key in RANGE_ATTRIBUTES]
    return any(len(bound) and bound.dtype.kind == "f" for bound in bounds)


def numbers_in(attributes: Attributes, key: str) -> Array:
    """Return an attribute's numbers, which may be written as text. There may be none."""
    if key not in attributes:
        return np.empty(0)
    values = np.ravel(attributes[key])
    if values.dtype.kind in "iuf":
        return values
    try:
        return np.array([float(text_of(value)) for value in values.tolist() if value is not None])
    except ValueError:
        return np.array([])


def quantity_of(name: object, attributes: Attributes) -> Quantity:
    """Return what a variable measures. `name` is None if the user chose the variable."""
    units = text_of(attributes.get("units") or "").strip()
    for usual, spellings in _UNIT_SPELLINGS.items():
        if re.fullmatch(spellings, units, re.IGNORECASE):
            units = usual
    return Quantity(name=real_name(name), units=units or None)


def real_name(name: object) -> str | None:
    """Return a variable's name, unless it has none or a library has made it up."""
    return None if not name or _MADE_UP_NAME.fullmatch(str(name)) else str(name)


def grid_mappings(attributes: Attributes) -> list[str]:
    """Return the names in `grid_mapping`, which is one name or like "osgb: x y wgs84: lat lon"."""
    declared = text_of(attributes.get("grid_mapping", ""))
    return re.findall(r"(\S+):", declared) or declared.split()


def _packing(attributes: Attributes, key: str, subject: object) -> Any:
    """Return a scale or an offset as a NumPy scalar, or None if there is none."""
    if attributes.get(key) is None:
        return None
    numbers = numbers_in(attributes, key)
    if len(set(numbers.tolist())) != 1 or not np.isfinite(numbers[0]):
        raise InputError(
            f"{subject}: its {key} is {attributes[key]!r}, and must be one number. "
            "Mend the attribute, or unpack the values yourself."
        )
    return numbers[0]


def _packed_range(
    low: float | None, high: float | None, *, scale: float, offset: float
) -> tuple[float | None, float | None]:
    low, high = (
        None if bound is None else float(np.rint((bound - offset) / scale)) for bound in (low, high)
    )
    return (low, high) if scale > 0 else (high, low)


def _unpacked_dtype(stored: np.dtype, scale: Any, offset: Any) -> str:
    """Return float32 where xarray unpacks to it and it holds every stored value, else float64."""
    given = [number for number in (scale, offset) if number is not None]
    single = scale is not None and all(number.dtype.str[1:] == "f4" for number in given)
    return "float32" if single and np.can_cast(stored, np.float32) else "float64"
