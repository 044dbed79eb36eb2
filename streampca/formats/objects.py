"""Telling Python objects apart without importing the libraries that they come from."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from io import IOBase
from typing import Any

_LIBRARIES = ("pandas", "polars", "pyarrow", "dask", "xarray", "zarr", "h5py", "anndata", "scipy")
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__dlpack__")
# By their full names, since many projects have a module `datasets` with a class `Dataset`.
_HUGGING_FACE = (
    "datasets.arrow_dataset.Dataset",
    "datasets.arrow_dataset.Column",
    "datasets.dataset_dict.DatasetDict",
    "datasets.dataset_dict.IterableDatasetDict",
)
_HUGGING_FACE_STREAM = "datasets.iterable_dataset.IterableDataset"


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
    if isinstance(data, list | tuple):
        return True
    return any(hasattr(data, name) for name in _ARRAY_PROTOCOLS) and not streams_arrow(data)


def is_dict_of_columns(data: Any) -> bool:
    """Tell whether it is a mapping, and not one that stands for a file or for labelled arrays."""
    if not isinstance(data, Mapping) or library_of(data):
        return False
    return not _is_a(data, "NpzFile", *_HUGGING_FACE)


def is_hugging_face(data: Any) -> bool:
    """Tell whether it is a Dataset of Hugging Face, a column of one, or a dict of splits."""
    return _is_a(data, *_HUGGING_FACE)


def is_hugging_face_stream(data: Any) -> bool:
    """Tell whether it is an IterableDataset of Hugging Face."""
    return _is_a(data, _HUGGING_FACE_STREAM)


def streams_arrow(data: Any) -> bool:
    """Tell whether its rows are best asked for as a stream of Arrow batches."""
    kind: type = type(data)
    return _streams_arrow(kind)


def can_start_again(data: Any) -> bool:
    """Tell whether it is a recipe for batches, such as a query, and not a reader of them."""
    is_reader = hasattr(type(data), "__next__") or _is_a(data, "RecordBatchReader")
    return not is_reader and (streams_arrow(data) or is_hugging_face_stream(data))


def is_delayed(data: Any) -> bool:
    """Tell whether it is a `dask.delayed` value, which claims to have every attribute."""
    return _is_a(data, "Delayed")


def is_matrix(data: Any) -> bool:
    """Tell whether it has rows and columns, and so is a batch and not one row of a batch."""
    if is_delayed(data) or is_table_object(data) or streams_arrow(data):
        return True
    if hasattr(data, "shape"):
        return len(data.shape) >= 2
    if is_dict_of_columns(data):
        return True
    return library_of(data) in ("xarray", "h5py", "zarr")  # a Dataset or a group


def yields_batches(data: Any) -> bool:
    """Tell whether it is a stream, an iterable that is no array or table, or a list of those."""
    if isinstance(data, list | tuple):
        return bool(data) and (is_delayed(data[0]) or streams_arrow(data[0]))
    if streams_arrow(data):
        return True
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
    return library not in ("", "scipy") or is_hugging_face(data)


def _is_a(data: Any, *class_names: str) -> bool:
    kind: type = type(data)
    return not _class_names(kind).isdisjoint(class_names)


# These are asked several times for each batch, which may be one row.
@lru_cache
def _class_names(kind: type) -> frozenset[str]:
    """Return the names of a class and its bases, each with and without its module."""
    short = {cls.__name__ for cls in kind.__mro__}
    return frozenset(short | {f"{cls.__module__}.{cls.__name__}" for cls in kind.__mro__})


@lru_cache
def _streams_arrow(kind: type) -> bool:
    if "Scanner" in _class_names(kind):
        return hasattr(kind, "to_reader")
    is_in_memory = hasattr(kind, "__array__") and hasattr(kind, "shape")
    return hasattr(kind, "__arrow_c_stream__") and not (is_in_memory or _library_of_type(kind))


@lru_cache
def _library_of_type(kind: type) -> str:
    gives_batches = _class_names(kind) & {"RecordBatchReader", "Scanner", "Delayed"}
    if gives_batches or hasattr(kind, "__next__"):
        return ""
    # From the base class up: AnnData's views of a matrix are still SciPy's matrices.
    homes = (cls.__module__.partition(".")[0] for cls in reversed(kind.__mro__))
    return next((home for home in homes if home in _LIBRARIES), "")
