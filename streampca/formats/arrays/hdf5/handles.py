"""Opening HDF5 files, and finding the file behind a handle. Handles themselves do not pickle."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import IO, Any

import h5py

from streampca.errors import InputError, MissingExtraError
from streampca.formats.arrays.readers.headers import open_for_parsing
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location
from streampca.upstream import is_locking_mismatch


@contextmanager
def opened(file: Location, inside: str = "/", size: int | None = None) -> Iterator[Any]:
    """Open a file for reading, and give one of its nodes."""
    with (
        explain_read_errors(file),
        open_for_parsing(file, size) as stream,
        open_root(file, stream) as root,
    ):
        yield root[inside]


def open_root(file: Location, stream: IO[bytes]) -> Any:
    """Open a remote file through its stream. A local one goes by name, so that links are found."""
    return _open_local(file.path) if file.local else h5py.File(stream, "r")


def opened_if_possible(file: Location) -> AbstractContextManager[Any]:
    """Open a local file, or give an empty mapping if it is not HDF5 or a writer holds it."""
    try:
        root: AbstractContextManager[Any] = _open_local(file.path)
    except OSError:
        return nullcontext({})
    return root


@dataclass(frozen=True, kw_only=True)
class NodeOpener:
    """Gives a task a node: through the user's handle in this process, and else from its file."""

    file: Location | None
    path: str
    size: int | None = None  # of the file, if it is known
    handle: Any = None
    # Whether the process that sent it is writing to the file, and so holds the file's lock.
    held_by_sender: bool = False

    def __call__(self) -> AbstractContextManager[Any]:
        """Return the node, for use in a `with` statement."""
        if self.file is None or self.handle is not None:
            return nullcontext(self.handle)
        if self.held_by_sender:
            return _opened_unlocked(self.file, self.path)
        return opened(self.file, self.path, self.size)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the handle behind, once all that was written through it is in the file."""
        if self.handle is None:
            return self.__dict__
        if self.file is None:
            raise InputError("An HDF5 array with no file on disk cannot be sent to a cluster.")
        self.handle.file.flush()
        return self.__dict__ | {"handle": None, "held_by_sender": True}


def file_of(node: Any) -> Location | None:
    """Return the file on disk that a node was opened from, or None if no path leads to it now."""
    handle = node.file
    if handle.driver not in ("sec2", "windows"):
        return None
    descriptor = handle.id.get_vfd_handle()
    # A relative name may mean another file by now. Linux knows where the open one is.
    for path in (handle.filename, os.path.realpath(f"/proc/self/fd/{descriptor}")):
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return Location.of(path)
    return None


def path_of(node: Any) -> str:
    """Return a node's path within its own file. It is empty for a node that has no name."""
    if node.name is None:
        return ""
    # A node that was reached through a link may be named after that link, in another file.
    if node.file.get(node.name) == node:
        return str(node.name)
    return str(node.file[node.ref].name or "")


def load_filters(dataset: Any) -> None:
    """Make the compression filters of a dataset available, if HDF5 does not have them built in."""
    settings = dataset.id.get_create_plist()
    for number in range(settings.get_nfilters()):
        code, _, _, name = settings.get_filter(number)
        if h5py.h5z.filter_avail(code):
            continue
        with suppress(ModuleNotFoundError):
            import hdf5plugin  # noqa: F401  (importing it registers its filters)
        if not h5py.h5z.filter_avail(code):
            raise MissingExtraError(
                f"{dataset.file.filename}, {dataset.name}: is compressed with the HDF5 filter "
                f"{code} ({name.decode(errors='replace')[:40]}). Install hdf5plugin, or put the "
                "filter on HDF5_PLUGIN_PATH."
            )


def _open_local(path: str, lockings: tuple[Any, ...] = (None, False, True, "best-effort")) -> Any:
    """Open a file. If this process has it open already, HDF5 wants the same `locking` again."""
    for locking in lockings[:-1]:
        try:
            return h5py.File(path, "r", locking=locking)
        except OSError as error:
            if not is_locking_mismatch(error):
                raise
    return h5py.File(path, "r", locking=lockings[-1])


@contextmanager
def _opened_unlocked(file: Location, inside: str) -> Iterator[Any]:
    with explain_read_errors(file), _open_local(file.path, (False, None, True)) as root:
        yield root[inside]
