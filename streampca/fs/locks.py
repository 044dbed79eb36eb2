"""Keeping two runs from writing to one local folder."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from streampca.errors import OutputError
from streampca.fs.locations import Location

# What Lustre, NFS without its lock service and some FUSE mounts answer to flock.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)
_WAIT = "Wait for it to end, then run this again."


@contextmanager
def locked(lock: Location, busy: str) -> Iterator[None]:
    """Hold the file `lock` during the block, or refuse with the sentence `busy`.

    The system releases the lock when the process dies. On a disk without locks, a second file
    that exists only while the block runs stands in for it.
    """
    with ExitStack() as held:
        try:
            held.enter_context(_system_lock(lock.path))
        except (BlockingIOError, TimeoutError):
            raise OutputError(f"{busy} {_WAIT}") from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            held.enter_context(_lock_by_existence(lock))
        yield


@contextmanager
def _system_lock(path: str) -> Iterator[None]:
    if sys.platform == "win32":
        from filelock import FileLock

        with FileLock(path, blocking=False):
            yield
    else:
        # On a disk without locks, some releases of filelock report that the lock is taken.
        import fcntl

        with open(path, "ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(file.fileno()).st_nlink == 0:  # its holder has just removed it
                raise BlockingIOError
            yield


@contextmanager
def _lock_by_existence(lock: Location) -> Iterator[None]:
    from filelock import SoftFileLock, Timeout

    claim = lock.parent / f"{lock.name}.held"
    try:
        held = SoftFileLock(claim.path).acquire(blocking=False)
    except Timeout:
        raise OutputError(
            f"{claim}: was made by a run that is still going or was killed; this disk has no "
            "locks that could tell which. If no run is going, remove that file and run again."
        ) from None
    with held:
        yield
