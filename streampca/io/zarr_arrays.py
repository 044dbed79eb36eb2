"""Zarr 2 and 3: folders, zip files, groups and open arrays."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore, ZipStore

from streampca.core.tiles import Array
from streampca.errors import InputError
from streampca.io.arrays import Axes, Box, StoredArray
from streampca.io.groups import choose_key
from streampca.io.locations import Location, digest_unordered, reading
from streampca.io.reading import Reading
from streampca.io.source import Source, Storage
from streampca.io.zarr_chunks import PREFETCH_BYTES, ChunkReader

_CHUNK_FILE = re.compile(r"(c[/.])?\d+([/.]\d+)*")


def open_node(location: Location) -> Any:
    """The array or group at a path, read-only: any other mode would create a mistyped path."""
    with reading(location):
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


def choose_array(node: Any, name: str, how: Reading) -> Any:
    if isinstance(node, zarr.Array):
        how.refuse(name, "a single Zarr array", "key")
        return node
    with reading(name):
        if how.key and isinstance(found := node.get(how.key), zarr.Array):
            return found
        members = node.members(max_depth=None)
        arrays = {key: member for key, member in members if isinstance(member, zarr.Array)}
    candidates = [
        key for key, a in arrays.items() if a.ndim >= 2 and np.dtype(a.dtype).kind in "biuf"
    ]
    return arrays[choose_key(candidates, name, how)]


def stored_array(array: Any, name: str, axes: Axes) -> StoredArray:
    if "'pickle'" in repr(array.metadata.to_dict()).lower().replace("numcodecs.", ""):
        raise InputError(f"{name}: is encoded with pickle, which can run code. Store it without.")
    folder, dtype = folder_of(array), np.dtype(array.dtype)
    chunk_bytes = prod(array.chunks) * dtype.itemsize
    reader = folder and ChunkReader.of(array, folder)
    if folder and reader:
        single = prod(array.chunks[axis] for axis in axes.features) >= axes.width
        overhead = chunk_bytes * (1 if single else 2)
        if not folder.local:
            overhead += 2 * max(PREFETCH_BYTES, chunk_bytes)
        return StoredArray(name, dtype, axes, reader, chunks=array.chunks, overhead=overhead)
    shared = folder or isinstance(array.store, ZipStore)
    return StoredArray(
        name, dtype, axes, partial(_through_zarr, array, name),
        Storage.FILES if shared else Storage.PRIVATE, array.chunks,
        copies=4, overhead=chunk_bytes, least_bytes=8 << 20,
    )  # fmt: skip


def open_array(array: Any, name: str, how: Reading) -> Source:
    source = stored_array(array, name, Axes.of(array.shape, how, name)).source()
    return with_storage(source, array)


def with_storage(source: Source, array: Any) -> Source:
    source = replace(source, cautions=partial(absent_chunks, array, source.name))
    if folder := folder_of(array):
        return replace(source, locations=(folder,), stamp=lambda: digest_unordered(folder.walk()))
    return source


def folder_of(node: Any) -> Location | None:
    store = node.store
    if isinstance(store, LocalStore):
        return Location.of(store.root / node.path)
    if isinstance(store, FsspecStore):
        options = {k: v for k, v in store.fs.storage_options.items() if k != "asynchronous"}
        if getattr(store.fs, "sync_fs", None) is None:
            url = store.fs.unstrip_protocol(f"{store.path}/{node.path}".rstrip("/"))
            return Location.of(url, options)
    return None


def absent_chunks(array: Any, name: str) -> list[str]:
    """Zarr does not store a chunk that is all fill value, so a lost one looks the same."""
    sizes = array.shards or array.chunks
    expected = prod(-(-length // size) for length, size in zip(array.shape, sizes, strict=True))
    with reading(name):
        if folder := folder_of(array):
            found = 0
            for path, size, _ in folder.walk():
                found += bool(_CHUNK_FILE.fullmatch(path))
                if not size and _CHUNK_FILE.fullmatch(path):  # zarr reads an empty shard as absent
                    raise InputError(f"{name}, chunk {path}: is empty. Copy or write it again.")
        else:
            expected, found = array.nchunks, array.nchunks_initialized
    if found >= expected:
        return []
    return [
        f"{name}: {expected - found:,} of {expected:,} chunks are absent and were read as the fill "
        f"value, {array.fill_value}. That is right only if they were never written."
    ]


def _through_zarr(array: Any, name: str, boxes: Sequence[Box]) -> Iterator[Array]:
    for box in boxes:
        with reading(f"{name}, the chunks from index {[side.start for side in box]}"):
            values = np.asarray(array[box])
        yield values
