"""The only place that looks at the type of what the user passed.

Formats are imported when they are met, so that a run pays only for the libraries it uses.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from streampca.data.derived.preprocess import with_preprocess
from streampca.data.derived.weights import (
    choose_columns,
    concatenate,
    conform,
    with_feature_weights,
)
from streampca.data.options import TEXT_OPTIONS, Input, Reading
from streampca.data.schema import Features
from streampca.data.source import Source
from streampca.errors import InputError, InputTypeError
from streampca.formats.arrays import anndata, containers
from streampca.formats.arrays.numpy import open_array, open_plain_frame
from streampca.formats.batches import open_batches
from streampca.formats.listing import File, Listing, list_inputs

_REMEMBERED = ("keep", "key", "sample_dims", "preprocess", *TEXT_OPTIONS)


def open_source(given: Input) -> Source:
    how = given.reading
    source = with_preprocess(_open_input(given, how, None), how.preprocess)
    return with_feature_weights(source, how.feature_weights)


def open_like(given: Input, features: Features, earlier: Reading, to_fit: bool = False) -> Source:
    """Read new data the way earlier data was read, and line it up with that data's features.

    Data `to_fit` needs its weights, and may not bring further features.
    """
    how = given.reading.inherit(earlier, *_REMEMBERED)
    if how.columns is None and how.exclude is None:
        how = how.inherit(earlier, "columns", "exclude")
    if to_fit or not features.table:  # in an array, the weights take up a position
        how = how.inherit(earlier, "weights")
    raw = features.raw or features
    source = _open_input(given, how, raw if to_fit else replace(raw, others=None))
    chosen = not how.given("columns") and (how.columns or how.exclude)
    if to_fit and source.features.width > raw.width and not chosen:
        raw.positions_of(source.features, "the model", source.name)
    if to_fit:
        source.features.check_same_variable(raw, source.name, "the model")
    source = with_preprocess(conform(source, raw, "the model"), how.preprocess)
    if to_fit:
        source.features.check_made_alike(features, source.name, "the model")
    elif how.given("preprocess") and how.preprocess is not earlier.preprocess:
        # Loosely, because the function may be given float16 now and float64 then.
        source.features.check_prepared_alike(features, source.name, "the model", 1e-2)
    return conform(source, features, "the model")


def open_scores(given: Input, names: tuple[str, ...]) -> Source:
    """Scores as we write them, perhaps beside other columns, or any array of their width."""
    wanted = Features(len(names), names)
    data, how = given.data, given.reading
    if is_frame(data) and not set(names) <= set(data.columns):
        data = data.to_numpy()
    if "component" in getattr(data, "dims", ()) and how.sample_dims is None:
        how = replace(how, sample_dims=[dim for dim in data.dims if dim != "component"])
    return conform(_open(data, how, wanted), wanted, "a row of scores")


def listed_input(given: Input) -> Input:
    """Paths replaced by the files that they name."""
    paths = _as_paths(given.data)
    return (
        replace(given, data=list_inputs(paths, given.reading.storage_options)) if paths else given
    )


def _as_paths(data: Any) -> Sequence[Any] | None:
    items = data if isinstance(data, list | tuple) else [data]
    return items if items and all(isinstance(i, str | os.PathLike) for i in items) else None


def is_frame(data: Any) -> bool:
    """An in-memory data frame, to which scikit-learn's rules apply."""
    return _library(data) in ("pandas", "polars") and type(data).__name__ != "LazyFrame"


def is_stream(data: Any) -> bool:
    """An iterable of batches that may be impossible to read again."""
    whole = isinstance(data, str | bytes | list | tuple | dict) or hasattr(data, "__array__")
    reader = "RecordBatchReader" in (cls.__name__ for cls in type(data).__mro__)
    return reader or (isinstance(data, Iterable) and not whole and not _library(data))


def is_in_memory(data: Any) -> bool:
    """Whether results for this data are plain arrays in memory."""
    if library := _library(data):
        return (
            is_frame(data) or library == "scipy" or type(data).__name__ in ("Table", "RecordBatch")
        )
    return not (_as_paths(data) or is_stream(data))


def _library(data: Any) -> str:
    known = ("pandas", "polars", "pyarrow", "dask", "xarray", "zarr", "h5py", "anndata", "scipy")
    # From the base class up: AnnData's views of a matrix are still SciPy's matrices.
    homes = (cls.__module__.partition(".")[0] for cls in type(data).__mro__[::-1])
    if hasattr(data, "__next__"):  # such as the reader of pandas.read_csv(chunksize=...)
        return ""
    return next((home for home in homes if home in known), "")


def _open_input(given: Input, how: Reading, like: Features | None) -> Source:
    if not given.opened and is_frame(given.data):
        return open_plain_frame(given.data)
    return _open(given.data, how, like)


def _open(data: Any, how: Reading, like: Features | None, name: str = "X") -> Source:
    if isinstance(data, np.ndarray):
        return _as_array(_numpy(data, how, name), how, like)
    if isinstance(data, Listing):
        return _open_listing(data, how, like)
    if paths := _as_paths(data):
        return _open_listing(list_inputs(paths, how.storage_options), how, like)
    how.refuse(name, "data that is already open", "storage_options", *TEXT_OPTIONS)
    if is_stream(data):
        return _open_stream(data, how, like)
    if library := _library(data):
        return _open_object(library, data, how, like, name)
    if isinstance(data, list | tuple):
        if data and all(len(getattr(item, "shape", ())) >= 2 for item in data):
            return concatenate([_open(i, how, like, f"batch {at}") for at, i in enumerate(data)])
    elif not hasattr(data, "__array__"):
        raise InputTypeError(
            f"Cannot read a {type(data).__name__}. Pass a path, an array, a table or batches."
        )
    return _as_array(_numpy(data, how, name), how, like)


def _numpy(data: Any, how: Reading, name: str) -> Source:
    how.refuse(name, "an array", "key", "storage_options", *TEXT_OPTIONS)
    return open_array(data, how, name)


def _open_stream(batches: Iterable[Any], how: Reading, like: Features | None) -> Source:
    seen: list[Features] = []

    def open_batch(batch: Any, name: str) -> Source:
        source = _open(batch, how, seen[0] if seen else like, name)
        if not seen:
            seen.append(source.features)
        source.features.check_same_variable(seen[0], source.name, "batch 0")
        return conform(source, seen[0], "batch 0")

    return open_batches(batches, open_batch)


def _open_object(library: str, data: Any, how: Reading, like: Features | None, name: str) -> Source:
    if library in ("pandas", "polars", "pyarrow") or (
        library == "dask" and hasattr(data, "columns")
    ):
        from streampca.formats.tables.frames import open_frame

        return open_frame(library, data, how, like, name)
    return _as_array(_open_array_object(library, data, how, like, name), how, like)


def _open_array_object(
    library: str, data: Any, how: Reading, like: Features | None, name: str
) -> Source:
    if library == "zarr":
        return _open_zarr(data, str(data.store_path), how, like)
    if library == "h5py":
        return containers.open_h5py(data, how, like)
    if library == "xarray":
        from streampca.formats.arrays.grids import open_xarray

        return open_xarray(data, how, like)
    if library == "anndata":
        matrix, genes = anndata.matrix_of(data, how)
        source = _open(getattr(matrix, "group", matrix), Reading(), None, "the AnnData")
        return source if genes is None else anndata.with_genes(source, genes)
    how.refuse(name, "an array", "key")
    if library == "scipy":
        from streampca.formats.arrays.sparse import open_scipy

        return open_scipy(data, how, name)
    from streampca.formats.arrays.dask import open_dask_array

    return open_dask_array(data, how)


def _open_listing(listing: Listing, how: Reading, like: Features | None) -> Source:
    runs = groupby(listing.files, lambda file: file.kind)
    source = concatenate([_open_files(kind, list(files), how, like) for kind, files in runs])
    if len(listing.files) > 1 and len(listing.roots) == 1:
        source = replace(source, name=str(listing.roots[0]))
    return replace(source, locations=tuple(listing.roots), stamp=listing.watcher())


def _open_files(kind: str, files: list[File], how: Reading, like: Features | None) -> Source:
    if kind == "parquet":
        from streampca.formats.tables.parquet import open_parquet

        return open_parquet(files, how, like)
    if kind == "text":
        from streampca.formats.tables.csv.source import open_text

        return open_text(files, how, like)
    sources = [_open_file(file, how, like) for file in files]
    if sources[0].features.names:  # each may have further names of its own
        return concatenate([_as_array(source, how, like) for source in sources])
    return _as_array(concatenate(sources), how, like)


def _open_file(file: File, how: Reading, like: Features | None) -> Source:
    location = file.location
    how.refuse(location, "a file that is not text", *TEXT_OPTIONS)
    if file.kind == "npy":
        from streampca.formats.arrays.npy import open_npy

        return open_npy(location, how)
    if file.kind == "zarr":
        from streampca.formats.arrays.zarr.group import open_node

        return _open_zarr(open_node(location), str(location), how, like)
    if file.kind == "hdf5":
        return containers.open_netcdf_or_hdf5(location, how, like)
    raise InputError(
        f"{location}: an .npz file is not data that can be read in pieces. Save the array with "
        "numpy.save. Files made by accumulate can be fitted, but not together with other inputs."
    )


def _open_zarr(node: Any, name: str, how: Reading, like: Features | None) -> Source:
    from streampca.formats.arrays.zarr.group import ZarrGroup

    return containers.open_group(ZarrGroup(node, name), how, like)


def _as_array(source: Source, how: Reading, like: Features | None) -> Source:
    """Choose the columns of a source that is not a table."""
    how.refuse(source.name, "an array, which has no columns but its features", "keep")
    if like is not None and not (how.given("columns") or how.given("exclude")):
        # Names are matched later. Positions mean something only in data as wide as the first.
        if like.stored and not like.table and source.features.width == like.stored.width:
            source = conform(source, like.stored, "the model")
        else:
            weights = how.weights if how.given("weights") else None
            how = replace(how, columns=None, exclude=None, weights=weights)
    return choose_columns(source, how)
