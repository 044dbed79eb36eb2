"""From an open Zarr store, HDF5 file or NetCDF file to the source inside it."""

from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.errors import listed
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.groups import anndata, cell_ranger
from streampca.formats.arrays.groups.cf import quantity_of
from streampca.formats.arrays.groups.group import Group, is_ours
from streampca.formats.arrays.groups.row_dims import choose_rows
from streampca.formats.arrays.labelled.several import names_in, open_several
from streampca.fs.failures import explain_read_errors, extra


def open_group(
    group: Group, reading: ReadOptions, expected: Schema | None, *, is_one_of_many: bool = False
) -> Source:
    """Open the array, the variables or the matrix that is meant.

    If the file `is_one_of_many`, some of the variables may be in the others.
    """
    with explain_read_errors(group.name):
        if anndata.is_anndata(group.node):
            return anndata.open_stored(group, reading)
        if "encoding-type" in group.node.attrs and anndata.is_sparse_group(group.node):
            return anndata.open_matrix(group, group.node, group.name, reading)
        if cell_ranger.is_cell_ranger(group.node):
            return cell_ranger.open_counts(group, reading)
        keys = names_in(reading.key, group.holds)
        if len(keys) == 1:
            return _open_array(group, reading, expected, is_one_of_several=False)
        if is_one_of_many:
            keys = list(filter(group.holds, keys)) or keys

        def open_one(key: str, fitted: Schema | None) -> Source:
            return _open_array(group, replace(reading, key=key), fitted, is_one_of_several=True)

        return open_several(keys, open_one, expected, group.name)


def _open_array(
    group: Group, reading: ReadOptions, expected: Schema | None, *, is_one_of_several: bool
) -> Source:
    """Open the array that `key` means, with its coordinates if its dimensions have names."""
    array, name = group.choose(reading)
    dims = group.dimensions(array) or ()
    is_labelled = 0 < len(set(dims)) == len(dims)
    # Dimensions with bare names can be read without xarray, and give results without labels.
    if is_labelled and (find_spec("xarray") or group.coordinates(array)):
        with extra("grids", group.name):
            from streampca.formats.arrays.groups.variables import open_variable
        return open_variable(
            group, array, name, reading, expected, is_one_of_several=is_one_of_several
        )
    return _open_unlabelled(group, array, name, reading, expected)


def _open_unlabelled(
    group: Group, array: Any, name: str, reading: ReadOptions, expected: Schema | None
) -> Source:
    """Open an array without xarray, so that its results have no coordinates."""
    stored, dims = group.stored(array, name), group.dimensions(array) or ()
    if dims:
        reading = choose_rows(dims, {}, reading, expected).reading
    coding = group.coding(array, name)
    source = stored.source(
        Axes.of(stored.shape, reading, name, dims),
        reading,
        provenance=group.provenance(array),
        coding=coding,
    )
    if coding.markers and reading.na_values is None:
        note = f"A stored {listed(coding.markers)} is a gap, unless --na-values says otherwise."
        source = replace(source, notes=(note,))
    schema = replace(source.schema, quantity=quantity_of(None, array.attrs))
    if is_ours(array.attrs):
        schema = replace(schema, names=tuple(array.attrs["columns"]))
    return replace(source, schema=schema)
