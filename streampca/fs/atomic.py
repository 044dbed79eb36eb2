"""Making one file appear whole or not at all on a disk."""

import errno
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

# The name under which a local file is written, as a regular expression.
DRAFT_NAME = r"\.[^/]*\.[0-9a-f]{12}\.tmp"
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
