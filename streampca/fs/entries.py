"""What lies below a folder or matches a glob, on a disk or in a store. It knows no formats."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from streampca.fs.locations import Location, natural_order
from streampca.fs.walk import Entry, local_entry, scan_local

# The start of the first name in a path that holds a wildcard.
_WILD_NAME = re.compile(r"[^/]*[*?\[]")


def entries_below(folder: Location) -> list[Entry]:
    """Return everything below a folder, broken links included, in natural order."""
    if folder.local:
        entries = list(scan_local(folder.path))
    else:
        entries = [Entry(path=path, size=size, stamp=stamp) for path, size, stamp in folder.walk()]
    return sorted(entries, key=lambda entry: natural_order(entry.path))


def entry_of(file: Location) -> Entry:
    """Describe one file."""
    if file.local:
        return local_entry(file.path, file.name, linked=False)
    size, stamp = file.stat()
    return Entry(path=file.name, size=size, stamp=stamp)


def count_links(location: Location) -> int:
    """Return how many of the names in a local path are symbolic links."""
    return sum(map(os.path.islink, [location.path, *folders_above(location.path)]))


def is_there(location: Location) -> bool:
    """Tell whether anything has this name, even a link that leads nowhere."""
    return os.path.lexists(location.path) if location.local else location.exists()


def is_glob(pattern: Location) -> bool:
    """Tell whether the path holds a wildcard."""
    return _WILD_NAME.search(pattern.path) is not None


def before_wildcards(pattern: str) -> str:
    """Return the folders of a glob that come before its first wildcard, with the last slash."""
    return _WILD_NAME.split(pattern, maxsplit=1)[0]


def matches_of(pattern: Location) -> dict[str, Location]:
    """Return a glob's matches in natural order, by the part of their path that the glob chose.

    A match inside a folder that also matches is left out. A broken link counts as a match
    wherever it may stand for a folder of matches.
    """
    fixed, shown = before_wildcards(pattern.path), before_wildcards(pattern.shown)
    if pattern.local:
        names = set(_match_local(fixed, pattern.path[len(fixed) :].split("/"), ""))
    else:
        names = {path[len(fixed) :].rstrip("/") for path in pattern.fs.glob(pattern.path)}
    return {
        name: replace(pattern, path=fixed + name, shown=shown + name)
        for name in sorted(names - {""}, key=natural_order)
        if names.isdisjoint(folders_above(name))
    }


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
