"""Tables that have a log: listing the live files of those that are read, and refusing the rest.

Delta, Hudi, Iceberg and Spark's streaming sink keep superseded and uncommitted files beside the
live ones, and only their logs tell which is which.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from streampca.errors import InputError
from streampca.formats import delta
from streampca.formats.format import File
from streampca.formats.snapshots import LoggedFile
from streampca.fs import hive
from streampca.fs.entries import Root, folders_above
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location
from streampca.fs.pool import at_once

# By the folder that holds its log: each format's name, and the way to its live rows.
_LOGS = {
    delta.LOG: (
        "Delta",
        "Give the table's own folder, and choose partitions with where (--where)",
    ),
    ".hoodie": ("Hudi", "From Python, pass the batches of hudi.HudiTable(path).read_snapshot()"),
    "metadata": (
        "Iceberg",
        "From Python, pass its Arrow dataset or reader: table.scan().to_arrow_batch_reader()",
    ),
    "_spark_metadata": (
        "Spark streaming",
        "Read it with Spark and write it to another folder as plain Parquet",
    ),
}
_LOG_ENTRY = re.compile(
    r"(?:^|/)(?:(_delta_log|\.hoodie|_spark_metadata)/|(metadata)/[^/]*\.metadata\.json)"
)
# All four put one in the name of every data file.
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def location_of(given: Any, storage_options: Mapping[str, Any] | None) -> Location:
    """Return where a path, a URL or a `DeltaTable` lies."""
    if isinstance(given, str | os.PathLike):
        return Location.of(given, storage_options)
    return delta.folder_of(given, storage_options)


def live_files(root: Root, given: Any) -> list[File] | None:
    """Return the files of one version of the table at a root, or None if it is no such table.

    That is the latest version, unless the root was `given` as a `DeltaTable`.
    """
    folder = root.location
    if not isinstance(given, str | os.PathLike):
        return delta.snapshot_of(given, folder).files_in(root)
    if root.file:
        return None
    if folder.local:
        has_log = (folder / delta.LOG).is_folder()
    else:
        has_log = any(path.startswith(f"{delta.LOG}/") for path, _, _ in root.walk())
    return delta.latest_snapshot(folder).files_in(root) if has_log else None


def refuse_log_below(folder: Location, paths: Iterable[str]) -> None:
    """Refuse a folder if the relative paths of its entries show a table's log."""
    for path in paths:
        if found := _LOG_ENTRY.search(path):
            inner = path[: found.start()]
            raise _refusal(folder / inner if inner else folder, found[1] or found[2])


def refuse_log_above(files: Sequence[File]) -> None:
    """Refuse files of a table that were reached through a subfolder, a glob, a list or a link."""
    suspects = [
        (folder, log)
        for folder in _folders_to_search(files)
        for log in _LOGS
        if not folder.local or os.access(f"{folder.path}/{log}", os.F_OK)  # a glob has thousands
    ]
    found = at_once(_holds_log, suspects, remote=not all(folder.local for folder, _ in suspects))
    if any(found):
        raise _refusal(*suspects[found.index(True)])


def _folders_to_search(files: Sequence[File]) -> list[Location]:
    """Return the folders above the files that no listing has covered."""
    starts: dict[str, Location] = {}
    for file in files:
        if isinstance(file, LoggedFile):
            continue
        start = file.location if file.linked else file.listed_under or file.location
        # A request is dear, so a store is asked only about files that look like a table's.
        if start.local or _UUID.search(file.location.name) or hive.folder_keys(start.path):
            starts[start.path] = start
    starts |= {start.real.path: start for start in starts.values()}
    folders = {above: start for path, start in starts.items() for above in folders_above(path)}
    return [
        replace(start, path=path, shown=path if start.local else start.fs.unstrip_protocol(path))
        for path, start in folders.items()
        # The scheme of a web address is no folder.
        if start.local or not (path.endswith((":", ":/")) or hive.split_key(path.split("/")[-1]))
    ]


def _holds_log(suspect: tuple[Location, str]) -> bool:
    folder, log = suspect
    # A folder above the input need not be readable, but a failed link is no answer.
    with explain_read_errors(folder), suppress(OSError if folder.local else PermissionError):
        if (folder / log).is_folder():
            if log != "metadata":
                return True
            names = (folder / log).names()
            return any(".metadata.json" in name for name in names) and (folder / "data").exists()
    return False


def _refusal(table: Location, log: str) -> InputError:
    name, way_in = _LOGS[log]
    return InputError(
        f"{table}: is a table in the {name} format, whose folder can also hold superseded files, "
        f"so its files cannot be read as they lie. {way_in}."
    )
