"""The only place that looks at the type of what the user passed.

Formats are imported when they are met, so that a run pays only for the libraries it uses.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from streampca.data.derived.columns import aligned, choose_columns
from streampca.data.derived.concatenate import concatenate
from streampca.data.derived.preprocess import with_preprocess
from streampca.data.derived.weights import with_feature_weights
from streampca.data.options import TEXT_OPTIONS, Input, ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema, Table
from streampca.data.source import Source
from streampca.errors import InputError, InputTypeError
from streampca.formats.arrays import anndata, containers
from streampca.formats.arrays.numpy import open_array, open_plain_frame
from streampca.formats.batches import open_batches
from streampca.formats.listing import File, Listing, list_inputs

_REMEMBERED = (
    "keep",
    "key",
    "sample_dims",
    "preprocess",
    "totals_over_chosen",
    "na_values",
    "absent",
    *TEXT_OPTIONS,
)


def open_source(given: Input) -> Source:
    reading = given.reading
    source = with_preprocess(_open_input(given, reading, None), reading.preprocess)
    return with_feature_weights(source, reading.feature_weights)


def open_as_fitted(
    given: Input, schema: Schema, earlier: ReadOptions, to_fit: bool = False
) -> Source:
    """Read new data the way earlier data was read, and line it up with that data's features.

    Data `to_fit` needs its weights, and may not bring further features.
    """
    reading = given.reading.inherit(earlier, *_REMEMBERED)
    if reading.columns is None and reading.exclude is None:
        reading = reading.inherit(earlier, "columns", "exclude")
    if to_fit or not schema.is_table:  # in an array, the weights take up a position
        reading = reading.inherit(earlier, "weights")
    raw = schema.raw
    # Rows that are only scored may come with columns that the fit never saw.
    expected = replace(raw, layout=Table()) if raw.is_table and not to_fit else raw
    source = _open_input(given, reading, expected)
    chosen_before = not reading.given("columns") and bool(reading.columns or reading.exclude)
    if to_fit and chosen_before and source.schema.names and raw.names:
        source = aligned(
            source, replace(raw, quantity=source.schema.quantity), "the model", to_add=False
        )
    source = aligned(source, raw, "the model", to_add=to_fit)
    source = with_preprocess(source, reading.preprocess)
    if not to_fit and reading.preprocess is earlier.preprocess:  # the very same function
        return replace(source, schema=schema)
    return aligned(source, schema, "the model", to_add=to_fit)


def open_scores(given: Input, names: tuple[str, ...]) -> Source:
    """Scores as we write them, perhaps beside other columns, or any array of their width."""
    wanted = Schema(width=len(names), names=names)
    data, reading = given.data, given.reading
    if is_frame(data) and not set(names) <= set(data.columns):
        data = data.to_numpy()
    if "component" in getattr(data, "dims", ()) and reading.sample_dims is None:
        reading = replace(reading, sample_dims=[dim for dim in data.dims if dim != "component"])
    return aligned(_open(data, reading, wanted), wanted, "a row of scores", to_add=False)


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


def _open_input(given: Input, reading: ReadOptions, expected: Schema | None) -> Source:
    if not given.opened and is_frame(given.data):
        return open_plain_frame(given.data)
    return _open(given.data, reading, expected)


def _open(data: Any, reading: ReadOptions, expected: Schema | None, name: str = "X") -> Source:
    if isinstance(data, np.ndarray):
        return _as_array(_numpy(data, reading, name), reading, expected)
    if isinstance(data, Listing):
        return _open_listing(data, reading, expected)
    if paths := _as_paths(data):
        return _open_listing(list_inputs(paths, reading.storage_options), reading, expected)
    reading.refuse(name, "data that is already open", "storage_options", *TEXT_OPTIONS)
    if is_stream(data):
        return _open_stream(data, reading, expected)
    if library := _library(data):
        return _open_object(library, data, reading, expected, name)
    if isinstance(data, list | tuple):
        if data and all(len(getattr(item, "shape", ())) >= 2 for item in data):
            return concatenate(
                [_open(i, reading, expected, f"batch {at}") for at, i in enumerate(data)]
            )
    elif not hasattr(data, "__array__"):
        raise InputTypeError(
            f"Cannot read a {type(data).__name__}. Pass a path, an array, a table or batches."
        )
    return _as_array(_numpy(data, reading, name), reading, expected)


def _numpy(data: Any, reading: ReadOptions, name: str) -> Source:
    reading.refuse(name, "an array", "key", "storage_options", *TEXT_OPTIONS)
    return open_array(data, reading, name)


def _open_stream(batches: Iterable[Any], reading: ReadOptions, expected: Schema | None) -> Source:
    seen: list[Schema] = []

    def open_batch(batch: Any, name: str) -> Source:
        source = _open(batch, reading, seen[0] if seen else expected, name)
        if not seen:
            seen.append(source.schema)
        return aligned(source, seen[0], "batch 0", to_add=True)

    return open_batches(batches, open_batch)


def _open_object(
    library: str, data: Any, reading: ReadOptions, expected: Schema | None, name: str
) -> Source:
    if library in ("pandas", "polars", "pyarrow") or (
        library == "dask" and hasattr(data, "columns")
    ):
        from streampca.formats.tables.frames import open_frame

        return open_frame(library, data, reading, expected, name)
    return _as_array(_open_array_object(library, data, reading, expected, name), reading, expected)


def _open_array_object(
    library: str, data: Any, reading: ReadOptions, expected: Schema | None, name: str
) -> Source:
    if library == "zarr":
        return _open_zarr(data, str(data.store_path), reading, expected)
    if library == "h5py":
        return containers.open_h5py(data, reading, expected)
    if library == "xarray":
        from streampca.formats.arrays.grids import open_xarray

        return open_xarray(data, reading, expected)
    if library == "anndata":
        matrix, genes = anndata.matrix_of(data, reading)
        source = _open(getattr(matrix, "group", matrix), ReadOptions(), None, "the AnnData")
        return source if genes is None else anndata.with_genes(source, genes)
    reading.refuse(name, "an array", "key")
    if library == "scipy":
        from streampca.formats.arrays.sparse import open_scipy

        return open_scipy(data, reading, name)
    from streampca.formats.arrays.dask import open_dask_array

    return open_dask_array(data, reading)


def _open_listing(listing: Listing, reading: ReadOptions, expected: Schema | None) -> Source:
    runs = groupby(listing.files, lambda file: file.kind)
    source = concatenate(
        [_open_files(kind, list(files), reading, expected) for kind, files in runs]
    )
    if len(listing.files) > 1 and len(listing.roots) == 1:
        source = replace(source, name=str(listing.roots[0]))
    listed = Provenance.of_files(file.dependency for file in listing.files)
    return replace(source, provenance=Provenance.joined([listed, source.provenance]))


def _open_files(
    kind: str, files: list[File], reading: ReadOptions, expected: Schema | None
) -> Source:
    if kind == "parquet":
        from streampca.formats.tables.parquet import open_parquet

        return open_parquet(files, reading, expected)
    if kind == "text":
        from streampca.formats.tables.csv.source import open_text

        return open_text(files, reading, expected)
    sources = [_open_file(file, reading, expected) for file in files]
    if sources[0].schema.names:  # each may have further names of its own
        return concatenate([_as_array(source, reading, expected) for source in sources])
    return _as_array(concatenate(sources), reading, expected)


def _open_file(file: File, reading: ReadOptions, expected: Schema | None) -> Source:
    location = file.location
    reading.refuse(location, "a file that is not text", *TEXT_OPTIONS)
    if file.kind == "npy":
        from streampca.formats.arrays.npy import open_npy

        return open_npy(location, reading)
    if file.kind == "zarr":
        from streampca.formats.arrays.zarr.group import open_node

        return _open_zarr(open_node(location), str(location), reading, expected)
    if file.kind == "hdf5":
        return containers.open_netcdf_or_hdf5(location, reading, expected)
    raise InputError(
        f"{location}: an .npz file is not data that can be read in pieces. Save the array with "
        "numpy.save. Files made by accumulate can be fitted, but not together with other inputs."
    )


def _open_zarr(node: Any, name: str, reading: ReadOptions, expected: Schema | None) -> Source:
    from streampca.formats.arrays.zarr.group import ZarrGroup

    return containers.open_group(ZarrGroup(node, name), reading, expected)


def _as_array(source: Source, reading: ReadOptions, expected: Schema | None) -> Source:
    """Choose the columns of a source that is not a table."""
    reading.refuse(source.name, "an array, which has no columns but its features", "keep")
    if expected is not None and not (reading.given("columns") or reading.given("exclude")):
        # Names are matched later. Positions mean something only in data as wide as the first.
        if (
            expected.subset
            and not expected.is_table
            and source.schema.width == expected.stored.width
        ):
            source = aligned(source, expected.stored, "the model", to_add=False)
        else:
            weights = reading.weights if reading.given("weights") else None
            reading = replace(reading, columns=None, exclude=None, weights=weights)
    return choose_columns(source, reading)
