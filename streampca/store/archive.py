"""The one stored format: an .npz of plain arrays and a JSON header, versioned, without pickle."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

from streampca.core.tiles import Array
from streampca.errors import InputError, OutputError, PathError, StreamPCAError
from streampca.fs.failures import explain_read_errors, explain_write_errors
from streampca.fs.locations import Location
from streampca.fs.outputs import OutputFile

FORMAT_VERSION = 1
Record = TypeVar("Record")


def save(
    target: Location | OutputFile, kind: str, header: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    marks = {"format": f"streampca {kind}", "format_version": FORMAT_VERSION}
    with explain_write_errors(target), target.create() as file:
        np.savez(file, allow_pickle=False, header=json.dumps(header), **marks, **arrays)  # type: ignore[arg-type]


@contextmanager
def opened(source: Location, kind: str) -> Iterator[tuple[dict[str, Any], Mapping[str, Array]]]:
    """The header and the arrays. Whatever is found wrong inside the block blames the file."""
    found = kind_of(source)
    if found != kind:
        what = f"holds streampca {found}" if found else "is damaged, or streampca did not write it"
        raise InputError(f"{source}: is not a streampca {kind} file: it {what}.")
    with explain_read_errors(source), source.open() as file, np.load(file) as arrays:
        check_version(source, int(arrays["format_version"]))
        yield json.loads(str(arrays["header"])), arrays


def check_version(source: Location, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source}: has format version {version}, from a newer streampca. "
            f"This one reads up to version {FORMAT_VERSION}: upgrade it."
        )


def kind_of(source: Location) -> str | None:
    with explain_read_errors(source):
        if not source.exists():
            raise PathError(f"{source}: no such file. Check the path.")
        with source.open() as file:
            try:
                with np.lib.npyio.NpzFile(file) as arrays:
                    maker, _, kind = str(arrays["format"]).partition(" ")
                    return kind if maker == "streampca" else None
            except Exception:  # every way of not being ours has the same answer
                return None


def check_replaceable(target: Location, kind: str) -> None:
    """`save` replaces an earlier file of its kind, and nothing else."""
    with explain_write_errors(target):
        if not target.exists() or not (target.is_folder() or target.stat()[0]):
            return
    try:
        if kind_of(target) == kind:
            return
    except StreamPCAError:
        pass
    raise OutputError(f"{target}: exists and is not a streampca {kind} file. Choose another name.")


def flatten(record: Any, prefix: str = "") -> dict[str, Any]:
    """The fields of a dataclass of arrays, numbers, strings and other such dataclasses."""
    flat: dict[str, Any] = {}
    for field in fields(record):
        if is_dataclass(value := getattr(record, field.name)):
            flat |= flatten(value, f"{prefix}{field.name}/")
        elif value is not None:
            flat[prefix + field.name] = value
    return flat


def restore(cls: type[Record], arrays: Mapping[str, Array], prefix: str = "") -> Record:
    values: dict[str, Any] = {}
    for field in fields(cls):  # type: ignore[arg-type]
        if isinstance(field.type, type) and is_dataclass(field.type):
            values[field.name] = restore(field.type, arrays, f"{prefix}{field.name}/")
        elif prefix + field.name in arrays:
            value = arrays[prefix + field.name]
            values[field.name] = value if value.ndim else value.item()
    return cls(**values)
