"""A schema as a JSON header and plain arrays."""

from collections.abc import Mapping
from typing import Any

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
)


def encode_schema(schema: Schema, prefix: str = "") -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the header and the arrays, whose names start with `prefix`."""
    grid = schema.grid or Grid(dims={})
    header: dict[str, Any] = {
        "width": schema.width,
        "names": schema.names,
        "table": schema.is_table,
        "others": schema.layout.other_columns if isinstance(schema.layout, Table) else None,
        "signature": schema.preprocessed and schema.preprocessed.signature,
        "variable": schema.quantity.name,
        "dims": list(grid.dims.items()),
        "coords": [(name, coordinate.dims) for name, coordinate in grid.coords.items()],
    }
    arrays = {
        f"{prefix}coord_{index}": coordinate.values
        for index, coordinate in enumerate(grid.coords.values())
    }
    if schema.weights is not None:
        arrays[f"{prefix}feature_weights"] = schema.weights
    if schema.subset:
        arrays[f"{prefix}chosen"] = schema.subset.positions
        header["stored"], inner = encode_schema(schema.subset.stored, f"{prefix}stored_")
        arrays |= inner
    if schema.preprocessed:
        header["raw"], inner = encode_schema(schema.preprocessed.raw, f"{prefix}raw_")
        arrays |= inner
    return header, arrays


def decode_schema(
    header: Mapping[str, Any], arrays: Mapping[str, Array], prefix: str = ""
) -> Schema:
    """Undo `encode_schema`."""
    subset = preprocessed = None
    if "stored" in header:
        stored = decode_schema(header["stored"], arrays, f"{prefix}stored_")
        subset = Subset(stored=stored, positions=arrays[f"{prefix}chosen"])
    if "raw" in header:
        raw = decode_schema(header["raw"], arrays, f"{prefix}raw_")
        preprocessed = Preprocessed(raw=raw, signature=header.get("signature"))
    return Schema(
        width=header["width"],
        names=None if header["names"] is None else tuple(header["names"]),
        layout=_decode_layout(header, arrays, prefix),
        quantity=Quantity(name=header.get("variable")),
        weights=arrays.get(f"{prefix}feature_weights"),
        subset=subset,
        preprocessed=preprocessed,
    )


def _decode_layout(
    header: Mapping[str, Any], arrays: Mapping[str, Array], prefix: str
) -> Plain | Table | Grid:
    if header["table"]:
        others = header.get("others")
        return Table(other_columns=None if others is None else tuple(others))
    if not header["dims"]:
        return Plain()
    coords = {
        name: Coordinate(dims=tuple(dims), values=arrays[f"{prefix}coord_{index}"])
        for index, (name, dims) in enumerate(header["coords"])
    }
    return Grid(dims=dict(header["dims"]), coords=coords)
