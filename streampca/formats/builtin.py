"""The formats that come with streampca: how each is recognised, and where its reader is."""

import json
import re
from collections.abc import Sequence
from typing import Any

from streampca.data.source import Source
from streampca.errors import InputError
from streampca.formats import unread
from streampca.formats.format import COMPRESSED, File, Format, Request, Sample
from streampca.formats.objects import (
    is_array_like,
    is_dict_of_columns,
    is_hugging_face,
    is_table_object,
    library_of,
)

# A folder or a zip file that holds one of these is a Zarr store.
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# HDF5 may start after a user block, whose size is a power of two. MATLAB 7.3 has one of 512 bytes.
_HDF5_STARTS = (0, 512, 1024, 2048, 4096, 8192)
_ARRAY_LIBRARIES = ("zarr", "h5py", "xarray", "anndata", "scipy", "dask")


def _open_parquet(files: Sequence[File], request: Request) -> Source:
    from streampca.formats.tables.parquet import open_parquet

    return open_parquet(files, request)


PARQUET = Format(
    name="parquet",
    is_table=True,
    suffixes=(".parquet", ".parq", ".pq"),
    recognises_file=lambda sample: sample.has_signature(b"PAR1"),
    open_tables=_open_parquet,
)


def _is_table_text(sample: Sample) -> bool:
    """Compressed text is judged by its reader, which sees it decompressed."""
    if sample.location.name.lower().endswith(COMPRESSED) and not sample.is_text:
        return True
    is_mosaic = sample.start.lstrip().startswith(b"<VRTDataset")  # GDAL's, which an engine opens
    return sample.is_text and not is_mosaic and unread.explain(sample) is None


def _open_text(files: Sequence[File], request: Request) -> Source:
    from streampca.formats.tables.csv.source import open_text

    return open_text(files, request)


TEXT = Format(
    name="text",
    is_table=True,
    suffixes=(".csv", ".tsv"),
    recognises_file=_is_table_text,
    open_tables=_open_text,
)


def _is_arrow(sample: Sample) -> bool:
    """A stream starts with a mark, the length of its schema, and where in that the root lies."""
    is_stream = re.match(rb"(?s)\xff{4}...\x00[\x04-\x20]\x00{3}", sample.start)
    return bool(is_stream) or sample.has_signature(b"ARROW1")


def _open_arrow(files: Sequence[File], request: Request) -> Source:
    from streampca.formats.tables.ipc.source import open_ipc

    return open_ipc(files, request)


ARROW = Format(
    name="arrow",
    is_table=True,
    suffixes=(".arrow", ".arrows", ".feather", ".ipc"),
    recognises_file=_is_arrow,
    open_tables=_open_arrow,
)


def _is_json_lines(sample: Sample) -> bool:
    """Tell whether the first line is a whole JSON object, and not all that a document holds."""
    name = sample.location.name.lower()
    is_packed = name.endswith(COMPRESSED) and not sample.is_text and ".json" in name
    if not (is_packed or re.match(rb'(\xef\xbb\xbf)?\s*\{[ \t]*"', sample.start)):
        return False
    if ".jsonl" in name or ".ndjson" in name:
        return True
    from streampca.formats.tables.csv.text_bytes import head

    try:  # a line of embeddings is longer than the sample
        first, _, rest = head(sample.location, sample.location.open).data.strip().partition(b"\n")
        return bool(rest) and isinstance(json.loads(first), dict)
    except ValueError:
        return False


def _open_json_lines(files: Sequence[File], request: Request) -> Source:
    from streampca.formats.tables.json_lines.source import open_json_lines

    return open_json_lines(files, request)


JSON_LINES = Format(
    name="JSON Lines",
    is_table=True,
    suffixes=(".jsonl", ".ndjson"),
    recognises_file=_is_json_lines,
    open_tables=_open_json_lines,
)


def _open_npy(file: File, request: Request) -> Source:
    from streampca.formats.arrays.npy import open_npy

    return open_npy(file.location, request.reading, file.dependency)


NPY = Format(
    name="npy",
    suffixes=(".npy",),
    recognises_file=lambda sample: sample.has_signature(b"\x93NUMPY"),
    open_file=_open_npy,
)


def _is_hdf5_or_netcdf(sample: Sample) -> bool:
    is_hdf5 = any(sample.start.startswith(_HDF5_SIGNATURE, start) for start in _HDF5_STARTS)
    return is_hdf5 or sample.has_signature(b"CDF\x01", b"CDF\x02", b"CDF\x05")


def _open_hdf5(file: File, request: Request) -> Source:
    from streampca.formats.arrays.files import open_netcdf_or_hdf5

    return open_netcdf_or_hdf5(file, request)


HDF5 = Format(
    name="hdf5",
    suffixes=(".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".nc", ".nc4", ".cdf"),
    recognises_file=_is_hdf5_or_netcdf,
    open_file=_open_hdf5,
)


def _open_zarr(file: File, request: Request) -> Source:
    from streampca.formats.arrays.files import open_zarr

    return open_zarr(file, request)


# Stores that are folders are found by the listing.
ZARR = Format(
    name="zarr",
    recognises_file=lambda sample: any(name.endswith(ZARR_MARKERS) for name in sample.members),
    open_file=_open_zarr,
)


def _has_engine(sample: Sample) -> bool:
    from streampca.formats.arrays.engines.opening import has_engine

    return has_engine(sample)


def _open_with_engine(file: File, request: Request) -> Source:
    from streampca.formats.arrays.engines.opening import open_with_engine

    return open_with_engine(file, request)


# Whatever an installed engine of xarray opens, such as GeoTIFF.
ENGINE = Format(
    name="raster or grid",
    suffixes=(".tif", ".tiff"),
    recognises_file=_has_engine,
    open_file=_open_with_engine,
)


def _is_ours(sample: Sample) -> bool:
    """Tell whether streampca stored the file. One that is cut short is left to its reader."""
    named = sample.location.name.lower().endswith(".npz")
    cut_short = named and sample.start.startswith(b"PK") and not sample.members
    return cut_short or "format_version.npy" in sample.members


def _refuse_moments(file: File, request: Request) -> Source:
    raise InputError(
        f"{file.location}: is an .npz file that streampca stored, and holds no rows. Files made by "
        "accumulate can be fitted, but not together with other inputs."
    )


# The jobs that can use sums in place of rows take these files before anything is opened.
MOMENTS = Format(name="moments", recognises_file=_is_ours, open_file=_refuse_moments)


def _is_npz(sample: Sample) -> bool:
    return bool(sample.members) and all(name.endswith(".npy") for name in sample.members)


def _open_npz(file: File, request: Request) -> Source:
    from streampca.formats.arrays.bundles.npz import open_npz

    return open_npz(file, request.reading)


# The suffix says nothing, since models and moments have it too.
NPZ = Format(name="npz", recognises_file=_is_npz, open_file=_open_npz)


def _open_safetensors(file: File, request: Request) -> Source:
    from streampca.formats.arrays.bundles.safetensors import open_safetensors

    return open_safetensors(file, request.reading)


SAFETENSORS = Format(
    name="safetensors",
    suffixes=(".safetensors",),
    # The length of the header in eight bytes, and then the header.
    recognises_file=lambda sample: bool(re.match(rb'(?s)....\x00{4}\{\s*"', sample.start)),
    open_file=_open_safetensors,
)


def _open_frame(data: Any, request: Request) -> Source:
    from streampca.formats.tables.frames import open_frame

    return open_frame(data, request)


FRAME = Format(
    name="frame", is_table=True, recognises_object=is_table_object, open_object=_open_frame
)


def _open_hugging_face(data: Any, request: Request) -> Source:
    from streampca.formats.tables.frames.hugging_face import open_hugging_face

    return open_hugging_face(data, request)


HUGGING_FACE = Format(
    name="Hugging Face dataset",
    is_table=True,
    recognises_object=is_hugging_face,
    open_object=_open_hugging_face,
)


def _open_columns(data: Any, request: Request) -> Source:
    from streampca.formats.tables.frames.mappings import from_mapping

    return _open_frame(from_mapping(data, request.name), request)


COLUMNS = Format(
    name="dict of columns",
    is_table=True,
    recognises_object=is_dict_of_columns,
    open_object=_open_columns,
)


def _open_array_object(data: Any, request: Request) -> Source:
    from streampca.formats.arrays.objects import open_array_object

    library = library_of(data)
    return open_array_object(library, data, request.reading, request.expected, request.name)


ARRAY_OBJECT = Format(
    name="array of another library",
    recognises_object=lambda data: library_of(data) in _ARRAY_LIBRARIES,
    open_object=_open_array_object,
)


def _open_numpy(data: Any, request: Request) -> Source:
    from streampca.formats.arrays.numpy import open_array

    request.reading.refuse(request.name, "an array", "key")
    return open_array(data, request.reading, request.name)


NUMPY = Format(name="numpy", recognises_object=is_array_like, open_object=_open_numpy)
