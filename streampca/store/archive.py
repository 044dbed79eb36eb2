"""The one stored container: an .npz of plain arrays and a JSON header, without pickle."""

import json
import math
import os
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.npy_header import read_npy_header
from streampca.errors import InputError, OutputError, PathError, StreamPCAError
from streampca.fs.failures import explain_read_errors, explain_write_errors
from streampca.fs.locations import Location
from streampca.fs.outputs import OutputFile

FORMAT_VERSION = 3
# Deflate cannot do better, so an array that claims more than this times its file is not in it.
_MOST_COMPRESSION = 1100
_KIND_WORDS = {"f": "float64 numbers", "iu": "whole numbers", "b": "flags", "U": "text"}


class Arrays:
    """The arrays of an open .npz file. Each is checked before memory is taken for it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._most_bytes = _MOST_COMPRESSION * file.seek(0, os.SEEK_END)
        self._members = zipfile.ZipFile(file)
        self._names = {name.removesuffix(".npy") for name in self._members.namelist()}

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def read(self, name: str, shape: tuple[int, ...] | None = None, kinds: str = "") -> Array:
        """Return an array, which must have this shape and one of NumPy's `kinds`, if given."""
        found_shape, dtype = self.declared(name)
        if shape is not None and found_shape != shape:
            raise ValueError(f'its array "{name}" has the shape {found_shape}, not {shape}')
        too_narrow = kinds == "f" and dtype.itemsize != 8
        if too_narrow or (kinds and dtype.kind not in kinds):
            raise ValueError(f'its array "{name}" holds {dtype}, not {_KIND_WORDS[kinds]}')
        with self._members.open(f"{name}.npy") as member:
            values: Array = np.lib.format.read_array(member, allow_pickle=False)
        values = values.astype(dtype.newbyteorder("="), copy=False)
        # NumPy makes a broken string of such a letter, on which Python itself then fails.
        if dtype.kind == "U" and (values.ravel().view(np.uint32) > sys.maxunicode).any():
            raise ValueError(f'its array "{name}" holds letters that do not exist')
        return values

    def finite(self, name: str, shape: tuple[int, ...]) -> Array:
        """Return float64 numbers of this shape, none of which may be infinite or NaN."""
        values = self.read(name, shape, "f")
        if not np.isfinite(values).all():
            raise ValueError(f'its array "{name}" holds numbers that are not finite')
        return values

    def declared(self, name: str) -> tuple[tuple[int, ...], np.dtype]:
        """Return an array's shape and dtype, once they are known to match its size."""
        if name not in self:
            raise ValueError(f'it lacks the array "{name}"')
        info = self._members.getinfo(f"{name}.npy")
        with self._members.open(info) as member:
            shape, _, dtype = read_npy_header(member)
        if math.prod(shape) * dtype.itemsize > min(info.file_size, self._most_bytes):
            raise ValueError(f'its array "{name}" declares the shape {shape}, but holds less')
        return shape, dtype

    def number(self, name: str) -> float:
        """Return a single real number."""
        stored_whole = self.declared(name)[1].kind in "iu"
        return float(self.read(name, (), "iu" if stored_whole else "f"))

    def count(self, name: str) -> int:
        """Return a single whole number that is not negative."""
        count = int(self.read(name, (), "iu"))
        if count < 0:
            raise ValueError(f'its "{name}" is negative')
        return count

    def text(self, name: str) -> str:
        """Return a single string."""
        return str(self.read(name, (), "U"))


@dataclass(frozen=True, kw_only=True)
class Archive:
    """A stored file that is open for reading."""

    version: int
    header: Mapping[str, Any]
    arrays: Arrays


def save(
    target: Location | OutputFile, kind: str, header: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    """Write a file of the present format version, all or nothing."""
    members: dict[str, Any] = {
        "header": json.dumps(header),
        "format": f"streampca {kind}",
        "format_version": FORMAT_VERSION,
        **arrays,
    }
    with explain_write_errors(target), target.create() as file:
        np.savez(file, allow_pickle=False, **members)


@contextmanager
def opened(source: Location, kind: str) -> Iterator[Archive]:
    """Open a file of this kind. Whatever is found wrong inside the block blames the file."""
    with explain_read_errors(source), _open_existing(source) as file:
        found = _kind_in(file)
        if found is None:
            raise InputError(
                f"{source}: is not a streampca {kind} file: it is damaged, or streampca did not "
                "write it."
            )
        if found != kind:
            raise InputError(
                f"{source}: is not a streampca {kind} file: it holds streampca {found}."
            )
        arrays = Arrays(file)
        version = arrays.count("format_version")
        check_version(source, version)
        yield Archive(version=version, header=json.loads(arrays.text("header")), arrays=arrays)


def check_version(source: Location, version: int) -> None:
    """Refuse a format version that this release cannot decode."""
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source}: has format version {version}, from a newer streampca. "
            f"This one reads up to version {FORMAT_VERSION}: upgrade it."
        )
    if version < 1:
        raise ValueError(f"there is no format version {version}")


def kind_of(source: Location) -> str | None:
    """Return what a file holds, such as "model", or None if streampca did not write it."""
    with explain_read_errors(source), _open_existing(source) as file:
        return _kind_in(file)


def holds(kind: str, location: Location) -> bool:
    """Tell whether there is a file here that streampca wrote, and of this kind."""
    try:
        return kind_of(location) == kind
    except StreamPCAError:
        return False


def replacing(kind: str, target: Location) -> OutputFile:
    """Return an output that replaces an earlier file of its kind, and nothing else."""
    output = OutputFile(location=target, is_ours=partial(_refuse_unless_of_kind, kind))
    if target.local:  # an upload leaves nothing behind, so the check before it appears will do
        output.check()
    return output


def _refuse_unless_of_kind(kind: str, target: Location) -> bool:
    """Pass a file of this kind, or an empty one, such as `tempfile` makes to reserve a name."""
    with explain_write_errors(target):
        if holds(kind, target) or not target.stat()[0]:
            return True
    # `save` has no way to overwrite, so the usual refusal would give advice that cannot be taken.
    raise OutputError(f"{target}: exists and is not a streampca {kind} file. Choose another name.")


def _open_existing(source: Location) -> IO[bytes]:
    try:
        return source.open()
    except (FileNotFoundError, NotADirectoryError):
        raise PathError(f"{source}: no such file. Check the path.") from None


def _kind_in(file: IO[bytes]) -> str | None:
    try:
        maker, _, kind = Arrays(file).text("format").partition(" ")
    except Exception:  # every way of not being ours has the same answer
        return None
    return kind if maker == "streampca" else None
