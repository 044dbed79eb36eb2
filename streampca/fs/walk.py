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


def walk_local(folder: str) -> Iterator[tuple[str, int, str]]:
    """Yield the relative path, the size and the stamp of each readable file."""
    # A store can have millions of files, and most lie behind no link: those need no Entry.
    waiting = [""]
    while waiting:
        inside = waiting.pop()
        try:
            children = os.scandir(f"{folder}/{inside}")
        except FileNotFoundError:
            if not inside:
                raise
            continue  # another program's scratch, gone since it was listed
        with children:
            for child in children:
                relative = inside + child.name
                if child.is_dir(follow_symlinks=False):
                    waiting.append(f"{relative}/")
                elif child.is_file(follow_symlinks=False):
                    try:
                        yield relative, *local_stat(os.stat(child.path))
                    except FileNotFoundError:
                        continue
                else:
                    trail = (os.path.realpath(folder), os.path.realpath(f"{folder}/{inside}"))
                    for entry in _scan_child(child, relative, trail, linked=False):
                        if not entry.problem:
                            yield entry.path, entry.size, entry.stamp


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
            yield from _scan_child(child, prefix + child.name, trail, linked=linked)


def _scan_child(
    child: os.DirEntry[str], relative: str, trail: tuple[str, ...], *, linked: bool
) -> Iterator[Entry]:
    is_link = child.is_symlink()
    try:
        if not (os.path.isdir(child.path) if is_link else child.is_dir()):
            yield local_entry(child.path, relative, linked=linked or is_link)
            return
        real = f"{trail[-1].rstrip(os.sep)}{os.sep}{child.name}"
        if is_link:
            real = os.path.realpath(real)
        if is_link and any(_is_within(passed, real) for passed in trail):
            problem = "is a link to a folder that it lies in. Remove the link."
            yield Entry(path=relative, problem=problem)
            return
        yield from _scan(child.path, relative + "/", (*trail, real), linked=linked or is_link)
    except FileNotFoundError:  # another program's scratch, gone since it was listed
        return


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))
