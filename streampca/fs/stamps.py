"""Stamps of files and folders, by which a change in them is noticed."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from streampca.fs.digests import digest_unordered
from streampca.fs.entries import folders_above
from streampca.fs.failures import explain_read_errors
from streampca.fs.fetch.wanted import Wanted
from streampca.fs.locations import Location
from streampca.fs.pool import at_once
from streampca.fs.stores.store import Listed, Reply, Stat
from streampca.fs.walk import local_stat

# Ends the stamp of a file of which a server tells only the size, and of a folder that holds one.
_SIZE_ONLY = "-"
# A listing of more files than this takes too much memory to keep: about 250 bytes each.
_MOST_MEMBERS = 100_000


class MembersWithContents(dict[str, Stat]):
    """A folder's listing, with the bytes of those files that were fetched beside it."""

    def __init__(self, members: Mapping[str, Stat], replies: Mapping[str, Reply]) -> None:
        """Keep the replies that hold all of a file, as it was listed."""
        super().__init__(members)
        self.contents = {
            name: bytes(reply.data)
            for name, reply in replies.items()
            if reply.stat and reply.stat == members.get(name) and len(reply.data) == reply.stat[0]
        }


@dataclass(frozen=True, kw_only=True)
class Dependency:
    """A file or folder that some values depend on, with its stamp when it was first seen."""

    location: Location
    stamp: str
    # The input folder that it was found in.
    listed_under: Location | None = None
    # What was seen with the stamp, so that a reader need not ask again: a file's size, or the
    # files of a folder by their relative paths. None where that is not known.
    size: int | None = field(default=None, compare=False, repr=False)
    members: Mapping[str, Stat] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def on(cls, location: Location) -> "Dependency":
        """Depend on a file or folder as it is now."""
        with explain_read_errors(location):
            file, below = _look(location)
            if below is not None:
                return cls.on_folder(location, below)
        if file is None:
            return cls(location=location, stamp="")
        return cls(location=location.as_seen(*file), stamp=file[1], size=file[0])

    @classmethod
    def on_folder(cls, location: Location, files: Iterable[Listed]) -> "Dependency":
        """Depend on a folder, given its files as `Location.walk` yields them."""
        members: dict[str, Stat] = {}

        def noted() -> Iterator[Listed]:
            for file in files:
                if len(members) <= _MOST_MEMBERS:
                    members[file[0]] = file[1:]
                yield file

        stamp = folder_stamp(noted())
        is_whole = 0 < len(members) <= _MOST_MEMBERS
        return cls(location=location, stamp=stamp, members=members if is_whole else None)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the listing, which no worker needs."""
        return vars(self) | {"members": None}

    @property
    def is_verifiable(self) -> bool:
        """Whether an equal stamp shows that nothing has changed."""
        if not self.stamp:
            # A web server may serve the files of a folder that it does not list.
            return self.location.protocol != "http"
        return not self.stamp.endswith(_SIZE_ONLY)


def stamp_of(location: Location) -> str:
    """Return a text that changes when the file, or any file in the folder, does.

    It is empty if nothing is there, so that a file that appears later counts as a change.
    """
    with explain_read_errors(location):
        file, below = _look(location)
        if below is not None:
            return folder_stamp(below)
    return file[1] if file else ""


def folder_stamp(files: Iterable[Listed]) -> str:
    """Return the stamp of a folder, given its files as `Location.walk` yields them."""
    ending = ""

    def watched() -> Iterator[Listed]:
        nonlocal ending
        for name, size, stamp in files:
            if stamp.endswith(_SIZE_ONLY):
                ending = _SIZE_ONLY
            yield name, size, stamp

    return digest_unordered(watched()) + ending


def first_changed(dependencies: Sequence[Dependency]) -> Location | None:
    """Return a file or folder that is no longer as it was, or None if all are."""
    listed = _stamps_from_listings(dependencies)
    unsure = [each for each in dependencies if _quick_stamp(each.location, listed) != each.stamp]
    locations = [each.location for each in unsure]
    stamps = at_once(stamp_of, locations, remote=not all(place.local for place in locations))
    for dependency, stamp in zip(unsure, stamps, strict=True):
        if stamp != dependency.stamp:
            return dependency.location
    return None


def unproved(
    dependencies: Sequence[Dependency], fetched: Iterable[Sequence[Wanted]]
) -> Sequence[Dependency]:
    """Return what must be stamped again after some readers have each `fetched` these bytes.

    Where every reply shows the stamp that its file was listed with, the bytes are all of that one
    moment, and asking again would only cost a round trip. A reader that names no bytes gets them
    in its own way, which proves nothing.
    """
    paths: set[str] = set()
    for wanted in fetched:
        if not (wanted and all(each.location.is_pinned for each in wanted)):
            return dependencies
        paths.update(each.location.path for each in wanted)
    folders = {path.rpartition("/")[0] for path in paths}
    paths |= folders.union(*map(folders_above, folders))
    return [
        each for each in dependencies if not (each.is_verifiable and each.location.path in paths)
    ]


def _quick_stamp(location: Location, listed: Mapping[str, str]) -> str | None:
    """Return a file's stamp from a store's listing or from one call to a disk, if that tells."""
    if not location.local:
        return listed.get(location.path)
    try:
        return local_stat(os.stat(location.path))[1]
    except OSError:
        return None


def _look(location: Location) -> tuple[Stat | None, Iterable[Listed] | None]:
    """Return the size and stamp of a file, and the files of a folder. Either may be absent."""
    if not location.local:
        if location.seen and (file := location.store.stat(location.path)):
            return file, None
        found = location.store.look(location.path)
        return found.file, found.below
    try:
        status = os.stat(location.path)
    except FileNotFoundError:
        return None, None
    return (None, location.walk()) if stat.S_ISDIR(status.st_mode) else (local_stat(status), None)


def _stamps_from_listings(dependencies: Sequence[Dependency]) -> dict[str, str]:
    """Stamp remote files by listing them, which takes one request for hundreds."""
    by_store: dict[int, list[Dependency]] = defaultdict(list)
    for dependency in dependencies:
        if dependency.location.seen:
            by_store[id(dependency.location.fs)].append(dependency)
    stamps: dict[str, str] = {}
    for files in by_store.values():
        first = files[0].listed_under or files[0].location
        folders = {file.listed_under.path for file in files if file.listed_under}
        with explain_read_errors(first):
            stamps |= first.store.stamps([file.location.path for file in files], sorted(folders))
    return stamps
