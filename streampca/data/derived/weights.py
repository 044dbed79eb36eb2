"""Weights of rows and of features."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.provenance import Provenance
from streampca.data.schema import Grid
from streampca.data.source import Block, Part, PartSizing, Source
from streampca.data.values import as_numbers
from streampca.errors import InputError
from streampca.fs.digests import content_digest

_LATITUDES = ("lat", "latitude", "nav_lat", "xlat", "tlat")


def checked_weights(weights: Array, place: Callable[[int], str]) -> Array:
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
            own, start = weights[start : start + part.rows], start + part.rows
            if start > len(weights):
                break
            yield replace(part, read=partial(_weighed, own, part.read))
        if start != len(weights):
            raise InputError(f"{mismatch} of {source.name}.")

    of_weights = Provenance.of_memory(partial(content_digest, weights))
    return replace(
        source, parts=parts, provenance=Provenance.joined([source.provenance, of_weights])
    )


def _weighed(weights: Array, read: Callable[..., Iterator[Block]], *chunks: Any) -> Iterator[Block]:
    for block in read(*chunks):
        own, weights = np.split(weights, [block.values.shape[0]])
        yield replace(block, weights=own if block.weights is None else own * block.weights)


def with_feature_weights(source: Source, given: Any) -> Source:
    if given is None:
        return source
    schema = source.schema
    grid = schema.stored.grid or Grid(dims={})
    chosen: Any = schema.subset.positions if schema.subset else slice(None)
    if isinstance(given, str):
        weights = _cos_latitude(grid, given, source.name)[chosen]
    elif hasattr(given, "dims") and grid.dims:
        weights = _labelled_weights(grid, given)[chosen]
    elif hasattr(given, "keys") and schema.names:  # a dict or a pandas Series
        weights = np.array([given.get(name, np.nan) for name in schema.names], np.float64)
    else:
        weights = as_numbers(given, "feature_weights").astype(np.float64)
        if weights.ndim > 1:
            with suppress(ValueError):
                weights = np.broadcast_to(weights, tuple(grid.dims.values())).ravel()[chosen]
    if weights.shape != (schema.width,) or not ((weights >= 0) & (weights < np.inf)).all():
        raise InputError(
            f"feature_weights needs {schema.width:,} finite values of 0 or more, one for each "
            f"feature of {source.name}: in order, by name, or in the shape of its grid."
        )
    return replace(source, schema=replace(schema, weights=weights))


def _cos_latitude(grid: Grid, given: str, name: str) -> Array:
    if given != "coslat":
        raise InputError(f'feature_weights must be "coslat" or an array, not "{given}".')
    found = [coord for coord in grid.coords if coord.lower() in _LATITUDES]
    degrees = grid.at_each_cell(found[0]).astype(np.float64) if found else np.array([np.inf])
    if found and str(grid.coords[found[0]].units).lower().startswith("rad"):
        degrees = np.degrees(degrees).round(5)  # a pole in float32 is still a pole
    if not np.abs(degrees).max() <= 90.001:
        raise InputError(
            f'{name}: feature_weights="coslat" needs a coordinate "lat" or "latitude", up to 90°, '
            "among the dimensions that are features. Pass the weights as an array instead."
        )
    return np.where(np.abs(degrees) < 90, np.sqrt(np.abs(np.cos(np.radians(degrees)))), 0.0)


def _labelled_weights(grid: Grid, given: Any) -> Array:
    try:
        labels = {dim: grid.coords[dim].values for dim in given.indexes if dim in grid.coords}
        others = {dim: size for dim, size in grid.dims.items() if dim not in given.dims}
        full = given.sel(labels).expand_dims(others).transpose(*grid.dims)
    except (KeyError, ValueError) as error:
        raise InputError(f"feature_weights is not on the grid of the data ({error}).") from error
    return np.asarray(full, np.float64).ravel()
