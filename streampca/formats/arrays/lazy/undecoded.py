"""The gaps and the packing that are still in a DataArray's values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.derived.gaps import Coding
from streampca.data.options import ReadOptions
from streampca.errors import InputError
from streampca.formats.arrays.groups import cf
from streampca.formats.arrays.lazy.graphs import only_moves
from streampca.upstream import lazily_indexed

NAME = "the DataArray"
# Values in memory are compared with a valid range this many at a time.
_PIECE_CELLS = 1 << 20
_HEEDED = ("true", "false")


def remaining_coding(data: Any, reading: ReadOptions) -> Coding:
    """Return what is left to decode: all of it, or what xarray ignores when it opens a file.

    That is the valid range, `nodata`, and fill values that only the format declares.
    """
    coding = _declared(data)
    has_range = coding.valid_min is not None or coding.valid_max is not None
    if not has_range or coding.packed or reading.na_values is not None:
        return coding
    is_of_file = "dtype" in data.encoding  # arithmetic clears this, unless it is done in place
    if data.chunks:
        holds = is_of_file and only_moves(data.data)
    elif isinstance(lazily_indexed(data.variable), np.ndarray) or not is_of_file:
        holds = _range_holds(data.values, coding, is_of_file)
    else:
        holds = True
    return coding if holds else replace(coding, valid_min=None, valid_max=None)


def _declared(data: Any) -> Coding:
    coding = cf.coding_of(data.attrs, data.dtype, NAME)
    stored = np.dtype(data.encoding.get("dtype", object))
    if stored.kind not in "iuf":
        return coding
    described = {**data.encoding, **data.attrs}
    fills: tuple[Any, ...] = ()
    if data.encoding.get("fill_value"):  # Zarr's
        fills = (data.encoding["fill_value"],)
    elif "source" in data.encoding and "compressors" not in data.encoding:
        fills = cf.netcdf_fill(described, stored)
    in_file = cf.coding_of(described, stored, NAME, fills)
    # xarray takes `_Unsigned` out of the attributes however it is spelled, but heeds only these.
    is_unheeded = in_file.integer_kind and data.encoding.get("_Unsigned", "true") not in _HEEDED
    if is_unheeded and (in_file.packed or data.dtype.kind == "f"):
        raise InputError(
            f'{NAME}: its _Unsigned is "{data.encoding["_Unsigned"]}", which xarray has not '
            "heeded. Pass the path of its file, or open that with mask_and_scale=False."
        )
    if in_file.packed and not coding.packed:
        return _after_unpacking(in_file, stored, data.dtype)
    signedness = {key: value for key, value in described.items() if key == "_Unsigned"}
    declared = cf.coding_of({**signedness, **data.attrs}, stored, NAME, fills)
    return replace(declared, integer_kind=(in_file if is_unheeded else coding).integer_kind)


def markers_seen(data: Any, reading: ReadOptions) -> Sequence[float] | None:
    """Return `na_values` as they look once xarray has unpacked the integers that they name."""
    packing = cf.coding_of(data.encoding, data.dtype, NAME)
    if not (reading.na_values and packing.packed):
        return reading.na_values
    stored = [marker for marker in reading.na_values if marker % 1 == 0]
    others = [marker for marker in reading.na_values if marker % 1 != 0]
    return [*_unpacked(stored, packing, data.dtype), *others]


def _unpacked(stored: Sequence[float], packing: Coding, dtype: np.dtype) -> tuple[float, ...]:
    name = dtype.name if dtype.kind == "f" else "float64"  # a whole scale leaves integers
    unpacking = Coding(scale=packing.scale, offset=packing.offset, unpacked_dtype=name)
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


def _range_holds(values: Array, coding: Coding, is_of_file: bool) -> bool:
    """Tell whether a valid range still describes values in memory, or refuse to guess.

    Arithmetic keeps attributes, so anomalies carry the range of the field that they came from.
    The range holds if all that lies outside it is one number, which is then a marker.
    """
    unranged = replace(coding, valid_min=None, valid_max=None)
    lowest, highest, outside, inside = np.inf, -np.inf, 0, 0
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    pieces: Any = np.nditer(values, flags, buffersize=_PIECE_CELLS)
    for piece in pieces:
        numbers, is_gap = unranged.decode(piece), np.isnan(coding.decode(piece))
        beyond = numbers[is_gap & ~np.isnan(numbers)].astype(np.float64)
        lowest, highest = beyond.min(initial=lowest), beyond.max(initial=highest)
        outside, inside = outside + len(beyond), inside + int(np.count_nonzero(~is_gap))
    if not (outside and inside):
        return False
    bounds = [bound for bound in (coding.valid_min, coding.valid_max) if bound is not None]
    # A lone anomaly lies just outside the range, and a marker further off than any bound is from 0.
    is_far = min(abs(lowest - bound) for bound in bounds) > max(map(abs, bounds))
    if not is_of_file or lowest == highest:
        return bool(lowest == highest and (is_of_file or is_far))
    raise InputError(
        f"{NAME}: {outside:,} of its values, from {lowest:g} to {highest:g}, lie outside its "
        "valid_range (or valid_min, valid_max), and it may have been changed since it was read. "
        "If they are numbers, pass streampca.open(X, na_values=[]). If they are gaps, pass the "
        "path of its file, or mask them with .where()."
    )
