"""Zarr 2 and 3: folders, zip files, groups and open arrays."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from math import prod
from typing import Any

import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore, ZipStore

from streampca.core.tiles import Array
from streampca.data.provenance import Provenance
from streampca.data.source import (
    IN_FILES,
    IN_THIS_PROCESS,
    Band,
    Capabilities,
)
from streampca.errors import DataWarning, InputError
from streampca.formats.arrays.groups import Group
from streampca.formats.arrays.stored import Axes, Box, StoredArray
from streampca.formats.arrays.zarr.chunks import PREFETCH_BYTES, ChunkReader
from streampca.formats.listing import is_store
from streampca.fs.digests import digest
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location
from streampca.fs.stamps import Dependency

_CHUNK_FILE = re.compile(r"(c[/.])?\d+([/.]\d+)*")


def open_node(location: Location) -> Any:
    """The array or group at a path, read-only: any other mode would create a mistyped path."""
    with explain_read_errors(location):
        inside = ""
        if location.name.lower().endswith(".zip"):
            if not location.local:
                raise InputError(f"{location}: a zipped Zarr store must be local. Download it.")
            with zipfile.ZipFile(location.path) as archive:
                marks = [
                    n for n in archive.namelist() if n.endswith(("zarr.json", ".zarray", ".zgroup"))
                ]
            if not marks:
                raise InputError(f"{location}: is a zip file with no Zarr store in it. Unzip it.")
            inside = min((name.rpartition("/")[0] for name in marks), key=len)
            store: Any = ZipStore(location.path, mode="r")
        elif location.local:
            store = LocalStore(location.path, read_only=True)
        else:
            url = location.fs.unstrip_protocol(location.path)
            store = FsspecStore.from_url(url, location.fs.storage_options, read_only=True)
        # Consolidated metadata can be stale, and some writers' cannot be parsed.
        return zarr.open(store, path=inside, mode="r", use_consolidated=False)


@dataclass(frozen=True)
class ZarrGroup(Group):
    node: Any
    name: str

    def arrays(self) -> dict[str, Any]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about stray files, which are none of our concern
            members = self.node.members(max_depth=None)
        return {key: member for key, member in members if isinstance(member, zarr.Array)}

    def stored(self, array: Any, name: str, axes: Axes) -> StoredArray:
        return stored_array(array, name, axes)

    def opener(self, node: Any) -> tuple[Any, Capabilities]:
        arrays = {key: _portable(node[key], self.name) for key in ("data", "indices", "indptr")}
        return partial(nullcontext, arrays), _storage(node)

    def dimensions(self, array: Any) -> Sequence[str] | None:
        names = array.attrs.get("_ARRAY_DIMENSIONS") or getattr(
            array.metadata, "dimension_names", ()
        )
        return names if names and all(names) and (_parent(array) or find_spec("xarray")) else None

    def dataset(self, array: Any, **options: Any) -> Any:
        import xarray

        if (parent := _parent(array)) is None:
            return nullcontext(None)
        others = [key for key, member in parent.arrays() if not self.dimensions(member)]
        return xarray.open_dataset(
            parent.store,
            engine="zarr",
            group=parent.path,
            consolidated=False,
            drop_variables=others,
            **options,
        )

    def key(self, array: Any) -> str:
        folder = folder_of(array)
        return folder.name if folder else super().key(array)

    def provenance(self, *arrays: Any) -> Provenance:
        for array in arrays:
            for line in absent_chunks(array, self.name):
                warnings.warn(line, DataWarning, stacklevel=2)
        folders = list(filter(None, map(folder_of, arrays)))
        if folders:
            return Provenance.of_files(map(Dependency.on, folders))
        if isinstance(self.node.store, ZipStore):
            return Provenance.of_files([Dependency.on(Location.of(self.node.store.path))])
        return Provenance.unknown()


def _parent(array: Any) -> Any:
    if array.path:
        above = array.path.rpartition("/")[0]
        with suppress(FileNotFoundError):
            return zarr.open_group(array.store, path=above, mode="r", use_consolidated=False)
    elif (folder := folder_of(array)) and is_store(folder.parent):
        return open_node(folder.parent)
    return None


def _storage(node: Any) -> Capabilities:
    return IN_FILES if folder_of(node) or isinstance(node.store, ZipStore) else IN_THIS_PROCESS


def _portable(array: Any, name: str) -> Any:
    """Safe to decode, and with a path that holds in any working directory."""
    if "'pickle'" in repr(array.metadata.to_dict()).lower().replace("numcodecs.", ""):
        raise InputError(f"{name}: is encoded with pickle, which can run code. Store it without.")
    if isinstance(array.store, LocalStore) and not array.store.root.is_absolute():
        return zarr.open_array(array.store.root.absolute(), path=array.path, mode="r")
    return array


def stored_array(array: Any, name: str, axes: Axes) -> StoredArray:
    array = _portable(array, name)
    folder, dtype = folder_of(array), np.dtype(array.dtype)
    chunk_bytes = prod(array.chunks) * dtype.itemsize
    bands = partial(_bands, array, folder, axes) if folder else None
    reader = folder and ChunkReader.of(array, folder)
    if folder and reader:
        single = prod(array.chunks[axis] for axis in axes.feature_axes) >= axes.width
        overhead = chunk_bytes * (1 if single else 2)
        if not folder.local:
            overhead += 2 * max(PREFETCH_BYTES, chunk_bytes)
        return StoredArray(
            name, dtype, axes, reader, chunks=array.chunks, overhead=overhead, bands=bands
        )
    return StoredArray(
        name,
        dtype,
        axes,
        partial(_through_zarr, array, name),
        _storage(array),
        array.chunks,
        copies=4,
        overhead=chunk_bytes,
        least_bytes=8 << 20,
        bands=bands,
    )


def folder_of(node: Any) -> Location | None:
    store = node.store
    if isinstance(store, LocalStore):
        return Location.of(store.root / node.path)
    if isinstance(store, FsspecStore):
        path = f"{store.path}/{node.path}".rstrip("/")
        wrapped = getattr(store.fs, "sync_fs", None)
        if wrapped is None:
            options = {k: v for k, v in store.fs.storage_options.items() if k != "asynchronous"}
            return Location.of(store.fs.unstrip_protocol(path), options)
        if "file" in wrapped.protocol:
            return Location.of(path)
    return None


def absent_chunks(array: Any, name: str) -> list[str]:
    """Zarr does not store a chunk that is all fill value, so a lost one looks the same."""
    sizes = array.shards or array.chunks
    expected = prod(-(-length // size) for length, size in zip(array.shape, sizes, strict=True))
    with explain_read_errors(name):
        if folder := folder_of(array):
            found = 0
            for path, size, _ in folder.walk():
                found += bool(_CHUNK_FILE.fullmatch(path))
                if not size and _CHUNK_FILE.fullmatch(path):  # zarr reads an empty shard as absent
                    raise InputError(f"{name}, chunk {path}: is empty. Copy or write it again.")
        else:
            expected, found = array.nchunks, array.nchunks_initialized
    if not 0 < found < expected:
        return []
    return [
        f"{name}: {expected - found:,} of {expected:,} chunks are absent and were read as the fill "
        f"value, {array.fill_value}. That is right only if they were never written."
    ]


def _bands(array: Any, folder: Location, axes: Axes) -> list[Band]:
    """A band is one row of chunks, or as many as it takes to outweigh its own summary."""
    axis, chunks = axes.row_axes[0], array.shards or array.chunks
    length, layer_rows = axes.shape[axis], axes.rows // max(axes.shape[axis], 1)
    together = -(-axes.width // (chunks[axis] * max(layer_rows, 1)))
    stamps = defaultdict(list)
    for path, _, stamp in folder.walk():
        if _CHUNK_FILE.fullmatch(path):
            stamps[int(re.findall(r"\d+", path)[axis]) // together].append((path, stamp))
    decoding = [array.attrs.get(key) for key in ("scale_factor", "add_offset", "missing_value")]
    layout, step = (
        (chunks, str(array.dtype), str(array.fill_value), decoding),
        together * chunks[axis],
    )
    spans = (range(start, min(start + step, length)) for start in range(0, length, step))
    return [
        Band(
            span=span,
            rows=len(span) * layer_rows,
            stamp=digest(layout, span, sorted(stamps[number])),
        )
        for number, span in enumerate(spans)
    ]


def _through_zarr(array: Any, name: str, boxes: Sequence[Box]) -> Iterator[Array]:
    for box in boxes:
        with explain_read_errors(f"{name}, the chunks from index {[side.start for side in box]}"):
            values = np.asarray(array[box])
        yield values
