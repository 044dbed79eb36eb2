"""From a Zarr store, an HDF5 file or a NetCDF file to the source inside it."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.formats.arrays import anndata
from streampca.formats.arrays.groups import MARKERS, SCALING, Group
from streampca.formats.arrays.stored import Axes
from streampca.fs.failures import explain_read_errors, extra
from streampca.fs.locations import Location
from streampca.fs.outputs import SIGNATURE


def open_netcdf_or_hdf5(file: Location, reading: ReadOptions, expected: Schema | None) -> Source:
    with explain_read_errors(file), file.open() as stream:
        classic = stream.read(3) == b"CDF"
    if classic:
        with extra("grids", file):
            from streampca.formats.arrays import netcdf3
        with netcdf3.opened(file, decode_cf=False) as dataset:
            return open_group(netcdf3.Netcdf3Group(dataset, str(file), file), reading, expected)
    with extra("grids" if ".nc" in file.name else "hdf5", file):
        from streampca.formats.arrays import hdf5
    with hdf5.opened(file) as root:
        return open_group(hdf5.Hdf5Group(root, str(file), file), reading, expected)


def open_h5py(node: Any, reading: ReadOptions, expected: Schema | None) -> Source:
    from streampca.formats.arrays.hdf5 import Hdf5Group

    # Others can open the file only if this process is not writing to it.
    on_disk = node.file.driver in ("sec2", "windows")
    file = Location.of(node.file.filename) if on_disk else None
    group = Hdf5Group(node, str(file or "the HDF5 array"), file if node.file.mode == "r" else None)
    return open_group(group, reading, expected)


def open_group(group: Group, reading: ReadOptions, expected: Schema | None) -> Source:
    with explain_read_errors(group.name):
        if anndata.is_anndata(group.node):
            return anndata.open_stored(group, reading)
        if "encoding-type" in group.node.attrs and anndata.is_sparse_group(group.node):
            return anndata.open_matrix(group, group.node, group.name, reading)
        array, name = group.choose(reading)
        attributes = group.attributes(array)
        packed = any(
            key in attributes and not _is_nan(attributes[key]) for key in SCALING + MARKERS
        )
        if packed or group.dimensions(array):
            with extra("grids", group.name):
                from streampca.formats.arrays.grids import open_stored
            return open_stored(group, array, name, reading, expected)
        source = group.stored(array, name, Axes.of(array.shape, reading, name)).source(
            group.provenance(array)
        )
        if str(attributes.get("written_by")) == SIGNATURE["written_by"]:
            names = tuple(attributes["columns"])
            source = replace(source, schema=replace(source.schema, names=names))
        return source


def _is_nan(value: Any) -> bool:
    return np.asarray(value).dtype.kind == "f" and bool(np.isnan(value).all())
