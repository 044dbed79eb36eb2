"""What lies below a folder or matches a glob, on a disk or in a store. It knows no formats."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial

from streampca.fs.locations import Location, natural_order
from streampca.fs.pool import together
from streampca.fs.stores.store import Found, Reply
from streampca.fs.walk import Entry, local_entry, scan_local

# The start of the first name in a path that holds a wildcard.
_WILD_NAME = re.compile(r"[^/]*[*?\[]")
# A request for this much takes hardly longer than one for a byte.
_SMALL_FILE_BYTES = 256 << 10


@dataclass(frozen=True, kw_only=True)
class Root:
    """Something that an input names, or that a glob matches."""

    location: Location
    file: Entry | None = None  # None for a folder
    found: Found | None = None  # what a store has told of it
    replies: Mapping[str, Reply] = field(default_factory=dict)  # the starts of some files in it

    @classmethod
    def at(cls, location: Location, likely: str = "") -> "Root | None":
        """Return what has this name, even a link that leads nowhere. A store is asked once.

        If it is a folder in a store, its small file of the name `likely` is fetched meanwhile.
        """
        if likely and location.store.tells_stamps:
            root, replies = together(partial(cls.at, location), partial(_start, location, likely))
            return replace(root, replies=replies) if root else None
        if not location.local:
            return cls.in_store(location, location.store.look(location.path))
        if os.path.isdir(location.path):
            return cls(location=location)
        if not os.path.lexists(location.path):
            return None
        return cls(location=location, file=local_entry(location.path, location.name, linked=False))

    @classmethod
    def in_store(cls, location: Location, found: Found) -> "Root | None":
        """Return what a store has shown. A folder hides a key of the same name."""
        if found.below is not None:
            return cls(location=location, found=found)
        if found.file is None:
            return None
        size, stamp = found.file
        return cls(location=location, file=Entry(path=location.name, size=size, stamp=stamp))

    def holds_any(self, names: Iterable[str]) -> bool:
        """Tell whether a file of one of these names lies directly in the folder."""
        if self.found is None:
            return any((self.location / name).exists() for name in names)
        return not set(names).isdisjoint(path for path, _, _ in self.walk())

    def walk(self) -> Iterable[tuple[str, int, str]]:
        """Return the readable files below the folder, as `Location.walk` does."""
        return self.location.walk() if self.found is None else self.found.below or ()

    def entries(self) -> list[Entry]:
        """Return everything below the folder, broken links included, in natural order."""
        if self.found is None:
            entries = list(scan_local(self.location.path))
        else:
            entries = [
                Entry(path=path, size=size, stamp=stamp) for path, size, stamp in self.walk()
            ]
        return sorted(entries, key=lambda entry: natural_order(entry.path))


def _start(folder: Location, name: str) -> dict[str, Reply]:
    """Return the start of a remote file by its name, or nothing if that cannot be had."""
    with suppress(OSError):
        return {name: folder.store.get((folder / name).path, 0, _SMALL_FILE_BYTES)}
    return {}


def count_links(location: Location) -> int:
    """Return how many of the names in a local path are symbolic links."""
    return sum(map(os.path.islink, [location.path, *folders_above(location.path)]))


def is_glob(pattern: Location) -> bool:
    """Tell whether the path holds a wildcard."""
    return _WILD_NAME.search(pattern.path) is not None


def before_wildcards(pattern: str) -> str:
    """Return the folders of a glob that come before its first wildcard, with the last slash."""
    return _WILD_NAME.split(pattern, maxsplit=1)[0]


def matches_of(pattern: Location) -> dict[str, Root]:
    """Return a glob's matches in natural order, by the part of their path that the glob chose.

    A match inside a folder that also matches is left out. A broken link counts as a match
    wherever it may stand for a folder of matches.
    """
    fixed, shown = before_wildcards(pattern.path), before_wildcards(pattern.shown)
    wild = pattern.path[len(fixed) :]
    found = {} if pattern.local else pattern.store.glob(fixed, wild)
    names = set(_match_local(fixed, wild.split("/"), "") if pattern.local else found)
    matches = {}
    for name in sorted(names - {""}, key=natural_order):
        if names.isdisjoint(folders_above(name)):
            match = Location(pattern.fs, fixed + name, shown + name)
            root = Root.at(match) if pattern.local else Root.in_store(match, found[name])
            if root is None:
                raise FileNotFoundError(f"{match} went away while it was being listed")
            matches[name] = root
    return matches


def folders_above(path: str) -> Iterator[str]:
    """Yield the folders that a path lies in, innermost first, up to but without the root."""
    folder = path.rpartition("/")[0]
    while folder:
        yield folder
        folder = folder.rpartition("/")[0]


def _match_local(top: str, patterns: list[str], relative: str) -> Iterator[str]:
    """Yield the matches below `top + relative`. The globs of libraries skip links in silence."""
    path = top + relative
    if not patterns or not os.path.exists(path):
        if relative and os.path.lexists(path):
            yield relative
        return
    if not os.path.isdir(path):
        return
    first, *rest = patterns
    if first == "**" and rest:
        yield from _match_at_any_depth(top, rest, relative)
        return
    names = [first]
    if _WILD_NAME.match(first):
        names = [name for name in os.listdir(path) if fnmatchcase(name, first)]
    for name in names:
        yield from _match_local(top, rest, posixpath.join(relative, name))


def _match_at_any_depth(top: str, patterns: list[str], relative: str) -> Iterator[str]:
    folders = {relative}
    for entry in scan_local(top + relative):
        path = posixpath.join(relative, entry.path)
        folders.update(posixpath.join(relative, above) for above in folders_above(entry.path))
        if entry.problem and os.path.islink(top + path) and not os.path.exists(top + path):
            yield path
    for folder in folders:
        yield from _match_local(top, patterns, folder)
