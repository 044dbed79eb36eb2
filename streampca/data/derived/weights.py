"""Weights of rows and of features."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.provenance import Provenance
from streampca.data.schema import Grid, Schema
from streampca.data.source import Block, Part, PartSizing, Source
from streampca.data.values import as_numbers
from streampca.errors import InputError
from streampca.fs.digests import content_digest

# Latitudes are known by these names, or by units that the CF conventions keep for them.
_LATITUDE_UNITS = re.compile(r"degrees?_?n(orth)?", re.IGNORECASE)
_LATITUDE_NAMES = ("lat", "latitude", "nav_lat", "xlat", "tlat")
# A pole that was stored in float32, or computed, may lie a little past 90°.
_FARTHEST_LATITUDE = 90.001


def checked_weights(weights: Array, place: Callable[[int], str]) -> Array:
    """Return row weights as float64, or refuse the first that is no frequency."""
    weights = weights.astype(np.float64, copy=False)
    valid = (weights >= 0) & (weights < np.inf)
    if not valid.all():
        row = int(np.argmin(valid))
        raise InputError(
            f"{place(row)}: the weight is {weights[row]:g}. Weights are frequencies: "
            "they cannot be negative, missing or infinite."
        )
    return weights


def with_row_weights(source: Source, sample_weight: Any) -> Source:
    """Return the source with `sample_weight` on its blocks, times any weights that they have."""
    if sample_weight is None:
        return source
    weights = as_numbers(sample_weight, "sample_weight")
    if not weights.ndim and source.rows is not None:
        weights = np.full(source.rows, weights)
    mismatch = f"sample_weight has the shape {weights.shape}, but needs one weight for each row"
    if weights.ndim != 1 or source.rows not in (None, len(weights)):
        raise InputError(f"{mismatch} of {source.name}, which has {source.rows}.")
    weights = checked_weights(weights, lambda row: f"sample_weight, row {row:,}")

    def parts(sizing: PartSizing) -> Iterator[Part]:
        start = 0
        for part in source.parts(sizing):
            if part.rows is None:
                raise InputError(
                    f"{source.name}: its length is not known, so sample_weight cannot be matched "
                    "to its rows. Put the weights in a column: streampca.open(X, weights=...)."
                )
            stop = start + part.rows
            if stop <= len(weights):
                yield replace(part, read=partial(_weighed, weights[start:stop], part.read))
            start = stop
        if start != len(weights):
            raise InputError(f"{mismatch} of {source.name}.")

    of_weights = Provenance.of_memory(partial(content_digest, weights))
    return replace(
        source, parts=parts, provenance=Provenance.joined([source.provenance, of_weights])
    )


def _weighed(weights: Array, read: Callable[..., Iterator[Block]], *chunks: Any) -> Iterator[Block]:
    for block in read(*chunks):
        of_block, weights = np.split(weights, [block.values.shape[0]])
        if block.weights is not None:
            of_block = of_block * block.weights
        yield replace(block, weights=of_block)


def with_feature_weights(source: Source, given: Any) -> Source:
    """Return the source with a multiplier for each feature in its schema."""
    if given is None:
        return source
    schema = source.schema
    weights = _feature_weights(schema, given, source.name)
    if weights.shape != (schema.width,) or not ((weights >= 0) & (weights < np.inf)).all():
        raise InputError(
            f"feature_weights needs {schema.width:,} finite values of 0 or more, one for each "
            f"feature of {source.name}: in order, by name, or in the shape of its grid."
        )
    return replace(source, schema=replace(schema, weights=weights))


def _feature_weights(schema: Schema, given: Any, name: str) -> Array:
    """Return the weights in the order of the features, however they were given."""
    grid = schema.stored.grid or Grid(dims={})
    chosen: Array | slice = schema.subset.positions if schema.subset else slice(None)
    is_labelled = isinstance(given, str) or hasattr(given, "dims") or hasattr(given, "keys")
    if schema.stored.variables and is_labelled:
        members = schema.stored.variables.items()
        return np.concatenate([_of_variable(*member, given, name) for member in members])[chosen]
    if isinstance(given, str):
        return _cos_latitude(grid, given, name)[chosen]
    if hasattr(given, "dims") and grid.dims:
        return _labelled_weights(grid, given)[chosen]
    if hasattr(given, "keys") and schema.names:  # a dict or a pandas Series
        return np.array([given.get(feature, np.nan) for feature in schema.names], np.float64)
    weights = as_numbers(given, "feature_weights").astype(np.float64)
    if weights.ndim > 1:
        with suppress(ValueError):
            return np.broadcast_to(weights, tuple(grid.dims.values())).ravel()[chosen]
    return weights


def _of_variable(variable: str, schema: Schema, given: Any, name: str) -> Array:
    """Return the weights of one of several variables. A Dataset or a dict has them by its name."""
    if hasattr(given, "keys"):
        if variable not in given:
            raise InputError(f'feature_weights has nothing for the variable "{variable}".')
        given = given[variable]
    weights = _feature_weights(schema, given, f"{name}, {variable}")
    if weights.shape not in ((), (schema.width,)):
        raise InputError(f'feature_weights is not on the grid of the variable "{variable}".')
    return np.broadcast_to(weights, schema.width)


def _cos_latitude(grid: Grid, given: str, name: str) -> Array:
    """Return the square root of each cell's area, on a regular grid."""
    if given != "coslat":
        raise InputError(f'feature_weights must be "coslat" or an array, not "{given}".')
    degrees = _latitudes(grid)
    if degrees is None or not np.abs(degrees).max() <= _FARTHEST_LATITUDE:
        raise InputError(
            f'{name}: feature_weights="coslat" needs a coordinate "lat" or "latitude", or one in '
            "degrees_north, up to 90° and with no gaps, among the dimensions that are features. "
            "Pass the weights as an array instead."
        )
    return np.where(np.abs(degrees) < 90, np.sqrt(np.abs(np.cos(np.radians(degrees)))), 0.0)


def _latitudes(grid: Grid) -> Array | None:
    """Return each cell's latitude in degrees, or None if no coordinate holds them."""
    units = {key: coordinate.units or "" for key, coordinate in grid.coords.items()}
    found = [key for key in units if key.lower() in _LATITUDE_NAMES]
    found += [key for key in units if _LATITUDE_UNITS.fullmatch(units[key])]
    found += [key for key in units if grid.coords[key].attrs.get("standard_name") == "latitude"]
    if not found:
        return None
    latitudes = grid.at_each_cell(found[0]).astype(np.float64)
    if units[found[0]].lower().startswith("rad"):
        return np.degrees(latitudes).round(5)  # a pole in float32 is still a pole
    return latitudes


def _labelled_weights(grid: Grid, given: Any) -> Array:
    """Return a DataArray's value at each cell of the grid."""
    for dim in set(given.dims) & set(grid.row_dims):
        first = given.isel({dim: 0}, drop=True)
        if not (given == first).all():
            raise InputError(
                f'feature_weights varies along "{dim}", or has gaps. A feature has one weight in '
                "all rows; weigh rows with sample_weight."
            )
        given = first
    try:
        labels = {dim: grid.coords[dim].values for dim in given.indexes if dim in grid.coords}
        others = {dim: size for dim, size in grid.dims.items() if dim not in given.dims}
        full = given.sel(labels).expand_dims(others).transpose(*grid.dims)
        if dict(full.sizes) != dict(grid.dims):
            raise ValueError(f"it has {dict(given.sizes)}, and the data {dict(grid.dims)}")
    except (KeyError, ValueError) as error:
        raise InputError(f"feature_weights is not on the grid of the data ({error}).") from error
    return np.asarray(full, np.float64).ravel()
