"""Telling Python objects apart without importing the libraries that they come from."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from io import IOBase
from typing import Any

_LIBRARIES = ("pandas", "polars", "pyarrow", "dask", "xarray", "zarr", "h5py", "anndata", "scipy")


def library_of(data: Any) -> str:
    """Return the name of the known library that a whole array or table comes from, or ""."""
    kind: type = type(data)
    return _library_of_type(kind)


def as_paths(data: Any) -> Sequence[Any] | None:
    """Return a path or a list of paths as a list, and None for anything else.

    A `DeltaTable` counts as one: it stands for the files of one version of its folder.
    """
    items = data if isinstance(data, list | tuple) else [data]
    are_paths = (isinstance(item, str | os.PathLike) or _is_a(item, "DeltaTable") for item in items)
    return items if items and all(are_paths) else None


def is_frame(data: Any) -> bool:
    """Tell whether it is a data frame in memory, to which scikit-learn's rules apply."""
    return library_of(data) in ("pandas", "polars") and _is_a(data, "DataFrame")


def is_table_object(data: Any) -> bool:
    """Tell whether it is a table of pandas, Polars, Arrow or Dask, lazy or not."""
    library = library_of(data)
    if library in ("pandas", "polars", "dask"):
        return _is_a(data, "DataFrame", "LazyFrame")
    return library == "pyarrow"


def is_array_like(data: Any) -> bool:
    """Tell whether NumPy can be asked to make an array of it."""
    return isinstance(data, list | tuple) or hasattr(data, "__array__")


def is_delayed(data: Any) -> bool:
    """Tell whether it is a `dask.delayed` value, which claims to have every attribute."""
    return _is_a(data, "Delayed")


def is_matrix(data: Any) -> bool:
    """Tell whether it has rows and columns, and so is a batch and not one row of a batch."""
    if is_delayed(data) or is_table_object(data):
        return True
    if hasattr(data, "shape"):
        return len(data.shape) >= 2
    return library_of(data) in ("xarray", "h5py", "zarr")  # a Dataset or a group


def yields_batches(data: Any) -> bool:
    """Tell whether it is an iterable that is no array or table, or a list of delayed batches."""
    if isinstance(data, list | tuple):
        return bool(data) and is_delayed(data[0])
    if is_delayed(data) or is_array_like(data) or library_of(data):
        return False
    # These yield letters, names or lines, which would be taken for paths.
    return isinstance(data, Iterable) and not isinstance(data, str | bytes | Mapping | IOBase)


def is_lazy(data: Any) -> bool:
    """Tell whether it is an object of a known library whose values need not be in memory."""
    library = library_of(data)
    if library in ("pandas", "polars"):
        return _is_a(data, "LazyFrame")
    if library == "pyarrow":
        return not _is_a(data, "Table", "RecordBatch", "Array", "ChunkedArray")
    return library not in ("", "scipy")


def _is_a(data: Any, *class_names: str) -> bool:
    kind: type = type(data)
    return not _class_names(kind).isdisjoint(class_names)


# These two are asked several times for each batch, which may be one row.
@lru_cache
def _class_names(kind: type) -> frozenset[str]:
    return frozenset(cls.__name__ for cls in kind.__mro__)


@lru_cache
def _library_of_type(kind: type) -> str:
    if hasattr(kind, "__next__") or _class_names(kind) & {"RecordBatchReader", "Delayed"}:
        return ""
    # From the base class up: AnnData's views of a matrix are still SciPy's matrices.
    homes = (cls.__module__.partition(".")[0] for cls in reversed(kind.__mro__))
    return next((home for home in homes if home in _LIBRARIES), "")
