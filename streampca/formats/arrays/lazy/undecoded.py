"""The gaps and the packing that are still in a DataArray's values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.data.derived.gaps import Coding
from streampca.data.options import ReadOptions
from streampca.formats.arrays.groups import cf

NAME = "the DataArray"
# Enough cells to tell whether most values lie in a range.
_SAMPLE_CELLS = 4096


def remaining_coding(data: Any) -> Coding:
    """Return what is left to decode: all of it, or what xarray ignores when it opens a file.

    That is the valid range, `nodata`, and fill values that only the format declares.
    """
    coding = cf.coding_of(data.attrs, data.dtype, NAME)
    if "dtype" not in data.encoding:  # made in memory, or computed from what a file held
        is_stale = not coding.packed and not _mostly_in_range(data, coding)
        return replace(coding, valid_min=None, valid_max=None) if is_stale else coding
    encoding, stored = data.encoding, np.dtype(data.encoding["dtype"])
    if stored.kind not in "iuf":
        return coding
    fills: tuple[Any, ...] = ()
    if encoding.get("fill_value"):  # Zarr's
        fills = (encoding["fill_value"],)
    elif "source" in encoding and "compressors" not in encoding:
        fills = cf.netcdf_fill({**encoding, **data.attrs}, stored)
    in_file = cf.coding_of({**encoding, **data.attrs}, stored, NAME, fills)
    if coding.packed or not in_file.packed:
        declared = cf.coding_of(data.attrs, stored, NAME, fills)
        return replace(declared, integer_kind=coding.integer_kind)
    return _after_unpacking(in_file, stored, data.dtype)


def markers_seen(data: Any, reading: ReadOptions) -> Sequence[float] | None:
    """Return `na_values` as they look once xarray has unpacked the integers that they name."""
    packing = cf.coding_of(data.encoding, data.dtype, NAME)
    if not (reading.na_values and packing.packed):
        return reading.na_values
    stored = [marker for marker in reading.na_values if marker % 1 == 0]
    others = [marker for marker in reading.na_values if marker % 1 != 0]
    return [*_unpacked(stored, packing, data.dtype), *others]


def _unpacked(stored: Sequence[float], packing: Coding, dtype: np.dtype) -> tuple[float, ...]:
    unpacking = Coding(scale=packing.scale, offset=packing.offset, unpacked_dtype=dtype.name)
    return tuple(unpacking.decode(np.array(stored, np.float64)).tolist())


def _after_unpacking(in_file: Coding, stored: np.dtype, unpacked: np.dtype) -> Coding:
    """Return the markers and the valid range of packed values, in the units that xarray gives."""
    scale, offset = in_file.scale or 1.0, in_file.offset or 0.0
    markers = _unpacked(in_file.markers, in_file, unpacked)
    # Half a step of slack keeps a value at a bound inside it, however it was rounded.
    slack = 0.5 if stored.kind in "iu" else 0.0
    low = None if in_file.valid_min is None else (in_file.valid_min - slack) * scale + offset
    high = None if in_file.valid_max is None else (in_file.valid_max + slack) * scale + offset
    if scale < 0:
        low, high = high, low
    return Coding(markers=markers, valid_min=low, valid_max=high)


def _mostly_in_range(data: Any, coding: Coding) -> bool:
    """Tell whether a valid range still describes the values.

    Arithmetic keeps attributes, so anomalies carry the range of the field that they came from.
    """
    if coding.valid_min is None and coding.valid_max is None:
        return True
    if data.chunks or not data.size:
        return False
    sample = data.values.flat[:: max(data.size // _SAMPLE_CELLS, 1)]
    present = ~np.isnan(replace(coding, valid_min=None, valid_max=None).decode(sample))
    return bool(2 * np.count_nonzero(~np.isnan(coding.decode(sample))) > present.sum())
