"""A raster's file and its sidecars, as GDAL is given them."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import rasterio
from rasterio.abc import FileContainer

from streampca.data.provenance import Provenance
from streampca.errors import InputError
from streampca.formats.format import File
from streampca.fs.locations import Location
from streampca.fs.pool import at_once
from streampca.fs.seekable import OneBlock, seekable_file
from streampca.fs.stamps import Dependency

# What can give a raster its nodata, its scales, its mask or its place on the map.
_SIDECARS = ("{name}.aux.xml", "{name}.msk", "{stem}.tfw")
# GDAL asks for one tile at a time, and those of one band may lie far from those of the next.
_REQUEST_BYTES = 2 << 20


@dataclass(frozen=True, kw_only=True)
class RasterFiles:
    """A raster's files. In a store, GDAL reads them with our client, and so with its options."""

    main: Location
    files: Sequence[Dependency]  # the main one, and sidecars that are there or could appear

    @classmethod
    def around(cls, file: File) -> RasterFiles:
        """Look for the sidecars of a file."""
        main = file.dependency.location
        if not main.path.endswith(main.name):  # an address with a query, which is for it alone
            return cls(main=main, files=[file.dependency])
        stem = posixpath.splitext(main.name)[0]
        places = [main.parent / each.format(name=main.name, stem=stem) for each in _SIDECARS]
        sidecars = at_once(_sidecar, places, remote=not main.local)
        return cls(main=main, files=[file.dependency, *filter(None, sidecars)])

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Open the raster with rasterio."""
        if self.main.local:
            with rasterio.open(self.main.path) as raster:
                yield raster
            return
        store = _InStore(self.files)
        try:
            with rasterio.open(f"store/{self.main.name}", opener=store) as raster:
                yield raster
        finally:
            if store.failures:  # GDAL would go on without a sidecar that it could not read
                raise store.failures[0]

    def provenance(self, raster: Any) -> Provenance:
        """Return all that the open raster depends on, which for a mosaic is its tiles too."""
        known = {file.location.path for file in self.files}
        further = [path for path in raster.files if self.main.local and path not in known]
        on_disk = [Dependency.on(Location.of(path)) for path in further if os.path.exists(path)]
        # GDAL reaches any others in its own ways, and their changes cannot be seen.
        return Provenance(complete=len(on_disk) == len(further), files=[*self.files, *on_disk])


def _sidecar(location: Location) -> Dependency | None:
    try:
        return Dependency.on(location)
    except InputError as error:
        # A store that may not be listed says this of a file that is not there.
        if isinstance(error.__cause__, PermissionError):
            return None
        raise


class _InStore(FileContainer):  # type: ignore[misc]
    """Shows some files of a store to GDAL as one folder. rasterio describes the methods."""

    def __init__(self, files: Sequence[Dependency]) -> None:
        self._files = {file.location.name: file for file in files if file.size}
        self.failures: list[BaseException] = []

    def open(self, path: str, mode: str = "rb", **options: Any) -> Any:
        file, size = self._file(path), self.size(path)
        download = partial(self._download, file.location.as_seen(size, file.stamp))
        block = OneBlock(download, size=size, block_bytes=_REQUEST_BYTES)
        return seekable_file(block.read_into, size)

    def isfile(self, path: str) -> bool:
        return posixpath.basename(path) in self._files

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return list(self._files)

    def mtime(self, path: str) -> int:
        return 0

    def size(self, path: str) -> int:
        return self._file(path).size or 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)

    def _download(self, file: Location, start: int, stop: int) -> memoryview:
        """Return some bytes, or note why not: no exception can pass through GDAL."""
        if not self.failures:
            try:
                return file.download(start, stop)
            except BaseException as error:
                self.failures.append(error)
        return memoryview(bytes(stop - start))

    def _file(self, path: str) -> Dependency:
        if not self.isfile(path):
            raise FileNotFoundError(path)
        return self._files[posixpath.basename(path)]
