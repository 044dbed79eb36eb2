"""The table of formats, and the ways to find the one that a file or an object is in."""

import posixpath
from dataclasses import replace
from typing import Any

from streampca.errors import InputError
from streampca.formats import builtin, unread
from streampca.formats.format import COMPRESSED, REFUSED, SAMPLE_BYTES, File, Format, Sample
from streampca.fs.locations import Location

# The first that recognises something opens it, so the least particular come last.
FORMATS: list[Format] = [
    builtin.PARQUET,
    builtin.NPY,
    builtin.HDF5,
    builtin.ZARR,
    builtin.MOMENTS,
    builtin.NPZ,
    builtin.SAFETENSORS,
    builtin.ARROW,
    builtin.JSON_LINES,
    builtin.TEXT,
    builtin.ENGINE,
    builtin.FRAME,
    builtin.HUGGING_FACE,
    builtin.COLUMNS,
    builtin.ARRAY_OBJECT,
    builtin.NUMPY,
]


def register(format: Format) -> None:
    """Add a format, which is asked before those that are there."""
    FORMATS.insert(0, format)


def format_named(name: str) -> Format:
    """Return the format that a File's `kind` names."""
    return next(format for format in FORMATS if format.name == name)


def format_of_object(data: Any) -> Format | None:
    """Return the format of a Python object, if it has one."""
    for format in FORMATS:
        if format.recognises_object and format.recognises_object(data):
            return format
    return None


def suffix_of(name: str) -> str:
    """Return a file name's suffix in lower case, looking past that of any compression."""
    stem, suffix = posixpath.splitext(name.lower())
    return posixpath.splitext(stem)[1] if suffix in COMPRESSED else suffix


def kind_by_name(name: str) -> str:
    """Return the name of the format that a file's suffix promises, or "" if it promises none."""
    suffix = suffix_of(name)
    for format in FORMATS:
        if suffix in format.suffixes:
            return format.name
    return ""


def identified(file: File, sample: Sample | None = None) -> File:
    """Return the file with the kind that its content shows, or with the reason to refuse it."""
    sample = sample or Sample.of(file.location)
    if format := _format_of(sample):
        return replace(file, kind=format.name)
    return refused(file, unread.explain(sample) or unread.UNKNOWN)


def refused(file: File, problem: str) -> File:
    """Return the file as one that must not be opened."""
    return replace(file, kind=REFUSED, problem=problem)


def refuse_other_format(location: Location, start: bytes) -> None:
    """Refuse a file that is being read as text, if its first bytes show it to be something else.

    The bytes are those after any decompression. JSON would otherwise pass for CSV.
    """
    sample = Sample(location=location, start=bytes(start[:SAMPLE_BYTES]))
    format = _format_of(sample)
    if format not in (None, builtin.TEXT):
        compressed = location.name.lower().endswith(COMPRESSED)
        remedy = "Decompress it." if compressed else "Give it the suffix of that format."
        raise InputError(f"{location}: is not text, but in the format {format.name}. {remedy}")
    if problem := unread.explain(sample):
        raise InputError(f"{location}: {problem}")


def _format_of(sample: Sample) -> Format | None:
    for format in FORMATS:
        if format.recognises_file and format.recognises_file(sample):
            return format
    return None
