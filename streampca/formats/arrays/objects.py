"""Opening an array that another library holds. Each library is imported when it is met."""

from dataclasses import replace
from typing import Any

from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.errors import InputTypeError
from streampca.formats.arrays.groups import anndata
from streampca.formats.arrays.groups.logged import refuse_logged, takes_x_for_counts
from streampca.formats.arrays.groups.opening import open_group
from streampca.formats.arrays.numpy import open_array


def open_array_object(
    library: str, data: Any, reading: ReadOptions, expected: Schema | None, name: str
) -> Source:
    """Open an object of zarr, h5py, xarray, anndata, scipy or dask, or else of NumPy."""
    if library == "zarr":
        from streampca.formats.arrays.zarr.group import ZarrGroup

        return open_group(ZarrGroup(node=data, name=str(data.store_path)), reading, expected)
    if library == "h5py":
        from streampca.formats.arrays.hdf5.group import Hdf5Group

        return open_group(Hdf5Group.of_handle(data, reading), reading, expected)
    if library == "xarray":
        from streampca.formats.arrays.lazy.xarray import open_xarray

        return open_xarray(data, reading, expected)
    if library == "anndata":
        return _open_anndata(data, reading)
    reading.refuse(name, "an array", "key")
    if library == "scipy":
        from streampca.formats.arrays.sparse.matrix import open_scipy

        return open_scipy(data, reading, name)
    if library == "dask":
        from streampca.formats.arrays.lazy.dask import open_dask_array

        return open_dask_array(data, reading)
    return open_array(data, reading, name)


def _open_anndata(cells: Any, reading: ReadOptions) -> Source:
    """Open the matrix of an AnnData object, which may be in memory, backed by a file or lazy."""
    matrix, var = (cells, None) if _is_backed_matrix(cells) else anndata.matrix_of(cells, reading)
    if _is_backed_matrix(matrix):
        matrix = matrix.group
    homes = [cls.__module__.partition(".")[0] for cls in type(matrix).__mro__]
    library = next((home for home in homes if home in ("zarr", "h5py", "scipy", "dask")), "numpy")
    if library == "numpy" and not hasattr(matrix, "__array__"):
        raise InputTypeError(f"the AnnData: its matrix is a {type(matrix).__name__}, not an array.")
    of_matrix = replace(reading, key=None, sample_dims=None)
    source = open_array_object(library, matrix, of_matrix, None, "the AnnData")
    if _is_backed_matrix(cells):
        return source
    if takes_x_for_counts(reading):
        refuse_logged(matrix, cells.uns, "the AnnData")
    return anndata.with_annotations(source, cells.obs, var, reading)


def _is_backed_matrix(data: Any) -> bool:
    """Tell whether this is anndata's view of a sparse matrix in a file."""
    return hasattr(data, "group") and hasattr(data, "to_memory") and not hasattr(data, "obs")
