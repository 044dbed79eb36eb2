"""Labelled arrays: dimensions, coordinates, packing and fill values, as xarray understands them."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray

from streampca.core.tiles import Array
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.schema import Coordinate, Grid, Quantity, Schema
from streampca.data.source import (
    IN_THIS_PROCESS,
    Source,
)
from streampca.formats.arrays.groups import BOUNDS, MARKERS, SCALING, Group, choose_key
from streampca.formats.arrays.numpy import open_array
from streampca.formats.arrays.stored import Axes, Box, Fetch, StoredArray

COMPONENT = "component"
PACKING = (*SCALING, *MARKERS, "_Unsigned")
_RAW = {"mask_and_scale": False, "decode_timedelta": False}


def open_stored(
    group: Group, array: Any, name: str, reading: ReadOptions, expected: Schema | None
) -> Source:
    """The values are read by the format's own reader; xarray decodes them and gives the labels."""
    dims, attributes = group.dimensions(array), group.attributes(array)
    labels = xarray.DataArray(np.broadcast_to(0, array.shape), dims=dims)
    with group.dataset(array, decode_times=False, **_RAW) if dims else nullcontext() as dataset:
        if dataset is not None:
            variable = dataset[group.key(array)]
            attributes = variable.attrs
            labels = labels.assign_coords(_decoded_coordinates(variable.coords.to_dataset().load()))
    axes = _axes(labels, reading, expected, name)
    source = _unpacked(group.stored(array, name, axes), attributes).source(group.provenance(array))
    found = group.key(array) if dataset is not None and reading.key is None else None
    return _with_labels(source, labels, axes, found) if dims else source


def open_xarray(data: Any, reading: ReadOptions, expected: Schema | None) -> Source:
    name = "the DataArray"
    if isinstance(data, xarray.DataArray):
        reading.refuse(name, "a single array", "key")
    else:
        bounds = {(v.attrs | v.encoding).get("bounds") for v in data.variables.values()}
        usable = (k for k, v in data.data_vars.items() if v.ndim >= 2 and v.dtype.kind in "biuf")
        data = data[
            choose_key(
                [key for key in usable if key not in bounds and not BOUNDS.search(str(key))],
                "the Dataset",
                reading,
            )
        ]
    # A stacked dimension's levels label it well enough, and can be stored.
    data = data.reset_index(
        [d for d in data.dims if getattr(data.indexes.get(d), "nlevels", 1) > 1]
    )
    if data.attrs.keys() & set(PACKING):
        data = xarray.decode_cf(data.to_dataset(name="values"), decode_times=False)["values"]
    axes = _axes(data, reading, expected, name)
    if data.chunks:
        from streampca.formats.arrays.dask import open_dask_array

        source = open_dask_array(data.data, reading, axes)
    elif data.encoding.keys() & {"source", "preferred_chunks"}:  # perhaps still on disk
        chunks = tuple(data.encoding.get("preferred_chunks", {}).get(dim, 1) for dim in data.dims)
        fetch = partial(_slices, data.variable)
        source = StoredArray(
            name, data.dtype, axes, fetch, IN_THIS_PROCESS, chunks, copies=4, least_bytes=4 << 20
        ).source(Provenance.unknown())
    else:
        source = open_array(data.values, ReadOptions(sample_dims=axes.row_axes), name)
    return _with_labels(source, data, axes)


def as_maps(values: Array, schema: Schema, names: Sequence[str]) -> Any:
    """One row of `values` for each name, laid out on the features' grid."""
    rows = xarray.DataArray(np.zeros(len(names)), {COMPONENT: list(names)})
    return _Labels(rows)(values, schema.names or (), schema)


def _axes(data: Any, reading: ReadOptions, expected: Schema | None, name: str) -> Axes:
    fitted = set(expected.grid.dims if expected and expected.grid else ())
    if fitted and fitted < set(data.dims) and not reading.given("sample_dims"):
        reading = replace(reading, sample_dims=[dim for dim in data.dims if dim not in fitted])
    return Axes.of(data.shape, reading, name, data.dims)


def _decoded_coordinates(raw: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return xarray.decode_cf(raw, decode_timedelta=False).load().coords
        except (ValueError, OverflowError, ImportError):  # times are only labels here
            return xarray.decode_cf(raw, decode_times=False, decode_timedelta=False).coords


def _unpacked(stored: StoredArray, attributes: Mapping[str, Any]) -> StoredArray:
    packing = {key: np.squeeze(attributes[key])[()] for key in PACKING if key in attributes}
    if all(key in MARKERS and np.isnan(value).all() for key, value in packing.items()):
        return stored
    dtype = _decode(np.zeros(1, stored.dtype), packing).dtype
    fetch = partial(_decoding, stored.fetch, packing)
    return replace(stored, dtype=dtype, fetch=fetch, copies=stored.copies + 3)


def _decoding(fetch: Fetch, packing: Mapping[str, Any], boxes: Sequence[Box]) -> Iterator[Array]:
    return (_decode(values, packing) for values in fetch(boxes))


def _decode(values: Array, packing: Mapping[str, Any]) -> Array:
    # One marker at a time: xarray warns of several, and warning filters are not thread-safe.
    markers = [m for key in MARKERS if key in packing for m in np.ravel(packing[key])]
    others = {key: value for key, value in packing.items() if key not in MARKERS}
    if values.dtype.kind == "f":  # a marker of 1e20 is another number once it is float32
        markers = [values.dtype.type(marker) for marker in markers]
    for marker in markers[1:]:
        values = np.where(values == marker, markers[0], values).astype(values.dtype)
    attributes = others | ({"_FillValue": markers[0]} if markers else {})
    dims = [f"axis{axis}" for axis in range(values.ndim)]
    dataset = xarray.Dataset({"values": (dims, values, attributes)})
    return np.asarray(xarray.decode_cf(dataset)["values"])


def _slices(variable: Any, boxes: Sequence[Box]) -> Iterator[Array]:
    return (np.asarray(variable[box]) for box in boxes)


def _with_labels(source: Source, data: Any, axes: Axes, variable: str | None = None) -> Source:
    samples, dims = (
        [data.dims[axis] for axis in group] for group in (axes.row_axes, axes.feature_axes)
    )
    coords = {
        str(name): Coordinate(
            dims=tuple(map(str, coord.dims)),
            values=_storable(coord.values),
            units=str(coord.attrs["units"]) if "units" in coord.attrs else None,
        )
        for name, coord in data.coords.items()
        if coord.dims and set(coord.dims) <= set(dims)
    }
    own = coords[dims[0]].values if len(dims) == 1 and dims[0] in coords else None
    names = tuple(own.tolist()) if own is not None and own.dtype.kind == "U" else None
    sizes = {str(dim): data.sizes[dim] for dim in dims}
    rows = xarray.DataArray(
        np.broadcast_to(0, [data.sizes[dim] for dim in samples]),
        {name: c for name, c in data.coords.items() if c.dims and set(c.dims) <= set(samples)},
        samples,
    )
    grid = Grid(dims=sizes, coords=coords, row_dims=tuple(map(str, samples)))
    schema = Schema(width=axes.width, names=names, layout=grid, quantity=Quantity(name=variable))
    return replace(source, schema=schema, label=_Labels(rows))


def _storable(values: Array) -> Array:
    return values.astype(str) if values.dtype.kind in "OT" else values


@dataclass(frozen=True)
class _Labels:
    rows: Any  # a DataArray with the sample dimensions and their coordinates

    def __call__(self, values: Any, names: Sequence[str], schema: Schema | None) -> Any:
        sizes: Mapping[str, int] = {}
        coords: Mapping[str, Any] = {}
        if schema is not None and schema.grid:
            sizes = schema.grid.dims
            coords = {name: (each.dims, each.values) for name, each in schema.grid.coords.items()}
        elif values.ndim == 2:
            dim = COMPONENT if schema is None else "feature"
            sizes, coords = {dim: values.shape[1]}, {dim: list(names)} if len(names) else {}
        shaped = values.reshape((*self.rows.shape, *sizes.values()))
        labelled = xarray.DataArray(
            shaped, {**self.rows.coords, **coords}, (*self.rows.dims, *sizes)
        )
        labelled.name = None if sizes else names[0]
        return labelled

    def followed_by(self, others: Sequence["_Labels"]) -> "_Labels | None":
        """The labels of several files along the first sample dimension."""
        rows = [labels.rows for labels in (self, *others)]
        if len({(each.dims, each.shape[1:]) for each in rows}) > 1:
            return None
        try:
            return _Labels(
                xarray.concat(
                    rows, rows[0].dims[0], coords="different", compat="equals", join="exact"
                )
            )
        except ValueError:
            return None
