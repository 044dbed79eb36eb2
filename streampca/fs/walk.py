"""Walking a local folder."""

import os
from collections.abc import Iterator
from contextlib import suppress


def local_stat(stat: os.stat_result) -> tuple[int, str]:
    # Tools that copy files keep the modification time, but cannot keep the change time.
    return stat.st_size, f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}"


def walk_local(folder: str, prefix: str) -> Iterator[tuple[str, int, str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):  # another program's scratch file
                if entry.is_dir():
                    yield from walk_local(entry.path, f"{prefix}{entry.name}/")
                else:
                    yield prefix + entry.name, *local_stat(entry.stat())
