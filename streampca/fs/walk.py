"""Walking a local folder, through its links."""

import errno
import os
import stat
from collections.abc import Hashable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, slots=True)
class Entry:
    """A file below a folder, or something in the place of one."""

    path: str  # relative to the folder
    size: int = 0
    stamp: str = ""
    inode: Hashable = None  # the same for every name of one file; None if that cannot be told
    linked: bool = False  # whether a symbolic link leads to it
    problem: str = ""  # why it cannot be read, and what to do about it


def local_stat(status: os.stat_result) -> tuple[int, str]:
    """Return a file's size, and a stamp that changes when it is written."""
    # Tools that copy files keep the modification time, but cannot keep the change time.
    return status.st_size, f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def walk_local(folder: str, prefix: str) -> Iterator[tuple[str, int, str]]:
    """Yield `prefix` plus the relative path, the size and the stamp of each readable file."""
    for entry in scan_local(folder):
        if not entry.problem:
            yield prefix + entry.path, entry.size, entry.stamp


def scan_local(folder: str) -> Iterator[Entry]:
    """Yield everything below a folder but its subfolders, in no order."""
    return _scan(folder, "", (os.path.realpath(folder),), linked=False)


def local_entry(path: str, relative: str, *, linked: bool) -> Entry:
    """Describe something that is not a folder."""
    try:
        status = os.stat(path)
    except OSError as error:
        if not os.path.islink(path) or error.errno not in (errno.ENOENT, errno.ELOOP):
            raise
        problem = (
            f"is a link to {os.readlink(path)}, which leads nowhere. Check that its disk is "
            "mounted, or remove the link."
        )
        return Entry(path=relative, problem=problem)
    if not stat.S_ISREG(status.st_mode):
        problem = (
            "is a pipe or a device, which cannot be read twice. Give the name of a file (it may "
            "be compressed), or pass batches from Python."
        )
        return Entry(path=relative, problem=problem)
    size, stamp = local_stat(status)
    # Some network file systems give no inode numbers, and others repeat them.
    inode = (status.st_dev, status.st_ino, stamp) if status.st_ino else None
    return Entry(path=relative, size=size, stamp=stamp, inode=inode, linked=linked)


def _scan(folder: str, prefix: str, trail: tuple[str, ...], *, linked: bool) -> Iterator[Entry]:
    """Walk one folder. `trail` holds the real paths of the folders on the way down to it."""
    with os.scandir(folder) as children:
        for child in children:
            relative, is_link = prefix + child.name, child.is_symlink()
            try:
                if not (os.path.isdir(child.path) if is_link else child.is_dir()):
                    yield local_entry(child.path, relative, linked=linked or is_link)
                    continue
                real = os.path.join(trail[-1], child.name)
                if is_link:
                    real = os.path.realpath(real)
                if is_link and any(_is_within(passed, real) for passed in trail):
                    problem = "is a link to a folder that it lies in. Remove the link."
                    yield Entry(path=relative, problem=problem)
                    continue
                yield from _scan(
                    child.path, relative + "/", (*trail, real), linked=linked or is_link
                )
            except FileNotFoundError:  # another program's scratch, gone since it was listed
                continue


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))
