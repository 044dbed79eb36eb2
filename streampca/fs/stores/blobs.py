"""Azure Blob Storage and Google Cloud Storage, which are sent each file once it is whole.

A file of adlfs appears when it is closed, even after an error, and one of gcsfs takes several
round trips however small it is.
"""

import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from streampca.fs.stores.retries import retried
from streampca.fs.stores.store import Store, name_is_taken

# A longer file waits for its upload in a temporary file that has no name.
_IN_MEMORY_BYTES = 8 << 20


class _BlobStore(Store, ABC):
    @contextmanager
    def upload(self, path: str, *, may_replace: Callable[[], bool]) -> Iterator[IO[bytes]]:
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
            yield file
            try:
                retried(self._send, path, file, replace=may_replace())
            except FileExistsError as error:
                raise name_is_taken() from error

    @abstractmethod
    def _send(self, path: str, file: IO[bytes], *, replace: bool) -> None:
        """Upload a file from its start."""


class AzureStore(_BlobStore):
    """Azure's blobs, through adlfs."""

    def _send(self, path: str, file: IO[bytes], *, replace: bool) -> None:
        file.seek(0)
        self.fs.pipe_file(path, file, overwrite=replace, max_concurrency=1)


class GoogleStore(_BlobStore):
    """Google's objects, through gcsfs."""

    def _send(self, path: str, file: IO[bytes], *, replace: bool) -> None:
        if not replace and self.stat(path):  # not every server heeds the condition below
            raise name_is_taken()
        size = file.seek(0, 2)
        file.seek(0)
        if size <= _IN_MEMORY_BYTES:
            self.fs.pipe_file(path, file.read(), mode="overwrite" if replace else "create")
            return
        with Store.upload(self, path, may_replace=lambda: replace) as out:
            shutil.copyfileobj(file, out)
