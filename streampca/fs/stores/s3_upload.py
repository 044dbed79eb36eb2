"""Writing one key of S3: in one request if it is small, else in parts while it is written."""

import errno
import io
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

from streampca.fs.pool import Begun
from streampca.fs.stores.retries import status_of
from streampca.fs.stores.s3_calls import call
from streampca.fs.stores.store import name_is_taken

# S3 takes at most 10,000 parts, so this allows files of 80 GB.
_PART_BYTES = 8 << 20
# A store limits each connection, and every further one costs the memory of a part.
_PARTS_UNDER_WAY = 2
_RECEIPT = ("ETag", "ChecksumSHA256")  # what the end of an upload must say of each part
_KEY_WAS_THERE = (409, 412)  # the statuses of a conditional put that meets another
# The most that an upload holds: those parts, and the one that is being filled.
UPLOAD_BYTES = (_PARTS_UNDER_WAY + 1) * _PART_BYTES


class Upload(io.RawIOBase):
    """A stream that becomes a key at `commit`, and not before."""

    def __init__(self, fs: Any, path: str) -> None:
        self._fs, self._path = fs, path
        self._filling = io.BytesIO()
        self._position = 0
        self._id: str | None = None  # of the multipart upload, once there is one
        self._under_way: deque[Begun[dict[str, Any]]] = deque()
        self._parts: list[dict[str, Any]] = []

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        view = memoryview(data)
        left = view.cast("B") if view.nbytes else memoryview(b"")
        while left:
            if self._filling.tell() == _PART_BYTES:
                self._send_part()
            left = left[self._filling.write(left[: _PART_BYTES - self._filling.tell()]) :]
        self._position += view.nbytes
        return view.nbytes

    def flush_parts(self) -> None:
        """Send all that can be sent without the key appearing."""
        if self._id:
            self._send_part()
            while self._under_way:
                self._parts.append(self._under_way.popleft().result())

    def commit(self, *, replace: bool) -> None:
        """Make the key appear. Without `replace`, raise FileExistsError if the name is taken."""
        if replace:
            self._finish()
            return
        try:
            self._finish(IfNoneMatch="*")
        except OSError as error:
            if isinstance(error, ConnectionError):
                raise
            # A key that stood in the way may be gone again by now, as a lease is.
            if status_of(error) in _KEY_WAS_THERE or self._exists():
                if not self._went_through():
                    raise name_is_taken() from error
            elif error.errno == errno.ENOSYS:
                self._finish()  # this store has no conditional put
            else:
                raise

    def discard(self) -> None:
        """Give up the parts that were sent."""
        for part in self._under_way:
            part.abandon()
        if self._id:
            with suppress(OSError):
                call(self._fs, "abort_multipart_upload", self._path, UploadId=self._id)

    def _send_part(self) -> None:
        if self._id is None:
            self._id = call(self._fs, "create_multipart_upload", self._path)["UploadId"]
        if len(self._under_way) == _PARTS_UNDER_WAY:
            self._parts.append(self._under_way.popleft().result())
        number = len(self._parts) + len(self._under_way) + 1
        data, self._filling = self._filling.getvalue(), io.BytesIO()
        self._under_way.append(Begun(partial(self._upload_part, number, data)))

    def _upload_part(self, number: int, data: bytes) -> dict[str, Any]:
        part = {"UploadId": self._id, "PartNumber": number, "Body": data}
        reply = call(self._fs, "upload_part", self._path, **part)
        receipt = {name: value for name, value in reply.items() if name in _RECEIPT}
        return {"PartNumber": number, **receipt}

    def _finish(self, **condition: str) -> None:
        if self._id is None:
            call(self._fs, "put_object", self._path, Body=self._filling.getvalue(), **condition)
            return
        parts = {"UploadId": self._id, "MultipartUpload": {"Parts": self._parts}}
        call(self._fs, "complete_multipart_upload", self._path, **parts, **condition)

    def _exists(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(call(self._fs, "head_object", self._path))
        return False

    def _went_through(self) -> bool:
        """Tell whether the key holds our own bytes, from an attempt whose reply was lost."""
        with suppress(FileNotFoundError):
            size = call(self._fs, "head_object", self._path)["ContentLength"]
            if not self._id and size == self._position:
                stored = call(self._fs, "get_object", self._path)["Body"]
                return bool(stored == self._filling.getvalue())
        return False
