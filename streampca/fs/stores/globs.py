"""Matching a glob against one listing. fsspec would list each folder in turn."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from streampca.fs.stores.store import Found, Listed


def is_one_level(pattern: str) -> bool:
    """Tell whether a pattern matches only what lies directly in a folder."""
    return "/" not in pattern and "**" not in pattern


def matcher(pattern: str) -> Callable[[str], object]:
    """Return a test of whether a relative path matches."""
    from fsspec.utils import glob_translate

    return re.compile(glob_translate(pattern)).match


def matches_among(files: Iterable[Listed], pattern: str) -> dict[str, Found]:
    """Return the outermost folders that match, with their files, and the other files that do."""
    is_match = matcher(pattern)
    matches: dict[str, Found] = {}
    folders: dict[str, list[Listed]] = defaultdict(list)
    for path, size, stamp in files:
        above = (path[: slash.start()] for slash in re.finditer("/", path))
        if folder := next(filter(is_match, above), None):
            folders[folder].append((path[len(folder) + 1 :], size, stamp))
        elif is_match(path):
            matches[path] = Found(file=(size, stamp))
    return matches | {name: Found(below=below) for name, below in folders.items()}
