"""Making one file appear whole or not at all, on a disk or in a store."""

import errno
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

# The name under which a local file is written, as a regular expression.
DRAFT_NAME = r"\.[^/]*\.[0-9a-f]{12}\.tmp"
# S3 takes at most 10,000 parts, so this allows files of 80 GB.
UPLOAD_BYTES = 8 << 20
# File names may have 255 bytes, and the rest of a draft's name takes 18.
_DRAFT_STEM_BYTES = 200


@contextmanager
def create_on_disk(
    path: str, *, durable: bool, may_replace: Callable[[], bool]
) -> Iterator[IO[bytes]]:
    """Write a draft beside `path`, and give it that name if the block succeeds."""
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    stem = os.fsencode(name)[:_DRAFT_STEM_BYTES].decode(errors="ignore")
    draft = os.path.join(folder, f".{stem}.{uuid.uuid4().hex[:12]}.tmp")
    try:
        with open(draft, "xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        move_file(draft, path, replace=may_replace())
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def move_file(source: str, path: str, *, replace: bool) -> None:
    """Rename a local file. Without `replace`, raise FileExistsError if the name is taken."""
    if replace:
        with suppress(OSError):  # a file that was private stays private
            shutil.copymode(path, source)
        os.replace(source, path)
        return
    try:
        os.link(source, path)  # unlike a rename, this fails if the name is taken
    except OSError:
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, "something else has taken the name") from None
        os.rename(source, path)  # this disk has no hard links
    else:
        os.unlink(source)


@contextmanager
def create_in_store(fs: Any, path: str, *, may_replace: Callable[[], bool]) -> Iterator[IO[bytes]]:
    """Upload a file, and commit it if the block succeeds."""
    stream = fs.open(path, "wb", autocommit=False, block_size=UPLOAD_BYTES)
    try:
        with stream:
            yield stream
        if may_replace():
            stream.commit()
        else:
            _commit_if_absent(fs, path, stream)
    except BaseException:
        with suppress(Exception):
            stream.discard()
        raise


def _commit_if_absent(fs: Any, path: str, stream: Any) -> None:
    """Upstream: s3fs reads a file's mode when it commits, and "x" makes the put conditional."""
    stream.mode = "xb"
    try:
        stream.commit()
    except OSError as error:
        if fs.exists(path):
            raise FileExistsError(errno.EEXIST, "something else has taken the name") from error
        if error.errno != errno.ENOSYS:
            raise
        stream.mode = "wb"  # this store has no conditional put
        stream.commit()
