"""Gathering rows so that they can be handed on column by column, in bounded memory."""

import mmap
import tempfile
from typing import IO, Any

import numpy as np

from streampca.core.tiles import Array


class RowGroup:
    """Up to `capacity` rows. Past `most_bytes` they go to a temporary file, column by column."""

    def __init__(self, *, capacity: int, most_bytes: int, folder: str | None) -> None:
        self.rows = 0
        self.kept: list[Any] = []  # Arrow tables of the kept columns
        self._capacity, self._most_bytes, self._folder = capacity, most_bytes, folder
        self._waiting: list[Array] = []
        self._waiting_bytes = self._kept_bytes = 0
        self._file: IO[bytes] | None = None
        self._mapping: mmap.mmap | None = None

    @property
    def room(self) -> int:
        """How many more rows it takes."""
        return 0 if self._kept_bytes >= self._most_bytes else self._capacity - self.rows

    def add(self, columns: Array, kept: Any) -> None:
        """Add some rows, given as columns × rows, and their kept columns if there are any."""
        if self._waiting and self._waiting_bytes + columns.nbytes > self._most_bytes:
            self._spill()
        self._waiting.append(columns)
        self._waiting_bytes += columns.nbytes
        self.rows += columns.shape[1]
        if kept is not None:
            self.kept.append(kept)
            self._kept_bytes += kept.nbytes

    def columns(self) -> Array:
        """Return all that was added as columns × rows, with each column in one run of memory."""
        if self._file is None:
            return self._take_waiting()
        width, dtype = len(self._waiting[0]), self._waiting[0].dtype
        self._spill()
        self._file.truncate(width * self._capacity * dtype.itemsize)
        self._mapping = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(self._mapping, dtype).reshape(width, -1)[:, : self.rows]

    def release_pages(self) -> None:
        """Give back the memory that reading the columns has taken. They stay readable."""
        if self._mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._mapping.madvise(mmap.MADV_DONTNEED)

    def close(self) -> None:
        """Give up the temporary file."""
        self.release_pages()
        if self._file is not None:
            self._file.close()

    def _take_waiting(self) -> Array:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        shape = len(waiting[0]), sum(columns.shape[1] for columns in waiting)
        return np.concatenate(waiting, axis=1, out=np.empty(shape, waiting[0].dtype))

    def _spill(self) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115 (see close)
        columns = self._take_waiting()
        first_row = self.rows - columns.shape[1]
        for number, column in enumerate(columns):
            self._file.seek((number * self._capacity + first_row) * columns.itemsize)
            self._file.write(column.data)
        self._file.flush()
