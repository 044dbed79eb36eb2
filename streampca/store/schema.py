"""A schema as it is stored: a JSON header and plain arrays."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.schema import (
    Coordinate,
    Grid,
    Plain,
    Preprocessed,
    Quantity,
    Schema,
    Subset,
    Table,
    Variables,
)
from streampca.store.archive import Arrays
from streampca.store.fields import check_fields

_TYPES: Mapping[str, Any] = {
    "width": int,
    "names": list[str] | None,
    "table": bool,
    "others": list[str] | None,
    "variable": str | None,
    "units": str | None,
    "dims": list[tuple[str, int]],
    "row_dims": list[str],
    "coords": list[tuple[str, list[str], str | None]],
    "coord_attrs": dict[str, dict[str, object]],
    "scalars": list[tuple[str, object, str | None, dict[str, object]]],
    "name": str | None,
    "attrs": dict,
    "variables": list[tuple[str, dict[str, object]]],
    "totals_width": int | None,
    "weighted": bool,
    "signature": float | None,
}
# What files of earlier versions mean by leaving these out.
_NEW_IN_VERSION_3: Mapping[str, Any] = {
    "coord_attrs": {},
    "scalars": [],
    "name": None,
    "attrs": {},
    "variables": [],
}


def encode_schema(schema: Schema, prefix: str = "") -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the header and the arrays, whose names start with `prefix`."""
    grid = schema.grid or Grid(dims={})
    header: dict[str, Any] = {
        "width": int(schema.width),
        "names": schema.names,
        "table": schema.is_table,
        "others": schema.layout.other_columns if isinstance(schema.layout, Table) else None,
        "variable": schema.quantity.name,
        "units": schema.quantity.units,
        "dims": [(name, int(length)) for name, length in grid.dims.items()],
        "row_dims": grid.row_dims,
        "coords": [(name, each.dims, each.units) for name, each in grid.coords.items()],
        "coord_attrs": {name: dict(each.attrs) for name, each in grid.coords.items()},
        "scalars": [
            (name, each.values.item(), each.units, dict(each.attrs))
            for name, each in grid.scalars.items()
        ],
        "name": grid.name,
        "attrs": dict(grid.attrs),
        "variables": [],
        "totals_width": schema.totals_width,
        "weighted": schema.weights is not None,
        "stored": None,
        "raw": None,
        "signature": None,
    }
    arrays = {
        f"{prefix}coord_{index}": coordinate.values
        for index, coordinate in enumerate(grid.coords.values())
    }
    for index, (name, member) in enumerate((schema.variables or {}).items()):
        member_header, inner = encode_schema(member, f"{prefix}variable_{index}_")
        header["variables"].append((name, member_header))
        arrays |= inner
    if schema.weights is not None:
        arrays[f"{prefix}feature_weights"] = schema.weights.astype("float64", copy=False)
    if schema.subset:
        arrays[f"{prefix}chosen"] = schema.subset.positions
        header["stored"], inner = encode_schema(schema.subset.stored, f"{prefix}stored_")
        arrays |= inner
    if schema.preprocessed:
        header["signature"] = schema.preprocessed.signature
        header["raw"], inner = encode_schema(schema.preprocessed.raw, f"{prefix}raw_")
        arrays |= inner
    return header, arrays


def decode_schema(
    header: Mapping[str, Any], arrays: Arrays, version: int, prefix: str = ""
) -> Schema:
    """Undo `encode_schema`, for any format version."""
    if version == 1:
        header = _from_version_1(header, weighted=f"{prefix}feature_weights" in arrays)
    if version < 3:
        header = {**header, **_NEW_IN_VERSION_3}
    check_fields(header, _TYPES)
    width, names = header["width"], header["names"]
    if width < 1:
        raise ValueError(f"it has {width!r} features")
    if names is not None and len(names) != width:
        raise ValueError(f"it has {len(names):,} names for {width:,} features")

    weights = subset = preprocessed = None
    if header["weighted"]:
        weights = arrays.finite(f"{prefix}feature_weights", (width,))
    if header["stored"] is not None:
        stored = decode_schema(header["stored"], arrays, version, f"{prefix}stored_")
        positions = arrays.read(f"{prefix}chosen", (width,), "iu")
        if positions.min() < 0 or positions.max() >= stored.width:
            raise ValueError("it chooses columns that it does not have")
        subset = Subset(stored=stored, positions=positions)
    if header["raw"] is not None:
        raw = decode_schema(header["raw"], arrays, version, f"{prefix}raw_")
        preprocessed = Preprocessed(raw=raw, signature=header["signature"])
    return Schema(
        width=width,
        names=None if names is None else tuple(names),
        layout=_decode_layout(header, arrays, version, prefix),
        quantity=Quantity(name=header["variable"], units=header["units"]),
        weights=weights,
        totals_width=header["totals_width"],
        subset=subset,
        preprocessed=preprocessed,
    )


def _from_version_1(header: Mapping[str, Any], weighted: bool) -> dict[str, Any]:
    """Return a header of version 1, which knew no units or row dimensions, as one of version 2."""
    optional = dict.fromkeys(("others", "signature", "variable", "stored", "raw"))
    return {
        **optional,
        **header,
        "units": None,
        "row_dims": [],
        "totals_width": None,
        "coords": [[name, dims, None] for name, dims in header["coords"]],
        "weighted": weighted,
    }


def _decode_layout(
    header: Mapping[str, Any], arrays: Arrays, version: int, prefix: str
) -> Plain | Table | Grid | Variables:
    if header["variables"]:
        members = {
            name: decode_schema(member, arrays, version, f"{prefix}variable_{index}_")
            for index, (name, member) in enumerate(header["variables"])
        }
        if sum(member.width for member in members.values()) != header["width"]:
            raise ValueError(f"its variables do not have {header['width']:,} cells")
        return Variables(members)
    if header["table"]:
        others = header["others"]
        return Table(other_columns=None if others is None else tuple(others))
    if not (header["dims"] or header["row_dims"]):
        return Plain()
    lengths = dict(header["dims"])
    if math.prod(lengths.values()) != header["width"]:
        raise ValueError(f"its grid {lengths} does not have {header['width']:,} cells")
    coords = {}
    for index, (name, dims, units) in enumerate(header["coords"]):
        values = arrays.read(f"{prefix}coord_{index}", tuple(lengths[dim] for dim in dims))
        attrs = dict(header["coord_attrs"].get(name, {}))
        coords[name] = Coordinate(dims=tuple(dims), values=values, units=units, attrs=attrs)
    scalars = {
        name: Coordinate(dims=(), values=np.reshape(value, ()), units=units, attrs=dict(attrs))
        for name, value, units, attrs in header["scalars"]
    }
    return Grid(
        dims=lengths,
        coords=coords,
        row_dims=tuple(header["row_dims"]),
        name=header["name"],
        attrs=dict(header["attrs"]),
        scalars=scalars,
    )
