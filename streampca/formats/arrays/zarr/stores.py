"""Opening Zarr stores, and finding where an open array or group lies."""

import warnings
import zipfile
from contextlib import suppress
from typing import Any

import zarr
from zarr.storage import FsspecStore, LocalStore, ZipStore

from streampca.errors import InputError, listed
from streampca.formats.arrays.zarr.files import Members
from streampca.formats.arrays.zarr.listed import ListedStore
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location

METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")


def open_node(location: Location, members: Members | None = None) -> Any:
    """Open the array or group at a path. `members` is its listing, if that has been taken."""
    with explain_read_errors(location):
        inside = ""
        if location.local and not location.is_folder() and zipfile.is_zipfile(location.path):
            inside = _root_in_zip(location)
            store: Any = ZipStore(location.path, mode="r")
        elif not location.local and location.name.lower().endswith(".zip"):
            raise InputError(f"{location}: a zipped Zarr store must be local. Download it.")
        else:
            store = ListedStore(location, members)
        try:
            # Consolidated metadata can be stale, and some writers' cannot be parsed.
            return zarr.open(store, path=inside, mode="r", use_consolidated=False)
        except ValueError as error:
            if "rectilinear" not in str(error).lower():
                raise
            raise InputError(
                f"{location}: has rectilinear chunks, which zarr {zarr.__version__} cannot read. "
                "Use zarr 3.2 or later, on Python 3.12 or later."
            ) from error


def uneven_chunks_allowed() -> Any:
    """Return a context in which zarr opens rectilinear arrays, as it does only when asked."""
    return zarr.config.set({"array.rectilinear_chunks": True})


def member_arrays(group: Any) -> dict[str, Any]:
    """Return the arrays at any depth. A server that lists nothing may have consolidated them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about stray files, which are none of our concern
        members: Any = ()
        with suppress(FileNotFoundError):
            members = group.members(max_depth=None)
        if not members and isinstance(group.store, FsspecStore | ListedStore):
            consolidated = zarr.open_group(group.store, path=group.path, mode="r")
            if consolidated.metadata.consolidated_metadata:
                members = [(key, group[key]) for key, _ in consolidated.members(max_depth=None)]
    return {key: member for key, member in members if isinstance(member, zarr.Array)}


def parent_of(array: Any) -> Any:
    """Return the group that holds an array, or None."""
    with suppress(FileNotFoundError):
        if array.path:
            above = array.path.rpartition("/")[0]
            return zarr.open_group(array.store, path=above, mode="r", use_consolidated=False)
        folder = folder_of(array)
        group_file = ".zgroup" if array.metadata.zarr_format == 2 else "zarr.json"
        if folder and (folder.parent / group_file).is_file():
            return open_node(folder.parent)
    return None


def folder_of(node: Any) -> Location | None:
    """Return the folder of an array or group, or None for a store that has no folders."""
    store = node.store
    if isinstance(store, ListedStore):
        return store.folder / node.path if node.path else store.folder
    if isinstance(store, LocalStore):
        return Location.of(store.root / node.path)
    if isinstance(store, FsspecStore):
        path = f"{store.path}/{node.path}".rstrip("/")
        wrapped = getattr(store.fs, "sync_fs", None)
        if wrapped is None:
            options = dict(store.fs.storage_options)
            options.pop("asynchronous", None)
            return Location.of(store.fs.unstrip_protocol(path), options)
        if "file" in wrapped.protocol:
            return Location.of(path)
    return None


def location_of(node: Any) -> Location | None:
    """Return the folder or the zip file that holds a node, or None if it is in memory."""
    if isinstance(node.store, ZipStore):
        return Location.of(node.store.path)
    return folder_of(node)


def with_absolute_path(array: Any) -> Any:
    """Return the array with a store that holds in any working directory."""
    if isinstance(array.store, LocalStore) and not array.store.root.is_absolute():
        return zarr.open_array(array.store.root.absolute(), path=array.path, mode="r")
    return array


def _root_in_zip(file: Location) -> str:
    """Return the folder of the one store in a zip file."""
    with zipfile.ZipFile(file.path) as archive:
        names = [name.rpartition("/") for name in archive.namelist()]
    nodes = {folder for folder, _, name in names if name in METADATA_FILES}
    if not nodes:
        raise InputError(f"{file}: is a zip file with no Zarr store in it. Unzip it.")
    root = min(nodes, key=len)
    others = sorted(node for node in nodes if root and not f"{node}/".startswith(f"{root}/"))
    if others:
        raise InputError(
            f"{file}: holds several Zarr stores: {listed([root, *others])}. Unzip it, and pass "
            "the stores or their folder."
        )
    return root
