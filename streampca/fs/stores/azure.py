"""Azure Blob Storage, whose fsspec files appear when they are closed, even after an error."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from streampca.fs.stores.retries import retried
from streampca.fs.stores.store import Store, name_is_taken

# A longer file waits for its upload in a temporary file that has no name.
_IN_MEMORY_BYTES = 8 << 20


class AzureStore(Store):
    """A store that is sent each file once it is whole."""

    @contextmanager
    def upload(self, path: str, *, may_replace: Callable[[], bool]) -> Iterator[IO[bytes]]:
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
            yield file
            replace = may_replace()

            def send() -> None:
                file.seek(0)
                self.fs.pipe_file(path, file, overwrite=replace, max_concurrency=1)

            try:
                retried(send)
            except FileExistsError as error:
                raise name_is_taken() from error
