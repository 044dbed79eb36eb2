"""Formats that are recognised only in order to refuse them by name, with the way in."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from streampca.formats.format import Sample

UNKNOWN = (
    "is in no format that streampca knows. It reads Parquet, Arrow, CSV, JSON Lines, .npy, .npz, "
    "safetensors, Zarr, HDF5, NetCDF and AnnData. Raw numbers can be passed as a numpy.memmap. If "
    "it is text, name it .csv and state its encoding (--encoding). If it is no data, move it away "
    "or choose the files with a glob."
)
_TAR_SIGNATURE_AT = 257
_Test = Callable[[Sample], bool]


@dataclass(frozen=True)
class _Unread:
    what: str  # completes "x.bin: is ..."
    recognises: _Test
    way_in: str


def explain(sample: Sample) -> str | None:
    """Say what a file is and how to get its numbers in, if it is in one of these formats."""
    for format in _FORMATS:
        if format.recognises(sample):
            return f"is {format.what}, which streampca does not read. {format.way_in}"
    return None


def _binary(*signatures: bytes) -> _Test:
    return lambda sample: sample.has_signature(*signatures)


def _starts(pattern: bytes) -> _Test:
    """Return a test for bytes that no table starts with, after any byte order mark."""
    return lambda sample: bool(re.match(rb"(?s)(\xef\xbb\xbf)?(" + pattern + b")", sample.start))


def _zip_with(pattern: str) -> _Test:
    return lambda sample: any(re.fullmatch(pattern, name) for name in sample.members)


def _is_tar(sample: Sample) -> bool:
    return sample.start.startswith(b"ustar", _TAR_SIGNATURE_AT) and not sample.is_text


def _is_rds(sample: Sample) -> bool:
    """R compresses these files without saying so in their names."""
    named = sample.location.name.lower().endswith((".rds", ".rdata", ".rda"))
    return named or sample.has_signature(b"X\n\0\0\0", b"RDX2\n", b"RDX3\n")


def _is_old_matlab(sample: Sample) -> bool:
    """Version 4 has no signature."""
    named = sample.location.name.lower().endswith(".mat") and not sample.is_text
    return named or sample.start.startswith(b"MATLAB 5.0 MAT-file")


_BY_PANDAS = "Read it with pandas.{}, and pass the result or save it as Parquet."
_TO_ARRAY = "Load it with {}, and pass the array or save it with numpy.save."

_FORMATS = (
    _Unread(
        "a Git LFS pointer in place of the data",
        _starts(rb"version https://git-lfs"),
        'Fetch the data with "git lfs pull".',
    ),
    _Unread(
        "JSON that does not have one object on each line",
        _starts(rb'\s*(\{\s*("[^"\n]*"\s*:|\})|\[\s*([{\["]|-?\d[\d.eE+-]*\s*,))'),
        _BY_PANDAS.format("read_json"),
    ),
    _Unread(
        "a Matrix Market (.mtx) file",
        _starts(rb"%%MatrixMarket"),
        "Pass scipy.io.mmread(path).tocsr(). Files of 10x Genomics have the cells as columns, so "
        "pass scanpy.read_10x_mtx(folder) for those.",
    ),
    _Unread(
        "XML or a web page",
        _starts(rb"\s*<(\?xml|(?i:!doctype html|html))"),
        "If it is a download, fetch the raw file. " + _BY_PANDAS.format("read_xml"),
    ),
    _Unread(
        "a VCF file",
        _starts(rb"##fileformat=VCF"),
        "Convert it to Zarr with bio2zarr, and pass an array of dosages.",
    ),
    _Unread("a Feather file of version 1", _binary(b"FEA1"), _BY_PANDAS.format("read_feather")),
    _Unread("an ORC file", _binary(b"ORC"), 'Pass pyarrow.dataset.dataset(path, format="orc").'),
    _Unread("an Avro file", _binary(b"Obj\x01"), "Pass polars.read_avro(path)."),
    _Unread(
        "an image",
        _binary(b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a"),
        _TO_ARRAY.format("imageio.v3.imread, stack the images"),
    ),
    _Unread(
        "a PLINK .bed file",
        _binary(b"\x6c\x1b\x01", b"\x6c\x1b\x00"),
        _TO_ARRAY.format("bed_reader.open_bed(path).read()"),
    ),
    _Unread(
        "a MATLAB .mat file from before version 7.3",
        _is_old_matlab,
        "Pass a variable of scipy.io.loadmat(path), or save it from MATLAB with -v7.3.",
    ),
    _Unread("a GRIB file", _binary(b"GRIB"), "Install cfgrib, and it is read."),
    _Unread("an HDF4 file", _binary(b"\x0e\x03\x13\x01"), "Convert it to HDF5 with h4toh5."),
    _Unread("an RDS or RData file of R", _is_rds, "Save it from R with arrow::write_parquet."),
    _Unread(
        "an SQLite database",
        _binary(b"SQLite format 3\0"),
        "Pass the batches of pandas.read_sql(query, connection, chunksize=100_000).",
    ),
    _Unread(
        "a PyTorch file",
        _zip_with(r".*/data\.pkl"),
        "It is a pickle, which can run any code. Pass the tensor that torch.load gives, or save "
        "that with safetensors.torch.save_file.",
    ),
    _Unread(
        "a Python pickle",
        _binary(b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
        "A pickle can run any code. " + _TO_ARRAY.format("pickle.load if you trust it"),
    ),
    _Unread(
        "a spreadsheet (Excel .xlsx or OpenDocument)",
        _zip_with(r"xl/workbook\..*|content\.xml"),
        _BY_PANDAS.format("read_excel"),
    ),
    _Unread(
        "an Excel .xls workbook", _binary(b"\xd0\xcf\x11\xe0"), _BY_PANDAS.format("read_excel")
    ),
    _Unread("a zip file with no Zarr store in it", _zip_with(".*"), "Unzip it."),
    _Unread(
        "a file of a Lance dataset",
        lambda sample: sample.location.name.endswith(".lance"),
        "From Python, pass lance.dataset(folder).",
    ),
    _Unread("a tar archive", _is_tar, "Unpack it."),
    _Unread(
        "compressed, but not named as compressed text",
        _binary(b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18"),
        "Decompress it. If it is text, a name such as x.csv.gz is enough.",
    ),
)
